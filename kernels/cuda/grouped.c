/* grouped_matmul and its weight's gradient, on gir's own kernel. The sizes of the groups never
 * reach the host, which cuBLASLt would need them on. */
#include "kernels/cuda/ops.h"
#include "kernels/cuda/tiled/launch.h"

enum { X, WEIGHT, EXPERTS, SCALES };
enum { MOST_STAGES = 4 };
/* The kernel counts rows, columns and tiles in an int. */
enum { MOST_ITEMS = 1 << 30 };

static gir_status take_ints(int **out, gir_cuda_job *job, int64_t count) {
  gir_tensor ints;
  GIR_TRY(gir_cuda_temporary(&ints, job, GIR_I32, GIR_DIMS(count)));
  *out = (int *)ints.data;
  return GIR_OK;
}

/* Fills in the order and the groups. Each expert is one group, unless they are cut into tiles. */
static gir_status group_rows(gir_cuda_grouped_params *out, gir_cuda_job *job, int64_t count,
                             bool is_cut) {
  gir_tensor experts;
  GIR_TRY(gir_cuda_stage(&experts, job, &job->operands[EXPERTS], GIR_I64));
  int64_t rows = experts.dims[0], parts = gir_ceil_div(rows, GIR_CUDA_THREADS);
  gir_cuda_grouping_params p = {(const gir_index *)experts.data, .rows = (int)rows,
                                .count = (int)count, .parts = (int)parts, .is_cut = is_cut};
  int *groups;
  GIR_TRY(gir_cuda_check_indices(&p.check, job, EXPERTS));
  GIR_TRY(take_ints(&p.ranks, job, rows));
  GIR_TRY(take_ints(&p.counts, job, parts * count));
  GIR_TRY(take_ints(&p.totals, job, count));
  GIR_TRY(take_ints(&p.order, job, rows));
  GIR_TRY(take_ints(&p.group_count, job, 1));
  GIR_TRY(
      take_ints(&groups, job,
                (count + rows / GIR_CUDA_TILE_ROWS) * (int64_t)(sizeof *p.groups / sizeof(int))));
  out->groups = p.groups = (gir_cuda_group *)groups;
  out->order = p.order;
  out->group_count = p.group_count;
  GIR_TRY(gir_cuda_launch(job, "gir_count_groups", rows, &p));
  GIR_TRY(gir_cuda_launch(job, "gir_sum_groups", count * GIR_CUDA_WARP, &p));
  return gir_cuda_launch(job, "gir_place_groups", rows + count + 1, &p);
}

static int64_t step_bytes(const gir_tensor *t, size_t axis) {
  return t->dims[axis] > 1 ? t->steps[axis] * gir_dtype_size(t->dtype) : 0;
}

/* Whether its last axis is whole, aligned vectors. */
static bool has_lines(const gir_tensor *t) {
  size_t last = t->rank - 1;
  int64_t bytes = t->dims[last] * gir_dtype_size(t->dtype);
  for (size_t axis = 0; axis < last; axis++)
    bytes |= step_bytes(t, axis);
  return t->steps[last] == 1 && bytes % GIR_CUDA_VECTOR_BYTES == 0 && gir_cuda_is_aligned(t->data);
}

/* A temporary of the tensor's shape, whose lines have room for whole vectors. */
static gir_status take_lines(gir_tensor *out, gir_cuda_job *job, const gir_tensor *t) {
  gir_tensor room = *t;
  size_t last = t->rank - 1;
  room.dims[last] += -t->dims[last] & (per_vector(t) - 1);
  gir_cuda_fall_back(job, "its rows are not whole, aligned vectors");
  GIR_TRY(gir_cuda_temporary(out, job, t->dtype, gir_tensor_dims(&room)));
  if (room.dims[last] > t->dims[last])
    GIR_TRY(gir_cuda_fill(job, out, 0));
  out->dims[last] = t->dims[last];
  return GIR_OK;
}

static gir_status stage_lines(gir_tensor *t, gir_cuda_job *job) {
  gir_tensor source = *t;
  if (has_lines(t))
    return GIR_OK;
  GIR_TRY(take_lines(t, job, &source));
  return gir_cuda_copy(job, t, &source);
}

static gir_status launch(gir_cuda_job *job, gir_cuda_grouped_params *params, bool is_gradient,
                         bool is_turned) {
  gir_dtype dtype = job->results->dtype;
  int64_t stages = gir_min_i64(job->gpu->shared_bytes / GIR_CUDA_STAGE_BYTES, MOST_STAGES);
  if (dtype == GIR_F32)
    gir_cuda_fall_back(job, "the kernel for experts is tuned for 16 bits");
  params->blocks = (int)job->gpu->processors;
  gir_tiled_kernel kernel =
      GIR_TILED(gir_cuda_grouped_params, params, job->gpu->processors * GIR_CUDA_THREADS, 1);
  kernel.shared_bytes = (size_t)stages * GIR_CUDA_STAGE_BYTES;
  return gir_tiled_launch(job, kernel, "multiply_groups<%s, %d, %d, %d, %" PRId64 ">",
                          gir_dtype_name(dtype), is_gradient, is_turned,
                          dtype != GIR_F32 && job->gpu->architecture == GIR_CUDA_HOPPER, stages);
}

/* `weight` is the weight or its gradient, and b is the weight or x. */
static gir_status multiply(gir_cuda_job *job, const gir_tensor *weight, gir_tensor b) {
  bool is_gradient = b.rank == 2, is_turned = is_gradient || (b.steps[1] == 1 && b.steps[2] != 1);
  int64_t count = weight->dims[0], outputs = weight->dims[1], inputs = weight->dims[2];
  gir_tensor a = job->operands[X], c = *job->results;
  int64_t down = is_gradient ? count * gir_ceil_div(outputs, GIR_CUDA_TILE_ROWS)
                             : count + a.dims[0] / GIR_CUDA_TILE_ROWS;
  if ((a.dims[0] | count | outputs | inputs) >= MOST_ITEMS ||
      down >= MOST_ITEMS / gir_ceil_div(c.dims[c.rank - 1], GIR_CUDA_TILE_COLUMNS))
    return gir_cuda_error(job, "the GPU takes under %d rows, columns and tiles", MOST_ITEMS);
  if (is_turned && !is_gradient)
    b = gir_tensor_move_axis(&b, 1, 2);
  GIR_TRY(stage_lines(&a, job));
  GIR_TRY(stage_lines(&b, job));
  bool is_in_place = has_lines(&c) && gir_tensor_is_dense(&c);
  if (is_in_place)
    c = gir_tensor_dense(c.data, c.dtype, gir_tensor_dims(job->results));
  else
    GIR_TRY(take_lines(&c, job, job->results));
  gir_cuda_grouped_params params = {.a = a.data,
                                    .b = b.data,
                                    .c = c.data,
                                    .a_step = step_bytes(&a, 0),
                                    .b_step = step_bytes(&b, b.rank - 2),
                                    .c_step = c.steps[c.rank - 2] * gir_dtype_size(c.dtype),
                                    .expert_step = is_gradient ? 0 : step_bytes(&b, 0),
                                    .outputs = (int)outputs,
                                    .inputs = (int)inputs};
  GIR_TRY(group_rows(&params, job, count, !is_gradient));
  GIR_TRY(launch(job, &params, is_gradient, is_turned));
  return is_in_place ? GIR_OK : gir_cuda_copy(job, job->results, &c);
}

gir_status gir_cuda_grouped_matmul(gir_cuda_job *job) {
  gir_tensor weight = job->operands[WEIGHT];
  if (gir_cuda_operand(job, SCALES))
    GIR_TRY(gir_cuda_expand_weight(&weight, job, &job->operands[SCALES], NULL));
  return multiply(job, &weight, weight);
}

gir_status gir_cuda_grouped_matmul_weight_grad(gir_cuda_job *job) {
  return multiply(job, job->results, job->operands[1]);
}
