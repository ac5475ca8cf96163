/* PyTorch's CUDA caching allocator, with its default settings or with expandable segments.
 *
 * It reserves segments from the driver, cuts them into blocks, and keeps a freed block for a later
 * request on the same stream. Only a segment that is wholly free can be given back. */
#ifndef GIR_COST_SIMULATOR_ALLOCATOR_H
#define GIR_COST_SIMULATOR_ALLOCATOR_H

#include "support/vec.h"

enum { GIR_ALLOCATOR_STREAMS = 3, GIR_ALLOCATOR_BINS = 64 };

/* Blocks are known by their index, of which 0 stands for none. */
typedef struct gir_block {
  int64_t address, bytes;
  uint32_t before, after;   /* Its neighbours in the segment. */
  uint32_t smaller, larger; /* Those in its bin, while it is free. */
  uint8_t pool, bin;
  bool is_free;
} gir_block;

/* Its free blocks are binned by size. A bin is a ring, in order of size and then address. */
typedef struct gir_block_pool {
  uint32_t smallest[GIR_ALLOCATOR_BINS];
  uint64_t filled; /* A bit for each bin that has a block. */
  uint32_t last;   /* The block at which an expandable segment grows. */
  int64_t end;     /* No address of that segment has been higher. */
} gir_block_pool;

/* Set the first two, zero the rest, and end with gir_allocator_finish. */
typedef struct gir_allocator {
  /* A request that passes it, even with the cache given back, is where PyTorch runs out of memory.
   * Here it raises the limit, so that the caller learns by how much. */
  int64_t limit_bytes;
  bool expands;
  /* Where the next segment ends. The driver mostly puts each below the last, and a test may set
   * this. Addresses only break ties. */
  int64_t next_end;
  int64_t allocated_bytes, reserved_bytes, peak_allocated_bytes, peak_reserved_bytes;
  int64_t reservations; /* How often it has asked the driver. */
  GIR_VEC(gir_block) blocks;
  uint32_t spare;                                  /* A list of unused blocks, through `after`. */
  gir_block_pool pools[2 * GIR_ALLOCATOR_STREAMS]; /* For large requests and small ones. */
  bool failed;                                     /* The host's memory ran short. */
} gir_allocator;

/* Gives a block, or 0 after a failure. `bytes` is above 0. */
uint32_t gir_allocator_take(gir_allocator *a, int64_t bytes, size_t stream);
void gir_allocator_free(gir_allocator *a, uint32_t block);
/* Takes a block and frees it at once, unless that would pass the limit. */
void gir_allocator_lend(gir_allocator *a, int64_t bytes, size_t stream);
/* As torch.cuda.empty_cache. */
void gir_allocator_empty_cache(gir_allocator *a);
/* Leaves the totals. */
void gir_allocator_finish(gir_allocator *a);

#endif
