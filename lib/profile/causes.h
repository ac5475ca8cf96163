/* Known reasons for which ops are slow, each with the kernels that would do the work right. */
#ifndef GIR_PROFILE_CAUSES_H
#define GIR_PROFILE_CAUSES_H

#include "profile/calls.h"
#include "profile/price.h"

/* Some kernels, of those in gir_step_calls, that would replace some calls. */
typedef struct gir_remedy {
  gir_cause cause;
  size_t first_kernel, kernel_count;
  double repeats[GIR_MAX_KERNELS_OF_CALL]; /* Of each kernel, in a step. */
  double measured_us;                      /* Of the calls. */
} gir_remedy;

typedef struct gir_remedies {
  GIR_VEC(gir_remedy) list;
  uint32_t *of_call; /* An index plus one, or 0. The calls' arena owns it. */
} gir_remedies;

/* False if memory is short. */
bool gir_find_remedies(gir_remedies *out, gir_step_calls *calls, const gir_gpu *gpu);

#endif
