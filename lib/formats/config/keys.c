/* What to make of a key that the family does not read. */
#include "formats/config/settings.h"

#include "support/words.h"

#include <fnmatch.h>

/* A setting, and other names that configs have for it. */
static const char *const synonyms[][2] = {
    {"hidden_size", "n_embd d_model hidden_dim"},
    {"num_hidden_layers", "n_layer num_layers"},
    {"num_attention_heads", "n_head num_heads"},
    {"intermediate_size", "ffn_dim n_inner"},
    {"word_embed_proj_dim", "embedding_size emb_size"},
    {"max_position_embeddings", "n_positions"},
    {"hidden_act", "hidden_activation activation_function"},
    {"norm_eps", "rms_norm_eps layer_norm_eps layer_norm_epsilon"},
    {"use_qk_norm", "qk_norm"},
    {"qkv_bias", "attention_bias enable_bias"},
    {"num_experts", "num_local_experts"},
};

/* Shell patterns, between spaces, for the keys that every family reads or that change nothing. */
static const char harmless[] =
    "model_type architectures dtype torch_dtype quantization quantization_config "
    "compression_config id2label label2id num_labels problem_type finetuning_task "
    "task_specific_params _* *_version *_token_id *_ids *_token_index *_tokens *_range init_std "
    "use_cache *_implementation *use_flash_att* output_attentions output_hidden_states output_past "
    "output_*logits output_scores output_projection *return_dict* torchscript use_bfloat16 "
    "*gradient_checkpointing* pretraining_tp tokenizer_* *prefix *instruction* summary_* pooler_* "
    "directionality n_ctx chunk_size_feed_forward router_aux_loss_coef router_jitter_noise "
    "reorder_and_upcast_attn layerdrop *dropout* *_pdrop hidden_act sliding_window_size *_length "
    "*max*len do_sample temperature top_k top_p typical_p num_beam* *_penalty *_ngram_size "
    "early_stopping num_return_sequences is_llama_config unsloth_* sbert_* transformers.js_config "
    "custom_pipelines dual_chunk_attention_config ep_size "
    "auto_map tf_legacy_loss *batch_size *epochs *_steps n_gpu local_rank world_size "
    "vocab_size_or_config_json_file";

/* The words in the names of an architecture's parts and sizes. */
static const char structural[] =
    "attn attention head* layer* *norm* ln bias hidden intermediate emb* dim size width depth rank "
    "d mlp ffn proj* act activation *glu gate* gating expert* moe router *rope rotary alibi "
    "position* window sliding residual parallel scale* scaling multiplier softcap* clip *query qk* "
    "kv mqa gqa mla sink* logit* encoder decoder vision audio spars* share* tie tied causal "
    "bidirectional block* conv mamba* ssm adapter* quant* num n use";

/* The types whose name other models take for code of their own. */
static const char borrowed[] = "llama mi?tral ministral qwen[23] qwen[23]_moe gemma gemma2 "
                               "gemma3_text gpt2 opt bert";

/* Any other type's row has every key that transformers reads, but for some of these. Its makers'
 * configs have many more, which were for their own code and repeat the rest. */
static const char decisive[] =
    "*cross_att* is_decoder *causal* *bidirectional* position_embedding_type "
    "num_experts num_local_experts n_routed_experts kv_lora_rank alibi";

static bool matches_any(const char *key, const char *patterns) {
  enum { LONGEST_PATTERN = 64 };
  for (size_t length; *patterns; patterns += length + (patterns[length] == ' ')) {
    char pattern[LONGEST_PATTERN] = {0};
    length = strcspn(patterns, " ");
    assert(length < sizeof pattern);
    if (fnmatch(memcpy(pattern, patterns, length), key, 0) == 0)
      return true;
  }
  return false;
}

static bool sounds_structural(gir_model *m, const char *key) {
  for (size_t length; *key; key += length + (key[length] == '_')) {
    length = strcspn(key, "_");
    const char *word = gir_arena_string(&m->arena, (gir_text){key, length});
    if (!word || matches_any(word, structural))
      return true;
  }
  return false;
}

static bool are_equal(const gir_json *a, const gir_json *b) {
  if (a->kind != b->kind || a->count)
    return false;
  if (a->kind == GIR_JSON_NUMBER)
    return gir_json_number(a) == gir_json_number(b);
  return strcmp(gir_json_text(a), gir_json_text(b)) == 0;
}

/* Whether the key names a setting, which has its value already. */
static bool repeats_setting(gir_tower *t, const gir_json *value) {
  const char *name = value->key;
  for (size_t i = 0; i < GIR_COUNT_OF(synonyms); i++)
    name = gir_is_among(gir_text_of(value->key), synonyms[i][1]) ? synonyms[i][0] : name;
  return are_equal(gir_setting(t, name), value);
}

/* A model that was converted from Qwen or Mistral keeps the keys of a window that it never used. */
static bool is_of_idle_window(gir_tower *t, const gir_json *value) {
  double window = gir_json_number(gir_json_member(t->keys, "sliding_window"));
  return matches_any(value->key, "sliding_window max_window_layers") &&
         (gir_json_member(t->keys, "use_sliding_window")->kind == GIR_JSON_FALSE ||
          window >= (double)gir_count(t, "max_position_embeddings"));
}

/* Whether the value says what the family does anyway, which is mostly to leave a feature off. */
static bool is_neutral(gir_tower *t, const gir_json *value) {
  const char *key = value->key;
  bool is_encoder = gir_flag(t, "is_encoder"), learns = gir_flag(t, "learned_embeddings");
  switch (value->kind) {
  case GIR_JSON_FALSE:
    return is_encoder || !strstr(key, "causal");
  case GIR_JSON_TRUE:
    return !is_encoder && matches_any(key, "is_decoder is_causal causal");
  case GIR_JSON_NUMBER:
    return gir_json_number(value) ==
           (matches_any(key, "*factor* *multiplier *scale *scaling") ? 1 : 0);
  case GIR_JSON_STRING:
    return !*value->text || (strcmp(key, "position_embedding_type") == 0 &&
                             matches_any(value->text, learns ? "absolute" : "ro[pt]*"));
  default:
    return value->count == 0;
  }
}

static bool changes_architecture(gir_tower *t, const char *key) {
  if (matches_any(t->family->type, borrowed))
    return sounds_structural(t->model, key);
  bool contradicts_row = !gir_json_is_null(gir_setting(t, key));
  return contradicts_row || matches_any(key, decisive);
}

/* transformers ignores such a key too, but the code that the model was made with may not. */
void gir_judge_unread_key(gir_tower *t, const gir_json *value) {
  if (is_neutral(t, value) || repeats_setting(t, value) || is_of_idle_window(t, value) ||
      matches_any(value->key, harmless))
    return;
  if (changes_architecture(t, value->key))
    gir_config_refuse(t->model,
                      "the key '%s' changes the architecture in a way that gir does not know for "
                      "'%s'; remove it if the model does not use it",
                      value->key, t->family->type);
  else
    gir_warning(t->b->diags, gir_builder_location(t->b),
                "ignoring the key '%s', which '%s' does not have", value->key, t->family->type);
}
