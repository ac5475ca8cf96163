#include "formats/config/parts/projectors.h"

#include "formats/config/parts/feed_forward.h"
#include "ops/shaping.h"

#include <math.h>

/* The state before the layer of that number, which may count from the back. */
static gir_value hidden_state(const gir_vision *v, const gir_json *number) {
  gir_tower *t = v->tower;
  int64_t index = INT64_MAX;
  gir_json_as_integer(&index, number);
  index += index < 0 ? t->layer_count + 1 : 0;
  if (index >= 0 && index <= t->layer_count)
    return index == 0 ? v->embedded : t->layers[index - 1].output;
  gir_config_fail(t->model, "'vision_feature_layer' must name one of the %" PRId64 " layers",
                  t->layer_count);
  return GIR_NO_VALUE;
}

/* The states that vision_feature_layer names, side by side. */
static gir_value select_features(gir_tower *wrapper, const gir_vision *v) {
  const gir_json *layers = gir_setting(wrapper, "vision_feature_layer");
  gir_value *states = gir_model_alloc(wrapper->model, layers->count + 1, sizeof *states);
  if (!states || layers->count == 0)
    return hidden_state(v, layers);
  for (size_t i = 0; i < layers->count; i++)
    states[i] = hidden_state(v, &layers->items[i]);
  return gir_concat(wrapper->b, (gir_values){states, layers->count}, -1);
}

/* The default strategy drops the first token, whether or not that is a class token. */
static gir_value apply_strategy(gir_tower *wrapper, gir_value x) {
  return gir_word_is(wrapper, "vision_feature_select_strategy", "default")
             ? gir_slice_axis(wrapper->b, x, 1, (gir_range){1, GIR_DIM_NONE, 1})
             : x;
}

/* Gives [images, rows, columns, a block's rows, its columns, width]. Some configs describe a
 * projector that no image can pass. The model still has its params, and runs on text. */
static gir_value cut_blocks(gir_tower *t, gir_value x, gir_extent *grid, gir_extent block) {
  if (!gir_has_images(t->model)) {
    *grid = block;
    x = gir_zeros(t->b, t->model->dtype,
                  GIR_DIMS(1, block.rows * block.columns, gir_last_dim(t, x)));
  }
  if (grid->rows % block.rows || grid->columns % block.columns)
    gir_config_fail(t->model,
                    "blocks of %" PRId64 "x%" PRId64 " do not tile the %" PRId64 "x%" PRId64
                    " patches of an image",
                    block.rows, block.columns, grid->rows, grid->columns);
  *grid = (gir_extent){grid->rows / block.rows, grid->columns / block.columns};
  x = gir_reshape_axes(t->b, x, 1, 1,
                       GIR_DIMS(grid->rows, block.rows, grid->columns, block.columns));
  return gir_swap_axes(t->b, x, 2, 3);
}

static gir_value as_tokens(gir_builder *b, gir_value blocks, gir_extent grid) {
  return gir_reshape_axes(b, blocks, 1, 5, GIR_DIMS(grid.rows * grid.columns, -1));
}

/* Makes one token of each block of that many, by joining their features. Updates the grid. */
static gir_value merge_blocks(gir_tower *t, gir_value x, gir_extent *grid, gir_extent block) {
  x = cut_blocks(t, x, grid, block);
  return as_tokens(t->b, x, *grid);
}

/* The block that shrinks each side by that ratio. */
static gir_extent block_for(gir_tower *t, const char *ratio) {
  double side = 1 / gir_number(t, ratio);
  if (!(side >= 1 && side <= UINT16_MAX)) {
    gir_config_fail(t->model, "'%s' must be 1 over a whole number", ratio);
    side = 1;
  }
  return (gir_extent){(int64_t)side, (int64_t)side};
}

static gir_value two_layers(gir_tower *wrapper, gir_value x, int64_t inner, int64_t width) {
  bool has_bias = gir_flag(wrapper, "multimodal_projector_bias");
  x = gir_linear(wrapper, "linear_1", x, inner, has_bias);
  return gir_linear(wrapper, "linear_2", gir_activation(wrapper, x, "projector_hidden_act"), width,
                    has_bias);
}

gir_image_tokens gir_project_llava(gir_tower *wrapper, const gir_vision *v, int64_t width) {
  gir_value x = apply_strategy(wrapper, select_features(wrapper, v));
  gir_enter_module(wrapper, "multi_modal_projector");
  return (gir_image_tokens){two_layers(wrapper, x, width, width),
                            {1, gir_shape_of(wrapper->b, x).dims[1]}};
}

gir_image_tokens gir_project_mistral3(gir_tower *wrapper, const gir_vision *v, int64_t width) {
  gir_model *m = wrapper->model;
  gir_value x = select_features(wrapper, v);
  gir_extent grid = v->grid;
  const gir_json *eps = gir_json_member(gir_setting(wrapper, "text_config"), "rms_norm_eps");
  gir_enter_module(wrapper, "multi_modal_projector");
  x = gir_norm_as(wrapper, "norm", x,
                  (gir_norm_form){GIR_RMS_NORM, gir_config_number(m, eps, 1e-6)});
  x = cut_blocks(wrapper, x, &grid, gir_read_extent(wrapper, "spatial_merge_size"));
  x = as_tokens(wrapper->b, gir_move_axes(wrapper->b, x, 5, 1, 3), grid);
  x = gir_linear(wrapper, "patch_merger.merging_layer", x, v->tower->width, false);
  return (gir_image_tokens){two_layers(wrapper, x, width, width), grid};
}

gir_image_tokens gir_project_gemma3(gir_tower *wrapper, const gir_vision *v, int64_t width) {
  gir_builder *b = wrapper->b;
  int64_t side = (int64_t)sqrt((double)gir_size(wrapper, "mm_tokens_per_image"));
  int64_t block = gir_max_i64(v->grid.rows / side, 1);
  gir_enter_module(wrapper, "multi_modal_projector");
  gir_value x = gir_emit(b, &gir_op_avg_pool, GIR_VALUES(gir_tokens_to_map(b, v->last, v->grid)),
                         GIR_ATTRS(gir_attr_dims("kernel", GIR_DIMS(block, block)),
                                   gir_attr_dims("strides", GIR_DIMS(block, block))));
  x = gir_norm_as(wrapper, "mm_soft_emb_norm", gir_map_to_tokens(b, x),
                  (gir_norm_form){GIR_OFFSET_RMS_NORM, gir_number(v->tower, "norm_eps")});
  gir_value matrix =
      gir_module_param(wrapper, "mm_input_projection_weight", GIR_DIMS(v->tower->width, width));
  return (gir_image_tokens){gir_matmul(b, x, matrix),
                            {v->grid.rows / block, v->grid.columns / block}};
}

gir_image_tokens gir_project_internvl(gir_tower *wrapper, const gir_vision *v, int64_t width) {
  bool takes_last = gir_json_number(gir_setting(wrapper, "vision_feature_layer")) == -1;
  gir_value x = gir_patch_tokens(v, takes_last ? v->last : select_features(wrapper, v));
  gir_extent grid = v->grid;
  x = merge_blocks(wrapper, x, &grid, block_for(wrapper, "downsample_ratio"));
  gir_enter_module(wrapper, "multi_modal_projector");
  x = gir_norm_as(wrapper, "layer_norm", x, (gir_norm_form){GIR_LAYER_NORM, 1e-5});
  return (gir_image_tokens){two_layers(wrapper, x, width, width), grid};
}

gir_image_tokens gir_project_idefics3(gir_tower *wrapper, const gir_vision *v, int64_t width) {
  gir_extent grid = v->grid;
  gir_enter_module(wrapper, "connector");
  gir_value x = merge_blocks(wrapper, v->last, &grid, gir_read_extent(wrapper, "scale_factor"));
  return (gir_image_tokens){gir_linear(wrapper, "modality_projection.proj", x, width, false), grid};
}

/* The patches of a block lie together already. */
static gir_value merge_as_qwen(gir_tower *t, gir_value x, gir_extent grid, bool norms_merged) {
  x = gir_norm(t, norms_merged ? NULL : "merger_norm", x);
  x = gir_reshape_axes(t->b, x, 1, 2, GIR_DIMS(grid.rows * grid.columns, -1));
  x = gir_norm(t, norms_merged ? "merger_norm" : NULL, x);
  x = gir_unary(t->b, &gir_op_gelu, gir_linear(t, "merger_up", x, gir_last_dim(t, x), true));
  return gir_linear(t, "merger_down", x, gir_size(t, "out_hidden_size"), true);
}

gir_image_tokens gir_project_qwen(gir_tower *wrapper, const gir_vision *v, int64_t width) {
  (void)width;
  gir_tower *t = v->tower;
  gir_extent block = gir_read_extent(t, "spatial_merge_size");
  gir_image_tokens made = {.grid = {v->grid.rows / block.rows, v->grid.columns / block.columns}};
  const gir_json *taps =
      gir_config_group(t->model, gir_setting(t, "deepstack_visual_indexes"), GIR_JSON_BEGIN_ARRAY);
  gir_value *deep = gir_model_alloc(t->model, (size_t)t->layer_count, sizeof *deep);
  gir_enter_module(wrapper, "vision_tower");
  const char *tower = gir_enter_module(t, "merger");
  made.tokens = merge_as_qwen(t, v->last, made.grid, false);
  for (int64_t layer = 0; deep && layer < t->layer_count; layer++)
    deep[layer] = GIR_NO_VALUE;
  /* A merger for a layer that the tower lacks still has its params. */
  for (size_t i = 0; deep && i < taps->count && t->b->status == GIR_OK; i++) {
    int64_t layer = gir_config_count(t->model, &taps->items[i], 0);
    gir_leave_module(t, tower);
    gir_enter_module(t, gir_name_format(t->b->context, "deepstack_merger_list.%zu", i));
    gir_value x = layer < t->layer_count ? t->layers[layer].output : v->last;
    x = merge_as_qwen(t, x, made.grid, true);
    if (layer < t->layer_count && deep[layer] == GIR_NO_VALUE)
      deep[layer] = x;
  }
  made.deep.items = deep;
  for (int64_t layer = 0; deep && layer < t->layer_count; layer++)
    if (deep[layer] != GIR_NO_VALUE)
      deep[made.deep.count++] = deep[layer];
  return made;
}

/* A config may give a module a width that its input does not have. */
static gir_value as_wide_as(gir_tower *t, gir_value x, const char *setting) {
  gir_shape shape = gir_shape_of(t->b, x);
  gir_dim width = gir_size(t, setting), found = gir_last_dim(t, x);
  if (found == width || shape.rank == 0)
    return x;
  if (gir_has_images(t->model))
    gir_config_fail(t->model, "'%s' is %" PRId64 ", but what it must fit is %" PRId64 " wide",
                    setting, width, found);
  shape.dims[shape.rank - 1] = width;
  return gir_zeros(t->b, t->model->dtype, gir_shape_dims(&shape));
}

gir_image_tokens gir_project_llama4(gir_tower *wrapper, const gir_vision *v, int64_t width) {
  gir_tower *t = v->tower;
  gir_extent grid = v->grid;
  int64_t outputs = gir_size(t, "projector_output_dim");
  const char *outer = gir_enter_module(wrapper, "vision_tower");
  gir_enter_module(t, "vision_adapter.mlp");
  gir_value x =
      merge_blocks(t, gir_patch_tokens(v, v->last), &grid, block_for(t, "pixel_shuffle_ratio"));
  x = gir_linear(t, "fc1", as_wide_as(t, x, "intermediate_size"),
                 gir_size(t, "projector_input_dim"), false);
  x = gir_dropout(t, gir_unary(t->b, &gir_op_gelu, x), "projector_dropout");
  x = gir_unary(t->b, &gir_op_gelu,
                gir_linear(t, "fc2", as_wide_as(t, x, "projector_output_dim"), outputs, false));
  gir_leave_module(t, outer);
  x = gir_linear(t, "multi_modal_projector.linear_1", as_wide_as(t, x, "vision_output_dim"), width,
                 false);
  return (gir_image_tokens){x, grid};
}

gir_image_tokens gir_project_kimi(gir_tower *wrapper, const gir_vision *v, int64_t width) {
  gir_extent grid = v->grid;
  gir_norm_form norm = {GIR_LAYER_NORM, gir_number(wrapper, "projection_layer_norm_eps")};
  gir_enter_module(wrapper, "mm_projector");
  gir_value x = as_wide_as(wrapper, v->last, "projection_hidden_size");
  x = as_wide_as(v->tower, gir_norm_as(wrapper, "pre_norm", x, norm), "hidden_size");
  x = merge_blocks(wrapper, x, &grid, gir_read_extent(v->tower, "spatial_merge_size"));
  return (gir_image_tokens){two_layers(wrapper, x, gir_last_dim(wrapper, x), width), grid};
}

gir_image_tokens gir_project_step(gir_tower *wrapper, const gir_vision *v, int64_t width) {
  static const char *const names[] = {"downsampler1", "downsampler2"};
  gir_convolution halving = {v->tower->width, GIR_DIMS(3, 3), GIR_DIMS(2, 2), 1, .has_bias = true};
  gir_extent grid = v->grid;
  const char *outer = gir_enter_module(wrapper, "vision_tower");
  gir_value x = gir_tokens_to_map(wrapper->b, v->last, grid);
  for (size_t i = 0; i < GIR_COUNT_OF(names); i++) {
    halving.outputs *= 2;
    x = gir_convolve(wrapper, names[i], x, halving);
    grid = (gir_extent){(grid.rows + 1) / 2, (grid.columns + 1) / 2};
  }
  x = gir_map_to_tokens(wrapper->b, x);
  gir_leave_module(wrapper, outer);
  return (gir_image_tokens){
      gir_linear(wrapper, "multi_modal_projector", x, width, gir_flag(wrapper, "projector_bias")),
      grid};
}

gir_image_tokens gir_project_glm(gir_tower *wrapper, const gir_vision *v, int64_t width) {
  gir_tower *t = v->tower;
  gir_builder *b = t->b;
  gir_extent block = gir_read_extent(t, "spatial_merge_size");
  gir_extent grid = {v->grid.rows / block.rows, v->grid.columns / block.columns};
  gir_dims sides = GIR_DIMS(block.rows, block.columns);
  width = gir_size(t, "out_hidden_size");
  gir_enter_module(wrapper, "vision_tower");
  gir_value x = gir_reshape(b, v->last, GIR_DIMS(-1, block.rows, block.columns, t->width));
  x = gir_convolve(t, "downsample", gir_move_axes(b, x, 3, 1, 1),
                   (gir_convolution){width, sides, sides, .has_bias = true});
  x = gir_reshape(b, x, GIR_DIMS(t->batch, grid.rows * grid.columns, width));
  gir_enter_module(t, "merger");
  x = gir_norm_as(t, "post_projection_norm", gir_linear(t, "proj", x, width, false),
                  (gir_norm_form){GIR_LAYER_NORM, 1e-5});
  gir_define(t, "mlp_bias:false");
  x = gir_mlp(t, gir_unary(b, &gir_op_gelu, x), gir_size(t, "projection_intermediate_size"));
  return (gir_image_tokens){x, grid};
}

gir_image_tokens gir_project_minimax(gir_tower *wrapper, const gir_vision *v, int64_t width) {
  int64_t inner = gir_size(wrapper, "projector_hidden_size");
  gir_extent block = gir_read_extent(v->tower, "spatial_merge_size");
  gir_extent grid = {v->grid.rows / block.rows, v->grid.columns / block.columns};
  gir_enter_module(wrapper, "multi_modal_projector");
  gir_value x = two_layers(wrapper, v->last, inner, width);
  x = gir_reshape_axes(wrapper->b, x, 1, 2, GIR_DIMS(grid.rows * grid.columns, -1));
  gir_rename_modules(wrapper, "linear_1=merge_linear_1 linear_2=merge_linear_2");
  return (gir_image_tokens){two_layers(wrapper, x, inner, width), grid};
}
