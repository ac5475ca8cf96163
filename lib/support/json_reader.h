/* Reads JSON a token at a time, checking its grammar as it goes. It builds no tree. */
#ifndef GIR_SUPPORT_JSON_READER_H
#define GIR_SUPPORT_JSON_READER_H

#include "support/buffer.h"

enum { GIR_MAX_JSON_DEPTH = 256 };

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
/* The last number. False if it has a fraction or an exponent, or does not fit. */
bool gir_json_integer(int64_t *out, const gir_json_reader *json);

#endif
