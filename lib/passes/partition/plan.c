#include "passes/partition/plan.h"

#include "passes/training/training.h"
#include "support/text.h"

bool gir_plan_reads(const gir_op *op, size_t operand) {
  return operand == 0 || !op->def->sharding || !op->def->sharding->holds_others;
}

gir_share *gir_plan_pin(gir_axis_plan *plan, const gir_op *op, void (*emit)(gir_local_op *local)) {
  gir_op_plan *planned = gir_plan_of(plan, op);
  planned->is_split = true;
  planned->emit = emit;
  return planned->shares;
}

/* The input that an output overwrites, or whose gradient it is. */
static gir_value find_twin(const gir_axis_plan *plan, const gir_output *output,
                           const gir_value *input_by_name) {
  if (output->into != GIR_NO_VALUE)
    return output->into;
  gir_text name = gir_name_text(output->name);
  if (!gir_text_ends_with(name, GIR_GRADIENT_SUFFIX))
    return GIR_NO_VALUE;
  const char *stem =
      gir_intern_find(&plan->context->names, name.data, name.size - strlen(GIR_GRADIENT_SUFFIX));
  gir_value input = stem ? input_by_name[gir_intern_id(stem)] : GIR_NO_VALUE;
  return input != GIR_NO_VALUE && gir_type_same_shape(gir_value_type(plan->graph, input),
                                                      gir_value_type(plan->graph, output->value))
             ? input
             : GIR_NO_VALUE;
}

static bool find_twins(gir_axis_plan *plan) {
  const gir_graph *graph = plan->graph;
  size_t names = plan->context->names.entries.count;
  gir_value *input_by_name = GIR_ARENA_NEW(&plan->arena, gir_value, names);
  if (!input_by_name)
    return false;
  for (size_t i = 0; i < names; i++)
    input_by_name[i] = GIR_NO_VALUE;
  for (size_t i = 0; i < graph->inputs.count; i++) {
    gir_value input = graph->inputs.items[i].value;
    input_by_name[gir_intern_id(gir_value_name(graph, input))] = input;
  }
  for (size_t i = 0; i < graph->outputs.count; i++)
    plan->twins[i] = find_twin(plan, &graph->outputs.items[i], input_by_name);
  return true;
}

/* Before there is room for the links it counts them, and after that it fills each list from its
 * end. */
static void add_link(gir_axis_plan *plan, gir_value value, gir_link link) {
  if (plan->links)
    plan->links[--plan->values[value].first_link] = link;
  else
    plan->values[value].first_link++;
}

static void add_links(gir_axis_plan *plan) {
  const gir_graph *graph = plan->graph;
  for (size_t i = 0; i < graph->outputs.count; i++) {
    gir_value output = graph->outputs.items[i].value;
    if (plan->twins[i] == GIR_NO_VALUE)
      continue;
    add_link(plan, output, (gir_link){GIR_TWIN_LINK, plan->twins[i]});
    add_link(plan, plan->twins[i], (gir_link){GIR_TWIN_LINK, output});
  }
  for (uint32_t index = (uint32_t)graph->ops.count; index-- > 0;) {
    const gir_op *op = &graph->ops.items[index];
    for (uint32_t port = op->operand_count; port-- > 0;)
      if (gir_plan_reads(op, port))
        add_link(plan, op->operands[port], (gir_link){index, port});
  }
}

static bool link_values(gir_axis_plan *plan) {
  size_t count = plan->graph->values.count;
  const uint32_t *uses = gir_graph_count_uses(&plan->arena, plan->graph);
  add_links(plan);
  for (size_t value = 0; uses && value < count; value++) {
    plan->values[value].use_count = uses[value];
    plan->values[value + 1].first_link += plan->values[value].first_link;
  }
  plan->links = GIR_ARENA_NEW(&plan->arena, gir_link, plan->values[count].first_link);
  if (!uses || !plan->links)
    return false;
  add_links(plan);
  return true;
}

static bool make_ports(gir_axis_plan *plan) {
  size_t count = 0;
  GIR_FOR_EACH_OP (op, plan->graph)
    count += gir_op_port_count(op);
  gir_share *shares = GIR_ARENA_NEW(&plan->arena, gir_share, count);
  if (!shares)
    return false;
  GIR_FOR_EACH_OP (op, plan->graph) {
    gir_plan_of(plan, op)->shares = shares;
    shares += gir_op_port_count(op);
  }
  return true;
}

gir_status gir_axis_plan_init(gir_axis_plan *plan, const gir_graph *graph, int64_t devices,
                              gir_diags *diags) {
  *plan = (gir_axis_plan){graph, graph->context, devices};
  gir_arena *arena = &plan->arena;
  plan->values = GIR_ARENA_NEW(arena, gir_value_plan, graph->values.count + 1);
  plan->ops = GIR_ARENA_NEW(arena, gir_op_plan, graph->ops.count);
  plan->twins = GIR_ARENA_NEW(arena, gir_value, graph->outputs.count);
  plan->output_wishes = GIR_ARENA_NEW(arena, const gir_share *, graph->outputs.count);
  plan->reached = GIR_ARENA_NEW(arena, gir_value, graph->values.count);
  plan->decided = GIR_ARENA_NEW(arena, uint32_t, graph->ops.count);
  bool is_ready = plan->values && plan->ops && plan->twins && plan->output_wishes &&
                  plan->reached && plan->decided && find_twins(plan) && link_values(plan) &&
                  make_ports(plan);
  return is_ready ? GIR_OK : gir_out_of_memory(diags);
}

void gir_axis_plan_free(gir_axis_plan *plan) { gir_arena_free(&plan->arena); }
