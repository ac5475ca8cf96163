/* The text format's reader. */
#ifndef GIR_GRAMMAR_PARSE_H
#define GIR_GRAMMAR_PARSE_H

#include "ir/builder.h"

/* Parses the context's source file, which is UTF-8, or UTF-16 with a byte order mark. */
gir_status gir_parse_graph(gir_graph **out, gir_context *context, gir_diags *diags);

/* For the public builder. The first reads an input's type; the second, all that may follow an op's
 * operands. Both give the value that they add. */
gir_value gir_parse_input(gir_builder *b, const char *name, const char *text);
gir_value gir_parse_op(gir_builder *b, const char *op, gir_values operands, const char *text);

#endif
