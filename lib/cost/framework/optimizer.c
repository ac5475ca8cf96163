/* The kernels are those of torch/optim/sgd.py and adam.py, and of bitsandbytes' AdamW8bit. */
#include "cost/framework/optimizer.h"

#include "cost/model/stream_shapes.h"

static const gir_update_kernel sgd[] = {{"add", .weights = 2, .gradients = 1, .flops = 2}, {0}};

static const gir_update_kernel sgd_momentum[] = {
    {"mul", .moments = 2, .flops = 1},
    {"add", .moments = 2, .gradients = 1, .flops = 2},
    {"add", .weights = 2, .moments = 1, .flops = 2},
    {0},
};

/* The decay of the weight, and the two moments. */
#define ADAMW_MOMENTS                                                                              \
  {"mul", .weights = 2, .flops = 1}, {"lerp", .moments = 2, .gradients = 1, .flops = 3},           \
      {"mul", .moments = 2, .flops = 1}, {                                                         \
    "addcmul", .moments = 2, .gradients = 1, .flops = 3                                            \
  }

static const gir_update_kernel adamw_foreach[] = {
    ADAMW_MOMENTS,
    {"sqrt", .moments = 1, .scratch = 1, .flops = 1, .allocates = true},
    {"div", .scratch = 2, .flops = 1},
    {"add", .scratch = 2, .flops = 1},
    {"addcdiv", .weights = 2, .moments = 1, .scratch = 1, .flops = 3},
    {0},
};

static const gir_update_kernel adamw_loop[] = {
    ADAMW_MOMENTS,
    {"sqrt", .moments = 1, .scratch = 1, .flops = 1, .allocates = true},
    {"div", .scratch = 2, .flops = 1, .allocates = true},
    {"add", .scratch = 2, .flops = 1},
    {"addcdiv", .weights = 2, .moments = 1, .scratch = 1, .flops = 3},
    {0},
};

static const gir_update_kernel adamw_fused[] = {
    {"fused_adamw", .weights = 2, .gradients = 1, .moments = 4, .flops = 14},
    {0},
};

static const gir_update_kernel adamw_8bit[] = {
    {"adamw_8bit", .weights = 2, .gradients = 1, .moments = 4, .flops = 14,
     .instructions = GIR_ADAM_8BIT_INSTRUCTIONS},
    {0},
};

const gir_optimizer gir_optimizers[GIR_OPTIMIZER_COUNT] = {
    [GIR_SGD] = {.kernels = sgd, .is_multi_tensor = true},
    [GIR_SGD_MOMENTUM] = {{".momentum_buffer"}, sgd_momentum, .is_multi_tensor = true},
    [GIR_ADAMW] = {{".exp_avg", ".exp_avg_sq"},
                   adamw_foreach,
                   .is_multi_tensor = true,
                   .fused = GIR_ADAMW_FUSED},
    [GIR_ADAMW_FUSED] = {{".exp_avg", ".exp_avg_sq"}, adamw_fused, .is_multi_tensor = true},
    [GIR_ADAMW_LOOP] = {{".exp_avg", ".exp_avg_sq"}, adamw_loop, .fused = GIR_ADAMW_FUSED},
    [GIR_ADAMW_8BIT] = {{".state1", ".state2"},
                        adamw_8bit,
                        .quantized_block = 256,
                        .least_quantized = 4096,
                        .tensor_pause_us = 60},
};
