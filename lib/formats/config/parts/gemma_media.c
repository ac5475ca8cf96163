/* What Gemma 3n and Gemma 4 have between their towers and their language models. */
#include "formats/config/parts/gemma.h"

#include "formats/config/conformer.h"
#include "formats/config/media.h"
#include "ops/shaping.h"

#include <math.h>

static gir_value embed_features(gir_tower *t, const char *name, gir_value x, int64_t width) {
  const char *outer = gir_enter_module(t, name);
  x = gir_plain_norm(t, "embedding_pre_projection_norm", x);
  x = gir_linear(t, "embedding_projection", x, width, false);
  gir_leave_module(t, outer);
  return x;
}

static gir_value statistic(gir_tower *t, const char *name) {
  gir_value x = gir_module_weight(t, name, GIR_ROLE_BUFFER, t->model->dtype, GIR_DIMS(t->width));
  return gir_cast(t->b, x, GIR_F32);
}

static gir_image_tokens project_gemma4(gir_tower *wrapper, const gir_vision *v, int64_t width) {
  gir_tower *t = v->tower;
  gir_builder *b = wrapper->b;
  int64_t side = gir_size(t, "pooling_kernel_size");
  const char *outer = gir_enter_module(t, "vision_tower");
  gir_value x = gir_emit(b, &gir_op_avg_pool,
                         GIR_VALUES(gir_tokens_to_map(b, gir_enter_f32(t, v->last), v->grid)),
                         GIR_ATTRS(gir_attr_dims("kernel", GIR_DIMS(side, side)),
                                   gir_attr_dims("strides", GIR_DIMS(side, side))));
  x = gir_times(b, gir_map_to_tokens(b, x), sqrt((double)t->width));
  if (gir_flag(t, "standardize")) {
    x = gir_sub(b, x, statistic(t, "std_bias"));
    x = gir_mul(b, x, statistic(t, "std_scale"));
  }
  x = gir_leave_f32(t, x);
  gir_leave_module(t, outer);
  return (gir_image_tokens){embed_features(t, "embed_vision", x, width),
                            {v->grid.rows / side, v->grid.columns / side}};
}

static gir_value hear_gemma4(gir_tower *wrapper, int64_t seconds, int64_t width) {
  gir_tower *t = gir_open_conformer(wrapper, "gemma4_audio");
  return t ? embed_features(t, "embed_audio", gir_build_conformer(t, seconds), width)
           : GIR_NO_VALUE;
}

gir_value gir_add_gemma4_media(gir_tower *wrapper, gir_tower *text, gir_value x) {
  if (gir_word_is(text, "use_bidirectional_attention", "vision"))
    gir_define(wrapper, "sees_whole_images:true within_windows:true");
  if (!gir_json_is_null(gir_setting(wrapper, "vision_config")))
    x = gir_add_images(wrapper, text, x, project_gemma4);
  if (!gir_json_is_null(gir_setting(wrapper, "audio_config")))
    x = gir_add_audio(wrapper, text, x, hear_gemma4);
  return x;
}

/* Gemma 3n has a few "hard" tokens of each medium in its vocabulary, and a tower gives "soft" ones.
 * Both kinds take one projection. */
typedef struct embedder {
  const char *module;
  gir_norm_form norm;
  int64_t first, count, width;
  gir_value table, hard_weight, projection;
} embedder;

enum { VISION, AUDIO, MEDIA };

static embedder read_embedder(gir_tower *wrapper, size_t medium, int64_t text_width) {
  static const struct {
    const char *module, *keys;
    int64_t first, width;
  } usual[] = {{"embed_vision", "vision_config", 262144, 2048},
               {"embed_audio", "audio_config", 262272, 1536}};
  enum { USUAL_COUNT = 128 };
  gir_model *m = wrapper->model;
  const gir_json *keys = gir_setting(wrapper, usual[medium].keys);
  embedder e = {
      usual[medium].module,
      {GIR_CAST_RMS_NORM, gir_config_number(m, gir_json_member(keys, "rms_norm_eps"), 1e-6)},
      gir_config_count(m, gir_json_member(keys, "vocab_offset"), usual[medium].first),
      gir_config_count(m, gir_json_member(keys, "vocab_size"), USUAL_COUNT),
      gir_config_count(m, gir_json_member(keys, "hidden_size"), usual[medium].width)};
  const char *outer = gir_enter_module(wrapper, e.module);
  e.table = gir_module_param(wrapper, "embedding.weight", GIR_DIMS(e.count, e.width));
  e.hard_weight = gir_module_param(wrapper, "hard_embedding_norm.weight", GIR_DIMS(e.width));
  e.projection =
      gir_module_param(wrapper, "embedding_projection.weight", GIR_DIMS(text_width, e.width));
  gir_leave_module(wrapper, outer);
  return e;
}

static gir_value project_embedded(gir_tower *t, const embedder *e, gir_value x) {
  gir_norm_form plain = e->norm;
  plain.lacks_weights = true;
  const char *outer = gir_enter_module(t, "embedding_projection");
  x = gir_apply_linear(t, x, e->projection, GIR_NO_VALUE);
  gir_leave_module(t, outer);
  return gir_norm_as(t, "embedding_post_projection_norm", x, plain);
}

static gir_value embed_hard(gir_tower *t, const embedder *e, gir_value ids) {
  gir_builder *b = t->b;
  const char *outer = gir_enter_module(t, e->module);
  gir_value rows =
      gir_emit(b, &gir_op_clamp, GIR_VALUES(gir_plus(b, ids, -(double)e->first)),
               GIR_ATTRS(gir_attr_float("min", 0), gir_attr_float("max", (double)e->count - 1)));
  gir_value x =
      gir_normalize(b, gir_enter_f32(t, gir_binary(b, &gir_op_gather, e->table, rows)), e->norm);
  x = gir_leave_f32(t, gir_mul(b, x, gir_cast(b, e->hard_weight, GIR_F32)));
  x = project_embedded(t, e, x);
  gir_leave_module(t, outer);
  return x;
}

/* A tower that is built for its params alone is in another graph than the projection. */
static gir_value embed_soft(gir_tower *t, const embedder *e, gir_value x, bool runs) {
  if (!runs)
    x = gir_zeros(t->b, t->model->dtype, GIR_DIMS(e->width));
  const char *outer = gir_enter_module(t, e->module);
  x = gir_norm_as(t, "soft_embedding_norm", x, e->norm);
  x = runs ? project_embedded(t, e, x) : x;
  gir_leave_module(t, outer);
  return x;
}

typedef struct embedders {
  embedder of[MEDIA];
  int64_t last_token;
} embedders;

static gir_image_tokens project_gemma3n(gir_tower *wrapper, const gir_vision *v, int64_t width) {
  (void)width;
  const embedder *e = &((const embedders *)wrapper->shared)->of[VISION];
  gir_value x = gir_times(wrapper->b, v->last, sqrt((double)e->width));
  return (gir_image_tokens){embed_soft(wrapper, e, x, gir_has_images(wrapper->model)), v->grid};
}

/* A clip always takes the same number of tokens; the vocabulary's last fills it up. */
static gir_value hear_gemma3n(gir_tower *wrapper, int64_t seconds, int64_t width) {
  gir_builder *b = wrapper->b;
  const embedders *all = wrapper->shared;
  bool runs = wrapper->model->media.audio_seconds > 0;
  gir_tower *t = gir_open_conformer(wrapper, "gemma3n_audio");
  if (!t)
    return GIR_NO_VALUE;
  gir_value x = embed_soft(wrapper, &all->of[AUDIO], gir_build_conformer(t, seconds), runs);
  if (!runs || b->status != GIR_OK)
    return x;
  int64_t most = gir_size(wrapper, "audio_soft_tokens_per_image");
  int64_t count = gir_builder_type_of(b, x)->dims[1];
  if (count > most)
    return gir_builder_fail(
        b, "%" PRId64 " seconds of audio are %" PRId64 " tokens, and a clip has %" PRId64, seconds,
        count, most);
  gir_value filler =
      embed_hard(wrapper, &all->of[AUDIO],
                 gir_reshape(b, gir_scalar_dim(b, GIR_I64, all->last_token), GIR_DIMS(1, 1)));
  return gir_concat(
      b, GIR_VALUES(x, gir_expand(b, filler, GIR_DIMS(t->batch, most - count, width))), 1);
}

gir_value gir_add_gemma3n_media(gir_tower *wrapper, gir_tower *text, gir_value x) {
  gir_builder *b = wrapper->b;
  embedders *all = wrapper->shared = gir_model_alloc(wrapper->model, 1, sizeof *all);
  if (!all)
    return GIR_NO_VALUE;
  all->last_token = gir_size(text, "vocab_size") - 1;
  gir_value ids = gir_reshape(b, text->input_ids, GIR_DIMS(text->batch, text->seq, 1));
  for (size_t medium = 0; medium < MEDIA; medium++) {
    const embedder *e = &all->of[medium];
    all->of[medium] = read_embedder(wrapper, medium, text->width);
    gir_value is_hard = gir_with_number(b, &gir_op_ge, ids, (double)e->first);
    x = gir_where(b, is_hard, embed_hard(wrapper, e, text->input_ids), x);
  }
  return gir_add_audio(wrapper, text, gir_add_images(wrapper, text, x, project_gemma3n),
                       hear_gemma3n);
}
