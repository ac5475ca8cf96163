#include "formats/config/reader.h"

#include "formats/config/recipe.h"
#include "support/number.h"

#include <math.h>

/* Products of two counts then fit in 64 bits. */
#define MAX_COUNT INT32_MAX

void *gir_model_alloc(gir_model *m, size_t count, size_t size) {
  void *memory = gir_arena_alloc(&m->arena, count, size);
  gir_builder_check_memory(m->b, memory != NULL);
  return memory;
}

void gir_model_note(gir_model *m, const char *key, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  m->scratch.size = 0;
  gir_buffer_vformat(&m->scratch, format, arguments);
  va_end(arguments);
  if (gir_builder_check_memory(m->b, !m->scratch.failed))
    gir_builder_set_metadata(m->b, gir_text_of(key), gir_text_of(gir_buffer_c_string(&m->scratch)));
}

void gir_config_refuse(gir_model *m, const char *format, ...) {
  gir_builder *b = m->b;
  if (b->status != GIR_OK)
    return;
  va_list arguments;
  va_start(arguments, format);
  gir_vreport(b->diags, GIR_SEVERITY_ERROR, gir_builder_location(b), format, arguments);
  va_end(arguments);
  gir_builder_check(b, GIR_ERROR);
  gir_config_suggest_export(b->diags, m->root, gir_builder_location(b));
}

const gir_json *gir_config_text_keys(const gir_json *root) {
  static const char *const places[] = {"text_config", "llm_config", "language_config"};
  for (size_t i = 0; i < GIR_COUNT_OF(places); i++)
    if (gir_json_member(root, places[i])->kind == GIR_JSON_BEGIN_OBJECT)
      return gir_json_member(root, places[i]);
  return root;
}

const gir_json *gir_config_outer_or_inner(const gir_model *m, const char *key) {
  const gir_json *value = gir_json_member(m->root, key);
  return gir_json_is_null(value) ? gir_json_member(gir_config_text_keys(m->root), key) : value;
}

const char *gir_config_class(gir_model *m) {
  const gir_json *classes = gir_json_member(m->root, "architectures");
  return gir_json_text(gir_json_item(gir_config_group(m, classes, GIR_JSON_BEGIN_ARRAY), 0));
}

static void expect(gir_model *m, const gir_json *value, const char *wanted) {
  const char *quote = value->kind == GIR_JSON_STRING ? "\"" : "";
  const char *found = value->kind == GIR_JSON_BEGIN_OBJECT  ? "an object"
                      : value->kind == GIR_JSON_BEGIN_ARRAY ? "a list"
                      : value->kind == GIR_JSON_TRUE        ? "true"
                      : value->kind == GIR_JSON_FALSE       ? "false"
                                                            : value->text;
  gir_config_fail(m, "'%s' must be %s, not %s%.60s%s", value->key, wanted, quote, found, quote);
}

int64_t gir_config_count(gir_model *m, const gir_json *value, int64_t absent) {
  double number = gir_json_number(value);
  if (number >= 0 && number <= MAX_COUNT && number == floor(number))
    return (int64_t)number;
  if (!gir_json_is_null(value))
    expect(m, value, "a whole number from 0 to 2^31 - 1");
  return absent;
}

double gir_config_number(gir_model *m, const gir_json *value, double absent) {
  double number = gir_json_number(value);
  if (number >= 0 && isfinite(number))
    return number;
  if (!gir_json_is_null(value))
    expect(m, value, "a number that is not negative");
  return absent;
}

bool gir_config_flag(gir_model *m, const gir_json *value, bool absent) {
  if (value->kind == GIR_JSON_TRUE || value->kind == GIR_JSON_FALSE)
    return value->kind == GIR_JSON_TRUE;
  if (!gir_json_is_null(value))
    expect(m, value, "true or false");
  return absent;
}

const char *gir_config_word(gir_model *m, const gir_json *value, const char *absent) {
  if (value->kind == GIR_JSON_STRING)
    return value->text;
  if (!gir_json_is_null(value))
    expect(m, value, "a string");
  return absent;
}

const gir_json *gir_config_group(gir_model *m, const gir_json *value, gir_json_token kind) {
  if (value->kind != kind && !gir_json_is_null(value))
    expect(m, value, kind == GIR_JSON_BEGIN_ARRAY ? "a list" : "an object");
  return value;
}
