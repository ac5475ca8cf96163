/* -prefill and -decode: the two steps of generating text. Each mixer builds its own part of them,
 * by the rule in its descriptor. */
#include "ops/generation.h"
#include "ir/bind.h"
#include "ops/language_model.h"
#include "passes/model/model.h"
#include "passes/passes.h"
#include "passes/rewriter.h"
#include "support/text.h"

/* What makes a graph a causal language model. */
typedef struct outline {
  const gir_op *positions; /* The iota that numbers the tokens. */
  gir_dim tokens;
  const gir_op *head; /* The product that gives the logits. */
} outline;

typedef struct generation_state {
  const gir_graph *forward;
  outline outline;
  gir_generating step;
  gir_graph *one_token;
} generation_state;

static bool is_iota_named(const gir_graph *graph, const gir_op *op, const char *name) {
  return gir_op_is(op, &gir_op_iota) && strcmp(gir_value_name(graph, op->first_result), name) == 0;
}

static const gir_op *find_positions(const gir_graph *graph) {
  GIR_FOR_EACH_OP (op, graph)
    if (is_iota_named(graph, op, GIR_POSITION_IDS))
      return op;
  return NULL;
}

static const gir_op *find_head(const gir_graph *graph) {
  const gir_op *op =
      graph->outputs.count == 1 ? gir_value_producer(graph, graph->outputs.items->value) : NULL;
  while (gir_op_has_trait(op, GIR_ELEMENTWISE))
    op = gir_value_producer(graph, op->operands[0]);
  return gir_op_is(op, &gir_op_matmul) ? op : NULL;
}

static bool has_dim(const gir_type *type, gir_dim dim) {
  for (size_t axis = 0; axis < type->rank; axis++)
    if (type->dims[axis] == dim)
      return true;
  return false;
}

/* The same op on other data, as in a vision tower, has no state. */
static bool is_mixer(const gir_graph *graph, const gir_op *op, gir_dim tokens) {
  return op->def->generation && (has_dim(gir_op_result_type(graph, op, 0), tokens) ||
                                 has_dim(gir_op_operand_type(graph, op, 0), tokens));
}

/* NULL if the graph is a plain forward pass that the steps can be made from. */
static const char *find_obstacle(outline *out, const gir_graph *graph) {
  static const char changed[] =
      "its positions, attention or logits are spelled out, or another pass has changed them";
  if (!gir_graph_metadata(graph, GIR_META_GENERATES))
    return "the graph is not a causal language model";
  *out = (outline){find_positions(graph), .head = find_head(graph)};
  if (!out->positions || !out->head)
    return changed;
  out->tokens = gir_op_result_type(graph, out->positions, 0)->dims[0];
  if (!gir_dim_symbol_name(graph->context, out->tokens))
    return "the number of its tokens must be an unbound dim";
  bool has_mixer = false;
  GIR_FOR_EACH_OP (op, graph) {
    if (!is_mixer(graph, op, out->tokens))
      continue;
    has_mixer = true;
    const gir_generation_rule *rule = op->def->generation;
    const char *obstacle = rule->obstacle ? rule->obstacle(graph, op, out->tokens) : NULL;
    if (obstacle)
      return obstacle;
  }
  return has_mixer ? NULL : changed;
}

bool gir_can_generate(const gir_graph *graph) { return !find_obstacle(&(outline){0}, graph); }

static gir_status prepare(gir_rewriter *rw) {
  generation_state *state = rw->state;
  const char *obstacle = find_obstacle(&state->outline, rw->old);
  if (obstacle)
    return gir_error(rw->diags, gir_context_location(rw->context, 0),
                     "there is no prefill or decode step: %s", obstacle);
  state->forward = rw->old;
  state->step = (gir_generating){rw->builder, rw->old, .context = state->outline.tokens,
                                 .position = GIR_NO_VALUE, .grows = rw->options->grows_cache};
  return GIR_OK;
}

/* The op as the forward pass has it, since a decode step is made from a copy. */
static const gir_op *forward_op(const gir_rewriter *rw, const gir_op *op) {
  const generation_state *state = rw->state;
  return &state->forward->ops.items[gir_op_index(rw->old, op)];
}

static const gir_generation_rule *rule_of(const gir_rewriter *rw, const gir_op *op) {
  const generation_state *state = rw->state;
  return is_mixer(state->forward, forward_op(rw, op), state->outline.tokens) ? op->def->generation
                                                                             : NULL;
}

static gir_status apply(gir_rewriter *rw, const gir_op *op, gir_value (*build)(gir_generating *)) {
  gir_generating *step = &((generation_state *)rw->state)->step;
  step->op = op;
  step->operands = gir_rewriter_operands(rw, op);
  gir_value first = step->operands ? build(step) : GIR_NO_VALUE;
  for (uint32_t i = 0; i < op->result_count; i++)
    GIR_TRY(gir_rewriter_map(rw, op->first_result + i, gir_later_result(first, i)));
  return GIR_OK;
}

static gir_status finish(gir_rewriter *rw) {
  gir_generating_finish(&((generation_state *)rw->state)->step);
  return rw->builder->status;
}

static void release(void *untyped) {
  generation_state *state = untyped;
  gir_generating_free(&state->step);
  gir_graph_free(state->one_token);
}

static gir_status rewrite_for_prefill(gir_rewriter *rw, const gir_op *op) {
  const generation_state *state = rw->state;
  const gir_generation_rule *rule = rule_of(rw, op);
  if (rule)
    return apply(rw, op, rule->prefill);
  gir_value *operands = op == state->outline.head ? gir_rewriter_operands(rw, op) : NULL;
  if (!operands)
    return gir_rewriter_keep(rw, op);
  operands[0] = gir_slice_axis(rw->builder, operands[0], 1, (gir_range){-1, GIR_DIM_NONE, 1});
  return gir_rewriter_keep_with_operands(rw, op, operands);
}

const gir_pass_def gir_pass_prefill = {
    .name = "prefill",
    .summary = "Make a language model return its last token's logits, and its cache.",
    .state_size = sizeof(generation_state),
    .prepare = prepare,
    .rewrite = rewrite_for_prefill,
    .finish = finish,
    .release = release,
};

/* The step is the forward pass of one token, whose dim now gives the length of the caches. */
static gir_status prepare_for_decode(gir_rewriter *rw) {
  generation_state *state = rw->state;
  GIR_TRY(prepare(rw));
  gir_graph unbounded = *rw->old; /* What is assumed of the tokens holds for the context. */
  unbounded.assumptions.count = 0;
  GIR_TRY(gir_graph_substitute(&state->one_token, &unbounded,
                               &(gir_binding){state->outline.tokens, 1}, 1, rw->diags));
  state->step.graph = rw->old = state->one_token;
  return GIR_OK;
}

static gir_status take_position(gir_rewriter *rw, const gir_op *iota) {
  gir_generating *step = &((generation_state *)rw->state)->step;
  step->position = gir_build_input(rw->builder, gir_value_name(rw->old, iota->first_result),
                                   gir_op_result_type(rw->old, iota, 0), GIR_ROLE_INPUT, NULL);
  GIR_FOR_EACH_OP (op, rw->old) {
    const gir_generation_rule *rule = rule_of(rw, op);
    step->op = op;
    if (rule && rule->prepare)
      rule->prepare(step);
  }
  return gir_rewriter_map(rw, iota->first_result, step->position);
}

static bool places_media(const gir_graph *graph, const gir_op *op) {
  return gir_op_is(op, &gir_op_where) &&
         gir_after_prefix(gir_value_name(graph, op->operands[0]), GIR_IS_MEDIA);
}

static gir_status rewrite_for_decode(gir_rewriter *rw, const gir_op *op) {
  const generation_state *state = rw->state;
  if (forward_op(rw, op) == state->outline.positions)
    return take_position(rw, op);
  if (is_iota_named(rw->old, op, GIR_KEY_POSITIONS))
    return gir_rewriter_map(rw, op->first_result,
                            gir_iota(rw->builder, GIR_I64, state->step.context));
  if (places_media(rw->old, op))
    return gir_rewriter_map(rw, op->first_result, gir_rewriter_operand(rw, op, 2));
  const gir_generation_rule *rule = rule_of(rw, op);
  return rule ? apply(rw, op, rule->decode) : gir_rewriter_keep(rw, op);
}

static const gir_pass_def untidy_decode = {
    .name = "decode",
    .state_size = sizeof(generation_state),
    .prepare = prepare_for_decode,
    .rewrite = rewrite_for_decode,
    .finish = finish,
    .release = release,
};

static bool has_idle_op(const gir_graph *graph) {
  gir_arena arena = {0};
  const uint32_t *uses = gir_graph_count_uses(&arena, graph);
  bool found = !uses;
  for (size_t i = 0; !found && i < graph->ops.count; i++)
    found = graph->ops.items[i].result_count == 1 && !uses[graph->ops.items[i].first_result];
  gir_arena_free(&arena);
  return found;
}

/* A rule may bypass ops that fed its mixer, and an encoder or a vision tower runs only on the
 * prompt. Most models have neither, and are spared the copy. */
static gir_status make_decode(gir_graph **out, const gir_graph *graph, bool grows,
                              gir_diags *diags) {
  gir_pass_options options = GIR_DEFAULT_PASS_OPTIONS;
  options.grows_cache = grows;
  GIR_TRY(gir_pass_run(out, &untidy_decode, graph, &options, diags));
  if (!has_idle_op(*out))
    return GIR_OK;
  gir_graph *untidy = *out;
  gir_status status = gir_pass_run(out, &gir_pass_drop_idle_towers, untidy, &options, diags);
  gir_graph_free(untidy);
  return status;
}

static gir_status decode(gir_graph **out, const gir_graph *graph, gir_diags *diags) {
  return make_decode(out, graph, false, diags);
}

const gir_pass_def gir_pass_decode = {
    .name = "decode",
    .summary = "Make a language model take one token and a cache of length seq.",
    .transform = decode,
};

static gir_status dynamic_prefill(gir_graph **out, const gir_graph *graph, gir_diags *diags) {
  gir_pass_options options = GIR_DEFAULT_PASS_OPTIONS;
  options.grows_cache = true;
  return gir_pass_run(out, &gir_pass_prefill, graph, &options, diags);
}

const gir_pass_def gir_pass_dynamic_prefill = {
    .name = "dynamic-prefill",
    .summary = "As -prefill, for a cache that grows.",
    .transform = dynamic_prefill,
};

static gir_status dynamic_decode(gir_graph **out, const gir_graph *graph, gir_diags *diags) {
  return make_decode(out, graph, true, diags);
}

const gir_pass_def gir_pass_dynamic_decode = {
    .name = "dynamic-decode",
    .summary = "As -decode, with a cache that grows to length seq.",
    .transform = dynamic_decode,
};

static gir_status add_next_token(gir_rewriter *rw) {
  gir_builder *b = rw->builder;
  const char *name = gir_name(b->context, gir_text_of("next_token"));
  gir_builder_set_tags(b, "sampling", GIR_PHASE_FORWARD, NULL);
  gir_value scores = gir_cast(b, gir_rewriter_value(rw, rw->old->outputs.items->value), GIR_F32);
  gir_value token =
      gir_emit(b, &gir_op_arg_max, GIR_VALUES(scores), GIR_ATTRS(gir_attr_dim("dim", -1)));
  if (gir_builder_check_memory(b, name != NULL))
    gir_build_output(b, name, token, GIR_NO_VALUE);
  return b->status;
}

const gir_pass_def gir_pass_greedy = {
    .name = "greedy",
    .summary = "After -prefill or -decode: return the likeliest token too.",
    .rewrite = gir_rewriter_keep,
    .finish = add_next_token,
};
