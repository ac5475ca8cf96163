/* Corrections to the time model for one device, fitted to ops that were measured on it.
 *
 * A device file stores the measurements and not the corrections, which are fitted anew each time it
 * is read. So the file stays right when the model beneath it changes. */
#ifndef GIR_COST_DEVICES_CALIBRATION_H
#define GIR_COST_DEVICES_CALIBRATION_H

#include "cost/devices/gpu.h"
#include "cost/devices/sample.h"
#include "cost/model/prediction.h"

/* Median absolute errors. `after` is that of each sample under a fit that left it out. */
typedef struct gir_calibration_score {
  size_t samples;
  double before, after;
  gir_error_range range; /* Of measured over predicted, likewise. */
  bool keeps_model;      /* The fit did no better, so the family is not corrected. */
} gir_calibration_score;

typedef struct gir_calibration {
  const struct gir_correction *corrections;
  size_t correction_count;
  gir_calibration_score by_family[GIR_FAMILY_COUNT], overall;
  /* Its kernels ran in steps. It then corrects the times at a step's clock, and its errors are
   * means, by each kernel's share of the time. */
  bool is_of_steps;
} gir_calibration;

/* The GPU has no calibration yet, and there is at least one kernel. NULL if memory is short. */
const gir_calibration *gir_calibration_fit(gir_arena *arena, const gir_gpu *gpu,
                                           gir_timed_kernels measured);

/* The model's prediction as the GPU's calibration corrects it. */
gir_prediction gir_calibrated(const gir_gpu *gpu, const gir_kernel *kernel, bool tf32,
                              gir_prediction model);

#endif
