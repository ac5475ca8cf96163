/* Gathers and scatters along one axis. */
#include "kernels/cuda/tiled/launch.h"

/* A longer list than this, on average, is slower to walk than atomic additions are. */
enum { LONGEST_LIST = 32 };

static gir_status launch_picks(bool *is_done, gir_cuda_job *job, const char *action,
                               const gir_axis_picks *picks, const char *type, bool moves_vectors) {
  enum { ONLY_INDICES = 2 };
  gir_cuda_site_params params = {.axis = picks->axis,
                                 .axis_number = (int)picks->axis_number,
                                 .has_long_indices = picks->indices.dtype == GIR_I64};
  gir_cuda_map map = {GIR_TENSORS(picks->packed), GIR_TENSORS(picks->data, picks->indices)};
  int64_t width = per_vector(&picks->packed);
  gir_cuda_frame frame = gir_cuda_find_sites(&params.sites, &map, width);
  if (!moves_vectors || !frame.is_aligned || frame.repeated != ONLY_INDICES ||
      picks->axis.step % width != 0)
    frame = gir_cuda_find_sites(&params.sites, &map, 1);
  *is_done = frame.is_aligned;
  if (!*is_done)
    return GIR_OK;
  GIR_TRY(gir_cuda_check_indices(&params.check, job, 1));
  return gir_tiled_launch(
      job, GIR_TILED(gir_cuda_site_params, &params, params.sites.header.chunks, ANY_BLOCKS),
      "tiled_%s<%s, %zu, %d>", action, type, frame.rank, (int)frame.width);
}

gir_status gir_tiled_picks(bool *is_done, gir_cuda_job *job, gir_pick_action action,
                           const gir_axis_picks *picks) {
  if (action == GIR_PICK_COMBINE)
    return launch_picks(is_done, job, "add", picks, type_of(&picks->packed), false);
  gir_tensor bits = gir_cuda_as_bits(&picks->packed);
  return launch_picks(is_done, job, action == GIR_PICK_GATHER ? "gather" : "overwrite", picks,
                      type_of(&bits), true);
}

/* Whether each index names a whole slice of the result. */
static bool names_slices(const gir_tensor *indices, const gir_tensor *result, size_t axis) {
  for (size_t a = 0; a < result->rank; a++)
    if (a != axis &&
        (indices->dims[a] != result->dims[a] || (indices->dims[a] > 1 && indices->steps[a] != 0)))
      return false;
  return true;
}

static gir_status link_updates(gir_cuda_job *job, const gir_tensor *heads, const gir_tensor *next,
                               size_t axis) {
  gir_axis_picks picks = {*next, *next, *next, {heads->dims[0], 1}, axis};
  picks.data.data = heads->data;
  picks.data.steps[0] = 0;
  picks.indices.data = job->operands[1].data;
  picks.indices.dtype = job->operands[1].dtype;
  picks.indices.steps[0] = job->operands[1].steps[axis];
  bool is_done;
  GIR_TRY(gir_cuda_fill(job, heads, -1));
  GIR_TRY(launch_picks(&is_done, job, "link", &picks, "i32", false));
  assert(is_done);
  return GIR_OK;
}

gir_status gir_tiled_add_slices(bool *is_done, gir_cuda_job *job) {
  enum { X = 1, HEADS = 2 };
  const gir_tensor *result = job->results;
  size_t axis = gir_cuda_dim(job), used = job->used;
  gir_tensor heads, next, updates = job->operands[2];
  int64_t count = updates.dims[axis], size = result->dims[axis], width = per_vector(result);
  *is_done = gir_dtype_is_float(result->dtype) && names_slices(&job->operands[1], result, axis) &&
             has_short_indices(size, count) && count > 1 && count <= LONGEST_LIST * size &&
             updates.steps[axis] % width == 0;
  if (!*is_done)
    return GIR_OK;
  GIR_TRY(gir_cuda_temporary(&heads, job, GIR_I32, GIR_DIMS(size)));
  GIR_TRY(gir_cuda_temporary(&next, job, GIR_I32, GIR_DIMS(count)));
  gir_cuda_site_params params = {.axis = {count, updates.steps[axis]}, .next = (int *)next.data};
  updates.dims[axis] = 1;
  gir_cuda_map map = {GIR_TENSORS(*result),
                      GIR_TENSORS(*job->operands, gir_cuda_spread(&heads, axis, result), updates)};
  gir_cuda_frame frame = gir_cuda_find_sites(&params.sites, &map, width);
  *is_done = frame.is_aligned && (frame.repeated | X) == (X | HEADS);
  if (!*is_done) {
    job->used = used;
    return GIR_OK;
  }
  GIR_TRY(link_updates(job, &heads, &next, axis));
  return gir_tiled_launch(
      job, GIR_TILED(gir_cuda_site_params, &params, params.sites.header.chunks, ANY_BLOCKS),
      "tiled_sum_lists<%s, %zu, %d>", type_of(result), frame.rank, (int)(frame.repeated & X));
}
