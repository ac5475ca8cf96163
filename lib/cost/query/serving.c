/* --serve, and a server's --step generate: one load, the most that a mesh carries, or the best
 * mesh. */
#include "cost/scenario/serving.h"
#include "cost/query/deployment.h"
#include "cost/query/queries.h"
#include "ops/language_model.h"
#include "ops/linear.h"

#include <inttypes.h>

/* One mesh, and its answer. */
typedef struct candidate {
  gir_deployment *deployment;
  gir_step_cost step;
  gir_service service;
} candidate;

static void release(candidate *c) {
  gir_deployment_free(c->deployment);
  gir_step_cost_free(&c->step);
  c->deployment = NULL;
}

/* Latency rises with the users. The search doubles them first, as heavy loads are slow to simulate.
 * If not even one keeps the budget, that is the answer. */
static bool find_most_users(gir_service *out, gir_deployment *d, const gir_budget_option *budget) {
  int64_t ceiling = gir_most_served_users(d) + 1;
  if (!gir_run_service(out, d, gir_has_budget(budget) ? 1 : gir_max_i64(ceiling - 1, 1), 0))
    return false;
  while (gir_service_keeps_budget(out, budget) && out->users + 1 < ceiling) {
    gir_service trial;
    int64_t users = gir_min_i64(2 * out->users, out->users + (ceiling - out->users) / 2);
    if (!gir_run_service(&trial, d, users, 0))
      return false;
    if (gir_service_keeps_budget(&trial, budget))
      *out = trial;
    else
      ceiling = users;
  }
  return true;
}

static gir_status try_mesh(candidate *out, gir_job *job, const gir_graph *graph, gir_diags *diags) {
  const gir_options *o = &job->scenario.options;
  GIR_TRY(gir_check_server_mesh(job, graph, diags));
  GIR_TRY(gir_deploy(&out->deployment, &out->step, job, diags));
  bool has_room = o->max ? find_most_users(&out->service, out->deployment, &o->budget)
                         : gir_run_service(&out->service, out->deployment, o->users, o->rate);
  return has_room ? GIR_OK : gir_out_of_memory(diags);
}

static void rank(gir_serving *serving, const gir_service *service,
                 const gir_budget_option *budget) {
  size_t place = serving->plan_count;
  serving->plans_costed++;
  while (place > 0 && gir_service_is_better(service, &serving->plans[place - 1], budget))
    place--;
  if (place == GIR_RANKED_PLANS)
    return;
  serving->plan_count += serving->plan_count < GIR_RANKED_PLANS;
  memmove(&serving->plans[place + 1], &serving->plans[place],
          (serving->plan_count - 1 - place) * sizeof *service);
  serving->plans[place] = *service;
}

/* Passes over the meshes that the server or the graph refuses. If that is all, it says why. */
static gir_status search_meshes(candidate *best, gir_serving *serving, gir_job *job,
                                const gir_graph *graph, gir_diags *diags) {
  gir_options *o = &job->scenario.options;
  gir_mesh_walk walk = gir_walk_meshes(o, gir_has_experts(graph));
  gir_diags refusal = {0};
  gir_status last = GIR_OK;
  while (gir_next_mesh(&walk, &o->mesh)) {
    candidate c = {0};
    gir_diags_clear(&refusal);
    last = try_mesh(&c, job, graph, &refusal);
    if (last == GIR_OK)
      rank(serving, &c.service, &o->budget);
    if (last == GIR_OK &&
        (!best->deployment || gir_service_is_better(&c.service, &best->service, &o->budget))) {
      release(best);
      *best = c;
    } else {
      release(&c);
    }
  }
  if (!best->deployment)
    gir_diags_move(diags, &refusal);
  gir_diags_clear(&refusal);
  if (best->deployment)
    return GIR_OK;
  return last != GIR_OK
             ? last
             : gir_usage_error(diags, "no mesh of %" PRId64 " devices has the axes of --mesh",
                               o->plan);
}

static gir_status sweep_loads(gir_cost *cost, gir_diags *diags) {
  const gir_sweep_option *sweep = &cost->scenario.options.sweep;
  for (size_t i = 0; i < sweep->count; i++) {
    gir_service service = cost->serving->service;
    int64_t value = sweep->values[i];
    if (i > 0 && !gir_run_service(&service, cost->serving->deployment, service.users ? value : 0,
                                  (double)value))
      return gir_out_of_memory(diags);
    service.totals.active_params = cost->step.totals.active_params;
    gir_cost_row row = gir_row_of(cost, &service.totals, cost->limit);
    row.value = value;
    row.service = service;
    if (!GIR_VEC_PUSH(&cost->sweep, row))
      return gir_out_of_memory(diags);
  }
  return GIR_OK;
}

static void limit_length(gir_cost *cost, const gir_graph *graph, gir_diags *diags) {
  const gir_options *o = &cost->scenario.options;
  gir_deployment *d = cost->serving->deployment;
  int64_t length = o->input_tokens + o->output_tokens, trained = gir_trained_context(graph);
  int64_t longest = length + (int64_t)(o->output_spread * (double)o->output_tokens);
  /* A server does not start with more than the model's positions, so those cut long answers. */
  d->max_length = length <= trained ? gir_min_i64(longest, trained) : longest;
  if (trained > 0 && length > trained)
    gir_warning(diags, GIR_NOWHERE,
                "a request has %" PRId64 " tokens, and the model's own limit is %" PRId64
                " positions; servers refuse that unless you configure RoPE scaling",
                length, trained);
}

static void note_deployment(gir_cost *cost) {
  const gir_options *o = &cost->scenario.options;
  const gir_deployment *d = cost->serving->deployment;
  if (d->engine.unread_steps > 0 && !o->overheads.is_set[GIR_WAIT_OVERHEAD])
    gir_assume_minor(&cost->assumed,
                     "A busy server takes %g decode steps to pick up a new request, which is "
                     "fitted to published runs (--overheads wait=0).",
                     d->engine.unread_steps);
  if (d->memory.share != o->memory_share && d->max_users > 0)
    gir_assume(&cost->assumed,
               "The server's usual share of memory leaves no room for a request, so "
               "it was raised to %g (--memory-share).",
               d->memory.share);
  if (gir_is_amd(cost->target.model))
    gir_assume(&cost->assumed, "%s",
               d->steps.overheads.of[GIR_PRODUCTS_OVERHEAD] > 1
                   ? "On AMD's GPUs the kernels are as slow as in the only published runs, from "
                     "2024; --overheads products=0,attention=0 gives what the GPU allows."
                   : "Predictions for AMD's GPUs have not been checked under load. Single batches "
                     "in 2024 were several "
                     "times slower than this.");
  if (o->price > 0 && gir_names_several_gpus(o->device))
    gir_assume(&cost->assumed, "Every GPU has the same price (--price), so they rank by speed.");
  if (d->max_users == 0)
    gir_assume_minor(&cost->assumed,
                     "The times are those of a GPU with all the memory that it needs.");
  if (d->mesh.of[GIR_DP] > d->engine.lanes)
    gir_assume_minor(&cost->assumed,
                     "The replicas are separate servers, and share the load evenly.");
}

/* The job is of one decode step, whose dims are the deployment's to choose. */
static gir_status open_decoder(gir_job *job, const gir_cost *cost, const gir_cost_request *request,
                               gir_diags *diags) {
  gir_scenario scenario = cost->scenario;
  gir_options *o = &scenario.options;
  o->step = GIR_STEP_DECODE;
  o->new_tokens = 0;
  o->max = o->sweep.dim = NULL;
  GIR_TRY(gir_job_open(job, request->graph, request->dims, &scenario, &cost->target, diags));
  job->scenario.options.max = cost->scenario.options.max;
  if (gir_job_find_dim(job, GIR_BATCH_DIM) == job->symbols.count ||
      gir_job_find_dim(job, GIR_SEQ_DIM) == job->symbols.count)
    return gir_error(diags, GIR_NOWHERE,
                     "a server varies the batch and the length, so the graph needs the dims "
                     "'" GIR_BATCH_DIM "' and '" GIR_SEQ_DIM "'");
  return GIR_OK;
}

/* One batch takes its load from its dims, and a server's load is no dim. */
static gir_status read_dims(gir_cost *cost, gir_job *job, gir_diags *diags) {
  gir_options *o = &cost->scenario.options;
  size_t batch = gir_job_find_dim(job, GIR_BATCH_DIM), seq = gir_job_find_dim(job, GIR_SEQ_DIM);
  for (size_t i = 0; i < job->symbols.count; i++)
    if (i != batch && i != seq)
      gir_assume(&cost->assumed,
                 "The dim %s is %" PRId64 " (--dim), and what an encoder does with it is left out.",
                 job->dims[i].name, job->bindings[i].value);
  if (o->serve)
    return job->dims[batch].is_assumed && job->dims[seq].is_assumed
               ? GIR_OK
               : gir_usage_error(diags, "--serve sets the batch and seq itself; use --users, "
                                        "--input-tokens and --output-tokens");
  o->users = o->users ? o->users : job->bindings[batch].value;
  o->input_tokens = job->bindings[seq].value;
  if (o->users < 1 || o->users > GIR_MOST_USERS || o->input_tokens < 1 ||
      o->input_tokens > GIR_MOST_TOKENS)
    return gir_usage_error(diags, "a server takes a batch from 1 to %d, and a seq from 1 to %d",
                           GIR_MOST_USERS, GIR_MOST_TOKENS);
  job->scenario.options.users = o->users;
  job->scenario.options.input_tokens = o->input_tokens;
  gir_cost_dim dims[] = {
      {GIR_BATCH_DIM, o->users, job->dims[batch].is_assumed && !o->max && !o->sweep.dim},
      {GIR_SEQ_DIM, o->input_tokens, job->dims[seq].is_assumed}};
  cost->dim_count = GIR_COUNT_OF(dims);
  cost->dims = gir_arena_copy(&cost->arena, dims, sizeof dims);
  return cost->dims ? GIR_OK : gir_out_of_memory(diags);
}

static gir_status take_answer(gir_cost *cost, const gir_job *job, gir_diags *diags) {
  const gir_options *o = &cost->scenario.options;
  gir_service *service = &cost->serving->service;
  gir_param_counts params;
  GIR_TRY(gir_count_params(&params, job->step, &job->scenario, job->bindings, job->symbols.count,
                           diags));
  cost->model.params = params.all;
  service->totals.active_params = params.active;
  cost->step.totals = service->totals;
  cost->limit =
      (gir_limit){o->max ? service->users : 0,
                  gir_service_fits(service) && gir_service_keeps_budget(service, &o->budget)};
  if (cost->dim_count)
    cost->dims->value = service->users;
  return GIR_OK;
}

gir_status gir_serve(gir_cost *cost, gir_job *job, const gir_cost_request *request,
                     gir_diags *diags) {
  gir_serving *serving = cost->serving = GIR_ARENA_NEW(&cost->arena, gir_serving, 1);
  if (!serving)
    return gir_out_of_memory(diags);
  GIR_TRY(open_decoder(job, cost, request, diags));
  GIR_TRY(read_dims(cost, job, diags));
  candidate best = {0};
  gir_status status = cost->scenario.options.plan
                          ? search_meshes(&best, serving, job, request->graph, diags)
                          : try_mesh(&best, job, request->graph, diags);
  serving->deployment = best.deployment;
  serving->service = best.service;
  cost->step = best.step;
  GIR_TRY(status);
  GIR_TRY(take_answer(cost, job, diags));
  GIR_TRY(sweep_loads(cost, diags));
  limit_length(cost, request->graph, diags);
  note_deployment(cost);
  gir_note_omissions(cost, job, diags);
  return cost->assumed.failed ? gir_out_of_memory(diags) : GIR_OK;
}
