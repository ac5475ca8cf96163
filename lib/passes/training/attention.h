/* What the passes that respell attention share. */
#ifndef GIR_PASSES_TRAINING_ATTENTION_H
#define GIR_PASSES_TRAINING_ATTENTION_H

#include "ir/builder.h"

/* Copies each head of k or v once for each query head that shares it. */
gir_value gir_repeat_heads(gir_builder *b, gir_value x, gir_dim heads);
/* The lowest finite number, which drops a score as transformers does, so that no row is NaN. */
double gir_lowest_score(gir_dtype dtype);
/* The ops that follow are in a module of that name, within the op's. */
void gir_enter_attention_scope(gir_builder *b, const gir_op *op, const char *name);
/* The dropout that the graph's metadata gives attention, if any. */
gir_value gir_drop_weights(gir_builder *b, gir_value weights);

#endif
