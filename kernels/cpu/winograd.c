/* A tile is two rows and two columns of outputs. */
#include "kernels/cpu/conv2d.h"
#include "kernels/cpu/simd.h"

enum {
  TAPS = 3,
  SPAN = 4,             /* A tile sees so many rows and columns, */
  POINTS = SPAN * SPAN, /* and is transformed into so many numbers. */
  FEWEST_CHANNELS = 16,
  FEWEST_TILES = 16,
  /* A band is whole rows of about so many tiles, so that its transforms stay in the cache. */
  BAND_TILES = 200,
  /* After each point's matrix, so that the points do not compete for the same lines of the cache.
   */
  GAP = 16
};

/* A matrix for each point. */
typedef struct transformed {
  float *data;
  int64_t rows, pitch;
} transformed;

static int64_t point_pitch(const transformed *t) { return t->rows * t->pitch + GAP; }

typedef struct band {
  const gir_conv2d *conv;
  transformed weights, inputs, outputs;
  int64_t across; /* The tiles in a row. */
  int64_t sample, first_row, rows;
} band;

GIR_INLINE void transform_taps(float *out, int64_t out_step, const float *in, int64_t in_step) {
  float ends = in[0] + in[2 * in_step];
  out[0] = in[0];
  out[out_step] = 0.5F * (ends + in[in_step]);
  out[2 * out_step] = 0.5F * (ends - in[in_step]);
  out[3 * out_step] = in[2 * in_step];
}

GIR_CLONED static bool transform_weights(const void *state, gir_scratch *scratch, int64_t filter,
                                         int64_t end) {
  (void)scratch;
  const band *b = state;
  const int64_t channels = b->weights.pitch, pitch = point_pitch(&b->weights);
  for (int64_t i = filter * channels; i < end * channels; i++) {
    const float *taps = (const float *)b->conv->weights->data + i * TAPS * TAPS;
    float tall[SPAN][TAPS];
    GIR_UNROLLED (x, TAPS)
      transform_taps(&tall[0][x], TAPS, taps + x, TAPS);
    GIR_UNROLLED (y, SPAN)
      transform_taps(b->weights.data + y * SPAN * pitch + i, pitch, tall[y], 1);
  }
  return true;
}

GIR_INLINE void transform_line(gir_lanes *out, int64_t out_step, const gir_lanes *in) {
  out[0] = in[0] - in[2];
  out[out_step] = in[1] + in[2];
  out[2 * out_step] = in[2] - in[1];
  out[3 * out_step] = in[1] - in[3];
}

/* Of GIR_LANES tiles side by side. */
GIR_INLINE void transform_input(float *out, int64_t out_pitch, const float *in, int64_t in_pitch) {
  gir_lanes turned[SPAN][SPAN], line[SPAN];
  GIR_UNROLLED (y, SPAN) {
    GIR_UNROLLED (x, 2) {
      const gir_lanes *pairs = (const gir_lanes *)(in + y * in_pitch + 2 * x);
      line[2 * x] = GIR_SHUFFLE(pairs[0], pairs[1], 0, 2, 4, 6, 8, 10, 12, 14);
      line[2 * x + 1] = GIR_SHUFFLE(pairs[0], pairs[1], 1, 3, 5, 7, 9, 11, 13, 15);
    }
    transform_line(&turned[0][y], SPAN, line);
  }
  GIR_UNROLLED (x, SPAN) {
    transform_line(line, 1, turned[x]);
    GIR_UNROLLED (y, SPAN)
      *(gir_lanes *)(out + (y * SPAN + x) * out_pitch) = line[y];
  }
}

/* A row's last vector spills into the next row, which is written after it. */
GIR_CLONED static bool transform_inputs(const void *state, gir_scratch *scratch, int64_t channel,
                                        int64_t end) {
  const band *b = state;
  const gir_window *window = b->conv->window;
  const int64_t pitch = 2 * (b->across + GIR_LANES), lines = 2 * b->rows + 2,
                width = window->sizes[1];
  const int64_t top = 2 * b->first_row - window->axes[0].pad_before;
  float *padded = GIR_SCRATCH(scratch, float, lines *pitch);
  if (!padded)
    return false;
  memset(padded, 0, (size_t)(lines * pitch) * sizeof *padded);
  for (; channel < end; channel++) {
    const float *plane = (const float *)b->conv->planes->data +
                         (b->sample * b->inputs.rows + channel) * window->size;
    for (int64_t y = gir_max_i64(top, 0); y < gir_min_i64(top + lines, window->sizes[0]); y++)
      memcpy(padded + (y - top) * pitch + window->axes[1].pad_before, plane + y * width,
             (size_t)width * sizeof *plane);
    float *out = b->inputs.data + channel * b->inputs.pitch;
    for (int64_t row = 0; row < b->rows; row++)
      for (int64_t x = 0; x < b->across; x += GIR_LANES)
        transform_input(out + row * b->across + x, point_pitch(&b->inputs),
                        padded + 2 * (row * pitch + x), pitch);
  }
  return true;
}

static gir_tensor matrix_of_point(const transformed *t, int64_t point, int64_t columns) {
  gir_tensor all = gir_matrix(t->data + point * point_pitch(t), GIR_F32, t->rows, t->pitch);
  return gir_tensor_narrow(&all, 1, 0, columns);
}

static bool multiply_points(const void *state, gir_scratch *scratch, int64_t point, int64_t end) {
  const band *b = state;
  for (int64_t tiles = b->rows * b->across; point < end; point++) {
    gir_product p = {matrix_of_point(&b->outputs, point, tiles),
                     matrix_of_point(&b->weights, point, b->inputs.rows),
                     matrix_of_point(&b->inputs, point, tiles)};
    if (!gir_cpu_multiply(scratch, &p))
      return false;
  }
  return true;
}

GIR_INLINE void restore_line(gir_lanes *out, int64_t out_step, const gir_lanes *in) {
  out[0] = in[0] + in[1] + in[2];
  out[out_step] = in[1] - in[2] - in[3];
}

GIR_INLINE void restore_output(float *out, int64_t out_pitch, const float *in, int64_t in_pitch,
                               float bias) {
  gir_lanes rows[2][SPAN], line[SPAN];
  GIR_UNROLLED (x, SPAN) {
    GIR_UNROLLED (y, SPAN)
      line[y] = *(const gir_lanes *)(in + (y * SPAN + x) * in_pitch);
    restore_line(&rows[0][x], SPAN, line);
  }
  GIR_UNROLLED (y, 2) {
    gir_lanes *to = (gir_lanes *)(out + y * out_pitch);
    restore_line(line, 1, rows[y]);
    to[0] = GIR_SHUFFLE(line[0], line[1], 0, 8, 1, 9, 2, 10, 3, 11) + bias;
    to[1] = GIR_SHUFFLE(line[0], line[1], 4, 12, 5, 13, 6, 14, 7, 15) + bias;
  }
}

GIR_CLONED static bool restore_outputs(const void *state, gir_scratch *scratch, int64_t filter,
                                       int64_t end) {
  const band *b = state;
  const gir_window *window = b->conv->window;
  const int64_t pitch = 2 * (b->across + GIR_LANES), top = 2 * b->first_row,
                width = window->counts[1];
  float *padded = GIR_SCRATCH(scratch, float, 2 * b->rows * pitch);
  if (!padded)
    return false;
  for (; filter < end; filter++) {
    const float *in = b->outputs.data + filter * b->outputs.pitch;
    for (int64_t row = 0; row < b->rows; row++)
      for (int64_t x = 0; x < b->across; x += GIR_LANES)
        restore_output(padded + 2 * (row * pitch + x), pitch, in + row * b->across + x,
                       point_pitch(&b->outputs), b->conv->bias ? b->conv->bias[filter] : 0);
    float *plane = (float *)b->conv->features->data +
                   (b->sample * b->outputs.rows + filter) * window->positions;
    for (int64_t y = top; y < gir_min_i64(top + 2 * b->rows, window->counts[0]); y++)
      memcpy(plane + y * width, padded + (y - top) * pitch, (size_t)width * sizeof *plane);
  }
  return true;
}

bool gir_winograd_suits(const gir_conv2d *conv) {
  const gir_window *window = conv->window;
  const int64_t *weights = conv->weights->dims;
  if (weights[1] != conv->planes->dims[1])
    return false;
  for (const gir_window_axis *axis = window->axes; axis < window->axes + 2; axis++)
    if (axis->kernel != TAPS || axis->stride != 1 || axis->dilation != 1)
      return false;
  return gir_min_i64(weights[0], weights[1]) >= FEWEST_CHANNELS &&
         gir_min_i64(window->counts[0], window->counts[1]) > 2 &&
         gir_ceil_div(window->counts[0], 2) * gir_ceil_div(window->counts[1], 2) >= FEWEST_TILES;
}

static gir_status take_points(transformed *t, const gir_job *job) {
  t->data = gir_scratch_take(job->scratch, point_pitch(t), POINTS * sizeof(float));
  return t->data ? GIR_OK : gir_job_out_of_memory(job);
}

static gir_status prepare_weights(band *b, const gir_job *job) {
  const gir_kept *kept =
      gir_job_keep(job, 1, point_pitch(&b->weights) * POINTS * (int64_t)sizeof(float));
  if (kept)
    b->weights.data = (float *)kept->memory;
  else
    GIR_TRY(take_points(&b->weights, job));
  if (kept && kept->is_filled)
    return GIR_OK;
  return gir_job_share(job, transform_weights, b, b->weights.rows, 8 * (double)b->weights.pitch);
}

static gir_status convolve_band(const band *b, const gir_job *job) {
  const int64_t tiles = b->rows * b->across, channels = b->inputs.rows, filters = b->outputs.rows;
  GIR_TRY(gir_job_share(job, transform_inputs, b, channels, 3 * (double)tiles));
  GIR_TRY(gir_job_share(job, multiply_points, b, POINTS,
                        gir_product_nanoseconds(filters, tiles, channels)));
  return gir_job_share(job, restore_outputs, b, filters, 3 * (double)tiles);
}

gir_status gir_winograd_convolve(const gir_conv2d *conv, const gir_job *job) {
  const int64_t filters = conv->weights->dims[0], channels = conv->weights->dims[1];
  const int64_t down = gir_ceil_div(conv->window->counts[0], 2);
  band b = {conv, {NULL, filters, channels}, .across = gir_ceil_div(conv->window->counts[1], 2)};
  const int64_t rows =
      gir_ceil_div(down, gir_ceil_div(down, gir_max_i64(BAND_TILES / b.across, 1)));
  b.inputs = (transformed){NULL, channels, rows * b.across + GIR_LANES};
  b.outputs = (transformed){NULL, filters, b.inputs.pitch};
  GIR_TRY(take_points(&b.inputs, job));
  GIR_TRY(take_points(&b.outputs, job));
  GIR_TRY(prepare_weights(&b, job));
  for (; b.sample < conv->planes->dims[0]; b.sample++) {
    for (b.first_row = 0; b.first_row < down; b.first_row += rows) {
      b.rows = gir_min_i64(rows, down - b.first_row);
      GIR_TRY(convolve_band(&b, job));
    }
  }
  return GIR_OK;
}
