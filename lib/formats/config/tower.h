/* A tower: one stack of layers, with the settings that its family and its part of the config give.
 * A model has one for its text, and may have others for an encoder, images or sound. */
#ifndef GIR_FORMATS_CONFIG_TOWER_H
#define GIR_FORMATS_CONFIG_TOWER_H

#include "formats/config/family.h"
#include "formats/config/reader.h"

enum { GIR_MAX_LAYERS = 4096 };

#define GIR_FULL_ATTENTION "full_attention"
#define GIR_SLIDING_ATTENTION "sliding_attention"

typedef struct gir_placement gir_placement;
typedef struct gir_rotation gir_rotation;
typedef struct gir_setting_entry gir_setting_entry;

/* An indexer's choice, as sparse_attention takes it. */
typedef struct gir_picks {
  gir_value blocks;
  int64_t block; /* The keys in each, or 0 if there is no choice. */
} gir_picks;

typedef struct gir_layer {
  int64_t index;
  const char *type;             /* As in a config's layer_types. */
  bool is_sparse;               /* Its feed-forward is a mixture of experts. */
  const gir_json *keys;         /* Its own, from per_layer_config, or NULL. */
  const gir_rotation *rotation; /* NULL if it has no rotary positions. */
  gir_value mask;               /* A mask or a bias for its attention, or GIR_NO_VALUE. */
  gir_value output;             /* Once it is built. */
  gir_picks picks;
} gir_layer;

struct gir_tower {
  gir_builder *b;
  gir_model *model;
  const gir_family *family;
  const gir_json *keys;
  gir_tower *wrapper; /* The tower of the whole config, if this is only its text. */
  const char *scope;  /* In a wrapper: of the module that holds its towers. */

  int64_t width, layer_count;
  gir_layer *layers;
  gir_layer *layer; /* The one that is being planned or built, or NULL. */

  /* The symbols `batch` and `seq`, unless the tower's builder sets others. */
  gir_dim batch, seq;
  gir_value input_ids, token_table;
  gir_value positions;   /* i64[seq] */
  gir_value coordinates; /* GIR_NO_VALUE, or positions on several axes. See parts/axes.h. */
  gir_placement *images; /* NULL unless its tokens hold some. See media.h. */
  void *shared;          /* For what a family's parts hand on from layer to layer. */

  /* For tower.c, settings.c, modules.c and rotary.c. */
  gir_tower *previous;
  gir_interner setting_names, module_names;
  GIR_VEC(gir_setting_entry) settings;
  GIR_VEC(const char *) renamed_modules;
  bool varies_by_type;
  gir_rotation *rotations;
};

/* Reads the settings and plans the layers. NULL after an error. The model owns the tower. */
gir_tower *gir_open_tower(gir_model *m, const gir_family *family, const gir_json *keys);
void gir_free_towers(gir_model *m);
/* Adds to the family's `modules`. */
void gir_rename_modules(gir_tower *t, const char *listed);

/* Makes each layer the current one in turn. It must run to its end. */
#define GIR_FOR_EACH_LAYER(t)                                                                      \
  for ((t)->layer = (t)->layers; (t)->layer;                                                       \
       (t)->layer = (t)->layer + 1 < (t)->layers + (t)->layer_count ? (t)->layer + 1 : NULL)

static inline bool gir_layer_is(const gir_tower *t, const char *type) {
  return strcmp(t->layer->type, type) == 0;
}

/* Every layer, in the module "layers", after what they share. */
gir_value gir_build_layers(gir_tower *t, gir_value x);
/* The current layer: its sublayers on one residual stream. */
gir_value gir_build_layer(gir_tower *t, gir_value x);
/* For a family's own build_layer: whether the current layer has the sublayer, and its part with
 * the result's norm, dropout and scale, on an input that is normed already. */
bool gir_has_sublayer(gir_tower *t, const gir_sublayer *sublayer);
gir_value gir_build_sublayer(gir_tower *t, const gir_sublayer *sublayer, gir_value x);

/* A binary op of positions or other i64 values, and a number. */
gir_value gir_with_count(gir_builder *b, const gir_op_def *def, gir_value x, int64_t count);

#endif
