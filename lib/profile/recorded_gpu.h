/* The GPU that recorded a trace, as the kernel model knows it. */
#ifndef GIR_PROFILE_RECORDED_GPU_H
#define GIR_PROFILE_RECORDED_GPU_H

#include "cost/devices/gpu.h"
#include "trace/activity.h"

/* False if the table lacks it. It is then its base, scaled to the SMs that the trace gives. */
bool gir_model_recorded_gpu(gir_gpu *out, const gir_recorded_gpu *recorded);
/* Whether a device file is of that very GPU: it has its name, or was calibrated on its like. */
bool gir_describes_recorded_gpu(const gir_gpu *file, const gir_recorded_gpu *recorded);
/* Of a copy to or from the host or another GPU. `name` is the trace's. */
double gir_transfer_us(const gir_gpu *gpu, const char *name, double bytes, bool is_pinned);

#endif
