/* fused_elementwise. */
#include "ops/constant.h"
#include "ops/rules.h"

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

const gir_op_def gir_op_fused_elementwise = {
    .name = "fused_elementwise",
    .summary = "One kernel that runs a scalar body of elementwise ops and constants. Every result "
               "has the shape that the operands broadcast to.",
    .operands = {1, GIR_ANY_COUNT},
    .traits = GIR_PURE | GIR_TAKES_VIEWS | GIR_HAS_BODY | GIR_WRITES_INTO_JOIN,
    .infer = infer_fused,
    .count = count_fused,
};
