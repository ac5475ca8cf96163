/* How much of each param one token uses. */
#ifndef GIR_ANALYSIS_ACTIVE_PARAMS_H
#define GIR_ANALYSIS_ACTIVE_PARAMS_H

#include "ir/graph.h"

/* A fraction of a param's elements. */
typedef struct gir_used_share {
  int64_t picks, count;
} gir_used_share;

/* By value: all of most params, an embedding table too; none of one that no op reads; and of one
 * that holds a layer's experts, those that a token picks. NULL if memory is short. */
gir_used_share *gir_find_used_shares(gir_arena *arena, const gir_graph *graph);

#endif
