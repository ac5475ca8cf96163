#include "ops/promotion.h"

gir_dtype gir_promote_floats(gir_dtype first, gir_dtype second) {
  if (first != second && gir_dtype_size(first) == gir_dtype_size(second))
    return GIR_F32;
  return gir_dtype_size(first) > gir_dtype_size(second) ? first : second;
}

typedef struct promotion {
  const gir_op_def *def;
  gir_attrs attrs;
  size_t count;
  gir_dtype dtype;
} promotion;

static gir_value widen_and_apply(gir_builder *b, const gir_value *in, const void *state) {
  const promotion *p = state;
  gir_value wide[GIR_MAX_ELEMENTWISE_OPERANDS];
  for (size_t i = 0; i < p->count; i++)
    wide[i] = gir_dtype_is_float(gir_builder_type_of(b, in[i])->dtype)
                  ? gir_cast(b, in[i], p->dtype)
                  : in[i];
  return gir_emit(b, p->def, (gir_values){wide, p->count}, p->attrs);
}

gir_value gir_emit_promoted(gir_builder *b, const gir_op_def *def, gir_values operands,
                            gir_attrs attrs) {
  promotion p = {def, attrs, operands.count, GIR_DTYPE_COUNT};
  bool is_mixed = false;
  for (size_t i = 0; i < operands.count; i++) {
    gir_dtype dtype = gir_builder_type_of(b, operands.items[i])->dtype;
    if (!gir_dtype_is_float(dtype))
      continue;
    is_mixed |= p.dtype != GIR_DTYPE_COUNT && p.dtype != dtype;
    p.dtype = p.dtype == GIR_DTYPE_COUNT ? dtype : gir_promote_floats(p.dtype, dtype);
  }
  return is_mixed ? gir_emit_formula(b, widen_and_apply, &p, operands)
                  : gir_emit(b, def, operands, attrs);
}

const gir_op_def *gir_promoted_arithmetic(const gir_op *op) {
  const gir_graph *body = op->details->body;
  if (!body || op->details->views || op->operand_count != 2 || op->result_count != 1)
    return NULL;
  const gir_op *last = gir_value_producer(body, body->outputs.items[0].value);
  if (!GIR_OP_IS_ONE_OF(last, &gir_op_add, &gir_op_sub, &gir_op_mul, &gir_op_div))
    return NULL;
  gir_dtype dtypes[2];
  for (size_t i = 0; i < 2; i++) {
    const gir_op *cast = gir_value_producer(body, last->operands[i]);
    gir_value read = gir_op_is(cast, &gir_op_cast) ? cast->operands[0] : last->operands[i];
    dtypes[i] = gir_value_type(body, read)->dtype;
    if (read != body->inputs.items[i].value || !gir_dtype_is_float(dtypes[i]))
      return NULL;
  }
  bool widens = dtypes[0] != dtypes[1] && gir_op_result_type(body, last, 0)->dtype ==
                                              gir_promote_floats(dtypes[0], dtypes[1]);
  return widens ? last->def : NULL;
}

static gir_value promoted(gir_builder *b, const gir_op_def *def, gir_value x, gir_value y) {
  return gir_emit_promoted(b, def, GIR_VALUES(x, y), GIR_NO_ATTRS);
}

void gir_promoted_gradient(gir_backward *g) {
  gir_builder *b = g->builder;
  const gir_op_def *def = gir_promoted_arithmetic(g->op);
  gir_value x = g->op->operands[0], y = g->op->operands[1], dy = g->dy[0];
  bool is_sum = def == &gir_op_add || def == &gir_op_sub;
  if (g->wanted[1]) {
    gir_value term = def == &gir_op_sub || def == &gir_op_div ? gir_unary(b, &gir_op_neg, dy) : dy;
    if (def == &gir_op_div)
      x = promoted(b, def, promoted(b, def, x, y), y);
    g->dx[1] = is_sum ? term : promoted(b, &gir_op_mul, term, x);
  }
  if (g->wanted[0])
    g->dx[0] = is_sum ? dy : promoted(b, def, dy, y);
}
