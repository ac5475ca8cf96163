/* What a shape rule sees, and the checks that rules share. */
#ifndef GIR_IR_INFER_H
#define GIR_IR_INFER_H

#include "ir/builder.h"

struct gir_infer {
  gir_builder *builder;
  gir_context *context;
  /* Has no results yet. Its operand count and the kinds of its attributes are already checked. */
  gir_op *op;
  const gir_type *const *operands; /* With their views applied. */
  size_t operand_count;
  gir_types declared; /* Often empty. The builder compares them with the results. */
};

/* Runs an op's shape rule, on operands in the builder's graph, into the builder's result_types. */
gir_status gir_infer_op(gir_builder *b, gir_op *op, gir_types declared);

/* Puts the op's name before the message. */
void gir_infer_report(gir_infer *in, const char *format, ...) GIR_PRINTF(2, 3);
#define gir_infer_error(in, ...) (gir_infer_report(in, __VA_ARGS__), (gir_status)GIR_ERROR)
/* An operand's type, for messages. */
const char *gir_infer_operand_text(gir_infer *in, size_t operand);

/* Both add the next result. */
gir_status gir_infer_result(gir_infer *in, gir_dtype dtype, gir_dims dims);
gir_status gir_infer_result_like(gir_infer *in, const gir_type *type);

/* Replaces an attribute with a derived or canonical value. */
gir_status gir_infer_set_attr(gir_infer *in, gir_attr attr);

/* Whether two dims that must agree do. Rules use this rather than ==, because it knows the graph's
 * assumptions, and an importer adds the one that is missing. Reports nothing. */
bool gir_infer_same_dim(gir_infer *in, gir_dim a, gir_dim b);
/* Broadcasts `dims` into *shape as NumPy does. Reports nothing. */
bool gir_infer_broadcast(gir_infer *in, gir_shape *shape, gir_dims dims);
/* Checks an axis against a rank, and counts it from the front. */
gir_status gir_infer_axis(size_t *out, gir_infer *in, int64_t axis, size_t rank);

#endif
