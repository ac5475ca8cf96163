/* Getting at the elements of a tensor, whatever its dtype and strides.
 *
 * Kernels read a run of elements, numbered in row-major order, as a plain array of the dtype that
 * they compute in, and write one back. So each is written once, and none knows about strides. Where
 * the tensor already is such an array, nothing is copied. */
#ifndef GIR_KERNELS_CPU_ELEMENTS_H
#define GIR_KERNELS_CPU_ELEMENTS_H

#include "exec/tensor.h"
#include "kernels/cpu/convert.h"
#include "kernels/cpu/threads.h"

/* Tensors in the functions on runs have been coalesced, and `buffer` has room for the run. */

/* Gives the run, in `buffer` or in place. */
const void *gir_cpu_read(void *buffer, gir_dtype dtype, const gir_tensor *tensor, int64_t first,
                         int64_t count);
/* Always puts it in `buffer`. */
void gir_cpu_load(void *buffer, gir_dtype dtype, const gir_tensor *tensor, int64_t first,
                  int64_t count);
/* Where to compute a run that will be written: `buffer`, or in place. */
void *gir_cpu_target(void *buffer, gir_dtype dtype, const gir_tensor *tensor, int64_t first,
                     int64_t count);
void gir_cpu_write(const gir_tensor *tensor, int64_t first, int64_t count, const void *values,
                   gir_dtype dtype);

void gir_cpu_copy_run(const gir_tensor *to, int64_t to_first, const gir_tensor *from,
                      int64_t from_first, int64_t count);

/* Loads a run as integers that are ordered as the elements are. NaN is INT64_MAX, and -0.0 is 0. */
void gir_cpu_load_keys(int64_t *keys, const gir_tensor *tensor, int64_t first, int64_t count);
/* Writes the elements that such keys stand for, and spoils the keys. */
void gir_cpu_write_keys(const gir_tensor *tensor, int64_t first, int64_t count, int64_t *keys);

/* The coalesced tensor whose runs lie along an axis: row i is the run from i * dims[axis]. */
gir_tensor gir_cpu_rows(const gir_tensor *tensor, size_t axis);

/* Copies and converts in row-major order; the shapes may differ if the counts agree. The work is
 * shared among the pool's threads, unless that is NULL. */
void gir_cpu_copy(gir_pool *pool, const gir_tensor *to, const gir_tensor *from);
void gir_cpu_fill(gir_pool *pool, const gir_tensor *to, double value);

#endif
