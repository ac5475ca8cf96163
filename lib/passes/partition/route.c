/* Moves a mixture's products, and the ops between them, to the devices that have the experts. A
 * value that goes in is dispatched, and one that comes out is combined. */
#include "ops/formula.h"
#include "ops/sharding/moves.h"
#include "passes/partition/experts.h"
#include "passes/rewriter.h"

enum { X, INDICES, UPDATES };
/* How far a value is followed back, to a weight or to the experts that alone decide it. */
enum { MAX_DEPTH = 6, MAX_PORTS = 32 };

/* Of an old value. */
typedef struct value_route {
  int64_t expert_count; /* If it names each row's expert. */
  gir_value places;     /* Then, each dispatched row's place among its device's experts. */
  /* The experts by which it lies as `routed`, or GIR_NO_VALUE; and that as it was made, if away. */
  gir_value key, routed, origin_key, origin;
  uint32_t row_operands; /* Of the op that makes it away. */
  bool comes_home;
  bool is_gradient; /* Of the experts' weights. */
} value_route;

typedef struct router {
  gir_rewriter *rw;
  const gir_graph *old;
  const gir_expert_routing *how;
  value_route *values;
} router;

static bool is_made_of_weights(const gir_graph *graph, gir_value value) {
  for (int depth = 0; depth < MAX_DEPTH; depth++) {
    const gir_op *op = gir_value_producer(graph, value);
    if (!op || op->operand_count != 1)
      return op ? op->operand_count == 0 : gir_value_is_weight(graph, value);
    value = op->operands[0];
  }
  return false;
}

/* As gir_op_is_rowwise, for an op that another device could run as well. */
static bool can_move(uint32_t *rows, const gir_graph *graph, const gir_op *op) {
  if (!gir_op_is_rowwise(rows, graph, op))
    return false;
  for (size_t i = 0; i < op->operand_count; i++)
    if (!(*rows >> i & 1) && gir_plan_reads(op, i) && !is_made_of_weights(graph, op->operands[i]))
      return false;
  return true;
}

/* The experts for whose weights an op has a use, or GIR_NO_VALUE. Beside the products, a gather
 * takes their biases and a scatter sums the gradients of those. */
static gir_value experts_of(uint32_t *rows, const router *r, const gir_op *op) {
  if (gir_op_runs_experts(op)) {
    *rows = gir_op_is(op, &gir_op_grouped_matmul) ? 1 << X : 1 << X | 1 << INDICES;
    return op->operands[GIR_EXPERTS_OPERAND];
  }
  if (!gir_op_indexes_rows(op) || gir_op_is(op, &gir_op_gather_elements))
    return GIR_NO_VALUE;
  gir_value key = gir_row_source(r->old, op->operands[INDICES]);
  bool scatters = op->operand_count > UPDATES;
  *rows = scatters ? 1 << UPDATES : 0;
  bool is_bias = scatters
                     ? op->tags->phase == GIR_PHASE_BACKWARD && gir_op_word_is(op, "reduce", "add")
                     : key == op->operands[INDICES];
  return is_bias && r->values[key].expert_count == gir_op_operand_type(r->old, op, X)->dims[0] &&
                 r->values[key].expert_count > 0 && is_made_of_weights(r->old, op->operands[X])
             ? key
             : GIR_NO_VALUE;
}

static bool sums_rows(const gir_op *op) {
  return GIR_OP_IS_ONE_OF(op, &gir_op_grouped_matmul_weight_grad, &gir_op_scatter_elements);
}

/* Whether a device can make its rows of a value from their experts alone, as it can a mask. */
static bool follows_from(const router *r, gir_value key, gir_value value, int depth) {
  const gir_op *op = gir_value_producer(r->old, value);
  uint32_t rows;
  if (value == key)
    return true;
  if (!op || depth == MAX_DEPTH || op->result_count > 1 ||
      r->values[value].origin_key != GIR_NO_VALUE || !can_move(&rows, r->old, op))
    return false;
  for (size_t i = 0; i < op->operand_count; i++)
    if (rows >> i & 1 && !follows_from(r, key, op->operands[i], depth + 1))
      return false;
  return true;
}

/* An op that is not the experts' own runs away if all its rows are there. */
static gir_value key_of_operands(uint32_t *rows, const router *r, const gir_op *op) {
  gir_value key = GIR_NO_VALUE;
  for (size_t i = 0; key == GIR_NO_VALUE && i < op->operand_count; i++)
    key = gir_plan_reads(op, i) ? r->values[op->operands[i]].origin_key : GIR_NO_VALUE;
  if (key == GIR_NO_VALUE || !can_move(rows, r->old, op))
    return GIR_NO_VALUE;
  for (size_t i = 0; i < op->operand_count; i++)
    if (*rows >> i & 1 && r->values[op->operands[i]].origin_key != key &&
        !follows_from(r, key, op->operands[i], 0))
      return GIR_NO_VALUE;
  return key;
}

static gir_status count_experts(const router *r, const gir_op *op) {
  gir_dim count = gir_op_is(op, &gir_op_grouped_matmul)
                      ? gir_op_operand_type(r->old, op, 1)->dims[0]
                      : gir_op_dim(op, "count");
  int64_t *known = &r->values[op->operands[GIR_EXPERTS_OPERAND]].expert_count;
  if (!gir_dim_is_static(count) || count == 0 || (*known && *known != count))
    return gir_error(r->rw->diags, gir_op_location(r->old, op),
                     "ep needs one fixed number of experts for these rows");
  if (count % r->how->group.devices != 0)
    return gir_usage_error(r->rw->diags, "ep=%" PRId64 " does not divide the %" PRId64 " experts",
                           r->how->group.devices, count);
  *known = count;
  return GIR_OK;
}

static void place_op(const router *r, const gir_op *op) {
  uint32_t rows = 0;
  gir_value key = experts_of(&rows, r, op);
  bool is_sum = key != GIR_NO_VALUE && sums_rows(op);
  key = key == GIR_NO_VALUE ? key_of_operands(&rows, r, op) : key;
  rows = key == GIR_NO_VALUE ? 0 : rows;
  bool is_gradient = is_sum;
  for (size_t i = 0; i < op->operand_count; i++) {
    value_route *operand = &r->values[op->operands[i]];
    if (!gir_plan_reads(op, i))
      continue;
    operand->comes_home |= operand->origin_key != key || !(rows >> i & 1);
    is_gradient |= operand->is_gradient && op->tags->phase == GIR_PHASE_BACKWARD;
  }
  for (uint32_t i = 0; i < op->result_count; i++) {
    value_route *result = &r->values[op->first_result + i];
    result->origin_key = is_sum ? GIR_NO_VALUE : key;
    result->row_operands = rows;
    result->is_gradient = is_gradient;
  }
}

static gir_status prepare(gir_rewriter *rw) {
  router *r = rw->state;
  *r = (router){rw, rw->old, rw->options->settings,
                GIR_ARENA_NEW(&rw->scratch, value_route, rw->old->values.count)};
  if (!r->values)
    return gir_out_of_memory(rw->diags);
  for (size_t i = 0; i < r->old->values.count; i++)
    r->values[i].places = r->values[i].key = r->values[i].origin_key = GIR_NO_VALUE;
  GIR_FOR_EACH_OP (op, r->old)
    if (gir_op_runs_experts(op))
      GIR_TRY(count_experts(r, op));
  GIR_FOR_EACH_OP (op, r->old)
    place_op(r, op);
  for (size_t i = 0; i < r->old->outputs.count; i++)
    r->values[r->old->outputs.items[i].value].comes_home = true;
  return GIR_OK;
}

static gir_dim capacity_for(const router *r, gir_value key) {
  const gir_expert_routing *how = r->how;
  gir_dim rows = gir_value_type(r->old, key)->dims[0];
  if (how->is_local)
    return how->is_balanced ? gir_dim_ceil_div(r->rw->context, rows, how->group.devices) : rows;
  return how->is_balanced ? rows : gir_dim_mul(r->rw->context, rows, how->group.devices);
}

static gir_value transfer(const router *r, const gir_op_def *def, gir_value rows, gir_value key,
                          gir_attr capacity) {
  return gir_emit(r->rw->builder, def, GIR_VALUES(rows, r->rw->map[key]),
                  GIR_ATTRS(gir_attr_dim("devices", r->how->group.devices),
                            gir_attr_dim("stride", r->how->group.stride),
                            gir_attr_dim("count", r->values[key].expert_count), capacity));
}

static gir_value fetch_routed(const router *r, gir_value old, gir_value key);

/* The op on the rows that have arrived. `ports` has its operands, of which those rows are filled
 * in. */
static gir_value emit_away(const router *r, const gir_op *op, gir_value *ports, uint32_t rows,
                           gir_value key, gir_attr changed) {
  gir_share shares[MAX_PORTS] = {0};
  for (size_t i = 0; i < op->operand_count; i++)
    ports[i] = rows >> i & 1 ? fetch_routed(r, op->operands[i], key) : ports[i];
  if (!sums_rows(op))
    shares[op->operand_count] = (gir_share){GIR_SPLIT, 0, 1, 1, capacity_for(r, key)};
  gir_emit_local(&(gir_local_op){r->rw->builder, {1, 1}, {r->old, op, 1, shares}, ports},
                 GIR_ATTRS(changed));
  return ports[op->operand_count];
}

static void fill_ports(gir_value *ports, const router *r, const gir_op *op) {
  for (size_t i = 0; i < op->operand_count; i++)
    ports[i] = gir_rewriter_operand(r->rw, op, i);
}

static gir_value fetch_routed(const router *r, gir_value old, gir_value key) {
  value_route *value = &r->values[old];
  if (value->origin_key == key)
    return value->origin;
  if (value->key == key)
    return value->routed;
  const gir_op *op = gir_value_producer(r->old, old);
  gir_value ports[MAX_PORTS];
  uint32_t rows;
  if (old != key && follows_from(r, key, old, 0) && can_move(&rows, r->old, op)) {
    fill_ports(ports, r, op);
    value->routed = emit_away(r, op, ports, rows, key, (gir_attr){""});
  } else {
    value->routed = transfer(r, r->how->is_local ? &gir_op_local_dispatch : &gir_op_dispatch,
                             r->rw->map[old], key, gir_attr_dim("capacity", capacity_for(r, key)));
  }
  value->key = key;
  return value->routed;
}

/* Each arrived row's place among this device's experts, in the shape of the indices `like`. */
static gir_value fetch_places(const router *r, gir_value key, gir_value like) {
  gir_builder *b = r->rw->builder;
  value_route *experts = &r->values[key];
  int64_t each = experts->expert_count / r->how->group.devices;
  if (experts->places == GIR_NO_VALUE)
    experts->places = gir_with_number(b, &gir_op_mod, fetch_routed(r, key, key), (double)each);
  gir_shape shape = gir_type_shape(gir_value_type(r->old, like)), column = shape;
  for (size_t dim = 1; dim < column.rank; dim++)
    column.dims[dim] = 1;
  column.dims[0] = shape.dims[0] = capacity_for(r, key);
  return gir_expand(b, gir_reshape(b, experts->places, gir_shape_dims(&column)),
                    gir_shape_dims(&shape));
}

static gir_status keep_results(const router *r, const gir_op *op, gir_value first) {
  for (uint32_t i = 0; i < op->result_count; i++) {
    value_route *result = &r->values[op->first_result + i];
    gir_value made = result->origin = gir_later_result(first, i);
    GIR_TRY(gir_rewriter_map(r->rw, op->first_result + i, made));
    if (result->comes_home)
      r->rw->map[op->first_result + i] =
          transfer(r, r->how->is_local ? &gir_op_local_combine : &gir_op_combine, made,
                   result->origin_key, (gir_attr){0});
  }
  return r->rw->builder->status;
}

static gir_status run_experts(const router *r, const gir_op *op, uint32_t rows, gir_value key) {
  gir_value ports[MAX_PORTS];
  size_t indices = gir_op_runs_experts(op) ? GIR_EXPERTS_OPERAND : INDICES;
  fill_ports(ports, r, op);
  ports[indices] = fetch_places(r, key, op->operands[indices]);
  /* A token's other picks lie on other devices. */
  int64_t picks = gir_op_attr(op, "picks") ? gir_op_dim(op, "picks") : 1;
  gir_value made = emit_away(r, op, ports, rows, key,
                             gir_attr_dim("picks", gir_ceil_div(picks, r->how->group.devices)));
  if (!sums_rows(op))
    return keep_results(r, op, made);
  GIR_TRY(gir_rewriter_map(r->rw, op->first_result, made));
  if (r->how->replicas.devices > 1)
    r->rw->map[op->first_result] = gir_all_reduce(r->rw->builder, r->how->replicas, made);
  return r->rw->builder->status;
}

/* The earlier axes summed the gradient over all their devices. Now it is whole where it is made. */
static gir_status drop_sum(gir_rewriter *rw, const gir_op *op) {
  gir_value gradient = gir_rewriter_operand(rw, op, 0);
  gir_axis_group group = {gir_op_dim(op, "devices"), gir_op_dim(op, "stride")};
  if (gir_op_is(op, &gir_op_reduce_scatter))
    gradient = gir_emit_in_group(rw->builder, &gir_op_piece, group, gradient,
                                 GIR_ATTRS(*gir_op_attr(op, "dim")));
  return gir_rewriter_map(rw, op->first_result, gradient);
}

static gir_status rewrite(gir_rewriter *rw, const gir_op *op) {
  const router *r = rw->state;
  const value_route *result = &r->values[op->first_result];
  uint32_t rows;
  gir_value key = experts_of(&rows, r, op), ports[MAX_PORTS];
  if (key != GIR_NO_VALUE)
    return run_experts(r, op, rows, key);
  if (result->is_gradient && GIR_OP_IS_ONE_OF(op, &gir_op_all_reduce, &gir_op_reduce_scatter))
    return drop_sum(rw, op);
  if (result->origin_key == GIR_NO_VALUE)
    return gir_rewriter_keep(rw, op);
  fill_ports(ports, r, op);
  return keep_results(
      r, op, emit_away(r, op, ports, result->row_operands, result->origin_key, (gir_attr){""}));
}

gir_status gir_route_experts(gir_graph **out, const gir_graph *graph,
                             const gir_expert_routing *routing, gir_diags *diags) {
  static const gir_pass_def pass = {"route-experts", .state_size = sizeof(router),
                                    .prepare = prepare, .rewrite = rewrite};
  return gir_pass_run(out, &pass, graph, &(gir_pass_options){.settings = routing}, diags);
}
