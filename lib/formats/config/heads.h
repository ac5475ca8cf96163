/* A language model: embeddings, one tower, and the head that its class puts on top. */
#ifndef GIR_FORMATS_CONFIG_HEADS_H
#define GIR_FORMATS_CONFIG_HEADS_H

#include "formats/config/modules.h"

/* A class's name without its head: "Llama" for LlamaForCausalLM. Empty if the head is unknown. */
gir_text gir_class_stem(const char *name);

bool gir_class_ends_with(gir_tower *t, const char *suffix);
int64_t gir_count_labels(gir_tower *t);

/* Of each text in [batch, seq, width], the first token with the highest of these [batch, seq]. */
gir_value gir_best_token(gir_tower *t, gir_value x, gir_value scores);
gir_value gir_predict_next_words(gir_tower *t, gir_value x);
/* From [batch, width], through a layer with the setting's sentence_activation, to logits. */
gir_value gir_classify_sentence(gir_tower *t, gir_value x);
/* Scores each of x's rows for each label. */
gir_value gir_classify(gir_tower *t, gir_value x);
/* Adds the outputs that score each token as the start and as the end of an answer. */
void gir_find_answers(gir_tower *t, gir_value x);

/* Notes in the graph's metadata how transformers runs the tower's attention. */
void gir_note_attention(gir_tower *t);
/* The model under its head: from input_ids to the last hidden state. */
gir_value gir_build_base(gir_tower *t);
/* The base and the head that the config's class names, with the graph's outputs. */
void gir_build_language_model(gir_tower *t);
/* The same for the text_config of a wrapper, in the module "language_model". Its family is the
 * wrapper's setting text_type, unless it names its own. */
void gir_build_wrapper(gir_tower *wrapper);

#endif
