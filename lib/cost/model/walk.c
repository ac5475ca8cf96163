#include "cost/model/walk.h"

#include "cost/model/product_shapes.h"

#include <math.h>

enum { ARG_INSTRUCTIONS = 32 }; /* To compare a value and its position. */
enum { BLOCK_ELEMENTS = 256 };
enum { CACHE_LINE_BYTES = 128 }; /* A warp looks up each line that it touches once. */

/* An operand's steps along a walk's axes, as far as they bear on time. */
typedef struct access {
  bool is_in_step;        /* It lies as the walk does. */
  double distinct;        /* Elements. */
  double step_of_threads; /* Between neighbouring threads. */
  double least_step;      /* That is not zero. */
  double repeat_step;     /* How far the walk goes before it meets an element again. */
  double neighbour_step;  /* How far before it meets the element beside one in memory. */
} access;

static double step_along(const gir_walk *w, gir_dims dims, const int64_t *steps, size_t axis) {
  size_t added = w->dims.count - dims.count;
  bool has_axis = axis >= added && dims.items[axis - added] > 1;
  return has_axis ? fabs((double)steps[axis - added]) : 0;
}

static void find_breaks(gir_walk *w, gir_dims dims, const int64_t *steps) {
  for (size_t outer = 0; outer < w->dims.count; outer++) {
    for (size_t inner = 0; inner < w->dims.count && w->dims.items[outer] > 1; inner++) {
      double extent = (double)w->dims.items[inner];
      if (extent > 1 && (double)w->steps[inner] * extent == (double)w->steps[outer] &&
          step_along(w, dims, steps, inner) * extent != step_along(w, dims, steps, outer))
        w->breaks |= 1U << outer;
    }
  }
}

static access access_of(const gir_walk *w, gir_dims dims, const int64_t *steps) {
  access a = {true, 1, 0, INFINITY, INFINITY};
  double fastest = INFINITY;
  for (size_t axis = 0; axis < w->dims.count; axis++) {
    if (w->dims.items[axis] == 1)
      continue;
    double step = step_along(w, dims, steps, axis);
    double walk_step = (double)w->steps[axis];
    a.is_in_step &= step == walk_step;
    if (walk_step < fastest) {
      fastest = walk_step;
      a.step_of_threads = step;
    }
    if (step == 0) {
      a.repeat_step = fmin(a.repeat_step, walk_step);
    } else {
      a.distinct *= (double)w->dims.items[axis];
      a.neighbour_step = step < a.least_step ? walk_step : a.neighbour_step;
      a.least_step = fmin(a.least_step, step);
    }
  }
  return a;
}

bool gir_walk_operand(gir_stream_shape *s, gir_walk *w, gir_dims dims, const int64_t *steps,
                      gir_dtype dtype) {
  access a = access_of(w, dims, steps);
  w->distinct = fmax(w->distinct, a.distinct);
  bool is_forgiven = w->forgives_transposes && w->dims.count == 2 && a.distinct == w->elements &&
                     a.least_step == 1;
  if (a.is_in_step || a.distinct == 1 || is_forgiven)
    return true;
  find_breaks(w, dims, steps);
  double size = (double)gir_dtype_size(dtype);
  s->extra_bytes += a.distinct * (fmin(a.least_step * size, GIR_SECTOR_BYTES) - size);
  /* Within one block, L1 serves the rest of a sector. */
  double apart = a.least_step < a.step_of_threads ? fmin(a.neighbour_step / BLOCK_ELEMENTS, 1) : 1;
  if (a.step_of_threads > 1)
    s->scattered_elements +=
        apart * w->elements * fmin(a.step_of_threads * size / CACHE_LINE_BYTES, 1);
  if (a.distinct < w->elements && a.repeat_step * w->bytes_per_element > s->repeat_span) {
    s->repeat_span = a.repeat_step * w->bytes_per_element;
    s->repeated_bytes = (w->elements - a.distinct) * size;
  }
  return false;
}

/* A thread takes two elements of four bytes, or four of any other kind, one after another. */
void gir_walk_by_index(gir_stream_shape *s, const gir_walk *w, size_t operands, gir_dtype dtype) {
  int divisions = __builtin_popcount(w->breaks);
  s->indexed_elements += w->elements;
  s->chores[GIR_CHORE_DIVISION] += w->elements * fmax(divisions - 1, 0) * (double)(operands + 1);
  s->serial_loads = gir_dtype_size(dtype) >= 4 ? 2 : 4;
  double rereads = gir_dtype_size(dtype) >= 4 ? 0 : w->elements - w->distinct;
  s->indexed_elements -= rereads;
  s->chores[GIR_CHORE_REREAD] += rereads;
}

/* Only casts to narrower floats have kernels of their own. */
bool gir_casts_by_switch(gir_dtype from, gir_dtype to) {
  bool narrows = gir_dtype_is_float(from) && from != GIR_F64 && gir_dtype_is_float(to) &&
                 gir_dtype_size(to) < gir_dtype_size(from);
  return from != to && !narrows;
}

void gir_walk_with_casts(gir_stream_shape *s, const gir_walk *w) {
  s->chores[GIR_CHORE_CAST] = w->elements;
  s->serial_loads = 4;
}

/* It divides out every axis of every element. Each operand gets blocks for half of the GPU. */
void gir_walk_as_cat(gir_stream_shape *s, double elements, double largest, double axes) {
  s->indexed_elements = s->chores[GIR_CHORE_DIVISION] = s->chores[GIR_CHORE_REREAD] = 0;
  s->chores[GIR_CHORE_JOIN] = axes * elements;
  s->chores[GIR_CHORE_LONE_JOIN] = axes * fmax(2 * largest - elements, 0);
  s->serial_loads = 2;
}

size_t gir_fastest_axis(gir_dims dims, const int64_t *steps) {
  size_t fastest = 0;
  for (size_t axis = 1; axis < dims.count; axis++)
    if (dims.items[fastest] == 1 || (dims.items[axis] > 1 && steps[axis] <= steps[fastest]))
      fastest = axis;
  return fastest;
}

gir_stream_shape gir_reduction_stream(double elements, double results, gir_dtype dtype,
                                      bool is_along_rows, bool finds_position) {
  double size = finds_position ? sizeof(float) : (double)gir_dtype_size(dtype);
  return (gir_stream_shape){
      .arithmetic = {elements * (finds_position ? ARG_INSTRUCTIONS : 1)},
      .extra_stages = GIR_REDUCTION_STAGES,
      .reduction = {results, elements / results, GIR_VECTOR_BYTES / size, is_along_rows}};
}

/* A block's threads are shared between rows and columns in proportion, and step along the rows. A
 * lone row has a parallel scan. */
gir_stream_shape gir_scan_shape(double elements, double length) {
  enum { MOST_BITS = 9, FEWEST_BITS = 4 };
  const double step_stages = 2.5;
  gir_stream_shape s = {.indexed_elements = 1.5 * elements, .extra_stages = GIR_REDUCTION_STAGES};
  if (elements <= length)
    return s;
  double bits = floor((MOST_BITS + ceil(log2(length)) - ceil(log2(elements / length))) / 2);
  s.extra_stages = step_stages * ceil(length / exp2(1 + fmin(fmax(bits, FEWEST_BITS), MOST_BITS)));
  return s;
}

/* A radix select or sort makes a pass for each byte of the keys, in which a row costs at least as
 * much as a block of them. A second launch sorts. */
gir_stream_shape gir_sort_shape(double elements, double length, gir_dtype dtype) {
  enum { PASS_STAGES = 12, BLOCK_KEYS = 1024 };
  double passes = (double)gir_dtype_size(dtype);
  return (gir_stream_shape){.extra_bytes = passes * passes * elements,
                            .indexed_elements =
                                2 * passes * elements * (1 + fmin(BLOCK_KEYS / fmax(length, 1), 2)),
                            .extra_stages = passes * PASS_STAGES,
                            .extra_launches = 1};
}

/* Whole rows of aligned bytes are copied in vectors, by a block each. */
gir_stream_shape gir_gather_shape(double elements, double row, gir_dtype dtype) {
  gir_stream_shape s = {.extra_stages = 1}; /* The indices must arrive first. */
  if (row == 0)
    s.indexed_elements = s.scattered_elements = elements;
  else if (fmod(row * (double)gir_dtype_size(dtype), GIR_VECTOR_BYTES) != 0)
    s.indexed_elements = elements;
  else
    s.chores[GIR_CHORE_BLOCK] = elements / row;
  return s;
}

/* A thread walks its own row three times. */
gir_stream_shape gir_strided_softmax_shape(double elements, gir_dtype dtype) {
  return (gir_stream_shape){.arithmetic = {.functions = 2 * elements},
                            .indexed_elements = elements,
                            .extra_bytes = 2 * elements * (double)gir_dtype_size(dtype),
                            .extra_stages = GIR_REDUCTION_STAGES};
}
