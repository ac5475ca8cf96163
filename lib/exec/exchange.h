/* The collectives and the per-device ops, between tensors in the host's memory. */
#ifndef GIR_EXEC_EXCHANGE_H
#define GIR_EXEC_EXCHANGE_H

#include "ir/graph.h"

/* One row-major tensor for each device, `pitch` bytes apart; 0 if they all have the same one. */
typedef struct gir_pieces {
  char *first;
  size_t pitch;
} gir_pieces;

static inline char *gir_piece_on(gir_pieces pieces, int64_t device) {
  return pieces.first + (size_t)device * pieces.pitch;
}

/* Fills one device's result, which starts zeroed. The op's group lies within the devices, and
 * `values` is by value. */
void gir_exchange(char *result, const gir_graph *graph, const gir_op *op, const gir_pieces *values,
                  int64_t device);

#endif
