#include "support/arena.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* Chunks start small because the body of every fused op has an arena. */
enum { ALIGNMENT = 8, FIRST_CHUNK = 64, LARGE_BLOCK = 4096, LARGEST_CHUNK = 1 << 20 };

struct gir_arena_chunk {
  struct gir_arena_chunk *previous;
  size_t size;
};

static bool add_chunk(gir_arena *arena, size_t needed) {
  size_t size = FIRST_CHUNK;
  if (arena->chunks)
    size = arena->chunks->size < LARGEST_CHUNK / 2 ? 2 * arena->chunks->size : LARGEST_CHUNK;
  if (size < needed)
    size = needed;
  struct gir_arena_chunk *chunk = malloc(sizeof *chunk + size);
  if (!chunk)
    return false;
  *chunk = (struct gir_arena_chunk){arena->chunks, size};
  *arena = (gir_arena){chunk, (char *)(chunk + 1), size};
  return true;
}

/* Behind the current chunk, so that the room in that is not lost, nor the next one doubled. */
static void *add_own_chunk(gir_arena *arena, size_t size, bool zeroes) {
  struct gir_arena_chunk *chunk =
      zeroes ? calloc(1, sizeof *chunk + size) : malloc(sizeof *chunk + size);
  if (!chunk)
    return NULL;
  *chunk = (struct gir_arena_chunk){arena->chunks->previous, size};
  arena->chunks->previous = chunk;
  return chunk + 1;
}

/* Blocks are zeroed one by one, since much of a chunk is copied over or never used. */
static inline void *allocate(gir_arena *arena, size_t count, size_t size, bool zeroes) {
  size_t bytes;
  if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 4)
    return NULL;
  bytes = (bytes + ALIGNMENT - 1) & ~(size_t)(ALIGNMENT - 1);
  if (bytes > arena->left && bytes >= LARGE_BLOCK)
    return arena->chunks || add_chunk(arena, 0) ? add_own_chunk(arena, bytes, zeroes) : NULL;
  if ((bytes > arena->left || !arena->next) && !add_chunk(arena, bytes))
    return NULL;
  assert(arena->next);
  void *block = arena->next;
  arena->next += bytes;
  arena->left -= bytes;
  return zeroes ? memset(block, 0, bytes) : block;
}

void *gir_arena_alloc(gir_arena *arena, size_t count, size_t size) {
  return allocate(arena, count, size, true);
}

void *gir_arena_copy(gir_arena *arena, const void *data, size_t size) {
  void *copy = allocate(arena, size, 1, false);
  if (copy && size)
    memcpy(copy, data, size);
  return copy;
}

char *gir_arena_string(gir_arena *arena, gir_text text) {
  char *copy = gir_arena_alloc(arena, text.size + 1, 1);
  if (copy && text.size)
    memcpy(copy, text.data, text.size);
  return copy;
}

char *gir_arena_format(gir_arena *arena, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  int size = vsnprintf(NULL, 0, format, arguments);
  va_end(arguments);
  char *string = size < 0 ? NULL : gir_arena_alloc(arena, (size_t)size + 1, 1);
  if (!string)
    return NULL;
  va_start(arguments, format);
  vsnprintf(string, (size_t)size + 1, format, arguments);
  va_end(arguments);
  return string;
}

void gir_arena_free(gir_arena *arena) {
  while (arena->chunks) {
    struct gir_arena_chunk *previous = arena->chunks->previous;
    free(arena->chunks);
    arena->chunks = previous;
  }
  *arena = (gir_arena){0};
}
