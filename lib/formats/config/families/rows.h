/* What the tables of families share. Defaults are those of transformers' configuration classes. */
#ifndef GIR_FORMATS_CONFIG_FAMILIES_ROWS_H
#define GIR_FORMATS_CONFIG_FAMILIES_ROWS_H

#include "formats/config/heads.h"
#include "formats/config/parts/parts.h"

/* Each ends with a zeroed row, and is listed in table.c. */
extern const gir_family gir_dense_families[], gir_expert_families[], gir_encoder_families[],
    gir_wrapper_families[];

/* A norm and attention, then a norm and an MLP or experts. */
extern const gir_sublayer gir_llama_layer[];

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

/* LayerNorm, learned positions, biases everywhere and an MLP without a gate. */
#define GIR_LIKE_GPT2                                                                              \
  " norm:layer learned_embeddings:true qkv_bias:true out_bias:true mlp_bias:true lacks_gate:true " \
  "tie_word_embeddings=true hidden_size=768 num_hidden_layers=12 num_attention_heads=12 "

#endif
