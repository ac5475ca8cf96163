/* Puts every storage but the inputs' in one block. Those that are never alive together may share
 * bytes. */
#ifndef GIR_ANALYSIS_BUFFER_PLAN_H
#define GIR_ANALYSIS_BUFFER_PLAN_H

#include "analysis/layout.h"

enum { GIR_BUFFER_ALIGNMENT = 64 };

typedef struct gir_buffer_plan {
  int64_t bytes;
  const int64_t *offsets; /* In bytes, by storage; -1 for an input's. The layout owns them. */
} gir_buffer_plan;

/* Refuses a block of more than GIR_MAX_TENSOR_BYTES. */
gir_status gir_plan_buffers(gir_buffer_plan *out, gir_layout *layout, gir_diags *diags);

#endif
