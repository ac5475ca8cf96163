#include "support/pair_map.h"

static uint64_t hash_of(uint64_t first, uint64_t second) {
  return gir_hash_mix(gir_hash_mix(0, first), second);
}

static uint32_t *find(const gir_pair_map *map, uint64_t first, uint64_t second) {
  gir_probe probe = gir_table_probe(&map->table, hash_of(first, second));
  for (uint32_t index; gir_table_next(&index, &probe);) {
    gir_pair_entry *entry = &map->entries.items[index];
    if (entry->first == first && entry->second == second)
      return &entry->value;
  }
  return NULL;
}

uint32_t *gir_pair_map_at(gir_pair_map *map, uint64_t first, uint64_t second) {
  uint32_t *value = find(map, first, second);
  if (value)
    return value;
  size_t index = map->entries.count;
  if (index == UINT32_MAX - 1 || !GIR_VEC_PUSH(&map->entries, (gir_pair_entry){first, second}) ||
      !gir_table_insert(&map->table, hash_of(first, second), (uint32_t)index))
    return NULL;
  return &map->entries.items[index].value;
}

uint32_t gir_pair_map_get(const gir_pair_map *map, uint64_t first, uint64_t second) {
  const uint32_t *value = find(map, first, second);
  return value ? *value : 0;
}

void gir_pair_map_free(gir_pair_map *map) {
  gir_table_free(&map->table);
  GIR_VEC_FREE(&map->entries);
}
