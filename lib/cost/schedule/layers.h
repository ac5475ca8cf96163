/* Dividing a graph into the layers between which a pipeline may be cut. */
#ifndef GIR_COST_SCHEDULE_LAYERS_H
#define GIR_COST_SCHEDULE_LAYERS_H

#include "analysis/layout.h"

static inline bool gir_op_is_forward(const gir_op *op) {
  return op && op->tags->phase == GIR_PHASE_FORWARD;
}

/* What comes before the first numbered layer belongs to it, and what follows a layer belongs to
 * that. A graph with fewer than two has a layer for each product with a weight. A backward op is in
 * the layer of the forward op that it serves. */
typedef struct gir_layering {
  uint32_t *of_op;
  size_t count; /* At least 1. */
  bool is_numbered;
  bool has_start_apart, has_end_apart; /* The first or the last is then no numbered layer. */
} gir_layering;

/* Fills the array that `out` has. If there are fewer than `wanted` layers, what comes before the
 * first and after the last are layers too, as in Llama 3's 126 + 2. False if memory is short. */
bool gir_find_layers(gir_layering *out, gir_arena *scratch, const gir_layout *layout,
                     size_t wanted);

/* Adds up, by layer, the bytes that later layers need of it and of the earlier ones. False if
 * memory is short. */
bool gir_count_sent_bytes(double *out, gir_arena *scratch, const gir_layering *layers,
                          const gir_layout *layout);

/* The FLOPs of an op that is a matmul, a convolution or attention; else 0. */
gir_int128 gir_op_matmul_flops(const gir_graph *graph, const gir_op *op);

#endif
