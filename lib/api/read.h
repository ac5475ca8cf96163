/* Telling a file's format by its content, and reading it. */
#ifndef GIR_API_READ_H
#define GIR_API_READ_H

#include "formats/onnx/import.h"

/* gir_graph_read, with options for an ONNX file. They may be NULL. */
gir_status gir_load(gir_graph **out, const char *path, const gir_onnx_options *options,
                    gir_diags *diags);

#endif
