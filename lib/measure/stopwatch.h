/* Timing one op on a device. */
#ifndef GIR_MEASURE_STOPWATCH_H
#define GIR_MEASURE_STOPWATCH_H

#include "cost/schedule/measurement.h"
#include "kernels/cuda/fabric.h"
#include "measure/specimen.h"

/* It changes with the way that a GPU is timed, so that a cache's older times are not reused. */
#define GIR_TIMING_METHOD "method 2"

/* An op that takes less than `heavy_us` draws so much power that it is timed at the power limit.
 * One that does not fit, or that the device refuses or has only a fallback for, is no failure: the
 * outcome says so, and `refusal` gets the cause. A fault that leaves the device unusable is one. */
gir_status gir_time_specimen(gir_measurement *out, gir_device *device, const gir_device_info *info,
                             const gir_specimen *specimen, double heavy_us, gir_diags *refusal,
                             gir_diags *diags);
/* The same for a collective, which is GIR_LACKS_GPUS after a refusal. */
gir_status gir_time_collective(gir_measurement *out, gir_fabric *fabric,
                               const gir_specimen *specimen, gir_diags *refusal, gir_diags *diags);

#endif
