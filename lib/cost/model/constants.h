/* The fitted constants of a formula, and which of them a GPU gets.
 *
 * A GPU belongs to ever narrower scopes, such as all, nvidia, hopper, sm_90 and H100-SXM. The fit
 * lets each scope differ from the one around it only as far as its measurements insist. A GPU takes
 * the row of its narrowest scope that has one, so a GPU that was never measured is treated like its
 * closest relatives that were. If one of those has the same chip, clock and power limit, it takes
 * that one's constants, but keeps the wider ranges of its scope. */
#ifndef GIR_COST_MODEL_CONSTANTS_H
#define GIR_COST_MODEL_CONSTANTS_H

#include "cost/devices/gpu.h"
#include "cost/model/prediction.h"
#include "ir/dtype.h"

enum { GIR_MAX_CONSTANTS = 144, GIR_SCOPE_COUNT = 5 };

/* What is believed before any measurement. The deviations are standard ones, of the constant's
 * logarithm. */
typedef struct gir_constant_spec {
  const char *name;
  double prior;
  double doubt;         /* Of the value for all GPUs from the prior. */
  double design_spread; /* Between vendors, between designs and between architectures. */
  double device_spread; /* Between GPUs of one architecture. */
} gir_constant_spec;

/* A GPU may have been measured at one width of element and not at another. */
typedef enum gir_width { GIR_WIDE, GIR_HALF, GIR_NARROW, GIR_WIDTH_COUNT } gir_width;

gir_width gir_width_of(gir_dtype dtype);

/* A call that is shorter than this, the host's part included, is predicted less well. */
enum { GIR_LONG_US = 200 };

/* A table ends with a zeroed row. */
typedef struct gir_fitted_row {
  const char *scope;
  gir_error_range ranges[GIR_WIDTH_COUNT][2]; /* For short calls, and for long ones. */
  double values[GIR_MAX_CONSTANTS];
} gir_fitted_row;

/* The first compute capability of each of NVIDIA's architectures. Blackwell has two designs. */
enum {
  GIR_VOLTA = 70,
  GIR_AMPERE = 80,
  GIR_ADA = 89,
  GIR_HOPPER = 90,
  GIR_BLACKWELL = 100,
  GIR_BLACKWELL_RTX = 120,
  GIR_AFTER_BLACKWELL = 130
};

/* 90 for sm_90, and 0 if the GPU is not NVIDIA's. */
long gir_nvidia_version(const gir_gpu *gpu);
/* From the widest to the narrowest. A scope that cannot be told is "". */
void gir_gpu_scopes(const char *out[GIR_SCOPE_COUNT], const gir_gpu *gpu);

/* The GPU's row of a table, which may be NULL. Without one it has the priors and a wide range. */
gir_fitted_row gir_fitted_for(const gir_fitted_row *table, const gir_constant_spec *specs,
                              size_t count, const gir_gpu *gpu);

#endif
