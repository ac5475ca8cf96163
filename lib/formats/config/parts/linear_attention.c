/* Linear attention by the gated delta rule: Gated DeltaNet, and Kimi Delta Attention. */
#include "formats/config/parts/mixing.h"

#include "ops/promotion.h"

enum { Q, K, V, GATE };

typedef struct heads {
  int64_t keys, values, key_width, value_width;
} heads;

/* What the projections give. All but the decay are [batch, seq, features]. */
typedef struct projected {
  gir_value qkv, beta, decay;
} projected;

static gir_value promoted(gir_tower *t, const gir_op_def *def, gir_value x, gir_value y) {
  return gir_emit_promoted(t->b, def, GIR_VALUES(x, y), GIR_NO_ATTRS);
}

/* Gives [batch, seq, heads, value_width]. */
static gir_value recur(gir_tower *t, heads h, projected in) {
  gir_conv_form form = {gir_size(t, "linear_conv_kernel_dim"), false, "hidden_act"};
  int64_t keys = h.keys * h.key_width;
  gir_value qkv[GATE];
  gir_split_widths(qkv, t, gir_causal_conv1d(t, "conv1d", in.qkv, form),
                   GIR_DIMS(keys, keys, h.values * h.value_width));
  for (size_t i = Q; i <= V; i++)
    qkv[i] = gir_open_heads(t, qkv[i], i == V ? h.values : h.keys);
  gir_value beta = gir_unary(t->b, &gir_op_sigmoid, in.beta);
  gir_value state = gir_initial_state(t, h.values, h.key_width, h.value_width);
  return gir_emit(t->b, &gir_op_delta_rule,
                  GIR_VALUES(state, qkv[V], qkv[Q], qkv[K], in.decay, beta), GIR_NO_ATTRS);
}

/* Norms each head, and gates it in f32. Gives [batch, seq, features]. */
static gir_value gated_norm(gir_tower *t, gir_value x, gir_value gate) {
  const char *outer = gir_enter_module(t, "norm");
  x = gir_norm_as(t, "", x, (gir_norm_form){GIR_RMS_NORM, gir_number(t, "norm_eps")});
  gate = gir_activation(t, gir_enter_f32(t, gate), "linear_gate_act");
  x = gir_leave_f32(t, promoted(t, &gir_op_mul, x, gate));
  gir_leave_module(t, outer);
  return gir_close_heads(t, x);
}

/* Each key head's q and k lie beside the values and gates of its own value heads. */
static gir_value project_together(projected *out, gir_tower *t, heads h, gir_value x) {
  int64_t values = h.values / h.keys * h.value_width;
  gir_value qkvz = gir_linear(t, "in_proj_qkvz", x, 2 * h.keys * (h.key_width + values), false);
  gir_value ba = gir_linear(t, "in_proj_ba", x, 2 * h.values, false), parts[GATE + 1], halves[2];
  gir_split_widths(parts, t, gir_open_heads(t, qkvz, h.keys),
                   GIR_DIMS(h.key_width, h.key_width, values, values));
  gir_split_last_axis(halves, t, gir_open_heads(t, ba, h.keys), 2);
  for (size_t i = Q; i <= GATE; i++)
    parts[i] = gir_close_heads(t, parts[i]);
  out->qkv = gir_concat(t->b, (gir_values){parts, GATE}, -1);
  out->beta = gir_close_heads(t, halves[0]);
  out->decay = gir_close_heads(t, halves[1]);
  return parts[GATE];
}

static gir_value project_apart(projected *out, gir_tower *t, heads h, gir_value x) {
  int64_t values = h.values * h.value_width;
  out->qkv = gir_linear(t, "in_proj_qkv", x, 2 * h.keys * h.key_width + values, false);
  gir_value gate = gir_linear(t, "in_proj_z", x, values, false);
  out->beta = gir_linear(t, "in_proj_b", x, h.values, false);
  out->decay = gir_linear(t, "in_proj_a", x, h.values, false);
  return gate;
}

static gir_value gated_delta_net(gir_tower *t, gir_value x) {
  heads h = {gir_size(t, "linear_num_key_heads"), gir_size(t, "linear_num_value_heads"),
             gir_size(t, "linear_key_head_dim"), gir_size(t, "linear_value_head_dim")};
  gir_check_groups(t, "linear_num_value_heads", "linear_num_key_heads");
  gir_width_of_heads(t, h.values, gir_max_i64(h.key_width, h.value_width));
  if (t->b->status != GIR_OK)
    return GIR_NO_VALUE;
  projected in;
  gir_value gate =
      (gir_flag(t, "fuses_linear_projections") ? project_together : project_apart)(&in, t, h, x);
  gir_value bias = gir_module_param(t, "dt_bias", GIR_DIMS(h.values));
  gir_value step = promoted(t, &gir_op_add, gir_cast(t->b, in.decay, GIR_F32), bias);
  step = gir_unary(t->b, &gir_op_softplus, step);
  in.decay = gir_mul(t->b, gir_decay_rates(t, GIR_DIMS(h.values)), step);
  x = recur(t, h, in);
  x = gated_norm(t, x, gir_open_heads(t, gate, h.values));
  return gir_linear(t, "out_proj", x, t->width, false);
}

const gir_part gir_part_gated_delta_net = {gated_delta_net};

/* Through as many features as one head has. */
static gir_value low_rank(gir_tower *t, const char *down, const char *up, heads h, gir_value x) {
  x = gir_linear(t, down, x, h.key_width, false);
  return gir_linear(t, up, x, h.keys * h.key_width, false);
}

static gir_value forget_gate(gir_tower *t, heads h, gir_value x) {
  gir_builder *b = t->b;
  const char *outer = gir_enter_module(t, "forget_gate");
  x = gir_cast(b, low_rank(t, "f_a_proj", "f_b_proj", h, x), GIR_F32);
  gir_value bias = gir_module_param(t, "dt_bias", GIR_DIMS(h.keys * h.key_width));
  x = gir_open_heads(t, gir_add(b, x, gir_cast(b, bias, GIR_F32)), h.keys);
  gir_dims column = GIR_DIMS(1, 1, h.keys, 1);
  gir_value rates =
      gir_decay_rates(t, gir_flag(t, "has_flat_decay_rates") ? GIR_DIMS(h.keys) : column);
  rates = gir_reshape(b, rates, column);
  const gir_json *bound = gir_setting(t, "linear_lower_bound");
  if (!gir_json_is_null(bound) && !(gir_json_number(bound) <= 0))
    gir_config_fail(t->model, "'%s' must be a number that is not positive", bound->key);
  if (gir_json_is_null(bound))
    x = gir_mul(b, rates, gir_unary(b, &gir_op_softplus, x));
  else
    x = gir_times(b, gir_unary(b, &gir_op_sigmoid, gir_mul(b, gir_unary(b, &gir_op_neg, rates), x)),
                  gir_json_number(bound));
  gir_leave_module(t, outer);
  return x;
}

static gir_value kimi_delta_attention(gir_tower *t, gir_value x) {
  static const char *const names[] = {"q_proj", "k_proj", "v_proj"};
  int64_t count = gir_size(t, "linear_num_heads"), width = gir_size(t, "linear_head_dim");
  heads h = {count, count, width, width};
  gir_value qkv[GATE];
  for (size_t i = Q; i <= V; i++)
    qkv[i] = gir_linear(t, names[i], x, gir_width_of_heads(t, count, width), false);
  if (t->b->status != GIR_OK)
    return GIR_NO_VALUE;
  projected in = {gir_concat(t->b, (gir_values){qkv, GATE}, -1)};
  in.decay = forget_gate(t, h, x);
  in.beta = gir_linear(t, "b_proj", x, count, false);
  gir_value mixed = recur(t, h, in);
  gir_value gate = gir_open_heads(t, low_rank(t, "g_a_proj", "g_b_proj", h, x), count);
  return gir_linear(t, "o_proj", gated_norm(t, mixed, gate), t->width, false);
}

const gir_part gir_part_kimi_delta_attention = {kimi_delta_attention};
