/* What a gradient rule sees, and what rules share.
 *
 * A rule keeps alive exactly the forward values that it reads, so it reads those that PyTorch's
 * autograd saves. It need not undo broadcasting, a view or a change of dtype: the tape does that.
 */
#ifndef GIR_OPS_BACKWARD_H
#define GIR_OPS_BACKWARD_H

#include "ops/formula.h"

struct gir_backward {
  gir_builder *builder;
  const gir_op *op; /* A copy of the forward op, whose values are in the builder's graph. */
  /* By result. GIR_NO_VALUE where the loss does not depend on it, but never for all. */
  const gir_value *dy;
  const bool *wanted;     /* By operand; at least one is. */
  gir_value *dx;          /* By operand. Left as GIR_NO_VALUE, it stands for zero. */
  size_t launch_capacity; /* The most tensors that one fused op may read and write. */
};

static inline bool gir_wants(const gir_backward *g, size_t operand) {
  return operand < g->op->operand_count && g->wanted[operand];
}
/* With any view applied. */
gir_shape gir_forward_shape(const gir_backward *g, size_t operand);
static inline const gir_type *gir_forward_type(const gir_backward *g, size_t operand) {
  return gir_builder_type_of(g->builder, g->op->operands[operand]);
}
/* The axis of the first operand that the attribute `dim` names. */
static inline size_t gir_forward_axis(const gir_backward *g) {
  return gir_axis(gir_op_dim(g->op, "dim"), gir_forward_type(g, 0)->rank);
}

/* Adds an op with `attrs`, and with the forward op's value for any other that it declares. */
gir_value gir_emit_like_forward(gir_backward *g, const gir_op_def *def, gir_values operands,
                                gir_attrs attrs);
/* `gradient`, once the first operand has been kept alive up to here. */
gir_value gir_hold_operand(gir_backward *g, gir_value gradient);

/* The rules of an op that changes no value, and of one that is constant wherever it is smooth. */
void gir_identity_gradient(gir_backward *g);
void gir_zero_gradient(gir_backward *g);

/* The derivative of an elementwise op of one operand, from one saved value. A bool stands for 1 or
 * 0, and stops a NaN where it is false. */
typedef gir_value gir_slope(gir_builder *b, const gir_op *op, gir_value saved);
void gir_chain_rule(gir_backward *g, gir_slope *slope, gir_value saved);

/* Define ID_gradient by an expression for the slope in `b`, `op` and the operand x or the result y.
 */
#define GIR_SLOPE_AT_OPERAND(id, slope) GIR_DEFINE_SLOPE(id, x, g->op->operands[0], slope)
#define GIR_SLOPE_AT_RESULT(id, slope) GIR_DEFINE_SLOPE(id, y, g->op->first_result, slope)
#define GIR_DEFINE_SLOPE(id, name, saved, slope)                                                   \
  static gir_value id##_slope(gir_builder *b, const gir_op *op, gir_value name) {                  \
    (void)b, (void)op;                                                                             \
    return slope;                                                                                  \
  }                                                                                                \
  static void id##_gradient(gir_backward *g) { gir_chain_rule(g, id##_slope, saved); }

/* Two pads for each of `rank` axes, as the op takes them. Adds no op if all are zero. */
gir_value gir_pad_with_zeros(gir_builder *b, gir_value x, const gir_dim *pads, size_t rank);
/* Adds up `updates` in zeros of that shape, where gather_elements or gather would read them. */
gir_value gir_sum_at_elements(gir_builder *b, gir_dims shape, gir_value indices, gir_value updates,
                              size_t axis);
gir_value gir_sum_at_slices(gir_builder *b, gir_shape shape, gir_value indices, gir_value updates,
                            size_t axis);

#endif
