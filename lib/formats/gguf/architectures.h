/* From llama.cpp's architectures and keys to transformers'. */
#ifndef GIR_FORMATS_GGUF_ARCHITECTURES_H
#define GIR_FORMATS_GGUF_ARCHITECTURES_H

#include "formats/gguf/header.h"

/* Appends the config.json of the file's model, which has so many layers. Any further ones are for
 * multi-token prediction. */
gir_status gir_gguf_write_config(gir_buffer *out, int64_t *layers, const gir_gguf *file,
                                 gir_diags *diags, gir_location where);

#endif
