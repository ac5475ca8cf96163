/* Which ops a real device can time as the framework runs them, and what those times are in a step.
 * docs/reference/measure.md gives the rules. */
#ifndef GIR_COST_SCHEDULE_MEASURED_H
#define GIR_COST_SCHEDULE_MEASURED_H

#include "cost/schedule/pricer.h"

/* An op that is to be timed stands for the first of the framework's kernels for it. */
typedef struct gir_timed_part {
  gir_timing_request request;
  /* As predicted. The second is zeros if it stands for all the kernels. */
  double in_step_us;
  gir_loop_times in_loop;
} gir_timed_part;

/* `kernels` are the framework's for the op. The caller fills in `in_step_us`. */
gir_timed_part gir_choose_timed_part(const gir_pricer *pricer, const gir_fused_ops *fused,
                                     const gir_op *op, const gir_work *work,
                                     const gir_kernels *kernels);
/* For an op whose kernels have since been narrowed. Only a plain product in fp8 is still timed. */
gir_timed_part gir_narrow_timed_part(gir_timed_part wide, const gir_pricer *pricer,
                                     const gir_layout *layout, const gir_op *op,
                                     const gir_kernels *kernels);

/* Puts measured times into tasks, which have their predictions if the target has a model; `parts`
 * is read only then. The arrays are by op. */
gir_status gir_measure_tasks(gir_task *tasks, gir_measurement *measurements,
                             const gir_timed_part *parts, const gir_work *work,
                             const gir_pricer *pricer, const gir_fused_ops *fused,
                             gir_diags *diags);

/* Without a model, a kernel that cannot be run takes its bytes at the measured rate of a copy. */
void gir_scale_task(gir_task *task, const gir_target *target);

#endif
