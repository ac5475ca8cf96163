/* Replays the graph's allocations on an imaginary heap whose free blocks are kept by size class and
 * merge with their neighbours, so each storage takes constant time. */
#include "analysis/buffer_plan.h"

enum { CLASSES_PER_DOUBLING = 4, CLASS_COUNT = 64 * CLASSES_PER_DOUBLING, MAX_TRIES = 8 };

typedef struct block {
  int64_t offset, size;
  struct block *below, *above;   /* By address. */
  struct block *previous, *next; /* In its class, while free. */
  bool is_free;
} block;

typedef struct heap {
  gir_arena *arena;
  block *classes[CLASS_COUNT];
  block *top, *spare;
} heap;

/* For a size of at least the alignment. */
static size_t class_of(int64_t size) {
  int log = 63 - __builtin_clzll((unsigned long long)size);
  return (size_t)log * CLASSES_PER_DOUBLING + (size_t)((size >> (log - 2)) & 3);
}

static void mark_free(heap *h, block *b) {
  block **head = &h->classes[class_of(b->size)];
  b->is_free = true;
  b->previous = NULL;
  b->next = *head;
  if (b->next)
    b->next->previous = b;
  *head = b;
}

static void mark_used(heap *h, block *b) {
  b->is_free = false;
  *(b->previous ? &b->previous->next : &h->classes[class_of(b->size)]) = b->next;
  if (b->next)
    b->next->previous = b->previous;
}

/* `below` is NULL for the first block. */
static block *insert_above(heap *h, block *below, int64_t size) {
  block *b = h->spare ? h->spare : GIR_ARENA_NEW(h->arena, block, 1);
  if (!b)
    return NULL;
  h->spare = b->next;
  *b = (block){below ? below->offset + below->size : 0, size, below, below ? below->above : NULL};
  if (below)
    below->above = b;
  *(b->above ? &b->above->below : &h->top) = b;
  return b;
}

static void absorb_above(heap *h, block *b) {
  block *above = b->above;
  b->size += above->size;
  b->above = above->above;
  *(b->above ? &b->above->below : &h->top) = b;
  above->next = h->spare;
  h->spare = above;
}

static block *find_free(const heap *h, int64_t size) {
  size_t size_class = class_of(size);
  block *b = h->classes[size_class];
  for (int tries = 0; b && tries < MAX_TRIES; b = b->next, tries++)
    if (b->size >= size)
      return b;
  while (++size_class < CLASS_COUNT)
    if (h->classes[size_class])
      return h->classes[size_class];
  return h->top && h->top->is_free ? h->top : NULL;
}

static block *allocate(heap *h, int64_t size) {
  block *b = find_free(h, size);
  if (!b)
    return insert_above(h, h->top, size);
  mark_used(h, b);
  int64_t left = b->size - size;
  b->size = size; /* The top block grows if it is too small. */
  if (left > 0) {
    block *rest = insert_above(h, b, left);
    if (!rest)
      return NULL;
    mark_free(h, rest);
  }
  return b;
}

static void release(heap *h, block *b) {
  if (b->above && b->above->is_free) {
    mark_used(h, b->above);
    absorb_above(h, b);
  }
  if (b->below && b->below->is_free) {
    b = b->below;
    mark_used(h, b);
    absorb_above(h, b);
  }
  mark_free(h, b);
}

/* A storage, in the lists of those that start and that end at one op. */
typedef struct tenant {
  struct tenant *next_starting, *next_ending;
  block *block;
} tenant;

typedef struct moment {
  tenant *starting, *ending;
} moment;

static gir_status replay(gir_buffer_plan *out, int64_t *offsets, const gir_layout *layout,
                         gir_arena *scratch, gir_diags *diags) {
  size_t op_count = layout->graph->ops.count;
  tenant *tenants = GIR_ARENA_NEW(scratch, tenant, layout->storage_count);
  moment *moments = GIR_ARENA_NEW(scratch, moment, op_count + 1);
  if (!tenants || !moments)
    return gir_out_of_memory(diags);
  for (size_t i = layout->storage_count; i-- > 0;) {
    const gir_storage *storage = &layout->storages[i];
    offsets[i] = storage->is_input ? -1 : 0;
    if (storage->is_input || storage->bytes == 0)
      continue;
    tenants[i] = (tenant){moments[storage->first].starting, moments[storage->last].ending};
    moments[storage->first].starting = moments[storage->last].ending = &tenants[i];
  }

  heap h = {.arena = scratch};
  for (size_t i = 0; i < op_count; i++) {
    for (tenant *t = moments[i].starting; t; t = t->next_starting) {
      int64_t lines = gir_ceil_div(layout->storages[t - tenants].bytes, GIR_BUFFER_ALIGNMENT);
      t->block = allocate(&h, lines * GIR_BUFFER_ALIGNMENT);
      if (!t->block)
        return gir_out_of_memory(diags);
      offsets[t - tenants] = t->block->offset;
      out->bytes = gir_max_i64(out->bytes, t->block->offset + t->block->size);
      if (out->bytes > GIR_MAX_TENSOR_BYTES)
        return gir_error(diags, gir_op_location(layout->graph, &layout->graph->ops.items[i]),
                         "the tensors alive here need more than 2^60 bytes");
    }
    for (tenant *t = moments[i].ending; t; t = t->next_ending)
      release(&h, t->block);
  }
  return GIR_OK;
}

gir_status gir_plan_buffers(gir_buffer_plan *out, gir_layout *layout, gir_diags *diags) {
  int64_t *offsets = GIR_ARENA_NEW(&layout->arena, int64_t, layout->storage_count);
  if (!offsets)
    return gir_out_of_memory(diags);
  *out = (gir_buffer_plan){0, offsets};
  gir_arena scratch = {0};
  gir_status status = replay(out, offsets, layout, &scratch, diags);
  gir_arena_free(&scratch);
  return status;
}
