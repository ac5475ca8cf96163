/* Linear quantization, spelled out in arithmetic. */
#include "formats/onnx/node.h"

enum { SCALE = 1, ZERO_POINT = 2 };

/* A scale or a zero point: one for the tensor, one for each slice, or one for each block. */
static gir_value parameter(gir_onnx_node *n, size_t input, gir_dtype dtype) {
  gir_value value = gir_cast(n->b, gir_onnx_in(n, input), dtype);
  gir_shape own = gir_onnx_shape(n, value), shape = gir_onnx_shape(n, gir_onnx_in(n, 0));
  if (gir_dim_product(n->context, gir_shape_dims(&own)) == 1)
    return gir_reshape(n->b, value, (gir_dims){0});
  size_t axis = gir_onnx_axis(n, gir_onnx_int(n, "axis", 1), shape.rank);
  int64_t block = gir_onnx_int(n, "block_size", 0);
  if (block <= 0)
    return gir_onnx_along(n, value, axis, shape.rank);
  gir_value positions = gir_iota(n->b, GIR_I64, shape.dims[axis]);
  gir_value blocks = gir_div(n->b, positions, gir_scalar_dim(n->b, GIR_I64, block));
  return gir_emit(n->b, &gir_op_gather, GIR_VALUES(value, blocks),
                  GIR_ATTRS(gir_attr_dim("dim", (gir_dim)axis)));
}

static gir_value lower_dequantize(gir_onnx_node *n) {
  gir_dtype dtype =
      gir_onnx_dtype_attr(n, "output_dtype", gir_onnx_dtype_of(n, gir_onnx_in(n, SCALE)));
  gir_value x = gir_cast(n->b, gir_onnx_in(n, 0), GIR_F32);
  if (gir_onnx_has(n, ZERO_POINT))
    x = gir_sub(n->b, x, parameter(n, ZERO_POINT, GIR_F32));
  return gir_cast(n->b, gir_mul(n->b, x, parameter(n, SCALE, GIR_F32)), dtype);
}

static gir_value clamp(gir_onnx_node *n, gir_value x, double min, double max) {
  return gir_emit(n->b, &gir_op_clamp, GIR_VALUES(x),
                  GIR_ATTRS(gir_attr_float("min", min), gir_attr_float("max", max)));
}

static gir_value saturate(gir_onnx_node *n, gir_value x, gir_dtype dtype) {
  if (!gir_dtype_is_integer(dtype) || gir_dtype_size(dtype) > 2)
    return gir_onnx_decline(n, "it quantizes to %s", gir_dtype_name(dtype));
  double levels = gir_dtype_size(dtype) == 1 ? 0x1p8 : 0x1p16;
  double min = gir_dtype_is_signed(dtype) ? -levels / 2 : 0;
  return gir_cast(n->b, clamp(n, x, min, min + levels - 1), dtype);
}

static gir_value rounded_ratio(gir_onnx_node *n, gir_value x, gir_value scale) {
  return gir_cast(n->b, gir_unary(n->b, &gir_op_round, gir_div(n->b, x, scale)), GIR_F32);
}

static gir_value lower_quantize(gir_onnx_node *n) {
  gir_dtype dtype = gir_onnx_has(n, ZERO_POINT) ? gir_onnx_dtype_of(n, gir_onnx_in(n, ZERO_POINT))
                                                : gir_onnx_dtype_attr(n, "output_dtype", GIR_U8);
  gir_dtype precision =
      gir_onnx_dtype_attr(n, "precision", gir_onnx_dtype_of(n, gir_onnx_in(n, SCALE)));
  gir_value x = gir_cast(n->b, gir_onnx_in(n, 0), precision);
  x = rounded_ratio(n, x, parameter(n, SCALE, precision));
  if (gir_onnx_has(n, ZERO_POINT))
    x = gir_add(n->b, x, parameter(n, ZERO_POINT, GIR_F32));
  return saturate(n, x, dtype);
}

const gir_onnx_rule gir_onnx_quantize_rules[] = {
    {"DequantizeLinear", 2, lower_dequantize},
    {"QuantizeLinear", 2, lower_quantize},
    {0},
};
