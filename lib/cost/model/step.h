/* What kernels cost beyond their own time when they run one after another. */
#ifndef GIR_COST_MODEL_STEP_H
#define GIR_COST_MODEL_STEP_H

#include "cost/model/model.h"

/* The kernels of a step that is run again and again, under one power limit. Each time includes the
 * gap before its kernel. A step of one kernel is that kernel's prediction. */
void gir_predict_step(gir_prediction *out, const gir_time_model *model, const gir_kernel *kernels,
                      size_t count);
/* The same for a step that has each kernel so many times. `counts` may be NULL, for once. */
void gir_predict_repeated(gir_prediction *out, const gir_time_model *model,
                          const gir_kernel *kernels, const double *counts, size_t count);
/* The same without the gaps, as a profiler times kernels. */
void gir_predict_busy_times(gir_prediction *out, const gir_time_model *model,
                            const gir_kernel *kernels, const double *counts, size_t count);
double gir_gap_us(const gir_time_model *model);
/* The factor by which training slows the host. */
double gir_autograd_slowdown(const gir_time_model *model);
/* One more kernel among many, which draws too little power to matter. */
gir_prediction gir_predict_in_step(const gir_time_model *model, const gir_kernel *kernel);
/* A kernel that is launched again and again from a full queue. */
typedef struct gir_loop_times {
  double full_clock_us, limited_us; /* At first, and once the power limit has set in. */
} gir_loop_times;
gir_loop_times gir_predict_in_loop(const gir_time_model *model, const gir_kernel *kernel);

/* The share of its kernels' errors that a step keeps, if the longest has this share of its time.
 * Those that come from a kernel's shape cancel among many kernels, and the GPU's own do not. */
double gir_uncancelled_share(const gir_time_model *model, double longest_share);

/* What the host does around the kernels of an op of Transformer Engine. */
typedef struct gir_host_calls {
  double modules;    /* Each with its own Python, in each pass. */
  double experts;    /* Whose products are launched one by one. */
  bool follows_sync; /* So the device is idle all that time. */
} gir_host_calls;

double gir_host_calls_us(const gir_time_model *model, gir_host_calls calls);

#endif
