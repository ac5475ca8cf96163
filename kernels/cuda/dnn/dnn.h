/* What cuDNN is offered. It may decline, and the caller then computes the op another way. */
#ifndef GIR_KERNELS_CUDA_DNN_DNN_H
#define GIR_KERNELS_CUDA_DNN_DNN_H

#include "kernels/cuda/job.h"

/* 0 if it cannot be loaded. */
size_t gir_dnn_version(gir_cuda *gpu);
void gir_dnn_close(gir_cuda *gpu);

/* Weights slide over planes and give features, whichever of the three an op computes. */
typedef enum gir_conv_role { GIR_PLANES, GIR_WEIGHTS, GIR_FEATURES, GIR_CONV_ROLES } gir_conv_role;

typedef struct gir_convolution {
  const gir_tensor *tensors[GIR_CONV_ROLES];
  gir_conv_role result;
  const gir_cuda_window_axis *axes; /* GIR_CUDA_SPATIAL_AXES of them. */
} gir_convolution;

gir_status gir_dnn_convolve(bool *is_done, gir_cuda_job *job, const gir_convolution *convolution);

/* With dy it is the gradient, and y and log_sum are operands. NULL marks what is absent. */
typedef struct gir_attention {
  const gir_tensor *q, *k, *v, *mask, *sinks, *y, *log_sum;
  const gir_tensor *dy, *dq, *dk, *dv, *dscores;
  float scale, softcap;
  bool is_causal;
  int64_t window; /* 0 if it hides nothing. */
} gir_attention;

gir_status gir_dnn_attend(bool *is_done, gir_cuda_job *job, const gir_attention *attention);

/* Warns, the first time. */
static inline void gir_cuda_lacks_dnn(gir_cuda_job *job, const char *cause) {
  gir_cuda_fall_back(job, "cuDNN is missing");
  if (!job->gpu->has_missed_dnn)
    gir_cuda_report(job, GIR_SEVERITY_WARNING,
                    "convolutions and attention will be slow without cuDNN: %s", cause);
  job->gpu->has_missed_dnn = true;
}

#endif
