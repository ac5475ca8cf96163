#include "cost/framework/dispatch.h"

#include "analysis/formats.h"
#include "analysis/overwrites.h"
#include "cost/framework/images.h"
#include "cost/framework/quantized.h"
#include "cost/model/describe.h"
#include "cost/model/model.h"
#include "cost/model/sm.h"
#include "cost/model/streams.h"
#include "ops/ops.h"
#include "passes/training/sdpa.h"

#include <math.h>
#include <stdlib.h>

bool gir_op_passes_on(const gir_op *op) {
  return op->def->alias || gir_op_has_trait(op, GIR_COLLECTIVE) ||
         GIR_OP_IS_ONE_OF(op, &gir_op_add, &gir_op_copy, &gir_op_cast);
}

/* PyTorch prefers cuDNN on Hopper and on the Blackwells of data centres. ROCm has the other two. */
gir_sdpa_level gir_sdpa_level_of(const gir_gpu *gpu) {
  enum { AMPERE = 8, HOPPER = 9, BLACKWELL = 10 };
  if (strncmp(gpu->arch, "sm_", strlen("sm_")) != 0)
    return gir_gpu_is_cpu(gpu) ? GIR_SDPA_ANY : GIR_SDPA_FLASH;
  long major = strtol(gpu->arch + strlen("sm_"), NULL, 10) / 10;
  return major == HOPPER || major == BLACKWELL ? GIR_SDPA_CUDNN
         : major >= AMPERE                     ? GIR_SDPA_FLASH
                                               : GIR_SDPA_BEFORE_AMPERE;
}

bool gir_dispatcher_init(gir_dispatcher *out, gir_arena *arena, const gir_layout *layout,
                         const gir_gpu *gpu) {
  *out = (gir_dispatcher){.layout = layout,
                          .l2_bytes = gir_l2_bytes(gpu),
                          .sdpa = gir_sdpa_level_of(gpu),
                          .last_touch = GIR_ARENA_NEW(arena, double, layout->storage_count),
                          .is_copied = GIR_ARENA_NEW(arena, bool, layout->graph->values.count)};
  for (size_t i = 0; i < layout->storage_count; i++)
    out->storage_bytes += (double)layout->storages[i].bytes;
  return out->last_touch && out->is_copied;
}

/* What other ops have pushed out of L2. The graph is taken to run again and again, so an input was
 * last read one run ago: a model's weights are cold, and the operands of a lone op are not. */
double gir_touch_storage(gir_dispatcher *d, uint32_t storage, double kernel_bytes) {
  double *touch = &d->last_touch[storage];
  double between = *touch > 0 ? d->traffic - *touch : d->storage_bytes - kernel_bytes;
  *touch = d->traffic + kernel_bytes;
  return fmin(fmax(between, 0) / d->l2_bytes, 1);
}

static double cold_bytes(gir_dispatcher *d, const gir_op *op, double bytes) {
  const gir_layout *layout = d->layout;
  double cold = 0, after = d->traffic + bytes;
  for (size_t i = 0; i < op->operand_count; i++)
    cold += (double)gir_type_bytes(gir_op_operand_type(layout->graph, op, i)) *
            gir_touch_storage(d, layout->values[op->operands[i]].storage, bytes);
  for (uint32_t i = 0; i < op->result_count; i++)
    d->last_touch[layout->values[op->first_result + i].storage] = after;
  d->traffic = after;
  return fmin(cold, bytes);
}

/* Whether the axes before `end` are evenly spaced, so that one stride serves for all of them. */
static bool axes_merge(gir_dims dims, const int64_t *steps, size_t end) {
  bool is_first = true;
  gir_int128 expected = 0;
  for (size_t axis = end; axis-- > 0;) {
    if (dims.items[axis] == 1)
      continue;
    if (!is_first && steps[axis] != expected)
      return false;
    expected = (gir_int128)steps[axis] * dims.items[axis];
    is_first = false;
  }
  return true;
}

/* cuBLAS takes one stride for the batch, and matrices that are dense along rows or columns. */
static bool blas_can_read(gir_dims dims, const int64_t *steps) {
  size_t rows = dims.count - 2, columns = dims.count - 1;
  bool is_dense =
      dims.items[rows] == 1 || dims.items[columns] == 1 || steps[rows] == 1 || steps[columns] == 1;
  return is_dense && axes_merge(dims, steps, rows);
}

static gir_value before_transposes(const gir_graph *graph, gir_value value) {
  enum { MOST_TRANSPOSES = 4 };
  for (size_t i = 0; i < MOST_TRANSPOSES; i++) {
    const gir_op *producer = gir_value_producer(graph, value);
    if (!gir_op_is(producer, &gir_op_transpose))
      break;
    value = producer->operands[0];
  }
  return value;
}

static void copy_for_blas(gir_kernels *out, gir_dispatcher *d, const gir_op *op, size_t operand) {
  const gir_graph *graph = d->layout->graph;
  const gir_type *type = gir_op_operand_type(graph, op, operand);
  const gir_type *result = gir_op_result_type(graph, op, 0);
  if (type->rank < 2 || type->rank > result->rank || gir_type_elements(type) == 0)
    return;
  /* A lone matrix is shared by the batch; anything else is broadcast to it. */
  gir_shape shape = gir_type_shape(type->rank == 2 ? type : result);
  int64_t steps[GIR_MAX_RANK] = {0};
  for (size_t axis = 0, at = shape.rank - type->rank; axis < type->rank; axis++, at++) {
    if (at >= shape.rank - 2)
      shape.dims[at] = type->dims[axis];
    if (type->dims[axis] > 1)
      steps[at] = d->layout->values[op->operands[operand]].steps[axis];
  }
  if (blas_can_read(gir_shape_dims(&shape), steps))
    return;
  bool *is_copied = &d->is_copied[before_transposes(graph, op->operands[operand])];
  if (!*is_copied || op->tags->phase != GIR_PHASE_BACKWARD)
    out->items[out->count++] = gir_copy_kernel(d->layout, op, operand, gir_shape_dims(&shape));
  *is_copied = true;
}

static void copy_unless_contiguous(gir_kernels *out, const gir_layout *layout, const gir_op *op,
                                   size_t operand) {
  gir_dims dims = gir_type_dims(gir_op_operand_type(layout->graph, op, operand));
  if (!gir_is_contiguous(layout, op->operands[operand], false))
    out->items[out->count++] = gir_copy_kernel(layout, op, operand, dims);
}

/* F.linear leaves the bias to cuBLAS only if it can view its input as one matrix for free. */
static bool adds_bias_apart(const gir_layout *layout, const gir_op *op) {
  return gir_op_is(op, &gir_op_matmul) && op->operand_count > 2 &&
         gir_op_operand_type(layout->graph, op, 0)->rank > 2 &&
         gir_op_operand_type(layout->graph, op, 1)->rank == 2 &&
         !gir_is_contiguous(layout, op->operands[0], false);
}

/* Autograd clones what an in-place op such as silu_ overwrites, if the gradient needs that. */
static bool clones_operand(const gir_layout *layout, const gir_op *op) {
  const gir_graph *graph = layout->graph;
  if (!op->tags->in_place || op->tags->phase == GIR_PHASE_BACKWARD || op->operand_count == 0 ||
      !gir_op_maps_elements(op) ||
      gir_op_operand_type(graph, op, 0) != gir_op_result_type(graph, op, 0))
    return false;
  uint32_t storage = layout->values[op->operands[0]].storage, last = layout->storages[storage].last;
  return storage != layout->values[op->first_result].storage && last < graph->ops.count &&
         graph->ops.items[last].tags->phase == GIR_PHASE_BACKWARD;
}

static void add_row_helpers(gir_kernels *out, const gir_layout *layout, const gir_op *op) {
  const gir_type *type = gir_op_operand_type(layout->graph, op, 0);
  if (gir_op_is(op, &gir_op_softmax_grad) && !gir_op_bool(op, "log")) {
    out->items[out->count++] = gir_dense_kernel(type, 3); /* dy * y */
    return;
  }
  copy_unless_contiguous(out, layout, op, 0);
  if (op->def->kernel == GIR_KERNEL_ROW_NORM_GRAD) /* It has x as it was, not the copy. */
    copy_unless_contiguous(out, layout, op, 1);
}

/* SDPA's fallback zeroes the rows that have no score: it marks minus infinity, finds the rows that
 * have nothing else, and selects. */
static void guard_empty_rows(gir_kernels *out, const gir_type *scores) {
  double flag = 1 / (double)gir_dtype_size(scores->dtype),
         elements = (double)gir_type_elements(scores);
  gir_kernel marks = gir_dense_kernel(scores, 1 + flag), rows = gir_dense_kernel(scores, flag),
             select = gir_dense_kernel(scores, 2);
  rows.stream.extra_stages = GIR_REDUCTION_STAGES;
  rows.stream.indexed_elements = select.stream.indexed_elements = elements;
  out->items[out->count++] = marks;
  out->items[out->count++] = rows;
  out->items[out->count++] = select;
}

/* The gradient of an embedding, or of picking rows. PyTorch sorts the indices and adds each row's
 * terms in turn, with no atomics. */
static void sum_sorted_rows(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  enum { INDICES = 1, SORT_LAUNCHES = 12 };
  size_t rank = gir_op_operand_type(layout->graph, op, INDICES)->rank;
  if (rank < 2 || layout->values[op->operands[INDICES]].steps[rank - 1] != 0)
    return;
  kernel->stream.chores[GIR_CHORE_ATOMIC] = kernel->stream.indexed_elements = 0;
  kernel->stream.extra_launches += SORT_LAUNCHES;
}

static gir_library attention_library(const gir_dispatcher *d, const gir_op *op) {
  static const gir_library libraries[] = {[GIR_BACKEND_CUDNN] = GIR_LIBRARY_CUDNN,
                                          [GIR_BACKEND_FLASH] = GIR_LIBRARY_FLASH,
                                          [GIR_BACKEND_EFFICIENT] = GIR_LIBRARY_EFFICIENT,
                                          /* The graph is costed as it is written. */
                                          [GIR_BACKEND_MATH] = GIR_LIBRARY_EFFICIENT};
  /* No FlashAttention takes f32. */
  if (d->attention && gir_width_of(gir_op_operand_type(d->layout->graph, op, 0)->dtype) == GIR_HALF)
    return d->attention;
  return libraries[gir_sdpa_backend_of(d->layout->graph, op, d->sdpa)];
}

void gir_dispatch(gir_kernels *out, gir_dispatcher *dispatcher, const gir_op *op,
                  const gir_work *work) {
  gir_kernel kernel = gir_describe_kernel(dispatcher->layout, op, work);
  if (kernel.family != GIR_FAMILY_COLLECTIVE)
    kernel.cold_bytes = cold_bytes(dispatcher, op, kernel.bytes);
  out->count = 0;
  if (gir_is_image_kernel(&kernel)) {
    gir_dispatch_image_kernel(out, dispatcher->layout, op, &kernel);
    return;
  }
  if (gir_op_is(op, &gir_op_matmul)) {
    copy_for_blas(out, dispatcher, op, 0);
    copy_for_blas(out, dispatcher, op, 1);
  } else if (kernel.family == GIR_FAMILY_SOFTMAX || kernel.family == GIR_FAMILY_LAYER_NORM ||
             kernel.family == GIR_FAMILY_RMS_NORM) {
    add_row_helpers(out, dispatcher->layout, op);
    if (out->count > 0) { /* The first kernel brings the operands into L2. */
      out->items[0].cold_bytes = fmin(kernel.cold_bytes, out->items[0].bytes);
      kernel.cold_bytes = 0;
    }
  }
  if (clones_operand(dispatcher->layout, op))
    out->items[out->count++] =
        gir_dense_kernel(gir_op_result_type(dispatcher->layout->graph, op, 0), 2);
  if (kernel.family == GIR_FAMILY_MATMUL)
    gir_dispatch_quantized(out, &kernel, dispatcher->layout, op);
  if (kernel.family == GIR_FAMILY_ATTENTION && kernel.library != GIR_LIBRARY_SERVING)
    kernel.library = attention_library(dispatcher, op);
  if (gir_op_is(op, &gir_op_scatter_elements) && op->tags->phase == GIR_PHASE_BACKWARD)
    sum_sorted_rows(&kernel, dispatcher->layout, op);
  if (gir_is_sdpa_softmax(op))
    guard_empty_rows(out, gir_op_result_type(dispatcher->layout->graph, op, 0));
  out->items[out->count++] = kernel;
  if (adds_bias_apart(dispatcher->layout, op))
    out->items[out->count++] =
        gir_bias_kernel(gir_op_result_type(dispatcher->layout->graph, op, 0));
}
