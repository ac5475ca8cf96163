/* Gathers and scatters. The packed tensor is a gather's result or a scatter's updates; each of its
 * rows has one tuple of indices, and its columns are the data's axes after those that they index.
 */
#include "kernels/cuda/ops.h"

typedef struct picks {
  gir_tensor data;    /* In the packed shape, with steps of 0 where the indices decide. */
  gir_tensor indices; /* With the packed tensor's rows. */
  gir_axes columns, tuple;
  size_t first_axis, width;
} picks;

typedef picks picker(const gir_cuda_job *job, const gir_tensor *data, const gir_tensor *packed);

static picks pick_runs(const gir_tensor *data, const gir_tensor *packed, size_t first_axis,
                       size_t width) {
  size_t trailing = data->rank - first_axis - width, rows = packed->rank - trailing;
  picks p = {*packed, .columns = gir_axes_from(rows), .first_axis = first_axis, .width = width};
  p.data.data = data->data;
  p.data.dtype = data->dtype;
  for (size_t a = 0; a < packed->rank; a++)
    p.data.steps[a] = a < first_axis ? data->steps[a]
                      : a >= rows    ? data->steps[a - rows + first_axis + width]
                                     : 0;
  return p;
}

static picks pick_slices(const gir_cuda_job *job, const gir_tensor *data,
                         const gir_tensor *packed) {
  const gir_tensor *indices = &job->operands[1];
  size_t axis = gir_cuda_dim(job);
  picks p = pick_runs(data, packed, axis, 1);
  p.indices = gir_tensor_broadcast(indices, (gir_dims){packed->dims, axis + indices->rank});
  return p;
}

static picks pick_elements(const gir_cuda_job *job, const gir_tensor *data,
                           const gir_tensor *packed) {
  picks p = {*data, job->operands[1], .first_axis = gir_cuda_dim(job), .width = 1};
  memcpy(p.data.dims, packed->dims, sizeof p.data.dims);
  p.data.steps[p.first_axis] = 0;
  return p;
}

static picks pick_tuples(const gir_cuda_job *job, const gir_tensor *data,
                         const gir_tensor *packed) {
  const gir_tensor *indices = &job->operands[1];
  const gir_attr *batch_axes = gir_op_attr(job->op, "batch_dims");
  picks p = pick_runs(data, packed, batch_axes ? (size_t)batch_axes->dim : 0,
                      (size_t)indices->dims[indices->rank - 1]);
  p.indices = *indices;
  p.tuple = gir_only_axis(indices->rank - 1);
  return p;
}

static int64_t extent_of(const gir_tensor *tensor, gir_axes axes) {
  int64_t product = 1;
  for (size_t a = 0; a < tensor->rank; a++)
    product *= axes & gir_only_axis(a) ? tensor->dims[a] : 1;
  return product;
}

static gir_status run_picks(gir_cuda_job *job, gir_pick_action action, gir_cuda_fold fold,
                            picker *pick, const gir_tensor *data, const gir_tensor *packed) {
  static const char *const kernels[] = {[GIR_PICK_GATHER] = "gir_gather",
                                        [GIR_PICK_OVERWRITE] = "gir_overwrite",
                                        [GIR_PICK_COMBINE] = "gir_combine"};
  picks p = pick(job, data, packed);
  gir_cuda_pick_params params = {.data = gir_cuda_matrix_of(&p.data, p.columns),
                                 .indices = gir_cuda_matrix_of(&p.indices, p.tuple),
                                 .packed = gir_cuda_matrix_of(packed, p.columns),
                                 .rows = extent_of(packed, ~p.columns),
                                 .length = extent_of(packed, p.columns),
                                 .first_axis = (int)p.first_axis,
                                 .width = (int)p.width,
                                 .fold = fold};
  for (size_t i = 0; i < p.width; i++)
    params.indexed[i] =
        (gir_cuda_axis){data->dims[p.first_axis + i], data->steps[p.first_axis + i]};
  bool is_done = false;
  if (!p.tuple && (action != GIR_PICK_COMBINE || (fold == GIR_CUDA_ADD && data->dtype == GIR_F32)))
    GIR_TRY(gir_tiled_picks(&is_done, job, action,
                            &(gir_axis_picks){p.data, gir_cuda_spread(&p.indices, 0, packed),
                                              *packed, params.indexed[0], p.first_axis}));
  if (is_done)
    return GIR_OK;
  GIR_TRY(gir_cuda_check_indices(&params.check, job, 1));
  int64_t per_chunk = GIR_CUDA_VECTOR_BYTES / gir_dtype_size(data->dtype);
  params.chunks_per_row = gir_max_i64(gir_ceil_div(params.length, per_chunk), 1);
  return gir_cuda_launch(job, kernels[action], params.rows * params.chunks_per_row, &params);
}

static gir_status gather(gir_cuda_job *job, picker *pick) {
  return run_picks(job, GIR_PICK_GATHER, GIR_CUDA_ADD, pick, job->operands, job->results);
}

/* Updates are combined in f32 or i64, which have atomic instructions. */
static gir_status combine(gir_cuda_job *job, picker *pick, gir_cuda_fold fold) {
  const gir_tensor *result = job->results;
  gir_dtype lane = gir_dtype_is_float(result->dtype) ? GIR_F32 : GIR_I64;
  gir_tensor wide = *result;
  if (result->dtype != lane)
    GIR_TRY(gir_cuda_temporary_like(&wide, job, lane, result));
  GIR_TRY(gir_cuda_copy(job, &wide, job->operands));
  GIR_TRY(run_picks(job, GIR_PICK_COMBINE, fold, pick, &wide, &job->operands[2]));
  return result->dtype == lane ? GIR_OK : gir_cuda_copy(job, result, &wide);
}

static gir_status scatter(gir_cuda_job *job, picker *pick) {
  if (gir_op_word_is(job->op, "reduce", "none")) {
    GIR_TRY(gir_cuda_copy(job, job->results, job->operands));
    return run_picks(job, GIR_PICK_OVERWRITE, GIR_CUDA_ADD, pick, job->results, &job->operands[2]);
  }
  gir_cuda_fold fold = gir_op_word_is(job->op, "reduce", "add")   ? GIR_CUDA_ADD
                       : gir_op_word_is(job->op, "reduce", "mul") ? GIR_CUDA_MUL
                       : gir_op_word_is(job->op, "reduce", "min") ? GIR_CUDA_MIN
                                                                  : GIR_CUDA_MAX;
  GIR_TRY(gir_cuda_check_lanes(job));
  bool is_done = false;
  if (pick == pick_elements && fold == GIR_CUDA_ADD)
    GIR_TRY(gir_tiled_add_slices(&is_done, job));
  return is_done ? GIR_OK : combine(job, pick, fold);
}

gir_status gir_cuda_gather(gir_cuda_job *job) { return gather(job, pick_slices); }
gir_status gir_cuda_gather_elements(gir_cuda_job *job) { return gather(job, pick_elements); }
gir_status gir_cuda_gather_nd(gir_cuda_job *job) { return gather(job, pick_tuples); }
gir_status gir_cuda_scatter_elements(gir_cuda_job *job) { return scatter(job, pick_elements); }
gir_status gir_cuda_scatter_nd(gir_cuda_job *job) { return scatter(job, pick_tuples); }
