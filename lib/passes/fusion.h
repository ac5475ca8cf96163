/* Building fused_elementwise ops. */
#ifndef GIR_PASSES_FUSION_H
#define GIR_PASSES_FUSION_H

#include "passes/parts.h"

/* A zeroed fusion is ready for gir_fusion_begin, and so is a finished one. Errors pass to the
 * rewriter's builder at the finish. A "scalar" is a value of the new body. */
typedef struct gir_fusion {
  gir_rewriter *rw;
  gir_builder body;
  gir_parts operands;
  GIR_VEC(gir_value) scalars; /* By value of the old body that is being copied. */
  GIR_VEC(gir_value) arguments;
} gir_fusion;

void gir_fusion_begin(gir_fusion *fusion, gir_rewriter *rw);
/* Adds an operand, and gives the scalar that stands for it. */
gir_value gir_fusion_add_operand(gir_fusion *fusion, gir_part part);
/* Copies an elementwise op or a constant of `graph`, on the scalars in `arguments`. */
gir_value gir_fusion_add_op(gir_fusion *fusion, const gir_graph *graph, const gir_op *op);
/* Copies a body, whose inputs are the scalars in `arguments`, and fills `scalars`. `wanted` picks
 * among its values, and NULL picks all. */
void gir_fusion_add_body(gir_fusion *fusion, const gir_graph *body, const bool *wanted);
void gir_fusion_add_argument(gir_fusion *fusion, gir_value scalar);
void gir_fusion_yield(gir_fusion *fusion, gir_value scalar);
/* Adds the op, and gives its first result. */
gir_value gir_fusion_finish(gir_fusion *fusion);
void gir_fusion_free(gir_fusion *fusion);

/* Copies an old fused op so that it yields these values of its body, without what they do not need.
 */
gir_value gir_fusion_copy_yielding(gir_fusion *fusion, gir_rewriter *rw, const gir_op *op,
                                   gir_values yields);
/* Marks the values of a body that those already marked need. Every input is among them if the rest
 * would not give the results their shape. */
void gir_fusion_mark_needed(bool *is_needed, const gir_graph *graph, const gir_op *op);

#endif
