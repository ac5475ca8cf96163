#include "profile/stand_ins.h"

#include "cost/devices/collectives.h"
#include "cost/model/served.h"

#include <math.h>

typedef enum kind { PASS, PRODUCT_16, PRODUCT_32, PRODUCT_TF32, COLLECTIVE, KIND_COUNT } kind;
enum { SIZES = 18 }; /* Each has twice the work of the one before. */

static gir_kernel stand_in(kind of, int size, int64_t devices) {
  double bytes = exp2(14 + size), side = 64 * round(exp2(1 + size / 3.0));
  if (of == PASS)
    return (gir_kernel){GIR_FAMILY_ELEMENTWISE, GIR_F32, .bytes = bytes, .cold_bytes = bytes / 4,
                        .stream = {.is_wrapped = false}};
  if (of == COLLECTIVE)
    return gir_collective_kernel(
        (gir_collective_shape){GIR_ALL_REDUCE, bytes, {devices}, .stride = 1});
  gir_kernel product =
      gir_linear_kernel((gir_linear_shape){side, side, side}, of == PRODUCT_16 ? GIR_F16 : GIR_F32);
  product.allows_tf32 = of == PRODUCT_TF32;
  return product;
}

bool gir_add_stand_ins(gir_step_calls *calls) {
  int64_t devices =
      gir_min_i64(gir_max_i64(calls->step->trace->activities->world_size, 2), 1 << 20);
  for (kind of = 0; of < KIND_COUNT; of++)
    for (int size = 0; size < SIZES; size++)
      if (!gir_keep_step_kernel(calls, stand_in(of, size, devices), 0))
        return false;
  return true;
}

/* cuDNN takes TF32 wherever there is any, and cuBLAS only if asked. */
static kind kind_of(const gir_trace *trace, const gir_activity *activity) {
  const char *name = gir_trace_name(trace, activity->name);
  bool is_conv =
      GIR_KERNEL_NAME_HAS(name, "scudnn", "wgrad", "dgrad", "fprop", "convolve", "winograd");
  if (activity->kind == GIR_ACTIVITY_COLLECTIVE)
    return COLLECTIVE;
  if (!is_conv && !GIR_KERNEL_NAME_HAS(name, "gemm", "nvjet", "Cijk_", "flash_fwd", "flash_bwd",
                                       "fmha", "sdpa", "triton_tem", "cutlass13device_kernel"))
    return PASS;
  if (gir_dtype_size(gir_dtype_in_kernel_name(name)) < 4 ||
      GIR_KERNEL_NAME_HAS(name, "nvjet", "Cijk_", "flash", "sdpa", "triton_tem", "device_kernel"))
    return PRODUCT_16;
  return is_conv || gir_names_tf32_kernel(name) ? PRODUCT_TF32 : PRODUCT_32;
}

double gir_stand_in_ratio(const gir_trace *trace, const gir_activity *activity,
                          const gir_prediction *here, const gir_prediction *there) {
  size_t at = (size_t)kind_of(trace, activity) * SIZES, last = at + SIZES - 1;
  while (at < last && here[at].time_us < gir_microseconds(activity->duration))
    at++;
  return there[at].time_us / here[at].time_us;
}
