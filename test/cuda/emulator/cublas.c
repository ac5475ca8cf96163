/* cublasLtMatmul as its documentation defines it, from descriptors that the real library holds. */
#include "emulator.h"

#include <cublasLt.h>
#include <stdlib.h>

enum { WORKSPACE_BYTES = 1000, WORKSPACE_ALIGNMENT = 256, OPERANDS = 4 };

#define GET(kind, object, attribute, out)                                                          \
  REQUIRE(REAL(cublasLt##kind##GetAttribute)(object, attribute, out, sizeof *(out),                \
                                             &(size_t){0}) == CUBLAS_STATUS_SUCCESS)

/* Column-major. */
typedef struct matrix {
  char *data;
  gir_dtype dtype;
  int32_t batch;
  int64_t rows, columns, row_step, column_step, batch_step;
  const float *scales; /* NULL for none. */
  int32_t scale_mode;
} matrix;

static matrix matrix_of(const void *data, cublasLtMatrixLayout_t layout, int32_t operation) {
  matrix m = {(char *)data, .row_step = 1};
  uint32_t type;
  GET(MatrixLayout, layout, CUBLASLT_MATRIX_LAYOUT_TYPE, &type);
  GET(MatrixLayout, layout, CUBLASLT_MATRIX_LAYOUT_ROWS, &m.rows);
  GET(MatrixLayout, layout, CUBLASLT_MATRIX_LAYOUT_COLS, &m.columns);
  GET(MatrixLayout, layout, CUBLASLT_MATRIX_LAYOUT_LD, &m.column_step);
  GET(MatrixLayout, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &m.batch);
  GET(MatrixLayout, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &m.batch_step);
  REQUIRE(type == CUDA_R_32F || type == CUDA_R_16F || type == CUDA_R_16BF ||
          type == CUDA_R_8F_E4M3);
  REQUIRE(m.rows > 0 && m.columns > 0 && m.column_step >= m.rows && m.batch_step >= 0);
  REQUIRE(m.batch <= UINT16_MAX);
  m.dtype = type == CUDA_R_32F    ? GIR_F32
            : type == CUDA_R_16F  ? GIR_F16
            : type == CUDA_R_16BF ? GIR_BF16
                                  : GIR_F8E4M3;
  REQUIRE(emulator_holds(data, 1));
  if (operation == CUBLAS_OP_N)
    return m;
  return (matrix){m.data, m.dtype, m.batch, m.columns, m.rows, m.column_step, 1, m.batch_step};
}

static size_t index_of(const matrix *m, int64_t batch, int64_t row, int64_t column) {
  return (size_t)(batch * m->batch_step + row * m->row_step + column * m->column_step);
}

static double at(const matrix *m, int64_t batch, int64_t row, int64_t column) {
  return gir_load_float(m->dtype, m->data, index_of(m, batch, row, column));
}

/* `outer` is a row of A or a column of B, of which there are `count`. */
static double scale_at(const matrix *m, int64_t outer, int64_t count, int64_t inner,
                       int64_t depth) {
  enum { OUTER_VEC = 3, VEC128, BLK128X128, BLOCK = 128 };
  if (!m->scales)
    return 1;
  REQUIRE(m->scale_mode >= OUTER_VEC && m->scale_mode <= BLK128X128);
  REQUIRE(m->scale_mode == OUTER_VEC || count % 4 == 0);
  int64_t blocks = 4 * gir_ceil_div(gir_ceil_div(depth, BLOCK), 4);
  return m->scales[m->scale_mode == OUTER_VEC ? outer
                   : m->scale_mode == VEC128  ? inner / BLOCK * count + outer
                                              : outer / BLOCK * blocks + inner / BLOCK];
}

/* 8-bit floats must have the sums' axis contiguous, and all must lie on 16 bytes. */
static void add_scales(matrix m[OPERANDS], cublasLtMatmulDesc_t operation) {
  GET(MatmulDesc, operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, &m[0].scales);
  GET(MatmulDesc, operation, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, &m[1].scales);
  GET(MatmulDesc, operation, CUBLASLT_MATMUL_DESC_A_SCALE_MODE, &m[0].scale_mode);
  GET(MatmulDesc, operation, CUBLASLT_MATMUL_DESC_B_SCALE_MODE, &m[1].scale_mode);
  REQUIRE(m[0].column_step == 1 && m[1].row_step == 1);
  for (size_t i = 0; i < OPERANDS; i++) {
    int64_t leading = gir_max_i64(m[i].row_step, m[i].column_step) * gir_dtype_size(m[i].dtype);
    REQUIRE(((uintptr_t)m[i].data | (uintptr_t)m[i].scales | (uintptr_t)leading) % 16 == 0);
    REQUIRE(!m[i].scales || emulator_holds(m[i].scales, sizeof(float)));
  }
}

static cublasStatus_t create(cublasLtHandle_t *handle) {
  *handle = malloc(1);
  return *handle ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_ALLOC_FAILED;
}

static cublasStatus_t destroy(cublasLtHandle_t handle) {
  free(handle);
  return CUBLAS_STATUS_SUCCESS;
}

/* The algorithm relies on all the alignment that it was promised. */
static cublasStatus_t choose(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                             cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                             cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                             cublasLtMatmulPreference_t preference, int wanted,
                             cublasLtMatmulHeuristicResult_t results[], int *count) {
  uint64_t most_bytes;
  GET(MatmulPreference, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &most_bytes);
  REQUIRE(handle && operation && a && b && c && d && wanted > 0 && most_bytes >= WORKSPACE_BYTES);
  results[0] = (cublasLtMatmulHeuristicResult_t){.workspaceSize = WORKSPACE_BYTES};
  for (unsigned i = 0; i < OPERANDS; i++) {
    uint32_t alignment;
    GET(MatmulPreference, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i, &alignment);
    results[0].algo.data[i] = alignment;
  }
  *count = 1;
  return CUBLAS_STATUS_SUCCESS;
}

static void compute(const matrix m[OPERANDS], double alpha, double beta, const void *bias) {
  const matrix *a = &m[0], *b = &m[1], *c = &m[2], *d = &m[3];
  REQUIRE(a->rows == d->rows && a->columns == b->rows && b->columns == d->columns);
  REQUIRE(c->rows == d->rows && c->columns == d->columns);
  for (int64_t batch = 0; batch < d->batch; batch++) {
    for (int64_t element = 0; element < d->rows * d->columns; element++) {
      int64_t row = element % d->rows, column = element / d->rows;
      double sum = 0;
      for (int64_t i = 0; i < a->columns; i++)
        sum += at(a, batch, row, i) * scale_at(a, row, a->rows, i, a->columns) *
               at(b, batch, i, column) * scale_at(b, column, b->columns, i, a->columns);
      sum = alpha * sum + (beta != 0 ? beta * at(c, batch, row, column) : 0) +
            (bias ? gir_load_float(d->dtype, bias, (size_t)row) : 0);
      gir_store_float(d->dtype, d->data, index_of(d, batch, row, column), sum);
    }
  }
}

static cublasStatus_t multiply(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                               const void *alpha, const void *a, cublasLtMatrixLayout_t a_layout,
                               const void *b, cublasLtMatrixLayout_t b_layout, const void *beta,
                               const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                               cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t *algo,
                               void *workspace, size_t workspace_bytes, cudaStream_t stream) {
  int32_t transposes_a, transposes_b, scale_type, compute_type;
  uint32_t epilogue;
  const void *bias;
  GET(MatmulDesc, operation, CUBLASLT_MATMUL_DESC_TRANSA, &transposes_a);
  GET(MatmulDesc, operation, CUBLASLT_MATMUL_DESC_TRANSB, &transposes_b);
  GET(MatmulDesc, operation, CUBLASLT_MATMUL_DESC_SCALE_TYPE, &scale_type);
  GET(MatmulDesc, operation, CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, &compute_type);
  GET(MatmulDesc, operation, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue);
  GET(MatmulDesc, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias);
  REQUIRE(handle && emulator_is_stream(stream) && scale_type == CUDA_R_32F);
  REQUIRE(epilogue == (bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT));
  REQUIRE(workspace_bytes >= WORKSPACE_BYTES && emulator_holds(workspace, workspace_bytes));
  REQUIRE((uintptr_t)workspace % WORKSPACE_ALIGNMENT == 0);
  memset(workspace, 0xff, workspace_bytes);

  matrix m[OPERANDS] = {matrix_of(a, a_layout, transposes_a), matrix_of(b, b_layout, transposes_b),
                        matrix_of(c, c_layout, CUBLAS_OP_N), matrix_of(d, d_layout, CUBLAS_OP_N)};
  bool is_fp8 = m[0].dtype == GIR_F8E4M3;
  if (is_fp8)
    add_scales(m, operation);
  for (size_t i = 0; i < OPERANDS; i++) {
    REQUIRE(m[i].batch == m[0].batch && m[i].dtype == m[is_fp8 && i >= 2 ? 2 : 0].dtype);
    REQUIRE((uintptr_t)m[i].data % algo->data[i] == 0);
  }
  if (!emulator.is_dry)
    compute(m, *(const float *)alpha, *(const float *)beta, bias);
  emulator.cublas_calls++;
  emulator.tf32_calls += compute_type == CUBLAS_COMPUTE_32F_FAST_TF32;
  return CUBLAS_STATUS_SUCCESS;
}

const emulator_stand_in emulator_cublas[] = {STAND_IN(cublasLtCreate, create),
                                             STAND_IN(cublasLtDestroy, destroy),
                                             STAND_IN(cublasLtMatmulAlgoGetHeuristic, choose),
                                             STAND_IN(cublasLtMatmul, multiply),
                                             {0}};
