/* One walk from the outputs back to the inputs. */
#include "exec/domain.h"

#include "ops/constant.h"

#include <math.h>

enum { FIRST = 1 << 0, SECOND = 1 << 1, THIRD = 1 << 2, FIFTH = 1 << 4, ALL = -1 };

/* Each field is a set of operands. */
typedef struct rule {
  const gir_op_def *def;
  int carried; /* Their elements become the result's, so they inherit its domain. */
  int positive, factors;
} rule;

static const rule rules[] = {
    {&gir_op_cast, FIRST},
    {&gir_op_copy, FIRST},
    {&gir_op_concat, ALL},
    {&gir_op_slice_scatter, ALL},
    {&gir_op_slice_reshape_scatter, ALL},
    {&gir_op_join, ALL},
    {&gir_op_pad, ALL},
    {&gir_op_where, SECOND | THIRD},
    {&gir_op_min, ALL},
    {&gir_op_max, ALL},
    {&gir_op_clamp, FIRST},
    {&gir_op_gather, FIRST},
    {&gir_op_recall, FIRST},
    {&gir_op_gather_elements, FIRST},
    {&gir_op_gather_nd, FIRST},
    {&gir_op_scatter_elements, FIRST | THIRD},
    {&gir_op_scatter_nd, FIRST | THIRD},
    {&gir_op_sqrt, .positive = FIRST},
    {&gir_op_rsqrt, .positive = FIRST},
    {&gir_op_log, .positive = FIRST},
    {&gir_op_reciprocal, .positive = FIRST},
    {&gir_op_div, .positive = SECOND},
    {&gir_op_mod, .positive = SECOND},
    {&gir_op_rem, .positive = SECOND},
    {&gir_op_mul, .factors = ALL},
    {&gir_op_layer_norm, .factors = SECOND},
    {&gir_op_rms_norm, .factors = SECOND},
    {&gir_op_group_norm, .factors = SECOND},
    {&gir_op_batch_norm, .positive = FIFTH, .factors = SECOND},
};

static rule rule_of(const gir_graph *graph, const gir_op *op) {
  double exponent;
  if (gir_op_is(op, &gir_op_pow) && !(gir_value_splat(&exponent, graph, op->operands[1]) &&
                                      exponent >= 0 && exponent == floor(exponent)))
    return (rule){.positive = FIRST};
  for (size_t i = 0; i < GIR_COUNT_OF(rules); i++)
    if (rules[i].def == op->def)
      return rules[i];
  return (rule){.carried = op->def->alias ? FIRST : 0};
}

static bool includes(int set, size_t operand) {
  return set == ALL || (operand < 8 && (set >> operand & 1));
}

/* The shortest axis that an operand indexes, or 0 if it holds no indices. */
static int64_t indexed_extent(const gir_graph *graph, const gir_op *op, size_t operand) {
  if (operand == 2 && gir_op_is(op, &gir_op_grouped_matmul))
    return gir_op_operand_type(graph, op, 1)->dims[0];
  if (operand == 2 && gir_op_is(op, &gir_op_grouped_matmul_weight_grad))
    return gir_op_dim(op, "count");
  if (operand != 1)
    return 0;
  const gir_type *data = gir_op_operand_type(graph, op, 0);
  if (GIR_OP_IS_ONE_OF(op, &gir_op_gather, &gir_op_recall, &gir_op_gather_elements) ||
      gir_op_is(op, &gir_op_scatter_elements))
    return data->dims[gir_axis(gir_op_dim(op, "dim"), data->rank)];
  if (!gir_op_is(op, &gir_op_gather_nd) && !gir_op_is(op, &gir_op_scatter_nd))
    return 0;
  const gir_type *indices = gir_op_operand_type(graph, op, 1);
  int64_t first = gir_op_is(op, &gir_op_gather_nd) ? gir_op_dim(op, "batch_dims") : 0;
  int64_t shortest = gir_dim_is_static(indices->dims[indices->rank - 1]) ? INT64_MAX : 1;
  for (int64_t i = 0; i < indices->dims[indices->rank - 1]; i++)
    shortest = gir_min_i64(shortest, data->dims[first + i]);
  return shortest;
}

/* The bound on an operand of arithmetic whose result has one. Where there is no telling, it leaves
 * only zero, which is the likeliest to stay in range. */
static int64_t bound_before(const gir_graph *graph, const gir_op *op, size_t operand,
                            int64_t bound) {
  if (gir_op_is(op, &gir_op_mod) || gir_op_is(op, &gir_op_rem) ||
      !gir_dtype_is_integer(gir_op_operand_type(graph, op, operand)->dtype))
    return 0;
  if (gir_op_is(op, &gir_op_div))
    return operand == 0 ? bound : 0;
  double offset;
  if (gir_op_is(op, &gir_op_add) && gir_value_splat(&offset, graph, op->operands[1 - operand]) &&
      offset >= 0 && offset < (double)bound)
    return gir_max_i64(bound - (int64_t)offset, 1);
  return 1;
}

static void narrow(gir_domain *domain, gir_domain by) {
  if (by.bound && (!domain->bound || by.bound < domain->bound))
    domain->bound = by.bound;
  domain->is_positive |= by.is_positive;
  domain->is_factor |= by.is_factor;
  domain->is_flag |= by.is_flag;
  domain->is_live |= by.is_live;
}

static void constrain_operands(gir_domain *domains, const gir_graph *graph, const gir_op *op) {
  rule r = rule_of(graph, op);
  gir_domain result = domains[op->first_result];
  result.is_flag |= gir_op_result_type(graph, op, 0)->dtype == GIR_BOOL;
  for (size_t i = 0; i < op->operand_count; i++) {
    gir_domain *domain = &domains[op->operands[i]];
    /* An extent that depends on data leaves only the index 0. */
    int64_t extent = indexed_extent(graph, op, i);
    gir_domain own = {.bound = gir_dim_is_static(extent) ? extent : 1,
                      .is_positive = includes(r.positive, i) ||
                                     (gir_op_is(op, &gir_op_add) && result.is_positive),
                      .is_factor = includes(r.factors, i),
                      .is_live = true};
    if (includes(r.carried, i))
      narrow(domain, result);
    else if (result.bound && !own.bound)
      own.bound = bound_before(graph, op, i, result.bound);
    narrow(domain, own);
  }
}

static bool walk_back(gir_domain *domains, gir_arena *arena, const gir_graph *graph);

/* Bodies do not nest. */
static bool constrain_through_body(gir_domain *domains, gir_arena *arena, const gir_op *op) {
  const gir_graph *body = op->details->body;
  gir_domain *inner = GIR_ARENA_NEW(arena, gir_domain, body->values.count);
  if (!inner)
    return false;
  for (size_t i = 0; i < op->result_count; i++)
    narrow(&inner[body->outputs.items[i].value], domains[op->first_result + i]);
  if (!walk_back(inner, arena, body))
    return false;
  for (size_t i = 0; i < op->operand_count; i++)
    narrow(&domains[op->operands[i]], inner[body->inputs.items[i].value]);
  return true;
}

static bool walk_back(gir_domain *domains, gir_arena *arena, const gir_graph *graph) {
  for (size_t index = graph->ops.count; index-- > 0;) {
    const gir_op *op = &graph->ops.items[index];
    bool is_live = false;
    for (size_t i = 0; i < op->result_count; i++)
      is_live |= domains[op->first_result + i].is_live;
    if (is_live && !op->details->body)
      constrain_operands(domains, graph, op);
    else if (is_live && !constrain_through_body(domains, arena, op))
      return false;
  }
  return true;
}

gir_domain *gir_find_domains(gir_arena *arena, const gir_graph *graph) {
  gir_domain *domains = GIR_ARENA_NEW(arena, gir_domain, graph->values.count);
  for (size_t i = 0; domains && i < graph->outputs.count; i++)
    domains[graph->outputs.items[i].value].is_live = true;
  return domains && walk_back(domains, arena, graph) ? domains : NULL;
}
