/* cuBLASLt is column-major, and so sees each row-major matrix transposed. It is therefore asked for
 * c' = b' a', and its A is b. Sums are kept in f32, and f32 is rounded to TF32 only if the call
 * allows it. */
#include "kernels/cuda/cublas.h"

#include <cublasLt.h>

/* What NVIDIA recommends for Hopper, whose kernels want the most. */
enum { MAX_WORKSPACE_BYTES = 32 << 20 };

#define FUNCTIONS(X)                                                                               \
  X(cublasLtCreate)                                                                                \
  X(cublasLtDestroy)                                                                               \
  X(cublasLtGetVersion)                                                                            \
  X(cublasLtGetStatusString)                                                                       \
  X(cublasLtMatrixLayoutCreate)                                                                    \
  X(cublasLtMatrixLayoutSetAttribute)                                                              \
  X(cublasLtMatrixLayoutDestroy)                                                                   \
  X(cublasLtMatmulDescCreate)                                                                      \
  X(cublasLtMatmulDescSetAttribute)                                                                \
  X(cublasLtMatmulDescDestroy)                                                                     \
  X(cublasLtMatmulPreferenceCreate)                                                                \
  X(cublasLtMatmulPreferenceSetAttribute)                                                          \
  X(cublasLtMatmulPreferenceDestroy)                                                               \
  X(cublasLtMatmulAlgoGetHeuristic)                                                                \
  X(cublasLtMatmul)

typedef struct gir_cublas {
  FUNCTIONS(GIR_CUDA_POINTER)
  cublasLtHandle_t handle;
} gir_cublas;

static gir_status check(gir_cuda_job *job, const char *name, cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS)
    return GIR_OK;
  return gir_cuda_error(job, "%s failed: %s", name,
                        job->gpu->cublas->cublasLtGetStatusString(status));
}

#define CALL(job, name, ...) GIR_TRY(check(job, #name, (job)->gpu->cublas->name(__VA_ARGS__)))
/* Each attribute has one exact type, which the header gives. */
#define SET(job, kind, object, attribute, Type, value)                                             \
  CALL(job, cublasLt##kind##SetAttribute, object, attribute, &(Type){value}, sizeof(Type))

/* Gives NULL, or else what went wrong. */
static const char *load(gir_cuda *gpu) {
  static const char *const names[] = {FUNCTIONS(GIR_CUDA_NAME) NULL};
  if (gpu->cublas)
    return NULL;
  gir_cublas loaded = {0};
  const char *problem = gir_cuda_load_library(&loaded, "cublasLt", CUBLAS_VER_MAJOR, names);
  if (problem)
    return problem;
  gpu->cublas = malloc(sizeof loaded);
  if (!gpu->cublas)
    return "out of memory";
  *gpu->cublas = loaded;
  return NULL;
}

size_t gir_cublas_version(gir_cuda *gpu) {
  return load(gpu) ? 0 : gpu->cublas->cublasLtGetVersion();
}

void gir_cublas_close(gir_cuda *gpu) {
  if (gpu->cublas && gpu->cublas->handle)
    gpu->cublas->cublasLtDestroy(gpu->cublas->handle);
  free(gpu->cublas);
}

typedef struct plan {
  cublasLtMatmulDesc_t operation;
  cublasLtMatrixLayout_t a, b, c;
  cublasLtMatmulPreference_t preference;
  cublasLtMatmulHeuristicResult_t choice;
} plan;

static void drop_plan(gir_cuda *gpu, void *thing) {
  plan *p = thing;
  cublasLtMatrixLayout_t layouts[] = {p->a, p->b, p->c};
  for (size_t i = 0; i < GIR_COUNT_OF(layouts); i++)
    if (layouts[i])
      gpu->cublas->cublasLtMatrixLayoutDestroy(layouts[i]);
  if (p->operation)
    gpu->cublas->cublasLtMatmulDescDestroy(p->operation);
  if (p->preference)
    gpu->cublas->cublasLtMatmulPreferenceDestroy(p->preference);
  free(p);
}

static gir_dtype dtype_of(const gir_gemm *gemm, const gir_matrices *m) {
  return gemm->has_fp8_factors && m != &gemm->c ? GIR_F8E4M3 : gemm->dtype;
}

/* A layout describes the memory, before any transposition. */
static gir_status describe_matrices(cublasLtMatrixLayout_t *out, gir_cuda_job *job,
                                    const gir_gemm *gemm, const gir_matrices *m) {
  static const cudaDataType types[] = {[GIR_F16] = CUDA_R_16F,
                                       [GIR_BF16] = CUDA_R_16BF,
                                       [GIR_F32] = CUDA_R_32F,
                                       [GIR_F8E4M3] = CUDA_R_8F_E4M3};
  int64_t contiguous = m->is_transposed ? m->rows : m->columns;
  int64_t other = m->is_transposed ? m->columns : m->rows;
  if (gir_max_i64(m->leading, other) > INT32_MAX)
    return gir_cuda_error(job, "cuBLASLt takes no dim larger than %d", INT32_MAX);
  CALL(job, cublasLtMatrixLayoutCreate, out, types[dtype_of(gemm, m)], (uint64_t)contiguous,
       (uint64_t)other, m->leading);
  if (gemm->batch == 1)
    return GIR_OK;
  SET(job, MatrixLayout, *out, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t, (int32_t)gemm->batch);
  SET(job, MatrixLayout, *out, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t, m->batch_step);
  return GIR_OK;
}

static gir_status set_vectors(gir_cuda_job *job, const plan *p, const gir_gemm *gemm) {
  if (gemm->bias)
    SET(job, MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, const void *, gemm->bias);
  if (gemm->scaling == GIR_UNSCALED)
    return GIR_OK;
  SET(job, MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, const void *,
      gemm->b_scales);
  SET(job, MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, const void *,
      gemm->a_scales);
  return GIR_OK;
}

/* Servers let the tensor cores keep all of a sum, unless its blocks have scales. */
static gir_status describe_scaling(const plan *p, gir_cuda_job *job, gir_gemm_scaling scaling) {
  /* Of cublasLtMatmulMatrixScale_t, which lacks these before CUDA 12.9. */
  enum { OUTER_VEC_32F = 3, VEC128_32F, BLK128X128_32F };
  bool is_by_row = scaling == GIR_SCALED_BY_ROW;
  SET(job, MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t, is_by_row);
  SET(job, MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_A_SCALE_MODE, int32_t,
      is_by_row ? OUTER_VEC_32F : BLK128X128_32F);
  SET(job, MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_B_SCALE_MODE, int32_t,
      is_by_row ? OUTER_VEC_32F : VEC128_32F);
  return GIR_OK;
}

static gir_status describe_operation(plan *p, gir_cuda_job *job, const gir_gemm *gemm) {
  bool rounds = gemm->dtype == GIR_F32 && job->allows_tf32;
  CALL(job, cublasLtMatmulDescCreate, &p->operation,
       rounds ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F);
  SET(job, MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_TRANSA, int32_t,
      gemm->b.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  SET(job, MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_TRANSB, int32_t,
      gemm->a.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  SET(job, MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t,
      gemm->bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT);
  if (gemm->scaling != GIR_UNSCALED)
    GIR_TRY(describe_scaling(p, job, gemm->scaling));
  return set_vectors(job, p, gemm); /* The heuristic looks at their alignment. */
}

/* Of every row of every matrix. It promises no more than a vector, as the tensors may move. */
static uint32_t alignment_of(const gir_gemm *gemm, const gir_matrices *m) {
  uint64_t steps =
      (uint64_t)(m->leading | m->batch_step) * (uint64_t)gir_dtype_size(dtype_of(gemm, m));
  uint64_t bits = (uintptr_t)m->data | steps | GIR_CUDA_VECTOR_BYTES;
  return (uint32_t)(bits & -bits);
}

static gir_status describe_preference(plan *p, gir_cuda_job *job, const gir_gemm *gemm) {
  const struct {
    cublasLtMatmulPreferenceAttributes_t name;
    uint32_t value;
  } limits[] = {
      {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(gemm, &gemm->b)},
      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(gemm, &gemm->a)},
      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(gemm, &gemm->c)},
      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(gemm, &gemm->c)}};
  CALL(job, cublasLtMatmulPreferenceCreate, &p->preference);
  SET(job, MatmulPreference, p->preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t,
      MAX_WORKSPACE_BYTES);
  for (size_t i = 0; i < GIR_COUNT_OF(limits); i++)
    SET(job, MatmulPreference, p->preference, limits[i].name, uint32_t, limits[i].value);
  return GIR_OK;
}

static gir_status keep_plan(gir_cuda_job *job, const gir_gemm *gemm) {
  const char *problem = load(job->gpu);
  if (problem)
    return gir_cuda_error(job, "it needs cuBLASLt: %s", problem);
  gir_cublas *cublas = job->gpu->cublas;
  if (!cublas->handle)
    CALL(job, cublasLtCreate, &cublas->handle);
  plan *p = calloc(1, sizeof *p);
  if (!p)
    return gir_out_of_memory(job->diags);
  GIR_TRY(gir_cuda_keep(job, (gir_cuda_kept){p, drop_plan}));
  GIR_TRY(describe_matrices(&p->a, job, gemm, &gemm->a));
  GIR_TRY(describe_matrices(&p->b, job, gemm, &gemm->b));
  GIR_TRY(describe_matrices(&p->c, job, gemm, &gemm->c));
  GIR_TRY(describe_operation(p, job, gemm));
  GIR_TRY(describe_preference(p, job, gemm));
  int count = 0;
  CALL(job, cublasLtMatmulAlgoGetHeuristic, cublas->handle, p->operation, p->b, p->a, p->c, p->c,
       p->preference, 1, &p->choice, &count);
  if (count == 0 || p->choice.state != CUBLAS_STATUS_SUCCESS)
    return gir_cuda_error(job, "cuBLASLt has no algorithm for these shapes");
  return GIR_OK;
}

gir_status gir_cublas_multiply(gir_cuda_job *job, const gir_gemm *gemm) {
  if (job->is_preparing)
    GIR_TRY(keep_plan(job, gemm));
  const plan *p = gir_cuda_recall(job);
  size_t workspace_bytes = p->choice.workspaceSize;
  gir_tensor workspace = {0};
  if (workspace_bytes > 0)
    GIR_TRY(gir_cuda_temporary(&workspace, job, GIR_U8, GIR_DIMS((int64_t)workspace_bytes)));
  if (job->is_preparing)
    return GIR_OK;
  float alpha = 1, beta = gemm->adds_to_c;
  GIR_TRY(set_vectors(job, p, gemm));
  CALL(job, cublasLtMatmul, job->gpu->cublas->handle, p->operation, &alpha, gemm->b.data, p->b,
       gemm->a.data, p->a, &beta, gemm->c.data, p->c, gemm->c.data, p->c, &p->choice.algo,
       workspace.data, workspace_bytes, job->gpu->stream);
  return GIR_OK;
}
