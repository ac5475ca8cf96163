/* Batched matrix products, cut up so that every thread has a part. */
#include "kernels/cpu/quantization.h"

/* Parts are cut at multiples of this, so that they are whole tiles. */
enum { GRAIN = GIR_GEMM_COLUMNS };

typedef struct batched {
  gir_product all; /* With the batch's axes in front. */
  gir_multiplier *multiply;
  size_t cut_axis;      /* 0 to cut the result into rows, and 1 into columns. */
  int64_t grains;       /* Along that axis. */
  const gir_kept *kept; /* The packed b, or NULL. */
} batched;

static bool multiply_part(const batched *b, gir_scratch *scratch, const gir_product *p,
                          int64_t start) {
  if (!b->kept)
    return b->multiply(scratch, p);
  gir_kept part = *b->kept;
  part.memory += start * p->b.dims[0] * gir_dtype_size(p->b.dtype);
  return gir_cpu_gemm(scratch, p, &part);
}

static gir_product product_of_batch(const gir_product *all, int64_t batch) {
  gir_product p = {gir_tensor_select(&all->c, batch, 2), gir_tensor_select(&all->a, batch, 2),
                   gir_tensor_select(&all->b, batch, 2)};
  if (all->addend.rank)
    p.addend = gir_tensor_select(&all->addend, batch, 2);
  return p;
}

static bool multiply_grains(const void *state, gir_scratch *scratch, int64_t first, int64_t end) {
  const batched *b = state;
  for (int64_t taken; first < end; first += taken) {
    int64_t batch = first / b->grains, grain = first % b->grains;
    gir_product p = product_of_batch(&b->all, batch);
    taken = gir_min_i64(end - first, b->grains - grain);
    int64_t start = grain * GRAIN,
            count = gir_min_i64(taken * GRAIN, p.c.dims[b->cut_axis] - start);
    gir_tensor *factor = b->cut_axis == 0 ? &p.a : &p.b;
    *factor = gir_tensor_narrow(factor, b->cut_axis, start, count);
    p.c = gir_tensor_narrow(&p.c, b->cut_axis, start, count);
    if (p.addend.rank)
      p.addend = gir_tensor_narrow(&p.addend, b->cut_axis, start, count);
    if (!multiply_part(b, scratch, &p, start))
      return false;
  }
  return true;
}

static gir_status multiply_batches(const gir_job *job, gir_product all, gir_multiplier *multiply) {
  batched b = {all, multiply};
  size_t rows = b.all.c.rank - 2;
  int64_t m = b.all.c.dims[rows], n = b.all.c.dims[rows + 1], k = b.all.a.dims[rows + 1];
  b.cut_axis = n >= m;
  b.grains = gir_ceil_div(gir_max_i64(m, n), GRAIN);
  int64_t batches = gir_tensor_extent(&b.all.c, 0, rows);
  /* With more rows than columns, packing the weight again costs little. */
  gir_product first = product_of_batch(&all, 0);
  if (batches == 1 && m > 1 && n >= m && gir_gemm_takes(&first))
    b.kept = gir_job_keep(job, 1, b.grains * GRAIN * k * gir_dtype_size(all.b.dtype));
  return gir_job_share(job, multiply_grains, &b, batches * b.grains,
                       gir_product_nanoseconds(m, n, k) / (double)b.grains);
}

gir_status gir_cpu_matmul(const gir_job *job) {
  return multiply_batches(job,
                          gir_matmul_product(job->results, &job->operands[0], &job->operands[1],
                                             gir_job_operand(job, 2)),
                          gir_cpu_multiply);
}

gir_status gir_cpu_integer_matmul(const gir_job *job) {
  gir_product p;
  GIR_TRY(gir_cpu_start_integer_product(&p, job));
  GIR_TRY(
      multiply_batches(job, gir_matmul_product(&p.c, &p.a, &p.b, NULL), gir_cpu_multiply_bytes));
  gir_cpu_finish_integer_product(job, &p.c);
  return GIR_OK;
}
