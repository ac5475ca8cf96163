#include "formats/config/image_models.h"

#include "formats/config/checkpoint.h"
#include "formats/config/heads.h"
#include "formats/config/media.h"
#include "ops/language_model.h"
#include "ops/provenance.h"
#include "ops/shaping.h"

static void refuse_class(gir_tower *t) {
  gir_config_refuse(t->model, "gir does not know the architecture '%s' for '%s'",
                    gir_config_class(t->model), t->family->type);
}

static bool lacks_head(gir_tower *t) {
  return gir_class_ends_with(t, "Model") || !*gir_config_class(t->model);
}

/* Lets a caller bind seq, as for any other config, where no tensor has that length. */
static void ignore_seq(gir_tower *t, const char *why) {
  gir_builder *b = t->b;
  if (!t->model->given_seq)
    return;
  gir_dim seq = gir_dim_symbol(b->context, gir_text_of(GIR_SEQ_DIM));
  gir_builder_record_assumption(b, (gir_assumption){seq, {1, INT32_MAX}});
  gir_warning(b->diags, gir_builder_location(b), "seq has no effect: %s", why);
}

static const gir_vision *see(gir_tower *t, const char *module) {
  gir_model *m = t->model;
  int64_t count = gir_max_i64(m->media.images, 1);
  const char *outer = gir_enter_module(t, module);
  const gir_vision *v = gir_build_vision(t, count);
  gir_leave_module(t, outer);
  if (v)
    gir_model_note(m, GIR_KEY_ASSUMED "images",
                   "Each sample has %" PRId64 " image%s of %" PRId64 "x%" PRId64
                   " pixels (--images, --image-size).",
                   count, count == 1 ? "" : "s", v->pixels.rows, v->pixels.columns);
  return v;
}

static void classify_image(gir_tower *t) {
  gir_builder *b = t->b;
  const gir_vision *v = see(t, "model");
  if (!v)
    return;
  gir_value parts[2];
  size_t count = 0;
  bool takes_patches = gir_word_is(t, "classifies", "patches");
  if (!takes_patches)
    parts[count++] = gir_pick(b, v->last, 1, 0);
  if (takes_patches || !gir_word_is(t, "classifies", "class"))
    parts[count++] =
        gir_reduce(b, &gir_op_reduce_mean, gir_patch_tokens(v, v->last), GIR_DIMS(1), false);
  gir_value x = count > 1 ? gir_concat(b, (gir_values){parts, count}, -1) : parts[0];
  gir_module_output(t, GIR_LOGITS, gir_linear(t, "classifier", x, gir_count_labels(t), true));
}

static gir_value pool_image(const gir_vision *v) {
  gir_tower *t = v->tower;
  if (gir_word_is(t, "classifies", "patches"))
    return v->pooled;
  gir_value x = gir_pick(t->b, v->last, 1, 0);
  if (!gir_flag(t, "has_pooler"))
    return x;
  x = gir_linear(t, "pooler.dense", x, gir_count_or(t, "pooler_output_size", t->width), true);
  return gir_activation(t, x, "pooler_act");
}

static gir_value project(gir_tower *t, const char *name, gir_value x) {
  int64_t width = gir_count(t, "projection_dim");
  return width ? gir_linear(t, name, x, width, false) : x;
}

/* Before transformers 5, a bare tower of CLIP had a module around it too. */
static const char *module_of_tower(gir_tower *t, const char *module, const char *old_weight) {
  return !lacks_head(t) || gir_checkpoint_stores(t->b->graph, old_weight) ? module : NULL;
}

static void return_features(gir_tower *t, gir_value last, gir_value pooled, const char *projection,
                            const char *projected) {
  if (!lacks_head(t))
    gir_module_output(t, projected, project(t, projection, pooled));
  gir_module_output(t, "last_hidden_state", last);
  if (lacks_head(t) && pooled != GIR_NO_VALUE)
    gir_module_output(t, "pooler_output", pooled);
}

static bool has_projection(gir_tower *t) {
  return gir_class_ends_with(t, "WithProjection") && gir_count(t, "projection_dim");
}

void gir_build_image_model(gir_tower *t) {
  const gir_vision *v = NULL;
  gir_note_attention(t);
  if (gir_class_ends_with(t, "ForImageClassification"))
    classify_image(t);
  else if (lacks_head(t) || has_projection(t))
    v = see(t, module_of_tower(t, "model", "vision_model.post_layernorm.weight"));
  else
    refuse_class(t);
  if (v)
    return_features(t, v->last, pool_image(v), "visual_projection", "image_embeds");
  ignore_seq(t, "the model's tokens are the patches of an image (--image-size)");
  gir_freeze_idle_params(t);
}

/* CLIP's first configs name the wrong end of a text, which is the highest id there is. */
static gir_value pool_caption(gir_tower *t, gir_value x) {
  enum { WRONG_END = 2 };
  gir_builder *b = t->b;
  if (gir_flag(t, "is_encoder"))
    return gir_linear(t, "head", gir_pick(b, x, 1, -1),
                      gir_count_or(t, "projection_size", t->width), true);
  int64_t end = gir_count(t, "eos_token_id");
  gir_value is_end = gir_binary(b, &gir_op_eq, t->input_ids, gir_scalar_dim(b, GIR_I64, end));
  return gir_best_token(t, x, end == WRONG_END ? t->input_ids : gir_cast(b, is_end, GIR_I32));
}

static gir_value read_caption(gir_value *pooled, gir_tower *t, const char *module) {
  int64_t longest = gir_size(t, "max_position_embeddings");
  if (t->model->given_seq > longest) {
    t->seq = longest;
    ignore_seq(t, gir_name_format(t->b->context,
                                  "the processor cuts each text to %" PRId64 " tokens", longest));
  }
  const char *outer = gir_enter_module(t, module);
  gir_value x = gir_build_base(t);
  *pooled = pool_caption(t, x);
  gir_leave_module(t, outer);
  return x;
}

void gir_build_caption_model(gir_tower *t) {
  if (!lacks_head(t) && !has_projection(t))
    refuse_class(t);
  const char *module = module_of_tower(t, "text_model", "text_model.final_layer_norm.weight");
  gir_value pooled, x = read_caption(&pooled, t, module);
  return_features(t, x, pooled, "text_projection", "text_embeds");
}

static gir_value to_unit_length(gir_builder *b, gir_value x) {
  gir_value squares = gir_with_number(b, &gir_op_pow, x, 2);
  squares = gir_reduce(b, &gir_op_reduce_sum, squares, GIR_DIMS(-1), true);
  return gir_div(b, x, gir_unary(b, &gir_op_sqrt, squares));
}

static void match(gir_tower *t, gir_value texts, gir_value images) {
  gir_builder *b = t->b;
  bool has_bias = gir_flag(t, "has_logit_bias");
  images = to_unit_length(b, project(t, "visual_projection", images));
  texts = to_unit_length(b, project(t, "text_projection", texts));
  if (gir_last_dim(t, images) != gir_last_dim(t, texts))
    gir_config_fail(t->model, "an image has %" PRId64 " features, and a text %" PRId64,
                    gir_last_dim(t, images), gir_last_dim(t, texts));
  gir_value scale = gir_module_param(t, "logit_scale", has_bias ? GIR_DIMS(1) : (gir_dims){0});
  gir_value logits = gir_matmul(b, texts, gir_swap_axes(b, images, 0, 1));
  logits = gir_mul(b, logits, gir_unary(b, &gir_op_exp, scale));
  if (has_bias)
    logits = gir_add(b, logits, gir_module_param(t, "logit_bias", GIR_DIMS(1)));
  gir_module_output(t, "logits_per_image", gir_swap_axes(b, logits, 0, 1));
  gir_module_output(t, "logits_per_text", logits);
  gir_module_output(t, "text_embeds", texts);
  gir_module_output(t, "image_embeds", images);
}

/* Old configs have a second copy of a tower's keys, which then holds. */
static gir_tower *open_half(gir_tower *t, const char *type, const char *keys, const char *older) {
  const gir_json *preferred = gir_setting(t, older);
  return gir_open_tower(t->model, gir_find_family(gir_word(t, type)),
                        preferred->count ? preferred : gir_setting(t, keys));
}

void gir_build_dual_encoder(gir_tower *t) {
  gir_tower *vision = open_half(t, "vision_type", "vision_config", "vision_config_dict");
  gir_tower *text = open_half(t, "text_type", "text_config", "text_config_dict");
  if (!vision || !text)
    return;
  if (gir_class_ends_with(t, "VisionModel") || !lacks_head(t)) {
    gir_build_image_model(vision);
    return;
  }
  gir_value texts;
  read_caption(&texts, text, "text_model");
  const gir_vision *v = see(vision, "model");
  if (v && v->pooled == GIR_NO_VALUE)
    gir_config_fail(t->model, "without 'vision_use_head', an image has no features to compare");
  else if (v)
    match(t, texts, v->pooled);
}
