/* DeepSeek V4's attention. One head is both key and value. A token sees a short window of those,
 * and beyond it entries that each pool a group of tokens: all of them if the layer is heavily
 * compressed, and otherwise those that an indexer picks. Its settings:
 *
 *   num_attention_heads, head_dim, q_lora_rank, o_groups, o_lora_rank, sliding_window
 *   partial_rotary_factor or qk_rope_head_dim   the end of each head rotates
 *   compress_rate                               the tokens in a group
 *   index_n_heads, index_head_dim, index_topk */
#include "formats/config/parts/indexed.h"

#include "formats/config/parts/mixing.h"
#include "ops/shaping.h"

#include <math.h>

enum { BATCH, GROUP, PLACE, FEATURE };
#define USUAL_ROTARY_SHARE 0.125

static gir_value rotate_end(gir_tower *t, gir_value x, const gir_rotation *by) {
  gir_dim dim = gir_last_dim(t, x);
  if (dim < by->dim)
    return gir_builder_fail(t->b, "a head is narrower than the %" PRId64 " that rotate", by->dim);
  gir_value rest = gir_slice_last_axis(t, x, 0, dim - by->dim);
  x = gir_rotate(t, gir_slice_last_axis(t, x, dim - by->dim, dim), by);
  return gir_concat(t->b, GIR_VALUES(rest, x), -1);
}

/* Of each token's two halves, the first counts in the next group, and the second in its own. */
static gir_value overlap(gir_tower *t, gir_value groups, int64_t size, gir_value lacks_earlier) {
  gir_builder *b = t->b;
  gir_value halves[2];
  gir_split_last_axis(halves, t, groups, 2);
  gir_value earlier = gir_slice_axis(b, halves[0], PLACE, (gir_range){0, size, 1});
  if (lacks_earlier != GIR_NO_VALUE)
    earlier = gir_where(b, lacks_earlier, gir_scalar_like(b, earlier, -INFINITY), earlier);
  gir_value own = gir_slice_axis(b, halves[1], PLACE, (gir_range){size, 2 * size, 1});
  return gir_concat(b, GIR_VALUES(earlier, own), PLACE);
}

/* Gives [batch, 1, groups, dim]. */
static gir_value compress(gir_tower *t, gir_value x, int64_t dim) {
  gir_builder *b = t->b;
  bool overlaps = gir_layer_is(t, GIR_COMPRESSED_SPARSE);
  int64_t size = gir_size(t, "compress_rate"), width = overlaps ? 2 * dim : dim;
  gir_value values = gir_linear(t, "kv_proj", x, width, false);
  gir_value gates = gir_linear(t, "gate_proj", x, width, false), halves[2];
  gir_value bias = gir_module_param(t, "position_bias", GIR_DIMS(size, width));
  x = gir_group_tokens(t, gir_concat(b, GIR_VALUES(values, gates), -1), size, overlaps);
  gir_split_last_axis(halves, t, x, 2);
  values = halves[0];
  gates = gir_add(b, halves[1], overlaps ? gir_concat(b, GIR_VALUES(bias, bias), 0) : bias);
  gir_value starts = gir_group_starts(t, size);
  if (overlaps) {
    gir_value is_first = gir_with_number(b, &gir_op_eq, starts, 0);
    values = overlap(t, values, size, GIR_NO_VALUE);
    gates = overlap(t, gates, size, gir_reshape_axes(b, is_first, 1, 0, GIR_DIMS(1, 1)));
  }
  x = gir_as_one_head(t, gir_norm(t, "kv_norm", gir_pool_groups(t, values, gates)));
  gir_rotation at_starts = gir_rotation_at(t, t->layer->rotation, starts);
  return rotate_end(t, x, &at_starts);
}

static gir_value pick_entries(gir_tower *t, gir_value x, gir_value query_latent) {
  int64_t heads = gir_size(t, "index_n_heads"), dim = gir_size(t, "index_head_dim");
  size_t inputs = t->b->graph->inputs.count;
  const char *outer = gir_enter_module(t, "indexer");
  gir_value keys = compress(t, x, dim);
  gir_value queries = gir_linear(t, "q_b_proj", query_latent, heads * dim, false);
  queries = rotate_end(t, gir_split_heads(t, queries, heads, NULL), t->layer->rotation);
  gir_value weights = gir_linear(t, "scorer.weights_proj", x, heads, false);
  gir_value picks = gir_pick_best(t, queries, keys, weights, gir_size(t, "index_topk"),
                                  gir_size(t, "compress_rate"));
  gir_leave_module(t, outer);
  gir_freeze_indexer(t, inputs);
  return picks;
}

static gir_value attend(gir_tower *t, gir_value x, gir_value query_latent, gir_heads heads) {
  bool compresses = !gir_layer_is(t, GIR_SLIDING_ATTENTION);
  bool picks = gir_layer_is(t, GIR_COMPRESSED_SPARSE);
  int64_t dim = gir_size(t, "head_dim");
  gir_value operands[7] = {heads.query, heads.key, heads.value, t->positions};
  size_t count = 4;
  const char *outer = gir_enter_module(t, "compressor");
  gir_value entries = compresses ? compress(t, x, dim) : GIR_NO_VALUE;
  if (picks)
    operands[count++] = pick_entries(t, x, query_latent);
  if (compresses)
    operands[count++] = entries;
  gir_leave_module(t, outer);
  operands[count++] = gir_module_param(t, "sinks", GIR_DIMS(gir_size(t, "num_attention_heads")));
  return gir_emit(t->b, &gir_op_sparse_attention, (gir_values){operands, count},
                  GIR_ATTRS(gir_attr_float("scale", gir_score_scale(t, dim)),
                            gir_attr_dim("block", picks), gir_attr_bool("sinks", true),
                            gir_attr_dim("window", gir_size(t, "sliding_window")),
                            gir_attr_dim("group", compresses ? gir_size(t, "compress_rate") : 0)));
}

/* Each group of heads has its own rows of the weight. */
static gir_value project_groups(gir_tower *t, gir_value x) {
  gir_builder *b = t->b;
  int64_t groups = gir_size(t, "o_groups"), rank = gir_size(t, "o_lora_rank");
  gir_dim each = gir_last_dim(t, x) / groups, tokens = gir_dim_mul(b->context, t->batch, t->seq);
  if (gir_last_dim(t, x) % groups != 0)
    return gir_builder_fail(b, "the heads' features cannot form %" PRId64 " equal 'o_groups'",
                            groups);
  const char *outer = gir_enter_module(t, "o_a_proj");
  gir_value weight = gir_module_param(t, "weight", GIR_DIMS(groups * rank, each));
  weight = gir_swap_axes(b, gir_reshape(b, weight, GIR_DIMS(groups, rank, each)), 1, 2);
  x = gir_swap_axes(b, gir_reshape(b, x, GIR_DIMS(tokens, groups, each)), 0, 1);
  x = gir_swap_axes(b, gir_matmul(b, x, weight), 0, 1);
  x = gir_reshape(b, x, GIR_DIMS(t->batch, t->seq, groups * rank));
  gir_leave_module(t, outer);
  return x;
}

static gir_value build(gir_tower *t, gir_value x) {
  int64_t count = gir_size(t, "num_attention_heads"), dim = gir_size(t, "head_dim");
  gir_rotation back = *t->layer->rotation;
  gir_value latent =
      gir_norm(t, "q_a_norm", gir_linear(t, "q_a_proj", x, gir_size(t, "q_lora_rank"), false));
  gir_value queries = gir_linear(t, "q_b_proj", latent, gir_width_of_heads(t, count, dim), false);
  queries = gir_plain_norm(t, "q_b_norm", gir_split_heads(t, queries, count, NULL));
  queries = rotate_end(t, queries, &back);
  gir_value both = gir_split_heads(t, gir_linear(t, "kv_proj", x, dim, false), 1, "kv_norm");
  both = rotate_end(t, both, &back);
  x = attend(t, x, latent, (gir_heads){queries, both, both});
  /* The values were rotated as keys, so the result turns back by the query's position. */
  back.sin = gir_unary(t->b, &gir_op_neg, back.sin);
  x = gir_merge_heads(t, rotate_end(t, x, &back));
  return gir_linear(t, "o_b_proj", project_groups(t, x), t->width, false);
}

static void prepare(gir_tower *t) {
  double share = gir_rope_number(t, "partial_rotary_factor"), dim = (double)gir_size(t, "head_dim");
  gir_prepare_rotation(
      t, share > 0 ? (int64_t)(dim * fmin(share, 1))
                   : gir_count_or(t, "qk_rope_head_dim", (int64_t)(dim * USUAL_ROTARY_SHARE)));
}

const gir_part gir_part_compressed_attention = {build, prepare};
