/* A pool of threads that share out a range of work, each with scratch memory of its own. */
#ifndef GIR_KERNELS_CPU_THREADS_H
#define GIR_KERNELS_CPU_THREADS_H

#include "support/base.h"

enum { GIR_CPU_SCRATCH_SLOTS = 24, GIR_CPU_ALIGNMENT = 64 };

/* A stack of buffers that outlive their use, so that a second run allocates nothing. To give
 * buffers back early, restore `used`. */
typedef struct gir_scratch {
  struct {
    void *memory;
    size_t size;
  } slots[GIR_CPU_SCRATCH_SLOTS];
  size_t used;
} gir_scratch;

/* Aligned, not cleared, and valid until the task or kernel ends. NULL if memory is short. */
void *gir_scratch_take(gir_scratch *scratch, int64_t count, size_t size);
#define GIR_SCRATCH(scratch, type, count) ((type *)gir_scratch_take(scratch, count, sizeof(type)))

/* Aligned memory, for free(). NULL if it is short. */
void *gir_cpu_allocate(size_t size);

/* Does the items from `first` up to `end`. False if memory is short. */
typedef bool gir_task(const void *state, gir_scratch *scratch, int64_t first, int64_t end);

typedef struct gir_pool gir_pool;

/* `threads` includes the caller's; 0 means one for each core. NULL if memory is short. */
gir_pool *gir_pool_new(size_t threads);
void gir_pool_free(gir_pool *pool);
int64_t gir_pool_size(const gir_pool *pool);
/* The calling thread's. */
gir_scratch *gir_pool_scratch(gir_pool *pool);

/* Runs a task over `count` items, on as many threads as pay for themselves when an item takes about
 * `nanoseconds`. False if any part of it was. */
bool gir_pool_run(gir_pool *pool, gir_task *task, const void *state, int64_t count,
                  double nanoseconds);

#endif
