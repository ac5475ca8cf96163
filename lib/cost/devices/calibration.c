/* A corrected time is a sum of four terms with weights of at least 0: a fixed time, the model's
 * prediction, the arithmetic at peak rate and the traffic at peak rate. So it grows with the work,
 * and stays sane far from the measurements.
 *
 * Weights are fitted for ever narrower classes of kernel, each pulled towards the class around it,
 * so a single measurement helps and a thousand are followed closely. */
#include "cost/devices/calibration.h"

#include "cost/devices/collectives.h"
#include "cost/model/model.h"
#include "cost/model/rates.h"
#include "cost/model/step.h"
#include "support/quantile.h"

#include <math.h>

enum { FIXED, MODEL, COMPUTE, MEMORY, TERM_COUNT };
/* Only a CPU has the first: on a GPU, one family's error says little of another's. */
typedef enum class_level { EVERY_KERNEL, FAMILY_AND_WIDTH, OP_AND_DTYPE, LEVEL_COUNT } class_level;
enum { FOLDS = 5, REWEIGHTINGS = 8, SWEEPS = 100, FEWEST_TO_JUDGE = 10 };

#define FIXED_US 2.0
#define OUTLIER 0.05  /* A larger relative error counts by its size, not by its square. */
#define PULL 0.03     /* The variance of a measurement over that of a weight. */
#define STEP_PULL 0.5 /* That in a step, where neighbours and caches move a kernel's time. */
#define RANGE_TAIL 0.075
/* A step has hundreds of short kernels, which say little of long ones. One of this length has half
 * a say. */
#define SHORT_US 40.0
#define USUAL_ERROR 0.08 /* Of the model, on a few kernels. */

typedef struct kernel_class {
  gir_family_id family;
  gir_dtype dtype;
  const char *op_name;
  bool crosses_nodes;
} kernel_class;

typedef struct gir_correction {
  class_level level;
  kernel_class member;
  double weights[TERM_COUNT];
} correction;

typedef struct observation {
  kernel_class class;
  double terms[TERM_COUNT], time_us;
  double say, step_us; /* The second is its time in all its calls, or 0 if it ran alone. */
} observation;

typedef struct fitter {
  const gir_gpu *gpu;
  observation *observations;
  size_t count;
  correction *corrections; /* Wider classes come first. */
  size_t correction_count;
  const observation **members; /* Of the class being fitted. */
  double *scratch;
  bool is_of_steps;
} fitter;

static observation observe(const gir_gpu *gpu, const gir_kernel *kernel, bool tf32,
                           double model_us) {
  observation o = {{kernel->family, kernel->dtype, kernel->op_name ? kernel->op_name : ""}};
  o.class.crosses_nodes =
      kernel->family == GIR_FAMILY_COLLECTIVE && gir_crosses_nodes(gpu, &kernel->collective);
  o.terms[FIXED] = FIXED_US;
  o.terms[MODEL] = gir_gpu_is_cpu(gpu) ? 0 : model_us;
  o.terms[COMPUTE] = kernel->flops / gir_product_unit(gpu, kernel->dtype, tf32).flops_per_us;
  o.terms[MEMORY] = kernel->bytes / gir_memory_bytes_per_us(gpu);
  return o;
}

static bool is_same_class(class_level level, const kernel_class *a, const kernel_class *b) {
  if (level == EVERY_KERNEL)
    return true;
  if (a->family != b->family || a->crosses_nodes != b->crosses_nodes)
    return false;
  if (level == FAMILY_AND_WIDTH)
    return gir_width_of(a->dtype) == gir_width_of(b->dtype);
  return a->dtype == b->dtype && strcmp(a->op_name, b->op_name) == 0;
}

/* The narrowest, or NULL. */
static const correction *find_correction(const correction *corrections, size_t count,
                                         const kernel_class *class) {
  while (count-- > 0)
    if (is_same_class(corrections[count].level, &corrections[count].member, class))
      return &corrections[count];
  return NULL;
}

/* The model knows only GPUs, so a CPU starts from its roofline. */
static const double *weights_of(const correction *found, const gir_gpu *gpu) {
  static const double model[TERM_COUNT] = {[MODEL] = 1};
  static const double roofline[TERM_COUNT] = {[COMPUTE] = 1, [MEMORY] = 1};
  if (found)
    return found->weights;
  return gir_gpu_is_cpu(gpu) ? roofline : model;
}

static double time_of(const double *weights, const observation *o) {
  double time_us = 0;
  for (int i = 0; i < TERM_COUNT; i++)
    time_us += weights[i] * o->terms[i];
  return fmax(time_us, 1e-3);
}

/* Minimises w'Aw - 2b'w for w >= 0, one weight at a time. */
static void descend(double *weights, double a[TERM_COUNT][TERM_COUNT], const double *b) {
  for (int step = 0; step < SWEEPS * TERM_COUNT; step++) {
    int i = step % TERM_COUNT;
    double slope = -b[i];
    for (int j = 0; j < TERM_COUNT; j++)
      slope += a[i][j] * weights[j];
    weights[i] = fmax(weights[i] - slope / a[i][i], 0);
  }
}

/* The typical error of the wider class's weights, as far as the measurements bear it out. */
static double typical_scale(const fitter *f, size_t count, const double *wider) {
  double evidence = 0, most = 0;
  size_t kept = 0;
  for (size_t i = 0; i < count; i++)
    most = fmax(most, f->members[i]->say);
  for (size_t i = 0; i < count; i++) {
    if (f->members[i]->say < most / 2)
      continue;
    f->scratch[kept++] = f->members[i]->time_us / time_of(wider, f->members[i]);
    evidence += f->members[i]->say * f->members[i]->say;
  }
  gir_sort_doubles(f->scratch, kept);
  return pow(gir_quantile(f->scratch, kept, 0.5), evidence / (evidence + 0.5));
}

/* Scales the wider class's weights by the typical error, and then lets each weight move. */
static void fit_weights(double *weights, const fitter *f, size_t count, const double *wider) {
  double scale = typical_scale(f, count, wider);
  double prior[TERM_COUNT];
  for (int i = 0; i < TERM_COUNT; i++)
    weights[i] = prior[i] = scale * wider[i];
  double pull = (f->is_of_steps ? STEP_PULL : PULL) /
                pow(fmax(prior[MODEL] + prior[COMPUTE] + prior[MEMORY], 1e-3), 2);

  for (int round = 0; round < REWEIGHTINGS; round++) {
    double a[TERM_COUNT][TERM_COUNT] = {{0}}, b[TERM_COUNT];
    for (int i = 0; i < TERM_COUNT; i++) {
      a[i][i] = pull;
      b[i] = pull * prior[i];
    }
    for (size_t m = 0; m < count; m++) {
      const observation *o = f->members[m];
      double predicted = time_of(weights, o);
      /* Errors are relative to the larger time, so that too slow and too fast weigh alike. */
      double unit = fmax(predicted, o->time_us), error = fabs(predicted - o->time_us) / unit;
      double say = o->say * OUTLIER / fmax(error, OUTLIER) / (unit * unit);
      for (int i = 0; i < TERM_COUNT; i++) {
        b[i] += say * o->terms[i] * o->time_us;
        for (int j = 0; j < TERM_COUNT; j++)
          a[i][j] += say * o->terms[i] * o->terms[j];
      }
    }
    descend(weights, a, b);
  }
}

/* Leaves one fold of the observations out, or none for FOLDS. */
static void fit_without(fitter *f, size_t fold) {
  f->correction_count = 0;
  for (class_level level = gir_gpu_is_cpu(f->gpu) ? EVERY_KERNEL : FAMILY_AND_WIDTH;
       level < LEVEL_COUNT; level++) {
    for (size_t first = 0; first < f->count; first++) {
      const kernel_class *class = &f->observations[first].class;
      const correction *wider = find_correction(f->corrections, f->correction_count, class);
      if (first % FOLDS == fold || (wider && wider->level == level))
        continue;
      size_t members = 0;
      for (size_t i = first; i < f->count; i++)
        if (i % FOLDS != fold && is_same_class(level, class, &f->observations[i].class))
          f->members[members++] = &f->observations[i];
      correction *added = &f->corrections[f->correction_count++];
      *added = (correction){level, *class};
      fit_weights(added->weights, f, members, weights_of(wider, f->gpu));
    }
  }
}

/* Sorts into the scratch array what `figure` makes of each measured and predicted time of one
 * family, or of all for GIR_FAMILY_COUNT. */
static size_t gather(const fitter *f, gir_family_id family, const double *predicted_us,
                     double (*figure)(double measured, double predicted)) {
  size_t count = 0;
  for (size_t i = 0; i < f->count; i++)
    if (family == GIR_FAMILY_COUNT || f->observations[i].class.family == family)
      f->scratch[count++] = figure(f->observations[i].time_us, predicted_us[i]);
  gir_sort_doubles(f->scratch, count);
  return count;
}

static double error_of(double measured, double predicted) { return fabs(predicted / measured - 1); }
static double ratio_of(double measured, double predicted) { return measured / predicted; }

static double typical_error(const fitter *f, gir_family_id family, const double *predicted_us) {
  if (!f->is_of_steps)
    return gir_quantile(f->scratch, gather(f, family, predicted_us, error_of), 0.5);
  double error_us = 0, sum_us = 0;
  for (const observation *o = f->observations; o < f->observations + f->count; o++) {
    if (family != GIR_FAMILY_COUNT && o->class.family != family)
      continue;
    error_us += o->step_us * error_of(o->time_us, predicted_us[o - f->observations]);
    sum_us += o->step_us;
  }
  return sum_us > 0 ? error_us / sum_us : 0;
}

static gir_calibration_score score(const fitter *f, gir_family_id family, const double *before_us,
                                   const double *after_us) {
  gir_calibration_score s = {gather(f, family, before_us, error_of)};
  if (s.samples == 0)
    return s;
  s.before = typical_error(f, family, before_us);
  s.after = typical_error(f, family, after_us);
  gather(f, family, after_us, ratio_of);
  s.range = (gir_error_range){fmin(gir_quantile(f->scratch, s.samples, RANGE_TAIL), 1),
                              fmax(gir_quantile(f->scratch, s.samples, 1 - RANGE_TAIL), 1)};
  return s;
}

/* Puts the model's times back into `after_us` if enough measurements show them to be better. */
static gir_calibration_score judge(const fitter *f, gir_family_id family, const double *before_us,
                                   double *after_us) {
  gir_calibration_score s = score(f, family, before_us, after_us);
  bool is_clear = s.samples >= FEWEST_TO_JUDGE || (f->is_of_steps && s.before < USUAL_ERROR);
  if (gir_gpu_is_cpu(f->gpu) || !is_clear || s.after < s.before)
    return s;
  for (size_t i = 0; i < f->count; i++)
    if (f->observations[i].class.family == family)
      after_us[i] = before_us[i];
  s = score(f, family, before_us, after_us);
  s.keeps_model = true;
  return s;
}

/* The kernels of one step follow each other, and share a clock. False if memory is short. */
static bool predict_measured(double *out, gir_arena *arena, const gir_gpu *gpu,
                             gir_timed_kernels measured) {
  gir_kernel *kernels = GIR_ARENA_NEW(arena, gir_kernel, measured.count);
  gir_prediction *predictions = GIR_ARENA_NEW(arena, gir_prediction, measured.count);
  double *counts = GIR_ARENA_NEW(arena, double, measured.count);
  if (!kernels || !predictions || !counts)
    return false;
  gir_time_model model;
  gir_time_model_init(&model, gpu, (gir_time_settings){0});
  for (size_t first = 0, end = 0; first < measured.count; first = end) {
    const gir_timed_kernel *all = measured.items;
    for (; end < measured.count && all[end].count > 0 && all[end].step == all[first].step; end++) {
      kernels[end] = all[end].kernel;
      counts[end] = (double)all[end].count;
    }
    if (end > first)
      gir_predict_busy_times(predictions + first, &model, kernels + first, counts + first,
                             end - first);
    else
      predictions[end++] = gir_predict_kernel(&model, &all[first].kernel);
  }
  for (size_t i = 0; i < measured.count; i++)
    out[i] = predictions[i].time_us;
  return true;
}

const gir_calibration *gir_calibration_fit(gir_arena *arena, const gir_gpu *gpu,
                                           gir_timed_kernels measured) {
  size_t count = measured.count;
  fitter f = {gpu,
              GIR_ARENA_NEW(arena, observation, count),
              count,
              GIR_ARENA_NEW(arena, correction, 2 * count + 1),
              .members = GIR_ARENA_NEW(arena, const observation *, count),
              .scratch = GIR_ARENA_NEW(arena, double, count)};
  double *before_us = GIR_ARENA_NEW(arena, double, count);
  double *after_us = GIR_ARENA_NEW(arena, double, count);
  gir_calibration *fitted = GIR_ARENA_NEW(arena, gir_calibration, 1);
  if (!f.observations || !f.corrections || !f.members || !f.scratch || !before_us || !after_us ||
      !fitted || !predict_measured(before_us, arena, gpu, measured))
    return NULL;

  for (size_t i = 0; i < count; i++) {
    const gir_timed_kernel *timed = &measured.items[i];
    observation *o = &f.observations[i];
    *o = observe(gpu, &timed->kernel, timed->kernel.allows_tf32, before_us[i]);
    o->time_us = timed->time_us;
    o->step_us = timed->time_us * (double)timed->count;
    o->say = timed->count > 0 ? o->time_us / (o->time_us + SHORT_US) : 1;
    f.is_of_steps |= timed->count > 0;
    before_us[i] = time_of(weights_of(NULL, gpu), o);
  }
  for (size_t fold = 0; fold < FOLDS; fold++) {
    fit_without(&f, fold);
    for (size_t i = fold; i < count; i += FOLDS) {
      const observation *o = &f.observations[i];
      const correction *found = find_correction(f.corrections, f.correction_count, &o->class);
      after_us[i] = time_of(weights_of(found, gpu), o);
    }
  }
  fit_without(&f, FOLDS);
  *fitted = (gir_calibration){f.corrections, f.correction_count, .is_of_steps = f.is_of_steps};
  for (gir_family_id family = 0; family < GIR_FAMILY_COUNT; family++)
    fitted->by_family[family] = judge(&f, family, before_us, after_us);
  fitted->overall = score(&f, GIR_FAMILY_COUNT, before_us, after_us);
  return fitted;
}

gir_prediction gir_calibrated(const gir_gpu *gpu, const gir_kernel *kernel, bool tf32,
                              gir_prediction model) {
  static const gir_calibration none;
  const gir_calibration *c = gpu->calibration ? gpu->calibration : &none;
  if ((c == &none && !gir_gpu_is_cpu(gpu)) || model.time_us == 0)
    return model;
  observation o = observe(gpu, kernel, tf32, model.time_us);
  const correction *found = find_correction(c->corrections, c->correction_count, &o.class);
  const gir_calibration_score *validated = &c->by_family[kernel->family];
  const double *weights = weights_of(validated->keeps_model ? NULL : found, gpu);
  gir_prediction result = model;
  if (gir_gpu_is_cpu(gpu) && model.bound != GIR_BOUND_LINK) {
    bool computes = weights[COMPUTE] * o.terms[COMPUTE] > weights[MEMORY] * o.terms[MEMORY];
    result = (gir_prediction){.bound = computes ? GIR_BOUND_COMPUTE : GIR_BOUND_MEMORY,
                              .range = {0.3, 3}};
  }
  result.time_us = time_of(weights, &o);
  if (found && found->level > EVERY_KERNEL && validated->samples >= FEWEST_TO_JUDGE)
    result.range = validated->range;
  return result;
}
