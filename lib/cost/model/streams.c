#include "cost/model/streams.h"

#include "analysis/overwrites.h"
#include "cost/model/arithmetic.h"
#include "cost/model/describe.h"
#include "cost/model/product_shapes.h"
#include "ir/strides.h"
#include "ops/promotion.h"
#include "ops/rules.h"

#include <math.h>

enum { ARG_INSTRUCTIONS = 32 }; /* To compare a value and its position. */

enum { BLOCK_ELEMENTS = 256 };
enum { CACHE_LINE_BYTES = 128 }; /* A warp looks up each line that it touches once. */

/* A kernel's threads take the elements of `dims` in the order that `steps` gives. */
typedef struct walk {
  gir_dims dims;
  const int64_t *steps;
  double elements, bytes_per_element;
  uint32_t breaks; /* A bit for each axis that some operand cannot merge with the next faster. */
  double distinct; /* The most elements that an operand has. */
} walk;

/* An operand's steps along a walk's axes, as far as they bear on time. */
typedef struct access {
  bool is_in_step;        /* It lies as the walk does. */
  double distinct;        /* Elements. */
  double step_of_threads; /* Between neighbouring threads. */
  double least_step;      /* That is not zero. */
  double repeat_step;     /* How far the walk goes before it meets an element again. */
  double neighbour_step;  /* How far before it meets the element beside one in memory. */
} access;

static double step_along(const walk *w, const gir_shape *shape, const gir_strides *strides,
                         size_t axis) {
  size_t added = w->dims.count - shape->rank;
  bool has_axis = axis >= added && shape->dims[axis - added] > 1;
  return has_axis ? fabs((double)strides->steps[axis - added]) : 0;
}

static void find_breaks(walk *w, const gir_shape *shape, const gir_strides *strides) {
  for (size_t outer = 0; outer < w->dims.count; outer++) {
    for (size_t inner = 0; inner < w->dims.count && w->dims.items[outer] > 1; inner++) {
      double extent = (double)w->dims.items[inner];
      if (extent > 1 && (double)w->steps[inner] * extent == (double)w->steps[outer] &&
          step_along(w, shape, strides, inner) * extent != step_along(w, shape, strides, outer))
        w->breaks |= 1U << outer;
    }
  }
}

static access access_of(const walk *w, const gir_shape *shape, const gir_strides *strides) {
  access a = {true, 1, 0, INFINITY, INFINITY};
  double fastest = INFINITY;
  for (size_t axis = 0; axis < w->dims.count; axis++) {
    if (w->dims.items[axis] == 1)
      continue;
    double step = step_along(w, shape, strides, axis);
    double walk_step = (double)w->steps[axis];
    a.is_in_step &= step == walk_step;
    if (walk_step < fastest) {
      fastest = walk_step;
      a.step_of_threads = step;
    }
    if (step == 0) {
      a.repeat_step = fmin(a.repeat_step, walk_step);
    } else {
      a.distinct *= (double)w->dims.items[axis];
      a.neighbour_step = step < a.least_step ? walk_step : a.neighbour_step;
      a.least_step = fmin(a.least_step, step);
    }
  }
  return a;
}

/* PyTorch has the matmul write a weight's gradient the way round that the weight lies. */
static bool is_weight_gradient(const gir_op *op, const walk *w, const access *a) {
  bool follows_forward =
      op->tags->phase == GIR_PHASE_BACKWARD || op->tags->phase == GIR_PHASE_UPDATE;
  return follows_forward && w->dims.count == 2 && a->distinct == w->elements && a->least_step == 1;
}

/* False if the operand keeps the kernel from loading vectors. */
static bool add_operand(gir_stream_shape *s, walk *w, const gir_layout *layout, const gir_op *op,
                        size_t operand) {
  gir_shape shape;
  gir_strides strides = gir_layout_operand(&shape, layout, op, operand);
  access a = access_of(w, &shape, &strides);
  w->distinct = fmax(w->distinct, a.distinct);
  if (a.is_in_step || a.distinct == 1 || is_weight_gradient(op, w, &a))
    return true;
  find_breaks(w, &shape, &strides);
  double size = (double)gir_dtype_size(gir_op_operand_type(layout->graph, op, operand)->dtype);
  s->extra_bytes += a.distinct * (fmin(a.least_step * size, GIR_SECTOR_BYTES) - size);
  /* Within one block, L1 serves the rest of a sector. */
  double apart = a.least_step < a.step_of_threads ? fmin(a.neighbour_step / BLOCK_ELEMENTS, 1) : 1;
  if (a.step_of_threads > 1)
    s->scattered_elements +=
        apart * w->elements * fmin(a.step_of_threads * size / CACHE_LINE_BYTES, 1);
  if (a.distinct < w->elements && a.repeat_step * w->bytes_per_element > s->repeat_span) {
    s->repeat_span = a.repeat_step * w->bytes_per_element;
    s->repeated_bytes = (w->elements - a.distinct) * size;
  }
  return false;
}

static double operand_elements(const gir_layout *layout, const gir_op *op, size_t operand) {
  return (double)gir_type_elements(gir_op_operand_type(layout->graph, op, operand));
}

static double operand_bytes(const gir_layout *layout, const gir_op *op, size_t operand) {
  return (double)gir_type_bytes(gir_op_operand_type(layout->graph, op, operand));
}

static double result_elements(const gir_layout *layout, const gir_op *op) {
  return (double)gir_type_elements(gir_op_result_type(layout->graph, op, 0));
}

/* A constant, or a graph's input such as a temperature, which Python would hold as a number. */
static bool is_host_scalar(const gir_graph *graph, gir_value value) {
  const gir_op *producer = gir_value_producer(graph, value);
  const gir_type *type = gir_value_type(graph, value);
  if (producer)
    return gir_op_is(producer, &gir_op_const) && gir_type_elements(type) == 1;
  return type->rank == 0 && !gir_value_is_weight(graph, value);
}

/* A thread takes two elements of four bytes, or four of any other kind, one after another. */
static void add_indexing(gir_stream_shape *s, const walk *w, size_t operands, gir_dtype dtype) {
  int divisions = __builtin_popcount(w->breaks);
  s->indexed_elements += w->elements;
  s->chores[GIR_CHORE_DIVISION] += w->elements * fmax(divisions - 1, 0) * (double)(operands + 1);
  s->serial_loads = gir_dtype_size(dtype) >= 4 ? 2 : 4;
  double rereads = gir_dtype_size(dtype) >= 4 ? 0 : w->elements - w->distinct;
  s->indexed_elements -= rereads;
  s->chores[GIR_CHORE_REREAD] += rereads;
}

/* Only casts to narrower floats have kernels of their own. */
static bool casts_dynamically(const gir_graph *graph, const gir_op *op) {
  if (!gir_op_is(op, &gir_op_cast))
    return gir_promoted_arithmetic(op) != NULL;
  gir_dtype from = gir_op_operand_type(graph, op, 0)->dtype;
  gir_dtype to = gir_op_result_type(graph, op, 0)->dtype;
  bool narrows = gir_dtype_is_float(from) && from != GIR_F64 && gir_dtype_is_float(to) &&
                 gir_dtype_size(to) < gir_dtype_size(from);
  return from != to && !narrows;
}

void gir_describe_map(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  gir_stream_shape *s = &kernel->stream;
  const gir_graph *graph = layout->graph;
  const gir_type *result = gir_op_result_type(graph, op, 0);
  double elements = (double)gir_type_elements(result);
  walk w = {gir_type_dims(result), layout->values[op->first_result].steps, elements,
            kernel->bytes / elements};
  bool is_vectorized = true;
  for (size_t i = 0; i < op->operand_count; i++) {
    s->is_wrapped |= is_host_scalar(graph, op->operands[i]);
    if (layout->values[op->operands[i]].steps != w.steps || op->details->views)
      is_vectorized &= add_operand(s, &w, layout, op, i);
    else
      w.distinct = elements;
  }
  s->is_wrapped |= gir_op_is(op, &gir_op_relu) || gir_op_is(op, &gir_op_gelu);
  s->is_batched = op->tags->phase == GIR_PHASE_UPDATE;
  if (!is_vectorized)
    add_indexing(s, &w, op->operand_count, result->dtype);
  if (casts_dynamically(graph, op)) {
    s->chores[GIR_CHORE_CAST] = elements;
    s->serial_loads = 4;
  } else if (!is_vectorized && op->details->views) {
    s->chores[GIR_CHORE_FUSED] = elements;
  }
  gir_arithmetic each = gir_element_arithmetic(graph, op);
  s->arithmetic = (gir_arithmetic){each.instructions * elements, each.functions * elements,
                                   each.powers * elements};
  kernel->is_unlike_measurements = false;
}

static void add_copy(gir_stream_shape *s, const gir_layout *layout, const gir_op *op,
                     size_t operand, gir_dims dims) {
  gir_strides row_major = gir_strides_row_major(dims);
  double size = (double)gir_dtype_size(gir_op_operand_type(layout->graph, op, operand)->dtype);
  walk w = {dims, row_major.steps, gir_volume(dims), 2 * size};
  if (w.elements > 0 && !add_operand(s, &w, layout, op, operand))
    add_indexing(s, &w, 1, gir_op_operand_type(layout->graph, op, operand)->dtype);
}

/* Unless all operands are contiguous, torch.cat divides out every axis of every element. Each
 * operand gets blocks for half of the GPU. */
static void price_as_cat(gir_stream_shape *s, const gir_layout *layout, const gir_op *op) {
  double elements = result_elements(layout, op), largest = 0;
  for (size_t i = 0; i < op->operand_count; i++)
    largest = fmax(largest, operand_elements(layout, op, i));
  double axes = (double)gir_op_result_type(layout->graph, op, 0)->rank;
  s->indexed_elements = s->chores[GIR_CHORE_DIVISION] = s->chores[GIR_CHORE_REREAD] = 0;
  s->chores[GIR_CHORE_JOIN] = axes * elements;
  s->chores[GIR_CHORE_LONE_JOIN] = axes * fmax(2 * largest - elements, 0);
  s->serial_loads = 2;
}

void gir_describe_copies(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  for (size_t i = 0; i < op->operand_count; i++) {
    if (gir_op_is(op, &gir_op_join) && !gir_join_copies(layout->places, op, i))
      continue;
    gir_shape shape;
    gir_layout_operand(&shape, layout, op, i);
    add_copy(&kernel->stream, layout, op, i, gir_shape_dims(&shape));
  }
  if (gir_op_is(op, &gir_op_concat) && kernel->stream.indexed_elements > 0)
    price_as_cat(&kernel->stream, layout, op);
  kernel->is_unlike_measurements = !GIR_OP_IS_ONE_OF(op, &gir_op_concat, &gir_op_copy);
}

void gir_describe_random(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  kernel->stream.chores[GIR_CHORE_RANDOM] = result_elements(layout, op);
  kernel->stream.serial_loads = 1;
  kernel->stream.is_wrapped = true;
}

static bool reduces_axis(const gir_op *op, size_t axis, size_t rank) {
  if (GIR_OP_IS_ONE_OF(op, &gir_op_arg_min, &gir_op_arg_max))
    return gir_axis(gir_op_dim(op, "dim"), rank) == axis;
  gir_dims dims = gir_op_dims(op, "dims");
  for (size_t i = 0; i < dims.count; i++)
    if (gir_axis(dims.items[i], rank) == axis)
      return true;
  return false;
}

void gir_describe_reduction(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  gir_stream_shape *s = &kernel->stream;
  const gir_type *x = gir_op_operand_type(layout->graph, op, 0);
  const int64_t *steps = layout->values[op->operands[0]].steps;
  double elements = operand_elements(layout, op, 0), results = result_elements(layout, op);
  bool finds_position = GIR_OP_IS_ONE_OF(op, &gir_op_arg_min, &gir_op_arg_max);
  s->arithmetic.instructions = elements * (finds_position ? ARG_INSTRUCTIONS : 1);
  s->extra_stages = GIR_REDUCTION_STAGES;
  if (elements == 0 || x->rank == 0)
    return;
  size_t fastest = 0;
  for (size_t axis = 1; axis < x->rank; axis++)
    if (x->dims[fastest] == 1 || (x->dims[axis] > 1 && steps[axis] <= steps[fastest]))
      fastest = axis;
  double size = finds_position ? sizeof(float) : (double)gir_dtype_size(x->dtype);
  s->reduction = (gir_reduction_shape){results, elements / results, GIR_VECTOR_BYTES / size,
                                       reduces_axis(op, fastest, x->rank)};
  kernel->is_unlike_measurements = false;
}

static double length_along_dim(const gir_layout *layout, const gir_op *op) {
  const gir_type *x = gir_op_operand_type(layout->graph, op, 0);
  return x->rank ? (double)x->dims[gir_axis(gir_op_dim(op, "dim"), x->rank)] : 1;
}

/* A block's threads are shared between rows and columns in proportion, and step along the rows. A
 * lone row has a parallel scan. */
void gir_describe_scan(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  enum { MOST_BITS = 9, FEWEST_BITS = 4 };
  const double step_stages = 2.5;
  gir_stream_shape *s = &kernel->stream;
  double elements = operand_elements(layout, op, 0), length = length_along_dim(layout, op);
  s->indexed_elements = 1.5 * elements;
  s->extra_stages = GIR_REDUCTION_STAGES;
  if (elements <= length)
    return;
  double bits = floor((MOST_BITS + ceil(log2(length)) - ceil(log2(elements / length))) / 2);
  s->extra_stages = step_stages * ceil(length / exp2(1 + fmin(fmax(bits, FEWEST_BITS), MOST_BITS)));
}

/* A radix select or sort makes a pass for each byte of the keys, in which a row costs at least as
 * much as a block of them. */
void gir_describe_sort(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  enum { PASS_STAGES = 12, BLOCK_KEYS = 1024 };
  gir_stream_shape *s = &kernel->stream;
  double passes = (double)gir_dtype_size(kernel->dtype), elements = operand_elements(layout, op, 0);
  double length = fmax(length_along_dim(layout, op), 1);
  s->extra_bytes = passes * operand_bytes(layout, op, 0);
  s->indexed_elements = 2 * passes * elements * (1 + fmin(BLOCK_KEYS / length, 2));
  s->extra_stages = passes * PASS_STAGES;
  s->extra_launches = 1; /* The sort. */
}

/* Indices that are broadcast along the last axis pick whole rows, which stay together. */
static bool picks_single_elements(const gir_layout *layout, const gir_op *op) {
  const gir_type *indices = gir_op_operand_type(layout->graph, op, 1);
  size_t rank = gir_op_operand_type(layout->graph, op, 0)->rank;
  if (gir_op_is(op, &gir_op_gather_nd) || gir_op_is(op, &gir_op_scatter_nd))
    return indices->dims[indices->rank - 1] == (gir_dim)rank;
  if (GIR_OP_IS_ONE_OF(op, &gir_op_gather, &gir_op_recall))
    return gir_axis(gir_op_dim(op, "dim"), rank) == rank - 1;
  return layout->values[op->operands[1]].steps[rank - 1] != 0;
}

/* Whole rows of aligned bytes are copied in vectors, by a block each. */
void gir_describe_gather(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  gir_stream_shape *s = &kernel->stream;
  const gir_type *result = gir_op_result_type(layout->graph, op, 0);
  double elements = result_elements(layout, op);
  double row = result->rank ? (double)result->dims[result->rank - 1] : 1;
  s->extra_stages = 1; /* The indices must arrive first. */
  if (elements == 0)
    return;
  if (picks_single_elements(layout, op))
    s->indexed_elements = s->scattered_elements = elements;
  else if (fmod(row * (double)gir_dtype_size(result->dtype), GIR_VECTOR_BYTES) != 0)
    s->indexed_elements = elements;
  else
    s->chores[GIR_CHORE_BLOCK] = elements / row;
}

/* Unless it works in place, a copy or a fill goes first, and the updates land on its result. */
void gir_describe_scatter(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  enum { UPDATES = 2 };
  gir_stream_shape *s = &kernel->stream;
  bool in_place =
      layout->values[op->first_result].storage == layout->values[op->operands[0]].storage;
  bool combines = !gir_op_word_is(op, "reduce", "none");
  s->indexed_elements = operand_elements(layout, op, UPDATES);
  s->scattered_elements = picks_single_elements(layout, op) ? s->indexed_elements : 0;
  s->extra_bytes = (combines + !in_place) * operand_bytes(layout, op, UPDATES);
  s->chores[GIR_CHORE_ATOMIC] = combines * s->indexed_elements;
  s->extra_launches = !in_place;
  s->extra_stages = GIR_REDUCTION_STAGES;
}

/* A fill, then a copy into its middle. */
void gir_describe_pad(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  gir_stream_shape *s = &kernel->stream;
  s->indexed_elements = operand_elements(layout, op, 0);
  s->extra_bytes = operand_bytes(layout, op, 0);
  s->extra_launches = 1;
}

/* Along an axis that is not the last, a thread walks its own row three times. */
static void strided_softmax(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  gir_stream_shape *s = &kernel->stream;
  s->indexed_elements = result_elements(layout, op);
  s->arithmetic.functions = 2 * s->indexed_elements;
  s->extra_bytes = 2 * operand_bytes(layout, op, 0);
  s->extra_stages = GIR_REDUCTION_STAGES;
}

/* A row is the axes from `dim` on. */
static void rows_of(gir_kernel *kernel, gir_family_id family, const gir_layout *layout,
                    const gir_op *op, bool is_gradient) {
  const gir_type *x = gir_op_operand_type(layout->graph, op, 0);
  if (gir_type_elements(x) == 0)
    return;
  double columns = gir_volume(gir_dims_from(x, gir_axis(gir_op_dim(op, "dim"), x->rank)));
  kernel->family = family;
  kernel->rows = (gir_rows_shape){(double)gir_type_elements(x) / columns, columns, 1 + is_gradient};
  kernel->is_unlike_measurements = false;
  if (family == GIR_FAMILY_SOFTMAX)
    kernel->rows.is_log = !is_gradient && !gir_op_is(op, &gir_op_softmax);
  else
    kernel->rows.sums_columns = is_gradient && gir_op_bool(op, "weights");
}

void gir_describe_softmax(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  const gir_type *x = gir_op_operand_type(layout->graph, op, 0);
  if (gir_volume(gir_dims_from(x, gir_axis(gir_op_dim(op, "dim"), x->rank) + 1)) > 1)
    strided_softmax(kernel, layout, op);
  else
    rows_of(kernel, GIR_FAMILY_SOFTMAX, layout, op, op->def->kernel == GIR_KERNEL_SOFTMAX_GRAD);
}

void gir_describe_row_norm(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  gir_kernel_kind kind = op->def->kernel;
  bool is_rms = kind == GIR_KERNEL_RMS_NORM || gir_op_is(op, &gir_op_rms_norm_grad);
  rows_of(kernel, is_rms ? GIR_FAMILY_RMS_NORM : GIR_FAMILY_LAYER_NORM, layout, op,
          kind == GIR_KERNEL_ROW_NORM_GRAD);
}

gir_kernel gir_copy_kernel(const gir_layout *layout, const gir_op *op, size_t operand,
                           gir_dims dims) {
  gir_kernel kernel = gir_dense_kernel(gir_op_operand_type(layout->graph, op, operand), 1);
  kernel.bytes += gir_volume(dims) * (double)gir_dtype_size(kernel.dtype);
  add_copy(&kernel.stream, layout, op, operand, dims);
  return kernel;
}

gir_kernel gir_dense_kernel(const gir_type *type, double tensors) {
  return (gir_kernel){.family = GIR_FAMILY_ELEMENTWISE,
                      .dtype = type->dtype,
                      .bytes = tensors * (double)gir_type_bytes(type),
                      .is_unlike_measurements = true,
                      .stream = {.is_wrapped = false}};
}
