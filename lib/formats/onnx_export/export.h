/* Writes a graph as a standard ONNX model. */
#ifndef GIR_FORMATS_ONNX_EXPORT_EXPORT_H
#define GIR_FORMATS_ONNX_EXPORT_EXPORT_H

#include "ir/graph.h"

enum { GIR_ONNX_OLDEST_OPSET = 7, GIR_ONNX_DEFAULT_OPSET = 20, GIR_ONNX_NEWEST_OPSET = 29 };

/* An opset of 0 stands for the graph's own. Weights may go to a second file, PATH.data. */
gir_status gir_onnx_export(const gir_graph *graph, const char *path, int64_t opset,
                           gir_diags *diags);

#endif
