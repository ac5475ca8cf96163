#include "support/hash.h"

#include "support/vec.h"

uint64_t gir_hash_bytes(const void *data, size_t size) {
  const unsigned char *bytes = data;
  uint64_t hash = size;
  uint64_t word;
  for (; size >= sizeof word; bytes += sizeof word, size -= sizeof word) {
    memcpy(&word, bytes, sizeof word);
    hash = gir_hash_mix(hash, word);
  }
  for (word = 0; size > 0; size--)
    word = word << 8 | bytes[size - 1];
  return gir_hash_mix(gir_hash_mix(hash, word), 0);
}

static void place(gir_table_slot *slots, size_t capacity, gir_table_slot slot) {
  size_t position = slot.hash;
  while (slots[position & (capacity - 1)].item_plus_one)
    position++;
  slots[position & (capacity - 1)] = slot;
}

bool gir_table_reserve(gir_table *table, size_t count) {
  size_t capacity = table->capacity ? table->capacity : 16;
  while (count > capacity / 2)
    capacity *= 2;
  if (capacity == table->capacity)
    return true;
  gir_table_slot *slots = calloc(capacity, sizeof *slots);
  if (!slots)
    return false;
  gir_advise_huge_pages(slots, capacity * sizeof *slots);
  for (size_t i = 0; i < table->capacity; i++)
    if (table->slots[i].item_plus_one)
      place(slots, capacity, table->slots[i]);
  free(table->slots);
  table->slots = slots;
  table->capacity = capacity;
  return true;
}

bool gir_table_insert(gir_table *table, uint64_t hash, uint32_t item) {
  if (item == UINT32_MAX || !gir_table_reserve(table, table->count + 1))
    return false;
  place(table->slots, table->capacity, (gir_table_slot){(uint32_t)hash, item + 1});
  table->count++;
  return true;
}

void gir_table_free(gir_table *table) {
  free(table->slots);
  *table = (gir_table){0};
}
