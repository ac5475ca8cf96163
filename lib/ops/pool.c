/* Pooling. */
#include "ops/rules.h"
#include "ops/window.h"

#define POOL_SPECS                                                                                 \
  {"kernel", GIR_ATTR_INTS, GIR_REQUIRED}, GIR_WINDOW_SPECS, { "ceil", GIR_ATTR_BOOL }

static gir_status pooled_shape(gir_shape *out, gir_infer *in, const gir_type *x) {
  gir_dims kernel = gir_op_dims(in->op, "kernel");
  GIR_TRY(gir_infer_windows(out, in, x, kernel, gir_op_bool(in->op, "ceil")));
  gir_dim size = gir_dim_product(in->context, kernel);
  if (size == GIR_DIM_INVALID || size > GIR_MAX_EXTENT_ATTR)
    return gir_infer_error(in, "kernel %s has more than %" PRId64 " elements",
                           gir_dims_text(in->context, kernel), GIR_MAX_EXTENT_ATTR);
  return GIR_OK;
}

static gir_counts count_pool(const gir_graph *graph, const gir_op *op) {
  int64_t window = gir_static_product(gir_op_dims(op, "kernel"));
  return (gir_counts){.flops = gir_result_elements(graph, op) * window};
}

static gir_status infer_max_pool(gir_infer *in) {
  gir_shape shape;
  GIR_TRY(gir_check_dtype(in, 0, GIR_NUMBERS));
  GIR_TRY(pooled_shape(&shape, in, in->operands[0]));
  GIR_TRY(gir_infer_result(in, in->operands[0]->dtype, gir_shape_dims(&shape)));
  if (!gir_op_bool(in->op, "indices"))
    return GIR_OK;
  return gir_infer_result(in, GIR_I64, gir_shape_dims(&shape));
}

const gir_op_def gir_op_max_pool = {
    .name = "max_pool",
    .summary = "The greatest element of each window of [batch, channels, ...]. `indices` adds a "
               "result: its row-major i64 position within its channel's plane.",
    .operands = {1, 1},
    .traits = GIR_PURE,
    .attrs = GIR_SPECS(POOL_SPECS, {"indices", GIR_ATTR_BOOL}),
    .infer = infer_max_pool,
    .count = count_pool,
};

static gir_status infer_avg_pool(gir_infer *in) {
  gir_shape shape;
  GIR_TRY(gir_check_dtype(in, 0, GIR_FLOATS));
  GIR_TRY(pooled_shape(&shape, in, in->operands[0]));
  return gir_infer_result(in, in->operands[0]->dtype, gir_shape_dims(&shape));
}

static const gir_attr_spec avg_pool_attrs[] = {POOL_SPECS, {"count_pads", GIR_ATTR_BOOL}, {0}};

const gir_op_def gir_op_avg_pool = {
    .name = "avg_pool",
    .summary = "The mean of each window of [batch, channels, ...]. `count_pads` counts padding as "
               "zeros.",
    .operands = {1, 1},
    .traits = GIR_PURE,
    .attrs = avg_pool_attrs,
    .infer = infer_avg_pool,
    .count = count_pool,
};
