#include "kernels/cpu/elements.h"

#include "kernels/cpu/simd.h"

/* A transposing copy goes strip by strip, so that it uses all of each cache line that it reads. */
enum { STRIP = 32 };

typedef struct cursor {
  int64_t index[GIR_MAX_RANK];
  int64_t offset;
} cursor;

static void seek(cursor *at, const gir_tensor *tensor, int64_t position) {
  at->offset = 0;
  for (size_t axis = tensor->rank - 1; axis > 0; axis--) {
    at->index[axis] = position % tensor->dims[axis];
    at->offset += at->index[axis] * tensor->steps[axis];
    position /= tensor->dims[axis];
  }
  at->index[0] = position;
  at->offset += position * tensor->steps[0];
}

static void start_next_row(cursor *at, const gir_tensor *tensor) {
  for (size_t axis = tensor->rank - 1; axis > 0; axis--) {
    at->offset += tensor->steps[axis - 1] - at->index[axis] * tensor->steps[axis];
    at->index[axis] = 0;
    if (++at->index[axis - 1] < tensor->dims[axis - 1])
      break;
  }
}

/* NULL unless the run is a plain array of that dtype. */
static void *in_place(const gir_tensor *tensor, gir_dtype dtype, int64_t first, int64_t count) {
  size_t last = tensor->rank - 1;
  if (tensor->dtype != dtype || tensor->steps[last] != 1 || count == 0)
    return NULL;
  cursor at;
  seek(&at, tensor, first);
  if (at.index[last] + count > tensor->dims[last])
    return NULL;
  return tensor->data + at.offset * gir_dtype_size(dtype);
}

static void transfer(const gir_tensor *tensor, int64_t first, int64_t count, gir_run_of array,
                     bool writes) {
  if (count == 0)
    return;
  size_t last = tensor->rank - 1;
  int64_t size = gir_dtype_size(tensor->dtype), array_size = gir_dtype_size(array.dtype);
  cursor at;
  for (seek(&at, tensor, first); count > 0; start_next_row(&at, tensor)) {
    int64_t length = gir_min_i64(count, tensor->dims[last] - at.index[last]);
    gir_run_of row = {tensor->data + at.offset * size, tensor->dtype, tensor->steps[last]};
    gir_cpu_convert(writes ? row : array, writes ? array : row, length);
    array.data = (char *)array.data + length * array_size;
    count -= length;
  }
}

void gir_cpu_load(void *buffer, gir_dtype dtype, const gir_tensor *tensor, int64_t first,
                  int64_t count) {
  transfer(tensor, first, count, (gir_run_of){buffer, dtype, 1}, false);
}

const void *gir_cpu_read(void *buffer, gir_dtype dtype, const gir_tensor *tensor, int64_t first,
                         int64_t count) {
  const void *run = in_place(tensor, dtype, first, count);
  if (run)
    return run;
  gir_cpu_load(buffer, dtype, tensor, first, count);
  return buffer;
}

void *gir_cpu_target(void *buffer, gir_dtype dtype, const gir_tensor *tensor, int64_t first,
                     int64_t count) {
  void *run = in_place(tensor, dtype, first, count);
  return run ? run : buffer;
}

void gir_cpu_write(const gir_tensor *tensor, int64_t first, int64_t count, const void *values,
                   gir_dtype dtype) {
  if (values != in_place(tensor, dtype, first, count))
    transfer(tensor, first, count, (gir_run_of){(void *)values, dtype, 1}, true);
}

/* A double is a sign and a size, and sizes are ordered as their bits are. */
GIR_CLONED static void floats_to_keys(int64_t *values, int64_t count) {
  const int64_t infinity = INT64_C(0x7ff) << 52;
  for (int64_t i = 0; i < count; i++) {
    int64_t size = values[i] & INT64_MAX;
    values[i] = values[i] < 0 ? -size : size;
    values[i] = size > infinity ? INT64_MAX : values[i];
  }
}

GIR_CLONED static void keys_to_floats(int64_t *keys, int64_t count) {
  for (int64_t i = 0; i < count; i++)
    keys[i] = keys[i] < 0 ? -keys[i] | INT64_MIN : keys[i];
}

static void flip_signs(int64_t *values, int64_t count) {
  for (int64_t i = 0; i < count; i++)
    values[i] ^= INT64_MIN;
}

void gir_cpu_load_keys(int64_t *keys, const gir_tensor *tensor, int64_t first, int64_t count) {
  bool is_float = gir_dtype_is_float(tensor->dtype);
  gir_cpu_load(keys, is_float ? GIR_F64 : GIR_I64, tensor, first, count);
  if (is_float)
    floats_to_keys(keys, count);
  else if (tensor->dtype == GIR_U64)
    flip_signs(keys, count);
}

void gir_cpu_write_keys(const gir_tensor *tensor, int64_t first, int64_t count, int64_t *keys) {
  bool is_float = gir_dtype_is_float(tensor->dtype);
  if (is_float)
    keys_to_floats(keys, count);
  else if (tensor->dtype == GIR_U64)
    flip_signs(keys, count);
  gir_cpu_write(tensor, first, count, keys, is_float ? GIR_F64 : GIR_I64);
}

gir_tensor gir_cpu_rows(const gir_tensor *tensor, size_t axis) {
  gir_tensor moved = gir_tensor_move_axis(tensor, axis, tensor->rank - 1);
  return gir_tensor_coalesce(&moved);
}

static gir_run_of run_of(const gir_tensor *vector, int64_t first) {
  return gir_run_from((gir_run_of){vector->data, vector->dtype, vector->steps[0]}, first);
}

void gir_cpu_copy_run(const gir_tensor *to, int64_t to_first, const gir_tensor *from,
                      int64_t from_first, int64_t count) {
  if (to->rank == 1 && from->rank == 1) {
    gir_cpu_convert(run_of(to, to_first), run_of(from, from_first), count);
    return;
  }
  gir_block buffer;
  for (int64_t done = 0; done < count; done += GIR_BLOCK) {
    int64_t length = gir_min_i64(GIR_BLOCK, count - done);
    void *target = gir_cpu_target(&buffer, to->dtype, to, to_first + done, length);
    const void *values = gir_cpu_read(target, to->dtype, from, from_first + done, length);
    gir_cpu_write(to, to_first + done, length, values, to->dtype);
  }
}

typedef struct copying {
  gir_tensor to, from;
} copying;

static bool copy_elements(const void *state, gir_scratch *scratch, int64_t first, int64_t end) {
  const copying *c = state;
  (void)scratch;
  gir_cpu_copy_run(&c->to, first, &c->from, first, end - first);
  return true;
}

static bool copy_strips(const void *state, gir_scratch *scratch, int64_t first, int64_t end) {
  const copying *c = state;
  size_t last = c->to.rank - 1;
  int64_t length = c->to.dims[last], height = c->to.dims[last - 1];
  int64_t strips = gir_ceil_div(length, STRIP);
  int64_t to_bytes = c->to.steps[last - 1] * gir_dtype_size(c->to.dtype);
  int64_t from_bytes = c->from.steps[last - 1] * gir_dtype_size(c->from.dtype);
  (void)scratch;
  for (int64_t item = first; item < end; item++) {
    int64_t start = item % strips * STRIP, width = gir_min_i64(STRIP, length - start);
    gir_tensor to = gir_tensor_select(&c->to, item / strips, 2);
    gir_tensor from = gir_tensor_select(&c->from, item / strips, 2);
    to = gir_tensor_narrow(&to, 1, start, width);
    from = gir_tensor_narrow(&from, 1, start, width);
    for (int64_t row = 0; row < height; row++)
      gir_cpu_convert((gir_run_of){to.data + row * to_bytes, to.dtype, to.steps[1]},
                      (gir_run_of){from.data + row * from_bytes, from.dtype, from.steps[1]}, width);
  }
  return true;
}

static void run_copy(gir_pool *pool, gir_task *task, const copying *c, int64_t items) {
  if (pool)
    gir_pool_run(pool, task, c, items, 0.3 * (double)gir_tensor_elements(&c->to) / (double)items);
  else
    task(c, NULL, 0, items);
}

/* Orders the axes as the target's memory is. True if the source's is ordered another way: then its
 * closest axis comes last but one. */
static bool arrange(copying *c) {
  int64_t order[GIR_MAX_RANK];
  gir_tensor_memory_order(order, &c->to);
  c->to = gir_tensor_permute(&c->to, order);
  c->from = gir_tensor_permute(&c->from, order);
  size_t last = c->to.rank - 1;
  if (c->to.dims[last] <= STRIP || llabs(c->from.steps[last]) < STRIP)
    return false;
  for (size_t axis = 0; axis < last; axis++) {
    if (c->from.steps[axis] == 1 && c->from.dims[axis] >= STRIP) {
      c->to = gir_tensor_move_axis(&c->to, axis, last - 1);
      c->from = gir_tensor_move_axis(&c->from, axis, last - 1);
      return true;
    }
  }
  return false;
}

void gir_cpu_copy(gir_pool *pool, const gir_tensor *to, const gir_tensor *from) {
  int64_t elements = gir_tensor_elements(to);
  if (elements == 0)
    return;
  copying c = {*to, *from};
  bool same_shape =
      to->rank == from->rank && !memcmp(to->dims, from->dims, to->rank * sizeof(int64_t));
  if (same_shape && to->rank > 1 && arrange(&c)) {
    int64_t strips = gir_ceil_div(c.to.dims[to->rank - 1], STRIP);
    run_copy(pool, copy_strips, &c, gir_tensor_extent(&c.to, 0, to->rank - 2) * strips);
  } else {
    c = (copying){gir_tensor_coalesce(&c.to), gir_tensor_coalesce(&c.from)};
    run_copy(pool, copy_elements, &c, elements);
  }
}

void gir_cpu_fill(gir_pool *pool, const gir_tensor *to, double value) {
  gir_tensor scalar = gir_tensor_dense(&value, GIR_F64, (gir_dims){0});
  gir_tensor everywhere = gir_tensor_broadcast(&scalar, gir_tensor_dims(to));
  gir_cpu_copy(pool, to, &everywhere);
}
