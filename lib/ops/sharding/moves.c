#include "ops/sharding/moves.h"

#include "ops/emit.h"

gir_value gir_emit_in_group(gir_builder *b, const gir_op_def *def, gir_axis_group group,
                            gir_value x, gir_attrs more) {
  gir_attr attrs[GIR_MAX_DECLARED_ATTRS] = {gir_attr_dim("devices", group.devices),
                                            gir_attr_dim("stride", group.stride)};
  size_t count = 2;
  for (size_t i = 0; i < more.count; i++)
    attrs[count++] = more.items[i];
  return gir_emit(b, def, GIR_VALUES(x), (gir_attrs){attrs, count});
}

gir_value gir_all_reduce(gir_builder *b, gir_axis_group group, gir_value x) {
  return gir_emit_in_group(b, &gir_op_all_reduce, group, x, GIR_NO_ATTRS);
}

/* These ops deal out a whole dim, so a split with runs or units is first given a dim of its own. */
static gir_value along_runs(gir_builder *b, const gir_op_def *def, gir_axis_group group,
                            gir_value x, gir_share split) {
  gir_context *context = b->context;
  bool is_even = gir_share_is_even(split, group.devices);
  bool takes_piece = def == &gir_op_all_gather || def == &gir_op_zero_repeats;
  gir_attr length =
      is_even || def == &gir_op_piece ? (gir_attr){"length"} : gir_attr_dim("length", split.count);
  if (split.runs == 1 && (is_even || split.unit == 1))
    return gir_emit_in_group(b, def, group, x, GIR_ATTRS(gir_attr_dim("dim", split.dim), length));
  if (b->status != GIR_OK)
    return GIR_NO_VALUE;

  gir_shape shape = gir_type_shape(gir_builder_type_of(b, x));
  gir_dim before = gir_dim_product(context, (gir_dims){shape.dims, split.dim});
  gir_dim after =
      gir_dim_product(context, (gir_dims){shape.dims + split.dim + 1, shape.rank - split.dim - 1});
  gir_dim units = takes_piece ? gir_dim_ceil_div(context, split.count, group.devices) : split.count;
  x = gir_reshape(b, x,
                  GIR_DIMS(gir_dim_mul(context, before, split.runs), units,
                           gir_dim_mul(context, split.unit, after)));
  x = gir_emit_in_group(b, def, group, x, GIR_ATTRS(gir_attr_dim("dim", 1), length));
  units = gir_builder_type_of(b, x)->dims[1];
  shape.dims[split.dim] = gir_dim_product(context, GIR_DIMS(split.runs, units, split.unit));
  return gir_reshape(b, x, gir_shape_dims(&shape));
}

static gir_value along_split(gir_builder *b, const gir_op_def *def, gir_axis_group group,
                             gir_value x, gir_share split) {
  size_t count = gir_share_section_count(split);
  if (count == 0 || b->status != GIR_OK)
    return along_runs(b, def, group, x, split);
  gir_value parts[GIR_MAX_SECTIONS];
  gir_dim run = gir_builder_type_of(b, x)->dims[split.dim] / split.runs, first = 0;
  for (size_t i = 0; i < count; i++) {
    gir_dim end = first + split.sections[i] * run;
    gir_share plain = {GIR_SPLIT, split.dim, 1, split.count, split.sections[i] * split.unit};
    parts[i] = along_runs(b, def, group,
                          gir_slice_axis(b, x, split.dim, (gir_range){first, end, 1}), plain);
    first = end;
  }
  return gir_concat(b, (gir_values){parts, count}, split.dim);
}

gir_value gir_zero_repeats(gir_builder *b, gir_axis_group group, gir_value x, gir_share share) {
  if (share.kind == GIR_REPLICA && group.devices > 1)
    return gir_emit_in_group(b, &gir_op_zero_repeats, group, x, GIR_NO_ATTRS);
  if (share.kind == GIR_SPLIT && !gir_share_is_even(share, group.devices))
    return along_split(b, &gir_op_zero_repeats, group, x, share);
  return x;
}

gir_value gir_sum_over_sharers(gir_builder *b, gir_axis_group group, gir_value x, gir_share split) {
  if (!gir_share_has_sharers(split, group.devices))
    return x;
  return gir_all_reduce(b, (gir_axis_group){group.devices / split.count, group.stride}, x);
}

/* Whether the sharers of each unit of `coarse` have a part of it each under `fine`. */
static bool subdivides(gir_share fine, gir_share coarse, int64_t devices) {
  return fine.kind == GIR_SPLIT && gir_share_is_even(fine, devices) &&
         gir_share_has_sharers(coarse, devices) && fine.dim == coarse.dim && fine.runs == 1 &&
         coarse.runs == 1 && gir_dim_is_static(coarse.unit);
}

static gir_value among_sharers(gir_builder *b, const gir_op_def *def, gir_axis_group group,
                               gir_value x, gir_share coarse) {
  group.devices /= coarse.count;
  return gir_emit_in_group(b, def, group, x, GIR_ATTRS(gir_attr_dim("dim", coarse.dim)));
}

static bool can_exchange(const gir_type *piece, int64_t devices, gir_share from, gir_share to) {
  return from.kind == GIR_SPLIT && to.kind == GIR_SPLIT && from.dim != to.dim && from.runs == 1 &&
         to.runs == 1 && gir_share_is_even(from, devices) && gir_share_is_even(to, devices) &&
         piece->rank < GIR_MAX_RANK;
}

/* An all_to_all leaves what each device sent side by side on the new dim; it belongs on the old. */
static gir_value exchange(gir_builder *b, gir_axis_group group, gir_value x, gir_share from,
                          gir_share to) {
  gir_shape shape = gir_type_shape(gir_builder_type_of(b, x)), opened = {0}, order = {0};
  x = gir_emit_in_group(b, &gir_op_all_to_all, group, x, GIR_ATTRS(gir_attr_dim("dim", to.dim)));
  shape.dims[to.dim] = to.unit;
  for (size_t dim = 0; dim < shape.rank; dim++) {
    if (dim == to.dim)
      opened.dims[opened.rank++] = group.devices;
    if (dim == from.dim)
      order.dims[order.rank++] = to.dim;
    order.dims[order.rank++] = (gir_dim)opened.rank;
    opened.dims[opened.rank++] = shape.dims[dim];
  }
  x = gir_transpose(b, gir_reshape(b, x, gir_shape_dims(&opened)), gir_shape_dims(&order));
  shape.dims[from.dim] = gir_share_run(b->context, from);
  return gir_reshape(b, x, gir_shape_dims(&shape));
}

gir_value gir_reshard(gir_builder *b, gir_axis_group group, gir_value x, gir_share from,
                      gir_share to) {
  if (gir_share_equal(from, to) || b->status != GIR_OK)
    return x;
  /* The gradient of a reduce_scatter would leave out all but one of the sharers. */
  if (from.kind == GIR_PARTIAL && to.kind == GIR_SPLIT && !gir_share_has_sharers(to, group.devices))
    return along_split(b, &gir_op_reduce_scatter, group, x, to);
  if (subdivides(to, from, group.devices))
    return among_sharers(b, &gir_op_piece, group, x, from);
  if (subdivides(from, to, group.devices))
    return among_sharers(b, &gir_op_all_gather, group, x, to);
  if (can_exchange(gir_builder_type_of(b, x), group.devices, from, to))
    return exchange(b, group, x, from, to);

  if (from.kind == GIR_PARTIAL)
    x = gir_all_reduce(b, group, x);
  else if (from.kind == GIR_SPLIT)
    x = along_split(b, &gir_op_all_gather, group, x, from);
  if (to.kind == GIR_PARTIAL)
    return gir_zero_repeats(b, group, x, GIR_WHOLE_SHARE);
  return to.kind == GIR_SPLIT ? along_split(b, &gir_op_piece, group, x, to) : x;
}
