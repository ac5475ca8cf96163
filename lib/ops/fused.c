/* fused_elementwise. */
#include "ops/constant.h"
#include "ops/rules.h"
#include "ops/tape.h"

static gir_status check_body(gir_infer *in, const gir_graph *body) {
  if (body->inputs.count != in->operand_count)
    return gir_infer_error(in, "the body takes %zu inputs, but there are %zu operands",
                           body->inputs.count, in->operand_count);
  for (size_t i = 0; i < in->operand_count; i++) {
    const gir_type *type = gir_value_type(body, body->inputs.items[i].value);
    if (type->rank != 0 || type->dtype != in->operands[i]->dtype)
      return gir_infer_error(in, "input %zu of the body is %s, and not a scalar of %s", i + 1,
                             gir_type_text(in->context, type), gir_infer_operand_text(in, i));
  }
  GIR_FOR_EACH_OP (op, body) {
    if (!gir_op_is(op, &gir_op_const) && !gir_op_has_trait(op, GIR_ELEMENTWISE))
      return gir_infer_error(in, "the body may hold only elementwise ops and constants, not %s",
                             op->def->name);
    if (gir_op_is(op, &gir_op_const) &&
        (gir_op_result_type(body, op, 0)->rank != 0 || !gir_const_is_static(op)))
      return gir_infer_error(in, "a constant in the body must be a scalar, and not symbolic");
  }
  return body->outputs.count ? GIR_OK : gir_infer_error(in, "the body yields nothing");
}

static gir_status infer_fused(gir_infer *in) {
  const gir_graph *body = in->op->details->body;
  gir_shape shape;
  GIR_TRY(check_body(in, body));
  for (size_t i = 1; i < in->declared.count; i++)
    if (!gir_type_same_shape(in->declared.items[0], in->declared.items[i]))
      return gir_infer_error(
          in, "the results of one fused op must agree in shape, but %s and %s differ",
          gir_type_text(in->context, in->declared.items[0]),
          gir_type_text(in->context, in->declared.items[i]));
  GIR_TRY(gir_infer_broadcast_shape(&shape, in));
  for (size_t i = 0; i < body->outputs.count; i++)
    GIR_TRY(gir_infer_result(in, gir_value_type(body, body->outputs.items[i].value)->dtype,
                             gir_shape_dims(&shape)));
  return GIR_OK;
}

static gir_counts count_fused(const gir_graph *graph, const gir_op *op) {
  const gir_graph *body = op->details->body;
  gir_int128 each = 0;
  GIR_FOR_EACH_OP (inner, body) {
    if (inner->def->count)
      each += inner->def->count(body, inner).flops;
  }
  return (gir_counts){.flops = each * gir_result_elements(graph, op)};
}

/* Copies the ops of a body that `live` marks by result, or all of them. `map` has its inputs. */
static void copy_ops(gir_builder *to, const gir_graph *body, gir_value *map, const bool *live) {
  GIR_FOR_EACH_OP (op, body) {
    gir_value operands[GIR_MAX_ELEMENTWISE_OPERANDS];
    if (live && !live[op->first_result])
      continue;
    for (size_t i = 0; i < op->operand_count; i++)
      operands[i] = map[op->operands[i]];
    map[op->first_result] = gir_build_copy(to, body, op, operands);
  }
}

/* Builds the forward body and its backward pass, on the operands and then each dy that there is.
 * g->dx gets values of that draft. */
static void draft_gradient(gir_builder *draft, gir_backward *g, gir_arena *arena) {
  const gir_graph *body = g->op->details->body;
  gir_value *map = GIR_ARENA_NEW(arena, gir_value, body->values.count);
  gir_tape tape;
  if (!gir_builder_check_memory(draft, map != NULL) || !map)
    return;
  for (size_t i = 0; i < body->inputs.count; i++)
    map[body->inputs.items[i].value] = gir_body_input(draft, gir_forward_type(g, i)->dtype);
  copy_ops(draft, body, map, NULL);
  if (!gir_tape_init(&tape, draft, arena))
    return;
  for (size_t i = 0; i < body->inputs.count; i++)
    tape.active[map[body->inputs.items[i].value]] = g->wanted[i];
  gir_spread_activity(tape.active, draft->graph);
  for (size_t i = 0; i < body->outputs.count; i++)
    if (g->dy[i] != GIR_NO_VALUE)
      gir_tape_add(&tape, map[body->outputs.items[i].value],
                   gir_body_input(draft, gir_builder_type_of(g->builder, g->dy[i])->dtype));
  for (size_t i = tape.op_count; i-- > 0;)
    gir_tape_step(&tape, i);
  for (size_t i = 0; i < body->inputs.count; i++)
    g->dx[i] = tape.gradients[map[body->inputs.items[i].value]];
}

/* False if no gradient comes out. */
static bool mark_live(bool *live, const gir_graph *draft, const gir_backward *g) {
  bool any = false;
  for (size_t i = 0; i < g->op->operand_count; i++)
    if (g->dx[i] != GIR_NO_VALUE)
      any = live[g->dx[i]] = true;
  for (size_t i = draft->ops.count; i-- > 0;) {
    const gir_op *op = &draft->ops.items[i];
    for (size_t j = 0; live[op->first_result] && j < op->operand_count; j++)
      live[op->operands[j]] = true;
  }
  return any;
}

/* Emits what the gradients need of the draft, so that no operand is kept alive for nothing. */
static void emit_draft(gir_backward *g, const gir_graph *draft, gir_arena *arena) {
  const gir_op *op = g->op;
  bool *live = GIR_ARENA_NEW(arena, bool, draft->values.count);
  gir_value *map = GIR_ARENA_NEW(arena, gir_value, draft->values.count);
  gir_value *operands = GIR_ARENA_NEW(arena, gir_value, draft->inputs.count + 1);
  gir_view *views = GIR_ARENA_NEW(arena, gir_view, draft->inputs.count);
  bool allocated = live && map && operands && views;
  if (!gir_builder_check_memory(g->builder, allocated) || !allocated || !mark_live(live, draft, g))
    return;
  gir_builder body;
  size_t count = 0, next_input = 0, results = 0;
  gir_builder_init_body(&body, g->builder);
  for (size_t i = 0; i < op->operand_count + op->result_count; i++) {
    bool is_dy = i >= op->operand_count;
    operands[count] = is_dy ? g->dy[i - op->operand_count] : op->operands[i];
    if (operands[count] == GIR_NO_VALUE)
      continue;
    gir_value input = draft->inputs.items[next_input++].value;
    if (!live[input])
      continue;
    map[input] = gir_body_input(&body, gir_value_type(draft, input)->dtype);
    views[count++] = is_dy ? (gir_view){0} : gir_op_view(op, i);
  }
  copy_ops(&body, draft, map, live);
  for (size_t i = 0; i < op->operand_count; i++)
    if (g->dx[i] != GIR_NO_VALUE)
      gir_build_output(&body, NULL, map[g->dx[i]], GIR_NO_VALUE);
  gir_value first =
      gir_build(g->builder, &(gir_op_spec){.def = op->def,
                                           .operands = {operands, count},
                                           .views = views,
                                           .body = gir_builder_finish_body(&body, g->builder)});
  for (size_t i = 0; i < op->operand_count; i++)
    if (g->dx[i] != GIR_NO_VALUE)
      g->dx[i] = gir_later_result(first, results++);
}

/* One kernel, which runs the body again from the operands and then backwards. */
static void fused_gradient(gir_backward *g) {
  gir_arena arena = {0};
  gir_builder draft;
  gir_builder_init_body(&draft, g->builder);
  draft_gradient(&draft, g, &arena);
  if (gir_builder_check(g->builder, draft.status))
    emit_draft(g, draft.graph, &arena);
  gir_builder_discard(&draft);
  gir_arena_free(&arena);
}

const gir_op_def gir_op_fused_elementwise = {
    .name = "fused_elementwise",
    .summary = "One kernel that runs a scalar body of elementwise ops and constants. Every result "
               "has the shape that the operands broadcast to.",
    .operands = {1, GIR_ANY_COUNT},
    .traits = GIR_PURE | GIR_TAKES_VIEWS | GIR_HAS_BODY | GIR_WRITES_INTO_JOIN,
    .infer = infer_fused,
    .gradient = fused_gradient,
    .count = count_fused,
};
