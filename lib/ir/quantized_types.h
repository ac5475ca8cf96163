/* Whatever does not take the quantized element types refuses them here.
 * `task` completes "gir cannot ...". */
#ifndef GIR_IR_QUANTIZED_TYPES_H
#define GIR_IR_QUANTIZED_TYPES_H

#include "ir/graph.h"

gir_status gir_op_refuse_quantized_types(const gir_graph *graph, const gir_op *op, const char *task,
                                         gir_diags *diags);
gir_status gir_graph_refuse_quantized_types(const gir_graph *graph, const char *task,
                                            gir_diags *diags);

#endif
