#include "formats/quantized/quantized.h"

#include "formats/config/checkpoint.h"
#include "formats/quantized/reader.h"
#include "ops/language_model.h"

#include <math.h>

enum { MOST_BITS = 16 };

void gir_scheme_fail(gir_scheme_reader *r, const char *format, ...) {
  if (r->status != GIR_OK)
    return;
  va_list arguments;
  va_start(arguments, format);
  gir_vreport(r->diags, GIR_SEVERITY_ERROR, gir_context_location(r->graph->context, 0), format,
              arguments);
  va_end(arguments);
  r->status = GIR_ERROR;
}

bool gir_scheme_check_memory(gir_scheme_reader *r, bool succeeded) {
  if (!succeeded && r->status == GIR_OK)
    r->status = gir_out_of_memory(r->diags);
  return succeeded;
}

static double number_or_nan(const gir_json *value) {
  return value->kind == GIR_JSON_NUMBER ? gir_parse_float(value->text) : NAN;
}

double gir_scheme_bits(gir_scheme_reader *r, const gir_json *keys, const char *key, double absent) {
  const gir_json *value = gir_json_member(keys, key);
  double bits = number_or_nan(value);
  if (bits >= 1 && bits <= MOST_BITS)
    return bits;
  if (!gir_json_is_null(value))
    gir_scheme_fail(r, "the quantization's '%s' must be a number from 1 to %d", key, MOST_BITS);
  return absent;
}

double gir_scheme_group(gir_scheme_reader *r, const gir_json *value, double absent) {
  double size = number_or_nan(value);
  if (size >= -1 && size <= INT32_MAX && size == floor(size))
    return fmax(size, 0);
  if (!gir_json_is_null(value))
    gir_scheme_fail(r, "the quantization's '%s' must be a whole number of weights, or -1",
                    *value->key ? value->key : "size of a block");
  return absent;
}

/* The first is compressed-tensors' older place, and the last is MLX's, which fills in two. */
static const gir_json *find_in_config(gir_scheme_reader *r) {
  static const char *const places[] = {"compression_config", "quantization_config", "quantization"};
  const gir_json *const owners[] = {r->config, gir_json_member(r->config, "text_config")};
  for (size_t i = 0; i < GIR_COUNT_OF(owners) * GIR_COUNT_OF(places); i++) {
    const gir_json *keys =
        gir_json_member(owners[i / GIR_COUNT_OF(places)], places[i % GIR_COUNT_OF(places)]);
    if (keys->kind == GIR_JSON_BEGIN_OBJECT && keys->count > 0)
      return keys;
    if (keys->kind != GIR_JSON_BEGIN_OBJECT && strcmp(keys->key, "quantization_config") == 0 &&
        !gir_json_is_null(keys))
      gir_scheme_fail(r, "'quantization_config' must be an object");
  }
  return NULL;
}

/* NULL if there is no such file. */
static const gir_json *read_beside(gir_scheme_reader *r, const char *file) {
  gir_context *context = r->graph->context;
  if (r->status != GIR_OK || !gir_config_has_folder(context) ||
      gir_data_is_absent(context, &(gir_data){.file = file}))
    return NULL;
  gir_text text;
  const gir_json *keys = NULL;
  r->status = gir_data_file_contents(&text, context, file, r->diags);
  if (r->status == GIR_OK)
    r->status =
        gir_json_parse(&keys, &r->arena, text, file, r->diags, gir_context_location(context, 0));
  return r->status == GIR_OK ? keys : NULL;
}

static const gir_json *find_scheme(gir_scheme_reader *r, const gir_json *own) {
  /* Model Optimizer's, AutoGPTQ's and AutoAWQ's. */
  static const char *const files[] = {"hf_quant_config.json", "quantize_config.json",
                                      "quant_config.json"};
  if (own && !gir_scheme_says(own, "quant_method", "modelopt"))
    return own;
  for (size_t i = 0; i < GIR_COUNT_OF(files); i++) {
    const gir_json *keys = read_beside(r, files[i]);
    if (keys && keys->count > 0)
      return keys;
  }
  return own;
}

static void note(gir_scheme_reader *r, const char *key, const char *value) {
  if (value && r->status == GIR_OK)
    gir_scheme_check_memory(r, gir_graph_add_metadata(r->graph, key, value));
}

gir_status gir_note_quantization(gir_graph *graph, const gir_json *config, gir_diags *diags) {
  gir_scheme_reader r = {graph, diags, .config = config, .name = "safetensors"};
  const gir_json *keys = find_scheme(&r, find_in_config(&r));
  if (r.status == GIR_OK && (keys || gir_has_checkpoint(graph->context)))
    gir_find_modules(&r);
  if (r.status == GIR_OK && keys)
    gir_read_scheme(&r, keys);
  if (r.status == GIR_OK && r.encodings && !r.is_dequantized)
    gir_read_headers(&r);
  if (r.status == GIR_OK && r.encodings && !r.is_dequantized)
    r.status = gir_note_encodings(graph, r.encodings, r.name, diags);
  /* The graph itself is right, so it is cost that refuses it, unless --weights chooses. */
  if (r.is_unknown && !gir_has_encodings(graph))
    note(&r, GIR_META_WEIGHTS, r.name);
  note(&r, GIR_META_KV_CACHE, r.kv_cache);
  note(&r, GIR_META_COMPUTE_DTYPE, r.compute_dtype);
  gir_arena_free(&r.arena);
  gir_interner_free(&r.keys);
  GIR_VEC_FREE(&r.modules);
  gir_buffer_free(&r.plain);
  gir_buffer_free(&r.key);
  return r.status;
}
