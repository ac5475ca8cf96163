/* A stack of layers as a row of units, and the proof that they are alike. A unit is one layer, or
 * the few that make a pattern, such as five with a window and one without. */
#ifndef GIR_COST_SCHEDULE_FOLDING_UNITS_H
#define GIR_COST_SCHEDULE_FOLDING_UNITS_H

#include "ir/graph.h"

/* `count` units of `period` layers each, from the layer with the number `first`. */
typedef struct gir_stack {
  gir_text prefix; /* What stands before a layer's number: "model.layers.". */
  uint32_t first, period, count;
} gir_stack;

enum { GIR_OUTSIDE = 0 };

/* The unit of a scope, from 1; or GIR_OUTSIDE. */
uint32_t gir_unit_of(const gir_stack *stack, const char *scope);

/* Numbered things, such as ops, by unit. Those of one rank in their units are twins. */
typedef struct gir_roster {
  uint32_t *unit, *rank; /* By number. */
  uint32_t *members;     /* By unit, and then rank. */
  uint32_t unit_count, unit_size;
} gir_roster;

/* With everything outside. These two are false if memory is short. */
bool gir_roster_init(gir_roster *out, gir_arena *arena, size_t count, const gir_stack *stack);
/* Fills in the rest from `unit`. Also false if the units differ in size. */
bool gir_roster_rank(gir_roster *roster, gir_arena *arena, size_t count);

static inline uint32_t gir_twin_in(const gir_roster *roster, uint32_t unit, uint32_t number) {
  return roster->members[(size_t)(unit - 1) * roster->unit_size + roster->rank[number]];
}

/* Whether `later` is to the next unit what `number` is to one. */
bool gir_follows(const gir_roster *roster, uint32_t number, uint32_t later);
/* A unit may deal with its neighbours, and the two at the ends with what is outside. */
bool gir_is_in_reach(const gir_roster *roster, uint32_t unit, uint32_t number);

/* `ops` has one more at its end, which is outside. */
typedef struct gir_units {
  gir_roster ops, values;
} gir_units;

/* Whether each unit does as the one before it does, in turn, and with the same from outside. */
bool gir_match_units(gir_units *out, gir_arena *arena, const gir_graph *graph,
                     const gir_stack *stack);

#endif
