/* What a training step may be told. Zeroed options give the gradients and nothing more. */
#ifndef GIR_PASSES_TRAINING_OPTIONS_H
#define GIR_PASSES_TRAINING_OPTIONS_H

#include "ir/dim.h"
#include "ir/dtype.h"

/* Which fused kernels of attention a device has. Each has those before it, but for the first. */
typedef enum gir_sdpa_level {
  GIR_SDPA_ANY, /* One for every case, as on a CPU or in a framework with its own. */
  GIR_SDPA_BEFORE_AMPERE,
  GIR_SDPA_FLASH,
  GIR_SDPA_CUDNN
} gir_sdpa_level;

/* Which of a checkpointed layer's ops run again. */
typedef enum gir_rerun {
  GIR_RERUN_NEEDED,
  GIR_RERUN_TO_LAST_SAVED, /* All, until there is every tensor that the backward pass reads. */
  GIR_RERUN_WHOLE_LAYER
} gir_rerun;

enum { GIR_MOST_MORE_TOKENS = 3 };

/* All strings are borrowed. */
typedef struct gir_training_options {
  /* The output whose sum is the loss; NULL sums every float output. */
  const char *loss;
  /* Patterns for the params that get no gradient. One that matches none is an error. */
  const char *const *frozen;
  size_t frozen_count;
  /* The loss is computed and returned in place of the outputs, which then die once summed. */
  bool returns_loss;
  /* Every batch_norm uses the batch's statistics, as in PyTorch's train mode. */
  bool batch_statistics;

  gir_dtype dtype;    /* What -convert-floats makes of the floats. */
  bool widens_logits; /* -cross-entropy ends with an f32 copy of them, which nothing reads. */
  bool eager_attention;
  gir_sdpa_level sdpa;
  gir_dim longest_masked_window;
  /* For costing alone: eager attention leaves out its scale and mask, which the softmax's kernel
   * would apply. */
  bool fuses_softmax;
  bool masks_all;     /* Even an attention that needs no mask gets one. */
  bool splits_layers; /* Each layer is compiled by itself. */
  bool fuses_loss;    /* The head and the loss are left to a kernel of their own. */
  size_t more_tokens; /* The depths of multi-token prediction. */
  bool checkpoint;
  /* With `checkpoint` and `eager_attention`: only the attention scores are computed again. */
  bool checkpoint_attention;
  /* With `checkpoint`: only what is cheap for its size is, as in Megatron-LM's selective mode. */
  bool checkpoint_cheap;
  gir_rerun rerun;
} gir_training_options;

#endif
