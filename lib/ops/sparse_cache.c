/* The prefill and decode of the ops that choose or pool keys. */
#include "ops/generation.h"
#include "ops/sparse.h"

enum { BATCH, HEADS, SEQ, DIM };

static gir_value with_dim(gir_builder *b, const gir_op_def *def, gir_value x, gir_dim dim) {
  return gir_binary(b, def, x, gir_scalar_dim(b, GIR_I64, dim));
}

/* A slot for each group of tokens. The last one is written anew in each step until its group is
 * whole, and no query sees it before then. */
static gir_value cache_groups(gir_generating *g, const char *name, gir_value entries) {
  gir_builder *b = g->builder;
  gir_dim group = gir_op_dim(g->op, "group");
  if (group == 1 || g->position == GIR_NO_VALUE)
    return gir_cache_tokens(g, name, entries, SEQ, 0);
  if (!g->grows)
    return gir_write_slot(g, name, entries, SEQ, gir_dim_ceil_div(b->context, g->context, group),
                          with_dim(b, &gir_op_div, g->position, group));
  gir_dim before = gir_dim_sub(b->context, g->context, 1);
  gir_value past =
      gir_past_slots(g, name, entries, SEQ, gir_dim_ceil_div(b->context, before, group));
  past = gir_slice_axis(b, past, SEQ, (gir_range){0, gir_dim_div(b->context, before, group), 1});
  entries = gir_concat(b, GIR_VALUES(past, entries), SEQ);
  gir_keep_state(g, name, entries);
  return entries;
}

static gir_value pick_from_cache(gir_generating *g) {
  gir_value operands[GIR_PICK_WEIGHTS + 1];
  memcpy(operands, g->operands, g->op->operand_count * sizeof *operands);
  operands[GIR_PICK_K] = cache_groups(g, "index_key", operands[GIR_PICK_K]);
  return gir_build_copy(g->builder, g->graph, g->op, operands);
}

const gir_generation_rule gir_generate_pick_keys = {.prefill = pick_from_cache,
                                                    .decode = pick_from_cache};

gir_value gir_attend_sparsely(gir_generating *g, const gir_value *heads) {
  gir_value operands[GIR_MAX_SPARSE_OPERANDS];
  size_t entries = gir_sparse_operands_of(g->op).entries;
  memcpy(operands, g->operands, g->op->operand_count * sizeof *operands);
  memcpy(operands, heads, GIR_SPARSE_POSITIONS * sizeof *operands);
  if (entries)
    operands[entries] = cache_groups(g, "pooled_key", operands[entries]);
  return gir_build_copy(g->builder, g->graph, g->op, operands);
}

/* The ring has all its slots from the start, so it is the same whether other caches grow or not. */
static gir_value keep_recent(gir_generating *g) {
  gir_builder *b = g->builder;
  gir_value tokens = gir_latest_tokens(b, g->context, gir_op_dim(g->op, "slots"));
  gir_keep_state(g, "recent_state",
                 gir_emit(b, &gir_op_gather,
                          GIR_VALUES(g->operands[0], with_dim(b, &gir_op_max, tokens, 0)),
                          GIR_ATTRS(*gir_op_attr(g->op, "dim"))));
  return gir_generate_unchanged(g);
}

static gir_value recall_recent(gir_generating *g) {
  gir_builder *b = g->builder;
  gir_dim slots = gir_op_dim(g->op, "slots");
  size_t axis = gir_axis(gir_op_dim(g->op, "dim"), gir_builder_type_of(b, g->operands[0])->rank);
  gir_value ring = gir_write_slot(g, "recent_state", g->operands[0], axis, slots,
                                  with_dim(b, &gir_op_mod, g->position, slots));
  return gir_emit(b, &gir_op_gather,
                  GIR_VALUES(ring, with_dim(b, &gir_op_mod, g->operands[1], slots)),
                  GIR_ATTRS(*gir_op_attr(g->op, "dim")));
}

const gir_generation_rule gir_generate_recall = {.prefill = keep_recent, .decode = recall_recent};
