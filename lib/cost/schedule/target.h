/* The device that a cost is for: a GPU to predict for, or a real one to measure on. */
#ifndef GIR_COST_SCHEDULE_TARGET_H
#define GIR_COST_SCHEDULE_TARGET_H

#include "analysis/work.h"
#include "cost/devices/gpu.h"
#include "cost/schedule/measurement.h"

typedef struct gir_target {
  const char *name;
  int64_t memory_bytes;
  bool is_gpu;
  /* One of these two is NULL. Both are if only memory is wanted, and every time is then 0. `out`
   * and `work` are by op. */
  const gir_gpu *model;
  gir_status (*measure)(gir_measurement *out, void *meter, const gir_layout *layout,
                        const gir_work *work, gir_diags *diags);
  void *meter;
  bool has_small_workspace; /* PyTorch gives cuBLAS less on GPUs before Hopper. */
  bool has_tf32;
} gir_target;

static inline bool gir_target_measures(const gir_target *target) { return target->measure; }

#endif
