#include "ops/backward.h"

gir_shape gir_forward_shape(const gir_backward *g, size_t operand) {
  gir_view view = gir_op_view(g->op, operand);
  const gir_type *type = gir_forward_type(g, operand);
  return view.count ? gir_view_shape(g->builder->context, view, type) : gir_type_shape(type);
}

gir_value gir_emit_like_forward(gir_backward *g, const gir_op_def *def, gir_values operands,
                                gir_attrs attrs) {
  gir_attr all[GIR_MAX_DECLARED_ATTRS];
  size_t count = 0;
  for (const gir_attr_spec *spec = def->attrs; spec->name; spec++) {
    const gir_attr *attr = gir_attrs_find(attrs, spec->name);
    if (!attr)
      attr = gir_attrs_find(g->op->details->attrs, spec->name);
    if (attr)
      all[count++] = *attr;
  }
  return gir_emit(g->builder, def, operands, (gir_attrs){all, count});
}

gir_value gir_hold_operand(gir_backward *g, gir_value gradient) {
  return gir_binary(g->builder, &gir_op_hold, gradient, g->op->operands[0]);
}

void gir_identity_gradient(gir_backward *g) {
  for (size_t i = 0; i < g->op->operand_count; i++)
    g->dx[i] = g->dy[0];
}

void gir_zero_gradient(gir_backward *g) { (void)g; }

typedef struct chain {
  gir_slope *slope;
  const gir_op *op;
} chain;

static gir_value chain_formula(gir_builder *b, const gir_value *in, const void *state) {
  const chain *rule = state;
  gir_value slope = rule->slope(b, rule->op, in[1]);
  return gir_builder_type_of(b, slope)->dtype == GIR_BOOL ? gir_masked(b, slope, in[0])
                                                          : gir_mul(b, in[0], slope);
}

void gir_chain_rule(gir_backward *g, gir_slope *slope, gir_value saved) {
  g->dx[0] = gir_emit_formula(g->builder, chain_formula, &(chain){slope, g->op},
                              GIR_VALUES(g->dy[0], saved));
}

gir_value gir_pad_with_zeros(gir_builder *b, gir_value x, const gir_dim *pads, size_t rank) {
  for (size_t i = 0; i < 2 * rank; i++)
    if (pads[i] != 0)
      return gir_emit(b, &gir_op_pad, GIR_VALUES(x),
                      GIR_ATTRS(gir_attr_dims("pads", (gir_dims){pads, 2 * rank})));
  return x;
}

gir_value gir_sum_at_elements(gir_builder *b, gir_dims shape, gir_value indices, gir_value updates,
                              size_t axis) {
  gir_value zeros = gir_zeros(b, gir_builder_type_of(b, updates)->dtype, shape);
  return gir_emit(b, &gir_op_scatter_elements, GIR_VALUES(zeros, indices, updates),
                  GIR_ATTRS(gir_attr_dim("dim", (gir_dim)axis), gir_attr_word("reduce", "add")));
}

gir_value gir_sum_at_slices(gir_builder *b, gir_shape shape, gir_value indices, gir_value updates,
                            size_t axis) {
  gir_shape picked = shape, column = {.rank = shape.rank - axis};
  picked.dims[axis] = gir_dim_product(b->context, gir_type_dims(gir_builder_type_of(b, indices)));
  for (size_t i = 0; i < column.rank; i++)
    column.dims[i] = i == 0 ? picked.dims[axis] : 1;
  indices =
      gir_expand(b, gir_reshape(b, indices, gir_shape_dims(&column)), gir_shape_dims(&picked));
  updates = gir_reshape(b, updates, gir_shape_dims(&picked));
  return gir_sum_at_elements(b, gir_shape_dims(&shape), indices, updates, axis);
}
