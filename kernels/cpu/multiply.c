#include "kernels/cpu/multiply.h"

#include "kernels/cpu/simd.h"

/* A matrix that cannot be multiplied as it lies is copied in square pieces of this size. */
enum { SIDE = 512 };

/* Adds to c. */
GIR_CLONED static void multiply_integers(const gir_product *p) {
  int64_t n = p->c.dims[1], step = p->b.steps[1];
  for (int64_t i = 0; i < p->c.dims[0]; i++) {
    uint64_t *restrict c = (uint64_t *)p->c.data + i * p->c.steps[0];
    for (int64_t k = 0; k < p->a.dims[1]; k++) {
      uint64_t a = ((const uint64_t *)p->a.data)[i * p->a.steps[0] + k * p->a.steps[1]];
      const uint64_t *b = (const uint64_t *)p->b.data + k * p->b.steps[0];
      for (int64_t j = 0; j < n; j++)
        c[j] += a * b[j * step];
    }
  }
}

static gir_tensor piece(const gir_tensor *m, int64_t row, int64_t column) {
  return gir_matrix_part(m, row, column, SIDE, SIDE);
}

/* Replaces a matrix with a dense copy, in rows or in columns. */
static bool stage(gir_tensor *m, gir_dtype lane, bool by_columns, gir_scratch *scratch) {
  void *data = gir_scratch_take(scratch, gir_tensor_elements(m), (size_t)gir_dtype_size(lane));
  if (!data)
    return false;
  gir_tensor from = by_columns ? gir_transposed(*m) : *m;
  gir_tensor copy = gir_matrix(data, lane, from.dims[0], from.dims[1]);
  gir_cpu_copy(NULL, &copy, &from);
  *m = by_columns ? gir_transposed(copy) : copy;
  return true;
}

static bool multiply_piece(gir_scratch *scratch, const gir_product *whole, int64_t row,
                           int64_t column) {
  gir_dtype lane = gir_cpu_lane(whole->c.dtype);
  gir_tensor target = piece(&whole->c, row, column);
  gir_product p = {.c = target};
  if (!gir_has_dense_rows(&target, lane)) {
    void *data =
        gir_scratch_take(scratch, gir_tensor_elements(&target), (size_t)gir_dtype_size(lane));
    if (!data)
      return false;
    p.c = gir_matrix(data, lane, target.dims[0], target.dims[1]);
  }
  const int64_t depth = whole->a.dims[1];
  const bool is_gemm = gir_dtype_is_float(lane) && depth > 0;
  if (whole->addend.rank) {
    p.addend = piece(&whole->addend, row, column);
    if (!is_gemm || p.addend.dtype != lane || (p.addend.steps[1] != 0 && p.addend.steps[1] != 1)) {
      if (p.addend.data != p.c.data)
        gir_cpu_copy(NULL, &p.c, &p.addend);
      p.addend = p.c;
    }
  } else if (!is_gemm) {
    gir_cpu_fill(NULL, &p.c, 0);
  }

  size_t used = scratch->used;
  for (int64_t k = 0; k < depth; k += SIDE, p.addend = p.c, scratch->used = used) {
    p.a = piece(&whole->a, row, k);
    p.b = piece(&whole->b, k, column);
    if ((!gir_has_dense_rows(&p.a, lane) && !stage(&p.a, lane, false, scratch)) ||
        (!gir_has_dense_lines(&p.b, lane) && !stage(&p.b, lane, p.b.steps[0] == 1, scratch)))
      return false;
    if (!is_gemm)
      multiply_integers(&p);
    else if (!gir_cpu_gemm(scratch, &p, NULL))
      return false;
  }
  if (p.c.data != target.data)
    gir_cpu_copy(NULL, &target, &p.c);
  return true;
}

bool gir_cpu_multiply(gir_scratch *scratch, const gir_product *product) {
  gir_product p = *product;
  /* The transposed product has the same elements, and may suit the result's strides. */
  if (p.c.steps[0] == 1 && (p.c.dims[1] == 1 || p.c.steps[1] != 1)) {
    p = (gir_product){gir_transposed(product->c), gir_transposed(product->b),
                      gir_transposed(product->a)};
    if (product->addend.rank)
      p.addend = gir_transposed(product->addend);
  }
  if (gir_gemm_takes(&p))
    return gir_cpu_gemm(scratch, &p, NULL);
  size_t used = scratch->used;
  for (int64_t row = 0; row < p.c.dims[0]; row += SIDE)
    for (int64_t column = 0; column < p.c.dims[1]; column += SIDE, scratch->used = used)
      if (!multiply_piece(scratch, &p, row, column))
        return false;
  return true;
}

/* Sums wrap, as the integer instructions that this stands for do. */
GIR_CLONED static void accumulate(uint32_t *sums, const float *terms, int64_t count) {
  GIR_SIMD for (int64_t i = 0; i < count; i++) sums[i] += (uint32_t)(int32_t)terms[i];
}

bool gir_cpu_multiply_bytes(gir_scratch *scratch, const gir_product *product) {
  /* So many products of two bytes stay below 2^24, up to which f32 has every integer. */
  enum { EXACT_DEPTH = 256 };
  const gir_tensor *c = &product->c;
  size_t used = scratch->used;
  float *terms = GIR_SCRATCH(scratch, float, gir_tensor_elements(c));
  if (!terms)
    return false;
  gir_cpu_fill(NULL, c, 0);
  for (int64_t k = 0, depth = product->a.dims[1]; k < depth; k += EXACT_DEPTH) {
    int64_t count = gir_min_i64(EXACT_DEPTH, depth - k);
    gir_product part = {gir_matrix(terms, GIR_F32, c->dims[0], c->dims[1]),
                        gir_tensor_narrow(&product->a, 1, k, count),
                        gir_tensor_narrow(&product->b, 0, k, count)};
    if (!gir_cpu_multiply(scratch, &part))
      return false;
    for (int64_t row = 0; row < c->dims[0]; row++)
      accumulate((uint32_t *)c->data + row * c->steps[0], terms + row * c->dims[1], c->dims[1]);
  }
  scratch->used = used;
  return true;
}
