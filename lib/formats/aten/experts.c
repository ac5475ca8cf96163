/* Mixtures of experts, whose rows are sorted by expert, multiplied group by group, and put back. */
#include "formats/aten/rules.h"
#include "ops/constant.h"

/* The sort of a whole vector that has this value as its result of that index, or NULL. */
static const gir_op *sort_behind(const gir_builder *b, gir_value value, size_t result) {
  const gir_op *op = gir_builder_producer(b, value);
  if (!gir_op_is(op, &gir_op_top_k) || value != op->first_result + result)
    return NULL;
  const gir_type *sorted = gir_op_operand_type(b->graph, op, 0);
  return sorted->rank == 1 && sorted->dims[0] == gir_op_dim(op, "k") ? op : NULL;
}

/* Steps back over casts and reshapes. */
static gir_value origin_of(const gir_builder *b, gir_value value) {
  for (const gir_op *op;
       op = gir_builder_producer(b, value), GIR_OP_IS_ONE_OF(op, &gir_op_cast, &gir_op_reshape);)
    value = op->operands[0];
  return value;
}

/* An operand of the op that made `value`, if that is a `def`; otherwise GIR_NO_VALUE. */
static gir_value before(const gir_builder *b, gir_value value, const gir_op_def *def,
                        size_t operand) {
  const gir_op *op = gir_builder_producer(b, origin_of(b, value));
  return gir_op_is(op, def) ? op->operands[operand] : GIR_NO_VALUE;
}

static bool compares_with(const gir_builder *b, gir_value test, const gir_op_def *def,
                          double bound) {
  gir_value number = before(b, test, def, 1);
  double found;
  return number != GIR_NO_VALUE && gir_value_splat(&found, b->graph, number) && found == bound;
}

/* The sorted experts whose counts `ends` adds up, as in cumsum(histc(experts)) with a bin for
 * each. GIR_NO_VALUE if it is made in another way. */
static gir_value counted_experts(const gir_builder *b, gir_value ends) {
  enum { UPDATES = 2 };
  gir_value counts = before(b, ends, &gir_op_cumsum, 0);
  gir_value inside = before(b, counts, &gir_op_scatter_elements, UPDATES);
  gir_value above = before(b, inside, &gir_op_and, 0), below = before(b, inside, &gir_op_and, 1);
  if (!compares_with(b, above, &gir_op_ge, 0) ||
      !compares_with(b, below, &gir_op_le, (double)gir_shape_of(b, ends).dims[0] - 1))
    return GIR_NO_VALUE;
  gir_value experts = origin_of(b, before(b, above, &gir_op_ge, 0));
  const gir_op *sort = sort_behind(b, experts, 0);
  bool rises = sort && !gir_op_bool(sort, "largest");
  return rises && gir_dtype_is_integer(gir_builder_type_of(b, experts)->dtype) ? experts
                                                                               : GIR_NO_VALUE;
}

/* What was sorted is the flattened [tokens, picks]. */
static gir_dim picks_of(const gir_builder *b, gir_value experts) {
  gir_shape chosen = gir_shape_of(b, origin_of(b, gir_builder_producer(b, experts)->operands[0]));
  return chosen.rank > 1 && gir_dim_is_static(chosen.dims[chosen.rank - 1])
             ? chosen.dims[chosen.rank - 1]
             : 1;
}

/* A row's group is the number of groups that have ended by it. */
static gir_value groups_by_ends(gir_builder *b, gir_dim rows, gir_value ends) {
  ends = gir_slice_axis(b, ends, 0, (gir_range){0, -1, 1});
  gir_dtype dtype = gir_builder_type_of(b, ends)->dtype;
  gir_value places = gir_reshape(b, gir_iota(b, dtype, rows), GIR_DIMS(-1, 1));
  gir_value is_past = gir_cast(b, gir_binary(b, &gir_op_ge, places, ends), dtype);
  return gir_reduce(b, &gir_op_reduce_sum, is_past, GIR_DIMS(1), false);
}

/* PyTorch takes [groups, inputs, outputs], which is mostly a view of what gir takes. */
static gir_value outputs_first(gir_builder *b, gir_value weights) {
  const gir_op *view = gir_builder_producer(b, weights);
  if (gir_op_is(view, &gir_op_transpose) && gir_shape_of(b, weights).rank == 3 &&
      gir_op_dims(view, "perm").items[0] == 0 && gir_op_dims(view, "perm").items[1] == 2)
    return view->operands[0];
  return gir_swap_axes(b, weights, -2, -1);
}

static gir_value grouped_product(gir_aten *a) {
  gir_builder *b = a->b;
  gir_value x = gir_aten_operand(a, 0), weights = outputs_first(b, gir_aten_operand(a, 1));
  gir_value ends = gir_aten_input(a, "offs"), experts = counted_experts(b, ends);
  gir_dim rows = gir_shape_of(b, x).dims[0], picks = 1;
  if (gir_aten_has(a, "bias"))
    return gir_aten_refuse(a);
  if (experts != GIR_NO_VALUE && gir_shape_of(b, experts).dims[0] == rows)
    picks = picks_of(b, experts);
  else
    experts = groups_by_ends(b, rows, ends);
  return gir_emit(b, &gir_op_grouped_matmul, GIR_VALUES(x, weights, experts),
                  GIR_ATTRS(gir_attr_dim("picks", picks)));
}

bool gir_aten_is_permutation(const gir_builder *b, gir_value indices, gir_dim length) {
  return sort_behind(b, indices, 1) && gir_shape_of(b, indices).dims[0] == length;
}

const gir_aten_rule gir_aten_expert_rules[] = {
    {"_grouped_mm transformers::grouped_mm_fallback", grouped_product},
    {0},
};
