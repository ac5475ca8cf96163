/* Gemma 3n's alternating updates, its low-rank residual and its sparse activation. The streams are
 * [streams, batch, seq, width]. */
#include "formats/config/parts/gemma.h"

#include "ops/shaping.h"

#include <math.h>

enum { MOST_STREAMS = 64, LAST_AXIS = 3 };

static gir_value mean_square(gir_builder *b, gir_value x) {
  return gir_reduce(b, &gir_op_reduce_mean, gir_square(b, x), GIR_DIMS(-1), true);
}

/* The number of deviations below which that share of a normal distribution lies. */
static double normal_quantile(double share) {
  enum { HALVINGS = 60, WIDEST = 10 };
  double low = -WIDEST, high = WIDEST;
  for (int i = 0; i < HALVINGS; i++) {
    double middle = (low + high) / 2;
    *(erfc(-middle * sqrt(0.5)) / 2 < share ? &low : &high) = middle;
  }
  return low;
}

static double sparsity_of(gir_tower *t) {
  enum { USUAL_LAYERS = 10 };
  if (!gir_json_is_null(gir_setting(t, "activation_sparsity_pattern")))
    return gir_probability(t, "activation_sparsity_pattern");
  return t->layer_count > USUAL_LAYERS && t->layer->index < USUAL_LAYERS ? 0.95 : 0;
}

/* Keeps about that share of the gates at zero, as if they were normally distributed. */
static gir_value cut_off(gir_builder *b, gir_value x, double share) {
  gir_value mean = gir_reduce(b, &gir_op_reduce_mean, x, GIR_DIMS(-1), true);
  x = gir_sub(b, x, mean);
  gir_value deviation = gir_unary(b, &gir_op_sqrt, mean_square(b, x));
  return gir_unary(b, &gir_op_relu, gir_sub(b, x, gir_times(b, deviation, normal_quantile(share))));
}

static gir_value build_sparse_mlp(gir_tower *t, gir_value x) {
  int64_t width = gir_size(t, "intermediate_size");
  double sparsity = sparsity_of(t);
  gir_value gate = gir_linear(t, "gate_proj", x, width, false);
  gate = gir_activation(t, sparsity > 0 ? cut_off(t->b, gate, sparsity) : gate, "hidden_act");
  x = gir_mul(t->b, gate, gir_linear(t, "up_proj", x, width, false));
  return gir_linear(t, "down_proj", x, t->width, false);
}

const gir_part gir_part_sparse_mlp = {build_sparse_mlp};

/* The params of a layer's router serve both its prediction and its correction. */
typedef struct router {
  gir_value norm_weight, weight;
} router;

static gir_value coefficients(gir_tower *t, router r, gir_value x, const char *name,
                              int64_t count) {
  gir_builder *b = t->b;
  x = gir_normalize(b, gir_enter_f32(t, x), gir_usual_norm(t));
  x = gir_leave_f32(t, gir_mul(b, x, gir_cast(b, r.norm_weight, GIR_F32)));
  const char *outer = gir_enter_module(t, "modality_router");
  x = gir_apply_linear(t, gir_times(b, x, 1 / (double)t->width), r.weight, GIR_NO_VALUE);
  gir_leave_module(t, outer);
  x = gir_leave_f32(t, gir_unary(b, &gir_op_tanh, gir_enter_f32(t, x)));
  return gir_linear(t, name, x, count, false);
}

static gir_value active_stream(gir_tower *t, gir_value streams) {
  return gir_pick(t->b, streams, 0, gir_count(t, "altup_active_idx"));
}

static gir_value predict(gir_tower *t, router r, gir_value streams, int64_t n) {
  gir_builder *b = t->b;
  gir_value mix = coefficients(t, r, active_stream(t, streams), "prediction_coefs", n * n);
  mix = gir_swap_axes(b, gir_reshape_axes(b, mix, 2, 1, GIR_DIMS(n, n)), 2, LAST_AXIS);
  gir_value mixed = gir_matmul(b, gir_move_axes(b, streams, 0, 1, LAST_AXIS), mix);
  return gir_add(b, streams, gir_move_axes(b, mixed, LAST_AXIS, 1, 0));
}

static gir_value correct(gir_tower *t, router r, gir_value predicted, gir_value result, int64_t n) {
  gir_builder *b = t->b;
  gir_value gains = gir_plus(b, coefficients(t, r, result, "correction_coefs", n), 1);
  gains = gir_reshape_axes(b, gir_move_axes(b, gains, 2, 1, 0), LAST_AXIS, 0, GIR_DIMS(1));
  gir_value news = gir_sub(b, result, active_stream(t, predicted));
  return gir_add(b, gir_mul(b, news, gains), predicted);
}

static gir_value laurel(gir_tower *t, gir_value x) {
  const char *outer = gir_enter_module(t, "laurel");
  gir_value low = gir_linear(t, "linear_left", x, gir_size(t, "laurel_rank"), false);
  low = gir_norm(t, "post_laurel_norm", gir_linear(t, "linear_right", low, t->width, false));
  x = gir_add(t->b, x, low);
  gir_leave_module(t, outer);
  return x;
}

static gir_value run_active(gir_tower *t, gir_value x) {
  gir_builder *b = t->b;
  const gir_sublayer *mixer = t->family->layer, *mlp = mixer + 1;
  gir_value normed = gir_norm(t, mixer->norm, x), bypass = laurel(t, normed);
  x = gir_add(b, x, gir_build_sublayer(t, mixer, normed));
  x = gir_times(b, gir_add(b, x, bypass), sqrt(0.5));
  return gir_add(b, x, gir_build_sublayer(t, mlp, gir_norm(t, mlp->norm, x)));
}

gir_value gir_build_altup_layer(gir_tower *t, gir_value x) {
  gir_builder *b = t->b;
  int64_t n = gir_size(t, "altup_num_inputs");
  const char *layer = gir_enter_module(t, "altup");
  gir_value scale = gir_module_param(t, "correct_output_scale", GIR_DIMS(t->width));
  router r = {gir_module_param(t, "router_norm.weight", GIR_DIMS(t->width))};
  r.weight = gir_module_param(t, "modality_router.weight", GIR_DIMS(n, t->width));
  x = predict(t, r, x, n);
  gir_leave_module(t, layer);
  gir_value result = run_active(t, active_stream(t, x));
  gir_enter_module(t, "altup");
  x = correct(t, r, x, result, n);
  result = active_stream(t, x);
  if (gir_flag(t, "altup_correct_scale"))
    result = gir_mul(b, result, scale);
  else
    gir_freeze_param(t, scale);
  gir_leave_module(t, layer);
  gir_value first = gir_slice_axis(b, x, 0, (gir_range){0, 1, 1});
  x = gir_slice_axis(b, x, 0, (gir_range){1, n, 1});
  return gir_concat(b, GIR_VALUES(first, gir_add(b, x, gir_per_layer_input(t, result))), 0);
}

/* Stacks the first stream with projections of the others, each brought to the first's size. */
static gir_value project_streams(gir_tower *t, const char *name, gir_value *streams, int64_t n) {
  gir_builder *b = t->b;
  gir_value wanted = gir_unary(b, &gir_op_sqrt, mean_square(b, streams[0]));
  for (int64_t i = 1; i < n; i++) {
    gir_value x = gir_linear(t, gir_name_format(b->context, "%s.%" PRId64, name, i - 1), streams[i],
                             t->width, false);
    gir_value size = gir_emit(b, &gir_op_clamp, GIR_VALUES(mean_square(b, x)),
                              GIR_ATTRS(gir_attr_float("min", 1e-5)));
    x = gir_mul(b, x, wanted);
    streams[i] = gir_div(b, x, gir_unary(b, &gir_op_sqrt, size));
  }
  return gir_stack(b, streams, (size_t)n, 0);
}

gir_value gir_build_altup_layers(gir_tower *t, gir_value x) {
  int64_t n = gir_size(t, "altup_num_inputs");
  if (n > MOST_STREAMS || gir_count(t, "altup_active_idx") >= n)
    return gir_builder_fail(
        t->b, "'altup_num_inputs' must be above 'altup_active_idx', and at most %d", MOST_STREAMS);
  gir_value streams[MOST_STREAMS] = {x};
  for (int64_t i = 1; i < n; i++)
    streams[i] = x;
  gir_embed_for_layers(t, x);
  x = gir_build_layers(t, project_streams(t, "altup_projections", streams, n));
  for (int64_t i = 0; i < n; i++)
    streams[i] = gir_pick(t->b, x, 0, i);
  x = project_streams(t, "altup_unembed_projections", streams, n);
  return gir_reduce(t->b, &gir_op_reduce_mean, x, GIR_DIMS(0), false);
}
