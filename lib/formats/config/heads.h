/* A language model: embeddings, one tower, and the head that its class puts on top. */
#ifndef GIR_FORMATS_CONFIG_HEADS_H
#define GIR_FORMATS_CONFIG_HEADS_H

#include "formats/config/modules.h"

/* A class's name without its head: "Llama" for LlamaForCausalLM. Empty if the head is unknown. */
gir_text gir_class_stem(const char *name);

/* The model under its head: from input_ids to the last hidden state. */
gir_value gir_build_base(gir_tower *t);
/* The base and the head that the config's class names, with the graph's outputs. */
void gir_build_language_model(gir_tower *t);
/* The same for the text_config of a wrapper, in the module "language_model". Its family is the
 * wrapper's setting text_type, unless it names its own. */
void gir_build_wrapper(gir_tower *wrapper);

#endif
