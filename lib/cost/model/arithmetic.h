/* What an elementwise op asks of a lane. */
#ifndef GIR_COST_MODEL_ARITHMETIC_H
#define GIR_COST_MODEL_ARITHMETIC_H

#include "cost/model/stream_shapes.h"
#include "ir/graph.h"

/* A division or a root is an approximation and the steps that refine it. */
enum { GIR_DIVISION_INSTRUCTIONS = 8 };

/* PyTorch turns these powers into products, roots and reciprocals. */
bool gir_is_easy_exponent(double exponent);
/* For one element of an elementwise op, or of a fused one's whole body. */
gir_arithmetic gir_element_arithmetic(const gir_graph *graph, const gir_op *op);

#endif
