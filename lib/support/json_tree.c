#include "support/json_tree.h"

#include "support/number.h"
#include "support/text.h"
#include "support/utf8.h"

#include <errno.h>
#include <math.h>

typedef struct parser {
  gir_json_reader reader;
  gir_arena *arena;
  GIR_VEC(gir_json) open; /* Each unfinished array or object, followed by its items so far. */
  size_t starts[GIR_MAX_JSON_DEPTH + 1], depth, values;
  const char *key;
} parser;

static bool is_container(gir_json_token kind) {
  return kind == GIR_JSON_BEGIN_OBJECT || kind == GIR_JSON_BEGIN_ARRAY;
}

/* These are false if memory is short. */

static bool close_container(parser *p) {
  size_t start = p->starts[--p->depth], count = p->open.count - start - 1;
  gir_json *container = &p->open.items[start];
  container->count = (uint32_t)count;
  container->items = gir_arena_copy(p->arena, container + 1, count * sizeof *container);
  p->open.count = start + 1;
  return container->items;
}

static bool add_value(parser *p, gir_json_token kind) {
  gir_json value = {kind, .key = p->key, .text = ""};
  p->key = "";
  p->values++;
  if (kind == GIR_JSON_STRING || kind == GIR_JSON_NUMBER)
    value.text = gir_arena_string(p->arena, p->reader.text);
  if (is_container(kind))
    p->starts[p->depth++] = p->open.count;
  return value.text && GIR_VEC_PUSH(&p->open, value);
}

static bool take(parser *p, gir_json_token token) {
  if (token == GIR_JSON_KEY) {
    p->key = gir_arena_string(p->arena, p->reader.text);
    return p->key;
  }
  bool closes = token == GIR_JSON_END_OBJECT || token == GIR_JSON_END_ARRAY;
  return closes ? close_container(p) : add_value(p, token);
}

/* Only a lenient reader takes bare words, and it would take damage as well. */
static gir_json_token next_token(gir_json_reader *json) {
  size_t at = json->position;
  while (at < json->input.size &&
         (gir_json_is_space(json->input.data[at]) || strchr(":,-", json->input.data[at])))
    at++;
  gir_text rest = {json->input.data + at, json->input.size - at};
  json->is_lenient = gir_text_starts_with(rest, "NaN") || gir_text_starts_with(rest, "Infinity");
  return gir_json_next(json);
}

static gir_status refuse(const gir_json_reader *json, const char *what, gir_diags *diags,
                         gir_location where) {
  size_t line = 1, column = 1;
  for (size_t i = 0; i < json->position && i < json->input.size; i++) {
    char c = json->input.data[i];
    line += c == '\n';
    column = c == '\n' ? 1 : column + !gir_utf8_continues(c);
  }
  return gir_error(diags, where, "%s is not valid JSON: %s, at line %zu, column %zu", what,
                   json->error, line, column);
}

static gir_status parse(const gir_json **out, parser *p, const char *what, gir_diags *diags,
                        gir_location where) {
  for (gir_json_token token; (token = next_token(&p->reader)) != GIR_JSON_END;) {
    if (token == GIR_JSON_ERROR)
      return refuse(&p->reader, what, diags, where);
    if (p->values == GIR_MAX_JSON_VALUES)
      return gir_error(diags, where, "%s passes the limit of %d JSON values", what,
                       GIR_MAX_JSON_VALUES);
    if (!take(p, token))
      return gir_out_of_memory(diags);
  }
  if (p->open.count != 1)
    return gir_error(diags, where, "%s does not hold one JSON value", what);
  *out = gir_arena_copy(p->arena, p->open.items, sizeof **out);
  return *out ? GIR_OK : gir_out_of_memory(diags);
}

gir_status gir_json_parse(const gir_json **out, gir_arena *arena, gir_text text, const char *what,
                          gir_diags *diags, gir_location where) {
  gir_buffer utf8 = {0};
  if (gir_text_is_utf16(text)) {
    gir_utf8_from_utf16(&utf8, text);
    text = (gir_text){gir_buffer_c_string(&utf8), utf8.size};
  }
  parser p = {gir_json_reader_of(gir_utf8_skip_bom(text)), arena, .key = ""};
  gir_status status = utf8.failed ? gir_out_of_memory(diags) : parse(out, &p, what, diags, where);
  gir_buffer_free(&utf8);
  gir_json_reader_free(&p.reader);
  GIR_VEC_FREE(&p.open);
  return status;
}

static const gir_json null = {GIR_JSON_NULL, .key = ""};

gir_json_type gir_json_type_of(const gir_json *value) {
  switch (value->kind) {
  case GIR_JSON_TRUE:
  case GIR_JSON_FALSE:
    return GIR_JSON_TYPE_BOOL;
  case GIR_JSON_NUMBER:
    return GIR_JSON_TYPE_NUMBER;
  case GIR_JSON_STRING:
    return GIR_JSON_TYPE_STRING;
  case GIR_JSON_BEGIN_ARRAY:
    return GIR_JSON_TYPE_ARRAY;
  case GIR_JSON_BEGIN_OBJECT:
    return GIR_JSON_TYPE_OBJECT;
  default:
    return GIR_JSON_TYPE_NULL;
  }
}

size_t gir_json_count(const gir_json *parent) { return parent->count; }

const char *gir_json_key(const gir_json *value) { return value->key; }

/* Of a key that is given twice the last counts, as in Python. */
const gir_json *gir_json_member(const gir_json *object, const char *key) {
  for (size_t i = object->count; object->kind == GIR_JSON_BEGIN_OBJECT && i-- > 0;)
    if (strcmp(object->items[i].key, key) == 0)
      return &object->items[i];
  return &null;
}

static const gir_json *follow(const gir_json *parent, gir_text part) {
  if (parent->kind == GIR_JSON_BEGIN_ARRAY)
    return gir_json_item(parent, (size_t)gir_text_to_count(part));
  GIR_FOR_EACH_JSON (member, parent)
    if (gir_text_is(part, member->key))
      return member;
  return &null;
}

const gir_json *gir_json_find(const gir_json *root, const char *path) {
  while (*path)
    root = follow(root, gir_take_dotted_part(&path));
  return root;
}

bool gir_json_is_true(const gir_json *value) { return value->kind == GIR_JSON_TRUE; }

double gir_json_number(const gir_json *value) {
  return value->kind == GIR_JSON_NUMBER ? gir_parse_float(value->text) : NAN;
}

const char *gir_json_text(const gir_json *value) {
  return value->kind == GIR_JSON_STRING ? value->text : "";
}

const gir_json *gir_json_item(const gir_json *parent, size_t index) {
  return index < parent->count ? &parent->items[index] : &null;
}

bool gir_json_as_integer(int64_t *out, const gir_json *value) {
  if (value->kind != GIR_JSON_NUMBER)
    return false;
  char *end;
  errno = 0;
  int64_t integer = strtoll(value->text, &end, 10);
  if (*end || errno)
    return false;
  *out = integer;
  return true;
}
