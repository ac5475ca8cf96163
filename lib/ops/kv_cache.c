/* The prefill and decode of attention. Its caches are [batch, heads, slots, dim]. */
#include "ops/generation.h"

enum { BATCH, HEADS, SEQ, DIM };
enum { Q, K, V, MASK };

static const char *find_obstacle(const gir_graph *graph, const gir_op *op, gir_dim tokens) {
  bool is_plain = op->operand_count == MASK && op->result_count == 1 && gir_op_bool(op, "causal") &&
                  gir_op_operand_type(graph, op, Q)->dims[SEQ] == tokens;
  return is_plain ? NULL : "its attention must be causal, without a mask, and over the tokens";
}

static void prepare(gir_generating *g) {
  if (!g->grows)
    gir_ring_of(g, gir_op_dim(g->op, "window"));
}

static gir_value cache(gir_generating *g, const char *name, gir_value tokens) {
  return gir_cache_tokens(g, name, tokens, SEQ, gir_op_dim(g->op, "window"));
}

static gir_value prefill(gir_generating *g) {
  gir_value keys = cache(g, "key", g->operands[K]), values = cache(g, "value", g->operands[V]);
  return gir_build_copy(g->builder, g->graph, g->op, (gir_value[]){g->operands[Q], keys, values});
}

static gir_value decode(gir_generating *g) {
  gir_value keys = cache(g, "key", g->operands[K]), values = cache(g, "value", g->operands[V]);
  gir_value operands[] = {g->operands[Q], keys, values,
                          g->grows ? GIR_NO_VALUE
                                   : gir_ring_of(g, gir_op_dim(g->op, "window")).is_filled};
  const gir_attr *scale = gir_op_attr(g->op, "scale");
  return gir_emit(g->builder, &gir_op_attention, (gir_values){operands, g->grows ? MASK : MASK + 1},
                  GIR_ATTRS(scale ? *scale : (gir_attr){0}, *gir_op_attr(g->op, "softcap")));
}

const gir_generation_rule gir_generate_attention = {find_obstacle, prepare, prefill, decode};
