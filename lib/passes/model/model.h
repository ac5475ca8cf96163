/* What-ifs on a model's forward pass. They work on symbolic dims. */
#ifndef GIR_PASSES_MODEL_MODEL_H
#define GIR_PASSES_MODEL_MODEL_H

#include "passes/pass.h"

/* The two steps of generation, from a causal language model with the dim `seq`. */
extern const gir_pass_def gir_pass_prefill, gir_pass_decode;
/* The same with transformers' DynamicCache; and what adds greedy sampling to any of the four. */
extern const gir_pass_def gir_pass_dynamic_prefill, gir_pass_dynamic_decode, gir_pass_greedy;
bool gir_can_generate(const gir_graph *graph);
/* It leaves quantized experts as they are. */
extern const gir_pass_def gir_pass_gather_experts;
bool gir_can_gather_experts(const gir_graph *graph);
/* The name of an output that is a loss already, or NULL. */
const char *gir_own_loss(const gir_graph *graph);
/* Whether some output is evidently logits: by its name, or by the layer that makes it. */
bool gir_has_logits(const gir_graph *graph);
/* Marks those outputs or, if there are none, the graph's only result if that could be logits. */
void gir_mark_logits(bool *by_output, const gir_graph *graph);
/* The channels, if a convolution scores each pixel; else the last axis. */
size_t gir_class_axis(const gir_graph *graph, gir_value logits);

/* Returns the mean cross-entropy of the logits against a new input, in place of the outputs. */
extern const gir_pass_def gir_pass_cross_entropy;
/* Whether the op computes that loss, or serves one that does. */
bool gir_op_is_of_loss(const gir_op *op);
/* Adds `more_tokens` depths of multi-token prediction, each with an output of logits. */
extern const gir_pass_def gir_pass_more_tokens;
/* One op for each norm and each gated activation. */
extern const gir_pass_def gir_pass_liger;
/* Mamba 2's gated norm, as a training step runs it. */
extern const gir_pass_def gir_pass_fuse_mamba;
/* These read `adaptation` in the options. A quantized weight loses its data. */
extern const gir_pass_def gir_pass_quantize_weights, gir_pass_compute_dtype, gir_pass_lora;
/* The encodings that quantizing will give. Both arrays are by value. */
gir_status gir_choose_encodings(gir_encoding *out, const gir_layer_weight *weights,
                                const gir_graph *graph, const gir_adaptation *how,
                                gir_diags *diags);

#endif
