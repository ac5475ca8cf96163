/* Timing ops on a real device. To time a whole graph, give gir_graph_cost the option "measure". */
#ifndef GIR_MEASURE_H
#define GIR_MEASURE_H

#include <gir/graph.h>

GIR_BEGIN_DECLS

/* Times one op of a graph that has no symbolic dims, on random data, with the strides that it has
 * in that graph. A view takes no time. `device` is "cpu", "cuda" or "cuda:N"; NULL is the GPU if
 * there is one, else the CPU. The spread is the samples' interquartile range, and may be NULL. */
gir_status gir_measure_op(double *median_us, double *spread_us, const gir_graph *graph,
                          const gir_op *op, const char *device, gir_diags *diags);

/* This is called before each op is measured, and once at the end with `done` equal to `total`. */
typedef void (*gir_progress)(void *state, size_t done, size_t total);

GIR_END_DECLS

#endif
