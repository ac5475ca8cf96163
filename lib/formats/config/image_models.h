/* Models whose input is an image, alone or beside a text. Each is a family's `build`. */
#ifndef GIR_FORMATS_CONFIG_IMAGE_MODELS_H
#define GIR_FORMATS_CONFIG_IMAGE_MODELS_H

#include "formats/config/vision.h"

/* A vision tower with its class's head. The setting `classifies` says what a classifier reads: the
 * "class" token, the mean of the "patches", or "both". */
void gir_build_image_model(gir_tower *t);
/* The text tower of CLIP or SigLIP. */
void gir_build_caption_model(gir_tower *t);
/* Both, by the settings vision_type and text_type, and how well each image suits each text. */
void gir_build_dual_encoder(gir_tower *t);

#endif
