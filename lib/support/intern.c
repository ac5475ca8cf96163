#include "support/intern.h"

static const void *find(const gir_interner *interner, uint64_t hash, gir_text key) {
  gir_probe probe = gir_table_probe(&interner->table, hash);
  for (uint32_t id; gir_table_next(&id, &probe);) {
    const void *entry = interner->entries.items[id];
    if (gir_text_equal(key, (gir_text){entry, gir_intern_size(entry)}))
      return entry;
  }
  return NULL;
}

const void *gir_intern_find(const gir_interner *interner, const void *key, size_t size) {
  return find(interner, gir_hash_bytes(key, size), (gir_text){key, size});
}

const void *gir_intern(gir_interner *interner, const void *key, size_t size) {
  uint64_t hash = gir_hash_bytes(key, size);
  const void *found = find(interner, hash, (gir_text){key, size});
  if (found || size > UINT32_MAX)
    return found;

  uint32_t id = (uint32_t)interner->entries.count;
  gir_intern_header *header = gir_arena_alloc(&interner->arena, sizeof *header + size + 1, 1);
  if (!header || !GIR_VEC_RESERVE(&interner->entries, (size_t)id + 1) ||
      !gir_table_insert(&interner->table, hash, id))
    return NULL;
  *header = (gir_intern_header){id, (uint32_t)size};
  if (size)
    memcpy(header + 1, key, size);
  interner->entries.items[interner->entries.count++] = header + 1;
  return header + 1;
}

void gir_interner_free(gir_interner *interner) {
  gir_arena_free(&interner->arena);
  gir_table_free(&interner->table);
  GIR_VEC_FREE(&interner->entries);
}
