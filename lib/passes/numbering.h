/* Value numbering for fused bodies. Two results get one number exactly when they are the same
 * expression of the same views of the same values, up to the order of commutative operands. Neither
 * the order of an op's operands nor that of its body matters; the bits of its constants do. */
#ifndef GIR_PASSES_NUMBERING_H
#define GIR_PASSES_NUMBERING_H

#include "passes/rewriter.h"

/* A zeroed numbering is empty and ready. */
typedef struct gir_numbering {
  gir_interner keys;
  GIR_VEC(uint64_t) key;
  GIR_VEC(uint32_t) body; /* By value of the body that was numbered last. */
  GIR_VEC(uint32_t) results;
} gir_numbering;

/* Numbers an old op that has a body, on its new operands. Fills `results` with a number for each
 * result, and *out with one for their list. Numbers are small, so they can index an array. */
gir_status gir_number_op(uint32_t *out, gir_numbering *numbering, gir_rewriter *rw,
                         const gir_op *op);
void gir_numbering_free(gir_numbering *numbering);

#endif
