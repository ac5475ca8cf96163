/* What the CPU's kernels are given, and the list of them. */
#ifndef GIR_KERNELS_CPU_KERNEL_H
#define GIR_KERNELS_CPU_KERNEL_H

#include "exec/device.h"
#include "kernels/common/constants.h"
#include "kernels/cpu/elements.h"
#include "kernels/cpu/multiply.h"
#include "ops/ops.h"

/* What one op keeps from launch to launch. */
typedef struct gir_keeper {
  gir_kept kept;
  int64_t bytes;
  int64_t *all_bytes; /* What all the ops of the device keep. */
  bool was_asked;
} gir_keeper;

/* A call with at least one result that is not empty. */
typedef struct gir_job {
  const gir_graph *graph;
  const gir_op *op;
  const gir_tensor *operands, *results;
  gir_pool *pool;
  gir_scratch *scratch; /* The calling thread's. */
  gir_diags *diags;
  uint32_t fixed_operands; /* As in gir_call. */
  gir_keeper *keeper;
} gir_job;

typedef gir_status gir_cpu_kernel(const gir_job *job);

/* NULL if the CPU has no kernel for the op. */
gir_cpu_kernel *gir_cpu_find_kernel(const gir_op_def *def);

/* Reports at the op, after its name. */
void gir_job_report(const gir_job *job, const char *format, ...) GIR_PRINTF(2, 3);
#define gir_job_error(job, ...) (gir_job_report(job, __VA_ARGS__), (gir_status)GIR_ERROR)
#define gir_job_out_of_memory(job) gir_job_error(job, "out of memory for its temporaries")

/* gir_pool_run, with a report if it fails. */
gir_status gir_job_share(const gir_job *job, gir_task *task, const void *state, int64_t count,
                         double nanoseconds);
/* NULL for an optional operand that is absent. */
static inline const gir_tensor *gir_job_operand(const gir_job *job, size_t index) {
  return index < job->op->operand_count ? &job->operands[index] : NULL;
}
/* An attribute that names an axis, counted from the front. */
static inline size_t gir_job_axis(const gir_job *job, const char *name, size_t rank) {
  return gir_axis(gir_op_dim(job->op, name), rank);
}

/* Room to keep another form of an operand that never changes. It is NULL for any other operand, if
 * memory is short, and at the first launch, which may be the only one. */
const gir_kept *gir_job_keep(const gir_job *job, size_t operand, int64_t bytes);

/* A row-major tensor in scratch memory. */
gir_status gir_job_temporary(gir_tensor *out, const gir_job *job, gir_dtype dtype, gir_dims dims);
/* The tensor if it is row-major and has that dtype, or else a temporary of its shape. */
gir_status gir_job_stand_in(gir_tensor *out, const gir_job *job, const gir_tensor *tensor,
                            gir_dtype dtype);
/* A stand-in that has the tensor's elements. */
gir_status gir_job_stage(gir_tensor *out, const gir_job *job, const gir_tensor *tensor,
                         gir_dtype dtype);
/* Moves what was computed in a stand-in to where it belongs. */
void gir_job_deliver(const gir_job *job, const gir_tensor *result, const gir_tensor *stand_in);

/* An elementwise op of one operand, with its default attributes. The tensors may be the same. */
gir_status gir_cpu_apply(const gir_job *job, const gir_op_def *def, const gir_tensor *result,
                         const gir_tensor *operand);
/* Turns scores into probabilities, and gives the log of the sum of their exponentials. Those
 * are only as exact as `dtype` needs. */
double gir_cpu_softmax_row(double *row, int64_t length, gir_dtype dtype);
/* Turns the gradient of the probabilities y into that of their scores. */
void gir_cpu_softmax_grad_row(double *row, const double *y, int64_t length);

gir_cpu_kernel gir_cpu_elementwise, gir_cpu_fused_elementwise;
gir_cpu_kernel gir_cpu_const, gir_cpu_iota, gir_cpu_identity, gir_cpu_transpose, gir_cpu_expand,
    gir_cpu_concat, gir_cpu_slice_reshape_scatter, gir_cpu_dropout;
gir_cpu_kernel gir_cpu_gather, gir_cpu_gather_elements, gir_cpu_gather_nd, gir_cpu_scatter_elements,
    gir_cpu_scatter_nd;
gir_cpu_kernel gir_cpu_reduce, gir_cpu_arg_extreme, gir_cpu_cumsum, gir_cpu_top_k;
gir_cpu_kernel gir_cpu_matmul, gir_cpu_conv, gir_cpu_conv_transpose, gir_cpu_attention;
gir_cpu_kernel gir_cpu_quantized_matmul, gir_cpu_grouped_matmul, gir_cpu_grouped_matmul_weight_grad;
gir_cpu_kernel gir_cpu_quantize, gir_cpu_dequantize, gir_cpu_dynamic_quantize,
    gir_cpu_integer_matmul, gir_cpu_integer_conv;
gir_cpu_kernel gir_cpu_causal_conv, gir_cpu_recurrence, gir_cpu_pick_keys, gir_cpu_sparse_attention;
gir_cpu_kernel gir_cpu_max_pool, gir_cpu_avg_pool, gir_cpu_pad, gir_cpu_resize;
gir_cpu_kernel gir_cpu_conv_weight_grad, gir_cpu_avg_pool_grad, gir_cpu_resize_grad;
gir_cpu_kernel gir_cpu_softmax, gir_cpu_layer_norm, gir_cpu_group_norm, gir_cpu_batch_norm;
gir_cpu_kernel gir_cpu_softmax_grad, gir_cpu_layer_norm_grad, gir_cpu_group_norm_grad,
    gir_cpu_batch_norm_grad, gir_cpu_attention_grad;

#endif
