#include "support/json_reader.h"

#include "support/utf8.h"

enum { END_OF_INPUT = -1, REPLACEMENT_CHARACTER = 0xfffd };

void gir_json_reader_free(gir_json_reader *json) { gir_buffer_free(&json->unescaped); }

static int peek(const gir_json_reader *json) {
  return json->position < json->input.size ? (unsigned char)json->input.data[json->position]
                                           : END_OF_INPUT;
}

static gir_json_token fail(gir_json_reader *json, const char *error) {
  json->error = peek(json) == END_OF_INPUT ? "the text ends too soon" : error;
  return GIR_JSON_ERROR;
}

static bool accept(gir_json_reader *json, const char *literal) {
  gir_text rest = {json->input.data + json->position, json->input.size - json->position};
  bool found = gir_text_starts_with(rest, literal);
  json->position += found ? strlen(literal) : 0;
  return found;
}

static void skip_space(gir_json_reader *json) {
  for (int c; (c = peek(json)) == ' ' || c == '\n' || c == '\r' || c == '\t';)
    json->position++;
}

static bool accept_digits(gir_json_reader *json) {
  size_t start = json->position;
  while (peek(json) >= '0' && peek(json) <= '9')
    json->position++;
  return json->position > start;
}

static gir_json_token read_number(gir_json_reader *json) {
  size_t start = json->position;
  accept(json, "-");
  bool valid = accept(json, "0") || accept_digits(json);
  if (valid && accept(json, "."))
    valid = accept_digits(json);
  if (valid && (accept(json, "e") || accept(json, "E"))) {
    json->position += peek(json) == '+' || peek(json) == '-';
    valid = accept_digits(json);
  }
  json->text = (gir_text){json->input.data + start, json->position - start};
  if (valid)
    return GIR_JSON_NUMBER;
  return fail(json, json->text.size ? "expected a digit" : "expected a value");
}

static bool read_code_unit(uint32_t *out, gir_json_reader *json) {
  *out = 0;
  for (int i = 0; i < 4; i++, json->position++) {
    int c = peek(json), letter = (c | 0x20) - 'a';
    if ((c < '0' || c > '9') && (letter < 0 || letter > 5))
      return false;
    *out = *out * 16 + (uint32_t)(c <= '9' ? c - '0' : letter + 10);
  }
  return true;
}

/* After "\u". Half of a surrogate pair becomes the replacement character. */
static bool read_code_point(gir_json_reader *json) {
  uint32_t code, low;
  if (!read_code_unit(&code, json))
    return false;
  size_t after_first = json->position;
  if (code >> 10 == 0xd800 >> 10 && accept(json, "\\u") && read_code_unit(&low, json) &&
      low >> 10 == 0xdc00 >> 10) {
    code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
  } else {
    json->position = after_first;
    code = code >> 11 == 0xd800 >> 11 ? REPLACEMENT_CHARACTER : code;
  }
  gir_utf8_append(&json->unescaped, code);
  return true;
}

/* After the backslash. */
static bool read_escape(gir_json_reader *json) {
  static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
  if (accept(json, "u"))
    return read_code_point(json);
  const char *letter = peek(json) > 0 ? strchr(letters, peek(json)) : NULL;
  if (!letter)
    return false;
  gir_buffer_char(&json->unescaped, meanings[letter - letters]);
  json->position++;
  return true;
}

static gir_text read_plain_run(gir_json_reader *json) {
  size_t start = json->position;
  for (int c; (c = peek(json)) >= ' ' && c != '"' && c != '\\';)
    json->position++;
  return (gir_text){json->input.data + start, json->position - start};
}

/* After the opening quote. A string without escapes is not copied. */
static gir_json_token read_string(gir_json_reader *json) {
  json->text = read_plain_run(json);
  if (peek(json) == '\\') {
    json->unescaped.size = 0;
    gir_buffer_append(&json->unescaped, json->text.data, json->text.size);
    while (accept(json, "\\")) {
      if (!read_escape(json))
        return fail(json, "a string has an unknown escape");
      gir_text run = read_plain_run(json);
      gir_buffer_append(&json->unescaped, run.data, run.size);
    }
    if (json->unescaped.failed)
      return fail(json, "out of memory");
    json->text = (gir_text){json->unescaped.data, json->unescaped.size};
  }
  return accept(json, "\"") ? GIR_JSON_STRING : fail(json, "a string has a control character");
}

static gir_json_token read_key(gir_json_reader *json) {
  if (!accept(json, "\""))
    return fail(json, "expected a key in quotes");
  if (read_string(json) == GIR_JSON_ERROR)
    return GIR_JSON_ERROR;
  skip_space(json);
  return accept(json, ":") ? GIR_JSON_KEY : fail(json, "expected ':'");
}

static gir_json_token read_value(gir_json_reader *json) {
  int c = peek(json);
  if (c == '{' || c == '[') {
    if (json->depth == GIR_MAX_JSON_DEPTH)
      return fail(json, "arrays and objects nest more than 256 deep");
    json->position++;
    json->in_object[json->depth++] = c == '{';
    return c == '{' ? GIR_JSON_BEGIN_OBJECT : GIR_JSON_BEGIN_ARRAY;
  }
  if (accept(json, "\""))
    return read_string(json);
  if (accept(json, "true"))
    return GIR_JSON_TRUE;
  if (accept(json, "false"))
    return GIR_JSON_FALSE;
  return accept(json, "null") ? GIR_JSON_NULL : read_number(json);
}

/* The next member of the innermost container, or its end. */
static gir_json_token read_member(gir_json_reader *json) {
  bool in_object = json->in_object[json->depth - 1];
  if (accept(json, in_object ? "}" : "]")) {
    json->depth--;
    return in_object ? GIR_JSON_END_OBJECT : GIR_JSON_END_ARRAY;
  }
  bool is_first = json->last == GIR_JSON_BEGIN_OBJECT || json->last == GIR_JSON_BEGIN_ARRAY;
  if (!is_first && !accept(json, ","))
    return fail(json, in_object ? "expected ',' or '}'" : "expected ',' or ']'");
  skip_space(json);
  return in_object ? read_key(json) : read_value(json);
}

gir_json_token gir_json_next(gir_json_reader *json) {
  if (json->error)
    return GIR_JSON_ERROR;
  skip_space(json);
  if (json->last == GIR_JSON_END || json->last == GIR_JSON_KEY)
    return json->last = read_value(json);
  if (json->depth > 0)
    return json->last = read_member(json);
  return peek(json) == END_OF_INPUT ? GIR_JSON_END : fail(json, "more text follows the value");
}

bool gir_json_skip_value(gir_json_reader *json) {
  size_t depth = json->depth;
  gir_json_token token = gir_json_next(json);
  while (token != GIR_JSON_ERROR && json->depth > depth)
    token = gir_json_next(json);
  return json->depth == depth && token != GIR_JSON_ERROR && token != GIR_JSON_END &&
         token != GIR_JSON_KEY;
}

bool gir_json_integer(int64_t *out, const gir_json_reader *json) {
  gir_text text = json->text;
  bool is_negative = gir_text_starts_with(text, "-");
  *out = 0;
  for (size_t i = is_negative; i < text.size; i++) {
    int64_t digit = text.data[i] - '0';
    if (digit < 0 || digit > 9 || !gir_checked_mul(out, *out, 10) ||
        !gir_checked_add(out, *out, is_negative ? -digit : digit))
      return false;
  }
  return true;
}
