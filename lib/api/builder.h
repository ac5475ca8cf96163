/* Values as a program sees them. While a builder is lent to a program's pass, its values carry a
 * mark. Both graphs count from 0, so a value of the old one would otherwise pass for a new one. */
#ifndef GIR_API_BUILDER_H
#define GIR_API_BUILDER_H

#include "ir/builder.h"

#define GIR_NEW_VALUE_MARK (UINT32_C(1) << 31)

gir_value gir_builder_mark(const gir_builder *builder, gir_value value);
/* Fails the builder if the value lacks the mark. */
gir_value gir_builder_unmark(gir_builder *builder, gir_value value);
/* The same for a list, which the caller frees. Returns NULL if the builder has failed. */
gir_value *gir_builder_unmark_all(gir_builder *builder, const gir_value *values, size_t count);

#endif
