/* Rotating queries and keys by their positions, in each of the ways that transformers spells it. */
#include "formats/config/parts/rope.h"

#include "formats/config/parts/axes.h"
#include "ops/promotion.h"
#include "ops/shaping.h"

static gir_value times(gir_builder *b, gir_value x, gir_value y) {
  return gir_emit_promoted(b, &gir_op_mul, GIR_VALUES(x, y), GIR_NO_ATTRS);
}

static gir_value every_other(gir_builder *b, gir_value x, gir_dim first) {
  return gir_slice_axis(b, x, -1, (gir_range){first, GIR_DIM_NONE, 2});
}

static gir_value interleave(gir_builder *b, gir_value even, gir_value odd) {
  size_t rank = gir_builder_type_of(b, even)->rank;
  if (rank == 0)
    return GIR_NO_VALUE;
  gir_dim pairs = gir_builder_type_of(b, even)->dims[rank - 1];
  gir_value stacked = gir_stack(b, (gir_value[]){even, odd}, 2, rank);
  return gir_reshape_axes(b, stacked, rank - 1, 2, GIR_DIMS(2 * pairs));
}

/* Slices in a row would be taken for a split, whose gradient is a concat. PyTorch pads each. */
static gir_value rotate_halves(gir_builder *b, gir_value x, const gir_rotation *by) {
  gir_value straight = times(b, x, by->cos);
  gir_value second = gir_slice_axis(b, x, -1, (gir_range){by->dim / 2, GIR_DIM_NONE, 1});
  second = gir_unary(b, &gir_op_neg, second);
  gir_value first = gir_slice_axis(b, x, -1, (gir_range){GIR_DIM_NONE, by->dim / 2, 1});
  return gir_add(b, straight, times(b, gir_concat(b, GIR_VALUES(second, first), -1), by->sin));
}

static gir_value rotate_pairs(gir_builder *b, gir_value x, const gir_rotation *by) {
  gir_value straight = times(b, x, by->cos);
  gir_value odd = gir_unary(b, &gir_op_neg, every_other(b, x, 1));
  return gir_add(b, straight, times(b, interleave(b, odd, every_other(b, x, 0)), by->sin));
}

static gir_value rotate_apart(gir_builder *b, gir_value x, gir_value y, const gir_rotation *by) {
  gir_value first = times(b, x, by->cos);
  first = gir_sub(b, first, times(b, y, by->sin));
  gir_value second = times(b, y, by->cos);
  second = gir_add(b, second, times(b, x, by->sin));
  return gir_concat(b, GIR_VALUES(first, second), -1);
}

static gir_value rotate_split(gir_builder *b, gir_value x, const gir_rotation *by) {
  gir_value first = gir_slice_axis(b, x, -1, (gir_range){0, by->dim / 2, 1});
  return rotate_apart(b, first, gir_slice_axis(b, x, -1, (gir_range){by->dim / 2, by->dim, 1}), by);
}

static gir_value rotate_pairs_to_halves(gir_builder *b, gir_value x, const gir_rotation *by) {
  gir_value even = every_other(b, x, 0);
  return rotate_apart(b, even, every_other(b, x, 1), by);
}

static gir_value complex_product(gir_builder *b, const gir_value *in, const void *state) {
  (void)state;
  gir_value straight = gir_mul(b, in[0], in[2]);
  return gir_add(b, straight, gir_mul(b, in[1], in[3]));
}

/* One kernel, as a product of complex numbers is. The sines of the real parts are negative. */
static gir_value rotate_complex(gir_builder *b, gir_value x, const gir_rotation *by) {
  enum { DIM = 3 };
  gir_dims pairs = GIR_DIMS(by->dim / 2, 2);
  x = gir_reshape_axes(b, x, DIM, 1, pairs);
  gir_value swapped = gir_slice_axis(b, x, -1, (gir_range){GIR_DIM_NONE, GIR_DIM_NONE, -1});
  gir_value cos = gir_reshape_axes(b, by->cos, 1, 1, pairs);
  gir_value sin = gir_reshape_axes(b, by->sin, 1, 1, pairs);
  x = gir_emit_formula(b, complex_product, NULL, GIR_VALUES(x, swapped, cos, sin));
  return gir_reshape_axes(b, x, DIM, 2, GIR_DIMS(by->dim));
}

/* [..., 2, n], from [..., 2 * n]. */
static gir_value in_two(gir_builder *b, gir_value x) {
  size_t rank = gir_builder_type_of(b, x)->rank;
  return rank ? gir_reshape_axes(b, x, rank - 1, 1, GIR_DIMS(2, -1)) : GIR_NO_VALUE;
}

static gir_value rotate_each_half(gir_builder *b, gir_value x, const gir_rotation *by) {
  gir_rotation half = {by->dim / 2, .cos = by->cos, .sin = by->sin};
  return gir_reshape(b, rotate_halves(b, in_two(b, x), &half),
                     gir_type_dims(gir_builder_type_of(b, x)));
}

static gir_value twice(gir_builder *b, gir_value angles) {
  return gir_concat(b, GIR_VALUES(angles, angles), -1);
}

static gir_value each_half_twice(gir_builder *b, gir_value angles) {
  return twice(b, in_two(b, angles));
}

static gir_value each_twice(gir_builder *b, gir_value angles) {
  return interleave(b, angles, angles);
}

static gir_value each_both_ways(gir_builder *b, gir_value angles) {
  return interleave(b, gir_unary(b, &gir_op_neg, angles), angles);
}

static const struct style {
  const char *name;
  gir_value (*rotate)(gir_builder *b, gir_value x, const gir_rotation *by);
  gir_value (*widen)(gir_builder *b, gir_value angles); /* From one for each pair, or NULL. */
} styles[] = {
    {"halves", rotate_halves, twice},
    {"quarters", rotate_each_half, each_half_twice},
    {"split", rotate_split},
    {"pairs", rotate_pairs, each_twice},
    {"pairs_to_halves", rotate_pairs_to_halves},
    {"complex", rotate_complex, each_both_ways},
};

static const struct style *style_of(gir_tower *t, const gir_rotation *r) {
  const char *name = gir_flag(t, "rope_interleave") ? "pairs_to_halves" : gir_word(t, "rope_style");
  name = r->style && *r->style ? r->style : name;
  for (size_t i = 0; i < GIR_COUNT_OF(styles); i++)
    if (strcmp(styles[i].name, name) == 0)
      return &styles[i];
  return styles;
}

static gir_value frequency_row(gir_builder *b, const double *frequencies, int64_t pairs) {
  return gir_const(b, gir_build_type(b, GIR_F32, GIR_DIMS(1, pairs)),
                   gir_attr_floats("value", frequencies, (size_t)pairs));
}

static gir_value angles_of(gir_tower *t, gir_value positions, const gir_rope *rope, int64_t pairs) {
  gir_builder *b = t->b;
  if (t->coordinates != GIR_NO_VALUE)
    return gir_angles_on_axes(t, rope, pairs);
  gir_value column =
      gir_reshape(b, gir_enter_f32(t, positions), GIR_DIMS(gir_last_dim(t, positions), 1));
  gir_value row = frequency_row(b, rope->frequencies, pairs);
  if (rope->long_frequencies) {
    gir_value last = gir_reduce(b, &gir_op_reduce_max, column, GIR_DIMS(0), true);
    gir_value is_long = gir_with_number(b, &gir_op_ge, last, rope->trained_positions);
    row = gir_where(b, is_long, frequency_row(b, rope->long_frequencies, pairs), row);
  }
  return gir_matmul(b, column, row);
}

static bool keeps_in_f32(gir_tower *t, const char *what) {
  return gir_word_is(t, "rope_in_f32", what) || gir_word_is(t, "rope_in_f32", "both");
}

static void build_tables(gir_tower *t, gir_rotation *r, gir_value positions) {
  gir_builder *b = t->b;
  const struct style *style = style_of(t, r);
  const char *outer = gir_enter_module(t, "rotary_emb");
  gir_value angles = angles_of(t, positions, &r->rope, r->dim / 2);
  angles = style->widen ? style->widen(b, angles) : angles;
  r->cos = gir_times(b, gir_unary(b, &gir_op_cos, angles), r->rope.scale);
  r->sin = gir_times(b, gir_unary(b, &gir_op_sin, angles), r->rope.scale);
  if (style->rotate != rotate_complex && !keeps_in_f32(t, "tables")) {
    r->cos = gir_leave_f32(t, r->cos);
    r->sin = gir_leave_f32(t, r->sin);
  }
  gir_leave_module(t, outer);
}

gir_rotation gir_rotation_at(gir_tower *t, const gir_rotation *like, gir_value positions) {
  gir_rotation r = *like;
  build_tables(t, &r, positions);
  return r;
}

bool gir_layer_has_rope(gir_tower *t) {
  int64_t interval = gir_count(t, "no_rope_layer_interval");
  if (gir_flag(t, "lacks_rope") || gir_flag(t, "learned_embeddings"))
    return false;
  /* Despite its name, the list has 1 for a layer with a rotation. */
  if (gir_setting(t, "no_rope_layers")->count)
    return gir_count(t, "no_rope_layers") != 0;
  return !interval || (t->layer->index + 1) % interval != 0;
}

void gir_prepare_rotation(gir_tower *t, int64_t dim) {
  if (!gir_layer_has_rope(t))
    return;
  if (dim % 2 != 0 || dim < 2 || dim > GIR_MAX_ROTARY_DIM)
    gir_config_fail(t->model, "rotary embeddings need an even head_dim of at most %d, not %" PRId64,
                    GIR_MAX_ROTARY_DIM, dim);
  gir_rotation wanted = {dim, .keys = gir_rope_keys(t), .theta = gir_rope_number(t, "rope_theta"),
                         .next = t->rotations};
  gir_rotation *r = t->rotations;
  while (r && (r->dim != dim || r->keys != wanted.keys || r->theta != wanted.theta))
    r = r->next;
  if (!r && t->b->status == GIR_OK && (r = gir_model_alloc(t->model, 1, sizeof *r))) {
    wanted.rope = gir_read_rope(t, dim / 2);
    *r = wanted;
    t->rotations = r;
    if (t->b->status == GIR_OK)
      build_tables(t, r, t->positions);
  }
  t->layer->rotation = r;
}

static gir_value rotate_whole(gir_tower *t, gir_value x, const gir_rotation *by) {
  const struct style *style = style_of(t, by);
  if (style->rotate == rotate_complex || keeps_in_f32(t, "operands"))
    x = gir_enter_f32(t, x);
  return gir_leave_f32(t, style->rotate(t->b, x, by));
}

gir_value gir_rotate(gir_tower *t, gir_value x, const gir_rotation *by) {
  if (!by || t->b->status != GIR_OK)
    return x;
  gir_dim dim = gir_last_dim(t, x);
  if (dim == by->dim) {
    x = rotate_whole(t, x, by);
    /* A family that may rotate a part joins it to the rest even if that is empty. */
    return gir_flag(t, "joins_unrotated")
               ? gir_concat(t->b, GIR_VALUES(x, gir_slice_last_axis(t, x, dim, dim)), -1)
               : x;
  }
  gir_value rest = gir_slice_last_axis(t, x, by->dim, dim);
  x = rotate_whole(t, gir_slice_last_axis(t, x, 0, by->dim), by);
  return gir_concat(t->b, GIR_VALUES(x, rest), -1);
}

static gir_value warm(gir_tower *t, gir_value queries, double rate, double period, double offset) {
  gir_builder *b = t->b;
  gir_value x = gir_reshape(b, gir_enter_f32(t, t->positions), GIR_DIMS(t->seq, 1));
  x = gir_with_number(b, &gir_op_div, offset > 0 ? gir_plus(b, x, offset) : x, period);
  x = gir_unary(b, &gir_op_log, gir_plus(b, gir_unary(b, &gir_op_floor, x), 1));
  return gir_mul(b, queries, gir_leave_f32(t, gir_plus(b, gir_times(b, x, rate), 1)));
}

gir_value gir_warm_queries(gir_tower *t, gir_value queries) {
  const gir_rotation *r = t->layer->rotation;
  if (!r && gir_number(t, "temperature_period") > 0)
    return warm(t, queries, gir_number(t, "attn_scale"), gir_number(t, "temperature_period"), 1);
  double rate = r && gir_flag(t, "warms_queries") ? gir_rope_number(t, "llama_4_scaling_beta") : 0;
  return r && rate > 0 ? warm(t, queries, rate, r->rope.trained_positions, 0) : queries;
}
