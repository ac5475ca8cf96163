/* Rules for gathers and scatters. Where the indexed dim is split, as a vocabulary is, each device
 * serves the indices that fall in its piece. */
#include "ops/formula.h"
#include "ops/sharding/moves.h"
#include "ops/sharding/rule.h"
#include "ops/sharding/rules.h"

enum { X, INDICES, UPDATES };

static bool splits_indexed_dim(const gir_way *way) {
  return gir_way_splits(way, X, gir_way_axis(way));
}

/* A piece must be one range of the dim, so that a division tells who has an index. */
static bool has_plain_pieces(gir_way *way) {
  gir_share split = way->shares[X];
  return !splits_indexed_dim(way) || (split.runs == 1 && gir_dim_is_static(split.count) &&
                                      gir_dim_is_static(split.unit) && split.count >= way->devices);
}

typedef struct piece_lengths {
  gir_dim whole, piece;
} piece_lengths;

static gir_value from_front(gir_builder *b, gir_value index, const piece_lengths *lengths) {
  gir_value is_negative = gir_with_number(b, &gir_op_lt, index, 0);
  return gir_where(b, is_negative, gir_plus(b, index, (double)lengths->whole), index);
}

static gir_value place_formula(gir_builder *b, const gir_value *in, const void *state) {
  const piece_lengths *lengths = state;
  return gir_with_number(b, &gir_op_mod, from_front(b, in[0], lengths), (double)lengths->piece);
}

static gir_value owns_formula(gir_builder *b, const gir_value *in, const void *state) {
  const piece_lengths *lengths = state;
  gir_value owner =
      gir_with_number(b, &gir_op_div, from_front(b, in[0], lengths), (double)lengths->piece);
  return gir_binary(b, &gir_op_eq, owner, in[1]);
}

/* Turns the indices into places in a piece, and gives which of them are in this device's. */
static gir_value localize_indices(gir_local_op *local) {
  gir_builder *b = local->builder;
  gir_share split = local->way.shares[X];
  piece_lengths lengths = {gir_share_run(b->context, split),
                           gir_share_local_run(b->context, split, local->group.devices)};
  const gir_type *type = gir_builder_type_of(b, local->ports[INDICES]);
  gir_value indices = local->ports[INDICES];
  /* An embedding's gradient repeats each index along the features. */
  const gir_op *producer = gir_builder_producer(b, indices);
  if (gir_op_is(producer, &gir_op_expand) &&
      gir_op_operand_type(b->graph, producer, 0)->rank == type->rank)
    indices = producer->operands[0];

  gir_value device = gir_emit_in_group(
      b, &gir_op_piece, local->group, gir_iota(b, type->dtype, local->group.devices), GIR_NO_ATTRS);
  device = gir_reshape(b, device, (gir_dims){0});
  gir_value places = gir_emit_formula(b, place_formula, &lengths, GIR_VALUES(indices));
  local->ports[INDICES] = gir_expand(b, places, gir_type_dims(type));
  return gir_emit_formula(b, owns_formula, &lengths, GIR_VALUES(indices, device));
}

/* A value for each index, shaped to broadcast against what is gathered. */
static gir_value by_index(gir_local_op *local, gir_value x) {
  const gir_way *way = &local->way;
  gir_shape shape = gir_type_shape(gir_builder_type_of(local->builder, x));
  if (GIR_OP_IS_ONE_OF(way->op, &gir_op_gather, &gir_op_recall))
    for (size_t dim = gir_way_axis(way) + 1; dim < gir_way_type(way, X)->rank; dim++)
      shape.dims[shape.rank++] = 1;
  return gir_reshape(local->builder, x, gir_shape_dims(&shape));
}

/* `padding` names a slice of the whole, so the piece's gather cannot stop its gradient. */
static gir_value padded_formula(gir_builder *b, const gir_value *in, const void *op) {
  enum { OWNED, SLICE, DETACHED, INDEX };
  gir_value is_padding =
      gir_with_number(b, &gir_op_eq, in[INDEX], (double)gir_op_dim(op, "padding"));
  return gir_masked(b, in[OWNED], gir_where(b, is_padding, in[DETACHED], in[SLICE]));
}

static void emit_gather(gir_local_op *local) {
  gir_builder *b = local->builder;
  const gir_op *op = local->way.op;
  if (!splits_indexed_dim(&local->way)) {
    gir_emit_local(local, GIR_NO_ATTRS);
    return;
  }
  gir_value indices = local->ports[INDICES], *result = &local->ports[op->operand_count];
  gir_value owned = by_index(local, localize_indices(local));
  gir_emit_local(local, GIR_ATTRS((gir_attr){"padding"}));
  if (gir_op_attr(op, "padding")) {
    gir_value detached = gir_unary(b, &gir_op_detach, *result);
    *result = gir_emit_formula(b, padded_formula, op,
                               GIR_VALUES(owned, *result, detached, by_index(local, indices)));
  } else {
    *result = gir_masked(b, owned, *result);
  }
}

/* An index is the result's dim. */
static int gather_index(const gir_way *way, size_t port, size_t dim) {
  size_t axis = gir_way_axis(way);
  if (port == INDICES)
    return (int)(axis + dim);
  if (port != X || dim < axis)
    return (int)dim;
  return dim == axis ? GIR_SUMMED_INDEX : (int)(dim - 1 + gir_way_type(way, INDICES)->rank);
}

static int off_axis_index(const gir_way *way, size_t dim) {
  return gir_way_type(way, X)->dims[dim] == gir_way_type(way, INDICES)->dims[dim] ? (int)dim
                                                                                  : GIR_NO_INDEX;
}

static int gather_elements_index(const gir_way *way, size_t port, size_t dim) {
  if (dim != gir_way_axis(way))
    return off_axis_index(way, dim);
  return port == X ? GIR_SUMMED_INDEX : (int)dim;
}

const gir_sharding_rule gir_shard_gather = {gather_index, has_plain_pieces, emit_gather,
                                            GIR_NO_SUMMAND};
const gir_sharding_rule gir_shard_gather_elements = {gather_elements_index, has_plain_pieces,
                                                     emit_gather, GIR_NO_SUMMAND};

static bool adds(const gir_way *way) {
  return gir_op_word_is(way->op, "reduce", "add") && gir_way_type(way, X)->dtype != GIR_BOOL;
}

static int scatter_elements_index(const gir_way *way, size_t port, size_t dim) {
  if (dim != gir_way_axis(way))
    return off_axis_index(way, dim);
  if (!adds(way))
    return GIR_NO_INDEX;
  return port == INDICES || port == UPDATES ? GIR_SUMMED_INDEX : (int)dim;
}

static void emit_scatter_elements(gir_local_op *local) {
  if (splits_indexed_dim(&local->way))
    local->ports[UPDATES] =
        gir_masked(local->builder, localize_indices(local), local->ports[UPDATES]);
  gir_emit_local(local, GIR_NO_ATTRS);
}

const gir_sharding_rule gir_shard_scatter_elements = {
    scatter_elements_index, has_plain_pieces, emit_scatter_elements, UPDATES, .addends = 1 << X};

/* An index is a dim of what the tuples pick: the tuples' own dims, and then the slices'. */
static int picked_index(const gir_way *way, size_t port, size_t dim, size_t batch_dims) {
  const gir_type *indices = gir_way_type(way, INDICES);
  size_t tuples = indices->rank - 1, indexed = batch_dims + (size_t)indices->dims[tuples];
  if (port == INDICES)
    return dim < tuples ? (int)dim : GIR_NO_INDEX;
  if (port != X || dim < batch_dims)
    return (int)dim;
  return dim < indexed ? GIR_NO_INDEX : (int)(tuples + dim - indexed);
}

static int gather_nd_index(const gir_way *way, size_t port, size_t dim) {
  return picked_index(way, port, dim, (size_t)gir_op_dim(way->op, "batch_dims"));
}

static int scatter_nd_index(const gir_way *way, size_t port, size_t dim) {
  int index = picked_index(way, port > UPDATES ? X : port, dim, 0);
  return index + 1 >= (int)gir_way_type(way, INDICES)->rank || adds(way) ? index : GIR_NO_INDEX;
}

const gir_sharding_rule gir_shard_gather_nd = {gather_nd_index};
const gir_sharding_rule gir_shard_scatter_nd = {scatter_nd_index, .summand = UPDATES,
                                                .addends = 1 << X};
