/* Which weights get an adapter, by the rules of peft 0.22. */
#ifndef GIR_PASSES_MODEL_LORA_TARGETS_H
#define GIR_PASSES_MODEL_LORA_TARGETS_H

#include "passes/model/options.h"

/* Both arrays are by value. Warns of a target that names nothing, and fails if all do. */
gir_status gir_choose_lora_ranks(int64_t *ranks, const gir_layer_weight *weights,
                                 const gir_graph *graph, const gir_adaptation *how,
                                 gir_diags *diags);

#endif
