/* A step's time, summed in several ways, and what differs between two steps. */
#ifndef GIR_PROFILE_TALLY_H
#define GIR_PROFILE_TALLY_H

#include "profile/step.h"

typedef struct gir_time_row {
  const char *name; /* For a wait, its place. */
  gir_spent part;
  int64_t count, time;
} gir_time_row;

/* A zeroed one is empty and ready. */
typedef struct gir_time_rows {
  gir_interner keys;
  GIR_VEC(gir_time_row) list; /* The longest first. */
} gir_time_rows;

typedef struct gir_step_tally {
  int64_t duration, parts[GIR_SPENT_KINDS];
  int64_t kernel_count;
  /* The work that each phase launched, and the waits for that work. */
  int64_t busy[GIR_RECORDED_PHASES], idle[GIR_RECORDED_PHASES];
  gir_time_rows ops, kernels, waits, modules;
  /* The modules again: `depth` levels of them or, for 0, the innermost two classes. */
  gir_time_rows outline;
} gir_step_tally;

/* It does not borrow from the step. False if memory is short; free it then too. */
bool gir_tally_step(gir_step_tally *out, const gir_recorded_step *step, size_t depth);
void gir_step_tally_free(gir_step_tally *tally);

static inline bool gir_tally_has_modules(const gir_step_tally *tally) {
  return tally->modules.list.count > 1 ||
         (tally->modules.list.count == 1 && *tally->modules.list.items[0].name);
}

/* An op, or a wait with its place, in two steps. The name is borrowed from one of their tallies. */
typedef struct gir_time_change {
  const char *name;
  gir_spent part;
  int64_t before, after;
} gir_time_change;

typedef GIR_VEC(gir_time_change) gir_time_changes;

/* The largest first, whatever its sign. False if memory is short. */
bool gir_compare_steps(gir_time_changes *out, const gir_step_tally *before,
                       const gir_step_tally *after);
/* The part that grew most, or shrank most if `sign` is -1. It is named if one op or place has half
 * of that change, and otherwise the name is "". */
gir_time_change gir_main_change(const gir_time_changes *changes, const gir_step_tally *before,
                                const gir_step_tally *after, int sign);

#endif
