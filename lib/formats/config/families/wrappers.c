/* Models that put other towers before a language model. */
#include "formats/config/families/rows.h"

#include "ops/provenance.h"

#define MAX_PARAMS 1e15

static double size(gir_model *m, const gir_json *keys, const char *key, int64_t absent) {
  return (double)gir_config_count(m, gir_json_member(keys, key), absent);
}

static double linear(double inputs, double outputs) { return (inputs + 1) * outputs; }

/* A SigLIP encoder, and the norm and matrix that take its result to the language model. */
static double count_siglip(gir_model *m, int64_t text_width) {
  const gir_json *keys =
      gir_config_group(m, gir_json_member(m->root, "vision_config"), GIR_JSON_BEGIN_OBJECT);
  const char *type = gir_config_word(m, gir_json_member(keys, "model_type"), "siglip_vision_model");
  if (strcmp(type, "siglip_vision_model") != 0)
    gir_config_refuse(m, "gir does not know the vision tower '%s'", type);
  int64_t patch = gir_config_count(m, gir_json_member(keys, "patch_size"), 16);
  int64_t side = patch ? gir_config_count(m, gir_json_member(keys, "image_size"), 224) / patch : 0;
  double width = size(m, keys, "hidden_size", 768),
         inner = size(m, keys, "intermediate_size", 3072);
  double norm = 2 * width;
  double block = 4 * linear(width, width) + norm + linear(width, inner) + linear(inner, width);

  double params = linear(size(m, keys, "num_channels", 3) * (double)(patch * patch), width) +
                  (double)(side * side) * width;
  params += size(m, keys, "num_hidden_layers", 12) * (norm + block) + norm;
  if (gir_config_flag(m, gir_json_member(keys, "vision_use_head"), true))
    params += width + block; /* Its one query, and the attention that pools. */
  return params + width + width * (double)text_width;
}

/* One param that no op reads stands for all of its weights. */
static gir_value add_idle_siglip(gir_tower *wrapper, gir_tower *text, gir_value embeddings) {
  gir_model *m = wrapper->model;
  double params = count_siglip(m, text->width);
  gir_warning(m->b->diags, gir_builder_location(m->b),
              "building the model for text: its vision tower takes memory, but never runs");
  if (params > MAX_PARAMS)
    gir_config_fail(m, "the vision tower has more than %g parameters", MAX_PARAMS);
  else
    gir_freeze_param(wrapper, gir_module_param(wrapper, "vision_tower", GIR_DIMS((int64_t)params)));
  return embeddings;
}

static void build_text_alone(gir_tower *wrapper) {
  const char *type = gir_json_text(gir_json_member(wrapper->keys, "model_type"));
  gir_model_note(wrapper->model, GIR_KEY_ASSUMED "towers",
                 "Only the language model of '%s' is built; its other towers are left out.", type);
  gir_warning(wrapper->b->diags, gir_builder_location(wrapper->b),
              "gir does not know '%s', and builds only its text_config; any other weights are "
              "left out",
              type);
  gir_build_wrapper(wrapper);
}

const gir_family gir_any_wrapper = {"wrapper", "tie_word_embeddings=", .ignores_other_keys = true,
                                    .build = build_text_alone};

const gir_family gir_wrapper_families[] = {
    {"gemma3", "text_type:gemma3_text tie_word_embeddings=", .ignores_other_keys = true,
     .build = gir_build_wrapper, .add_media = add_idle_siglip},
    {0},
};
