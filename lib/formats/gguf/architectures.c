#include "formats/gguf/architectures.h"

#include "support/json_writer.h"

#include <math.h>
#include <stdio.h>

typedef struct architecture {
  const char *name, *model_type;
  /* Whether llama.cpp follows its window. Which layers have that is the family's to say. */
  bool has_window;
  const char *other_type, *other_if; /* Its type instead, if that key is not 0. */
} architecture;

static const architecture architectures[] = {
    {"cohere2", "cohere2", true},
    {"deepseek2", "deepseek_v3"},
    {"exaone4", "exaone4", true},
    {"gemma", "gemma"},
    {"gemma2", "gemma2", true},
    {"gemma3", "gemma3_text", true},
    {"glm4", "glm4"},
    {"glm4moe", "glm4_moe"},
    {"gpt-oss", "gpt_oss", true},
    {"granite", "granite"},
    {"granitemoe", "granitemoe"},
    {"llama", "llama", false, "mixtral", "expert_count"},
    {"minimax-m2", "minimax_m2"},
    {"mistral3", "llama"},
    {"olmo2", "olmo2", true, "olmo3", "attention.sliding_window"},
    {"olmoe", "olmoe"},
    {"phi3", "phi3"},
    {"qwen2", "qwen2"},
    {"qwen2moe", "qwen2_moe"},
    {"qwen2vl", "qwen2"},
    {"qwen3", "qwen3"},
    {"qwen35", "qwen3_5_text"},
    {"qwen35moe", "qwen3_5_moe_text"},
    {"qwen3moe", "qwen3_moe"},
    {"qwen3next", "qwen3_next"},
    {"qwen3vl", "qwen3"},
    {"qwen3vlmoe", "qwen3_moe"},
    {"seed_oss", "seed_oss"},
    {"smollm3", "smollm3"},
    {"starcoder2", "starcoder2"},
};

/* It keeps its first error. */
typedef struct translator {
  const gir_gguf *file;
  const architecture *architecture;
  gir_json_writer json;
  gir_diags *diags;
  gir_location where;
  gir_status status;
} translator;

/* Of a key after the architecture's name. NaN for `absent` means that it is required. */
static double number(translator *t, const char *key, double absent) {
  char whole[64];
  snprintf(whole, sizeof whole, "%s.%s", t->architecture->name, key);
  const gir_gguf_value *value = gir_gguf_value_of(t->file, whole);
  double found = value ? value->number : absent;
  if (found >= 0 && found <= INT32_MAX)
    return found;
  if (t->status == GIR_OK)
    t->status = gir_error(t->diags, t->where,
                          value ? "the key '%s' must be one number for all layers, below 2^31"
                                : "the file lacks the key '%s'",
                          whole);
  return 1;
}

static void write_count(translator *t, const char *key, double count) {
  gir_json_write_integer(&t->json, key, (int64_t)count);
}

static void write_unless_zero(translator *t, const char *key, double count) {
  if (count > 0)
    write_count(t, key, count);
  else
    gir_json_write_null(&t->json, key);
}

/* 0 if there is no such tensor. */
static double length_of(const translator *t, const char *tensor, size_t axis) {
  const gir_gguf_tensor *found = gir_gguf_tensor_of(t->file, tensor);
  return found ? (double)found->dims[axis] : 0;
}

static void write_attention(translator *t) {
  double heads = number(t, "attention.head_count", NAN);
  double all_heads = length_of(t, "blk.0.attn_output.weight", 0);
  double head_dim = number(t, "attention.key_length", floor(all_heads / fmax(heads, 1)));
  double rotated = number(t, "rope.dimension_count", head_dim);
  double window = t->architecture->has_window ? number(t, "attention.sliding_window", 0) : 0;
  write_count(t, "num_attention_heads", heads);
  write_count(t, "num_key_value_heads", number(t, "attention.head_count_kv", heads));
  write_count(t, "head_dim", head_dim);
  if (rotated < head_dim)
    gir_json_write_real(&t->json, "partial_rotary_factor", rotated / head_dim);
  write_unless_zero(t, "sliding_window", window);
  if (length_of(t, "blk.0.attn_output.bias", 0) > 0)
    gir_json_write_bool(&t->json, "attention_bias", true);
  if (strcmp(t->architecture->name, "glm4moe") != 0)
    return;
  gir_json_write_bool(&t->json, "attention_bias", length_of(t, "blk.0.attn_q.bias", 0) > 0);
  gir_json_write_bool(&t->json, "use_qk_norm", length_of(t, "blk.0.attn_q_norm.weight", 0) > 0);
}

/* Where a file is made for absorbed attention, the keys without "_mla" describe the cache. */
static void write_latent_attention(translator *t) {
  double heads = number(t, "attention.head_count", NAN);
  double rotated = number(t, "rope.dimension_count", NAN);
  double keys = number(t, "attention.key_length_mla", number(t, "attention.key_length", NAN));
  write_count(t, "num_attention_heads", heads);
  write_count(t, "num_key_value_heads", heads);
  write_unless_zero(t, "q_lora_rank", number(t, "attention.q_lora_rank", 0));
  write_count(t, "kv_lora_rank", number(t, "attention.kv_lora_rank", NAN));
  write_count(t, "qk_rope_head_dim", rotated);
  write_count(t, "qk_nope_head_dim", keys - rotated);
  write_count(t, "v_head_dim",
              number(t, "attention.value_length_mla", number(t, "attention.value_length", NAN)));
}

/* Qwen's gated delta net is described by the keys of a state-space layer. */
static void write_linear_attention(translator *t) {
  double value_heads = number(t, "ssm.time_step_rank", NAN);
  write_count(t, "full_attention_interval", number(t, "full_attention_interval", 4));
  write_count(t, "linear_conv_kernel_dim", number(t, "ssm.conv_kernel", NAN));
  write_count(t, "linear_key_head_dim", number(t, "ssm.state_size", NAN));
  write_count(t, "linear_num_key_heads", number(t, "ssm.group_count", NAN));
  write_count(t, "linear_num_value_heads", value_heads);
  write_count(t, "linear_value_head_dim", number(t, "ssm.inner_size", NAN) / fmax(value_heads, 1));
}

static double width_in_layer(const translator *t, double layer, const char *down) {
  char name[64];
  snprintf(name, sizeof name, "blk.%.0f.%s.weight", layer, down);
  return length_of(t, name, 0);
}

/* Where every layer has experts, some families know no other width than theirs. */
static void write_feed_forward(translator *t, double experts) {
  const char *type = t->architecture->model_type;
  bool is_like_deepseek = strcmp(type, "deepseek_v3") == 0 || strcmp(type, "glm4_moe") == 0;
  double dense = number(t, "leading_dense_block_count", 0);
  double expert_width = width_in_layer(t, dense, "ffn_down_exps");
  double shared_width = width_in_layer(t, dense, "ffn_down_shexp");
  write_count(t, "intermediate_size",
              experts > 0 && dense == 0 ? expert_width : number(t, "feed_forward_length", NAN));
  if (length_of(t, "blk.0.ffn_down.bias", 0) > 0)
    gir_json_write_bool(&t->json, "mlp_bias", true);
  if (experts == 0)
    return;
  write_count(t, "num_experts", experts);
  write_count(t, "num_experts_per_tok", number(t, "expert_used_count", NAN));
  if (is_like_deepseek || strstr(type, "qwen"))
    write_count(t, "moe_intermediate_size", expert_width);
  if (is_like_deepseek) {
    write_count(t, "first_k_dense_replace", dense);
    write_count(t, "n_shared_experts", shared_width / fmax(expert_width, 1));
    write_count(t, "n_group", number(t, "expert_group_count", 1));
    write_count(t, "topk_group", number(t, "expert_group_used_count", 1));
  } else if (shared_width > 0) {
    write_count(t, "shared_expert_intermediate_size", shared_width);
  }
  if (strcmp(type, "qwen3_moe") == 0)
    gir_json_write_bool(&t->json, "norm_topk_prob", true);
}

static gir_status find_architecture(translator *t) {
  const gir_gguf_value *name = gir_gguf_value_of(t->file, "general.architecture");
  if (!name || name->text.size == 0)
    return gir_error(t->diags, t->where, "the file lacks the key 'general.architecture'");
  if (gir_text_is(name->text, "clip"))
    return gir_error(t->diags, t->where,
                     "this holds only a model's vision or audio tower (mmproj); give the GGUF file "
                     "of its language model, or its config.json to count both");
  for (size_t i = 0; i < GIR_COUNT_OF(architectures); i++) {
    t->architecture = &architectures[i];
    if (gir_text_is(name->text, architectures[i].name))
      return GIR_OK;
  }
  gir_buffer known = {0};
  for (size_t i = 0; i < GIR_COUNT_OF(architectures); i++)
    gir_buffer_format(&known, "%s%s", i ? ", " : "", architectures[i].name);
  gir_status status = gir_error(
      t->diags, t->where,
      "gir does not know the GGUF architecture '%.*s'; it reads %s. Try the model's config.json",
      (int)gir_min_i64((int64_t)name->text.size, 80), name->text.data, gir_buffer_c_string(&known));
  gir_buffer_free(&known);
  return status;
}

gir_status gir_gguf_write_config(gir_buffer *out, int64_t *layers, const gir_gguf *file,
                                 gir_diags *diags, gir_location where) {
  translator t = {file, NULL, {out}, diags, where};
  GIR_TRY(find_architecture(&t));
  const gir_gguf_tensor *tokens = gir_gguf_tensor_of(file, "token_embd.weight");
  if (!tokens)
    return gir_error(
        diags, where,
        "the file has no tensor 'token_embd.weight', so it may hold only an adapter or "
        "a vocabulary");
  double experts = number(&t, "expert_count", 0);
  const architecture *a = t.architecture;
  bool is_other = a->other_if && number(&t, a->other_if, 0) > 0;
  *layers = (int64_t)(number(&t, "block_count", NAN) - number(&t, "nextn_predict_layers", 0));
  gir_json_begin_object(&t.json, NULL);
  gir_json_write_string(&t.json, "model_type", is_other ? a->other_type : a->model_type);
  gir_json_write_string(&t.json, "dtype", tokens->type->dtype == GIR_BF16 ? "bfloat16" : "float16");
  gir_json_write_bool(&t.json, "tie_word_embeddings", !gir_gguf_tensor_of(file, "output.weight"));
  write_count(&t, "vocab_size", (double)tokens->dims[1]);
  write_count(&t, "hidden_size", number(&t, "embedding_length", NAN));
  write_count(&t, "num_hidden_layers", (double)*layers);
  write_count(&t, "max_position_embeddings", number(&t, "context_length", NAN));
  if (number(&t, "attention.kv_lora_rank", 0) > 0)
    write_latent_attention(&t);
  else
    write_attention(&t);
  if (gir_gguf_tensor_of(file, "blk.0.ssm_out.weight"))
    write_linear_attention(&t);
  write_feed_forward(&t, experts);
  gir_json_end_object(&t.json);
  return out->failed ? gir_out_of_memory(diags) : t.status;
}
