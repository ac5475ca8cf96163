/* A GGUF file, as the graph that its model's config would give. Only the header is read, so the
 * weights have their encodings and no data. */
#ifndef GIR_FORMATS_GGUF_IMPORT_H
#define GIR_FORMATS_GGUF_IMPORT_H

#include "ir/graph.h"

static inline bool gir_gguf_detect(gir_text contents) {
  return gir_text_starts_with(contents, "GGUF");
}

/* Reads the context's source file and, if that is a part of a split model, the others beside it. */
gir_status gir_gguf_import(gir_graph **out, gir_context *context, gir_diags *diags);

#endif
