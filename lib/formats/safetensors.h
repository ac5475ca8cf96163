/* The safetensors format: a header's length in 8 bytes, the header in JSON, then the elements. */
#ifndef GIR_FORMATS_SAFETENSORS_H
#define GIR_FORMATS_SAFETENSORS_H

#include "formats/model_files.h"

/* The format's own limit. */
enum { GIR_MAX_SAFETENSORS_HEADER_BYTES = 100000000 };

/* Finds the offset of each weight that is named by a key and whose file is present, and checks its
 * dtype and shape. Reads only headers. */
gir_status gir_safetensors_resolve(const gir_graph *graph, gir_diags *diags);

/* The context owns both. */
typedef struct gir_stored_tensor {
  const gir_type *type;
  gir_data *data;
} gir_stored_tensor;

/* Visits each tensor of a data file whose dtype gir has, until a visit fails. */
gir_status gir_safetensors_visit(gir_context *context, const char *file,
                                 gir_status (*visit)(void *state, const gir_stored_tensor *tensor),
                                 void *state, gir_diags *diags);

/* A tensor as a header lists it. Its data may be absent. */
typedef struct gir_listed_tensor {
  const char *name; /* Valid during the visit. */
  gir_dtype dtype;  /* u8 for one that gir lacks. */
  size_t rank;
  int64_t bytes;
} gir_listed_tensor;
typedef gir_status gir_list_visitor(void *state, const gir_listed_tensor *tensor);

gir_status gir_safetensors_list(gir_context *context, const char *file, gir_list_visitor *visit,
                                void *state, gir_diags *diags);

/* Writes the graph's large weights to the data file, if it has any. *out is then what to print for
 * each input in place of its own data; the files own it. */
gir_status gir_safetensors_write(gir_data *const **out, gir_model_files *files);

#endif
