/* fused_elementwise. */
#include "ops/constant.h"
#include "ops/promotion.h"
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

/* What the gradients need of a draft, so that no operand is kept alive for nothing. */
typedef struct pruned_draft {
  const gir_graph *graph;
  bool *live;     /* By value. */
  gir_value *map; /* By value. */
  /* Its live inputs, and what the forward graph gives each. */
  gir_value *inputs, *operands;
  gir_view *views;
  size_t operand_count, result_count;
} pruned_draft;

static bool prune(pruned_draft *out, const gir_graph *draft, const gir_backward *g,
                  gir_arena *arena) {
  const gir_op *op = g->op;
  *out = (pruned_draft){draft,
                        GIR_ARENA_NEW(arena, bool, draft->values.count),
                        GIR_ARENA_NEW(arena, gir_value, draft->values.count),
                        GIR_ARENA_NEW(arena, gir_value, draft->inputs.count),
                        GIR_ARENA_NEW(arena, gir_value, draft->inputs.count),
                        GIR_ARENA_NEW(arena, gir_view, draft->inputs.count)};
  if (!gir_builder_check_memory(g->builder, out->live && out->map && out->inputs && out->operands &&
                                                out->views))
    return false;
  for (size_t i = 0; i < op->operand_count; i++) {
    if (g->dx[i] != GIR_NO_VALUE) {
      out->live[g->dx[i]] = true;
      out->result_count++;
    }
  }
  for (size_t i = draft->ops.count; i-- > 0;) {
    const gir_op *inner = &draft->ops.items[i];
    for (size_t j = 0; out->live[inner->first_result] && j < inner->operand_count; j++)
      out->live[inner->operands[j]] = true;
  }
  for (size_t i = 0, next_input = 0; i < op->operand_count + op->result_count; i++) {
    bool is_dy = i >= op->operand_count;
    gir_value operand = is_dy ? g->dy[i - op->operand_count] : op->operands[i];
    gir_value input =
        operand == GIR_NO_VALUE ? GIR_NO_VALUE : draft->inputs.items[next_input++].value;
    if (input == GIR_NO_VALUE || !out->live[input])
      continue;
    out->inputs[out->operand_count] = input;
    out->operands[out->operand_count] = operand;
    out->views[out->operand_count++] = is_dy ? (gir_view){0} : gir_op_view(op, i);
  }
  return true;
}

static void emit_fused(gir_backward *g, const pruned_draft *draft) {
  gir_builder body;
  gir_builder_init_body(&body, g->builder);
  for (size_t i = 0; i < draft->operand_count; i++)
    draft->map[draft->inputs[i]] =
        gir_body_input(&body, gir_value_type(draft->graph, draft->inputs[i])->dtype);
  copy_ops(&body, draft->graph, draft->map, draft->live);
  for (size_t i = 0; i < g->op->operand_count; i++)
    if (g->dx[i] != GIR_NO_VALUE)
      gir_build_output(&body, NULL, draft->map[g->dx[i]], GIR_NO_VALUE);
  gir_value first =
      gir_build(g->builder, &(gir_op_spec){.def = g->op->def,
                                           .operands = {draft->operands, draft->operand_count},
                                           .views = draft->views,
                                           .body = gir_builder_finish_body(&body, g->builder)});
  for (size_t i = 0, result = 0; i < g->op->operand_count; i++)
    if (g->dx[i] != GIR_NO_VALUE)
      g->dx[i] = gir_later_result(first, result++);
}

/* For a gradient with more tensors than one launch can carry. */
static void emit_unfused(gir_backward *g, const pruned_draft *draft) {
  for (size_t i = 0; i < draft->operand_count; i++)
    draft->map[draft->inputs[i]] = gir_slice(g->builder, draft->operands[i], draft->views[i]);
  copy_ops(g->builder, draft->graph, draft->map, draft->live);
  for (size_t i = 0; i < g->op->operand_count; i++)
    if (g->dx[i] != GIR_NO_VALUE)
      g->dx[i] = draft->map[g->dx[i]];
}

/* One kernel, which runs the body again from the operands and then backwards. */
static void fused_gradient(gir_backward *g) {
  if (gir_promoted_arithmetic(g->op)) {
    gir_promoted_gradient(g);
    return;
  }
  gir_arena arena = {0};
  gir_builder draft;
  gir_builder_init_body(&draft, g->builder);
  draft_gradient(&draft, g, &arena);
  pruned_draft pruned;
  if (gir_builder_check(g->builder, draft.status) && prune(&pruned, draft.graph, g, &arena) &&
      pruned.result_count > 0)
    (pruned.operand_count + pruned.result_count <= g->launch_capacity ? emit_fused
                                                                      : emit_unfused)(g, &pruned);
  gir_builder_discard(&draft);
  gir_arena_free(&arena);
}

const gir_op_def gir_op_fused_elementwise = {
    .name = "fused_elementwise",
    .summary = "One kernel that runs a scalar body of elementwise ops and constants. Every result "
               "has the shape that the operands broadcast to.",
    .operands = {1, GIR_ANY_COUNT},
    .traits = GIR_PURE | GIR_TAKES_VIEWS | GIR_HAS_BODY | GIR_WRITES_INTO_JOIN,
    .kernel = GIR_KERNEL_FUSED,
    .infer = infer_fused,
    .gradient = fused_gradient,
    .sharding = &gir_shard_elementwise,
    .count = count_fused,
};
