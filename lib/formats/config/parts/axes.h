/* Rotary positions on several axes: the rows and columns of an image, and in Qwen's language models
 * time as well. The setting rope_axes says which pairs of a head follow which axis:
 *
 *   rows_first, columns_first   half of the pairs each, at every other frequency
 *   staggered                   as rows_first, with the frequencies between those for the columns
 *   thirds                      for time, which stands still in an image, for rows and for columns
 *   alternating                 a column's pair, and then a row's
 *   sections, interleaved       mrope_section pairs for each of three axes, in runs or in turn */
#ifndef GIR_FORMATS_CONFIG_PARTS_AXES_H
#define GIR_FORMATS_CONFIG_PARTS_AXES_H

#include "formats/config/parts/rope.h"

/* From the tower's coordinates, [..., seq, axes], to f32[..., seq, pairs]. */
gir_value gir_angles_on_axes(gir_tower *t, const gir_rope *rope, int64_t pairs);

#endif
