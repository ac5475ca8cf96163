/* The sliding window of a convolution or a pool, over any number of spatial axes.
 *
 * A tap is one element of the window, and a position one place where the window stands; both are
 * numbered in row-major order, as are the elements of the plane that it slides over. */
#ifndef GIR_KERNELS_CPU_WINDOW_H
#define GIR_KERNELS_CPU_WINDOW_H

#include "kernels/cpu/kernel.h"
#include "ops/window.h"

/* Positions, one after another, at which a tap is inside the plane rather than in the padding. The
 * first is counted from the start of its tile. */
typedef struct gir_stretch {
  int64_t position, element, count;
} gir_stretch;

typedef struct gir_window {
  size_t rank;
  gir_window_axis axes[GIR_MAX_RANK];
  int64_t sizes[GIR_MAX_RANK], counts[GIR_MAX_RANK]; /* Elements and positions, by axis. */
  int64_t size, positions, taps;                     /* Over all the axes. */
  int64_t step;                                      /* Between the elements of a stretch. */

  int64_t tile, tiles;
  /* Tap t in tile i has the stretches from number firsts[i * taps + t] up to the next. */
  gir_stretch *stretches;
  int64_t *firsts, stretch_count;
} gir_window;

/* Both tensors have batch and channel axes first. `kernel` has a size for each spatial axis. */
gir_window gir_window_of(const gir_op *op, const gir_tensor *planes, const gir_tensor *positions,
                         const int64_t *kernel);
/* Whether each position sees just the element of the same number. */
bool gir_window_is_pointwise(const gir_window *window);

/* Cuts the positions into tiles of that many, and lists the stretches in the job's scratch memory.
 */
gir_status gir_window_list(gir_window *window, const gir_job *job, int64_t tile);

#endif
