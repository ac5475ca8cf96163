#include "cost/model/describe.h"

#include "analysis/formats.h"
#include "cost/devices/collectives.h"
#include "cost/model/model.h"

#include <assert.h>

static void describe_collective(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  *kernel = gir_collective_kernel(gir_collective_shape_of(layout->graph, op));
}

/* NULL for a plain pass over memory. There is no default, so that the compiler reports a new kind.
 */
static gir_describer *describer_of(gir_kernel_kind kind) {
  switch (kind) {
  case GIR_KERNEL_INSTRUCTION:
  case GIR_KERNEL_DIVISION:
  case GIR_KERNEL_FUNCTION:
  case GIR_KERNEL_POWER:
  case GIR_KERNEL_FUSED:
  case GIR_KERNEL_SCALING:
    return gir_describe_map;
  case GIR_KERNEL_RANDOM:
    return gir_describe_random;
  case GIR_KERNEL_COPY:
    return gir_describe_copies;
  case GIR_KERNEL_PAD:
    return gir_describe_pad;
  case GIR_KERNEL_GATHER:
    return gir_describe_gather;
  case GIR_KERNEL_SCATTER:
    return gir_describe_scatter;
  case GIR_KERNEL_REDUCTION:
    return gir_describe_reduction;
  case GIR_KERNEL_SCAN:
    return gir_describe_scan;
  case GIR_KERNEL_SORT:
    return gir_describe_sort;
  case GIR_KERNEL_WINDOW:
    return gir_describe_window;
  case GIR_KERNEL_SOFTMAX:
  case GIR_KERNEL_SOFTMAX_GRAD:
    return gir_describe_softmax;
  case GIR_KERNEL_LAYER_NORM:
  case GIR_KERNEL_RMS_NORM:
  case GIR_KERNEL_ROW_NORM_GRAD:
    return gir_describe_row_norm;
  case GIR_KERNEL_CHANNEL_NORM:
  case GIR_KERNEL_CHANNEL_NORM_GRAD:
    return gir_describe_channel_norm;
  case GIR_KERNEL_MATMUL:
  case GIR_KERNEL_QUANTIZED_MATMUL:
  case GIR_KERNEL_GROUPED_MATMUL:
  case GIR_KERNEL_GROUPED_MATMUL_WEIGHT_GRAD:
    return gir_describe_matmul;
  case GIR_KERNEL_CONV:
  case GIR_KERNEL_CONV_TRANSPOSE:
  case GIR_KERNEL_CONV_WEIGHT_GRAD:
    return gir_describe_conv;
  case GIR_KERNEL_ATTENTION:
  case GIR_KERNEL_ATTENTION_GRAD:
    return gir_describe_attention;
  case GIR_KERNEL_PICK_KEYS:
    return gir_describe_pick_keys;
  case GIR_KERNEL_SPARSE_ATTENTION:
    return gir_describe_sparse_attention;
  case GIR_KERNEL_CAUSAL_CONV:
    return gir_describe_causal_conv;
  case GIR_KERNEL_RECURRENCE:
    return gir_describe_recurrence;
  case GIR_KERNEL_COLLECTIVE:
    return describe_collective;
  case GIR_KERNEL_UNSTATED:
  case GIR_KERNEL_NONE:
  case GIR_KERNEL_FILL:
    break;
  }
  assert(kind != GIR_KERNEL_UNSTATED);
  return NULL;
}

gir_kernel gir_describe_kernel(const gir_layout *layout, const gir_op *op, const gir_work *work) {
  gir_value typical = op->operand_count ? op->operands[0] : op->first_result;
  gir_kernel kernel = {.family = GIR_FAMILY_ELEMENTWISE,
                       .dtype = gir_value_type(layout->graph, typical)->dtype,
                       .flops = (double)work->counts.flops,
                       .bytes = (double)work->bytes_moved,
                       .is_unlike_measurements = true,
                       .op_name = op->def->name,
                       .stream = {.is_wrapped = false}};
  /* A fill, or a copy of one number. */
  kernel.stream.only_writes =
      op->result_count == 1 &&
      work->bytes_moved <=
          gir_type_bytes(gir_op_result_type(layout->graph, op, 0)) + (int64_t)sizeof(double);
  gir_describer *describe =
      describer_of(gir_pool_of_gradient(layout->graph, op) ? GIR_KERNEL_WINDOW : op->def->kernel);
  if (describe)
    describe(&kernel, layout, op);
  return kernel;
}
