/* Pools and pads. */
#include "kernels/cuda/tiled/launch.h"
#include "ops/window.h"

enum { WIDEST_POOL = 5 };

static bool is_square_window(const gir_cuda_window_axis *down, const gir_cuda_window_axis *across) {
  return down->kernel == across->kernel && down->stride == across->stride &&
         down->pad_before == across->pad_before && down->dilation == 1 && across->dilation == 1;
}

gir_status gir_tiled_max_pool(bool *is_done, gir_cuda_job *job, const gir_cuda_window_axis *axes) {
  const gir_tensor *x = job->operands, *result = job->results;
  const gir_cuda_window_axis *down = &axes[1], *across = &axes[2];
  int64_t width = across->size % per_vector(x) ? per_vector(x) / 2 : per_vector(x);
  *is_done = job->op->result_count == 1 && x->rank == GIR_LEADING_AXES + 2 && is_plain_float(x) &&
             is_plain_float(result) && is_square_window(down, across) && across->stride <= 2 &&
             across->kernel <= WIDEST_POOL && across->pad_before >= 0 &&
             across->pad_before < across->kernel && across->size % width == 0 &&
             across->size == across->positions * across->stride &&
             has_short_indices(down->size, across->size) &&
             gir_tensor_elements(result) <= INT32_MAX / 2;
  if (!*is_done)
    return GIR_OK;
  int64_t threads = gir_tensor_elements(result) * across->stride / width;
  gir_cuda_pool_params params = {.x = x->data,
                                 .result = result->data,
                                 .across = gir_cuda_divisor_of(across->size / width),
                                 .down = gir_cuda_divisor_of(down->positions),
                                 .threads = (unsigned)threads,
                                 .height = (unsigned)down->size};
  return gir_tiled_launch(job, GIR_TILED(gir_cuda_pool_params, &params, threads, ANY_BLOCKS),
                          "tiled_max_pool<%s, %d, %d, %d, %d>", type_of(x), (int)across->kernel,
                          (int)across->stride, (int)across->pad_before, (int)width);
}

gir_status gir_tiled_pad(bool *is_done, gir_cuda_job *job) {
  const gir_tensor *x = job->operands, *result = job->results;
  const int64_t *pads = gir_op_dims(job->op, "pads").items;
  size_t rank = x->rank;
  *is_done = rank > 0 && rank <= GIR_CUDA_COMMON_RANK && x->steps[rank - 1] == 1 &&
             gir_cuda_is_plain(result, x->dtype) && result->dims[rank - 1] >= per_vector(x) &&
             gir_tensor_elements(result) <= INT32_MAX / 2;
  for (size_t axis = 0; axis < rank; axis++)
    *is_done &= x->dims[axis] < GIR_CUDA_LONGEST_ROW && llabs(pads[axis]) < GIR_CUDA_LONGEST_ROW;
  if (!*is_done)
    return GIR_OK;
  gir_cuda_pad_params params = {x->data, data_of(gir_cuda_operand(job, 1)), result->data,
                                (unsigned)gir_tensor_elements(result)};
  for (size_t axis = 0; axis < rank; axis++)
    params.axes[rank - 1 - axis] =
        (gir_cuda_pad_axis){x->steps[axis], gir_cuda_divisor_of(result->dims[axis]),
                            (unsigned)x->dims[axis], (int)pads[axis]};
  int64_t threads = gir_ceil_div(params.elements, per_vector(x));
  return gir_tiled_launch(job, GIR_TILED(gir_cuda_pad_params, &params, threads, ANY_BLOCKS),
                          "tiled_pad<u%d, %d>", (int)(8 * gir_dtype_size(x->dtype)), (int)rank);
}
