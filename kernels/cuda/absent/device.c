/* What a build without the CUDA Toolkit has in place of the device. */
#include "kernels/cuda/device.h"

gir_status gir_cuda_open(gir_device **out, int ordinal, gir_diags *diags) {
  *out = NULL;
  gir_report(diags, GIR_SEVERITY_ERROR, GIR_NOWHERE,
             "cannot use cuda:%d: this gir was built without CUDA; build it again where the CUDA "
             "Toolkit is installed",
             ordinal);
  return GIR_ERROR_DEVICE;
}
