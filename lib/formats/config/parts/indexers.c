/* The indexers, each of which leaves its picks in the layer for gir_attend. */
#include "formats/config/parts/indexed.h"

#include "formats/config/parts/latent.h"
#include "formats/config/parts/parts.h"
#include "ops/shaping.h"

enum { BATCH, GROUP, PLACE, FEATURE };

gir_value gir_group_starts(gir_tower *t, int64_t size) {
  /* In a decode step, the one position may lie anywhere in its group. */
  gir_value some = gir_slice_axis(t->b, t->positions, 0, (gir_range){0, GIR_DIM_NONE, size});
  return gir_sub(t->b, some, gir_with_count(t->b, &gir_op_mod, some, size));
}

gir_value gir_group_tokens(gir_tower *t, gir_value x, int64_t size, bool overlaps) {
  gir_builder *b = t->b;
  int64_t before = overlaps ? size : 0;
  gir_value starts = gir_reshape_axes(b, gir_group_starts(t, size), 1, 0, GIR_DIMS(1));
  gir_value places = gir_add(b, starts, gir_iota(b, GIR_I64, before + size));
  if (overlaps)
    places = gir_with_count(b, &gir_op_max, gir_with_count(b, &gir_op_sub, places, before), 0);
  gir_value last = gir_reduce(b, &gir_op_reduce_max, t->positions, GIR_DIMS(0), true);
  return gir_emit(b, &gir_op_recall, GIR_VALUES(x, gir_binary(b, &gir_op_min, places, last)),
                  GIR_ATTRS(gir_attr_dim("dim", 1), gir_attr_dim("slots", before + size)));
}

gir_value gir_pool_groups(gir_tower *t, gir_value values, gir_value gates) {
  gir_value weights = gir_emit(t->b, &gir_op_softmax, GIR_VALUES(gir_enter_f32(t, gates)),
                               GIR_ATTRS(gir_attr_dim("dim", PLACE)));
  values = gir_mul(t->b, values, gir_leave_f32(t, weights));
  return gir_reduce(t->b, &gir_op_reduce_sum, values, GIR_DIMS(PLACE), false);
}

gir_value gir_as_one_head(gir_tower *t, gir_value x) {
  return gir_reshape_axes(t->b, x, 1, 0, GIR_DIMS(1));
}

gir_value gir_pick_best(gir_tower *t, gir_value queries, gir_value keys, gir_value weights,
                        int64_t count, int64_t group) {
  const gir_value operands[] = {queries, keys, t->positions, weights};
  return gir_emit(t->b, &gir_op_pick_keys, (gir_values){operands, weights == GIR_NO_VALUE ? 3 : 4},
                  GIR_ATTRS(gir_attr_dim("k", count), gir_attr_dim("group", group)));
}

void gir_freeze_indexer(gir_tower *t, size_t inputs_before) {
  for (size_t i = inputs_before; i < t->b->graph->inputs.count; i++)
    gir_freeze_param(t, t->b->graph->inputs.items[i].value);
}

typedef gir_picks indexer(gir_tower *t, gir_value x, gir_value query_source);

static gir_picks run_indexer(gir_tower *t, indexer *pick, gir_value x, gir_value query_source) {
  size_t inputs = t->b->graph->inputs.count;
  const char *outer = gir_enter_module(t, "indexer");
  gir_picks picks = pick(t, x, query_source);
  gir_leave_module(t, outer);
  gir_freeze_indexer(t, inputs);
  return picks;
}

static gir_value rotate_index(gir_tower *t, gir_value x, const gir_rotation *by) {
  if (by && gir_last_dim(t, x) < by->dim)
    return gir_builder_fail(
        t->b, "the indexer's heads are narrower than the %" PRId64 " that rotate", by->dim);
  return gir_rotate(t, x, by);
}

/* The groups within the budget, and perhaps the one that the next token belongs to. */
static gir_picks pick_groups(gir_tower *t, gir_value queries, gir_value keys, gir_value weights) {
  gir_builder *b = t->b;
  int64_t group = gir_count_or(t, "index_kpool", 1), budget = gir_size(t, "index_topk");
  if (budget % group != 0)
    gir_config_fail(t->model, "'%s' is %" PRId64 ", which is no multiple of '%s', %" PRId64,
                    gir_setting(t, "index_topk")->key, budget, gir_setting(t, "index_kpool")->key,
                    group);
  gir_value best = gir_pick_best(t, queries, keys, weights, budget / group, group);
  if (!gir_flag(t, "index_kpool_always_select_tail"))
    return (gir_picks){best, group};
  gir_value tail =
      gir_with_count(b, &gir_op_div, gir_with_count(b, &gir_op_add, t->positions, 1), group);
  tail = gir_reshape(b, gir_cast(b, tail, GIR_I32), GIR_DIMS(t->seq, 1));
  tail = gir_expand(b, tail, GIR_DIMS(t->batch, 1, t->seq, 1));
  return (gir_picks){gir_concat(b, GIR_VALUES(best, tail), -1), group};
}

static gir_value pool_by_gates(gir_tower *t, gir_value keys, gir_value x) {
  gir_builder *b = t->b;
  int64_t size = gir_size(t, "index_kpool"), dim = gir_last_dim(t, keys);
  gir_value bias = gir_module_param(t, "index_kpool_compress_ape", GIR_DIMS(size, dim));
  gir_value weight = gir_module_param(t, "index_kpool_compress_gate", GIR_DIMS(dim, t->width));
  gir_value both =
      gir_concat(b, GIR_VALUES(keys, gir_apply_linear(t, x, weight, GIR_NO_VALUE)), -1);
  gir_value halves[2];
  gir_split_last_axis(halves, t, gir_group_tokens(t, both, size, false), 2);
  return gir_pool_groups(t, halves[0],
                         gir_add(b, gir_cast(b, halves[1], GIR_F32), gir_cast(b, bias, GIR_F32)));
}

/* The scales of the scores and weights are left out, since they change no rank. */
static gir_picks lightning_indexer(gir_tower *t, gir_value x, gir_value query_latent) {
  int64_t heads = gir_size(t, "index_n_heads"), dim = gir_size(t, "index_head_dim");
  gir_rotation own = t->layer->rotation ? *t->layer->rotation : (gir_rotation){0};
  const gir_rotation *rotation = t->layer->rotation ? &own : NULL;
  own.style = gir_word(t, "index_rope_style");
  gir_value queries = gir_linear(t, "wq_b", query_latent, heads * dim, false);
  queries = rotate_index(t, gir_split_heads(t, queries, heads, NULL), rotation);
  gir_value keys = gir_norm_as(t, "k_norm", gir_linear(t, "wk", x, dim, false),
                               (gir_norm_form){GIR_LAYER_NORM, 1e-6});
  keys = gir_count(t, "index_kpool") ? pool_by_gates(t, keys, x) : keys;
  keys = rotate_index(t, gir_as_one_head(t, keys), rotation);
  return pick_groups(t, queries, keys, gir_linear(t, "weights_proj", x, heads, false));
}

static bool shares_picks(gir_tower *t) {
  int64_t index = t->layer->index;
  const gir_json *pattern = gir_setting(t, "index_topk_pattern");
  const char *listed = gir_word(t, "indexer_types"), *letters = gir_json_text(pattern);
  if (!*listed && pattern->kind == GIR_JSON_STRING) {
    if (strspn(letters, "FS") < (size_t)t->layer_count)
      return gir_config_fail(t->model, "'%s' must have F or S for each layer", pattern->key), false;
    return letters[index] == 'S';
  }
  listed = *listed ? listed : gir_word(t, "index_topk_pattern");
  if (*listed && strcmp(listed, "full") != 0 && strcmp(listed, "shared") != 0)
    gir_config_refuse(t->model, "gir does not know the indexer type '%s'", listed);
  if (*listed)
    return strcmp(listed, "shared") == 0;
  return gir_max_i64(index - gir_count(t, "index_skip_topk_offset") + 1, 0) %
             gir_count_or(t, "index_topk_freq", 1) !=
         0;
}

static gir_picks earlier_picks(gir_tower *t) {
  for (int64_t i = t->layer->index; i-- > 0;)
    if (t->layers[i].picks.block)
      return t->layers[i].picks;
  gir_config_fail(t->model, "layer %" PRId64 " shares an indexer, but no layer before it has one",
                  t->layer->index);
  return (gir_picks){0};
}

static gir_value build_indexed_latent(gir_tower *t, gir_value x) {
  gir_value query_latent;
  gir_heads heads = gir_latent_heads(t, x, &query_latent);
  t->layer->picks =
      shares_picks(t) ? earlier_picks(t) : run_indexer(t, lightning_indexer, x, query_latent);
  return gir_attend_to_latents(t, heads);
}

const gir_part gir_part_indexed_latent_attention = {build_indexed_latent,
                                                    gir_prepare_latent_attention};

static gir_picks block_indexer(gir_tower *t, gir_value x, gir_value query_source) {
  int64_t heads = gir_size(t, "index_n_heads"), dim = gir_size(t, "index_head_dim");
  int64_t block = gir_size(t, "index_block_size");
  if (heads != gir_size(t, "num_key_value_heads"))
    gir_config_fail(t->model, "'index_n_heads' must equal the number of key-value heads");
  gir_value queries = gir_linear(t, "q_proj", query_source, heads * dim, false);
  queries = rotate_index(t, gir_split_heads(t, queries, heads, "q_norm"), t->layer->rotation);
  gir_value keys = gir_split_heads(t, gir_linear(t, "k_proj", x, dim, false), 1, "k_norm");
  keys = rotate_index(t, keys, t->layer->rotation);
  return (gir_picks){gir_emit(t->b, &gir_op_pick_keys, GIR_VALUES(queries, keys, t->positions),
                              GIR_ATTRS(gir_attr_dim("k", gir_size(t, "index_topk_blocks")),
                                        gir_attr_dim("block", block),
                                        gir_attr_dim("local", gir_count(t, "index_local_blocks")))),
                     block};
}

static gir_value build_block_indexed(gir_tower *t, gir_value x) {
  t->layer->picks = run_indexer(t, block_indexer, x, x);
  return gir_build_attention(t, x);
}

const gir_part gir_part_block_indexed_attention = {build_block_indexed, gir_prepare_attention};

static gir_value for_each_sample(gir_tower *t, gir_value table) {
  gir_dims whole = GIR_DIMS(t->batch, t->seq, gir_last_dim(t, table));
  return (t->coordinates == GIR_NO_VALUE ? gir_expand : gir_reshape)(t->b, table, whole);
}

/* A group's mean turns as its first token does, so the tokens' cosines and sines go with them. */
static gir_value pool_by_mean(gir_tower *t, gir_value keys) {
  gir_builder *b = t->b;
  gir_rotation first = *t->layer->rotation;
  gir_dim dim = gir_last_dim(t, keys);
  gir_value cos = for_each_sample(t, first.cos), sin = for_each_sample(t, first.sin);
  gir_value groups = gir_group_tokens(t, gir_concat(b, GIR_VALUES(keys, cos, sin), -1),
                                      gir_size(t, "index_kpool"), false);
  gir_value leaders = gir_as_one_head(t, gir_pick(b, groups, PLACE, 0));
  first.cos = gir_slice_last_axis(t, leaders, dim, dim + first.dim);
  first.sin = gir_slice_last_axis(t, leaders, dim + first.dim, dim + 2 * first.dim);
  keys = gir_enter_f32(t, gir_slice_last_axis(t, groups, 0, dim));
  keys = gir_leave_f32(t, gir_reduce(b, &gir_op_reduce_mean, keys, GIR_DIMS(PLACE), false));
  return rotate_index(t, gir_as_one_head(t, gir_norm(t, "k_layernorm", keys)), &first);
}

static gir_picks pooled_indexer(gir_tower *t, gir_value x, gir_value query_source) {
  (void)query_source;
  int64_t heads = gir_size(t, "index_n_heads"), dim = gir_size(t, "index_head_dim");
  x = gir_linear(t, "index_qk_proj", x, (heads + 1) * dim, false);
  gir_value queries =
      gir_split_heads(t, gir_slice_last_axis(t, x, 0, heads * dim), heads, "q_layernorm");
  queries = rotate_index(t, queries, t->layer->rotation);
  gir_value keys = pool_by_mean(t, gir_slice_last_axis(t, x, heads * dim, (heads + 1) * dim));
  return pick_groups(t, queries, keys, GIR_NO_VALUE);
}

static gir_value build_pooled_indexed(gir_tower *t, gir_value x) {
  t->layer->picks = run_indexer(t, pooled_indexer, x, x);
  return gir_build_attention(t, x);
}

const gir_part gir_part_pooled_indexed_attention = {build_pooled_indexed, gir_prepare_attention};
