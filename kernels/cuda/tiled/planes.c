/* Pools and pads. */
#include "kernels/cuda/tiled/launch.h"
#include "ops/window.h"

enum { WIDEST_POOL = 5, WIDEST_WINDOW = 16, INDEXED_CHANNELS = 4 };

static bool is_square_window(const gir_cuda_window_axis *down, const gir_cuda_window_axis *across) {
  return down->kernel == across->kernel && down->stride == across->stride &&
         down->pad_before == across->pad_before;
}

/* Whether every window has a tap inside, and the sizes suit the templates. */
static bool is_usual(const gir_cuda_window_axis *axis) {
  return axis->dilation == 1 && gir_max_i64(axis->kernel, axis->stride) <= WIDEST_WINDOW &&
         gir_min_i64(axis->pad_before, axis->pad_after) >= 0 &&
         gir_max_i64(axis->pad_before, axis->pad_after) < axis->kernel &&
         has_short_indices(axis->positions, axis->size) &&
         (axis->positions - 1) * axis->stride < axis->size + axis->pad_before;
}

static bool counts_every_tap(const gir_op *op, const gir_cuda_window_axis *axis) {
  int64_t beyond =
      (axis->positions - 1) * axis->stride + axis->kernel - axis->pad_before - axis->size;
  return gir_op_bool(op, "count_pads") ? beyond <= axis->pad_after
                                       : beyond <= 0 && axis->pad_before == 0;
}

static bool is_tiled_by_windows(const gir_cuda_window_axis *axis) {
  return axis->kernel == axis->stride && axis->pad_before == 0 &&
         axis->size == axis->positions * axis->stride;
}

/* For the commonest row-major pools, which can move whole vectors. */
static gir_status pool_lines(bool *is_done, gir_cuda_job *job, const gir_cuda_window_axis *down,
                             const gir_cuda_window_axis *across) {
  const gir_op *op = job->op;
  const gir_tensor *x = job->operands, *result = job->results, *indices = gir_cuda_result(job, 1);
  bool is_mean = gir_op_is(op, &gir_op_avg_pool),
       is_gradient = gir_op_is(op, &gir_op_avg_pool_grad);
  int64_t width = widest_chunk(x, across->size),
          pooled = gir_tensor_elements(is_gradient ? x : result);
  *is_done = is_plain_float(x) && is_plain_float(result) && is_absent_or_plain(indices, GIR_I64) &&
             is_square_window(down, across) && across->stride <= 2 &&
             across->kernel <= WIDEST_POOL && width >= 2 &&
             across->size == across->positions * across->stride &&
             has_short_indices(pooled, down->size * across->size) &&
             (!is_mean || (counts_every_tap(op, down) && counts_every_tap(op, across))) &&
             (!is_gradient || (is_tiled_by_windows(down) && is_tiled_by_windows(across)));
  if (!*is_done)
    return GIR_OK;
  int64_t threads = pooled * across->stride / width;
  gir_cuda_pool_params params = {.x = x->data,
                                 .result = result->data,
                                 .indices = (gir_index *)data_of(indices),
                                 .across = gir_cuda_divisor_of(across->size / width),
                                 .down = gir_cuda_divisor_of(down->positions),
                                 .threads = (unsigned)threads,
                                 .height = (unsigned)down->size};
  gir_tiled_kernel kernel = GIR_TILED(gir_cuda_pool_params, &params, threads, ANY_BLOCKS);
  if (is_gradient)
    return gir_tiled_launch(job, kernel, "spread_lines<%s, %d, %d>", type_of(x),
                            (int)across->stride, (int)width);
  return gir_tiled_launch(job, kernel, "pool_lines<%s, %d, %d, %d, %d, %d, %d>", type_of(x),
                          (int)across->kernel, (int)across->stride, (int)across->pad_before,
                          (int)width, is_mean, indices != NULL);
}

static gir_cuda_pool_axis describe_axis(const gir_cuda_window_axis *axis, bool is_gradient) {
  return (gir_cuda_pool_axis){gir_cuda_divisor_of(is_gradient ? axis->size : axis->positions),
                              (int)axis->size, (int)axis->positions, (int)axis->pad_before,
                              (int)axis->pad_after};
}

static gir_status pool_pixels(bool *is_done, gir_cuda_job *job, const gir_cuda_window_axis *down,
                              const gir_cuda_window_axis *across) {
  const gir_tensor *x = job->operands, *result = job->results, *indices = gir_cuda_result(job, 1);
  bool is_max = gir_op_is(job->op, &gir_op_max_pool),
       is_gradient = gir_op_is(job->op, &gir_op_avg_pool_grad);
  bool is_last = lies_as(result, x->dtype, true) && lies_as(x, x->dtype, true);
  int64_t channels = is_last ? x->dims[1] : 1, width = widest_chunk(x, channels);
  width = indices ? gir_min_i64(width, INDEXED_CHANNELS) : width;
  int64_t threads = gir_tensor_elements(result) / width;
  *is_done = gir_dtype_is_float(x->dtype) && lies_as(x, x->dtype, is_last) &&
             lies_as(result, x->dtype, is_last) && lies_as(indices, GIR_I64, is_last) &&
             has_short_indices(threads, gir_tensor_extent(x, GIR_LEADING_AXES, x->rank) * channels);
  if (!*is_done)
    return GIR_OK;
  gir_cuda_pixel_params params = {.x = x->data,
                                  .result = result->data,
                                  .indices = (gir_index *)data_of(indices),
                                  .down = describe_axis(down, is_gradient),
                                  .across = describe_axis(across, is_gradient),
                                  .vectors = gir_cuda_divisor_of(channels / width),
                                  .threads = (unsigned)threads,
                                  .counts_pads = !is_max && gir_op_bool(job->op, "count_pads")};
  return gir_tiled_launch(job, GIR_TILED(gir_cuda_pixel_params, &params, threads, ANY_BLOCKS),
                          "pool_%s<Pixel<%s, %d, %d, %d, %d, %d>, %d>", is_max ? "maxima" : "means",
                          type_of(x), (int)width, (int)down->kernel, (int)across->kernel,
                          (int)down->stride, (int)across->stride, indices || is_gradient);
}

gir_status gir_tiled_pool(bool *is_done, gir_cuda_job *job, const gir_cuda_window_axis *axes) {
  const gir_cuda_window_axis *down = &axes[1], *across = &axes[2];
  *is_done = job->operands->rank <= GIR_LEADING_AXES + 2 && is_usual(down) && is_usual(across);
  if (!*is_done)
    return GIR_OK;
  GIR_TRY(pool_lines(is_done, job, down, across));
  return *is_done ? GIR_OK : pool_pixels(is_done, job, down, across);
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
