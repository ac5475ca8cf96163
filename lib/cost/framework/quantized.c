#include "cost/framework/quantized.h"

#include "analysis/stored.h"
#include "cost/model/streams.h"
#include "ops/encoding.h"
#include "ops/ops.h"

#include <math.h>

enum { X, WEIGHT, SCALES };
/* bitsandbytes 0.51 turns from its fused kernel at 8 to 128 rows, by the GPU and the shape. */
enum { MOST_FUSED_ROWS = 32 };

/* GIR_ANY_METHOD for any other op than a product with a quantized weight. */
static gir_product_method choose_method(const gir_graph *graph, const gir_op *op) {
  if (!GIR_OP_IS_ONE_OF(op, &gir_op_quantized_matmul, &gir_op_grouped_matmul))
    return GIR_ANY_METHOD;
  const gir_type *x = gir_op_operand_type(graph, op, X);
  gir_product_method method = gir_op_method(op);
  /* No library's fused kernel reads a weight the other way round. */
  if (method != GIR_ANY_METHOD && op->tags->phase == GIR_PHASE_BACKWARD)
    return GIR_DEQUANTIZE;
  if (method == GIR_BITSANDBYTES)
    return gir_type_elements(x) > MOST_FUSED_ROWS * x->dims[x->rank - 1] ? GIR_DEQUANTIZE
                                                                         : GIR_WIDEN;
  return method;
}

static gir_kernel stream_of(gir_dtype dtype, double bytes, double cold_bytes) {
  return (gir_kernel){GIR_FAMILY_ELEMENTWISE, dtype, .bytes = bytes, .cold_bytes = cold_bytes,
                      .is_unlike_measurements = true};
}

static void dequantize_first(gir_kernels *out, gir_kernel *kernel, const gir_layout *layout,
                             const gir_op *op) {
  gir_product *p = &kernel->matmul.product;
  double elements = p->batch * p->n * p->k;
  double stored = elements * p->b_bytes, wide = elements * p->a_bytes;
  const gir_type *scales = gir_op_operand_type(layout->graph, op, SCALES);
  if (gir_op_method(op) == GIR_BITSANDBYTES && gir_dtype_size(scales->dtype) == 1) {
    /* Scales that are quantized themselves are widened, and then get their offset. */
    double count = (double)gir_type_elements(scales);
    out->items[out->count++] = stream_of(GIR_F32, count * (1 + sizeof(float)), count);
    out->items[out->count++] = stream_of(GIR_F32, count * 2 * sizeof(float), 0);
  }
  out->items[out->count++] = stream_of(kernel->dtype, stored + wide, stored);
  kernel->bytes += wide - stored;
  kernel->cold_bytes = fmax(kernel->cold_bytes - stored, 0);
  kernel->matmul.weight_dtype = kernel->dtype;
  p->b_bytes = p->a_bytes;
}

void gir_dispatch_quantized(gir_kernels *out, gir_kernel *kernel, const gir_layout *layout,
                            const gir_op *op) {
  gir_matmul_shape *shape = &kernel->matmul;
  shape->product.b_bytes *= gir_stored_share(layout, op->operands[WEIGHT]);
  gir_product_method method = choose_method(layout->graph, op);
  if (method == GIR_DEQUANTIZE)
    dequantize_first(out, kernel, layout, op);
  else if (method == GIR_NARROW_BOTH && shape->weight_dtype == GIR_I8)
    kernel->dtype = GIR_I8;
  else if (method == GIR_WIDEN && gir_dtype_is_float(shape->weight_dtype))
    shape->weight_dtype = GIR_U8; /* The model multiplies any 8-bit floats as they are. */
}

int64_t gir_dequantized_bytes(const gir_graph *graph, const gir_op *op) {
  if (choose_method(graph, op) != GIR_DEQUANTIZE)
    return 0;
  return gir_dtype_bytes(gir_op_operand_type(graph, op, X)->dtype,
                         gir_type_elements(gir_op_operand_type(graph, op, WEIGHT)));
}
