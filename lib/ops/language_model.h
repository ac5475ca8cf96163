/* The names by which passes find the parts of a language model. They are transformers' own. */
#ifndef GIR_OPS_LANGUAGE_MODEL_H
#define GIR_OPS_LANGUAGE_MODEL_H

#define GIR_BATCH_DIM "batch"
#define GIR_SEQ_DIM "seq"

#define GIR_POSITION_IDS "position_ids" /* The iota that numbers the tokens. */
#define GIR_ATTENTION_MASK "attention_mask"
#define GIR_LOGITS "logits"

/* Keys of a graph's metadata. */
#define GIR_META_MODEL_TYPE "model_type"
#define GIR_META_GENERATES "generates" /* Present if its logits predict the next token. */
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

#endif
