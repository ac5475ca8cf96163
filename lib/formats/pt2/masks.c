/* Without padding, transformers gives attention no mask, and at most asks for a causal one. Only
 * under export does it build that mask, so this finds what one holds and takes it out again. A mask
 * with padding stays, and its attention is told what else it holds. */
#include "formats/pt2/importer.h"
#include "ops/constant.h"
#include "ops/language_model.h"

#include <math.h>

typedef enum pattern_kind { UNKNOWN, RAMP, LOWER_TRIANGLE, RECENT } pattern_kind;

/* What a value holds at any size. A ramp is start + slope * position, in whole numbers, along an
 * axis counted from the back: 1 is the last. RECENT is true where a column lies less than `window`
 * before its row, and so is a triangle that has a window. */
typedef struct gir_pt2_pattern {
  pattern_kind kind;
  double start, slope;
  size_t axis;
  int64_t window;
  bool is_padded; /* Then the rest holds where the input attention_mask is all ones. */
} pattern;

enum { COLUMNS = 1, ROWS = 2, LARGEST_START_OR_SLOPE = 1 << 20 };

static const pattern unknown = {UNKNOWN};

static pattern ramp(double start, double slope, size_t axis) {
  bool is_exact = start == floor(start) && fmax(fabs(start), fabs(slope)) <= LARGEST_START_OR_SLOPE;
  return is_exact ? (pattern){RAMP, start, slope, slope == 0 ? 0 : axis} : unknown;
}

static bool is_flat(pattern p) { return p.kind == RAMP && p.slope == 0; }
static bool is_true(pattern p) { return is_flat(p) && p.start == 1; }
static bool never_negative(pattern p) { return p.kind == RAMP && p.start >= 0 && p.slope >= 0; }

static pattern operand(const gir_pt2_importer *im, const gir_op *op, size_t index) {
  return index < op->operand_count ? im->patterns.items[op->operands[index]] : unknown;
}

static pattern sum(pattern x, pattern y, double sign) {
  if (x.kind != RAMP || y.kind != RAMP || (x.axis && y.axis && x.axis != y.axis))
    return unknown;
  return ramp(x.start + sign * y.start, x.slope + sign * y.slope, x.axis ? x.axis : y.axis);
}

static pattern at_most(pattern x, pattern y) {
  if (never_negative(sum(y, x, -1)))
    return ramp(1, 0, 0);
  bool is_causal = x.axis == COLUMNS && y.axis == ROWS && x.start == y.start && x.slope == y.slope;
  return is_causal && x.slope > 0 ? (pattern){LOWER_TRIANGLE} : unknown;
}

static pattern above(pattern x, pattern y) {
  bool is_band = x.kind == RAMP && y.kind == RAMP && x.axis == COLUMNS && y.axis == ROWS &&
                 x.slope == 1 && y.slope == 1 && x.start > y.start;
  return is_band ? (pattern){RECENT, .window = (int64_t)(x.start - y.start)} : unknown;
}

static pattern both(pattern x, pattern y) {
  if (is_true(x) || is_true(y))
    return is_true(x) ? y : x;
  pattern triangle = x.kind == RECENT ? y : x, band = x.kind == RECENT ? x : y;
  return triangle.kind == LOWER_TRIANGLE && !triangle.window && band.kind == RECENT
             ? (pattern){LOWER_TRIANGLE, .window = band.window}
             : unknown;
}

static pattern combined(const gir_op *op, pattern x, pattern y) {
  pattern difference = sum(x, y, -1);
  if (op->def == &gir_op_add || op->def == &gir_op_sub)
    return op->def == &gir_op_add ? sum(x, y, 1) : difference;
  if (op->def == &gir_op_mul && x.kind == RAMP && is_flat(y))
    return ramp(x.start * y.start, x.slope * y.start, x.axis);
  if (op->def == &gir_op_le || op->def == &gir_op_ge)
    return op->def == &gir_op_le ? at_most(x, y) : at_most(y, x);
  if (op->def == &gir_op_gt)
    return above(x, y);
  if ((op->def == &gir_op_eq || op->def == &gir_op_ne) && is_flat(difference))
    return ramp((difference.start == 0) == (op->def == &gir_op_eq), 0, 0);
  return unknown;
}

/* The ramp's axis must stay whole, with as many elements after it. */
static pattern reshaped(gir_context *context, pattern x, const gir_type *from, const gir_type *to) {
  if (x.kind != RAMP || is_flat(x))
    return is_flat(x) ? x : unknown;
  const gir_dim *own = &from->dims[from->rank - x.axis];
  gir_dim wanted = gir_dim_product(context, (gir_dims){own + 1, x.axis - 1}), after = 1;
  for (size_t axis = 1; axis <= to->rank; axis++) {
    if (after == wanted && to->dims[to->rank - axis] == *own)
      return ramp(x.start, x.slope, axis);
    after = gir_dim_mul(context, after, to->dims[to->rank - axis]);
  }
  return unknown;
}

static pattern sliced(const gir_graph *graph, const gir_op *op, pattern x) {
  if (x.kind != RAMP || is_flat(x))
    return is_flat(x) ? x : unknown;
  const gir_type *type = gir_op_operand_type(graph, op, 0);
  gir_span span = gir_view_span(graph->context, gir_op_view(op, 0), type, type->rank - x.axis);
  if (!gir_dim_is_static(span.first))
    return unknown;
  return ramp(x.start + x.slope * (double)span.first, x.slope * (double)span.step, x.axis);
}

static size_t axis_from_back(const gir_graph *graph, const gir_op *op) {
  size_t rank = gir_op_result_type(graph, op, 0)->rank;
  return rank - gir_axis(gir_op_dim(op, "dim"), rank);
}

/* One more element before a ramp, as torch.diff's `prepend` gives. */
static pattern prepended(const gir_graph *graph, const gir_op *op, pattern first, pattern rest) {
  const gir_type *type = gir_op_operand_type(graph, op, 0);
  bool continues = op->operand_count == 2 && is_flat(first) && rest.kind == RAMP &&
                   rest.axis == axis_from_back(graph, op) &&
                   type->dims[type->rank - rest.axis] == 1 &&
                   first.start + rest.slope == rest.start;
  return continues ? ramp(first.start, rest.slope, rest.axis) : unknown;
}

/* x[i, j], whose subscripts lie side by side on their last axis. */
static pattern subscripted(const gir_pt2_importer *im, const gir_op *op, pattern x) {
  const gir_graph *graph = im->b.graph;
  if (x.kind != RAMP || is_flat(x))
    return is_flat(x) ? x : unknown;
  size_t rank = gir_op_operand_type(graph, op, 0)->rank;
  const gir_op *tuple = gir_value_producer(graph, op->operands[1]);
  if (!gir_op_is(tuple, &gir_op_concat) || tuple->operand_count != rank || tuple->details->views ||
      axis_from_back(graph, tuple) != COLUMNS || gir_op_dim(op, "batch_dims") != 0)
    return unknown;
  pattern index = operand(im, tuple, rank - x.axis);
  if (!never_negative(index) || index.axis == COLUMNS)
    return unknown;
  return ramp(x.start + x.slope * index.start, x.slope * index.slope, index.axis - 1);
}

static pattern result_of(const gir_pt2_importer *im, const gir_op *op) {
  const gir_graph *graph = im->b.graph;
  const gir_type *type = gir_op_result_type(graph, op, 0);
  pattern x = operand(im, op, 0), y = operand(im, op, 1);
  double number;
  if (gir_value_splat(&number, graph, op->first_result))
    return ramp(number, 0, 0);
  if (op->def == &gir_op_iota)
    return ramp(0, 1, COLUMNS);
  if (op->def == &gir_op_slice)
    return sliced(graph, op, x);
  if (op->details->views)
    return unknown;
  if (op->def == &gir_op_expand || op->def == &gir_op_copy || op->def == &gir_op_cast)
    return x;
  if (op->def == &gir_op_reshape)
    return reshaped(graph->context, x, gir_op_operand_type(graph, op, 0), type);
  if (op->def == &gir_op_concat)
    return prepended(graph, op, x, y);
  if (op->def == &gir_op_gather_nd)
    return subscripted(im, op, x);
  if (op->def == &gir_op_cumsum && is_flat(x) && type->rank > 0 && !gir_op_bool(op, "exclusive") &&
      !gir_op_bool(op, "reverse"))
    return ramp(x.start, x.start, axis_from_back(graph, op));
  if (op->def == &gir_op_and && type->dtype == GIR_BOOL)
    return both(x, y);
  return combined(op, x, y);
}

/* Gives up on what the dtype may round or wrap. An axis of one element has no slope, so that it
 * can be broadcast. */
static pattern fitted(pattern p, const gir_type *type) {
  bool is_wide = type->dtype == GIR_I64 || type->dtype == GIR_I32 || type->dtype == GIR_F32;
  if (p.kind != RAMP)
    return p;
  if (p.axis && type->dims[type->rank - p.axis] == 1)
    p = ramp(p.start, 0, 0);
  return is_wide || (is_flat(p) && (p.start == 0 || p.start == 1)) ? p : unknown;
}

static bool is_padding(const gir_graph *graph, gir_value input) {
  return strcmp(gir_value_name(graph, input), GIR_ATTENTION_MASK) == 0 &&
         gir_value_type(graph, input)->rank == 2;
}

static pattern find_pattern(const gir_pt2_importer *im, gir_value value) {
  const gir_graph *graph = im->b.graph;
  const gir_op *op = gir_value_producer(graph, value);
  if (!op)
    return is_padding(graph, value) ? (pattern){RAMP, 1, .is_padded = true} : unknown;
  if (op->result_count != 1)
    return unknown;
  pattern found = fitted(result_of(im, op), gir_value_type(graph, value));
  for (size_t i = 0; i < op->operand_count; i++)
    found.is_padded |= operand(im, op, i).is_padded;
  return found;
}

static pattern pattern_of(gir_pt2_importer *im, gir_value wanted) {
  while (im->patterns.count <= wanted && gir_pt2_ok(im)) {
    pattern found = find_pattern(im, (gir_value)im->patterns.count);
    gir_builder_check_memory(&im->b, GIR_VEC_PUSH(&im->patterns, found));
  }
  return gir_pt2_ok(im) ? im->patterns.items[wanted] : unknown;
}

/* The keys or values before [batch, heads, 1, length, dim] was expanded to repeat each head. */
static gir_value before_repeating(const gir_graph *graph, gir_value repeated) {
  const gir_op_def *const steps[] = {&gir_op_reshape, &gir_op_expand, &gir_op_reshape};
  const gir_type *types[GIR_COUNT_OF(steps) + 1] = {gir_value_type(graph, repeated)};
  gir_value value = repeated;
  for (size_t i = 0; i < GIR_COUNT_OF(steps); i++) {
    const gir_op *op = gir_value_producer(graph, value);
    if (!gir_op_is(op, steps[i]))
      return repeated;
    value = op->operands[0];
    types[i + 1] = gir_value_type(graph, value);
  }
  bool matches = types[0]->rank == 4 && types[1]->rank == 5 && types[2]->rank == 5 &&
                 types[3]->rank == 4 && types[2]->dims[2] == 1;
  for (size_t axis = 0; matches && axis < 4; axis++) {
    gir_dim dim = types[3]->dims[axis];
    size_t grouped = axis < 2 ? axis : axis + 1;
    matches = types[1]->dims[grouped] == dim && types[2]->dims[grouped] == dim &&
              (axis == 1 || types[0]->dims[axis] == dim);
  }
  return matches ? value : repeated;
}

size_t gir_pt2_read_mask(gir_pt2_importer *im, gir_aten_argument *arguments, size_t count) {
  enum { QUERY, KEY, VALUE, MASK };
  const gir_graph *graph = im->b.graph;
  for (size_t i = QUERY; i <= MASK; i++)
    if (i >= count || arguments[i].kind != GIR_ATEN_TENSOR || !gir_pt2_ok(im))
      return count;
  pattern mask = pattern_of(im, arguments[MASK].value);
  bool is_causal = mask.kind == LOWER_TRIANGLE;
  if (gir_value_type(graph, arguments[MASK].value)->dtype != GIR_BOOL ||
      !(is_causal || (is_true(mask) && !mask.is_padded)))
    return count;
  /* A rule takes the first argument of a name, and PyTorch allows no causal flag beside a mask. */
  if (mask.is_padded)
    arguments[count++] = (gir_aten_argument){"history", GIR_ATEN_INTEGER, .integer = mask.window};
  else if (mask.window)
    arguments[MASK] = (gir_aten_argument){"window", GIR_ATEN_INTEGER, .integer = mask.window};
  else
    arguments[MASK] = (gir_aten_argument){"is_causal", GIR_ATEN_BOOL, .integer = is_causal};
  /* A cache holds each head once. -sdpa repeats them again under a mask that stays. */
  gir_value keys = before_repeating(graph, arguments[KEY].value);
  gir_value values = before_repeating(graph, arguments[VALUE].value);
  if (gir_value_type(graph, keys) == gir_value_type(graph, values)) {
    arguments[KEY].value = keys;
    arguments[VALUE].value = values;
  }
  return count;
}
