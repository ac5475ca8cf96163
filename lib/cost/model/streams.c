#include "cost/model/streams.h"

#include "analysis/overwrites.h"
#include "cost/model/arithmetic.h"
#include "cost/model/describe.h"
#include "ir/strides.h"
#include "ops/rules.h"

#include <math.h>

/* A kernel's threads take the elements of `dims` in the order that `steps` gives. */
typedef struct walk {
  gir_dims dims;
  const int64_t *steps;
  double elements, bytes_per_element;
} walk;

/* An operand's steps along a walk's axes, as far as they bear on time. */
typedef struct access {
  bool is_in_step;        /* It lies as the walk does. */
  double distinct;        /* Elements. */
  double step_of_threads; /* Between neighbouring threads. */
  double least_step;      /* That is not zero. */
  double repeat_step;     /* How far the walk goes before it meets an element again. */
} access;

static access access_of(const walk *w, const gir_shape *shape, const gir_strides *strides) {
  access a = {true, 1, 0, INFINITY, INFINITY};
  double fastest = INFINITY;
  size_t added = w->dims.count - shape->rank;
  for (size_t axis = 0; axis < w->dims.count; axis++) {
    if (w->dims.items[axis] == 1)
      continue;
    bool has_axis = axis >= added && shape->dims[axis - added] > 1;
    double step = has_axis ? fabs((double)strides->steps[axis - added]) : 0;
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
static bool add_operand(gir_stream_shape *s, const walk *w, const gir_layout *layout,
                        const gir_op *op, size_t operand) {
  gir_shape shape;
  gir_strides strides = gir_layout_operand(&shape, layout, op, operand);
  access a = access_of(w, &shape, &strides);
  if (a.is_in_step || a.distinct == 1 || is_weight_gradient(op, w, &a))
    return true;
  double size = (double)gir_dtype_size(gir_op_operand_type(layout->graph, op, operand)->dtype);
  s->extra_bytes += a.distinct * (fmin(a.least_step * size, GIR_SECTOR_BYTES) - size);
  if (a.step_of_threads > 1)
    s->scattered_elements += w->elements * fmin(a.step_of_threads * size / GIR_SECTOR_BYTES, 1);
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
  }
  s->is_wrapped |= gir_op_is(op, &gir_op_relu) || gir_op_is(op, &gir_op_gelu);
  s->is_batched = op->tags->phase == GIR_PHASE_UPDATE;
  s->indexed_elements = is_vectorized ? 0 : elements;
  gir_arithmetic each = gir_element_arithmetic(graph, op);
  s->arithmetic = (gir_arithmetic){each.instructions * elements, each.functions * elements,
                                   each.powers * elements};
  kernel->is_unlike_measurements = !is_vectorized;
}

static void add_copy(gir_stream_shape *s, const gir_layout *layout, const gir_op *op,
                     size_t operand, gir_dims dims) {
  gir_strides row_major = gir_strides_row_major(dims);
  double size = (double)gir_dtype_size(gir_op_operand_type(layout->graph, op, operand)->dtype);
  walk w = {dims, row_major.steps, gir_volume(dims), 2 * size};
  if (w.elements > 0 && !add_operand(s, &w, layout, op, operand))
    s->indexed_elements += w.elements;
}

void gir_describe_copies(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  for (size_t i = 0; i < op->operand_count; i++) {
    if (gir_op_is(op, &gir_op_join) && !gir_join_copies(layout->places, op, i))
      continue;
    gir_shape shape;
    gir_layout_operand(&shape, layout, op, i);
    add_copy(&kernel->stream, layout, op, i, gir_shape_dims(&shape));
  }
}

void gir_describe_random(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  kernel->stream.arithmetic.instructions = GIR_RANDOM_INSTRUCTIONS * result_elements(layout, op);
  kernel->stream.is_wrapped = true;
}

void gir_describe_reduction(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  kernel->stream.arithmetic.instructions = operand_elements(layout, op, 0);
  kernel->stream.extra_stages = GIR_REDUCTION_STAGES;
}

void gir_describe_scan(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  gir_describe_reduction(kernel, layout, op);
  kernel->stream.indexed_elements = operand_elements(layout, op, 0);
}

/* A radix select or sort reads one byte of each key at a time. */
void gir_describe_sort(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  gir_stream_shape *s = &kernel->stream;
  double passes = (double)gir_dtype_size(kernel->dtype);
  s->extra_bytes = passes * operand_bytes(layout, op, 0);
  s->indexed_elements = passes * operand_elements(layout, op, 0);
  s->extra_stages = passes * GIR_REDUCTION_STAGES;
  s->extra_launches = 1; /* The sort. */
}

/* Indices that are broadcast along the last axis pick whole rows, which stay together. */
static bool picks_single_elements(const gir_layout *layout, const gir_op *op) {
  const gir_type *indices = gir_op_operand_type(layout->graph, op, 1);
  size_t rank = gir_op_operand_type(layout->graph, op, 0)->rank;
  if (gir_op_is(op, &gir_op_gather_nd) || gir_op_is(op, &gir_op_scatter_nd))
    return indices->dims[indices->rank - 1] == (gir_dim)rank;
  if (gir_op_is(op, &gir_op_gather))
    return gir_axis(gir_op_dim(op, "dim"), rank) == rank - 1;
  return layout->values[op->operands[1]].steps[rank - 1] != 0;
}

void gir_describe_gather(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  gir_stream_shape *s = &kernel->stream;
  s->indexed_elements = result_elements(layout, op);
  s->scattered_elements = picks_single_elements(layout, op) ? s->indexed_elements : 0;
  s->extra_stages = 1; /* The indices must arrive first. */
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
  s->extra_launches = !in_place;
  s->extra_stages = 1;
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
  kernel->is_unlike_measurements = is_gradient;
}

void gir_describe_softmax(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  const gir_type *x = gir_op_operand_type(layout->graph, op, 0);
  if (gir_volume(gir_dims_from(x, gir_axis(gir_op_dim(op, "dim"), x->rank) + 1)) > 1)
    strided_softmax(kernel, layout, op);
  else
    rows_of(kernel, GIR_FAMILY_SOFTMAX, layout, op, op->def->kernel == GIR_KERNEL_SOFTMAX_GRAD);
}

/* An RMS norm's gradient is PyTorch's kernel for a layer norm's, without the mean. */
void gir_describe_row_norm(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  gir_kernel_kind kind = op->def->kernel;
  rows_of(kernel, kind == GIR_KERNEL_RMS_NORM ? GIR_FAMILY_RMS_NORM : GIR_FAMILY_LAYER_NORM, layout,
          op, kind == GIR_KERNEL_ROW_NORM_GRAD);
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
