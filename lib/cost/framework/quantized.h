/* The kernels of a product with a quantized weight, by the op's `method`. */
#ifndef GIR_COST_FRAMEWORK_QUANTIZED_H
#define GIR_COST_FRAMEWORK_QUANTIZED_H

#include "cost/framework/dispatch.h"

/* Corrects the kernel of any matmul for how its weight is stored, and adds those that run first. */
void gir_dispatch_quantized(gir_kernels *out, gir_kernel *kernel, const gir_layout *layout,
                            const gir_op *op);
/* The float copy of its weight that an op holds while it runs, or 0. */
int64_t gir_dequantized_bytes(const gir_graph *graph, const gir_op *op);

#endif
