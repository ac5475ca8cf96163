#include "formats/config/parts/streams.h"

#include "formats/config/parts/mixing.h"
#include "ops/promotion.h"
#include "ops/shaping.h"

enum { BATCH, SEQ, STREAM, FEATURE };
enum { MOST_STREAMS = 64, MOST_SINKHORN_STEPS = 100 };

static int64_t size_up_to(gir_tower *t, const char *name, int64_t most) {
  int64_t size = gir_size(t, name);
  if (size <= most)
    return size;
  gir_config_fail(t->model, "'%s' is %" PRId64 ", past the limit of %" PRId64, name, size, most);
  return 1;
}

static gir_value add_axis(gir_tower *t, gir_value x, size_t axis) {
  return gir_reshape_axes(t->b, x, axis, 0, GIR_DIMS(1));
}

/* [batch, seq, count, width] */
static gir_value copy_into_streams(gir_tower *t, gir_value x, const char *count) {
  gir_dims shape = GIR_DIMS(t->batch, t->seq, size_up_to(t, count, MOST_STREAMS), t->width);
  return gir_unary(t->b, &gir_op_copy, gir_expand(t->b, add_axis(t, x, STREAM), shape));
}

/* Each stream's own multiple of x. */
static gir_value spread(gir_tower *t, gir_value x, gir_value factors) {
  factors = add_axis(t, factors, FEATURE);
  return gir_mul(t->b, factors, add_axis(t, x, STREAM));
}

/* The logits of a hyper-connection, in f32, before their scales and biases. */
typedef struct mixing {
  gir_value logits, biases, scales;
} mixing;

static gir_value wide_param(gir_tower *t, const char *name, gir_dims shape) {
  return gir_cast(t->b, gir_module_param(t, name, shape), GIR_F32);
}

static mixing project_streams(gir_tower *t, gir_value streams, int64_t outputs, int64_t scales) {
  gir_builder *b = t->b;
  gir_value x = gir_enter_f32(t, gir_close_heads(t, streams));
  x = gir_normalize(b, x, gir_usual_norm(t));
  gir_value weight = wide_param(t, "fn", GIR_DIMS(outputs, gir_last_dim(t, x)));
  mixing m = {gir_apply_linear(t, x, weight, GIR_NO_VALUE)};
  m.biases = wide_param(t, "base", GIR_DIMS(outputs));
  m.scales = wide_param(t, "scale", GIR_DIMS(scales));
  return m;
}

static gir_value share_of(gir_tower *t, mixing m, int64_t scale, int64_t start, int64_t end) {
  gir_value x = gir_slice_last_axis(t, m.logits, start, end);
  x = gir_mul(t->b, x, gir_slice_last_axis(t, m.scales, scale, scale + 1));
  return gir_add(t->b, x, gir_slice_last_axis(t, m.biases, start, end));
}

/* The streams' weighted sum, in the model's dtype. */
static gir_value collapse(gir_tower *t, gir_value streams, mixing m) {
  gir_builder *b = t->b;
  gir_value weights = gir_unary(b, &gir_op_sigmoid, share_of(t, m, 0, 0, gir_size(t, "hc_mult")));
  weights = add_axis(t, gir_plus(b, weights, gir_number(t, "hc_eps")), FEATURE);
  streams = gir_emit_promoted(b, &gir_op_mul, GIR_VALUES(weights, streams), GIR_NO_ATTRS);
  return gir_leave_f32(t, gir_reduce(b, &gir_op_reduce_sum, streams, GIR_DIMS(STREAM), false));
}

/* Sinkhorn's iteration, which makes the columns and the rows sum to one in turn. */
static gir_value balance(gir_tower *t, gir_value logits) {
  gir_builder *b = t->b;
  double eps = gir_number(t, "hc_eps");
  gir_value x = gir_plus(b, gir_unary(b, &gir_op_softmax, logits), eps);
  for (int64_t i = 2 * size_up_to(t, "hc_sinkhorn_iters", MOST_SINKHORN_STEPS); --i > 0;) {
    gir_value sums = gir_reduce(b, &gir_op_reduce_sum, x, GIR_DIMS(i % 2 ? -2 : -1), true);
    x = gir_div(b, x, gir_plus(b, sums, eps));
  }
  return x;
}

static gir_value connect(gir_tower *t, const gir_sublayer *s, const char *name, gir_value streams) {
  gir_builder *b = t->b;
  int64_t n = gir_size(t, "hc_mult");
  const char *outer = gir_enter_module(t, name);
  mixing m = project_streams(t, streams, (2 + n) * n, 3);
  gir_value gains = gir_times(b, gir_unary(b, &gir_op_sigmoid, share_of(t, m, 1, n, 2 * n)), 2);
  gir_value matrix = balance(t, gir_open_heads(t, share_of(t, m, 2, 2 * n, (2 + n) * n), n));
  gir_value x = collapse(t, streams, m);
  gir_leave_module(t, outer);
  x = gir_build_sublayer(t, s, gir_norm(t, s->norm, x));
  x = spread(t, x, gir_leave_f32(t, gains));
  matrix = gir_swap_axes(b, gir_leave_f32(t, matrix), STREAM, FEATURE);
  return gir_add(b, x, gir_matmul(b, matrix, streams));
}

gir_value gir_build_hyper_layer(gir_tower *t, gir_value x) {
  const char *name = "attn_hc";
  for (const gir_sublayer *s = t->family->layer; s->part; s++) {
    if (gir_has_sublayer(t, s)) {
      x = connect(t, s, name, x);
      name = "ffn_hc";
    }
  }
  return x;
}

gir_value gir_build_hyper_layers(gir_tower *t, gir_value x) {
  x = gir_build_layers(t, copy_into_streams(t, x, "hc_mult"));
  const char *outer = gir_enter_module(t, "hc_head");
  if (gir_flag(t, "averages_streams")) {
    x = gir_reduce(t->b, &gir_op_reduce_mean, x, GIR_DIMS(STREAM), false);
  } else {
    gir_rename_modules(t, "fn=hc_fn base=hc_base scale=hc_scale");
    x = collapse(t, x, project_streams(t, x, gir_size(t, "hc_mult"), 1));
  }
  gir_leave_module(t, outer);
  return x;
}

gir_value gir_norm_streams(gir_tower *t, const char *name, gir_value x) {
  gir_norm_form form = gir_usual_norm(t);
  form.groups = gir_size(t, "hc_count");
  return gir_norm_as(t, name, x, form);
}

static gir_value project_mean(gir_tower *t, const char *name, gir_value normed, int64_t outputs) {
  return gir_with_number(t->b, &gir_op_div, gir_linear(t, name, normed, outputs, false),
                         (double)gir_size(t, "hc_count"));
}

/* `gains` may be NULL. It gets how much of the sublayer's result each stream is to take. */
static gir_value read_streams(gir_value *gains, gir_tower *t, const char *name, gir_value x) {
  gir_builder *b = t->b;
  int64_t n = gir_size(t, "hc_count");
  const char *outer = gir_enter_module(t, name);
  gir_value normed = gir_norm_streams(t, "hc_norm", x);
  x = project_mean(t, "input_mix_weight_down", normed, gir_size(t, "hc_lowrank"));
  x = gir_linear(t, "input_mix_weight_up", gir_unary(b, &gir_op_silu, x), n * t->width, false);
  x = gir_open_heads(t, gir_mul(b, gir_unary(b, &gir_op_sigmoid, x), normed), n);
  x = gir_reduce(b, &gir_op_reduce_mean, x, GIR_DIMS(STREAM), false);
  if (gains)
    *gains = gir_times(
        b, gir_unary(b, &gir_op_sigmoid, project_mean(t, "block_inject_weight", normed, n)), 2);
  gir_leave_module(t, outer);
  return x;
}

gir_value gir_build_gated_layer(gir_tower *t, gir_value x) {
  gir_value ngrams = gir_embed_ngrams(t, x);
  x = ngrams == GIR_NO_VALUE ? x : gir_add(t->b, x, ngrams);
  for (const gir_sublayer *s = t->family->layer; s->part; s++) {
    if (gir_has_sublayer(t, s)) {
      gir_value gains, result = gir_build_sublayer(t, s, read_streams(&gains, t, s->norm, x));
      x = gir_add(t->b, x, gir_close_heads(t, spread(t, result, gains)));
    }
  }
  return x;
}

gir_value gir_build_gated_layers(gir_tower *t, gir_value x) {
  x = gir_build_layers(t, gir_close_heads(t, copy_into_streams(t, x, "hc_count")));
  return read_streams(NULL, t, "hyper_connection_mixer", x);
}
