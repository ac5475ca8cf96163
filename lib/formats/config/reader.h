/* A model while it is built from a config, and the checked reading of the config's values. Errors
 * go to the builder, which keeps the first and ignores what follows. */
#ifndef GIR_FORMATS_CONFIG_READER_H
#define GIR_FORMATS_CONFIG_READER_H

#include "ir/bind.h"
#include "support/json_tree.h"

typedef struct gir_model {
  gir_builder *b;
  gir_arena arena; /* Owns the towers and their settings. */
  const gir_json *root;
  gir_dtype dtype;
  gir_media media;   /* As the caller asks. */
  int64_t given_seq; /* What the caller will bind seq to, or 0. */
  bool reads_media;
  bool hears;                   /* A tower has taken the audio. */
  struct gir_tower *last_tower; /* They form a list, to be freed. */
  gir_buffer scratch;
} gir_model;

static inline bool gir_has_images(const gir_model *m) { return m->media.images || m->media.height; }

/* Zeroed. NULL, with the builder's error, if memory is short. */
void *gir_model_alloc(gir_model *m, size_t count, size_t size);
/* Sets the graph's metadata. */
void gir_model_note(gir_model *m, const char *key, const char *format, ...) GIR_PRINTF(3, 4);

/* For a config that is wrong. */
#define gir_config_fail(m, ...) ((void)gir_builder_fail((m)->b, __VA_ARGS__))
/* For one that may be right, but that gir cannot build. Shows how to export the model instead. */
void gir_config_refuse(gir_model *m, const char *format, ...) GIR_PRINTF(2, 3);

/* The config of the language model: the root, or the part of it that a wrapper has. */
const gir_json *gir_config_text_keys(const gir_json *root);
/* A key that may be at either of those levels. */
const gir_json *gir_config_outer_or_inner(const gir_model *m, const char *key);
/* The first of `architectures`, or "". */
const char *gir_config_class(gir_model *m);

/* Each gives `absent` for a null, and fails for a value of another kind. */
int64_t gir_config_count(gir_model *m, const gir_json *value, int64_t absent);
double gir_config_number(gir_model *m, const gir_json *value, double absent);
bool gir_config_flag(gir_model *m, const gir_json *value, bool absent);
const char *gir_config_word(gir_model *m, const gir_json *value, const char *absent);
/* Fails unless the value is null, or the array or object that `kind` begins. */
const gir_json *gir_config_group(gir_model *m, const gir_json *value, gir_json_token kind);

#endif
