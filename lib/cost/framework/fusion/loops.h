/* Inductor's lowering. An elementwise result is not stored unless it has to be, or would be costly
 * to compute for each reader. Every other one is computed again inside each loop that reads it. */
#ifndef GIR_COST_FRAMEWORK_FUSION_LOOPS_H
#define GIR_COST_FRAMEWORK_FUSION_LOOPS_H

#include "analysis/layout.h"
#include "cost/model/stream_shapes.h"

/* A stored value that a loop reads. */
typedef struct gir_load {
  gir_value value; /* As the loop sees it: perhaps a view. */
  double bytes;
  bool is_moved; /* Elements change places on the way, as through a slice. */
} gir_load;

/* What computes the results of one op from stored values. */
typedef struct gir_loop {
  GIR_VEC(gir_load) loads;
  gir_arithmetic arithmetic; /* For each element. */
  size_t steps;              /* Its loads and ops. */
  double elements;           /* That it goes over. */
  double rows;               /* The results of a reduction; else 0. */
  bool reduces_inner_axis;   /* The one along which its operand lies in memory. */
} gir_loop;

typedef struct gir_lowering {
  const gir_layout *layout;
  const uint32_t *region_of_op;
  gir_value *bases;    /* By value: what it is a view of, or itself. */
  bool *is_inlined;    /* By op. */
  bool *leaves_region; /* By base: it is an output, or an op outside its region reads it. */
  gir_loop loop;       /* The last that was traced. */

  uint32_t *visits; /* By value: the last trace that met it. */
  uint32_t traces;
  bool failed; /* Memory ran short. */
} gir_lowering;

/* Decides what is inlined. Free `loop.loads` afterwards. */
void gir_lower_to_loops(gir_lowering *out, gir_arena *scratch, const gir_layout *layout,
                        const uint32_t *region_of_op);
/* Valid until the next call. */
const gir_loop *gir_trace_loop(gir_lowering *lowering, const gir_op *op);

#endif
