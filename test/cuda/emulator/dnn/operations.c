/* What cuDNN's operations compute, an element at a time. */
#include "descriptor.h"
#include "exec/tensor.h"

#include <math.h>

typedef struct execution {
  const descriptor *pack;
  gir_arena arena;
} execution;

typedef struct point {
  int64_t at[CUDNN_DIM_MAX];
} point;

static char *address_in_pack(const execution *e, const descriptor *d) {
  attribute ids = descriptor_find(e->pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  int64_t i = 0;
  while (((int64_t *)ids.values)[i] != *VALUES(int64_t, d, TENSOR_UNIQUE_ID))
    REQUIRE(++i < ids.count);
  char *address = VALUES(char *, e->pack, VARIANT_PACK_DATA_POINTERS)[i];
  bool is_by_value = *VALUES(bool, d, TENSOR_IS_BY_VALUE);
  REQUIRE(emulator_holds(address, 1) == !is_by_value);
  REQUIRE(is_by_value ||
          (int64_t)(uintptr_t)address % *VALUES(int64_t, d, TENSOR_BYTE_ALIGNMENT) == 0);
  return address;
}

static size_t span_of(const gir_tensor *t) {
  int64_t last = 0;
  for (size_t a = 0; a < t->rank; a++)
    last += (t->dims[a] - 1) * t->steps[a];
  return (size_t)last + 1;
}

/* A virtual tensor gets memory when it is the result. */
static gir_tensor tensor_of(execution *e, descriptor *d, bool is_result) {
  static const gir_dtype dtypes[] = {[CUDNN_DATA_FLOAT] = GIR_F32,
                                     [CUDNN_DATA_HALF] = GIR_F16,
                                     [CUDNN_DATA_BFLOAT16] = GIR_BF16,
                                     [CUDNN_DATA_INT32] = GIR_I32,
                                     [CUDNN_DATA_BOOLEAN] = GIR_BOOL};
  gir_tensor t = {.dtype = dtypes[*VALUES(cudnnDataType_t, d, TENSOR_DATA_TYPE)],
                  .rank = (size_t)descriptor_find(d, CUDNN_ATTR_TENSOR_DIMENSIONS).count};
  memcpy(t.dims, VALUES(int64_t, d, TENSOR_DIMENSIONS), t.rank * sizeof *t.dims);
  memcpy(t.steps, VALUES(int64_t, d, TENSOR_STRIDES), t.rank * sizeof *t.steps);
  if (!*VALUES(bool, d, TENSOR_IS_VIRTUAL))
    d->data = address_in_pack(e, d);
  else if (is_result)
    d->data = gir_arena_alloc(&e->arena, span_of(&t), (size_t)gir_dtype_size(t.dtype));
  t.data = d->data;
  REQUIRE(t.data);
  return t;
}

#define OPERAND(name) tensor_of(e, LINKED(op, OPERATION_##name), false)
#define RESULT(name) tensor_of(e, LINKED(op, OPERATION_##name), true)

static point point_at(const gir_tensor *t, int64_t position) {
  point p = {{0}};
  for (size_t a = t->rank; a-- > 0; position /= t->dims[a])
    p.at[a] = position % t->dims[a];
  return p;
}

static size_t offset_of(const gir_tensor *t, point p) {
  int64_t offset = 0;
  for (size_t a = 0; a < t->rank; a++)
    offset += p.at[a] * t->steps[a];
  return (size_t)offset;
}

/* From a larger tensor to one whose elements are shared: along a whole axis, or among heads. */
static point shrink(point p, const gir_tensor *from, const gir_tensor *to, size_t axes) {
  for (size_t a = 0; a < axes; a++) {
    REQUIRE(from->dims[a] % to->dims[a] == 0);
    p.at[a] /= from->dims[a] / to->dims[a];
  }
  return p;
}

static double get(const gir_tensor *t, point p) {
  return gir_load_float(t->dtype, t->data, offset_of(t, p));
}

static void put(const gir_tensor *t, point p, double value) {
  gir_store_float(t->dtype, t->data, offset_of(t, p), value);
}

static double pointwise_value(cudnnPointwiseMode_t mode, double x, double b, double condition) {
  const double values[] = {x + b,
                           x - b,
                           x * b,
                           x / b,
                           exp(x),
                           log(x),
                           x,
                           x >= b,
                           condition != 0 ? x : b,
                           x > b,
                           fmax(x, b),
                           tanh(x),
                           b * (1 - tanh(x) * tanh(x))};
  static const cudnnPointwiseMode_t modes[] = {
      CUDNN_POINTWISE_ADD,      CUDNN_POINTWISE_SUB,    CUDNN_POINTWISE_MUL,
      CUDNN_POINTWISE_DIV,      CUDNN_POINTWISE_EXP,    CUDNN_POINTWISE_LOG,
      CUDNN_POINTWISE_IDENTITY, CUDNN_POINTWISE_CMP_GE, CUDNN_POINTWISE_BINARY_SELECT,
      CUDNN_POINTWISE_CMP_GT,   CUDNN_POINTWISE_MAX,    CUDNN_POINTWISE_TANH_FWD,
      CUDNN_POINTWISE_TANH_BWD};
  size_t i = 0;
  while (modes[i] != mode)
    REQUIRE(++i < GIR_COUNT_OF(modes));
  return values[i];
}

static void pointwise(execution *e, const descriptor *op) {
  const descriptor *function = LINKED(op, OPERATION_POINTWISE_PW_DESCRIPTOR);
  cudnnPointwiseMode_t mode = *VALUES(cudnnPointwiseMode_t, function, POINTWISE_MODE);
  bool is_backward = mode == CUDNN_POINTWISE_TANH_BWD;
  gir_tensor x = OPERAND(POINTWISE_XDESC), b = is_backward ? OPERAND(POINTWISE_DYDESC) : x, t = x;
  gir_tensor y = is_backward ? RESULT(POINTWISE_DXDESC) : RESULT(POINTWISE_YDESC);
  if (descriptor_find(op, CUDNN_ATTR_OPERATION_POINTWISE_BDESC).values)
    b = OPERAND(POINTWISE_BDESC);
  if (mode == CUDNN_POINTWISE_BINARY_SELECT)
    t = OPERAND(POINTWISE_TDESC);
  for (int64_t i = 0; i < gir_tensor_elements(&y); i++) {
    point p = point_at(&y, i);
    put(&y, p,
        mode == CUDNN_POINTWISE_GEN_INDEX
            ? (double)p.at[*VALUES(int64_t, function, POINTWISE_AXIS)]
            : pointwise_value(mode, get(&x, shrink(p, &y, &x, y.rank)),
                              get(&b, shrink(p, &y, &b, y.rank)),
                              get(&t, shrink(p, &y, &t, y.rank))));
  }
}

/* A tensor of doubles, to sum into. */
static gir_tensor totals_for(execution *e, const gir_tensor *t, double start) {
  double *totals = GIR_ARENA_NEW(&e->arena, double, (size_t)gir_tensor_elements(t));
  REQUIRE(totals);
  for (int64_t i = 0; i < gir_tensor_elements(t); i++)
    totals[i] = start;
  return gir_tensor_dense(totals, GIR_F64, gir_tensor_dims(t));
}

static void put_all(const gir_tensor *to, const gir_tensor *from) {
  for (int64_t i = 0; i < gir_tensor_elements(to); i++)
    put(to, point_at(to, i), get(from, point_at(to, i)));
}

static void reduce(execution *e, const descriptor *op) {
  cudnnReduceTensorOp_t how =
      *VALUES(cudnnReduceTensorOp_t, LINKED(op, OPERATION_REDUCTION_DESC), REDUCTION_OPERATOR);
  bool adds = how == CUDNN_REDUCE_TENSOR_ADD;
  REQUIRE(adds || how == CUDNN_REDUCE_TENSOR_MAX);
  gir_tensor x = OPERAND(REDUCTION_XDESC), y = RESULT(REDUCTION_YDESC);
  gir_tensor totals = totals_for(e, &y, adds ? 0 : -INFINITY);
  for (int64_t i = 0; i < gir_tensor_elements(&x); i++) {
    point from = point_at(&x, i), to = shrink(from, &x, &y, x.rank);
    put(&totals, to,
        adds ? get(&totals, to) + get(&x, from) : fmax(get(&totals, to), get(&x, from)));
  }
  put_all(&y, &totals);
}

static void matmul(execution *e, const descriptor *op) {
  gir_tensor a = OPERAND(MATMUL_ADESC), b = OPERAND(MATMUL_BDESC), c = RESULT(MATMUL_CDESC);
  size_t row = c.rank - 2, column = c.rank - 1;
  REQUIRE(a.dims[row] == c.dims[row] && a.dims[column] == b.dims[row] &&
          b.dims[column] == c.dims[column]);
  for (int64_t i = 0; i < gir_tensor_elements(&c); i++) {
    point p = point_at(&c, i), left = shrink(p, &c, &a, row), right = shrink(p, &c, &b, row);
    double sum = 0;
    for (int64_t k = 0; k < b.dims[row]; k++) {
      left.at[column] = right.at[row] = k;
      sum += get(&a, left) * get(&b, right);
    }
    put(&c, p, sum);
  }
}

static void reshape(execution *e, const descriptor *op) {
  gir_tensor x = OPERAND(RESHAPE_XDESC), y = RESULT(RESHAPE_YDESC), same_memory = y;
  REQUIRE(span_of(&x) == span_of(&y));
  same_memory.data = x.data;
  same_memory.dtype = x.dtype;
  put_all(&y, &same_memory);
}

enum { X, W, Y };

/* Every product of a weight with an element of x adds to one of y. The gradients sum the same
 * triples the other two ways. */
static void convolve(execution *e, const descriptor *window, gir_tensor t[3], size_t result) {
  const int64_t *pads = VALUES(int64_t, window, CONVOLUTION_PRE_PADDINGS);
  const int64_t *strides = VALUES(int64_t, window, CONVOLUTION_FILTER_STRIDES);
  const int64_t *dilations = VALUES(int64_t, window, CONVOLUTION_DILATIONS);
  REQUIRE(*VALUES(int, window, CONVOLUTION_CONV_MODE) == CUDNN_CROSS_CORRELATION);
  int64_t groups = t[X].dims[1] / t[W].dims[1], filters = t[W].dims[0] / groups;
  int64_t per_filter = gir_tensor_extent(&t[W], 1, t[W].rank);
  gir_tensor totals = totals_for(e, &t[result], 0);
  for (int64_t i = 0; i < gir_tensor_elements(&t[Y]) * per_filter; i++) {
    point p[3] = {[Y] = point_at(&t[Y], i / per_filter)};
    p[W] = point_at(&t[W], p[Y].at[1] * per_filter + i % per_filter);
    p[X] = (point){{p[Y].at[0], p[Y].at[1] / filters * t[W].dims[1] + p[W].at[1]}};
    bool is_inside = true;
    for (size_t a = 2; a < t[X].rank; a++) {
      p[X].at[a] = p[Y].at[a] * strides[a - 2] + p[W].at[a] * dilations[a - 2] - pads[a - 2];
      is_inside &= p[X].at[a] >= 0 && p[X].at[a] < t[X].dims[a];
    }
    size_t one = (result + 1) % 3, other = (result + 2) % 3;
    if (is_inside)
      put(&totals, p[result],
          get(&totals, p[result]) + get(&t[one], p[one]) * get(&t[other], p[other]));
  }
  put_all(&t[result], &totals);
}

#define CONVOLVE(kind, x, w, y, result)                                                            \
  REQUIRE(*VALUES(float, op, OPERATION_CONVOLUTION_##kind##_ALPHA) == 1 &&                         \
          *VALUES(float, op, OPERATION_CONVOLUTION_##kind##_BETA) == 0),                           \
      convolve(e, LINKED(op, OPERATION_CONVOLUTION_##kind##_CONV_DESC),                            \
               (gir_tensor[]){OPERAND(CONVOLUTION_##kind##_##x),                                   \
                              OPERAND(CONVOLUTION_##kind##_##w),                                   \
                              OPERAND(CONVOLUTION_##kind##_##y)},                                  \
               result)

static void run_operation(execution *e, const descriptor *op) {
  if (op->type == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
    pointwise(e, op);
  else if (op->type == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
    reduce(e, op);
  else if (op->type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
    matmul(e, op);
  else if (op->type == CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
    reshape(e, op);
  else if (op->type == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
    CONVOLVE(FORWARD, X, W, Y, Y);
  else if (op->type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR)
    CONVOLVE(BWD_DATA, DX, W, DY, X);
  else
    CONVOLVE(BWD_FILTER, X, DW, DY, W);
}

void descriptor_execute(const descriptor *graph, const descriptor *pack) {
  execution e = {pack};
  attribute operations = descriptor_find(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS);
  for (int64_t i = 0; i < operations.count; i++)
    run_operation(&e, ((descriptor **)operations.values)[i]);
  gir_arena_free(&e.arena);
}
