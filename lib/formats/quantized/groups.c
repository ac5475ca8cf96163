/* The schemes in which each group of modules has settings of its own: compressed-tensors', Model
 * Optimizer's and torchao's. */
#include "formats/quantized/reader.h"
#include "support/text.h"

#include <ctype.h>
#include <strings.h>

enum { SINGLE_BITS = 32, USUAL_GROUP = 128, MX_GROUP = 32, NVFP4_GROUP = 16 };

static gir_encoding run_as(gir_encoding encoding, gir_product_method method) {
  encoding.method = method;
  return encoding;
}

static void read_blocks(gir_encoding *e, gir_scheme_reader *r, const gir_json *keys) {
  const gir_json *block = gir_json_member(keys, "block_structure");
  const gir_json *group = gir_json_member(keys, "group_size");
  bool has_rows = gir_scheme_says(keys, "strategy", "channel") ||
                  (!gir_json_is_null(group) && !gir_scheme_says(keys, "strategy", "tensor"));
  e->block_outputs = gir_scheme_group(r, gir_json_item(block, 0), has_rows);
  e->block_inputs = gir_scheme_group(r, block->count ? gir_json_item(block, 1) : group, 0);
}

static gir_encoding group_encoding(gir_scheme_reader *r, const gir_json *group,
                                   const char *format) {
  const gir_json *keys = gir_json_member(group, "weights");
  if (*gir_scheme_word(group, "format"))
    format = gir_scheme_word(group, "format");
  double bits = gir_scheme_bits(r, keys, "num_bits", 8);
  if (keys->count == 0 || bits > 8 || strcmp(format, "dense") == 0)
    return (gir_encoding){0};
  bool is_float = gir_scheme_says(keys, "type", "float");
  /* These formats give each integer a byte. */
  bool is_unpacked = strcmp(format, "int-quantized") == 0 || strcmp(format, "naive-quantized") == 0;
  gir_encoding e =
      is_float ? gir_mx_floats(bits) : gir_grouped_integers(is_unpacked ? 8 : bits, 0, 0);
  read_blocks(&e, r, keys);
  const char *scale = gir_scheme_word(keys, "scale_dtype");
  bool has_byte_scales = strchr(scale, '8') || (is_float && bits < 8) ||
                         (is_float && e.block_outputs == 1 && e.block_inputs == MX_GROUP);
  e.block_bits = has_byte_scales ? 8 : strstr(scale, "32") ? SINGLE_BITS : r->float_bits;
  if (gir_json_member(keys, "symmetric")->kind == GIR_JSON_FALSE)
    e.block_bits += e.bits;
  if (gir_scheme_says(keys, "actorder", "group") || gir_scheme_flag(keys, "actorder"))
    e.input_bits = SINGLE_BITS;
  e.matrix_bytes = gir_scheme_says(keys, "strategy", "tensor_group") ? sizeof(float) : 0;
  bool narrows = bits == 8 && gir_json_member(group, "input_activations")->count > 0;
  return run_as(e, narrows ? GIR_NARROW_BOTH : GIR_WIDEN);
}

/* Of two targets that match a module, the later kind wins. */
typedef enum target_kind { CLASS, REGEX, NAME, TARGET_KINDS } target_kind;

static void apply_target(gir_scheme_reader *r, const char *target, target_kind wanted,
                         gir_encoding encoding) {
  target_kind kind = gir_after_prefix(target, "re:")                           ? REGEX
                     : isupper((unsigned char)*target) && !strchr(target, '.') ? CLASS
                                                                               : NAME;
  if (kind != wanted)
    return;
  /* The experts were linear layers while they were quantized. */
  if (kind == CLASS)
    gir_encode_all(r,
                   strcmp(target, "Linear") == 0      ? GIR_BODY | GIR_HEADS
                   : strcmp(target, "Embedding") == 0 ? GIR_EMBEDDINGS
                   : strstr(target, "Experts")        ? GIR_EXPERTS
                                                      : 0,
                   encoding);
  else
    gir_encode_pattern(r, GIR_BODY | GIR_HEADS | (strstr(target, "embed") ? GIR_EMBEDDINGS : 0),
                       target, encoding);
}

void gir_read_compressed_tensors(gir_scheme_reader *r, const gir_json *keys) {
  const gir_json *groups = gir_json_member(keys, "config_groups");
  for (target_kind kind = 0; kind < TARGET_KINDS; kind++) {
    GIR_FOR_EACH_JSON (group, groups) {
      const gir_json *targets = gir_json_member(group, "targets");
      gir_encoding encoding = group_encoding(r, group, gir_scheme_word(keys, "format"));
      r->is_unknown |= group->kind != GIR_JSON_BEGIN_OBJECT; /* The name of a preset. */
      if (gir_json_member(group, "weights")->count == 0)
        continue;
      if (targets->count == 0 && kind == CLASS)
        gir_encode_all(r, GIR_BODY, encoding);
      GIR_FOR_EACH_JSON (target, targets)
        apply_target(r, gir_json_text(target), kind, encoding);
    }
  }
}

/* Model Optimizer keeps its scales in f32. AWQ and SmoothQuant also scale each input. */
static gir_encoding algorithm_encoding(gir_scheme_reader *r, const gir_json *keys) {
  const char *name = gir_scheme_word(keys, "quant_algo");
  const gir_json *group = gir_json_member(keys, "group_size");
  gir_encoding e = {0};
  if (strcasestr(name, "NVFP4")) {
    e = gir_nvfp4();
    e.block_inputs = gir_scheme_group(r, group, NVFP4_GROUP);
  } else if (strcasestr(name, "MXFP")) {
    return gir_mx_floats(strcasestr(name, "MXFP4") ? 4 : 8);
  } else if (strcasestr(name, "W4A") || strcasestr(name, "INT4")) {
    e = gir_grouped_integers(4, gir_scheme_group(r, group, USUAL_GROUP), SINGLE_BITS);
  } else if (strcasestr(name, "FP8_PB") || strcasestr(name, "FP8_BLOCK")) {
    return gir_blocked_floats(USUAL_GROUP, USUAL_GROUP, SINGLE_BITS);
  } else if (strcasestr(name, "FP8")) {
    e = gir_blocked_floats(strcasestr(name, "FP8_P") != NULL, 0, SINGLE_BITS);
  } else if (strcasestr(name, "W8A") || strcasestr(name, "INT8")) {
    e = run_as(gir_grouped_integers(8, 0, SINGLE_BITS),
               strcasestr(name, "A16") ? GIR_WIDEN : GIR_NARROW_BOTH);
  } else {
    r->is_unknown |= *name && strcasecmp(name, "MIXED_PRECISION") != 0;
    return e;
  }
  e.input_bits = strcasestr(name, "AWQ") || strcasestr(name, "_SQ") ? r->float_bits : 0;
  e.matrix_bytes += strcasestr(name, "A16") ? 0 : sizeof(float); /* The activations' scale. */
  return e;
}

void gir_read_modelopt(gir_scheme_reader *r, const gir_json *keys) {
  const gir_json *layers = gir_json_member(keys, "quantized_layers");
  gir_encoding encoding = algorithm_encoding(r, keys);
  gir_encode_all(r, GIR_BODY, encoding);
  if (encoding.bits == 0 && layers->count == 0)
    gir_read_compressed_tensors(r, keys);
  GIR_FOR_EACH_JSON (layer, layers)
    gir_encode_named(r, GIR_BODY | GIR_HEADS, layer->key, algorithm_encoding(r, layer));
}

/* Both "Int4WeightOnlyConfig" and the older "int4_weight_only" have "int4weight". */
static bool is_called(const char *name, const char *words) {
  char joined[64];
  size_t size = 0;
  for (; *name && size + 1 < sizeof joined; name++)
    if (*name != '_')
      joined[size++] = *name;
  joined[size] = 0;
  return strcasestr(joined, words) != NULL;
}

/* A pair of granularities has the weights' last. */
static void read_granularity(gir_encoding *e, gir_scheme_reader *r, const gir_json *data) {
  const gir_json *given = gir_json_member(data, "weight_granularity");
  given = gir_json_is_null(given) ? gir_json_member(data, "granularity") : given;
  if (given->kind == GIR_JSON_BEGIN_ARRAY && given->count > 0)
    given = gir_json_item(given, given->count - 1);
  const gir_json *sizes = gir_json_member(given, "_data");
  const gir_json *block = gir_json_member(sizes, "block_size");
  if (given->count > 0) {
    e->block_outputs =
        gir_scheme_group(r, gir_json_item(block, 0), !gir_scheme_says(given, "_type", "PerTensor"));
    e->block_inputs = gir_scheme_group(
        r, block->count ? gir_json_item(block, 1) : gir_json_member(sizes, "group_size"), 0);
  }
  e->block_inputs = gir_scheme_group(r, gir_json_member(data, "group_size"), e->block_inputs);
}

/* Without torch.compile, its 8-bit weight-only layers widen the whole weight for each product. */
static gir_encoding torchao_encoding(gir_scheme_reader *r, const char *name, const gir_json *data) {
  bool narrows = is_called(name, "activation");
  gir_encoding e = {0};
  if (is_called(name, "nvfp4"))
    return gir_nvfp4();
  if (is_called(name, "mxweight") || is_called(name, "mxfp"))
    return gir_mx_floats(
        strstr(gir_scheme_word(gir_json_member(data, "weight_dtype"), "_data"), "float4") ? 4 : 8);
  if (is_called(name, "float8weight"))
    e = gir_blocked_floats(!narrows, 0, SINGLE_BITS);
  else if (is_called(name, "int8weight"))
    e = gir_grouped_integers(8, 0, r->float_bits + 8);
  else if (is_called(name, "intxweight") || is_called(name, "int8dynamicactivationint4"))
    e = gir_grouped_integers(8, narrows ? MX_GROUP : 0, r->float_bits + 8); /* A byte each. */
  else if (is_called(name, "int4weight"))
    e = gir_grouped_integers(4, USUAL_GROUP, narrows ? 2 * 8 : 2 * r->float_bits);
  r->is_unknown |= *name && e.bits == 0;
  if (e.bits == 0)
    return e;
  read_granularity(&e, r, data);
  return run_as(e, e.bits == 4 ? GIR_WIDEN : narrows ? GIR_NARROW_BOTH : GIR_DEQUANTIZE);
}

static gir_encoding torchao_config(gir_scheme_reader *r, const gir_json *config) {
  return torchao_encoding(r, gir_scheme_word(config, "_type"), gir_json_member(config, "_data"));
}

void gir_read_torchao(gir_scheme_reader *r, const gir_json *keys) {
  const gir_json *type = gir_json_member(keys, "quant_type");
  const gir_json *config = gir_json_member(type, "default"),
                 *data = gir_json_member(config, "_data");
  const gir_json *by_name = gir_json_member(data, "fqn_to_config");
  by_name = by_name->count ? by_name : gir_json_member(data, "module_fqn_to_config");
  /* A list of modules to spare takes the place of the default one, which has the head. */
  bool has_head = !gir_json_is_null(gir_json_member(keys, "modules_to_not_convert")) ||
                  gir_scheme_flag(keys, "include_input_output_embeddings");
  r->is_unknown = type->kind != GIR_JSON_STRING && config->count == 0;
  gir_encode_all(
      r, GIR_PLAIN | (has_head ? GIR_HEADS : 0),
      type->kind == GIR_JSON_STRING
          ? torchao_encoding(r, type->text, gir_json_member(keys, "quant_type_kwargs"))
          : torchao_config(r, by_name->count ? gir_json_member(by_name, "_default") : config));
  for (target_kind kind = REGEX; kind < TARGET_KINDS; kind++)
    for (size_t i = by_name->count; i-- > 0;)
      apply_target(r, gir_json_item(by_name, i)->key, kind,
                   torchao_config(r, gir_json_item(by_name, i)));
}
