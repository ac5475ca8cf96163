/* The dense feed-forward. Its settings:
 *
 *   intermediate_size, hidden_act, mlp_bias, activation_dropout, mlp_result_dropout
 *   dense_intermediate_size   in place of intermediate_size, where that is an expert's
 *   lacks_gate         one projection up, not two whose results are multiplied
 *   fuses_gate         those two are one module
 *   mlp_limit          clamps both factors
 *   activation_module  a submodule that holds the activation */
#include "formats/config/parts/feed_forward.h"

#include "formats/config/parts/parts.h"

static gir_value activate(gir_tower *t, gir_value x) {
  const char *outer = gir_enter_module(t, gir_word(t, "activation_module"));
  x = gir_activation(t, x, "hidden_act");
  gir_leave_module(t, outer);
  return x;
}

static gir_value multiply(gir_builder *b, gir_value active, gir_value up, double limit) {
  if (limit > 0) {
    gir_attr most = gir_attr_float("max", limit);
    active = gir_emit(b, &gir_op_clamp, GIR_VALUES(active), GIR_ATTRS(most));
    up = gir_emit(b, &gir_op_clamp, GIR_VALUES(up), GIR_ATTRS(gir_attr_float("min", -limit), most));
  }
  return gir_mul(b, active, up);
}

gir_value gir_gate(gir_tower *t, gir_value gate, gir_value up, double limit) {
  return multiply(t->b, activate(t, gate), up, limit);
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
  gir_value active = activate(t, gir_projection(t, "gate_proj", x, width, has_bias));
  return multiply(t->b, active, gir_projection(t, "up_proj", x, width, has_bias), limit);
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
