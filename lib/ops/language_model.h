/* The names by which passes find the parts of a language model. They are transformers' own. */
#ifndef GIR_OPS_LANGUAGE_MODEL_H
#define GIR_OPS_LANGUAGE_MODEL_H

#include "ir/graph.h"

#define GIR_BATCH_DIM "batch"
#define GIR_SEQ_DIM "seq"
#define GIR_DECODER_SEQ_DIM "decoder_seq" /* Where seq is the length of an encoder's text. */

#define GIR_INPUT_IDS "input_ids"
#define GIR_DECODER_INPUT_IDS "decoder_input_ids"
/* An iota that numbers the same tokens as keys, and so the whole context in a decode step. */
#define GIR_KEY_POSITIONS "key_positions"
/* Begins the name of a bool that marks the tokens of images or sound, which only a prompt has. */
#define GIR_IS_MEDIA "is_media"

#define GIR_POSITION_IDS "position_ids" /* The iota that numbers the tokens. */
#define GIR_ATTENTION_MASK "attention_mask"
#define GIR_LOGITS "logits"

/* Keys of a graph's metadata. */
#define GIR_META_MODEL_TYPE "model_type"
#define GIR_META_WIDENS_LOGITS "widens_logits" /* Present if its loss does, as a causal one's. */
#define GIR_META_GENERATES "generates"         /* Present if its logits predict the next token. */
/* How many tokens past the next it was trained to predict; and, if present, that one block does
 * all. */
#define GIR_META_MORE_TOKENS "more_tokens"
#define GIR_META_MORE_TOKENS_SHARE "more_tokens_share_weights"
#define GIR_META_MAX_POSITIONS "max_positions"
/* How its checkpoint is quantized: a name for its encodings (ops/encoding.h) or, without those, a
 * value of --weights. */
#define GIR_META_WEIGHTS "weights"
#define GIR_META_KV_CACHE "kv_cache"           /* A value of --kv-cache. */
#define GIR_META_COMPUTE_DTYPE "compute_dtype" /* Of bitsandbytes' 4-bit products. */

#define GIR_META_TRAINS "trains"       /* A pattern for the only params that are trained. */
#define GIR_META_FROZEN "frozen"       /* The params that require no gradient, each on a line. */
#define GIR_META_AUTOCAST "autocast"   /* The dtype of its products, after -autocast. */
#define GIR_META_ATTENTION "attention" /* "eager" if transformers would not use SDPA. */
#define GIR_META_ATTENTION_DROPOUT "attention_dropout"
#define GIR_META_NARROW_SOFTMAX                                                                    \
  "narrow_softmax" /* Present if eager attention stays in its dtype. */
/* The type of the input of that name, or NULL. */
static inline const gir_type *gir_input_type(const gir_graph *graph, const char *name) {
  for (size_t i = 0; i < graph->inputs.count; i++)
    if (strcmp(gir_value_name(graph, graph->inputs.items[i].value), name) == 0)
      return gir_value_type(graph, graph->inputs.items[i].value);
  return NULL;
}

#endif
