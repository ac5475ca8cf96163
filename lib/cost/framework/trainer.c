/* transformers' Trainer with its default arguments: eager PyTorch in another training loop. */
#include "cost/framework/pytorch.h"

static const gir_update_kernel clip_gradients[] = {
    {"gradient_norm", .gradients = 1, .flops = 2},
    {"clip_gradients", .gradients = 2, .flops = 1},
    {0},
};

const gir_framework gir_framework_trainer = {
    .name = "trainer",
    .title = "transformers' Trainer",
    .launcher = {"TrainingArguments", gir_trainer_flags},
    .optimizer = GIR_ADAMW_FUSED,
    .is_for_training = true,
    GIR_EAGER_PYTORCH,
    .before_update = clip_gradients,
    .only_replicates = true,
    .loss_pause_us = 1500,
    .step_pause_us = 1500,
    .widens_logits = true,
};
