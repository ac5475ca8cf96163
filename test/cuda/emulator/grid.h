/* A grid of GPU threads on the host. Kernels include this too, so it includes nothing. */
#ifndef GIR_TEST_CUDA_GRID_H
#define GIR_TEST_CUDA_GRID_H

typedef struct grid_kernel {
  void (*run)(const void *params);
  unsigned long param_bytes;
} grid_kernel;

typedef struct grid_index {
  unsigned x;
} grid_index;

extern grid_index threadIdx, blockIdx;
extern void *grid_shared; /* The launch's dynamic shared memory. */

/* The library's conversions, whose own names it hides from the kernels. */
extern float (*const widen_f16)(unsigned short bits);
extern unsigned short (*const narrow_f16)(double value), (*const narrow_bf16)(double value);

/* Runs the blocks from `first` up to `end`, one after another. Each warp goes as far as it can
 * before the next starts, so a missing barrier usually changes the result in one of the two orders.
 * A barrier that only some threads reach ends the program. */
void grid_run(const grid_kernel *kernel, const void *params, unsigned first, unsigned end,
              int is_reversed);

void grid_barrier(int line);
unsigned long long grid_shuffle_xor(unsigned long long own, int distance);

#endif
