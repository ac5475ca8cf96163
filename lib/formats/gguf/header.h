/* The header of a GGUF file of version 2 or 3: typed keys, and then the list of its tensors. */
#ifndef GIR_FORMATS_GGUF_HEADER_H
#define GIR_FORMATS_GGUF_HEADER_H

#include "ir/context.h"
#include "ir/dtype.h"

enum {
  GIR_MAX_GGUF_KEYS = 1 << 16,
  GIR_MAX_GGUF_TENSORS = 1 << 20,
  GIR_MAX_GGUF_NAME_BYTES = 1 << 16,
  GIR_MAX_GGUF_RANK = 4
};

/* One of ggml's types, which stores each row in blocks. */
typedef struct gir_ggml_type {
  const char *name;
  int64_t block_elements, block_bytes;
  gir_dtype dtype; /* The nearest to its elements. */
} gir_ggml_type;

typedef struct gir_gguf_tensor {
  const char *name;
  const gir_ggml_type *type;
  int64_t dims[GIR_MAX_GGUF_RANK]; /* The row's length first. Those that it lacks are 1. */
  int64_t elements;
} gir_gguf_tensor;

/* An array whose numbers are all equal stands for that number. */
typedef struct gir_gguf_value {
  double number; /* NaN if it is none. */
  gir_text text; /* It lies in the file. */
} gir_gguf_value;

/* A zeroed one is empty. */
typedef struct gir_gguf {
  gir_interner keys, names;
  GIR_VEC(gir_gguf_value) values;   /* By the id of their key. */
  GIR_VEC(gir_gguf_tensor) tensors; /* By the id of their name. */
} gir_gguf;

/* Reads the context's source, with any other parts. Free the result even after a failure. */
gir_status gir_gguf_read(gir_gguf *out, gir_context *context, gir_diags *diags);
void gir_gguf_free(gir_gguf *file);

/* Both give NULL if there is none. */
const gir_gguf_value *gir_gguf_value_of(const gir_gguf *file, const char *key);
const gir_gguf_tensor *gir_gguf_tensor_of(const gir_gguf *file, const char *name);

#endif
