/* The small modules that parts are made of, each as the kernels that transformers runs for it. A
 * name is relative to the current module, and the family may have another for it. */
#ifndef GIR_FORMATS_CONFIG_MODULES_H
#define GIR_FORMATS_CONFIG_MODULES_H

#include "formats/config/settings.h"
#include "ops/formula.h"

/* Makes the ops that follow belong to a submodule, and gives the scope to go back to. A NULL or
 * empty name stays in the same module. */
const char *gir_enter_module(gir_tower *t, const char *name);
/* Goes to any scope; "" is the whole model's. */
void gir_leave_module(gir_tower *t, const char *scope);

/* Cast to f32 and back to the model's dtype. Leaving the module ends the stretch in f32 too. */
gir_value gir_enter_f32(gir_tower *t, gir_value x);
gir_value gir_leave_f32(gir_tower *t, gir_value x);

/* In the model's dtype. */
gir_value gir_module_param(gir_tower *t, const char *name, gir_dims shape);
gir_value gir_module_weight(gir_tower *t, const char *name, gir_role role, gir_dtype dtype,
                            gir_dims shape);
/* Marks a param as one that requires no gradient. Gives it. */
gir_value gir_freeze_param(gir_tower *t, gir_value param);
gir_value gir_module_input(gir_tower *t, const char *name, gir_dtype dtype, gir_dims shape);
void gir_module_output(gir_tower *t, const char *name, gir_value value);

gir_dim gir_last_dim(const gir_tower *t, gir_value x);
/* The elements from `start` up to `end` on the last axis. */
gir_value gir_slice_last_axis(gir_tower *t, gir_value x, gir_dim start, gir_dim end);
/* Cuts the last axis into equal parts. */
void gir_split_last_axis(gir_value *parts, gir_tower *t, gir_value x, int64_t count);

/* x times the transpose of the weight. The bias may be GIR_NO_VALUE. */
gir_value gir_apply_linear(gir_tower *t, gir_value x, gir_value weight, gir_value bias);
gir_value gir_linear(gir_tower *t, const char *name, gir_value x, int64_t outputs, bool has_bias);
/* A linear layer whose weight is [in, out] under the setting stores_transposed. Under
 * wraps_linears it is a submodule, whose input and result use_clipped_linears bounds. */
gir_value gir_projection(gir_tower *t, const char *name, gir_value x, int64_t outputs,
                         bool has_bias);
typedef struct gir_convolution {
  int64_t outputs;
  gir_dims kernel, strides;
  int64_t padding, groups; /* The padding is of every side. No groups are one. */
  bool has_bias;
} gir_convolution;

gir_value gir_convolve(gir_tower *t, const char *name, gir_value x, gir_convolution form);
/* Rows of a new table. */
gir_value gir_embedding(gir_tower *t, const char *name, gir_value ids, int64_t rows, gir_dim width);

typedef enum gir_norm_kind {
  GIR_LAYER_NORM,         /* "layer": one kernel. */
  GIR_SPELLED_LAYER_NORM, /* "spelled_layer": in f32, without a bias. */
  GIR_RMS_NORM,           /* "rms": narrows the result, and then scales it. */
  GIR_WIDE_RMS_NORM,      /* "wide_rms": scales it in f32. */
  GIR_OFFSET_RMS_NORM,    /* "offset_rms": scales it by 1 + weight, in f32. */
  GIR_UNCAST_RMS_NORM,    /* "uncast_rms": as "rms", with no wide copy of x in the product. */
  GIR_CAST_RMS_NORM       /* "cast_rms": scales it by a copy of the weight in f32. */
} gir_norm_kind;

typedef struct gir_norm_form {
  gir_norm_kind kind;
  double eps;
  bool lacks_weights, lacks_bias;
  int64_t groups; /* Unless 0, a spelled norm is of each of so many parts of the axis. */
} gir_norm_form;

/* By the settings norm, norm_eps, lacks_norm_weights and lacks_norm_bias. */
gir_norm_form gir_usual_norm(gir_tower *t);
/* The same, unless the settings qk_norm_kind and qk_norm_eps say otherwise. */
gir_norm_form gir_norm_of_heads(gir_tower *t);
/* Over the last axis. Each gives x if the name is NULL. */
gir_value gir_norm_as(gir_tower *t, const char *name, gir_value x, gir_norm_form form);
gir_value gir_norm(gir_tower *t, const char *name, gir_value x);
gir_value gir_plain_norm(gir_tower *t, const char *name, gir_value x); /* Without weights. */
/* The steps of a spelled norm between its casts and before its weights. */
gir_value gir_normalize(gir_builder *b, gir_value x, gir_norm_form form);

/* These three name a setting. The first two give x if it is null. */
gir_value gir_dropout(gir_tower *t, gir_value x, const char *probability);
gir_value gir_scale_by(gir_tower *t, gir_value x, const char *factor);
gir_value gir_activation(gir_tower *t, gir_value x, const char *function);

#endif
