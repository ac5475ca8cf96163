/* Measures the ops of static graphs on one device, each distinct op once. */
#ifndef GIR_MEASURE_METER_H
#define GIR_MEASURE_METER_H

#include "analysis/work.h"
#include "cost/schedule/measurement.h"
#include "exec/device.h"

#include <gir/measure.h>

typedef struct gir_meter gir_meter;

/* Every field may be zero. */
typedef struct gir_meter_options {
  /* "cpu", "cuda" or "cuda:N"; NULL is the GPU if there is one, else the CPU. A GPU that is not
   * here is looked for in the cache, as is any other name, which is then a part of a GPU's. */
  const char *device;
  const char *cache; /* As for gir_cache_open. */
  size_t threads;
  gir_progress progress;
  void *progress_state;
} gir_meter_options;

gir_status gir_meter_open(gir_meter **out, const gir_meter_options *options, gir_diags *diags);
void gir_meter_close(gir_meter *meter);

const gir_device_info *gir_meter_device(const gir_meter *meter);
bool gir_meter_is_gpu(const gir_meter *meter);

/* Whether the device is elsewhere, and an earlier release timed it, on other kernels. */
bool gir_meter_is_outdated(const gir_meter *meter);

/* The rates of a large copy, in bytes, and of a large matmul, in FLOPs, for each microsecond. Each
 * is 0 if it cannot be measured. */
gir_status gir_meter_copy_rate(double *out, gir_meter *meter, gir_context *context,
                               gir_diags *diags);
gir_status gir_meter_matmul_rate(double *out, gir_meter *meter, gir_context *context,
                                 gir_dtype dtype, bool tf32, gir_diags *diags);

/* The arrays are by op. An op that cannot be measured gets a warning, and the rest go on. */
gir_status gir_meter_measure(gir_measurement *out, gir_meter *meter, const gir_layout *layout,
                             const gir_work *work, const gir_timing_request *requests,
                             gir_diags *diags);

#endif
