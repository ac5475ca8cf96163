/* Eager PyTorch. Its replicas are DistributedDataParallel's, with ZeroRedundancyOptimizer at stage
 * 1, and FSDP2's from stage 2. */
#include "cost/framework/framework.h"
#include "cost/framework/held.h"

#define FSDP2                                                                                      \
  .shards_state = true, .shards_gradients = true, .shards_weights = true,                          \
  .has_f32_gradients = true, .shards_are_masters = true

const gir_framework gir_framework_pytorch = {
    .name = "pytorch",
    .title = "eager PyTorch",
    .optimizer = GIR_ADAMW,
    .uses_sdpa = true,
    .hold = gir_hold_as_python_does,
    .dispatch = gir_dispatch,
    .replication =
        {
            [GIR_ZERO_OFF] = {.has_buckets = true},
            [GIR_ZERO_1] = {.has_buckets = true, .shards_state = true},
            [GIR_ZERO_2] = {FSDP2, .keeps_gathered = true},
            [GIR_ZERO_3] = {FSDP2},
        },
};
