/* Dealing layers out to the stages of a pipeline. */
#ifndef GIR_COST_SCHEDULE_CUTS_H
#define GIR_COST_SCHEDULE_CUTS_H

#include "cost/schedule/profile.h"

/* The model is cut into stages * chunks pieces, and piece k runs on stage k % stages. */
typedef struct gir_cuts {
  size_t stages, chunks;
  size_t *starts; /* The first layer of each piece, and then the number of layers. For free(). */
} gir_cuts;

/* There are at least as many layers as pieces. False if memory is short. */
bool gir_cut_layers(gir_cuts *out, const gir_profile *profile, const gir_scenario *scenario,
                    size_t stages, size_t chunks);

typedef struct gir_layer_span {
  size_t first, end;
} gir_layer_span;

static inline gir_layer_span gir_chunk_layers(const gir_cuts *cuts, size_t stage, size_t chunk) {
  const size_t *start = &cuts->starts[chunk * cuts->stages + stage];
  return (gir_layer_span){start[0], start[1]};
}

#define GIR_FOR_EACH_LAYER_OF_STAGE(layer, chunk, cuts, stage)                                     \
  for (size_t chunk = 0; chunk < (cuts)->chunks; chunk++)                                          \
    for (size_t layer = gir_chunk_layers(cuts, stage, chunk).first;                                \
         layer < gir_chunk_layers(cuts, stage, chunk).end; layer++)

#endif
