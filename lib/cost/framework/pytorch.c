/* Eager PyTorch, in a plain loop. */
#include "cost/framework/pytorch.h"

const gir_framework gir_framework_pytorch = {
    .name = "pytorch",
    .title = "eager PyTorch",
    .launcher = {"torchtitan", gir_torchtitan_flags},
    .optimizer = GIR_ADAMW,
    GIR_EAGER_PYTORCH,
};
