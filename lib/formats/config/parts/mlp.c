/* The dense feed-forward. Its settings:
 *
 *   intermediate_size, hidden_act, mlp_bias, activation_dropout, mlp_result_dropout
 *   dense_intermediate_size   in place of intermediate_size, where that is an expert's
 *   lacks_gate         one projection up, not two whose results are multiplied
 *   fuses_gate         those two are one module
 *   mlp_limit          clamps both factors, or under limits_before_activation both projections
 *   swiglu_alpha       gpt-oss's gate: a sigmoid of that slope, and one more than the other factor
 *   activation_module  a submodule that holds the activation */
#include "formats/config/parts/feed_forward.h"

#include "formats/config/parts/parts.h"

static gir_value activate(gir_tower *t, gir_value x) {
  const char *outer = gir_enter_module(t, gir_word(t, "activation_module"));
  x = gir_activation(t, x, "hidden_act");
  gir_leave_module(t, outer);
  return x;
}

static gir_value at_most(gir_builder *b, gir_value x, double limit) {
  return limit > 0
             ? gir_emit(b, &gir_op_clamp, GIR_VALUES(x), GIR_ATTRS(gir_attr_float("max", limit)))
             : x;
}

static gir_value within(gir_builder *b, gir_value x, double limit) {
  return limit > 0
             ? gir_emit(b, &gir_op_clamp, GIR_VALUES(x),
                        GIR_ATTRS(gir_attr_float("min", -limit), gir_attr_float("max", limit)))
             : x;
}

static gir_value activate_gate(gir_tower *t, gir_value gate, double limit) {
  if (gir_flag(t, "limits_before_activation"))
    return activate(t, at_most(t->b, gate, limit));
  return at_most(t->b, activate(t, gate), limit);
}

gir_value gir_gate(gir_tower *t, gir_value gate, gir_value up, double limit) {
  gir_builder *b = t->b;
  double alpha = gir_number(t, "swiglu_alpha");
  gate = alpha > 0 ? at_most(b, gate, limit) : activate_gate(t, gate, limit);
  up = within(b, up, limit);
  if (alpha == 0)
    return gir_mul(b, gate, up);
  gate = gir_mul(b, gate, gir_unary(b, &gir_op_sigmoid, gir_times(b, gate, alpha)));
  return gir_mul(b, gir_plus(b, up, 1), gate);
}

static gir_value widen(gir_tower *t, gir_value x, int64_t width, bool has_bias) {
  double limit = gir_limit(t, "mlp_limit");
  if (gir_flag(t, "lacks_gate"))
    return activate(t, gir_projection(t, "up_proj", x, width, has_bias));
  if (gir_flag(t, "fuses_gate")) {
    gir_value halves[2];
    gir_split_last_axis(halves, t, gir_projection(t, "gate_up_proj", x, 2 * width, has_bias), 2);
    return gir_gate(t, halves[0], halves[1], limit);
  }
  gir_value active = activate_gate(t, gir_projection(t, "gate_proj", x, width, has_bias), limit);
  return gir_mul(t->b, active,
                 within(t->b, gir_projection(t, "up_proj", x, width, has_bias), limit));
}

gir_value gir_mlp(gir_tower *t, gir_value x, int64_t width) {
  bool has_bias = gir_flag(t, "mlp_bias");
  gir_value inner = gir_dropout(t, widen(t, x, width, has_bias), "activation_dropout");
  x = gir_projection(t, "down_proj", inner, gir_last_dim(t, x), has_bias);
  return gir_dropout(t, x, "mlp_result_dropout");
}

static gir_value build(gir_tower *t, gir_value x) {
  return gir_mlp(t, x,
                 gir_count_or(t, "dense_intermediate_size", gir_size(t, "intermediate_size")));
}

const gir_part gir_part_mlp = {build};

static gir_value build_either(gir_tower *t, gir_value x) {
  return (t->layer->is_sparse ? &gir_part_experts : &gir_part_mlp)->build(t, x);
}

const gir_part gir_part_feed_forward = {build_either};
