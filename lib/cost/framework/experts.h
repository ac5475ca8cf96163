/* What transformers 5.17 runs around the grouped matmuls of its experts. None of it changes a value
 * on one device, so the graph does not have it. */
#ifndef GIR_COST_FRAMEWORK_EXPERTS_H
#define GIR_COST_FRAMEWORK_EXPERTS_H

#include "cost/framework/dispatch.h"

/* gir_dispatch and gir_scratch_bytes, with that added. */
void gir_dispatch_with_experts(gir_kernels *out, gir_dispatcher *dispatcher, const gir_op *op,
                               const gir_work *work);
int64_t gir_scratch_with_experts(const gir_layout *layout, const gir_op *op);

/* The first product of a layer reads the rows as they were gathered, and the second the result of
 * an activation. Their gradients come the other way round. */
bool gir_is_first_product_of_experts(const gir_graph *graph, const gir_op *op);

#endif
