#include "cost/model/streams.h"

#include "analysis/overwrites.h"
#include "cost/model/arithmetic.h"
#include "cost/model/describe.h"
#include "ir/strides.h"
#include "ops/promotion.h"
#include "ops/rules.h"

#include <math.h>

/* PyTorch has the matmul write a weight's gradient the way round that the weight lies. */
static bool add_operand(gir_stream_shape *s, gir_walk *w, const gir_layout *layout,
                        const gir_op *op, size_t operand) {
  gir_shape shape;
  gir_strides strides = gir_layout_operand(&shape, layout, op, operand);
  w->forgives_transposes =
      op->tags->phase == GIR_PHASE_BACKWARD || op->tags->phase == GIR_PHASE_UPDATE;
  return gir_walk_operand(s, w, gir_shape_dims(&shape), strides.steps,
                          gir_op_operand_type(layout->graph, op, operand)->dtype);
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

static bool casts_dynamically(const gir_graph *graph, const gir_op *op) {
  if (!gir_op_is(op, &gir_op_cast))
    return gir_promoted_arithmetic(op) != NULL;
  return gir_casts_by_switch(gir_op_operand_type(graph, op, 0)->dtype,
                             gir_op_result_type(graph, op, 0)->dtype);
}

void gir_describe_map(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  gir_stream_shape *s = &kernel->stream;
  const gir_graph *graph = layout->graph;
  const gir_type *result = gir_op_result_type(graph, op, 0);
  double elements = (double)gir_type_elements(result);
  gir_walk w = {gir_type_dims(result), layout->values[op->first_result].steps, elements,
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
    gir_walk_by_index(s, &w, op->operand_count, result->dtype);
  if (casts_dynamically(graph, op))
    gir_walk_with_casts(s, &w);
  else if (!is_vectorized && op->details->views)
    s->chores[GIR_CHORE_FUSED] = elements;
  gir_arithmetic each = gir_element_arithmetic(graph, op);
  s->arithmetic = (gir_arithmetic){each.instructions * elements, each.functions * elements,
                                   each.powers * elements};
  kernel->is_unlike_measurements = false;
}

static void add_copy(gir_stream_shape *s, const gir_layout *layout, const gir_op *op,
                     size_t operand, gir_dims dims) {
  gir_strides row_major = gir_strides_row_major(dims);
  double size = (double)gir_dtype_size(gir_op_operand_type(layout->graph, op, operand)->dtype);
  gir_walk w = {dims, row_major.steps, gir_volume(dims), 2 * size};
  if (w.elements > 0 && !add_operand(s, &w, layout, op, operand))
    gir_walk_by_index(s, &w, 1, gir_op_operand_type(layout->graph, op, operand)->dtype);
}

void gir_describe_copies(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  double largest = 0;
  for (size_t i = 0; i < op->operand_count; i++) {
    if (gir_op_is(op, &gir_op_join) && !gir_join_copies(layout->places, op, i))
      continue;
    gir_shape shape;
    gir_layout_operand(&shape, layout, op, i);
    add_copy(&kernel->stream, layout, op, i, gir_shape_dims(&shape));
    largest = fmax(largest, operand_elements(layout, op, i));
  }
  if (gir_op_is(op, &gir_op_concat) && kernel->stream.indexed_elements > 0)
    gir_walk_as_cat(&kernel->stream, result_elements(layout, op), largest,
                    (double)gir_op_result_type(layout->graph, op, 0)->rank);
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
  s->arithmetic.instructions = elements;
  s->extra_stages = GIR_REDUCTION_STAGES;
  if (elements == 0 || x->rank == 0)
    return;
  bool is_along_rows = reduces_axis(op, gir_fastest_axis(gir_type_dims(x), steps), x->rank);
  *s = gir_reduction_stream(elements, results, x->dtype, is_along_rows, finds_position);
  kernel->is_unlike_measurements = false;
}

static double length_along_dim(const gir_layout *layout, const gir_op *op) {
  const gir_type *x = gir_op_operand_type(layout->graph, op, 0);
  return x->rank ? (double)x->dims[gir_axis(gir_op_dim(op, "dim"), x->rank)] : 1;
}

void gir_describe_scan(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  kernel->stream = gir_scan_shape(operand_elements(layout, op, 0), length_along_dim(layout, op));
}

void gir_describe_sort(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  kernel->stream =
      gir_sort_shape(operand_elements(layout, op, 0), length_along_dim(layout, op), kernel->dtype);
}

/* Indices that are broadcast along the last axis pick whole rows, which stay together. */
static bool picks_single_elements(const gir_layout *layout, const gir_op *op) {
  const gir_type *indices = gir_op_operand_type(layout->graph, op, 1);
  size_t rank = gir_op_operand_type(layout->graph, op, 0)->rank;
  if (gir_op_is(op, &gir_op_gather_nd) || gir_op_is(op, &gir_op_scatter_nd))
    return indices->dims[indices->rank - 1] == (gir_dim)rank;
  if (GIR_OP_IS_ONE_OF(op, &gir_op_gather, &gir_op_recall))
    return gir_axis(gir_op_dim(op, "dim"), rank) == rank - 1;
  /* An expert's dispatch has one index for each row. */
  return indices->rank == rank && layout->values[op->operands[1]].steps[rank - 1] != 0;
}

void gir_describe_gather(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  const gir_type *result = gir_op_result_type(layout->graph, op, 0);
  double elements = result_elements(layout, op);
  bool picks_rows = elements > 0 && !picks_single_elements(layout, op);
  double row = result->rank ? gir_last_extent(result) : 1;
  kernel->stream = gir_gather_shape(elements, picks_rows ? row : 0, result->dtype);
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
    kernel->stream = gir_strided_softmax_shape(result_elements(layout, op), x->dtype);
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
