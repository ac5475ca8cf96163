/* How a config says that its checkpoint is quantized. */
#include "formats/config/reader.h"

#include "ops/language_model.h"

/* Each method has a key of its own for them. 0 if none is there. */
static double weight_bits(const gir_json *keys, const gir_json *group) {
  const gir_json *hqq =
      gir_json_member(gir_json_member(keys, "quant_config"), "weight_quant_params");
  const gir_json *const numbers[] = {gir_json_member(keys, "bits"), gir_json_member(keys, "w_bit"),
                                     gir_json_member(group, "num_bits"),
                                     gir_json_member(hqq, "nbits")};
  const char *type = gir_json_text(gir_json_member(keys, "weights"));
  if (gir_json_member(keys, "load_in_8bit")->kind == GIR_JSON_TRUE || strcmp(type, "int8") == 0)
    return 8;
  if (gir_json_member(keys, "load_in_4bit")->kind == GIR_JSON_TRUE || strcmp(type, "int4") == 0)
    return 4;
  for (size_t i = 0; i < GIR_COUNT_OF(numbers); i++)
    if (numbers[i]->kind == GIR_JSON_NUMBER)
      return gir_config_number_or_nan(numbers[i]);
  return 0;
}

void gir_config_read_quantization(gir_model *m) {
  /* The first is compressed-tensors' older place, and the last is MLX's. */
  static const char *const places[] = {"compression_config", "quantization_config", "quantization"};
  const gir_json *keys = NULL;
  gir_config_group(m, gir_config_outer_or_inner(m, "quantization_config"), GIR_JSON_BEGIN_OBJECT);
  for (size_t i = 0; i < GIR_COUNT_OF(places) && (!keys || keys->count == 0); i++)
    keys = gir_config_outer_or_inner(m, places[i]);
  if (keys->count == 0)
    return;
  const gir_json *group =
      gir_json_member(gir_json_item(gir_json_member(keys, "config_groups"), 0), "weights");
  double bits = weight_bits(keys, group);
  bool is_float = strcmp(gir_json_text(gir_json_member(group, "type")), "float") == 0;
  if ((is_float && bits == 8) ||
      strstr(gir_json_text(gir_json_member(keys, "quant_method")), "fp8") ||
      strcmp(gir_json_text(gir_json_member(keys, "quant_algo")), "FP8") == 0)
    gir_model_note(m, GIR_META_WEIGHTS, "fp8");
  else if (bits == 8 || bits == 4)
    gir_model_note(m, GIR_META_WEIGHTS, "int%g", bits);
  else
    gir_config_fail(m,
                    "gir costs weights of 4 or 8 bits, and cannot tell that this "
                    "'%s' has those; remove it, and choose with --weights",
                    keys->key);
}
