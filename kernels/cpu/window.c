#include "kernels/cpu/window.h"

gir_window gir_window_of(const gir_op *op, const gir_tensor *planes, const gir_tensor *positions,
                         const int64_t *kernel) {
  gir_window window = {
      .rank = planes->rank - GIR_LEADING_AXES, .size = 1, .positions = 1, .taps = 1};
  for (size_t i = 0; i < window.rank; i++) {
    window.axes[i] = gir_op_window_axis(op, (gir_dims){kernel, window.rank}, i);
    window.sizes[i] = planes->dims[GIR_LEADING_AXES + i];
    window.counts[i] = positions->dims[GIR_LEADING_AXES + i];
    window.size *= window.sizes[i];
    window.positions *= window.counts[i];
    window.taps *= kernel[i];
    window.step = window.axes[i].stride;
  }
  return window;
}

bool gir_window_is_pointwise(const gir_window *window) {
  for (size_t i = 0; i < window->rank; i++) {
    const gir_window_axis *axis = &window->axes[i];
    if (axis->kernel != 1 || axis->stride != 1 || axis->pad_before ||
        window->sizes[i] != window->counts[i])
      return false;
  }
  return true;
}

/* The first element of the line that a row of positions sees, or -1 if that is in the padding. */
static int64_t line_start(const gir_window *window, const int64_t *shifts, int64_t row) {
  int64_t start = 0, step = window->sizes[window->rank - 1];
  for (size_t i = window->rank - 1; i-- > 0;) {
    const gir_window_axis *axis = &window->axes[i];
    int64_t at = (i ? row % window->counts[i] : row) * axis->stride + shifts[i];
    if (at < 0 || at >= window->sizes[i])
      return -1;
    start += at * step;
    step *= window->sizes[i];
    row = i ? row / window->counts[i] : 0;
  }
  return start;
}

/* Gives the end of the list. */
static gir_stretch *list_tap(gir_stretch *out, const gir_window *window, int64_t tap, int64_t first,
                             int64_t count) {

  int64_t shifts[GIR_MAX_RANK] = {0};
  for (size_t i = window->rank; i-- > 0; tap /= window->axes[i].kernel)
    shifts[i] =
        tap % window->axes[i].kernel * window->axes[i].dilation - window->axes[i].pad_before;

  const gir_window_axis *line = &window->axes[window->rank - 1];
  int64_t shift = shifts[window->rank - 1], width = window->counts[window->rank - 1];
  int64_t low = gir_max_i64(0, gir_ceil_div(-shift, line->stride));
  int64_t high =
      gir_min_i64(width, gir_ceil_div(window->sizes[window->rank - 1] - shift, line->stride));
  for (int64_t row = first / width; row * width < first + count; row++) {
    int64_t from = gir_max_i64(low, first - row * width);
    int64_t to = gir_min_i64(high, first + count - row * width);
    int64_t start = line_start(window, shifts, row);
    if (from < to && start >= 0)
      *out++ =
          (gir_stretch){row * width + from - first, start + from * line->stride + shift, to - from};
  }
  return out;
}

gir_status gir_window_list(gir_window *window, const gir_job *job, int64_t tile) {
  window->tile = tile;
  window->tiles = gir_ceil_div(window->positions, tile);
  /* A tap has a stretch in each row of positions, and the end of a tile may cut one in two. */
  int64_t rows = window->positions / gir_max_i64(window->counts[window->rank - 1], 1), most;
  if (!gir_checked_mul(&most, window->taps, rows + window->tiles))
    return gir_job_out_of_memory(job);
  window->stretches = GIR_SCRATCH(job->scratch, gir_stretch, most);
  window->firsts = GIR_SCRATCH(job->scratch, int64_t, window->tiles * window->taps + 1);
  if (!window->stretches || !window->firsts)
    return gir_job_out_of_memory(job);

  gir_stretch *end = window->stretches;
  int64_t *next = window->firsts;
  for (int64_t first = 0; first < window->positions; first += tile) {
    for (int64_t tap = 0; tap < window->taps; tap++) {
      *next++ = end - window->stretches;
      end = list_tap(end, window, tap, first, gir_min_i64(tile, window->positions - first));
    }
  }
  *next = window->stretch_count = end - window->stretches;
  return GIR_OK;
}
