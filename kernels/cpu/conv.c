/* Convolutions as matrix products. Unfolding lays out what each position's window sees as a column,
 * with a row for each channel and tap; folding adds such columns back into the planes. */
#include "kernels/cpu/conv2d.h"
#include "kernels/cpu/quantization.h"
#include "kernels/cpu/simd.h"

enum {
  /* Columns are unfolded a tile at a time, so that they are still in the cache when multiplied. */
  TILE_ELEMENTS = 64 << 10,
  /* The weights are read for each tile, which a narrower one would not repay. */
  NARROWEST_TILE = 4 * GIR_GEMM_COLUMNS,
  TILE_STEP = GIR_GEMM_COLUMNS,
  /* A thread takes at least this many. */
  FEWEST_FILTERS = 16,
  /* With more for each thread, uneven shares cost less than unfolding each tile twice. */
  FEW_TILES = 3
};

/* Row-major tensors of one lane. Filters slide over `planes` and give `features`, whichever way the
 * op computes. */
typedef struct convolution {
  gir_tensor planes, features, weights;
  const gir_tensor *bias;
  gir_window window;
  gir_dtype lane;
  int64_t groups, channels, filters; /* The last two are per group. */
  /* Only for the forward direction. */
  gir_multiplier *multiply;
  int64_t filter_parts;
} convolution;

/* One tap's row for each of several channels. */
typedef struct tap_rows {
  void *planes, *columns;
  int64_t channels, plane_size, row_step, width, step;
  const gir_stretch *stretches, *end;
} tap_rows;

/* Where padding keeps the size, stretches lie just as far apart in the plane as in the row, so one
 * copy serves for them all and only the gaps need clearing. Otherwise this is empty. */
static gir_stretch whole_stretch(const tap_rows *t) {
  if (t->step != 1 || t->stretches == t->end)
    return (gir_stretch){0};
  gir_stretch whole = *t->stretches;
  for (const gir_stretch *s = t->stretches; s < t->end; s++) {
    if (s->element - s->position != whole.element - whole.position)
      return (gir_stretch){0};
    whole.count = s->position + s->count - whole.position;
  }
  return whole;
}

#define UNFOLD_TAP(name, T)                                                                        \
  GIR_INLINE void name##_copy(T *row, const T *plane, gir_stretch s, int64_t step) {               \
    if (step == 1)                                                                                 \
      memcpy(row + s.position, plane + s.element, (size_t)s.count * sizeof(T));                    \
    else if (step == 2)                                                                            \
      GIR_SIMD for (int64_t i = 0; i < s.count; i++) row[s.position + i] =                         \
          plane[s.element + 2 * i];                                                                \
    else                                                                                           \
      GIR_SIMD for (int64_t i = 0; i < s.count; i++) row[s.position + i] =                         \
          plane[s.element + step * i];                                                             \
  }                                                                                                \
  GIR_INLINE void name##_clear(T *row, int64_t from, int64_t to) {                                 \
    if (to - from == 1)                                                                            \
      row[from] = 0;                                                                               \
    else if (to > from)                                                                            \
      memset(row + from, 0, (size_t)(to - from) * sizeof(T));                                      \
  }                                                                                                \
  GIR_CLONED static void name(const tap_rows *t) {                                                 \
    gir_stretch whole = whole_stretch(t);                                                          \
    for (int64_t channel = 0; channel < t->channels; channel++) {                                  \
      T *row = (T *)t->columns + channel * t->row_step;                                            \
      const T *plane = (const T *)t->planes + channel * t->plane_size;                             \
      int64_t done = 0;                                                                            \
      if (whole.count)                                                                             \
        name##_copy(row, plane, whole, 1);                                                         \
      for (const gir_stretch *s = t->stretches; s < t->end; done = s->position + s->count, s++) {  \
        name##_clear(row, done, s->position);                                                      \
        if (!whole.count)                                                                          \
          name##_copy(row, plane, *s, t->step);                                                    \
      }                                                                                            \
      name##_clear(row, done, t->width);                                                           \
    }                                                                                              \
  }
UNFOLD_TAP(unfold_tap_f32, float)
UNFOLD_TAP(unfold_tap_f64, double)

#define FOLD_TAP(name, T)                                                                          \
  GIR_CLONED static void name(const tap_rows *t) {                                                 \
    for (int64_t channel = 0; channel < t->channels; channel++) {                                  \
      for (const gir_stretch *s = t->stretches; s < t->end; s++) {                                 \
        const T *in = (const T *)t->columns + channel * t->row_step + s->position;                 \
        T *out = (T *)t->planes + channel * t->plane_size + s->element;                            \
        const int64_t count = s->count, step = t->step;                                            \
        GIR_SIMD for (int64_t i = 0; i < count; i++) out[step * i] += in[i];                       \
      }                                                                                            \
    }                                                                                              \
  }
FOLD_TAP(fold_tap_f32, float)
FOLD_TAP(fold_tap_f64, double)

/* `planes` is channels by elements, and `columns` has the positions from `first`. */
static void for_each_tap(void (*move)(const tap_rows *), const convolution *c,
                         const gir_tensor *planes, const gir_tensor *columns, int64_t first) {
  const gir_window *window = &c->window;
  const int64_t *firsts = window->firsts + first / window->tile * window->taps;
  int64_t width = columns->dims[1], row_bytes = width * gir_dtype_size(c->lane);
  tap_rows t = {.planes = planes->data,
                .channels = planes->dims[0],
                .plane_size = window->size,
                .row_step = window->taps * width,
                .width = width,
                .step = window->step};
  for (int64_t tap = 0; tap < window->taps && t.channels > 0; tap++) {
    t.columns = columns->data + tap * row_bytes;
    t.stretches = window->stretches + firsts[tap];
    t.end = window->stretches + firsts[tap + 1];
    move(&t);
  }
}

static bool take_columns(gir_tensor *out, const convolution *c, gir_scratch *scratch,
                         int64_t channels, int64_t width) {
  size_t row_bytes = (size_t)(width * gir_dtype_size(c->lane));
  void *data = gir_scratch_take(scratch, channels * c->window.taps, row_bytes);
  if (data)
    *out = gir_matrix(data, c->lane, channels * c->window.taps, width);
  return data != NULL;
}

static bool unfold(gir_tensor *columns, const convolution *c, gir_scratch *scratch,
                   const gir_tensor *planes, int64_t first, int64_t width) {
  if (gir_window_is_pointwise(&c->window)) {
    *columns = gir_tensor_narrow(planes, 1, first, width);
    return true;
  }
  if (!take_columns(columns, c, scratch, planes->dims[0], width))
    return false;
  for_each_tap(c->lane == GIR_F32 ? unfold_tap_f32 : unfold_tap_f64, c, planes, columns, first);
  return true;
}

/* The matrix of that shape and number among those that a row-major tensor is made of. */
static gir_tensor matrix_at(const gir_tensor *tensor, int64_t number, int64_t rows,
                            int64_t columns) {
  return gir_matrix(tensor->data + number * rows * columns * gir_dtype_size(tensor->dtype),
                    tensor->dtype, rows, columns);
}

/* A part is one group of one sample. */
static gir_tensor planes_of(const convolution *c, int64_t part) {
  return matrix_at(&c->planes, part, c->channels, c->window.size);
}
static gir_tensor features_of(const convolution *c, int64_t part) {
  return matrix_at(&c->features, part, c->filters, c->window.positions);
}
static gir_tensor weights_of(const convolution *c, int64_t part) {
  return matrix_at(&c->weights, part % c->groups, c->filters, c->channels * c->window.taps);
}

/* The bias of each of a matrix's rows, which are the channels from `first`. */
static gir_tensor bias_like(const convolution *c, const gir_tensor *matrix, int64_t first) {
  gir_tensor column = gir_tensor_narrow(c->bias, 0, first, matrix->dims[0]);
  return gir_transposed(gir_tensor_broadcast(&column, GIR_DIMS(matrix->dims[1], matrix->dims[0])));
}

static bool convolve_tiles(const void *state, gir_scratch *scratch, int64_t item, int64_t end) {
  const convolution *c = state;
  int64_t band = gir_ceil_div(c->filters, c->filter_parts);
  for (size_t used = scratch->used; item < end; item++, scratch->used = used) {
    int64_t filter = item % c->filter_parts * band,
            filters = gir_min_i64(band, c->filters - filter);
    int64_t first = item / c->filter_parts % c->window.tiles * c->window.tile;
    int64_t width = gir_min_i64(c->window.tile, c->window.positions - first);
    int64_t part = item / c->filter_parts / c->window.tiles;
    if (filters <= 0)
      continue;
    gir_tensor planes = planes_of(c, part);
    gir_product p = {features_of(c, part), weights_of(c, part)};
    p.a = gir_tensor_narrow(&p.a, 0, filter, filters);
    p.c = gir_tensor_narrow(&p.c, 0, filter, filters);
    p.c = gir_tensor_narrow(&p.c, 1, first, width);
    if (c->bias)
      p.addend = bias_like(c, &p.c, part % c->groups * c->filters + filter);
    if (!unfold(&p.b, c, scratch, &planes, first, width) || !c->multiply(scratch, &p))
      return false;
  }
  return true;
}

/* Windows overlap, so threads take different channels rather than different positions. */
static bool spread_channels(const void *state, gir_scratch *scratch, int64_t item, int64_t end) {
  const convolution *c = state;
  for (int64_t channels, taps = c->window.taps; item < end; item += channels) {
    int64_t part = item / c->channels, channel = item % c->channels;
    channels = gir_min_i64(end - item, c->channels - channel);
    gir_tensor planes = planes_of(c, part), features = features_of(c, part);
    gir_tensor weights = weights_of(c, part);
    planes = gir_tensor_narrow(&planes, 0, channel, channels);
    if (c->bias) {
      gir_tensor bias = bias_like(c, &planes, part % c->groups * c->channels + channel);
      gir_cpu_copy(NULL, &planes, &bias);
    } else {
      gir_cpu_fill(NULL, &planes, 0);
    }

    gir_product p = {
        .a = gir_transposed(gir_tensor_narrow(&weights, 1, channel * taps, channels * taps))};
    size_t used = scratch->used;
    for (int64_t first = 0; first < c->window.positions;
         first += c->window.tile, scratch->used = used) {
      p.b = gir_tensor_narrow(&features, 1, first,
                              gir_min_i64(c->window.tile, c->window.positions - first));
      if (!take_columns(&p.c, c, scratch, channels, p.b.dims[1]) || !gir_cpu_multiply(scratch, &p))
        return false;
      for_each_tap(c->lane == GIR_F32 ? fold_tap_f32 : fold_tap_f64, c, &planes, &p.c, first);
    }
  }
  return true;
}

/* A thread takes channels of a group, and sums over every sample and position. */
static bool correlate_channels(const void *state, gir_scratch *scratch, int64_t item, int64_t end) {
  const convolution *c = state;
  for (int64_t channels, taps = c->window.taps; item < end; item += channels) {
    int64_t group = item / c->channels, channel = item % c->channels;
    channels = gir_min_i64(end - item, c->channels - channel);
    gir_product p = {weights_of(c, group)};
    p.addend = p.c = gir_tensor_narrow(&p.c, 1, channel * taps, channels * taps);
    gir_cpu_fill(NULL, &p.c, 0);
    size_t used = scratch->used;
    for (int64_t part = group; part < c->planes.dims[0] * c->groups; part += c->groups) {
      gir_tensor planes = planes_of(c, part), features = features_of(c, part), columns;
      planes = gir_tensor_narrow(&planes, 0, channel, channels);
      for (int64_t first = 0; first < c->window.positions;
           first += c->window.tile, scratch->used = used) {
        p.a = gir_tensor_narrow(&features, 1, first,
                                gir_min_i64(c->window.tile, c->window.positions - first));
        if (!unfold(&columns, c, scratch, &planes, first, p.a.dims[1]))
          return false;
        p.b = gir_transposed(columns);
        if (!gir_cpu_multiply(scratch, &p))
          return false;
      }
    }
  }
  return true;
}

/* Cuts the positions into equal tiles, and if it can into a multiple of `parts` of them. */
static gir_status cut_into_tiles(convolution *c, const gir_job *job, int64_t parts) {
  int64_t positions = gir_max_i64(c->window.positions, 1);
  int64_t depth = gir_max_i64(c->channels * c->window.taps, 1);
  int64_t widest = gir_max_i64(NARROWEST_TILE, TILE_ELEMENTS / depth);
  int64_t tiles = gir_ceil_div(gir_ceil_div(positions, widest), parts) * parts;
  return gir_window_list(&c->window, job,
                         gir_ceil_div(gir_ceil_div(positions, tiles), TILE_STEP) * TILE_STEP);
}

/* For when the three tensors are in place. */
static void describe(convolution *c, const gir_job *job) {
  c->window = gir_window_of(job->op, &c->planes, &c->features, c->weights.dims + 2);
  c->lane = c->planes.dtype;
  c->groups = gir_op_dim(job->op, "groups");
  c->channels = c->planes.dims[1] / c->groups;
  c->filters = c->features.dims[1] / c->groups;
}

static gir_status convolve(convolution *c, const gir_job *job) {
  /* Each thread copies whichever side it does not share out, so the larger side is shared. */
  int64_t parts = c->planes.dims[0] * c->groups;
  int64_t cuts = gir_ceil_div(gir_pool_size(job->pool), parts);
  GIR_TRY(cut_into_tiles(c, job, c->window.positions > c->filters ? cuts : 1));
  c->filter_parts = 1;
  if (c->window.tiles % cuts != 0 && c->window.tiles < FEW_TILES * cuts)
    c->filter_parts = gir_min_i64(cuts, gir_ceil_div(c->filters, FEWEST_FILTERS));
  double time = gir_product_nanoseconds(c->filters / c->filter_parts, c->window.tile,
                                        c->channels * c->window.taps);
  return gir_job_share(job, convolve_tiles, c, parts * c->window.tiles * c->filter_parts, time);
}

static bool is_of_images(const convolution *c) {
  for (size_t i = 0; i < c->window.rank; i++)
    if (c->window.axes[i].pad_before < 0 || c->window.axes[i].pad_after < 0)
      return false;
  return c->window.rank == 2 && c->lane == GIR_F32 && c->window.size > 0;
}

static gir_status convolve_images(convolution *c, const gir_job *job) {
  gir_tensor bias = {0};
  if (c->bias)
    GIR_TRY(gir_job_stage(&bias, job, c->bias, GIR_F32));
  gir_conv2d conv = {&c->planes, &c->weights, &c->features, (const float *)bias.data, &c->window};
  if (gir_winograd_suits(&conv))
    return gir_winograd_convolve(&conv, job);
  return gir_depthwise_suits(&conv) ? gir_depthwise_convolve(&conv, job) : convolve(c, job);
}

gir_status gir_cpu_conv(const gir_job *job) {
  gir_dtype lane = gir_cpu_lane(job->results->dtype);
  convolution c = {.bias = gir_job_operand(job, 2), .multiply = gir_cpu_multiply};
  GIR_TRY(gir_job_stage(&c.planes, job, &job->operands[0], lane));
  GIR_TRY(gir_job_stage(&c.weights, job, &job->operands[1], lane));
  GIR_TRY(gir_job_stand_in(&c.features, job, job->results, lane));
  describe(&c, job);
  GIR_TRY(is_of_images(&c) ? convolve_images(&c, job) : convolve(&c, job));
  gir_job_deliver(job, job->results, &c.features);
  return GIR_OK;
}

gir_status gir_cpu_integer_conv(const gir_job *job) {
  gir_product p;
  GIR_TRY(gir_cpu_start_integer_product(&p, job));
  convolution c = {
      .planes = p.a, .features = p.c, .weights = p.b, .multiply = gir_cpu_multiply_bytes};
  describe(&c, job);
  GIR_TRY(convolve(&c, job));
  gir_cpu_finish_integer_product(job, &c.features);
  return GIR_OK;
}

gir_status gir_cpu_conv_transpose(const gir_job *job) {
  gir_dtype lane = gir_cpu_lane(job->results->dtype);
  convolution c = {.bias = gir_job_operand(job, 2)};
  GIR_TRY(gir_job_stage(&c.features, job, &job->operands[0], lane));
  GIR_TRY(gir_job_stage(&c.weights, job, &job->operands[1], lane));
  GIR_TRY(gir_job_stand_in(&c.planes, job, job->results, lane));
  describe(&c, job);
  GIR_TRY(cut_into_tiles(&c, job, 1));
  GIR_TRY(gir_job_share(job, spread_channels, &c, gir_tensor_extent(&c.planes, 0, 2),
                        gir_product_nanoseconds(c.window.taps, c.window.positions, c.filters)));
  gir_job_deliver(job, job->results, &c.planes);
  return GIR_OK;
}

gir_status gir_cpu_conv_weight_grad(const gir_job *job) {
  gir_dtype lane = gir_cpu_lane(job->results->dtype);
  convolution c = {0};
  GIR_TRY(gir_job_stage(&c.features, job, &job->operands[0], lane));
  GIR_TRY(gir_job_stage(&c.planes, job, &job->operands[1], lane));
  GIR_TRY(gir_job_stand_in(&c.weights, job, job->results, lane));
  describe(&c, job);
  GIR_TRY(cut_into_tiles(&c, job, 1));
  double time = gir_product_nanoseconds(c.filters, c.window.taps, c.window.positions);
  GIR_TRY(gir_job_share(job, correlate_channels, &c, c.planes.dims[1],
                        time * (double)c.planes.dims[0]));
  gir_job_deliver(job, job->results, &c.weights);
  return GIR_OK;
}
