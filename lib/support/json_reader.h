/* Reads JSON a token at a time, checking its grammar as it goes. It builds no tree.
 * json_records.h runs it over a stream, and recovers from damage. */
#ifndef GIR_SUPPORT_JSON_READER_H
#define GIR_SUPPORT_JSON_READER_H

#include "support/buffer.h"

enum {
  GIR_MAX_JSON_DEPTH = 256,
  /* How far a lenient reader looks for the true end of a string with a stray quote in it. */
  GIR_JSON_LOOKAHEAD = 4096
};

typedef enum gir_json_token {
  GIR_JSON_ERROR, /* Every later token is one too. */
  GIR_JSON_END,
  GIR_JSON_BEGIN_OBJECT,
  GIR_JSON_END_OBJECT,
  GIR_JSON_BEGIN_ARRAY,
  GIR_JSON_END_ARRAY,
  GIR_JSON_KEY,
  GIR_JSON_STRING,
  GIR_JSON_NUMBER,
  GIR_JSON_TRUE,
  GIR_JSON_FALSE,
  GIR_JSON_NULL
} gir_json_token;

typedef struct gir_json_reader {
  gir_text input;
  size_t position;
  /* The last key or string, unescaped, or the last number as written. Valid until the next token.
   * Bytes that are not UTF-8 pass through. */
  gir_text text;
  const char *error; /* What is wrong at `position`, or NULL. */
  /* Accepts what careless writers leave: raw quotes, backslashes and control characters in strings,
   * bare words such as NaN (given as numbers), missing values and trailing commas. */
  bool is_lenient;

  gir_json_token last; /* GIR_JSON_END before the first. */
  size_t depth;
  bool in_object[GIR_MAX_JSON_DEPTH];
  gir_buffer unescaped;
} gir_json_reader;

/* The input is borrowed. */
static inline gir_json_reader gir_json_reader_of(gir_text input) {
  return (gir_json_reader){input, .last = GIR_JSON_END};
}
/* Accepts a zeroed reader. */
void gir_json_reader_free(gir_json_reader *json);

gir_json_token gir_json_next(gir_json_reader *json);
/* Reads past the next value, with all that is inside it. False if there is none. */
bool gir_json_skip_value(gir_json_reader *json);
/* Reads past the rest of the value that `first`, the last token, began. */
bool gir_json_skip_rest(gir_json_reader *json, gir_json_token first);
/* The last number. False if it has a fraction or an exponent, or does not fit. */
bool gir_json_integer(int64_t *out, const gir_json_reader *json);

/* For readers that want a value of one kind, and can do without it. Each reads past the next value,
 * and gives true if it was of that kind. An integer may take all 64 bits, as an address does. */
bool gir_json_read_integer(int64_t *out, gir_json_reader *json);
bool gir_json_read_string(gir_json_reader *json);
bool gir_json_read_true(gir_json_reader *json);
/* A number or a string, as text. Anything else is empty. */
gir_text gir_json_read_word(gir_json_reader *json);
/* Stops inside the array or object, if that is what `begin` finds. */
bool gir_json_enter(gir_json_reader *json, gir_json_token begin);
/* In an object: false at its end, or after an error. */
bool gir_json_next_key(gir_json_reader *json);
/* A faster way past a key that the caller foresees, where a key is due. `written` is all of the
 * text up to the colon, with any comma before it: ", \"name\":". False, and nothing read, if it
 * differs. */
static inline bool gir_json_take_key(gir_json_reader *json, const char *written) {
  gir_text rest = {json->input.data + json->position, json->input.size - json->position};
  if (json->error || (json->last == GIR_JSON_BEGIN_OBJECT) == (*written == ',') ||
      !gir_text_starts_with(rest, written))
    return false;
  json->position += strlen(written);
  json->last = GIR_JSON_KEY;
  return true;
}
/* In an array: the first token of the next item. False at its end, or after an error. */
static inline bool gir_json_next_item(gir_json_token *out, gir_json_reader *json) {
  *out = gir_json_next(json);
  return *out != GIR_JSON_END_ARRAY && *out != GIR_JSON_ERROR;
}
/* In an array: enters the next item that is an object. */
bool gir_json_next_object(gir_json_reader *json);

/* Eight digits at once, in three rounds that each merge neighbours. */
static inline bool gir_eight_digits(uint64_t *out, const char *text) {
  const uint64_t bytes = UINT64_MAX / 0xff;
  uint64_t word;
  memcpy(&word, text, sizeof word);
  word -= '0' * bytes;
  if ((word | (word + (0x7f - 9) * bytes)) & 0x80 * bytes)
    return false;
  word = (word * 10 + (word >> 8)) & UINT64_C(0x00ff00ff00ff00ff);
  word = (word * 100 + (word >> 16)) & UINT64_C(0x0000ffff0000ffff);
  *out = (word * 10000 + (word >> 32)) & UINT32_MAX;
  return true;
}

static inline bool gir_json_is_space(char c) {
  return c == ' ' || c == '\n' || c == '\r' || c == '\t';
}

#endif
