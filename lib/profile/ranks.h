/* The traces of one job's ranks, and the rank that the others wait for. */
#ifndef GIR_PROFILE_RANKS_H
#define GIR_PROFILE_RANKS_H

#include "profile/step.h"

typedef struct gir_timed_rank {
  const char *path;
  int64_t rank;                             /* -1 if neither the file nor its name tells. */
  int64_t duration, parts[GIR_SPENT_KINDS]; /* Of its step. */
  /* In a step, how much longer its collectives took than the same ones on the quickest rank. */
  int64_t waited;
  bool is_host_only;
} gir_timed_rank;

typedef enum gir_straggler_sign {
  GIR_NO_STRAGGLER,
  GIR_STRAGGLES_IN_COLLECTIVES, /* It waits least in them. */
  GIR_STRAGGLES_ALONE           /* They tell nothing, but its step without them is the longest. */
} gir_straggler_sign;

typedef struct gir_timed_ranks {
  gir_arena arena;
  GIR_VEC(gir_timed_rank) list; /* By rank. */
  bool share_collectives;
  gir_straggler_sign sign;
  size_t chosen; /* The straggler or, without one, the rank with the longest step. */
  size_t usual;  /* The median of the others. */
  int64_t delay; /* How long that waits for the straggler in a step. */
} gir_timed_ranks;

/* Reads the folder's Chrome traces one at a time. `step` is a step's number, or -1 for each rank's
 * typical one. Free the ranks after a failure too. */
gir_status gir_timed_ranks_read(gir_timed_ranks *out, const char *folder, int64_t step,
                                gir_diags *diags);
void gir_timed_ranks_free(gir_timed_ranks *ranks);

#endif
