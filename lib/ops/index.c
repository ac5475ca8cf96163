/* Gathers and scatters. Kernels check the indices themselves, which only they can see. */
#include "ops/generation.h"
#include "ops/rules.h"
#include "ops/shaping.h"

#define REDUCE_SPEC                                                                                \
  { "reduce", GIR_ATTR_WORD, GIR_DEFAULTED, .words = "none|add|mul|min|max" }

static gir_status append_dims(gir_shape *shape, gir_infer *in, gir_dims dims) {
  if (shape->rank + dims.count > GIR_MAX_RANK)
    return gir_infer_error(in, "indexing %s with %s passes the limit of %d dims",
                           gir_infer_operand_text(in, 0), gir_infer_operand_text(in, 1),
                           GIR_MAX_RANK);
  for (size_t i = 0; i < dims.count; i++)
    shape->dims[shape->rank++] = dims.items[i];
  return GIR_OK;
}

static int64_t gathered_elements(const gir_graph *graph, const gir_op *op, size_t operand) {
  int64_t all = gir_type_elements(gir_op_operand_type(graph, op, operand));
  return operand ? all : gir_min_i64(all, gir_type_elements(gir_op_result_type(graph, op, 0)));
}

static gir_status infer_gather(gir_infer *in) {
  const gir_type *x = in->operands[0];
  gir_shape shape = gir_type_shape(x);
  size_t axis;
  GIR_TRY(gir_check_dtype(in, 1, GIR_INDICES));
  GIR_TRY(gir_check_dim_attr(&axis, in));
  shape.rank = axis;
  GIR_TRY(append_dims(&shape, in, gir_type_dims(in->operands[1])));
  GIR_TRY(append_dims(&shape, in, gir_dims_from(x, axis + 1)));
  return gir_infer_result(in, x->dtype, gir_shape_dims(&shape));
}

static void gather_gradient(gir_backward *g) {
  gir_builder *b = g->builder;
  gir_value indices = g->op->operands[1], dy = g->dy[0];
  size_t axis = gir_forward_axis(g);
  if (gir_op_is(g->op, &gir_op_gather) && gir_op_attr(g->op, "padding")) {
    gir_value padding =
        gir_scalar_dim(b, gir_forward_type(g, 1)->dtype, gir_op_dim(g->op, "padding"));
    gir_value counts = gir_binary(b, &gir_op_ne, indices, padding);
    for (size_t later = axis + 1; later < gir_forward_type(g, 0)->rank; later++)
      counts = gir_reshape_axes(b, counts, gir_forward_type(g, 1)->rank, 0, GIR_DIMS(1));
    dy = gir_masked(b, counts, dy);
  }
  g->dx[0] = gir_sum_at_slices(b, gir_forward_shape(g, 0), indices, dy, axis);
}

const gir_op_def gir_op_gather = {
    .name = "gather",
    .summary = "`x, indices`: the slices of x along `dim` that the indices name. It is NumPy's "
               "take, and so an embedding. The slice at the index `padding` gets no gradient.",
    .operands = {2, 2},
    .traits = GIR_PURE | GIR_SCALES,
    .kernel = GIR_KERNEL_GATHER,
    .attrs =
        GIR_SPECS({"dim", GIR_ATTR_INT, GIR_DEFAULTED}, {"padding", GIR_ATTR_INT, GIR_OPTIONAL}),
    .infer = infer_gather,
    .gradient = gather_gradient,
    .sharding = &gir_shard_gather,
    .elements_read = gathered_elements,
};

static gir_status infer_recall(gir_infer *in) {
  GIR_TRY(gir_check_positive(in, "slots", gir_op_dim(in->op, "slots")));
  return infer_gather(in);
}

const gir_op_def gir_op_recall = {
    .name = "recall",
    .summary = "`x, positions`: a `gather` of tokens. For generation, it promises that each token "
               "needs only itself and those just before it, `slots` in all.",
    .operands = {2, 2},
    .traits = GIR_PURE | GIR_SCALES,
    .kernel = GIR_KERNEL_GATHER,
    .attrs = GIR_SPECS({"dim", GIR_ATTR_INT, GIR_SHOWN}, {"slots", GIR_ATTR_INT, GIR_SHOWN}),
    .infer = infer_recall,
    .gradient = gather_gradient,
    .sharding = &gir_shard_gather,
    .generation = &gir_generate_recall,
    .elements_read = gathered_elements,
};

static gir_status check_element_indices(gir_infer *in) {
  const gir_type *x = in->operands[0], *indices = in->operands[1];
  size_t axis;
  GIR_TRY(gir_check_dtype(in, 1, GIR_INDICES));
  GIR_TRY(gir_check_dim_attr(&axis, in));
  bool fits = indices->rank == x->rank;
  for (size_t i = 0; fits && i < x->rank; i++)
    fits = i == axis ||
           !gir_infer_known_below(in, gir_dim_sub(in->context, x->dims[i], indices->dims[i]), 0);
  if (fits)
    return GIR_OK;
  return gir_infer_error(in, "the indices %s must have the rank of %s and, off axis %zu, fit in it",
                         gir_infer_operand_text(in, 1), gir_infer_operand_text(in, 0), axis);
}

static gir_status infer_gather_elements(gir_infer *in) {
  GIR_TRY(check_element_indices(in));
  return gir_infer_result(in, in->operands[0]->dtype, gir_type_dims(in->operands[1]));
}

static void gather_elements_gradient(gir_backward *g) {
  gir_dims shape = gir_type_dims(gir_forward_type(g, 0));
  g->dx[0] = gir_hold_operand(
      g, gir_sum_at_elements(g->builder, shape, g->op->operands[1], g->dy[0], gir_forward_axis(g)));
}

const gir_op_def gir_op_gather_elements = {
    .name = "gather_elements",
    .summary =
        "`x, indices`: one element of x for each index, which replaces its position on `dim`.",
    .operands = {2, 2},
    .traits = GIR_PURE | GIR_SCALES,
    .kernel = GIR_KERNEL_GATHER,
    .attrs = GIR_SPECS({"dim", GIR_ATTR_INT, GIR_SHOWN}),
    .infer = infer_gather_elements,
    .gradient = gather_elements_gradient,
    .sharding = &gir_shard_gather_elements,
    .elements_read = gathered_elements,
};

/* The shape of what tuples of indices pick from the first operand. */
static gir_status picked_shape(gir_shape *out, gir_infer *in, int64_t batch_dims) {
  const gir_type *x = in->operands[0], *indices = in->operands[1];
  GIR_TRY(gir_check_dtype(in, 1, GIR_INDICES));
  GIR_TRY(gir_check_min_rank(in, 1, 1));
  bool batched = batch_dims >= 0 && batch_dims < indices->rank && batch_dims <= x->rank;
  for (int64_t i = 0; batched && i < batch_dims; i++)
    batched = gir_infer_same_dim(in, x->dims[i], indices->dims[i]);
  if (!batched)
    return gir_infer_error(in, "%s and the indices %s do not share %" PRId64 " batch dims",
                           gir_infer_operand_text(in, 0), gir_infer_operand_text(in, 1),
                           batch_dims);
  gir_dim depth = indices->dims[indices->rank - 1];
  if (!gir_dim_is_static(depth) || depth > x->rank - batch_dims)
    return gir_infer_error(in, "the last dim of the indices %s must be a number of axes of %s",
                           gir_infer_operand_text(in, 1), gir_infer_operand_text(in, 0));
  *out = gir_type_shape(indices);
  out->rank--;
  return append_dims(out, in, gir_dims_from(x, (size_t)(batch_dims + depth)));
}

static gir_status infer_gather_nd(gir_infer *in) {
  gir_shape shape;
  GIR_TRY(picked_shape(&shape, in, gir_op_dim(in->op, "batch_dims")));
  return gir_infer_result(in, in->operands[0]->dtype, gir_shape_dims(&shape));
}

/* scatter_nd has no batch dims, so each tuple gets its own position on them put in front. */
static gir_value unbatched_indices(gir_builder *b, gir_value indices, size_t batch_dims) {
  const gir_type *type = gir_builder_type_of(b, indices);
  gir_shape column = gir_type_shape(type);
  gir_value parts[GIR_MAX_RANK];
  column.dims[column.rank - 1] = 1;
  for (size_t axis = 0; axis < batch_dims; axis++) {
    gir_shape along = {.rank = type->rank - axis};
    for (size_t i = 0; i < along.rank; i++)
      along.dims[i] = i == 0 ? type->dims[axis] : 1;
    gir_value positions =
        gir_reshape(b, gir_iota(b, type->dtype, type->dims[axis]), gir_shape_dims(&along));
    parts[axis] = gir_expand(b, positions, gir_shape_dims(&column));
  }
  parts[batch_dims] = indices;
  return gir_concat(b, (gir_values){parts, batch_dims + 1}, -1);
}

static void gather_nd_gradient(gir_backward *g) {
  gir_builder *b = g->builder;
  const gir_type *x = gir_forward_type(g, 0);
  gir_value indices =
      unbatched_indices(b, g->op->operands[1], (size_t)gir_op_dim(g->op, "batch_dims"));
  g->dx[0] = gir_emit(b, &gir_op_scatter_nd,
                      GIR_VALUES(gir_zeros(b, x->dtype, gir_type_dims(x)), indices, g->dy[0]),
                      GIR_ATTRS(gir_attr_word("reduce", "add")));
}

const gir_op_def gir_op_gather_nd = {
    .name = "gather_nd",
    .summary = "`x, indices`: the slices of x that the tuples on the indices' last axis name.",
    .operands = {2, 2},
    .traits = GIR_PURE | GIR_SCALES,
    .kernel = GIR_KERNEL_GATHER,
    .attrs = GIR_SPECS({"batch_dims", GIR_ATTR_INT, GIR_DEFAULTED}),
    .infer = infer_gather_nd,
    .gradient = gather_nd_gradient,
    .sharding = &gir_shard_gather_nd,
    .elements_read = gathered_elements,
};

static gir_status infer_scattered(gir_infer *in, gir_dims updates) {
  GIR_TRY(gir_check_same_dtype(in, 0, 2));
  GIR_TRY(gir_check_shape(in, 2, "the updates", updates));
  return gir_infer_result_like(in, in->operands[0]);
}

static gir_counts count_scatter(const gir_graph *graph, const gir_op *op) {
  bool overwrites = gir_op_word_is(op, "reduce", "none");
  return (gir_counts){.flops = overwrites ? 0 : gir_operand_elements(graph, op, 2)};
}

static void scatter_gradient(gir_backward *g) {
  gir_builder *b = g->builder;
  const gir_op_def *scatter = g->op->def;
  const gir_type *updates = gir_forward_type(g, 2);
  gir_value indices = g->op->operands[1], dy = g->dy[0];
  if (gir_op_word_is(g->op, "reduce", "add"))
    g->dx[0] = dy;
  else if (!gir_op_word_is(g->op, "reduce", "none"))
    gir_builder_fail(
        b, "the loss depends on a param through %s, which has no gradient for reduce = %s",
        scatter->name, gir_op_word(g->op, "reduce"));
  else if (g->wanted[0])
    g->dx[0] = gir_emit_like_forward(
        g, scatter, GIR_VALUES(dy, indices, gir_zeros(b, updates->dtype, gir_type_dims(updates))),
        GIR_NO_ATTRS);
  if (g->wanted[2])
    g->dx[2] = gir_emit_like_forward(
        g, scatter == &gir_op_scatter_nd ? &gir_op_gather_nd : &gir_op_gather_elements,
        GIR_VALUES(dy, indices), GIR_NO_ATTRS);
}

static gir_status infer_scatter_elements(gir_infer *in) {
  GIR_TRY(check_element_indices(in));
  return infer_scattered(in, gir_type_dims(in->operands[1]));
}

const gir_op_def gir_op_scatter_elements = {
    .name = "scatter_elements",
    .summary = "`x, indices, updates`: x, with the updates put where gather_elements would read.",
    .operands = {3, 3},
    .traits = GIR_PURE | GIR_UPDATES_FIRST_OPERAND,
    .kernel = GIR_KERNEL_SCATTER,
    .attrs = GIR_SPECS({"dim", GIR_ATTR_INT, GIR_SHOWN}, REDUCE_SPEC),
    .infer = infer_scatter_elements,
    .gradient = scatter_gradient,
    .sharding = &gir_shard_scatter_elements,
    .count = count_scatter,
};

static gir_status infer_scatter_nd(gir_infer *in) {
  gir_shape shape;
  GIR_TRY(picked_shape(&shape, in, 0));
  return infer_scattered(in, gir_shape_dims(&shape));
}

const gir_op_def gir_op_scatter_nd = {
    .name = "scatter_nd",
    .summary = "`x, indices, updates`: x, with the updates put where gather_nd would read.",
    .operands = {3, 3},
    .traits = GIR_PURE | GIR_UPDATES_FIRST_OPERAND,
    .kernel = GIR_KERNEL_SCATTER,
    .attrs = GIR_SPECS(REDUCE_SPEC),
    .infer = infer_scatter_nd,
    .gradient = scatter_gradient,
    .sharding = &gir_shard_scatter_nd,
    .count = count_scatter,
};
