/* The fewest devices on which some plan fits. Only the choices that need the least memory are
 * tried. */
#include "cost/query/candidates.h"

#include "ir/polynomial.h"

/* Each length of pipeline takes a pass over the layers, and a graph may have any number. */
enum { MOST_STAGES = 512 };

typedef struct counter {
  gir_search_space space;
  gir_batch_rule rule;
  int64_t fewest; /* So far. */
} counter;

static bool fits_with_some_zero(const counter *c, gir_strategy strategy, int64_t batch) {
  gir_plan plan;
  for (strategy.zero = GIR_ZERO_STAGE_COUNT; strategy.zero-- > 0;)
    if (gir_plan_fits(&plan, c->space, &strategy, batch, NULL))
      return true;
  return false;
}

static int64_t batch_for(const counter *c, const gir_strategy *strategy) {
  return gir_batch_on(c->rule, gir_device_count(&strategy->mesh));
}

/* With the batch rounded up until the strategy divides it, more replicas never need more memory. */
static bool fits_if_rounded(const counter *c, gir_strategy strategy) {
  int64_t unit = strategy.mesh.of[GIR_DP] * strategy.micro_batch *
                 (strategy.interleave > 1 ? strategy.mesh.of[GIR_PP] : 1);
  return fits_with_some_zero(c, strategy, gir_ceil_div(batch_for(c, &strategy), unit) * unit);
}

/* The least dp up to `most` that fits, or 0. It counts in the steps that ep allows. One replica is
 * tried apart, as it has no buckets. */
static int64_t fewest_replicas(const counter *c, gir_strategy strategy, int64_t most) {
  int64_t *of = strategy.mesh.of, *dp = &of[GIR_DP];
  int64_t given = gir_space_options(c->space)->mesh.of[GIR_DP];
  int64_t step = of[GIR_EP] / gir_gcd(of[GIR_EP], of[GIR_TP] * of[GIR_CP]);
  int64_t too_few = given ? (given - 1) / step : 0;
  most = gir_min_i64(most, given ? given : c->rule.per_device ? most : c->rule.fixed);
  *dp = 1;
  if (too_few == 0 && step == 1 && most > 0 &&
      fits_with_some_zero(c, strategy, batch_for(c, &strategy)))
    return 1;
  int64_t enough = most / step;
  *dp = enough * step;
  if (enough <= too_few || !fits_if_rounded(c, strategy))
    return 0;
  while (too_few + 1 < enough) {
    int64_t middle = too_few + (enough - too_few) / 2;
    *dp = middle * step;
    *(fits_if_rounded(c, strategy) ? &enough : &too_few) = middle;
  }
  for (*dp = enough * step; *dp <= most; *dp += step)
    if (fits_with_some_zero(c, strategy, batch_for(c, &strategy)))
      return *dp;
  return 0;
}

/* Whether some pipeline on that piece takes fewer devices than any before. */
static bool try_piece(counter *c, gir_strategy strategy) {
  gir_search_space space = c->space;
  int64_t *of = strategy.mesh.of, before = c->fewest;
  strategy.sequence_parallel = of[GIR_TP] > 1;
  strategy.context_method = gir_choose_context_method(space.planner, &strategy.mesh);
  if (gir_max_i64(of[GIR_TP] * of[GIR_CP], of[GIR_EP]) >= c->fewest ||
      gir_planner_profile(NULL, space.planner, &strategy, NULL) != GIR_OK)
    return false;
  int64_t longest = gir_min_i64((int64_t)space.planner->profile->layering.count, MOST_STAGES);
  int64_t limit = gir_allows_degree(space, GIR_TP, of[GIR_TP], GIR_MAX_DEVICES)
                      ? GIR_MAX_DEVICES
                      : gir_space_target(space)->model->gpus_per_node;
  for (of[GIR_PP] = strategy.interleave > 1 ? 2 : 1; of[GIR_PP] <= longest; of[GIR_PP]++) {
    int64_t replica = of[GIR_TP] * of[GIR_CP] * of[GIR_PP];
    int64_t most = gir_min_i64(c->fewest - 1, limit) / replica;
    int64_t dp = gir_allows_degree(space, GIR_PP, of[GIR_PP], GIR_MAX_DEVICES)
                     ? fewest_replicas(c, strategy, most)
                     : 0;
    if (dp > 0)
      c->fewest = dp * replica;
  }
  return c->fewest < before;
}

/* Doubles an axis that is not given, and leaves it where it did best. */
static void try_doubling(counter *c, gir_strategy *best, gir_parallel_axis axis) {
  gir_strategy strategy = *best;
  int64_t *degree = &strategy.mesh.of[axis];
  for (*degree *= 2; gir_allows_degree(c->space, axis, *degree, 0) && *degree < c->fewest;
       *degree *= 2)
    if (try_piece(c, strategy))
      *best = strategy;
}

int64_t gir_fewest_devices(gir_search_space space, gir_batch_rule batch) {
  const gir_options *options = gir_space_options(space);
  const int64_t *given = options->mesh.of;
  counter c = {space, batch, GIR_MAX_DEVICES + 1};
  gir_strategy plainest = {.micro_batch = gir_max_i64(options->micro_batch, 1),
                           .interleave = gir_max_i64(options->interleave, 1),
                           .recompute = GIR_RECOMPUTE_FULL};
  while (!gir_allows_recompute(options, plainest.recompute))
    plainest.recompute--;
  for (gir_parallel_axis axis = 0; axis < GIR_PARALLEL_AXES; axis++)
    plainest.mesh.of[axis] = gir_max_i64(given[axis], 1);
  int64_t *tp = &plainest.mesh.of[GIR_TP];
  for (*tp = given[GIR_TP] ? given[GIR_TP] : gir_space_target(space)->model->gpus_per_node;
       *tp > options->sequence_parallel; --*tp) {
    if (!gir_allows_degree(space, GIR_TP, *tp, *tp))
      continue;
    gir_strategy strategy = plainest;
    (void)try_piece(&c, strategy);
    try_doubling(&c, &strategy, GIR_EP);
    try_doubling(&c, &strategy, GIR_CP);
  }
  return c.fewest > GIR_MAX_DEVICES ? 0 : c.fewest;
}
