#include "cost/query/cost.h"

#include "cost/model/rates.h"
#include "cost/query/deployment.h"
#include "cost/query/queries.h"
#include "cost/scenario/as_run.h"
#include "ops/ops.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static void explain_assumed_dims(const gir_job *job, gir_diags *diags) {
  for (size_t i = 0; i < job->symbols.count; i++)
    if (job->dims[i].is_assumed)
      gir_remark(diags, GIR_NOWHERE,
                 "dim '%s' has no value and was taken as %" PRId64 "; give one with --dim %s=N",
                 job->dims[i].name, job->bindings[i].value, job->dims[i].name);
}

/* The first job's step at its present dims, or at the largest value of one that fits. */
static gir_status answer(gir_step_cost *step, gir_limit *limit, gir_jobs jobs, gir_diags *diags) {
  gir_job *job = jobs.items;
  if (job->scenario.options.max)
    GIR_TRY(gir_find_limit(limit, jobs, job->scenario.options.max, NULL, diags));
  gir_status status = gir_job_cost(step, job, diags);
  if (status == GIR_ERROR)
    explain_assumed_dims(job, diags);
  GIR_TRY(status);
  GIR_TRY(gir_weigh_followers(&step->plan.memory, &(bool){true}, jobs, GIR_WEIGH_ALL, diags));
  step->totals.memory = step->plan.memory;
  return GIR_OK;
}

static gir_status try_step(gir_plan *plan, gir_jobs jobs, const gir_cost_request *request,
                           gir_diags *diags) {
  jobs.items->pricer.folding = request->folding;
  GIR_TRY(gir_job_try(plan, jobs.items, diags));
  bool fits = gir_memory_fits(&plan->memory, jobs.items->target);
  return gir_weigh_followers(&plan->memory, &fits, jobs, GIR_WEIGH_ALL, diags);
}

/* What causal masks spare of a forward pass: half of the scores, and with a window more. */
static double count_masked_flops(const gir_graph *graph) {
  enum { LENGTH_DIM = 2 };
  double flops = 0;
  GIR_FOR_EACH_OP (op, graph) {
    if (!gir_op_is(op, &gir_op_attention) || op->tags->phase != GIR_PHASE_FORWARD ||
        !gir_op_bool(op, "causal"))
      continue;
    gir_dim length = gir_op_operand_type(graph, op, 1)->dims[LENGTH_DIM];
    if (length < 2 || length != gir_op_operand_type(graph, op, 0)->dims[LENGTH_DIM])
      continue;
    double window = (double)gir_op_dim(op, "window");
    double seen = window > 0 ? fmin(window / (double)length, 1) : 1;
    double kept = gir_op_bool(op, "chunked") ? seen / 2 : seen * (1 - seen / 2);
    flops += (1 - kept) * (double)gir_op_matmul_flops(graph, op);
  }
  return flops;
}

/* Passes may turn causality into a mask, or find it in an export. A backward pass has twice the
 * products. */
static gir_status discount_masks(gir_model_facts *model, const gir_graph *whole, gir_job *job,
                                 const gir_strategy *strategy, int64_t samples, gir_diags *diags) {
  gir_graph *form;
  GIR_TRY(gir_planner_bind(&form, &job->planner, job->settled.graph, strategy, diags));
  model->matmul_flops_per_sample -= fmax(count_masked_flops(form), count_masked_flops(whole)) *
                                    (job->scenario.options.train ? 3 : 1) / (double)samples;
  gir_graph_free(form);
  return GIR_OK;
}

/* The peak rate is that of the unit on which the largest product runs. */
static void count_products(gir_model_facts *model, const gir_graph *whole, const gir_job *job,
                           int64_t samples) {
  const gir_time_settings *time = &job->scenario.time;
  gir_int128 largest = 0;
  GIR_FOR_EACH_OP (op, whole) {
    gir_int128 flops = op->tags->phase == GIR_PHASE_RECOMPUTE ? 0 : gir_op_matmul_flops(whole, op);
    model->matmul_flops_per_sample += (double)flops / (double)samples;
    if (flops <= largest || !job->target->model)
      continue;
    largest = flops;
    bool tf32 = time->tf32 || (time->conv_tf32 && op->def->kernel == GIR_KERNEL_CONV);
    model->peak_flops_per_us =
        gir_product_unit(job->target->model, gir_op_operand_type(whole, op, 0)->dtype, tf32)
            .flops_per_us;
  }
}

/* The rate of generation is that of the new tokens. */
static void count_new_tokens(gir_model_facts *model, const gir_job *job,
                             const gir_strategy *strategy) {
  model->tokens_per_sample = job->scenario.options.new_tokens;
  for (size_t i = 0; i < job->decoding.span_count; i++) {
    const gir_decoding_span *span = &job->decoding.spans[i];
    model->matmul_flops_per_sample += (double)span->kernels.matmul_flops * (double)span->tokens *
                                      (double)strategy->mesh.of[GIR_TP] /
                                      (double)strategy->micro_batch;
  }
}

static gir_status describe_model(gir_cost *cost, gir_job *job, gir_diags *diags) {
  gir_model_facts *model = &cost->model;
  const gir_strategy *strategy = &cost->step.plan.strategy;
  gir_param_counts params;
  GIR_TRY(gir_count_params(&params, job->step, &job->scenario, job->bindings, job->symbols.count,
                           diags));
  model->params = params.all;
  model->trainable_params = params.trainable;
  cost->step.totals.active_params = params.active;
  if (!gir_cost_is_distributed(cost))
    return GIR_OK;
  gir_graph *whole;
  GIR_TRY(gir_planner_bind(&whole, &job->planner, job->step, strategy, diags));
  int64_t samples = job->planner.batch ? strategy->micro_batch : job->planner.fixed_batch;
  count_products(model, whole, job, samples);
  gir_status status = discount_masks(model, whole, job, strategy, samples, diags);
  const gir_type *input = gir_batched_input(whole);
  model->tokens_per_sample = gir_holds_tokens(input) ? input->dims[1] : 0;
  if (job->scenario.options.new_tokens)
    count_new_tokens(model, job, strategy);
  model->batch_name = job->planner.batch ? job->dims[job->batch].name : NULL;
  model->assumes_batch |= job->assumed_batch > 1;
  gir_graph_free(whole);
  return status;
}

/* What the job's present dims make of the model, for which the cost has its step. */
static gir_status describe(gir_cost *cost, gir_job *job, gir_diags *diags) {
  const gir_graph *graph = job->settled.graph;
  cost->dim_count = job->symbols.count;
  cost->output_count = graph->outputs.count;
  cost->dims = GIR_ARENA_NEW(&cost->arena, gir_cost_dim, cost->dim_count);
  cost->outputs = GIR_ARENA_NEW(&cost->arena, gir_cost_output, cost->output_count);
  if (!cost->dims || !cost->outputs)
    return gir_out_of_memory(diags);
  for (size_t i = 0; i < cost->dim_count; i++)
    cost->dims[i] =
        (gir_cost_dim){job->dims[i].name, job->bindings[i].value, job->dims[i].is_assumed};
  for (size_t i = 0; i < cost->output_count; i++) {
    const gir_output *output = &graph->outputs.items[i];
    gir_shape shape = gir_type_shape(gir_value_type(graph, output->value));
    for (size_t axis = 0; axis < shape.rank; axis++)
      shape.dims[axis] =
          gir_dim_substitute(graph->context, shape.dims[axis], job->bindings, cost->dim_count);
    cost->outputs[i] = (gir_cost_output){output->name, job->output_dtypes[i], shape};
  }
  GIR_TRY(describe_model(cost, job, diags));
  gir_note_omissions(cost, job, diags);
  return cost->assumed.failed ? gir_out_of_memory(diags) : GIR_OK;
}

static void move_to_row(gir_job *job, size_t row) {
  const gir_sweep_option *sweep = &job->scenario.options.sweep;
  if (sweep->dim)
    gir_job_set_dim(job, sweep->dim, sweep->values[row]);
  gir_raise_assumed_dims(job->bindings, job->dims, job->symbols.count, job->step);
}

/* The cost has the first row's step already. */
static gir_status sweep(gir_cost *cost, gir_jobs jobs, gir_diags *diags) {
  const gir_sweep_option *values = &cost->scenario.options.sweep;
  for (size_t i = 0; i < values->count; i++) {
    gir_cost_row row = gir_row_of(cost, &cost->step.totals, cost->limit);
    if (i > 0) {
      gir_step_cost step = {0};
      move_to_row(jobs.items, i);
      gir_status status = answer(&step, &row.limit, jobs, diags);
      step.totals.active_params = cost->step.totals.active_params;
      row = gir_row_of(cost, &step.totals, row.limit);
      gir_step_cost_free(&step);
      GIR_TRY(status);
    }
    row.value = values->values[i];
    if (!GIR_VEC_PUSH(&cost->sweep, row))
      return gir_out_of_memory(diags);
  }
  return GIR_OK;
}

static gir_status run_queries(gir_cost *cost, gir_jobs jobs, const gir_cost_request *request,
                              gir_diags *diags) {
  GIR_TRY(gir_job_open(jobs.items, request->graph, request->dims, &cost->scenario, &cost->target,
                       diags));
  for (size_t i = 1; i <= request->assumed_dims; i++) {
    const char *name = request->dims->list.items[request->dims->list.count - i].symbol;
    size_t index = gir_job_find_dim(jobs.items, name);
    if (index < jobs.items->symbols.count)
      jobs.items->dims[index].is_assumed = true;
  }
  if (cost->scenario.options.new_tokens > 1)
    jobs.items->decoder = &jobs.items[1];
  if (cost->scenario.covers_decoding || jobs.items->decoder)
    GIR_TRY(gir_open_generation_step(&jobs.items[1], GIR_STEP_DECODE, request->graph, cost, diags));
  if (cost->scenario.framework->server && !cost->scenario.options.plan)
    GIR_TRY(gir_check_server_mesh(jobs.items, request->graph, diags));
  move_to_row(jobs.items, 0);
  if (request->is_trial)
    return try_step(&cost->step.plan, jobs, request, diags);
  GIR_TRY(cost->scenario.options.plan ? gir_search_plans(cost, jobs.items, diags)
                                      : answer(&cost->step, &cost->limit, jobs, diags));
  GIR_TRY(describe(cost, jobs.items, diags));
  GIR_TRY(sweep(cost, jobs, diags));
  if (request->is_one_of_many)
    return GIR_OK;
  gir_cost_generation(cost, jobs, request->graph, diags);
  gir_advise(cost, jobs.items, request);
  return GIR_OK;
}

static gir_status fill(gir_cost *cost, const gir_cost_request *request, gir_diags *diags) {
  GIR_TRY(gir_cost_options_copy(&cost->options, request->options, diags));
  cost->options->values.lacks_model = gir_target_measures(&cost->target) && !cost->target.model;
  GIR_TRY(gir_resolve_scenario(&cost->scenario, &cost->assumed, &cost->options->values,
                               request->graph, diags));
  gir_sweep_option *rows = &cost->scenario.options.sweep;
  if (rows->dim && request->only_row)
    *rows = (gir_sweep_option){rows->dim, rows->values + *request->only_row, 1};
  gir_job jobs[2] = {0};
  gir_status status =
      gir_is_served(&cost->scenario)
          ? gir_serve(cost, jobs, request, diags)
          : run_queries(cost, (gir_jobs){jobs, 1 + cost->scenario.covers_decoding}, request, diags);
  for (size_t i = 0; i < GIR_COUNT_OF(jobs); i++)
    gir_job_close(&jobs[i]);
  return status;
}

gir_status gir_cost_on_target(gir_cost **out, const gir_cost_request *request,
                              const gir_target *target, gir_diags *diags) {
  *out = NULL;
  gir_cost *cost = calloc(1, sizeof *cost);
  if (!cost)
    return gir_out_of_memory(diags);
  cost->target = *target;
  const gir_options *options = request->options ? &request->options->values : NULL;
  if (options && options->memory)
    cost->target.memory_bytes =
        gir_min_i64(target->memory_bytes, options->memory + gir_context_bytes(target, options));
  cost->target.name = gir_arena_string(&cost->arena, gir_text_of(target->name));
  gir_status status = cost->target.name ? fill(cost, request, diags) : gir_out_of_memory(diags);
  if (status == GIR_OK)
    *out = cost;
  else
    gir_cost_free(cost);
  return status;
}
