/* Arithmetic on the strides of static tensors. */
#ifndef GIR_IR_STRIDES_H
#define GIR_IR_STRIDES_H

#include "ir/op_def.h"

gir_strides gir_strides_row_major(gir_dims dims);
/* Dense, with the axes in the order of the model's steps. */
gir_strides gir_strides_ordered_like(gir_dims dims, const int64_t *model);
/* The strides that show the same elements, in row-major order, with the dims `to`. False if there
 * are none. */
bool gir_strides_reshape(gir_strides *out, const gir_strides *in, gir_dims from, gir_dims to);
gir_strides gir_strides_view(gir_context *context, const gir_strides *in, const gir_type *type,
                             gir_view view);

#endif
