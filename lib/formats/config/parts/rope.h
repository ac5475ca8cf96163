/* Rotary position embeddings. They read these settings:
 *
 *   rope_theta, rope_scaling, rope_parameters, partial_rotary_factor   as in a config
 *   rope_style         halves (the default), quarters, split, pairs, pairs_to_halves or complex
 *   rope_in_f32        "tables" if those stay in f32, "operands" if the heads are cast to it, or
 *                      "both"
 *   rope_key           the part of rope_parameters, if the layer's type does not name it
 *   lacks_rope_scale   YaRN scales the tables only by a stated attention_factor
 *   lacks_rope, no_rope_layers, no_rope_layer_interval                 the layers without */
#ifndef GIR_FORMATS_CONFIG_PARTS_ROPE_H
#define GIR_FORMATS_CONFIG_PARTS_ROPE_H

#include "formats/config/modules.h"

enum { GIR_MAX_ROTARY_DIM = 4096 };

typedef struct gir_rope {
  double *frequencies;      /* One for each pair of elements. */
  double *long_frequencies; /* NULL, or those for a text past the trained positions. */
  double trained_positions;
  double scale;       /* Of the cosines and sines. */
  double score_scale; /* What DeepSeek's attention adds to make up for the stretch. */
} gir_rope;

/* The layers that rotate alike share one. */
struct gir_rotation {
  int64_t dim;
  gir_rope rope;
  gir_value cos, sin; /* [seq, dim], or half as wide if the style treats the halves apart. */

  const char *style; /* NULL or empty for the tower's, or another whose tables are as wide. */

  const gir_json *keys;
  double theta;
  gir_rotation *next;
};

/* The current layer's part of rope_parameters or rope_scaling. */
const gir_json *gir_rope_keys(gir_tower *t);
/* From those keys or, failing that, from the settings. */
double gir_rope_number(gir_tower *t, const char *key);
gir_rope gir_read_rope(gir_tower *t, int64_t pairs);

bool gir_layer_has_rope(gir_tower *t);
/* For a part's `prepare`: gives the current layer its rotation of `dim` elements, if it has one. */
void gir_prepare_rotation(gir_tower *t, int64_t dim);
/* The same rotation at other positions. */
gir_rotation gir_rotation_at(gir_tower *t, const gir_rotation *like, gir_value positions);
/* Rotates the first elements of each head of [batch, heads, seq, dim]. NULL leaves x as it is. */
gir_value gir_rotate(gir_tower *t, gir_value x, const gir_rotation *by);
/* Llama 4's slow rise of the queries with their position, where the settings ask for it. */
gir_value gir_warm_queries(gir_tower *t, gir_value queries);

#endif
