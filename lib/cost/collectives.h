/* The time that a collective spends on the wire. */
#ifndef GIR_COST_COLLECTIVES_H
#define GIR_COST_COLLECTIVES_H

#include "cost/gpu.h"
#include "ir/graph.h"

/* As a ring, at the speed of its slowest hop. */
double gir_collective_time_us(const gir_gpu *gpu, const gir_graph *graph, const gir_op *op);

#endif
