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
  /* With both of these, the model predicts what is not measured. With neither, only memory is
   * wanted, and every time is 0. The arrays are by op. */
  const gir_gpu *model;
  gir_status (*measure)(gir_measurement *out, void *meter, const gir_layout *layout,
                        const gir_work *work, const gir_timing_request *requests, gir_diags *diags);
  void *meter;
  bool has_small_workspace; /* PyTorch gives cuBLAS less on GPUs before Hopper. */
  bool has_tf32;

  /* These are for one that measures. */
  const char *known_as;     /* Its name in the table of GPUs, or NULL. */
  bool times_own_kernels;   /* Even where the framework would run others. */
  double copy_bytes_per_us; /* 0 if it could not be measured. */
  const char *caveat;       /* NULL, or a sentence on what is not known of the device. */
} gir_target;

gir_target gir_target_of(const gir_gpu *gpu);

static inline bool gir_target_measures(const gir_target *target) { return target->measure; }

#endif
