/* What the frameworks that are built on PyTorch's own parallelism share. */
#ifndef GIR_COST_FRAMEWORK_PYTORCH_H
#define GIR_COST_FRAMEWORK_PYTORCH_H

#include "cost/framework/experts.h"
#include "cost/framework/framework.h"
#include "cost/framework/held.h"

#define GIR_FSDP2                                                                                  \
  .shards_state = true, .shards_gradients = true, .shards_weights = true,                          \
  .has_f32_gradients = true, .shards_are_masters = true, .wraps_modules = true

/* DistributedDataParallel, with ZeroRedundancyOptimizer at stage 1, and FSDP2 from stage 2. */
#define GIR_PYTORCH_REPLICATION                                                                    \
  {                                                                                                \
    [GIR_ZERO_OFF] = {.has_buckets = true},                                                        \
    [GIR_ZERO_1] = {.has_buckets = true, .shards_state = true},                                    \
    [GIR_ZERO_2] = {GIR_FSDP2, .keeps_gathered = true}, [GIR_ZERO_3] = {GIR_FSDP2},                \
  }

/* generate's own Python, and its forty small kernels that keep track of the sequences. */
enum { GIR_TOKEN_PAUSE_US = 600 };

#define GIR_EAGER_PYTORCH                                                                          \
  .uses_sdpa = true, .rerun = GIR_RERUN_TO_LAST_SAVED, .token_pause_us = GIR_TOKEN_PAUSE_US,       \
  .hold = gir_hold_as_python_does, .scratch = gir_scratch_with_experts,                            \
  .dispatch = gir_dispatch_with_experts, .replication = GIR_PYTORCH_REPLICATION

#endif
