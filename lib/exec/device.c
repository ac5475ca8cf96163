#include "exec/device.h"

#include "kernels/cpu/device.h"

gir_status gir_device_open(gir_device **out, const char *name, size_t threads, gir_diags *diags) {
  *out = NULL;
  if (threads > GIR_MAX_THREADS)
    return gir_usage_error(diags, "%zu threads are more than the limit of %d", threads,
                           GIR_MAX_THREADS);
  if (strcmp(name, "cpu") == 0)
    return gir_cpu_open(out, threads, diags);
  gir_report(diags, GIR_SEVERITY_ERROR, GIR_NOWHERE,
             "there is no device '%s' here; graphs can run on: cpu", name);
  return GIR_ERROR_DEVICE;
}

void gir_device_close(gir_device *device) {
  if (device)
    device->class->close(device);
}
