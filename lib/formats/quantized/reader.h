/* What the readers of quantization schemes share. A scheme is a series of rules, each of which
 * overrides those before it. A reader keeps its first error, as a builder does. */
#ifndef GIR_FORMATS_QUANTIZED_READER_H
#define GIR_FORMATS_QUANTIZED_READER_H

#include "ops/encoding.h"
#include "support/json_tree.h"

/* Sets of gir_layer_kind. */
enum {
  GIR_PLAIN = 1 << GIR_PLAIN_LAYER,
  GIR_EXPERTS = 1 << GIR_EXPERTS_LAYER,
  GIR_ROUTERS = 1 << GIR_ROUTER_LAYER,
  GIR_HEADS = 1 << GIR_HEAD_LAYER,
  GIR_EMBEDDINGS = 1 << GIR_EMBEDDING_LAYER,
  GIR_BODY = GIR_PLAIN | GIR_EXPERTS,
  GIR_ALL_LAYERS = GIR_BODY | GIR_ROUTERS | GIR_HEADS | GIR_EMBEDDINGS
};

/* A layer, or a stack of experts. */
typedef struct gir_stored_module {
  gir_value weight;
  unsigned kind;
  const char *name; /* As transformers has it, without ".weight". */
  const char *key;  /* What all the spellings of its name come to. */
} gir_stored_module;

typedef struct gir_scheme_reader {
  gir_graph *graph;
  gir_diags *diags;
  gir_status status;
  gir_arena arena;
  const gir_json *config;
  const gir_layer_weight *weights;    /* By value. */
  GIR_VEC(gir_stored_module) modules; /* By the id of their key. */
  gir_interner keys;
  gir_buffer plain, key;
  double float_bits; /* Of the model's dtype. */

  gir_encoding *encodings; /* By value. */
  const char *name, *kv_cache, *compute_dtype;
  bool is_unknown;     /* The config names a scheme that no reader has. */
  bool is_dequantized; /* It is stored quantized, but not loaded so. */
} gir_scheme_reader;

void gir_scheme_fail(gir_scheme_reader *r, const char *format, ...) GIR_PRINTF(2, 3);
bool gir_scheme_check_memory(gir_scheme_reader *r, bool succeeded);
/* A member that is a number of bits, or the size of a group (0 for a whole row). */
double gir_scheme_bits(gir_scheme_reader *r, const gir_json *keys, const char *key, double absent);
double gir_scheme_group(gir_scheme_reader *r, const gir_json *value, double absent);
static inline const char *gir_scheme_word(const gir_json *keys, const char *key) {
  return gir_json_text(gir_json_member(keys, key));
}
static inline bool gir_scheme_says(const gir_json *keys, const char *key, const char *word) {
  return strcmp(gir_scheme_word(keys, key), word) == 0;
}
static inline bool gir_scheme_flag(const gir_json *keys, const char *key) {
  return gir_json_member(keys, key)->kind == GIR_JSON_TRUE;
}

void gir_find_modules(gir_scheme_reader *r);
/* The key of a module's or a tensor's name, valid until the next call. */
gir_text gir_module_key(gir_scheme_reader *r, const char *name);
/* NULL if there is none. */
const gir_stored_module *gir_find_module(const gir_scheme_reader *r, gir_text key);

/* Each gives an encoding to the modules of some kinds: all of them; those that a name or a glob
 * names, or that lie in what it names; those whose name begins with a match of a Python regex. */
void gir_encode_all(gir_scheme_reader *r, unsigned kinds, gir_encoding encoding);
void gir_encode_named(gir_scheme_reader *r, unsigned kinds, const char *name,
                      gir_encoding encoding);
void gir_encode_matching(gir_scheme_reader *r, unsigned kinds, const char *text,
                         gir_encoding encoding);
/* A regex if it begins with "re:" or looks like one, and else a name. */
void gir_encode_pattern(gir_scheme_reader *r, unsigned kinds, const char *pattern,
                        gir_encoding encoding);

typedef void gir_scheme(gir_scheme_reader *r, const gir_json *keys);
gir_scheme gir_read_scheme, gir_read_compressed_tensors, gir_read_modelopt, gir_read_torchao;
/* Sizes each module whose tensors the checkpoint's headers list. */
void gir_read_headers(gir_scheme_reader *r);

#endif
