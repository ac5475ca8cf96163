/* Seeds for context parallelism, which splits each sequence. Only attention and the mixers let
 * tokens meet. Either the keys come to the queries, as in a ring, or all-to-alls turn the split of
 * the tokens into one of the heads and back, as in DeepSpeed's Ulysses. */
#include "ops/mixer.h"
#include "passes/partition/plan.h"

/* Where an op through which tokens meet has its heads, and in its forward result the tokens. */
typedef struct meeting {
  size_t port, heads_dim, result, tokens_dim;
  bool is_attention, is_forward;
} meeting;

static bool find_meeting(meeting *out, const gir_op *op) {
  gir_kernel_kind kind = op->def->kernel;
  bool is_forward = op->def->generation != NULL;
  if (kind == GIR_KERNEL_ATTENTION || kind == GIR_KERNEL_ATTENTION_GRAD ||
      kind == GIR_KERNEL_SPARSE_ATTENTION)
    *out = (meeting){0, 1, 0, 2, true, is_forward};
  else if (kind == GIR_KERNEL_CAUSAL_CONV || kind == GIR_KERNEL_RECURRENCE)
    *out = (meeting){gir_mixer_offset(op) + GIR_MIXER_X, 2, GIR_MIXER_Y, 1, false, is_forward};
  else
    return false;
  return true;
}

static bool split_heads(gir_way *way, const gir_axis_plan *plan, size_t port, size_t dim) {
  gir_share heads;
  return gir_plan_plain_split(&heads, plan, way->op->operands[port], dim) &&
         gir_way_derive(way, port, heads);
}

/* A recurrence with fewer groups than there are devices is split by group, and some repeat one. */
static void pin_heads(gir_axis_plan *plan, const gir_op *op, meeting m) {
  gir_way way = gir_planned_way(plan, op);
  if (split_heads(&way, plan, m.port, m.heads_dim) ||
      (op->def->kernel == GIR_KERNEL_RECURRENCE &&
       split_heads(&way, plan, gir_mixer_offset(op) + GIR_DELTA_Q, m.heads_dim))) {
    gir_plan_of(plan, op)->is_split = true;
    gir_plan_of(plan, op)->emit = gir_emit_way;
  }
}

static bool split_tokens(gir_axis_plan *plan, gir_value value, size_t dim) {
  gir_share split;
  if (plan->values[value].share.kind == GIR_SPLIT)
    return true;
  if (!gir_plan_plain_split(&split, plan, value, dim))
    return false;
  gir_plan_spread(plan, value, split, false);
  plan->values[value].is_anchored = true;
  return true;
}

/* The ids of a language model, or GIR_NO_VALUE. */
static gir_value find_tokens(const gir_axis_plan *plan) {
  for (size_t i = 0; i < plan->graph->inputs.count; i++) {
    const gir_input *input = &plan->graph->inputs.items[i];
    const gir_type *type = gir_value_type(plan->graph, input->value);
    if (input->role == GIR_ROLE_INPUT && type->rank == 2 && gir_dtype_is_integer(type->dtype) &&
        plan->values[input->value].use_count > 0)
      return input->value;
  }
  return GIR_NO_VALUE;
}

bool gir_plan_context_parallel(gir_axis_plan *plan, bool exchanges_heads) {
  meeting m;
  GIR_FOR_EACH_OP (op, plan->graph)
    if (find_meeting(&m, op) && (exchanges_heads || !m.is_attention))
      pin_heads(plan, op, m);
  gir_value tokens = find_tokens(plan);
  bool found = tokens != GIR_NO_VALUE && split_tokens(plan, tokens, 1);
  if (found)
    plan->values[tokens].is_stated = true;
  GIR_FOR_EACH_OP (op, plan->graph)
    if (find_meeting(&m, op) && m.is_forward)
      found |= split_tokens(plan, op->first_result + (gir_value)m.result, m.tokens_dim);
  return found;
}
