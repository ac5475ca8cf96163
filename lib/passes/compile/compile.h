/* What torch.compile does to a graph before Inductor fuses it. The passes keep the graph's values,
 * work on symbolic dims, and take a forward graph or a whole step. */
#ifndef GIR_PASSES_COMPILE_COMPILE_H
#define GIR_PASSES_COMPILE_COMPILE_H

#include "passes/pass.h"

extern const gir_pass_def gir_pass_decompose, gir_pass_pad_matmuls, gir_pass_add_unused_gradient,
    gir_pass_fuse_addmm, gir_pass_min_cut;
/* All of them in their order, as a list that ends with NULL and as one pass. */
extern const gir_pass_def *const gir_compile_passes[];
extern const gir_pass_def gir_pass_compile;

/* False for the ops that run outside the compiled model: the optimizer's, the seeds of the backward
 * pass, and a loss that the model does not compute itself. */
bool gir_op_is_compiled(const gir_graph *graph, const gir_op *op);
/* Whether Inductor generates its code, rather than calling a library. Views count. */
bool gir_op_is_generated(const gir_graph *graph, const gir_op *op);
/* Whether the value is what a model that computes its own loss returns beside it. */
bool gir_is_returned_logits(const gir_graph *graph, const gir_op *reader, gir_value value);

/* Names a product that takes the op's place, so that reports give it the op's backward pass. */
void gir_name_like(gir_rewriter *rw, gir_value product, const gir_op *op);

#endif
