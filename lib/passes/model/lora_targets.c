#include "passes/model/lora_targets.h"

#include "ir/dotted_names.h"
#include "ops/language_model.h"
#include "support/text.h"

/* The defaults of the types that have other than the projections of queries and values. */
static const char *const defaults[][2] = {
    {"phi", "q_proj,v_proj,fc1,fc2"},
    {"nemotron_h", "q_proj,k_proj,v_proj,o_proj"},
    {"gemma4", "language_model.*.q_proj,language_model.*.v_proj"},
};
/* Those projections, by their names in various families. The first row that names any is taken. */
static const char *const usual_targets[] = {"q_proj,v_proj,query,value,c_attn",
                                            "query_key_value,query_proj,value_proj", "q,v",
                                            "qkv_proj,Wqkv,q_lin,v_lin"};

/* peft adapts the stacked experts and the routers of these types, by the names that they had while
 * they were linear layers: of the gate, the up and the down projection. */
typedef struct expert_names {
  const char *types, *gate, *up, *down;
} expert_names;
static const expert_names expert_families[] = {
    {"mixtral minimax minimax_m2", "w1", "w3", "w2"},
    {"qwen2_moe qwen3_moe qwen3_next olmoe flex_olmo deepseek_v2 deepseek_v3 deepseek_v32 "
     "ernie4_5_moe glm4_moe glm4_moe_lite glm4v_moe glm_moe_dsa dots1 afmoe longcat_flash "
     "solar_open hunyuan_v1_moe exaone_moe cohere2_moe",
     "gate_proj", "up_proj", "down_proj"},
};

/* In these types too, all-linear has the routers, which are still linear layers. */
static const char linear_routers[] = "llama4 llama4_text";

typedef struct chooser {
  const gir_graph *graph;
  const gir_layer_weight *weights;
  const expert_names *experts; /* NULL if peft has no names for them. */
  int64_t rank;
  int64_t *ranks;
  bool adapts_routers;
} chooser;

static bool has_word(const char *words, const char *word) {
  for (size_t length; *words; words += length + (words[length] == ' ')) {
    length = strcspn(words, " ");
    if (gir_text_is((gir_text){words, length}, word))
      return true;
  }
  return false;
}

/* A graph that does not say its type is taken for one of the many with the usual names. */
static const expert_names *find_expert_names(const char *type) {
  for (size_t i = 0; type && i < GIR_COUNT_OF(expert_families); i++)
    if (has_word(expert_families[i].types, type))
      return &expert_families[i];
  return type ? NULL : &expert_families[1];
}

/* An adapter of a fused pair has the ranks of both, so each half that is named adds one. */
static int64_t halves_named(const chooser *c, const char *weight, gir_text target) {
  bool is_fused = gir_text_ends_with(gir_text_of(weight), "gate_up_proj");
  bool is_down = gir_text_ends_with(gir_text_of(weight), "down_proj");
  if (!c->experts)
    return 0;
  if (!target.data)
    return is_fused ? 2 : is_down;
  return is_fused ? gir_text_is(target, c->experts->gate) || gir_text_is(target, c->experts->up)
                  : is_down && gir_text_is(target, c->experts->down);
}

/* A target without text stands for all-linear. False if it names nothing. */
static bool mark_target(const chooser *c, gir_text target) {
  bool found = false;
  GIR_FOR_EACH_OP (op, c->graph) {
    gir_linear_layer layer;
    if (!gir_find_experts(&layer, c->graph, op) && !gir_find_linear_layer(&layer, c->graph, op))
      continue;
    const char *name = gir_value_name(c->graph, layer.weight);
    gir_layer_kind kind = c->weights[layer.weight].kind;
    int64_t *rank = &c->ranks[layer.weight];
    int64_t halves = kind == GIR_EXPERTS_LAYER ? halves_named(c, name, target) : 0;
    bool is_named;
    if (kind == GIR_EXPERTS_LAYER) /* By its own name, it is one of peft's target_parameters. */
      is_named = !halves && target.data && memchr(target.data, '.', target.size) &&
                 gir_name_has_parts(name, target);
    else if (target.data)
      is_named = gir_name_has_parts(name, target) || gir_name_has_parts(op->tags->scope, target);
    else
      is_named = kind == GIR_PLAIN_LAYER ||
                 (kind == GIR_ROUTER_LAYER && (c->adapts_routers || strstr(name, "shared_expert")));
    *rank = is_named ? c->rank : gir_min_i64(*rank + halves * c->rank, 2 * c->rank);
    found |= is_named || halves;
  }
  return found;
}

/* False if none names anything. `idle` may be NULL, and gets those that do not. */
static bool mark_targets(const chooser *c, const char *targets, gir_buffer *idle) {
  bool found = false;
  for (size_t length; *targets; targets += length + (targets[length] == ',')) {
    targets += strspn(targets, " ");
    length = strcspn(targets, ",");
    bool is_found = mark_target(c, (gir_text){targets, length});
    if (!is_found && idle)
      gir_buffer_format(idle, "%s'%.*s'", idle->size ? ", " : "", (int)length, targets);
    found |= is_found;
  }
  return found;
}

static bool mark_defaults(const chooser *c, const char *type) {
  for (size_t i = 0; type && i < GIR_COUNT_OF(defaults); i++)
    if (strcmp(type, defaults[i][0]) == 0 && mark_targets(c, defaults[i][1], NULL))
      return true;
  for (size_t i = 0; i < GIR_COUNT_OF(usual_targets); i++)
    if (mark_targets(c, usual_targets[i], NULL))
      return true;
  return false;
}

gir_status gir_choose_lora_ranks(int64_t *ranks, const gir_layer_weight *weights,
                                 const gir_graph *graph, const gir_adaptation *how,
                                 gir_diags *diags) {
  const char *type = gir_graph_metadata(graph, GIR_META_MODEL_TYPE), *asked = how->lora_targets;
  gir_location file = gir_context_location(graph->context, 0);
  chooser c = {graph, weights, find_expert_names(type), how->lora_rank};
  c.ranks = ranks;
  c.adapts_routers =
      gir_has_experts(graph) && (c.experts || (type && has_word(linear_routers, type)));
  if (!asked && mark_defaults(&c, type))
    return GIR_OK;
  if (!asked || strcmp(asked, "all-linear") == 0)
    return mark_target(&c, (gir_text){0})
               ? GIR_OK
               : gir_error(diags, file, "there is no linear layer to adapt");
  gir_buffer idle = {0};
  bool found = mark_targets(&c, asked, &idle);
  if (found && idle.size > 0)
    gir_warning(diags, file, "no layer gets an adapter for %s", gir_buffer_c_string(&idle));
  gir_buffer_free(&idle);
  return found ? GIR_OK : gir_error(diags, file, "'%s' names no linear layer to adapt", asked);
}
