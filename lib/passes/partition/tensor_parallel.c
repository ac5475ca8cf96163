/* Seeds for Megatron's tensor and sequence parallelism. They come from a graph's structure, and not
 * its names: a candidate is spread on trial, and kept if it needs only the sums that it should. */
#include "ir/naming.h"
#include "ops/linear.h"
#include "passes/partition/experts.h"

#include <limits.h>

/* How often a seed may move on to the op that stopped it, and how many of its operands are tried.
 */
enum { MAX_RESEEDS = 4, MAX_RESEED_OPERANDS = 4 };
enum { MAX_VIEW_DEPTH = 8, ATTENTION_RANK = 4, HEADS_DIM = 1 };

static bool is_forward(const gir_op *op) { return op->tags->phase == GIR_PHASE_FORWARD; }

static const gir_op *decided_op(const gir_axis_plan *plan, size_t index) {
  return &plan->graph->ops.items[plan->decided[index]];
}

static bool gives_partial(const gir_axis_plan *plan, const gir_op *op) {
  return gir_planned_share(plan, op, op->operand_count).kind == GIR_PARTIAL;
}

typedef struct search {
  gir_axis_plan *plan;
  bool *is_weight;  /* By value: it is made from weights and constants, with at least one weight. */
  bool *is_varying; /* By value: an input that is no weight goes into it. */
  bool *feeds_layer; /* By value: a later layer reads what is made from it. */
  bool *was_tried;   /* By op. */
  gir_share *shares; /* Room for any op's ports. */
  gir_tensor_layers layers;
} search;

/* A forward product of an activation and a weight. */
static bool is_layer(const search *s, const gir_op *op) {
  const gir_sharding_rule *rule = op->def->sharding;
  bool is_chosen =
      s->layers == GIR_ALL_LAYERS || (s->layers == GIR_EXPERT_LAYERS) == gir_op_runs_experts(op);
  return is_chosen && is_forward(op) && rule && rule->projects && s->is_varying[op->operands[0]] &&
         s->is_weight[op->operands[1]];
}

static void classify_values(search *s) {
  const gir_graph *graph = s->plan->graph;
  for (size_t i = 0; i < graph->inputs.count; i++) {
    gir_value input = graph->inputs.items[i].value;
    s->is_weight[input] = gir_value_is_weight(graph, input);
    s->is_varying[input] = !s->is_weight[input];
  }
  GIR_FOR_EACH_OP (op, graph) {
    bool has_weight = false, varies = false;
    for (size_t i = 0; i < op->operand_count; i++) {
      has_weight |= s->is_weight[op->operands[i]];
      varies |= s->is_varying[op->operands[i]];
    }
    for (uint32_t i = 0; i < op->result_count; i++) {
      s->is_weight[op->first_result + i] = has_weight && !varies;
      s->is_varying[op->first_result + i] = varies;
    }
  }
  for (size_t index = graph->ops.count; index-- > 0;) {
    const gir_op *op = &graph->ops.items[index];
    bool feeds = is_layer(s, op);
    for (uint32_t i = 0; i < op->result_count; i++)
      feeds |= s->feeds_layer[op->first_result + i];
    for (size_t i = 0; feeds && i < op->operand_count; i++)
      s->feeds_layer[op->operands[i]] = true;
  }
}

/* Megatron's block: the split ends in layers that sum over it, and nothing else crosses the wire.
 */
static bool spread_like_block(const search *s) {
  const gir_axis_plan *plan = s->plan;
  bool has_rows = false;
  for (size_t i = 0; i < plan->decided_count; i++) {
    const gir_op *op = decided_op(plan, i);
    bool sums = is_forward(op) && gives_partial(plan, op);
    if (sums && !is_layer(s, op))
      return false;
    has_rows |= sums;
  }
  return has_rows && !plan->obstacle.op;
}

static bool is_too_few(const gir_axis_plan *plan, gir_share split) {
  return gir_dim_is_static(split.count) && split.count < plan->devices;
}

/* The op that stopped a split may know a better one for that dim: whole heads, or each of q, k and
 * v apart. It is the plain split of another port. */
static bool find_reseed(gir_value *seed, gir_share *split, search *s, gir_obstacle obstacle,
                        gir_share stopped) {
  const gir_op *op = obstacle.op;
  gir_way way = {s->plan->graph, op, s->plan->devices, s->shares};
  if (gir_plan_of(s->plan, op)->is_split)
    return false;
  for (size_t i = 0; i <= op->operand_count && i <= MAX_RESEED_OPERANDS; i++) {
    size_t port = i == 0 ? op->operand_count : i - 1;
    *seed = gir_op_port(op, port);
    for (size_t dim = 0; dim < gir_value_type(way.graph, *seed)->rank; dim++)
      if (s->plan->values[*seed].share.kind != GIR_SPLIT &&
          gir_plan_plain_split(split, s->plan, *seed, dim) && gir_way_derive(&way, port, *split) &&
          !way.communicates && gir_way_splits(&way, obstacle.port, stopped.dim) &&
          !gir_share_equal(way.shares[obstacle.port], stopped))
        return true;
  }
  return false;
}

static void give_up(search *s) {
  gir_axis_plan *plan = s->plan;
  for (size_t i = 0; i < plan->decided_count; i++) {
    const gir_op *op = decided_op(plan, i);
    gir_share result = gir_planned_share(plan, op, op->operand_count);
    s->was_tried[plan->decided[i]] |= result.kind == GIR_SPLIT;
  }
  gir_plan_undo(plan);
}

static bool output_features(gir_share *out, const gir_axis_plan *plan, const gir_op *layer) {
  size_t rank = gir_op_result_type(plan->graph, layer, 0)->rank;
  return rank > 0 && gir_op_operand_type(plan->graph, layer, 1)->rank > 1 &&
         gir_plan_plain_split(out, plan, layer->first_result, rank - 1) && !is_too_few(plan, *out);
}

static void anchor_weights(search *s) {
  gir_axis_plan *plan = s->plan;
  for (size_t i = 0; i < plan->reached_count; i++)
    if (gir_value_is_weight(plan->graph, plan->reached[i]))
      plan->values[plan->reached[i]].is_anchored = true;
}

/* Splits a layer's columns, if the split ends in the rows of others. */
static bool try_block(search *s, const gir_op *layer) {
  gir_axis_plan *plan = s->plan;
  gir_value seed = layer->first_result;
  gir_share split;
  bool has_seed = output_features(&split, plan, layer);
  for (int attempt = 0; has_seed && attempt <= MAX_RESEEDS; attempt++) {
    gir_plan_spread(plan, seed, split, true);
    if (spread_like_block(s) && gir_plan_of(plan, layer)->is_split) {
      anchor_weights(s);
      return true;
    }
    gir_obstacle obstacle = plan->obstacle;
    gir_share stopped =
        obstacle.op ? plan->values[gir_op_port(obstacle.op, obstacle.port)].share : GIR_WHOLE_SHARE;
    give_up(s);
    has_seed = obstacle.op && find_reseed(&seed, &split, s, obstacle, stopped);
  }
  return false;
}

/* Splits each section of a fused projection. A mixer's heads are worth it even if it then has to
 * gather the keys that they share, or to sum for a norm across them. */
static bool try_sections(search *s, const gir_op *layer) {
  gir_share split;
  bool feeds_mixer;
  if (!gir_plan_sections(&split, &feeds_mixer, s->plan, layer->first_result))
    return false;
  gir_plan_spread(s->plan, layer->first_result, split, !feeds_mixer);
  if (!(feeds_mixer || spread_like_block(s)) || !gir_plan_of(s->plan, layer)->is_split) {
    gir_plan_undo(s->plan);
    return false;
  }
  anchor_weights(s);
  return true;
}

static bool is_open(const gir_axis_plan *plan, const gir_op *op, gir_value seed) {
  return !gir_plan_of(plan, op)->is_split && plan->values[seed].share.kind != GIR_SPLIT;
}

/* For as far as they go, whatever has to gather them. */
static bool split_columns(search *s, const gir_op *layer) {
  gir_share split;
  if (!is_open(s->plan, layer, layer->first_result) || !output_features(&split, s->plan, layer))
    return false;
  gir_plan_spread(s->plan, layer->first_result, split, false);
  anchor_weights(s);
  return true;
}

/* The attention, fused or spelled out, whose result a layer reads through views; or NULL. */
static const gir_op *attention_before(const search *s, const gir_op *layer) {
  const gir_graph *graph = s->plan->graph;
  const gir_op *op = gir_value_producer(graph, layer->operands[0]);
  for (int depth = 0; depth < MAX_VIEW_DEPTH && op && op->operand_count == 1; depth++)
    op = gir_value_producer(graph, op->operands[0]);
  if (!op)
    return NULL;
  bool attends = GIR_OP_IS_ONE_OF(op, &gir_op_attention, &gir_op_sparse_attention) ||
                 (gir_op_is(op, &gir_op_matmul) && s->is_varying[op->operands[1]]);
  return attends && gir_op_result_type(graph, op, 0)->rank == ATTENTION_RANK ? op : NULL;
}

/* Heads can be split even where the projections before them cannot keep step: one that fuses q with
 * fewer key heads than devices, or a norm across the heads. Those then take a collective of their
 * own. */
static bool try_heads(search *s, const gir_op *layer) {
  const gir_op *attention = attention_before(s, layer);
  gir_share split;
  if (!attention || !is_open(s->plan, attention, attention->first_result) ||
      !gir_plan_plain_split(&split, s->plan, attention->first_result, HEADS_DIM))
    return false;
  gir_plan_spread(s->plan, attention->first_result, split, false);
  if (!gir_plan_of(s->plan, attention)->is_split || !gives_partial(s->plan, layer)) {
    gir_plan_undo(s->plan);
    return false;
  }
  anchor_weights(s);
  return true;
}

/* A last layer's columns are the vocabulary. */
static bool split_layer(search *s, const gir_op *layer, const gir_op *previous) {
  if (!is_open(s->plan, layer, layer->first_result))
    return false;
  if (!s->was_tried[gir_op_index(s->plan->graph, layer)] && try_block(s, layer))
    return true;
  if (try_sections(s, layer))
    return true;
  if (s->layers == GIR_EXPERT_LAYERS)
    return false;
  if (!try_heads(s, layer))
    return !s->feeds_layer[layer->first_result] && split_columns(s, layer);
  if (previous)
    (void)split_columns(s, previous);
  return true;
}

/* The rows of a table that the graph's inputs look up, or 0. */
static int64_t table_rows(const search *s, const gir_op *op) {
  if (!gir_op_is(op, &gir_op_gather) || !is_forward(op) || !s->is_weight[op->operands[0]] ||
      !s->is_varying[op->operands[1]])
    return 0;
  const gir_type *table = gir_op_operand_type(s->plan->graph, op, 0);
  bool is_table = table->rank == 2 && gir_type_is_static(table) &&
                  gir_axis(gir_op_dim(op, "dim"), table->rank) == 0;
  return is_table && table->dims[0] >= table->dims[1] ? table->dims[0] : 0;
}

/* A table of positions or token types is too short beside the vocabulary to be worth its sum. */
static bool split_tables(search *s) {
  enum { SHORTER_BY = 2 };
  gir_axis_plan *plan = s->plan;
  int64_t longest = 0;
  bool found = false;
  GIR_FOR_EACH_OP (op, plan->graph)
    longest = gir_max_i64(longest, table_rows(s, op));
  GIR_FOR_EACH_OP (op, plan->graph) {
    gir_share split;
    if (table_rows(s, op) <= longest / SHORTER_BY || !is_open(plan, op, op->operands[0]) ||
        !gir_plan_plain_split(&split, plan, op->operands[0], 0) || is_too_few(plan, split))
      continue;
    gir_plan_spread(plan, op->operands[0], split, false);
    anchor_weights(s);
    found = true;
  }
  return found;
}

/* A layer that only another step runs is split all the same. False if memory is short. */
static bool split_idle_layers(search *s) {
  const gir_graph *graph = s->plan->graph;
  const char *list = gir_graph_metadata(graph, GIR_META_IDLE_LAYERS);
  if (!list)
    return true;
  gir_name_set listed = gir_name_set_of_lines(graph->context, list);
  for (size_t i = 0; i < graph->inputs.count; i++) {
    gir_value value = graph->inputs.items[i].value;
    gir_share split;
    if (gir_name_set_add(&listed, gir_value_name(graph, value)) ||
        gir_value_type(graph, value)->rank != 2 || s->plan->values[value].share.kind == GIR_SPLIT ||
        !gir_plan_plain_split(&split, s->plan, value, 0) || is_too_few(s->plan, split))
      continue;
    gir_plan_spread(s->plan, value, split, false);
    anchor_weights(s);
  }
  return !listed.failed;
}

/* The value as its one reader shapes it, if that tells the batch from the sequence. */
static gir_value unflattened(const gir_axis_plan *plan, gir_value value) {
  const gir_value_plan *planned = &plan->values[value];
  for (uint32_t i = planned->first_link; i < planned[1].first_link; i++) {
    gir_link link = plan->links[i];
    const gir_op *reader = link.op == GIR_TWIN_LINK ? NULL : &plan->graph->ops.items[link.op];
    if (gir_op_is(reader, &gir_op_reshape) && is_forward(reader) &&
        gir_op_result_type(plan->graph, reader, 0)->rank > gir_value_type(plan->graph, value)->rank)
      return reader->first_result;
  }
  return value;
}

/* Between the blocks, tokens are independent: a block's sum is scattered along them. */
static void split_tokens(search *s, const gir_op *layer) {
  gir_axis_plan *plan = s->plan;
  gir_value seed = unflattened(plan, layer->first_result);
  gir_share split;
  for (size_t dim = gir_value_type(plan->graph, seed)->rank; dim-- > 1;)
    if (plan->values[seed].share.kind != GIR_SPLIT &&
        gir_plan_plain_split(&split, plan, seed, dim - 1) && !is_too_few(plan, split))
      gir_plan_spread(plan, seed, split, false);
}

/* While they are closed, no split gets into the experts. */
static void close_experts(const search *s, bool is_closed) {
  GIR_FOR_EACH_OP (op, s->plan->graph)
    if (s->layers == GIR_DENSE_LAYERS && gir_op_runs_experts(op))
      gir_plan_of(s->plan, op)->refusals = is_closed ? UINT_MAX : 0;
}

/* A cache that the heads share stays whole. Split by its sequences, all of it would be gathered for
 * them in each step, in place of the new tokens. */
static void close_caches(gir_axis_plan *plan) {
  const gir_graph *graph = plan->graph;
  for (size_t i = 0; i < graph->inputs.count; i++) {
    const gir_input *input = &graph->inputs.items[i];
    const gir_value_plan *planned = &plan->values[input->value];
    if (input->role != GIR_ROLE_STATE || gir_value_type(graph, input->value)->rank < 2)
      continue;
    for (uint32_t k = planned->first_link; k < planned[1].first_link; k++)
      if (plan->links[k].op != GIR_TWIN_LINK)
        plan->ops[plan->links[k].op].refusals = UINT_MAX;
  }
}

/* For a mixture that no block's tokens have reached. */
static bool split_expert_rows(const search *s) {
  bool found = false;
  GIR_FOR_EACH_OP (op, s->plan->graph) {
    gir_share split;
    if (s->layers != GIR_DENSE_LAYERS || !gir_op_is(op, &gir_op_grouped_matmul))
      continue;
    found = true;
    if (!is_open(s->plan, op, op->first_result) ||
        !gir_plan_plain_split(&split, s->plan, op->first_result, 0))
      continue;
    gir_plan_spread(s->plan, op->first_result, split, false);
    s->plan->values[op->first_result].is_stated = true;
  }
  return found;
}

static bool split_layers(search *s, bool splits_sequence) {
  const gir_axis_plan *plan = s->plan;
  bool found = false;
  classify_values(s);
  close_experts(s, true);
  const gir_op *previous = NULL;
  GIR_FOR_EACH_OP (op, plan->graph) {
    if (!is_layer(s, op))
      continue;
    found |= split_layer(s, op, previous);
    previous = op;
  }
  found |= s->layers != GIR_EXPERT_LAYERS && split_tables(s);
  close_experts(s, false);
  close_caches(s->plan);
  GIR_FOR_EACH_OP (op, plan->graph)
    if (splits_sequence && is_layer(s, op) && gives_partial(plan, op))
      split_tokens(s, op);
  return split_expert_rows(s) || found;
}

gir_status gir_plan_tensor_parallel(bool *found, gir_axis_plan *plan, gir_tensor_layers layers,
                                    bool splits_sequence, gir_diags *diags) {
  const gir_graph *graph = plan->graph;
  size_t ports = 0;
  GIR_FOR_EACH_OP (op, graph)
    ports = gir_op_port_count(op) > ports ? gir_op_port_count(op) : ports;
  search s = {plan,
              GIR_ARENA_NEW(&plan->arena, bool, graph->values.count),
              GIR_ARENA_NEW(&plan->arena, bool, graph->values.count),
              GIR_ARENA_NEW(&plan->arena, bool, graph->values.count),
              GIR_ARENA_NEW(&plan->arena, bool, graph->ops.count),
              GIR_ARENA_NEW(&plan->arena, gir_share, ports),
              layers};
  if (!s.is_weight || !s.is_varying || !s.feeds_layer || !s.was_tried || !s.shares)
    return gir_out_of_memory(diags);
  *found = split_layers(&s, splits_sequence);
  return split_idle_layers(&s) ? GIR_OK : gir_out_of_memory(diags);
}
