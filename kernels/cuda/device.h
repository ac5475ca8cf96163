/* NVIDIA GPUs as devices. */
#ifndef GIR_KERNELS_CUDA_DEVICE_H
#define GIR_KERNELS_CUDA_DEVICE_H

#include "exec/device.h"

/* Gives GIR_ERROR_DEVICE, with the cause, if there is no such GPU, no driver for it, or no CUDA in
 * this build. */
gir_status gir_cuda_open(gir_device **out, int ordinal, gir_diags *diags);

#endif
