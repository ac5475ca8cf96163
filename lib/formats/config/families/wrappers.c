/* Models that put other towers before a language model. */
#include "formats/config/families/rows.h"

#include "formats/config/parts/gemma.h"
#include "formats/config/parts/projectors.h"
#include "ops/provenance.h"

static void build_text_alone(gir_tower *wrapper) {
  const char *type = gir_json_text(gir_json_member(wrapper->keys, "model_type"));
  gir_model_note(wrapper->model, GIR_KEY_ASSUMED "towers",
                 "Only the language model of '%s' is built; its other towers are left out.", type);
  gir_warning(wrapper->b->diags, gir_builder_location(wrapper->b),
              "gir does not know '%s', and builds only its text_config; any other weights are "
              "left out",
              type);
  gir_build_wrapper(wrapper);
}

const gir_family gir_any_wrapper = {"wrapper", "tie_word_embeddings=", .ignores_other_keys = true,
                                    .build = build_text_alone};

/* clang-format off */
#define WRAPS(text, vision, token, ties)                                                           \
  "text_config= vision_config= text_type:" #text " vision_type:" #vision                           \
  " image_token_id|image_token_index=" #token " tie_word_embeddings=" #ties " "
#define FEATURES(layer) "projector_hidden_act=gelu vision_feature_layer=" #layer " "
#define WRAPPER(projector)                                                                         \
  .ignores_other_keys = true, .build = gir_build_wrapper, .project = gir_project_##projector

#define QWEN2 "fixes_text_type:true may_be_flat:true either_ties:true rope_axes:sections "         \
  "mrope_section:[16,24,24]"
#define QWEN3 "fixes_text_type:true rope_axes:interleaved mrope_section:[24,20,20] "
#define QWEN3_5 QWEN3 "mrope_section:[11,11,10]"
#define QWEN_MODULES "vision_tower=visual"

#define QWEN2_TEXT                                                                                 \
  GIR_LIKE_QWEN GIR_SIZES(152064, 8192, 29568, 80, 64, 8, 32768) "rms_norm_eps=1e-5 "              \
  "rope_theta=1e6 qkv_bias:true first_local_layer<max_window_layers max_window_layers=80"
#define QWEN3_TEXT                                                                                 \
  GIR_LIKE_LLAMA GIR_ATTENTION_BIAS(false) "use_qk_norm:true rope_theta=5e5 "

const gir_family gir_wrapper_families[] = {
    {"gemma3",
     WRAPS(gemma3_text, siglip_vision_model, 262144, true)
     "any_vision_type:true mm_tokens_per_image=256 sees_whole_images:true",
     WRAPPER(gemma3)},
    {"gemma3n",
     WRAPS(gemma3n_text, gemma3n_vision, 262145, true)
     "fixes_text_type:true audio_config= audio_token_id=262273 audio_soft_tokens_per_image=188",
     .ignores_other_keys = true, .build = gir_build_wrapper, .add_media = gir_add_gemma3n_media},
    {"gemma4",
     WRAPS(gemma4_text, gemma4_vision, 258880, true)
     "fixes_text_type:true audio_config= audio_token_id=258881 pads_media:true",
     .ignores_other_keys = true, .build = gir_build_wrapper, .add_media = gir_add_gemma4_media},
    {"llava",
     WRAPS(llama, clip_vision_model, 32000, false) FEATURES(-2)
     "any_vision_type:true either_ties:true multimodal_projector_bias=true "
     "vision_feature_select_strategy=default vision_config={'hidden_size':1024,'image_size':336,"
     "'intermediate_size':4096,'num_hidden_layers':24,'num_attention_heads':16,'patch_size':14}",
     WRAPPER(llava)},
    {"mistral3",
     WRAPS(mistral, pixtral, 10, true) FEATURES(-1)
     "multimodal_projector_bias=false spatial_merge_size=2 "
     "vision_config={'patch_size':14,'image_size':1540} text_config={'hidden_size':5120,"
     "'head_dim':128,'intermediate_size':32768,'num_hidden_layers':40,'vocab_size':131072,"
     "'rms_norm_eps':1e-5,'rope_theta':1e9,'sliding_window':null}",
     WRAPPER(mistral3)},
    {"internvl",
     WRAPS(qwen2, internvl_vision, 151667, true) FEATURES(-1)
     "multimodal_projector_bias:true downsample_ratio=0.5",
     WRAPPER(internvl)},
    {"idefics3", WRAPS(llama, idefics3_vision, 128257, false) "scale_factor=2",
     "vision_tower=vision_model language_model=text_model", WRAPPER(idefics3)},

    {"qwen2_vl", WRAPS(qwen2_vl_text, qwen2_vl_vision, 151655, false) QWEN2, QWEN_MODULES,
     WRAPPER(qwen)},
    {"qwen2_5_vl", WRAPS(qwen2_5_vl_text, qwen2_5_vl_vision, 151655, false) QWEN2, QWEN_MODULES,
     WRAPPER(qwen)},
    {"qwen3_vl", WRAPS(qwen3_vl_text, qwen3_vl_vision, 151655, false) QWEN3, QWEN_MODULES,
     WRAPPER(qwen)},
    {"qwen3_vl_moe", WRAPS(qwen3_vl_moe_text, qwen3_vl_vision, 151655, false) QWEN3, QWEN_MODULES,
     WRAPPER(qwen)},
    {"qwen3_5", WRAPS(qwen3_5_text, qwen3_5_vision, 248056, false) QWEN3_5, QWEN_MODULES,
     WRAPPER(qwen)},
    {"qwen3_5_moe", WRAPS(qwen3_5_moe_text, qwen3_5_vision, 248056, false) QWEN3_5, QWEN_MODULES,
     WRAPPER(qwen)},
    {"qwen4", WRAPS(qwen4_text, qwen3_5_vision, 248056, false) QWEN3_5, QWEN_MODULES,
     WRAPPER(qwen)},
    {"qwen4_moe", WRAPS(qwen4_moe_text, qwen3_5_vision, 248056, false) QWEN3_5, QWEN_MODULES,
     WRAPPER(qwen)},
    {"glm5_next",
     WRAPS(glm5_next_text, glm5_next_vision, 154854, false) "fixes_text_type:true may_be_flat:true",
     QWEN_MODULES, WRAPPER(glm)},
    {"minimax_m3_vl",
     WRAPS(minimax_m3_vl_text, minimax_m3_vl_vision, 200025, false)
     "fixes_text_type:true either_ties:true projector_hidden_size=6144 projector_hidden_act:gelu "
     "multimodal_projector_bias:true",
     WRAPPER(minimax)},

    {"llama4",
     WRAPS(llama4_text, llama4_vision_model, 200092, ) "tie_word_embeddings: fixes_text_type:true "
     "head_module:text",
     "model= vision_tower=vision_model language_model=language_model.model text=language_model",
     WRAPPER(llama4)},
    {"kimi_k25",
     WRAPS(deepseek_v3, kimi_k25_vision, 163605, true) "multimodal_projector_bias:true "
     "projector_hidden_act:gelu projection_hidden_size=1152 projection_layer_norm_eps=1e-5",
     "linear_1=in_proj linear_2=out_proj", WRAPPER(kimi)},
    {"step3p7",
     WRAPS(step3p5, step3p5_vision, 151679, false) "fixes_text_type:true projector_bias=false",
     "vision_tower=vision_model", WRAPPER(step)},

    /* The decoders that only those have. The first two may share the wrapper's keys. */
    {"qwen2_vl_text", QWEN2_TEXT, GIR_LLAMA_MODULES, gir_llama_layer, .ignores_other_keys = true},
    {"qwen2_5_vl_text", QWEN2_TEXT, GIR_LLAMA_MODULES, gir_llama_layer, .ignores_other_keys = true},
    {"qwen3_vl_text", QWEN3_TEXT GIR_SIZES(151936, 4096, 22016, 32, 32, 32, 128000) "head_dim=128",
     GIR_LLAMA_MODULES, gir_llama_layer},
    {"qwen3_vl_moe_text",
     QWEN3_TEXT GIR_SIZES(151936, 2048, 5632, 24, 16, 16, 128000)
     "num_experts|num_local_experts=60 num_experts_per_tok=4 moe_intermediate_size=1408 "
     "norm_topk_prob:true decoder_sparse_step=1 mlp_only_layers=",
     GIR_LLAMA_MODULES, gir_llama_layer},
    {0},
};
/* clang-format on */
