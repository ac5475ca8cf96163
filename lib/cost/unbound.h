/* What to do about the dims that a user gave no value. */
#ifndef GIR_COST_UNBOUND_H
#define GIR_COST_UNBOUND_H

#include "cost/options.h"
#include "cost/result.h"
#include "ir/bind.h"

/* Replaces each that an assumed equality fixes: a second input's batch becomes the first's. Gives
 * NULL if there is none. */
gir_status gir_follow_equalities(gir_graph **out, const gir_graph *graph, const gir_bindings *given,
                                 const gir_cost_options *options, gir_diags *diags);

/* If the graph refuses the assumed values, as a convolution does an image of one pixel, raises them
 * to the least power of two that it takes. `dims` and `bindings` are in the same order. */
void gir_raise_assumed_dims(gir_binding *bindings, const gir_cost_dim *dims, size_t count,
                            const gir_graph *graph);

#endif
