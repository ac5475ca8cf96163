#include "kernels/cuda/tiled/launch.h"

gir_status gir_tiled_launch(gir_cuda_job *job, gir_tiled_kernel kernel, const char *format, ...) {
  if (job->is_preparing) {
    gir_buffer source = {0};
    gir_buffer_format(&source, "BOUNDED_KERNEL(gir_generated, %s, %d) { ", kernel.params_type,
                      kernel.blocks);
    va_list arguments;
    va_start(arguments, format);
    gir_buffer_vformat(&source, format, arguments);
    va_end(arguments);
    gir_buffer_format(&source, "(p); }\n");
    GIR_TRY(gir_cuda_keep_code(job, &source));
  }
  return gir_cuda_launch_sharing(job, gir_cuda_recall(job), kernel.threads, kernel.shared_bytes,
                                 kernel.params);
}
