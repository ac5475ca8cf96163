/* matmul and attention. */
#include "formats/onnx/kept.h"
#include "formats/onnx/schema.h"
#include "formats/onnx_export/lower.h"
#include "ops/attention.h"
#include "ops/scores.h"

#include <math.h>

/* A matrix operand, or what it is the transpose of. */
static bool look_past_transpose(gir_edge *out, const gir_lowering *l, size_t index) {
  const gir_op *inner = gir_value_producer(l->graph, l->op->operands[index]);
  bool is_transposed =
      gir_op_is(inner, &gir_op_transpose) && gir_op_dims(inner, "perm").items[0] == 1;
  *out = is_transposed ? l->edges[inner->operands[0]] : l->in[index];
  return is_transposed;
}

gir_edge gir_lower_matmul(gir_lowering *l) {
  gir_model *m = l->m;
  gir_edge a, b, bias = l->in[2];
  if (gir_lowering_operand_dims(l, 0).count == 2 && gir_lowering_operand_dims(l, 1).count == 2 &&
      gir_dtype_is_float(gir_model_dtype(m, l->in[0]))) {
    bool turns_a = look_past_transpose(&a, l, 0), turns_b = look_past_transpose(&b, l, 1);
    if (bias || ((turns_a || turns_b) && m->opset >= 11))
      return gir_model_op(m, "Gemm", GIR_EDGES(a, b, bias),
                          GIR_ATTRS(gir_attr_if(turns_a, gir_attr_bool("transA", true)),
                                    gir_attr_if(turns_b, gir_attr_bool("transB", true))));
  }
  gir_edge product = gir_model_binary(m, "MatMul", l->in[0], l->in[1]);
  return bias ? gir_model_binary(m, "Add", product, bias) : product;
}

enum { BATCH, HEADS, SEQ, DIM };
enum { Q, K, V, MASK };

static gir_dim extent_of(const gir_lowering *l, size_t operand, size_t axis) {
  return gir_lowering_operand_dims(l, operand).items[axis];
}

static gir_edge number(gir_lowering *l, double value) {
  return gir_model_scalar_like(l->m, l->in[Q], value);
}

/* Repeats each head of the keys or values for the queries that share it. */
static gir_edge share_heads(gir_lowering *l, gir_edge x) {
  gir_model *m = l->m;
  gir_dim heads = extent_of(l, Q, HEADS), shared = extent_of(l, K, HEADS);
  gir_dim group = gir_dim_div(m->context, heads, shared);
  if (heads == shared || shared == 1)
    return x;
  enum { MAX_LISTED_HEADS = 512 };
  gir_edge indices;
  if (gir_dims_are_static(GIR_DIMS(heads, group)) && heads <= MAX_LISTED_HEADS) {
    gir_dim list[MAX_LISTED_HEADS];
    for (gir_dim head = 0; head < heads; head++)
      list[head] = head / group;
    indices = gir_model_integers(m, (gir_dims){list, (size_t)heads});
  } else {
    indices = gir_model_iota(m, GIR_I64, heads);
    indices = gir_model_binary(m, "Div", indices, gir_model_dim(m, group));
  }
  return gir_model_op(m, "Gather", GIR_EDGES(x, indices), GIR_ATTRS(gir_attr_dim("axis", HEADS)));
}

/* `mask` gets what was added to them, or GIR_NO_EDGE. Layers with the same mask share its nodes. */
static gir_edge masked_scores(gir_lowering *l, gir_edge *mask, bool adds_mask) {
  gir_edge keys = gir_lower_permuted(l, l->op->operands[K], GIR_DIMS(BATCH, HEADS, DIM, SEQ));
  const gir_type *q = gir_op_operand_type(l->graph, l->op, Q);
  gir_dim heads = extent_of(l, K, HEADS) == 1 ? 1 : q->dims[HEADS];
  gir_builder b;
  gir_builder_init(&b, l->m->context, gir_text_of("scores"), l->m->diags);
  const gir_type *shared = gir_build_type(
      &b, q->dtype, GIR_DIMS(q->dims[BATCH], heads, q->dims[DIM], extent_of(l, K, SEQ)));
  const gir_type *types[] = {
      q, shared, adds_mask && l->in[MASK] ? gir_op_operand_type(l->graph, l->op, MASK) : NULL};
  gir_value in[] = {GIR_NO_VALUE, GIR_NO_VALUE, GIR_NO_VALUE};
  for (size_t i = 0; i < GIR_COUNT_OF(in) && types[i]; i++)
    in[i] = gir_build_input(&b, NULL, types[i], GIR_ROLE_INPUT, NULL);
  gir_scores made = gir_attention_scores(&b, l->op, in[0], in[1], in[2],
                                         (gir_scoring){-INFINITY, .scales_queries = true});
  const gir_edge *edges =
      gir_lower_steps(l, &b, (gir_edge[]){l->in[Q], share_heads(l, keys), l->in[MASK]});
  *mask = edges && made.bias != GIR_NO_VALUE ? edges[made.bias] : GIR_NO_EDGE;
  return edges ? edges[made.scores] : GIR_NO_EDGE;
}

/* A window hides every key from a query that is far enough past the last. */
static bool can_hide_a_row(const gir_lowering *l) {
  const gir_model *m = l->m;
  gir_edge mask = l->in[MASK];
  if (mask && (gir_model_dtype(m, mask) == GIR_BOOL || !gir_model_edge(m, mask)->is_finite))
    return true;
  return gir_op_dim(l->op, "window") &&
         !gir_dim_known_at_least(m->context, extent_of(l, K, SEQ), extent_of(l, Q, SEQ));
}

static bool needs_guard(const gir_lowering *l) {
  return gir_op_bool(l->op, "guard") && can_hide_a_row(l);
}

/* Exporters guard the weights, with two nodes for each attention. A guard on the mask has one, and
 * two more that are shared, or up to four for a bool mask. So it saves nodes only if enough share.
 */
static bool keeps_exported_guard(const gir_lowering *l) {
  if (!needs_guard(l) || !l->in[MASK] || gir_graph_onnx_opset(l->graph) == 0)
    return false;
  int lacking = gir_model_dtype(l->m, l->in[MASK]) == GIR_BOOL ? 4 : 2;
  GIR_FOR_EACH_OP (op, l->graph)
    if (gir_op_is(op, &gir_op_attention) && gir_attention_has_mask(op) &&
        op->operands[MASK] == l->op->operands[MASK] && --lacking == 0)
      return false;
  return true;
}

/* A row with nothing kept comes out of Softmax as NaN, and must be zeros. Finding such rows in the
 * mask is done once for all layers, and fixing the result costs less than fixing the scores. */
static gir_edge zero_masked_rows(gir_lowering *l, gir_edge y, gir_edge mask) {
  gir_model *m = l->m;
  size_t rank = l->in[MASK] ? gir_lowering_operand_dims(l, MASK).count : 0;
  if (gir_op_bool(l->op, "causal") && rank < 2)
    rank = 2;
  gir_dim last = (gir_dim)rank - 1;
  gir_edge top = gir_lower_reduced(m, "ReduceMax", mask, (gir_dims){&last, rank > 0}, true);
  gir_edge is_empty =
      gir_lower_function(m, &gir_op_eq, GIR_NO_ATTRS, (gir_edge[]){top, number(l, -INFINITY)});
  return gir_model_where(m, is_empty, number(l, 0), y);
}

static gir_edge log_sum_exp(gir_lowering *l, gir_edge scores) {
  gir_model *m = l->m;
  scores = gir_model_cast(m, scores, gir_op_result_type(l->graph, l->op, 1)->dtype);
  return gir_lower_reduced(m, "ReduceLogSumExp", scores, GIR_DIMS(DIM), false);
}

/* What an edge is the Not of, or GIR_NO_EDGE. */
static gir_edge negated(const gir_model *m, gir_edge edge) {
  for (size_t i = m->nodes.count; i-- > 0;) {
    const gir_node *node = &m->nodes.items[i];
    if (node->outputs.count == 1 && node->outputs.items[0] == edge)
      return strcmp(node->type, "Not") == 0 && node->domain.size == 0 ? node->inputs.items[0]
                                                                      : GIR_NO_EDGE;
  }
  return GIR_NO_EDGE;
}

/* One node, where an additive mask would take two. */
static gir_edge chosen_scores(gir_lowering *l, gir_edge scores) {
  gir_edge hides = negated(l->m, l->in[MASK]), never = number(l, -INFINITY);
  return hides ? gir_model_where(l->m, hides, never, scores)
               : gir_model_where(l->m, l->in[MASK], scores, never);
}

static gir_edge spell_out_attention(gir_lowering *l) {
  gir_model *m = l->m;
  bool guards_weights = keeps_exported_guard(l), guards_rows = needs_guard(l) && !guards_weights;
  bool chooses = l->in[MASK] && gir_model_dtype(m, l->in[MASK]) == GIR_BOOL && !guards_rows &&
                 !gir_op_bool(l->op, "causal");
  gir_edge mask, scores = masked_scores(l, &mask, !chooses);
  scores = chooses ? chosen_scores(l, scores) : scores;
  if (l->op->result_count > 1)
    l->out[1] = log_sum_exp(l, scores);
  gir_edge weights = gir_model_op(m, "Softmax", GIR_EDGES(scores),
                                  GIR_ATTRS(gir_attr_dim("axis", m->opset >= 11 ? -1 : DIM)));
  if (guards_weights)
    weights = gir_model_where(m, gir_model_unary(m, "IsNaN", weights), number(l, 0), weights);
  gir_edge y = gir_model_binary(m, "MatMul", weights, share_heads(l, l->in[V]));
  return guards_rows ? zero_masked_rows(l, y, mask) : y;
}

/* Attention does not broadcast a mask along the queries or the keys. */
static gir_edge full_mask(gir_lowering *l) {
  if (!l->in[MASK])
    return GIR_NO_EDGE;
  const gir_type *type = gir_op_operand_type(l->graph, l->op, MASK);
  gir_shape shape = gir_type_shape(type);
  shape.rank = shape.rank < 2 ? 2 : shape.rank;
  shape.dims[shape.rank - 2] = extent_of(l, Q, SEQ);
  shape.dims[shape.rank - 1] = extent_of(l, K, SEQ);
  return gir_model_expand(l->m, l->in[MASK], gir_type_dims(type), gir_shape_dims(&shape));
}

/* onnxruntime's Attention takes the lowest float in a mask for -inf, and gives zeros for a row of
 * them, where a softmax gives equal weights. A source's own node with such a mask has been kept. */
static bool may_differ_as_one_node(const gir_lowering *l) {
  const gir_model *m = l->m;
  bool is_rewrite = gir_graph_metadata(m->graph, GIR_ONNX_KEY_EXACT) &&
                    m->opset == gir_graph_onnx_opset(m->graph);
  bool adds_mask = l->in[MASK] && gir_model_dtype(m, l->in[MASK]) != GIR_BOOL;
  return gir_op_bool(l->op, "guard") ? adds_mask && is_rewrite : adds_mask || can_hide_a_row(l);
}

/* The sinks are one more column of scores, which the weights then lose. */
static gir_edge attend_with_sinks(const gir_lowering *whole) {
  gir_model *m = whole->m;
  const gir_op *op = whole->op;
  const gir_edge in[] = {whole->in[Q], whole->in[K], whole->in[V],
                         gir_attention_has_mask(op) ? whole->in[MASK] : GIR_NO_EDGE};
  gir_lowering l = *whole;
  l.in = in;
  gir_dim heads = extent_of(&l, Q, HEADS);
  gir_edge sinks = gir_model_cast(m, whole->in[op->operand_count - 1], gir_model_dtype(m, in[Q]));
  sinks = gir_model_with_list(m, "Unsqueeze", sinks, gir_attr_dims("axes", GIR_DIMS(1, 2)), 13,
                              (gir_attr){0});
  sinks = gir_model_expand(m, sinks, GIR_DIMS(heads, 1, 1),
                           GIR_DIMS(extent_of(&l, Q, BATCH), heads, extent_of(&l, Q, SEQ), 1));
  gir_edge mask, scores = masked_scores(&l, &mask, true);
  gir_attr axis = gir_attr_dim("axis", DIM);
  scores = gir_model_op(m, "Concat", GIR_EDGES(scores, sinks), GIR_ATTRS(axis));
  if (op->result_count > 1)
    l.out[1] = log_sum_exp(&l, scores);
  gir_edge weights = gir_model_op(m, "Softmax", GIR_EDGES(scores), GIR_ATTRS(axis));
  gir_edge keys = gir_model_iota(m, GIR_I64, extent_of(&l, K, SEQ));
  weights = gir_model_op(m, "Gather", GIR_EDGES(weights, keys), GIR_ATTRS(axis));
  return gir_model_binary(m, "MatMul", weights, share_heads(&l, in[V]));
}

gir_edge gir_lower_attention(gir_lowering *l) {
  const gir_op *op = l->op;
  if (gir_attention_has_sinks(op))
    return attend_with_sinks(l);
  if (l->m->opset < 23 || op->result_count > 1 || gir_op_dim(op, "window") ||
      gir_model_dtype(l->m, l->in[Q]) == GIR_F64 || may_differ_as_one_node(l))
    return spell_out_attention(l);
  const gir_attr *scale = gir_op_attr(op, "scale"), *softcap = gir_op_attr(op, "softcap");
  return gir_model_op(
      l->m, "Attention", GIR_EDGES(l->in[Q], l->in[K], l->in[V], full_mask(l)),
      GIR_ATTRS(gir_attr_if(gir_op_bool(op, "causal"), gir_attr_bool("is_causal", true)),
                scale ? *scale : (gir_attr){0}, gir_attr_if(softcap->real > 0, *softcap)));
}
