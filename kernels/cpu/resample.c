/* pad and resize, which map each axis of the result to the operand's on its own. */
#include "kernels/cpu/kernel.h"
#include "kernels/cpu/simd.h"

enum { NOWHERE = -1 };

/* Each element is the operand's at sources[axis][index] on every axis, or `filler` if any of those
 * is NOWHERE. */
typedef struct remapping {
  gir_tensor x, result, rows;
  int64_t *sources[GIR_MAX_RANK];
  int64_t filler; /* In the result's dtype. */
} remapping;

#define PICK(name, T)                                                                              \
  static void name(void *out, const void *row, const remapping *m) {                               \
    size_t last = m->x.rank - 1;                                                                   \
    const int64_t *sources = m->sources[last], step = m->x.steps[last];                            \
    T filler;                                                                                      \
    memcpy(&filler, &m->filler, sizeof filler);                                                    \
    for (int64_t i = 0, count = m->result.dims[last]; i < count; i++)                              \
      ((T *)out)[i] = row && sources[i] != NOWHERE ? ((const T *)row)[sources[i] * step] : filler; \
  }
PICK(pick_1, uint8_t)
PICK(pick_2, uint16_t)
PICK(pick_4, uint32_t)
PICK(pick_8, uint64_t)

/* NULL if the row comes from nowhere. */
static const char *source_row(const remapping *m, int64_t row) {
  int64_t offset = 0;
  for (size_t axis = m->x.rank - 1; axis-- > 0; row /= m->result.dims[axis]) {
    int64_t source = m->sources[axis][row % m->result.dims[axis]];
    if (source == NOWHERE)
      return NULL;
    offset += source * m->x.steps[axis];
  }
  return m->x.data + offset * gir_dtype_size(m->x.dtype);
}

static bool remap_rows(const void *state, gir_scratch *scratch, int64_t first, int64_t end) {
  const remapping *m = state;
  int64_t length = m->result.dims[m->x.rank - 1], size = gir_dtype_size(m->x.dtype);
  void *buffer = gir_scratch_take(scratch, length, (size_t)size);
  if (!buffer)
    return false;
  for (int64_t row = first; row < end; row++) {
    void *out = gir_cpu_target(buffer, m->x.dtype, &m->rows, row * length, length);
    (size == 1   ? pick_1
     : size == 2 ? pick_2
     : size == 4 ? pick_4
                 : pick_8)(out, source_row(m, row), m);
    gir_cpu_write(&m->rows, row * length, length, out, m->x.dtype);
  }
  return true;
}

static gir_status remap(const gir_job *job, int64_t filler,
                        void (*map_axis)(int64_t *sources, const gir_job *job, size_t axis)) {
  remapping m = {job->operands[0], job->results[0], gir_tensor_coalesce(job->results),
                 .filler = filler};
  if (m.x.rank == 0)
    return gir_cpu_identity(job);
  for (size_t axis = 0; axis < m.x.rank; axis++) {
    m.sources[axis] = GIR_SCRATCH(job->scratch, int64_t, m.result.dims[axis]);
    if (!m.sources[axis])
      return gir_job_out_of_memory(job);
    map_axis(m.sources[axis], job, axis);
  }
  return gir_job_share(job, remap_rows, &m, gir_tensor_extent(&m.result, 0, m.x.rank - 1),
                       20 + (double)m.result.dims[m.x.rank - 1]);
}

static int64_t wrapped(int64_t index, int64_t period) {
  return index - gir_floor_div(index, period) * period;
}

/* Negative pads crop first, and the modes repeat what is left. */
static void map_padded_axis(int64_t *sources, const gir_job *job, size_t axis) {
  gir_dims pads = gir_op_dims(job->op, "pads");
  int64_t before = pads.items[axis], after = pads.items[job->results->rank + axis];
  int64_t start = gir_max_i64(-before, 0);
  int64_t kept = job->operands->dims[axis] - start + gir_min_i64(after, 0);
  bool reflects = gir_op_word_is(job->op, "mode", "reflect");
  bool wraps = gir_op_word_is(job->op, "mode", "wrap");
  bool fills = gir_op_word_is(job->op, "mode", "constant");
  for (int64_t i = 0; i < job->results->dims[axis]; i++) {
    int64_t at = i - gir_max_i64(before, 0);
    if (wraps)
      at = wrapped(at, kept);
    else if (reflects && kept > 1)
      at = kept - 1 - llabs(wrapped(at, 2 * (kept - 1)) - (kept - 1));
    else if (!fills)
      at = gir_max_i64(0, gir_min_i64(at, kept - 1));
    sources[i] = at >= 0 && at < kept ? start + at : NOWHERE;
  }
}

gir_status gir_cpu_pad(const gir_job *job) {
  const gir_tensor *value = gir_job_operand(job, 1);
  int64_t filler = 0;
  if (value)
    memcpy(&filler, value->data, (size_t)gir_dtype_size(value->dtype));
  return remap(job, filler, map_padded_axis);
}

/* One axis of a resize, from `size` elements to `count`, whichever way the op computes. */
typedef struct scaling {
  const gir_op *op;
  int64_t size, count;
  double scale, length; /* `length` is `count` before it was rounded. */
  double roi_start, roi_end;
} scaling;

static scaling scaling_of(const gir_op *op, const gir_tensor *from, const gir_tensor *to,
                          size_t axis) {
  const gir_attr *scales = gir_op_attr(op, "scales"), *roi = gir_op_attr(op, "roi");
  scaling s = {op, from->dims[axis], to->dims[axis], .length = (double)to->dims[axis],
               .roi_end = 1};
  s.scale = s.length / (double)s.size;
  if (scales) {
    s.scale = scales->reals[axis];
    s.length = s.scale * (double)s.size;
  }
  if (roi) {
    s.roi_start = roi->reals[axis];
    s.roi_end = roi->reals[from->rank + axis];
  }
  return s;
}

/* Where an element of the result lies among the operand's. NaN if it is outside a cropped region.
 */
static double coordinate(const scaling *s, int64_t index) {
  const char *mode = gir_op_word(s->op, "coordinates");
  double i = (double)index, last = (double)(s->size - 1), centred = (i + 0.5) / s->scale - 0.5;
  if (strcmp(mode, "asymmetric") == 0)
    return i / s->scale;
  if (strcmp(mode, "align_corners") == 0)
    return s->length > 1 ? i * last / (s->length - 1) : 0;
  if (strcmp(mode, "pytorch_half_pixel") == 0)
    return s->count > 1 ? centred : 0;
  if (strcmp(mode, "half_pixel_symmetric") == 0)
    return centred + (double)s->size / 2 * (1 - (double)s->count / s->length);
  if (strcmp(mode, "tf_crop_and_resize") != 0)
    return centred;
  double span = (s->roi_end - s->roi_start) * last;
  double at = s->roi_start * last + (s->length > 1 ? i * span / (s->length - 1) : span / 2);
  return at >= 0 && at <= last ? at : (double)NAN;
}

static int64_t clamped(const scaling *s, double at) {
  return (int64_t)fmax(0, fmin(at, (double)(s->size - 1)));
}

static int64_t nearest(const scaling *s, double at) {
  const char *rounding = gir_op_word(s->op, "rounding");
  return clamped(s, strcmp(rounding, "floor") == 0               ? floor(at)
                    : strcmp(rounding, "ceil") == 0              ? ceil(at)
                    : strcmp(rounding, "round_prefer_ceil") == 0 ? floor(at + 0.5)
                                                                 : ceil(at - 0.5));
}

static void map_nearest_axis(int64_t *sources, const gir_job *job, size_t axis) {
  scaling s = scaling_of(job->op, job->operands, job->results, axis);
  for (int64_t i = 0; i < s.count; i++) {
    double at = coordinate(&s, i);
    sources[i] = isnan(at) ? NOWHERE : nearest(&s, at);
  }
}

/* Element `index` of the result takes `weight` times the operand's element `source`. */
typedef struct term {
  int64_t index, source;
  double weight;
} term;

typedef GIR_VEC(term) terms;

static double cubic(double distance, double a) {
  if (distance <= 1)
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

/* False if memory is short. */
static bool add_terms(terms *list, const scaling *s, int64_t index, double at) {
  if (gir_op_word_is(s->op, "mode", "nearest"))
    return GIR_VEC_PUSH(list, (term){index, nearest(s, at), 1});
  bool is_cubic = gir_op_word_is(s->op, "mode", "cubic");
  bool excludes = gir_op_bool(s->op, "exclude_outside");
  /* Against aliasing, the filter is as much wider as the result is smaller. */
  double width = gir_op_bool(s->op, "antialias") ? fmin(fmax(1 / s->scale, 1), (double)s->size) : 1;
  double reach = (is_cubic ? 2 : 1) * width, a = gir_op_float(s->op, "cubic_a"), total = 0;
  at = fmax(-reach, fmin(at, (double)s->size + reach));
  size_t first = list->count;
  for (int64_t source = (int64_t)ceil(at - reach); (double)source < at + reach; source++) {
    double distance = fabs((double)source - at) / width;
    double weight = is_cubic ? cubic(distance, a) : 1 - distance;
    if (weight == 0 || (excludes && (source < 0 || source >= s->size)))
      continue;
    total += weight;
    if (!GIR_VEC_PUSH(list, (term){index, clamped(s, (double)source), weight}))
      return false;
  }
  for (size_t i = first; i < list->count; i++)
    list->items[i].weight /= total;
  return true;
}

/* Applies the terms to one axis of a row-major f64 tensor. */
typedef struct blending {
  terms list;
  const double *from;
  double *to;
  int64_t from_size, to_size, inner;
} blending;

GIR_CLONED static bool blend(const void *state, gir_scratch *scratch, int64_t first, int64_t end) {
  const blending *b = state;
  int64_t inner = b->inner;
  (void)scratch;
  for (int64_t outer = first; outer < end; outer++) {
    const double *from = b->from + outer * b->from_size * inner;
    double *to = b->to + outer * b->to_size * inner;
    memset(to, 0, (size_t)(b->to_size * inner) * sizeof *to);
    for (size_t k = 0; k < b->list.count; k++) {
      term t = b->list.items[k];
      if (inner == 1)
        to[t.index] += t.weight * from[t.source];
      else
        GIR_SIMD for (int64_t i = 0; i < inner; i++) to[t.index * inner + i] +=
            t.weight * from[t.source * inner + i];
    }
  }
  return true;
}

static bool is_identity(const terms *list, const scaling *s) {
  bool same = s->size == s->count && list->count == (size_t)s->count;
  for (size_t i = 0; same && i < list->count; i++)
    same = list->items[i].index == (int64_t)i && list->items[i].source == (int64_t)i;
  return same;
}

/* Replaces *x with a temporary. A gradient applies the same terms the other way. */
static gir_status blend_axis(gir_tensor *x, blending *b, const gir_job *job, size_t axis,
                             bool is_gradient) {
  scaling s = is_gradient ? scaling_of(job->op, job->results, job->operands, axis)
                          : scaling_of(job->op, job->operands, job->results, axis);
  b->list.count = 0;
  for (int64_t i = 0; i < s.count; i++) {
    double at = coordinate(&s, i);
    if (!isnan(at) && !add_terms(&b->list, &s, i, at))
      return gir_job_out_of_memory(job);
  }
  if (is_identity(&b->list, &s))
    return GIR_OK;
  for (size_t i = 0; is_gradient && i < b->list.count; i++) {
    term t = b->list.items[i];
    b->list.items[i] = (term){t.source, t.index, t.weight};
  }

  gir_tensor from = *x, shape = *x;
  shape.dims[axis] = job->results->dims[axis];
  GIR_TRY(gir_job_temporary(x, job, GIR_F64, gir_tensor_dims(&shape)));
  *b = (blending){b->list,           (const double *)from.data,
                  (double *)x->data, from.dims[axis],
                  x->dims[axis],     gir_tensor_extent(x, axis + 1, x->rank)};
  return gir_job_share(job, blend, b, gir_tensor_extent(x, 0, axis),
                       (double)b->list.count * (double)b->inner);
}

/* A cubic overshoots, and must not wrap. */
static double nearest_integer(double value, gir_dtype dtype) {
  int64_t held = gir_cpu_saturate(rint(value), dtype);
  return dtype == GIR_U64 ? (double)(uint64_t)held : (double)held;
}

static gir_status interpolate(const gir_job *job, bool is_gradient) {
  gir_tensor x;
  blending b = {0};
  gir_status status = gir_job_stage(&x, job, job->operands, GIR_F64);
  for (size_t axis = job->results->rank; status == GIR_OK && axis-- > 0;)
    status = blend_axis(&x, &b, job, axis, is_gradient);
  GIR_VEC_FREE(&b.list);
  GIR_TRY(status);
  for (int64_t i = 0; !gir_dtype_is_float(job->results->dtype) && i < gir_tensor_elements(&x); i++)
    ((double *)x.data)[i] = nearest_integer(((double *)x.data)[i], job->results->dtype);
  gir_cpu_copy(job->pool, job->results, &x);
  return GIR_OK;
}

gir_status gir_cpu_resize(const gir_job *job) {
  double outside = gir_op_float(job->op, "outside");
  if (gir_op_word_is(job->op, "mode", "nearest")) {
    int64_t filler = 0;
    gir_store_float(job->results->dtype, &filler, 0, outside);
    return remap(job, filler, map_nearest_axis);
  }
  GIR_TRY(interpolate(job, false));
  for (size_t axis = 0; axis < job->results->rank; axis++) {
    scaling s = scaling_of(job->op, job->operands, job->results, axis);
    for (int64_t i = 0; i < s.count; i++) {
      if (isnan(coordinate(&s, i))) {
        gir_tensor slab = gir_tensor_narrow(job->results, axis, i, 1);
        gir_cpu_fill(job->pool, &slab, outside);
      }
    }
  }
  return GIR_OK;
}

gir_status gir_cpu_resize_grad(const gir_job *job) { return interpolate(job, true); }
