/* The frequencies of rotary position embeddings, under each way of stretching them. */
#include "formats/config/parts/rope.h"

#include <math.h>

#define TURN 6.283185307179586

typedef struct stretch {
  gir_model *model;
  const gir_json *keys;
  double theta, factor, trained_positions;
  int64_t pairs;
} stretch;

static double number(const stretch *s, const char *key, double absent) {
  return gir_config_number(s->model, gir_json_member(s->keys, key), absent);
}

/* `share` is how much of the full stretch this frequency takes; it is clamped to [0, 1]. */
static void slow_down(double *frequency, const stretch *s, double share) {
  share = fmin(fmax(share, 0), 1);
  *frequency *= 1 - share + share / s->factor;
}

static void stretch_linearly(gir_rope *rope, const stretch *s) {
  for (int64_t i = 0; i < s->pairs; i++)
    slow_down(&rope->frequencies[i], s, 1);
}

static void stretch_as_llama3(gir_rope *rope, const stretch *s) {
  double low = number(s, "low_freq_factor", 1), high = number(s, "high_freq_factor", 4);
  for (int64_t i = 0; i < s->pairs; i++) {
    double turns = s->trained_positions * rope->frequencies[i] / TURN;
    slow_down(&rope->frequencies[i], s, (high - turns) / (high - low));
  }
}

/* The pair that turns so often over the trained positions. */
static double pair_with_turns(const stretch *s, double turns) {
  return (double)s->pairs * log(s->trained_positions / (turns * TURN)) / log(s->theta);
}

static double yarn_scale(const stretch *s, double weight) {
  return s->factor <= 1 ? 1 : 0.1 * weight * log(s->factor) + 1;
}

static void stretch_as_yarn(gir_rope *rope, const stretch *s) {
  double first = pair_with_turns(s, number(s, "beta_fast", 32));
  double last = pair_with_turns(s, number(s, "beta_slow", 1));
  bool rounds = gir_config_flag(s->model, gir_json_member(s->keys, "truncate"), true);
  first = fmax(rounds ? floor(first) : first, 0);
  last = fmin(rounds ? ceil(last) : last, (double)(2 * s->pairs - 1));
  double span = last == first ? 0.001 : last - first;
  for (int64_t i = 0; i < s->pairs; i++)
    slow_down(&rope->frequencies[i], s, ((double)i - first) / span);
  double some = number(s, "mscale", 0), all = number(s, "mscale_all_dim", 0);
  rope->scale =
      number(s, "attention_factor",
             some > 0 && all > 0 ? yarn_scale(s, some) / yarn_scale(s, all) : yarn_scale(s, 1));
}

static void divide_by_list(double *out, const double *in, const stretch *s, const char *key) {
  const gir_json *factors = gir_json_member(s->keys, key);
  if (factors->count != s->pairs)
    gir_config_fail(s->model, "'%s' must list %" PRId64 " numbers", key, s->pairs);
  for (int64_t i = 0; out && i < s->pairs; i++)
    out[i] = in[i] / gir_config_number(s->model, gir_json_item(factors, (size_t)i), 1);
}

static void stretch_as_longrope(gir_rope *rope, const stretch *s) {
  rope->long_frequencies = gir_model_alloc(s->model, (size_t)s->pairs, sizeof(double));
  divide_by_list(rope->long_frequencies, rope->frequencies, s, "long_factor");
  divide_by_list(rope->frequencies, rope->frequencies, s, "short_factor");
  rope->scale = number(s, "attention_factor",
                       s->factor <= 1 ? 1 : sqrt(1 + log(s->factor) / log(s->trained_positions)));
}

/* Only a share of the pairs turn, at the frequencies that they would have if all did. */
static void stop_slow_pairs(gir_rope *rope, const stretch *s) {
  double turning = floor(number(s, "partial_rotary_factor", 1) * (double)s->pairs);
  for (int64_t i = 0; i < s->pairs; i++)
    rope->frequencies[i] = (double)i < turning ? rope->frequencies[i] / s->factor : 0;
}

static const struct kind {
  const char *name;
  void (*apply)(gir_rope *rope, const stretch *s);
} kinds[] = {
    {"default"},
    {"mrope"}, /* Text has the same position on each of its axes. */
    {"axial"},
    {"dynamic"}, /* It stretches only past the trained positions, and at the same cost. */
    {"linear", stretch_linearly},
    {"proportional", stop_slow_pairs},
    {"llama3", stretch_as_llama3},
    {"yarn", stretch_as_yarn},
    {"longrope", stretch_as_longrope},
    {"su", stretch_as_longrope},
};

static const struct kind *find_kind(const stretch *s) {
  const char *name = gir_config_word(s->model, gir_json_member(s->keys, "type"), "default");
  name = gir_config_word(s->model, gir_json_member(s->keys, "rope_type"), name);
  /* The first long Phi-3 called its factors yarn. */
  if (gir_json_member(s->keys, "long_factor")->count && strcmp(name, "yarn") == 0)
    name = "longrope";
  for (size_t i = 0; i < GIR_COUNT_OF(kinds); i++)
    if (strcmp(kinds[i].name, name) == 0)
      return &kinds[i];
  gir_config_refuse(s->model, "gir does not know the rope_type '%s'", name);
  return kinds;
}

/* rope_scaling is the older place. An empty one keeps a layer from the model's stretch. */
const gir_json *gir_rope_keys(gir_tower *t) {
  const gir_json *old = gir_setting(t, "rope_scaling"), *all = gir_setting(t, "rope_parameters");
  const char *key = gir_word(t, "rope_key");
  const gir_json *own = gir_json_member(all, *key       ? key
                                             : t->layer ? t->layer->type
                                                        : GIR_FULL_ATTENTION);
  if (gir_json_is_null(own))
    own = gir_json_member(all, GIR_FULL_ATTENTION);
  const gir_json *keys = old->count || (!gir_json_is_null(old) && gir_json_is_null(own)) ? old
                         : gir_json_is_null(own)                                         ? all
                                                                                         : own;
  return gir_config_group(t->model, keys, GIR_JSON_BEGIN_OBJECT);
}

double gir_rope_number(gir_tower *t, const char *key) {
  return gir_config_number(t->model, gir_json_member(gir_rope_keys(t), key), gir_number(t, key));
}

gir_rope gir_read_rope(gir_tower *t, int64_t pairs) {
  double positions = gir_number(t, "max_position_embeddings");
  double trained = gir_number(t, "original_max_position_embeddings");
  stretch s = {t->model, gir_rope_keys(t), gir_rope_number(t, "rope_theta"), .pairs = pairs};
  s.trained_positions =
      trained > 0 ? trained : number(&s, "original_max_position_embeddings", positions);
  s.factor = number(&s, "factor", positions / s.trained_positions);
  const struct kind *kind = find_kind(&s);
  if (s.theta == 0 || (kind->apply && !(s.factor > 0 && s.trained_positions > 0)))
    gir_config_fail(t->model,
                    "the base, factor and positions of the rotary embedding must be above 0");
  gir_rope rope = {gir_model_alloc(t->model, (size_t)pairs, sizeof(double)), .scale = 1,
                   .trained_positions = s.trained_positions, .score_scale = 1};
  if (t->b->status != GIR_OK || !rope.frequencies)
    return rope;
  for (int64_t i = 0; i < pairs; i++)
    rope.frequencies[i] = pow(s.theta, -(double)i / (double)pairs);
  if (kind->apply) {
    kind->apply(&rope, &s);
    rope.scale = gir_flag(t, "lacks_rope_scale") ? number(&s, "attention_factor", 1) : rope.scale;
    rope.score_scale = pow(yarn_scale(&s, number(&s, "mscale_all_dim", 0)), 2);
  }
  return rope;
}
