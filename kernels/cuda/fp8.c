/* quantized_matmul as a server runs it on a weight of e4m3: x is rounded to that type too, with a
 * scale for each row or for each 128 elements, and cuBLASLt multiplies the two. */
#include "kernels/common/blocks.h"
#include "kernels/cuda/cublas.h"
#include "kernels/cuda/ops.h"
#include "kernels/cuda/tiled/launch.h"
#include "ops/encoding.h"

enum { X, WEIGHT, SCALES, BIAS, ZEROS };
enum {
  FIRST_VERSION_WITH_SCALE_VECTORS = 120900,
  BLOCK = 128,
  /* cuBLASLt reads the scales of blocks in fours. */
  SCALE_RUN = 4
};

static gir_gemm_scaling scaling_of(const gir_cuda_job *job, int64_t rows) {
  const int64_t *weight = job->operands[WEIGHT].dims, *grid = job->operands[SCALES].dims;
  if (grid[1] == 1 && (grid[0] == 1 || grid[0] == weight[0]))
    return GIR_SCALED_BY_ROW;
  bool has_blocks = rows % SCALE_RUN == 0 && weight[1] % BLOCK == 0;
  for (size_t axis = 0; axis < 2; axis++)
    has_blocks &= grid[axis] == gir_ceil_div(weight[axis], BLOCK) &&
                  (grid[axis] == 1 || gir_block_length(gir_op_dims(job->op, "blocks"), axis,
                                                       weight[axis], grid[axis]) == BLOCK);
  return has_blocks ? GIR_SCALED_BY_BLOCK : GIR_UNSCALED;
}

/* Only on Hopper does cuBLASLt take either kind of scales. */
static bool is_offered(gir_cuda_job *job) {
  const gir_tensor *x = &job->operands[X], *weight = &job->operands[WEIGHT];
  gir_product_method method = gir_op_method(job->op);
  return job->allows_fp8 && (method == GIR_NARROW_BOTH || method == GIR_ANY_METHOD) &&
         weight->dtype == GIR_F8E4M3 && gir_cuda_is_plain(weight, GIR_F8E4M3) &&
         gir_dtype_size(x->dtype) == 2 && !gir_cuda_operand(job, ZEROS) &&
         gir_tensor_elements(x) > 0 && gir_tensor_elements(x) <= INT32_MAX &&
         gir_tensor_elements(&job->operands[SCALES]) <= INT32_MAX &&
         (weight->dims[0] | weight->dims[1]) % GIR_CUDA_VECTOR_BYTES == 0 &&
         job->gpu->architecture == GIR_CUDA_HOPPER &&
         gir_cublas_version(job->gpu) >= FIRST_VERSION_WITH_SCALE_VECTORS;
}

/* Fills in the gemm's first factor and both scales. */
static gir_status narrow_rows(gir_gemm *gemm, gir_cuda_job *job) {
  int64_t rows = gemm->c.rows, depth = gemm->b.rows;
  bool is_by_row = gemm->scaling == GIR_SCALED_BY_ROW;
  gir_tensor x, narrow, scales, weight_scales, given = job->operands[SCALES];
  if (is_by_row)
    given = gir_tensor_broadcast(&given, GIR_DIMS(gemm->c.columns, 1));
  int64_t blocks = given.dims[1],
          step = is_by_row ? 1 : SCALE_RUN * gir_ceil_div(blocks, SCALE_RUN);
  GIR_TRY(gir_cuda_stage(&x, job, &job->operands[X], job->operands[X].dtype));
  GIR_TRY(gir_cuda_temporary(&narrow, job, GIR_F8E4M3, GIR_DIMS(rows, depth)));
  GIR_TRY(gir_cuda_temporary(&scales, job, GIR_F32, GIR_DIMS(blocks, rows)));
  GIR_TRY(gir_cuda_temporary(&weight_scales, job, GIR_F32, GIR_DIMS(given.dims[0], step)));
  gemm->a = (gir_matrices){narrow.data, rows, depth, depth};
  gemm->a_scales = scales.data;
  gemm->b_scales = weight_scales.data;

  int64_t vectors = depth / blocks / per_vector(&x);
  int64_t team = vectors < GIR_CUDA_WARP ? 8 : vectors < GIR_CUDA_THREADS ? GIR_CUDA_WARP : 128;
  gir_cuda_fp8_params params = {.x = x.data,
                                .given_scales = given.data,
                                .result = narrow.data,
                                .scales = (float *)scales.data,
                                .weight_scales = (float *)weight_scales.data,
                                .grid = {{given.dims[0], given.steps[0]}, {blocks, given.steps[1]}},
                                .weight_scales_step = step,
                                .blocks = gir_cuda_divisor_of(blocks),
                                .rows = (unsigned)rows,
                                .vectors = (unsigned)vectors};
  int64_t threads = blocks * gir_max_i64(rows * team, given.dims[0]);
  return gir_tiled_launch(job, GIR_TILED(gir_cuda_fp8_params, &params, threads, ANY_BLOCKS),
                          "narrow_rows<%s, %s, %" PRId64 ">", type_of(&x), type_of(&given), team);
}

gir_status gir_cuda_multiply_in_fp8(bool *is_done, gir_cuda_job *job) {
  const gir_tensor *weight = &job->operands[WEIGHT], *bias = gir_cuda_operand(job, BIAS);
  int64_t outputs = weight->dims[0], depth = weight->dims[1];
  int64_t rows = gir_tensor_elements(job->results) / outputs;
  gir_gemm gemm = {.b = {weight->data, depth, outputs, depth, .is_transposed = true},
                   .batch = 1,
                   .dtype = job->results->dtype,
                   .has_fp8_factors = true,
                   .scaling = is_offered(job) ? scaling_of(job, rows) : GIR_UNSCALED};
  *is_done = gemm.scaling != GIR_UNSCALED;
  if (!*is_done)
    return GIR_OK;
  gir_tensor c;
  GIR_TRY(gir_cuda_stand_in(&c, job, job->results, gemm.dtype));
  gemm.c = (gir_matrices){c.data, rows, outputs, outputs};
  bool fuses_bias = bias && bias->rank == 1 && gir_cuda_is_plain(bias, gemm.dtype) &&
                    gemm.scaling == GIR_SCALED_BY_ROW;
  gemm.bias = fuses_bias ? bias->data : NULL;
  GIR_TRY(narrow_rows(&gemm, job));
  GIR_TRY(gir_cublas_multiply(job, &gemm));
  if (!bias || fuses_bias)
    return gir_cuda_deliver(job, job->results, &c);
  return gir_cuda_compute(job, GIR_TENSORS(*job->results), GIR_TENSORS(c, *bias),
                          (gir_cuda_formula){{"x0 + x1"}});
}
