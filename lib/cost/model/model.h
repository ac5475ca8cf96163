/* Predicting how long a kernel takes on a GPU. docs/reference/prediction.md explains the model. */
#ifndef GIR_COST_MODEL_MODEL_H
#define GIR_COST_MODEL_MODEL_H

#include "analysis/work.h"
#include "cost/model/family.h"
#include "cost/model/settings.h"

typedef struct gir_time_model {
  const gir_gpu *gpu;
  gir_time_settings settings;
  gir_fitted_row fitted[GIR_FAMILY_COUNT];
} gir_time_model;

/* The GPU must outlive the model, which owns nothing. */
void gir_time_model_init(gir_time_model *out, const gir_gpu *gpu, gir_time_settings settings);

/* The op must launch a kernel. */
gir_kernel gir_describe_kernel(const gir_layout *layout, const gir_op *op, const gir_work *work);
gir_prediction gir_predict_kernel(const gir_time_model *model, const gir_kernel *kernel);
/* With the model's constants, on its GPU in another state, such as at a lower clock. */
gir_prediction gir_predict_kernel_on(const gir_time_model *model, const gir_gpu *gpu,
                                     const gir_kernel *kernel);
/* The same under the default settings, for those who have no model at hand. */
gir_prediction gir_predict_lone_kernel(const gir_gpu *gpu, const gir_kernel *kernel);

bool gir_kernel_may_use_tf32(gir_time_settings settings, const gir_kernel *kernel);

#endif
