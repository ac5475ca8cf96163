/* Two strided convolutions, and then layers of feed-forwards around local attention and a causal
 * convolution. Its settings are named as Gemma 4's keys, and Gemma 3n has these too:
 *
 *   input_feat_size, sscp_conv_kernel_size, sscp_conv_stride_size, conf_reduction_factor
 *   looks_ahead        its convolutions pad the end of time alone, and its norms are cumulative */
#include "formats/config/conformer.h"

#include "formats/config/parts/mixing.h"
#include "formats/config/vision.h"
#include "ops/shaping.h"

#include <math.h>

enum { BATCH, TIME, FREQUENCY, CHANNEL };
enum { FRAMES_PER_SECOND = 100, MOST_CONTEXT = 4096 };
#define LONGEST_PERIOD 1e4

static gir_value clip(gir_tower *t, gir_value x) {
  double limit = gir_number(t, "gradient_clipping");
  return gir_emit(t->b, &gir_op_clamp, GIR_VALUES(x),
                  GIR_ATTRS(gir_attr_float("min", -limit), gir_attr_float("max", limit)));
}

static gir_value pad(gir_builder *b, gir_value x, gir_dims pads) {
  return gir_emit(b, &gir_op_pad, GIR_VALUES(x), GIR_ATTRS(gir_attr_dims("pads", pads)));
}

/* Whatever the config's epsilon, most norms keep their default. */
static gir_value fixed_norm(gir_tower *t, const char *name, gir_value x) {
  return gir_norm_as(t, name, x, (gir_norm_form){GIR_CAST_RMS_NORM, 1e-6});
}

static gir_value build_feed_forward(gir_tower *t, gir_value x) {
  x = gir_projection(t, "ffw_layer_1", fixed_norm(t, "pre_layer_norm", clip(t, x)), 4 * t->width,
                     false);
  x = gir_projection(t, "ffw_layer_2", gir_activation(t, x, "hidden_act"), t->width, false);
  return gir_scale_by(t, fixed_norm(t, "post_layer_norm", clip(t, x)), "residual_weight");
}

static gir_value build_convolution(gir_tower *t, gir_value x) {
  gir_builder *b = t->b;
  int64_t taps = gir_size(t, "conv_kernel_size");
  gir_value halves[2];
  x = gir_projection(t, "linear_start", gir_norm(t, "pre_layer_norm", x), 2 * t->width, false);
  gir_split_last_axis(halves, t, x, 2);
  x = gir_mul(b, halves[0], gir_unary(b, &gir_op_sigmoid, halves[1]));
  x = pad(b, gir_swap_axes(b, x, 1, 2), GIR_DIMS(0, 0, taps - 1, 0, 0, 0));
  x = gir_convolve(t, "depthwise_conv1d", x,
                   (gir_convolution){t->width, GIR_DIMS(taps), GIR_DIMS(1), .groups = t->width});
  x = gir_norm(t, "conv_norm", clip(t, gir_swap_axes(b, x, 1, 2)));
  return gir_projection(t, "linear_end", gir_activation(t, x, "hidden_act"), t->width, false);
}

/* A chunk of queries shares a context: itself, and some keys on each side. */
typedef struct chunking {
  int64_t size, count, before, after, context;
} chunking;

static chunking plan_chunks(gir_tower *t) {
  chunking c = {gir_size(t, "attention_chunk_size"),
                .before = gir_size(t, "attention_context_left") - 1,
                .after = gir_count(t, "attention_context_right")};
  c.count = gir_ceil_div(t->seq, c.size);
  c.context = c.before + c.size + c.after;
  if (c.context > MOST_CONTEXT)
    gir_config_fail(t->model, "the audio's attention spans more than %d frames", MOST_CONTEXT);
  return c;
}

/* i64[count, size]: each chunk's places, counted from its start. */
static gir_value places_in_chunks(gir_builder *b, chunking c, int64_t size) {
  gir_value starts = gir_times(b, gir_iota(b, GIR_I64, c.count), (double)c.size);
  return gir_add(b, gir_reshape(b, starts, GIR_DIMS(c.count, 1)), gir_iota(b, GIR_I64, size));
}

/* From [batch, seq, heads, dim] to [batch, heads, chunks, size, dim]. */
static gir_value cut_chunks(gir_tower *t, gir_value x, chunking c, int64_t before, int64_t size) {
  gir_builder *b = t->b;
  x = pad(b, x, GIR_DIMS(0, before, 0, 0, 0, size - before, 0, 0));
  return gir_emit(b, &gir_op_gather,
                  GIR_VALUES(gir_swap_axes(b, x, 1, 2), places_in_chunks(b, c, size)),
                  GIR_ATTRS(gir_attr_dim("dim", 2)));
}

static gir_value lies_between(gir_builder *b, gir_value x, int64_t first, int64_t last) {
  return gir_binary(b, &gir_op_and, gir_with_number(b, &gir_op_ge, x, (double)first),
                    gir_with_number(b, &gir_op_le, x, (double)last));
}

/* Gemma 4 leaves out the farthest key on each side. */
static gir_value visible_keys(gir_tower *t, chunking c) {
  gir_builder *b = t->b;
  int64_t margin = !gir_flag(t, "looks_ahead");
  gir_value offsets = gir_sub(b, gir_iota(b, GIR_I64, c.context),
                              gir_reshape(b, gir_iota(b, GIR_I64, c.size), GIR_DIMS(c.size, 1)));
  gir_value places = gir_reshape_axes(b, places_in_chunks(b, c, c.context), 1, 0, GIR_DIMS(1));
  return gir_binary(b, &gir_op_and, lies_between(b, places, c.before, c.before + t->seq - 1),
                    lies_between(b, offsets, margin, c.before + gir_max_i64(c.after - margin, 0)));
}

/* Sines and cosines of the distances from `farthest` down, as [count, width]. */
static gir_value embed_distances(gir_tower *t, int64_t farthest, int64_t count) {
  gir_builder *b = t->b;
  int64_t pairs = t->width / 2;
  gir_value rates = gir_times(b, gir_iota(b, GIR_F32, pairs),
                              -log(LONGEST_PERIOD) / (double)gir_max_i64(pairs - 1, 1));
  gir_value distances =
      gir_sub(b, gir_scalar(b, GIR_F32, (double)farthest), gir_iota(b, GIR_F32, count));
  gir_value angles =
      gir_mul(b, gir_reshape(b, distances, GIR_DIMS(count, 1)), gir_unary(b, &gir_op_exp, rates));
  gir_value sines = gir_unary(b, &gir_op_sin, angles);
  return gir_cast(b, gir_concat(b, GIR_VALUES(sines, gir_unary(b, &gir_op_cos, angles)), -1),
                  t->model->dtype);
}

/* Each query's product with every distance, shifted row by row to lie under the keys. */
static gir_value relative_scores(gir_tower *t, gir_value queries, chunking c, int64_t heads) {
  gir_builder *b = t->b;
  bool is_whole = gir_flag(t, "looks_ahead");
  int64_t count = 1 + (is_whole ? c.before + c.after : c.context / 2);
  gir_value x = embed_distances(t, is_whole ? c.before : count - 1, count);
  x = gir_cast(b, gir_linear(t, "relative_k_proj", x, t->width, false),
               gir_builder_type_of(b, queries)->dtype);
  x = gir_transpose(b, gir_reshape(b, x, GIR_DIMS(count, heads, -1)), GIR_DIMS(1, 2, 0));
  x = gir_matmul(b, gir_reshape_axes(b, queries, 2, 2, GIR_DIMS(c.count * c.size)), x);
  x = pad(b, x, GIR_DIMS(0, 0, 0, 0, 0, 0, 0, c.context + 1 - count));
  x = gir_reshape_axes(b, x, 2, 2, GIR_DIMS(c.count, c.size * (c.context + 1)));
  x = gir_slice_last_axis(t, x, 0, c.size * c.context);
  return gir_reshape_axes(b, x, 3, 1, GIR_DIMS(c.size, c.context));
}

static gir_value project_heads(gir_tower *t, const char *name, gir_value x, int64_t heads) {
  x = gir_open_heads(t, gir_projection(t, name, x, t->width, false), heads);
  return gir_flag(t, "looks_ahead") ? x : gir_cast(t->b, x, GIR_F32);
}

static gir_value attend(gir_tower *t, gir_value x) {
  gir_builder *b = t->b;
  int64_t heads = gir_size(t, "num_attention_heads"), dim = t->width / heads;
  double cap = gir_number(t, "attention_logit_cap");
  chunking c = plan_chunks(t);
  gir_value q = project_heads(t, "q_proj", x, heads), k = project_heads(t, "k_proj", x, heads);
  gir_value v = project_heads(t, "v_proj", x, heads);
  gir_dtype dtype = gir_builder_type_of(b, q)->dtype;
  gir_value scales =
      gir_unary(b, &gir_op_softplus, gir_module_param(t, "per_dim_scale", GIR_DIMS(dim)));
  q = gir_mul(b, gir_times(b, q, 1 / sqrt((double)dim) / log(2)), gir_cast(b, scales, dtype));
  k = gir_flag(t, "looks_ahead") ? k : gir_times(b, k, log2(1 + exp(1)));
  q = cut_chunks(t, q, c, 0, c.size);
  x = gir_matmul(b, q, gir_swap_axes(b, cut_chunks(t, k, c, c.before, c.context), -1, -2));
  x = gir_add(b, x, relative_scores(t, q, c, heads));
  x = gir_times(b, gir_unary(b, &gir_op_tanh, gir_with_number(b, &gir_op_div, x, cap)), cap);
  x = gir_where(b, visible_keys(t, c), gir_cast(b, x, GIR_F32), gir_scalar(b, GIR_F32, -1e9));
  x = gir_cast(b, gir_unary(b, &gir_op_softmax, x), dtype);
  x = gir_matmul(b, x, cut_chunks(t, v, c, c.before, c.context));
  x = gir_reshape(b, gir_move_axes(b, x, 1, 1, 3), GIR_DIMS(t->batch, c.count * c.size, t->width));
  return gir_cast(b, gir_slice_axis(b, x, TIME, (gir_range){0, t->seq, 1}), t->model->dtype);
}

static gir_value build_attention(gir_tower *t, gir_value x) {
  x = fixed_norm(t, "norm_pre_attn", clip(t, x));
  const char *outer = gir_enter_module(t, "self_attn");
  x = attend(t, x);
  gir_leave_module(t, outer);
  return fixed_norm(t, "norm_post_attn", clip(t, gir_projection(t, "post", x, t->width, false)));
}

static const gir_sublayer layer[] = {
    {NULL, &(const gir_part){build_feed_forward}, "feed_forward1"},
    {NULL, &(const gir_part){build_attention}},
    {NULL, &(const gir_part){build_convolution}, "lconv1d"},
    {NULL, &(const gir_part){build_feed_forward}, "feed_forward2"},
    {0},
};

static gir_value build_layer(gir_tower *t, gir_value x) {
  return fixed_norm(t, "norm_out", clip(t, gir_build_layer(t, x)));
}

/* The mean of everything in a frame and in those before it. */
static gir_value running_mean(gir_builder *b, gir_value x) {
  gir_dim frames = gir_builder_type_of(b, x)->dims[TIME];
  x = gir_reduce(b, &gir_op_reduce_mean, x, GIR_DIMS(FREQUENCY, CHANNEL), true);
  x = gir_emit(b, &gir_op_cumsum, GIR_VALUES(x), GIR_ATTRS(gir_attr_dim("dim", TIME)));
  gir_value counts = gir_plus(b, gir_iota(b, GIR_F32, frames), 1);
  return gir_div(b, x, gir_reshape(b, counts, GIR_DIMS(frames, 1, 1)));
}

static gir_value cumulative_norm(gir_tower *t, gir_value x) {
  gir_builder *b = t->b;
  const char *outer = gir_enter_module(t, "norm");
  gir_value weight = gir_module_param(t, "weight", GIR_DIMS(gir_last_dim(t, x)));
  x = gir_enter_f32(t, x);
  x = gir_sub(b, x, running_mean(b, x));
  gir_value variance =
      gir_plus(b, running_mean(b, gir_square(b, x)), gir_number(t, "sscp_conv_group_norm_eps"));
  x = gir_mul(b, x, gir_unary(b, &gir_op_rsqrt, variance));
  x = gir_leave_f32(t, gir_mul(b, x, gir_cast(b, weight, GIR_F32)));
  gir_leave_module(t, outer);
  return x;
}

static int64_t listed_size(gir_tower *t, const char *name, const gir_json *list, size_t index) {
  int64_t size = gir_config_count(t->model, gir_json_item(list, index), 0);
  if (size == 0)
    gir_config_fail(t->model, "'%s' must have sizes for two convolutions", name);
  return gir_max_i64(size, 1);
}

static int64_t channels_of(gir_tower *t, size_t step) {
  static const char name[] = "subsampling_conv_channels";
  return listed_size(t, name, gir_setting(t, name), step);
}

static gir_extent sides_of(gir_tower *t, const char *name, size_t step) {
  const gir_json *pair = gir_json_item(gir_setting(t, name), step);
  return (gir_extent){listed_size(t, name, pair, 0), listed_size(t, name, pair, 1)};
}

/* Takes and gives [batch, time, frequency, channels]. */
static gir_value subsample(gir_tower *t, gir_value x, size_t step) {
  gir_builder *b = t->b;
  bool looks_ahead = gir_flag(t, "looks_ahead");
  gir_extent kernel = sides_of(t, "sscp_conv_kernel_size", step);
  gir_extent stride = sides_of(t, "sscp_conv_stride_size", step);
  const char *outer = gir_enter_module(t, step ? "layer1" : "layer0");
  x = gir_move_axes(b, x, CHANNEL, 1, 1);
  x = looks_ahead ? pad(b, x, GIR_DIMS(0, 0, 0, 1, 0, 0, kernel.rows - 1, 1)) : x;
  x = gir_convolve(t, "conv", x,
                   (gir_convolution){channels_of(t, step), GIR_DIMS(kernel.rows, kernel.columns),
                                     GIR_DIMS(stride.rows, stride.columns), !looks_ahead});
  x = gir_move_axes(b, x, 1, 1, CHANNEL);
  gir_norm_form form = {GIR_LAYER_NORM, gir_number(t, "norm_eps"), .lacks_bias = true};
  x = gir_unary(b, &gir_op_relu,
                looks_ahead ? cumulative_norm(t, x) : gir_norm_as(t, "norm", x, form));
  gir_leave_module(t, outer);
  return x;
}

gir_value gir_build_conformer(gir_tower *t, int64_t seconds) {
  gir_builder *b = t->b;
  int64_t frames = seconds * FRAMES_PER_SECOND;
  int64_t bands = gir_count_or(t, "input_feat_size", channels_of(t, 0) / 4 * 4);
  gir_value x =
      gir_module_input(t, "input_features", t->model->dtype, GIR_DIMS(t->batch, frames, bands));
  const char *outer = gir_enter_module(t, "audio_tower");
  const char *tower = gir_enter_module(t, "subsample_conv_projection");
  x = subsample(t, subsample(t, gir_reshape_axes(b, x, CHANNEL, 0, GIR_DIMS(1)), 0), 1);
  if (b->status != GIR_OK)
    return GIR_NO_VALUE;
  t->seq = gir_builder_type_of(b, x)->dims[TIME];
  x = gir_linear(t, "input_proj_linear", gir_close_heads(t, x), t->width, false);
  gir_leave_module(t, tower);
  x = gir_build_layers(t, x);
  x = gir_slice_axis(b, x, TIME,
                     (gir_range){0, t->seq, gir_count_or(t, "conf_reduction_factor", 1)});
  if (gir_count(t, "output_proj_dims"))
    x = gir_linear(t, "output_proj", x, gir_size(t, "output_proj_dims"), true);
  gir_leave_module(t, outer);
  return x;
}

/* clang-format off */
#define LIKE_CONFORMER                                                                             \
  "is_encoder:true norm:cast_rms norm_eps<rms_norm_eps rms_norm_eps=1e-6 gradient_clipping=1e10 "

static const gir_family towers[] = {
    {"gemma3n_audio",
     LIKE_CONFORMER "looks_ahead:true hidden_size=1536 hidden_act:silu vocab_size=128 "
     "vocab_offset=262272 input_feat_size=128 conf_reduction_factor=4 "
     "num_hidden_layers|conf_num_hidden_layers=12 num_attention_heads|conf_num_attention_heads=8 "
     "attention_chunk_size|conf_attention_chunk_size=12 "
     "attention_context_left|conf_attention_context_left=13 "
     "attention_context_right|conf_attention_context_right=0 "
     "attention_logit_cap|conf_attention_logit_cap=50 conv_kernel_size|conf_conv_kernel_size=5 "
     "residual_weight|conf_residual_weight=0.5 sscp_conv_group_norm_eps=0.001 "
     "subsampling_conv_channels|sscp_conv_channel_size=[128,32] "
     "sscp_conv_kernel_size=[[3,3],[3,3]] sscp_conv_stride_size=[[2,2],[2,2]]",
     "layers=conformer layer0=conv_0 layer1=conv_1 feed_forward1=ffw_layer_start "
     "feed_forward2=ffw_layer_end norm_pre_attn=attention.pre_attn_norm self_attn=attention.attn "
     "post=attention.post norm_post_attn=attention.post_norm norm_out=norm "
     "relative_k_proj=relative_position_embedding.pos_proj",
     layer, .ignores_other_keys = true, .build_layer = build_layer},
    {"gemma4_audio",
     LIKE_CONFORMER "hidden_size=1024 num_hidden_layers=12 num_attention_heads=8 hidden_act=silu "
     "attention_chunk_size=12 attention_context_left=13 attention_context_right=0 "
     "attention_logit_cap=50 conv_kernel_size=5 residual_weight=0.5 output_proj_dims=1536 "
     "subsampling_conv_channels=[128,32] sscp_conv_kernel_size:[[3,3],[3,3]] "
     "sscp_conv_stride_size:[[2,2],[2,2]] wraps_linears:true use_clipped_linears=true",
     "post=self_attn.post", layer, .ignores_other_keys = true, .build_layer = build_layer},
};
/* clang-format on */

gir_tower *gir_open_conformer(gir_tower *wrapper, const char *type) {
  return gir_open_tower(wrapper->model, &towers[strcmp(type, towers->type) != 0],
                        gir_setting(wrapper, "audio_config"));
}
