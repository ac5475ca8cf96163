/* Allocations that are freed together. A zeroed arena is empty and ready. */
#ifndef GIR_SUPPORT_ARENA_H
#define GIR_SUPPORT_ARENA_H

#include "support/base.h"

typedef struct gir_arena {
  struct gir_arena_chunk *chunks;
  char *next;
  size_t left;
} gir_arena;

/* Zeroed and aligned to 8 bytes, so not for gir_int128. NULL only if memory is short. */
void *gir_arena_alloc(gir_arena *arena, size_t count, size_t size);
#define GIR_ARENA_NEW(arena, type, count) ((type *)gir_arena_alloc(arena, count, sizeof(type)))

void *gir_arena_copy(gir_arena *arena, const void *data, size_t size);
char *gir_arena_string(gir_arena *arena, gir_text text);
char *gir_arena_format(gir_arena *arena, const char *format, ...) GIR_PRINTF(2, 3);

/* Leaves the arena empty and ready. */
void gir_arena_free(gir_arena *arena);

#endif
