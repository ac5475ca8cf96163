/* Eager PyTorch, in a plain loop or under transformers' Trainer. */
#include "cost/framework/pytorch.h"
#include "cost/framework/held.h"

#define EAGER                                                                                      \
  .uses_sdpa = true, .hold = gir_hold_as_python_does, .dispatch = gir_dispatch,                    \
  .replication = GIR_PYTORCH_REPLICATION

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
