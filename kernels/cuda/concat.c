/* slice_scatter and its kin. Each operand is a block of columns, once the axes from `dim` on are
 * flattened. Seen so, the result may have any shape. */
#include "exec/launch.h"
#include "kernels/cuda/ops.h"

#define PART_BYTES(rank) (sizeof(gir_cuda_part) + (rank) * sizeof(gir_cuda_axis))
#define CAPACITY(rank) (sizeof(((gir_cuda_scatter_params *)0)->parts) / PART_BYTES(rank))

/* Whatever -split-slice-scatter leaves in one piece, one launch can carry. */
#define FITS(rank) (GIR_DEFAULT_MAX_PARAM_BYTES / GIR_LAUNCH_CHARGE(rank) <= CAPACITY(rank))
#define FOUR_FIT(rank) (FITS(rank) && FITS(rank + 1) && FITS(rank + 2) && FITS(rank + 3))
static_assert(FOUR_FIT(1) && FOUR_FIT(5) && FOUR_FIT(9) && FOUR_FIT(13) && GIR_MAX_RANK == 16,
              "the split pass's charge must cover a scatter's parameters at every rank");
static_assert(sizeof(gir_cuda_scatter_params) <= GIR_DEFAULT_MAX_PARAM_BYTES,
              "a scatter's parameters must be within the split pass's limit");

typedef struct scatter {
  gir_cuda_scatter_params params;
  gir_tensor whole;
  cudaKernel_t kernel;
  size_t capacity;
  int64_t blocks, column;
} scatter;

static gir_status find_kernel(cudaKernel_t *out, gir_cuda_job *job) {
  static const char *const by_size[] = {
      [1] = "gir_scatter_1", [2] = "gir_scatter_2", [4] = "gir_scatter_4", [8] = "gir_scatter_8"};
  gir_dtype dtype = job->results->dtype;
  const gir_attr *func = gir_op_attr(job->op, "func");
  if (!func)
    return gir_cuda_find_kernel(out, job->gpu, by_size[gir_dtype_size(dtype)], job->diags);
  if (job->is_preparing) {
    gir_buffer source = {0};
    gir_cuda_write_scatter(
        &source, gir_context_find_op(job->graph->context, gir_text_of(func->string)), dtype);
    GIR_TRY(gir_cuda_keep_code(job, &source));
  }
  *out = gir_cuda_recall(job);
  return GIR_OK;
}

static size_t rank_of(const gir_cuda_job *job) {
  return job->operands->rank ? job->operands->rank : 1;
}

static gir_status start(scatter *s, gir_cuda_job *job, size_t axis) {
  int64_t rows = gir_tensor_extent(job->operands, 0, axis);
  s->whole = gir_tensor_coalesce(job->results);
  s->capacity = CAPACITY(rank_of(job));
  s->blocks = s->column = 0;
  gir_cuda_scatter_header *result = &s->params.result;
  *result = (gir_cuda_scatter_header){
      .data = s->whole.data,
      .rank = (gir_index)s->whole.rank,
      .rows = rows,
      .row_length = gir_tensor_elements(&s->whole) / rows,
      .part_words = (gir_index)(PART_BYTES(rank_of(job)) / sizeof(gir_index))};
  for (size_t a = 0; a < s->whole.rank; a++)
    result->axes[a] = (gir_cuda_axis){s->whole.dims[a], s->whole.steps[a]};
  return find_kernel(&s->kernel, job);
}

static gir_status flush(scatter *s, gir_cuda_job *job) {
  GIR_TRY(gir_cuda_launch_code(job, s->kernel, s->blocks * GIR_CUDA_THREADS, &s->params));
  s->blocks = s->params.result.part_count = 0;
  return GIR_OK;
}

static void add_part(scatter *s, const gir_tensor *flat, int64_t width) {
  gir_cuda_scatter_header *result = &s->params.result;
  gir_index *next = &s->params.parts[result->part_count++ * result->part_words];
  gir_cuda_part part = {flat->data, s->blocks, s->column, width, (gir_index)flat->rank};
  memcpy(next, &part, sizeof part);
  next += sizeof part / sizeof *next;
  for (size_t a = 0; a < flat->rank; a++) {
    *next++ = flat->dims[a];
    *next++ = flat->steps[a];
  }
  int64_t chunks_per_row = gir_ceil_div(width, GIR_CUDA_VECTOR_BYTES / gir_dtype_size(flat->dtype));
  s->blocks += gir_ceil_div(result->rows * chunks_per_row,
                            (int64_t)GIR_CUDA_SCATTER_CHUNKS * GIR_CUDA_THREADS);
}

/* It launches whenever the parameter block is full. An operand of a join may be in place already.
 */
static gir_status lay_side_by_side(gir_cuda_job *job, size_t axis) {
  scatter s;
  GIR_TRY(start(&s, job, axis));
  for (size_t i = 0; i < job->op->operand_count; i++) {
    gir_tensor flat = gir_tensor_coalesce(&job->operands[i]);
    int64_t width = gir_tensor_elements(&flat) / s.params.result.rows;
    if (width == 0 || gir_tensor_select(&s.whole, s.column, 0).data == flat.data) {
      s.column += width;
      continue;
    }
    if ((size_t)s.params.result.part_count == s.capacity)
      GIR_TRY(flush(&s, job));
    add_part(&s, &flat, width);
    s.column += width;
  }
  return flush(&s, job);
}

gir_status gir_cuda_reshape(gir_cuda_job *job) {
  const gir_tensor *x = job->operands, *result = job->results;
  gir_tensor to = gir_tensor_dense(result->data, result->dtype, gir_tensor_dims(x));
  bool is_done = false;
  if (gir_tensor_is_dense(result))
    GIR_TRY(gir_cuda_turn(&is_done, job, &to, x));
  return is_done ? GIR_OK : lay_side_by_side(job, 0);
}

gir_status gir_cuda_concat(gir_cuda_job *job) { return lay_side_by_side(job, gir_cuda_dim(job)); }

gir_status gir_cuda_slice_scatter(gir_cuda_job *job) {
  size_t capacity = CAPACITY(rank_of(job));
  if (job->op->operand_count > capacity)
    return gir_cuda_error(job,
                          "it has %" PRIu32 " inputs, and the %d bytes of one launch's parameters "
                          "hold %zu of rank %zu; run gopt -split-slice-scatter on the graph first",
                          job->op->operand_count, GIR_CUDA_SCATTER_BYTES, capacity, rank_of(job));
  return gir_cuda_concat(job);
}
