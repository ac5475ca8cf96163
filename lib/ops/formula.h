/* Elementwise arithmetic that is to run as one kernel. */
#ifndef GIR_OPS_FORMULA_H
#define GIR_OPS_FORMULA_H

#include "ops/emit.h"

/* Builds one value from `in` with elementwise ops and scalar constants. */
typedef gir_value gir_formula(gir_builder *b, const gir_value *in, const void *state);

enum { GIR_MAX_FORMULA_OPERANDS = 6 };

/* Adds the formula as one fused_elementwise or, if `b` builds a body, as the ops themselves. */
gir_value gir_emit_formula(gir_builder *b, gir_formula *formula, const void *state,
                           gir_values operands);
/* Adds to a body its next input. */
gir_value gir_body_input(gir_builder *body, gir_dtype dtype);

/* `x op number`, with the number in the dtype of x. */
gir_value gir_with_number(gir_builder *b, const gir_op_def *def, gir_value x, double number);
gir_value gir_plus(gir_builder *b, gir_value x, double number);
gir_value gir_times(gir_builder *b, gir_value x, double number);
gir_value gir_one_minus(gir_builder *b, gir_value x);
gir_value gir_square(gir_builder *b, gir_value x);
/* x where the condition holds, and else zero. */
gir_value gir_masked(gir_builder *b, gir_value condition, gir_value x);
/* A view of one zero, so it takes no memory. */
gir_value gir_zeros(gir_builder *b, gir_dtype dtype, gir_dims shape);

#endif
