/* Value numbering, mostly of fused bodies. Two scalars get one number exactly when they are the
 * same expression of the same views of the same values, up to the order of commutative operands.
 * Neither the order of an op's operands nor that of its body matters; the bits of its constants do.
 *
 * Numbers are small, so they can index an array. All functions are false if memory is short. */
#ifndef GIR_PASSES_NUMBERING_H
#define GIR_PASSES_NUMBERING_H

#include "ir/op_def.h"

/* A zeroed numbering is empty and ready. */
typedef struct gir_numbering {
  gir_interner keys;
  GIR_VEC(uint64_t) key;
  GIR_VEC(uint32_t) scalars; /* By value of the body that was numbered last. */
} gir_numbering;

/* Fills `scalars` for an op with a body. Values with the same entry in `identity` are the same. */
bool gir_number_scalars(gir_numbering *numbering, const gir_graph *graph, const gir_op *op,
                        const gir_value *identity);
/* These follow gir_number_scalars, and count the op's shape and phase too. The first numbers the
 * list of what it yields, and the second the set of all that it computes. */
bool gir_number_results(uint32_t *out, gir_numbering *numbering, const gir_graph *graph,
                        const gir_op *op);
bool gir_number_body(uint32_t *out, gir_numbering *numbering, const gir_graph *graph,
                     const gir_op *op);
/* For an op with operands and no body, however its axes and views are spelled. */
bool gir_number_op(uint32_t *out, gir_numbering *numbering, const gir_graph *graph,
                   const gir_op *op, const gir_value *identity);
bool gir_number_pair(uint32_t *out, gir_numbering *numbering, size_t first, size_t second);
void gir_numbering_free(gir_numbering *numbering);

#endif
