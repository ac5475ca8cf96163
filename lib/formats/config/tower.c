/* Opening a tower: its settings, and what kind each of its layers is. */
#include "formats/config/settings.h"

#include "ops/emit.h"
#include "ops/language_model.h"
#include "support/text.h"
#include "support/words.h"

void gir_rename_modules(gir_tower *t, const char *listed) {
  char *rest, *text = gir_arena_string(&t->model->arena, gir_text_of(listed));
  gir_builder_check_memory(t->b, text != NULL);
  for (char *entry = text ? strtok_r(text, " ", &rest) : NULL; entry;
       entry = strtok_r(NULL, " ", &rest)) {
    size_t size = strcspn(entry, "=");
    assert(entry[size]);
    const void *key = gir_intern(&t->module_names, entry, size);
    bool has_room = key && (gir_intern_id(key) < t->renamed_modules.count ||
                            GIR_VEC_PUSH(&t->renamed_modules, NULL));
    gir_builder_check_memory(t->b, has_room);
    if (!has_room)
      return;
    t->renamed_modules.items[gir_intern_id(key)] = entry + size + 1;
  }
}

static void define_if_off(gir_tower *t, const char *name, int64_t value) {
  if (gir_setting(t, name)->kind != GIR_JSON_BEGIN_ARRAY && !gir_count(t, name))
    gir_define(t, "%s:%" PRId64, name, value);
}

/* The sizes that a config may leave out. */
static void derive_sizes(gir_tower *t) {
  t->width = gir_size(t, "hidden_size");
  t->layer_count = gir_size(t, "num_hidden_layers");
  if (t->layer_count > GIR_MAX_LAYERS)
    gir_config_fail(t->model, "%" PRId64 " layers are more than the limit of %d", t->layer_count,
                    GIR_MAX_LAYERS);
  define_if_off(t, "intermediate_size", 4 * t->width);
  define_if_off(t, "word_embed_proj_dim", t->width);
  if (gir_json_is_null(gir_setting(t, "num_attention_heads")))
    return;
  int64_t heads = gir_size(t, "num_attention_heads");
  if (!gir_count(t, "head_dim") && t->width % heads != 0 && !gir_flag(t, "floors_head_dim"))
    gir_config_fail(t->model,
                    "the hidden size %" PRId64 " is not a multiple of the %" PRId64 " heads",
                    t->width, heads);
  define_if_off(t, "head_dim", t->width / heads);
  define_if_off(t, "num_key_value_heads", heads);
}

/* Without a list, layers from `first_local_layer` on are local, but for each `full_every`th. */
static const char *type_of_layer(gir_tower *t) {
  const char *listed = gir_word(t, "layer_types"), *local = gir_word(t, "local_layer_type");
  if (*listed)
    return listed;
  int64_t index = t->layer->index;
  int64_t every = gir_number(t, "full_every") > 0 ? gir_size(t, "full_every") : 0;
  if (index < gir_count(t, "first_local_layer") || (every && (index + 1) % every == 0))
    return GIR_FULL_ATTENTION;
  return *local ? local : GIR_SLIDING_ATTENTION;
}

static bool is_sparse(gir_tower *t) {
  const char *listed = gir_word(t, "mlp_layer_types");
  int64_t index = t->layer->index;
  if (*listed && !gir_is_among(gir_text_of(listed), "dense sparse moe hash_moe"))
    gir_config_refuse(t->model, "gir does not know the layer type '%s' in 'mlp_layer_types'",
                      listed);
  if (*listed)
    return strcmp(listed, "dense") != 0;
  if (!gir_json_is_null(gir_setting(t, "moe_layers")))
    return gir_lists(t, "moe_layers", index);
  return gir_count(t, "num_experts") && index >= gir_count(t, "first_k_dense_replace") &&
         (index + 1) % gir_count_or(t, "decoder_sparse_step", 1) == 0 &&
         !gir_lists(t, "mlp_only_layers", index);
}

static void settle_type(gir_tower *t) {
  gir_text type = gir_text_of(t->layer->type);
  const char *own = t->family->layer_types;
  if (!gir_is_among(type, GIR_FULL_ATTENTION " " GIR_SLIDING_ATTENTION) &&
      !gir_is_among(type, own ? own : ""))
    gir_config_refuse(t->model, "gir does not know the layer type '%s' in 'layer_types'",
                      type.data);
  if (gir_layer_is(t, GIR_SLIDING_ATTENTION) &&
      (gir_flag(t, "ignores_window") || !gir_count(t, "sliding_window")))
    t->layer->type = GIR_FULL_ATTENTION;
}

static void read_layer_keys(gir_tower *t) {
  const gir_json *all =
      gir_config_group(t->model, gir_setting(t, "per_layer_config"), GIR_JSON_BEGIN_OBJECT);
  GIR_FOR_EACH_JSON (keys, all) {
    int64_t index = gir_text_to_count(gir_text_of(keys->key));
    if (index < 0)
      gir_config_fail(t->model, "'per_layer_config' must go by layer numbers, not '%s'", keys->key);
    else if (index < t->layer_count)
      t->layers[index].keys = gir_config_group(t->model, keys, GIR_JSON_BEGIN_OBJECT);
  }
}

static void plan_layers(gir_tower *t) {
  t->layers = gir_model_alloc(t->model, (size_t)t->layer_count, sizeof *t->layers);
  if (!t->layers)
    return;
  gir_config_group(t->model, gir_setting(t, "layer_types"), GIR_JSON_BEGIN_ARRAY);
  read_layer_keys(t);
  GIR_FOR_EACH_LAYER (t) {
    t->layer->index = t->layer - t->layers;
    t->layer->mask = t->layer->output = GIR_NO_VALUE;
    t->layer->type = "";
    t->layer->type = type_of_layer(t);
    t->layer->is_sparse = is_sparse(t);
  }
  if (t->family->plan)
    t->family->plan(t);
  GIR_FOR_EACH_LAYER (t)
    settle_type(t);
}

gir_tower *gir_open_tower(gir_model *m, const gir_family *family, const gir_json *keys) {
  gir_tower *t = gir_model_alloc(m, 1, sizeof *t);
  if (!t || m->b->status != GIR_OK)
    return NULL;
  *t = (gir_tower){m->b,
                   m,
                   family,
                   gir_config_group(m, keys, GIR_JSON_BEGIN_OBJECT),
                   .batch = gir_dim_symbol(m->b->context, gir_text_of(GIR_BATCH_DIM)),
                   .seq = gir_dim_symbol(m->b->context, gir_text_of(GIR_SEQ_DIM)),
                   .input_ids = GIR_NO_VALUE,
                   .token_table = GIR_NO_VALUE,
                   .positions = GIR_NO_VALUE,
                   .coordinates = GIR_NO_VALUE,
                   .previous = m->last_tower};
  m->last_tower = t;
  /* Parts have modules called norm too, which must not be renamed with the last one. */
  gir_rename_modules(t, "final_norm=norm");
  gir_rename_modules(t, family->modules ? family->modules : "");
  gir_read_settings(t);
  if (family->adjust)
    family->adjust(t);
  if (family->layer)
    derive_sizes(t);
  GIR_FOR_EACH_JSON (value, t->keys)
    if (m->b->status == GIR_OK && !family->ignores_other_keys && !gir_is_given(t, value->key) &&
        !gir_is_among(gir_text_of(value->key), family->ignored_keys ? family->ignored_keys : ""))
      gir_judge_unread_key(t, value);
  if (family->layer && m->b->status == GIR_OK)
    plan_layers(t);
  return m->b->status == GIR_OK ? t : NULL;
}

void gir_free_towers(gir_model *m) {
  for (gir_tower *t = m->last_tower; t; t = t->previous) {
    gir_interner_free(&t->setting_names);
    gir_interner_free(&t->module_names);
    GIR_VEC_FREE(&t->settings);
    GIR_VEC_FREE(&t->renamed_modules);
  }
}

gir_value gir_with_count(gir_builder *b, const gir_op_def *def, gir_value x, int64_t count) {
  return gir_binary(b, def, x, gir_scalar_dim(b, GIR_I64, count));
}
