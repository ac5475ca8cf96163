#include "formats/config/parts/mixing.h"

#include "ops/shaping.h"

/* transformers keeps as many tokens as there are taps, though one fewer would do, unless it is
 * dilated. */
gir_value gir_causal_conv1d(gir_tower *t, const char *name, gir_value x, gir_conv_form form) {
  const char *outer = gir_enter_module(t, name);
  gir_dim channels = gir_last_dim(t, x);
  bool has_silu = form.activation && (gir_word_is(t, form.activation, "silu") ||
                                      gir_word_is(t, form.activation, "swish"));
  gir_dim slots = form.dilation ? (form.taps - 1) * form.dilation : form.taps;
  gir_value operands[4] = {
      gir_zeros(t->b, gir_builder_type_of(t->b, x)->dtype, GIR_DIMS(t->batch, slots, channels)), x};
  size_t count = 2;
  operands[count++] = gir_module_param(t, "weight", GIR_DIMS(channels, 1, form.taps));
  if (form.has_bias)
    operands[count++] = gir_module_param(t, "bias", GIR_DIMS(channels));
  x = gir_emit(t->b, &gir_op_causal_conv, (gir_values){operands, count},
               GIR_ATTRS(gir_attr_dim("dilation", gir_max_i64(form.dilation, 1)),
                         gir_attr_bool("silu", has_silu)));
  if (form.activation && !has_silu)
    x = gir_activation(t, x, form.activation);
  gir_leave_module(t, outer);
  return x;
}

gir_value gir_initial_state(gir_tower *t, int64_t heads, int64_t key_width, int64_t value_width) {
  return gir_zeros(t->b, GIR_F32, GIR_DIMS(t->batch, heads, key_width, value_width));
}

gir_value gir_decay_rates(gir_tower *t, gir_dims shape) {
  gir_value logs = gir_cast(t->b, gir_module_param(t, "A_log", shape), GIR_F32);
  return gir_unary(t->b, &gir_op_neg, gir_unary(t->b, &gir_op_exp, logs));
}

gir_value gir_open_heads(gir_tower *t, gir_value x, int64_t heads) {
  return gir_reshape(t->b, x, GIR_DIMS(t->batch, t->seq, heads, gir_last_dim(t, x) / heads));
}

gir_value gir_close_heads(gir_tower *t, gir_value x) {
  return gir_reshape(t->b, x, GIR_DIMS(t->batch, t->seq, -1));
}

void gir_split_widths(gir_value *parts, gir_tower *t, gir_value x, gir_dims widths) {
  gir_dim start = 0;
  for (size_t i = 0; i < widths.count; start += widths.items[i++])
    parts[i] = gir_slice_last_axis(t, x, start, start + widths.items[i]);
}

int64_t gir_width_of_heads(gir_tower *t, int64_t heads, int64_t width) {
  if (heads * width <= INT32_MAX)
    return heads * width;
  gir_config_fail(t->model, "%" PRId64 " heads of %" PRId64 " are wider than the limit of 2^31 - 1",
                  heads, width);
  return 1;
}

void gir_check_groups(gir_tower *t, const char *heads, const char *groups) {
  int64_t head_count = gir_size(t, heads), group_count = gir_size(t, groups);
  if (head_count % group_count != 0)
    gir_config_fail(t->model, "'%s' is %" PRId64 ", which is no multiple of '%s', %" PRId64,
                    gir_setting(t, heads)->key, head_count, gir_setting(t, groups)->key,
                    group_count);
}

static gir_value short_conv(gir_tower *t, gir_value x) {
  enum { IN_GATE, OUT_GATE, X, COUNT };
  gir_conv_form form = {gir_size(t, "conv_L_cache"), gir_flag(t, "conv_bias")};
  gir_value parts[COUNT];
  gir_split_last_axis(parts, t, gir_linear(t, "in_proj", x, COUNT * t->width, form.has_bias),
                      COUNT);
  x = gir_causal_conv1d(t, "conv", gir_mul(t->b, parts[IN_GATE], parts[X]), form);
  return gir_linear(t, "out_proj", gir_mul(t->b, parts[OUT_GATE], x), t->width, form.has_bias);
}

const gir_part gir_part_short_conv = {short_conv};
