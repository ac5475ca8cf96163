/* Shorthands for the ops that importers, passes and gradient rules build most. Those that would
 * change nothing (a cast to the same dtype, a reshape to the same shape) add no op. */
#ifndef GIR_OPS_EMIT_H
#define GIR_OPS_EMIT_H

#include "ir/builder.h"
#include "ops/ops.h"

gir_value gir_unary(gir_builder *b, const gir_op_def *def, gir_value x);
gir_value gir_binary(gir_builder *b, const gir_op_def *def, gir_value x, gir_value y);
gir_value gir_add(gir_builder *b, gir_value x, gir_value y);
gir_value gir_sub(gir_builder *b, gir_value x, gir_value y);
gir_value gir_mul(gir_builder *b, gir_value x, gir_value y);
gir_value gir_div(gir_builder *b, gir_value x, gir_value y);
gir_value gir_where(gir_builder *b, gir_value condition, gir_value x, gir_value y);
gir_value gir_cast(gir_builder *b, gir_value x, gir_dtype dtype);
gir_value gir_matmul(gir_builder *b, gir_value x, gir_value y);

/* `value` is an attribute named "value". */
gir_value gir_const(gir_builder *b, const gir_type *type, gir_attr value);
gir_value gir_scalar(gir_builder *b, gir_dtype dtype, double value);
gir_value gir_scalar_like(gir_builder *b, gir_value like, double value);
/* A dim as a scalar of any dtype. */
gir_value gir_scalar_dim(gir_builder *b, gir_dtype dtype, gir_dim value);
gir_value gir_iota(gir_builder *b, gir_dtype dtype, gir_dim length);

gir_value gir_reshape(gir_builder *b, gir_value x, gir_dims shape);
gir_value gir_transpose(gir_builder *b, gir_value x, gir_dims perm);
gir_value gir_swap_axes(gir_builder *b, gir_value x, int64_t first, int64_t second);
gir_value gir_expand(gir_builder *b, gir_value x, gir_dims shape);
gir_value gir_slice(gir_builder *b, gir_value x, gir_view view);
gir_value gir_slice_axis(gir_builder *b, gir_value x, int64_t axis, gir_range range);
gir_value gir_concat(gir_builder *b, gir_values parts, int64_t axis);
gir_value gir_reduce(gir_builder *b, const gir_op_def *def, gir_value x, gir_dims axes, bool keep);

#endif
