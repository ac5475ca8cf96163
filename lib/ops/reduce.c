/* Reductions, scans and selections along axes. */
#include "ops/rules.h"

static gir_status infer_reduced(gir_infer *in, gir_dtype dtype, gir_dims axes) {
  const gir_type *x = in->operands[0];
  bool reduced[GIR_MAX_RANK] = {0}, keep = gir_op_bool(in->op, "keep");
  for (size_t i = 0; i < axes.count; i++) {
    size_t axis;
    GIR_TRY(gir_infer_axis(&axis, in, axes.items[i], x->rank));
    if (reduced[axis])
      return gir_infer_error(in, "dims %s names axis %zu twice", gir_dims_text(in->context, axes),
                             axis);
    reduced[axis] = true;
  }
  gir_shape shape = {0};
  for (size_t axis = 0; axis < x->rank; axis++)
    if (keep || !reduced[axis])
      shape.dims[shape.rank++] = reduced[axis] ? 1 : x->dims[axis];
  return gir_infer_result(in, dtype, gir_shape_dims(&shape));
}

static gir_status infer_reduce(gir_infer *in) {
  return infer_reduced(in, in->operands[0]->dtype, gir_op_dims(in->op, "dims"));
}

static gir_status infer_numeric_reduce(gir_infer *in) {
  GIR_TRY(gir_check_dtype(in, 0, GIR_NUMBERS));
  return infer_reduce(in);
}

static gir_status infer_arg(gir_infer *in) {
  size_t axis;
  GIR_TRY(gir_check_dim_attr(&axis, in));
  if (in->operands[0]->dims[axis] == 0)
    return gir_infer_error(in, "axis %zu of %s is empty", axis, gir_infer_operand_text(in, 0));
  return infer_reduced(in, GIR_I64, GIR_DIMS((gir_dim)axis));
}

static const gir_attr_spec reduce_attrs[] = {
    {"dims", GIR_ATTR_INTS, GIR_REQUIRED}, {"keep", GIR_ATTR_BOOL}, {0}};
static const gir_attr_spec arg_attrs[] = {
    {"dim", GIR_ATTR_INT, GIR_REQUIRED}, {"keep", GIR_ATTR_BOOL}, {"last", GIR_ATTR_BOOL}, {0}};

#define REDUCTION(id, specs, rule, text)                                                           \
  const gir_op_def gir_op_##id = {.name = #id,                                                     \
                                  .summary = text,                                                 \
                                  .operands = {1, 1},                                              \
                                  .traits = GIR_PURE,                                              \
                                  .attrs = specs,                                                  \
                                  .infer = rule,                                                   \
                                  .count = gir_count_per_input_element}

REDUCTION(reduce_sum, reduce_attrs, infer_numeric_reduce,
          "The sum over `dims`, which `keep` leaves in the shape as ones.");
REDUCTION(reduce_mean, reduce_attrs, infer_numeric_reduce, "The mean over `dims`.");
REDUCTION(reduce_prod, reduce_attrs, infer_numeric_reduce, "The product over `dims`.");
REDUCTION(reduce_min, reduce_attrs, infer_reduce, "The least element over `dims`.");
REDUCTION(reduce_max, reduce_attrs, infer_reduce, "The greatest element over `dims`.");
REDUCTION(arg_min, arg_attrs, infer_arg,
          "The i64 position of the first or `last` least element along `dim`.");
REDUCTION(arg_max, arg_attrs, infer_arg,
          "The i64 position of the first or `last` greatest element along `dim`.");

static gir_status infer_cumsum(gir_infer *in) {
  size_t axis;
  GIR_TRY(gir_check_dim_attr(&axis, in));
  return gir_infer_numeric_elementwise(in);
}

const gir_op_def gir_op_cumsum = {
    .name = "cumsum",
    .summary = "Running sums along `dim`; `exclusive` leaves each element out of its own.",
    .operands = {1, 1},
    .traits = GIR_PURE,
    .attrs = GIR_SPECS({"dim", GIR_ATTR_INT, GIR_REQUIRED}, {"exclusive", GIR_ATTR_BOOL},
                       {"reverse", GIR_ATTR_BOOL}),
    .infer = infer_cumsum,
    .count = gir_count_per_element,
};

static gir_status infer_top_k(gir_infer *in) {
  gir_shape shape = gir_type_shape(in->operands[0]);
  gir_dim k = gir_op_dim(in->op, "k");
  size_t axis;
  GIR_TRY(gir_check_dtype(in, 0, GIR_NUMBERS));
  GIR_TRY(gir_check_dim_attr(&axis, in));
  if (gir_infer_known_below(in, k, 0) ||
      gir_infer_known_below(in, gir_dim_sub(in->context, shape.dims[axis], k), 0))
    return gir_infer_error(in, "cannot take %s elements from axis %zu of %s",
                           gir_dim_text(in->context, k), axis, gir_infer_operand_text(in, 0));
  shape.dims[axis] = k;
  GIR_TRY(gir_infer_result(in, in->operands[0]->dtype, gir_shape_dims(&shape)));
  return gir_infer_result(in, GIR_I64, gir_shape_dims(&shape));
}

const gir_op_def gir_op_top_k = {
    .name = "top_k",
    .summary = "The `k` largest or smallest elements along `dim`, sorted, and their i64 positions.",
    .operands = {1, 1},
    .traits = GIR_PURE,
    .attrs = GIR_SPECS({"k", GIR_ATTR_DIM, GIR_REQUIRED}, {"dim", GIR_ATTR_INT, GIR_DEFAULTED, -1},
                       {"largest", GIR_ATTR_BOOL, GIR_DEFAULTED, 1}),
    .infer = infer_top_k,
    .count = gir_count_per_input_element,
};
