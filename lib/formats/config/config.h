/* A Hugging Face config.json, as the graph of one forward pass with the dims `batch` and `seq`. */
#ifndef GIR_FORMATS_CONFIG_CONFIG_H
#define GIR_FORMATS_CONFIG_CONFIG_H

#include "ir/graph.h"
#include "support/json_tree.h"

/* Whether it is a JSON object with "model_type" or "architectures" at its top level. */
bool gir_config_detect(gir_text contents);
/* Reads the context's source file. A weight that a checkpoint beside it holds in the same form
 * refers to that. */
gir_status gir_config_import(gir_graph **out, gir_context *context, const gir_bindings *dims,
                             gir_diags *diags);
/* From an object with a config's keys, wherever they came from. The weights have no data. */
gir_status gir_config_build(gir_graph **out, gir_context *context, const gir_json *keys,
                            gir_diags *diags);

#endif
