/* Attention that differs only in what each query sees. */
#include "formats/config/parts/attention.h"
#include "formats/config/parts/parts.h"
#include "formats/config/vision.h"
#include "ops/shaping.h"

enum { BATCH, HEADS, SEQ, DIM };

static gir_value finish(gir_tower *t, gir_value merged) {
  return gir_projection(t, "o_proj", merged, t->width, gir_flag(t, "out_bias"));
}

/* The tower's `shared` points at the encoder's result. */
static gir_value attend_across(gir_tower *t, gir_value x) {
  gir_heads heads = gir_make_heads(NULL, t, x, *(const gir_value *)t->shared);
  double scale = gir_flag(t, "scales_queries") ? 1 : gir_score_scale(t, gir_size(t, "head_dim"));
  x = gir_emit(t->b, &gir_op_attention, GIR_VALUES(heads.query, heads.key, heads.value),
               GIR_ATTRS(gir_attr_float("scale", scale)));
  return finish(t, gir_merge_heads(t, x));
}

const gir_part gir_part_cross_attention = {attend_across};

/* Each window of the run becomes a sample. */
static gir_value take_windows(gir_tower *t, gir_value x, int64_t start, gir_window_run run) {
  gir_builder *b = t->b;
  x = gir_swap_axes(b, x, HEADS, SEQ);
  x = gir_slice_axis(b, x, 1, (gir_range){start, start + run.count * run.patches, 1});
  x = gir_reshape_axes(b, x, 0, 2,
                       GIR_DIMS(gir_dim_mul(b->context, t->batch, run.count), run.patches));
  return gir_swap_axes(b, x, HEADS, SEQ);
}

static gir_value attend_in_windows(gir_tower *t, gir_value x) {
  const gir_vision *v = t->shared;
  gir_heads all = gir_make_heads(NULL, t, x, x);
  gir_value results[GIR_WINDOW_RUNS];
  size_t count = 0;
  int64_t start = 0;
  for (const gir_window_run *run = v->windows; run < v->windows + GIR_WINDOW_RUNS; run++) {
    if (run->count == 0)
      continue;
    gir_heads heads = {take_windows(t, all.query, start, *run)};
    heads.key = take_windows(t, all.key, start, *run);
    heads.value = take_windows(t, all.value, start, *run);
    x = gir_attend(t, heads, gir_score_scale(t, gir_size(t, "head_dim")), (gir_attr){0});
    results[count++] = gir_reshape_axes(t->b, gir_merge_heads(t, x), 0, 2,
                                        GIR_DIMS(t->batch, run->count * run->patches));
    start += run->count * run->patches;
  }
  return finish(t, count > 1 ? gir_concat(t->b, (gir_values){results, count}, 1) : results[0]);
}

const gir_part gir_part_window_attention = {attend_in_windows, gir_prepare_attention};

/* A sliding layer sees sliding_window tokens to either side. */
static void prepare_band(gir_tower *t) {
  gir_builder *b = t->b;
  gir_prepare_attention(t);
  if (!gir_layer_is(t, GIR_SLIDING_ATTENTION))
    return;
  for (const gir_layer *earlier = t->layers; earlier < t->layer; earlier++)
    t->layer->mask = earlier->mask != GIR_NO_VALUE ? earlier->mask : t->layer->mask;
  if (t->layer->mask != GIR_NO_VALUE)
    return;
  gir_value is_near = gir_binary(b, &gir_op_le, gir_unary(b, &gir_op_abs, gir_key_distances(t)),
                                 gir_scalar_dim(b, GIR_I64, gir_count(t, "sliding_window")));
  t->layer->mask = gir_expand(b, is_near, GIR_DIMS(t->batch, 1, t->seq, t->seq));
}

const gir_part gir_part_band_attention = {gir_build_attention, prepare_band};

static void prepare_bias(gir_tower *t) {
  t->layer->mask = t->layer == t->layers ? gir_relative_bias(t) : t->layers->mask;
}

const gir_part gir_part_biased_attention = {gir_build_attention, prepare_bias};
