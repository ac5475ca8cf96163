/* Eager PyTorch, in a plain loop or under transformers' Trainer. Its replicas are
 * DistributedDataParallel's, with ZeroRedundancyOptimizer at stage 1, and FSDP2's from stage 2. */
#include "cost/framework/framework.h"
#include "cost/framework/held.h"

#define FSDP2                                                                                      \
  .shards_state = true, .shards_gradients = true, .shards_weights = true,                          \
  .has_f32_gradients = true, .shards_are_masters = true

#define EAGER                                                                                      \
  .uses_sdpa = true, .hold = gir_hold_as_python_does, .dispatch = gir_dispatch,                    \
  .replication = {                                                                                 \
      [GIR_ZERO_OFF] = {.has_buckets = true},                                                      \
      [GIR_ZERO_1] = {.has_buckets = true, .shards_state = true},                                  \
      [GIR_ZERO_2] = {FSDP2, .keeps_gathered = true},                                              \
      [GIR_ZERO_3] = {FSDP2},                                                                      \
  }

const gir_framework gir_framework_pytorch = {
    .name = "pytorch",
    .title = "eager PyTorch",
    .optimizer = GIR_ADAMW,
    EAGER,
};

static const gir_update_kernel clip_gradients[] = {
    {"gradient_norm", .gradients = 1, .flops = 2},
    {"clip_gradients", .gradients = 2, .flops = 1},
    {0},
};

const gir_framework gir_framework_trainer = {
    .name = "trainer",
    .title = "transformers' Trainer",
    .optimizer = GIR_ADAMW_FUSED,
    EAGER,
    .before_update = clip_gradients,
    .loss_pause_us = 1500,
    .step_pause_us = 1500,
    .widens_logits = true,
};
