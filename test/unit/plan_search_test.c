/* --plan against costing every strategy through --mesh, one by one. */
#include "cost/query/job.h"
#include "cost/query/search.h"
#include "report/cost/plan.h"
#include "support/unit.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { LAYERS = 4, SEEDS = 12 };

/* Sized for a 16 GiB device, so that some plans need ZeRO or recomputation and some never fit. */
static const char config[] = "{\"model_type\": \"gpt2\", \"n_layer\": 4, \"n_embd\": 6144,"
                             " \"n_head\": 48, \"n_positions\": 4096, \"vocab_size\": 8192}";

typedef struct problem {
  gir_graph *graph;
  int64_t devices, batch, seq;
  const char *flags;
} problem;

static gir_graph *read_config(const char *text) {
  gir_graph *graph;
  CU_ASSERT_EQUAL_FATAL(gir_graph_parse(&graph, text, strlen(text), "config.json", NULL), GIR_OK);
  return graph;
}

static gir_graph *read_model(void) { return read_config(config); }

/* NULL if the flags are refused. */
static gir_cost *cost_with(const problem *p, const char *flags) {
  gir_cost_options *options = gir_cost_options_new();
  gir_bindings *dims = gir_bindings_new();
  unit_set_options(options,
                   "--device V100-SXM --dtype f16 --mixed-precision --optimizer adamw-fused");
  unit_set_options(options, p->flags);
  unit_set_options(options, flags);
  gir_bindings_set(dims, "batch", p->batch, NULL);
  if (p->seq)
    gir_bindings_set(dims, "seq", p->seq, NULL);
  gir_cost *cost;
  gir_status status = gir_graph_cost(&cost, p->graph, dims, options, NULL);
  CU_ASSERT(status == GIR_OK || status == GIR_ERROR_USAGE);
  gir_bindings_free(dims);
  gir_cost_options_free(options);
  return cost;
}

static gir_cost *search(const problem *p) {
  char flags[32];
  snprintf(flags, sizeof flags, "--plan %" PRId64, p->devices);
  gir_cost *cost = cost_with(p, flags);
  CU_ASSERT_PTR_NOT_NULL_FATAL(cost);
  return cost;
}

/* Infinite unless it is allowed and fits. */
static double time_with(const problem *p, const char *flags) {
  gir_cost *cost = cost_with(p, flags);
  bool fits = cost && gir_cost_verdict(cost) == GIR_VERDICT_FITS;
  double time_us = fits ? gir_cost_total(cost, GIR_FIGURE_TIME_US) : INFINITY;
  gir_cost_free(cost);
  return time_us;
}

static double best_on_mesh(const problem *p, int64_t dp, int64_t tp, int64_t pp, int64_t cp) {
  static const char *const recomputations[] = {"none", "attention", "full"};
  int64_t share = gir_ceil_div(p->batch, dp), chunk_choices = pp > 1 ? LAYERS / pp : 1;
  int64_t choices = share * chunk_choices * 2 * 3 * GIR_ZERO_STAGE_COUNT;
  double best_us = INFINITY;
  for (int64_t i = 0; i < choices; i++) {
    int64_t zero = i % 4, recompute = i / 4 % 3, sequence = i / 12 % 2;
    int64_t chunks = i / 24 % chunk_choices + 1, micro_batch = i / 24 / chunk_choices + 1;
    if (share % micro_batch != 0 || (sequence && tp == 1) || (zero && dp * cp == 1))
      continue;
    char flags[192];
    snprintf(flags, sizeof flags,
             "--mesh dp=%" PRId64 ",tp=%" PRId64 ",pp=%" PRId64 ",cp=%" PRId64 " --zero %" PRId64
             " --micro-batch %" PRId64 " --interleave %" PRId64 " --recompute %s%s",
             dp, tp, pp, cp, zero, micro_batch, chunks, recomputations[recompute],
             sequence ? " --sequence-parallel" : "");
    best_us = fmin(best_us, time_with(p, flags));
  }
  return best_us;
}

static bool is_on_mesh(const gir_plan *plan, int64_t tp, int64_t pp) {
  return plan->strategy.mesh.of[GIR_TP] == tp && plan->strategy.mesh.of[GIR_PP] == pp;
}

static double ranked_time(const gir_ranking *ranking, int64_t tp, int64_t pp) {
  for (size_t i = 0; i < ranking->count; i++)
    if (is_on_mesh(&ranking->plans[i], tp, pp))
      return ranking->plans[i].time_us;
  return INFINITY;
}

/* There are fewer meshes than places in the ranking, so it has all that fit. */
static void check_ranking(const problem *p, const gir_ranking *ranking) {
  for (int64_t tp = 1; tp <= p->devices; tp++) {
    for (int64_t pp = 1; pp <= LAYERS; pp++) {
      double best_us = INFINITY;
      for (int64_t cp = 1; p->devices % (tp * pp * cp) == 0; cp *= 2)
        best_us = fmin(best_us, best_on_mesh(p, p->devices / tp / pp / cp, tp, pp, cp));
      CU_ASSERT(ranked_time(ranking, tp, pp) == best_us);
    }
  }
  for (size_t i = 1; i < ranking->count; i++)
    CU_ASSERT(ranking->plans[i - 1].time_us <= ranking->plans[i].time_us);
}

static void check_flags(const problem *p, const gir_cost *cost, const gir_ranking *ranking) {
  for (size_t i = 0; i < ranking->count; i++) {
    gir_buffer flags = {0};
    gir_append_plan_flags(&flags, cost, &ranking->plans[i]);
    CU_ASSERT(time_with(p, gir_buffer_c_string(&flags)) == ranking->plans[i].time_us);
    gir_buffer_free(&flags);
  }
}

static void check_search(problem p) {
  gir_cost *cost = search(&p);
  const gir_ranking *ranking = &cost->search->ranking;
  check_ranking(&p, ranking);
  check_flags(&p, cost, ranking);
  CU_ASSERT(gir_cost_total(cost, GIR_FIGURE_TIME_US) == ranking->plans[0].time_us);

  /* Or memory would have played no part. */
  bool recomputes = false;
  for (size_t i = 0; i < ranking->count; i++)
    recomputes |= ranking->plans[i].strategy.recompute != GIR_RECOMPUTE_NONE;
  CU_ASSERT(ranking->count > 2 && recomputes);
  gir_cost_free(cost);
  gir_graph_free(p.graph);
}

static void the_search_equals_enumeration(void) {
  check_search((problem){read_model(), 4, 4, 2048, "--attention eager --framework megatron"});
  check_search((problem){read_model(), 4, 6, 4096, "--mask none"});
}

static void no_fewer_devices_than_the_fewest_will_do(void) {
  problem p = {read_model(), 1, 8, 4096, "--attention eager"};
  gir_cost *cost = search(&p);
  const gir_ranking *fewest = &cost->search->fewest;
  CU_ASSERT_EQUAL(gir_cost_verdict(cost), GIR_VERDICT_DOES_NOT_FIT);
  CU_ASSERT(cost->search->ranking.count == 0 && fewest->count > 0 && fewest->devices > 2);
  check_flags(&p, cost, fewest);
  for (p.devices = 2; p.devices < fewest->devices; p.devices++) {
    gir_cost *fewer = search(&p);
    CU_ASSERT_EQUAL(fewer->search->ranking.count, 0);
    gir_cost_free(fewer);
  }
  gir_cost_free(cost);
  gir_graph_free(p.graph);
}

/* Unlike layers, so that pipelines are uneven, with weights and activations of like sizes. */
static gir_graph *make_stack(unsigned seed) {
  enum { STACKED = 6 };
  gir_buffer text = {0};
  gir_buffer_string(&text, "graph @stack(%x0: f32[batch,512,1024]");
  for (unsigned i = 0; i < STACKED; i++) {
    unsigned width = 256U << (seed * (i + 3) + i * i) % 7;
    gir_buffer_format(&text, ", %%up%u: param f32[1024,%u], %%down%u: param f32[%u,1024]", i, width,
                      i, width);
  }
  gir_buffer_string(&text, ") {\n");
  for (unsigned i = 0; i < STACKED; i++) {
    gir_buffer_format(&text, "%%h%u = matmul %%x%u, %%up%u {scope = \"h.%u\"}\n", i, i, i, i);
    gir_buffer_format(&text, "%%a%u = gelu %%h%u\n%%y%u = matmul %%a%u, %%down%u\n", i, i, i, i, i);
    gir_buffer_format(&text, "%%x%u = tanh %%y%u\n", i + 1, i);
  }
  gir_buffer_format(&text, "ret %%x%d\n}\n", STACKED);
  gir_graph *graph;
  CU_ASSERT_EQUAL_FATAL(gir_graph_parse(&graph, text.data, text.size, "stack.gir", NULL), GIR_OK);
  gir_buffer_free(&text);
  return graph;
}

typedef GIR_VEC(gir_plan) plan_list;

static void add_plans(plan_list *all, gir_planner *planner, gir_strategy s, const problem *p) {
  const gir_options *options = &planner->scenario->options;
  int64_t *of = s.mesh.of, piece = of[GIR_TP] * of[GIR_CP];
  for (of[GIR_PP] = 1; of[GIR_PP] * piece <= p->devices; of[GIR_PP]++) {
    of[GIR_DP] = p->devices / piece / of[GIR_PP];
    for (int i = 0; i < 3 * GIR_ZERO_STAGE_COUNT; i++) {
      s.interleave = 1 + i / GIR_ZERO_STAGE_COUNT;
      s.zero = (gir_zero_stage)(i % GIR_ZERO_STAGE_COUNT);
      gir_plan plan;
      if (gir_device_count(&s.mesh) == p->devices && of[GIR_DP] * piece % of[GIR_EP] == 0 &&
          (of[GIR_PP] > 1 || s.interleave == 1) &&
          (options->given.zero ? s.zero == options->zero
                               : of[GIR_DP] * of[GIR_CP] > 1 || s.zero == 0) &&
          (!options->interleave || s.interleave == options->interleave) &&
          gir_planner_evaluate(&plan, planner, &s, p->batch, &(gir_cutoffs){false, INFINITY},
                               GIR_WEIGH_ALL, NULL) == GIR_OK)
        CU_ASSERT_FATAL(GIR_VEC_PUSH(all, plan));
    }
  }
}

static void add_piece(plan_list *all, gir_planner *planner, gir_degrees mesh, const problem *p) {
  for (int i = gir_splits_tokens(planner->scenario, &mesh) ? 2 : 0;
       i < (mesh.of[GIR_TP] > 1 ? 4 : 2); i++) {
    gir_strategy s = {mesh, .recompute = i % 2 ? GIR_RECOMPUTE_FULL : GIR_RECOMPUTE_NONE,
                      .sequence_parallel = i / 2,
                      .context_method = gir_choose_context_method(planner, &mesh)};
    for (s.micro_batch = 1; s.micro_batch <= p->batch; s.micro_batch++)
      add_plans(all, planner, s, p);
  }
}

/* Only a mixture on tokens has a cp and an ep to try. */
static plan_list list_all_plans(gir_planner *planner, const problem *p, bool has_all_axes) {
  plan_list all = {0};
  int64_t most = has_all_axes ? p->devices : 1;
  for (int64_t tp = 1; tp <= gir_min_i64(p->devices, planner->gpus_per_node); tp *= 2)
    for (int64_t cp = 1; cp <= most && tp * cp <= p->devices; cp *= 2)
      for (int64_t ep = 1; ep <= most; ep *= 2)
        add_piece(&all, planner, (gir_degrees){{[GIR_TP] = tp, [GIR_CP] = cp, [GIR_EP] = ep}}, p);
  return all;
}

/* What the allocator does depends on the device's memory, so each plan is weighed again. */
static double best_fit(const plan_list *all, int64_t tp, int64_t pp, gir_planner *planner) {
  const gir_target *target = planner->pricer->target;
  double best_us = INFINITY;
  for (size_t i = 0; i < all->count; i++) {
    const gir_plan *plan = &all->items[i];
    gir_plan again;
    if (is_on_mesh(plan, tp, pp) && plan->time_us < best_us &&
        plan->memory.peak.bytes + plan->memory.context_bytes <= target->memory_bytes &&
        gir_planner_evaluate(&again, planner, &plan->strategy, plan->batch, NULL, GIR_WEIGH_VERDICT,
                             NULL) == GIR_OK &&
        gir_memory_fits(&again.memory, target))
      best_us = plan->time_us;
  }
  return best_us;
}

/* A rule that skips too much shows where a plan only just fits, so such sizes are the ones tried.
 */
static void check_tight_devices(problem p) {
  enum { SIZES = 24 };
  gir_cost *cost = search(&p);
  gir_target target = cost->target;
  target.memory_bytes = INT64_MAX;
  gir_job job;
  CU_ASSERT_EQUAL_FATAL(gir_job_open(&job, p.graph, NULL, &cost->scenario, &target, NULL), GIR_OK);
  gir_job_bind(&job, &job.pricer);
  plan_list all = list_all_plans(&job.planner, &p, false);
  CU_ASSERT(all.count > 0);
  for (size_t size = 0; all.count > 0 && size < SIZES; size++) {
    target.memory_bytes = (int64_t)all.items[size * 7919 % all.count].memory.needed_bytes;
    gir_ranking ranking;
    CU_ASSERT_EQUAL(
        gir_rank_plans(&ranking, (gir_search_space){&job.planner}, p.devices, p.batch, NULL),
        GIR_OK);
    for (int64_t tp = 1; tp <= p.devices; tp++)
      for (int64_t pp = 1; pp <= p.devices; pp++)
        CU_ASSERT(ranked_time(&ranking, tp, pp) == best_fit(&all, tp, pp, &job.planner));
  }
  GIR_VEC_FREE(&all);
  gir_job_close(&job);
  gir_cost_free(cost);
  gir_graph_free(p.graph);
}

static void nothing_is_skipped_that_only_just_fits(void) {
  const char *const flags[] = {"", "--zero 1", "--interleave 3", "--framework megatron"};
  for (unsigned seed = 0; seed < SEEDS; seed++)
    check_tight_devices((problem){make_stack(seed), 4, seed % 3 ? 12 : 4,
                                  .flags = flags[seed % GIR_COUNT_OF(flags)]});
}

static const char mixture[] =
    "{\"model_type\": \"qwen3_moe\", \"num_hidden_layers\": 2, \"hidden_size\": 4096,"
    " \"num_attention_heads\": 32, \"num_key_value_heads\": 8, \"head_dim\": 128,"
    " \"num_experts\": 32, \"num_experts_per_tok\": 4, \"moe_intermediate_size\": 2048,"
    " \"vocab_size\": 8192}";

static int compare_times(const void *left, const void *right) {
  double a = ((const gir_plan *)left)->time_us, b = ((const gir_plan *)right)->time_us;
  return (a > b) - (a < b);
}

/* Gives a bit for each axis that some ranked plan uses. */
static unsigned check_all_axes(problem p) {
  gir_cost *cost = search(&p);
  const gir_ranking *ranking = &cost->search->ranking;
  gir_job job;
  CU_ASSERT_EQUAL_FATAL(gir_job_open(&job, p.graph, NULL, &cost->scenario, &cost->target, NULL),
                        GIR_OK);
  gir_job_set_dim(&job, "seq", p.seq);
  gir_job_bind(&job, &job.pricer);
  plan_list all = list_all_plans(&job.planner, &p, true);
  if (all.count > 0)
    qsort(all.items, all.count, sizeof *all.items, compare_times);
  size_t place = 0;
  unsigned used = 0;
  for (const gir_plan *plan = all.items; plan < all.items + all.count && place < GIR_RANKED_PLANS;
       plan++) {
    const int64_t *of = plan->strategy.mesh.of;
    bool is_new = gir_memory_fits(&plan->memory, &cost->target);
    for (size_t i = 0; i < place; i++)
      is_new &= !is_on_mesh(&ranking->plans[i], of[GIR_TP], of[GIR_PP]) ||
                ranking->plans[i].strategy.mesh.of[GIR_EP] != of[GIR_EP];
    if (!is_new)
      continue;
    CU_ASSERT(ranking->plans[place++].time_us == plan->time_us);
    for (gir_parallel_axis axis = 0; axis < GIR_PARALLEL_AXES; axis++)
      used |= (unsigned)(of[axis] > 1) << axis;
  }
  CU_ASSERT_EQUAL(ranking->count, place);
  CU_ASSERT(ranking->costed < all.count / 2);
  check_flags(&p, cost, ranking);
  GIR_VEC_FREE(&all);
  gir_job_close(&job);
  gir_cost_free(cost);
  gir_graph_free(p.graph);
  return used;
}

static void the_search_equals_enumeration_on_five_axes(void) {
  unsigned used =
      check_all_axes((problem){read_config(mixture), 8, 2, 32768, "--framework megatron"}) |
      check_all_axes((problem){read_config(mixture), 8, 8, 8192, "--mask none"}) |
      check_all_axes((problem){read_config(mixture), 8, 16, 1024,
                               "--framework megatron --gpus-per-node 4 --network 1"});
  CU_ASSERT_EQUAL(used, (1U << GIR_PARALLEL_AXES) - 1);
}

CU_TestInfo unit_tests[] = {UNIT_TEST(the_search_equals_enumeration_on_five_axes),
                            UNIT_TEST(the_search_equals_enumeration),
                            UNIT_TEST(nothing_is_skipped_that_only_just_fits),
                            UNIT_TEST(no_fewer_devices_than_the_fewest_will_do), CU_TEST_INFO_NULL};
