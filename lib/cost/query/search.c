/* Strategies come in the order that suits the planner's caches. A profile costs far more than a
 * plan, so three facts spare many of them: a larger micro-batch needs no less memory, gradients
 * aside; it takes no less time, unless it is less aligned; and nor does more recomputation. Cuts
 * move with the times, so each bound that is drawn from these holds however the layers are cut. */
#include "cost/query/search.h"

#include <math.h>
#include <stdlib.h>

/* Each length of pipeline takes a pass over the layers, and a graph may have any number. */
enum { MOST_STAGES_FOR_FEWEST = 512 };

/* A strategy whose interleaving, ZeRO stage and recomputation are still open. */
typedef struct candidate {
  gir_strategy strategy;
  double least_us;   /* What its plans that have not fitted yet would take at best. */
  bool is_too_large; /* With the present recomputation. */
} candidate;

typedef struct searcher {
  gir_ranking *ranking;
  gir_search_space space;
  gir_planner *planner;
  const gir_options *options;
  int64_t batch;
  GIR_VEC(candidate) candidates;
} searcher;

static bool allows(int64_t given, int64_t value) { return !given || given == value; }

static const gir_options *options_of(gir_search_space space) {
  return &space.planner->scenario->options;
}

static const gir_target *target_of(gir_search_space space) { return space.planner->pricer->target; }

/* Unless it is given, tp keeps each group inside a node. */
static bool allows_tp(gir_search_space space, int64_t tp, int64_t devices) {
  int64_t given = options_of(space)->mesh.of[GIR_TP], node = target_of(space)->model->gpus_per_node;
  return given ? tp == given : space.heads % tp == 0 && (node % tp == 0 || devices <= node);
}

static bool allows_zero(const gir_options *options, const gir_strategy *strategy) {
  return options->given.zero ? strategy->zero == options->zero
                             : strategy->mesh.of[GIR_DP] > 1 || strategy->zero == GIR_ZERO_OFF;
}

static bool fixes_recompute(const gir_options *options) {
  return options->given.recompute || options->checkpoint;
}

static bool allows_recompute(const gir_options *options, gir_recompute recompute) {
  if (fixes_recompute(options))
    return recompute == options->recompute;
  return recompute != GIR_RECOMPUTE_ATTENTION || options->attention == GIR_ATTENTION_EAGER;
}

static bool is_same_mesh(const gir_strategy *a, const gir_strategy *b) {
  return memcmp(&a->mesh, &b->mesh, sizeof a->mesh) == 0;
}

/* The place in the ranking that a plan on this mesh has to win: the mesh's own, or the last. */
static size_t rival_of(const gir_ranking *ranking, const gir_strategy *strategy) {
  size_t at = 0;
  while (at < ranking->count && at < GIR_RANKED_PLANS - 1 &&
         !is_same_mesh(&ranking->plans[at].strategy, strategy))
    at++;
  return at;
}

static double time_to_beat_us(const gir_ranking *ranking, const gir_strategy *strategy) {
  size_t at = rival_of(ranking, strategy);
  return at < ranking->count ? ranking->plans[at].time_us : INFINITY;
}

static void rank(gir_ranking *ranking, const gir_plan *plan) {
  if (plan->time_us >= time_to_beat_us(ranking, &plan->strategy))
    return;
  size_t at = rival_of(ranking, &plan->strategy);
  ranking->count += at == ranking->count;
  for (; at > 0 && ranking->plans[at - 1].time_us > plan->time_us; at--)
    ranking->plans[at] = ranking->plans[at - 1];
  ranking->plans[at] = *plan;
}

/* Sums over some layers, for one micro-batch. */
typedef struct layer_sums {
  double busy_us;
  double kept_bytes; /* From the forward pass to the backward. */
} layer_sums;

static void add_layer(layer_sums *sums, const gir_layer *layer) {
  sums->busy_us += layer->forward->work.busy_us + layer->backward->work.busy_us;
  sums->kept_bytes += (double)layer->forward->net.bytes;
}

/* With the planner's cuts. A stage's first micro-batch has to get there, and its last back. */
static double least_time_as_cut_us(const searcher *s, const gir_strategy *strategy) {
  const gir_cuts *cuts = &s->planner->cuts;
  double count = (double)gir_micro_batch_count(strategy, s->batch), least_us = 0;
  layer_sums earlier = {0};
  for (size_t stage = 0; stage < cuts->stages; stage++) {
    layer_sums own = {0}, before = earlier;
    GIR_FOR_EACH_LAYER_OF_STAGE (layer, chunk, cuts, stage) {
      add_layer(&own, &s->planner->profile->layers[layer]);
      if (chunk == 0)
        add_layer(&earlier, &s->planner->profile->layers[layer]);
    }
    least_us = fmax(least_us, before.busy_us + count * own.busy_us);
  }
  return least_us;
}

static int64_t most_chunks(const searcher *s, const gir_strategy *strategy) {
  int64_t pp = strategy->mesh.of[GIR_PP];
  bool can_interleave = pp > 1 && gir_micro_batch_count(strategy, s->batch) % pp == 0;
  return can_interleave ? gir_max_i64((int64_t)s->planner->profile->layering.count / pp, 1) : 1;
}

/* That bound, for the best cuts that there could be. */
static double least_time_us(const searcher *s, const gir_strategy *strategy, layer_sums model) {
  double count = (double)gir_micro_batch_count(strategy, s->batch),
         stages = (double)strategy->mesh.of[GIR_PP];
  if (most_chunks(s, strategy) > 1)
    return count * model.busy_us / stages;
  return model.busy_us / (1 - pow(1 - 1 / count, stages));
}

/* A stage with k micro-batches in flight has room for a k-th of its memory from each. */
static bool has_room_for_activations(const searcher *s, const gir_strategy *strategy,
                                     layer_sums model) {
  int64_t count = gir_micro_batch_count(strategy, s->batch);
  double room = 0;
  for (int64_t in_flight = 1; in_flight <= strategy->mesh.of[GIR_PP]; in_flight++)
    room += (double)target_of(s->space)->memory_bytes / (double)gir_min_i64(in_flight, count);
  return model.kept_bytes <= room;
}

/* How near a candidate's plans come to fitting. */
typedef enum fit { TOO_LARGE, FITS_BUT_FOR_GRADIENTS, FITS_BUT_FOR_ALLOCATOR, MAY_FIT } fit;

static fit fit_of(const gir_target *target, const gir_plan *plan) {
  const gir_memory *memory = &plan->memory;
  gir_wide beyond = memory->peak.bytes + memory->context_bytes - target->memory_bytes;
  return gir_memory_fits(memory, target)                    ? MAY_FIT
         : beyond <= 0                                      ? FITS_BUT_FOR_ALLOCATOR
         : beyond <= memory->peak.by_use[GIR_USE_GRADIENTS] ? FITS_BUT_FOR_GRADIENTS
                                                            : TOO_LARGE;
}

static fit try_plan(searcher *s, const gir_strategy *strategy) {
  gir_ranking *ranking = s->ranking;
  gir_plan plan;
  /* The leanest plan matters only until one fits. */
  gir_cutoffs cutoffs = {ranking->count > 0, time_to_beat_us(ranking, strategy)};
  if (gir_planner_evaluate(&plan, s->planner, strategy, s->batch, &cutoffs, GIR_WEIGH_VERDICT,
                           NULL) != GIR_OK)
    return TOO_LARGE;
  if (ranking->costed++ == 0 || plan.memory.peak.bytes < ranking->leanest.memory.peak.bytes)
    ranking->leanest = plan;
  fit found = fit_of(target_of(s->space), &plan);
  if (found == MAY_FIT)
    rank(ranking, &plan);
  return found;
}

/* Tries each interleaving and ZeRO stage, the plainest first so that it wins a tie. */
static fit try_candidate(searcher *s, candidate *c, layer_sums model) {
  gir_strategy strategy = c->strategy;
  fit best = TOO_LARGE;
  bool is_settled = true; /* Every plan has fitted, so more recomputation cannot help. */
  for (strategy.interleave = 1; strategy.interleave <= most_chunks(s, &strategy);
       strategy.interleave++) {
    if (!allows(s->options->interleave, strategy.interleave) ||
        gir_planner_cut(s->planner, &strategy, s->batch, NULL) != GIR_OK)
      continue;
    double least_us = least_time_as_cut_us(s, &strategy);
    for (strategy.zero = 0; strategy.zero < GIR_ZERO_STAGE_COUNT; strategy.zero++) {
      if (!allows_zero(s->options, &strategy))
        continue;
      fit found =
          least_us < time_to_beat_us(s->ranking, &strategy) ? try_plan(s, &strategy) : MAY_FIT;
      is_settled &= found == MAY_FIT;
      best = found > best ? found : best;
    }
  }
  c->least_us = is_settled ? INFINITY : least_time_us(s, &c->strategy, model);
  return best;
}

static bool share_piece(const gir_strategy *a, const gir_strategy *b) {
  return a->mesh.of[GIR_TP] == b->mesh.of[GIR_TP] && a->sequence_parallel == b->sequence_parallel;
}

static int64_t alignment(int64_t size) { return size & -size; }

/* Later candidates with the same piece have no smaller micro-batch. A lone micro-batch needs no
 * room for the gradients of earlier ones. */
static void bound_later_candidates(searcher *s, candidate *tried, fit found, layer_sums model) {
  const candidate *end = s->candidates.items + s->candidates.count;
  for (candidate *c = tried + 1; c < end && share_piece(&c->strategy, &tried->strategy); c++) {
    bool is_lone = gir_micro_batch_count(&c->strategy, s->batch) == 1;
    if (c->strategy.mesh.of[GIR_PP] == 1 && is_same_mesh(&c->strategy, &tried->strategy))
      c->is_too_large |= found < (is_lone ? FITS_BUT_FOR_GRADIENTS : FITS_BUT_FOR_ALLOCATOR);
    c->is_too_large |= s->ranking->count > 0 && !has_room_for_activations(s, &c->strategy, model);
    if (alignment(c->strategy.micro_batch) >= alignment(tried->strategy.micro_batch))
      c->least_us = fmax(c->least_us, least_time_us(s, &c->strategy, model));
  }
}

static void try_candidates(searcher *s, gir_recompute recompute) {
  for (size_t i = 0; i < s->candidates.count; i++)
    s->candidates.items[i].is_too_large = false;
  for (size_t i = 0; i < s->candidates.count; i++) {
    candidate *c = &s->candidates.items[i];
    c->strategy.recompute = recompute;
    if (c->is_too_large || c->least_us >= time_to_beat_us(s->ranking, &c->strategy) ||
        gir_planner_profile(NULL, s->planner, &c->strategy, NULL) != GIR_OK)
      continue;
    layer_sums model = {0};
    for (size_t layer = 0; layer < s->planner->profile->layering.count; layer++)
      add_layer(&model, &s->planner->profile->layers[layer]);
    bound_later_candidates(s, c, try_candidate(s, c, model), model);
  }
}

static int compare_candidates(const void *left, const void *right) {
  const gir_strategy *a = &((const candidate *)left)->strategy;
  const gir_strategy *b = &((const candidate *)right)->strategy;
  const int64_t differences[] = {
      a->mesh.of[GIR_TP] - b->mesh.of[GIR_TP], a->sequence_parallel - b->sequence_parallel,
      a->micro_batch - b->micro_batch, a->mesh.of[GIR_PP] - b->mesh.of[GIR_PP]};
  for (size_t i = 0; i < GIR_COUNT_OF(differences); i++)
    if (differences[i] != 0)
      return differences[i] < 0 ? -1 : 1;
  return 0;
}

/* These three are false if memory is short. */
static bool add_micro_batch(searcher *s, gir_strategy strategy, int64_t micro_batch) {
  strategy.micro_batch = micro_batch;
  if (!allows(s->options->micro_batch, micro_batch) ||
      gir_check_batch(s->planner, &strategy, s->batch, NULL) != GIR_OK)
    return true;
  if (!s->options->sequence_parallel && !GIR_VEC_PUSH(&s->candidates, (candidate){strategy}))
    return false;
  strategy.sequence_parallel = true;
  return strategy.mesh.of[GIR_TP] == 1 || GIR_VEC_PUSH(&s->candidates, (candidate){strategy});
}

static bool add_mesh(searcher *s, gir_strategy mesh) {
  int64_t share = gir_replica_batch(&mesh, s->batch);
  for (int64_t size = 1; size <= share / size; size++)
    if (share % size == 0 && (!add_micro_batch(s, mesh, size) ||
                              (size < share / size && !add_micro_batch(s, mesh, share / size))))
      return false;
  return true;
}

static bool list_candidates(searcher *s) {
  const int64_t *given = s->options->mesh.of;
  int64_t devices = s->ranking->devices;
  for (int64_t tp = 1; tp <= devices; tp++) {
    if (devices % tp != 0 || !allows_tp(s->space, tp, devices))
      continue;
    for (int64_t pp = 1; pp <= devices / tp; pp++) {
      int64_t dp = devices / tp / pp;
      gir_strategy mesh = {
          {{[GIR_DP] = dp, [GIR_TP] = tp, [GIR_PP] = pp, [GIR_CP] = 1, [GIR_EP] = 1}},
          .interleave = s->options->interleave};
      if (dp * tp * pp == devices && allows(given[GIR_PP], pp) && allows(given[GIR_DP], dp) &&
          !add_mesh(s, mesh))
        return false;
    }
  }
  if (s->candidates.count > 0)
    qsort(s->candidates.items, s->candidates.count, sizeof(candidate), compare_candidates);
  return true;
}

/* The search has asked only whether it fits. */
static gir_status weigh_in_full(gir_plan *plan, gir_search_space space, gir_diags *diags) {
  gir_plan weighed;
  GIR_TRY(gir_planner_evaluate(&weighed, space.planner, &plan->strategy, plan->batch, NULL,
                               GIR_WEIGH_ALL, diags));
  plan->memory = weighed.memory;
  plan->fullest_stage = weighed.fullest_stage;
  return GIR_OK;
}

gir_status gir_rank_plans(gir_ranking *out, gir_search_space space, int64_t devices, int64_t batch,
                          gir_diags *diags) {
  *out = (gir_ranking){devices};
  searcher s = {out, space, space.planner, options_of(space), batch};
  bool has_room = list_candidates(&s);
  /* The plans without recomputation come first, as they set the times to beat. */
  for (gir_recompute recompute = 0; has_room && recompute < GIR_RECOMPUTE_COUNT; recompute++)
    if (allows_recompute(s.options, recompute))
      try_candidates(&s, recompute);
  GIR_VEC_FREE(&s.candidates);
  for (size_t i = 0; has_room && i < out->count; i++)
    GIR_TRY(weigh_in_full(&out->plans[i], space, diags));
  return has_room ? GIR_OK : gir_out_of_memory(diags);
}

static bool fits(gir_plan *out, gir_search_space space, const gir_strategy *strategy, int64_t batch,
                 const gir_cutoffs *cutoffs) {
  return allows_zero(options_of(space), strategy) &&
         gir_planner_evaluate(out, space.planner, strategy, batch, cutoffs, GIR_WEIGH_VERDICT,
                              NULL) == GIR_OK &&
         gir_memory_fits(&out->memory, target_of(space));
}

bool gir_find_simpler_plan(gir_plan *out, gir_search_space space, const gir_plan *best) {
  gir_strategy strategy = best->strategy;
  for (strategy.zero = 0; strategy.zero < best->strategy.zero; strategy.zero++)
    if (fits(out, space, &strategy, best->batch, &(gir_cutoffs){true, INFINITY}) &&
        100 * out->time_us <= (100 + GIR_TIE_PERCENT) * best->time_us)
      return weigh_in_full(out, space, NULL) == GIR_OK;
  return false;
}

static bool fits_with_some_zero(gir_search_space space, gir_strategy strategy, int64_t batch) {
  gir_plan plan;
  for (strategy.zero = 0; strategy.zero < GIR_ZERO_STAGE_COUNT; strategy.zero++)
    if (fits(&plan, space, &strategy, batch, NULL))
      return true;
  return false;
}

/* With the batch rounded up until the strategy divides it, more replicas never need more memory. */
static bool fits_if_rounded(gir_search_space space, gir_strategy strategy, gir_batch_rule rule) {
  int64_t unit = strategy.mesh.of[GIR_DP] * strategy.micro_batch *
                 (strategy.interleave > 1 ? strategy.mesh.of[GIR_PP] : 1);
  int64_t batch = gir_batch_on(rule, gir_device_count(&strategy.mesh));
  return fits_with_some_zero(space, strategy, gir_ceil_div(batch, unit) * unit);
}

/* The least dp up to `most` that fits, or 0. One replica is tried apart, as it has no buckets. */
static int64_t fewest_replicas(gir_search_space space, gir_strategy strategy, gir_batch_rule rule,
                               int64_t most) {
  int64_t given = options_of(space)->mesh.of[GIR_DP], too_few = given ? given - 1 : 0,
          *dp = &strategy.mesh.of[GIR_DP];
  most = gir_min_i64(most, given ? given : rule.per_device ? most : rule.fixed);
  *dp = 1;
  if (too_few == 0 && most > 0 &&
      fits_with_some_zero(space, strategy, gir_batch_on(rule, gir_device_count(&strategy.mesh))))
    return 1;
  *dp = most;
  if (most <= too_few || !fits_if_rounded(space, strategy, rule))
    return 0;
  int64_t enough = most;
  while (too_few + 1 < enough) {
    *dp = too_few + (enough - too_few) / 2;
    *(fits_if_rounded(space, strategy, rule) ? &enough : &too_few) = *dp;
  }
  for (*dp = enough; *dp <= most; ++*dp)
    if (fits_with_some_zero(space, strategy, gir_batch_on(rule, gir_device_count(&strategy.mesh))))
      return *dp;
  return 0;
}

/* Lowers *fewest if that tp can. */
static void try_pipelines(int64_t *fewest, gir_search_space space, gir_strategy strategy,
                          gir_batch_rule rule) {
  if (gir_planner_profile(NULL, space.planner, &strategy, NULL) != GIR_OK)
    return;
  int64_t longest =
      gir_min_i64((int64_t)space.planner->profile->layering.count, MOST_STAGES_FOR_FEWEST);
  int64_t tp = strategy.mesh.of[GIR_TP], *pp = &strategy.mesh.of[GIR_PP];
  int64_t limit = allows_tp(space, tp, GIR_MAX_DEVICES) ? GIR_MAX_DEVICES
                                                        : target_of(space)->model->gpus_per_node;
  for (*pp = strategy.interleave > 1 ? 2 : 1; *pp <= longest; ++*pp) {
    int64_t replica = tp * *pp, most = gir_min_i64(*fewest - 1, limit) / replica;
    int64_t dp = allows(options_of(space)->mesh.of[GIR_PP], *pp)
                     ? fewest_replicas(space, strategy, rule, most)
                     : 0;
    if (dp > 0)
      *fewest = dp * replica;
  }
}

/* Only the choices that need the least memory are tried. */
int64_t gir_fewest_devices(gir_search_space space, gir_batch_rule batch) {
  const gir_options *options = options_of(space);
  gir_strategy strategy = {.mesh.of = {[GIR_CP] = 1, [GIR_EP] = 1},
                           .micro_batch = gir_max_i64(options->micro_batch, 1),
                           .interleave = gir_max_i64(options->interleave, 1),
                           .recompute = fixes_recompute(options) ? (gir_recompute)options->recompute
                                                                 : GIR_RECOMPUTE_FULL};
  int64_t fewest = GIR_MAX_DEVICES + 1, given = options->mesh.of[GIR_TP],
          *tp = &strategy.mesh.of[GIR_TP];
  for (*tp = given ? given : target_of(space)->model->gpus_per_node;
       *tp > options->sequence_parallel; --*tp) {
    strategy.sequence_parallel = *tp > 1;
    if (*tp < fewest && allows_tp(space, *tp, *tp))
      try_pipelines(&fewest, space, strategy, batch);
  }
  return fewest > GIR_MAX_DEVICES ? 0 : fewest;
}
