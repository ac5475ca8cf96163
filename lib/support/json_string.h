/* The strings of the JSON reader. `at` points after the opening quote. */
#ifndef GIR_SUPPORT_JSON_STRING_H
#define GIR_SUPPORT_JSON_STRING_H

#include "support/json_reader.h"

#ifdef __SSE2__
#include <emmintrin.h>

/* A bit for each quote, backslash and control character among 16 bytes. */
static inline unsigned gir_json_string_marks(const char *at) {
  __m128i bytes = _mm_loadu_si128((const __m128i *)at);
  __m128i marks = _mm_or_si128(_mm_cmpeq_epi8(bytes, _mm_set1_epi8('"')),
                               _mm_cmpeq_epi8(bytes, _mm_set1_epi8('\\')));
  __m128i controls = _mm_cmpeq_epi8(_mm_min_epu8(bytes, _mm_set1_epi8(' ' - 1)), bytes);
  return (unsigned)_mm_movemask_epi8(_mm_or_si128(marks, controls));
}
#endif

/* The first quote, backslash or control character, or `end`. */
static inline const char *gir_json_plain_end(const char *at, const char *end) {
#ifdef __SSE2__
  for (; end - at >= 16; at += 16) {
    unsigned marks = gir_json_string_marks(at);
    if (marks)
      return at + __builtin_ctz(marks);
  }
#endif
  while (at < end && (unsigned char)*at >= ' ' && *at != '"' && *at != '\\')
    at++;
  return at;
}

/* Reads any string into the reader's text. Gives what follows it or, having set the reader's error,
 * the place of the fault. */
const char *gir_json_scan_string(gir_json_reader *json, const char *at, bool is_key);

#endif
