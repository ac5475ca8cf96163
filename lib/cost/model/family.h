/* A family of kernels: its formula, and the formula's constants. */
#ifndef GIR_COST_MODEL_FAMILY_H
#define GIR_COST_MODEL_FAMILY_H

#include "cost/devices/gpu.h"
#include "cost/model/constants.h"
#include "cost/model/kernel.h"

/* All that a formula may know beside its kernel. */
typedef struct gir_machine {
  const gir_gpu *gpu;
  const double *constants; /* The family's, for this GPU, in the order of its specs. */
  bool tf32;
} gir_machine;

typedef struct gir_family {
  const char *name;
  /* Leaves the range to the caller. */
  gir_prediction (*predict)(const gir_kernel *kernel, const gir_machine *machine);
  const gir_constant_spec *specs;
  size_t constant_count;
  const gir_fitted_row *fitted; /* NULL, or from fitted/NAME.c. */
  bool multiplies;              /* Its kernels are a library's, and run on the matrix units. */
} gir_family;

extern const gir_family *const gir_families[GIR_FAMILY_COUNT];

/* The family whose formula and constants time a kernel, which may depend on its library and GPU. */
gir_family_id gir_formula_of(const gir_kernel *kernel, const gir_gpu *gpu, bool tf32);
/* Whether a server's own all-reduce takes a collective, rather than NCCL. */
bool gir_reduces_among_peers(const gir_kernel *kernel, const gir_gpu *gpu);
/* Before Hopper, cuDNN's attention is built as FlashAttention 2 is. */
bool gir_cudnn_has_own_attention(const gir_gpu *gpu);

#endif
