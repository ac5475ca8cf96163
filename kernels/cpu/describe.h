/* What the system says about the processor and its memory. */
#ifndef GIR_KERNELS_CPU_DESCRIBE_H
#define GIR_KERNELS_CPU_DESCRIBE_H

#include "exec/device.h"

int64_t gir_cpu_memory_bytes(void);
void gir_cpu_describe(gir_device_info *out, int64_t threads);

#endif
