/* Reads an ONNX model into a graph. */
#ifndef GIR_FORMATS_ONNX_IMPORT_H
#define GIR_FORMATS_ONNX_IMPORT_H

#include "ir/graph.h"

/* A tensor that the caller will pass for one of the model's inputs. All of it is borrowed. */
typedef struct gir_onnx_given {
  const char *name;
  gir_dtype dtype;
  gir_dims shape;
  const void *elements; /* Row-major. */
} gir_onnx_given;

/* A given input has its tensor's shape, and the symbols in its declared shape are bound throughout.
 * It stays an input of the graph, but where its elements decide a shape or an attribute (axes,
 * pads) they are taken as constants. Names that the model lacks are ignored. */
typedef struct gir_onnx_options {
  const gir_onnx_given *given;
  size_t given_count;
  /* Ignores a tensor given for an input with dynamic dims, so that the caller can bind them. */
  bool keeps_symbols;
} gir_onnx_options;

/* Whether the contents start like a ModelProto, which may be cut short. Never true for text. */
bool gir_onnx_detect(gir_text contents);
/* Reads context->source_file, to which the weights go on referring. `options` may be NULL. */
gir_status gir_onnx_import(gir_graph **out, gir_context *context, const gir_onnx_options *options,
                           gir_diags *diags);

#endif
