#include "support/vec.h"

void *gir_vec_grow(void *items, size_t *capacity, size_t needed, size_t item_size) {
  size_t wanted = needed > 2 * *capacity ? needed : 2 * *capacity;
  if (wanted < 4)
    wanted = 4;
  void *grown = reallocarray(items, wanted, item_size);
  if (!grown)
    return items;
  *capacity = wanted;
  return grown;
}
