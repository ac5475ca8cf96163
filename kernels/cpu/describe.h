/* What the system says about the processor and its memory. */
#ifndef GIR_KERNELS_CPU_DESCRIBE_H
#define GIR_KERNELS_CPU_DESCRIBE_H

#include "exec/device.h"
#include "kernels/cpu/blas.h"

/* Loads OpenBLAS, if it can, to ask for its version. */
void gir_cpu_describe(gir_device_info *out, int64_t threads, gir_blas *blas);

#endif
