#include "formats/config/config.h"

#include "formats/config/checkpoint.h"
#include "formats/config/heads.h"
#include "formats/quantized/quantized.h"
#include "ops/language_model.h"
#include "support/utf8.h"

static bool is_one_of(char c, const char *set) { return c && strchr(set, c); }

/* 0 if the text is blank. */
static char first_character(gir_text contents) {
  contents = gir_utf8_skip_bom(contents);
  for (size_t i = 0; i < contents.size; i++)
    if (!is_one_of(contents.data[i], " \t\r\n"))
      return contents.data[i];
  return 0;
}

static bool begins_with_comment(gir_text contents) {
  return is_one_of(first_character(contents), "/#");
}

static bool mentions_model_type(gir_text contents) {
  static const char key[] = "\"model_type\"";
  return memmem(contents.data, contents.size, key, sizeof key - 1);
}

/* JSON that breaks before it names its model counts too, so that the error says where it breaks. */
bool gir_config_detect(gir_text contents) {
  if (first_character(contents) != '{')
    return begins_with_comment(contents) && mentions_model_type(contents);
  gir_json_reader json = gir_json_reader_of(gir_utf8_skip_bom(contents));
  json.is_lenient = true;
  bool found = false;
  gir_json_next(&json);
  while (!found && gir_json_next_key(&json)) {
    found = gir_text_is(json.text, "model_type") || gir_text_is(json.text, "architectures");
    gir_json_skip_value(&json);
  }
  found = found || (json.error && mentions_model_type(contents));
  gir_json_reader_free(&json);
  return found;
}

static void read_dtype(gir_model *m) {
  static const char *const names[GIR_DTYPE_COUNT] = {
      [GIR_F16] = "float16", [GIR_BF16] = "bfloat16", [GIR_F32] = "float32", [GIR_F64] = "float64"};
  const char *name = gir_config_word(m, gir_config_outer_or_inner(m, "torch_dtype"), NULL);
  name = gir_config_word(m, gir_config_outer_or_inner(m, "dtype"), name);
  if (!name) { /* transformers then takes the checkpoint's, and no quantized one is in f32. */
    bool is_quantized = gir_config_outer_or_inner(m, "quantization_config")->count > 0;
    m->dtype = gir_checkpoint_dtype(m->b->context, is_quantized ? GIR_BF16 : GIR_F32);
    return;
  }
  if (gir_text_starts_with(gir_text_of(name), "torch."))
    name += strlen("torch.");
  for (gir_dtype dtype = 0; dtype < GIR_DTYPE_COUNT; dtype++) {
    m->dtype = dtype;
    if (names[dtype] && strcmp(name, names[dtype]) == 0)
      return;
  }
  gir_config_fail(m, "the dtype '%s' is not float16, bfloat16, float32 or float64", name);
}

static void refuse_family(gir_model *m, const char *name) {
  gir_buffer known = {0};
  gir_list_families(&known);
  gir_config_refuse(m, "gir does not know the model family '%s'; it builds %s", name,
                    gir_buffer_c_string(&known));
  gir_buffer_free(&known);
}

/* Old configs have no model_type, and are known by their class. */
static const gir_family *find_family(const gir_json *root) {
  const char *type = gir_json_text(gir_json_member(root, "model_type"));
  const char *name = gir_json_text(gir_json_item(gir_json_member(root, "architectures"), 0));
  const gir_family *family =
      *type ? gir_find_family(type) : gir_family_of_class(gir_class_stem(name));
  const char *inner = gir_json_text(gir_json_member(gir_config_text_keys(root), "model_type"));
  const gir_family *wrapped = family ? NULL : gir_find_family(inner);
  return wrapped && !wrapped->build ? &gir_any_wrapper : family;
}

static void build_model(gir_model *m, const gir_family *family) {
  const char *type = gir_config_word(m, gir_json_member(m->root, "model_type"), NULL);
  const char *name = gir_config_class(m);
  if (!family) {
    refuse_family(m, type ? type : name);
    return;
  }
  gir_model_note(m, GIR_META_MODEL_TYPE, "%s", type ? type : family->type);
  read_dtype(m);
  gir_tower *t = gir_open_tower(m, family, m->root);
  if (t)
    (family->build ? family->build : gir_build_language_model)(t);
  if (m->media.audio_seconds && !m->hears)
    gir_config_fail(m, "the model takes no sound in its prompt; leave out --audio");
  if (gir_has_images(m) && !m->reads_media)
    gir_config_fail(m, "gir knows no vision tower of '%s' to give images to", type ? type : name);
}

static gir_status build_for(gir_graph **out, gir_context *context, const gir_json *keys,
                            const gir_bindings *dims, gir_diags *diags) {
  const gir_named_binding *seq = gir_bindings_find(dims, GIR_SEQ_DIM);
  const gir_family *family = find_family(keys);
  gir_builder b;
  gir_builder_init(&b, context, gir_text_of(family ? family->type : ""), diags);
  gir_model model = {&b, .root = keys, .media = dims ? dims->media : (gir_media){0},
                     .given_seq = seq ? seq->value : 0};
  build_model(&model, family);
  gir_free_towers(&model);
  gir_buffer_free(&model.scratch);
  gir_arena_free(&model.arena);
  return gir_builder_finish(out, &b);
}

gir_status gir_config_build(gir_graph **out, gir_context *context, const gir_json *keys,
                            gir_diags *diags) {
  return build_for(out, context, keys, NULL, diags);
}

gir_status gir_config_import(gir_graph **out, gir_context *context, const gir_bindings *dims,
                             gir_diags *diags) {
  gir_location file = gir_context_location(context, 0);
  *out = NULL;
  if (begins_with_comment(context->source_file.contents))
    return gir_error(diags, file,
                     "the config begins with a comment, which JSON does not allow; remove it");
  gir_arena arena = {0};
  const gir_json *keys;
  gir_status status =
      gir_json_parse(&keys, &arena, context->source_file.contents, "the config", diags, file);
  if (status == GIR_OK)
    status = build_for(out, context, keys, dims, diags);
  if (status == GIR_OK && (status = gir_note_quantization(*out, keys, diags)) != GIR_OK) {
    gir_graph_free(*out);
    *out = NULL;
  }
  gir_arena_free(&arena);
  if (status == GIR_OK)
    gir_checkpoint_refer(*out);
  return status;
}
