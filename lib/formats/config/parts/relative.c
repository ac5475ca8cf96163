/* Attention by the distance between tokens: T5's learned bias, and DeBERTa's attention between the
 * contents of tokens and their distances. */
#include "formats/config/parts/attention.h"
#include "formats/config/parts/parts.h"
#include "ops/language_model.h"
#include "ops/shaping.h"

#include <math.h>

enum { LONGEST_REACH = 1 << 16 };

gir_value gir_key_distances(gir_tower *t) {
  gir_builder *b = t->b;
  gir_value keys = gir_iota(b, GIR_I64, t->seq);
  if (!gir_flag(t, "is_encoder"))
    gir_builder_set_name(b, keys, gir_name(b->context, gir_text_of(GIR_KEY_POSITIONS)));
  return gir_sub(b, keys, gir_reshape(b, t->positions, GIR_DIMS(t->seq, 1)));
}

/* The bucket of each key for each query. Past `reach`, it must no longer change. A table keeps the
 * edges of the buckets where PyTorch's rounding has them, whatever the device. */
static gir_value buckets_by(gir_tower *t, int64_t (*bucket)(gir_tower *t, int64_t distance),
                            int64_t reach) {
  gir_builder *b = t->b;
  if (reach > LONGEST_REACH)
    gir_config_fail(t->model, "relative positions may reach at most %d tokens", LONGEST_REACH);
  size_t count = 2 * (size_t)reach + 1;
  gir_dim *table = b->status == GIR_OK ? gir_model_alloc(t->model, count, sizeof *table) : NULL;
  if (!table)
    return GIR_NO_VALUE;
  for (int64_t distance = -reach; distance <= reach; distance++)
    table[reach + distance] = bucket(t, distance);
  gir_value places =
      gir_emit(b, &gir_op_clamp,
               GIR_VALUES(gir_add(b, gir_key_distances(t), gir_scalar_dim(b, GIR_I64, reach))),
               GIR_ATTRS(gir_attr_float("min", 0), gir_attr_float("max", (double)(2 * reach))));
  return gir_binary(b, &gir_op_gather,
                    gir_const(b, gir_build_type(b, GIR_I64, GIR_DIMS((int64_t)count)),
                              gir_attr_dims("value", (gir_dims){table, count})),
                    places);
}

/* Near keys have a bucket each, and the others share them on a logarithmic scale. */
static int64_t t5_bucket(gir_tower *t, int64_t distance) {
  bool is_encoder = gir_flag(t, "is_encoder");
  int64_t count = gir_size(t, "position_buckets") / (is_encoder ? 2 : 1), exact = count / 2;
  int64_t first = is_encoder && distance > 0 ? count : 0;
  distance = is_encoder ? llabs(distance) : gir_max_i64(-distance, 0);
  if (distance < exact)
    return first + distance;
  double range = log(gir_number(t, "relative_attention_max_distance") / (double)exact);
  float steps = logf((float)distance / (float)exact) / (float)range * (float)(count - exact);
  return first + (int64_t)fmax(fmin((double)exact + truncf(steps), (double)count - 1), 0);
}

gir_value gir_relative_bias(gir_tower *t) {
  const char *outer = gir_enter_module(t, "relative_attention_bias");
  gir_value table = gir_module_param(
      t, "weight",
      GIR_DIMS(gir_size(t, "relative_attention_num_buckets"), gir_size(t, "num_attention_heads")));
  gir_value buckets = buckets_by(t, t5_bucket, gir_size(t, "relative_attention_max_distance"));
  gir_value bias = gir_binary(t->b, &gir_op_gather, table, buckets);
  gir_leave_module(t, outer);
  return gir_transpose(t->b, bias, GIR_DIMS(2, 0, 1));
}

/* What DeBERTa's layers share. */
typedef struct distances {
  gir_value embeddings; /* [1, 2 * span, width] */
  gir_value buckets;    /* [queries, keys] */
} distances;

/* These settings are -1 when they are off. */
static int64_t count_if_on(gir_tower *t, const char *name, int64_t otherwise) {
  return gir_json_number(gir_setting(t, name)) > 0 ? gir_size(t, name) : otherwise;
}

static int64_t deberta_reach(gir_tower *t) {
  return count_if_on(t, "max_relative_positions", gir_size(t, "max_position_embeddings"));
}

static int64_t deberta_span(gir_tower *t) {
  return count_if_on(t, "position_buckets", deberta_reach(t));
}

static int64_t deberta_bucket(gir_tower *t, int64_t distance) {
  int64_t span = deberta_span(t), exact = count_if_on(t, "position_buckets", 0) / 2;
  double size = (double)llabs(distance);
  if (exact > 0 && size > (double)exact) {
    float range = logf((float)((double)(deberta_reach(t) - 1) / (double)exact));
    size = ceilf(logf((float)size / (float)exact) / range * (float)(exact - 1)) + (double)exact;
  }
  return (int64_t)fmax(
      fmin((double)span - copysign(size, (double)distance), (double)(2 * span - 1)), 0);
}

/* The setting is a list of words, or one string with bars between them. */
static bool mentions(gir_tower *t, const char *name, const char *word) {
  const gir_json *value = gir_setting(t, name);
  GIR_FOR_EACH_JSON (item, value)
    if (strcmp(gir_json_text(item), word) == 0)
      return true;
  return strcasestr(gir_json_text(value), word);
}

static void prepare_distances(gir_tower *t) {
  distances *d = t->layer == t->layers ? gir_model_alloc(t->model, 1, sizeof *d) : NULL;
  if (!d)
    return;
  t->shared = d;
  bool is_relative = gir_flag(t, "relative_attention");
  gir_dims shape = GIR_DIMS(1, 2 * deberta_span(t), t->width);
  const char *outer = gir_enter_module(t, "encoder");
  d->embeddings = is_relative
                      ? gir_module_param(t, "rel_embeddings.weight", (gir_dims){shape.items + 1, 2})
                      : gir_zeros(t->b, t->model->dtype, shape);
  d->embeddings = gir_norm(t, mentions(t, "norm_rel_ebd", "layer_norm") ? "LayerNorm" : NULL,
                           gir_reshape(t->b, d->embeddings, shape));
  d->buckets = is_relative ? buckets_by(t, deberta_bucket, deberta_reach(t) + 1) : GIR_NO_VALUE;
  gir_leave_module(t, outer);
}

typedef struct projected {
  gir_value contents, distances;
} projected;

/* `own` names the projection of the distances, unless they share that of the contents. */
static projected project(gir_tower *t, const char *name, const char *own, gir_value x,
                         gir_value embeddings) {
  int64_t heads = gir_size(t, "num_attention_heads"), width = heads * gir_size(t, "head_dim");
  bool shares = gir_flag(t, "share_att_key");
  const char *outer = gir_enter_module(t, name);
  gir_value weight = gir_module_param(t, "weight", GIR_DIMS(width, t->width));
  gir_value bias = gir_module_param(t, "bias", GIR_DIMS(width));
  projected made = {gir_apply_linear(t, x, weight, bias), GIR_NO_VALUE};
  if (embeddings != GIR_NO_VALUE && shares)
    made.distances = gir_apply_linear(t, embeddings, weight, bias);
  gir_leave_module(t, outer);
  if (embeddings != GIR_NO_VALUE && !shares && own)
    made.distances = gir_linear(t, own, embeddings, width, true);
  made.contents = gir_split_heads(t, made.contents, heads, NULL);
  if (made.distances != GIR_NO_VALUE)
    made.distances = gir_split_heads(t, made.distances, heads, NULL);
  return made;
}

/* Each token's product with its distance to every other. */
static gir_value score(gir_tower *t, gir_value contents, gir_value by_distance, gir_value buckets,
                       double scale) {
  gir_builder *b = t->b;
  gir_value all = gir_matmul(b, contents, gir_swap_axes(b, by_distance, -2, -1));
  buckets = gir_expand(b, buckets,
                       GIR_DIMS(t->batch, gir_size(t, "num_attention_heads"), t->seq, t->seq));
  gir_value picked = gir_emit(b, &gir_op_gather_elements, GIR_VALUES(all, buckets),
                              GIR_ATTRS(gir_attr_dim("dim", -1)));
  return gir_times(b, picked, scale);
}

static gir_value attend_disentangled(gir_tower *t, gir_value x) {
  gir_builder *b = t->b;
  const distances *d = t->shared;
  bool to_keys = mentions(t, "pos_att_type", "c2p"),
       to_queries = mentions(t, "pos_att_type", "p2c");
  bool is_relative = gir_flag(t, "relative_attention");
  double scale = 1 / sqrt((double)(gir_size(t, "head_dim") * (1 + to_keys + to_queries)));
  const char *outer = gir_enter_module(t, "self");
  gir_value embeddings =
      is_relative ? gir_dropout(t, d->embeddings, "residual_dropout") : GIR_NO_VALUE;
  projected q = project(t, "query_proj", to_queries ? "pos_query_proj" : NULL, x, embeddings);
  projected k = project(t, "key_proj", to_keys ? "pos_key_proj" : NULL, x, embeddings);
  projected v = project(t, "value_proj", NULL, x, GIR_NO_VALUE);
  gir_value *bias = &t->layer->mask;
  if (is_relative && to_keys)
    *bias = score(t, q.contents, k.distances, d->buckets, scale);
  if (is_relative && to_queries) {
    gir_value turned = score(t, k.contents, q.distances, gir_swap_axes(b, d->buckets, 0, 1), scale);
    turned = gir_swap_axes(b, turned, -2, -1);
    *bias = to_keys ? gir_add(b, *bias, turned) : turned;
  }
  x = gir_attend(t, (gir_heads){q.contents, k.contents, v.contents}, scale, (gir_attr){0});
  x = gir_merge_heads(t, x);
  gir_leave_module(t, outer);
  return gir_linear(t, "o_proj", x, t->width, true);
}

const gir_part gir_part_disentangled_attention = {attend_disentangled, prepare_distances};
