#include "formats/config/recipe.h"

#include "support/text.h"

#include <ctype.h>

static bool has(const gir_json *config, const char *key) {
  return !gir_json_is_null(gir_json_member(config, key));
}

/* Only a name may become code. NULL if the config gives none. */
static const char *class_name(const gir_json *config) {
  const char *name = gir_json_text(gir_json_item(gir_json_member(config, "architectures"), 0));
  for (const char *c = name; *c; c++)
    if (!isalnum((unsigned char)*c) && *c != '_')
      return NULL;
  return isalpha((unsigned char)*name) ? name : NULL;
}

static void append_python_string(gir_buffer *out, const char *text) {
  gir_buffer_string(out, "'");
  for (const unsigned char *c = (const unsigned char *)text; *c; c++)
    gir_buffer_format(out, *c < ' ' || strchr("'\\\x7f", *c) ? "\\x%02x" : "%c", *c);
  gir_buffer_string(out, "'");
}

#define TOKENS "torch.zeros(2, seq, dtype=torch.long)"
#define PIXELS(config)                                                                             \
  "pixel_values=torch.zeros(2, " config ".num_channels, *[getattr(" config                         \
  ", 'image_size', 224)] * 2)"

/* As Python's keyword arguments. A model that generates text runs without its images. */
static const char *example_inputs(const gir_json *config, const char *name) {
  if (has(config, "text_config"))
    return has(config, "vision_config") && !has(config, "image_token_id") &&
                   !has(config, "image_token_index") &&
                   gir_text_ends_with(gir_text_of(name ? name : "Model"), "Model")
               ? "input_ids=" TOKENS ", " PIXELS("config.vision_config")
               : "input_ids=" TOKENS;
  if (has(config, "num_mel_bins") && has(config, "max_source_positions"))
    return "input_features=torch.zeros(2, config.num_mel_bins, 2 * config.max_source_positions)";
  if (has(config, "conv_stride"))
    return "input_values=torch.zeros(2, 16000)";
  return has(config, "num_channels") && !has(config, "max_position_embeddings")
             ? PIXELS("config")
             : "input_ids=" TOKENS;
}

/* The model's own class, unless its code comes from its folder. */
static void append_constructor(gir_buffer *out, const gir_json *config) {
  const gir_json *own_code = gir_json_member(config, "auto_map");
  if (class_name(config) && gir_json_is_null(own_code))
    gir_buffer_format(out, "%s._from_config", class_name(config));
  else
    gir_buffer_format(out, "AutoModel%s.from_config",
                      has(own_code, "AutoModelForCausalLM") ? "ForCausalLM" : "");
}

/* The lines have no prefix, so that they can be pasted. */
void gir_config_suggest_export(gir_diags *diags, const gir_json *config, gir_location file) {
  if (!diags)
    return;
  const char *inputs = example_inputs(config, class_name(config));
  bool has_decoder = gir_json_member(config, "is_encoder_decoder")->kind == GIR_JSON_TRUE;
  gir_buffer lines = {0}, *out = &lines;
  gir_remark(diags, GIR_NOWHERE, "export the model instead, and give gir the .pt2 file:");
  gir_buffer_string(out, "import torch, transformers\n"
                         "config = transformers.AutoConfig.from_pretrained(");
  append_python_string(out, file.source ? file.source->name : "config.json");
  gir_buffer_string(out, ")\nconfig.use_cache = config.get_text_config().use_cache = False\n");
  if (strstr(inputs, "seq") || has_decoder)
    gir_buffer_string(out, "seq = 64  # Or the length to cost, if the model loops over chunks.\n");
  gir_buffer_string(out, "with torch.device('meta'):\n    model = transformers.");
  append_constructor(out, config);
  gir_buffer_format(
      out,
      "(config).eval()\n    inputs = dict(%s%s)\n\n"
      "dims = {name: dict.fromkeys([0, 1], torch.export.Dim.AUTO) for name in inputs}\n"
      "program = torch.export.export(model, (), inputs, dynamic_shapes=dims)\n"
      "torch.export.save(program, 'model.pt2')\n",
      inputs, has_decoder ? ", decoder_input_ids=" TOKENS : "");
  gir_diags_add_detail(diags, &lines);
  gir_buffer_free(&lines);
}
