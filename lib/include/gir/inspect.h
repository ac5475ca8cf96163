/* Reading more of a graph than graph.h does: attributes, views, constants and symbolic dims.
 *
 * Strings and lists are borrowed, and last as long as the graph. */
#ifndef GIR_INSPECT_H
#define GIR_INSPECT_H

#include <gir/graph.h>

GIR_BEGIN_DECLS

typedef enum gir_attribute_type {
  GIR_ATTRIBUTE_BOOL, /* It is in `integers`, as 0 or 1. */
  GIR_ATTRIBUTE_INTEGER,
  GIR_ATTRIBUTE_REAL,
  GIR_ATTRIBUTE_STRING,
  GIR_ATTRIBUTE_SYMBOLIC /* These are integers that depend on a symbol. `text` spells them. */
} gir_attribute_type;

/* Of `integers`, `reals` and `text`, only the one that suits the type is set. */
typedef struct gir_attribute {
  const char *name;
  gir_attribute_type type;
  bool is_list;
  size_t count; /* This is 1 unless it is a list. */
  const int64_t *integers;
  const double *reals;
  const char *text;
} gir_attribute;

/* Returns false if the op has no such attribute. One that has a default is always there.
 * docs/reference/ops.md lists the attributes of each op. */
bool gir_op_attribute(gir_attribute *out, const gir_graph *graph, const gir_op *op,
                      const char *name);
/* Lists an op's attributes, and returns false past the last. */
bool gir_op_attribute_at(gir_attribute *out, const gir_graph *graph, const gir_op *op,
                         size_t index);

/* An op reads `count` positions along an axis of an operand: first, first + step and so on. */
typedef struct gir_positions {
  int64_t first, count, step;
} gir_positions;

/* Gives all positions unless the operand has a view, as in `slice %a[:, 2:-1]`. Returns false if
 * they depend on a symbol. The indices must be in range. */
bool gir_op_operand_positions(gir_positions *out, const gir_graph *graph, const gir_op *op,
                              size_t operand, size_t axis);
/* Returns the graph on scalars that a fused op applies, or NULL if the op has none. */
const gir_graph *gir_op_body(const gir_op *op);

/* Returns the graph's symbols in order of appearance, and NULL past the last. */
const char *gir_graph_symbol(const gir_graph *graph, size_t index);
/* These give a dim and a type as the text format spells them, and so as the builder takes them:
 * "2*batch" and "f32[2*batch,128]". */
const char *gir_value_dim_text(const gir_graph *graph, gir_value value, size_t axis);
const char *gir_value_type_text(const gir_graph *graph, gir_value value);

/* Tells whether a value's elements can be read. That holds for the result of a `const` without
 * symbols, and for an input whose data is present, such as a stored weight. */
bool gir_value_has_elements(const gir_graph *graph, gir_value value);
/* These copy `count` elements in row-major order, starting from `first`. The first takes any dtype,
 * and the second refuses floats. */
gir_status gir_value_read_reals(double *out, const gir_graph *graph, gir_value value, size_t first,
                                size_t count, gir_diags *diags);
gir_status gir_value_read_integers(int64_t *out, const gir_graph *graph, gir_value value,
                                   size_t first, size_t count, gir_diags *diags);

GIR_END_DECLS

#endif
