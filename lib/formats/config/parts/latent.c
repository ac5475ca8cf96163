/* DeepSeek's latent attention: each token's keys and values are expanded from one short vector,
 * which is all that is cached but for a rotated part that the heads share. Its settings:
 *
 *   num_attention_heads, q_lora_rank, kv_lora_rank, qk_nope_head_dim, qk_rope_head_dim, v_head_dim,
 *   attention_bias, latent_norm_eps */
#include "formats/config/parts/latent.h"

#include "formats/config/parts/parts.h"
#include "ops/shaping.h"

static gir_value norm_latent(gir_tower *t, const char *name, gir_value x) {
  gir_norm_form form = gir_usual_norm(t);
  double eps = gir_number(t, "latent_norm_eps");
  form.eps = eps > 0 ? eps : form.eps;
  return gir_norm_as(t, name, x, form);
}

static gir_value project_queries(gir_tower *t, gir_value x, gir_value *latent, int64_t width) {
  int64_t rank = gir_count(t, "q_lora_rank");
  *latent = x;
  if (rank == 0)
    return gir_linear(t, "q_proj", x, width, false);
  *latent = norm_latent(t, "q_a_layernorm",
                        gir_linear(t, "q_a_proj", x, rank, gir_flag(t, "attention_bias")));
  return gir_linear(t, "q_b_proj", *latent, width, false);
}

gir_heads gir_latent_heads(gir_tower *t, gir_value x, gir_value *query_latent) {
  gir_builder *b = t->b;
  int64_t count = gir_size(t, "num_attention_heads"), rank = gir_size(t, "kv_lora_rank");
  int64_t plain = gir_size(t, "qk_nope_head_dim"), rotary = gir_count(t, "qk_rope_head_dim");
  int64_t expanded = plain + gir_size(t, "v_head_dim");
  gir_value queries = project_queries(t, x, query_latent, count * (plain + rotary));
  queries = gir_split_heads(t, queries, count, NULL);
  x = gir_linear(t, "kv_a_proj_with_mqa", x, rank + rotary, gir_flag(t, "attention_bias"));
  gir_value latent = norm_latent(t, "kv_a_layernorm", gir_slice_last_axis(t, x, 0, rank));
  gir_value shared = gir_reshape_axes(b, gir_slice_last_axis(t, x, rank, rank + rotary), 1, 1,
                                      GIR_DIMS(1, t->seq));

  gir_value rotated = gir_slice_last_axis(t, queries, plain, plain + rotary);
  rotated = gir_rotate(t, rotated, t->layer->rotation);
  shared = gir_rotate(t, shared, t->layer->rotation);
  queries = gir_concat(b, GIR_VALUES(gir_slice_last_axis(t, queries, 0, plain), rotated), -1);

  x = gir_split_heads(t, gir_linear(t, "kv_b_proj", latent, count * expanded, false), count, NULL);
  shared = gir_expand(b, shared, GIR_DIMS(t->batch, count, t->seq, rotary));
  gir_heads heads = {gir_warm_queries(t, queries)};
  heads.key = gir_concat(b, GIR_VALUES(gir_slice_last_axis(t, x, 0, plain), shared), -1);
  heads.value = gir_slice_last_axis(t, x, plain, expanded);
  return heads;
}

gir_value gir_attend_to_latents(gir_tower *t, gir_heads heads) {
  const gir_rotation *rotation = t->layer->rotation;
  double scale = gir_score_scale(t, gir_last_dim(t, heads.query));
  gir_value x = gir_attend(t, heads, rotation ? scale * rotation->rope.score_scale : scale,
                           gir_attr_word("cache", "latent"));
  return gir_linear(t, "o_proj", gir_merge_heads(t, x), t->width, gir_flag(t, "attention_bias"));
}

static gir_value build(gir_tower *t, gir_value x) {
  gir_value query_latent;
  return gir_attend_to_latents(t, gir_latent_heads(t, x, &query_latent));
}

void gir_prepare_latent_attention(gir_tower *t) {
  gir_prepare_rotation(t, gir_count(t, "qk_rope_head_dim"));
}

const gir_part gir_part_latent_attention = {build, gir_prepare_latent_attention};
