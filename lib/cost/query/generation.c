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

static gir_status count_inputs_read(gir_wide *out, const gir_layout *layout, gir_diags *diags) {
  const gir_graph *graph = layout->graph;
  int64_t *read = calloc(graph->inputs.count + 1, sizeof *read);
  if (!read)
    return gir_out_of_memory(diags);
  GIR_FOR_EACH_OP (op, graph) {
    for (size_t i = 0; !layout->values[op->first_result].is_alias && i < op->operand_count; i++) {
      uint32_t input = layout->values[op->operands[i]].storage;
      if (input >= graph->inputs.count)
        continue;
      int64_t bytes = layout->storages[input].bytes;
      if (op->def->elements_read)
        bytes = gir_min_i64(bytes, gir_dtype_bytes(gir_op_operand_type(graph, op, i)->dtype,
                                                   op->def->elements_read(graph, op, i)));
      read[input] = gir_max_i64(read[input], bytes);
    }
  }
  *out = 0;
  for (size_t i = 0; i < graph->inputs.count; i++)
    *out += read[i];
  free(read);
  return GIR_OK;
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
    status = count_inputs_read(&g->least_bytes, &step.profile->layout, diags);
  }
  gir_step_cost_free(&step);
  GIR_TRY(status);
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
