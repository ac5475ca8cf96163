/* A vision tower: images cut into patches, which are then the tokens of an encoder. Its settings:
 *
 *   image_size, patch_size, num_channels, patch_bias
 *   patches            how pixel_values holds them: as "images" (the default), the same
 *                      "by_sample", cut into "rows" of numbers, cut into "squares", or as "lists"
 *                      of rows, one for each image, with numbers from 0 to 1
 *   unfolds_patches    a linear layer in place of the convolution
 *   takes_any_size     or else its processor brings every image to image_size
 *   spatial_merge_size the side of the blocks of patches that later become one token;
 *                      under `comes_in_blocks`, the patches come block by block
 *   class_token        "first" or "last"; use_mask_token adds a param that only pretraining reads
 *   position_table     "rows" of one, the same "batched", or a "grid"; table_size is its side, if
 *                      not image_size's; table_resize is "cubic" (the default), "linear" or
 *                      "aligned"
 *                      "axes" has position_embedding_size rows for each of an image's two sides
 *   rope_axes          see parts/axes.h
 *   window_size        in pixels, for gir_part_window_attention
 *   norms_embeddings, embedding_dropout, lacks_final_norm, ends_in_layer_norm,
 *   norms_class_alone, vision_use_head */
#ifndef GIR_FORMATS_CONFIG_VISION_H
#define GIR_FORMATS_CONFIG_VISION_H

#include "formats/config/modules.h"

typedef struct gir_extent {
  int64_t rows, columns;
} gir_extent;

/* So many windows of an image, with so many patches each. */
typedef struct gir_window_run {
  int64_t count, patches;
} gir_window_run;

/* Whole windows, and those that the right edge, the bottom or both cut short. */
enum { GIR_WINDOW_RUNS = 4 };

typedef struct gir_vision {
  gir_tower *tower; /* Its `shared` points back here. */
  gir_extent pixels, grid;
  gir_window_run windows[GIR_WINDOW_RUNS];
  /* These are [images, tokens, width], before the first layer and after the last norm. */
  gir_value embedded, last;
  gir_value pooled; /* [images, width], or GIR_NO_VALUE. */
} gir_vision;

/* A setting that is one number, or one for each side. */
gir_extent gir_read_extent(gir_tower *t, const char *name);

/* Adds the input pixel_values and the tower, in the current module, for `count` images in each
 * sample. With a count of 0 it is built for its params alone. NULL after an error. */
gir_vision *gir_build_vision(gir_tower *t, int64_t count);

/* The same for the one tower that is convolutional, and so has no `layer`. */
gir_vision *gir_build_mobilenet(gir_tower *t, int64_t count);
/* The tokens of the patches, without the class token. */
gir_value gir_patch_tokens(const gir_vision *v, gir_value x);
/* Between tokens and feature maps, [images, width, rows, columns]. */
gir_value gir_tokens_to_map(gir_builder *b, gir_value x, gir_extent grid);
gir_value gir_map_to_tokens(gir_builder *b, gir_value x);

/* The row of the vision_config's model_type. NULL if there is none. */
const gir_family *gir_find_vision_family(const char *type);

#endif
