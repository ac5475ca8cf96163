/* From a forward graph to one step of training. The passes read `training` in their options, and
 * work on symbolic dims. */
#ifndef GIR_PASSES_TRAINING_TRAINING_H
#define GIR_PASSES_TRAINING_TRAINING_H

#include "ir/bind.h"
#include "ir/builder.h"
#include "passes/pass.h"
#include "passes/training/options.h"

#define GIR_GRADIENT_SUFFIX ".grad"
/* Under `checkpoint_attention`, the last part of the scope of spelled-out attention. */
#define GIR_ATTENTION_SCOPE "attention_core"

/* A scope up to its first part that is a number: "model.layers.3". Empty if it has none. */
gir_text gir_layer_scope(const char *scope);

/* These two serve inference too. Converted weights lose their data. */
extern const gir_pass_def gir_pass_convert_floats, gir_pass_eager_attention;
/* On a forward graph, for inference too. Its outputs may become narrow. */
extern const gir_pass_def gir_pass_autocast;
/* bf16, but on the GPUs that have none. */
gir_dtype gir_autocast_dtype(gir_sdpa_level gpu);
/* Makes the copies that torch.matmul saves of the heads of a fused projection. */
extern const gir_pass_def gir_pass_copy_heads;
/* What a padded batch does to attention that has no mask. */
extern const gir_pass_def gir_pass_mask_padding;
/* The same for the windows up to `longest_masked_window`, in a batch that has no padding. */
extern const gir_pass_def gir_pass_mask_windows;
/* What that option is at these sizes: a window needs no mask until there are keys to fill it. */
gir_dim gir_longest_filled_window(const gir_graph *graph, const gir_binding *bindings,
                                  size_t count);
/* Appends the backward ops, and an output NAME.grad for each trained param. A backward op has the
 * scope of the forward op that it serves, and the name of that op's first result as its origin. The
 * ops that sum the loss have the origin "loss", and those that seed it have none. */
extern const gir_pass_def gir_pass_grad;
/* On the result of -grad: each layer runs again before its backward ops, which read only the copy.
 */
extern const gir_pass_def gir_pass_checkpoint;
/* The same for what mamba-ssm's fused functions do not save: the convolution and the gated norm. */
extern const gir_pass_def gir_pass_checkpoint_mamba;

/* Chooses the form of attention, and runs -grad and then, if the options ask, -checkpoint. */
gir_status gir_training_step(gir_graph **out, const gir_graph *forward,
                             const gir_training_options *options, gir_diags *diags);

#endif
