/* Python's pickle, protocols 2 to 5, as plain data. Nothing is imported or called. */
#ifndef GIR_FORMATS_PICKLE_H
#define GIR_FORMATS_PICKLE_H

#include "support/arena.h"
#include "support/stream.h"

typedef enum gir_pickled_kind {
  GIR_PICKLED_OTHER, /* None, a float, or an integer past 64 bits. */
  GIR_PICKLED_INTEGER,
  GIR_PICKLED_STRING,
  GIR_PICKLED_LIST, /* A tuple or a set too. */
  GIR_PICKLED_DICT  /* Its items are keys and values in turn. */
} gir_pickled_kind;

/* Values may be shared, and may contain themselves. */
typedef struct gir_pickled {
  gir_pickled_kind kind;
  uint32_t count; /* Of items, or of a string's bytes. */
  union {
    int64_t integer;
    const char *string;
    struct gir_pickled **items;
  };
} gir_pickled;

/* The values live in the arena. A file that is cut off or damaged gives what came before, with a
 * warning. An opcode that would import or call is an error. */
gir_status gir_pickle_read(const gir_pickled **out, bool *is_whole, gir_arena *arena,
                           gir_stream *stream, gir_diags *diags);

/* These accept NULL and values of another kind, which have no items and no keys. */
static inline size_t gir_pickled_length(const gir_pickled *list) {
  return list && list->kind == GIR_PICKLED_LIST ? list->count : 0;
}
const gir_pickled *gir_pickled_get(const gir_pickled *dict, const char *key);
int64_t gir_pickled_integer(const gir_pickled *dict, const char *key, int64_t otherwise);
gir_text gir_pickled_text(const gir_pickled *dict, const char *key);

#endif
