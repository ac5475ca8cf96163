/* Models in which every token sees all the others. */
#include "formats/config/families/rows.h"

static const gir_sublayer bert_layer[] = {
    {"attention.output.LayerNorm", &gir_part_attention, "attention"},
    {"output.LayerNorm", &gir_part_mlp},
    {0},
};

/* clang-format off */
const gir_family gir_encoder_families[] = {
    {"bert",
     GIR_LIKE_GPT2 "is_encoder:true vocab_size=30522 intermediate_size=3072 "
     "max_position_embeddings=512 type_vocab_size=2 hidden_act=gelu norm_eps<layer_norm_eps "
     "layer_norm_eps=1e-12 norms_after:true norms_embeddings:true has_pooler:true "
     "has_narrow_softmax:true attention_module:self activation_module:intermediate "
     "embedding_dropout<hidden_dropout_prob residual_dropout<hidden_dropout_prob "
     "hidden_dropout_prob=0.1 attention_dropout<attention_probs_dropout_prob "
     "attention_probs_dropout_prob=0.1",
     "model=bert embed_tokens=embeddings.word_embeddings "
     "embed_positions=embeddings.position_embeddings embed_types=embeddings.token_type_embeddings "
     "embedding_norm=embeddings.LayerNorm layers=encoder.layer q_proj=self.query k_proj=self.key "
     "v_proj=self.value o_proj=output.dense up_proj=intermediate.dense down_proj=output.dense",
     bert_layer},
    {0},
};
/* clang-format on */
