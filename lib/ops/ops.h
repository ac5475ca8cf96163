/* Every op. "?" marks an optional operand or attribute; an axis may count from the back.
 * Operands share one dtype unless a comment says otherwise, and indices are i32 or i64 and may be
 * negative. */
#ifndef GIR_OPS_OPS_H
#define GIR_OPS_OPS_H

#include "ir/op_def.h"

extern const gir_op_table gir_ops;

/* const {value} : TYPE. One number fills the tensor; a list has every element. Integers may be
 * symbolic. Without a type it is f32, i64 or bool, as a scalar or a vector.
 * iota : TYPE is the vector 0, 1, 2, ... */
extern const gir_op_def gir_op_const, gir_op_iota;

/* One operand, of any numeric type. */
extern const gir_op_def gir_op_neg, gir_op_abs, gir_op_sign, gir_op_relu;
/* One float operand. round goes to the nearest even. */
extern const gir_op_def gir_op_exp, gir_op_log, gir_op_sqrt, gir_op_rsqrt, gir_op_reciprocal,
    gir_op_erf, gir_op_floor, gir_op_ceil, gir_op_round, gir_op_sin, gir_op_cos, gir_op_tan,
    gir_op_asin, gir_op_acos, gir_op_atan, gir_op_sinh, gir_op_cosh, gir_op_tanh, gir_op_asinh,
    gir_op_acosh, gir_op_atanh, gir_op_sigmoid, gir_op_silu, gir_op_softplus, gir_op_hard_swish;
/* gelu {approximate = none|tanh}, leaky_relu {alpha = 0.01}, elu {alpha = 1.0},
 * hard_sigmoid {alpha = 0.2, beta = 0.5}, clamp {min = -inf, max = inf} (any numeric type). */
extern const gir_op_def gir_op_gelu, gir_op_leaky_relu, gir_op_elu, gir_op_hard_sigmoid,
    gir_op_clamp;
/* Float to bool. */
extern const gir_op_def gir_op_is_nan, gir_op_is_inf;
/* cast {to}. copy gives the same elements in contiguous storage of their own. */
extern const gir_op_def gir_op_cast, gir_op_copy;

/* Integer div truncates. mod has the divisor's sign and rem the dividend's. min and max pass a NaN
 * on. pow's exponent may have another dtype. */
extern const gir_op_def gir_op_add, gir_op_sub, gir_op_mul, gir_op_div, gir_op_mod, gir_op_rem,
    gir_op_pow, gir_op_min, gir_op_max;
/* Logical on bool, bitwise on integers. The shifts take integers. */
extern const gir_op_def gir_op_not, gir_op_and, gir_op_or, gir_op_xor, gir_op_shift_left,
    gir_op_shift_right;
/* To bool. */
extern const gir_op_def gir_op_eq, gir_op_ne, gir_op_lt, gir_op_le, gir_op_gt, gir_op_ge;
/* where cond, x, y. */
extern const gir_op_def gir_op_where;

/* reshape {shape} (one entry may be -1), transpose {perm}, expand {shape} (the result's shape),
 * slice of one view. They alias their operand. */
extern const gir_op_def gir_op_reshape, gir_op_transpose, gir_op_expand, gir_op_slice;
/* detach aliases its operand too, and stops its gradient. */
extern const gir_op_def gir_op_detach;
/* concat {dim}.
 * pad x, value? {pads, mode = constant|reflect|edge|wrap}: pads has every axis's start, then every
 * axis's end, and may be symbolic or negative; value is a scalar. */
extern const gir_op_def gir_op_concat, gir_op_pad;

/* gather x, indices {dim = 0, padding?} is NumPy's take, and so an embedding. The others are as in
 * ONNX: gather_elements x, indices {dim}; gather_nd x, indices {batch_dims = 0}; scatter_elements
 * x, indices, updates {dim, reduce}; scatter_nd x, indices, updates {reduce}, where reduce =
 * none|add|mul|min|max. */
extern const gir_op_def gir_op_gather, gir_op_gather_elements, gir_op_gather_nd,
    gir_op_scatter_elements, gir_op_scatter_nd;

/* reduce_* {dims, keep = false}; min and max take bool too. */
extern const gir_op_def gir_op_reduce_sum, gir_op_reduce_mean, gir_op_reduce_prod,
    gir_op_reduce_min, gir_op_reduce_max;
/* arg_* {dim, keep = false, last = false} gives i64.
 * cumsum {dim, exclusive = false, reverse = false}.
 * top_k {k, dim = -1, largest = true} gives sorted values and their i64 indices; k may be symbolic.
 */
extern const gir_op_def gir_op_arg_min, gir_op_arg_max, gir_op_cumsum, gir_op_top_k;

/* matmul a, b, bias? as in NumPy; the bias broadcasts to the result. */
extern const gir_op_def gir_op_matmul;
/* Products with the transpose of a weight. Scales are a grid over it, with one for each block.
 * quantized_matmul x, w[n, k], scales, bias?, zeros? {blocks, levels?}
 * grouped_matmul x[rows, k], w[count, n, k], experts[rows], scales? {picks = 1}
 * grouped_matmul_weight_grad dy, x, experts {count} */
extern const gir_op_def gir_op_quantized_matmul, gir_op_grouped_matmul,
    gir_op_grouped_matmul_weight_grad;
/* ONNX's layouts, with any number of spatial axes; an empty list means ones, or zeros for pads.
 * Pads may be symbolic.
 * conv x, w, bias? {strides, pads, dilations, groups = 1}
 * conv_transpose x, w, bias? {strides, pads, dilations, groups = 1, output_padding} */
extern const gir_op_def gir_op_conv, gir_op_conv_transpose;
/* See ops/quantization.h.
 * quantize x, scale, zero {blocks, saturate = true}; dequantize x, scale, zero {blocks}
 * dynamic_quantize x gives u8, its scale and its zero point.
 * integer_matmul a, b, a_zero, b_zero, a_scale?, b_scale?, bias?, y_scale?, y_zero?
 * integer_conv has those operands, and conv's attributes. */
extern const gir_op_def gir_op_quantize, gir_op_dequantize, gir_op_dynamic_quantize,
    gir_op_integer_matmul, gir_op_integer_conv;
/* max_pool {kernel, strides, pads, dilations, ceil = false, indices = false}: the second result
 * holds each maximum's row-major position within its own channel's plane, as i64.
 * avg_pool {kernel, strides, pads, dilations, ceil = false, count_pads = false}. */
extern const gir_op_def gir_op_max_pool, gir_op_avg_pool;
/* ONNX's Resize, with the result's shape given and lists that cover every axis:
 * resize {shape, scales?, mode = nearest|linear|cubic,
 *   coordinates = half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric|
 *   tf_crop_and_resize, rounding = round_prefer_floor|round_prefer_ceil|floor|ceil, cubic_a =
 * -0.75, exclude_outside = false, antialias = false, roi?, outside = 0.0} */
extern const gir_op_def gir_op_resize;

/* {dim = -1}. */
extern const gir_op_def gir_op_softmax, gir_op_log_softmax;
/* Scale and bias may have a float dtype of their own. `statistics` adds results: the mean (not for
 * rms_norm) and the reciprocal standard deviation, in f32 (f64 for f64).
 * layer_norm x, scale?, bias? {dim = -1, eps = 1e-5, statistics = false} covers the axes from dim
 *   on; its statistics keep them, as ones.
 * rms_norm x, scale? likewise.
 * group_norm x, scale?, bias? {groups, eps, statistics}, with statistics of [batch, groups].
 * batch_norm x, scale, bias, mean, variance {eps, training = false, statistics = false}: under
 *   `training` it uses the batch's own statistics, which are [channels]. */
extern const gir_op_def gir_op_layer_norm, gir_op_rms_norm, gir_op_group_norm, gir_op_batch_norm;
/* attention q, k, v, mask? {causal = false, scale?, softcap = 0.0, statistics = false} on
 * [batch, heads, seq, dim]; k and v may have fewer heads. The mask broadcasts to the scores, and is
 * added to them or, if bool, keeps those where it is true. causal keeps key j for query i if j <=
 * i, and a `window` other than 0 also needs j > i - window. A row with nothing kept gives zeros.
 * `statistics` adds the log-sum-exp, [batch, heads, seq].
 */
extern const gir_op_def gir_op_attention;
/* See ops/sparse.h.
 * pick_keys q, k, positions, weights? {k, group = 1, block = 0, local = 0}
 * sparse_attention q, k, v, positions, picks?, entries?, sinks? {scale, block, window, group, ...}
 * recall x, positions {dim, slots} is a gather that generation keeps a state for. */
extern const gir_op_def gir_op_pick_keys, gir_op_sparse_attention, gir_op_sparse_attention_grad,
    gir_op_recall;
/* See ops/mixer.h. Their operands may differ in their float dtypes.
 * causal_conv state, x, w, bias? {dilation = 1, silu = false}
 * delta_rule state, v, q, k, g, beta {chunk = 64}
 * selective_scan state, x, C, B, A, dt, dt_bias, D, gate? {chunk = 0, min = 0.0, max?} */
extern const gir_op_def gir_op_causal_conv, gir_op_delta_rule, gir_op_selective_scan,
    gir_op_causal_conv_grad, gir_op_delta_rule_grad, gir_op_selective_scan_grad;
/* dropout {p = 0.5, seed = 0, training = false, mask = false} aliases its operand unless
 * `training`; `mask` adds the bool mask as a result. It is not pure. */
extern const gir_op_def gir_op_dropout;

/* slice_scatter views... {dim}; slice_reshape_scatter views... {dim, func?, shape?}, where func
 * names a one-operand elementwise op; join {dim, offsets, shape?}. */
extern const gir_op_def gir_op_slice_scatter, gir_op_slice_reshape_scatter, gir_op_join;
/* Its body has a scalar input for each operand, and an output for each result. Every result has the
 * shape that the operands broadcast to. */
extern const gir_op_def gir_op_fused_elementwise;

/* all_reduce {devices, stride = 1}; the others also take `dim`. */
extern const gir_op_def gir_op_all_reduce, gir_op_all_gather, gir_op_reduce_scatter,
    gir_op_all_to_all, gir_op_send;

/* piece {devices, stride, dim} and zero_repeats {devices, stride, dim?, length?} move nothing. */
extern const gir_op_def gir_op_piece, gir_op_zero_repeats;

/* dispatch rows, experts {devices, stride, count, capacity}; combine has no capacity. */
extern const gir_op_def gir_op_dispatch, gir_op_combine, gir_op_local_dispatch,
    gir_op_local_combine;

/* What gradient rules need beyond the ops above. `dy` is the gradient of the forward op's result,
 * and an op has the forward op's attributes unless others are listed.
 * hold x, others... aliases x; it reads nothing, and only keeps the others alive.
 * conv_weight_grad dy, x {shape, ...}: the gradient of a conv's weight, which has that shape.
 * avg_pool_grad dy {shape, ...}: the gradient of the operand, which has that shape.
 * resize_grad dy {shape, ...}: likewise; scales and roi are still the forward op's.
 * softmax_grad dy, y {dim, log = false}. */
extern const gir_op_def gir_op_hold, gir_op_conv_weight_grad, gir_op_avg_pool_grad,
    gir_op_resize_grad, gir_op_softmax_grad;
/* These give dx and, under `weights`, the gradients of the scale and (not for rms_norm) the bias,
 * both in the scale's type. rstd is the reciprocal standard deviation.
 * layer_norm_grad dy, x, mean, rstd, scale? {dim, weights}
 * rms_norm_grad dy, x, rstd, scale? {dim, weights}
 * group_norm_grad dy, x, mean, rstd, scale? {groups, weights}
 * batch_norm_grad dy, x, mean, rstd, scale {training, weights} */
extern const gir_op_def gir_op_layer_norm_grad, gir_op_rms_norm_grad, gir_op_group_norm_grad,
    gir_op_batch_norm_grad;
/* attention_grad q, k, v, y, log_sum_exp, dy, mask? {causal, scale?, softcap, scores = false} gives
 * dq, dk, dv and, under `scores`, the gradient of the masked scores. */
extern const gir_op_def gir_op_attention_grad;

/* An op that gir does not know: a quoted name, any attributes, and its types. */
extern const gir_op_def gir_op_opaque;

#endif
