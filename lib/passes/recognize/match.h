/* Reading patterns in the old graph. A pattern looks inside a value only if nothing else uses it,
 * so that the ops it replaces do go away. Every gir_value here is old, except what a rule gives. */
#ifndef GIR_PASSES_RECOGNIZE_MATCH_H
#define GIR_PASSES_RECOGNIZE_MATCH_H

#include "ops/emit.h"
#include "passes/rewriter.h"

typedef struct gir_matcher {
  gir_rewriter *rw;
  const gir_graph *graph;
  const uint32_t *uses;
  bool exported_only;
  /* NULL, or the one rule that applies. */
  gir_value (*only_rule)(const struct gir_matcher *m, const gir_op *op);
} gir_matcher;

/* A rule gives the new value that stands for the op's result, or GIR_NO_VALUE. */
gir_value gir_recognize_activation(const gir_matcher *m, const gir_op *op);
gir_value gir_recognize_norm(const gir_matcher *m, const gir_op *op);
gir_value gir_recognize_attention(const gir_matcher *m, const gir_op *op);

/* The op that makes `value`, if it is a `def` and the value has one use. */
const gir_op *gir_match_op(const gir_matcher *m, gir_value value, const gir_op_def *def);
/* The same for the operand of a one-operand op, or GIR_NO_VALUE. Both accept GIR_NO_VALUE. */
gir_value gir_match_unary(const gir_matcher *m, gir_value value, const gir_op_def *def);

/* Whether a constant is `expected`, as far as a file of that dtype writes it down. */
bool gir_match_close(double actual, double expected, gir_dtype dtype);
bool gir_match_constant(const gir_matcher *m, gir_value value, double expected);
/* For x + c or c + x with a constant c that does not broadcast x: gives x, or GIR_NO_VALUE. */
gir_value gir_match_offset(double *offset, const gir_matcher *m, gir_value value);

/* The x in 1/sqrt(x), however that is written, or GIR_NO_VALUE. Accepts NULL. */
gir_value gir_match_reciprocal_root(const gir_matcher *m, const gir_op *op);

enum { GIR_MAX_FACTORS = 4 };

/* A tree of multiplications, divisions by a constant, squares and cubes, all of one type. */
typedef struct gir_factors {
  double coefficient;
  size_t count;
  gir_value factors[GIR_MAX_FACTORS];
  bool has_power;
} gir_factors;

/* Any value is a product, if only of itself. The first looks inside the op however it is used. */
gir_factors gir_match_product_at(const gir_matcher *m, const gir_op *op);
gir_factors gir_match_product(const gir_matcher *m, gir_value value);
/* Whether it is coefficient * x^power. */
bool gir_factors_are_power(const gir_matcher *m, const gir_factors *product, double coefficient,
                           gir_value x, size_t power);

#endif
