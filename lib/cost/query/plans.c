/* --plan: fills in the dims that a search cannot do without, searches, and costs what it finds. */
#include "cost/query/queries.h"
#include "cost/query/search.h"
#include "ir/polynomial.h"
#include "ops/ops.h"

#include <inttypes.h>

/* Enough micro-batches to hide most of a bubble, as the batch of a real run has. */
enum { ASSUMED_SAMPLES_PER_DEVICE = 8 };
/* Plans for one token would help nobody. These are usual lengths for pretraining, the second for a
 * model that does not say how many positions it has. */
enum { ASSUMED_TOKENS = 4096, FEWER_ASSUMED_TOKENS = 1024 };

static void assume_length(gir_cost *cost, gir_job *job) {
  const gir_graph *graph = job->settled.graph;
  const gir_type *input = gir_batched_input(graph);
  int64_t trained = gir_trained_context(graph);
  int64_t length = trained > 0 ? gir_min_i64(trained, ASSUMED_TOKENS) : FEWER_ASSUMED_TOKENS;
  for (size_t i = 0; gir_holds_tokens(input) && i < job->symbols.count; i++) {
    if (i == job->batch || job->symbols.items[i] != input->dims[1] || !job->dims[i].is_assumed)
      continue;
    gir_interval range = gir_dim_range(graph->context, input->dims[1]);
    cost->model.assumed_length = job->dims[i].name;
    gir_job_set_dim(job, job->dims[i].name, gir_max_i64(gir_min_i64(length, range.max), range.min));
  }
}

static gir_batch_rule choose_batch(gir_cost *cost, gir_job *job) {
  const gir_options *options = &job->scenario.options;
  if (!gir_job_lacks_batch(job))
    return (gir_batch_rule){gir_job_batch(job)};
  int64_t step = gir_max_i64(options->micro_batch, 1);
  gir_batch_rule rule = {.per_device = gir_ceil_div(ASSUMED_SAMPLES_PER_DEVICE, step) * step};
  gir_job_assume_batch(job, gir_batch_on(rule, options->plan));
  if (job->planner.batch)
    job->dims[job->batch].is_assumed = false;
  cost->model.assumes_batch = true;
  return rule;
}

static int64_t count_experts(const gir_job *job) {
  int64_t common = 0;
  GIR_FOR_EACH_OP (op, job->step) {
    gir_dim count =
        gir_op_is(op, &gir_op_grouped_matmul) ? gir_op_operand_type(job->step, op, 1)->dims[0] : 0;
    common = gir_gcd(common, gir_dim_is_static(count) ? count : 1);
  }
  return common;
}

static int64_t length_of(const gir_job *job) {
  const gir_type *input = gir_batched_input(job->step);
  if (!gir_holds_tokens(input))
    return 0;
  gir_dim length =
      gir_dim_substitute(job->step->context, input->dims[1], job->bindings, job->symbols.count);
  return gir_dim_is_static(length) ? length : 0;
}

/* Says why not even the plainest strategy is possible. */
static gir_status refuse_search(gir_job *job, gir_diags *diags) {
  gir_strategy plainest = gir_job_strategy(job, gir_job_batch(job));
  GIR_TRY(gir_planner_profile(NULL, &job->planner, &plainest, diags));
  return gir_usage_error(diags,
                         "no mesh of %" PRId64 " devices suits the options, a global batch of "
                         "%" PRId64 " and a graph that can be cut into at most %zu stages",
                         job->scenario.options.plan, gir_job_batch(job),
                         job->planner.profile->layering.count);
}

static gir_status find_plans(gir_plan_search *search, gir_job *job, gir_batch_rule rule,
                             gir_diags *diags) {
  gir_search_space space = {&job->planner, gir_job_heads(job), count_experts(job), length_of(job)};
  gir_ranking *ranking = &search->ranking;
  GIR_TRY(gir_rank_plans(ranking, space, job->scenario.options.plan, gir_job_batch(job), diags));
  if (ranking->costed == 0)
    return refuse_search(job, diags);

  int64_t fewest = ranking->count ? 0 : gir_fewest_devices(space, rule);
  if (fewest > 0)
    GIR_TRY(gir_rank_plans(&search->fewest, space, fewest, gir_batch_on(rule, fewest), diags));
  search->has_simpler =
      ranking->count && gir_find_simpler_plan(&search->simpler, space, &ranking->plans[0]);
  return GIR_OK;
}

/* A search reads no ops, so in training it costs a folded graph wherever that is exact. */
static gir_status find_plans_folded(gir_plan_search *search, gir_job *job, gir_batch_rule rule,
                                    gir_diags *diags) {
  gir_planner *own = &job->planner;
  gir_folding folding;
  if (!job->scenario.options.train || gir_target_measures(job->target) ||
      !gir_find_folding(&folding, own->form, &job->scenario.options))
    return find_plans(search, job, rule, diags);
  gir_pricer pricer = job->pricer;
  pricer.folding = &folding;
  gir_planner stand_in = {folding.graph,      own->scenario,  own->bindings,
                          own->binding_count, own->batch,     own->fixed_batch,
                          own->decoding,      own->key_heads, own->gpus_per_node};
  gir_planner_rebind(&stand_in, &pricer);
  own->stand_in = &stand_in;
  gir_status status = find_plans(search, job, rule, diags);
  own->stand_in = NULL;
  gir_planner_rebind(own, &job->pricer);
  gir_planner_free(&stand_in);
  gir_graph_free(folding.graph);
  return status;
}

gir_status gir_search_plans(gir_cost *cost, gir_job *job, gir_diags *diags) {
  gir_plan_search *search = cost->search = GIR_ARENA_NEW(&cost->arena, gir_plan_search, 1);
  if (!search)
    return gir_out_of_memory(diags);
  assume_length(cost, job);
  gir_job_bind(job, &job->pricer);
  GIR_TRY(find_plans_folded(search, job, choose_batch(cost, job), diags));
  const gir_ranking *ranking = &search->ranking;
  const gir_plan *shown = ranking->count ? &ranking->plans[0] : &ranking->leanest;
  return gir_planner_cost(&cost->step, &job->planner, &shown->strategy, shown->batch, diags);
}
