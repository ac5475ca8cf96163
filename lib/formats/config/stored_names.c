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
