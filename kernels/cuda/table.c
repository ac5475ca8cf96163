/* Which function runs each op, and what the GPU refuses. */
#include "ir/quantized_types.h"
#include "kernels/cuda/ops.h"

#include "ir/mesh.h"
typedef struct entry {
  const gir_op_def *def;
  gir_cuda_op *run;
  /* One that widens takes quantized types too, and one that expands a weight all but a result. */
  enum { COMPUTES, WIDENS, EXPANDS_WEIGHT, TAKES_ANY_DTYPE } dtypes;
} entry;

static const entry entries[] = {
    {&gir_op_const, gir_cuda_const, TAKES_ANY_DTYPE},
    {&gir_op_iota, gir_cuda_iota, TAKES_ANY_DTYPE},
    {&gir_op_fused_elementwise, gir_cuda_elementwise, TAKES_ANY_DTYPE},
    {&gir_op_cast, gir_cuda_identity, TAKES_ANY_DTYPE},
    {&gir_op_copy, gir_cuda_identity, TAKES_ANY_DTYPE},
    {&gir_op_slice, gir_cuda_identity, TAKES_ANY_DTYPE},
    {&gir_op_expand, gir_cuda_identity, TAKES_ANY_DTYPE},
    {&gir_op_detach, gir_cuda_identity, TAKES_ANY_DTYPE},
    {&gir_op_hold, gir_cuda_identity, TAKES_ANY_DTYPE},
    {&gir_op_transpose, gir_cuda_transpose, TAKES_ANY_DTYPE},
    {&gir_op_reshape, gir_cuda_reshape, TAKES_ANY_DTYPE},
    {&gir_op_concat, gir_cuda_concat, TAKES_ANY_DTYPE},
    {&gir_op_join, gir_cuda_concat, TAKES_ANY_DTYPE},
    {&gir_op_slice_scatter, gir_cuda_slice_scatter, TAKES_ANY_DTYPE},
    {&gir_op_slice_reshape_scatter, gir_cuda_slice_scatter, TAKES_ANY_DTYPE},
    {&gir_op_gather, gir_cuda_gather, TAKES_ANY_DTYPE},
    {&gir_op_recall, gir_cuda_gather, TAKES_ANY_DTYPE},
    {&gir_op_gather_elements, gir_cuda_gather_elements, TAKES_ANY_DTYPE},
    {&gir_op_gather_nd, gir_cuda_gather_nd, TAKES_ANY_DTYPE},
    {&gir_op_pad, gir_cuda_pad, TAKES_ANY_DTYPE},
    /* These three check for themselves, when their attributes make them compute. */
    {&gir_op_scatter_elements, gir_cuda_scatter_elements, TAKES_ANY_DTYPE},
    {&gir_op_scatter_nd, gir_cuda_scatter_nd, TAKES_ANY_DTYPE},
    {&gir_op_resize, gir_cuda_resize, TAKES_ANY_DTYPE},
    /* Within a group of one device, a collective has nothing to exchange. */
    {&gir_op_all_reduce, gir_cuda_identity, TAKES_ANY_DTYPE},
    {&gir_op_all_gather, gir_cuda_identity, TAKES_ANY_DTYPE},
    {&gir_op_reduce_scatter, gir_cuda_identity, TAKES_ANY_DTYPE},
    {&gir_op_all_to_all, gir_cuda_identity, TAKES_ANY_DTYPE},
    {&gir_op_send, gir_cuda_identity, TAKES_ANY_DTYPE},
    {&gir_op_piece, gir_cuda_identity, TAKES_ANY_DTYPE},
    {&gir_op_zero_repeats, gir_cuda_identity, TAKES_ANY_DTYPE},
    {&gir_op_dispatch, gir_cuda_identity, TAKES_ANY_DTYPE},
    {&gir_op_combine, gir_cuda_identity, TAKES_ANY_DTYPE},
    {&gir_op_local_dispatch, gir_cuda_identity, TAKES_ANY_DTYPE},
    {&gir_op_local_combine, gir_cuda_identity, TAKES_ANY_DTYPE},

    {&gir_op_dropout, gir_cuda_dropout},
    {&gir_op_resize_grad, gir_cuda_interpolate},
    {&gir_op_reduce_sum, gir_cuda_reduce},
    {&gir_op_reduce_mean, gir_cuda_reduce},
    {&gir_op_reduce_prod, gir_cuda_reduce},
    {&gir_op_reduce_min, gir_cuda_reduce},
    {&gir_op_reduce_max, gir_cuda_reduce},
    {&gir_op_arg_min, gir_cuda_arg_extreme},
    {&gir_op_arg_max, gir_cuda_arg_extreme},
    {&gir_op_cumsum, gir_cuda_cumsum},
    {&gir_op_top_k, gir_cuda_top_k},
    {&gir_op_softmax, gir_cuda_softmax},
    {&gir_op_log_softmax, gir_cuda_softmax},
    {&gir_op_softmax_grad, gir_cuda_softmax_grad},
    {&gir_op_layer_norm, gir_cuda_norm},
    {&gir_op_rms_norm, gir_cuda_norm},
    {&gir_op_group_norm, gir_cuda_norm},
    {&gir_op_batch_norm, gir_cuda_norm},
    {&gir_op_layer_norm_grad, gir_cuda_norm_grad},
    {&gir_op_rms_norm_grad, gir_cuda_norm_grad},
    {&gir_op_group_norm_grad, gir_cuda_norm_grad},
    {&gir_op_batch_norm_grad, gir_cuda_norm_grad},
    {&gir_op_max_pool, gir_cuda_max_pool},
    {&gir_op_avg_pool, gir_cuda_avg_pool},
    {&gir_op_avg_pool_grad, gir_cuda_avg_pool_grad},
    {&gir_op_causal_conv, gir_cuda_causal_conv},
    {&gir_op_causal_conv_grad, gir_cuda_causal_conv_grad},
    {&gir_op_delta_rule, gir_cuda_recurrence},
    {&gir_op_delta_rule_grad, gir_cuda_recurrence},
    {&gir_op_selective_scan, gir_cuda_recurrence},
    {&gir_op_selective_scan_grad, gir_cuda_recurrence},
    {&gir_op_pick_keys, gir_cuda_pick_keys},
    {&gir_op_sparse_attention, gir_cuda_sparse_attention},
    {&gir_op_sparse_attention_grad, gir_cuda_sparse_attention},
    {&gir_op_conv, gir_cuda_conv},
    {&gir_op_conv_transpose, gir_cuda_conv_transpose},
    {&gir_op_conv_weight_grad, gir_cuda_conv_weight_grad},
    {&gir_op_matmul, gir_cuda_matmul, WIDENS},
    {&gir_op_quantized_matmul, gir_cuda_quantized_matmul, EXPANDS_WEIGHT},
    {&gir_op_grouped_matmul, gir_cuda_grouped_matmul, EXPANDS_WEIGHT},
    {&gir_op_grouped_matmul_weight_grad, gir_cuda_grouped_matmul_weight_grad},
    {&gir_op_quantize, gir_cuda_quantize, WIDENS},
    {&gir_op_dequantize, gir_cuda_dequantize, WIDENS},
    {&gir_op_dynamic_quantize, gir_cuda_dynamic_quantize},
    {&gir_op_integer_matmul, gir_cuda_integer_product, WIDENS},
    {&gir_op_integer_conv, gir_cuda_integer_product, WIDENS},
    {&gir_op_attention, gir_cuda_attention},
    {&gir_op_attention_grad, gir_cuda_attention_grad},
};

static const entry *find_entry(const gir_op *op) {
  static const entry elementwise = {NULL, gir_cuda_elementwise, TAKES_ANY_DTYPE};
  for (size_t i = 0; i < GIR_COUNT_OF(entries); i++)
    if (entries[i].def == op->def)
      return &entries[i];
  return gir_op_has_trait(op, GIR_ELEMENTWISE) ? &elementwise : NULL;
}

static gir_status refuse_wide_types(gir_cuda_job *job) {
  for (size_t i = 0; i < job->op->operand_count; i++) {
    gir_dtype dtype = job->operands[i].dtype;
    if (dtype == GIR_F64 || dtype == GIR_U64)
      return gir_cuda_error(job, "the GPU has no %s kernel for it; cast to %s, or run on the CPU",
                            gir_dtype_name(dtype), dtype == GIR_F64 ? "f32" : "i64");
  }
  return GIR_OK;
}

gir_status gir_cuda_check_lanes(gir_cuda_job *job) {
  GIR_TRY(refuse_wide_types(job));
  return gir_op_refuse_quantized_types(
      job->graph, job->op, "compute in on a GPU; cast it, or run on the CPU", job->diags);
}

static gir_status do_nothing(gir_cuda_job *job) {
  (void)job;
  return GIR_OK;
}

gir_status gir_cuda_choose(gir_cuda_op **out, gir_cuda_job *job) {
  const gir_op *op = job->op;
  const entry *found = find_entry(op);
  if (gir_op_is(op, &gir_op_opaque))
    return gir_cuda_error(job, "it is an opaque op, of which gir knows only the types");
  if (!found)
    return gir_cuda_error(job, "the GPU has no kernel for it; run the graph on the CPU");
  if (gir_op_needs_group(op))
    return gir_cuda_error(job, "it needs %" PRId64 " devices, and a graph runs on one",
                          gir_op_dim(op, "devices"));
  if (found->dtypes == COMPUTES ||
      (found->dtypes == EXPANDS_WEIGHT && gir_dtype_is_quantized(job->results->dtype)))
    GIR_TRY(gir_cuda_check_lanes(job));
  else if (found->dtypes != TAKES_ANY_DTYPE)
    GIR_TRY(refuse_wide_types(job));
  *out = do_nothing;
  for (size_t i = 0; i < op->result_count; i++)
    if (gir_tensor_elements(&job->results[i]) > 0)
      *out = found->run;
  return GIR_OK;
}
