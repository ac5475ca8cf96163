/* An indexer's choice of keys, and attention to those alone. Neither op holds a score for every
 * pair of tokens, which is what lets a long text fit. */
#include "ops/sparse.h"

#include "ops/generation.h"
#include "ops/rules.h"

enum { BATCH, HEADS, SEQ, DIM, RANK };
enum { Q, K, V };
enum { FLOPS_PER_SCORE = 6, FLOPS_PER_INDEX_SCORE = 3 };

static gir_status check_rank(gir_infer *in, size_t operand) {
  if (in->operands[operand]->rank == RANK)
    return GIR_OK;
  return gir_infer_error(in, "operand %zu must be [batch, heads, seq, dim], but it is %s",
                         operand + 1, gir_infer_operand_text(in, operand));
}

static gir_status check_extents(gir_infer *in) {
  for (const gir_attr_spec *spec = in->op->def->attrs; spec->name; spec++) {
    int64_t value = spec->kind == GIR_ATTR_INT ? gir_op_dim(in->op, spec->name) : 0;
    if (value < 0 || value > GIR_MAX_EXTENT_ATTR)
      return gir_infer_error(in, "`%s` must lie between 0 and 2^31 - 1", spec->name);
  }
  return GIR_OK;
}

/* The attributes, the queries, keys with that many heads, and the positions. */
static gir_status check_queries(gir_infer *in, size_t positions) {
  GIR_TRY(check_extents(in));
  GIR_TRY(check_rank(in, Q));
  GIR_TRY(check_rank(in, K));
  const gir_dim *q = in->operands[Q]->dims, *k = in->operands[K]->dims;
  GIR_TRY(gir_check_dtype(in, Q, GIR_FLOATS));
  GIR_TRY(gir_check_same_dtype(in, Q, K));
  GIR_TRY(gir_check_shape(in, K, "the key", GIR_DIMS(q[BATCH], k[HEADS], k[SEQ], q[DIM])));
  GIR_TRY(gir_check_dtype(in, positions, GIR_INDICES));
  return gir_check_shape(in, positions, "the positions", GIR_DIMS(q[SEQ]));
}

static gir_status infer_pick_keys(gir_infer *in) {
  GIR_TRY(check_queries(in, GIR_PICK_POSITIONS));
  const gir_dim *q = in->operands[Q]->dims, *k = in->operands[K]->dims;
  bool has_blocks = gir_op_dim(in->op, "block") > 0;
  GIR_TRY(gir_check_positive(in, "group", gir_op_dim(in->op, "group")));
  GIR_TRY(gir_check_shape(in, K, "the key", GIR_DIMS(q[BATCH], 1, k[SEQ], q[DIM])));
  if (in->operand_count > GIR_PICK_WEIGHTS) {
    if (has_blocks)
      return gir_infer_error(in, "under `block` each head picks alone, and so has no weight");
    GIR_TRY(gir_check_dtype(in, GIR_PICK_WEIGHTS, GIR_FLOATS));
    GIR_TRY(
        gir_check_shape(in, GIR_PICK_WEIGHTS, "the weights", GIR_DIMS(q[BATCH], q[SEQ], q[HEADS])));
  }
  return gir_infer_result(
      in, GIR_I32, GIR_DIMS(q[BATCH], has_blocks ? q[HEADS] : 1, q[SEQ], gir_op_dim(in->op, "k")));
}

/* As for attention, there is no discount for the keys that lie ahead. */
static gir_counts count_pick_keys(const gir_graph *graph, const gir_op *op) {
  const gir_type *q = gir_op_operand_type(graph, op, Q);
  gir_int128 scores = (gir_int128)gir_static_product((gir_dims){q->dims, DIM}) *
                      gir_op_operand_type(graph, op, K)->dims[SEQ];
  gir_int128 matmuls = 2 * scores * q->dims[DIM];
  return (gir_counts){.flops = matmuls + FLOPS_PER_INDEX_SCORE * scores, .matmul_flops = matmuls};
}

const gir_op_def gir_op_pick_keys = {
    .name = "pick_keys",
    .summary =
        "`q, k, positions, weights?`: the `k` best keys of each query, as i32[batch, 1, seq, k] "
        "and filled with -1. q is [batch, heads, seq, dim], and all heads share k. A key stands "
        "for a `group` of tokens, and counts once the query's position has reached the last of "
        "them. Its score is the sum over the heads of relu(q k'), times any weights of [batch, "
        "seq, heads]. Under `block`, each head instead picks blocks of so many keys by their "
        "greatest q k', and the `local` latest blocks come first.",
    .operands = {3, 4},
    .traits = GIR_PURE,
    .kernel = GIR_KERNEL_PICK_KEYS,
    .attrs = GIR_SPECS({"k", GIR_ATTR_INT, GIR_SHOWN}, {"group", GIR_ATTR_INT, GIR_DEFAULTED, 1},
                       {"block", GIR_ATTR_INT}, {"local", GIR_ATTR_INT}),
    .infer = infer_pick_keys,
    .sharding = &gir_shard_pick_keys,
    .generation = &gir_generate_pick_keys,
    .count = count_pick_keys,
};

static bool is_gradient(const gir_op *op) { return gir_op_is(op, &gir_op_sparse_attention_grad); }

gir_sparse_operands gir_sparse_operands_of(const gir_op *op) {
  gir_sparse_operands at = {.count = GIR_SPARSE_DY + (size_t)is_gradient(op)};
  at.picks = gir_op_dim(op, "block") ? at.count++ : 0;
  at.entries = gir_op_dim(op, "group") ? at.count++ : 0;
  at.sinks = gir_op_bool(op, "sinks") ? at.count++ : 0;
  return at;
}

size_t gir_sparse_gradient_source(const gir_op *op, size_t result) {
  gir_sparse_operands at = gir_sparse_operands_of(op);
  return result <= V ? result : result == V + 1 && at.entries ? at.entries : at.sinks;
}

static gir_status check_picks(gir_infer *in, size_t picks) {
  GIR_TRY(check_rank(in, picks));
  GIR_TRY(gir_check_dtype(in, picks, GIR_INDICES));
  const gir_dim *q = in->operands[Q]->dims, *own = in->operands[picks]->dims;
  gir_dim heads = own[HEADS] == 1 ? 1 : in->operands[K]->dims[HEADS];
  return gir_check_shape(in, picks, "the picks", GIR_DIMS(q[BATCH], heads, q[SEQ], own[DIM]));
}

static gir_status check_entries(gir_infer *in, size_t entries) {
  GIR_TRY(check_rank(in, entries));
  GIR_TRY(gir_check_same_dtype(in, Q, entries));
  gir_dim batch = in->operands[Q]->dims[BATCH], count = in->operands[entries]->dims[SEQ];
  for (size_t i = K; i <= V; i++)
    GIR_TRY(gir_check_shape(in, entries, "the entries",
                            GIR_DIMS(batch, 1, count, in->operands[i]->dims[DIM])));
  return GIR_OK;
}

static gir_status check_optional_operands(gir_infer *in) {
  gir_sparse_operands at = gir_sparse_operands_of(in->op);
  if (in->operand_count != at.count)
    return gir_infer_error(in, "it takes picks, entries and sinks just if it has `block`, `group` "
                               "and `sinks`");
  if (at.picks && !at.entries && gir_op_dim(in->op, "window"))
    return gir_infer_error(in, "with a window, the picks must be of entries");
  GIR_TRY(at.picks ? check_picks(in, at.picks) : GIR_OK);
  GIR_TRY(at.entries ? check_entries(in, at.entries) : GIR_OK);
  if (!at.sinks)
    return GIR_OK;
  GIR_TRY(gir_check_dtype(in, at.sinks, GIR_FLOATS));
  return gir_check_shape(in, at.sinks, "the sinks", GIR_DIMS(in->operands[Q]->dims[HEADS]));
}

static gir_status infer_sparse_attention(gir_infer *in) {
  GIR_TRY(check_queries(in, GIR_SPARSE_POSITIONS));
  GIR_TRY(check_rank(in, V));
  GIR_TRY(gir_check_same_dtype(in, Q, V));
  const gir_dim *q = in->operands[Q]->dims, *k = in->operands[K]->dims, *v = in->operands[V]->dims;
  gir_dim sharers;
  gir_dims y = GIR_DIMS(q[BATCH], q[HEADS], q[SEQ], v[DIM]);
  GIR_TRY(gir_check_shape(in, V, "the value", GIR_DIMS(q[BATCH], k[HEADS], k[SEQ], v[DIM])));
  GIR_TRY(gir_check_divides(&sharers, in, q[HEADS], "query heads", k[HEADS], "key heads"));
  GIR_TRY(check_optional_operands(in));
  if (!is_gradient(in->op))
    return gir_infer_result(in, in->operands[Q]->dtype, y);
  GIR_TRY(gir_check_same_dtype(in, Q, GIR_SPARSE_DY));
  GIR_TRY(gir_check_shape(in, GIR_SPARSE_DY, "dy", y));
  gir_sparse_operands at = gir_sparse_operands_of(in->op);
  for (size_t i = 0; i < at.count; i++)
    if (i <= V || i == at.entries || i == at.sinks)
      GIR_TRY(gir_infer_result_like(in, in->operands[i]));
  return GIR_OK;
}

/* Of the keys or the entries: how many there are, and how many one query may see. */
typedef struct supply {
  int64_t all, most;
} supply;

static supply supply_of(const gir_graph *graph, const gir_op *op, size_t operand) {
  gir_sparse_operands at = gir_sparse_operands_of(op);
  int64_t all = gir_op_operand_type(graph, op, operand)->dims[SEQ];
  if (operand <= V && (at.entries || !at.picks))
    return (supply){all, gir_min_i64(all, gir_op_dim(op, "window"))};
  int64_t picks = at.picks ? gir_op_operand_type(graph, op, at.picks)->dims[DIM] : all;
  gir_int128 picked = (gir_int128)picks * gir_max_i64(gir_op_dim(op, "block"), 1);
  return (supply){all, picked < all ? (int64_t)picked : all};
}

int64_t gir_sparse_reach(const gir_graph *graph, const gir_op *op) {
  size_t entries = gir_sparse_operands_of(op).entries;
  return supply_of(graph, op, K).most + (entries ? supply_of(graph, op, entries).most : 0);
}

/* The early queries of a prompt have fewer before them than they may see. */
static double mean_seen(supply s, bool is_prompt) {
  double most = (double)s.most;
  return is_prompt && s.all ? most - most * (most - 1) / (2 * (double)s.all) : most;
}

double gir_sparse_mean_reach(const gir_graph *graph, const gir_op *op) {
  size_t entries = gir_sparse_operands_of(op).entries;
  bool is_prompt = gir_op_operand_type(graph, op, Q)->dims[SEQ] > 1;
  return mean_seen(supply_of(graph, op, K), is_prompt) +
         (entries ? mean_seen(supply_of(graph, op, entries), is_prompt) : 0);
}

static gir_counts count_sparse_attention(const gir_graph *graph, const gir_op *op) {
  const gir_type *q = gir_op_operand_type(graph, op, Q), *v = gir_op_operand_type(graph, op, V);
  gir_int128 scores =
      (gir_int128)gir_static_product((gir_dims){q->dims, DIM}) * gir_sparse_reach(graph, op);
  gir_int128 matmuls = 2 * scores * (q->dims[DIM] + v->dims[DIM]);
  gir_int128 flops = matmuls + FLOPS_PER_SCORE * scores;
  if (!is_gradient(op))
    return (gir_counts){.flops = flops, .matmul_flops = matmuls};
  return (gir_counts){.flops = 2 * flops + 2 * scores * q->dims[DIM], .matmul_flops = 2 * matmuls};
}

/* A decode step reads only the slots that its one query sees. */
static int64_t elements_read(const gir_graph *graph, const gir_op *op, size_t operand) {
  int64_t elements = gir_type_elements(gir_op_operand_type(graph, op, operand));
  if (operand == Q || (operand > V && operand != gir_sparse_operands_of(op).entries))
    return elements;
  supply s = supply_of(graph, op, operand);
  gir_int128 slots = (gir_int128)s.most * gir_op_operand_type(graph, op, Q)->dims[SEQ];
  return slots < s.all ? elements / s.all * (int64_t)slots : elements;
}

static void sparse_attention_gradient(gir_backward *g) {
  const gir_op *op = g->op;
  gir_value operands[GIR_MAX_SPARSE_OPERANDS] = {[GIR_SPARSE_DY] = g->dy[0]};
  for (size_t i = 0; i < op->operand_count; i++)
    operands[i + (i >= GIR_SPARSE_DY)] = op->operands[i];
  gir_value first =
      gir_emit_like_forward(g, &gir_op_sparse_attention_grad,
                            (gir_values){operands, op->operand_count + 1}, GIR_NO_ATTRS);
  gir_sparse_operands at = gir_sparse_operands_of(op);
  for (size_t i = 0, result = 0; i < op->operand_count; i++) {
    if (i == GIR_SPARSE_POSITIONS || (i == at.picks && at.picks))
      continue;
    if (gir_wants(g, i))
      g->dx[i] = gir_later_result(first, result);
    result++;
  }
}

/* clang-format off */
#define SPARSE_SPECS                                                                               \
  {"scale", GIR_ATTR_FLOAT, GIR_SHOWN}, {"block", GIR_ATTR_INT}, {"window", GIR_ATTR_INT},         \
  {"group", GIR_ATTR_INT}, {"sinks", GIR_ATTR_BOOL}, {"latent", GIR_ATTR_INT}
/* clang-format on */

const gir_op_def gir_op_sparse_attention = {
    .name = "sparse_attention",
    .summary =
        "`q, k, v, positions, picks?, entries?, sinks?`: as `attention`, to the last `window` keys "
        "up to each query's position, and to what it picks. The picks, [batch, 1 or key heads, "
        "seq, n], name blocks of `block` keys; a negative one is none, and keys past the position "
        "do not count. Under `group` they name entries of [batch, 1, count, dim] instead, and "
        "without picks all of those count. An entry is both a key and a value, and stands for so "
        "many tokens. `latent` is the width of the vector that a linear layer makes k and v from, "
        "if generation is to keep that.",
    .operands = {4, 7},
    .traits = GIR_PURE | GIR_KEEPS_DIM_ORDER,
    .kernel = GIR_KERNEL_SPARSE_ATTENTION,
    .attrs = GIR_SPECS(SPARSE_SPECS),
    .infer = infer_sparse_attention,
    .gradient = sparse_attention_gradient,
    .sharding = &gir_shard_sparse_attention,
    .generation = &gir_generate_attention,
    .count = count_sparse_attention,
    .elements_read = elements_read,
};

const gir_op_def gir_op_sparse_attention_grad = {
    .name = "sparse_attention_grad",
    .summary = "`q, k, v, positions, dy, picks?, entries?, sinks?`: the gradients of a sparse "
               "attention's q, k and v, and of any entries and sinks.",
    .operands = {5, 8},
    .traits = GIR_PURE,
    .kernel = GIR_KERNEL_SPARSE_ATTENTION,
    .attrs = GIR_SPECS(SPARSE_SPECS),
    .infer = infer_sparse_attention,
    .sharding = &gir_shard_sparse_attention_grad,
    .count = count_sparse_attention,
};
