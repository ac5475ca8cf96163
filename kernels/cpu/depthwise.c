/* A padded plane is dealt out into one grid for each phase of the strides. Then a tap sees, from
 * one position to the next, the adjacent elements of one grid, even across the end of a row. */
#include "kernels/cpu/conv2d.h"
#include "kernels/cpu/simd.h"

enum { VECTORS = 6, RUN = VECTORS * GIR_LANES, LONGEST_STRIDE = 4 };

typedef struct depthwise {
  const gir_conv2d *conv;
  int64_t rows, pitch; /* Of a grid. */
  int64_t *offsets;    /* Of each tap, among the grids. */
} depthwise;

static int64_t place_of(const depthwise *d, int64_t y, int64_t x) {
  const int64_t down = d->conv->window->axes[0].stride, across = d->conv->window->axes[1].stride;
  return ((y % down * across + x % across) * d->rows + y / down) * d->pitch + x / across;
}

GIR_INLINE void copy_rows(float *to, int64_t to_pitch, const float *from, int64_t from_pitch,
                          int64_t rows, int64_t count, int64_t step) {
  for (; rows > 0; rows--, to += to_pitch, from += from_pitch) {
    if (step == 1)
      memcpy(to, from, (size_t)count * sizeof *to);
    else if (step == 2)
      GIR_SIMD for (int64_t i = 0; i < count; i++) to[i] = from[2 * i];
    else
      GIR_SIMD for (int64_t i = 0; i < count; i++) to[i] = from[step * i];
  }
}

GIR_INLINE void deal_plane(float *grids, const depthwise *d, const float *plane) {
  const gir_window *w = d->conv->window;
  const int64_t down = w->axes[0].stride, across = w->axes[1].stride;
  for (int64_t y = 0; y < gir_min_i64(down, w->sizes[0]); y++)
    for (int64_t x = 0; x < gir_min_i64(across, w->sizes[1]); x++)
      copy_rows(grids + place_of(d, y + w->axes[0].pad_before, x + w->axes[1].pad_before), d->pitch,
                plane + y * w->sizes[1] + x, down * w->sizes[1],
                gir_ceil_div(w->sizes[0] - y, down), gir_ceil_div(w->sizes[1] - x, across), across);
}

GIR_INLINE void sum_taps(float *out, const depthwise *d, const float *grids, const float *weights,
                         float bias) {
  gir_lanes sums[VECTORS];
  GIR_UNROLLED (i, VECTORS)
    sums[i] = (gir_lanes){0};
  for (int64_t tap = 0; tap < d->conv->window->taps; tap++) {
    GIR_UNROLLED (i, VECTORS)
      sums[i] += weights[tap] * ((const gir_lanes *)(grids + d->offsets[tap]))[i];
  }
  GIR_UNROLLED (i, VECTORS)
    ((gir_lanes *)out)[i] = sums[i] + bias;
}

GIR_CLONED static bool filter_planes(const void *state, gir_scratch *scratch, int64_t feature,
                                     int64_t end) {
  const depthwise *d = state;
  const gir_conv2d *c = d->conv;
  const gir_window *w = c->window;
  const int64_t filters = c->weights->dims[0], per_channel = filters / c->planes->dims[1];
  const int64_t size = w->axes[0].stride * w->axes[1].stride * d->rows * d->pitch + RUN;
  const int64_t length = (w->counts[0] - 1) * d->pitch + w->counts[1];
  float *grids = GIR_SCRATCH(scratch, float, size),
        *sums = GIR_SCRATCH(scratch, float, length + RUN);
  if (!grids || !sums)
    return false;
  memset(grids, 0, (size_t)size * sizeof *grids);
  for (; feature < end; feature++) {
    int64_t filter = feature % filters;
    deal_plane(grids, d, (const float *)c->planes->data + feature / per_channel * w->size);
    for (int64_t i = 0; i < length; i += RUN)
      sum_taps(sums + i, d, grids + i, (const float *)c->weights->data + filter * w->taps,
               c->bias ? c->bias[filter] : 0);
    copy_rows((float *)c->features->data + feature * w->positions, w->counts[1], sums, d->pitch,
              w->counts[0], w->counts[1], 1);
  }
  return true;
}

/* Padding far larger than the plane would make the grids mostly zeros. */
bool gir_depthwise_suits(const gir_conv2d *conv) {
  const gir_window *w = conv->window;
  for (size_t i = 0; i < 2; i++)
    if (w->axes[i].stride > LONGEST_STRIDE ||
        gir_max_i64(w->axes[i].pad_before, w->axes[i].pad_after) > w->sizes[i])
      return false;
  return conv->weights->dims[1] == 1 && w->taps > 0;
}

static int64_t grid_extent(const gir_window *w, size_t axis) {
  const gir_window_axis *a = &w->axes[axis];
  return gir_ceil_div(a->pad_before + w->sizes[axis] + a->pad_after, a->stride);
}

gir_status gir_depthwise_convolve(const gir_conv2d *conv, const gir_job *job) {
  const gir_window *w = conv->window;
  depthwise d = {conv, grid_extent(w, 0), grid_extent(w, 1),
                 GIR_SCRATCH(job->scratch, int64_t, w->taps)};
  if (!d.offsets)
    return gir_job_out_of_memory(job);
  for (int64_t tap = 0; tap < w->taps; tap++)
    d.offsets[tap] = place_of(&d, tap / w->axes[1].kernel * w->axes[0].dilation,
                              tap % w->axes[1].kernel * w->axes[1].dilation);
  return gir_job_share(job, filter_planes, &d, gir_tensor_extent(conv->features, 0, 2),
                       50 + 0.04 * (double)(w->taps * w->positions));
}
