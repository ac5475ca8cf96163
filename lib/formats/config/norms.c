/* Norms over the last axis. transformers spells all but LayerNorm out, in f32. */
#include "formats/config/modules.h"

#include "ops/promotion.h"
#include "ops/shaping.h"

static gir_norm_form read_form(gir_tower *t, const char *kind_setting, const char *eps_setting) {
  static const char *const names[] = {"layer",      "spelled_layer", "rms",     "wide_rms",
                                      "offset_rms", "uncast_rms",    "cast_rms"};
  const char *name = gir_word(t, kind_setting);
  gir_norm_form form = {GIR_LAYER_NORM, gir_number(t, eps_setting),
                        gir_flag(t, "lacks_norm_weights"), gir_flag(t, "lacks_norm_bias")};
  for (size_t kind = 0; kind < GIR_COUNT_OF(names); kind++)
    if (strcmp(name, names[kind]) == 0)
      form.kind = (gir_norm_kind)kind;
  return form;
}

gir_norm_form gir_usual_norm(gir_tower *t) { return read_form(t, "norm", "norm_eps"); }

gir_norm_form gir_norm_of_heads(gir_tower *t) {
  return *gir_word(t, "qk_norm_kind") ? read_form(t, "qk_norm_kind", "qk_norm_eps")
                                      : gir_usual_norm(t);
}

static gir_value vector(gir_tower *t, const char *name, gir_value x) {
  return gir_module_param(t, name, GIR_DIMS(gir_last_dim(t, x)));
}

static gir_value layer_norm(gir_tower *t, gir_value x, gir_norm_form form) {
  gir_value operands[3] = {x};
  size_t count = 1;
  if (!form.lacks_weights)
    operands[count++] = vector(t, "weight", x);
  if (!form.lacks_weights && !form.lacks_bias)
    operands[count++] = vector(t, "bias", x);
  return gir_emit(t->b, &gir_op_layer_norm, (gir_values){operands, count},
                  GIR_ATTRS(gir_attr_float("eps", form.eps)));
}

static gir_value mean_of(gir_builder *b, gir_value x) {
  return gir_reduce(b, &gir_op_reduce_mean, x, GIR_DIMS(-1), true);
}

static gir_value normalize(gir_builder *b, gir_value x, gir_value narrow, gir_norm_form form) {
  bool centers = form.kind == GIR_SPELLED_LAYER_NORM;
  gir_value mean = centers ? mean_of(b, x) : GIR_NO_VALUE;
  gir_value variance =
      mean_of(b, gir_with_number(b, &gir_op_pow, centers ? gir_sub(b, x, mean) : x, 2));
  x = centers ? gir_sub(b, x, mean) : x;
  gir_value factor = gir_unary(b, &gir_op_rsqrt, gir_plus(b, variance, form.eps));
  return gir_emit_promoted(b, &gir_op_mul,
                           GIR_VALUES(form.kind == GIR_UNCAST_RMS_NORM ? narrow : x, factor),
                           GIR_NO_ATTRS);
}

gir_value gir_normalize(gir_builder *b, gir_value x, gir_norm_form form) {
  return normalize(b, x, x, form);
}

static gir_value normalize_groups(gir_tower *t, gir_value x, gir_norm_form form) {
  const gir_type *type = gir_builder_type_of(t->b, x);
  if (t->b->status != GIR_OK)
    return GIR_NO_VALUE;
  x = gir_reshape_axes(t->b, x, type->rank - 1U, 1, GIR_DIMS(form.groups, -1));
  return gir_reshape(t->b, gir_normalize(t->b, x, form), gir_type_dims(type));
}

static gir_value spelled_norm(gir_tower *t, gir_value x, gir_norm_form form) {
  gir_builder *b = t->b;
  gir_value weight = form.lacks_weights ? GIR_NO_VALUE : vector(t, "weight", x);
  gir_value wide = gir_enter_f32(t, x);
  x = form.groups ? normalize_groups(t, wide, form) : normalize(b, wide, x, form);
  if (form.lacks_weights)
    return gir_leave_f32(t, x);
  if (form.kind == GIR_RMS_NORM || form.kind == GIR_UNCAST_RMS_NORM)
    return gir_mul(b, weight, gir_leave_f32(t, x));
  if (form.kind == GIR_WIDE_RMS_NORM)
    return gir_leave_f32(t, gir_emit_promoted(b, &gir_op_mul, GIR_VALUES(weight, x), GIR_NO_ATTRS));
  weight = gir_cast(b, weight, GIR_F32);
  weight = form.kind == GIR_OFFSET_RMS_NORM ? gir_plus(b, weight, 1) : weight;
  return gir_leave_f32(t, gir_mul(b, x, weight));
}

gir_value gir_norm_as(gir_tower *t, const char *name, gir_value x, gir_norm_form form) {
  if (!name)
    return x;
  const char *outer = gir_enter_module(t, name);
  x = (form.kind == GIR_LAYER_NORM ? layer_norm : spelled_norm)(t, x, form);
  gir_leave_module(t, outer);
  return x;
}

gir_value gir_norm(gir_tower *t, const char *name, gir_value x) {
  return name ? gir_norm_as(t, name, x, gir_usual_norm(t)) : x;
}

gir_value gir_plain_norm(gir_tower *t, const char *name, gir_value x) {
  gir_norm_form form = gir_usual_norm(t);
  form.lacks_weights = true;
  return gir_norm_as(t, name, x, form);
}
