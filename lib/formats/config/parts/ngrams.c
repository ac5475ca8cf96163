/* Qwen 4's embeddings of the last few tokens, from hash tables. Their settings:
 *
 *   ple_layer_ids      the layers that have them, counted from 1
 *   ple_embed_dim, ple_conv_kernel_size, ngram_size, heads_per_ngram, eos_token_id
 *   ngram_vocab_size_base, make_ngram_vocab_size_divisible_by */
#include "formats/config/parts/streams.h"

#include "formats/config/parts/mixing.h"
#include "ops/shaping.h"

#include <math.h>

enum { BATCH, SEQ, STREAM, FEATURE };
enum { MOST_TABLES = 1024 };

static bool is_prime(int64_t n) {
  for (int64_t divisor = 2; divisor * divisor <= n; divisor++)
    if (n % divisor == 0)
      return false;
  return n > 1;
}

/* Each head of each such layer has a table, whose size is the next prime. */
static int64_t count_rows(gir_tower *t, int64_t heads) {
  int64_t earlier = 0, rows = 0, size = gir_size(t, "ngram_vocab_size_base");
  for (int64_t number = 1; number <= t->layer->index; number++)
    earlier += gir_lists(t, "ple_layer_ids", number);
  if (heads > MOST_TABLES / (earlier + 1)) {
    gir_config_fail(t->model, "the n-grams need more than the limit of %d tables", MOST_TABLES);
    return 1;
  }
  for (int64_t table = 0; table < (earlier + 1) * heads; size++)
    if (is_prime(size) && table++ >= earlier * heads)
      rows += size;
  int64_t multiple = gir_size(t, "make_ngram_vocab_size_divisible_by");
  return gir_ceil_div(rows, multiple) * multiple;
}

static gir_value end_of_text(gir_tower *t) {
  const gir_json *ids = gir_setting(t, "eos_token_id");
  const gir_json *first = ids->kind == GIR_JSON_BEGIN_ARRAY ? gir_json_item(ids, 0) : ids;
  if (gir_json_is_null(first))
    gir_config_fail(t->model, "'ple_layer_ids' needs an 'eos_token_id'");
  return gir_scalar_dim(t->b, GIR_I64, gir_config_count(t->model, first, 0));
}

static gir_value buffer(gir_tower *t, const char *name, int64_t count) {
  return gir_module_weight(t, name, GIR_ROLE_BUFFER, GIR_I64, GIR_DIMS(count));
}

/* A row of the table for each head of each length from 2 on. No n-gram reaches into an earlier
 * text, or before the first token: it has the end-of-text token there. */
static gir_value hash_ngrams(gir_tower *t, int64_t longest, int64_t heads) {
  gir_builder *b = t->b;
  gir_value multipliers = buffer(t, "layer_multipliers", longest), end = end_of_text(t);
  gir_value places =
      gir_sub(b, gir_reshape(b, t->positions, GIR_DIMS(t->seq, 1)), gir_iota(b, GIR_I64, longest));
  gir_value tokens = gir_emit(b, &gir_op_recall,
                              GIR_VALUES(t->input_ids, gir_with_number(b, &gir_op_max, places, 0)),
                              GIR_ATTRS(gir_attr_dim("dim", SEQ), gir_attr_dim("slots", longest)));
  tokens = gir_where(b, gir_with_number(b, &gir_op_lt, places, 0), end, tokens);
  gir_value hash = GIR_NO_VALUE, later = GIR_NO_VALUE, hashes[MOST_TABLES + 1];
  for (int64_t i = 0; i < longest; i++) {
    gir_value token = gir_slice_last_axis(t, tokens, i, i + 1);
    later = i > 1 ? gir_where(b, gir_binary(b, &gir_op_eq, later, end), end, token) : token;
    gir_value term = gir_mul(b, later, gir_slice_last_axis(t, multipliers, i, i + 1));
    hash = hashes[i] = i ? gir_binary(b, &gir_op_xor, hash, term) : term;
  }
  hash = gir_concat(b, (gir_values){hashes + 1, (size_t)longest - 1}, -1);
  gir_dims by_length = GIR_DIMS(longest - 1, heads / (longest - 1));
  hash = gir_binary(b, &gir_op_mod, gir_open_heads(t, hash, longest - 1),
                    gir_reshape(b, buffer(t, "ngram_heads_vocab_sizes", heads), by_length));
  return gir_add(b, gir_close_heads(t, hash), buffer(t, "ngram_heads_offsets", heads));
}

static gir_value look_up(gir_tower *t) {
  int64_t longest = gir_size(t, "ngram_size"), width = gir_count_or(t, "ple_embed_dim", t->width);
  int64_t heads = (longest - 1) * gir_size(t, "heads_per_ngram");
  if (heads == 0 || width % heads != 0)
    return gir_builder_fail(t->b, "'ple_embed_dim' is no multiple of the %" PRId64 " n-gram heads",
                            heads);
  int64_t rows = count_rows(t, heads);
  if (t->b->status != GIR_OK)
    return GIR_NO_VALUE;
  const char *outer = gir_enter_module(t, "ple_embedding");
  gir_value x =
      gir_embedding(t, "ngram_embedding", hash_ngrams(t, longest, heads), rows, width / heads);
  gir_leave_module(t, outer);
  return gir_close_heads(t, x);
}

/* By how well each stream agrees with the n-grams' key for it. */
static gir_value gate_of(gir_tower *t, gir_value keys, gir_value streams) {
  gir_builder *b = t->b;
  gir_value x = gir_mul(b, keys, gir_norm_streams(t, "norm_query", streams));
  x = gir_open_heads(t, x, gir_size(t, "hc_count"));
  x = gir_times(b, gir_reduce(b, &gir_op_reduce_sum, x, GIR_DIMS(FEATURE), true),
                1 / sqrt((double)t->width));
  gir_value size = gir_emit(b, &gir_op_clamp, GIR_VALUES(gir_unary(b, &gir_op_abs, x)),
                            GIR_ATTRS(gir_attr_float("min", 1e-6)));
  size = gir_unary(b, &gir_op_sqrt, size);
  return gir_unary(b, &gir_op_sigmoid, gir_mul(b, size, gir_unary(b, &gir_op_sign, x)));
}

gir_value gir_embed_ngrams(gir_tower *t, gir_value streams) {
  if (!gir_lists(t, "ple_layer_ids", t->layer->index + 1))
    return GIR_NO_VALUE;
  const char *outer = gir_enter_module(t, "ple");
  gir_value x = look_up(t);
  gir_value keys = gir_linear(t, "key_proj", x, gir_last_dim(t, streams), false);
  keys = gir_norm_streams(t, "norm_key", keys);
  x = gir_open_heads(t, gir_linear(t, "value_proj", x, t->width, false), 1);
  x = gir_close_heads(t, gir_mul(t->b, gate_of(t, keys, streams), x));
  gir_conv_form form = {gir_size(t, "ple_conv_kernel_size"), false, "ple_activation",
                        gir_size(t, "ngram_size")};
  x = gir_add(t->b, x, gir_causal_conv1d(t, "conv1d", gir_norm_streams(t, "norm_conv", x), form));
  gir_leave_module(t, outer);
  return x;
}
