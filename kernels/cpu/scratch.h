/* The CPU's memory: aligned blocks, and the temporaries of one thread. */
#ifndef GIR_KERNELS_CPU_SCRATCH_H
#define GIR_KERNELS_CPU_SCRATCH_H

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

void gir_scratch_free(gir_scratch *scratch);

/* Memory that outlives a launch, for what a kernel makes of a weight. */
typedef struct gir_kept {
  char *memory;
  bool is_filled; /* Or else the kernel must fill it. */
} gir_kept;

/* Aligned memory, for free(). NULL if it is short. */
void *gir_cpu_allocate(size_t size);

#endif
