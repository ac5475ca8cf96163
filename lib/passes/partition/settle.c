/* After the splits have spread: what stays split, and how each value is kept. */
#include "ir/sharding.h"
#include "passes/partition/plan.h"

static void want(gir_axis_plan *plan, gir_value value, gir_share share) {
  gir_value_plan *planned = &plan->values[value];
  bool agrees = !planned->is_wanted || gir_share_equal(planned->wanted, share);
  planned->wanted = agrees ? share : GIR_WHOLE_SHARE;
  planned->is_wanted = true;
}

static gir_share result_share(const gir_axis_plan *plan, const gir_op *op, size_t index) {
  return gir_planned_share(plan, op, op->operand_count + index);
}

static bool has_anchored_operand(const gir_axis_plan *plan, const gir_op *op) {
  for (size_t i = 0; i < op->operand_count; i++)
    if (plan->values[op->operands[i]].is_anchored &&
        gir_planned_share(plan, op, i).kind == GIR_SPLIT)
      return true;
  return false;
}

static void spread_anchors(gir_axis_plan *plan) {
  for (gir_value value = 0; value < plan->graph->values.count; value++) {
    gir_value_plan *planned = &plan->values[value];
    if (planned->is_stated || gir_value_is_param(plan->graph, value))
      planned->is_anchored = planned->share.kind != GIR_REPLICA;
  }
  GIR_FOR_EACH_OP (op, plan->graph) {
    bool is_anchored = has_anchored_operand(plan, op);
    for (uint32_t i = 0; is_anchored && i < op->result_count; i++)
      plan->values[op->first_result + i].is_anchored |=
          !plan->values[op->first_result + i].is_stated;
  }
}

static bool has_stated_result(const gir_axis_plan *plan, const gir_op *op) {
  return plan->values[op->first_result].is_stated;
}

/* A gradient is summed over the pieces even where it comes from the loss's constant seed, which
 * stands for an activation. */
static bool pleases_readers(const gir_axis_plan *plan, const gir_op *op) {
  for (uint32_t i = 0; i < op->result_count; i++) {
    const gir_value_plan *result = &plan->values[op->first_result + i];
    gir_share wanted = result->is_stated ? result->share : result->wanted;
    gir_share given = result_share(plan, op, i);
    bool is_sum = given.kind == GIR_PARTIAL;
    if (is_sum && op->tags->phase == GIR_PHASE_BACKWARD)
      continue;
    if ((result->is_stated || result->is_wanted || is_sum) && !gir_share_equal(wanted, given))
      return false;
  }
  return true;
}

/* Whether some reader takes the value as this op splits it. */
static bool has_split_reader(const gir_axis_plan *plan, const gir_op *op) {
  const gir_value_plan *result = &plan->values[op->first_result];
  for (uint32_t i = result->first_link; i < result[1].first_link; i++) {
    gir_link link = plan->links[i];
    if (link.op == GIR_TWIN_LINK ||
        gir_planned_share(plan, &plan->graph->ops.items[link.op], link.port).kind == GIR_SPLIT)
      return true;
  }
  return false;
}

/* An op is better run whole if a reader needs that and its operands come whole for nothing. So is a
 * view that is only gathered: its operand's other views then share one collective. */
static bool is_better_whole(const gir_axis_plan *plan, const gir_op *op) {
  if (pleases_readers(plan, op))
    return false;
  return !has_anchored_operand(plan, op) ||
         (gir_op_rearranges(op) && !has_stated_result(plan, op) && !has_split_reader(plan, op));
}

static void collect_wants(gir_axis_plan *plan) {
  const gir_graph *graph = plan->graph;
  for (size_t i = 0; i < graph->outputs.count; i++) {
    if (plan->output_wishes[i])
      want(plan, graph->outputs.items[i].value, *plan->output_wishes[i]);
    else if (plan->twins[i] != GIR_NO_VALUE)
      want(plan, graph->outputs.items[i].value, plan->values[plan->twins[i]].share);
  }
  for (size_t index = graph->ops.count; index-- > 0;) {
    const gir_op *op = &graph->ops.items[index];
    if (plan->ops[index].is_split && !plan->ops[index].emit && is_better_whole(plan, op))
      plan->ops[index].is_split = false;
    for (size_t i = 0; i < op->operand_count; i++) {
      gir_share share = gir_planned_share(plan, op, i);
      if (gir_plan_reads(op, i))
        want(plan, op->operands[i], share.kind == GIR_SPLIT ? share : GIR_WHOLE_SHARE);
    }
  }
}

/* An input is split only if no reader would have to gather it, and a file can say how. */
static void settle_inputs(gir_axis_plan *plan) {
  for (size_t i = 0; i < plan->graph->inputs.count; i++) {
    gir_value input = plan->graph->inputs.items[i].value;
    gir_value_plan *planned = &plan->values[input];
    gir_share stated;
    if (planned->is_wanted && !planned->is_stated)
      planned->share = planned->wanted.kind == GIR_SPLIT ? planned->wanted : GIR_WHOLE_SHARE;
    if (!gir_share_state(&stated, plan->context, planned->share, gir_value_type(plan->graph, input),
                         plan->devices))
      planned->share = GIR_WHOLE_SHARE;
    planned->is_partial = planned->share.kind == GIR_PARTIAL;
  }
}

static void settle_results(gir_axis_plan *plan, const gir_op *op) {
  for (uint32_t i = 0; i < op->result_count; i++) {
    gir_value_plan *result = &plan->values[op->first_result + i];
    gir_share given = result_share(plan, op, i);
    if (result->is_deferred)
      result->share = GIR_PARTIAL_SHARE;
    else if (!result->is_stated)
      result->share =
          gir_plan_of(plan, op)->defers || given.kind == GIR_PARTIAL ? result->wanted : given;
  }
}

void gir_plan_settle(gir_axis_plan *plan) {
  spread_anchors(plan);
  collect_wants(plan);
  settle_inputs(plan);
  gir_plan_defer_sums(plan);
  GIR_FOR_EACH_OP (op, plan->graph)
    settle_results(plan, op);
}
