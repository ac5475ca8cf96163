#include "kernels/cpu/kernel.h"

#include "kernels/cpu/describe.h"
#include "kernels/cpu/rows.h"

static const struct {
  const gir_op_def *def;
  gir_cpu_kernel *run;
} kernels[] = {
    {&gir_op_const, gir_cpu_const},
    {&gir_op_iota, gir_cpu_iota},
    {&gir_op_cast, gir_cpu_elementwise},
    {&gir_op_copy, gir_cpu_identity},
    {&gir_op_fused_elementwise, gir_cpu_fused_elementwise},
    {&gir_op_reshape, gir_cpu_identity},
    {&gir_op_slice, gir_cpu_identity},
    {&gir_op_transpose, gir_cpu_transpose},
    {&gir_op_expand, gir_cpu_expand},
    {&gir_op_concat, gir_cpu_concat},
    {&gir_op_slice_scatter, gir_cpu_concat},
    {&gir_op_slice_reshape_scatter, gir_cpu_slice_reshape_scatter},
    {&gir_op_join, gir_cpu_concat},
    {&gir_op_pad, gir_cpu_pad},
    {&gir_op_resize, gir_cpu_resize},
    {&gir_op_dropout, gir_cpu_dropout},
    {&gir_op_gather, gir_cpu_gather},
    {&gir_op_recall, gir_cpu_gather},
    {&gir_op_gather_elements, gir_cpu_gather_elements},
    {&gir_op_gather_nd, gir_cpu_gather_nd},
    {&gir_op_scatter_elements, gir_cpu_scatter_elements},
    {&gir_op_scatter_nd, gir_cpu_scatter_nd},
    {&gir_op_reduce_sum, gir_cpu_reduce},
    {&gir_op_reduce_mean, gir_cpu_reduce},
    {&gir_op_reduce_prod, gir_cpu_reduce},
    {&gir_op_reduce_min, gir_cpu_reduce},
    {&gir_op_reduce_max, gir_cpu_reduce},
    {&gir_op_arg_min, gir_cpu_arg_extreme},
    {&gir_op_arg_max, gir_cpu_arg_extreme},
    {&gir_op_cumsum, gir_cpu_cumsum},
    {&gir_op_top_k, gir_cpu_top_k},
    {&gir_op_matmul, gir_cpu_matmul},
    {&gir_op_quantized_matmul, gir_cpu_quantized_matmul},
    {&gir_op_grouped_matmul, gir_cpu_grouped_matmul},
    {&gir_op_grouped_matmul_weight_grad, gir_cpu_grouped_matmul_weight_grad},
    {&gir_op_conv, gir_cpu_conv},
    {&gir_op_conv_transpose, gir_cpu_conv_transpose},
    {&gir_op_quantize, gir_cpu_quantize},
    {&gir_op_dequantize, gir_cpu_dequantize},
    {&gir_op_dynamic_quantize, gir_cpu_dynamic_quantize},
    {&gir_op_integer_matmul, gir_cpu_integer_matmul},
    {&gir_op_integer_conv, gir_cpu_integer_conv},
    {&gir_op_attention, gir_cpu_attention},
    {&gir_op_pick_keys, gir_cpu_pick_keys},
    {&gir_op_sparse_attention, gir_cpu_sparse_attention},
    {&gir_op_sparse_attention_grad, gir_cpu_sparse_attention},
    {&gir_op_causal_conv, gir_cpu_causal_conv},
    {&gir_op_causal_conv_grad, gir_cpu_causal_conv},
    {&gir_op_delta_rule, gir_cpu_recurrence},
    {&gir_op_delta_rule_grad, gir_cpu_recurrence},
    {&gir_op_selective_scan, gir_cpu_recurrence},
    {&gir_op_selective_scan_grad, gir_cpu_recurrence},
    {&gir_op_max_pool, gir_cpu_max_pool},
    {&gir_op_avg_pool, gir_cpu_avg_pool},
    {&gir_op_detach, gir_cpu_identity},
    {&gir_op_hold, gir_cpu_identity},
    {&gir_op_conv_weight_grad, gir_cpu_conv_weight_grad},
    {&gir_op_avg_pool_grad, gir_cpu_avg_pool_grad},
    {&gir_op_resize_grad, gir_cpu_resize_grad},
    {&gir_op_softmax, gir_cpu_softmax},
    {&gir_op_log_softmax, gir_cpu_softmax},
    {&gir_op_layer_norm, gir_cpu_layer_norm},
    {&gir_op_rms_norm, gir_cpu_layer_norm},
    {&gir_op_group_norm, gir_cpu_group_norm},
    {&gir_op_batch_norm, gir_cpu_batch_norm},
    {&gir_op_softmax_grad, gir_cpu_softmax_grad},
    {&gir_op_layer_norm_grad, gir_cpu_layer_norm_grad},
    {&gir_op_rms_norm_grad, gir_cpu_layer_norm_grad},
    {&gir_op_group_norm_grad, gir_cpu_group_norm_grad},
    {&gir_op_batch_norm_grad, gir_cpu_batch_norm_grad},
    {&gir_op_attention_grad, gir_cpu_attention_grad},
    /* Within a group of one device, a collective has nothing to exchange. */
    {&gir_op_all_reduce, gir_cpu_identity},
    {&gir_op_all_gather, gir_cpu_identity},
    {&gir_op_reduce_scatter, gir_cpu_identity},
    {&gir_op_all_to_all, gir_cpu_identity},
    {&gir_op_piece, gir_cpu_identity},
    {&gir_op_zero_repeats, gir_cpu_identity},
    {&gir_op_send, gir_cpu_identity},
    {&gir_op_dispatch, gir_cpu_identity},
    {&gir_op_combine, gir_cpu_identity},
    {&gir_op_local_dispatch, gir_cpu_identity},
    {&gir_op_local_combine, gir_cpu_identity},
};

gir_cpu_kernel *gir_cpu_find_kernel(const gir_op_def *def) {
  for (size_t i = 0; i < GIR_COUNT_OF(kernels); i++)
    if (kernels[i].def == def)
      return kernels[i].run;
  return gir_row_op_find(def) ? gir_cpu_elementwise : NULL;
}

void gir_job_report(const gir_job *job, const char *format, ...) {
  gir_buffer message = {0};
  va_list arguments;
  va_start(arguments, format);
  gir_buffer_vformat(&message, format, arguments);
  va_end(arguments);
  gir_report(job->diags, GIR_SEVERITY_ERROR, gir_op_location(job->graph, job->op), "%s: %s",
             gir_op_name(job->op), gir_buffer_c_string(&message));
  gir_buffer_free(&message);
}

gir_status gir_job_share(const gir_job *job, gir_task *task, const void *state, int64_t count,
                         double nanoseconds) {
  if (!gir_pool_run(job->pool, task, state, count, nanoseconds))
    return gir_job_out_of_memory(job);
  return GIR_OK;
}

const gir_kept *gir_job_keep(const gir_job *job, size_t operand, int64_t bytes) {
  gir_keeper *keeper = job->keeper;
  if (!(job->fixed_operands >> operand & 1))
    return NULL;
  if (keeper->was_asked && !keeper->kept.memory &&
      *keeper->all_bytes + bytes <= gir_cpu_memory_bytes() / 4) {
    keeper->kept.memory = gir_cpu_allocate((size_t)bytes);
    keeper->bytes = keeper->kept.memory ? bytes : 0;
    *keeper->all_bytes += keeper->bytes;
  }
  keeper->was_asked = true;
  return keeper->kept.memory ? &keeper->kept : NULL;
}

gir_status gir_job_temporary(gir_tensor *out, const gir_job *job, gir_dtype dtype, gir_dims dims) {
  int64_t elements = 1;
  for (size_t axis = 0; axis < dims.count; axis++)
    if (!gir_checked_mul(&elements, elements, gir_max_i64(dims.items[axis], 1)))
      return gir_job_out_of_memory(job);
  *out = gir_tensor_dense(NULL, dtype, dims);
  out->data =
      gir_scratch_take(job->scratch, gir_tensor_elements(out), (size_t)gir_dtype_size(dtype));
  return out->data ? GIR_OK : gir_job_out_of_memory(job);
}

gir_status gir_job_stand_in(gir_tensor *out, const gir_job *job, const gir_tensor *tensor,
                            gir_dtype dtype) {
  if (tensor->dtype != dtype || !gir_tensor_is_dense(tensor))
    return gir_job_temporary(out, job, dtype, gir_tensor_dims(tensor));
  *out = gir_tensor_dense(tensor->data, dtype, gir_tensor_dims(tensor));
  return GIR_OK;
}

gir_status gir_job_stage(gir_tensor *out, const gir_job *job, const gir_tensor *tensor,
                         gir_dtype dtype) {
  GIR_TRY(gir_job_stand_in(out, job, tensor, dtype));
  if (out->data != tensor->data)
    gir_cpu_copy(job->pool, out, tensor);
  return GIR_OK;
}

void gir_job_deliver(const gir_job *job, const gir_tensor *result, const gir_tensor *stand_in) {
  if (stand_in->data != result->data)
    gir_cpu_copy(job->pool, result, stand_in);
}
