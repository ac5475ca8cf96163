/* The table of quantization schemes, and the readers of those that have few keys. */
#include "formats/quantized/reader.h"
#include "support/text.h"

#include <strings.h>

enum { HALF_BITS = 16, SINGLE_BITS = 32, USUAL_GROUP = 128 };

static const gir_encoding unquantized;

static double group_of(gir_scheme_reader *r, const gir_json *keys, double absent) {
  return gir_scheme_group(r, gir_json_member(keys, "group_size"), absent);
}

/* GPTQ and AWQ calibrate on text, and so reach only the decoder's layers. So does a scheme that
 * stands in the text_config. */
static void spare_towers(gir_scheme_reader *r) {
  static const char *const towers[] = {"vision*",     "visual",       "audio*",     "*projector",
                                       "connector",   "pooler",       "cls",        "project_in",
                                       "project_out", "embed_vision", "embed_audio"};
  for (size_t i = 0; i < GIR_COUNT_OF(towers); i++)
    gir_encode_named(r, GIR_BODY, towers[i], unquantized);
}

/* Each group has an f16 scale and a packed zero point, even where it is symmetric. */
static gir_encoding packed_groups(double bits, double group, bool has_index) {
  if (bits == HALF_BITS)
    return unquantized;
  gir_encoding encoding = gir_grouped_integers(bits, group, HALF_BITS + bits);
  encoding.input_bits = has_index ? SINGLE_BITS : 0;
  return encoding;
}

static gir_encoding overridden(gir_scheme_reader *r, const gir_json *keys, gir_encoding base) {
  return packed_groups(gir_scheme_bits(r, keys, "bits", base.bits),
                       group_of(r, keys, base.block_inputs), base.input_bits > 0);
}

/* GPTQModel's `dynamic`: the first regex that matches decides, and "-:" spares. */
static void read_dynamic(gir_scheme_reader *r, const gir_json *rules, gir_encoding base) {
  for (size_t i = rules->count; i-- > 0;) {
    const gir_json *rule = gir_json_item(rules, i);
    bool spares = gir_after_prefix(rule->key, "-:");
    const char *regex = spares || gir_after_prefix(rule->key, "+:") ? rule->key + 2 : rule->key;
    gir_encode_matching(r, GIR_BODY, regex, spares ? unquantized : overridden(r, rule, base));
  }
}

static void read_gptq(gir_scheme_reader *r, const gir_json *keys) {
  /* AutoRound writes the index of groups only in GPTQ's own format. */
  bool has_index = !gir_scheme_says(keys, "quant_method", "auto-round") ||
                   gir_scheme_says(keys, "packing_format", "auto_gptq");
  gir_encoding base = overridden(r, keys, packed_groups(4, USUAL_GROUP, has_index));
  const gir_json *chosen = gir_json_member(keys, "modules_in_block_to_quantize");
  if (chosen->count == 0)
    gir_encode_all(r, GIR_BODY, base);
  GIR_FOR_EACH_JSON (round, chosen)
    GIR_FOR_EACH_JSON (name, round)
      gir_encode_named(r, GIR_BODY, gir_json_text(name), base);
  spare_towers(r);
  if (gir_scheme_flag(keys, "lm_head"))
    gir_encode_all(r, GIR_HEADS, base);
  read_dynamic(r, gir_json_member(keys, "dynamic"), base);
  GIR_FOR_EACH_JSON (layer, gir_json_member(keys, "extra_config"))
    gir_encode_pattern(r, GIR_BODY | GIR_HEADS, layer->key, overridden(r, layer, base));
}

static void read_awq(gir_scheme_reader *r, const gir_json *keys) {
  double group = gir_scheme_group(r, gir_json_member(keys, "q_group_size"), USUAL_GROUP);
  gir_encoding base = packed_groups(gir_scheme_bits(r, keys, "w_bit", 4), group, false);
  gir_encode_all(r, GIR_BODY, overridden(r, keys, base));
  spare_towers(r);
}

static void read_bitsandbytes(gir_scheme_reader *r, const gir_json *keys) {
  static const char *const dtypes[][2] = {{"bfloat16", "bf16"}, {"float16", "f16"}};
  gir_encoding encoding = gir_bitsandbytes_4bit(gir_scheme_flag(keys, "bnb_4bit_use_double_quant"));
  if (gir_scheme_flag(keys, "load_in_8bit") || gir_scheme_flag(keys, "_load_in_8bit")) {
    encoding = gir_grouped_integers(8, 0, SINGLE_BITS);
    encoding.method = GIR_NARROW_BOTH;
  } else {
    r->compute_dtype = "f32";
    for (size_t i = 0; i < GIR_COUNT_OF(dtypes); i++)
      if (gir_text_ends_with(gir_text_of(gir_scheme_word(keys, "bnb_4bit_compute_dtype")),
                             dtypes[i][0])) {
        r->compute_dtype = dtypes[i][1];
        break;
      }
  }
  /* A list of modules to skip takes the place of the default one, which has the head. */
  bool has_list = !gir_json_is_null(gir_json_member(keys, "llm_int8_skip_modules"));
  gir_encode_all(r, GIR_PLAIN | (has_list ? GIR_HEADS : 0), encoding);
  /* transformers spares this layer of T5, whose results overflow f16. */
  gir_encode_named(r, GIR_PLAIN, "DenseReluDense.wo", unquantized);
}

static void read_fp8(gir_scheme_reader *r, const gir_json *keys) {
  const gir_json *block = gir_json_member(keys, "weight_block_size");
  bool is_mx = gir_scheme_says(keys, "quant_method", "mxfp8");
  gir_encoding encoding =
      gir_blocked_floats(gir_scheme_group(r, gir_json_item(block, 0), 0),
                         gir_scheme_group(r, gir_json_item(block, 1), 0),
                         gir_scheme_says(keys, "scale_fmt", "ue8m0") ? 8 : SINGLE_BITS);
  encoding.matrix_bytes = gir_scheme_says(keys, "activation_scheme", "static") ? sizeof(float) : 0;
  gir_encode_all(r, GIR_BODY, is_mx ? gir_mx_floats(8) : encoding);
  if (gir_scheme_says(keys, "expert_dtype", "fp4") ||
      gir_scheme_says(keys, "store_dtype", "mxfp4") ||
      gir_scheme_says(r->config, "expert_dtype", "fp4"))
    gir_encode_all(r, GIR_EXPERTS, gir_mx_floats(4));
}

static void read_fbgemm(gir_scheme_reader *r, const gir_json *keys) {
  (void)keys;
  gir_encode_all(r, GIR_BODY, gir_blocked_floats(1, 0, SINGLE_BITS));
}

/* Where there are experts, transformers converts nothing else. */
static void read_mxfp4(gir_scheme_reader *r, const gir_json *keys) {
  (void)keys;
  gir_encode_all(r, gir_has_experts(r->graph) ? GIR_EXPERTS : GIR_PLAIN, gir_mx_floats(4));
}

static void read_nvfp4(gir_scheme_reader *r, const gir_json *keys) {
  (void)keys;
  gir_encode_all(r, GIR_BODY, gir_nvfp4());
}

static void read_eetq(gir_scheme_reader *r, const gir_json *keys) {
  (void)keys;
  gir_encode_all(r, GIR_PLAIN, gir_grouped_integers(8, 0, HALF_BITS));
}

static void read_quanto(gir_scheme_reader *r, const gir_json *keys) {
  const char *type = gir_scheme_word(keys, "weights");
  double bits = strcmp(type, "int4") == 0 ? 4 : strcmp(type, "int2") == 0 ? 2 : 8;
  gir_encoding encoding = bits < 8 ? gir_grouped_integers(bits, USUAL_GROUP, 2 * r->float_bits)
                          : strstr(type, "float8") ? gir_blocked_floats(1, 0, r->float_bits)
                                                   : gir_grouped_integers(8, 0, r->float_bits);
  encoding.method = bits == 4 ? GIR_WIDEN : GIR_DEQUANTIZE;
  gir_encode_all(r, GIR_PLAIN, encoding);
}

static gir_encoding hqq_encoding(gir_scheme_reader *r, const gir_json *settings) {
  const gir_json *keys = gir_json_member(settings, "weight_quant_params");
  double bits = gir_scheme_bits(r, keys, "nbits", 4);
  /* Ten values of 3 bits fill a word. */
  gir_encoding encoding =
      gir_grouped_integers(bits == 3 ? 3.2 : bits, group_of(r, keys, 64), 2 * HALF_BITS);
  encoding.method = GIR_DEQUANTIZE;
  return keys->count > 0 ? encoding : unquantized;
}

/* Its settings are for all layers, or by the ends of their names. */
static void read_hqq(gir_scheme_reader *r, const gir_json *keys) {
  const gir_json *settings = gir_json_member(keys, "quant_config");
  gir_encode_all(r, GIR_PLAIN, hqq_encoding(r, settings));
  GIR_FOR_EACH_JSON (layer, settings)
    gir_encode_named(r, GIR_PLAIN, layer->key, hqq_encoding(r, layer));
}

static gir_encoding quark_encoding(gir_scheme_reader *r, const gir_json *settings) {
  const gir_json *keys = gir_json_member(settings, "weight");
  const char *type = gir_scheme_word(keys, "dtype");
  bool is_whole = gir_scheme_says(keys, "qscheme", "per_tensor");
  if (strstr(type, "fp4") || strstr(type, "fp6"))
    return gir_mx_floats(strstr(type, "fp4") ? 4 : 6);
  if (strstr(type, "fp8"))
    return gir_blocked_floats(!is_whole, group_of(r, keys, 0), r->float_bits);
  r->is_unknown |= !strstr(type, "int4") && !strstr(type, "int8");
  return r->is_unknown ? unquantized
                       : packed_groups(strstr(type, "int4") ? 4 : 8, group_of(r, keys, 0), false);
}

static void read_quark(gir_scheme_reader *r, const gir_json *keys) {
  gir_encode_all(r, GIR_BODY, quark_encoding(r, gir_json_member(keys, "global_quant_config")));
}

static gir_encoding mlx_encoding(gir_scheme_reader *r, const gir_json *keys) {
  const char *mode = gir_scheme_word(keys, "mode");
  double bits = gir_scheme_bits(r, keys, "bits", 4);
  return gir_after_prefix(mode, "mxfp") ? gir_mx_floats(bits)
         : strcmp(mode, "nvfp4") == 0
             ? gir_nvfp4()
             : gir_grouped_integers(bits, group_of(r, keys, 64), 2 * HALF_BITS);
}

/* MLX quantizes embeddings too. A module's name gives it settings of its own, or spares it. */
static void read_mlx(gir_scheme_reader *r, const gir_json *keys) {
  gir_encode_all(r, GIR_ALL_LAYERS, mlx_encoding(r, keys));
  spare_towers(r);
  GIR_FOR_EACH_JSON (layer, keys)
    if (layer->kind == GIR_JSON_FALSE || layer->kind == GIR_JSON_BEGIN_OBJECT)
      gir_encode_named(r, GIR_ALL_LAYERS, layer->key,
                       layer->count ? mlx_encoding(r, layer) : unquantized);
}

/* Older files, and those beside a config, do not say their method. */
static const char *method_of(const gir_json *keys) {
  static const char *const marks[][2] = {{"quant_algo", "modelopt"},
                                         {"quantization", "modelopt"},
                                         {"config_groups", "compressed-tensors"},
                                         {"load_in_4bit", "bitsandbytes"},
                                         {"load_in_8bit", "bitsandbytes"},
                                         {"quant_config", "hqq"},
                                         {"w_bit", "awq"},
                                         {"desc_act", "gptq"},
                                         {"bits", "mlx"}};
  const char *method = gir_scheme_word(keys, "quant_method");
  for (size_t i = 0; !*method && i < GIR_COUNT_OF(marks); i++)
    if (!gir_json_is_null(gir_json_member(keys, marks[i][0])))
      method = marks[i][1];
  return *method ? method : "unnamed";
}

static void read_cache_scheme(gir_scheme_reader *r, const gir_json *scheme) {
  const char *name = gir_json_text(scheme);
  double bits = gir_scheme_bits(r, scheme, "num_bits", scheme->count ? 8 : 0);
  if (bits == 4 || strcasecmp(name, "nvfp4") == 0)
    r->kv_cache = "nvfp4";
  else if (gir_scheme_says(scheme, "type", "int") || strcasecmp(name, "int8") == 0)
    r->kv_cache = "int8";
  else if (bits == 8 || strncasecmp(name, "fp8", 3) == 0)
    r->kv_cache = "fp8";
}

static void spare_listed(gir_scheme_reader *r, const gir_json *keys) {
  static const char *const lists[] = {"modules_to_not_convert",
                                      "llm_int8_skip_modules",
                                      "ignore",
                                      "ignored_layers",
                                      "exclude_modules",
                                      "exclude",
                                      "skip_modules"};
  for (size_t i = 0; i < GIR_COUNT_OF(lists); i++) {
    const gir_json *list = gir_json_member(keys, lists[i]);
    if (list->kind == GIR_JSON_STRING)
      gir_encode_pattern(r, GIR_ALL_LAYERS, list->text, unquantized);
    GIR_FOR_EACH_JSON (name, list) {
      if (name->kind != GIR_JSON_STRING)
        gir_scheme_fail(r, "the quantization's '%s' must list the names of modules", lists[i]);
      gir_encode_pattern(r, GIR_ALL_LAYERS, gir_json_text(name), unquantized);
    }
  }
}

void gir_read_scheme(gir_scheme_reader *r, const gir_json *keys) {
  /* A method is known by how its name begins: "gptq_marlin", "modelopt_fp4". */
  static const struct {
    const char *name;
    gir_scheme *read;
  } schemes[] = {{"gptq", read_gptq},
                 {"auto-round", read_gptq},
                 {"awq", read_awq},
                 {"bitsandbytes", read_bitsandbytes},
                 {"compressed-tensors", gir_read_compressed_tensors},
                 {"compressed_tensors", gir_read_compressed_tensors},
                 {"fp8", read_fp8},
                 {"mxfp8", read_fp8},
                 {"fbgemm_fp8", read_fbgemm},
                 {"modelopt", gir_read_modelopt},
                 {"mxfp4", read_mxfp4},
                 {"nvfp4", read_nvfp4},
                 {"torchao", gir_read_torchao},
                 {"eetq", read_eetq},
                 {"quanto", read_quanto},
                 {"hqq", read_hqq},
                 {"quark", read_quark},
                 {"mlx", read_mlx}};
  const char *method = method_of(keys);
  size_t i = 0;
  while (i < GIR_COUNT_OF(schemes) &&
         strncasecmp(method, schemes[i].name, strlen(schemes[i].name)) != 0)
    i++;
  r->is_unknown = i == GIR_COUNT_OF(schemes);
  r->name = r->is_unknown ? method : schemes[i].name;
  if (r->is_unknown)
    return;
  if (gir_json_member(keys, "quantization")->kind == GIR_JSON_BEGIN_OBJECT)
    keys = gir_json_member(keys, "quantization");
  r->is_dequantized = gir_scheme_flag(keys, "dequantize");
  schemes[i].read(r, keys);
  spare_listed(r, keys);
  if (keys == gir_json_member(gir_json_member(r->config, "text_config"), "quantization_config"))
    spare_towers(r);
  read_cache_scheme(r, gir_json_member(keys, "kv_cache_scheme"));
  read_cache_scheme(r, gir_json_member(keys, "kv_cache_quant_algo"));
  if (r->is_unknown)
    gir_encode_all(r, GIR_ALL_LAYERS, unquantized);
}
