/* How the ops that only pass over their data do so: elementwise ops, copies, reductions, gathers
 * and the rest. Each is described as PyTorch's CUDA kernels run it. */
#ifndef GIR_COST_MODEL_STREAMS_H
#define GIR_COST_MODEL_STREAMS_H

#include "analysis/layout.h"
#include "cost/model/kernel.h"
#include "cost/model/walk.h"

enum { GIR_RANDOM_INSTRUCTIONS = 25 }; /* For each number: a quarter of Philox's ten rounds. */

/* The kernel that copies an operand into row-major storage, broadcast to `dims`. */
gir_kernel gir_copy_kernel(const gir_layout *layout, const gir_op *op, size_t operand,
                           gir_dims dims);
/* One that reads and writes `tensors` dense tensors of this type in all. */
gir_kernel gir_dense_kernel(const gir_type *type, double tensors);

#endif
