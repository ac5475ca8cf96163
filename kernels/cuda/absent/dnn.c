/* What a build without cuDNN's headers has in place of it. */
#include "kernels/cuda/dnn/dnn.h"

size_t gir_dnn_version(gir_cuda *gpu) {
  (void)gpu;
  return 0;
}

void gir_dnn_close(gir_cuda *gpu) { (void)gpu; }

static gir_status decline(bool *is_done, gir_cuda_job *job) {
  *is_done = false;
  gir_cuda_lacks_dnn(job, "this gir was built without it");
  return GIR_OK;
}

gir_status gir_dnn_convolve(bool *is_done, gir_cuda_job *job, const gir_convolution *convolution) {
  (void)convolution;
  return decline(is_done, job);
}

gir_status gir_dnn_attend(bool *is_done, gir_cuda_job *job, const gir_attention *attention) {
  (void)attention;
  return decline(is_done, job);
}
