/* From traces to a calibrated device. The fit is that of measured ops, in cost/devices. */
#ifndef GIR_PROFILE_CALIBRATE_H
#define GIR_PROFILE_CALIBRATE_H

#include "cost/devices/choice.h"
#include "cost/devices/sample.h"

/* Start from zeros, and free the arena. */
typedef struct gir_traced_device {
  gir_gpu gpu;
  gir_samples samples;
  double host_us, library_host_us; /* Each is 0 if the traces do not show it. */
  double profiler_us;              /* What recording an op added to it. */
  size_t traces;
  gir_arena arena;
} gir_traced_device;

/* The paths are as for gir_calibrate_on_traces. `device` is NULL, or gives the figures to start
 * from. */
gir_status gir_calibrate_from_traces(gir_traced_device *out, const char *const *paths, size_t count,
                                     const char *device, gir_cluster_settings cluster,
                                     gir_diags *diags);

#endif
