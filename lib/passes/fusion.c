#include "passes/fusion.h"

#include "ops/ops.h"
#include "passes/broadcast.h"

void gir_fusion_begin(gir_fusion *fusion, gir_rewriter *rw) {
  fusion->rw = rw;
  gir_builder_init_body(&fusion->body, rw->builder);
}

static const gir_type *scalar_type(gir_fusion *fusion, const gir_type *like) {
  return gir_build_type(&fusion->body, like->dtype, (gir_dims){0});
}

gir_value gir_fusion_add_operand(gir_fusion *fusion, gir_part part) {
  gir_parts_add(&fusion->operands, &fusion->body, part);
  const gir_type *type = scalar_type(fusion, gir_rewriter_type(fusion->rw, part.value));
  const char *name =
      gir_name_format(fusion->rw->context, "arg%zu", fusion->body.graph->inputs.count);
  gir_builder_check_memory(&fusion->body, name != NULL);
  return gir_build_input(&fusion->body, name, type, GIR_ROLE_INPUT, NULL);
}

void gir_fusion_add_argument(gir_fusion *fusion, gir_value scalar) {
  gir_builder_check_memory(&fusion->body, GIR_VEC_PUSH(&fusion->arguments, scalar));
}

gir_value gir_fusion_add_op(gir_fusion *fusion, const gir_graph *graph, const gir_op *op) {
  const gir_type *type = scalar_type(fusion, gir_op_result_type(graph, op, 0));
  gir_op_spec spec = {.def = op->def,
                      .operands = {fusion->arguments.items, fusion->arguments.count},
                      .attrs = op->details->attrs,
                      .types = {&type, 1}};
  fusion->arguments.count = 0;
  return gir_builder_set_name(&fusion->body, gir_build(&fusion->body, &spec),
                              graph->values.items[op->first_result].name);
}

void gir_fusion_add_body(gir_fusion *fusion, const gir_graph *body, const bool *wanted) {
  if (!gir_builder_check_memory(&fusion->body,
                                GIR_VEC_EXTEND(&fusion->scalars, body->values.count)))
    return;
  gir_value *scalars = fusion->scalars.items;
  for (size_t i = 0; i < body->inputs.count; i++)
    scalars[body->inputs.items[i].value] = fusion->arguments.items[i];
  fusion->arguments.count = 0;
  GIR_FOR_EACH_OP (op, body) {
    if (wanted && !wanted[op->first_result])
      continue;
    for (size_t i = 0; i < op->operand_count; i++)
      gir_fusion_add_argument(fusion, scalars[op->operands[i]]);
    scalars[op->first_result] = gir_fusion_add_op(fusion, body, op);
  }
}

void gir_fusion_yield(gir_fusion *fusion, gir_value scalar) {
  gir_build_output(&fusion->body, NULL, scalar, GIR_NO_VALUE);
}

gir_value gir_fusion_finish(gir_fusion *fusion) {
  gir_builder *outer = fusion->rw->builder;
  gir_op_spec spec = {.def = &gir_op_fused_elementwise,
                      .body = gir_builder_finish_body(&fusion->body, outer)};
  return gir_parts_build(&fusion->operands, outer, spec);
}

void gir_fusion_free(gir_fusion *fusion) {
  gir_parts_free(&fusion->operands);
  GIR_VEC_FREE(&fusion->scalars);
  GIR_VEC_FREE(&fusion->arguments);
}

void gir_fusion_mark_needed(bool *is_needed, const gir_graph *graph, const gir_op *op) {
  const gir_graph *body = op->details->body;
  for (size_t index = body->ops.count; index-- > 0;) {
    const gir_op *scalar_op = &body->ops.items[index];
    for (size_t i = 0; is_needed[scalar_op->first_result] && i < scalar_op->operand_count; i++)
      is_needed[scalar_op->operands[i]] = true;
  }
  uint32_t axes = 0;
  bool reads_any = false;
  for (size_t i = 0; i < op->operand_count; i++) {
    if (is_needed[body->inputs.items[i].value]) {
      axes |= gir_axes_spanned_by_operand(graph, op, i);
      reads_any = true;
    }
  }
  if (reads_any && axes == gir_all_axes(gir_op_result_type(graph, op, 0)))
    return;
  for (size_t i = 0; i < op->operand_count; i++)
    is_needed[body->inputs.items[i].value] = true;
}

gir_value gir_fusion_copy_yielding(gir_fusion *fusion, gir_rewriter *rw, const gir_op *op,
                                   gir_values yields) {
  const gir_graph *body = op->details->body;
  bool *is_needed = GIR_ARENA_NEW(&rw->scratch, bool, body->values.count);
  if (!gir_builder_check_memory(rw->builder, is_needed != NULL))
    return GIR_NO_VALUE;
  for (size_t i = 0; i < yields.count; i++)
    is_needed[yields.items[i]] = true;
  gir_fusion_mark_needed(is_needed, rw->old, op);

  gir_fusion_begin(fusion, rw);
  for (size_t i = 0; i < op->operand_count; i++) {
    gir_value input = body->inputs.items[i].value, scalar = GIR_NO_VALUE;
    if (is_needed[input]) {
      gir_part part = {gir_rewriter_operand(rw, op, i), gir_op_view(op, i)};
      scalar = gir_builder_set_name(&fusion->body, gir_fusion_add_operand(fusion, part),
                                    body->values.items[input].name);
    }
    gir_fusion_add_argument(fusion, scalar);
  }
  gir_fusion_add_body(fusion, body, is_needed);
  for (size_t i = 0; i < yields.count && fusion->body.status == GIR_OK; i++)
    gir_fusion_yield(fusion, fusion->scalars.items[yields.items[i]]);
  return gir_fusion_finish(fusion);
}
