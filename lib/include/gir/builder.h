/* Building a graph op by op.
 *
 * A builder keeps its first error and ignores later calls, which then return GIR_NO_VALUE, so
 * only gir_builder_finish needs checking. Types and attributes are given in the text format. */
#ifndef GIR_BUILDER_H
#define GIR_BUILDER_H

#include <gir/graph.h>

GIR_BEGIN_DECLS

typedef struct gir_builder gir_builder;

/* Returns NULL if memory is short, which the others accept. `diags` must outlive the builder. */
gir_builder *gir_builder_new(const char *graph_name, gir_diags *diags);
void gir_builder_free(gir_builder *builder);

/* `type` is as in a graph's signature: "f32[batch,784]", "param f32[784,128]". */
gir_value gir_builder_add_input(gir_builder *builder, const char *name, const char *type);
/* Returns the op's first result; any others follow it in number. `name` names that result and may
 * be NULL. `details` is what follows the operands in the text format, or NULL: "{dim = 1}",
 * "{value = 2.0} : f16[]". */
gir_value gir_builder_add_op(gir_builder *builder, const char *name, const char *op,
                             const gir_value *operands, size_t operand_count, const char *details);
void gir_builder_add_output(gir_builder *builder, const char *name, gir_value value);

/* Hands the graph over. The builder can then only be freed. */
gir_status gir_builder_finish(gir_graph **out, gir_builder *builder);

GIR_END_DECLS

#endif
