/* The kernels that a recorded call launches itself. Those of the calls inside it are theirs. */
#ifndef GIR_COST_CALLS_KERNELS_H
#define GIR_COST_CALLS_KERNELS_H

#include "cost/calls/call.h"
#include "cost/model/kernel.h"

enum { GIR_MAX_KERNELS_OF_CALL = 3 };

/* Gives how many there are: 0 if gir has no rule for the call, or the record lacks what it needs.
 */
size_t gir_describe_call(gir_kernel out[GIR_MAX_KERNELS_OF_CALL], const gir_op_call *call);

/* Whether it passes over lists of tensors, and so needs its `list`. */
bool gir_is_multi_tensor_call(const gir_op_call *call);
/* SDPA's kernel for that work, as PyTorch would pick it among those of `library` and below. */
gir_kernel gir_attention_kernel(gir_attention_shape shape, gir_dtype dtype, gir_library library);

#endif
