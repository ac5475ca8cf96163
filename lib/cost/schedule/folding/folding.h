/* Costing a repeated layer once. A folded graph keeps three of its like units. The passes, the
 * layout and the prices are made from that, and the middle unit's events are then repeated to the
 * true depth. This gives the step exactly, but the ops of only those three. */
#ifndef GIR_COST_SCHEDULE_FOLDING_FOLDING_H
#define GIR_COST_SCHEDULE_FOLDING_FOLDING_H

#include "cost/schedule/folding/units.h"
#include "cost/schedule/profile.h"

enum { GIR_FIRST_UNIT = 1, GIR_MIDDLE_UNIT, GIR_LAST_UNIT };

typedef struct gir_folding {
  gir_graph *graph; /* The caller frees it. */
  gir_stack kept;
  uint32_t dropped; /* Units. */
} gir_folding;

/* False if no layers can be shown to repeat, or the options may tell them apart. */
bool gir_find_folding(gir_folding *out, const gir_graph *graph, const gir_options *options);

/* How many ops of the whole step one of the folded step stands for. `folding` may be NULL. */
static inline uint32_t gir_folded_count(const gir_folding *folding, const gir_op *op) {
  return folding && gir_unit_of(&folding->kept, op->tags->scope) == GIR_MIDDLE_UNIT
             ? 1 + folding->dropped
             : 1;
}

/* Gives the profile of a folded graph the layers and weights of the whole one. Any times must be
 * those of `gpu`, from a pricer with that folding. False, and then good only for freeing, unless
 * the units are still alike. */
bool gir_unfold(gir_profile *profile, const gir_folding *folding, const gir_gpu *gpu);

#endif
