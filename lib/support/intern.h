/* Keeps one copy of each distinct byte string, so that equality is ==, and numbers the copies from
 * 0, so that a plain array can serve as a map. A zeroed interner is empty and ready.
 * A struct used as a key must have no padding. */
#ifndef GIR_SUPPORT_INTERN_H
#define GIR_SUPPORT_INTERN_H

#include "support/arena.h"
#include "support/hash.h"
#include "support/vec.h"

typedef struct gir_interner {
  gir_arena arena;
  gir_table table;
  GIR_VEC(const void *) entries; /* By id. */
} gir_interner;

typedef struct gir_intern_header {
  uint32_t id, size;
} gir_intern_header;

/* The copy is aligned to 8 bytes and followed by a NUL. NULL if memory is short. */
const void *gir_intern(gir_interner *interner, const void *key, size_t size);
/* NULL if the key was never interned. */
const void *gir_intern_find(const gir_interner *interner, const void *key, size_t size);
void gir_interner_free(gir_interner *interner);

static inline uint32_t gir_intern_id(const void *interned) {
  return ((const gir_intern_header *)interned)[-1].id;
}
static inline size_t gir_intern_size(const void *interned) {
  return ((const gir_intern_header *)interned)[-1].size;
}

#endif
