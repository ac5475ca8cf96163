/* Branch and bound. The piece with the most promising candidate is tried next, at each micro-batch
 * that could still win a place, and what it shows raises the bounds of the others. */
#include "cost/query/candidates.h"

#include <math.h>
#include <stdlib.h>

/* While nothing fits, a candidate that cannot is still tried if it may be this much leaner. */
#define LEANER_SHARE 0.75

/* A plan whose tensors fit, and which the allocator has not seen yet. */
typedef struct finalist {
  gir_plan plan;
  size_t turn;
} finalist;

typedef struct searcher {
  gir_ranking *ranking;
  gir_search_space space;
  gir_planner *planner;
  const gir_options *options;
  int64_t batch;
  gir_candidates candidates;
  GIR_VEC(finalist) finalists;
  bool failed; /* Memory ran short. */
} searcher;

/* cp only takes devices from dp, so a mesh is listed with the cp that suits it best. */
static bool are_rivals(const gir_strategy *a, const gir_strategy *b) {
  const int64_t *of_a = a->mesh.of, *of_b = b->mesh.of;
  return of_a[GIR_TP] == of_b[GIR_TP] && of_a[GIR_PP] == of_b[GIR_PP] &&
         of_a[GIR_EP] == of_b[GIR_EP];
}

/* The place in the ranking that a plan on this mesh has to win: the mesh's own, or the last. */
static size_t rival_of(const gir_ranking *ranking, const gir_strategy *strategy) {
  size_t at = 0;
  while (at < ranking->count && at < GIR_RANKED_PLANS - 1 &&
         !are_rivals(&ranking->plans[at].strategy, strategy))
    at++;
  return at;
}

static double time_to_beat_us(const gir_ranking *ranking, const gir_strategy *strategy) {
  size_t at = rival_of(ranking, strategy);
  return at < ranking->count ? ranking->plans[at].time_us : INFINITY;
}

static void rank(gir_ranking *ranking, const gir_plan *plan) {
  size_t at = rival_of(ranking, &plan->strategy);
  ranking->count += at == ranking->count;
  for (; at > 0 && ranking->plans[at - 1].time_us > plan->time_us; at--)
    ranking->plans[at] = ranking->plans[at - 1];
  ranking->plans[at] = *plan;
}

static bool is_open(const searcher *s, const gir_candidate *c) {
  const gir_target *target = gir_space_target(s->space);
  const gir_ranking *ranking = s->ranking;
  if (c->is_closed || c->least_us >= time_to_beat_us(ranking, &c->strategy))
    return false;
  return c->least_bytes <= (double)(target->memory_bytes - gir_context_bytes(target, s->options)) ||
         (ranking->count == 0 &&
          c->least_bytes < LEANER_SHARE * (double)ranking->leanest.memory.peak.bytes);
}

/* Gives the peak of its tensors, or of as many stages as showed that it is of no use. */
static gir_usage try_plan(searcher *s, const gir_strategy *strategy) {
  gir_ranking *ranking = s->ranking;
  gir_plan plan;
  /* The leanest plan matters only until one fits. */
  gir_cutoffs cutoffs = {ranking->count > 0, time_to_beat_us(ranking, strategy)};
  if (gir_planner_evaluate(&plan, s->planner, strategy, s->batch, &cutoffs, GIR_WEIGH_TENSORS,
                           NULL) != GIR_OK)
    return (gir_usage){0};
  if (ranking->costed++ == 0 || plan.memory.peak.bytes < ranking->leanest.memory.peak.bytes)
    ranking->leanest = plan;
  if (plan.time_us < cutoffs.busy_us)
    s->failed |= !GIR_VEC_PUSH(&s->finalists, ((finalist){plan, s->finalists.count}));
  return plan.memory.peak;
}

static int compare_finalists(const void *left, const void *right) {
  const finalist *a = left, *b = right;
  if (a->plan.time_us != b->plan.time_us)
    return a->plan.time_us < b->plan.time_us ? -1 : 1;
  return a->turn < b->turn ? -1 : 1;
}

/* The allocator is slow, so it sees the fastest first, and only those that could still be shown. */
static void rank_finalists(searcher *s) {
  if (s->finalists.count > 0)
    qsort(s->finalists.items, s->finalists.count, sizeof(finalist), compare_finalists);
  for (size_t i = 0; i < s->finalists.count; i++) {
    const gir_plan *plan = &s->finalists.items[i].plan;
    gir_plan weighed;
    if (plan->time_us < time_to_beat_us(s->ranking, &plan->strategy) &&
        gir_plan_fits(&weighed, s->space, &plan->strategy, s->batch, NULL))
      rank(s->ranking, plan);
  }
  s->finalists.count = 0;
}

/* Tries each interleaving and ZeRO stage, the plainest first so that it wins a tie. */
static void try_candidate(searcher *s, const gir_candidate *c, int64_t layers) {
  gir_strategy strategy = c->strategy;
  gir_usage least = {.bytes = -1};
  int64_t given = s->options->train ? s->options->interleave : 1,
          most = gir_most_chunks(&strategy, layers, s->batch);
  for (strategy.interleave = 1; strategy.interleave <= most; strategy.interleave++) {
    if ((given && given != strategy.interleave) ||
        gir_planner_cut(s->planner, &strategy, s->batch, NULL) != GIR_OK)
      continue;
    bool may_win = gir_least_time_as_cut_us(s->planner, &strategy, s->batch) <
                   time_to_beat_us(s->ranking, &strategy);
    for (strategy.zero = 0; strategy.zero < GIR_ZERO_STAGE_COUNT; strategy.zero++) {
      if (!gir_allows_zero(s->planner->scenario, &strategy))
        continue;
      gir_usage peak = may_win ? try_plan(s, &strategy) : (gir_usage){0};
      least = least.bytes < 0 || peak.bytes < least.bytes ? peak : least;
    }
  }
  rank_finalists(s);
  if (least.bytes > 0)
    gir_bound_by_peak(s->candidates, &c->strategy, &least, s->space, s->batch);
}

static bool share_graph(const gir_candidate *a, const gir_candidate *b) {
  return gir_share_piece(&a->strategy, &b->strategy) &&
         a->strategy.recompute == b->strategy.recompute;
}

static void try_piece(searcher *s, gir_candidate *member) {
  gir_candidate *c = member, *end = s->candidates.items + s->candidates.count;
  gir_evidence known = {0};
  while (c > s->candidates.items && share_graph(c - 1, member))
    c--;
  for (; c < end && share_graph(c, member); c++) {
    if (is_open(s, c) && c->strategy.micro_batch != known.strategy.micro_batch &&
        gir_planner_profile(NULL, s->planner, &c->strategy, NULL) == GIR_OK) {
      known = gir_gather_evidence(s->planner, &c->strategy);
      gir_bound_by_profile(s->candidates, &known, s->space, s->batch);
    }
    bool is_tried = is_open(s, c) && c->strategy.micro_batch == known.strategy.micro_batch;
    c->is_closed = true;
    if (is_tried)
      try_candidate(s, c, known.layers);
  }
}

/* NULL if none is open. */
static gir_candidate *find_most_promising(const searcher *s) {
  gir_candidate *best = NULL;
  for (gir_candidate *c = s->candidates.items; c < s->candidates.items + s->candidates.count; c++)
    if ((!best || c->least_us < best->least_us) && is_open(s, c))
      best = c;
  return best;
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

/* Plans that share a piece go together. The best is last, as its profile is wanted again. */
static gir_status weigh_ranking(gir_ranking *ranking, gir_search_space space, gir_diags *diags) {
  for (size_t first = ranking->count; first-- > 0;) {
    const gir_strategy *own = &ranking->plans[first].strategy;
    bool leads = true;
    for (size_t i = 0; i < first; i++)
      leads &= !gir_share_piece(&ranking->plans[i].strategy, own);
    for (size_t i = ranking->count; leads && i-- > first;)
      if (gir_share_piece(&ranking->plans[i].strategy, own))
        GIR_TRY(weigh_in_full(&ranking->plans[i], space, diags));
  }
  return GIR_OK;
}

gir_status gir_rank_plans(gir_ranking *out, gir_search_space space, int64_t devices, int64_t batch,
                          gir_diags *diags) {
  *out = (gir_ranking){devices};
  searcher s = {out, space, space.planner, gir_space_options(space), batch};
  s.failed = !gir_list_candidates(&s.candidates, space, devices, batch);
  for (gir_candidate *next; !s.failed && (next = find_most_promising(&s));)
    try_piece(&s, next);
  GIR_VEC_FREE(&s.candidates);
  GIR_VEC_FREE(&s.finalists);
  return s.failed ? gir_out_of_memory(diags) : weigh_ranking(out, space, diags);
}

bool gir_plan_fits(gir_plan *out, gir_search_space space, const gir_strategy *strategy,
                   int64_t batch, const gir_cutoffs *cutoffs) {
  return gir_allows_zero(space.planner->scenario, strategy) &&
         gir_planner_evaluate(out, space.planner, strategy, batch, cutoffs, GIR_WEIGH_VERDICT,
                              NULL) == GIR_OK &&
         gir_memory_fits(&out->memory, gir_space_target(space));
}

bool gir_find_simpler_plan(gir_plan *out, gir_search_space space, const gir_plan *best) {
  gir_strategy strategy = best->strategy;
  for (strategy.zero = 0; strategy.zero < best->strategy.zero; strategy.zero++)
    if (gir_plan_fits(out, space, &strategy, best->batch, &(gir_cutoffs){true, INFINITY}) &&
        100 * out->time_us <= (100 + GIR_TIE_PERCENT) * best->time_us)
      return weigh_in_full(out, space, NULL) == GIR_OK;
  return false;
}
