/* How each token chooses its experts, and how much each counts. Its settings:
 *
 *   num_experts, num_experts_per_tok, norm_topk_prob, routed_scaling_factor, router_bias
 *   scoring_func       softmax (the default), sigmoid or sqrtsoftplus
 *   num_hash_layers    the first layers, or those of the type hash_moe, look up the token's experts
 *   scores_chosen      only the chosen logits are scored
 *   router_dtype       "f32" for the product too, or "model" for nothing; else the scores are f32
 *   correction         a bias that moves the choice and not the weights: a "buffer" or a "param"
 *   n_group, topk_group  the choice is among the best groups, by their two best scores
 *   topk_method        group_limited_greedy goes by a group's best score, and greedy has no groups
 *   mixes_in_f32       the weights stay in f32 */
#include "formats/config/parts/feed_forward.h"

#include <math.h>

static gir_value top(gir_builder *b, gir_value x, int64_t k) {
  return gir_emit(b, &gir_op_top_k, GIR_VALUES(x), GIR_ATTRS(gir_attr_dim("k", k)));
}

static gir_value logits_of(gir_tower *t, gir_value tokens, int64_t experts) {
  gir_builder *b = t->b;
  gir_value weight = gir_module_param(t, "weight", GIR_DIMS(experts, gir_last_dim(t, tokens)));
  gir_value bias =
      gir_flag(t, "router_bias") ? gir_module_param(t, "bias", GIR_DIMS(experts)) : GIR_NO_VALUE;
  if (gir_word_is(t, "router_dtype", "f32")) {
    tokens = gir_enter_f32(t, tokens);
    weight = gir_cast(b, weight, GIR_F32);
  }
  gir_value logits = gir_apply_linear(t, tokens, weight, bias);
  return gir_word_is(t, "router_dtype", "model") ? logits : gir_enter_f32(t, logits);
}

static gir_value score(gir_tower *t, gir_value logits) {
  const char *name = gir_word(t, "scoring_func");
  if (strcmp(name, "sqrtsoftplus") == 0)
    return gir_unary(t->b, &gir_op_sqrt, gir_unary(t->b, &gir_op_softplus, logits));
  if (*name && strcmp(name, "softmax") != 0 && strcmp(name, "sigmoid") != 0)
    gir_config_refuse(t->model, "gir does not know the scoring_func '%s'", name);
  return gir_unary(t->b, strcmp(name, "sigmoid") == 0 ? &gir_op_sigmoid : &gir_op_softmax, logits);
}

static gir_value correction_of(gir_tower *t, int64_t experts) {
  static const char name[] = "gate.e_score_correction_bias";
  if (gir_word_is(t, "correction", "param"))
    return gir_freeze_param(
        t, gir_module_weight(t, name, GIR_ROLE_PARAM, GIR_F32, GIR_DIMS(1, experts)));
  return *gir_word(t, "correction")
             ? gir_module_weight(t, name, GIR_ROLE_BUFFER, GIR_F32, GIR_DIMS(experts))
             : GIR_NO_VALUE;
}

static gir_value score_groups(gir_tower *t, gir_value grouped) {
  if (gir_word_is(t, "topk_method", "group_limited_greedy"))
    return gir_reduce(t->b, &gir_op_reduce_max, grouped, GIR_DIMS(-1), false);
  gir_value best = top(t->b, grouped, gir_min_i64(2, gir_last_dim(t, grouped)));
  return gir_reduce(t->b, &gir_op_reduce_sum, best, GIR_DIMS(-1), false);
}

/* The scores, with those outside the best groups hidden. */
static gir_value limit_to_groups(gir_tower *t, gir_value scores, int64_t experts) {
  gir_builder *b = t->b;
  int64_t groups = gir_count(t, "n_group"), kept = gir_count_or(t, "topk_group", groups);
  if (groups == 0 || gir_word_is(t, "topk_method", "greedy"))
    return scores;
  if (experts % groups != 0 || kept > groups)
    return gir_builder_fail(b,
                            "the %" PRId64 " experts cannot form %" PRId64
                            " equal groups, of which a token picks %" PRId64,
                            experts, groups, kept);
  const gir_type *type = gir_builder_type_of(b, scores);
  gir_dim tokens = type->dims[0];
  gir_dims grouped = GIR_DIMS(tokens, groups, experts / groups);
  gir_value best =
      gir_later_result(top(b, score_groups(t, gir_reshape(b, scores, grouped)), kept), 1);
  gir_value marks = gir_expand(b, gir_scalar(b, GIR_BOOL, 1), GIR_DIMS(tokens, kept));
  gir_value is_kept =
      gir_emit(b, &gir_op_scatter_elements,
               GIR_VALUES(gir_zeros(b, GIR_BOOL, GIR_DIMS(tokens, groups)), best, marks),
               GIR_ATTRS(gir_attr_dim("dim", 1)));
  is_kept = gir_expand(b, gir_reshape(b, is_kept, GIR_DIMS(tokens, groups, 1)), grouped);
  return gir_where(b, gir_reshape(b, is_kept, gir_type_dims(type)), scores,
                   gir_scalar(b, type->dtype, -INFINITY));
}

static gir_routing choose(gir_tower *t, gir_value logits, gir_value correction, int64_t picks) {
  gir_builder *b = t->b;
  if (gir_flag(t, "scores_chosen")) {
    gir_value best = top(b, logits, picks);
    return (gir_routing){score(t, best), gir_later_result(best, 1)};
  }
  gir_value scores = score(t, logits);
  gir_value ranked =
      correction == GIR_NO_VALUE ? scores : gir_add(b, gir_cast(b, scores, GIR_F32), correction);
  gir_value best = top(b, limit_to_groups(t, ranked, gir_last_dim(t, logits)), picks);
  gir_routing chosen = {best, gir_later_result(best, 1)};
  if (correction != GIR_NO_VALUE)
    chosen.weights = gir_emit(b, &gir_op_gather_elements, GIR_VALUES(scores, chosen.experts),
                              GIR_ATTRS(gir_attr_dim("dim", 1)));
  return chosen;
}

static bool is_hashed(gir_tower *t) {
  const char *type = gir_word(t, "mlp_layer_types");
  return *type ? strcmp(type, "hash_moe") == 0 : t->layer->index < gir_count(t, "num_hash_layers");
}

static gir_routing look_up(gir_tower *t, gir_value logits, int64_t picks) {
  gir_builder *b = t->b;
  gir_value table = gir_module_weight(t, "tid2eid", GIR_ROLE_BUFFER, GIR_I64,
                                      GIR_DIMS(gir_size(t, "vocab_size"), picks));
  gir_value ids = gir_reshape(b, t->input_ids, GIR_DIMS(gir_builder_type_of(b, logits)->dims[0]));
  gir_value experts = gir_binary(b, &gir_op_gather, table, ids);
  return (gir_routing){gir_emit(b, &gir_op_gather_elements, GIR_VALUES(score(t, logits), experts),
                                GIR_ATTRS(gir_attr_dim("dim", 1))),
                       experts};
}

gir_routing gir_route_tokens(gir_tower *t, gir_value tokens) {
  gir_builder *b = t->b;
  int64_t experts = gir_size(t, "num_experts"), picks = gir_size(t, "num_experts_per_tok");
  if (picks > experts)
    gir_config_fail(t->model,
                    "'num_experts_per_tok' is %" PRId64 ", but there are %" PRId64 " experts",
                    picks, experts);
  gir_value correction = is_hashed(t) ? GIR_NO_VALUE : correction_of(t, experts);
  const char *outer = gir_enter_module(t, "gate");
  gir_value logits = logits_of(t, tokens, experts);
  gir_routing chosen =
      is_hashed(t) ? look_up(t, logits, picks) : choose(t, logits, correction, picks);
  if (gir_flag(t, "norm_topk_prob"))
    chosen.weights = gir_div(b, chosen.weights,
                             gir_reduce(b, &gir_op_reduce_sum, chosen.weights, GIR_DIMS(-1), true));
  chosen.weights = gir_scale_by(t, chosen.weights, "routed_scaling_factor");
  if (!gir_flag(t, "mixes_in_f32"))
    chosen.weights = gir_leave_f32(t, chosen.weights);
  gir_leave_module(t, outer);
  return chosen;
}
