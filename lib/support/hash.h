/* Hashing, and a hash table of 32-bit items whose keys the caller keeps and compares:
 *
 *     gir_probe probe = gir_table_probe(&table, hash);
 *     for (uint32_t item; gir_table_next(&item, &probe);)
 *       if (same(item, key))
 *         return item;
 *     gir_table_insert(&table, hash, new_item);
 */
#ifndef GIR_SUPPORT_HASH_H
#define GIR_SUPPORT_HASH_H

#include "support/base.h"

static inline uint64_t gir_hash_mix(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
  return hash ^ (hash >> 32);
}
static inline uint64_t gir_hash_pointer(uint64_t hash, const void *pointer) {
  return gir_hash_mix(hash, (uintptr_t)pointer);
}
uint64_t gir_hash_bytes(const void *data, size_t size);

typedef struct gir_table_slot {
  uint32_t hash;
  uint32_t item_plus_one; /* 0 marks a free slot. */
} gir_table_slot;

/* A zeroed table is empty and ready. */
typedef struct gir_table {
  gir_table_slot *slots;
  size_t count, capacity;
} gir_table;

typedef struct gir_probe {
  const gir_table *table;
  uint32_t hash;
  size_t position;
} gir_probe;

static inline gir_probe gir_table_probe(const gir_table *table, uint64_t hash) {
  return (gir_probe){table, (uint32_t)hash, (uint32_t)hash};
}

/* Gives the next item that was inserted with the probe's hash. */
static inline bool gir_table_next(uint32_t *out, gir_probe *probe) {
  const gir_table *table = probe->table;
  while (table->capacity) {
    gir_table_slot slot = table->slots[probe->position++ & (table->capacity - 1)];
    if (!slot.item_plus_one)
      break;
    if (slot.hash == probe->hash) {
      *out = slot.item_plus_one - 1;
      return true;
    }
  }
  return false;
}

/* Both are false if memory is short. */
bool gir_table_reserve(gir_table *table, size_t count);
bool gir_table_insert(gir_table *table, uint64_t hash, uint32_t item);
void gir_table_free(gir_table *table);

#endif
