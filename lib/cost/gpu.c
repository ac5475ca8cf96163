#include "cost/gpu.h"

#include <strings.h>

/* The specifications follow the device files of NeuSight (github.com/sitar-lab/NeuSight, MIT) and
 * aiconfigurator (github.com/ai-dynamo/aiconfigurator, Apache-2.0); see docs/cost.md.
 * name, alias, arch, SMs; TFLOP/s in f32, f32 matrix, tf32, f16, f8; GB/s, GiB, L2; link, net; W */
static const gir_gpu gpus[] = {
    {"P4", NULL, "sm_61", 20, 5.699, 0, 0, 0, 0, 192, 8, 2, 0, 0, 75},
    {"P100-PCIE-16GB", "p100", "sm_60", 56, 9.519, 0, 0, 19.04, 0, 732, 16, 4, 0, 0, 250},
    {"V100-PCIE-32GB", "v100-32gb", "sm_70", 80, 14.03, 0, 0, 112, 0, 900, 32, 6, 0, 0, 250},
    {"V100-SXM", "v100", "sm_70", 80, 15.7, 0, 0, 125, 0, 900, 16, 6, 150, 0, 300},
    {"T4", NULL, "sm_75", 40, 8.141, 0, 0, 65.13, 0, 320, 15, 4, 0, 0, 70},
    {"A100-PCIE-40GB", NULL, "sm_80", 108, 19.49, 0, 156, 312, 0, 1555, 40, 40, 32, 0, 250},
    {"A100-PCIE-80GB", "a100-pcie", "sm_80", 108, 19.49, 0, 156, 312, 0, 1935, 80, 40, 32, 0, 300},
    {"A100-SXM-40GB", "a100-40gb", "sm_80", 108, 19.49, 0, 156, 312, 0, 1555, 40, 40, 300, 0, 400},
    {"A100-SXM-80GB", "a100", "sm_80", 108, 19.49, 0, 156, 312, 0, 2039, 80, 40, 300, 25, 400},
    {"A40", NULL, "sm_86", 84, 37.42, 0, 74.83, 149.7, 0, 696, 45, 6, 32, 0, 300},
    {"L4", NULL, "sm_89", 58, 30.3, 0, 60, 121, 242, 300, 24, 48, 32, 0, 72},
    {"L40S", NULL, "sm_89", 142, 91.61, 0, 183, 362, 733, 864, 45, 96, 32, 50, 350},
    {"H100-SXM", "h100", "sm_90", 132, 66.91, 0, 495, 989, 1978, 3350, 80, 50, 450, 50, 700},
    {"H200", NULL, "sm_90", 132, 66.91, 0, 495, 989, 1978, 4800, 141, 50, 450, 50, 700},
    {"B200", NULL, "sm_100", 148, 75, 0, 1125, 2250, 4500, 7700, 180, 126, 900, 100, 1000},
    {"RTX-PRO-6000", "pro6000", "sm_120", 188, 117, 0, 234, 467.8, 935.6, 1597, 96, 128, 64, 50,
     600},
    {"MI100", NULL, "gfx908", 120, 23.1, 46.1, 0, 184.6, 0, 1230, 32, 8, 0, 0, 300},
    {"MI210", NULL, "gfx90a", 104, 22.6, 45.3, 0, 181, 0, 1640, 64, 8, 0, 0, 300},
    {"MI250-GCD", "mi250", "gfx90a", 104, 22.6, 45.3, 0, 181, 0, 1640, 64, 8, 0, 0, 280},
};

const gir_gpu *gir_gpu_at(size_t index) { return index < GIR_COUNT_OF(gpus) ? &gpus[index] : NULL; }

static const gir_gpu *look_up(const char *name) {
  for (const gir_gpu *gpu = gpus; gpu < gpus + GIR_COUNT_OF(gpus); gpu++)
    if (strcasecmp(name, gpu->name) == 0 || (gpu->alias && strcasecmp(name, gpu->alias) == 0))
      return gpu;
  return NULL;
}

const gir_gpu *gir_gpu_default(void) { return look_up("H100-SXM"); }

gir_status gir_gpu_find(const gir_gpu **out, const char *name, gir_diags *diags) {
  const gir_gpu *found = look_up(name);
  if (found) {
    *out = found;
    return GIR_OK;
  }
  gir_buffer known = {0};
  for (const gir_gpu *gpu = gpus; gpu < gpus + GIR_COUNT_OF(gpus); gpu++) {
    gir_buffer_format(&known, "%s%s", gpu == gpus ? "" : ", ", gpu->name);
    if (gpu->alias)
      gir_buffer_format(&known, " (%s)", gpu->alias);
  }
  gir_status status = gir_usage_error(diags, "unknown device '%s'; the devices are %s", name,
                                      gir_buffer_c_string(&known));
  gir_buffer_free(&known);
  return status;
}
