/* Calls that go through their tensors element by element: those of TensorIterator, of the foreach
 * and fused optimizers, and of Inductor. */
#include "cost/calls/rules.h"
#include "cost/model/arithmetic.h"
#include "cost/model/walk.h"
#include "ir/strides.h"
#include "support/text.h"

/* A rule's `at` counts the arguments that may be operands. A tensor after them is its `out`. */
enum {
  DIVIDES = 1 << 0,
  IS_FUNCTION = 1 << 1, /* Such as exp. */
  IS_POWER = 1 << 2,
  COMPARES = 1 << 3,   /* Its result is a bool. */
  MASKS = 1 << 4,      /* It takes a bool as it is. */
  OVERWRITES = 1 << 5, /* It does not read its first argument. */
  DRAWS = 1 << 6,
  SAVES_MASK = 1 << 7,
};
enum { MOST_OPERANDS = GIR_MAX_RANK };

typedef struct map {
  const gir_given *operands[MOST_OPERANDS], *destination;
  size_t count;
  gir_shape shape;
  gir_dtype dtype; /* That it computes in. */
} map;

/* False if the tensor does not broadcast with those before it. */
static bool broadcast(gir_shape *shape, gir_dims dims) {
  for (; shape->rank < dims.count; shape->rank++) {
    memmove(shape->dims + 1, shape->dims, shape->rank * sizeof *shape->dims);
    shape->dims[0] = 1;
  }
  gir_dim *extents = shape->dims + shape->rank - dims.count;
  for (size_t axis = 0; axis < dims.count; axis++) {
    if (extents[axis] != dims.items[axis] && extents[axis] != 1 && dims.items[axis] != 1)
      return false;
    extents[axis] = gir_max_i64(extents[axis], dims.items[axis]);
  }
  return gir_volume(gir_shape_dims(shape)) < 0x1p50;
}

/* A tensor without axes does not widen the others. */
static int precedence(const gir_given *tensor) {
  return (tensor->dims.count > 0 && tensor->dtype != GIR_BOOL) * 64 +
         gir_dtype_is_float(tensor->dtype) * 32 + (int)gir_dtype_size(tensor->dtype);
}

static bool gather_operands(map *m, const gir_described *d) {
  const gir_given *widest = NULL;
  bool is_in_place = gir_text_ends_with(gir_text_of(d->call->name), "_");
  for (size_t i = 0; i < d->call->count && m->count < MOST_OPERANDS; i++) {
    const gir_given *tensor = gir_tensor_at(d, i, 0);
    if (!tensor)
      continue;
    if (!broadcast(&m->shape, tensor->dims))
      return false;
    bool is_out = i >= (size_t)d->rule->at || (i == 0 && (d->rule->form & OVERWRITES));
    if (is_out || (i == 0 && is_in_place))
      m->destination = tensor;
    if (!is_out)
      m->operands[m->count++] = tensor;
    if (!is_out && (!widest || precedence(tensor) > precedence(widest)))
      widest = tensor;
  }
  if (!widest && !m->destination)
    return false;
  m->dtype = widest ? widest->dtype : m->destination->dtype;
  return true;
}

static bool gives_order(const gir_given *tensor, const gir_shape *shape) {
  return tensor && tensor->dims.count == shape->rank &&
         gir_bytes_of(tensor) == gir_size_of(tensor) * gir_volume(gir_shape_dims(shape));
}

/* Threads follow the destination, or else the first operand that repeats no element. */
static gir_strides walking_order(const map *m) {
  const gir_given *model = m->destination;
  for (size_t i = 0; i < m->count && !gives_order(model, &m->shape); i++)
    model = m->operands[i];
  gir_dims dims = gir_shape_dims(&m->shape);
  return gives_order(model, &m->shape) ? gir_strides_ordered_like(dims, model->steps)
                                       : gir_strides_row_major(dims);
}

static bool mixes_dtypes(const map *m, gir_dtype result, int form) {
  for (size_t i = 0; i < m->count; i++)
    if (m->operands[i]->dims.count > 0 && m->operands[i]->dtype != m->dtype &&
        !(m->operands[i]->dtype == GIR_BOOL && (form & MASKS)))
      return true;
  return m->count > 0 && !(form & COMPARES) && gir_casts_by_switch(m->dtype, result);
}

static gir_arithmetic arithmetic_of(const gir_described *d, double elements) {
  int form = d->rule->form;
  bool is_power = (form & IS_POWER) && !gir_is_easy_exponent(gir_number_at(d, 1, NAN));
  bool divides = (form & DIVIDES) || ((form & IS_POWER) && !is_power);
  return (gir_arithmetic){elements * (divides ? GIR_DIVISION_INSTRUCTIONS : 1),
                          form & IS_FUNCTION ? elements : 0, is_power ? elements : 0};
}

/* x * x and x + x are not told from two tensors of one shape, so each operand counts. */
void gir_describe_pointwise_call(gir_described *d) {
  map m = {0};
  if (!gather_operands(&m, d))
    return;
  int form = d->rule->form;
  gir_dtype result = m.destination ? m.destination->dtype : form & COMPARES ? GIR_BOOL : m.dtype;
  double elements = gir_volume(gir_shape_dims(&m.shape));
  double written = elements * (double)(gir_dtype_size(result) + !!(form & SAVES_MASK));
  double bytes = written;
  for (size_t i = 0; i < m.count; i++)
    bytes += gir_bytes_of(m.operands[i]);
  bool is_copy = strcmp(d->rule->names ? d->rule->names : "", "copy") == 0;
  gir_kernel *kernel = gir_add_kernel(d, is_copy && result != m.dtype ? "cast" : d->rule->names,
                                      m.dtype, bytes, written);
  kernel->flops = is_copy || m.count == 0 ? 0 : elements;

  gir_stream_shape *s = &kernel->stream;
  gir_strides order = walking_order(&m);
  gir_walk w = {gir_shape_dims(&m.shape), order.steps, elements, bytes / elements};
  bool is_vectorized = true;
  if (m.destination)
    is_vectorized = gir_walk_operand(s, &w, m.destination->dims, m.destination->steps, result);
  w.distinct = m.count > 0 ? 0 : elements; /* Of what it reads. */
  for (size_t i = 0; i < m.count; i++)
    is_vectorized &=
        gir_walk_operand(s, &w, m.operands[i]->dims, m.operands[i]->steps, m.operands[i]->dtype);
  if (!is_vectorized)
    gir_walk_by_index(s, &w, m.count, result);
  if (mixes_dtypes(&m, result, form))
    gir_walk_with_casts(s, &w);
  s->arithmetic = arithmetic_of(d, kernel->flops);
  if (form & DRAWS) {
    s->chores[GIR_CHORE_RANDOM] = elements;
    s->serial_loads = 1;
  }
  kernel->is_unlike_measurements = !d->rule->names;
}

#define MAP gir_describe_pointwise_call
/* The first name of a row is the one under which a calibration knows its kernels. */
const gir_call_rule gir_pointwise_call_rules[] = {
    {"copy", MAP, 2, OVERWRITES},
    {"add", MAP, 2},
    {"mul", MAP, 2},
    {"div", MAP, 2, DIVIDES},
    {"pow", MAP, 2, IS_POWER},
    {"silu", MAP, 1, IS_FUNCTION},
    {"gelu", MAP, 1, IS_FUNCTION},
    {"fill zero", MAP, 2, OVERWRITES},
    {"sub rsub maximum minimum fmax fmin clamp_min clamp_max bitwise_and bitwise_or bitwise_xor "
     "__lshift__ __rshift__ bitwise_left_shift bitwise_right_shift threshold_backward "
     "leaky_relu_backward hardtanh_backward hardsigmoid_backward hardswish_backward "
     "sigmoid_backward tanh_backward _prelu_kernel mse_loss smooth_l1_loss huber_loss",
     MAP, 2},
    {"neg abs sign sgn floor ceil round trunc frac relu leaky_relu hardtanh hardsigmoid hardswish "
     "threshold bitwise_not nan_to_num",
     MAP, 1},
    {"addcmul lerp clamp mse_loss_backward smooth_l1_loss_backward huber_loss_backward", MAP, 3},
    {"addcdiv binary_cross_entropy_backward", MAP, 4, DIVIDES},
    {"remainder fmod floor_divide", MAP, 2, DIVIDES},
    {"sqrt rsqrt reciprocal", MAP, 1, DIVIDES},
    {"exp exp2 expm1 log log2 log10 log1p logit sin cos tan asin acos atan sinh cosh tanh erf erfc "
     "erfinv sigmoid mish elu softplus log_sigmoid_forward",
     MAP, 1, IS_FUNCTION},
    {"gelu_backward silu_backward mish_backward softplus_backward atan2 xlogy logaddexp "
     "binary_cross_entropy",
     MAP, 2, IS_FUNCTION},
    {"eq ne lt le gt ge logical_and logical_or logical_xor", MAP, 2, COMPARES},
    {"isnan isinf isneginf isposinf signbit logical_not", MAP, 1, COMPARES},
    {"where masked_fill", MAP, 3, MASKS},
    {"native_dropout_backward _masked_scale", MAP, 2, MASKS},
    {"native_dropout _fused_dropout", MAP, 1, DRAWS | SAVES_MASK},
    {"bernoulli uniform normal random exponential", MAP, 2, OVERWRITES | DRAWS},
    {0},
};

typedef struct list_rule {
  const char *names;
  int tensors, flops; /* Read or written, and for each element. */
} list_rule;

static bool takes_list(const gir_described *d, size_t position) {
  return gir_call_at(d->call, position)->kind == GIR_GIVEN_TENSORS;
}

/* Any other foreach op reads each of its lists, and writes one. */
void gir_describe_multi_tensor_call(gir_described *d) {
  enum { MOMENTUM = 4, AMSGRAD = 11 };
  static const list_rule rules[] = {
      {"_fused_adam _fused_adamw", 7, 14},
      {"_fused_sgd _fused_adagrad", 5, 5},
      {"_amp_foreach_non_finite_check_and_unscale _foreach_copy", 2, 1},
      {"_foreach_norm _foreach_max _foreach_zero", 1, 1}};
  const gir_op_call *call = d->call;
  int lists = 0;
  for (size_t i = 0; i < call->count; i++)
    lists += takes_list(d, i);
  list_rule found = {NULL, lists + 1, lists > 1 ? 2 + gir_call_mentions(d, "addc") : 1};
  found.flops += gir_call_mentions(d, "lerp");
  found.tensors -= gir_call_mentions(d, "addcmul"); /* Optimizers square a gradient with it. */
  for (size_t i = 0; i < GIR_COUNT_OF(rules); i++)
    if (gir_is_among(gir_call_base_name(call), rules[i].names))
      found = rules[i];
  /* A state that an option adds is read and written. */
  if (gir_call_mentions(d, "_fused_adam") && gir_number_at(d, AMSGRAD, 0) != 0)
    found.tensors += 2;
  if (gir_call_mentions(d, "_fused_sgd") && gir_number_at(d, MOMENTUM, 1) == 0)
    found.tensors -= 2;
  if (call->list.tensors < 1 || call->list.elements < 1 || (!found.names && lists == 0))
    return;
  double each = call->list.elements * (double)gir_dtype_size(call->list_dtype);
  gir_kernel *kernel = gir_add_kernel(d, "", call->list_dtype, found.tensors * each, 0);
  kernel->flops = found.flops * call->list.elements;
  kernel->stream.list = call->list;
}

/* Inductor names a kernel after the ops in it. */
static double count_ops(const gir_described *d, const char *const *names) {
  double count = 0;
  for (; *names; names++)
    count += gir_call_mentions(d, *names);
  return count;
}
#define COUNT_OPS(d, ...) count_ops(d, (const char *const[]){__VA_ARGS__, NULL})

/* Its arguments are the buffers that it updates, then those that it reads, then those that it
 * writes. It updates a dying operand where that has the size and dtype of its result. */
static bool updates_in_place(const gir_described *d, double elements) {
  const gir_given *first = gir_tensor_at(d, 0, 1), *last = first;
  for (size_t i = 1; i < d->call->count; i++)
    last = gir_tensor_at(d, i, 0) ? gir_tensor_at(d, i, 0) : last;
  if (!first || gir_elements_of(first) < elements)
    return false;
  if (last == first)
    return COUNT_OPS(d, "zeros", "full", "_ones") == 0;
  return gir_elements_of(last) < elements ||
         (gir_call_mentions(d, "_poi_") && last->dtype == first->dtype &&
          COUNT_OPS(d, "clone", "copy", "cat", "transpose", "permute", "convolution") == 0 &&
          COUNT_OPS(d, "backward", "_mul", "_add") > 0);
}

/* A pointwise kernel's last argument is its elements, and a reduction's last two are its rows and
 * columns. So are those of a kernel in tiles, which then make up one of its tensors. */
static double looped_elements(const gir_described *d, bool reduces) {
  double last = gir_number_at(d, d->call->count - 1, 0);
  double both = last * gir_number_at(d, d->call->count - 2, 0);
  for (size_t i = 0; i < d->call->count; i++)
    reduces |= gir_tensor_at(d, i, 1) && gir_elements_of(gir_tensor_at(d, i, 1)) == both;
  return reduces ? both : last;
}

/* A kernel that only applies dropout's mask is named after it too, but takes no list of seeds. */
static bool draws_numbers(const gir_described *d) {
  bool has_seeds = false;
  for (size_t i = 0; i < d->call->count; i++) {
    const gir_given *tensor = gir_tensor_at(d, i, 1);
    has_seeds |= tensor && tensor->dtype == GIR_I64 && tensor->dims.count == 1;
  }
  return has_seeds && COUNT_OPS(d, "dropout", "_rand") > 0;
}

/* A tensor that is larger than the loop is read only in part, as by a slice or an embedding. */
void gir_describe_generated_call(gir_described *d) {
  enum { LONGEST_KEPT_ROW = 1 << 14, WINDOW_INSTRUCTIONS = 50 };
  enum { DRAW_INSTRUCTIONS = 100 }; /* Triton runs Philox's ten rounds for each element. */
  bool reduces = COUNT_OPS(d, "triton_red_", "triton_per_") > 0;
  if (!reduces && COUNT_OPS(d, "triton_poi_", "triton_for_") == 0)
    return;
  double largest = 0, bytes = 0, elements = looped_elements(d, reduces);
  double columns = gir_number_at(d, d->call->count - 1, 0);
  bool has_windows = COUNT_OPS(d, "_pool", "upsample") > 0;
  for (size_t i = 0; i < d->call->count; i++) {
    const gir_given *tensor = gir_tensor_at(d, i, 0);
    double most =
        tensor && elements > 0 && !has_windows ? elements * gir_size_of(tensor) : INFINITY;
    bytes += fmin(gir_bytes_of(tensor), most);
    largest = fmax(largest, fmin(gir_bytes_of(tensor), most));
  }
  if (bytes == 0)
    return;
  if (elements > 0 && updates_in_place(d, elements))
    bytes += elements * gir_size_of(gir_tensor_at(d, 0, 1));
  gir_kernel *kernel = gir_add_kernel(d, "triton", GIR_F32, bytes, fmin(largest, bytes / 2));
  kernel->library = GIR_LIBRARY_TRITON;
  kernel->is_unlike_measurements = true;
  kernel->flops = elements = fmax(elements, 0);
  kernel->stream.arithmetic = (gir_arithmetic){
      elements * (1 + has_windows * WINDOW_INSTRUCTIONS + draws_numbers(d) * DRAW_INSTRUCTIONS),
      elements * COUNT_OPS(d, "gelu", "gelu_backward", "silu", "tanh", "sigmoid", "softmax",
                           "_exp_", "_cos", "_sin")};
  kernel->stream.extra_stages = reduces ? GIR_REDUCTION_STAGES : 0;
  /* A softmax reads a long row again, from memory. */
  if (reduces && columns > LONGEST_KEPT_ROW && gir_call_mentions(d, "softmax"))
    kernel->stream.extra_bytes = largest;
}
