/* The parts that a layer can have. Each one's file lists the settings that it reads. */
#ifndef GIR_FORMATS_CONFIG_PARTS_PARTS_H
#define GIR_FORMATS_CONFIG_PARTS_PARTS_H

#include "formats/config/family.h"

/* Mixers. */
extern const gir_part gir_part_attention, gir_part_latent_attention;
/* Attention to an encoder's result, within the windows of an image, to a band on either side, with
 * T5's bias, and as in DeBERTa. */
extern const gir_part gir_part_cross_attention, gir_part_window_attention, gir_part_band_attention,
    gir_part_biased_attention, gir_part_disentangled_attention;

/* Feed-forwards. The last is whichever of the others the layer's sparseness asks for. */
extern const gir_part gir_part_mlp, gir_part_experts, gir_part_feed_forward;

#endif
