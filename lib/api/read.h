/* Telling a file's format by its content, and reading it. */
#ifndef GIR_API_READ_H
#define GIR_API_READ_H

#include "formats/onnx/import.h"

/* gir_graph_read, with options for an ONNX file. They may be NULL. */
gir_status gir_read_path(gir_graph **out, const char *path, const gir_onnx_options *options,
                         gir_diags *diags);

/* The same from memory, which is copied. `name` stands for the file in diagnostics. */
gir_status gir_read_memory(gir_graph **out, gir_text data, const char *name,
                           const gir_onnx_options *options, gir_diags *diags);

/* The two steps of gir_read_path. Release the context once the graph has been read. */
gir_status gir_open_source(gir_context **out, const char *path, gir_diags *diags);
gir_status gir_read_source(gir_graph **out, gir_context *context, const gir_onnx_options *options,
                           gir_diags *diags);
bool gir_source_is_onnx(const gir_context *context);
/* The second step of gir_graph_read_bound. */
gir_status gir_read_bound(gir_graph **out, gir_context *context, const gir_bindings *dims,
                          gir_diags *diags);
/* Reads an ONNX file once more, without repeating its warnings. The context forgets what it knew of
 * dims, so the graphs that were read before are of no more use. */
gir_status gir_read_again(gir_graph **out, gir_context *context, const gir_onnx_options *options,
                          gir_diags *diags);
/* The dims, with the values that follow from them in the graph. Free *out even after a failure. */
gir_status gir_resolve_for_reading(gir_bindings **out, const gir_graph *graph,
                                   const gir_bindings *dims, gir_diags *diags);

#endif
