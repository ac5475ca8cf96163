#include "analysis/overwrites.h"

typedef struct overwrites {
  const gir_graph *graph;
  gir_value *targets;  /* By value: the result. */
  gir_value *bases;    /* By value: what it may be a view of; itself if it is no view. */
  uint32_t *last_read; /* By base: the index of an op, or the number of ops for an output. */
  bool *is_taken;      /* By value, for inputs. */
} overwrites;

static void trace_reads(overwrites *o) {
  const gir_graph *graph = o->graph;
  for (gir_value value = 0; value < graph->values.count; value++) {
    o->bases[value] = value;
    o->targets[value] = GIR_NO_VALUE;
  }
  GIR_FOR_EACH_OP (op, graph) {
    for (size_t i = 0; i < op->operand_count; i++)
      o->last_read[o->bases[op->operands[i]]] = (uint32_t)gir_op_index(graph, op);
    if (op->def->alias)
      o->bases[op->first_result] = o->bases[op->operands[0]];
  }
  for (size_t i = 0; i < graph->outputs.count; i++)
    o->last_read[o->bases[graph->outputs.items[i].value]] = (uint32_t)graph->ops.count;
}

/* Whether `result` can go where `old` is: this op is the last to need it, and reads each element
 * only for the result's element in the same place. */
static bool can_replace(const overwrites *o, gir_value result, gir_value old) {
  const gir_op *op = gir_value_producer(o->graph, result);
  if (!op || op->def->alias || gir_op_is(op, &gir_op_join) || o->bases[old] != old ||
      o->targets[result] != GIR_NO_VALUE || o->last_read[old] > gir_op_index(o->graph, op) ||
      gir_value_type(o->graph, result) != gir_value_type(o->graph, old))
    return false;
  for (size_t i = 0; i < op->operand_count; i++) {
    if (o->bases[op->operands[i]] != old)
      continue;
    bool updates = gir_op_has_trait(op, GIR_UPDATES_FIRST_OPERAND) ||
                   (gir_op_has_trait(op, GIR_CARRIES_STATE) && result != op->first_result);
    bool in_step = gir_op_maps_elements(op) || (i == 0 && updates);
    if (!in_step || op->operands[i] != old ||
        !gir_view_is_whole(o->graph->context, gir_op_view(op, i), gir_value_type(o->graph, old)))
      return false;
  }
  return true;
}

static gir_value updated_state(const overwrites *o, gir_value result) {
  const gir_op *op = gir_value_producer(o->graph, result);
  for (size_t i = 0; op && i < op->operand_count; i++) {
    const gir_input *input = gir_value_input(o->graph, op->operands[i]);
    if (input && input->role == GIR_ROLE_STATE && !o->is_taken[input->value] &&
        can_replace(o, result, input->value))
      return input->value;
  }
  return GIR_NO_VALUE;
}

/* Follows first operands back from the output, as through m * beta + g, while they can share. */
static void overwrite(overwrites *o, gir_value output, gir_value input) {
  o->is_taken[input] = true;
  for (gir_value value = output; can_replace(o, value, input);) {
    const gir_op *op = gir_value_producer(o->graph, value);
    bool continues = op->operand_count > 0 && op->result_count == 1 &&
                     o->last_read[input] < gir_op_index(o->graph, op) &&
                     can_replace(o, value, op->operands[0]);
    o->targets[value] = input;
    if (!continues)
      break;
    value = op->operands[0];
  }
}

static void follow_tags(overwrites *o) {
  GIR_FOR_EACH_OP (op, o->graph) {
    if (op->tags->in_place && op->operand_count > 0 && op->result_count == 1 &&
        gir_value_producer(o->graph, op->operands[0]) &&
        can_replace(o, op->first_result, op->operands[0]))
      o->targets[op->first_result] = op->operands[0];
  }
}

gir_value *gir_find_overwrites(gir_arena *arena, const gir_graph *graph) {
  size_t count = graph->values.count;
  overwrites o = {graph, GIR_ARENA_NEW(arena, gir_value, count),
                  GIR_ARENA_NEW(arena, gir_value, count), GIR_ARENA_NEW(arena, uint32_t, count),
                  GIR_ARENA_NEW(arena, bool, count)};
  if (!o.targets || !o.bases || !o.last_read || !o.is_taken)
    return NULL;
  trace_reads(&o);
  for (size_t i = 0; i < graph->outputs.count; i++) {
    const gir_output *output = &graph->outputs.items[i];
    if (output->into != GIR_NO_VALUE && !o.is_taken[output->into])
      overwrite(&o, output->value, output->into);
  }
  for (size_t i = 0; i < graph->outputs.count; i++) {
    const gir_output *output = &graph->outputs.items[i];
    gir_value state =
        output->into == GIR_NO_VALUE ? updated_state(&o, output->value) : GIR_NO_VALUE;
    if (state != GIR_NO_VALUE)
      overwrite(&o, output->value, state);
  }
  follow_tags(&o);
  return o.targets;
}
