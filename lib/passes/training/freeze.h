/* Which params are trained. */
#ifndef GIR_PASSES_TRAINING_FREEZE_H
#define GIR_PASSES_TRAINING_FREEZE_H

#include "ir/graph.h"
#include "passes/training/options.h"

/* Marks, by value, the float params that no pattern freezes. A pattern is a shell glob for a run of
 * a name's dotted parts or, if no param has such a run, for any stretch of a name. */
gir_status gir_mark_trained(bool *trained, const gir_graph *graph,
                            const gir_training_options *options, gir_diags *diags);

#endif
