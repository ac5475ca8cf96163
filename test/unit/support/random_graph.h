/* Random graphs that are rich in what passes rewrite, and in what they get wrong: views,
 * broadcasts, empty tensors, NaN, -0.0, shared constants and joins. */
#ifndef GIR_TEST_RANDOM_GRAPH_H
#define GIR_TEST_RANDOM_GRAPH_H

#include "support/unit.h"

/* Outputs whose names start with this come from ops that a rewrite may round
 * differently. They are of order 1. All the others must keep their bits. */
#define RANDOM_ROUNDED_PREFIX "rounded"

/* No hand-made scatter has more inputs, and no tensor a higher rank. */
enum { RANDOM_MAX_SCATTER_INPUTS = 4, RANDOM_MAX_RANK = 5 };

/* Its inputs are f32, and their dims may hold the symbol n. */
gir_graph *random_graph(unit_random *random);
/* Often a number that identities are about, or that breaks them. */
double random_element(unit_random *random);

#endif
