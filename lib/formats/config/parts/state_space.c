/* The mixers of Mamba and Mamba 2. Both read these settings:
 *
 *   mamba_d_state, mamba_d_conv, mamba_conv_bias, mamba_hidden_act
 *   mamba_d_ssm          the inner width or, if that is off, mamba_expand times the tower's
 *   mamba_proj_bias, mamba_out_bias
 *
 * Mamba also reads mamba_dt_rank and mamba_inner_norms. Mamba 2 reads:
 *
 *   mamba_n_heads, mamba_d_head, mamba_n_groups, mamba_chunk_size, time_step_limit
 *   mamba_rms_norm, mamba_norm_before_gate
 *   ssm_multipliers      scale z, x, B, C and dt */
#include "formats/config/parts/mixing.h"

#include "ops/mixer.h"

#include <math.h>

static int64_t inner_width(gir_tower *t) {
  if (gir_count(t, "mamba_d_ssm"))
    return gir_size(t, "mamba_d_ssm");
  double width = floor(gir_number(t, "mamba_expand") * (double)t->width);
  if (width >= 1 && width <= INT32_MAX)
    return (int64_t)width;
  gir_config_fail(t->model, "'%s' gives an inner width of %g", gir_setting(t, "mamba_expand")->key,
                  width);
  return 1;
}

static int64_t size_unless_auto(gir_tower *t, const char *name, int64_t automatic) {
  const gir_json *value = gir_setting(t, name);
  bool is_auto = value->kind == GIR_JSON_STRING && strcmp(value->text, "auto") == 0;
  return is_auto || gir_json_is_null(value) ? automatic : gir_size(t, name);
}

static gir_value convolve(gir_tower *t, gir_value x) {
  gir_conv_form form = {gir_size(t, "mamba_d_conv"), gir_flag(t, "mamba_conv_bias"),
                        "mamba_hidden_act"};
  return gir_causal_conv1d(t, "conv1d", x, form);
}

static gir_value project_out(gir_tower *t, gir_value x) {
  return gir_linear(t, "out_proj", x, t->width, gir_flag(t, "mamba_out_bias"));
}

/* Each channel is a head of its own, and all share B and C. */
static gir_value mamba(gir_tower *t, gir_value x) {
  enum { DT, B, C, COUNT, WIDTH_PER_RANK = 16 };
  static const char *const norms[COUNT] = {"dt_layernorm", "b_layernorm", "c_layernorm"};
  int64_t width = inner_width(t), state = gir_size(t, "mamba_d_state");
  int64_t rank = size_unless_auto(t, "mamba_dt_rank", gir_ceil_div(t->width, WIDTH_PER_RANK));
  gir_value halves[2], parts[COUNT];
  x = gir_linear(t, "in_proj", x, 2 * width, gir_flag(t, "mamba_proj_bias"));
  gir_split_last_axis(halves, t, x, 2);
  x = convolve(t, halves[0]);
  gir_split_widths(parts, t, gir_linear(t, "x_proj", x, rank + 2 * state, false),
                   GIR_DIMS(rank, state, state));
  for (size_t i = 0; gir_flag(t, "mamba_inner_norms") && i < COUNT; i++)
    parts[i] = gir_norm(t, norms[i], parts[i]);

  gir_value in[GIR_MAX_MIXER_OPERANDS];
  in[GIR_SCAN_DT] = gir_linear(t, "dt_proj", parts[DT], width, false);
  in[GIR_SCAN_DT_BIAS] = gir_module_param(t, "dt_proj.bias", GIR_DIMS(width));
  in[GIR_SCAN_A] = gir_decay_rates(t, GIR_DIMS(width, state));
  in[GIR_SCAN_D] = gir_module_param(t, "D", GIR_DIMS(width));
  in[GIR_SCAN_B] = gir_open_heads(t, parts[B], 1);
  in[GIR_SCAN_C] = gir_open_heads(t, parts[C], 1);
  in[GIR_SCAN_GATE] = gir_open_heads(t, halves[1], width);
  in[GIR_MIXER_X] = gir_open_heads(t, x, width);
  in[GIR_MIXER_STATE] = gir_initial_state(t, width, state, 1);
  x = gir_emit(t->b, &gir_op_selective_scan, (gir_values){in, GIR_COUNT_OF(in)}, GIR_NO_ATTRS);
  return project_out(t, gir_close_heads(t, x));
}

const gir_part gir_part_mamba = {mamba};

/* transformers writes infinity bare, or as {"__float__": "Infinity"}. */
static double step_limit(gir_tower *t, size_t end, double absent) {
  const gir_json *limits =
      gir_config_group(t->model, gir_setting(t, "time_step_limit"), GIR_JSON_BEGIN_ARRAY);
  const gir_json *item = gir_json_item(limits, end);
  if (item->kind == GIR_JSON_BEGIN_OBJECT)
    item = gir_json_member(item, "__float__");
  if (gir_json_is_null(item) || strcmp(gir_json_text(item), "Infinity") == 0)
    return absent;
  double limit = gir_json_number(item);
  if (!(limit >= 0))
    gir_config_fail(t->model, "'%s' must list two numbers that are not negative", limits->key);
  return limit;
}

enum { Z, X, B, C, DT, SECTIONS };

/* One product with a vector, which has each section's multiplier for each of its elements. */
static gir_value scale_sections(gir_tower *t, gir_value x, const gir_dim *widths) {
  if (gir_json_is_null(gir_setting(t, "ssm_multipliers")))
    return x;
  gir_value parts[SECTIONS];
  for (size_t i = 0; i < SECTIONS; i++) {
    gir_value factor = gir_scalar_like(t->b, x, gir_listed_factor(t, "ssm_multipliers", i));
    parts[i] = gir_expand(t->b, factor, GIR_DIMS(widths[i]));
  }
  return gir_mul(t->b, x, gir_concat(t->b, (gir_values){parts, SECTIONS}, 0));
}

static gir_value gate_in_f32(gir_tower *t, gir_value x, gir_value gate) {
  return gir_mul(t->b, x, gir_unary(t->b, &gir_op_silu, gir_enter_f32(t, gate)));
}

/* Each group of heads is normed on its own. */
static gir_value gated_norm(gir_tower *t, gir_value x, gir_value gate, int64_t groups) {
  gir_builder *b = t->b;
  const char *outer = gir_enter_module(t, "norm");
  bool gates_last = gir_flag(t, "mamba_norm_before_gate");
  gir_value weight = gir_module_param(t, "weight", GIR_DIMS(gir_last_dim(t, x)));
  x = gir_enter_f32(t, x);
  x = gir_open_heads(t, gates_last ? x : gate_in_f32(t, x, gate), groups);
  gir_norm_form form = {GIR_RMS_NORM, gir_number(t, "norm_eps"), .lacks_weights = true};
  x = gir_close_heads(t, gir_norm_as(t, "", x, form));
  if (gates_last)
    x = gir_leave_f32(t, gate_in_f32(t, gir_enter_f32(t, x), gate));
  x = gir_mul(b, weight, x);
  gir_leave_module(t, outer);
  return x;
}

static gir_value mamba2(gir_tower *t, gir_value x) {
  gir_builder *b = t->b;
  int64_t width = inner_width(t), heads = gir_size(t, "mamba_n_heads");
  int64_t groups = gir_size(t, "mamba_n_groups"), state = gir_size(t, "mamba_d_state");
  int64_t head_width = size_unless_auto(t, "mamba_d_head", width / heads);
  gir_check_groups(t, "mamba_n_heads", "mamba_n_groups");
  if (heads * head_width != width)
    return gir_builder_fail(b,
                            "Mamba's %" PRId64 " heads of %" PRId64 " do not make its inner "
                            "width, which is %" PRId64,
                            heads, head_width, width);
  int64_t keys = gir_width_of_heads(t, groups, state);
  const gir_dim widths[SECTIONS] = {width, width, keys, keys, heads};
  gir_dim mixed = width + 2 * keys;
  gir_value outer[3], parts[SECTIONS], in[GIR_SCAN_GATE];
  x = gir_linear(t, "in_proj", x, width + mixed + heads, gir_flag(t, "mamba_proj_bias"));
  gir_split_widths(outer, t, scale_sections(t, x, widths), GIR_DIMS(width, mixed, heads));
  gir_split_widths(&parts[X], t, convolve(t, outer[1]), (gir_dims){&widths[X], 3});

  in[GIR_SCAN_DT] = outer[2];
  in[GIR_SCAN_DT_BIAS] = gir_module_param(t, "dt_bias", GIR_DIMS(heads));
  in[GIR_SCAN_A] = gir_decay_rates(t, GIR_DIMS(heads));
  in[GIR_SCAN_D] = gir_module_param(t, "D", GIR_DIMS(heads));
  in[GIR_SCAN_B] = gir_open_heads(t, parts[B], groups);
  in[GIR_SCAN_C] = gir_open_heads(t, parts[C], groups);
  in[GIR_MIXER_X] = gir_open_heads(t, parts[X], heads);
  in[GIR_MIXER_STATE] = gir_initial_state(t, heads, state, head_width);
  double most = step_limit(t, 1, INFINITY);
  x = gir_emit(b, &gir_op_selective_scan, (gir_values){in, GIR_COUNT_OF(in)},
               GIR_ATTRS(gir_attr_dim("chunk", gir_size(t, "mamba_chunk_size")),
                         gir_attr_float("min", step_limit(t, 0, 0)),
                         isinf(most) ? (gir_attr){0} : gir_attr_float("max", most)));
  x = gir_close_heads(t, x);
  return project_out(t, gir_flag(t, "mamba_rms_norm")
                            ? gated_norm(t, x, outer[0], groups)
                            : gir_mul(b, x, gir_unary(b, &gir_op_silu, outer[0])));
}

const gir_part gir_part_mamba2 = {mamba2};
