/* What it costs a language model to generate text: a prefill, and then a decode step for each
 * token. */
#include "cost/query/queries.h"
#include "ops/language_model.h"
#include "passes/model/model.h"

#include <stdlib.h>

/* Stands for an unbound seq, since nobody generates from one token. */
enum { USUAL_CONTEXT = 1024 };

int64_t gir_trained_context(const gir_graph *graph) {
  const char *positions = gir_graph_metadata(graph, GIR_META_MAX_POSITIONS);
  return positions ? strtoll(positions, NULL, 10) : 0;
}

gir_status gir_open_generation_step(gir_job *job, gir_model_step step, const gir_graph *graph,
                                    const gir_cost *cost, gir_diags *diags) {
  gir_scenario scenario = cost->scenario;
  scenario.options.step = step;
  scenario.options.max = scenario.options.sweep.dim = NULL;
  gir_diags repeated = {0}; /* The cost's own job has given any warnings. */
  gir_status status = gir_job_open(job, graph, NULL, &scenario, &cost->target, &repeated);
  if (status != GIR_OK)
    gir_diags_move(diags, &repeated);
  gir_diags_clear(&repeated);
  return status;
}

/* Of the fullest device. A pipeline's graph is one micro-batch, through every stage. */
static gir_wide cache_bytes(const gir_step_cost *step, bool is_distributed) {
  const gir_graph *graph = step->profile->graph;
  gir_wide bytes = 0;
  for (size_t i = 0; i < graph->inputs.count; i++)
    if (graph->inputs.items[i].role == GIR_ROLE_STATE)
      bytes += step->profile->allocs[i].bytes;
  return is_distributed ? step->totals.memory.peak.by_use[GIR_USE_INPUTS] : bytes;
}

/* The same decode step with vLLM's kernels. Its profile is enough, as a CUDA graph has no waits. */
static gir_status time_on_server(double *time_us, const gir_job *job, gir_diags *diags) {
  gir_scenario scenario = job->scenario;
  scenario.framework = gir_usual_server;
  scenario.options.attention = GIR_ATTENTION_FUSED;
  gir_pricer pricer = job->pricer;
  pricer.scenario = &scenario;
  pricer.model.settings.launch = GIR_LAUNCH_GRAPH;
  const gir_planner *own = &job->planner;
  gir_planner planner = {own->form,          &scenario,  own->bindings,
                         own->binding_count, own->batch, own->fixed_batch};
  gir_strategy strategy = gir_job_strategy(job, gir_job_batch(job));
  gir_planner_rebind(&planner, &pricer);
  gir_status status = gir_planner_profile(NULL, &planner, &strategy, diags);
  const double *overheads = scenario.framework->server->online.of;
  double sequences = (double)own->bindings[gir_job_find_dim(job, GIR_BATCH_DIM)].value;
  *time_us = overheads[GIR_STEP_OVERHEAD] + sequences * overheads[GIR_SEQUENCE_OVERHEAD];
  for (size_t i = 0; status == GIR_OK && i < planner.profile->graph->ops.count; i++)
    if (planner.profile->tasks[i].time_us > 0)
      *time_us += planner.profile->tasks[i].time_us + overheads[GIR_KERNEL_OVERHEAD];
  gir_planner_free(&planner);
  return status;
}

static gir_status cost_step(gir_generation_step *out, gir_generation *g, gir_job *job,
                            gir_diags *diags) {
  gir_jobs alone = {job, 1};
  gir_step_cost step;
  gir_job_set_dim(job, GIR_BATCH_DIM, g->batch);
  gir_job_set_dim(job, GIR_SEQ_DIM, g->seq);
  gir_status status = gir_job_cost(&step, job, diags);
  if (status == GIR_OK) {
    out->totals = step.totals;
    g->cache_bytes = cache_bytes(&step, job->scenario.options.is_distributed);
  }
  gir_step_cost_free(&step);
  GIR_TRY(status);
  if (out == &g->decode && job->target->is_gpu && !job->scenario.framework->server &&
      !job->scenario.options.micro_batch)
    GIR_TRY(time_on_server(&g->server_step_us, job, diags));
  GIR_TRY(gir_find_limit(&out->longest_context, alone, GIR_SEQ_DIM, &out->totals.memory, diags));
  gir_job_set_dim(job, GIR_SEQ_DIM, g->seq);
  return gir_find_limit(&out->largest_batch, alone, GIR_BATCH_DIM, &out->totals.memory, diags);
}

static gir_status cost_steps(gir_generation *g, const gir_cost *cost, gir_jobs own,
                             const gir_graph *graph, gir_diags *diags) {
  gir_generation_step *const steps[] = {&g->prefill, &g->decode};
  gir_status status = GIR_OK;
  for (size_t i = 0; status == GIR_OK && i < GIR_COUNT_OF(steps); i++) {
    gir_job other = {0}, *job = cost->scenario.covers_decoding ? &own.items[i] : &other;
    if (job == &other)
      status = gir_open_generation_step(job, i == 0 ? GIR_STEP_PREFILL : GIR_STEP_DECODE, graph,
                                        cost, diags);
    if (status == GIR_OK)
      status = cost_step(steps[i], g, job, diags);
    gir_job_close(&other);
  }
  return status;
}

void gir_cost_generation(gir_cost *cost, gir_jobs own, const gir_graph *graph, gir_diags *diags) {
  const gir_options *options = &cost->scenario.options;
  size_t batch = gir_job_find_dim(own.items, GIR_BATCH_DIM),
         seq = gir_job_find_dim(own.items, GIR_SEQ_DIM);
  bool is_whole_model =
      cost->scenario.covers_decoding ||
      (!options->train && options->step == GIR_STEP_FORWARD && gir_can_generate(graph));
  if (!is_whole_model || options->sweep.dim || options->measure || batch == cost->dim_count ||
      seq == cost->dim_count || !cost->dims[batch].value || !cost->dims[seq].value)
    return;
  int64_t trained = gir_trained_context(graph);
  int64_t usual = trained > 0 ? gir_min_i64(trained, USUAL_CONTEXT) : USUAL_CONTEXT;
  usual = gir_max_i64(usual, cost->dims[seq].value); /* A prompt's images may need more. */
  gir_generation found = {cost->dims[batch].value,
                          cost->dims[seq].is_assumed ? usual : cost->dims[seq].value, trained};
  gir_diags trial = {0};
  if (cost_steps(&found, cost, own, graph, &trial) != GIR_OK)
    gir_warning(diags, GIR_NOWHERE, "leaving out the cost of generation: %.*s",
                GIR_TEXT_ARGS(gir_diags_first_cause(&trial)));
  else
    cost->generation = gir_arena_copy(&cost->arena, &found, sizeof found);
  gir_diags_clear(&trial);
}
