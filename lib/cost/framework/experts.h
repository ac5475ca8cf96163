/* What frameworks run around the grouped matmuls of their experts. None of it changes a value, so
 * the graph does not have it. */
#ifndef GIR_COST_FRAMEWORK_EXPERTS_H
#define GIR_COST_FRAMEWORK_EXPERTS_H

#include "cost/framework/dispatch.h"

/* gir_dispatch and gir_scratch_bytes, with what transformers 5.17 adds. */
void gir_dispatch_with_experts(gir_kernels *out, gir_dispatcher *dispatcher, const gir_op *op,
                               const gir_work *work);
int64_t gir_scratch_with_experts(const gir_layout *layout, const gir_op *op);

/* The first product of a layer reads the rows as they were gathered, and the second the result of
 * an activation. Their gradients come the other way round. */
bool gir_is_first_product_of_experts(const gir_graph *graph, const gir_op *op);

/* Of a grouped_matmul: the first product's operand or the last one's result, or their gradient. */
const gir_type *gir_outer_rows(const gir_graph *graph, const gir_op *op);

/* The partitioner leaves a mixture's rows in the order of their tokens, or of their senders. Real
 * kernels want them by expert, so this adds the sorts to a product's kernels. With `fuses_sum`, the
 * weighted sum reads a device's own rows wherever they lie. */
void gir_sort_rows(gir_kernels *out, const gir_graph *graph, const gir_op *op, bool fuses_sum);

/* Whether DeepEP carries the rows among so many neighbours. `gpu` may be NULL. */
bool gir_uses_deepep(gir_expert_exchange choice, const gir_gpu *gpu, int64_t devices);
/* A dispatch or a combine of rows, as DeepEP does it. */
gir_exchange_shape gir_deepep_shape(const gir_gpu *gpu, const gir_graph *graph, const gir_op *op);

#endif
