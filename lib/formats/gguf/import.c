#include "formats/gguf/import.h"

#include "formats/config/config.h"
#include "formats/gguf/architectures.h"
#include "ir/naming.h"
#include "ops/encoding.h"
#include "support/text.h"

/* llama.cpp's name for a module, and transformers' names for it, between spaces. The first of those
 * that the model has is meant. Two tensors may fill one param, as the experts' gate and up do. */
static const char *const modules[][2] = {
    {"token_embd", "model.embed_tokens"},
    {"output_norm", "model.norm"},
    {"output", "lm_head"},
    {"attn_norm", "input_layernorm"},
    {"attn_q", "self_attn.q_proj self_attn.qkv_proj"},
    {"attn_k", "self_attn.k_proj self_attn.qkv_proj"},
    {"attn_v", "self_attn.v_proj self_attn.qkv_proj"},
    {"attn_qkv", "self_attn.qkv_proj linear_attn.in_proj_qkv linear_attn.in_proj_qkvz"},
    {"attn_gate", "linear_attn.in_proj_z linear_attn.in_proj_qkvz"},
    {"attn_output", "self_attn.o_proj"},
    {"attn_q_norm", "self_attn.q_norm"},
    {"attn_k_norm", "self_attn.k_norm"},
    {"attn_q_a", "self_attn.q_a_proj"},
    {"attn_q_a_norm", "self_attn.q_a_layernorm"},
    {"attn_q_b", "self_attn.q_b_proj"},
    {"attn_kv_a_mqa", "self_attn.kv_a_proj_with_mqa"},
    {"attn_kv_a_norm", "self_attn.kv_a_layernorm"},
    {"attn_kv_b", "self_attn.kv_b_proj"},
    {"attn_k_b", "self_attn.kv_b_proj"},
    {"attn_v_b", "self_attn.kv_b_proj"},
    {"attn_sinks", "self_attn.sinks"},
    {"ssm_in", "linear_attn.in_proj_qkvz"},
    {"ssm_ba", "linear_attn.in_proj_ba"},
    {"ssm_beta", "linear_attn.in_proj_b"},
    {"ssm_alpha", "linear_attn.in_proj_a"},
    {"ssm_a", "linear_attn.A_log"},
    {"ssm_dt", "linear_attn.dt"},
    {"ssm_conv1d", "linear_attn.conv1d"},
    {"ssm_norm", "linear_attn.norm"},
    {"ssm_out", "linear_attn.out_proj"},
    {"post_attention_norm", "post_self_attn_layernorm post_attention_layernorm"},
    {"ffn_norm", "pre_feedforward_layernorm post_attention_layernorm"},
    {"post_ffw_norm", "post_feedforward_layernorm post_mlp_layernorm"},
    {"ffn_gate", "mlp.gate_proj mlp.gate_up_proj"},
    {"ffn_up", "mlp.up_proj mlp.gate_up_proj mlp.c_fc"},
    {"ffn_down", "mlp.down_proj mlp.c_proj"},
    {"ffn_gate_inp", "mlp.gate mlp.router block_sparse_moe.router"},
    {"ffn_gate_exps", "mlp.experts.gate_up_proj block_sparse_moe.experts.gate_up_proj"},
    {"ffn_up_exps", "mlp.experts.gate_up_proj block_sparse_moe.experts.gate_up_proj"},
    {"ffn_gate_up_exps", "mlp.experts.gate_up_proj block_sparse_moe.experts.gate_up_proj"},
    {"ffn_down_exps", "mlp.experts.down_proj block_sparse_moe.experts.down_proj"},
    {"ffn_gate_inp_shexp", "mlp.shared_expert_gate"},
    {"ffn_gate_shexp", "mlp.shared_expert.gate_proj mlp.shared_experts.gate_proj"},
    {"ffn_up_shexp", "mlp.shared_expert.up_proj mlp.shared_experts.up_proj"},
    {"ffn_down_shexp", "mlp.shared_expert.down_proj mlp.shared_experts.down_proj"},
};

/* What the file has for one param. */
typedef struct stored_param {
  int64_t elements, bytes;
  const gir_ggml_type *type;
} stored_param;

typedef struct importer {
  gir_gguf file;
  gir_graph *graph;
  gir_diags *diags;
  gir_location where;
  gir_arena arena;
  gir_buffer text;
  int64_t layers;
  const gir_value *inputs;
  stored_param *params; /* By value. */
} importer;

/* A param that is not a module's has no ".weight", and its bias is joined by an underscore. */
static gir_value find_in_module(importer *im, gir_text layer, gir_text module, const char *kind) {
  gir_value value = GIR_NO_VALUE;
  const char *const endings[][2] = {{".", kind}, {"_", kind}, {"", ""}};
  size_t count = GIR_COUNT_OF(endings) - (strcmp(kind, "weight") != 0);
  for (size_t i = 0; value == GIR_NO_VALUE && i < count; i++) {
    im->text.size = 0;
    if (layer.size > 0)
      gir_buffer_format(&im->text, "model.layers.%.*s.", GIR_TEXT_ARGS(layer));
    gir_buffer_format(&im->text, "%.*s%s%s", GIR_TEXT_ARGS(module), endings[i][0], endings[i][1]);
    value = gir_find_input(im->inputs, im->graph, (gir_text){im->text.data, im->text.size});
  }
  return value;
}

/* From a name such as "blk.3.attn_q.weight". */
static gir_value find_param(importer *im, const char *name) {
  const char *rest = gir_after_prefix(name, "blk.");
  gir_text layer = rest ? gir_take_dotted_part(&rest) : (gir_text){0};
  rest = rest ? rest : name;
  gir_text module = gir_take_dotted_part(&rest);
  gir_value value = GIR_NO_VALUE;
  for (size_t i = 0; i < GIR_COUNT_OF(modules); i++) {
    const char *choices = gir_text_is(module, modules[i][0]) ? modules[i][1] : "";
    for (size_t size; *choices && value == GIR_NO_VALUE; choices += size + (choices[size] == ' ')) {
      size = strcspn(choices, " ");
      value = find_in_module(im, layer, (gir_text){choices, size}, *rest ? rest : "weight");
    }
  }
  return value;
}

/* Rotary tables and routers' corrections are buffers in transformers, which does not build the
 * layers for multi-token prediction. */
static bool is_no_param(const importer *im, const char *name) {
  const char *rest = gir_after_prefix(name, "blk.");
  return gir_after_prefix(name, "rope_") || strstr(name, ".attn_rot_embd") ||
         strstr(name, ".exp_probs_b") ||
         (rest && gir_text_to_count(gir_take_dotted_part(&rest)) >= im->layers);
}

static gir_status assign_tensors(importer *im) {
  for (size_t i = 0; i < im->file.tensors.count; i++) {
    const gir_gguf_tensor *tensor = &im->file.tensors.items[i];
    if (is_no_param(im, tensor->name))
      continue;
    gir_value value = find_param(im, tensor->name);
    if (value == GIR_NO_VALUE)
      return gir_error(im->diags, im->where,
                       "the model that the keys describe has no place for the tensor '%s'",
                       tensor->name);
    stored_param *param = &im->params[value];
    param->elements += tensor->elements;
    param->bytes += tensor->elements / tensor->type->block_elements * tensor->type->block_bytes;
    param->type = tensor->type;
  }
  return GIR_OK;
}

/* A block's scales lie among its elements, so they count in the elements' bits. */
static gir_status note_encodings(importer *im, gir_encoding *encodings) {
  const gir_graph *graph = im->graph;
  for (size_t i = 0; i < graph->inputs.count; i++) {
    gir_value value = graph->inputs.items[i].value;
    const stored_param *param = &im->params[value];
    const gir_type *type = gir_value_type(graph, value);
    if (!gir_value_is_param(graph, value))
      continue;
    if (!param->type || param->elements != gir_type_elements(type))
      return gir_error(im->diags, im->where,
                       "by the keys '%s' is %s, but the file has %" PRId64 " elements for it",
                       gir_value_name(graph, value), gir_type_text(graph->context, type),
                       param->elements);
    if (param->bytes != gir_type_bytes(type))
      encodings[value] = (gir_encoding){param->type->dtype, GIR_WIDEN,
                                        8 * (double)param->bytes / (double)param->elements, 1,
                                        (double)param->type->block_elements};
  }
  return gir_note_encodings(im->graph, encodings, "GGUF", im->diags);
}

/* The config is gir's own, so warnings about its keys would only confuse. */
static gir_status build_graph(importer *im, gir_context *context) {
  const gir_json *keys;
  GIR_TRY(gir_gguf_write_config(&im->text, &im->layers, &im->file, im->diags, im->where));
  GIR_TRY(gir_json_parse(&keys, &im->arena, (gir_text){im->text.data, im->text.size}, "the keys",
                         im->diags, im->where));
  gir_diags faults = {0};
  gir_status status = gir_config_build(&im->graph, context, keys, &faults);
  if (status != GIR_OK)
    status = gir_error(im->diags, im->where, "the keys describe no model that gir can build: %.*s",
                       GIR_TEXT_ARGS(gir_diags_first_cause(&faults)));
  gir_diags_clear(&faults);
  return status;
}

static gir_status import(importer *im, gir_context *context) {
  GIR_TRY(gir_gguf_read(&im->file, context, im->diags));
  GIR_TRY(build_graph(im, context));
  size_t count = im->graph->values.count;
  gir_encoding *encodings = GIR_ARENA_NEW(&im->arena, gir_encoding, count);
  im->params = GIR_ARENA_NEW(&im->arena, stored_param, count);
  im->inputs = gir_index_inputs(&im->arena, im->graph);
  if (!encodings || !im->params || !im->inputs)
    return gir_out_of_memory(im->diags);
  GIR_TRY(assign_tensors(im));
  context->unread_weights = "gir reads only the header of a GGUF file";
  return note_encodings(im, encodings);
}

gir_status gir_gguf_import(gir_graph **out, gir_context *context, gir_diags *diags) {
  importer im = {.diags = diags, .where = gir_context_location(context, 0)};
  gir_status status = import(&im, context);
  *out = status == GIR_OK ? im.graph : NULL;
  if (status != GIR_OK)
    gir_graph_free(im.graph);
  gir_gguf_free(&im.file);
  gir_arena_free(&im.arena);
  gir_buffer_free(&im.text);
  return status;
}
