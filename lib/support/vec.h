/* Growable arrays. A zeroed vector is empty and ready. The macros may evaluate `vec` twice. */
#ifndef GIR_SUPPORT_VEC_H
#define GIR_SUPPORT_VEC_H

#include "support/base.h"

#include <stdlib.h>

#define GIR_VEC(type)                                                                              \
  struct {                                                                                         \
    type *items;                                                                                   \
    size_t count, capacity;                                                                        \
  }

/* A hint for a block from malloc. On a million ops, page faults and TLB misses take a fifth of the
 * time without it. */
void gir_advise_huge_pages(void *block, size_t size);

/* Returns `items` reallocated to hold `needed`, or untouched if memory is short. */
void *gir_vec_grow(void *items, size_t *capacity, size_t needed, size_t item_size);

/* These three are false if memory is short. */
#define GIR_VEC_RESERVE(vec, needed)                                                               \
  ((needed) <= (vec)->capacity ||                                                                  \
   ((vec)->items = gir_vec_grow((vec)->items, &(vec)->capacity, needed, sizeof *(vec)->items),     \
    (needed) <= (vec)->capacity))

#define GIR_VEC_PUSH(vec, ...)                                                                     \
  (GIR_VEC_RESERVE(vec, (vec)->count + 1) &&                                                       \
   ((vec)->items[(vec)->count] = (__VA_ARGS__), (vec)->count++, true))

/* Adds zeroed items until there are `needed`. */
#define GIR_VEC_EXTEND(vec, needed)                                                                \
  ((needed) <= (vec)->count ||                                                                     \
   (GIR_VEC_RESERVE(vec, needed) &&                                                                \
    (memset((vec)->items + (vec)->count, 0, ((needed) - (vec)->count) * sizeof *(vec)->items),     \
     (vec)->count = (needed), true)))

#define GIR_VEC_FREE(vec)                                                                          \
  (free((void *)(vec)->items), (vec)->items = NULL, (void)((vec)->count = (vec)->capacity = 0))

#endif
