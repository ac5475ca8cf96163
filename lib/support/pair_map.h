/* A map from two 64-bit words to a 32-bit number. A zeroed map is empty and ready. */
#ifndef GIR_SUPPORT_PAIR_MAP_H
#define GIR_SUPPORT_PAIR_MAP_H

#include "support/hash.h"
#include "support/vec.h"

typedef struct gir_pair_entry {
  uint64_t first, second;
  uint32_t value;
} gir_pair_entry;

typedef struct gir_pair_map {
  gir_table table;
  GIR_VEC(gir_pair_entry) entries; /* In order of insertion. */
} gir_pair_map;

/* The value, which starts as 0. Valid until the next call; NULL if memory is short. */
uint32_t *gir_pair_map_at(gir_pair_map *map, uint64_t first, uint64_t second);
/* 0 if the key is absent. */
uint32_t gir_pair_map_get(const gir_pair_map *map, uint64_t first, uint64_t second);
void gir_pair_map_free(gir_pair_map *map);

#endif
