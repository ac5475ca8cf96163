/* Rules for matmul, attention and the ops on windows. */
#include "ops/attention.h"
#include "ops/sharding/moves.h"
#include "ops/sharding/rule.h"
#include "ops/sharding/rules.h"
#include "ops/sparse.h"

enum { LEFT, RIGHT, BIAS };

/* ...mk,...kn->...mn, where an index is the result's dim. */
static int matmul_index(const gir_way *way, size_t port, size_t dim) {
  if (port >= BIAS)
    return gir_broadcast_index(way, port, dim);
  const gir_type *type = gir_way_type(way, port);
  size_t rank = gir_way_type(way, gir_way_result_port(way))->rank;
  size_t rows = gir_way_type(way, LEFT)->rank > 1, columns = gir_way_type(way, RIGHT)->rank > 1;
  if (dim == (port == LEFT ? type->rank - 1 : type->rank - 1 - columns))
    return GIR_SUMMED_INDEX;
  if (dim + 2 >= type->rank)
    return (int)(port == LEFT ? rank - columns - 1 : rank - 1);
  return type->dims[dim] == 1 ? GIR_NO_INDEX : (int)(rank - rows - columns + dim + 2 - type->rank);
}

const gir_sharding_rule gir_shard_matmul = {matmul_index, .addends = 1 << BIAS, .projects = true};

/* A signature has a letter for each of a port's two leading dims. Only n, the batch, is split under
 * `groups`. */
static int window_index(const gir_way *way, const char *leading, size_t dim) {
  if (dim >= strlen(leading) || (leading[dim] != 'n' && gir_op_dim(way->op, "groups") != 1))
    return GIR_NO_INDEX;
  return leading[dim];
}

static int conv_index(const gir_way *way, size_t port, size_t dim) {
  static const char *const operands[] = {"ni", "oi", "o"};
  return window_index(way, port < way->op->operand_count ? operands[port] : "no", dim);
}

static int conv_transpose_index(const gir_way *way, size_t port, size_t dim) {
  return port == RIGHT ? window_index(way, "io", dim) : conv_index(way, port, dim);
}

static int conv_weight_grad_index(const gir_way *way, size_t port, size_t dim) {
  static const char *const ports[] = {"no", "ni", "oi"};
  return window_index(way, ports[port], dim);
}

const gir_sharding_rule gir_shard_conv = {conv_index, .addends = 1 << BIAS};
const gir_sharding_rule gir_shard_conv_transpose = {conv_transpose_index, .addends = 1 << BIAS};
const gir_sharding_rule gir_shard_conv_weight_grad = {conv_weight_grad_index};

/* Pools and resizes work on each plane of [batch, channels, ...], unless they resize those too. */
static int plane_index(const gir_way *way, size_t port, size_t dim) {
  (void)port;
  const gir_attr *scales = gir_op_attr(way->op, "scales");
  bool is_kept = dim < 2 && gir_way_type(way, 0)->dims[dim] == gir_way_type(way, 1)->dims[dim] &&
                 (!scales || scales->reals[dim] == 1) && !gir_op_attr(way->op, "roi");
  return is_kept ? (int)dim : GIR_NO_INDEX;
}

const gir_sharding_rule gir_shard_planes = {plane_index};

enum { BATCH, HEADS, QUERIES, RANK = 4 };
enum { Q, K, V, MASK, DY = 5, GRAD_MASK };

static bool is_sparse(const gir_way *way) {
  return way->op->def->kernel == GIR_KERNEL_SPARSE_ATTENTION;
}

/* Keys, values and their gradients, as against what has the query's heads. */
static bool has_key_heads(const gir_way *way, size_t port) {
  if (is_sparse(way) && port != Q && port == gir_sparse_operands_of(way->op).picks)
    return true;
  size_t operands = way->op->operand_count, index = port < operands ? port : port - operands;
  return (index == K || index == V) && (port < operands || way->op->result_count > V);
}

static size_t mask_port(const gir_op *op) { return op->operand_count > DY ? GRAD_MASK : MASK; }

static bool has_mask(const gir_op *op) {
  return op->operand_count > DY ? op->operand_count > GRAD_MASK : gir_attention_has_mask(op);
}

static int find_sparse_dim(const gir_way *way, size_t port, size_t wanted) {
  const gir_type *type = gir_way_type(way, port);
  gir_sparse_operands at = gir_sparse_operands_of(way->op);
  size_t source = port < at.count ? port : gir_sparse_gradient_source(way->op, port - at.count);
  bool is_keys = source == K || source == V || (at.entries && source == at.entries);
  if (type->rank == 1)
    return wanted == (source == GIR_SPARSE_POSITIONS ? QUERIES : HEADS) ? 0 : GIR_NO_INDEX;
  return type->dims[wanted] == 1 || (is_keys && wanted == QUERIES) ? GIR_NO_INDEX : (int)wanted;
}

/* Where a port has the batch, the heads or the queries; GIR_NO_INDEX if it is broadcast. */
static int find_dim(const gir_way *way, size_t port, size_t wanted) {
  const gir_type *type = gir_way_type(way, port);
  size_t operands = way->op->operand_count;
  if (is_sparse(way))
    return find_sparse_dim(way, port, wanted);
  if (operands <= DY && port + 1 == operands && gir_op_bool(way->op, "sinks"))
    return wanted == HEADS && type->dims[0] != 1 ? 0 : GIR_NO_INDEX;
  if (wanted == QUERIES && has_key_heads(way, port))
    return GIR_NO_INDEX;
  bool is_mask = port < operands && port == mask_port(way->op);
  if (is_mask && gir_mask_holds_positions(type))
    return wanted == QUERIES ? 0 : GIR_NO_INDEX;
  int dim = (int)wanted - (is_mask ? RANK - (int)type->rank : 0);
  return dim >= 0 && type->dims[dim] != 1 ? dim : GIR_NO_INDEX;
}

/* Each key head stays with its query heads. With fewer of them than devices, neighbours share. */
static bool pair_heads(gir_share *queries, gir_share *keys, const gir_way *way) {
  gir_context *context = way->graph->context;
  const gir_type *q = gir_way_type(way, Q), *k = gir_way_type(way, K);
  gir_share from = *queries = *keys = way->shares[way->from];
  gir_dim key_heads = k->dims[HEADS], units = gir_dim_mul(context, from.runs, from.count);
  if (key_heads == 1)
    return true;
  if (gir_dim_is_static(key_heads) && key_heads > 0 && key_heads < way->devices &&
      way->devices % key_heads == 0 &&
      gir_share_split(queries, context, q, HEADS, 1, 1, way->devices) &&
      gir_share_is_even(*queries, way->devices)) {
    *keys = (gir_share){GIR_SPLIT, HEADS, 1, key_heads, 1};
    from.dim = HEADS;
    return gir_share_equal(from, has_key_heads(way, way->from) ? *keys : *queries);
  }
  *queries = from;
  return gir_dim_divide_evenly(&queries->unit, context, q->dims[HEADS], units) &&
         gir_dim_divide_evenly(&keys->unit, context, key_heads, units);
}

/* Causal queries are told their positions, in the place of a mask. */
static bool needs_positions(const gir_way *way) {
  return gir_way_splits(way, Q, QUERIES) && !is_sparse(way) && gir_op_bool(way->op, "causal") &&
         !(has_mask(way->op) && gir_mask_holds_positions(gir_way_type(way, mask_port(way->op))));
}

/* Split along the queries, it needs all the keys. */
static bool split_attention(gir_way *way) {
  gir_share queries = way->shares[way->from], keys = queries;
  size_t along = BATCH;
  while (along <= QUERIES && find_dim(way, way->from, along) != (int)queries.dim)
    along++;
  if (along > QUERIES || (along == HEADS && !pair_heads(&queries, &keys, way)))
    return false;
  way->communicates = along == QUERIES;
  for (size_t port = 0; port < gir_op_port_count(way->op); port++) {
    int dim = find_dim(way, port, along);
    way->shares[port] = has_key_heads(way, port) ? keys : queries;
    way->shares[port].dim = (uint32_t)dim;
    if (dim == GIR_NO_INDEX)
      way->shares[port] = port < way->op->operand_count ? GIR_WHOLE_SHARE : GIR_PARTIAL_SHARE;
  }
  return !needs_positions(way) || !has_mask(way->op);
}

static void emit_attention(gir_local_op *local) {
  const gir_way *way = &local->way;
  const gir_op *op = way->op;
  gir_builder *b = local->builder;
  if (!needs_positions(way)) {
    gir_emit_local(local, GIR_NO_ATTRS);
    return;
  }
  gir_share split = way->shares[Q];
  gir_value operands[GRAD_MASK + 2];
  size_t at = mask_port(op);
  split.dim = 0;
  for (size_t i = 0; i < op->operand_count; i++)
    operands[i + (i >= at)] = local->ports[i];
  operands[at] =
      gir_reshard(b, local->group, gir_iota(b, GIR_I64, gir_way_type(way, Q)->dims[QUERIES]),
                  GIR_WHOLE_SHARE, split);
  gir_value first =
      gir_emit(b, op->def, (gir_values){operands, op->operand_count + 1}, op->details->attrs);
  for (size_t i = 0; i < op->result_count; i++)
    local->ports[op->operand_count + i] = gir_later_result(first, i);
}

static void emit_attention_grad(gir_local_op *local) {
  const gir_way *way = &local->way;
  emit_attention(local);
  if (way->shares[Q].count == way->shares[K].count)
    return;
  for (size_t i = K; i <= V; i++) {
    gir_value *gradient = &local->ports[gir_way_result_port(way) + i];
    *gradient = gir_sum_over_sharers(local->builder, local->group, *gradient, way->shares[i]);
  }
}

const gir_sharding_rule gir_shard_attention = {.adjust = split_attention, .emit = emit_attention};
const gir_sharding_rule gir_shard_attention_grad = {
    .adjust = split_attention, .emit = emit_attention_grad, .summand = DY};
const gir_sharding_rule gir_shard_sparse_attention = {.adjust = split_attention};
const gir_sharding_rule gir_shard_sparse_attention_grad = {
    .adjust = split_attention, .emit = emit_attention_grad, .summand = GIR_SPARSE_DY};

/* A score that sums over the heads needs them all, so every device then picks for itself. */
static int pick_index(const gir_way *way, size_t port, size_t dim) {
  static const char *const ports[] = {"nhq", "n", "q", "nq"};
  const char *letters = port < way->op->operand_count ? ports[port] : ports[Q];
  bool is_split = dim < strlen(letters) && (letters[dim] != 'h' || gir_op_dim(way->op, "block"));
  return is_split ? letters[dim] : GIR_NO_INDEX;
}

const gir_sharding_rule gir_shard_pick_keys = {pick_index};
