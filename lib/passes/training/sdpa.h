/* PyTorch's scaled_dot_product_attention: the backend that it picks, and the ops around that. */
#ifndef GIR_PASSES_TRAINING_SDPA_H
#define GIR_PASSES_TRAINING_SDPA_H

#include "passes/pass.h"

typedef enum gir_sdpa_backend {
  GIR_BACKEND_CUDNN,
  GIR_BACKEND_FLASH,
  GIR_BACKEND_EFFICIENT,
  GIR_BACKEND_MATH /* The whole matrix of scores, in f32. */
} gir_sdpa_backend;

/* For an attention, or its gradient. A dim that is still a symbol is taken to suit any backend. */
gir_sdpa_backend gir_sdpa_backend_of(const gir_graph *graph, const gir_op *op,
                                     gir_sdpa_level level);

/* The pass that gives a forward graph's attention its form, or NULL if it has that already. Unless
 * that is eager, a bool mask becomes a float copy, and the math backend is spelled out. */
const gir_pass_def *gir_attention_pass(const gir_graph *graph, const gir_training_options *options);

/* For gopt: that pass as on the default GPU, after the masks of windows. */
extern const gir_pass_def gir_pass_sdpa;

/* Whether it is the softmax of the math backend. */
bool gir_is_sdpa_softmax(const gir_op *op);

#endif
