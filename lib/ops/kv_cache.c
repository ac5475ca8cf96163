/* The prefill and decode of attention, dense or sparse. Its caches are [batch, heads, slots, dim].
 */
#include "ops/attention.h"
#include "ops/generation.h"
#include "ops/sparse.h"

#include <math.h>

enum { BATCH, HEADS, SEQ, DIM };
enum { Q, K, V, MASK };

/* What latent attention makes its keys and values from: the weight expands each token's latent into
 * a key and a value for each head, and all heads' keys end in one rotated part. */
typedef struct latents {
  gir_value latent;  /* [batch, seq, rank] */
  gir_value rotated; /* [batch, 1, seq, dim] */
  gir_value weight;  /* [heads * (key and value), rank] */
} latents;

static const gir_op *source_of(const gir_graph *graph, gir_value value) {
  const gir_op *op = gir_value_producer(graph, value);
  while (GIR_OP_IS_ONE_OF(op, &gir_op_slice, &gir_op_transpose, &gir_op_reshape))
    op = gir_value_producer(graph, op->operands[0]);
  return op;
}

static bool find_latents(latents *out, const gir_graph *graph, const gir_value *operands) {
  const gir_op *keys = gir_value_producer(graph, operands[K]),
               *product = source_of(graph, operands[V]);
  if (!gir_op_is(keys, &gir_op_concat) || keys->operand_count != 2 ||
      !gir_op_is(product, &gir_op_matmul) || product->operand_count != 2 ||
      source_of(graph, keys->operands[0]) != product)
    return false;
  const gir_op *spread = gir_value_producer(graph, keys->operands[1]);
  const gir_op *turned = gir_value_producer(graph, product->operands[1]);
  if (!gir_op_is(turned, &gir_op_transpose))
    return false;
  *out = (latents){product->operands[0],
                   gir_op_is(spread, &gir_op_expand) ? spread->operands[0] : keys->operands[1],
                   turned->operands[0]};
  const gir_type *rotated = gir_value_type(graph, out->rotated);
  return gir_value_type(graph, out->latent)->rank == DIM && rotated->rank == DIM + 1 &&
         rotated->dims[HEADS] == 1 && gir_value_type(graph, out->weight)->rank == 2;
}

static bool is_sparse(const gir_op *op) { return gir_op_is(op, &gir_op_sparse_attention); }

static bool is_latent(const gir_op *op) {
  return is_sparse(op) ? gir_op_dim(op, "latent") > 0 : gir_op_word_is(op, "cache", "latent");
}

/* A bias that every query shares, as ALiBi's, can be cached with the keys. */
static bool has_bias_of_keys(const gir_graph *graph, const gir_op *op, gir_dim tokens) {
  const gir_type *mask = gir_op_operand_type(graph, op, MASK);
  return mask->dtype != GIR_BOOL && mask->rank == DIM + 1 && mask->dims[SEQ] == 1 &&
         mask->dims[DIM] == tokens;
}

/* T5's follows the iota of the keys, which a decode step stretches over the context. */
static bool has_bias_by_distance(const gir_graph *graph, const gir_op *op) {
  const gir_type *mask = gir_op_operand_type(graph, op, MASK);
  return mask->dtype != GIR_BOOL && mask->rank == DIM && !gir_op_dim(op, "window");
}

static bool has_history(const gir_op *op) { return !is_sparse(op) && gir_op_attr(op, "history"); }

/* Its keys are an encoder's, which no later token changes. */
static bool is_cross(const gir_op *op) {
  return !is_sparse(op) && !gir_op_bool(op, "causal") && !has_history(op);
}

static gir_dim window_of(const gir_op *op) {
  return gir_op_dim(op, has_history(op) ? "history" : "window");
}

static bool has_known_mask(const gir_graph *graph, const gir_op *op, gir_dim tokens) {
  return is_sparse(op) || !gir_attention_has_mask(op) || has_history(op) ||
         (!is_cross(op) &&
          (has_bias_of_keys(graph, op, tokens) || has_bias_by_distance(graph, op)));
}

static const char *find_obstacle(const gir_graph *graph, const gir_op *op, gir_dim tokens) {
  if (op->result_count > 1 ||
      is_cross(op) == (gir_op_operand_type(graph, op, K)->dims[SEQ] == tokens) ||
      gir_op_operand_type(graph, op, Q)->dims[SEQ] != tokens || !has_known_mask(graph, op, tokens))
    return "its attention must be causal, without a mask, and over the tokens";
  if (is_latent(op) &&
      (!gir_op_attr(op, "scale") || !find_latents(&(latents){0}, graph, op->operands)))
    return "another pass has changed how its latent attention makes keys and values";
  return NULL;
}

static void prepare(gir_generating *g) {
  if (!g->grows && !is_cross(g->op))
    gir_ring_of(g, window_of(g->op));
}

static gir_value cache(gir_generating *g, const char *name, gir_value tokens, size_t axis) {
  if (!is_cross(g->op))
    return gir_cache_tokens(g, name, tokens, axis, window_of(g->op));
  gir_value past = GIR_NO_VALUE;
  if (g->position == GIR_NO_VALUE)
    tokens = gir_unary(g->builder, &gir_op_copy, tokens);
  else
    tokens = past = gir_past_state(g, name, gir_builder_type_of(g->builder, tokens));
  gir_update_state(g, name, past, tokens);
  return tokens;
}

/* The bias for every key so far. */
static gir_value whole_bias(gir_generating *g) {
  return has_history(g->op) || has_bias_by_distance(g->graph, g->op)
             ? g->operands[MASK]
             : cache(g, "bias", g->operands[MASK], DIM);
}

static gir_value cache_latents(gir_generating *g, latents from) {
  gir_builder *b = g->builder;
  const gir_dim *dims = gir_builder_type_of(b, from.latent)->dims;
  gir_value latent = gir_reshape(b, from.latent, GIR_DIMS(dims[0], 1, dims[1], dims[2]));
  return cache(g, "latent", gir_concat(b, GIR_VALUES(latent, from.rotated), -1), SEQ);
}

static gir_value prefill(gir_generating *g) {
  gir_value operands[GIR_MAX_SPARSE_OPERANDS];
  memcpy(operands, g->operands, g->op->operand_count * sizeof *operands);
  latents from;
  if (is_latent(g->op) && find_latents(&from, g->builder->graph, operands)) {
    cache_latents(g, from);
  } else {
    operands[K] = cache(g, "key", operands[K], SEQ);
    operands[V] = cache(g, "value", operands[V], SEQ);
  }
  if (is_sparse(g->op))
    return gir_attend_sparsely(g, operands);
  if (gir_attention_has_mask(g->op))
    operands[MASK] = whole_bias(g);
  return gir_build_copy(g->builder, g->graph, g->op, operands);
}

/* What the new token sees of the cache. A chunk begins at the first slot of its ring. */
static gir_value decoding_mask(gir_generating *g) {
  gir_builder *b = g->builder;
  bool is_chunked = gir_op_bool(g->op, "chunked");
  gir_dim window = window_of(g->op);
  gir_value is_seen = GIR_NO_VALUE;
  if (!g->grows && !is_cross(g->op)) {
    gir_ring ring = gir_ring_of(g, window);
    is_seen = is_chunked ? gir_binary(b, &gir_op_le, gir_iota(b, GIR_I64, ring.slots), ring.slot)
                         : ring.is_filled;
  } else if (is_chunked) {
    gir_dim count = gir_dim_min(b->context, g->context, window);
    gir_value last = gir_scalar_dim(b, GIR_I64, gir_dim_sub(b->context, count, 1));
    gir_value into = gir_binary(b, &gir_op_mod, g->position, gir_scalar_dim(b, GIR_I64, window));
    is_seen = gir_binary(b, &gir_op_ge, gir_iota(b, GIR_I64, count), gir_sub(b, last, into));
  }
  if (!gir_attention_has_mask(g->op) || has_history(g->op))
    return is_seen;
  gir_value bias = whole_bias(g);
  return is_seen == GIR_NO_VALUE ? bias
                                 : gir_where(b, is_seen, bias, gir_scalar_like(b, bias, -INFINITY));
}

static gir_value attend(gir_generating *g, gir_value queries, gir_value keys, gir_value values) {
  const gir_value heads[] = {queries, keys, values};
  if (is_sparse(g->op))
    return gir_attend_sparsely(g, heads);
  return gir_attend_with_mask(
      g->builder, g->op, heads, decoding_mask(g), gir_attention_sinks(g->op, g->operands),
      is_latent(g->op) && !g->grows ? gir_attr_word("cache", "absorbed") : (gir_attr){0});
}

/* x is [batch, heads, 1, n], and `matrices` [heads, n, m]. */
static gir_value multiply_each_head(gir_builder *b, gir_value x, gir_value matrices) {
  const gir_dim *dims = gir_builder_type_of(b, x)->dims;
  if (b->status != GIR_OK)
    return GIR_NO_VALUE;
  x = gir_reshape(b, x, GIR_DIMS(dims[BATCH], dims[HEADS], dims[DIM]));
  x = gir_swap_axes(b, gir_matmul(b, gir_swap_axes(b, x, 0, 1), matrices), 0, 1);
  return gir_reshape(b, x, GIR_DIMS(dims[BATCH], dims[HEADS], 1, -1));
}

/* The weight moves from the keys to the query, and from the values to the result. All heads then
 * read the one cache of latents, which is never expanded. */
static gir_value decode_absorbed(gir_generating *g, latents from) {
  gir_builder *b = g->builder;
  const gir_dim *q = gir_builder_type_of(b, g->operands[Q])->dims;
  gir_dim rank = gir_builder_type_of(b, from.weight)->dims[1];
  gir_dim plain = gir_dim_sub(b->context, q[DIM], gir_builder_type_of(b, from.rotated)->dims[DIM]);
  gir_range head = {GIR_DIM_NONE, plain, 1}, tail = {plain, GIR_DIM_NONE, 1};
  gir_value weight = gir_reshape(b, from.weight, GIR_DIMS(q[HEADS], -1, rank));

  gir_value query = gir_slice_axis(b, g->operands[Q], DIM, head);
  query = multiply_each_head(b, query, gir_slice_axis(b, weight, 1, head));
  query = gir_concat(b, GIR_VALUES(query, gir_slice_axis(b, g->operands[Q], DIM, tail)), -1);
  gir_value keys = cache_latents(g, from);
  gir_value mixed = attend(g, query, keys, gir_slice_axis(b, keys, DIM, (gir_range){0, rank, 1}));
  return multiply_each_head(b, mixed, gir_swap_axes(b, gir_slice_axis(b, weight, 1, tail), 1, 2));
}

/* transformers expands the whole cache again in every step. */
static gir_value decode_expanded(gir_generating *g, latents from) {
  gir_builder *b = g->builder;
  const gir_dim *q = gir_builder_type_of(b, g->operands[Q])->dims;
  gir_dim rank = gir_builder_type_of(b, from.weight)->dims[1];
  gir_dim rotary = gir_builder_type_of(b, from.rotated)->dims[DIM];
  gir_dim plain = gir_dim_sub(b->context, q[DIM], rotary);
  gir_value cached = cache_latents(g, from);
  gir_dim count = gir_builder_type_of(b, cached)->dims[SEQ];
  gir_value x = gir_slice_axis(b, cached, DIM, (gir_range){0, rank, 1});
  x = gir_matmul(b, x, gir_swap_axes(b, from.weight, 0, 1));
  x = gir_swap_axes(b, gir_reshape(b, x, GIR_DIMS(q[BATCH], count, q[HEADS], -1)), HEADS, SEQ);
  gir_value shared = gir_slice_axis(b, cached, DIM, (gir_range){rank, GIR_DIM_NONE, 1});
  shared = gir_expand(b, shared, GIR_DIMS(q[BATCH], q[HEADS], count, rotary));
  gir_value keys =
      gir_concat(b, GIR_VALUES(gir_slice_axis(b, x, DIM, (gir_range){0, plain, 1}), shared), -1);
  return attend(g, g->operands[Q], keys,
                gir_slice_axis(b, x, DIM, (gir_range){plain, GIR_DIM_NONE, 1}));
}

static gir_value decode(gir_generating *g) {
  latents from;
  if (is_latent(g->op) && find_latents(&from, g->builder->graph, g->operands))
    return (g->grows ? decode_expanded : decode_absorbed)(g, from);
  gir_value keys = cache(g, "key", g->operands[K], SEQ);
  return attend(g, g->operands[Q], keys, cache(g, "value", g->operands[V], SEQ));
}

const gir_generation_rule gir_generate_attention = {find_obstacle, prepare, prefill, decode};
