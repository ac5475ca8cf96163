/* Reading a const op. Its `value` is canonical: floats are rounded to the result's dtype, and a
 * list whose elements are all equal is that one number, so equal constants have equal details. */
#ifndef GIR_OPS_CONSTANT_H
#define GIR_OPS_CONSTANT_H

#include "ops/ops.h"

/* Whether the op, which may be NULL, is a const that one number fills. */
bool gir_const_is_splat(const gir_op *op);
/* Whether a value is such a const, and not symbolic; if so, its number. */
bool gir_value_splat(double *out, const gir_graph *graph, gir_value value);
bool gir_const_is_static(const gir_op *op);

/* A row-major element of a const. The first needs it to be static; the second needs an integer or
 * bool dtype. */
double gir_const_float(const gir_graph *graph, const gir_op *op, size_t index);
gir_dim gir_const_dim(const gir_op *op, size_t index);

#endif
