/* The tasks of the slowest stage, summed by kind or by module, for one cost or for two side by
 * side. */
#ifndef GIR_REPORT_COST_BREAKDOWN_H
#define GIR_REPORT_COST_BREAKDOWN_H

#include "cost/result/result.h"

typedef struct gir_op_sums {
  gir_int128 ops, kernels, flops, bytes_moved, params, saved_bytes;
  double time_us, measured_us;
} gir_op_sums;

typedef struct gir_breakdown_row {
  const char *name;
  gir_op_sums sides[2];
} gir_breakdown_row;

/* Start from a zeroed one with its first two members set. */
typedef struct gir_breakdown {
  bool by_module;
  /* How many parts of a scope count. With 0 all do, but numbered layers merge: "layers.*.mlp". */
  size_t depth;
  GIR_VEC(gir_breakdown_row) rows; /* In order of appearance. */
  bool has_scopes;                 /* Some op names its module. */
  gir_interner names;
  gir_buffer scratch;
} gir_breakdown;

/* False if memory is short. */
bool gir_breakdown_add(gir_breakdown *breakdown, const gir_cost *cost, size_t side);
/* Once all is added: the largest difference in time first, which for one cost is the costliest. */
void gir_breakdown_sort(gir_breakdown *breakdown);
void gir_breakdown_free(gir_breakdown *breakdown);

#endif
