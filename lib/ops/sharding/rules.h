/* The sharding rules that descriptors name. */
#ifndef GIR_OPS_SHARDING_RULES_H
#define GIR_OPS_SHARDING_RULES_H

#include "ir/op_def.h"

/* layout.c. The second splits any dim but the attribute `dim`. */
extern const gir_sharding_rule gir_shard_elementwise, gir_shard_off_axis, gir_shard_const,
    gir_shard_reshape, gir_shard_transpose, gir_shard_hold, gir_shard_concat, gir_shard_rows,
    gir_shard_pad, gir_shard_all_to_all;
/* products.c */
extern const gir_sharding_rule gir_shard_matmul, gir_shard_conv, gir_shard_conv_transpose,
    gir_shard_conv_weight_grad, gir_shard_planes, gir_shard_attention, gir_shard_attention_grad,
    gir_shard_pick_keys, gir_shard_sparse_attention, gir_shard_sparse_attention_grad;
/* weight_matmul.c */
extern const gir_sharding_rule gir_shard_quantized_matmul, gir_shard_grouped_matmul,
    gir_shard_grouped_matmul_weight_grad;
/* mixer.c. Each serves the op's gradient too. */
extern const gir_sharding_rule gir_shard_causal_conv, gir_shard_delta_rule,
    gir_shard_selective_scan;
/* reductions.c */
extern const gir_sharding_rule gir_shard_reduce, gir_shard_sum, gir_shard_mean, gir_shard_softmax,
    gir_shard_softmax_grad;
/* norms.c. Each serves the norm's gradient too, unless that has its own. */
extern const gir_sharding_rule gir_shard_layer_norm, gir_shard_group_norm, gir_shard_batch_norm,
    gir_shard_batch_norm_grad;
/* index.c */
extern const gir_sharding_rule gir_shard_gather, gir_shard_gather_elements, gir_shard_gather_nd,
    gir_shard_scatter_elements, gir_shard_scatter_nd;

#endif
