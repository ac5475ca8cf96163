/* Fused attention. */
#include "ops/generation.h"
#include "ops/rules.h"

enum { BATCH, HEADS, SEQ, DIM, RANK };
enum { Q, K, V, MASK };
/* The later operands of attention_grad. */
enum { Y = V + 1, LOG_SUM_EXP, DY, GRAD_MASK };

/* The scale, and the five steps of a softmax. */
enum { FLOPS_PER_SCORE = 6 };

#define ATTENTION_SPECS                                                                            \
  {"causal", GIR_ATTR_BOOL}, {"window", GIR_ATTR_INT}, {"scale", GIR_ATTR_FLOAT, GIR_OPTIONAL}, {  \
    "softcap", GIR_ATTR_FLOAT                                                                      \
  }

static gir_status check_heads(gir_infer *in) {
  for (size_t i = Q; i <= V; i++) {
    if (in->operands[i]->rank != RANK)
      return gir_infer_error(in, "operand %zu must be [batch, heads, seq, dim], but it is %s",
                             i + 1, gir_infer_operand_text(in, i));
    GIR_TRY(gir_check_same_dtype(in, Q, i));
  }
  const gir_dim *q = in->operands[Q]->dims, *k = in->operands[K]->dims, *v = in->operands[V]->dims;
  gir_dim group;
  if (!(gir_op_float(in->op, "softcap") >= 0))
    return gir_infer_error(in, "softcap must be positive, or 0 for none, not %g",
                           gir_op_float(in->op, "softcap"));
  int64_t window = gir_op_dim(in->op, "window");
  if (window < 0 || window > GIR_MAX_EXTENT_ATTR || (window && !gir_op_bool(in->op, "causal")))
    return gir_infer_error(in, "a window needs `causal`, and must lie between 0 and 2^31 - 1");
  GIR_TRY(gir_check_dtype(in, Q, GIR_FLOATS));
  GIR_TRY(gir_check_shape(in, K, "the key", GIR_DIMS(q[BATCH], k[HEADS], k[SEQ], q[DIM])));
  GIR_TRY(gir_check_shape(in, V, "the value", GIR_DIMS(q[BATCH], k[HEADS], k[SEQ], v[DIM])));
  return gir_check_divides(&group, in, q[HEADS], "query heads", k[HEADS], "key heads");
}

static gir_status check_mask(gir_infer *in, size_t mask) {
  const gir_dim *q = in->operands[Q]->dims, *k = in->operands[K]->dims;
  if (in->operands[mask]->dtype != GIR_BOOL)
    GIR_TRY(gir_check_same_dtype(in, Q, mask));
  return gir_check_broadcasts_to(in, mask, "the mask",
                                 GIR_DIMS(q[BATCH], q[HEADS], q[SEQ], k[SEQ]));
}

static gir_status infer_attention(gir_infer *in) {
  GIR_TRY(check_heads(in));
  if (in->operand_count > MASK)
    GIR_TRY(check_mask(in, MASK));
  const gir_type *q = in->operands[Q];
  gir_shape shape = gir_type_shape(q);
  shape.dims[DIM] = in->operands[V]->dims[DIM];
  GIR_TRY(gir_infer_result(in, q->dtype, gir_shape_dims(&shape)));
  if (!gir_op_bool(in->op, "statistics"))
    return GIR_OK;
  return gir_infer_result(in, gir_accumulator_dtype(q->dtype), (gir_dims){q->dims, DIM});
}

static gir_int128 count_scores(const gir_graph *graph, const gir_op *op) {
  gir_int128 rows = gir_static_product((gir_dims){gir_op_operand_type(graph, op, Q)->dims, DIM});
  return rows * gir_op_operand_type(graph, op, K)->dims[SEQ];
}

/* Two full matmuls, with no discount for a causal mask. */
static gir_counts count_attention(const gir_graph *graph, const gir_op *op) {
  gir_int128 scores = count_scores(graph, op);
  gir_int128 matmuls =
      2 * scores *
      (gir_op_operand_type(graph, op, Q)->dims[DIM] + gir_op_operand_type(graph, op, V)->dims[DIM]);
  return (gir_counts){.flops = matmuls + FLOPS_PER_SCORE * scores, .matmul_flops = matmuls};
}

static void attention_gradient(gir_backward *g) {
  const gir_op *op = g->op;
  bool masked = op->operand_count > MASK;
  gir_value operands[] = {op->operands[Q],
                          op->operands[K],
                          op->operands[V],
                          op->first_result,
                          op->first_result + 1,
                          g->dy[0],
                          masked ? op->operands[MASK] : GIR_NO_VALUE};
  gir_value first = gir_emit_like_forward(g, &gir_op_attention_grad,
                                          (gir_values){operands, GRAD_MASK + (size_t)masked},
                                          GIR_ATTRS(gir_attr_bool("scores", gir_wants(g, MASK))));
  for (size_t i = Q; i <= MASK; i++)
    if (gir_wants(g, i))
      g->dx[i] = gir_later_result(first, i);
}

const gir_op_def gir_op_attention = {
    .name = "attention",
    .summary =
        "`q, k, v, mask?`: softmax(q k' * `scale` + mask) v on [batch, heads, seq, dim]; k and "
        "v may have fewer heads. The scale defaults to 1 / sqrt(dim). A bool mask keeps the "
        "scores where it is true, and `causal` those of keys up to the query's position, "
        "or only the last `window` of them. A "
        "row with nothing kept gives zeros or, without its `guard`, NaN. `statistics` adds the "
        "log-sum-exp as a result.",
    .operands = {3, 4},
    .traits = GIR_PURE | GIR_KEEPS_DIM_ORDER,
    .kernel = GIR_KERNEL_ATTENTION,
    .attrs = GIR_SPECS(ATTENTION_SPECS, {"guard", GIR_ATTR_BOOL, GIR_DEFAULTED, 1},
                       {"statistics", GIR_ATTR_BOOL}),
    .infer = infer_attention,
    .gradient = attention_gradient,
    .saves = "statistics",
    .sharding = &gir_shard_attention,
    .generation = &gir_generate_attention,
    .count = count_attention,
};

static gir_status infer_attention_grad(gir_infer *in) {
  GIR_TRY(check_heads(in));
  const gir_type *q = in->operands[Q];
  gir_shape shape = gir_type_shape(q);
  shape.dims[DIM] = in->operands[V]->dims[DIM];
  GIR_TRY(gir_check_same_dtype(in, Q, Y));
  GIR_TRY(gir_check_same_dtype(in, Q, DY));
  GIR_TRY(gir_check_dtype(in, LOG_SUM_EXP, GIR_FLOATS));
  GIR_TRY(gir_check_shape(in, Y, "y", gir_shape_dims(&shape)));
  GIR_TRY(gir_check_shape(in, DY, "dy", gir_shape_dims(&shape)));
  GIR_TRY(gir_check_shape(in, LOG_SUM_EXP, "the log-sum-exp", (gir_dims){q->dims, DIM}));
  if (in->operand_count > GRAD_MASK)
    GIR_TRY(check_mask(in, GRAD_MASK));
  for (size_t i = Q; i <= V; i++)
    GIR_TRY(gir_infer_result_like(in, in->operands[i]));
  shape.dims[DIM] = in->operands[K]->dims[SEQ];
  return gir_op_bool(in->op, "scores") ? gir_infer_result(in, q->dtype, gir_shape_dims(&shape))
                                       : GIR_OK;
}

/* Twice the forward work. Computing the scores again is work too, but no part of matmul_flops. */
static gir_counts count_attention_grad(const gir_graph *graph, const gir_op *op) {
  gir_counts forward = count_attention(graph, op);
  gir_int128 again = 2 * count_scores(graph, op) * gir_op_operand_type(graph, op, Q)->dims[DIM];
  return (gir_counts){.flops = 2 * forward.flops + again, .matmul_flops = 2 * forward.matmul_flops};
}

const gir_op_def gir_op_attention_grad = {
    .name = "attention_grad",
    .summary = "`q, k, v, y, log_sum_exp, dy, mask?`: the gradients of an attention's q, k and v. "
               "`scores` adds that of the masked scores as a result.",
    .operands = {6, 7},
    .traits = GIR_PURE | GIR_KEEPS_DIM_ORDER,
    .kernel = GIR_KERNEL_ATTENTION_GRAD,
    .attrs = GIR_SPECS(ATTENTION_SPECS, {"scores", GIR_ATTR_BOOL}),
    .infer = infer_attention_grad,
    .sharding = &gir_shard_attention_grad,
    .count = count_attention_grad,
};
