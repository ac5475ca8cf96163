/* Products with a weight of [outputs, inputs] that is quantized, or that differs from row to row.
 */
#include "ops/weight_matmul.h"

#include "ops/encoding.h"
#include "ops/quantization.h"
#include "ops/rules.h"

#include <math.h>

enum { X, WEIGHT };
enum { SCALES = WEIGHT + 1, BIAS, ZEROS };     /* Of quantized_matmul. */
enum { EXPERTS = WEIGHT + 1, EXPERTS_SCALES }; /* Of grouped_matmul. */

#define METHOD_SPEC                                                                                \
  { "method", GIR_ATTR_WORD, .words = GIR_PRODUCT_METHODS }

static gir_status check_rank(gir_infer *in, size_t operand, const char *role, size_t rank) {
  if (in->operands[operand]->rank == rank)
    return GIR_OK;
  return gir_infer_error(in, "%s must have rank %zu, but it is %s", role, rank,
                         gir_infer_operand_text(in, operand));
}

static gir_status check_scales(gir_infer *in, size_t operand) {
  const gir_type *weight = in->operands[WEIGHT], *scales = in->operands[operand];
  GIR_TRY(gir_check_dtype(in, WEIGHT, GIR_NUMBERS));
  GIR_TRY(gir_check_dtype(in, operand, GIR_FLOATS));
  GIR_TRY(check_rank(in, operand, "the scales", weight->rank));
  for (size_t axis = 0; axis < scales->rank; axis++)
    if (gir_infer_known_below(in, scales->dims[axis], 1))
      return gir_infer_error(in, "there are no scales in %s", gir_infer_operand_text(in, operand));
  return gir_check_grid(in, operand, WEIGHT);
}

static gir_status infer_product(gir_shape *shape, gir_infer *in) {
  const gir_type *weight = in->operands[WEIGHT];
  GIR_TRY(gir_check_dtype(in, X, GIR_FLOATS));
  *shape = gir_type_shape(in->operands[X]);
  gir_dim *last = &shape->dims[shape->rank - 1];
  if (!gir_infer_same_dim(in, *last, weight->dims[weight->rank - 1]))
    return gir_infer_error(in, "cannot multiply %s by the transpose of %s: their last dims differ",
                           gir_infer_operand_text(in, X), gir_infer_operand_text(in, WEIGHT));
  *last = weight->dims[weight->rank - 2];
  return gir_infer_result(in, in->operands[X]->dtype, gir_shape_dims(shape));
}

static gir_int128 count_multiply_adds(const gir_graph *graph, const gir_op *op) {
  const gir_type *x = gir_op_operand_type(graph, op, X);
  return gir_result_elements(graph, op) * x->dims[x->rank - 1];
}

static gir_value turned(gir_backward *g, size_t operand) {
  return gir_swap_axes(g->builder, g->op->operands[operand], -1, -2);
}

static void require_frozen(gir_backward *g, size_t scales) {
  if (gir_wants(g, scales) || gir_wants(g, ZEROS) ||
      (scales < g->op->operand_count && g->wanted[WEIGHT]))
    gir_builder_fail(g->builder,
                     "%s has no gradient for a quantized weight or its scales; freeze them",
                     g->op->def->name);
}

static gir_status check_levels(gir_infer *in) {
  const gir_attr *levels = gir_op_attr(in->op, "levels");
  gir_dtype dtype = in->operands[WEIGHT]->dtype;
  if (!levels || (gir_dtype_is_packed(dtype) && !gir_dtype_is_signed(dtype) &&
                  levels->count == 1U << gir_dtype_bits(dtype)))
    return GIR_OK;
  return gir_infer_error(in,
                         "levels needs a weight of u4 or u2, and a number for each of its values");
}

static gir_status infer_quantized(gir_infer *in) {
  gir_shape shape;
  GIR_TRY(gir_check_min_rank(in, X, 1));
  GIR_TRY(check_rank(in, WEIGHT, "the weight", 2));
  GIR_TRY(check_scales(in, SCALES));
  GIR_TRY(check_levels(in));
  GIR_TRY(infer_product(&shape, in));
  if (in->operand_count > ZEROS) {
    GIR_TRY(gir_check_dtype(in, ZEROS, GIR_NUMBERS));
    GIR_TRY(gir_check_shape(in, ZEROS, "the zero points", gir_type_dims(in->operands[SCALES])));
  }
  if (in->operand_count <= BIAS)
    return GIR_OK;
  GIR_TRY(gir_check_same_dtype(in, X, BIAS));
  return in->operands[BIAS]->rank == 0
             ? GIR_OK
             : gir_check_shape(in, BIAS, "the bias", GIR_DIMS(shape.dims[shape.rank - 1]));
}

static gir_counts count_quantized(const gir_graph *graph, const gir_op *op) {
  gir_int128 flops = 2 * count_multiply_adds(graph, op);
  return (gir_counts){
      flops + (gir_op_has_bias(graph, op, BIAS) ? gir_result_elements(graph, op) : 0), flops};
}

/* The same op, with the weight and its grids turned round, gives the gradient of x. */
static void quantized_gradient(gir_backward *g) {
  const gir_op *op = g->op;
  if (gir_wants(g, BIAS))
    g->dx[BIAS] = g->dy[0];
  require_frozen(g, SCALES);
  if (!g->wanted[X])
    return;
  gir_value operands[ZEROS + 1] = {g->dy[0], turned(g, WEIGHT), turned(g, SCALES)};
  if (op->operand_count > ZEROS) {
    operands[BIAS] = gir_scalar_like(g->builder, g->dy[0], 0);
    operands[ZEROS] = turned(g, ZEROS);
  }
  gir_dims blocks = gir_op_dims(op, "blocks");
  gir_dim swapped[] = {blocks.count ? blocks.items[1] : 0, blocks.count ? blocks.items[0] : 0};
  const gir_attr *levels = gir_op_attr(op, "levels");
  g->dx[X] = gir_emit(
      g->builder, op->def, (gir_values){operands, op->operand_count > ZEROS ? ZEROS + 1 : BIAS},
      GIR_ATTRS(gir_attr_dims("blocks", (gir_dims){swapped, blocks.count}),
                levels ? *levels : (gir_attr){"levels"}, *gir_op_attr(op, "method")));
}

const gir_op_def gir_op_quantized_matmul = {
    .name = "quantized_matmul",
    .summary =
        "`x, w, scales, bias?, zeros?`: x times the transpose of w, which may have any type of "
        "number and is dequantized by the two grids. `levels` lists the numbers that w's values "
        "stand for, "
        "as in NF4. The bias may be a scalar. Only cost reads `method`: "
        "[which kernels run it](quantization.md#time).",
    .operands = {3, 5},
    .traits = GIR_PURE,
    .attrs = GIR_SPECS(GIR_BLOCKS_SPEC, {"levels", GIR_ATTR_FLOATS, GIR_OPTIONAL}, METHOD_SPEC),
    .kernel = GIR_KERNEL_QUANTIZED_MATMUL,
    .infer = infer_quantized,
    .gradient = quantized_gradient,
    .sharding = &gir_shard_quantized_matmul,
    .count = count_quantized,
};

static gir_status check_rows(gir_infer *in) {
  GIR_TRY(check_rank(in, X, "the first operand", 2));
  GIR_TRY(gir_check_dtype(in, EXPERTS, GIR_INDICES));
  return gir_check_shape(in, EXPERTS, "the experts", GIR_DIMS(in->operands[X]->dims[0]));
}

static gir_status check_has_experts(gir_infer *in, gir_dim count) {
  gir_dim rows = in->operands[X]->dims[0];
  if (count != 0 || !gir_dim_is_static(rows) || rows == 0)
    return GIR_OK;
  return gir_infer_error(in, "there is no expert for the rows of %s",
                         gir_infer_operand_text(in, X));
}

static gir_status infer_grouped(gir_infer *in) {
  gir_shape shape;
  GIR_TRY(check_rows(in));
  GIR_TRY(check_rank(in, WEIGHT, "the weight", 3));
  GIR_TRY(check_has_experts(in, in->operands[WEIGHT]->dims[0]));
  GIR_TRY(gir_check_positive(in, "picks", gir_op_dim(in->op, "picks")));
  GIR_TRY(in->operand_count > EXPERTS_SCALES ? check_scales(in, EXPERTS_SCALES)
                                             : gir_check_same_dtype(in, X, WEIGHT));
  return infer_product(&shape, in);
}

static gir_counts count_grouped(const gir_graph *graph, const gir_op *op) {
  gir_int128 flops = 2 * count_multiply_adds(graph, op);
  return (gir_counts){flops, flops};
}

int64_t gir_experts_hit(const gir_graph *graph, const gir_op *op) {
  int64_t rows = gir_op_operand_type(graph, op, X)->dims[0];
  int64_t experts = gir_op_operand_type(graph, op, WEIGHT)->dims[0];
  if (rows == 0 || experts == 0)
    return 0;
  double picks = (double)gir_min_i64(gir_op_dim(op, "picks"), experts);
  double missed = pow(1 - picks / (double)experts, (double)rows / picks);
  return gir_min_i64(llround((double)experts * (1 - missed)), gir_min_i64(rows, experts));
}

static int64_t grouped_elements_read(const gir_graph *graph, const gir_op *op, size_t operand) {
  const gir_type *type = gir_op_operand_type(graph, op, operand);
  if (operand != WEIGHT && operand != EXPERTS_SCALES)
    return gir_type_elements(type);
  return gir_min_i64(gir_experts_hit(graph, op), type->dims[0]) *
         gir_static_product(gir_dims_from(type, 1));
}

static void grouped_gradient(gir_backward *g) {
  const gir_op *op = g->op;
  require_frozen(g, EXPERTS_SCALES);
  if (g->wanted[X]) {
    gir_value operands[] = {g->dy[0], turned(g, WEIGHT), op->operands[EXPERTS], GIR_NO_VALUE};
    if (op->operand_count > EXPERTS_SCALES)
      operands[EXPERTS_SCALES] = turned(g, EXPERTS_SCALES);
    g->dx[X] = gir_emit(g->builder, op->def, (gir_values){operands, op->operand_count},
                        op->details->attrs);
  }
  if (g->wanted[WEIGHT])
    g->dx[WEIGHT] =
        gir_emit(g->builder, &gir_op_grouped_matmul_weight_grad,
                 GIR_VALUES(g->dy[0], op->operands[X], op->operands[EXPERTS]),
                 GIR_ATTRS(gir_attr_dim("count", gir_forward_type(g, WEIGHT)->dims[0])));
}

const gir_op_def gir_op_grouped_matmul = {
    .name = "grouped_matmul",
    .summary =
        "`x, w, experts, scales?`: each row of x times the transpose of the matrix of w that "
        "its entry of `experts` names. `scales` and `method` are as for quantized_matmul. Only "
        "cost reads "
        "`picks`: how many different experts each token takes, at random.",
    .operands = {3, 4},
    .traits = GIR_PURE,
    .kernel = GIR_KERNEL_GROUPED_MATMUL,
    .attrs = GIR_SPECS({"picks", GIR_ATTR_INT, .initial = 1}, METHOD_SPEC),
    .infer = infer_grouped,
    .gradient = grouped_gradient,
    .sharding = &gir_shard_grouped_matmul,
    .count = count_grouped,
    .elements_read = grouped_elements_read,
};

static gir_status infer_weight_grad(gir_infer *in) {
  const gir_type *dy = in->operands[0], *x = in->operands[1];
  GIR_TRY(check_rows(in));
  GIR_TRY(check_has_experts(in, gir_op_dim(in->op, "count")));
  GIR_TRY(gir_check_dtype(in, 0, GIR_FLOATS));
  GIR_TRY(gir_check_same_dtype(in, 0, 1));
  GIR_TRY(check_rank(in, 1, "x", 2));
  GIR_TRY(gir_check_shape(in, 1, "x", GIR_DIMS(dy->dims[0], x->dims[1])));
  return gir_infer_result(in, dy->dtype,
                          GIR_DIMS(gir_op_dim(in->op, "count"), dy->dims[1], x->dims[1]));
}

static gir_counts count_weight_grad(const gir_graph *graph, const gir_op *op) {
  gir_int128 flops =
      2 * gir_operand_elements(graph, op, 0) * gir_op_operand_type(graph, op, 1)->dims[1];
  return (gir_counts){flops, flops};
}

const gir_op_def gir_op_grouped_matmul_weight_grad = {
    .name = "grouped_matmul_weight_grad",
    .summary =
        "`dy, x, experts`: the gradient of the weight of a grouped_matmul with `count` experts.",
    .operands = {3, 3},
    .traits = GIR_PURE,
    .kernel = GIR_KERNEL_GROUPED_MATMUL_WEIGHT_GRAD,
    .attrs = GIR_SPECS({"count", GIR_ATTR_DIM, GIR_REQUIRED}),
    .infer = infer_weight_grad,
    .sharding = &gir_shard_grouped_matmul_weight_grad,
    .count = count_weight_grad,
};
