/* A norm is found bare, at the op that divides by the deviation. The casts, reshapes, scale and
 * bias around it then each take it over in turn. */
#include "passes/recognize/match.h"

/* The axis from which a mean covers all the rest and keeps them, or -1. */
static int64_t first_reduced_axis(const gir_matcher *m, const gir_op *mean) {
  if (!gir_op_is(mean, &gir_op_reduce_mean) || !gir_op_bool(mean, "keep"))
    return -1;
  size_t rank = gir_op_result_type(m->graph, mean, 0)->rank;
  gir_dims axes = gir_op_dims(mean, "dims");
  for (size_t i = 0; i < axes.count; i++)
    if (gir_axis(axes.items[i], rank) < rank - axes.count)
      return -1;
  return axes.count > 0 ? (int64_t)(rank - axes.count) : -1;
}

/* The x in x - mean(x), or GIR_NO_VALUE. */
static gir_value uncentered(const gir_matcher *m, gir_value value, int64_t axis) {
  const gir_op *sub = gir_value_producer(m->graph, value);
  if (!gir_op_is(sub, &gir_op_sub))
    return GIR_NO_VALUE;
  const gir_op *mean = gir_value_producer(m->graph, sub->operands[1]);
  return first_reduced_axis(m, mean) == axis && mean->operands[0] == sub->operands[0]
             ? sub->operands[0]
             : GIR_NO_VALUE;
}

/* For numerator / sqrt(radicand), where the radicand is mean(numerator^2) + eps. */
static gir_value recognize_normalized(const gir_matcher *m, gir_value numerator,
                                      gir_value radicand) {
  double eps;
  const gir_op *mean = gir_match_op(m, gir_match_offset(&eps, m, radicand), &gir_op_reduce_mean);
  int64_t axis = first_reduced_axis(m, mean);
  if (axis < 0 || !(eps >= 0))
    return GIR_NO_VALUE;
  gir_factors square = gir_match_product(m, mean->operands[0]);
  gir_value squared = square.factors[0];
  if (!gir_factors_are_power(m, &square, 1, squared, 2))
    return GIR_NO_VALUE;

  const gir_type *type = gir_value_type(m->graph, numerator);
  if (type->dtype != GIR_F64)
    eps = gir_widen_decimal((float)eps);
  gir_attrs attrs = GIR_ATTRS(gir_attr_dim("dim", axis - type->rank), gir_attr_float("eps", eps));
  gir_value x = uncentered(m, numerator, axis);
  if (x != GIR_NO_VALUE && x == uncentered(m, squared, axis))
    return gir_emit(m->rw->builder, &gir_op_layer_norm, GIR_VALUES(gir_rewriter_value(m->rw, x)),
                    attrs);
  if (squared != numerator || m->exported_only)
    return GIR_NO_VALUE;
  return gir_emit(m->rw->builder, &gir_op_rms_norm,
                  GIR_VALUES(gir_rewriter_value(m->rw, numerator)), attrs);
}

static gir_value recognize_bare_norm(const gir_matcher *m, const gir_op *op) {
  if (op->def == &gir_op_div)
    return recognize_normalized(m, op->operands[0],
                                gir_match_unary(m, op->operands[1], &gir_op_sqrt));
  gir_value found = GIR_NO_VALUE;
  for (size_t side = 0; op->def == &gir_op_mul && found == GIR_NO_VALUE && side < 2; side++) {
    gir_value root = op->operands[1 - side];
    if (m->uses[root] == 1)
      found = recognize_normalized(
          m, op->operands[side], gir_match_reciprocal_root(m, gir_value_producer(m->graph, root)));
  }
  return found;
}

/* The norm in the new graph that an operand has become, if nothing else uses it. */
static const gir_op *norm_behind(const gir_matcher *m, const gir_op *op, size_t operand) {
  const gir_op *norm = gir_rewriter_producer(m->rw, gir_rewriter_operand(m->rw, op, operand));
  bool is_norm = gir_op_is(norm, &gir_op_layer_norm) || gir_op_is(norm, &gir_op_rms_norm) ||
                 gir_op_is(norm, &gir_op_group_norm);
  return is_norm && norm->result_count == 1 && m->uses[op->operands[operand]] == 1 ? norm : NULL;
}

/* The dims that a norm's scale has, and how they stand in a tensor that is multiplied in. */
static bool is_affine_operand(gir_shape *own, const gir_matcher *m, const gir_op *norm,
                              const gir_type *operand) {
  const gir_type *x = gir_rewriter_type(m->rw, norm->operands[0]);
  bool by_channel = norm->def == &gir_op_group_norm;
  size_t first = by_channel ? 1 : gir_axis(gir_op_dim(norm, "dim"), x->rank);
  size_t end = by_channel ? 2 : x->rank;
  if (operand->rank > x->rank)
    return false;
  own->rank = 0;
  size_t missing = x->rank - operand->rank;
  for (size_t axis = 0; axis < x->rank; axis++) {
    bool is_covered = axis >= first && axis < end;
    if ((axis < missing ? 1 : operand->dims[axis - missing]) != (is_covered ? x->dims[axis] : 1))
      return false;
    if (is_covered)
      own->dims[own->rank++] = x->dims[axis];
  }
  return true;
}

static gir_value unreshaped(const gir_matcher *m, gir_value value) {
  const gir_op *op = gir_rewriter_producer(m->rw, value);
  return gir_op_is(op, &gir_op_reshape) ? op->operands[0] : value;
}

/* A multiplication becomes a bare norm's scale, and an addition the bias of a scaled one. */
static gir_value absorb_affine(const gir_matcher *m, const gir_op *op) {
  size_t position = op->def == &gir_op_mul ? 1 : 2;
  for (size_t side = 0; side < 2; side++) {
    const gir_op *found = norm_behind(m, op, side);
    gir_shape shape;
    if (!found || found->operand_count != position || position >= found->def->operands.max ||
        !is_affine_operand(&shape, m, found, gir_op_operand_type(m->graph, op, 1 - side)))
      continue;
    gir_op norm = *found; /* The reshape may move it. */
    gir_value operands[3] = {norm.operands[0], norm.operands[position - 1]};
    gir_value given = unreshaped(m, gir_rewriter_operand(m->rw, op, 1 - side));
    operands[position] = gir_reshape(m->rw->builder, given, gir_shape_dims(&shape));
    return gir_emit(m->rw->builder, norm.def, (gir_values){operands, position + 1},
                    norm.details->attrs);
  }
  return GIR_NO_VALUE;
}

/* The norms work in f32 anyway, so a 16-bit tensor need not be widened for one. */
static gir_value absorb_casts(const gir_matcher *m, const gir_op *op) {
  const gir_op *norm = norm_behind(m, op, 0);
  const gir_op *widen = norm ? gir_rewriter_producer(m->rw, norm->operands[0]) : NULL;
  const gir_type *type = gir_op_result_type(m->graph, op, 0);
  if (!gir_op_is(widen, &gir_op_cast) || norm->operand_count != 1 || m->exported_only ||
      gir_op_operand_type(m->graph, op, 0)->dtype != GIR_F32 ||
      (type->dtype != GIR_F16 && type->dtype != GIR_BF16) ||
      gir_rewriter_type(m->rw, widen->operands[0]) != type)
    return GIR_NO_VALUE;
  return gir_emit(m->rw->builder, norm->def, GIR_VALUES(widen->operands[0]), norm->details->attrs);
}

/* Exporters write a group norm as an instance norm of [batch, groups, rest], with a scale of ones
 * and a bias of zeros. */
static gir_value recognize_group_norm(const gir_matcher *m, const gir_op *op) {
  const gir_op *norm = gir_match_op(m, op->operands[0], &gir_op_group_norm);
  gir_value x = norm ? gir_match_unary(m, norm->operands[0], &gir_op_reshape) : GIR_NO_VALUE;
  if (x == GIR_NO_VALUE ||
      (norm->operand_count > 1 && !gir_match_constant(m, norm->operands[1], 1)) ||
      (norm->operand_count > 2 && !gir_match_constant(m, norm->operands[2], 0)))
    return GIR_NO_VALUE;
  const gir_type *type = gir_value_type(m->graph, x);
  gir_dim groups = gir_op_dim(norm, "groups");
  if (type != gir_op_result_type(m->graph, op, 0) || type->rank < 2 ||
      type->dims[0] != gir_op_result_type(m->graph, norm, 0)->dims[0] ||
      gir_dim_mod(m->rw->context, type->dims[1], groups) != 0)
    return GIR_NO_VALUE;
  return gir_emit(m->rw->builder, &gir_op_group_norm, GIR_VALUES(gir_rewriter_value(m->rw, x)),
                  norm->details->attrs);
}

gir_value gir_recognize_norm(const gir_matcher *m, const gir_op *op) {
  if (op->def == &gir_op_cast)
    return absorb_casts(m, op);
  if (op->def == &gir_op_reshape)
    return recognize_group_norm(m, op);
  gir_value found = recognize_bare_norm(m, op);
  if (found == GIR_NO_VALUE && (op->def == &gir_op_mul || op->def == &gir_op_add))
    found = absorb_affine(m, op);
  return found;
}
