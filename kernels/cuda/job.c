#include "kernels/cuda/job.h"

#include "kernels/cuda/elementwise.h"

/* As cudaMalloc aligns, which is what cuBLASLt asks of its workspace. */
enum { TEMPORARY_ALIGNMENT = 256 };

#define SAME_DTYPE(name) ((int)GIR_CUDA_##name == (int)GIR_##name)
static_assert(SAME_DTYPE(BOOL) && SAME_DTYPE(I8) && SAME_DTYPE(I16) && SAME_DTYPE(I32) &&
                  SAME_DTYPE(F16) && SAME_DTYPE(BF16) && SAME_DTYPE(F32),
              "the kernels number dtypes as the IR does");
static_assert((int)GIR_CUDA_MAX_RANK == (int)GIR_MAX_RANK, "the kernels take every rank");

void gir_cuda_report(const gir_cuda_job *job, gir_severity severity, const char *format, ...) {
  gir_buffer message = {0};
  if (job->op)
    gir_buffer_format(&message, "%s: ", gir_op_name(job->op));
  va_list arguments;
  va_start(arguments, format);
  gir_buffer_vformat(&message, format, arguments);
  va_end(arguments);
  gir_report(job->diags, severity, job->op ? gir_op_location(job->graph, job->op) : GIR_NOWHERE,
             "%s", gir_buffer_c_string(&message));
  gir_buffer_free(&message);
}

gir_status gir_cuda_keep(gir_cuda_job *job, gir_cuda_kept kept) {
  assert(job->is_preparing);
  if (GIR_VEC_PUSH(&job->plan->kept, kept))
    return GIR_OK;
  if (kept.drop)
    kept.drop(job->gpu, kept.thing);
  return gir_out_of_memory(job->diags);
}

void *gir_cuda_recall(gir_cuda_job *job) {
  assert(job->recalled < job->plan->kept.count);
  return job->plan->kept.items[job->recalled++].thing;
}

typedef struct table {
  void *memory;
  size_t size;
} table;

static void drop_table(gir_cuda *gpu, void *thing) {
  table *t = thing;
  gir_device_release(&gpu->device, t->memory, t->size);
  free(t);
}

gir_status gir_cuda_keep_table(gir_cuda_job *job, const void *bytes, size_t size) {
  gir_device *device = &job->gpu->device;
  table *t = malloc(sizeof *t);
  if (!t)
    return gir_out_of_memory(job->diags);
  *t = (table){NULL, size};
  GIR_TRY(gir_cuda_keep(job, (gir_cuda_kept){t, drop_table}));
  GIR_TRY(gir_device_allocate(&t->memory, device, size, job->diags));
  return device->class->copy_in(device, t->memory, bytes, size, job->diags);
}

char *gir_cuda_recall_table(gir_cuda_job *job) {
  const table *t = gir_cuda_recall(job);
  return t ? t->memory : NULL;
}

gir_status gir_cuda_launch_code(gir_cuda_job *job, cudaKernel_t kernel, int64_t threads,
                                void *params) {
  return gir_cuda_launch_sharing(job, kernel, threads, 0, params);
}

gir_status gir_cuda_launch_sharing(gir_cuda_job *job, cudaKernel_t kernel, int64_t threads,
                                   size_t shared_bytes, void *params) {
  int64_t blocks = gir_ceil_div(threads, GIR_CUDA_THREADS);
  if (blocks > INT32_MAX)
    return gir_cuda_error(job, "it needs %" PRId64 " blocks of threads, and a launch has %d",
                          blocks, INT32_MAX);
  if (job->is_preparing && shared_bytes > 0)
    return GIR_CUDA(cudaKernelSetAttributeForDevice(kernel,
                                                    cudaFuncAttributeMaxDynamicSharedMemorySize,
                                                    (int)shared_bytes, job->gpu->ordinal),
                    job->diags);
  if (job->is_preparing || blocks == 0)
    return GIR_OK;
  dim3 grid = {(unsigned)blocks, 1, 1}, block = {GIR_CUDA_THREADS, 1, 1};
  cudaError_t error =
      cudaLaunchKernel(kernel, grid, block, &params, shared_bytes, job->gpu->stream);
  if (error != cudaSuccess)
    return gir_cuda_error(job, "the launch failed: %s", cudaGetErrorString(error));
  return GIR_OK;
}

gir_status gir_cuda_launch(gir_cuda_job *job, const char *name, int64_t threads, void *params) {
  cudaKernel_t kernel;
  GIR_TRY(gir_cuda_find_kernel(&kernel, job->gpu, name, job->diags));
  return gir_cuda_launch_code(job, kernel, threads, params);
}

gir_status gir_cuda_check_indices(gir_cuda_index_check *out, gir_cuda_job *job, int operand) {
  gir_cuda *gpu = job->gpu;
  if (!job->is_preparing && !GIR_VEC_PUSH(&gpu->suspects, job->plan))
    return gir_out_of_memory(job->diags);
  *out = (gir_cuda_index_check){gpu->fault, (unsigned)gpu->suspects.count, operand};
  return GIR_OK;
}

/* Granlund and Montgomery's method, in which the multiplier's top bit is left implicit. */
gir_cuda_divisor gir_cuda_divisor_of(int64_t value) {
  unsigned shift = 0;
  while (INT64_C(1) << shift < value)
    shift++;
  int64_t multiplier = (((INT64_C(1) << shift) - value) << 32) / value + 1;
  return (gir_cuda_divisor){(unsigned)value, (unsigned)multiplier, shift};
}

gir_status gir_cuda_temporary(gir_tensor *out, gir_cuda_job *job, gir_dtype dtype, gir_dims dims) {
  int64_t bytes = gir_dtype_size(dtype);
  for (size_t axis = 0; axis < dims.count; axis++)
    if (!gir_checked_mul(&bytes, bytes, gir_max_i64(dims.items[axis], 1)) || bytes > INT64_MAX >> 8)
      return gir_cuda_error(job, "its temporaries are too large for any GPU");
  /* There may be no workspace yet, but nothing reads through an address while preparing. */
  char *data = job->is_preparing ? (char *)job->gpu->fault : job->gpu->workspace + job->used;
  *out = gir_tensor_dense(data, dtype, dims);
  job->used += (size_t)gir_ceil_div(bytes, TEMPORARY_ALIGNMENT) * TEMPORARY_ALIGNMENT;
  if (job->used > job->plan->workspace_bytes) {
    assert(job->is_preparing);
    job->plan->workspace_bytes = job->used;
  }
  return GIR_OK;
}

gir_status gir_cuda_temporary_like(gir_tensor *out, gir_cuda_job *job, gir_dtype dtype,
                                   const gir_tensor *like) {
  int64_t order[GIR_MAX_RANK], step = 1;
  gir_tensor_memory_order(order, like);
  GIR_TRY(gir_cuda_temporary(out, job, dtype, gir_tensor_dims(like)));
  for (size_t i = out->rank; i-- > 0; step *= out->dims[order[i]])
    out->steps[order[i]] = step;
  return GIR_OK;
}

bool gir_cuda_is_plain(const gir_tensor *tensor, gir_dtype dtype) {
  return tensor->dtype == dtype && gir_tensor_is_dense(tensor) && gir_cuda_is_aligned(tensor->data);
}

gir_status gir_cuda_stand_in(gir_tensor *out, gir_cuda_job *job, const gir_tensor *tensor,
                             gir_dtype dtype) {
  if (!gir_cuda_is_plain(tensor, dtype))
    return gir_cuda_temporary(out, job, dtype, gir_tensor_dims(tensor));
  *out = gir_tensor_dense(tensor->data, dtype, gir_tensor_dims(tensor));
  return GIR_OK;
}

gir_status gir_cuda_stage(gir_tensor *out, gir_cuda_job *job, const gir_tensor *tensor,
                          gir_dtype dtype) {
  gir_tensor source = *tensor;
  GIR_TRY(gir_cuda_stand_in(out, job, &source, dtype));
  return gir_cuda_is_plain(&source, dtype) ? GIR_OK : gir_cuda_copy(job, out, &source);
}

gir_status gir_cuda_deliver(gir_cuda_job *job, const gir_tensor *result,
                            const gir_tensor *stand_in) {
  return gir_cuda_is_plain(result, stand_in->dtype) ? GIR_OK : gir_cuda_copy(job, result, stand_in);
}

/* Gives how many axes it wrote. */
static int write_axes(gir_cuda_axis *out, const gir_tensor *tensor, gir_axes wanted) {
  gir_tensor some = {.dtype = tensor->dtype};
  for (size_t axis = 0; axis < tensor->rank; axis++) {
    if (wanted & gir_only_axis(axis)) {
      some.dims[some.rank] = tensor->dims[axis];
      some.steps[some.rank++] = tensor->steps[axis];
    }
  }
  some = gir_tensor_coalesce(&some);
  for (size_t axis = 0; axis < some.rank; axis++)
    out[axis] = (gir_cuda_axis){some.dims[axis], some.steps[axis]};
  return (int)some.rank;
}

gir_cuda_matrix gir_cuda_matrix_of(const gir_tensor *tensor, gir_axes columns) {
  if (!tensor)
    return (gir_cuda_matrix){0};
  gir_cuda_matrix m = {tensor->data, (int)tensor->dtype, (int)gir_dtype_size(tensor->dtype)};
  m.row_axes = write_axes(m.axes, tensor, ~columns);
  m.column_axes = write_axes(m.axes + m.row_axes, tensor, columns);
  return m;
}

gir_tensor gir_cuda_spread(const gir_tensor *tensor, size_t first, const gir_tensor *whole) {
  gir_tensor longer = *tensor;
  while (first + longer.rank < whole->rank)
    longer.dims[longer.rank++] = 1;
  return gir_tensor_broadcast(&longer, gir_tensor_dims(whole));
}
