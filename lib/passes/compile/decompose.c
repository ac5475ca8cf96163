/* -decompose: norms and softmax become reductions and elementwise ops in f32, which can be fused
 * with their neighbours and computed again in part. The formulas are those of torch._decomp. */
#include "analysis/formats.h"
#include "ops/constant.h"
#include "ops/formula.h"
#include "ops/language_model.h"
#include "ops/rules.h"
#include "ops/shaping.h"
#include "passes/compile/compile.h"
#include "passes/passes.h"
#include "passes/rewriter.h"
#include "passes/training/training.h"

typedef struct decompose_state {
  /* By a norm's old reciprocal deviation: one more than its new result before the scale, or 0. */
  gir_value *normalized;
} decompose_state;

/* How a norm sees its operand: a group norm splits the channels. */
typedef struct norm_axes {
  gir_shape seen, statistics, weights; /* Shapes of one rank. */
  gir_shape within, across;            /* The axes that share a statistic, and a weight. */
} norm_axes;

static gir_value widen(gir_builder *b, gir_value x) {
  return gir_cast(b, x, gir_accumulator_dtype(gir_builder_type_of(b, x)->dtype));
}

static gir_value reduce(gir_builder *b, const gir_op_def *def, gir_value x, const gir_shape *axes) {
  return axes->rank ? gir_reduce(b, def, x, gir_shape_dims(axes), true) : x;
}

/* An operand in that shape, and in the dtype of `like`. */
static gir_value operand_as(gir_rewriter *rw, const gir_op *op, size_t operand,
                            const gir_shape *shape, gir_value like) {
  gir_value x =
      gir_reshape(rw->builder, gir_rewriter_operand(rw, op, operand), gir_shape_dims(shape));
  return like == GIR_NO_VALUE ? widen(rw->builder, x)
                              : gir_cast(rw->builder, x, gir_rewriter_type(rw, like)->dtype);
}

/* Gives a result of the op that value, in its own shape and dtype. */
static void give(gir_rewriter *rw, const gir_op *op, uint32_t result, gir_value value) {
  if (result >= op->result_count)
    return;
  const gir_type *type = gir_op_result_type(rw->old, op, result);
  value = gir_reshape(rw->builder, gir_cast(rw->builder, value, type->dtype), gir_type_dims(type));
  gir_rewriter_map(rw, op->first_result + result, value);
}

static norm_axes axes_of_norm(const gir_rewriter *rw, const gir_op *op) {
  const gir_type *x = gir_op_operand_type(rw->old, op, 0);
  bool is_row = gir_op_attr(op, "dim"), is_group = gir_op_attr(op, "groups");
  size_t first = is_row ? gir_axis(gir_op_dim(op, "dim"), x->rank) : 1;
  norm_axes a = {0};
  for (size_t axis = 0; axis < x->rank; axis++) {
    gir_dim groups = is_group && axis == 1 ? gir_op_dim(op, "groups") : 0;
    if (groups)
      a.seen.dims[a.seen.rank++] = groups;
    a.seen.dims[a.seen.rank++] =
        groups ? gir_dim_div(rw->context, x->dims[axis], groups) : x->dims[axis];
  }
  a.statistics = a.weights = a.seen;
  for (size_t axis = 0; axis < a.seen.rank; axis++) {
    bool has_weights = axis >= first && (is_row || axis <= first + is_group);
    if (is_row ? has_weights : is_group ? axis > 1 : !has_weights) {
      a.statistics.dims[axis] = 1;
      a.within.dims[a.within.rank++] = (gir_dim)axis;
    }
    if (!has_weights) {
      a.weights.dims[axis] = 1;
      a.across.dims[a.across.rank++] = (gir_dim)axis;
    }
  }
  return a;
}

static bool uses_running_statistics(const gir_op *op) {
  return GIR_OP_IS_ONE_OF(op, &gir_op_batch_norm, &gir_op_batch_norm_grad) &&
         !gir_op_bool(op, "training");
}

static void decompose_norm(gir_rewriter *rw, const gir_op *op) {
  enum { X, SCALE, BIAS, MEAN, VARIANCE };
  gir_builder *b = rw->builder;
  norm_axes a = axes_of_norm(rw, op);
  bool is_given = uses_running_statistics(op), centers = op->def != &gir_op_rms_norm;
  gir_value x = operand_as(rw, op, X, &a.seen, GIR_NO_VALUE);
  if (centers) {
    gir_value mean = is_given ? operand_as(rw, op, MEAN, &a.statistics, x)
                              : reduce(b, &gir_op_reduce_mean, x, &a.within);
    give(rw, op, 1, mean);
    x = gir_sub(b, x, mean);
  }
  gir_value variance = is_given ? operand_as(rw, op, VARIANCE, &a.statistics, x)
                                : reduce(b, &gir_op_reduce_mean, gir_square(b, x), &a.within);
  gir_value rstd = gir_unary(b, &gir_op_rsqrt, gir_plus(b, variance, gir_op_float(op, "eps")));
  give(rw, op, 1 + centers, rstd);
  x = gir_mul(b, x, rstd);
  if (op->result_count > 1)
    ((decompose_state *)rw->state)->normalized[op->first_result + 1 + centers] = x + 1;
  if (op->operand_count > SCALE)
    x = gir_mul(b, x, operand_as(rw, op, SCALE, &a.weights, x));
  if (op->operand_count > BIAS)
    x = gir_add(b, x, operand_as(rw, op, BIAS, &a.weights, x));
  give(rw, op, 0, x);
}

/* PyTorch merges this with the forward pass's for the norms of rows, whose formulas are the same.
 */
static gir_value normalized_operand(gir_rewriter *rw, const gir_op *op, const norm_axes *a,
                                    size_t rstd_operand, gir_value rstd) {
  enum { X = 1, MEAN };
  gir_value known = ((decompose_state *)rw->state)->normalized[op->operands[rstd_operand]];
  if (known && op->def->kernel == GIR_KERNEL_ROW_NORM_GRAD &&
      gir_value_producer(rw->old, op->operands[rstd_operand])->operands[0] == op->operands[X])
    return known - 1;
  gir_value x = operand_as(rw, op, X, &a->seen, rstd);
  if (rstd_operand > MEAN)
    x = gir_sub(rw->builder, x, operand_as(rw, op, MEAN, &a->statistics, rstd));
  return gir_mul(rw->builder, x, rstd);
}

static void decompose_norm_gradient(gir_rewriter *rw, const gir_op *op) {
  gir_builder *b = rw->builder;
  norm_axes a = axes_of_norm(rw, op);
  bool centers = op->def != &gir_op_rms_norm_grad;
  size_t rstd_operand = 2 + centers, scale_operand = rstd_operand + 1;
  gir_value dy = operand_as(rw, op, 0, &a.seen, GIR_NO_VALUE);
  gir_value rstd = operand_as(rw, op, rstd_operand, &a.statistics, dy);
  gir_value x = normalized_operand(rw, op, &a, rstd_operand, rstd);
  gir_value dx = op->operand_count > scale_operand
                     ? gir_mul(b, dy, operand_as(rw, op, scale_operand, &a.weights, dy))
                     : dy;
  gir_value along = GIR_NO_VALUE, mean = GIR_NO_VALUE;
  if (!uses_running_statistics(op)) {
    along = reduce(b, &gir_op_reduce_mean, gir_mul(b, dx, x), &a.within);
    mean = centers ? reduce(b, &gir_op_reduce_mean, dx, &a.within) : GIR_NO_VALUE;
  }
  if (op->result_count > 1)
    give(rw, op, 1, reduce(b, &gir_op_reduce_sum, gir_mul(b, dy, x), &a.across));
  if (op->result_count > 2)
    give(rw, op, 2, reduce(b, &gir_op_reduce_sum, dy, &a.across));
  dx = mean == GIR_NO_VALUE ? dx : gir_sub(b, dx, mean);
  dx = along == GIR_NO_VALUE ? dx : gir_sub(b, dx, gir_mul(b, x, along));
  give(rw, op, 0, gir_mul(b, dx, rstd));
}

static void decompose_softmax(gir_rewriter *rw, const gir_op *op) {
  gir_builder *b = rw->builder;
  gir_shape axis = {1, {gir_op_dim(op, "dim")}};
  gir_value x = widen(b, gir_rewriter_operand(rw, op, 0));
  x = gir_sub(b, x, reduce(b, &gir_op_reduce_max, x, &axis));
  gir_value powers = gir_unary(b, &gir_op_exp, x);
  gir_value sum = reduce(b, &gir_op_reduce_sum, powers, &axis);
  give(rw, op, 0,
       op->def == &gir_op_softmax ? gir_div(b, powers, sum)
                                  : gir_sub(b, x, gir_unary(b, &gir_op_log, sum)));
}

static void decompose_softmax_gradient(gir_rewriter *rw, const gir_op *op) {
  gir_builder *b = rw->builder;
  gir_shape axis = {1, {gir_op_dim(op, "dim")}};
  gir_value dy = widen(b, gir_rewriter_operand(rw, op, 0));
  gir_value y = widen(b, gir_rewriter_operand(rw, op, 1));
  if (gir_op_bool(op, "log"))
    y = gir_unary(b, &gir_op_exp, y);
  else
    dy = gir_mul(b, dy, y);
  give(rw, op, 0, gir_sub(b, dy, gir_mul(b, y, reduce(b, &gir_op_reduce_sum, dy, &axis))));
}

static bool adds_into_zeros(const gir_graph *graph, const gir_op *op) {
  const gir_op *base = gir_value_producer(graph, op->operands[0]);
  double number;
  return gir_op_word_is(op, "reduce", "add") && gir_op_is(base, &gir_op_expand) &&
         gir_dtype_is_float(gir_op_result_type(graph, op, 0)->dtype) &&
         gir_value_splat(&number, graph, base->operands[0]) && number == 0;
}

/* One index for each row, as in the gradient of a loss, is a comparison with each position. An
 * embedding's gradient is summed in f32. */
static void decompose_scatter(gir_rewriter *rw, const gir_op *op) {
  gir_builder *b = rw->builder;
  const gir_type *type = gir_op_result_type(rw->old, op, 0);
  const gir_type *picks = gir_op_operand_type(rw->old, op, 1);
  gir_value indices = gir_rewriter_operand(rw, op, 1), updates = gir_rewriter_operand(rw, op, 2);
  size_t axis = gir_axis(gir_op_dim(op, "dim"), type->rank);
  gir_shape column = {type->rank};
  bool is_one_hot = true;
  for (size_t i = 0; i < type->rank; i++) {
    is_one_hot &= picks->dims[i] == (i == axis ? 1 : type->dims[i]);
    column.dims[i] = i == axis ? type->dims[i] : 1;
  }
  if (!is_one_hot) {
    give(rw, op, 0, gir_sum_at_elements(b, gir_type_dims(type), indices, widen(b, updates), axis));
    return;
  }
  gir_value places =
      gir_reshape(b, gir_iota(b, picks->dtype, type->dims[axis]), gir_shape_dims(&column));
  indices = gir_binary(b, &gir_op_mod, indices, gir_scalar_dim(b, picks->dtype, type->dims[axis]));
  give(rw, op, 0, gir_masked(b, gir_binary(b, &gir_op_eq, places, indices), updates));
}

/* cuDNN adds no bias, so the next kernel can. */
static void decompose_convolution(gir_rewriter *rw, const gir_op *op) {
  gir_builder *b = rw->builder;
  gir_value y = gir_emit(
      b, op->def, GIR_VALUES(gir_rewriter_operand(rw, op, 0), gir_rewriter_operand(rw, op, 1)),
      op->details->attrs);
  gir_name_like(rw, y, op);
  gir_shape channels = gir_shape_of(b, y);
  for (size_t axis = 0; axis < channels.rank; axis++)
    channels.dims[axis] = axis == 1 ? channels.dims[axis] : 1;
  give(rw, op, 0, gir_add(b, y, operand_as(rw, op, 2, &channels, y)));
}

/* Only the mask is random, so the result can be computed again from that. */
static void decompose_dropout(gir_rewriter *rw, const gir_op *op) {
  gir_builder *b = rw->builder;
  gir_value x = gir_rewriter_operand(rw, op, 0);
  gir_value mask = gir_later_result(gir_build_copy(b, rw->old, op, &x), 1);
  give(rw, op, 0, gir_masked(b, mask, gir_times(b, x, 1 / (1 - gir_op_float(op, "p")))));
  give(rw, op, 1, mask);
}

/* The backward pass is traced under the forward pass's autocast, even where that was turned off. */
static void autocast_product(gir_rewriter *rw, const gir_op *op) {
  gir_builder *b = rw->builder;
  gir_dtype narrow = gir_autocast_dtype(rw->options->training.sdpa);
  gir_value x = gir_cast(b, gir_rewriter_operand(rw, op, 0), narrow);
  give(rw, op, 0, gir_matmul(b, x, gir_cast(b, gir_rewriter_operand(rw, op, 1), narrow)));
}

static void pass_on(gir_rewriter *rw, const gir_op *op) {
  give(rw, op, 0, gir_rewriter_operand(rw, op, 0));
}

/* The gradient of a convolution or a pool is a call that takes the forward operand, if only for its
 * shape. Other gradients no longer mention it. */
static bool holds_for_library(const gir_graph *graph, const gir_op *hold) {
  const gir_op *gradient = gir_value_producer(graph, hold->operands[0]);
  if (gir_op_is(gradient, &gir_op_reshape))
    gradient = gir_value_producer(graph, gradient->operands[0]);
  return gradient && !gir_op_is_generated(graph, gradient) &&
         (gradient->def != &gir_op_scatter_elements || gir_pool_of_gradient(graph, gradient));
}

typedef void decomposition(gir_rewriter *rw, const gir_op *op);

static decomposition *decomposition_of(const gir_graph *graph, const gir_op *op) {
  if (GIR_OP_IS_ONE_OF(op, &gir_op_group_norm, &gir_op_group_norm_grad) &&
      gir_op_operand_type(graph, op, 0)->rank == GIR_MAX_RANK)
    return NULL;
  if (GIR_OP_IS_ONE_OF(op, &gir_op_layer_norm, &gir_op_rms_norm, &gir_op_group_norm,
                       &gir_op_batch_norm))
    return decompose_norm;
  if (GIR_OP_IS_ONE_OF(op, &gir_op_layer_norm_grad, &gir_op_rms_norm_grad, &gir_op_group_norm_grad,
                       &gir_op_batch_norm_grad))
    return decompose_norm_gradient;
  if (GIR_OP_IS_ONE_OF(op, &gir_op_softmax, &gir_op_log_softmax))
    return decompose_softmax;
  if (gir_op_is(op, &gir_op_softmax_grad))
    return decompose_softmax_gradient;
  if (gir_op_is(op, &gir_op_scatter_elements) && adds_into_zeros(graph, op) &&
      !gir_pool_of_gradient(graph, op))
    return decompose_scatter;
  if (GIR_OP_IS_ONE_OF(op, &gir_op_conv, &gir_op_conv_transpose) && op->operand_count > 2)
    return decompose_convolution;
  if (gir_op_is(op, &gir_op_dropout) && gir_op_bool(op, "training") == (op->result_count > 1))
    return op->result_count > 1 ? decompose_dropout : pass_on;
  if (gir_op_is(op, &gir_op_matmul) && op->tags->phase == GIR_PHASE_BACKWARD &&
      op->operand_count == 2 && gir_op_result_type(graph, op, 0)->dtype == GIR_F32 &&
      gir_graph_metadata(graph, GIR_META_AUTOCAST))
    return autocast_product;
  return gir_op_is(op, &gir_op_hold) && !holds_for_library(graph, op) ? pass_on : NULL;
}

static bool is_empty(const gir_type *type) {
  for (size_t axis = 0; axis < type->rank; axis++)
    if (type->dims[axis] == 0)
      return true;
  return false;
}

static gir_status rewrite(gir_rewriter *rw, const gir_op *op) {
  if (!gir_op_is_compiled(rw->old, op))
    return gir_rewriter_keep(rw, op);
  if (op->tags->in_place) /* A traced graph has no mutation. */
    gir_builder_work_in_place(rw->builder, false);
  decomposition *decompose = decomposition_of(rw->old, op);
  if (!decompose || is_empty(gir_op_operand_type(rw->old, op, 0)))
    return gir_rewriter_keep(rw, op);
  decompose(rw, op);
  return rw->builder->status;
}

static gir_status prepare(gir_rewriter *rw) {
  decompose_state *state = rw->state;
  state->normalized = GIR_ARENA_NEW(&rw->scratch, gir_value, rw->old->values.count);
  return state->normalized ? GIR_OK : gir_out_of_memory(rw->diags);
}

const gir_pass_def gir_pass_decompose = {
    .name = "decompose",
    .summary = "Spell norms, softmax and their gradients out as reductions and elementwise ops.",
    .state_size = sizeof(decompose_state),
    .prepare = prepare,
    .rewrite = rewrite,
};
