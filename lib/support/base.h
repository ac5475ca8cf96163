/* What every file of the library needs: statuses, checked arithmetic and string slices. */
#ifndef GIR_SUPPORT_BASE_H
#define GIR_SUPPORT_BASE_H

#include <gir/core.h>

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#define GIR_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define GIR_PRINTF(format_index, first_argument)                                                   \
  __attribute__((format(printf, format_index, first_argument)))

/* Passes a failure up. Not for functions that hold something to release. */
#define GIR_TRY(call)                                                                              \
  do {                                                                                             \
    gir_status tried = (call);                                                                     \
    if (tried != GIR_OK)                                                                           \
      return tried;                                                                                \
  } while (0)

__extension__ typedef __int128 gir_int128;

/* Both return false on overflow. */
static inline bool gir_checked_add(int64_t *out, int64_t a, int64_t b) {
  return !__builtin_add_overflow(a, b, out);
}
static inline bool gir_checked_mul(int64_t *out, int64_t a, int64_t b) {
  return !__builtin_mul_overflow(a, b, out);
}

static inline int64_t gir_min_i64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t gir_max_i64(int64_t a, int64_t b) { return a > b ? a : b; }

/* Rounds towards minus infinity. The divisor is positive. */
static inline int64_t gir_floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0); }
static inline int64_t gir_ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0); }

/* Borrowed bytes, with no terminator. */
typedef struct gir_text {
  const char *data;
  size_t size;
} gir_text;

/* The arguments for "%.*s". */
#define GIR_TEXT_ARGS(text) (int)(text).size, (text).data

static inline gir_text gir_text_of(const char *string) {
  return (gir_text){string, strlen(string)};
}
static inline bool gir_text_equal(gir_text a, gir_text b) {
  return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}
static inline bool gir_text_is(gir_text text, const char *string) {
  return gir_text_equal(text, gir_text_of(string));
}
static inline bool gir_text_starts_with(gir_text text, const char *prefix) {
  size_t size = strlen(prefix);
  return text.size >= size && (size == 0 || memcmp(text.data, prefix, size) == 0);
}

#endif
