/* Batched matrix products. A tensor whose strides cuBLASLt cannot express is copied first. */
#include "kernels/cuda/cublas.h"
#include "kernels/cuda/ops.h"

/* False if the strides do not allow it. The step of an axis of one element does not matter. */
static bool as_matrices(gir_matrices *out, const gir_tensor *t) {
  gir_tensor batch = *t;
  batch.rank -= 2;
  batch = gir_tensor_coalesce(&batch);
  int64_t rows = t->dims[t->rank - 2], columns = t->dims[t->rank - 1];
  int64_t row_step = t->steps[t->rank - 2], column_step = t->steps[t->rank - 1];
  *out = (gir_matrices){t->data, rows, columns, rows > 1 ? row_step : columns,
                        batch.dims[0] > 1 ? batch.steps[0] : 0};
  if (batch.rank > 1 || out->batch_step < 0)
    return false;
  if ((columns == 1 || column_step == 1) && out->leading >= columns)
    return out->leading <= INT32_MAX;
  out->is_transposed = true;
  out->leading = columns > 1 ? column_step : rows;
  return (rows == 1 || row_step == 1) && out->leading >= rows && out->leading <= INT32_MAX;
}

static gir_status stage_matrices(gir_matrices *out, gir_cuda_job *job, const gir_tensor *tensor) {
  gir_tensor copy;
  if (as_matrices(out, tensor))
    return GIR_OK;
  GIR_TRY(gir_cuda_stage(&copy, job, tensor, tensor->dtype));
  as_matrices(out, &copy);
  return GIR_OK;
}

/* Whether cuBLASLt can add it as it writes the result. Few of its kernels can for a vector, or in a
 * batch. */
static bool is_row_bias(const gir_tensor *addend, const gir_gemm *gemm) {
  return gemm->batch == 1 && gemm->c.rows > 1 && gemm->c.columns > 1 && gemm->a.columns > 1 &&
         addend->steps[addend->rank - 2] == 0 && addend->steps[addend->rank - 1] == 1 &&
         gir_cuda_is_aligned(addend->data) && gir_cuda_is_aligned(gemm->c.data);
}

/* Some of cuBLASLt's kernels take at most 65,535 matrices. A multiple of 8 keeps the alignment. */
static gir_status multiply_in_pieces(gir_cuda_job *job, gir_gemm gemm) {
  enum { PIECE = 65528 };
  gir_matrices *all[] = {&gemm.a, &gemm.b, &gemm.c};
  for (int64_t left = gemm.batch;; left -= PIECE) {
    gemm.batch = gir_min_i64(left, PIECE);
    GIR_TRY(gir_cublas_multiply(job, &gemm));
    if (left <= PIECE)
      return GIR_OK;
    for (size_t i = 0; !job->is_preparing && i < GIR_COUNT_OF(all); i++)
      all[i]->data += PIECE * all[i]->batch_step * gir_dtype_size(gemm.dtype);
  }
}

gir_status gir_cuda_multiply(gir_cuda_job *job, const gir_product *product, bool adds_to_c) {
  const gir_tensor *addend = adds_to_c              ? &product->c
                             : product->addend.rank ? &product->addend
                                                    : NULL;
  gir_tensor c = product->c;
  if (gir_tensor_elements(&c) == 0 || (adds_to_c && gir_tensor_elements(&product->a) == 0))
    return GIR_OK;
  if (gir_tensor_elements(&product->a) == 0)
    return addend ? gir_cuda_copy(job, &c, addend) : gir_cuda_fill(job, &c, 0);

  size_t used = job->used;
  gir_gemm gemm = {.batch = gir_tensor_extent(&c, 0, c.rank - 2),
                   .dtype = c.dtype,
                   .has_fp8_factors = product->a.dtype == GIR_F8E4M3};
  GIR_TRY(stage_matrices(&gemm.a, job, &product->a));
  GIR_TRY(stage_matrices(&gemm.b, job, &product->b));
  bool is_in_place = as_matrices(&gemm.c, &c) && !gemm.c.is_transposed;
  if (!is_in_place) {
    GIR_TRY(gir_cuda_temporary(&c, job, c.dtype, gir_tensor_dims(&product->c)));
    as_matrices(&gemm.c, &c);
  }
  gemm.bias = addend && is_row_bias(addend, &gemm) ? addend->data : NULL;
  gemm.adds_to_c = addend && !gemm.bias;
  if (gemm.adds_to_c && !(adds_to_c && is_in_place))
    GIR_TRY(gir_cuda_copy(job, &c, addend));
  GIR_TRY(multiply_in_pieces(job, gemm));
  job->used = used;
  return is_in_place ? GIR_OK : gir_cuda_copy(job, &product->c, &c);
}

/* One factor, with the axes of the result and then the one that is summed over. */
static gir_cuda_matrix factor_rows(const gir_tensor *factor, const gir_tensor *c, size_t summed) {
  gir_tensor repeated = *factor;
  repeated.dims[summed] = c->dims[summed];
  repeated.steps[summed] = 0;
  gir_cuda_matrix rows = gir_cuda_matrix_of(&repeated, 0);
  rows.axes[rows.row_axes] = (gir_cuda_axis){factor->dims[summed], factor->steps[summed]};
  return rows;
}

gir_status gir_cuda_multiply_integers(gir_cuda_job *job, const gir_product *p) {
  size_t last = p->c.rank - 1;
  gir_cuda_fall_back(job, "integers are multiplied without tensor cores");
  gir_cuda_product_params params = {.result = gir_cuda_matrix_of(&p->c, 0),
                                    .a = factor_rows(&p->a, &p->c, last),
                                    .b = factor_rows(&p->b, &p->c, last - 1),
                                    .addend =
                                        gir_cuda_matrix_of(p->addend.rank ? &p->addend : NULL, 0),
                                    .elements = gir_tensor_elements(&p->c),
                                    .depth = p->a.dims[last]};
  return gir_cuda_launch(job, "gir_multiply_integers", params.elements, &params);
}

static gir_status multiply_operands(gir_cuda_job *job, const gir_tensor *result,
                                    const gir_tensor *operands) {
  gir_product product = gir_matmul_product(result, &operands[0], &operands[1],
                                           job->op->operand_count > 2 ? &operands[2] : NULL);
  return gir_dtype_is_float(result->dtype) ? gir_cuda_multiply(job, &product, false)
                                           : gir_cuda_multiply_integers(job, &product);
}

/* Whether cuBLASLt takes factors of e4m3 as they lie. */
static bool suits_fp8(const gir_cuda_job *job) {
  enum { FIRST_ARCHITECTURE = 89 };
  gir_product p = gir_matmul_product(job->results, &job->operands[0], &job->operands[1], NULL);
  gir_tensor turned = gir_tensor_move_axis(&p.b, p.b.rank - 2, p.b.rank - 1);
  const int64_t *sides = p.b.dims + p.b.rank - 2;
  return job->gpu->architecture >= FIRST_ARCHITECTURE && !gir_dtype_is_quantized(p.c.dtype) &&
         gir_tensor_extent(&p.c, 0, p.c.rank - 2) == 1 && gir_cuda_is_plain(&p.c, p.c.dtype) &&
         gir_cuda_is_plain(&p.a, GIR_F8E4M3) && gir_cuda_is_plain(&turned, GIR_F8E4M3) &&
         (sides[0] | sides[1]) % GIR_CUDA_VECTOR_BYTES == 0;
}

gir_status gir_cuda_matmul(gir_cuda_job *job) {
  if (!gir_dtype_is_quantized(job->operands->dtype) || suits_fp8(job))
    return multiply_operands(job, job->results, job->operands);
  gir_cuda_fall_back(job, "its factors are widened first");
  gir_dtype lane = gir_dtype_is_float(job->results->dtype) ? GIR_F32 : GIR_I32;
  gir_tensor operands[3] = {0}, result;
  for (size_t i = 0; i < job->op->operand_count; i++)
    GIR_TRY(gir_cuda_stage(&operands[i], job, &job->operands[i], lane));
  GIR_TRY(gir_cuda_stand_in(&result, job, job->results, lane));
  GIR_TRY(multiply_operands(job, &result, operands));
  return gir_cuda_deliver(job, job->results, &result);
}
