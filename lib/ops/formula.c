#include "ops/formula.h"

gir_value gir_body_input(gir_builder *body, gir_dtype dtype) {
  if (body->status != GIR_OK)
    return GIR_NO_VALUE;
  const char *name = gir_name_format(body->context, "in%zu", body->graph->inputs.count);
  if (!gir_builder_check_memory(body, name != NULL))
    return GIR_NO_VALUE;
  return gir_build_input(body, name, gir_build_type(body, dtype, (gir_dims){0}), GIR_ROLE_INPUT,
                         NULL);
}

gir_value gir_emit_formula(gir_builder *b, gir_formula *formula, const void *state,
                           gir_values operands) {
  assert(operands.count <= GIR_MAX_FORMULA_OPERANDS);
  if (b->is_body || b->status != GIR_OK)
    return formula(b, operands.items, state);
  gir_builder body;
  gir_value in[GIR_MAX_FORMULA_OPERANDS] = {0};
  gir_builder_init_body(&body, b);
  for (size_t i = 0; i < operands.count; i++)
    in[i] = gir_body_input(&body, gir_builder_type_of(b, operands.items[i])->dtype);
  gir_build_output(&body, NULL, formula(&body, in, state), GIR_NO_VALUE);
  return gir_build(b, &(gir_op_spec){.def = &gir_op_fused_elementwise,
                                     .operands = operands,
                                     .body = gir_builder_finish_body(&body, b)});
}

gir_value gir_with_number(gir_builder *b, const gir_op_def *def, gir_value x, double number) {
  return gir_binary(b, def, x, gir_scalar_like(b, x, number));
}

gir_value gir_plus(gir_builder *b, gir_value x, double number) {
  return gir_with_number(b, &gir_op_add, x, number);
}

gir_value gir_times(gir_builder *b, gir_value x, double number) {
  return gir_with_number(b, &gir_op_mul, x, number);
}

gir_value gir_one_minus(gir_builder *b, gir_value x) {
  return gir_sub(b, gir_scalar_like(b, x, 1), x);
}

gir_value gir_square(gir_builder *b, gir_value x) { return gir_mul(b, x, x); }

gir_value gir_masked(gir_builder *b, gir_value condition, gir_value x) {
  return gir_where(b, condition, x, gir_scalar_like(b, x, 0));
}

gir_value gir_zeros(gir_builder *b, gir_dtype dtype, gir_dims shape) {
  return gir_expand(b, gir_scalar(b, dtype, 0), shape);
}
