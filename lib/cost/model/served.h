/* Makes the kernels of vLLM, SGLang and TensorRT-LLM from their sizes on one GPU. Their weights and
 * caches are cold, as in a step of a whole model. docs/reference/prediction.md explains their
 * times. */
#ifndef GIR_COST_MODEL_SERVED_H
#define GIR_COST_MODEL_SERVED_H

#include "cost/model/kernel.h"

/* The standard deviation of the experts' popularity in a trained model, over its mean. */
#define GIR_USUAL_SKEW 1.0

/* `dtype` is that of the activations. Transformer Engine's products are these too. */
gir_kernel gir_linear_kernel(gir_linear_shape shape, gir_dtype dtype);
/* A product for each head, as on either side of absorbed attention. */
gir_kernel gir_head_products_kernel(double heads, double tokens, double n, double k,
                                    gir_dtype dtype);

/* What is expected if each token picks among experts that lie evenly on `devices` GPUs. With a
 * skew of 0 all are equally likely. */
gir_routing gir_route(double tokens, double picks, double experts, double devices, double skew);
gir_kernel gir_experts_kernel(gir_experts_shape shape, gir_dtype dtype, gir_library server);

/* With its write to the cache. `keys` includes the queries, and may be a mean over the batch. */
gir_kernel gir_paged_attention_kernel(gir_attention_shape shape, gir_dtype dtype,
                                      gir_library server);

/* A delta rule or a selective scan on an f32 state, in chunks unless `r.chunk` is 0. */
gir_kernel gir_recurrence_kernel(gir_recurrence r, gir_dtype dtype);
gir_kernel gir_short_conv_kernel(gir_short_conv_shape shape, gir_dtype dtype);

/* The server's own where it has one, and NCCL's otherwise. */
gir_kernel gir_all_reduce_kernel(double bytes, gir_device_group group, gir_library server);
gir_kernel gir_exchange_kernel(gir_exchange_shape shape);

#endif
