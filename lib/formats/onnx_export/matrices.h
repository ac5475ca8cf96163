/* Gemm adds a bias for free but takes only matrices. This rewrites a graph so that activations of
 * [batch, seq, width] stay [batch*seq, width] from one linear layer to the next, through the ops
 * that work row by row. It saves an Add for each layer, and costs a Reshape wherever a run ends. */
#ifndef GIR_FORMATS_ONNX_EXPORT_MATRICES_H
#define GIR_FORMATS_ONNX_EXPORT_MATRICES_H

#include "ir/graph.h"

/* A new graph with the same inputs and outputs. NULL if it has no such layer, or on any failure. */
gir_graph *gir_keep_activations_as_matrices(const gir_graph *graph);

#endif
