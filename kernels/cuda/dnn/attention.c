/* Attention in cuDNN, which recognises it in a graph of smaller operations and then runs one fused
 * kernel. It goes by their exact order and types, which are those that NVIDIA's own frontend
 * library uses, down to a multiplication by one. */
#include "kernels/cuda/dnn/graph.h"
#include "kernels/cuda/elementwise.h"

#include <math.h>

enum { BATCH, HEADS, SEQ, DIM, RANK };
enum {
  /* Earlier versions want the lowest float for -inf, or have wrong gradients. */
  OLDEST_VERSION = 91002,
  /* Up to this version, the gradient is right only for whole tiles of keys. */
  LAST_TILED_VERSION = 91500,
  FIRST_VERSION_WITH_SINKS = 91300,
  KEY_TILE = 128,
  PER_VECTOR = GIR_CUDA_VECTOR_BYTES / 2
};

/* K and V are transposed wherever the first product that reads them needs it. */
enum { Q, K, V, Y, DY, DQ, DK, DV, MASK, LOG_SUM, DQ_SUM, DK_BY_HEAD, DV_BY_HEAD, ROW_DOT };
enum { SINKS = ROW_DOT + 1, SCALE, ONE, FUTURE, PAST, WINDOW, CAP, CAP_INVERSE, ARGUMENT_COUNT };

typedef struct variant {
  bool has_mask, is_causal, has_window, is_capped, has_sinks, has_log_sum, shares_heads;
} variant;

typedef struct fused {
  const gir_attention *op;
  variant variant;
  gir_tensor arguments[ARGUMENT_COUNT];
} fused;

typedef gir_dnn_value value;
#define NO_VALUE ((value){0})

static gir_tensor transposed(gir_tensor t) { return gir_tensor_move_axis(&t, SEQ, DIM); }

/* With the batch, heads and rows of another. */
static gir_tensor shape_like(const gir_tensor *other, gir_dtype dtype, int64_t columns) {
  const int64_t *dims = other->dims;
  return gir_tensor_dense(NULL, dtype, GIR_DIMS(dims[BATCH], dims[HEADS], dims[SEQ], columns));
}

static value like(gir_dnn_graph *g, value x, gir_dtype dtype) {
  return gir_dnn_virtual(g, shape_like(&x.shape, dtype, x.shape.dims[DIM]));
}

static value per_row(gir_dnn_graph *g, value x) {
  return gir_dnn_virtual(g, shape_like(&x.shape, GIR_F32, 1));
}

typedef struct pointwise {
  cudnnPointwiseMode_t mode;
  value x, other, condition;
  int64_t axis;
} pointwise;

static gir_dnn_object describe_function(gir_dnn_graph *g, pointwise p, gir_dtype result) {
  cudnnDataType_t precision = result == GIR_BOOL ? CUDNN_DATA_BOOLEAN : CUDNN_DATA_FLOAT;
  return gir_dnn_describe(
      g, CUDNN_BACKEND_POINTWISE_DESCRIPTOR,
      GIR_DNN_SETTINGS(GIR_DNN_ONE(POINTWISE_MODE, POINTWISE_MODE, cudnnPointwiseMode_t, p.mode),
                       GIR_DNN_ONE(POINTWISE_MATH_PREC, DATA_TYPE, cudnnDataType_t, precision),
                       {CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64,
                        p.mode == CUDNN_POINTWISE_GEN_INDEX, &p.axis}));
}

/* Each of these gives the result that it was handed. */
static value apply_into(gir_dnn_graph *g, value result, pointwise p) {
  gir_dnn_object function = describe_function(g, p, result.shape.dtype);
  gir_dnn_operation(
      g, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
      GIR_DNN_SETTINGS(GIR_DNN_LINK(OPERATION_POINTWISE_PW_DESCRIPTOR, function),
                       GIR_DNN_LINK(OPERATION_POINTWISE_XDESC, p.x.descriptor),
                       GIR_DNN_LINK(OPERATION_POINTWISE_YDESC, result.descriptor),
                       {CUDNN_ATTR_OPERATION_POINTWISE_BDESC, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                        p.other.descriptor != NULL, &p.other.descriptor},
                       {CUDNN_ATTR_OPERATION_POINTWISE_TDESC, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                        p.condition.descriptor != NULL, &p.condition.descriptor}));
  return result;
}

static value reduce_into(gir_dnn_graph *g, value result, cudnnReduceTensorOp_t how, value x) {
  gir_dnn_object reduction = gir_dnn_describe(
      g, CUDNN_BACKEND_REDUCTION_DESCRIPTOR,
      GIR_DNN_SETTINGS(
          GIR_DNN_ONE(REDUCTION_COMP_TYPE, DATA_TYPE, cudnnDataType_t, CUDNN_DATA_FLOAT),
          GIR_DNN_ONE(REDUCTION_OPERATOR, REDUCTION_OPERATOR_TYPE, cudnnReduceTensorOp_t, how)));
  gir_dnn_operation(g, CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR,
                    GIR_DNN_SETTINGS(GIR_DNN_LINK(OPERATION_REDUCTION_DESC, reduction),
                                     GIR_DNN_LINK(OPERATION_REDUCTION_XDESC, x.descriptor),
                                     GIR_DNN_LINK(OPERATION_REDUCTION_YDESC, result.descriptor)));
  return result;
}

static value multiply_into(gir_dnn_graph *g, value result, value a, value b) {
  gir_dnn_object product =
      gir_dnn_describe(g, CUDNN_BACKEND_MATMUL_DESCRIPTOR,
                       GIR_DNN_SETTINGS(GIR_DNN_ONE(MATMUL_COMP_TYPE, DATA_TYPE, cudnnDataType_t,
                                                    CUDNN_DATA_FLOAT)));
  gir_dnn_operation(g, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
                    GIR_DNN_SETTINGS(GIR_DNN_LINK(OPERATION_MATMUL_ADESC, a.descriptor),
                                     GIR_DNN_LINK(OPERATION_MATMUL_BDESC, b.descriptor),
                                     GIR_DNN_LINK(OPERATION_MATMUL_CDESC, result.descriptor),
                                     GIR_DNN_LINK(OPERATION_MATMUL_DESC, product)));
  return result;
}

static value apply(gir_dnn_graph *g, cudnnPointwiseMode_t mode, value x, value other) {
  return apply_into(g, like(g, x, GIR_F32), (pointwise){mode, x, other});
}

static value multiply(gir_dnn_graph *g, value a, value b) {
  return multiply_into(g, gir_dnn_virtual(g, shape_like(&a.shape, GIR_F32, b.shape.dims[DIM])), a,
                       b);
}

/* A reshape sees the same memory through other strides. */
static value transpose(gir_dnn_graph *g, value x, gir_dtype dtype) {
  x.shape.dtype = dtype;
  value result = gir_dnn_virtual(g, transposed(x.shape));
  gir_dnn_operation(g, CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR,
                    GIR_DNN_SETTINGS(GIR_DNN_LINK(OPERATION_RESHAPE_XDESC, x.descriptor),
                                     GIR_DNN_LINK(OPERATION_RESHAPE_YDESC, result.descriptor)));
  return result;
}

/* dy times the slope of tanh at x. */
static value through_tanh(gir_dnn_graph *g, value dy, value x) {
  value dx = like(g, dy, GIR_F32);
  gir_dnn_object function = describe_function(g, (pointwise){CUDNN_POINTWISE_TANH_BWD}, GIR_F32);
  gir_dnn_operation(g, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
                    GIR_DNN_SETTINGS(GIR_DNN_LINK(OPERATION_POINTWISE_PW_DESCRIPTOR, function),
                                     GIR_DNN_LINK(OPERATION_POINTWISE_XDESC, x.descriptor),
                                     GIR_DNN_LINK(OPERATION_POINTWISE_DYDESC, dy.descriptor),
                                     GIR_DNN_LINK(OPERATION_POINTWISE_DXDESC, dx.descriptor)));
  return dx;
}

static value index_along(gir_dnn_graph *g, value x, int64_t axis, gir_dtype dtype) {
  return apply_into(g, like(g, x, dtype), (pointwise){CUDNN_POINTWISE_GEN_INDEX, x, .axis = axis});
}

/* Under a soft cap, `angles` gets what its tanh is taken of. */
static value score(value *angles, gir_dnn_graph *g, const variant *kind, value q, value k,
                   value scale) {
  value s = apply(g, CUDNN_POINTWISE_MUL, multiply(g, q, k), scale);
  if (kind->is_capped) {
    *angles = apply(g, CUDNN_POINTWISE_MUL, s, gir_dnn_argument(g, CAP_INVERSE));
    s = apply(g, CUDNN_POINTWISE_TANH_FWD, *angles, NO_VALUE);
    s = apply(g, CUDNN_POINTWISE_MUL, s, gir_dnn_argument(g, CAP));
  }
  if (kind->has_mask)
    s = apply(g, CUDNN_POINTWISE_ADD, s, gir_dnn_argument(g, MASK));
  return s;
}

static value keep_where(gir_dnn_graph *g, value s, pointwise test, size_t otherwise) {
  value seen = apply_into(g, like(g, s, GIR_BOOL), test), hidden = gir_dnn_argument(g, otherwise);
  return apply_into(g, like(g, s, GIR_F32),
                    (pointwise){CUDNN_POINTWISE_BINARY_SELECT, s, hidden, seen});
}

/* cuDNN takes these two tests for the edges of a band, and skips the tiles outside it. */
static value keep_band(gir_dnn_graph *g, const variant *kind, value s) {
  if (kind->is_causal) {
    value query = index_along(g, s, SEQ, GIR_I32), key = index_along(g, s, DIM, GIR_I32);
    s = keep_where(g, s, (pointwise){CUDNN_POINTWISE_CMP_GE, query, key}, FUTURE);
  }
  if (kind->has_window) {
    value query = index_along(g, s, SEQ, GIR_F32), key = index_along(g, s, DIM, GIR_F32);
    value end = apply(g, CUDNN_POINTWISE_ADD, key, gir_dnn_argument(g, WINDOW));
    s = keep_where(g, s, (pointwise){CUDNN_POINTWISE_CMP_GT, end, query}, PAST);
  }
  return s;
}

static value exp_less(gir_dnn_graph *g, value x, value most) {
  const gir_tensor *larger = x.shape.dims[DIM] > 1 ? &x.shape : &most.shape;
  value difference = gir_dnn_virtual(g, shape_like(larger, GIR_F32, larger->dims[DIM]));
  apply_into(g, difference, (pointwise){CUDNN_POINTWISE_SUB, x, most});
  return apply(g, CUDNN_POINTWISE_EXP, difference, NO_VALUE);
}

static void describe_forward(gir_dnn_graph *g, const void *state) {
  const variant *kind = state;
  value q = gir_dnn_argument(g, Q), k = gir_dnn_argument(g, K), v = gir_dnn_argument(g, V), angles;
  value s = keep_band(g, kind, score(&angles, g, kind, q, k, gir_dnn_argument(g, SCALE)));
  value sinks = kind->has_sinks ? gir_dnn_argument(g, SINKS) : NO_VALUE;
  value most = reduce_into(g, per_row(g, s), CUDNN_REDUCE_TENSOR_MAX, s);
  if (kind->has_sinks)
    most = apply(g, CUDNN_POINTWISE_MAX, most, sinks);
  value powers = exp_less(g, s, most);
  value sunk = kind->has_sinks ? exp_less(g, sinks, most) : NO_VALUE;
  value sum = reduce_into(g, per_row(g, s), CUDNN_REDUCE_TENSOR_ADD, powers);
  if (kind->has_sinks)
    sum = apply(g, CUDNN_POINTWISE_ADD, sum, sunk);
  value logarithm = apply(g, CUDNN_POINTWISE_LOG, sum, NO_VALUE);
  apply_into(g, kind->has_log_sum ? gir_dnn_argument(g, LOG_SUM) : per_row(g, s),
             (pointwise){CUDNN_POINTWISE_ADD, most, logarithm});
  value weights =
      apply_into(g, like(g, s, q.shape.dtype), (pointwise){CUDNN_POINTWISE_DIV, powers, sum});
  multiply_into(g, gir_dnn_argument(g, Y), weights, v);
}

/* The gradient of k or v. Heads that share them are computed apart, and then summed. */
static void multiply_by_key(gir_dnn_graph *g, const variant *kind, size_t result, size_t by_head,
                            value scores, value rows) {
  value left = transpose(g, scores, rows.shape.dtype), sum = gir_dnn_argument(g, result);
  if (!kind->shares_heads)
    multiply_into(g, sum, left, rows);
  else
    reduce_into(g, sum, CUDNN_REDUCE_TENSOR_ADD,
                multiply_into(g, gir_dnn_argument(g, by_head), left, rows));
}

static void describe_backward(gir_dnn_graph *g, const void *state) {
  const variant *kind = state;
  value q = gir_dnn_argument(g, Q), k = gir_dnn_argument(g, K), v = gir_dnn_argument(g, V);
  value dy = gir_dnn_argument(g, DY), scale = gir_dnn_argument(g, SCALE);
  value terms = apply(g, CUDNN_POINTWISE_MUL, dy, gir_dnn_argument(g, Y));
  value dot = reduce_into(g, per_row(g, terms), CUDNN_REDUCE_TENSOR_ADD, terms);
  value one = gir_dnn_argument(g, ONE);
  dot = apply_into(g, gir_dnn_argument(g, ROW_DOT), (pointwise){CUDNN_POINTWISE_MUL, dot, one});

  value angles, s = score(&angles, g, kind, q, k, scale);
  s = keep_band(g, kind, apply(g, CUDNN_POINTWISE_SUB, s, gir_dnn_argument(g, LOG_SUM)));
  value weights = apply(g, CUDNN_POINTWISE_EXP, s, NO_VALUE);
  multiply_by_key(g, kind, DV, DV_BY_HEAD, weights, dy);

  value d = apply(g, CUDNN_POINTWISE_SUB, multiply(g, dy, v), dot);
  d = apply(g, CUDNN_POINTWISE_MUL, d, weights);
  d = apply(g, CUDNN_POINTWISE_MUL, kind->is_capped ? through_tanh(g, d, angles) : d, scale);
  multiply_by_key(g, kind, DK, DK_BY_HEAD, d, q);
  value keys = transpose(g, k, k.shape.dtype);
  value sum = multiply_into(g, gir_dnn_argument(g, DQ_SUM), d, keys);
  apply_into(g, gir_dnn_argument(g, DQ), (pointwise){CUDNN_POINTWISE_IDENTITY, sum});
}

/* Only Hopper has gradients for all heads over 128, and Blackwell for those of latent attention.
 * Only those two have the slope of a soft cap. */
static bool has_gradient(const gir_attention *a, int architecture) {
  int64_t depth = a->q->dims[DIM], width = a->v->dims[DIM], widest = gir_max_i64(depth, width);
  if (architecture == GIR_CUDA_HOPPER)
    return widest <= 256;
  if (architecture / 10 == 10)
    return widest <= 128 || (depth == 192 && width == 128);
  return widest <= 128 && a->softcap == 0;
}

/* What cuDNN has fused kernels for. */
static bool is_offered(const gir_attention *a, int architecture) {
  int64_t depth = a->q->dims[DIM], width = a->v->dims[DIM];
  int64_t queries = a->q->dims[SEQ], keys = a->k->dims[SEQ];
  return a->q->dtype != GIR_F32 && !a->dscores && gir_tensor_elements(a->q) > 0 &&
         gir_tensor_elements(a->v) > 0 && keys > 1 && (!a->window || queries <= keys) &&
         (!a->mask || keys % PER_VECTOR == 0) && (depth | width) % PER_VECTOR == 0 &&
         (!a->dy || (queries > 1 && has_gradient(a, architecture)));
}

/* Heads and positions may lie in any order, as long as every row starts on a vector. */
static bool suits(const gir_tensor *t) {
  bool fits = t->steps[DIM] == 1 && gir_cuda_is_aligned(t->data);
  for (size_t axis = 0; axis < DIM; axis++)
    fits &= t->steps[axis] > 0 && t->steps[axis] % PER_VECTOR == 0 && t->steps[axis] <= INT32_MAX;
  return fits;
}

static gir_status stage_operand(gir_tensor *out, gir_cuda_job *job, const gir_tensor *t) {
  *out = *t;
  return suits(t) ? GIR_OK : gir_cuda_stage(out, job, t, t->dtype);
}

static gir_status stage_result(gir_tensor *out, gir_cuda_job *job, const gir_tensor *t) {
  *out = *t;
  return suits(t) ? GIR_OK : gir_cuda_stand_in(out, job, t, t->dtype);
}

static gir_status deliver(gir_cuda_job *job, const gir_tensor *result, const gir_tensor *stand_in) {
  return suits(result) ? GIR_OK : gir_cuda_deliver(job, result, stand_in);
}

/* It is added to the scores, and may be shared among samples or heads. */
static gir_status stage_mask(gir_tensor *out, gir_cuda_job *job, const gir_attention *a) {
  const int64_t *q = a->q->dims;
  gir_tensor mask =
      gir_tensor_broadcast(a->mask, GIR_DIMS(q[BATCH], q[HEADS], q[SEQ], a->k->dims[SEQ]));
  for (size_t axis = BATCH; axis <= HEADS; axis++)
    mask.dims[axis] = mask.steps[axis] ? mask.dims[axis] : 1;
  if (mask.dtype != GIR_BOOL)
    return gir_cuda_stage(out, job, &mask, mask.dtype);
  GIR_TRY(gir_cuda_temporary(out, job, a->q->dtype, gir_tensor_dims(&mask)));
  return gir_cuda_compute(job, GIR_TENSORS(*out), GIR_TENSORS(mask),
                          (gir_cuda_formula){{"x0 ? 0 : -INFINITE"}});
}

static gir_status take_rows(gir_tensor *out, gir_cuda_job *job, const gir_tensor *q,
                            int64_t columns) {
  gir_tensor shape = shape_like(q, GIR_F32, columns);
  return gir_cuda_temporary(out, job, GIR_F32, gir_tensor_dims(&shape));
}

static gir_tensor as_column(const gir_tensor *log_sum) {
  gir_tensor column = *log_sum;
  column.dims[column.rank] = column.steps[column.rank] = 1;
  column.rank++;
  return column;
}

static gir_status run(bool *is_done, gir_cuda_job *job, const fused *f,
                      void (*describe)(gir_dnn_graph *, const void *)) {
  gir_dnn_request request = {
      {f->arguments, ARGUMENT_COUNT}, describe, &f->variant, sizeof f->variant};
  return gir_dnn_run(is_done, job, request);
}

/* cuDNN promises nothing for a row that a mask hides whole, but its log-sum-exp gives it away. */
static gir_status attend(bool *is_done, gir_cuda_job *job, fused *f) {
  const gir_attention *a = f->op;
  gir_tensor *t = f->arguments;
  GIR_TRY(stage_result(&t[Y], job, a->y));
  GIR_TRY(take_rows(&t[LOG_SUM], job, a->q, 1));
  if (a->sinks) {
    GIR_TRY(gir_cuda_stage(&t[SINKS], job, a->sinks, GIR_F32));
    t[SINKS] = gir_tensor_dense(t[SINKS].data, GIR_F32, GIR_DIMS(1, a->q->dims[HEADS], 1, 1));
  }
  GIR_TRY(run(is_done, job, f, describe_forward));
  if (!*is_done)
    return GIR_OK;
  if (a->log_sum)
    GIR_TRY(gir_cuda_compute(job, GIR_TENSORS(as_column(a->log_sum)), GIR_TENSORS(t[LOG_SUM]),
                             (gir_cuda_formula){{"integer && x0 != x0 ? a : x0"},
                                                .integer = a->mask != NULL,
                                                .a = -INFINITY}));
  if (!a->mask)
    return deliver(job, a->y, &t[Y]);
  return gir_cuda_compute(job, GIR_TENSORS(*a->y), GIR_TENSORS(t[Y], t[LOG_SUM]),
                          (gir_cuda_formula){{"x1 > -INFINITE ? x0 : 0"}});
}

static gir_status stage_gradients(gir_cuda_job *job, fused *f) {
  const gir_attention *a = f->op;
  gir_tensor *t = f->arguments;
  GIR_TRY(stage_result(&t[DQ], job, a->dq));
  GIR_TRY(stage_result(&t[DK], job, a->dk));
  GIR_TRY(stage_result(&t[DV], job, a->dv));
  GIR_TRY(take_rows(&t[ROW_DOT], job, a->q, 1));
  GIR_TRY(take_rows(&t[DQ_SUM], job, a->q, a->q->dims[DIM]));
  for (size_t i = 0; f->variant.shares_heads && i < 2; i++) {
    gir_tensor shape = t[DK + i];
    shape.dims[HEADS] = a->q->dims[HEADS];
    GIR_TRY(gir_cuda_temporary(&t[DK_BY_HEAD + i], job, shape.dtype, gir_tensor_dims(&shape)));
  }
  return gir_cuda_fill(job, &t[DQ_SUM], 0); /* The kernel adds to it. */
}

/* A hidden row's log-sum-exp is taken as 0, so that its weights are 0 rather than NaN. */
static gir_status differentiate(bool *is_done, gir_cuda_job *job, fused *f) {
  const gir_attention *a = f->op;
  gir_tensor *t = f->arguments;
  t[V] = transposed(t[V]);
  GIR_TRY(stage_operand(&t[Y], job, a->y));
  GIR_TRY(stage_operand(&t[DY], job, a->dy));
  GIR_TRY(take_rows(&t[LOG_SUM], job, a->q, 1));
  GIR_TRY(gir_cuda_compute(job, GIR_TENSORS(t[LOG_SUM]), GIR_TENSORS(as_column(a->log_sum)),
                           (gir_cuda_formula){{"x0 == -INFINITE ? 0 : x0"}}));
  GIR_TRY(stage_gradients(job, f));
  GIR_TRY(run(is_done, job, f, describe_backward));
  if (!*is_done)
    return GIR_OK;
  GIR_TRY(deliver(job, a->dq, &t[DQ]));
  GIR_TRY(deliver(job, a->dk, &t[DK]));
  return deliver(job, a->dv, &t[DV]);
}

gir_status gir_dnn_attend(bool *is_done, gir_cuda_job *job, const gir_attention *attention) {
  *is_done = false;
  if (!is_offered(attention, job->gpu->architecture))
    return GIR_OK;
  size_t version = gir_dnn_version(job->gpu);
  if (version < OLDEST_VERSION) {
    gir_cuda_lacks_dnn(job, "version 9.10.2 or later was not found");
    return GIR_OK;
  }
  if (attention->dy && version <= LAST_TILED_VERSION && attention->k->dims[SEQ] % KEY_TILE != 0)
    return GIR_OK;
  if (attention->sinks && version < FIRST_VERSION_WITH_SINKS)
    return GIR_OK;
  float cap = attention->softcap;
  const float scalars[] = {
      attention->scale,     1, -INFINITY, -INFINITY, (float)attention->window, cap,
      cap > 0 ? 1 / cap : 0};
  fused f = {attention,
             {.has_mask = attention->mask != NULL,
              .is_causal = attention->is_causal,
              .has_window = attention->window > 0,
              .is_capped = cap > 0,
              .has_sinks = attention->sinks != NULL,
              .has_log_sum = attention->log_sum || attention->mask,
              .shares_heads = attention->k->dims[HEADS] != attention->q->dims[HEADS]}};
  for (size_t i = 0; i < GIR_COUNT_OF(scalars); i++)
    f.arguments[SCALE + i] = gir_tensor_dense(&scalars[i], GIR_F32, (gir_dims){0});
  size_t used = job->used;
  GIR_TRY(stage_operand(&f.arguments[Q], job, attention->q));
  GIR_TRY(stage_operand(&f.arguments[K], job, attention->k));
  GIR_TRY(stage_operand(&f.arguments[V], job, attention->v));
  f.arguments[K] = transposed(f.arguments[K]);
  if (attention->mask)
    GIR_TRY(stage_mask(&f.arguments[MASK], job, attention));
  GIR_TRY(attention->dy ? differentiate(is_done, job, &f) : attend(is_done, job, &f));
  job->used = used;
  return GIR_OK;
}
