/* The steps of attention, for the parts that vary it. Heads are [batch, heads, seq, dim]. */
#ifndef GIR_FORMATS_CONFIG_PARTS_ATTENTION_H
#define GIR_FORMATS_CONFIG_PARTS_ATTENTION_H

#include "formats/config/parts/rope.h"

typedef struct gir_heads {
  gir_value query, key, value;
} gir_heads;

/* From [batch, seq, heads * dim] or [batch, seq, heads, dim], through a norm of each head unless
 * that is NULL; and back. */
gir_value gir_split_heads(gir_tower *t, gir_value x, int64_t heads, const char *norm);
gir_value gir_merge_heads(gir_tower *t, gir_value x);

/* Queries of x, and keys and values of `source`, projected and rotated. It leaves the builder in
 * the setting's attention_module. `gate` may be NULL, unless the queries come with one. */
gir_heads gir_make_heads(gir_value *gate, gir_tower *t, gir_value x, gir_value source);

/* How far each key lies after each query, as i64[seq, seq]. */
gir_value gir_key_distances(gir_tower *t);
/* T5's learned bias for those, as [heads, seq, seq]. */
gir_value gir_relative_bias(gir_tower *t);

/* What the settings scale the scores by, for heads of that size. */
double gir_score_scale(gir_tower *t, int64_t head_dim);
/* The attention op, with the current layer's causality, window, mask and cap. `extra` is one more
 * attribute, or zeroed. A layer with picks attends to those alone. */
gir_value gir_attend(gir_tower *t, gir_heads heads, double scale, gir_attr extra);

/* The two halves of gir_part_attention, for the parts that change only one. */
gir_value gir_build_attention(gir_tower *t, gir_value input);
void gir_prepare_attention(gir_tower *t);

#endif
