/* The layers of Gemma 3n and Gemma 4. Each function is a family's build_layers or build_layer. */
#ifndef GIR_FORMATS_CONFIG_PARTS_GEMMA_H
#define GIR_FORMATS_CONFIG_PARTS_GEMMA_H

#include "formats/config/modules.h"

/* Attention that norms its values too. The last num_kv_shared_layers make no keys or values, and
 * take those of the last layer of their type that does. Under attention_k_eq_v, the values of a
 * layer without a window come from k_proj. */
extern const gir_part gir_part_gemma_attention;
/* An MLP, which under use_double_wide_mlp is twice as wide where keys are shared. */
extern const gir_part gir_part_gemma_mlp;

/* Each token has an embedding of hidden_size_per_layer_input for each layer, from a table of
 * vocab_size_per_layer_input rows. This builds those, and then the layers. */
gir_value gir_build_gemma_layers(gir_tower *t, gir_value x);
/* The current layer's, gated by x and brought to its width. */
gir_value gir_per_layer_input(gir_tower *t, gir_value x);

/* Under enable_moe_block, experts run beside the MLP. */
gir_value gir_build_gemma4_layer(gir_tower *t, gir_value x);

/* altup.c: Gemma 3n keeps altup_num_inputs streams. A layer runs on that of altup_active_idx, and
 * the others are predicted and corrected from it. They also read altup_correct_scale, laurel_rank
 * and activation_sparsity_pattern. */
gir_value gir_build_altup_layers(gir_tower *t, gir_value x);
gir_value gir_build_altup_layer(gir_tower *t, gir_value x);
extern const gir_part gir_part_sparse_mlp;

/* For gir_build_altup_layers: the embeddings for each layer, without the layers. */
void gir_embed_for_layers(gir_tower *t, gir_value x);

/* gemma_media.c: each is a wrapper's add_media. */
gir_value gir_add_gemma3n_media(gir_tower *wrapper, gir_tower *text, gir_value x);
gir_value gir_add_gemma4_media(gir_tower *wrapper, gir_tower *text, gir_value x);

#endif
