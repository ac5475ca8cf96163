#include "formats/config/modules.h"

#include "ops/language_model.h"

static const char *renamed(const gir_tower *t, const char *name) {
  const void *key = gir_intern_find(&t->module_names, name, strlen(name));
  return key ? t->renamed_modules.items[gir_intern_id(key)] : name;
}

/* Interned, or NULL after an error. */
static const char *path_to(gir_tower *t, const char *name) {
  gir_buffer *path = &t->model->scratch;
  name = name ? renamed(t, name) : "";
  path->size = 0;
  gir_buffer_string(path, t->b->tags->scope);
  gir_buffer_string(path, path->size && *name ? "." : "");
  gir_buffer_string(path, name);
  const char *interned = gir_name(t->b->context, (gir_text){gir_buffer_c_string(path), path->size});
  return gir_builder_check_memory(t->b, interned && !path->failed) ? interned : NULL;
}

const char *gir_enter_module(gir_tower *t, const char *name) {
  const char *outer = t->b->tags->scope, *inner = path_to(t, name);
  if (inner)
    gir_builder_use_tags(t->b, (gir_tags){inner, t->b->tags->origin});
  return outer;
}

void gir_leave_module(gir_tower *t, const char *scope) {
  gir_builder_set_tags(t->b, scope, GIR_PHASE_FORWARD, NULL);
}

gir_value gir_enter_f32(gir_tower *t, gir_value x) {
  /* An f32 model has no casts to show where this begins and ends. */
  gir_builder_stay_in_f32(t->b, t->model->dtype == GIR_F32);
  return gir_cast(t->b, x, GIR_F32);
}

gir_value gir_leave_f32(gir_tower *t, gir_value x) {
  gir_builder_stay_in_f32(t->b, false);
  return gir_cast(t->b, x, t->model->dtype);
}

gir_value gir_module_weight(gir_tower *t, const char *name, gir_role role, gir_dtype dtype,
                            gir_dims shape) {
  const char *path = path_to(t, name);
  return path ? gir_build_input(t->b, path, gir_build_type(t->b, dtype, shape), role, NULL)
              : GIR_NO_VALUE;
}

gir_value gir_module_param(gir_tower *t, const char *name, gir_dims shape) {
  return gir_module_weight(t, name, GIR_ROLE_PARAM, t->model->dtype, shape);
}

gir_value gir_freeze_param(gir_tower *t, gir_value param) {
  if (t->b->status != GIR_OK)
    return param;
  const char *others = gir_graph_metadata(t->b->graph, GIR_META_FROZEN);
  gir_model_note(t->model, GIR_META_FROZEN, "%s%s%s", others ? others : "", others ? "\n" : "",
                 gir_value_name(t->b->graph, param));
  return param;
}

gir_value gir_module_input(gir_tower *t, const char *name, gir_dtype dtype, gir_dims shape) {
  const char *interned = gir_name(t->b->context, gir_text_of(name));
  if (!gir_builder_check_memory(t->b, interned != NULL))
    return GIR_NO_VALUE;
  return gir_build_input(t->b, interned, gir_build_type(t->b, dtype, shape), GIR_ROLE_INPUT, NULL);
}

void gir_module_output(gir_tower *t, const char *name, gir_value value) {
  const char *interned = gir_name(t->b->context, gir_text_of(name));
  if (gir_builder_check_memory(t->b, interned != NULL))
    gir_build_output(t->b, interned, value, GIR_NO_VALUE);
}

gir_dim gir_last_dim(const gir_tower *t, gir_value x) {
  const gir_type *type = gir_builder_type_of(t->b, x);
  return type->dims[type->rank ? type->rank - 1 : 0];
}

gir_value gir_slice_last_axis(gir_tower *t, gir_value x, gir_dim start, gir_dim end) {
  return gir_slice_axis(t->b, x, -1, (gir_range){start, end, 1});
}

void gir_split_last_axis(gir_value *parts, gir_tower *t, gir_value x, int64_t count) {
  int64_t width = gir_last_dim(t, x) / count;
  for (int64_t i = 0; i < count; i++)
    parts[i] = gir_slice_last_axis(t, x, i * width, (i + 1) * width);
}

static gir_value multiply(gir_builder *b, gir_value x, gir_value matrix, gir_value bias) {
  const gir_value operands[] = {x, matrix, bias};
  return gir_emit(b, &gir_op_matmul, (gir_values){operands, bias == GIR_NO_VALUE ? 2 : 3},
                  GIR_NO_ATTRS);
}

gir_value gir_apply_linear(gir_tower *t, gir_value x, gir_value weight, gir_value bias) {
  return multiply(t->b, x, gir_swap_axes(t->b, weight, 0, 1), bias);
}

static gir_value linear(gir_tower *t, const char *name, gir_value x, int64_t outputs, bool has_bias,
                        bool is_transposed) {
  const char *outer = gir_enter_module(t, name);
  gir_dim inputs = gir_last_dim(t, x);
  gir_value weight = gir_module_param(
      t, "weight", is_transposed ? GIR_DIMS(inputs, outputs) : GIR_DIMS(outputs, inputs));
  gir_value bias = has_bias ? gir_module_param(t, "bias", GIR_DIMS(outputs)) : GIR_NO_VALUE;
  x = is_transposed ? multiply(t->b, x, weight, bias) : gir_apply_linear(t, x, weight, bias);
  gir_leave_module(t, outer);
  return x;
}

gir_value gir_linear(gir_tower *t, const char *name, gir_value x, int64_t outputs, bool has_bias) {
  return linear(t, name, x, outputs, has_bias, false);
}

static gir_value bound(gir_tower *t, const char *name) {
  return gir_module_weight(t, name, GIR_ROLE_BUFFER, t->model->dtype, (gir_dims){0});
}

static gir_value clip(gir_tower *t, gir_value x, const char *least, const char *most) {
  if (!gir_flag(t, "use_clipped_linears"))
    return x;
  x = gir_binary(t->b, &gir_op_max, x, bound(t, least));
  return gir_binary(t->b, &gir_op_min, x, bound(t, most));
}

static gir_value wrapped_linear(gir_tower *t, const char *name, gir_value x, int64_t outputs) {
  const char *outer = gir_enter_module(t, name);
  x = gir_linear(t, "linear", clip(t, x, "input_min", "input_max"), outputs, false);
  x = clip(t, x, "output_min", "output_max");
  gir_leave_module(t, outer);
  return x;
}

gir_value gir_projection(gir_tower *t, const char *name, gir_value x, int64_t outputs,
                         bool has_bias) {
  if (gir_flag(t, "wraps_linears"))
    return wrapped_linear(t, name, x, outputs);
  return linear(t, name, x, outputs, has_bias, gir_flag(t, "stores_transposed"));
}

gir_value gir_convolve(gir_tower *t, const char *name, gir_value x, gir_convolution form) {
  gir_builder *b = t->b;
  int64_t groups = gir_max_i64(form.groups, 1);
  gir_shape shape = {2, {form.outputs, gir_builder_type_of(b, x)->dims[1] / groups}};
  gir_dim pads[2 * GIR_MAX_RANK];
  for (size_t i = 0; i < form.kernel.count; i++) {
    shape.dims[shape.rank++] = form.kernel.items[i];
    pads[2 * i] = pads[2 * i + 1] = form.padding;
  }
  const char *outer = gir_enter_module(t, name);
  gir_value operands[] = {x, gir_module_param(t, "weight", gir_shape_dims(&shape)), GIR_NO_VALUE};
  if (form.has_bias)
    operands[2] = gir_module_param(t, "bias", GIR_DIMS(form.outputs));
  x = gir_emit(b, &gir_op_conv, (gir_values){operands, 2 + (size_t)form.has_bias},
               GIR_ATTRS(gir_attr_dims("strides", form.strides), gir_attr_dim("groups", groups),
                         gir_attr_dims("pads", (gir_dims){pads, 2 * form.kernel.count})));
  gir_leave_module(t, outer);
  return x;
}

gir_value gir_embedding(gir_tower *t, const char *name, gir_value ids, int64_t rows,
                        gir_dim width) {
  const char *outer = gir_enter_module(t, name);
  gir_value table = gir_module_param(t, "weight", GIR_DIMS(rows, width));
  gir_value found = gir_binary(t->b, &gir_op_gather, table, ids);
  gir_leave_module(t, outer);
  return found;
}

gir_value gir_dropout(gir_tower *t, gir_value x, const char *probability) {
  double p = gir_probability(t, probability);
  if (p == 0)
    return x;
  return gir_emit(t->b, &gir_op_dropout, GIR_VALUES(x), GIR_ATTRS(gir_attr_float("p", p)));
}

gir_value gir_scale_by(gir_tower *t, gir_value x, const char *factor) {
  return gir_json_is_null(gir_setting(t, factor)) ? x : gir_times(t->b, x, gir_factor(t, factor));
}
