/* Self-attention, with keys and values for each head or for groups of them. Its settings:
 *
 *   num_attention_heads, num_key_value_heads, head_dim, v_head_dim, qkv_bias, out_bias,
 *   lacks_key_bias
 *   fused_qkv          one projection: "stacked" as all of q, k and v, or "grouped" by key head
 *   use_qk_norm        a norm of queries and keys; qk_norm_over is "heads" (the default), "all" of
 *                      them at once, or "rotated" for one without weights after the rotation
 *   clip_qkv, attention_value_scale, attn_logit_softcapping, sliding_window, is_encoder
 *   attention_multiplier, query_pre_attn_scalar, leaves_scores_unscaled, scales_queries,
 *   scale_attn_by_inverse_layer_idx, key_multiplier                      the scale of the scores
 *   has_sinks, alibi, attention_chunk_size (for the layer type chunked_attention)
 *   output_gate        a sigmoid gate on the result, for each "head" or each "element"; or "query",
 *                      which is by element, and lies beside each head's query in q_proj
 *   splits_heads_late  all three projections run before the first is split and normed
 *   mask_is_causal     the layer's mask already hides later tokens, as far as any are hidden
 *   attention_module   a submodule that holds all but the projections */
#include "formats/config/parts/attention.h"

#include "formats/config/parts/parts.h"
#include "ops/shaping.h"
#include "support/number.h"

#include <math.h>

enum { BATCH, HEADS, SEQ, DIM };
enum { MOST_SLOPES = 4096 };

typedef struct sizes {
  int64_t heads, kv_heads, dim, value_dim;
} sizes;

static sizes read_sizes(gir_tower *t) {
  sizes s = {gir_size(t, "num_attention_heads"), gir_size(t, "num_key_value_heads"),
             gir_size(t, "head_dim")};
  s.value_dim = gir_count_or(t, "v_head_dim", s.dim);
  if (s.heads % s.kv_heads != 0)
    gir_config_fail(t->model,
                    "the %" PRId64 " heads are not a multiple of the %" PRId64 " key-value heads",
                    s.heads, s.kv_heads);
  return s;
}

double gir_score_scale(gir_tower *t, int64_t head_dim) {
  double divisor = gir_number(t, "query_pre_attn_scalar");
  double scale = gir_number(t, "attention_multiplier");
  if (gir_flag(t, "leaves_scores_unscaled"))
    scale = 1;
  else if (scale == 0)
    scale = 1 / sqrt(divisor > 0 ? divisor : (double)head_dim);
  return gir_flag(t, "scale_attn_by_inverse_layer_idx") ? scale / (double)(t->layer->index + 1)
                                                        : scale;
}

gir_value gir_split_heads(gir_tower *t, gir_value x, int64_t heads, const char *norm) {
  if (gir_builder_type_of(t->b, x)->rank <= DIM)
    x = gir_reshape_axes(t->b, x, 2, 1, GIR_DIMS(heads, gir_last_dim(t, x) / heads));
  return gir_swap_axes(t->b, gir_norm(t, norm, x), HEADS, SEQ);
}

gir_value gir_merge_heads(gir_tower *t, gir_value x) {
  gir_shape shape = gir_shape_of(t->b, x);
  if (t->b->status != GIR_OK)
    return GIR_NO_VALUE;
  return gir_reshape(
      t->b, gir_swap_axes(t->b, x, HEADS, SEQ),
      GIR_DIMS(shape.dims[BATCH], shape.dims[SEQ], shape.dims[HEADS] * shape.dims[DIM]));
}

static bool norms_qk_over(gir_tower *t, const char *extent) {
  const char *over = gir_word(t, "qk_norm_over");
  return gir_flag(t, "use_qk_norm") && strcmp(*over ? over : "heads", extent) == 0;
}

static gir_value project(gir_tower *t, const char *name, gir_value x, int64_t width,
                         const char *norm) {
  bool lacks_bias = strcmp(name, "k_proj") == 0 && gir_flag(t, "lacks_key_bias");
  x = gir_projection(t, name, x, width, gir_flag(t, "qkv_bias") && !lacks_bias);
  if (norms_qk_over(t, "all"))
    x = gir_norm_as(t, norm, x, gir_norm_of_heads(t));
  double clip = gir_limit(t, "clip_qkv");
  if (clip == 0)
    return x;
  return gir_emit(t->b, &gir_op_clamp, GIR_VALUES(x),
                  GIR_ATTRS(gir_attr_float("min", -clip), gir_attr_float("max", clip)));
}

static gir_value project_queries(gir_value *gate, gir_tower *t, gir_value x, sizes s) {
  if (!gir_word_is(t, "output_gate", "query"))
    return project(t, "q_proj", x, s.heads * s.dim, "q_norm");
  gir_value halves[2];
  x = project(t, "q_proj", x, 2 * s.heads * s.dim, NULL);
  gir_split_last_axis(halves, t, gir_reshape_axes(t->b, x, 2, 1, GIR_DIMS(s.heads, 2 * s.dim)), 2);
  *gate = gir_reshape_axes(t->b, halves[1], 2, 2, GIR_DIMS(s.heads * s.dim));
  return halves[0];
}

/* Unless `heads` is 0, it is split into those before the next projection runs. */
static gir_value split_in_turn(gir_tower *t, gir_value x, int64_t heads, const char *norm) {
  const char *outer = gir_enter_module(t, gir_word(t, "attention_module"));
  x = heads ? gir_split_heads(t, x, heads, norms_qk_over(t, "heads") ? norm : NULL) : x;
  gir_leave_module(t, outer);
  return x;
}

static gir_heads project_apart(gir_value *gate, gir_tower *t, gir_value x, gir_value source,
                               sizes s, bool splits) {
  gir_heads made = {project_queries(gate, t, x, s)};
  if (gir_flag(t, "scales_queries"))
    made.query = gir_times(t->b, made.query, gir_score_scale(t, s.dim));
  made.query = split_in_turn(t, made.query, splits * s.heads, "q_norm");
  made.key = project(t, "k_proj", source, s.kv_heads * s.dim, "k_norm");
  made.key = split_in_turn(t, made.key, splits * s.kv_heads, "k_norm");
  made.value = project(t, "v_proj", source, s.kv_heads * s.value_dim, NULL);
  made.value = split_in_turn(t, made.value, splits * s.kv_heads, NULL);
  return made;
}

static gir_heads cut(gir_tower *t, gir_value fused, int64_t queries, int64_t keys) {
  gir_heads parts = {gir_slice_last_axis(t, fused, 0, queries)};
  parts.key = gir_slice_last_axis(t, fused, queries, queries + keys);
  parts.value = gir_slice_last_axis(t, fused, queries + keys, queries + 2 * keys);
  return parts;
}

static gir_heads split_all(gir_tower *t, gir_heads flat, sizes s) {
  bool norms = norms_qk_over(t, "heads");
  gir_heads heads = {gir_split_heads(t, flat.query, s.heads, norms ? "q_norm" : NULL)};
  heads.key = gir_split_heads(t, flat.key, s.kv_heads, norms ? "k_norm" : NULL);
  heads.value = gir_split_heads(t, flat.value, s.kv_heads, NULL);
  return heads;
}

/* Each key head's queries, key and value lie together. */
static gir_heads split_groups(gir_tower *t, gir_value fused, sizes s) {
  gir_builder *b = t->b;
  int64_t queries = s.heads / s.kv_heads * s.dim;
  fused = gir_reshape_axes(b, fused, 2, 1, GIR_DIMS(s.kv_heads, queries + 2 * s.dim));
  gir_heads heads = cut(t, fused, queries, s.dim);
  heads.query = gir_reshape_axes(b, heads.query, 2, 2, GIR_DIMS(s.heads, s.dim));
  heads.query = gir_swap_axes(b, heads.query, HEADS, SEQ);
  heads.key = gir_swap_axes(b, heads.key, HEADS, SEQ);
  heads.value = gir_swap_axes(b, heads.value, HEADS, SEQ);
  return heads;
}

/* Leaves the builder in the attention's own submodule. */
static gir_heads project_heads(gir_value *gate, gir_tower *t, gir_value x, gir_value source,
                               sizes s) {
  if (!*gir_word(t, "fused_qkv")) {
    bool is_late = gir_flag(t, "splits_heads_late");
    gir_heads made = project_apart(gate, t, x, source, s, !is_late);
    gir_enter_module(t, gir_word(t, "attention_module"));
    return is_late ? split_all(t, made, s) : made;
  }
  x = project(t, "qkv_proj", x, gir_dim_mul(t->b->context, s.heads + 2 * s.kv_heads, s.dim), NULL);
  gir_enter_module(t, gir_word(t, "attention_module"));
  if (t->b->status != GIR_OK)
    return (gir_heads){x, x, x};
  if (gir_word_is(t, "fused_qkv", "grouped") && s.kv_heads > 1)
    return split_groups(t, x, s);
  return split_all(t, cut(t, x, s.heads * s.dim, s.kv_heads * s.dim), s);
}

static gir_value place(gir_tower *t, gir_value x) {
  x = gir_rotate(t, x, t->layer->rotation);
  if (!t->layer->rotation || !norms_qk_over(t, "rotated"))
    return x;
  return gir_plain_norm(t, "qk_norm", x);
}

gir_heads gir_make_heads(gir_value *gate, gir_tower *t, gir_value x, gir_value source) {
  gir_heads heads = project_heads(gate, t, x, source, read_sizes(t));
  heads.key = gir_scale_by(t, heads.key, "key_multiplier");
  heads.value = gir_scale_by(t, heads.value, "attention_value_scale");
  heads.query = place(t, heads.query);
  heads.key = place(t, heads.key);
  heads.query = gir_warm_queries(t, heads.query);
  return heads;
}

/* ALiBi: each head adds to a score its own multiple of the key's position. */
static gir_value position_bias(gir_tower *t, int64_t heads, double scale) {
  gir_builder *b = t->b;
  double *slopes =
      heads <= MOST_SLOPES ? gir_model_alloc(t->model, (size_t)heads, sizeof *slopes) : NULL;
  if (!slopes)
    return gir_builder_fail(b, "ALiBi takes at most %d heads", MOST_SLOPES);
  double power = exp2(floor(log2((double)heads)));
  for (int64_t i = 0; i < heads; i++) {
    double step = (double)i < power ? (double)i + 1 : (double)i - power + 0.5;
    slopes[i] = gir_round_to(GIR_PRECISION_BF16, exp2(-8 * step / power));
  }
  gir_value column = gir_const(b, gir_build_type(b, GIR_BF16, GIR_DIMS(1, heads, 1, 1)),
                               gir_attr_floats("value", slopes, (size_t)heads));
  gir_value bias = gir_mul(b, column, gir_cast(b, t->positions, GIR_BF16));
  return gir_times(b, gir_cast(b, bias, t->model->dtype), scale);
}

static gir_value attend_to_picks(gir_tower *t, gir_heads heads, double scale) {
  gir_picks picks = t->layer->picks;
  int64_t latent = gir_count(t, "kv_lora_rank") + gir_count(t, "qk_rope_head_dim");
  return gir_emit(t->b, &gir_op_sparse_attention,
                  GIR_VALUES(heads.query, heads.key, heads.value, t->positions, picks.blocks),
                  GIR_ATTRS(gir_attr_float("scale", scale), gir_attr_dim("block", picks.block),
                            gir_attr_dim("latent", latent)));
}

gir_value gir_attend(gir_tower *t, gir_heads heads, double scale, gir_attr extra) {
  if (t->layer->picks.block)
    return attend_to_picks(t, heads, scale);
  gir_value operands[5] = {heads.query, heads.key, heads.value};
  size_t count = 3;
  bool has_sinks = gir_flag(t, "has_sinks"), is_chunked = gir_layer_is(t, "chunked_attention");
  bool is_told = gir_flag(t, "mask_is_causal");
  bool is_causal = !is_told && !gir_flag(t, "is_encoder") && !gir_flag(t, "sees_later_tokens");
  if (t->layer->mask != GIR_NO_VALUE)
    operands[count++] = t->layer->mask;
  if (has_sinks)
    operands[count++] = gir_module_param(t, "sinks", GIR_DIMS(gir_size(t, "num_attention_heads")));
  bool is_usual_scale = !extra.name && scale == 1 / sqrt((double)gir_last_dim(t, heads.query));
  int64_t window = is_chunked                               ? gir_size(t, "attention_chunk_size")
                   : gir_layer_is(t, GIR_SLIDING_ATTENTION) ? gir_count(t, "sliding_window")
                                                            : 0;
  return gir_emit(t->b, &gir_op_attention, (gir_values){operands, count},
                  GIR_ATTRS(gir_attr_bool("causal", is_causal),
                            is_told ? gir_attr_dim("history", window) : (gir_attr){0},
                            is_usual_scale ? (gir_attr){0} : gir_attr_float("scale", scale),
                            gir_attr_float("softcap", gir_limit(t, "attn_logit_softcapping")),
                            gir_attr_dim("window", is_causal ? window : 0),
                            gir_attr_bool("chunked", is_chunked), gir_attr_bool("sinks", has_sinks),
                            extra));
}

static gir_value gate_output(gir_tower *t, gir_value x, gir_value input, sizes s) {
  gir_builder *b = t->b;
  int64_t each = gir_word_is(t, "output_gate", "head") ? 1 : s.value_dim;
  gir_value gate = gir_linear(t, "g_proj", input, s.heads * each, false);
  gate = gir_unary(b, &gir_op_sigmoid, gir_reshape_axes(b, gate, 2, 1, GIR_DIMS(s.heads, each)));
  x = gir_mul(b, gir_reshape_axes(b, x, 2, 1, GIR_DIMS(s.heads, s.value_dim)), gate);
  return gir_reshape_axes(b, x, 2, 2, GIR_DIMS(s.heads * s.value_dim));
}

gir_value gir_build_attention(gir_tower *t, gir_value input) {
  sizes s = read_sizes(t);
  const char *scope = t->b->tags->scope;
  gir_value gate = GIR_NO_VALUE;
  gir_heads heads = gir_make_heads(&gate, t, input, input);
  double scale = gir_flag(t, "scales_queries") ? 1 : gir_score_scale(t, s.dim);
  gir_value x = gir_merge_heads(t, gir_attend(t, heads, scale, (gir_attr){0}));
  gir_leave_module(t, scope);
  if (gate != GIR_NO_VALUE)
    x = gir_mul(t->b, x, gir_unary(t->b, &gir_op_sigmoid, gate));
  else if (*gir_word(t, "output_gate"))
    x = gate_output(t, x, input, s);
  return gir_projection(t, "o_proj", x, t->width, gir_flag(t, "out_bias"));
}

void gir_prepare_attention(gir_tower *t) {
  if (gir_flag(t, "alibi"))
    t->layer->mask = t->layer > t->layers
                         ? t->layers->mask
                         : position_bias(t, gir_size(t, "num_attention_heads"),
                                         gir_score_scale(t, gir_size(t, "head_dim")));
  if (!gir_layer_has_rope(t))
    return;
  double share = gir_rope_number(t, "partial_rotary_factor");
  if (share > 0 && share < 1 && gir_number(t, "partial_rotary_factor") == 0)
    gir_config_refuse(t->model, "gir does not know 'partial_rotary_factor' for '%s'",
                      t->family->type);
  int64_t dim = gir_size(t, "head_dim");
  gir_prepare_rotation(t, share > 0 && share < 1 ? (int64_t)((double)dim * share) : dim);
}

const gir_part gir_part_attention = {gir_build_attention, gir_prepare_attention};
