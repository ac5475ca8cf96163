#include "formats/config/parts/gemma.h"

#include "formats/config/parts/attention.h"
#include "formats/config/parts/feed_forward.h"
#include "formats/config/parts/mixing.h"
#include "ops/promotion.h"
#include "ops/shaping.h"

#include <math.h>

enum { BATCH, SEQ, HEADS };

/* The tower's `shared`. */
typedef struct handed_on {
  gir_value per_layer; /* [batch, seq, layers, width] */
  gir_heads latest[2]; /* Of the full layers, and of the sliding ones. */
  bool has_latest[2];
} handed_on;

static bool shares_keys(gir_tower *t) {
  return t->layer->index >= t->layer_count - gir_count(t, "num_kv_shared_layers");
}

static gir_value project(gir_tower *t, const char *name, gir_value x, const char *heads) {
  int64_t count = gir_size(t, heads), width = gir_width_of_heads(t, count, gir_size(t, "head_dim"));
  return gir_open_heads(t, gir_projection(t, name, x, width, gir_flag(t, "qkv_bias")), count);
}

static gir_value place(gir_tower *t, gir_value x, const char *norm) {
  return gir_rotate(t, gir_swap_axes(t->b, gir_norm(t, norm, x), SEQ, HEADS), t->layer->rotation);
}

static void make_keys(gir_heads *out, gir_tower *t, gir_value x) {
  gir_value keys = project(t, "k_proj", x, "num_key_value_heads");
  gir_value values = gir_flag(t, "attention_k_eq_v") && gir_layer_is(t, GIR_FULL_ATTENTION)
                         ? keys
                         : project(t, "v_proj", x, "num_key_value_heads");
  out->key = place(t, keys, "k_norm");
  out->value = gir_swap_axes(t->b, gir_plain_norm(t, "v_norm", values), SEQ, HEADS);
}

static gir_value build_attention(gir_tower *t, gir_value x) {
  bool slides = gir_layer_is(t, GIR_SLIDING_ATTENTION), is_shared = shares_keys(t);
  handed_on *kept = gir_flag(t, "is_encoder") ? &(handed_on){0} : t->shared;
  if (is_shared && !kept->has_latest[slides])
    return gir_builder_fail(t->b,
                            "layer %" PRId64 " shares keys, but no %s layer before it has any",
                            t->layer->index, t->layer->type);
  gir_check_groups(t, "num_attention_heads", "num_key_value_heads");
  gir_heads *heads = &kept->latest[slides];
  heads->query = place(t, project(t, "q_proj", x, "num_attention_heads"), "q_norm");
  if (!is_shared)
    make_keys(heads, t, x);
  kept->has_latest[slides] = true;
  x = gir_merge_heads(t, gir_attend(t, *heads, 1, (gir_attr){0}));
  return gir_projection(t, "o_proj", x, t->width, gir_flag(t, "out_bias"));
}

static void prepare_attention(gir_tower *t) { gir_prepare_rotation(t, gir_size(t, "head_dim")); }

const gir_part gir_part_gemma_attention = {build_attention, prepare_attention};

static gir_value build_mlp(gir_tower *t, gir_value x) {
  bool is_wide = gir_flag(t, "use_double_wide_mlp") && shares_keys(t);
  return gir_mlp(t, x, gir_size(t, "intermediate_size") * (is_wide ? 2 : 1));
}

const gir_part gir_part_gemma_mlp = {build_mlp};

static gir_value pad_over(gir_tower *t, gir_value ids, const char *token) {
  gir_value is_token = gir_with_number(t->b, &gir_op_eq, ids, (double)gir_count(t->wrapper, token));
  return gir_where(t->b, is_token, gir_scalar_dim(t->b, GIR_I64, gir_count(t, "pad_token_id")),
                   ids);
}

/* A token without a row of its own takes the first, and under pads_media one of an image or of
 * sound takes the padding's. */
static gir_value rows_of_tokens(gir_tower *t, int64_t rows) {
  gir_builder *b = t->b;
  gir_value ids = t->input_ids;
  if (t->wrapper && gir_flag(t->wrapper, "pads_media"))
    ids = pad_over(t, pad_over(t, ids, "image_token_id"), "audio_token_id");
  if (rows >= gir_size(t, "vocab_size"))
    return ids;
  return gir_masked(b, gir_with_number(b, &gir_op_lt, ids, (double)rows), ids);
}

void gir_embed_for_layers(gir_tower *t, gir_value x) {
  gir_builder *b = t->b;
  handed_on *kept = t->shared = gir_model_alloc(t->model, 1, sizeof *kept);
  int64_t width = gir_count(t, "hidden_size_per_layer_input");
  if (!kept || width == 0)
    return;
  int64_t all = gir_width_of_heads(t, t->layer_count, width);
  int64_t rows = gir_size(t, "vocab_size_per_layer_input");
  const char *outer = gir_enter_module(t, "embed_tokens_per_layer");
  gir_value table = gir_module_param(t, "weight", GIR_DIMS(rows, all));
  gir_value own = gir_emit(b, &gir_op_gather, GIR_VALUES(table, rows_of_tokens(t, rows)),
                           GIR_ATTRS(gir_attr_dim("padding", gir_count(t, "pad_token_id"))));
  gir_leave_module(t, outer);
  own = gir_open_heads(t, gir_times(b, own, sqrt((double)width)), t->layer_count);
  x = gir_times(b, gir_linear(t, "per_layer_model_projection", x, all, false),
                1 / sqrt((double)t->width));
  x = gir_norm(t, "per_layer_projection_norm", gir_open_heads(t, x, t->layer_count));
  kept->per_layer = gir_times(b, gir_add(b, x, own), sqrt(0.5));
}

gir_value gir_build_gemma_layers(gir_tower *t, gir_value x) {
  gir_embed_for_layers(t, x);
  return gir_build_layers(t, x);
}

gir_value gir_per_layer_input(gir_tower *t, gir_value x) {
  const handed_on *kept = t->shared;
  x = gir_linear(t, "per_layer_input_gate", x, gir_size(t, "hidden_size_per_layer_input"), false);
  x = gir_activation(t, x, "hidden_act");
  x = gir_mul(t->b, x, gir_pick(t->b, kept->per_layer, HEADS, t->layer->index));
  return gir_norm(t, "post_per_layer_input_norm",
                  gir_linear(t, "per_layer_projection", x, t->width, false));
}

/* The usual router, between a norm of its own and a scale for each expert. */
static gir_routing route(gir_tower *t, gir_value tokens) {
  gir_builder *b = t->b;
  const char *outer = gir_enter_module(t, "router");
  tokens = gir_plain_norm(t, "norm", tokens);
  tokens = gir_mul(b, tokens, gir_module_param(t, "scale", GIR_DIMS(t->width)));
  gir_routing chosen = gir_route_tokens(t, gir_times(b, tokens, 1 / sqrt((double)t->width)));
  gir_value scales = gir_module_param(t, "per_expert_scale", GIR_DIMS(gir_size(t, "num_experts")));
  scales = gir_binary(b, &gir_op_gather, scales, chosen.experts);
  chosen.weights =
      gir_emit_promoted(b, &gir_op_mul, GIR_VALUES(chosen.weights, scales), GIR_NO_ATTRS);
  gir_leave_module(t, outer);
  return chosen;
}

static gir_value add_experts(gir_tower *t, gir_value dense, gir_value x) {
  gir_builder *b = t->b;
  dense = gir_norm(t, "post_feedforward_layernorm_1", dense);
  x = gir_reshape(b, x, GIR_DIMS(gir_dim_mul(b->context, t->batch, t->seq), t->width));
  gir_routing chosen = route(t, x);
  x = gir_run_experts(t, gir_norm(t, "pre_feedforward_layernorm_2", x), chosen);
  x = gir_reshape(b, x, GIR_DIMS(t->batch, t->seq, t->width));
  return gir_add(b, dense, gir_norm(t, "post_feedforward_layernorm_2", x));
}

gir_value gir_build_gemma4_layer(gir_tower *t, gir_value x) {
  gir_builder *b = t->b;
  const gir_sublayer *mixer = t->family->layer, *mlp = mixer + 1;
  x = gir_add(b, x, gir_build_sublayer(t, mixer, gir_norm(t, mixer->norm, x)));
  gir_value result = gir_build_sublayer(t, mlp, gir_norm(t, mlp->norm, x));
  result = gir_flag(t, "enable_moe_block") ? add_experts(t, result, x) : result;
  x = gir_add(b, x, gir_norm(t, "post_feedforward_layernorm", result));
  if (gir_count(t, "hidden_size_per_layer_input"))
    x = gir_add(b, x, gir_per_layer_input(t, x));
  return gir_mul(
      b, x, gir_module_weight(t, "layer_scalar", GIR_ROLE_BUFFER, t->model->dtype, GIR_DIMS(1)));
}
