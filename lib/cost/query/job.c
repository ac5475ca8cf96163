#include "cost/query/job.h"

#include "cost/scenario/as_run.h"
#include "ops/language_model.h"
#include "ops/ops.h"

#include <inttypes.h>
#include <math.h>

size_t gir_job_find_dim(const gir_job *job, const char *name) {
  size_t index = 0;
  while (index < job->symbols.count && strcmp(job->dims[index].name, name) != 0)
    index++;
  return index;
}

void gir_job_set_dim(gir_job *job, const char *name, int64_t value) {
  size_t index = gir_job_find_dim(job, name);
  if (index == job->symbols.count)
    return;
  job->bindings[index].value = gir_dim_of(value);
  job->dims[index].is_assumed = false;
}

/* A usage error unless the graph has such a dim. `name` may be NULL. */
static gir_status choose_dim(gir_job *job, const char *name, const int64_t *value,
                             gir_diags *diags) {
  gir_dim symbol;
  if (!name)
    return GIR_OK;
  GIR_TRY(gir_graph_find_symbol(&symbol, job->settled.graph, job->symbols, name, diags));
  gir_job_set_dim(job, name, value ? *value : job->bindings[gir_job_find_dim(job, name)].value);
  return GIR_OK;
}

static gir_status list_dims(gir_job *job, gir_diags *diags) {
  const gir_graph *graph = job->settled.graph;
  GIR_TRY(gir_graph_symbols(&job->symbols, &job->arena, graph, diags));
  job->dims = GIR_ARENA_NEW(&job->arena, gir_cost_dim, job->symbols.count);
  job->bindings = GIR_ARENA_NEW(&job->arena, gir_binding, job->symbols.count);
  if (!job->dims || !job->bindings)
    return gir_out_of_memory(diags);
  for (size_t i = 0; i < job->symbols.count; i++) {
    gir_dim symbol = job->symbols.items[i];
    job->dims[i] = (gir_cost_dim){gir_dim_symbol_name(graph->context, symbol), .is_assumed = true};
    job->bindings[i] =
        (gir_binding){symbol, gir_max_i64(gir_dim_range(graph->context, symbol).min, 1)};
  }
  /* Generation begins with a decoder's start token. */
  gir_job_set_dim(job, GIR_DECODER_SEQ_DIM, 1);
  const gir_bindings *given = job->settled.values;
  for (size_t i = 0; given && i < given->list.count; i++)
    GIR_TRY(choose_dim(job, given->list.items[i].symbol, &given->list.items[i].value, diags));
  GIR_TRY(choose_dim(job, job->scenario.options.max, NULL, diags));
  return choose_dim(job, job->scenario.options.sweep.dim, NULL, diags);
}

const gir_type *gir_batched_input(const gir_graph *graph) {
  for (size_t i = 0; i < graph->inputs.count; i++) {
    const gir_type *type = gir_value_type(graph, graph->inputs.items[i].value);
    if (graph->inputs.items[i].role == GIR_ROLE_INPUT && type->rank > 0)
      return type;
  }
  return NULL;
}

/* The dim named "batch", or else the first dim of the first input. */
static size_t find_batch(const gir_job *job) {
  const gir_type *input = gir_batched_input(job->settled.graph);
  size_t count = job->symbols.count, found = gir_job_find_dim(job, GIR_BATCH_DIM);
  for (size_t i = 0; found == count && input && i < count; i++)
    found = job->symbols.items[i] == input->dims[0] ? i : count;
  return job->scenario.options.is_distributed ? found : count;
}

enum { QUERIES, KEYS };

static int64_t heads_of(const gir_job *job, size_t operand) {
  enum { HEADS_DIM = 1 };
  /* Passes may make the op out of its parts, or take it apart. */
  const gir_graph *const graphs[] = {job->settled.graph, job->step};
  for (size_t i = 0; i < GIR_COUNT_OF(graphs); i++) {
    GIR_FOR_EACH_OP (op, graphs[i]) {
      if (!GIR_OP_IS_ONE_OF(op, &gir_op_attention, &gir_op_sparse_attention))
        continue;
      gir_dim heads = gir_op_operand_type(graphs[i], op, operand)->dims[HEADS_DIM];
      return gir_dim_is_static(heads) ? heads : 0;
    }
  }
  return 0;
}

static gir_status start_planner(gir_job *job, gir_diags *diags) {
  const gir_options *options = &job->scenario.options;
  size_t count = job->symbols.count;
  gir_binding *own = GIR_ARENA_NEW(&job->arena, gir_binding, count);
  job->output_dtypes = GIR_ARENA_NEW(&job->arena, gir_dtype, job->settled.graph->outputs.count);
  if (!own || !job->output_dtypes)
    return gir_out_of_memory(diags);
  memcpy(own, job->bindings, count * sizeof *own);
  job->batch = find_batch(job);
  job->planner = (gir_planner){job->settled.graph, &job->scenario, own, count,
                               job->batch < count ? &own[job->batch] : NULL};
  if (job->planner.batch && options->global_batch)
    return gir_usage_error(diags, "--global-batch is for a fixed batch; use --dim %s=%" PRId64,
                           job->dims[job->batch].name, options->global_batch);

  const gir_gpu *model = job->target->model ? job->target->model : gir_gpu_default();
  job->rough_target = (gir_target){job->target->name,
                                   job->target->memory_bytes,
                                   job->target->is_gpu,
                                   options->mesh.of[GIR_PP] > 1 ? model : NULL,
                                   .has_small_workspace = job->target->has_small_workspace,
                                   .has_tf32 = job->target->has_tf32};
  gir_pricer_init(&job->pricer, &job->scenario, job->target);
  gir_pricer_init(&job->rough_pricer, &job->scenario, &job->rough_target);
  GIR_TRY(gir_planner_step(&job->step, job->output_dtypes, &job->planner,
                           (gir_recompute)options->recompute, diags));
  job->planner.key_heads = heads_of(job, KEYS);
  job->planner.gpus_per_node = model->gpus_per_node;
  return GIR_OK;
}

gir_status gir_job_open(gir_job *job, const gir_graph *graph, const gir_bindings *dims,
                        const gir_scenario *scenario, const gir_target *target, gir_diags *diags) {
  *job = (gir_job){*scenario, target};
  if (scenario->framework->uses_sdpa && target->is_gpu)
    job->scenario.sdpa = gir_sdpa_level_of(target->model ? target->model : gir_gpu_default());
  GIR_TRY(gir_choose_form(&job->form, graph, scenario, diags));
  GIR_TRY(gir_settle_dims(&job->settled, job->form ? job->form : graph, dims, &scenario->options,
                          diags));
  GIR_TRY(list_dims(job, diags));
  return start_planner(job, diags);
}

void gir_job_close(gir_job *job) {
  GIR_VEC_FREE(&job->decoding.states);
  gir_planner_free(&job->planner);
  gir_settled_dims_free(&job->settled);
  gir_graph_free(job->form);
  gir_arena_free(&job->arena);
}

void gir_job_bind(gir_job *job, gir_pricer *pricer) {
  gir_planner *planner = &job->planner;
  const gir_type *input =
      job->scenario.options.is_distributed ? gir_batched_input(planner->form) : NULL;
  gir_dim batch = input ? gir_dim_substitute(planner->form->context, input->dims[0], job->bindings,
                                             job->symbols.count)
                        : 1;
  /* If the batch cannot be worked out, binding the graph will say why. */
  planner->fixed_batch = gir_dim_is_static(batch) ? gir_max_i64(batch, 1) : 1;
  memcpy(planner->bindings, job->bindings, job->symbols.count * sizeof *job->bindings);
  gir_planner_rebind(planner, pricer);
}

bool gir_job_lacks_batch(const gir_job *job) {
  return job->planner.batch ? job->dims[job->batch].is_assumed
                            : job->planner.fixed_batch == 1 && !job->scenario.options.global_batch;
}

void gir_job_assume_batch(gir_job *job, int64_t batch) {
  *(job->planner.batch ? &job->bindings[job->batch].value : &job->assumed_batch) = batch;
}

int64_t gir_job_batch(const gir_job *job) {
  int64_t given = job->scenario.options.global_batch;
  if (job->planner.batch)
    return job->bindings[job->batch].value;
  return given ? given : gir_max_i64(job->planner.fixed_batch, job->assumed_batch);
}

/* Without a pipeline to fill, a replica takes its share of the batch at once. */
bool gir_job_splits_batch(const gir_job *job) {
  const gir_options *options = &job->scenario.options;
  return options->micro_batch || (options->train && options->mesh.of[GIR_PP] > 1);
}

gir_strategy gir_job_strategy(const gir_job *job, int64_t batch) {
  gir_strategy strategy = gir_given_strategy(&job->scenario);
  for (gir_parallel_axis axis = 0; axis < GIR_PARALLEL_AXES; axis++)
    strategy.mesh.of[axis] = gir_max_i64(strategy.mesh.of[axis], 1);
  strategy.interleave = gir_max_i64(strategy.interleave, 1);
  strategy.context_method = gir_choose_context_method(&job->planner, &strategy.mesh);
  if (!gir_job_splits_batch(job))
    strategy.micro_batch = gir_min_i64(gir_replica_batch(&strategy, batch),
                                       job->planner.batch ? INT64_MAX : job->planner.fixed_batch);
  strategy.micro_batch = gir_max_i64(strategy.micro_batch, 1);
  return strategy;
}

static gir_strategy prepare(gir_job *job, gir_pricer *pricer) {
  gir_job_bind(job, pricer);
  if (gir_job_lacks_batch(job)) {
    gir_strategy least = gir_job_strategy(job, 1);
    int64_t stages = job->scenario.options.train ? least.mesh.of[GIR_PP] : 1;
    gir_job_assume_batch(job, least.mesh.of[GIR_DP] * least.micro_batch * stages);
  }
  return gir_job_strategy(job, gir_job_batch(job));
}

gir_status gir_job_weigh(gir_memory *out, bool *is_valid, gir_job *job, gir_weighing weighing,
                         gir_diags *diags) {
  gir_strategy strategy = prepare(job, &job->rough_pricer);
  *is_valid = gir_check_batch(&job->planner, &strategy, gir_job_batch(job), NULL) == GIR_OK;
  if (*is_valid)
    GIR_TRY(gir_planner_profile(is_valid, &job->planner, &strategy, diags));
  if (*is_valid)
    GIR_TRY(gir_job_find_decoding(is_valid, job, false, diags));
  gir_plan plan = {0};
  if (*is_valid)
    GIR_TRY(gir_planner_evaluate(&plan, &job->planner, &strategy, gir_job_batch(job), NULL,
                                 weighing, diags));
  *out = plan.memory;
  return GIR_OK;
}

gir_status gir_job_cost(gir_step_cost *out, gir_job *job, gir_diags *diags) {
  gir_strategy strategy = prepare(job, &job->pricer);
  *out = (gir_step_cost){0};
  GIR_TRY(gir_job_find_decoding(&(bool){true}, job, true, diags));
  return gir_planner_cost(out, &job->planner, &strategy, gir_job_batch(job), diags);
}

gir_status gir_job_try(gir_plan *out, gir_job *job, gir_diags *diags) {
  gir_planner *planner = &job->planner;
  gir_strategy strategy = prepare(job, &job->pricer);
  GIR_TRY(gir_job_find_decoding(&(bool){true}, job, true, diags));
  GIR_TRY(gir_check_batch(planner, &strategy, gir_job_batch(job), diags));
  GIR_TRY(gir_planner_profile(NULL, planner, &strategy, diags));
  const gir_folding *folding = job->pricer.folding;
  if (folding && !gir_unfold(planner->profile, folding, job->target->model))
    return gir_error(diags, GIR_NOWHERE, "the layers of the step do not repeat");
  return gir_planner_evaluate(out, planner, &strategy, gir_job_batch(job),
                              &(gir_cutoffs){.busy_us = INFINITY}, GIR_WEIGH_ALL, diags);
}

int64_t gir_job_heads(const gir_job *job) { return heads_of(job, QUERIES); }
