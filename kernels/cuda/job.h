/* How an op runs on the GPU.
 *
 * Each op is one function that queues its launches. It is called once to prepare, when it launches
 * nothing: it sizes the workspace and keeps what is slow to make. Every later call takes the same
 * course, and recalls those things in the order in which they were kept. So the course may depend
 * on shapes, strides and alignment to a vector, but on no other part of an address. */
#ifndef GIR_KERNELS_CUDA_JOB_H
#define GIR_KERNELS_CUDA_JOB_H

#include "kernels/cuda/gpu.h"
#include "ops/ops.h"

typedef struct gir_cuda_job {
  gir_cuda *gpu;
  gir_cuda_plan *plan;
  const gir_graph *graph;
  const gir_op *op; /* NULL for a copy that the device makes for itself. */
  const gir_tensor *operands, *results;
  gir_diags *diags;
  bool allows_tf32, allows_fp8; /* See gir_call. */
  bool is_preparing;
  size_t recalled;
  size_t used; /* Of the workspace. Lowering it gives temporaries back. */
} gir_cuda_job;

typedef gir_status gir_cuda_op(gir_cuda_job *job);

typedef struct gir_cuda_kept {
  void *thing;
  void (*drop)(gir_cuda *gpu, void *thing); /* May be NULL. */
} gir_cuda_kept;

struct gir_cuda_plan {
  gir_cuda_op *run;
  const gir_graph *graph;
  const gir_op *op;
  GIR_VEC(gir_cuda_kept) kept;
  size_t workspace_bytes;
  uint64_t alignments;  /* A hash of those that it was made for. */
  const char *fallback; /* See gir_device_fallback. */
};

/* Refuses, with the cause, an op that the GPU cannot run. */
gir_status gir_cuda_choose(gir_cuda_op **out, gir_cuda_job *job);
/* Refuses f64, u64 and the quantized types, which the kernels that compute have no lane for. */
gir_status gir_cuda_check_lanes(gir_cuda_job *job);

/* Reports at the op, after its name. */
void gir_cuda_report(const gir_cuda_job *job, gir_severity severity, const char *format, ...)
    GIR_PRINTF(3, 4);
#define gir_cuda_error(job, ...)                                                                   \
  (gir_cuda_report(job, GIR_SEVERITY_ERROR, __VA_ARGS__), (gir_status)GIR_ERROR)

/* Says that the op's time is not its cost, and why, as "cuDNN has no engine for it". The text is
 * static, and the first one stays. */
static inline void gir_cuda_fall_back(gir_cuda_job *job, const char *cause) {
  if (!job->plan->fallback)
    job->plan->fallback = cause;
}

/* NULL for an optional one that is absent. */
static inline const gir_tensor *gir_cuda_operand(const gir_cuda_job *job, size_t index) {
  return index < job->op->operand_count ? &job->operands[index] : NULL;
}
static inline const gir_tensor *gir_cuda_result(const gir_cuda_job *job, size_t index) {
  return index < job->op->result_count ? &job->results[index] : NULL;
}
/* The op's `dim` in its first operand, counted from the front. */
static inline size_t gir_cuda_dim(const gir_cuda_job *job) {
  return gir_axis(gir_op_dim(job->op, "dim"), job->operands->rank);
}

/* Only while preparing. The thing is dropped with the plan, or at once if this fails. */
gir_status gir_cuda_keep(gir_cuda_job *job, gir_cuda_kept kept);
/* Gives what was just kept, too, and must be called then. */
void *gir_cuda_recall(gir_cuda_job *job);
/* The same for a copy of the host's bytes on the GPU. A NULL that was kept is recalled as NULL. */
gir_status gir_cuda_keep_table(gir_cuda_job *job, const void *bytes, size_t size);
char *gir_cuda_recall_table(gir_cuda_job *job);

/* Both launch at least that many threads, with one block of parameters. */
gir_status gir_cuda_launch(gir_cuda_job *job, const char *name, int64_t threads, void *params);
gir_status gir_cuda_launch_code(gir_cuda_job *job, cudaKernel_t kernel, int64_t threads,
                                void *params);
/* Each block also gets that many bytes, at shared_memory(). */
gir_status gir_cuda_launch_sharing(gir_cuda_job *job, cudaKernel_t kernel, int64_t threads,
                                   size_t shared_bytes, void *params);
/* For launches that follow the indices in that operand. */
gir_status gir_cuda_check_indices(gir_cuda_index_check *out, gir_cuda_job *job, int operand);

static inline bool gir_cuda_is_aligned(const void *address) {
  return (uintptr_t)address % GIR_CUDA_VECTOR_BYTES == 0;
}

/* For a value from 1 up to 2^31. */
gir_cuda_divisor gir_cuda_divisor_of(int64_t value);

/* A row-major tensor in the workspace. */
gir_status gir_cuda_temporary(gir_tensor *out, gir_cuda_job *job, gir_dtype dtype, gir_dims dims);
/* One whose axes lie in the same order in memory as those of `like`. */
gir_status gir_cuda_temporary_like(gir_tensor *out, gir_cuda_job *job, gir_dtype dtype,
                                   const gir_tensor *like);
/* Whether the tensor is row-major, aligned and of that dtype, as a temporary would be. */
bool gir_cuda_is_plain(const gir_tensor *tensor, gir_dtype dtype);
/* The tensor if it is plain, or else a temporary of its shape. */
gir_status gir_cuda_stand_in(gir_tensor *out, gir_cuda_job *job, const gir_tensor *tensor,
                             gir_dtype dtype);
/* A stand-in that has the tensor's elements. */
gir_status gir_cuda_stage(gir_tensor *out, gir_cuda_job *job, const gir_tensor *tensor,
                          gir_dtype dtype);
/* Moves what was computed in a stand-in to where it belongs. */
gir_status gir_cuda_deliver(gir_cuda_job *job, const gir_tensor *result,
                            const gir_tensor *stand_in);

/* A set of axes, as bits. */
typedef uint32_t gir_axes;
static inline gir_axes gir_axes_from(size_t first) { return UINT32_MAX << first; }
static inline gir_axes gir_only_axis(size_t axis) { return UINT32_C(1) << axis; }

/* The axes that are not columns are rows. NULL gives an absent matrix. */
gir_cuda_matrix gir_cuda_matrix_of(const gir_tensor *tensor, gir_axes columns);
/* Gives the tensor's axes the numbers from `first` on, and repeats it to the shape of `whole`. */
gir_tensor gir_cuda_spread(const gir_tensor *tensor, size_t first, const gir_tensor *whole);

#endif
