/* A model is towers of layers, and a layer is a list of parts. A family is a row that picks the
 * parts, and says which keys of a config they read. */
#ifndef GIR_FORMATS_CONFIG_FAMILY_H
#define GIR_FORMATS_CONFIG_FAMILY_H

#include "ir/graph.h"

typedef struct gir_tower gir_tower;
struct gir_vision;

/* A mixer or a feed-forward. It reads its sizes and switches from the tower's settings. */
typedef struct gir_part {
  /* From [batch, seq, width] to the same, within the part's module. */
  gir_value (*build)(gir_tower *t, gir_value x);
  /* May be NULL. Runs for each layer before any is built, to make what layers share. */
  void (*prepare)(gir_tower *t);
} gir_part;

/* One part of a layer with its norms, whose result is added to the residual stream. The strings
 * name modules, and NULL is none. */
typedef struct gir_sublayer {
  const char *norm; /* Of the part's input or, under the setting norms_after, of the sum. */
  const gir_part *part;
  const char *module;
  const char *result_norm;
  /* NULL, or the conditions, between spaces, under which a layer has it. Each is a layer's type,
   * "dense", "sparse", "first" or a setting that is true, and a leading ! reverses it. */
  const char *when;
  /* It reads the stream that the sublayer before it read. Without a norm, it shares that one's. */
  bool is_parallel;
  const char *scale; /* A param with a factor for each feature of the result. */
} gir_sublayer;

typedef struct gir_family {
  const char *type;     /* The config's model_type. */
  const char *settings; /* See settings.h. */
  /* Parts name their modules as Llama does. This lists the others, as "up_proj=fc1 mlp=". */
  const char *modules;
  const gir_sublayer *layer; /* Ends with a zeroed one. NULL if the tower has no layers. */
  const char *layer_types;   /* Those it has besides full_attention and sliding_attention. */
  const char *ignored_keys;  /* Those that name a fixed setting, and that transformers ignores. */
  bool ignores_other_keys;   /* Or a key that no setting reads may be an error. */

  /* All of the rest may be NULL. */
  void (*adjust)(gir_tower *t); /* Defines the settings that follow from others. */
  void (*plan)(gir_tower *t);   /* Changes the layers, after the usual rules have typed them. */
  /* In place of gir_build_layer, as for a model with several residual streams. */
  gir_value (*build_layer)(gir_tower *t, gir_value x);
  /* In place of gir_build_layers, for what such a model does before and after them. */
  gir_value (*build_layers)(gir_tower *t, gir_value x);
  /* In place of gir_build_language_model: the whole graph, with its inputs and outputs. */
  void (*build)(gir_tower *t);
  /* For a wrapper with one vision tower. See media.h. */
  struct gir_image_tokens (*project)(gir_tower *wrapper, const struct gir_vision *v, int64_t width);
  /* For any other wrapper: builds its towers, and gives the tokens' embeddings with their results.
   */
  gir_value (*add_media)(gir_tower *wrapper, gir_tower *text, gir_value embeddings);
} gir_family;

/* NULL if there is none. */
const gir_family *gir_find_family(const char *type);
/* The family whose classes have that name before their head, as "GPTNeoX" is gpt_neox's. */
const gir_family *gir_family_of_class(gir_text name);
/* Appends every type, between commas. */
void gir_list_families(gir_buffer *out);

/* For a config of an unknown type whose text_config has a known one. */
extern const gir_family gir_any_wrapper;

#endif
