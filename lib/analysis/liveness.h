/* How much memory is alive as a graph runs. */
#ifndef GIR_ANALYSIS_LIVENESS_H
#define GIR_ANALYSIS_LIVENESS_H

#include "analysis/layout.h"

typedef struct gir_peak {
  gir_int128 bytes; /* Inputs and weights included. */
  size_t op_index;  /* The first op that reaches it; 0 in a graph without ops. */
} gir_peak;

gir_status gir_find_peak(gir_peak *out, const gir_layout *layout, gir_diags *diags);

#endif
