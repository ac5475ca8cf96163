/* What the kernels of a delta rule or a selective scan need beside time. */
#ifndef GIR_COST_MODEL_RECURRENCE_H
#define GIR_COST_MODEL_RECURRENCE_H

#include "ir/graph.h"

/* The memory through which they hand on their chunks. For either op or its gradient op. */
int64_t gir_recurrence_scratch_bytes(const gir_graph *graph, const gir_op *op);

#endif
