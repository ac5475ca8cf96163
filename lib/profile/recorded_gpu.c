#include "profile/recorded_gpu.h"

#include "cost/devices/collectives.h"
#include "cost/model/rates.h"

#include <math.h>
#include <stdio.h>

/* The architecture matters most. AMD's devices report gfx942 as 9.4. */
static double unlikeness(const gir_gpu *gpu, const gir_recorded_gpu *recorded) {
  bool is_amd = strstr(recorded->name, "AMD") || strstr(recorded->name, "Radeon");
  double version = 10 * (double)recorded->compute_major + (double)recorded->compute_minor;
  double apart = is_amd != (gir_nvidia_version(gpu) == 0) ? 1e3
                 : is_amd                                 ? 0
                          : fabs(version - (double)gir_nvidia_version(gpu));
  double sms =
      recorded->multiprocessors > 0 ? (double)recorded->multiprocessors / (double)gpu->sms : 1;
  double bytes =
      recorded->bytes > 0 ? (double)recorded->bytes / (double)gir_gpu_memory_bytes(gpu) : 1;
  bool is_held_back = gir_product_unit(gpu, GIR_F16, false).duty < 0.5; /* As an H20 is. */
  return 10 * apart + is_held_back + fabs(log(sms)) + fabs(log(bytes)) / 2;
}

/* The name of a MIG slice or a laptop's GPU begins with that of its chip. */
static const gir_gpu *closest_gpu(const gir_recorded_gpu *recorded) {
  char name[128];
  snprintf(name, sizeof name, "%s", recorded->name);
  for (char *space; (space = strrchr(name, ' '));) {
    *space = '\0';
    if (strpbrk(name, "0123456789") && gir_gpu_look_up(name))
      return gir_gpu_look_up(name);
  }
  const gir_gpu *closest = gir_gpu_default();
  for (size_t i = 0; recorded->compute_major > 0 && gir_gpu_at(i); i++)
    if (unlikeness(gir_gpu_at(i), recorded) < unlikeness(closest, recorded))
      closest = gir_gpu_at(i);
  return closest;
}

bool gir_model_recorded_gpu(gir_gpu *out, const gir_recorded_gpu *recorded) {
  enum { MOST_SMS = 2048 };
  const gir_gpu *known =
      *recorded->name ? gir_gpu_recognise(recorded->name, recorded->bytes) : NULL;
  const gir_gpu *base = known ? known : closest_gpu(recorded);
  *out = *base;
  out->base = base->name;
  if (known)
    return true;
  out->name = *recorded->name ? recorded->name : base->name;
  out->alias = NULL;
  if (recorded->bytes >= 1 << 26)
    out->memory_gib = fmin((double)recorded->bytes, 0x1p50) * 0x1p-30;
  if (recorded->multiprocessors < 1 || recorded->multiprocessors > MOST_SMS)
    return false;
  out->sms = recorded->multiprocessors;
  double *figures[] = {&out->f32_tflops, &out->f32_matrix_tflops, &out->tf32_tflops,
                       &out->f16_tflops, &out->f8_tflops,         &out->f4_tflops,
                       &out->f64_tflops, &out->f64_matrix_tflops, &out->i8_tops,
                       &out->l2_mib,     &out->memory_gb_per_s};
  for (size_t i = 0; i < GIR_COUNT_OF(figures); i++)
    *figures[i] *= (double)out->sms / (double)base->sms;
  return false;
}

bool gir_describes_recorded_gpu(const gir_gpu *file, const gir_recorded_gpu *recorded) {
  gir_gpu model;
  return strcmp(file->name, recorded->name) == 0 ||
         (file->calibration && file->base && gir_model_recorded_gpu(&model, recorded) &&
          strcmp(file->base, model.base) == 0);
}

/* PCIe 3, 4 and 5 deliver about three quarters of their rates. The driver copies pageable memory
 * through a buffer, at the pace of one of the host's cores. */
double gir_transfer_us(const gir_gpu *gpu, const char *name, double bytes, bool is_pinned) {
  enum { START_US = 2, PCIE_3 = 12, PCIE_4 = 24, PCIE_5 = 48, PAGEABLE = 8 }; /* GB/s */
  long version = gir_nvidia_version(gpu);
  double rate = version >= GIR_HOPPER                   ? PCIE_5
                : version == 0 || version >= GIR_AMPERE ? PCIE_4
                                                        : PCIE_3;
  if (strstr(name, "PtoP"))
    rate = gir_link_gb_per_s(gpu);
  return START_US + bytes / (is_pinned ? rate : PAGEABLE) * 1e-3;
}
