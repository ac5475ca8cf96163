/* The audio towers of Gemma 3n and Gemma 4. */
#ifndef GIR_FORMATS_CONFIG_CONFORMER_H
#define GIR_FORMATS_CONFIG_CONFORMER_H

#include "formats/config/modules.h"

/* Opens the tower of that type from the wrapper's audio_config. NULL after an error. */
gir_tower *gir_open_conformer(gir_tower *wrapper, const char *type);
/* Adds the input input_features, a mel spectrogram of so many seconds, and the tower, in the module
 * audio_tower. Gives [batch, tokens, width]. */
gir_value gir_build_conformer(gir_tower *t, int64_t seconds);

#endif
