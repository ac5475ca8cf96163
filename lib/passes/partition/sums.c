/* Where partial sums are reduced. One goes on through linear ops if it then meets another, or gets
 * smaller; otherwise it is reduced at once. */
#include "ops/promotion.h"
#include "passes/partition/plan.h"

/* With a second reader it has to be reduced anyway. */
static bool can_take_partial(const gir_axis_plan *plan, const gir_op *op, size_t operand) {
  const gir_value_plan *planned = &plan->values[op->operands[operand]];
  return planned->is_partial && planned->use_count == 1 &&
         (!planned->is_stated || planned->share.kind == GIR_PARTIAL);
}

static size_t count_partial_operands(const gir_axis_plan *plan, const gir_op *op) {
  size_t count = 0;
  for (size_t i = 0; i < op->operand_count; i++)
    count += can_take_partial(plan, op, i);
  return count;
}

/* A fused op that only applies one op to its operands has that op's traits. */
static const gir_op *unwrapped(const gir_op *op) {
  const gir_graph *body = op->details->body;
  if (!body || body->ops.count != 1 || op->result_count != 1)
    return op;
  const gir_op *inner = &body->ops.items[0];
  bool is_same = inner->operand_count == op->operand_count &&
                 body->outputs.items[0].value == inner->first_result;
  for (size_t i = 0; is_same && i < inner->operand_count; i++)
    is_same = inner->operands[i] == body->inputs.items[i].value;
  return is_same ? inner : op;
}

/* A layer that sums in f32 narrows its result before the devices add theirs up. */
static bool narrows(const gir_graph *graph, const gir_op *op) {
  return gir_op_is(op, &gir_op_cast) && op->tags->phase != GIR_PHASE_BACKWARD &&
         gir_dtype_size(gir_op_result_type(graph, op, 0)->dtype) <
             gir_dtype_size(gir_op_operand_type(graph, op, 0)->dtype);
}

static bool can_defer(const gir_axis_plan *plan, const gir_op *op) {
  const gir_graph *graph = plan->graph;
  const gir_op *kind = unwrapped(op);
  size_t partials = count_partial_operands(plan, op);
  if (partials == 0 || gir_plan_of(plan, op)->emit ||
      !gir_dtype_is_float(gir_op_result_type(graph, op, 0)->dtype))
    return false;
  if (gir_op_is(op, &gir_op_add))
    return gir_op_operand_type(graph, op, 0) == gir_op_operand_type(graph, op, 1);
  if (gir_promoted_arithmetic(op) == &gir_op_mul || narrows(graph, op))
    return partials == 1;
  if (gir_op_has_trait(kind, GIR_LINEAR))
    return partials == op->operand_count;
  return gir_op_has_trait(kind, GIR_SCALES) && partials == 1 &&
         (can_take_partial(plan, op, 0) || gir_op_has_trait(kind, GIR_COMMUTATIVE));
}

static gir_dim count_elements(const gir_axis_plan *plan, gir_value value) {
  return gir_dim_product(plan->context, gir_type_dims(gir_value_type(plan->graph, value)));
}

/* What it would take to reduce the op's partial operands where they were smallest. */
static gir_dim operand_elements(const gir_axis_plan *plan, const gir_op *op) {
  gir_dim sum = 0;
  for (size_t i = 0; i < op->operand_count; i++) {
    const gir_value_plan *operand = &plan->values[op->operands[i]];
    if (can_take_partial(plan, op, i))
      sum = gir_dim_add(plan->context, sum,
                        operand->least_elements ? operand->least_elements
                                                : count_elements(plan, op->operands[i]));
  }
  return sum;
}

static bool saves_traffic(const gir_axis_plan *plan, const gir_op *op) {
  gir_dim before = operand_elements(plan, op), after = count_elements(plan, op->first_result);
  return before != GIR_DIM_INVALID && after != GIR_DIM_INVALID &&
         gir_dim_known_at_least(plan->context, before, after) &&
         (before != after || count_partial_operands(plan, op) > 1 || narrows(plan->graph, op));
}

/* Supposes that every sum is put off for as long as it can be. */
static void find_deferrable(gir_axis_plan *plan) {
  GIR_FOR_EACH_OP (op, plan->graph) {
    gir_value_plan *result = &plan->values[op->first_result];
    bool defers = gir_plan_of(plan, op)->defers = can_defer(plan, op);
    for (uint32_t i = 0; i < op->result_count; i++)
      result[i].is_partial =
          defers || gir_planned_share(plan, op, op->operand_count + i).kind == GIR_PARTIAL;
    if (defers && !saves_traffic(plan, op))
      result->least_elements = operand_elements(plan, op);
    for (size_t i = 0; defers && gir_op_is(op, &gir_op_add) && i < op->operand_count; i++)
      result->has_rest |= !can_take_partial(plan, op, i) || plan->values[op->operands[i]].has_rest;
  }
}

void gir_plan_defer_sums(gir_axis_plan *plan) {
  find_deferrable(plan);
  for (size_t index = plan->graph->ops.count; index-- > 0;) {
    const gir_op *op = &plan->graph->ops.items[index];
    const gir_value_plan *result = &plan->values[op->first_result];
    gir_op_plan *planned = &plan->ops[index];
    bool stays_partial = result->is_deferred ||
                         (result->is_stated ? result->share : result->wanted).kind == GIR_PARTIAL;
    planned->defers = planned->defers && (stays_partial || saves_traffic(plan, op));
    for (size_t i = 0; planned->defers && i < op->operand_count; i++)
      if (can_take_partial(plan, op, i))
        plan->values[op->operands[i]].is_deferred = true;
  }
}
