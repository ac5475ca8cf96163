/* Fused attention. */
#include "ops/attention.h"

#include "ops/generation.h"
#include "ops/rules.h"

enum { BATCH, HEADS, SEQ, DIM, RANK };
enum { Q, K, V, MASK };
/* The later operands of attention_grad. */
enum { Y = V + 1, LOG_SUM_EXP, DY, GRAD_MASK };

/* The scale, and the five steps of a softmax. */
enum { FLOPS_PER_SCORE = 6 };

/* clang-format off */
#define ATTENTION_SPECS                                                                            \
  {"causal", GIR_ATTR_BOOL}, {"window", GIR_ATTR_INT}, {"chunked", GIR_ATTR_BOOL},                 \
  {"scale", GIR_ATTR_FLOAT, GIR_OPTIONAL}, {"softcap", GIR_ATTR_FLOAT}, {"sinks", GIR_ATTR_BOOL}
/* clang-format on */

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
  if (gir_op_bool(in->op, "chunked") && !window)
    return gir_infer_error(in, "`chunked` needs a window, which is the length of a chunk");
  GIR_TRY(gir_check_dtype(in, Q, GIR_FLOATS));
  GIR_TRY(gir_check_shape(in, K, "the key", GIR_DIMS(q[BATCH], k[HEADS], k[SEQ], q[DIM])));
  GIR_TRY(gir_check_shape(in, V, "the value", GIR_DIMS(q[BATCH], k[HEADS], k[SEQ], v[DIM])));
  return gir_check_divides(&group, in, q[HEADS], "query heads", k[HEADS], "key heads");
}

static gir_status check_mask(gir_infer *in, size_t mask) {
  const gir_dim *q = in->operands[Q]->dims, *k = in->operands[K]->dims;
  if (gir_mask_holds_positions(in->operands[mask]) && gir_op_bool(in->op, "causal"))
    return gir_check_shape(in, mask, "the positions", GIR_DIMS(q[SEQ]));
  if (in->operands[mask]->dtype != GIR_BOOL)
    GIR_TRY(gir_check_same_dtype(in, Q, mask));
  return gir_check_broadcasts_to(in, mask, "the mask",
                                 GIR_DIMS(q[BATCH], q[HEADS], q[SEQ], k[SEQ]));
}

static gir_status check_optional_operands(gir_infer *in) {
  size_t count = in->operand_count - gir_attention_has_sinks(in->op);
  if (count < MASK || count > MASK + 1)
    return gir_infer_error(in, "it takes sinks, as its last operand, just if `sinks` is true");
  if (count > MASK)
    GIR_TRY(check_mask(in, MASK));
  if (count == in->operand_count)
    return GIR_OK;
  GIR_TRY(gir_check_dtype(in, count, GIR_FLOATS));
  return gir_check_shape(in, count, "the sinks", GIR_DIMS(in->operands[Q]->dims[HEADS]));
}

static gir_status infer_attention(gir_infer *in) {
  GIR_TRY(check_heads(in));
  GIR_TRY(check_optional_operands(in));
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

gir_value gir_attend_with_mask(gir_builder *b, const gir_op *op, const gir_value *heads,
                               gir_value mask, gir_value sinks, gir_attr extra) {
  gir_value operands[MASK + 2] = {heads[Q], heads[K], heads[V]};
  size_t count = MASK;
  if (mask != GIR_NO_VALUE)
    operands[count++] = mask;
  if (sinks != GIR_NO_VALUE)
    operands[count++] = sinks;
  const gir_attr *scale = gir_op_attr(op, "scale");
  return gir_emit(b, &gir_op_attention, (gir_values){operands, count},
                  GIR_ATTRS(scale ? *scale : (gir_attr){0}, *gir_op_attr(op, "softcap"),
                            *gir_op_attr(op, "sinks"), extra));
}

/* A sink takes weight from all keys alike, so it lowers y in proportion to its own weight. */
static gir_value sink_gradient(gir_backward *g, gir_value sinks) {
  gir_builder *b = g->builder;
  gir_value y = g->op->first_result, log_sum = y + 1;
  const gir_type *rows = gir_builder_type_of(b, log_sum);
  sinks = gir_reshape(b, gir_cast(b, sinks, rows->dtype), GIR_DIMS(rows->dims[HEADS], 1));
  gir_value weight = gir_unary(b, &gir_op_exp, gir_sub(b, sinks, log_sum));
  gir_value along =
      gir_reduce(b, &gir_op_reduce_sum, gir_mul(b, g->dy[0], y), GIR_DIMS(DIM), false);
  gir_value each = gir_mul(b, weight, gir_cast(b, along, rows->dtype));
  return gir_unary(b, &gir_op_neg,
                   gir_reduce(b, &gir_op_reduce_sum, each, GIR_DIMS(BATCH, SEQ), false));
}

static void attention_gradient(gir_backward *g) {
  const gir_op *op = g->op;
  bool masked = gir_attention_has_mask(op);
  size_t last = op->operand_count - 1;
  if (gir_attention_has_sinks(op) && gir_wants(g, last))
    g->dx[last] = sink_gradient(g, op->operands[last]);
  gir_value operands[] = {op->operands[Q],
                          op->operands[K],
                          op->operands[V],
                          op->first_result,
                          op->first_result + 1,
                          g->dy[0],
                          masked ? op->operands[MASK] : GIR_NO_VALUE};
  gir_value first = gir_emit_like_forward(
      g, &gir_op_attention_grad, (gir_values){operands, GRAD_MASK + (size_t)masked},
      GIR_ATTRS(gir_attr_bool("scores", masked && gir_wants(g, MASK))));
  for (size_t i = Q; i < MASK + (size_t)masked; i++)
    if (gir_wants(g, i))
      g->dx[i] = gir_later_result(first, i);
}

const gir_op_def gir_op_attention = {
    .name = "attention",
    .summary =
        "`q, k, v, mask?, sinks?`: softmax(q k' * `scale` + mask) v on [batch, heads, seq, dim]; k "
        "and v may have fewer heads. The scale defaults to 1 / sqrt(dim). A bool mask keeps the "
        "scores where it is true, and `causal` those of keys up to the query's position, or only "
        "the last `window` of them, or if `chunked` those in its own run of `window` positions. "
        "An i64 vector in the mask's place gives those positions, as for a part of a sequence. "
        "Under `sinks`, the last operand has a score for each head that joins the softmax and has "
        "no value. A row with nothing kept gives zeros or, without its `guard`, NaN. `statistics` "
        "adds the log-sum-exp as a result. `cache` says what generation keeps: k and v, or the "
        "latent that a linear layer makes them from; a decode step that attends to those latents "
        "is `absorbed`. With a mask in place of `causal`, `history` says how many of the latest "
        "keys "
        "a token after the prompt sees, or with 0 all.",
    .operands = {3, 5},
    .traits = GIR_PURE | GIR_KEEPS_DIM_ORDER,
    .kernel = GIR_KERNEL_ATTENTION,
    .attrs = GIR_SPECS(ATTENTION_SPECS, {"guard", GIR_ATTR_BOOL, GIR_DEFAULTED, 1},
                       {"statistics", GIR_ATTR_BOOL},
                       {"cache", GIR_ATTR_WORD, .words = "keys|latent|absorbed"},
                       {"history", GIR_ATTR_INT, GIR_OPTIONAL}),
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
               "`scores` adds that of the masked scores as a result. Under `sinks`, the "
               "log-sum-exp includes them.",
    .operands = {6, 7},
    .traits = GIR_PURE | GIR_KEEPS_DIM_ORDER,
    .kernel = GIR_KERNEL_ATTENTION_GRAD,
    .attrs = GIR_SPECS(ATTENTION_SPECS, {"scores", GIR_ATTR_BOOL}),
    .infer = infer_attention_grad,
    .sharding = &gir_shard_attention_grad,
    .count = count_attention_grad,
};
