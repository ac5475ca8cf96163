/* Reverse-mode differentiation of the ops that a builder holds, into the same builder. */
#ifndef GIR_OPS_TAPE_H
#define GIR_OPS_TAPE_H

#include "ops/backward.h"

typedef struct gir_tape {
  gir_builder *builder;
  size_t op_count;        /* The ops that it covers. */
  size_t launch_capacity; /* For the next step's rule. It starts unlimited. */
  /* By value. */
  bool *active; /* It is a float that depends on what is being differentiated. */
  gir_value *gradients;
  /* One op's, by operand. */
  bool *wanted;
  gir_value *dx;
} gir_tape;

/* Covers what the builder holds now. The caller then marks inputs active and spreads that. False
 * after an error, which the builder keeps. */
bool gir_tape_init(gir_tape *tape, gir_builder *b, gir_arena *arena);
void gir_spread_activity(bool *active, const gir_graph *graph);

/* Adds to the gradient of a value, if it is active. */
void gir_tape_add(gir_tape *tape, gir_value value, gir_value gradient);
/* Whether a gradient has reached any result of the op. */
bool gir_tape_reaches(const gir_tape *tape, const gir_op *op);
/* Passes gradients from an op's results to its operands. Ops take their turns last to first. */
void gir_tape_step(gir_tape *tape, size_t op_index);

#endif
