/* The kernels of inference servers, which all fuse much the same ops. */
#ifndef GIR_COST_FRAMEWORK_SERVER_KERNELS_H
#define GIR_COST_FRAMEWORK_SERVER_KERNELS_H

#include "cost/framework/fusion/fused_ops.h"

/* Linear layers with one input become one product. The ops between two calls of libraries become
 * one kernel, or one for each norm and rotation among them. A layer of experts is one call, from
 * its routing to its weighted sum. */
bool gir_fuse_as_servers_do(gir_fused_ops *fused, bool splits_layers);
void gir_dispatch_as_servers_do(gir_kernels *out, gir_dispatcher *dispatcher, const gir_op *op,
                                const gir_work *work);

/* Gives a matmul the FLOPs and bytes of its shape, once that has been changed. */
void gir_count_product(gir_kernel *kernel);
/* By the method that the server takes for so many tokens. */
gir_kernel gir_choose_exchange(gir_exchange_shape shape, gir_library server);

#endif
