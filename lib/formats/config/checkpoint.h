/* The weights that lie beside a config.json: model.safetensors, or the shards of its index. */
#ifndef GIR_FORMATS_CONFIG_CHECKPOINT_H
#define GIR_FORMATS_CONFIG_CHECKPOINT_H

#include "formats/safetensors.h"

/* A config under another name stands alone, whatever lies beside it. */
bool gir_config_has_folder(const gir_context *context);
bool gir_has_checkpoint(gir_context *context);
/* Visits the tensors that its headers list. A shard may be absent, or hold only its header. */
gir_status gir_checkpoint_list(gir_context *context, gir_list_visitor *visit, void *state,
                               gir_diags *diags);
/* That of most of its float weights, or `absent` if no header says. */
gir_dtype gir_checkpoint_dtype(gir_context *context, gir_dtype absent);
/* Checkpoints differ in the modules around the base, and old ones in a few names. This is a name
 * without those differences, and with a dot after each part. It lies in the buffer. */
gir_text gir_plain_name(gir_buffer *out, const char *name);

/* Points each param at its tensor, where that is stored as the graph has it. Reads only headers,
 * and never fails, since cost needs no weights. What it leaves out is noted for the writers. */
void gir_checkpoint_refer(gir_graph *graph);
/* Gives data to the rest too, by converting dtypes and stacking experts, and reports faults. */
gir_status gir_checkpoint_load(gir_graph *graph, gir_diags *diags);
/* Whether the checkpoint beside the graph's config has a tensor of that name. */
bool gir_checkpoint_stores(gir_graph *graph, const char *name);

#endif
