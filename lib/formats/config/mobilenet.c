/* Gemma 3n's vision tower, which is timm's mobilenetv5_300m_enc. No key gives its sizes. Maps are
 * [images, channels, rows, columns]. */
#include "formats/config/vision.h"

#include "ops/shaping.h"

enum { IMAGES, CHANNELS, ROWS, COLUMNS };
enum { STEM = 64, FEATURES = 2048, OUTPUT_SIDE = 16, USUAL_SIDE = 768 };

typedef struct convolution {
  int64_t outputs, kernel, stride; /* No outputs are as many as the inputs, each from its own. */
  bool has_bias;
} convolution;

static gir_dim extent_of(const gir_tower *t, gir_value x, size_t axis) {
  return gir_builder_type_of(t->b, x)->dims[axis];
}

/* Pads as TensorFlow's "same" does, with any odd one at the end. */
static gir_value convolve(gir_tower *t, const char *name, gir_value x, convolution c) {
  int64_t stride = gir_max_i64(c.stride, 1), channels = extent_of(t, x, CHANNELS);
  gir_dim pads[8] = {0};
  for (size_t axis = ROWS; stride > 1 && axis <= COLUMNS; axis++) {
    int64_t all = c.kernel - 1 - (extent_of(t, x, axis) - 1) % stride;
    pads[axis] = all / 2;
    pads[4 + axis] = all - all / 2;
  }
  if (stride > 1)
    x = gir_emit(t->b, &gir_op_pad, GIR_VALUES(x),
                 GIR_ATTRS(gir_attr_dims("pads", (gir_dims){pads, 8})));
  return gir_convolve(t, name, x,
                      (gir_convolution){c.outputs ? c.outputs : channels,
                                        GIR_DIMS(c.kernel, c.kernel), GIR_DIMS(stride, stride),
                                        stride > 1 ? 0 : c.kernel / 2, c.outputs ? 1 : channels,
                                        c.has_bias});
}

static gir_value scale_channels(gir_tower *t, const char *name, gir_value x) {
  gir_dim channels = extent_of(t, x, CHANNELS);
  gir_value scales = gir_module_param(t, name, GIR_DIMS(channels));
  return gir_mul(t->b, x, gir_reshape(t->b, scales, GIR_DIMS(channels, 1, 1)));
}

static gir_value norm(gir_tower *t, const char *name, gir_value x, bool activates) {
  gir_builder *b = t->b;
  const char *outer = gir_enter_module(t, name);
  gir_value mean = gir_reduce(b, &gir_op_reduce_mean, gir_square(b, x), GIR_DIMS(CHANNELS), true);
  x = gir_mul(b, x, gir_unary(b, &gir_op_rsqrt, gir_plus(b, mean, 1e-6)));
  x = scale_channels(t, "weight", x);
  x = activates ? gir_activation(t, x, "hidden_act") : x;
  gir_leave_module(t, outer);
  return x;
}

static gir_value convolve_and_norm(gir_tower *t, const char *name, gir_value x, convolution c,
                                   bool activates) {
  const char *outer = gir_enter_module(t, name);
  x = norm(t, "bn", convolve(t, "conv", x, c), activates);
  gir_leave_module(t, outer);
  return x;
}

/* So many blocks alike. With heads, each is attention and then such a block. */
typedef struct run {
  int64_t count, outputs, expansion, stride;
  int64_t first_kernel, middle_kernel; /* Of the depthwise convolutions; 0 is none. */
  int64_t heads, head_dim, key_stride;
  bool is_fused; /* The expansion is a full convolution of 3 by 3. */
} run;

enum { STAGES = 4, MOST_RUNS = 5 };
static const run stages[STAGES][MOST_RUNS] = {
    {{1, 128, 4, 2, .is_fused = true}, {2, 128, 4, 1, .is_fused = true}},
    {{1, 256, 6, 2, 3, 5},
     {1, 256, 4, 1, 5},
     {1, 256, 4, 1, 3},
     {1, 256, 4, 1, 5},
     {1, 256, 4, 1, 3}},
    {{1, 640, 6, 2, 5, 5}, {7, 640, 4, 1, 5}, {1, 640, 1, 1}, {14, 640, 2, 1, 0, 0, 12, 64, 2}},
    {{1, 1280, 6, 2, 5, 5}, {19, 1280, 2, 1, 0, 0, 16, 96, 1}},
};

static gir_value invert(gir_tower *t, gir_value x, const run *r) {
  int64_t inner = extent_of(t, x, CHANNELS) * r->expansion;
  if (r->is_fused) {
    x = norm(t, "bn1", convolve(t, "conv_exp", x, (convolution){inner, 3, r->stride}), true);
    return norm(t, "bn2", convolve(t, "conv_pwl", x, (convolution){r->outputs, 1}), false);
  }
  if (r->first_kernel)
    x = convolve_and_norm(t, "dw_start", x, (convolution){0, r->first_kernel}, false);
  x = convolve_and_norm(t, "pw_exp", x, (convolution){inner, 1}, true);
  if (r->middle_kernel)
    x = convolve_and_norm(t, "dw_mid", x, (convolution){0, r->middle_kernel, r->stride}, true);
  return convolve_and_norm(t, "pw_proj", x, (convolution){r->outputs, 1}, false);
}

/* Gives [images, heads, places, dim]. */
static gir_value project(gir_tower *t, const char *name, gir_value x, int64_t heads, int64_t dim,
                         int64_t stride) {
  const char *outer = gir_enter_module(t, name);
  if (stride > 1)
    x = norm(t, "norm", convolve(t, "down_conv", x, (convolution){0, 3, stride}), false);
  x = convolve(t, "proj", x, (convolution){heads * dim, 1});
  x = gir_reshape(t->b, x, GIR_DIMS(t->batch, heads, dim, -1));
  x = gir_unary(t->b, &gir_op_copy, gir_swap_axes(t->b, x, 2, 3));
  gir_leave_module(t, outer);
  return x;
}

static gir_value attend(gir_tower *t, gir_value x, const run *r) {
  gir_builder *b = t->b;
  gir_dim rows = extent_of(t, x, ROWS), columns = extent_of(t, x, COLUMNS);
  x = norm(t, "norm", x, false);
  const char *outer = gir_enter_module(t, "attn");
  gir_value heads[3] = {project(t, "query", x, r->heads, r->head_dim, 1)};
  heads[1] = project(t, "key", x, 1, r->head_dim, r->key_stride);
  heads[2] = project(t, "value", x, 1, r->head_dim, r->key_stride);
  x = gir_emit(b, &gir_op_attention, (gir_values){heads, 3}, GIR_NO_ATTRS);
  x = gir_reshape(b, gir_swap_axes(b, x, 2, 3), GIR_DIMS(t->batch, -1, rows, columns));
  x = convolve(t, "output.proj", x, (convolution){r->outputs, 1});
  gir_leave_module(t, outer);
  return x;
}

static gir_value build_stage(gir_tower *t, gir_value x, size_t stage) {
  int number = 0;
  for (const run *r = stages[stage]; r < stages[stage] + MOST_RUNS; r++) {
    for (int64_t i = 0; i < r->count * (r->heads ? 2 : 1) && t->b->status == GIR_OK; i++) {
      const char *outer =
          gir_enter_module(t, gir_name_format(t->b->context, "blocks.%zu.%d", stage, number++));
      gir_value result = (r->heads && i % 2 == 0 ? attend : invert)(t, x, r);
      result = r->is_fused ? result : scale_channels(t, "layer_scale.gamma", result);
      x = r->stride == 1 ? gir_add(t->b, result, x) : result;
      gir_leave_module(t, outer);
    }
  }
  return x;
}

static gir_value resize(gir_tower *t, gir_value x, gir_extent to, bool is_linear) {
  gir_dims shape = GIR_DIMS(t->batch, extent_of(t, x, CHANNELS), to.rows, to.columns);
  return gir_emit(t->b, &gir_op_resize, GIR_VALUES(x),
                  GIR_ATTRS(gir_attr_dims("shape", shape),
                            gir_attr_word("mode", is_linear ? "linear" : "nearest"),
                            gir_attr_word("coordinates", is_linear ? "half_pixel" : "asymmetric"),
                            gir_attr_word("rounding", "floor")));
}

/* Joins the last two stages' maps, and brings them to one size whatever the image's. */
static gir_value fuse_scales(gir_tower *t, gir_value fine, gir_value coarse) {
  gir_builder *b = t->b;
  gir_extent size = {extent_of(t, fine, ROWS), extent_of(t, fine, COLUMNS)};
  const char *adapter = gir_enter_module(t, "msfa"), *inner = gir_enter_module(t, "ffn");
  gir_value x = gir_concat(b, GIR_VALUES(fine, resize(t, coarse, size, false)), CHANNELS);
  x = invert(t, x, &(run){1, FEATURES, 2, 1});
  gir_leave_module(t, inner);
  gir_dims block = GIR_DIMS(size.rows / OUTPUT_SIDE, size.columns / OUTPUT_SIDE);
  if (size.rows % OUTPUT_SIDE || size.columns % OUTPUT_SIDE)
    x = resize(t, x, (gir_extent){OUTPUT_SIDE, OUTPUT_SIDE}, true);
  else
    x = gir_emit(b, &gir_op_avg_pool, GIR_VALUES(x),
                 GIR_ATTRS(gir_attr_dims("kernel", block), gir_attr_dims("strides", block)));
  x = norm(t, "norm", x, false);
  gir_leave_module(t, adapter);
  return x;
}

gir_vision *gir_build_mobilenet(gir_tower *t, int64_t count) {
  gir_media asked = t->model->media;
  gir_vision *v = gir_model_alloc(t->model, 1, sizeof *v);
  if (!gir_word_is(t, "architecture", "mobilenetv5_300m_enc") ||
      gir_setting(t, "model_args")->count)
    gir_config_refuse(t->model, "of timm's models, gir knows only mobilenetv5_300m_enc as it is");
  if (!v || t->b->status != GIR_OK)
    return NULL;
  t->model->reads_media = true;
  t->batch = gir_dim_mul(t->b->context, t->batch, gir_max_i64(count, 1));
  *v = (gir_vision){t, {USUAL_SIDE, USUAL_SIDE}, {OUTPUT_SIDE, OUTPUT_SIDE}};
  v->pixels = asked.height ? (gir_extent){asked.height, asked.width} : v->pixels;
  gir_value x = gir_module_input(t, "pixel_values", t->model->dtype,
                                 GIR_DIMS(t->batch, 3, v->pixels.rows, v->pixels.columns));
  const char *outer = gir_enter_module(t, "timm_model");
  x = convolve_and_norm(t, "conv_stem", x, (convolution){STEM, 3, 2, true}, true);
  for (size_t stage = 0; stage < STAGES - 1; stage++)
    x = build_stage(t, x, stage);
  v->last = gir_map_to_tokens(t->b, fuse_scales(t, x, build_stage(t, x, STAGES - 1)));
  gir_leave_module(t, outer);
  return t->b->status == GIR_OK ? v : NULL;
}
