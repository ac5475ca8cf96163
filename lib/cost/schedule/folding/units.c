#include "cost/schedule/folding/units.h"

#include <ctype.h>

uint32_t gir_unit_of(const gir_stack *stack, const char *scope) {
  if (strncmp(scope, stack->prefix.data, stack->prefix.size) != 0)
    return GIR_OUTSIDE;
  const char *digits = scope + stack->prefix.size, *end = digits;
  uint64_t layer = 0;
  for (; isdigit((unsigned char)*end) && layer < UINT32_MAX; end++)
    layer = 10 * layer + (uint64_t)(*end - '0');
  if (end == digits || (*end && *end != '.') || layer < stack->first)
    return GIR_OUTSIDE;
  uint64_t before = (layer - stack->first) / stack->period;
  return before < stack->count ? (uint32_t)before + 1 : GIR_OUTSIDE;
}

bool gir_roster_init(gir_roster *out, gir_arena *arena, size_t count, const gir_stack *stack) {
  *out = (gir_roster){GIR_ARENA_NEW(arena, uint32_t, count), GIR_ARENA_NEW(arena, uint32_t, count),
                      .unit_count = stack->count};
  return out->unit && out->rank;
}

bool gir_roster_rank(gir_roster *roster, gir_arena *arena, size_t count) {
  uint32_t *sizes = GIR_ARENA_NEW(arena, uint32_t, roster->unit_count + 1);
  if (!sizes)
    return false;
  for (size_t i = 0; i < count; i++)
    roster->rank[i] = sizes[roster->unit[i]]++;
  roster->unit_size = sizes[1];
  for (uint32_t unit = 1; unit <= roster->unit_count; unit++)
    if (sizes[unit] != roster->unit_size)
      return false;
  roster->members = GIR_ARENA_NEW(arena, uint32_t, count - sizes[GIR_OUTSIDE]);
  for (uint32_t i = 0; roster->members && i < count; i++)
    if (roster->unit[i] != GIR_OUTSIDE)
      roster->members[(size_t)(roster->unit[i] - 1) * roster->unit_size + roster->rank[i]] = i;
  return roster->members != NULL;
}

bool gir_follows(const gir_roster *roster, uint32_t number, uint32_t later) {
  uint32_t unit = roster->unit[number];
  if (unit == GIR_OUTSIDE)
    return later == number || roster->unit[later] == 1;
  return unit == roster->unit_count ? roster->unit[later] == GIR_OUTSIDE
                                    : later == gir_twin_in(roster, unit + 1, number);
}

bool gir_is_in_reach(const gir_roster *roster, uint32_t unit, uint32_t number) {
  uint32_t other = roster->unit[number];
  if (unit == GIR_OUTSIDE)
    return other <= 1 || other == roster->unit_count;
  return other == GIR_OUTSIDE || (other + 1 >= unit && other <= unit + 1);
}

/* An input belongs to the one unit that reads it, if there is such. */
static void place_inputs(const gir_roster *values, const gir_graph *graph) {
  const uint32_t unread = UINT32_MAX;
  for (size_t i = 0; i < graph->inputs.count; i++)
    values->unit[graph->inputs.items[i].value] = unread;
  GIR_FOR_EACH_OP (op, graph) {
    uint32_t reader = values->unit[op->first_result];
    for (size_t i = 0; i < op->operand_count; i++) {
      uint32_t *unit = &values->unit[op->operands[i]];
      if (*unit != reader && graph->values.items[op->operands[i]].is_input)
        *unit = *unit == unread ? reader : GIR_OUTSIDE;
    }
  }
  for (size_t i = 0; i < graph->inputs.count; i++)
    if (values->unit[graph->inputs.items[i].value] == unread)
      values->unit[graph->inputs.items[i].value] = GIR_OUTSIDE;
}

static bool list_units(gir_units *out, gir_arena *arena, const gir_graph *graph,
                       const gir_stack *stack) {
  if (!gir_roster_init(&out->ops, arena, graph->ops.count + 1, stack) ||
      !gir_roster_init(&out->values, arena, graph->values.count, stack))
    return false;
  const char *scope = NULL;
  uint32_t unit = GIR_OUTSIDE;
  GIR_FOR_EACH_OP (op, graph) {
    if (op->tags->scope != scope)
      unit = gir_unit_of(stack, scope = op->tags->scope);
    out->ops.unit[gir_op_index(graph, op)] = unit;
    for (uint32_t i = 0; i < op->result_count; i++)
      out->values.unit[op->first_result + i] = unit;
  }
  place_inputs(&out->values, graph);
  return gir_roster_rank(&out->ops, arena, graph->ops.count + 1) &&
         gir_roster_rank(&out->values, arena, graph->values.count);
}

/* Passes go by the names of modules, so those must agree but for the layer's number. */
static bool have_like_names(const char *a, const char *b) {
  while (*a && *a == *b && !isdigit((unsigned char)*a))
    a++, b++;
  while (isdigit((unsigned char)*a))
    a++;
  while (isdigit((unsigned char)*b))
    b++;
  return strcmp(a, b) == 0;
}

static bool is_like_input(const gir_graph *graph, const gir_input *input, gir_value twin) {
  const gir_value_info *a = &graph->values.items[input->value], *b = &graph->values.items[twin];
  const gir_input *other = gir_value_input(graph, twin);
  return other && other->role == input->role && other->data == input->data && a->type == b->type &&
         have_like_names(a->name, b->name);
}

static bool is_same_body(const gir_graph *a, const gir_graph *b) {
  bool is_same = a->ops.count == b->ops.count && a->values.count == b->values.count &&
                 a->outputs.count == b->outputs.count;
  for (size_t i = 0; is_same && i < a->ops.count; i++) {
    const gir_op *x = &a->ops.items[i], *y = &b->ops.items[i];
    is_same = x->def == y->def && x->details == y->details && x->operand_count == y->operand_count;
    for (size_t k = 0; is_same && k < x->operand_count; k++)
      is_same = x->operands[k] == y->operands[k];
  }
  for (size_t i = 0; is_same && i < a->outputs.count; i++)
    is_same = a->outputs.items[i].value == b->outputs.items[i].value;
  return is_same;
}

/* Each fused op has a body of its own, which is not interned. */
static bool is_same_details(const gir_details *a, const gir_details *b) {
  return a == b || (a->body && b->body && a->attrs.items == b->attrs.items &&
                    a->views == b->views && is_same_body(a->body, b->body));
}

static bool is_like_op(const gir_graph *graph, const gir_roster *values, const gir_op *op,
                       const gir_op *twin) {
  const gir_tags *a = op->tags, *b = twin->tags;
  bool is_like = op->def == twin->def && is_same_details(op->details, twin->details) &&
                 op->operand_count == twin->operand_count &&
                 op->result_count == twin->result_count && a->phase == b->phase &&
                 a->stays_f32 == b->stays_f32 && a->in_place == b->in_place &&
                 gir_follows(values, op->first_result, twin->first_result);
  for (size_t i = 0; is_like && i < op->operand_count; i++)
    is_like = gir_follows(values, op->operands[i], twin->operands[i]);
  for (size_t i = 0; is_like && i < op->result_count; i++)
    is_like = gir_op_result_type(graph, op, i) == gir_op_result_type(graph, twin, i);
  return is_like;
}

static bool reads_within_reach(const gir_roster *values, const gir_op *op) {
  for (size_t i = 0; i < op->operand_count; i++)
    if (!gir_is_in_reach(values, values->unit[op->first_result], op->operands[i]))
      return false;
  return true;
}

/* Whether each run of an inner unit's ops lies right between its twins, in either order. */
static bool run_in_turn(const gir_roster *ops, uint32_t count) {
  for (uint32_t start = 0, end = 0; start < count; start = end) {
    uint32_t unit = ops->unit[start];
    while (end < count && ops->unit[end] == unit)
      end++;
    if (unit <= 1 || unit == ops->unit_count)
      continue;
    int64_t length = end - start, step = ops->unit[end] > unit ? length : -length;
    for (uint32_t i = start; i < end; i++)
      if (gir_twin_in(ops, unit + 1, i) != i + step || gir_twin_in(ops, unit - 1, i) != i - step)
        return false;
  }
  return true;
}

bool gir_match_units(gir_units *out, gir_arena *arena, const gir_graph *graph,
                     const gir_stack *stack) {
  if (!list_units(out, arena, graph, stack))
    return false;
  for (size_t i = 0; i < graph->inputs.count; i++) {
    const gir_input *input = &graph->inputs.items[i];
    uint32_t unit = out->values.unit[input->value];
    if (unit != GIR_OUTSIDE && unit < stack->count &&
        !is_like_input(graph, input, gir_twin_in(&out->values, unit + 1, input->value)))
      return false;
  }
  for (uint32_t i = 0; i < graph->ops.count; i++) {
    const gir_op *op = &graph->ops.items[i];
    uint32_t unit = out->ops.unit[i];
    if (!reads_within_reach(&out->values, op))
      return false;
    if (unit == GIR_OUTSIDE || unit == stack->count)
      continue;
    const gir_op *twin = &graph->ops.items[gir_twin_in(&out->ops, unit + 1, i)];
    if (!is_like_op(graph, &out->values, op, twin) ||
        !have_like_names(op->tags->scope, twin->tags->scope))
      return false;
  }
  return run_in_turn(&out->ops, (uint32_t)graph->ops.count);
}
