#include "cost/model/model.h"

#include "cost/devices/calibration.h"
#include "cost/model/rates.h"

#include <math.h>

/* A judgement: there is nothing to validate it on but whole models. */
#define UNMEASURED_DOUBT 1.15

const char *gir_bound_name(gir_bound bound) {
  static const char *const names[GIR_BOUND_COUNT] = {"none", "compute", "memory",
                                                     "link", "latency", "launch"};
  return names[bound];
}

static gir_fitted_row constants_for(const gir_gpu *gpu, gir_family_id id) {
  const gir_family *family = gir_families[id];
  gir_fitted_row row = gir_fitted_for(family->fitted, family->specs, family->constant_count, gpu);
  for (size_t i = 0; i < gpu->constant_count; i++)
    if (gpu->constants[i].family == id)
      row.values[gpu->constants[i].index] = gpu->constants[i].value;
  return row;
}

void gir_time_model_init(gir_time_model *out, const gir_gpu *gpu, gir_time_settings settings) {
  out->gpu = gpu;
  out->settings = settings;
  for (gir_family_id id = 0; id < GIR_FAMILY_COUNT; id++)
    out->fitted[id] = constants_for(gpu, id);
}

bool gir_kernel_may_use_tf32(gir_time_settings settings, const gir_kernel *kernel) {
  return settings.tf32 || kernel->allows_tf32 ||
         (settings.conv_tf32 && kernel->family == GIR_FAMILY_CONV);
}

static gir_prediction predict(const gir_gpu *gpu, gir_family_id formula,
                              const gir_fitted_row *fitted, gir_time_settings settings,
                              const gir_kernel *kernel) {
  bool tf32 = gir_kernel_may_use_tf32(settings, kernel);
  gir_machine machine = {gpu, fitted->values, tf32};
  gir_prediction prediction = gir_families[formula]->predict(kernel, &machine);
  if (settings.launch == GIR_LAUNCH_GRAPH)
    prediction.first_us = prediction.lead_us = prediction.trail_us = 0;
  bool is_long = prediction.first_us + prediction.lead_us + prediction.time_us >= GIR_LONG_US;
  gir_error_range range = fitted->ranges[gir_width_of(kernel->dtype)][is_long];
  gir_error_range own = prediction.range;
  double doubt = kernel->is_unlike_measurements ? UNMEASURED_DOUBT : 1;
  prediction.range = (gir_error_range){range.low / doubt, range.high * doubt};
  /* A formula states a range of its own only where validation does not reach. */
  if (own.high > 0)
    prediction.range = own;
  return gir_calibrated(gpu, kernel, tf32, prediction);
}

gir_prediction gir_predict_kernel_on(const gir_time_model *model, const gir_gpu *gpu,
                                     const gir_kernel *kernel) {
  gir_family_id formula =
      gir_formula_of(kernel, gpu, gir_kernel_may_use_tf32(model->settings, kernel));
  return predict(gpu, formula, &model->fitted[formula], model->settings, kernel);
}

gir_prediction gir_predict_kernel(const gir_time_model *model, const gir_kernel *kernel) {
  return gir_predict_kernel_on(model, model->gpu, kernel);
}

gir_prediction gir_predict_lone_kernel(const gir_gpu *gpu, const gir_kernel *kernel) {
  gir_family_id formula = gir_formula_of(kernel, gpu, kernel->allows_tf32);
  gir_fitted_row fitted = constants_for(gpu, formula);
  return predict(gpu, formula, &fitted, (gir_time_settings){0}, kernel);
}
