/* What the tables of families share. Defaults are those of transformers' configuration classes. */
#ifndef GIR_FORMATS_CONFIG_FAMILIES_ROWS_H
#define GIR_FORMATS_CONFIG_FAMILIES_ROWS_H

#include "formats/config/heads.h"
#include "formats/config/parts/parts.h"

/* Each ends with a zeroed row, and is listed in table.c. */
extern const gir_family gir_dense_families[], gir_expert_families[], gir_latent_families[],
    gir_indexed_families[], gir_gemma_families[], gir_linear_families[], gir_hybrid_families[],
    gir_encoder_families[], gir_wrapper_families[], gir_image_families[], gir_seq2seq_families[];

/* A norm and attention, then a norm and an MLP or experts. */
extern const gir_sublayer gir_llama_layer[];
/* The same under CLIP's names. */
extern const gir_sublayer gir_clip_layer[];

#define GIR_SIZES(vocabulary, width, mlp, layers, heads, kv_heads, positions)                      \
  " vocab_size=" #vocabulary " hidden_size=" #width " intermediate_size=" #mlp                     \
  " num_hidden_layers=" #layers " num_attention_heads=" #heads " num_key_value_heads=" #kv_heads   \
  " max_position_embeddings=" #positions " "

#define GIR_ROTARY " rope_theta=1e4 rope_scaling= rope_parameters= "
#define GIR_PARTLY_ROTARY(share) GIR_ROTARY "partial_rotary_factor=" #share " joins_unrotated:true "

#define GIR_LIKE_LLAMA                                                                             \
  GIR_ROTARY "norm:rms norm_eps<rms_norm_eps rms_norm_eps=1e-6 hidden_act=silu head_dim= "         \
             "tie_word_embeddings=false attention_dropout=0 layer_types= "
#define GIR_LLAMA_MODULES "classifier=score "

/* One key for the biases of all four projections. */
#define GIR_ATTENTION_BIAS(initial)                                                                \
  " qkv_bias<attention_bias out_bias<attention_bias attention_bias=" #initial " "

#define GIR_LIKE_MISTRAL                                                                           \
  GIR_LIKE_LLAMA GIR_SIZES(32000, 4096, 14336, 32, 32, 8, 131072) "sliding_window=4096 "
#define GIR_LIKE_QWEN                                                                              \
  GIR_LIKE_LLAMA "sliding_window=4096 use_sliding_window=false max_window_layers=28 "              \
                 "ignores_window<!use_sliding_window "

#define GIR_LIKE_GRANITE                                                                           \
  GIR_LIKE_LLAMA GIR_SIZES(32000, 4096, 11008, 32, 32, , 2048)                                     \
      GIR_ATTENTION_BIAS(false) "embedding_multiplier=1 attention_multiplier=1 "                   \
                                "residual_multiplier=1 logits_scaling=1 "

/* DeepSeek V3's. A config's head_dim is one of the others, or their sum. */
#define GIR_LATENT_ATTENTION                                                                       \
  " q_lora_rank=1536 kv_lora_rank=512 qk_nope_head_dim=128 qk_rope_head_dim=64 v_head_dim=128 "    \
  "qk_head_dim= head_dim=64 attention_bias=false latent_norm_eps:1e-6 "
/* Also V3's, with the keys that only DeepSeek's own code reads. */
#define GIR_DEEPSEEK_ROUTER                                                                        \
  " scoring_func:sigmoid router_dtype:f32 correction:buffer mixes_in_f32:true "                    \
  "norm_topk_prob=true "                                                                           \
  "n_group=1 topk_group=1 routed_scaling_factor=1 n_shared_experts=1 "                             \
  "topk_method:noaux_tc moe_layer_freq:1 ep_size= aux_loss_alpha= seq_aux= " GIR_MORE_TOKENS
#define GIR_MORE_TOKENS " num_nextn_predict_layers= num_mtp_layers= "

/* Gated DeltaNet in three layers of four, and gated attention in the fourth. */
#define GIR_LIKE_QWEN3_5                                                                           \
  GIR_LIKE_LLAMA GIR_PARTLY_ROTARY(0.25) GIR_ATTENTION_BIAS(                                       \
      false) "norm:offset_rms head_dim=256 use_qk_norm:true output_gate:query "                    \
             "attn_output_gate:true "                                                              \
             "local_layer_type:linear_attention full_every|full_attention_interval=4 "             \
             "linear_gate_act:silu "                                                               \
             "linear_conv_kernel_dim=4 linear_key_head_dim=128 linear_value_head_dim=128 "         \
             "linear_num_key_heads=16 linear_num_value_heads=32 mamba_ssm_dtype= "                 \
             "mtp_num_hidden_layers= "                                                             \
             "mtp_use_dedicated_embeddings= "

#define GIR_QWEN_EXPERTS                                                                           \
  " moe_intermediate_size=512 shared_expert_intermediate_size=512 gates_shared_expert:true "       \
  "runs_shared_first:true "
#define GIR_CLAMPS_SWIGLU(limit)                                                                   \
  " swiglu_limit=" #limit " mlp_limit<swiglu_limit expert_limit<swiglu_limit "                     \
  "limits_before_activation:true "
/* Those in linear_attn_config. */
#define GIR_KIMI_LINEAR_SIZES                                                                      \
  "linear_head_dim=head_dim linear_num_heads=num_heads "                                           \
  "linear_conv_kernel_dim=short_conv_kernel_size"

/* LayerNorm, learned positions, biases everywhere and an MLP without a gate. */
#define GIR_LIKE_GPT2                                                                              \
  " norm:layer learned_embeddings:true qkv_bias:true out_bias:true mlp_bias:true lacks_gate:true " \
  "tie_word_embeddings=true hidden_size=768 num_hidden_layers=12 num_attention_heads=12 "

#endif
