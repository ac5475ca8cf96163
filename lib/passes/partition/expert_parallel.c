/* Seeds for expert parallelism, on a graph whose rows are routed. */
#include "passes/partition/experts.h"

static bool dispatches(const gir_op *op) {
  return GIR_OP_IS_ONE_OF(op, &gir_op_dispatch, &gir_op_local_dispatch);
}

/* Whether an op picks among a device's own experts, by the places that the routing gave it. */
static bool reads_places(const gir_graph *graph, const gir_op *op) {
  if (!gir_op_indexes_rows(op))
    return gir_op_runs_experts(op);
  const gir_op *places = gir_value_producer(graph, gir_row_source(graph, op->operands[1]));
  return gir_op_is(places, &gir_op_mod) &&
         dispatches(gir_value_producer(graph, places->operands[0]));
}

/* A bit for each port whose first dim is the experts. */
static unsigned expert_ports(const gir_graph *graph, const gir_op *op) {
  enum { TABLE = 0, WEIGHT = 1, SCALES = 3 };
  unsigned result = 1U << op->operand_count;
  if (gir_op_is(op, &gir_op_grouped_matmul)) {
    bool has_own_scales =
        op->operand_count > SCALES && gir_op_operand_type(graph, op, SCALES)->dims[0] != 1;
    return 1U << WEIGHT | (unsigned)has_own_scales << SCALES;
  }
  if (gir_op_is(op, &gir_op_gather))
    return 1U << TABLE;
  return gir_op_runs_experts(op) ? result : 1U << TABLE | result;
}

static void emit_as_planned(gir_local_op *local) {
  const gir_way *way = &local->way;
  bool counts_experts = gir_op_is(way->op, &gir_op_grouped_matmul_weight_grad) &&
                        gir_way_result(way).kind == GIR_SPLIT;
  gir_attr count = gir_attr_dim("count", gir_way_result(way).unit);
  gir_emit_local(local, (gir_attrs){&count, counts_experts});
}

void gir_plan_expert_parallel(gir_axis_plan *plan) {
  const gir_graph *graph = plan->graph;
  GIR_FOR_EACH_OP (op, graph) {
    if (!reads_places(graph, op))
      continue;
    gir_share *shares = gir_plan_pin(plan, op, emit_as_planned);
    for (size_t port = 0; port < gir_op_port_count(op); port++)
      if (expert_ports(graph, op) >> port & 1)
        (void)gir_plan_plain_split(&shares[port], plan, gir_op_port(op, port), 0);
  }
  GIR_FOR_EACH_OP (op, graph) {
    for (size_t port = 0; gir_plan_of(plan, op)->emit && port < gir_op_port_count(op); port++) {
      gir_share split = gir_planned_share(plan, op, port);
      gir_value_plan *planned = &plan->values[gir_op_port(op, port)];
      planned->is_anchored |= split.kind == GIR_SPLIT && port >= op->operand_count;
      if (split.kind == GIR_SPLIT && planned->share.kind != GIR_SPLIT)
        gir_plan_spread(plan, gir_op_port(op, port), split, false);
    }
  }
}

static bool has_routed_operand(const gir_axis_plan *plan, const gir_op *op) {
  for (size_t i = 0; i < op->operand_count; i++) {
    const gir_op *source = gir_value_producer(plan->graph, op->operands[i]);
    if (source && gir_plan_reads(op, i) && gir_plan_of(plan, source)->emit &&
        !GIR_OP_IS_ONE_OF(source, &gir_op_local_combine, &gir_op_grouped_matmul_weight_grad,
                          &gir_op_scatter_elements))
      return true;
  }
  return false;
}

void gir_pin_local_experts(gir_axis_plan *plan) {
  GIR_FOR_EACH_OP (op, plan->graph) {
    if (!dispatches(op) && !has_routed_operand(plan, op))
      continue;
    gir_share *shares = gir_plan_pin(plan, op, emit_as_planned);
    if (gir_op_is(op, &gir_op_local_combine))
      shares[op->operand_count] = GIR_PARTIAL_SHARE;
  }
}

void gir_leave_experts_partial(gir_axis_plan *plan) {
  GIR_FOR_EACH_OP (op, plan->graph) {
    if (dispatches(op))
      (void)gir_plan_pin(plan, op, emit_as_planned);
    if (!gir_op_is(op, &gir_op_local_combine))
      continue;
    gir_value_plan *rows = &plan->values[op->operands[0]];
    rows->share = gir_plan_pin(plan, op, emit_as_planned)[0] = GIR_PARTIAL_SHARE;
    rows->is_stated = true;
  }
}

gir_status gir_check_expert_rows(const gir_axis_plan *plan, const char *axis, gir_diags *diags) {
  enum { WEIGHT = 1 };
  GIR_FOR_EACH_OP (op, plan->graph) {
    bool is_product = gir_op_is(op, &gir_op_grouped_matmul);
    if (is_product && gir_planned_share(plan, op, WEIGHT).kind != GIR_REPLICA)
      return gir_error(diags, gir_op_location(plan->graph, op),
                       "%s splits these experts' weights, so ep cannot", axis);
    if (!is_product && gir_op_runs_experts(op) &&
        gir_planned_share(plan, op, op->operand_count).kind != GIR_PARTIAL)
      return gir_error(diags, gir_op_location(plan->graph, op),
                       "training under ep needs other tokens on each device, and those along %s "
                       "have the same ones",
                       axis);
  }
  return GIR_OK;
}
