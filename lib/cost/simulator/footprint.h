/* Runs the allocations and frees of a stage's program through the caching allocator, for the first
 * steps of a run. Later steps find what they need in its cache. */
#ifndef GIR_COST_SIMULATOR_FOOTPRINT_H
#define GIR_COST_SIMULATOR_FOOTPRINT_H

#include "cost/simulator/events.h"

/* The most bytes of tensors that it can place. */
#define GIR_MOST_PLACED_BYTES (INT64_C(1) << 50)

typedef struct gir_allocator_settings {
  int64_t limit_bytes;
  int64_t workspace_bytes; /* What each thread that multiplies matrices takes once, and keeps. */
  bool expands;
  int64_t useless_bytes; /* Unless this is 0, it may stop once it has reserved so much. */
} gir_allocator_settings;

/* The allocator's peaks. The steps run if the second is within the limit. */
typedef struct gir_footprint {
  int64_t allocated_bytes, reserved_bytes;
} gir_footprint;

gir_status gir_find_footprint(gir_footprint *out, const gir_schedule *schedule, size_t stage,
                              gir_allocator_settings settings, gir_diags *diags);

#endif
