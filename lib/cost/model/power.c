#include "cost/model/power.h"

#include "support/text.h"

#include <math.h>

enum { IDLE_WATTS = 20 };

/* A chip's voltage follows its clock between these multiples of the usual one for its process. */
#define LEAST_VOLTAGE 0.7
#define MOST_VOLTAGE 1.4

/* The energy of an operation, relative to 5 nm, at the clock that is usual for the process. */
typedef struct process {
  double energy, mhz;
} process;

static process process_of(const gir_gpu *gpu) {
  static const process nm_16 = {2.2, 1350}, nm_8 = {1.55, 1700}, nm_7 = {1.35, 1450},
                       nm_5 = {1, 2000};
  long version = gir_nvidia_version(gpu);
  if (version == 0)
    return gir_after_prefix(gpu->arch, "gfx90") ? nm_7 : nm_5;
  if (version < GIR_AMPERE)
    return nm_16;
  if (version == GIR_AMPERE)
    return nm_7;
  return version < GIR_ADA ? nm_8 : nm_5;
}

/* Of a FLOP, against that which gir_power states. A higher peak never raises it: at the power limit
 * a chip runs at the same clock, however high it could have gone. */
static double energy_scale(const gir_gpu *gpu, const gir_unit *unit) {
  process made_in = process_of(gpu);
  double voltage = fmin(fmax(gpu->boost_mhz / made_in.mhz, LEAST_VOLTAGE), MOST_VOLTAGE);
  double energy = made_in.energy * voltage * voltage;
  /* A larger tensor core fetches fewer operands for each FLOP. */
  if (unit->is_tensor_core)
    return energy * unit->bits / 16 / sqrt(unit->size);
  /* A matrix unit for f64 is twice as fast as the lanes, on the same power. */
  return energy * (unit->is_matrix_unit ? fmin(unit->bits, 32) : unit->bits) / 32;
}

double gir_process_energy(const gir_gpu *gpu) { return process_of(gpu).energy; }

double gir_spare_watts(const gir_gpu *gpu) { return fmax(gpu->watts - IDLE_WATTS, gpu->watts / 2); }

gir_throttle gir_throttle_of(const gir_gpu *gpu, const gir_unit *unit, gir_power power) {
  return (gir_throttle){gir_spare_watts(gpu) * 1e6 / (power.pj_per_flop * energy_scale(gpu, unit)),
                        power.exponent, power.onset_us};
}

double gir_slowdown(const gir_throttle *throttle, double demand, double time_us) {
  double cubed = demand * demand * demand;
  /* About max(1, demand) to the exponent, with the corner rounded by a norm of order 6. */
  double settled = pow(1 + cubed * cubed, throttle->exponent / 6);
  return 1 + (settled - 1) * time_us / (time_us + throttle->onset_us);
}

double gir_throttled_us(const gir_throttle *throttle, double flops, double time_us) {
  return time_us * gir_slowdown(throttle, flops / time_us / throttle->flops_per_us, time_us);
}

gir_gpu gir_gpu_at_fixed_clock(const gir_gpu *gpu, double slowdown) {
  gir_gpu at = *gpu;
  double *rates[] = {&at.boost_mhz,         &at.f64_tflops,  &at.f64_matrix_tflops, &at.f32_tflops,
                     &at.f32_matrix_tflops, &at.tf32_tflops, &at.f16_tflops,        &at.f8_tflops,
                     &at.f4_tflops,         &at.i8_tops};
  for (size_t i = 0; i < GIR_COUNT_OF(rates); i++)
    *rates[i] /= slowdown;
  at.watts = INFINITY;
  return at;
}
