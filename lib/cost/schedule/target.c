#include "cost/schedule/target.h"

#include "cost/model/constants.h"

gir_target gir_target_of(const gir_gpu *gpu) {
  long version = gir_nvidia_version(gpu);
  bool is_before_hopper = version > 0 && version < GIR_HOPPER;
  return (gir_target){gpu->name,
                      gir_gpu_memory_bytes(gpu),
                      .is_gpu = !gir_gpu_is_cpu(gpu),
                      .model = gpu,
                      .has_small_workspace = is_before_hopper,
                      .has_tf32 = gpu->tf32_tflops > 0};
}
