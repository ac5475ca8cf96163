/* The function behind each op, and the parts that ops build on. */
#ifndef GIR_KERNELS_CUDA_OPS_H
#define GIR_KERNELS_CUDA_OPS_H

#include "kernels/common/product.h"
#include "kernels/cuda/elementwise.h"
#include "kernels/cuda/tiled/tiled.h"

gir_cuda_op gir_cuda_elementwise;
gir_cuda_op gir_cuda_const, gir_cuda_iota, gir_cuda_identity, gir_cuda_transpose, gir_cuda_dropout;
gir_cuda_op gir_cuda_reshape, gir_cuda_concat, gir_cuda_slice_scatter;
gir_cuda_op gir_cuda_gather, gir_cuda_gather_elements, gir_cuda_gather_nd,
    gir_cuda_scatter_elements, gir_cuda_scatter_nd;
gir_cuda_op gir_cuda_pad, gir_cuda_resize, gir_cuda_interpolate;
gir_cuda_op gir_cuda_reduce, gir_cuda_arg_extreme, gir_cuda_cumsum, gir_cuda_top_k;
gir_cuda_op gir_cuda_softmax, gir_cuda_softmax_grad, gir_cuda_norm, gir_cuda_norm_grad;
gir_cuda_op gir_cuda_max_pool, gir_cuda_avg_pool, gir_cuda_avg_pool_grad;
gir_cuda_op gir_cuda_causal_conv, gir_cuda_causal_conv_grad, gir_cuda_recurrence;
gir_cuda_op gir_cuda_pick_keys, gir_cuda_sparse_attention;
gir_cuda_op gir_cuda_conv, gir_cuda_conv_transpose, gir_cuda_conv_weight_grad;
gir_cuda_op gir_cuda_matmul, gir_cuda_quantized_matmul, gir_cuda_quantize, gir_cuda_dequantize,
    gir_cuda_attention, gir_cuda_attention_grad;
gir_cuda_op gir_cuda_grouped_matmul, gir_cuda_grouped_matmul_weight_grad;
gir_cuda_op gir_cuda_dynamic_quantize, gir_cuda_integer_product;

/* Shares out the rows of x. A row is cut into no more than `most_parts`. */
gir_cuda_teams gir_cuda_teams_for(const gir_cuda_job *job, const gir_cuda_matrix *x,
                                  int64_t most_parts);
static inline int64_t gir_cuda_team_threads(gir_cuda_teams teams) {
  return teams.rows * teams.parts * teams.size;
}

/* The result has an element for each row of x, in any shape. */
gir_status gir_cuda_sum(gir_cuda_job *job, const gir_tensor *result, const gir_tensor *x,
                        gir_axes columns);
gir_status gir_cuda_fold_all(gir_cuda_job *job, const gir_tensor *result, const gir_tensor *x,
                             gir_cuda_fold fold);

/* Along one axis, and in place if wanted. `log_sum` may be NULL; see gir_cuda_softmax_params. */
gir_status gir_cuda_softmax_rows(gir_cuda_job *job, const gir_tensor *result, const gir_tensor *x,
                                 size_t axis, const gir_tensor *log_sum);
gir_status gir_cuda_softmax_grad_rows(gir_cuda_job *job, const gir_tensor *result,
                                      const gir_tensor *dy, const gir_tensor *y, size_t axis);

/* All the tensors have the same batch axes, and one float dtype unless the factors are e4m3.
 * The addend, if it is c itself,
 * must be said to be so, as addresses cannot be compared while preparing. */
gir_status gir_cuda_multiply(gir_cuda_job *job, const gir_product *product, bool adds_to_c);
gir_status gir_cuda_multiply_integers(gir_cuda_job *job, const gir_product *product);
/* c is a convolved with the weights b, under the op's attributes. */
gir_status gir_cuda_convolve_integers(gir_cuda_job *job, const gir_product *product);

/* Does the op, a quantized_matmul, if the call allows it and cuBLASLt takes it. */
gir_status gir_cuda_multiply_in_fp8(bool *is_done, gir_cuda_job *job);
/* The op's second operand, dequantized to the first one's dtype. `zeros` may be NULL. */
gir_status gir_cuda_expand_weight(gir_tensor *out, gir_cuda_job *job, const gir_tensor *scales,
                                  const gir_tensor *zeros);

#endif
