#include "support/vec.h"

#include <sys/mman.h>

enum { PAGE_BYTES = 4096, HUGE_BLOCK_BYTES = 4 << 20 };

void gir_advise_huge_pages(void *block, size_t size) {
  if (size < HUGE_BLOCK_BYTES)
    return;
  size_t into_page = (uintptr_t)block % PAGE_BYTES;
  madvise((char *)block - into_page, into_page + size, MADV_HUGEPAGE);
}

void *gir_vec_grow(void *items, size_t *capacity, size_t needed, size_t item_size) {
  size_t wanted = needed > 2 * *capacity ? needed : 2 * *capacity;
  if (wanted < 4)
    wanted = 4;
  void *grown = reallocarray(items, wanted, item_size);
  if (!grown)
    return items;
  gir_advise_huge_pages(grown, wanted * item_size);
  *capacity = wanted;
  return grown;
}
