#include "cost/framework/images.h"

#include "analysis/formats.h"
#include "cost/model/model.h"
#include "cost/model/streams.h"
#include "cost/model/tensor_conv.h"
#include "ops/ops.h"
#include "ops/window.h"

#include <math.h>

#define MOST_BYTES 0x1p56 /* No device has as much, and sums of it do not overflow. */

static bool is_conv(const gir_op *op) {
  gir_kernel_kind kind = op->def->kernel;
  return kind == GIR_KERNEL_CONV || kind == GIR_KERNEL_CONV_TRANSPOSE ||
         kind == GIR_KERNEL_CONV_WEIGHT_GRAD;
}

/* A convolution's two gradients share one copy of the incoming one. */
static bool was_just_copied(const gir_graph *graph, const gir_op *op, size_t operand) {
  return op->tags->phase == GIR_PHASE_BACKWARD && gir_op_index(graph, op) > 0 && is_conv(op - 1) &&
         op[-1].operands[0] == op->operands[operand];
}

/* Whether the kernel reads the operand as a dense batch of images. */
static bool reads_densely(const gir_graph *graph, const gir_op *op, const gir_kernel *kernel,
                          size_t operand) {
  if (gir_op_operand_type(graph, op, operand)->rank <= GIR_LEADING_AXES)
    return false;
  if (is_conv(op))
    return (operand == 0 || kernel->conv.pass == GIR_CONV_WEIGHT) &&
           !was_just_copied(graph, op, operand);
  if (GIR_OP_IS_ONE_OF(op, &gir_op_batch_norm, &gir_op_batch_norm_grad))
    return kernel->library == GIR_LIBRARY_CUDNN; /* PyTorch's own kernels follow strides. */
  /* A group norm's gradient has the copy of x that the forward pass made. */
  return operand == 0 && !gir_pool_of_gradient(graph, op);
}

static bool needs_copy(const gir_layout *layout, const gir_op *op, const gir_kernel *kernel,
                       size_t operand) {
  return reads_densely(layout->graph, op, kernel, operand) &&
         !gir_is_contiguous(layout, op->operands[operand], gir_runs_channels_last(layout, op));
}

static size_t image_operands(const gir_op *op) { return op->operand_count < 2 ? 1 : 2; }

/* Into channels last, it is priced as the transpose that goes the other way. */
static gir_kernel copy_of(const gir_layout *layout, const gir_op *op, size_t operand) {
  const gir_type *type = gir_op_operand_type(layout->graph, op, operand);
  gir_kernel copy = gir_copy_kernel(layout, op, operand, gir_type_dims(type));
  if (gir_runs_channels_last(layout, op)) {
    copy.stream.indexed_elements = (double)gir_type_elements(type);
    copy.stream.scattered_elements =
        gir_lies_channels_last(layout, op->operands[operand]) ? 0 : copy.stream.indexed_elements;
  }
  return copy;
}

gir_kernel gir_bias_kernel(const gir_type *result) {
  gir_kernel add = gir_dense_kernel(result, 2);
  add.stream.indexed_elements = (double)gir_type_elements(result);
  add.stream.arithmetic.instructions = add.stream.indexed_elements;
  return add;
}

void gir_dispatch_image_kernel(gir_kernels *out, const gir_layout *layout, const gir_op *op,
                               const gir_kernel *kernel) {
  for (size_t i = 0; i < image_operands(op); i++)
    if (needs_copy(layout, op, kernel, i))
      out->items[out->count++] = copy_of(layout, op, i);
  out->items[out->count++] = *kernel;
  /* An integer convolution adds its bias as it scales its sums. */
  if (is_conv(op) && kernel->library == GIR_LIBRARY_CUDNN && op->operand_count > 2 &&
      gir_dtype_is_float(kernel->dtype))
    out->items[out->count++] = gir_bias_kernel(gir_op_result_type(layout->graph, op, 0));
}

gir_scratch gir_image_scratch(const gir_layout *layout, const gir_op *op, bool tf32) {
  gir_kernel_kind kind = op->def->kernel;
  if (!is_conv(op) && kind != GIR_KERNEL_WINDOW && kind != GIR_KERNEL_CHANNEL_NORM &&
      kind != GIR_KERNEL_CHANNEL_NORM_GRAD)
    return (gir_scratch){0};
  gir_kernel kernel = gir_describe_kernel(layout, op, &(gir_work){0});
  double copies = 0, workspace = 0;
  for (size_t i = 0; gir_is_image_kernel(&kernel) && i < image_operands(op); i++)
    if (needs_copy(layout, op, &kernel, i))
      copies += (double)gir_type_bytes(gir_op_operand_type(layout->graph, op, i));
  /* PyTorch finds the indices even if nothing reads them. */
  if (gir_op_is(op, &gir_op_max_pool) && op->result_count == 1)
    copies += (double)gir_type_elements(gir_op_result_type(layout->graph, op, 0)) * sizeof(int64_t);
  bool has_tensor_cores =
      kernel.dtype == GIR_F16 || kernel.dtype == GIR_BF16 || (kernel.dtype == GIR_F32 && tf32);
  if (kernel.family == GIR_FAMILY_CONV && has_tensor_cores) {
    gir_conv_staging staging = gir_stage_conv(&kernel.conv, kernel.dtype);
    workspace = staging.copy_bytes + staging.partial_bytes;
  }
  return (gir_scratch){(int64_t)fmin(copies, MOST_BYTES), (int64_t)fmin(workspace, MOST_BYTES)};
}
