/* Measured ops, as the measurement cache and device files keep them. */
#ifndef GIR_COST_DEVICES_SAMPLE_H
#define GIR_COST_DEVICES_SAMPLE_H

#include "cost/calls/call.h"
#include "cost/model/kernel.h"
#include "ir/graph.h"
#include "support/arena.h"
#include "support/diag.h"

enum { GIR_MAX_SAMPLES = 10000 };

/* It ends the text of an f32 product that ran on the tensor cores. */
#define GIR_TF32_COMMENT "; tf32\n"
/* It ends that of a matmul whose factors had been cast. */
#define GIR_FP8_COMMENT "; factors in e4m3\n"

typedef struct gir_sample {
  const char *op; /* A one-op graph, perhaps with a comment on each tensor's strides. */
  double time_us;
  /* From a profile, in place of `op`: a call, and how often which of the steps made it. */
  const gir_op_call *call;
  int64_t step, count;
} gir_sample;

static inline bool gir_is_plausible_time(double time_us) {
  return time_us >= 1e-4 && time_us <= 1e15;
}

typedef struct gir_samples {
  const gir_sample *items;
  size_t count;
} gir_samples;

typedef struct gir_timed_kernel {
  gir_kernel kernel;
  double time_us;
  int64_t step, count; /* Both are 0 for a kernel that was timed alone. */
} gir_timed_kernel;

typedef struct gir_timed_kernels {
  const gir_timed_kernel *items;
  size_t count;
} gir_timed_kernels;

/* Samples that cannot be used are left out with one warning. It is an error if all are. */
gir_status gir_describe_samples(gir_timed_kernels *out, gir_arena *arena, gir_samples samples,
                                gir_location where, gir_diags *diags);

/* The cold bytes of an op's kernel as gir times it, on one set of buffers after another. */
double gir_rotated_bytes(const gir_graph *graph, const gir_op *op, const gir_kernel *kernel);

#endif
