/* The power limit, under which a GPU lowers its clock. */
#ifndef GIR_COST_MODEL_POWER_H
#define GIR_COST_MODEL_POWER_H

#include "cost/model/rates.h"

typedef struct gir_power {
  /* For f32 on the lanes, or for f16 on tensor cores as large as A100's; at 5 nm and 2 GHz. */
  double pj_per_flop;
  double exponent; /* The clock falls as this power of the excess, since the voltage falls too. */
  double onset_us; /* A kernel this long, run repeatedly, feels half of the slowdown. */
} gir_power;

/* The limit for one unit of one GPU. */
typedef struct gir_throttle {
  double flops_per_us; /* The rate that takes all of the power. */
  double exponent, onset_us;
} gir_throttle;

/* What a busy GPU may draw beyond an idle one. */
double gir_spare_watts(const gir_gpu *gpu);
/* The energy of any work on its chip, against one made at 5 nm. */
double gir_process_energy(const gir_gpu *gpu);
gir_throttle gir_throttle_of(const gir_gpu *gpu, const gir_unit *unit, gir_power power);
/* With the matmul family's constants, which are the best measured. It is in matmul.c. */
gir_throttle gir_matmul_throttle(const gir_machine *machine, gir_dtype dtype);
/* The factor by which the clock falls in work of this length, which wants `demand` times the limit.
 */
double gir_slowdown(const gir_throttle *throttle, double demand, double time_us);
/* The GPU with its clock divided by `slowdown`, and no limit that could lower it further. */
gir_gpu gir_gpu_at_fixed_clock(const gir_gpu *gpu, double slowdown);
/* How long a kernel takes that would do `flops` in `time_us` at the full clock. */
double gir_throttled_us(const gir_throttle *throttle, double flops, double time_us);

#endif
