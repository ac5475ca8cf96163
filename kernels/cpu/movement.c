/* Kernels that make elements or move them without arithmetic. */
#include "kernels/cpu/kernel.h"
#include "kernels/cpu/simd.h"
#include "support/random.h"

gir_status gir_cpu_const(const gir_job *job) {
  const gir_attr *value = gir_op_attr(job->op, "value");
  gir_dims dims = gir_tensor_dims(job->results);
  gir_tensor elements;
  GIR_TRY(gir_job_temporary(&elements, job, job->results->dtype,
                            gir_attr_is_list(value) ? dims : (gir_dims){0}));
  gir_store_constant(elements.data, elements.dtype, value, gir_tensor_elements(&elements));
  elements = gir_tensor_broadcast(&elements, dims);
  gir_cpu_copy(job->pool, job->results, &elements);
  return GIR_OK;
}

gir_status gir_cpu_iota(const gir_job *job) {
  gir_tensor result = gir_tensor_coalesce(job->results);
  gir_block block;
  for (int64_t first = 0; first < result.dims[0]; first += GIR_BLOCK) {
    int64_t count = gir_min_i64(GIR_BLOCK, result.dims[0] - first);
    for (int64_t i = 0; i < count; i++)
      block.i64[i] = first + i;
    gir_cpu_write(&result, first, count, &block, GIR_I64);
  }
  return GIR_OK;
}

gir_status gir_cpu_identity(const gir_job *job) {
  gir_cpu_copy(job->pool, job->results, job->operands);
  return GIR_OK;
}

gir_status gir_cpu_transpose(const gir_job *job) {
  gir_tensor source = gir_tensor_permute(job->operands, gir_op_dims(job->op, "perm").items);
  gir_cpu_copy(job->pool, job->results, &source);
  return GIR_OK;
}

gir_status gir_cpu_expand(const gir_job *job) {
  gir_tensor source = gir_tensor_broadcast(job->operands, gir_tensor_dims(job->results));
  gir_cpu_copy(job->pool, job->results, &source);
  return GIR_OK;
}

/* Each operand is a block of columns, once the axes from `dim` on are flattened. Seen so, the
 * result may have any shape. */
typedef struct column_block {
  gir_tensor whole, part;
  int64_t row_length, offset, width;
} column_block;

static bool copy_rows(const void *state, gir_scratch *scratch, int64_t first, int64_t end) {
  const column_block *c = state;
  (void)scratch;
  for (int64_t row = first; row < end; row++)
    gir_cpu_copy_run(&c->whole, row * c->row_length + c->offset, &c->part, row * c->width,
                     c->width);
  return true;
}

static bool is_in_place(const column_block *c) {
  return gir_tensor_select(&c->whole, c->offset, 0).data == c->part.data;
}

gir_status gir_cpu_concat(const gir_job *job) {
  const gir_tensor *result = job->results;
  size_t axis = gir_job_axis(job, "dim", job->operands->rank);
  int64_t rows = gir_tensor_extent(job->operands, 0, axis);
  column_block c = {gir_tensor_coalesce(result), .row_length = gir_tensor_elements(result) / rows};
  for (size_t i = 0; i < job->op->operand_count; i++, c.offset += c.width) {
    c.part = gir_tensor_coalesce(&job->operands[i]);
    c.width = gir_tensor_elements(&c.part) / rows;
    if (c.width > 0 && !is_in_place(&c))
      GIR_TRY(gir_job_share(job, copy_rows, &c, rows, 20 + 0.3 * (double)c.width));
  }
  return GIR_OK;
}

gir_status gir_cpu_slice_reshape_scatter(const gir_job *job) {
  const gir_attr *func = gir_op_attr(job->op, "func");
  GIR_TRY(gir_cpu_concat(job));
  if (!func)
    return GIR_OK;
  const gir_op_def *def = gir_context_find_op(job->graph->context, gir_text_of(func->string));
  return gir_cpu_apply(job, def, job->results, job->results);
}

typedef struct dropping {
  gir_tensor x, result, mask;
  bool has_mask;
  uint64_t key;
  double p;
} dropping;

GIR_CLONED static void drop(double *values, uint8_t *kept, int64_t count, const dropping *d,
                            int64_t first) {
  double p = d->p, scale = p < 1 ? 1 / (1 - p) : 0;
  uint64_t key = d->key;
  GIR_SIMD for (int64_t i = 0; i < count; i++) {
    kept[i] = gir_random_unit(key, (uint64_t)(first + i)) >= p;
    values[i] *= kept[i] ? scale : 0;
  }
}

static bool drop_blocks(const void *state, gir_scratch *scratch, int64_t first, int64_t end) {
  const dropping *d = state;
  gir_block values, kept;
  (void)scratch;
  for (; first < end; first += GIR_BLOCK) {
    int64_t count = gir_min_i64(GIR_BLOCK, end - first);
    gir_cpu_load(&values, GIR_F64, &d->x, first, count);
    drop(values.f64, kept.u8, count, d, first);
    gir_cpu_write(&d->result, first, count, &values, GIR_F64);
    if (d->has_mask)
      gir_cpu_write(&d->mask, first, count, &kept, GIR_BOOL);
  }
  return true;
}

/* The mask depends only on the seed and each element's row-major position, so a recomputation
 * repeats it. */
gir_status gir_cpu_dropout(const gir_job *job) {
  const gir_tensor *mask = &job->results[job->op->result_count - 1];
  bool has_mask = job->op->result_count > 1;
  if (!gir_op_bool(job->op, "training")) {
    if (has_mask)
      gir_cpu_fill(job->pool, mask, 1);
    return gir_cpu_identity(job);
  }
  dropping d = {.x = gir_tensor_coalesce(job->operands),
                .result = gir_tensor_coalesce(job->results),
                .mask = gir_tensor_coalesce(mask),
                .has_mask = has_mask,
                .key = gir_random_bits((uint64_t)gir_op_dim(job->op, "seed"), 0),
                .p = gir_op_float(job->op, "p")};
  return gir_job_share(job, drop_blocks, &d, gir_tensor_elements(&d.x), 2);
}
