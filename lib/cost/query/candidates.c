#include "cost/query/candidates.h"

#include "ir/polynomial.h"

#include <stdlib.h>

typedef struct lister {
  gir_candidates *list;
  gir_search_space space;
  const gir_options *options;
  int64_t devices, batch;
} lister;

bool gir_allows_degree(gir_search_space space, gir_parallel_axis axis, int64_t degree,
                       int64_t devices) {
  int64_t given = gir_space_options(space)->mesh.of[axis];
  int64_t node = gir_space_target(space)->model->gpus_per_node;
  if (given || degree == 1)
    return !given || degree == given;
  const gir_scenario *scenario = space.planner->scenario;
  if (axis != GIR_DP && scenario->options.train && scenario->framework->only_replicates)
    return false;
  switch (axis) {
  case GIR_TP: /* Each group stays inside a node. */
    return space.heads % degree == 0 && (node % degree == 0 || devices <= node);
  case GIR_CP: /* Each device takes a part from either end. */
    return space.length > 0 && space.length % (2 * degree) == 0;
  case GIR_EP:
    return space.experts > 0 && space.experts % degree == 0;
  default:
    return true;
  }
}

bool gir_allows_zero(const gir_scenario *scenario, const gir_strategy *strategy) {
  const gir_options *options = &scenario->options;
  if (options->given.zero || !options->train)
    return strategy->zero == options->zero;
  if (strategy->zero == GIR_ZERO_1 && scenario->framework->only_replicates)
    return false;
  return strategy->zero == GIR_ZERO_OFF ||
         (gir_replicas_of(&strategy->mesh, false).devices > 1 &&
          gir_has_zero_stage(scenario->framework, strategy->zero));
}

bool gir_allows_recompute(const gir_options *options, gir_recompute recompute) {
  if (options->given.recompute || options->checkpoint || !options->train)
    return recompute == options->recompute;
  return recompute == GIR_RECOMPUTE_ATTENTION ? options->attention == GIR_ATTENTION_EAGER
                                              : recompute != GIR_RECOMPUTE_MODULES;
}

/* Devices that split several samples do the same work, and exchange less, if each takes some whole
 * ones. But under cp the sort of a mixture without ep is priced apart from the graph, and may come
 * out cheaper, so there the least cp is kept. */
static bool is_needless(const lister *l, const gir_strategy *strategy) {
  const int64_t *given = l->options->mesh.of, *of = strategy->mesh.of;
  int64_t common = gir_gcd(of[GIR_CP], strategy->micro_batch);
  bool is_free = !given[GIR_CP] && !given[GIR_DP] && !l->options->micro_batch;
  bool spares_sort = l->space.experts > 0 && of[GIR_EP] == 1 && common == of[GIR_CP] &&
                     (common == 2 || common % 2 == 1);
  return is_free && l->space.planner->batch && common > 1 && !spares_sort;
}

/* These are false if memory is short. */
static bool add_recomputations(const lister *l, gir_strategy strategy) {
  for (strategy.recompute = 0; strategy.recompute < GIR_RECOMPUTE_COUNT; strategy.recompute++)
    if (gir_allows_recompute(l->options, strategy.recompute) &&
        !GIR_VEC_PUSH(l->list, (gir_candidate){strategy}))
      return false;
  return true;
}

static bool add_micro_batch(const lister *l, gir_strategy strategy, int64_t micro_batch) {
  strategy.micro_batch = micro_batch;
  if ((l->options->micro_batch && l->options->micro_batch != micro_batch) ||
      is_needless(l, &strategy) ||
      gir_check_batch(l->space.planner, &strategy, l->batch, NULL) != GIR_OK)
    return true;
  bool must_split = gir_splits_tokens(l->space.planner->scenario, &strategy.mesh);
  if (!must_split && !add_recomputations(l, strategy))
    return false;
  /* A decode step has one token, and no sequence to split. */
  bool is_of_no_use = l->options->step == GIR_STEP_DECODE && !must_split;
  strategy.sequence_parallel = true;
  return strategy.mesh.of[GIR_TP] == 1 || is_of_no_use || add_recomputations(l, strategy);
}

static bool add_mesh(const lister *l, gir_degrees mesh) {
  gir_strategy s = {mesh, .interleave = l->options->interleave,
                    .context_method = gir_choose_context_method(l->space.planner, &mesh)};
  int64_t share = gir_replica_batch(&s, l->batch);
  for (int64_t size = 1; size <= share / size; size++)
    if (share % size == 0 && (!add_micro_batch(l, s, size) ||
                              (size < share / size && !add_micro_batch(l, s, share / size))))
      return false;
  return true;
}

/* Chooses the axes from that turn on. `left` is what the earlier ones leave of the devices. */
static bool add_meshes(const lister *l, gir_degrees mesh, size_t turn, int64_t left) {
  static const gir_parallel_axis order[] = {GIR_PP, GIR_TP, GIR_CP, GIR_DP, GIR_EP};
  if (turn == GIR_COUNT_OF(order))
    return add_mesh(l, mesh);
  gir_parallel_axis axis = order[turn];
  int64_t whole = axis == GIR_EP ? l->devices / mesh.of[GIR_PP] : left;
  for (int64_t small = 1; small <= whole / small; small++) {
    int64_t divisors[] = {small, whole / small};
    for (size_t i = 0; whole % small == 0 && i <= (small < divisors[1]); i++) {
      mesh.of[axis] = divisors[i];
      if ((axis != GIR_DP || divisors[i] == left) &&
          gir_allows_degree(l->space, axis, divisors[i], l->devices) &&
          !add_meshes(l, mesh, turn + 1, whole / divisors[i]))
        return false;
    }
  }
  return true;
}

static int compare_candidates(const void *left, const void *right) {
  const gir_strategy *a = &((const gir_candidate *)left)->strategy;
  const gir_strategy *b = &((const gir_candidate *)right)->strategy;
  const int64_t *of_a = a->mesh.of, *of_b = b->mesh.of;
  const int64_t differences[] = {(int64_t)a->recompute - b->recompute,
                                 of_a[GIR_TP] - of_b[GIR_TP],
                                 of_a[GIR_CP] - of_b[GIR_CP],
                                 of_b[GIR_EP] - of_a[GIR_EP],
                                 a->sequence_parallel - b->sequence_parallel,
                                 a->micro_batch - b->micro_batch,
                                 of_a[GIR_PP] - of_b[GIR_PP]};
  for (size_t i = 0; i < GIR_COUNT_OF(differences); i++)
    if (differences[i] != 0)
      return differences[i] < 0 ? -1 : 1;
  return 0;
}

bool gir_list_candidates(gir_candidates *out, gir_search_space space, int64_t devices,
                         int64_t batch) {
  lister l = {out, space, gir_space_options(space), devices, batch};
  if (!add_meshes(&l, (gir_degrees){0}, 0, devices))
    return false;
  if (out->count > 0)
    qsort(out->items, out->count, sizeof *out->items, compare_candidates);
  return true;
}
