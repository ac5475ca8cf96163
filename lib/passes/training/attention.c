/* -eager-attention: transformers' own attention, which keeps the whole matrix of scores. */
#include "passes/training/attention.h"
#include "ops/attention.h"
#include "ops/language_model.h"
#include "ops/scores.h"
#include "passes/rewriter.h"
#include "passes/training/training.h"

#include <float.h>
#include <math.h>

enum { BATCH, HEADS, SEQ, DIM };
enum { Q, K, V, MASK };

gir_value gir_repeat_heads(gir_builder *b, gir_value x, gir_dim heads) {
  const gir_dim *dims = gir_builder_type_of(b, x)->dims;
  if (dims[HEADS] == heads)
    return x;
  gir_dim group = gir_dim_div(b->context, heads, dims[HEADS]);
  x = gir_reshape(b, x, GIR_DIMS(dims[BATCH], dims[HEADS], 1, dims[SEQ], dims[DIM]));
  x = gir_expand(b, x, GIR_DIMS(dims[BATCH], dims[HEADS], group, dims[SEQ], dims[DIM]));
  return gir_reshape(b, x, GIR_DIMS(dims[BATCH], heads, dims[SEQ], dims[DIM]));
}

/* The repeats of a single head are a view, which a matmul copies unless the batch is 1. */
static gir_value heads_for_matmul(gir_builder *b, gir_value x, gir_dim heads) {
  bool is_view = gir_builder_type_of(b, x)->dims[HEADS] == 1 && heads != 1;
  x = gir_repeat_heads(b, x, heads);
  if (!is_view || b->status != GIR_OK)
    return x;
  const gir_type *type = gir_builder_type_of(b, x);
  gir_dim matrices = gir_dim_mul(b->context, type->dims[BATCH], heads);
  x = gir_reshape(b, x, GIR_DIMS(matrices, type->dims[SEQ], type->dims[DIM]));
  return gir_reshape(b, x, gir_type_dims(type));
}

double gir_lowest_score(gir_dtype dtype) {
  static const double lowest[GIR_DTYPE_COUNT] = {
      [GIR_F16] = -65504, [GIR_BF16] = -0x1.fep127, [GIR_F32] = -FLT_MAX, [GIR_F64] = -DBL_MAX};
  return lowest[dtype];
}

static gir_value scores_of(gir_rewriter *rw, const gir_op *op, gir_value keys) {
  gir_scoring scoring = {gir_lowest_score(gir_op_result_type(rw->old, op, 0)->dtype)};
  gir_value mask = gir_attention_has_mask(op) ? gir_rewriter_operand(rw, op, MASK) : GIR_NO_VALUE;
  return gir_attention_scores(rw->builder, op, gir_rewriter_operand(rw, op, Q), keys, mask, scoring)
      .scores;
}

void gir_enter_attention_scope(gir_builder *b, const gir_op *op, const char *name) {
  const char *outer = op->tags->scope;
  const char *scope = gir_name_format(b->context, "%s%s%s", outer, *outer ? "." : "", name);
  if (gir_builder_check_memory(b, scope != NULL))
    gir_builder_set_tags(b, scope, op->tags->phase, op->tags->origin);
}

gir_value gir_drop_weights(gir_builder *b, gir_value weights) {
  const char *dropout = gir_graph_metadata(b->graph, GIR_META_ATTENTION_DROPOUT);
  if (dropout)
    weights = gir_emit(b, &gir_op_dropout, GIR_VALUES(weights),
                       GIR_ATTRS(gir_attr_float("p", gir_parse_float(dropout))));
  return weights;
}

/* The sinks join the scores as one more column, which the weights then lose. */
static gir_value weigh_with_sinks(gir_builder *b, gir_value scores, gir_value sinks) {
  const gir_type *type = gir_builder_type_of(b, scores);
  if (b->status != GIR_OK)
    return GIR_NO_VALUE;
  const gir_dim *dims = type->dims;
  sinks = gir_reshape(b, gir_cast(b, sinks, type->dtype), GIR_DIMS(1, dims[HEADS], 1, 1));
  sinks = gir_expand(b, sinks, GIR_DIMS(dims[BATCH], dims[HEADS], dims[SEQ], 1));
  gir_value all = gir_concat(b, GIR_VALUES(scores, sinks), -1);
  gir_value top =
      gir_reduce(b, &gir_op_reduce_max, gir_unary(b, &gir_op_detach, all), GIR_DIMS(-1), true);
  all = gir_unary(b, &gir_op_softmax, gir_sub(b, all, top));
  return gir_slice_axis(b, all, -1, (gir_range){GIR_DIM_NONE, -1, 1});
}

static gir_status spell_out(gir_rewriter *rw, const gir_op *op) {
  if (!gir_op_is(op, &gir_op_attention) || gir_op_bool(op, "statistics") ||
      gir_attention_is_absorbed(op))
    return gir_rewriter_keep(rw, op);
  gir_builder *b = rw->builder;
  const gir_type *q = gir_op_operand_type(rw->old, op, Q);
  if (rw->options->training.checkpoint_attention)
    gir_enter_attention_scope(b, op, GIR_ATTENTION_SCOPE);
  gir_value k = heads_for_matmul(b, gir_rewriter_operand(rw, op, K), q->dims[HEADS]);
  gir_value v = heads_for_matmul(b, gir_rewriter_operand(rw, op, V), q->dims[HEADS]);
  gir_value keys = gir_swap_axes(b, k, SEQ, DIM), scores;
  if (rw->options->training.fuses_softmax) {
    scores = gir_matmul(b, gir_rewriter_operand(rw, op, Q), keys);
  } else {
    scores = scores_of(rw, op, keys);
    if (q->dtype != GIR_F64 && !gir_graph_metadata(rw->old, GIR_META_NARROW_SOFTMAX))
      scores = gir_cast(b, scores, GIR_F32);
  }
  gir_value weights =
      gir_attention_has_sinks(op)
          ? weigh_with_sinks(b, scores, gir_rewriter_operand(rw, op, op->operand_count - 1))
          : gir_unary(b, &gir_op_softmax, scores);
  weights = gir_drop_weights(b, gir_cast(b, weights, q->dtype));
  return gir_rewriter_map(rw, op->first_result, gir_matmul(b, weights, v));
}

const gir_pass_def gir_pass_eager_attention = {
    .name = "eager-attention",
    .summary = "Spell attention out as matmuls and a softmax, as transformers' eager form does.",
    .rewrite = spell_out,
};
