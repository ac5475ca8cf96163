/* A step is more than its kernels. The GPU pauses between them, the host must launch each, and the
 * clock follows the power of the whole step, since the limit acts over tens of milliseconds. */
#include "cost/model/step.h"

#include "cost/devices/calibration.h"
#include "cost/model/power.h"

#include <math.h>

enum {
  GAP_US,
  GRAPH_GAP_US,
  HOST_US,         /* For an op, with its share of the model's Python. */
  LIBRARY_HOST_US, /* For a call of cuBLAS or cuDNN. */
  AUTOGRAD_COST,   /* The share by which recording and replaying ops slows the host. */
  PJ_PER_BYTE,     /* Of DRAM, with the caches and lanes that its bytes pass through; at 5 nm. */
  SUSTAINED_POWER, /* A product's power on a hot chip, against that in a short loop. */
  COMMON_ERROR,    /* The share of a kernel's error that all kernels on this GPU have. */
  BLACKWELL_POWER, /* That again, for its 16-bit matmuls in training. */
  MODULE_HOST_US,
  EXPERT_HOST_US,
  CONSTANT_COUNT
};

static const gir_constant_spec specs[CONSTANT_COUNT] = {
    [GAP_US] = {"gap_us", 1.5, 0.3},
    [GRAPH_GAP_US] = {"graph_gap_us", 0.05, 1},
    [HOST_US] = {"host_us", 10, 0.3},
    [LIBRARY_HOST_US] = {"library_host_us", 25, 0.3},
    [AUTOGRAD_COST] = {"autograd_cost", 0.2, 0.5},
    [PJ_PER_BYTE] = {"pj_per_byte", 100, 0.2},
    [SUSTAINED_POWER] = {"sustained_power", 1.1, 0.15},
    [COMMON_ERROR] = {"common_error", 0.85},
    /* These three were chosen on the runs of test/bench/training_at_scale.py. */
    [BLACKWELL_POWER] = {"blackwell_power", 1.9},
    [MODULE_HOST_US] = {"module_host_us", 110},
    [EXPERT_HOST_US] = {"expert_host_us", 20},
};

enum { SETTLING_ROUNDS = 4 };

/* What some kernels ask of the power supply at the full clock. */
typedef struct load {
  double time_us, host_us;
  double clocked_us; /* The part of the time that a lower clock stretches. */
  double energy_us;  /* Their energy, as a time at the power limit. */
  double products;
} load;

static const double *constants_of(const gir_time_model *model) {
  return model->fitted[GIR_FAMILY_STEP].values;
}

static bool multiplies(const gir_kernel *kernel) {
  return gir_families[kernel->family]->multiplies;
}

double gir_gap_us(const gir_time_model *model) {
  return constants_of(model)[model->settings.launch == GIR_LAUNCH_EAGER ? GAP_US : GRAPH_GAP_US];
}

double gir_autograd_slowdown(const gir_time_model *model) {
  return 1 + (model->settings.trains ? constants_of(model)[AUTOGRAD_COST] : 0);
}

static bool has_gaps(const gir_time_model *model, const gir_kernel *kernel) {
  return kernel->family != GIR_FAMILY_COLLECTIVE && kernel->family != GIR_FAMILY_EXCHANGE &&
         !gir_gpu_is_cpu(model->gpu);
}

static double launches_in(const gir_prediction *p) { return p->launches > 0 ? p->launches : 1; }

/* The call of a lone kernel also waits for what earlier launches hide in a step. */
static gir_prediction in_step(gir_prediction p, const gir_time_model *model,
                              const gir_kernel *kernel) {
  const double *c = constants_of(model);
  if (!has_gaps(model, kernel))
    return p;
  double launches = launches_in(&p);
  p.time_us += launches * gir_gap_us(model);
  if (model->settings.launch != GIR_LAUNCH_EAGER)
    return p;
  /* An op's later launches are spared Python and the dispatcher. */
  double pace_us = c[multiplies(kernel) ? LIBRARY_HOST_US : HOST_US] * fmin(launches, 1) +
                   c[HOST_US] / 2 * fmax(launches - 1, 0);
  pace_us *= gir_autograd_slowdown(model);
  if (kernel->family == GIR_FAMILY_RECURRENCE) /* Python launches each of its kernels. */
    pace_us = fmax(pace_us, p.lead_us);
  p.first_us += fmax(p.lead_us - pace_us, 0);
  p.lead_us = pace_us;
  return p;
}

gir_prediction gir_predict_in_step(const gir_time_model *model, const gir_kernel *kernel) {
  return in_step(gir_predict_kernel(model, kernel), model, kernel);
}

double gir_uncancelled_share(const gir_time_model *model, double longest_share) {
  double common = fmin(constants_of(model)[COMMON_ERROR], 1);
  return common + (1 - common) * longest_share;
}

double gir_host_calls_us(const gir_time_model *model, gir_host_calls calls) {
  const double *c = constants_of(model);
  return model->settings.launch == GIR_LAUNCH_EAGER
             ? calls.modules * c[MODULE_HOST_US] + calls.experts * c[EXPERT_HOST_US]
             : 0;
}

static double sustained_power(const gir_time_model *model, const gir_kernel *kernel) {
  const double *c = constants_of(model);
  long version = gir_nvidia_version(model->gpu);
  bool is_blackwell = version >= GIR_BLACKWELL && version < GIR_BLACKWELL_RTX;
  if (!model->settings.trains || !is_blackwell)
    return c[SUSTAINED_POWER];
  bool is_matmul = kernel->family == GIR_FAMILY_MATMUL;
  bool is_wide = is_matmul && gir_width_of(kernel->matmul.weight_dtype) == GIR_HALF;
  return c[SUSTAINED_POWER] * (is_wide ? c[BLACKWELL_POWER] : 1);
}

static gir_throttle throttle_for(const gir_time_model *model, gir_dtype dtype, bool tf32) {
  gir_machine machine = {model->gpu, model->fitted[GIR_FAMILY_MATMUL].values, tf32};
  return gir_matmul_throttle(&machine, dtype);
}

/* To a picosecond or so. Sums of such times are exact, however their terms are grouped. */
static double on_grid(double time_us) { return round(time_us * 0x1p20) / 0x1p20; }

static void add_load(load *sum, const gir_time_model *model, const gir_kernel *kernel,
                     const gir_prediction *p, double times) {
  const double *c = constants_of(model);
  double energy_us = kernel->bytes * c[PJ_PER_BYTE] * gir_process_energy(model->gpu) * 1e-6 /
                     gir_spare_watts(model->gpu);
  if (multiplies(kernel)) {
    bool tf32 = gir_kernel_may_use_tf32(model->settings, kernel);
    double most_flops = gir_product_unit(model->gpu, kernel->dtype, tf32).flops_per_us * p->time_us;
    double flops = fmin(kernel->flops * (1 - p->skipped_share), most_flops);
    energy_us = fmax(energy_us, sustained_power(model, kernel) * flops /
                                    throttle_for(model, kernel->dtype, tf32).flops_per_us);
    sum->products += times;
  }
  sum->time_us += times * on_grid(p->time_us);
  sum->host_us += times * on_grid(p->lead_us);
  sum->clocked_us += p->bound == GIR_BOUND_COMPUTE ? times * on_grid(p->time_us) : 0;
  sum->energy_us += times * on_grid(energy_us);
}

/* The factor by which the clock falls. Only part of the step gets longer for it, and the GPU cools
 * while it waits for the host. */
static double slowdown_under(const load *l, const gir_throttle *throttle) {
  double slowdown = 1;
  for (int round = 0; round < SETTLING_ROUNDS; round++) {
    double time_us = fmax(l->time_us + (slowdown - 1) * l->clocked_us, l->host_us);
    slowdown = gir_slowdown(throttle, l->energy_us * slowdown / time_us, l->time_us);
  }
  return slowdown;
}

static void predict_each(gir_prediction *out, const gir_time_model *model, const gir_gpu *gpu,
                         const gir_kernel *kernels, size_t count) {
  for (size_t i = 0; i < count; i++)
    out[i] = in_step(gir_predict_kernel_on(model, gpu, &kernels[i]), model, &kernels[i]);
}

void gir_predict_step(gir_prediction *out, const gir_time_model *model, const gir_kernel *kernels,
                      size_t count) {
  if (count == 1)
    *out = gir_predict_kernel(model, kernels);
  else
    gir_predict_repeated(out, model, kernels, NULL, count);
}

void gir_predict_repeated(gir_prediction *out, const gir_time_model *model,
                          const gir_kernel *kernels, const double *counts, size_t count) {
  gir_gpu clocked = gir_gpu_at_fixed_clock(model->gpu, 1);
  clocked.calibration = NULL; /* It was fitted at the clock that the model alone gives. */
  predict_each(out, model, &clocked, kernels, count);
  load sum = {0};
  for (size_t i = 0; i < count; i++)
    add_load(&sum, model, &kernels[i], &out[i], counts ? counts[i] : 1);
  /* A lone product's formula has the limit, and a calibration on lone ops corrects such formulas.
   */
  bool is_lone = model->gpu->calibration && !model->gpu->calibration->is_of_steps;
  if (sum.products < 2 || is_lone || gir_gpu_is_cpu(model->gpu)) {
    predict_each(out, model, model->gpu, kernels, count);
  } else {
    gir_throttle throttle = throttle_for(model, GIR_BF16, false);
    clocked = gir_gpu_at_fixed_clock(model->gpu, slowdown_under(&sum, &throttle));
    predict_each(out, model, &clocked, kernels, count);
  }
}

void gir_predict_busy_times(gir_prediction *out, const gir_time_model *model,
                            const gir_kernel *kernels, const double *counts, size_t count) {
  gir_predict_repeated(out, model, kernels, counts, count);
  for (size_t i = 0; i < count; i++)
    out[i].time_us -= has_gaps(model, &kernels[i]) ? launches_in(&out[i]) * gir_gap_us(model) : 0;
}

gir_loop_times gir_predict_in_loop(const gir_time_model *model, const gir_kernel *kernel) {
  const double launches = 1e6;
  gir_time_model queued = *model;
  queued.settings.launch = GIR_LAUNCH_GRAPH;
  gir_gpu unlimited = gir_gpu_at_fixed_clock(model->gpu, 1);
  gir_prediction first, later;
  predict_each(&first, &queued, &unlimited, kernel, 1);
  gir_predict_repeated(&later, &queued, kernel, &launches, 1);
  const double *c = constants_of(model);
  double gaps_us = launches_in(&first) * (c[GAP_US] - c[GRAPH_GAP_US]);
  return (gir_loop_times){first.time_us + gaps_us, later.time_us + gaps_us};
}

extern const gir_fitted_row gir_step_fitted[];
const gir_family gir_step_family = {"step", NULL, specs, CONSTANT_COUNT, gir_step_fitted};
