#include "cost/simulator/allocator.h"

enum {
  GRAIN = 512,             /* Every block is a multiple of this. */
  MOST_SMALL = 1 << 20,    /* Requests up to this have a pool of their own, */
  SMALL_SEGMENT = 2 << 20, /* with segments of this size. */
  LEAST_ALONE = 10 << 20,  /* From here on, a request gets a segment of its own size, */
  ALONE_GRAIN = 2 << 20,   /* rounded up to this. */
  SHARED_SEGMENT = 20 << 20
};

static int64_t round_up(int64_t bytes, int64_t grain) {
  return (bytes + grain - 1) / grain * grain;
}

static bool is_small(size_t pool) { return pool % 2; }

/* The least that a pool reserves, which is also the page of an expandable segment. */
static int64_t page_of(size_t pool) { return is_small(pool) ? SMALL_SEGMENT : SHARED_SEGMENT; }

/* Four bins to each doubling. The first and the last also take all that lies beyond them. */
static inline uint8_t bin_of(size_t pool, int64_t bytes) {
  uint64_t quarters = (uint64_t)bytes >> __builtin_ctz(is_small(pool) ? GRAIN / 4 : MOST_SMALL / 4);
  if (quarters < 4)
    return 0;
  int64_t doublings = 61 - __builtin_clzll(quarters);
  return (uint8_t)gir_min_i64(4 * doublings + (int64_t)(quarters >> doublings & 3),
                              GIR_ALLOCATOR_BINS - 1);
}

static inline bool precedes(const gir_block *a, const gir_block *b) {
  return a->bytes < b->bytes || (a->bytes == b->bytes && a->address < b->address);
}

static inline uint32_t first_from(const gir_block_pool *pool, unsigned bin) {
  uint64_t filled = bin < GIR_ALLOCATOR_BINS ? pool->filled >> bin : 0;
  return filled ? pool->smallest[bin + (unsigned)__builtin_ctzll(filled)] : 0;
}

/* The free block that comes next in its pool, or 0. */
static inline uint32_t next_larger(const gir_allocator *a, uint32_t index) {
  const gir_block *b = &a->blocks.items[index];
  const gir_block_pool *pool = &a->pools[b->pool];
  return b->larger != pool->smallest[b->bin] ? b->larger : first_from(pool, b->bin + 1U);
}

/* The first free block with so many bytes, or 0. */
static inline uint32_t best_fit(const gir_allocator *a, size_t pool, int64_t bytes) {
  const gir_block *blocks = a->blocks.items;
  unsigned bin = bin_of(pool, bytes);
  uint32_t index = a->pools[pool].smallest[bin];
  if (!index || blocks[blocks[index].smaller].bytes < bytes)
    return first_from(&a->pools[pool], bin + 1);
  while (blocks[index].bytes < bytes)
    index = blocks[index].larger;
  return index;
}

/* Blocks are mostly freed in the order of their addresses, or against it, and so go at an end. */
static inline void cache(gir_allocator *a, uint32_t index) {
  gir_block *blocks = a->blocks.items, *b = &blocks[index];
  gir_block_pool *pool = &a->pools[b->pool];
  b->bin = bin_of(b->pool, b->bytes);
  b->is_free = true;
  uint32_t larger = pool->smallest[b->bin];
  if (!larger) {
    pool->filled |= UINT64_C(1) << b->bin;
    pool->smallest[b->bin] = b->smaller = b->larger = index;
    return;
  }
  if (precedes(b, &blocks[larger]))
    pool->smallest[b->bin] = index;
  else if (precedes(b, &blocks[blocks[larger].smaller]))
    while (precedes(&blocks[larger], b))
      larger = blocks[larger].larger;
  b->larger = larger;
  b->smaller = blocks[larger].smaller;
  blocks[larger].smaller = blocks[b->smaller].larger = index;
}

static inline void uncache(gir_allocator *a, uint32_t index) {
  gir_block *blocks = a->blocks.items, *b = &blocks[index];
  gir_block_pool *pool = &a->pools[b->pool];
  b->is_free = false;
  if (b->larger == index) {
    pool->filled &= ~(UINT64_C(1) << b->bin);
    pool->smallest[b->bin] = 0;
    return;
  }
  blocks[b->smaller].larger = b->larger;
  blocks[b->larger].smaller = b->smaller;
  if (pool->smallest[b->bin] == index)
    pool->smallest[b->bin] = b->larger;
}

/* Makes room for the blocks that one request or one release can add. */
static inline bool has_room(gir_allocator *a) {
  if (a->blocks.count + 2 > a->blocks.capacity)
    a->failed |=
        !GIR_VEC_EXTEND(&a->blocks, 1) || !GIR_VEC_RESERVE(&a->blocks, a->blocks.count + 2);
  return !a->failed;
}

static inline uint32_t link_block(gir_allocator *a, gir_block block) {
  gir_block *blocks = a->blocks.items;
  uint32_t index = a->spare ? a->spare : (uint32_t)a->blocks.count++;
  a->spare = a->spare ? blocks[a->spare].after : 0;
  blocks[index] = block;
  blocks[block.before].after = blocks[block.after].before = index;
  if (a->pools[block.pool].last == block.before)
    a->pools[block.pool].last = index;
  return index;
}

/* Its neighbours become each other's, unless it leaves a gap. */
static inline void unlink_block(gir_allocator *a, uint32_t index, bool leaves_gap) {
  gir_block *blocks = a->blocks.items, *b = &blocks[index];
  blocks[b->before].after = leaves_gap ? 0 : b->after;
  blocks[b->after].before = leaves_gap ? 0 : b->before;
  if (a->pools[b->pool].last == index)
    a->pools[b->pool].last = b->before;
  b->after = a->spare;
  a->spare = index;
}

/* Leaves a block with so many bytes, and gives the rest. */
static inline uint32_t split(gir_allocator *a, uint32_t index, int64_t bytes) {
  gir_block *b = &a->blocks.items[index];
  gir_block rest = {b->address + bytes, b->bytes - bytes, index, b->after, .pool = b->pool};
  b->bytes = bytes;
  return link_block(a, rest);
}

/* Gives back the whole pages in a cached block. What is left of it is less than a page. */
static void unmap(gir_allocator *a, uint32_t index) {
  gir_block b = a->blocks.items[index];
  int64_t page = page_of(b.pool), head = round_up(b.address, page) - b.address;
  int64_t bytes = (b.bytes - head) / page * page;
  if (head > 0) {
    uint32_t rest = split(a, index, head);
    cache(a, index);
    index = rest;
  }
  if (head + bytes < b.bytes)
    cache(a, split(a, index, bytes));
  a->reserved_bytes -= bytes;
  unlink_block(a, index, true);
}

void gir_allocator_empty_cache(gir_allocator *a) {
  for (size_t pool = 0; pool < GIR_COUNT_OF(a->pools); pool++) {
    int64_t page = page_of(pool);
    for (uint32_t index = best_fit(a, pool, a->expands ? page : SMALL_SEGMENT), next;
         index && has_room(a); index = next) {
      const gir_block *b = &a->blocks.items[index];
      next = next_larger(a, index);
      if (a->expands && round_up(b->address, page) + page <= b->address + b->bytes) {
        uncache(a, index);
        unmap(a, index);
      } else if (!a->expands && !b->before && !b->after) {
        a->reserved_bytes -= b->bytes;
        uncache(a, index);
        unlink_block(a, index, true);
      }
    }
  }
}

/* What a request takes from the driver. A free block at an expandable segment's end counts. */
static int64_t growth_for(const gir_allocator *a, size_t pool, int64_t bytes) {
  const gir_block *last = &a->blocks.items[a->pools[pool].last];
  if (a->expands)
    return round_up(bytes - (last->is_free ? last->bytes : 0), page_of(pool));
  return bytes < LEAST_ALONE ? page_of(pool) : round_up(bytes, ALONE_GRAIN);
}

/* Joins a block with the free ones beside it. */
static inline uint32_t merge(gir_allocator *a, uint32_t index) {
  gir_block *blocks = a->blocks.items, *b = &blocks[index];
  if (blocks[b->after].is_free) {
    uncache(a, b->after);
    b->bytes += blocks[b->after].bytes;
    unlink_block(a, b->after, false);
  }
  uint32_t before = b->before;
  if (!blocks[before].is_free)
    return index;
  uncache(a, before);
  blocks[before].bytes += b->bytes;
  unlink_block(a, index, false);
  return before;
}

/* Gives a new block of at least so many bytes, or 0 after a failure. */
static uint32_t reserve(gir_allocator *a, uint8_t pool, int64_t bytes) {
  if (a->reserved_bytes + growth_for(a, pool, bytes) > a->limit_bytes)
    gir_allocator_empty_cache(a);
  if (!has_room(a))
    return 0;
  int64_t growth = growth_for(a, pool, bytes);
  a->reservations++;
  a->reserved_bytes += growth;
  a->peak_reserved_bytes = gir_max_i64(a->peak_reserved_bytes, a->reserved_bytes);
  a->limit_bytes = gir_max_i64(a->limit_bytes, a->reserved_bytes);
  if (!a->expands)
    return link_block(a, (gir_block){a->next_end -= growth, growth, .pool = pool});
  /* PyTorch would first map the gaps again. That takes as many pages, within one or two. */
  gir_block_pool *p = &a->pools[pool];
  const gir_block *last = &a->blocks.items[p->last];
  int64_t start = p->last ? last->address + last->bytes : p->end;
  p->end = gir_max_i64(p->end, start + growth);
  return merge(a, link_block(a, (gir_block){start, growth, p->last, .pool = pool}));
}

static uint8_t pool_for(int64_t bytes, size_t stream) {
  return (uint8_t)(2 * stream + (bytes <= MOST_SMALL));
}

uint32_t gir_allocator_take(gir_allocator *a, int64_t bytes, size_t stream) {
  if (!has_room(a))
    return 0;
  bytes = round_up(bytes, GRAIN);
  uint8_t kind = pool_for(bytes, stream);
  uint32_t index = best_fit(a, kind, bytes);
  /* A block that can grow counts as the largest. */
  if (a->expands && index && index == a->pools[kind].last && next_larger(a, index))
    index = next_larger(a, index);
  if (index)
    uncache(a, index);
  else
    index = reserve(a, kind, bytes);
  if (!index)
    return 0;
  /* A large block keeps a remainder that no large request could use. */
  if (a->blocks.items[index].bytes - bytes > (is_small(kind) || a->expands ? 0 : MOST_SMALL))
    cache(a, split(a, index, bytes));
  a->allocated_bytes += a->blocks.items[index].bytes;
  a->peak_allocated_bytes = gir_max_i64(a->peak_allocated_bytes, a->allocated_bytes);
  return index;
}

void gir_allocator_free(gir_allocator *a, uint32_t block) {
  a->allocated_bytes -= a->blocks.items[block].bytes;
  cache(a, merge(a, block));
}

static bool can_give(const gir_allocator *a, uint8_t pool, int64_t bytes) {
  return best_fit(a, pool, bytes) ||
         a->reserved_bytes + growth_for(a, pool, bytes) <= a->limit_bytes;
}

void gir_allocator_lend(gir_allocator *a, int64_t bytes, size_t stream) {
  if (!has_room(a))
    return;
  bytes = round_up(bytes, GRAIN);
  uint8_t pool = pool_for(bytes, stream);
  if (!can_give(a, pool, bytes))
    gir_allocator_empty_cache(a);
  uint32_t block = can_give(a, pool, bytes) ? gir_allocator_take(a, bytes, stream) : 0;
  if (block)
    gir_allocator_free(a, block);
}

void gir_allocator_finish(gir_allocator *a) { GIR_VEC_FREE(&a->blocks); }
