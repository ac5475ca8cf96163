#include "formats/config/vision.h"

#include "formats/config/heads.h"
#include "formats/config/parts/attention.h"
#include "formats/config/parts/feed_forward.h"
#include "ops/shaping.h"

#include <math.h>

enum { USUAL_SIDE = 896, LONGEST_SIDE = 1 << 16, MOST_PATCHES = 1 << 21 };

gir_extent gir_read_extent(gir_tower *t, const char *name) {
  const gir_json *sides = gir_setting(t, name);
  gir_extent extent = {1, 1};
  if (sides->kind != GIR_JSON_BEGIN_ARRAY)
    extent.rows = extent.columns = gir_size(t, name);
  else if (sides->count != 2 || !gir_json_as_integer(&extent.rows, &sides->items[0]) ||
           !gir_json_as_integer(&extent.columns, &sides->items[1]))
    extent.rows = 0;
  if (gir_min_i64(extent.rows, extent.columns) >= 1 &&
      gir_max_i64(extent.rows, extent.columns) <= LONGEST_SIDE)
    return extent;
  gir_config_fail(t->model, "'%s' must be one or two numbers from 1 to %d", name, LONGEST_SIDE);
  return (gir_extent){1, 1};
}

static gir_extent block_of(gir_tower *t) {
  return gir_json_is_null(gir_setting(t, "spatial_merge_size"))
             ? (gir_extent){1, 1}
             : gir_read_extent(t, "spatial_merge_size");
}

static gir_extent in_patches(gir_tower *t, gir_extent pixels) {
  gir_extent patch = gir_read_extent(t, "patch_size");
  return (gir_extent){pixels.rows / patch.rows, pixels.columns / patch.columns};
}

static int64_t nearest_multiple(int64_t size, int64_t unit) {
  return gir_max_i64((size + unit / 2) / unit, 1) * unit;
}

/* The size that the model's processor would give an image. */
static gir_extent choose_size(gir_tower *t, bool is_idle) {
  gir_media asked = t->model->media;
  bool has_own = !gir_json_is_null(gir_setting(t, "image_size"));
  gir_extent own =
      has_own ? gir_read_extent(t, "image_size") : (gir_extent){USUAL_SIDE, USUAL_SIDE};
  gir_extent size = asked.height ? (gir_extent){asked.height, asked.width} : own;
  if (!gir_flag(t, "takes_any_size")) {
    if (size.rows != own.rows || size.columns != own.columns)
      gir_config_fail(t->model,
                      "the model resizes or tiles every image to %" PRId64 "x%" PRId64
                      " pixels; leave out --image-size, and count each tile in --images",
                      own.rows, own.columns);
    return own;
  }
  if (!asked.height && gir_flag(t, "image_size_is_limit"))
    size = (gir_extent){gir_min_i64(own.rows, USUAL_SIDE), gir_min_i64(own.columns, USUAL_SIDE)};
  gir_extent patch = gir_read_extent(t, "patch_size"), block = block_of(t);
  if (!is_idle && block.rows * block.columns == 1 && !gir_word_is(t, "patches", "rows") &&
      !gir_word_is(t, "patches", "squares"))
    return size;
  return (gir_extent){nearest_multiple(is_idle ? 1 : size.rows, patch.rows * block.rows),
                      nearest_multiple(is_idle ? 1 : size.columns, patch.columns * block.columns)};
}

gir_value gir_tokens_to_map(gir_builder *b, gir_value x, gir_extent grid) {
  return gir_reshape_axes(b, gir_swap_axes(b, x, 1, 2), 2, 1, GIR_DIMS(grid.rows, grid.columns));
}

gir_value gir_map_to_tokens(gir_builder *b, gir_value x) {
  return gir_swap_axes(b, gir_reshape_axes(b, x, 2, 2, GIR_DIMS(-1)), 1, 2);
}

static gir_value add_pixels(gir_tower *t, gir_dims shape) {
  return gir_module_input(t, "pixel_values", t->model->dtype, shape);
}

/* A convolution whose kernel is its whole input is a product. */
static gir_value embed_cut_patches(gir_tower *t, int64_t count, gir_extent patch) {
  gir_builder *b = t->b;
  int64_t channels = gir_size(t, "num_channels"), frames = gir_count(t, "temporal_patch_size");
  gir_dims kernel = frames ? GIR_DIMS(t->width, channels, frames, patch.rows, patch.columns)
                           : GIR_DIMS(t->width, channels, patch.rows, patch.columns);
  gir_dim rows = gir_dim_mul(b->context, t->batch, count);
  gir_dim each = gir_dim_product(b->context, (gir_dims){kernel.items + 1, kernel.count - 1});
  gir_value x = add_pixels(t, gir_word_is(t, "patches", "rows")
                                  ? GIR_DIMS(rows, each)
                                  : GIR_DIMS(rows, channels, patch.rows, patch.columns));
  const char *outer = gir_enter_module(t, "patch_embedding");
  gir_value weight =
      gir_reshape(b, gir_module_param(t, "weight", kernel), GIR_DIMS(t->width, each));
  gir_value bias =
      gir_flag(t, "patch_bias") ? gir_module_param(t, "bias", GIR_DIMS(t->width)) : GIR_NO_VALUE;
  x = gir_apply_linear(t, gir_reshape(b, x, GIR_DIMS(t->batch, count, each)), weight, bias);
  gir_leave_module(t, outer);
  return x;
}

static gir_value embed_patches(const gir_vision *v, gir_dim samples) {
  gir_tower *t = v->tower;
  gir_builder *b = t->b;
  gir_extent patch = gir_read_extent(t, "patch_size"), grid = v->grid;
  if (gir_word_is(t, "patches", "rows") || gir_word_is(t, "patches", "squares"))
    return embed_cut_patches(t, grid.rows * grid.columns, patch);
  int64_t channels = gir_size(t, "num_channels");
  if (gir_word_is(t, "patches", "lists")) {
    gir_value x = add_pixels(t, GIR_DIMS(t->batch, t->seq, channels * patch.rows * patch.columns));
    return gir_linear(t, "patch_embedding", gir_times(b, gir_plus(b, x, -0.5), 2), t->width, false);
  }
  gir_dims images = GIR_DIMS(t->batch, channels, v->pixels.rows, v->pixels.columns);
  gir_value x = add_pixels(t, gir_word_is(t, "patches", "by_sample")
                                  ? GIR_DIMS(samples, gir_dim_div(b->context, t->batch, samples),
                                             channels, v->pixels.rows, v->pixels.columns)
                                  : images);
  x = gir_reshape(b, x, images);
  if (!gir_flag(t, "unfolds_patches")) {
    gir_dims sides = GIR_DIMS(patch.rows, patch.columns);
    gir_convolution form = {t->width, sides, sides, .has_bias = gir_flag(t, "patch_bias")};
    return gir_map_to_tokens(b, gir_convolve(t, "patch_embedding", x, form));
  }
  x = gir_reshape_axes(b, x, 2, 2, GIR_DIMS(grid.rows, patch.rows, grid.columns, patch.columns));
  x = gir_transpose(b, x, GIR_DIMS(0, 2, 4, 1, 3, 5));
  x = gir_reshape(b, x, GIR_DIMS(t->batch, grid.rows * grid.columns, -1));
  return gir_linear(t, "patch_embedding", x, t->width, gir_flag(t, "patch_bias"));
}

static bool has_class_token(gir_tower *t) { return *gir_word(t, "class_token"); }

static gir_value join_class_token(gir_tower *t, gir_value token, gir_value patches) {
  return gir_concat(t->b,
                    gir_word_is(t, "class_token", "last") ? GIR_VALUES(patches, token)
                                                          : GIR_VALUES(token, patches),
                    1);
}

static gir_value add_class_token(gir_tower *t, gir_value x) {
  gir_dims shape = GIR_DIMS(1, 1, t->width);
  size_t rank = (size_t)gir_count(t, "mask_token_rank");
  if (gir_flag(t, "use_mask_token"))
    gir_module_param(t, "mask_token", (gir_dims){shape.items + shape.count - rank, rank});
  if (!has_class_token(t))
    return x;
  gir_value token =
      gir_module_param(t, "class_token", gir_flag(t, "batches_class") ? shape : GIR_DIMS(t->width));
  return join_class_token(t, gir_expand(t->b, token, GIR_DIMS(t->batch, 1, t->width)), x);
}

gir_value gir_patch_tokens(const gir_vision *v, gir_value x) {
  gir_tower *t = v->tower;
  gir_range patches = gir_word_is(t, "class_token", "last") ? (gir_range){0, -1, 1}
                                                            : (gir_range){1, GIR_DIM_NONE, 1};
  return has_class_token(t) ? gir_slice_axis(t->b, x, 1, patches) : x;
}

static gir_value stretch_table(const gir_vision *v, gir_value table, gir_extent own) {
  gir_tower *t = v->tower;
  bool is_aligned = gir_word_is(t, "table_resize", "aligned");
  bool is_linear = is_aligned || gir_word_is(t, "table_resize", "linear");
  gir_value map = gir_emit(
      t->b, &gir_op_resize, GIR_VALUES(gir_tokens_to_map(t->b, gir_patch_tokens(v, table), own)),
      GIR_ATTRS(gir_attr_dims("shape", GIR_DIMS(1, t->width, v->grid.rows, v->grid.columns)),
                gir_attr_word("mode", is_linear ? "linear" : "cubic"),
                gir_attr_word("coordinates", is_aligned ? "align_corners" : "half_pixel")));
  gir_value patches = gir_map_to_tokens(t->b, map);
  return has_class_token(t)
             ? join_class_token(t, gir_slice_axis(t->b, table, 1, (gir_range){0, 1, 1}), patches)
             : patches;
}

static gir_value pick_tokens(gir_builder *b, gir_value x, const gir_dim *order, int64_t count) {
  gir_value indices = gir_const(b, gir_build_type(b, GIR_I64, GIR_DIMS(count)),
                                gir_attr_dims("value", (gir_dims){order, (size_t)count}));
  return gir_emit(b, &gir_op_gather, GIR_VALUES(x, indices), GIR_ATTRS(gir_attr_dim("dim", 1)));
}

static gir_value add_rows_and_columns(const gir_vision *v, gir_value x) {
  gir_tower *t = v->tower;
  gir_builder *b = t->b;
  int64_t longest = gir_size(t, "position_embedding_size");
  if (gir_max_i64(v->grid.rows, v->grid.columns) > longest)
    return gir_builder_fail(b, "an image may have at most %" PRId64 " patches on a side", longest);
  gir_value table = gir_module_param(t, "position_table", GIR_DIMS(2, longest, t->width));
  gir_value columns =
      gir_slice_axis(b, gir_pick(b, table, 0, 0), 0, (gir_range){0, v->grid.columns, 1});
  gir_value rows = gir_slice_axis(b, gir_pick(b, table, 0, 1), 0, (gir_range){0, v->grid.rows, 1});
  table = gir_add(b, columns, gir_reshape_axes(b, rows, 1, 0, GIR_DIMS(1)));
  return gir_add(b, x, gir_reshape(b, table, GIR_DIMS(t->seq, t->width)));
}

/* `order` has each token's place in the image, row by row. */
static gir_value add_positions(const gir_vision *v, gir_value x, const gir_dim *order) {
  gir_tower *t = v->tower;
  if (!*gir_word(t, "position_table"))
    return x;
  if (gir_word_is(t, "position_table", "axes"))
    return add_rows_and_columns(v, x);
  gir_extent own = gir_json_is_null(gir_setting(t, "table_size"))
                       ? in_patches(t, gir_read_extent(t, "image_size"))
                       : gir_read_extent(t, "table_size");
  int64_t rows = gir_count_or(t, "table_rows", own.rows * own.columns + has_class_token(t));
  gir_dims batched = GIR_DIMS(1, rows, t->width);
  gir_value table = gir_module_param(
      t, "position_table",
      gir_word_is(t, "position_table", "grid")   ? GIR_DIMS(own.rows, own.columns, t->width)
      : gir_word_is(t, "position_table", "rows") ? GIR_DIMS(rows, t->width)
                                                 : batched);
  table = gir_slice_axis(t->b, gir_reshape(t->b, table, batched), 1,
                         (gir_range){0, own.rows * own.columns + has_class_token(t), 1});
  if (own.rows != v->grid.rows || own.columns != v->grid.columns)
    table = stretch_table(v, table, own);
  if (gir_flag(t, "comes_in_blocks"))
    table = pick_tokens(t->b, table, order, v->grid.rows * v->grid.columns);
  return gir_add(t->b, x, table);
}

/* Lists the patches of a region of the grid, tile by tile. Gives the end of the list. */
static gir_dim *list_tiles(gir_dim *out, const gir_vision *v, gir_extent start, gir_extent end,
                           gir_extent tile) {
  for (int64_t top = start.rows; top < end.rows; top += tile.rows)
    for (int64_t left = start.columns; left < end.columns; left += tile.columns)
      for (int64_t row = top; row < gir_min_i64(top + tile.rows, end.rows); row++)
        for (int64_t x = left; x < gir_min_i64(left + tile.columns, end.columns); x++)
          *out++ = row * v->grid.columns + x;
  return out;
}

/* Windows of one size lie together, so that each size takes one attention. */
static void list_windows(gir_dim *out, gir_vision *v) {
  gir_extent block = block_of(v->tower), grid = v->grid;
  gir_extent window = in_patches(v->tower, gir_read_extent(v->tower, "window_size"));
  window.rows = gir_max_i64(window.rows / block.rows, 1) * block.rows;
  window.columns = gir_max_i64(window.columns / block.columns, 1) * block.columns;
  const int64_t rows[] = {0, grid.rows - grid.rows % window.rows, grid.rows};
  const int64_t columns[] = {0, grid.columns - grid.columns % window.columns, grid.columns};
  for (size_t run = 0; run < GIR_WINDOW_RUNS; run++) {
    gir_extent start = {rows[run / 2], columns[run % 2]};
    gir_extent end = {rows[run / 2 + 1], columns[run % 2 + 1]};
    int64_t each = gir_min_i64(window.rows, end.rows - start.rows) *
                   gir_min_i64(window.columns, end.columns - start.columns);
    gir_dim *next = list_tiles(out, v, start, end, window);
    v->windows[run] = (gir_window_run){each ? (next - out) / each : 0, each};
    out = next;
  }
}

/* x in the order `to`, where it was in the order `from`. */
static gir_value reorder(const gir_vision *v, gir_value x, const gir_dim *from, const gir_dim *to) {
  int64_t count = v->grid.rows * v->grid.columns;
  gir_dim *places = gir_model_alloc(v->tower->model, 2 * (size_t)count, sizeof *places);
  if (!places || from == to)
    return x;
  for (int64_t i = 0; i < count; i++)
    places[count + from[i]] = i;
  for (int64_t i = 0; i < count; i++)
    places[i] = places[count + to[i]];
  return pick_tokens(v->tower->b, x, places, count);
}

/* Each token's row and column. With a class token, which comes last and has zeros, they count from
 * one. */
static gir_value coordinates_of(const gir_vision *v, const gir_dim *order) {
  gir_tower *t = v->tower;
  int64_t first = has_class_token(t);
  gir_dim *pairs = gir_model_alloc(t->model, 2 * (size_t)t->seq, sizeof *pairs);
  if (!pairs)
    return GIR_NO_VALUE;
  for (int64_t i = 0; i < t->seq - first; i++) {
    pairs[2 * i] = first + order[i] / v->grid.columns;
    pairs[2 * i + 1] = first + order[i] % v->grid.columns;
  }
  return gir_const(t->b, gir_build_type(t->b, GIR_I64, GIR_DIMS(t->seq, 2)),
                   gir_attr_dims("value", (gir_dims){pairs, 2 * (size_t)t->seq}));
}

/* PyTorch's MultiheadAttention, with one learned query. */
static gir_value pool_by_attention(gir_tower *t, gir_value x) {
  gir_builder *b = t->b;
  int64_t width = t->width, heads = gir_size(t, "num_attention_heads");
  const char *outer = gir_enter_module(t, "head");
  gir_value probe = gir_module_param(t, "probe", GIR_DIMS(1, 1, width));
  const char *head = gir_enter_module(t, "attention");
  gir_value weight = gir_module_param(t, "in_proj_weight", GIR_DIMS(3 * width, width));
  gir_value bias = gir_module_param(t, "in_proj_bias", GIR_DIMS(3 * width));
  gir_value qkv[] = {gir_expand(b, probe, GIR_DIMS(t->batch, 1, width)), x, x};
  for (int64_t i = 0; i < 3; i++) {
    gir_range own = {i * width, (i + 1) * width, 1};
    qkv[i] = gir_apply_linear(t, qkv[i], gir_slice_axis(b, weight, 0, own),
                              gir_slice_axis(b, bias, 0, own));
    qkv[i] = gir_split_heads(t, qkv[i], heads, NULL);
  }
  x = gir_merge_heads(t, gir_emit(b, &gir_op_attention, (gir_values){qkv, 3}, GIR_NO_ATTRS));
  x = gir_linear(t, "out_proj", x, width, true);
  gir_leave_module(t, head);
  gir_value normed = gir_norm(t, "layernorm", x);
  gir_enter_module(t, "mlp");
  x = gir_add(b, x, gir_mlp(t, normed, gir_size(t, "intermediate_size")));
  gir_leave_module(t, outer);
  return gir_pick(b, x, 1, 0);
}

static void finish_tower(gir_vision *v, gir_value x) {
  gir_tower *t = v->tower;
  bool norms_class_alone = gir_flag(t, "norms_class_alone");
  gir_norm_form form = gir_usual_norm(t);
  form.kind = gir_flag(t, "ends_in_layer_norm") ? GIR_LAYER_NORM : form.kind;
  v->last = gir_norm_as(
      t, norms_class_alone || gir_flag(t, "lacks_final_norm") ? NULL : "final_norm", x, form);
  v->pooled = norms_class_alone                ? gir_norm(t, "final_norm", gir_pick(t->b, x, 1, 0))
              : gir_flag(t, "vision_use_head") ? pool_by_attention(t, v->last)
                                               : GIR_NO_VALUE;
}

static gir_vision *plan_vision(gir_tower *t, bool is_idle) {
  gir_vision *v = gir_model_alloc(t->model, 1, sizeof *v);
  if (!v)
    return NULL;
  t->shared = v;
  t->model->reads_media = true;
  *v = (gir_vision){t, choose_size(t, is_idle)};
  v->grid = in_patches(t, v->pixels);
  int64_t patches = v->grid.rows * v->grid.columns;
  if (patches < 1 || patches > MOST_PATCHES)
    gir_config_fail(t->model, "an image must have from 1 to %d patches, not %" PRId64, MOST_PATCHES,
                    patches);
  t->seq = patches + has_class_token(t);
  return t->b->status == GIR_OK ? v : NULL;
}

gir_vision *gir_build_vision(gir_tower *t, int64_t count) {
  gir_vision *v = t ? plan_vision(t, count == 0) : NULL;
  bool has_windows = v && !gir_json_is_null(gir_setting(t, "window_size"));
  gir_dim *given = v ? gir_model_alloc(t->model, 2 * (size_t)t->seq, sizeof *given) : NULL;
  if (!given)
    return NULL;
  gir_dim samples = t->batch, *order = has_windows ? given + t->seq : given;
  t->batch = gir_dim_mul(t->b->context, samples, gir_max_i64(count, 1));
  list_tiles(given, v, (gir_extent){0}, v->grid,
             gir_flag(t, "comes_in_blocks") ? block_of(t) : v->grid);
  if (has_windows)
    list_windows(order, v);
  gir_value x = add_positions(v, add_class_token(t, embed_patches(v, samples)), given);
  x = gir_norm(t, gir_flag(t, "norms_embeddings") ? "embedding_norm" : NULL, x);
  v->embedded = gir_dropout(t, x, "embedding_dropout");
  if (*gir_word(t, "rope_axes"))
    t->coordinates = coordinates_of(v, order);
  x = gir_build_layers(t, reorder(v, v->embedded, given, order));
  finish_tower(v, reorder(v, x, order, given));
  return t->b->status == GIR_OK ? v : NULL;
}
