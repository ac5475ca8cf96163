/* Images in a prompt. A wrapper's other towers turn them into tokens, which take the places that
 * input_ids marks. A wrapper has these settings:
 *
 *   vision_config, image_token_id
 *   vision_type        the tower's family; under any_vision_type, unless its config names another
 *   rope_axes          the text's rotation follows an image's rows and columns; see parts/axes.h
 *   sees_whole_images  an image's tokens all attend to one another; under within_windows, only in
 *                      the layers that have a window
 *   audio_config, audio_token_id   for a wrapper that takes sound as well */
#ifndef GIR_FORMATS_CONFIG_MEDIA_H
#define GIR_FORMATS_CONFIG_MEDIA_H

#include "formats/config/vision.h"

/* What each image becomes: [images, rows * columns, the text's width]. */
typedef struct gir_image_tokens {
  gir_value tokens;
  gir_extent grid;
  gir_values deep; /* More such, which are added after the language model's first layers. */
} gir_image_tokens;

/* Builds the modules between a vision tower and a language model of that width. */
typedef gir_image_tokens gir_projector(gir_tower *wrapper, const gir_vision *v, int64_t width);

/* Gives the embeddings with the images in their places. Without images, only the params of the
 * towers are added. */
gir_value gir_add_images(gir_tower *wrapper, gir_tower *text, gir_value embeddings,
                         gir_projector *project);
/* Builds an audio tower and what follows it, for a clip of that length. Gives [batch, tokens,
 * width]. */
typedef gir_value gir_listener(gir_tower *wrapper, int64_t seconds, int64_t width);
/* As gir_add_images, which comes first, for sound. */
gir_value gir_add_audio(gir_tower *wrapper, gir_tower *text, gir_value embeddings,
                        gir_listener *listen);
/* Gives x with what the current layer has to add for images. */
gir_value gir_add_deep_images(gir_tower *text, gir_value x);

/* Once the graph has its outputs: a param that none of them needs gets no gradient. */
void gir_freeze_idle_params(gir_tower *t);

#endif
