/* How a checkpoint stores the weights of a graph that was built from its config. */
#ifndef GIR_FORMATS_QUANTIZED_QUANTIZED_H
#define GIR_FORMATS_QUANTIZED_QUANTIZED_H

#include "ir/graph.h"
#include "support/json_tree.h"

/* Notes in the metadata each weight's encoding and the cache's type: by the config, by the files
 * that quantizers leave beside it, and above all by the headers of its safetensors. */
gir_status gir_note_quantization(gir_graph *graph, const gir_json *config, gir_diags *diags);

#endif
