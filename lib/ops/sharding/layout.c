/* Rules for the ops that work element by element, or only move elements. */
#include "ops/constant.h"
#include "ops/sharding/rule.h"
#include "ops/sharding/rules.h"

const gir_sharding_rule gir_shard_elementwise = {gir_broadcast_index};

static int same_index(const gir_way *way, size_t port, size_t dim) {
  (void)way, (void)port;
  return (int)dim;
}

const gir_sharding_rule gir_shard_concat = {same_index};

static int off_axis_index(const gir_way *way, size_t port, size_t dim) {
  (void)port;
  return gir_op_attr(way->op, "dim") && dim == gir_way_axis(way) ? GIR_NO_INDEX : (int)dim;
}

const gir_sharding_rule gir_shard_off_axis = {off_axis_index};

/* Its own dim can be split within each device's share. */
static bool keeps_shares(gir_way *way) {
  gir_share split = way->shares[0];
  return split.dim != gir_way_axis(way) ||
         (gir_share_section_count(split) == 0 && gir_dim_is_static(split.runs) &&
          split.runs % gir_op_dim(way->op, "devices") == 0);
}

const gir_sharding_rule gir_shard_all_to_all = {same_index, keeps_shares};

static bool is_splat(gir_way *way) { return gir_const_is_splat(way->op); }

const gir_sharding_rule gir_shard_const = {same_index, is_splat};

static int hold_index(const gir_way *way, size_t port, size_t dim) {
  return port == 0 || port == gir_way_result_port(way) ? (int)dim : GIR_NO_INDEX;
}

const gir_sharding_rule gir_shard_hold = {hold_index, .holds_others = true};

static int transpose_index(const gir_way *way, size_t port, size_t dim) {
  return (int)(port == 0 ? (gir_dim)dim : gir_op_dims(way->op, "perm").items[dim]);
}

const gir_sharding_rule gir_shard_transpose = {transpose_index};

/* An even split of heads that come from fewer key heads than devices: the op has whole key heads,
 * which neighbours share, and so its port differs from the split that was asked for. */
static bool share_coarser_units(gir_way *way, uint32_t dim) {
  gir_share *asked = &way->shares[way->from];
  gir_dim length = gir_way_type(way, way->from)->dims[asked->dim];
  gir_share coarse = {GIR_SPLIT, dim, 1, gir_way_type(way, 1 - way->from)->dims[dim], 1};
  if (coarse.count == 0 || !gir_share_has_sharers(coarse, way->devices) || asked->runs != 1 ||
      !gir_share_is_even(*asked, way->devices) || !gir_dim_is_static(length))
    return false;
  way->shares[1 - way->from] = coarse;
  *asked = (gir_share){GIR_SPLIT, asked->dim, 1, coarse.count, length / coarse.count};
  way->communicates = way->from == 0;
  return true;
}

/* The split units keep their place in row-major order, and must lie within one dim. */
static bool follow_reshape(gir_way *way) {
  gir_context *context = way->graph->context;
  gir_share split = way->shares[way->from];
  const gir_type *from = gir_way_type(way, way->from), *to = gir_way_type(way, 1 - way->from);
  gir_dim runs = gir_dim_product(context, (gir_dims){from->dims, split.dim});
  runs = gir_dim_mul(context, runs, split.runs);
  for (uint32_t dim = 0; dim < to->rank && runs != 0; dim++) {
    gir_dim unit;
    if (gir_dim_divide_evenly(&unit, context, to->dims[dim],
                              gir_dim_mul(context, runs, split.count))) {
      gir_share *share = &way->shares[1 - way->from];
      *share = (gir_share){GIR_SPLIT, dim, runs, split.count, unit};
      memcpy(share->sections, split.sections, sizeof split.sections);
      return unit != 0 &&
             (gir_share_section_count(split) == 0 || (runs == split.runs && unit == split.unit));
    }
    if (runs == 1 && to->dims[dim] != 1)
      return share_coarser_units(way, dim);
    if (!gir_dim_divide_evenly(&runs, context, runs, to->dims[dim]))
      break;
  }
  return false;
}

const gir_sharding_rule gir_shard_reshape = {.adjust = follow_reshape};

/* A concatenation that may reshape its result: the dims before `dim` that the reshape keeps. */
static int row_index(const gir_way *way, size_t port, size_t dim) {
  (void)port;
  const gir_type *result = gir_way_type(way, gir_way_result_port(way));
  gir_shape first =
      gir_view_shape(way->graph->context, gir_op_view(way->op, 0), gir_way_type(way, 0));
  bool is_kept = dim < gir_way_axis(way) && dim < result->rank;
  for (size_t i = 0; is_kept && i <= dim; i++)
    is_kept = first.dims[i] == result->dims[i];
  return is_kept ? (int)dim : GIR_NO_INDEX;
}

const gir_sharding_rule gir_shard_rows = {row_index};

/* False unless the split dim's pads are whole runs of a constant. */
static bool local_pads(gir_dim *out, const gir_way *way) {
  gir_dims pads = gir_op_dims(way->op, "pads");
  gir_share split = way->shares[0], padded = gir_way_result(way);
  if (gir_share_section_count(padded) > 0 && padded.unit < split.unit)
    split = padded;
  memcpy(out, pads.items, pads.count * sizeof *out);
  for (size_t i = split.dim; i < pads.count; i += pads.count / 2)
    if (out[i] != 0 && !(gir_op_word_is(way->op, "mode", "constant") &&
                         gir_local_length(&out[i], way, split, out[i])))
      return false;
  return true;
}

static bool has_local_pads(gir_way *way) { return local_pads((gir_dim[2 *GIR_MAX_RANK]){0}, way); }

static void emit_pad(gir_local_op *local) {
  gir_dim pads[2 * GIR_MAX_RANK];
  (void)local_pads(pads, &local->way);
  gir_dims list = {pads, gir_op_dims(local->way.op, "pads").count};
  gir_emit_local(local, GIR_ATTRS(gir_attr_dims("pads", list)));
}

const gir_sharding_rule gir_shard_pad = {same_index, has_local_pads, emit_pad};
