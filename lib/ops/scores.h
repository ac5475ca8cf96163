/* An attention op's scores, spelled out in simpler ops. A softmax and a matmul finish it. */
#ifndef GIR_OPS_SCORES_H
#define GIR_OPS_SCORES_H

#include "ops/emit.h"

/* True where a causal attention op lets a query see a key, as bool[queries, keys]. */
gir_value gir_causal_mask(gir_builder *b, const gir_op *attention, gir_dim queries, gir_dim keys);
/* 0 where `keep` holds, and else `hidden`. */
gir_value gir_additive_mask(gir_builder *b, gir_value keep, gir_dtype dtype, double hidden);

typedef struct gir_scoring {
  /* What the mask adds to a hidden score. With minus infinity, a row that is all hidden gives NaN.
   */
  double hidden;
  /* The scale goes on the queries, which are fewer than the scores, and not after the product. */
  bool scales_queries;
} gir_scoring;

typedef struct gir_scores {
  gir_value scores; /* Scaled, capped and masked. */
  gir_value bias;   /* All that the masks added, or GIR_NO_VALUE. */
} gir_scores;

/* `attention` gives the attributes, and may be of another graph. `keys` is [batch, heads, dim,
 * keys], with the heads of `queries` or with one. `mask` may be GIR_NO_VALUE. */
gir_scores gir_attention_scores(gir_builder *b, const gir_op *attention, gir_value queries,
                                gir_value keys, gir_value mask, gir_scoring scoring);

#endif
