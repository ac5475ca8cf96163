/* Batched matrix products, cut up so that every thread has a part. */
#include "kernels/cpu/kernel.h"

/* Parts are cut at multiples of this, which suits the tiles of BLAS's kernels. */
enum { GRAIN = 16 };

typedef struct batched {
  gir_product all; /* With the batch's axes in front. */
  const gir_blas *blas;
  size_t cut_axis; /* 0 to cut the result into rows, and 1 into columns. */
  int64_t grains;  /* Along that axis. */
} batched;

static gir_tensor with_unit_axis(const gir_tensor *tensor, size_t axis) {
  gir_tensor longer = *tensor;
  longer.dims[longer.rank] = 1;
  longer.steps[longer.rank++] = 0;
  return gir_tensor_move_axis(&longer, tensor->rank, axis);
}

static gir_tensor batched_like(const gir_tensor *matrices, const gir_tensor *c) {
  gir_tensor shape = *c;
  shape.dims[c->rank - 2] = matrices->dims[matrices->rank - 2];
  shape.dims[c->rank - 1] = matrices->dims[matrices->rank - 1];
  return gir_tensor_broadcast(matrices, gir_tensor_dims(&shape));
}

/* Makes a vector a matrix, as NumPy does, and gives all four the same batch. */
static gir_product as_matrices(const gir_job *job) {
  gir_product p = {job->results[0], job->operands[0], job->operands[1]};
  const gir_tensor *bias = gir_job_operand(job, 2);
  gir_tensor addend = bias ? gir_tensor_broadcast(bias, gir_tensor_dims(&p.c)) : p.c;
  if (p.b.rank == 1) {
    p.b = with_unit_axis(&p.b, 1);
    p.c = with_unit_axis(&p.c, p.c.rank);
    addend = with_unit_axis(&addend, addend.rank);
  }
  if (p.a.rank == 1) {
    p.a = with_unit_axis(&p.a, 0);
    p.c = with_unit_axis(&p.c, p.c.rank - 1);
    addend = with_unit_axis(&addend, addend.rank - 1);
  }
  p.a = batched_like(&p.a, &p.c);
  p.b = batched_like(&p.b, &p.c);
  if (bias)
    p.addend = addend;
  return p;
}

static bool continues_rows(const gir_tensor *t, size_t axis) {
  return !t->rank || t->dims[t->rank - 2] == 1 ||
         t->steps[axis] == t->steps[t->rank - 2] * t->dims[t->rank - 2];
}

static void merge_into_rows(gir_tensor *t, size_t axis) {
  if (!t->rank)
    return;
  if (t->dims[t->rank - 2] == 1)
    t->steps[t->rank - 2] = t->steps[axis];
  t->dims[t->rank - 2] *= t->dims[axis];
  t->dims[axis] = 1;
}

/* Matrices that share their right side are one taller matrix, where strides allow. */
static void stack_batches(gir_product *p) {
  for (size_t axis = p->c.rank - 2; axis-- > 0;) {
    if (p->c.dims[axis] > 1 && p->b.steps[axis] == 0 && continues_rows(&p->a, axis) &&
        continues_rows(&p->c, axis) && continues_rows(&p->addend, axis)) {
      merge_into_rows(&p->a, axis);
      merge_into_rows(&p->c, axis);
      merge_into_rows(&p->addend, axis);
      p->b.dims[axis] = 1;
    }
  }
}

static bool multiply_grains(const void *state, gir_scratch *scratch, int64_t first, int64_t end) {
  const batched *b = state;
  for (int64_t taken; first < end; first += taken) {
    int64_t batch = first / b->grains, grain = first % b->grains;
    gir_product p = {gir_tensor_select(&b->all.c, batch, 2), gir_tensor_select(&b->all.a, batch, 2),
                     gir_tensor_select(&b->all.b, batch, 2)};
    taken = gir_min_i64(end - first, b->grains - grain);
    int64_t start = grain * GRAIN,
            count = gir_min_i64(taken * GRAIN, p.c.dims[b->cut_axis] - start);
    gir_tensor *factor = b->cut_axis == 0 ? &p.a : &p.b;
    *factor = gir_tensor_narrow(factor, b->cut_axis, start, count);
    p.c = gir_tensor_narrow(&p.c, b->cut_axis, start, count);
    if (b->all.addend.rank) {
      p.addend = gir_tensor_select(&b->all.addend, batch, 2);
      p.addend = gir_tensor_narrow(&p.addend, b->cut_axis, start, count);
    }
    if (!gir_cpu_multiply(b->blas, scratch, &p))
      return false;
  }
  return true;
}

gir_status gir_cpu_matmul(const gir_job *job) {
  batched b = {as_matrices(job), job->blas};
  stack_batches(&b.all);
  size_t rows = b.all.c.rank - 2;
  int64_t m = b.all.c.dims[rows], n = b.all.c.dims[rows + 1], k = b.all.a.dims[rows + 1];
  b.cut_axis = n >= m;
  b.grains = gir_ceil_div(gir_max_i64(m, n), GRAIN);
  return gir_job_share(job, multiply_grains, &b, gir_tensor_extent(&b.all.c, 0, rows) * b.grains,
                       gir_product_nanoseconds(m, n, k) / (double)b.grains);
}
