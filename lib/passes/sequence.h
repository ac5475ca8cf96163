/* Several passes, one after another. */
#ifndef GIR_PASSES_SEQUENCE_H
#define GIR_PASSES_SEQUENCE_H

#include "passes/pass.h"

/* Each runs on the result of the one before. The list has at least one, and ends with NULL. */
gir_status gir_passes_run(gir_graph **out, const gir_pass_def *const *passes,
                          const gir_graph *graph, const gir_pass_options *options,
                          gir_diags *diags);

#endif
