#include "formats/config/stored_names.h"

#include "support/text.h"

/* They apply to every family, and to a graph's own names too. */
static const char *const spellings[][2] = {
    {"embed_out", "lm_head"},
    {"attention_sink_bias", "sinks"},
    {"input_linear.weight", "experts.gate_up_proj"},
    {"output_linear.weight", "experts.down_proj"},
    {"router.layer", "router"},
    {"gate.moe_statics", "moe_statics"},
    {"moe.gate", "mlp.gate"},
    {"moe.router_bias", "mlp.gate.e_score_correction_bias"},
    {"moe.down_proj.weight", "mlp.experts.down_proj"},
    {"moe", "mlp.experts"},
    {"language_model.model.blocks", "layers"}, /* Kimi K2.5, as transformers saves it. */
    {"share_expert", "mlp.shared_experts"},
    {"forget_gate", ""},
    {"vision_tower.vision_model", "vision_tower"},
    /* ViT and DINOv2. */
    {"encoder.layer", "layers"},
    {"attention.attention.query", "attention.q_proj"},
    {"attention.attention.key", "attention.k_proj"},
    {"attention.attention.value", "attention.v_proj"},
    {"attention.output.dense", "attention.o_proj"},
    {"intermediate.dense", "mlp.fc1"},
    {"output.dense", "mlp.fc2"},
    {"index_q_proj", "indexer.q_proj"},
    {"index_k_proj", "indexer.k_proj"},
    {"index_q_norm", "indexer.q_norm"},
    {"index_k_norm", "indexer.k_norm"},
    {"patch_merge_mlp.linear_1", "multi_modal_projector.merge_linear_1"},
    {"patch_merge_mlp.linear_2", "multi_modal_projector.merge_linear_2"},
    {"block_sparse_moe.e_score_correction_bias", "mlp.gate.e_score_correction_bias"},
    {"mlp.e_score_correction_bias", "mlp.gate.e_score_correction_bias"},
    /* DeepSeek V4's, of which GLM has the hyper-connections'. */
    {"attn.wq_a", "self_attn.q_a_proj"},
    {"attn.wq_b", "self_attn.q_b_proj"},
    {"attn.wkv", "self_attn.kv_proj"},
    {"attn.wo_a", "self_attn.o_a_proj"},
    {"attn.wo_b", "self_attn.o_b_proj"},
    {"attn.q_norm", "self_attn.q_a_norm"},
    {"attn.kv_norm", "self_attn.kv_norm"},
    {"attn.norm", "self_attn.kv_norm"},
    {"attn.attn_sink", "self_attn.sinks"},
    {"attn.compressor.norm", "self_attn.compressor.kv_norm"},
    {"attn.compressor", "self_attn.compressor"},
    {"attn.indexer.compressor.norm", "self_attn.compressor.indexer.kv_norm"},
    {"attn.indexer.compressor", "self_attn.compressor.indexer"},
    {"attn.indexer.weights_proj", "self_attn.compressor.indexer.scorer.weights_proj"},
    {"attn.indexer.wq_b", "self_attn.compressor.indexer.q_b_proj"},
    {"wkv", "kv_proj"},
    {"wgate", "gate_proj"},
    {"ape", "position_bias"},
    {"attn_norm", "input_layernorm"},
    {"ffn_norm", "post_attention_layernorm"},
    {"ffn.gate.bias", "mlp.gate.e_score_correction_bias"},
    {"ffn", "mlp"},
    {"embed.weight", "embed_tokens.weight"},
    {"head.weight", "lm_head.weight"},
    {"hc_attn_fn", "attn_hc.fn"},
    {"hc_attn_base", "attn_hc.base"},
    {"hc_attn_scale", "attn_hc.scale"},
    {"hc_ffn_fn", "ffn_hc.fn"},
    {"hc_ffn_base", "ffn_hc.base"},
    {"hc_ffn_scale", "ffn_hc.scale"},
    {"hc_head_fn", "hc_head.hc_fn"},
    {"hc_head_base", "hc_head.hc_base"},
    {"hc_head_scale", "hc_head.hc_scale"},
};

gir_text gir_take_stored_part(const char **name) {
  for (size_t i = 0; i < GIR_COUNT_OF(spellings); i++) {
    const char *rest = **name == *spellings[i][0] ? gir_after_prefix(*name, spellings[i][0]) : NULL;
    if (rest && (*rest == '.' || !*rest)) {
      *name = rest + (*rest == '.');
      return gir_text_of(spellings[i][1]);
    }
  }
  return gir_take_dotted_part(name);
}
