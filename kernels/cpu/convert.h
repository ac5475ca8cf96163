/* Runs of evenly spaced elements, and conversions between them. */
#ifndef GIR_KERNELS_CPU_CONVERT_H
#define GIR_KERNELS_CPU_CONVERT_H

#include "ir/dtype.h"
#include "kernels/cpu/threads.h"

/* A run that stays in the first-level cache. */
enum { GIR_BLOCK = 1024 };

typedef union gir_block {
  _Alignas(GIR_CPU_ALIGNMENT) double f64[GIR_BLOCK];
  float f32[GIR_BLOCK];
  int64_t i64[GIR_BLOCK];
  uint8_t u8[GIR_BLOCK];
} gir_block;

/* The dtype that arithmetic on this one is done in: f32, f64, i64 or u64. */
gir_dtype gir_cpu_lane(gir_dtype dtype);

typedef struct gir_run_of {
  void *data;
  gir_dtype dtype;
  int64_t step;
} gir_run_of;

static inline gir_run_of gir_run_from(gir_run_of run, int64_t index) {
  run.data = (char *)run.data + index * run.step * gir_dtype_size(run.dtype);
  return run;
}

typedef void gir_converter(void *to, int64_t to_step, const void *from, int64_t from_step,
                           int64_t count);
/* By source, then by target. The other pairs go in stages. */
extern gir_converter *const gir_converters[GIR_DTYPE_COUNT][GIR_DTYPE_COUNT];
void gir_cpu_convert_in_stages(gir_run_of to, gir_run_of from, int64_t count);

/* Converts as the cast op does. Inline, since on a short run the call would cost the most. */
static inline void gir_cpu_convert(gir_run_of to, gir_run_of from, int64_t count) {
  gir_converter *convert = gir_converters[from.dtype][to.dtype];
  if (!convert)
    gir_cpu_convert_in_stages(to, from, count);
  else if (count > 0)
    convert(to.data, to.step, from.data, from.step, count);
}

#endif
