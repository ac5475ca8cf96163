/* Runs a list of passes. */
#include "api/pipeline.h"

#include "analysis/rounding.h"
#include "api/pipeline_log.h"
#include "ir/sharding.h"
#include "passes/check/check.h"
#include "passes/partition/partition.h"
#include "passes/specialize.h"

#include <gir/sharding.h>

#include <time.h>

const char *gir_pass_name(size_t index) {
  const gir_pass_entry *pass = gir_pass_at(index);
  return pass ? pass->def->name : NULL;
}

const char *gir_pass_summary(size_t index) {
  const gir_pass_entry *pass = gir_pass_at(index);
  return pass ? pass->def->summary : NULL;
}

gir_pipeline *gir_pipeline_new(void) {
  gir_pipeline *pipeline = calloc(1, sizeof *pipeline);
  if (pipeline)
    pipeline->options = GIR_DEFAULT_PASS_OPTIONS;
  return pipeline;
}

void gir_pipeline_free(gir_pipeline *pipeline) {
  if (!pipeline)
    return;
  GIR_VEC_FREE(&pipeline->passes);
  GIR_VEC_FREE(&pipeline->shards);
  gir_arena_free(&pipeline->arena);
  free(pipeline);
}

gir_status gir_pipeline_append(gir_pipeline *pipeline, gir_pass_entry pass, gir_diags *diags) {
  return GIR_VEC_PUSH(&pipeline->passes, pass) ? GIR_OK : gir_out_of_memory(diags);
}

gir_status gir_pipeline_add(gir_pipeline *pipeline, const char *pass, gir_diags *diags) {
  const gir_pass_entry *entry = gir_pass_find(pass);
  if (!entry)
    return gir_usage_error(diags, "there is no pass called '%s'", pass);
  return gir_pipeline_append(pipeline, *entry, diags);
}

gir_status gir_pipeline_add_optimizations(gir_pipeline *pipeline, gir_diags *diags) {
  for (const gir_pass_def *const *pass = gir_optimizations; *pass; pass++) {
    gir_pass_entry entry = *gir_pass_find((*pass)->name);
    entry.is_optional = true;
    GIR_TRY(gir_pipeline_append(pipeline, entry, diags));
  }
  return GIR_OK;
}

void gir_pipeline_set_max_param_bytes(gir_pipeline *pipeline, size_t bytes) {
  pipeline->options.max_param_bytes = bytes;
}

void gir_pipeline_set_verbose(gir_pipeline *pipeline, bool verbose) {
  pipeline->options.verbose = verbose;
}

gir_status gir_pipeline_set_loss(gir_pipeline *pipeline, const char *output, gir_diags *diags) {
  char *copy = output ? gir_arena_string(&pipeline->arena, gir_text_of(output)) : NULL;
  if (output && !copy)
    return gir_out_of_memory(diags);
  pipeline->options.training.loss = copy;
  return GIR_OK;
}

void gir_pipeline_set_check(gir_pipeline *pipeline, bool check, uint64_t seed) {
  pipeline->checks = check;
  pipeline->seed = seed;
}

void gir_pipeline_set_log(gir_pipeline *pipeline, unsigned topics,
                          void (*write)(void *state, const char *text), void *state) {
  pipeline->topics = write ? topics : 0;
  pipeline->write = write;
  pipeline->write_state = state;
}

typedef struct run {
  const gir_pipeline *pipeline;
  gir_diags *diags;
  gir_checker checker;
  gir_pipeline_log log;
  bool keeps_rounding;
} run;

static double now_in_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

bool gir_pass_sees_every_op(gir_pass_entry pass) {
  return pass.changes_results || pass.def == &gir_pass_partition;
}

gir_status gir_lower_kept_nodes(gir_graph **graph, gir_diags *diags) {
  gir_graph *lowered;
  GIR_TRY(gir_specialize_for_pass(&lowered, *graph, diags));
  if (lowered) {
    gir_graph_free(*graph);
    *graph = lowered;
  }
  return GIR_OK;
}

/* After a step such as a quantization, the last place of a sum can change the whole result. */
static gir_status decide_on_rounding(run *r, const gir_graph *graph) {
  bool has_choice = false;
  for (size_t i = 0; i < r->pipeline->passes.count; i++)
    has_choice |= r->pipeline->passes.items[i].is_optional;
  const gir_op *step = NULL;
  if (has_choice)
    GIR_TRY(gir_find_rounding_step(&step, graph, r->diags));
  r->keeps_rounding = step != NULL;
  if (step && (r->pipeline->options.verbose || r->pipeline->topics & GIR_LOG_STATS))
    gir_remark(r->diags, gir_op_location(graph, step),
               "this rounds what a sum gives, so -O leaves out the passes that would change sums");
  return GIR_OK;
}

static gir_status run_pass(gir_graph **graph, run *r, gir_pass_entry pass) {
  if (pass.is_optional && pass.changes_rounding && r->keeps_rounding)
    return GIR_OK;
  if (pass.needs_whole_graph && gir_graph_is_partitioned(*graph))
    return gir_usage_error(r->diags, "-%s needs the whole graph; run it before -partition",
                           pass.def->name);
  if (gir_pass_sees_every_op(pass)) {
    GIR_TRY(gir_checker_conclude(&r->checker, *graph));
    gir_checker_reset(&r->checker);
    GIR_TRY(gir_lower_kept_nodes(graph, r->diags));
  }
  gir_pass_options options = r->pipeline->options;
  options.settings = pass.settings;
  gir_graph *result;
  double start = now_in_seconds();
  GIR_TRY(gir_pass_run(&result, pass.def, *graph, &options, r->diags));
  double seconds = now_in_seconds() - start;

  gir_status status = gir_graph_verify(result, r->diags);
  if (status == GIR_OK)
    status = gir_pipeline_log_pass(&r->log, pass.def->name, result, seconds);
  if (status == GIR_OK && r->pipeline->checks && !pass.changes_results)
    status = gir_checker_compare(&r->checker, pass.def->name, *graph, result);

  gir_graph_free(status == GIR_OK ? *graph : result);
  if (status == GIR_OK)
    *graph = result;
  return status;
}

static gir_status annotate(gir_graph **graph, const gir_pipeline *pipeline, gir_diags *diags) {
  if (pipeline->mesh || pipeline->mesh_flags)
    GIR_TRY(gir_graph_set_mesh(graph, pipeline->mesh, pipeline->mesh_flags, diags));
  for (size_t i = 0; i < pipeline->shards.count; i++) {
    gir_shard_request shard = pipeline->shards.items[i];
    GIR_TRY(gir_graph_shard(graph, shard.pattern, shard.sharding, diags));
  }
  return GIR_OK;
}

gir_status gir_pipeline_run(gir_graph **graph, const gir_pipeline *pipeline, gir_diags *diags) {
  GIR_TRY(annotate(graph, pipeline, diags));
  run r = {pipeline, diags, .checker = {.seed = pipeline->seed, .diags = diags}};
  gir_status status = gir_pipeline_log_start(&r.log, pipeline, *graph, diags);
  if (status == GIR_OK)
    status = decide_on_rounding(&r, *graph);
  for (size_t i = 0; i < pipeline->passes.count && status == GIR_OK; i++)
    status = run_pass(graph, &r, pipeline->passes.items[i]);
  if (status == GIR_OK)
    status = gir_checker_conclude(&r.checker, *graph);
  if (status == GIR_OK)
    status = gir_pipeline_log_finish(&r.log);
  gir_pipeline_log_free(&r.log);
  gir_checker_reset(&r.checker);
  return status;
}
