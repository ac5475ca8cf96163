/* Adds a reshape or a transpose, merged with the ops that make its operand where that leaves fewer.
 */
#ifndef GIR_PASSES_SIMPLIFY_SHAPES_H
#define GIR_PASSES_SIMPLIFY_SHAPES_H

#include "ir/builder.h"

gir_value gir_merged_reshape(gir_builder *b, gir_value x, gir_dims shape);
gir_value gir_merged_transpose(gir_builder *b, gir_value x, gir_dims perm);

bool gir_same_element_count(gir_context *context, gir_dims a, gir_dims b);

#endif
