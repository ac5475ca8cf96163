/* Copies that put elements in other places. */
#include "formats/aten/rules.h"

static gir_value concat(gir_aten *a) {
  gir_aten_argument list = gir_aten_at(a, 0);
  gir_value *parts = gir_aten_values(a, list.count);
  size_t count = 0;
  for (size_t i = 0; parts && i < list.count; i++) {
    parts[count] = gir_aten_cast(a, list.items[i], a->type->dtype);
    /* PyTorch lets an empty vector stand for nothing, whatever the rank. */
    count += !gir_aten_is_empty(gir_builder_type_of(a->b, parts[count]));
  }
  if (gir_aten_is_empty(a->type))
    return gir_aten_filled(a, a->type, 0);
  int64_t axis = gir_aten_integer(a, "dim", strstr(a->call->name, "hstack") && a->type->rank > 1);
  return gir_emit(a->b, &gir_op_concat, (gir_values){parts, count},
                  GIR_ATTRS(gir_attr_dim("dim", axis)));
}

static gir_value stack(gir_aten *a) {
  gir_aten_argument list = gir_aten_at(a, 0);
  gir_value *parts = gir_aten_values(a, list.count);
  for (size_t i = 0; parts && i < list.count; i++)
    parts[i] = gir_aten_cast(a, list.items[i], a->type->dtype);
  return parts ? gir_stack(a->b, parts, list.count, gir_aten_axis(a, 0, a->type->rank))
               : GIR_NO_VALUE;
}

/* Repeats the whole of an axis or, under `in_place`, each of its positions. */
static gir_value repeat_axis(gir_builder *b, gir_value x, size_t axis, gir_dim times,
                             bool in_place) {
  if (times == 1)
    return x;
  gir_dim length = gir_dim_mul(b->context, gir_shape_of(b, x).dims[axis], times);
  x = gir_reshape_axes(b, x, axis + in_place, 0, GIR_DIMS(1));
  gir_shape repeated = gir_shape_of(b, x);
  repeated.dims[(axis + in_place) % GIR_MAX_RANK] = times;
  return gir_reshape_axes(b, gir_expand(b, x, gir_shape_dims(&repeated)), axis, 2,
                          GIR_DIMS(length));
}

static gir_value repeat(gir_aten *a) {
  gir_shape times = gir_aten_dims(a, "repeats dims", 0);
  gir_value x = gir_aten_self(a);
  size_t rank = a->type->rank;
  for (size_t axis = gir_shape_of(a->b, x).rank; axis < rank; axis++)
    x = gir_reshape_axes(a->b, x, 0, 0, GIR_DIMS(1));
  for (size_t i = 0; i < times.rank && times.rank <= rank; i++)
    x = repeat_axis(a->b, x, rank - times.rank + i, times.dims[i], false);
  return x;
}

/* The operand, which is flattened if the call names no axis. */
static gir_value flat_unless(gir_aten *a, bool has_axis) {
  return has_axis ? gir_aten_self(a) : gir_reshape(a->b, gir_aten_self(a), GIR_DIMS(-1));
}

static gir_value repeat_interleave(gir_aten *a) {
  return repeat_axis(a->b, flat_unless(a, gir_aten_has(a, "dim")),
                     gir_aten_axis(a, 0, a->type->rank), gir_aten_dim(a, "repeats", 1), true);
}

static gir_value roll(gir_aten *a) {
  gir_context *context = a->b->context;
  gir_shape shifts = gir_aten_dims(a, "shifts", 0), axes = gir_aten_integers(a, "dims", 0);
  gir_value x = flat_unless(a, axes.rank > 0);
  for (size_t i = 0; i < shifts.rank; i++) {
    gir_shape shape = gir_shape_of(a->b, x);
    int64_t axis = (int64_t)gir_aten_check_axis(a, axes.dims[i], shape.rank);
    gir_dim cut = gir_dim_mod(context, gir_dim_sub(context, 0, shifts.dims[i]), shape.dims[axis]);
    /* In this order the slices are a split, so the gradient is a roll too. */
    gir_value head = gir_slice_axis(a->b, x, axis, (gir_range){0, cut, 1});
    gir_value tail = gir_slice_axis(a->b, x, axis, (gir_range){cut, GIR_DIM_NONE, 1});
    x = gir_concat(a->b, GIR_VALUES(tail, head), axis);
  }
  return x;
}

static gir_value flip(gir_aten *a) {
  gir_shape axes = gir_aten_integers(a, "dims", 0);
  gir_value x = gir_aten_self(a);
  for (size_t i = 0; i < axes.rank; i++)
    x = gir_slice_axis(a->b, x, axes.dims[i], (gir_range){GIR_DIM_NONE, GIR_DIM_NONE, -1});
  return gir_unary(a->b, &gir_op_copy, x);
}

static const char *pad_mode(const gir_aten *a) {
  if (strstr(a->call->name, "reflection") || gir_aten_string_is(a, "mode", "reflect"))
    return "reflect";
  if (strstr(a->call->name, "replication") || gir_aten_string_is(a, "mode", "replicate"))
    return "edge";
  return gir_aten_string_is(a, "mode", "circular") ? "wrap" : "constant";
}

/* The list has a start and an end for each axis, the last axis first. */
static gir_value pad(gir_aten *a) {
  gir_shape list = gir_aten_dims(a, "pad padding", 0);
  size_t rank = a->type->rank;
  gir_dim pads[2 * GIR_MAX_RANK] = {0};
  for (size_t i = 0; i < list.rank && i < 2 * rank; i++)
    pads[i % 2 * rank + rank - 1 - i / 2] = list.dims[i];
  gir_aten_operands operands = {{gir_aten_operand(a, 0)}, 1};
  if (gir_aten_has(a, "value"))
    gir_aten_push(&operands, gir_aten_named_operand(a, "value"));
  return gir_aten_emit(a, &gir_op_pad, &operands,
                       GIR_ATTRS(gir_attr_dims("pads", (gir_dims){pads, 2 * rank}),
                                 gir_attr_word("mode", pad_mode(a))));
}

static gir_value pixel_shuffle(gir_aten *a) {
  bool shuffles = gir_aten_has(a, "upscale_factor");
  gir_dim factor = gir_aten_integer(a, "upscale_factor downscale_factor", 1);
  gir_value x = gir_aten_self(a);
  gir_shape given = gir_shape_of(a->b, x), result = gir_type_shape(a->type);
  if (given.rank < 3)
    return gir_aten_refuse(a);
  const gir_dim *small = (shuffles ? given : result).dims + given.rank - 2;
  gir_dim height = small[0], width = small[1];
  x = gir_reshape(a->b, x,
                  shuffles ? GIR_DIMS(-1, factor, factor, height, width)
                           : GIR_DIMS(-1, height, factor, width, factor));
  return gir_transpose(a->b, x, shuffles ? GIR_DIMS(0, 3, 1, 4, 2) : GIR_DIMS(0, 2, 4, 1, 3));
}

static gir_value slice_scatter(gir_aten *a) {
  return gir_replace_range(a->b, gir_aten_operand(a, 0), gir_aten_axis(a, 0, a->type->rank),
                           gir_aten_range(a), gir_aten_operand(a, 1));
}

static gir_value select_scatter(gir_aten *a) {
  size_t axis = gir_aten_axis(a, 0, a->type->rank);
  gir_value part = gir_reshape_axes(a->b, gir_aten_operand(a, 1), axis, 0, GIR_DIMS(1));
  return gir_replace_range(a->b, gir_aten_operand(a, 0), axis,
                           gir_range_at(a->b->context, gir_aten_dim(a, "index", 0)), part);
}

static gir_value diff(gir_aten *a) {
  int64_t axis = gir_aten_integer(a, "dim", -1);
  gir_aten_operands parts = {0};
  const char *const names[] = {"prepend", "self", "append"};
  for (size_t i = 0; i < GIR_COUNT_OF(names); i++)
    if (gir_aten_has(a, names[i]))
      gir_aten_push(&parts, gir_aten_named_operand(a, names[i]));
  if (gir_aten_integer(a, "n", 1) != 1)
    return gir_aten_refuse(a);
  gir_value x = gir_concat(a->b, (gir_values){parts.items, parts.count}, axis);
  gir_value later = gir_slice_axis(a->b, x, axis, (gir_range){1, GIR_DIM_NONE, 1});
  return gir_binary(a->b, a->type->dtype == GIR_BOOL ? &gir_op_xor : &gir_op_sub, later,
                    gir_slice_axis(a->b, x, axis, (gir_range){0, -1, 1}));
}

/* Replaces an axis with two: the position within a window, and the window. */
static gir_value take_windows(gir_builder *b, gir_value x, size_t axis, gir_span within,
                              int64_t stride) {
  gir_context *context = b->context;
  gir_dim reach = gir_dim_mul(context, gir_dim_sub(context, within.extent, 1), within.step);
  gir_dim starts = gir_dim_sub(context, gir_shape_of(b, x).dims[axis], reach);
  if (stride < 1)
    return gir_builder_fail(b, "a stride must be positive");
  gir_span windows = {0, gir_dim_ceil_div(context, starts, stride), stride};
  gir_value column = gir_reshape(b, gir_span_positions(b, within), GIR_DIMS(within.extent, 1));
  gir_value places = gir_add(b, column, gir_span_positions(b, windows));
  return gir_emit(b, &gir_op_gather, GIR_VALUES(x, places),
                  GIR_ATTRS(gir_attr_dim("dim", (gir_dim)axis)));
}

static gir_value unfold(gir_aten *a) {
  size_t rank = gir_shape_of(a->b, gir_aten_self(a)).rank;
  size_t axis = gir_aten_check_axis(a, gir_aten_integer(a, "dimension", 0), rank);
  gir_value x =
      take_windows(a->b, gir_aten_self(a), axis, (gir_span){0, gir_aten_dim(a, "size", 1), 1},
                   gir_aten_integer(a, "step", 1));
  return gir_move_axes(a->b, x, axis, 1, rank);
}

static gir_value image_to_columns(gir_aten *a) {
  gir_shape kernel = gir_aten_integers(a, "kernel_size", 2);
  gir_shape dilations = gir_aten_integers(a, "dilation", 2);
  gir_shape pads = gir_aten_integers(a, "padding", 2), strides = gir_aten_integers(a, "stride", 2);
  gir_value x = gir_aten_self(a);
  size_t rank = gir_shape_of(a->b, x).rank;
  x = gir_reshape_axes(a->b, x, 0, rank - 2, GIR_DIMS(-1));
  x = gir_pad_with_zeros(
      a->b, x, GIR_DIMS(0, pads.dims[0], pads.dims[1], 0, pads.dims[0], pads.dims[1]).items, 3);
  for (size_t i = 2; i-- > 0;)
    x = take_windows(a->b, x, 1 + i, (gir_span){0, kernel.dims[i], dilations.dims[i]},
                     strides.dims[i]);
  return gir_swap_axes(a->b, x, 2, 3);
}

/* The gradient of a select or a slice, with zeros around it. */
static gir_value slice_backward(gir_aten *a) {
  size_t rank = a->type->rank, axis = gir_aten_axis(a, 0, rank);
  gir_value dy = gir_aten_operand(a, 0);
  gir_shape given = gir_shape_of(a->b, dy), shape = gir_type_shape(a->type);
  int64_t length = shape.dims[axis], start = gir_aten_integer(a, "index start", 0);
  start = gir_min_i64(start < 0 ? gir_max_i64(start + length, 0) : start, length);
  shape.dims[axis] = given.rank == rank ? given.dims[axis] : 1;
  gir_span span = {start, shape.dims[axis], gir_aten_integer(a, "step", 1)};
  if (span.step != 1)
    return gir_sum_at_slices(a->b, gir_type_shape(a->type), gir_span_positions(a->b, span), dy,
                             axis);
  gir_dim pads[2 * GIR_MAX_RANK] = {0};
  pads[axis] = start;
  pads[rank + axis] = length - start - shape.dims[axis];
  return gir_pad_with_zeros(a->b, gir_reshape(a->b, dy, gir_shape_dims(&shape)), pads, rank);
}

const gir_aten_rule gir_aten_layout_rules[] = {
    {"cat", concat},
    {"constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d "
     "replication_pad2d replication_pad3d",
     pad},
    {"select_backward slice_backward", slice_backward},
    {"flip", flip},
    {"im2col", image_to_columns},
    COMPOSITE("concat concatenate hstack", concat),
    COMPOSITE("stack", stack),
    COMPOSITE("pad", pad),
    COMPOSITE("repeat tile", repeat),
    COMPOSITE("repeat_interleave", repeat_interleave),
    COMPOSITE("roll", roll),
    COMPOSITE("pixel_shuffle pixel_unshuffle", pixel_shuffle),
    COMPOSITE("slice_scatter", slice_scatter),
    COMPOSITE("select_scatter", select_scatter),
    COMPOSITE("diff", diff),
    COMPOSITE("unfold", unfold),
    {0},
};
