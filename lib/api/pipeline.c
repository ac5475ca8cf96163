/* Runs a list of passes. */
#include "passes/passes.h"

#include <gir/pipeline.h>

struct gir_pipeline {
  GIR_VEC(const gir_pass_def *) passes;
  gir_pass_options options;
};

const char *gir_pass_name(size_t index) {
  const gir_pass_def *pass = gir_pass_at(index);
  return pass ? pass->name : NULL;
}

const char *gir_pass_summary(size_t index) {
  const gir_pass_def *pass = gir_pass_at(index);
  return pass ? pass->summary : NULL;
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
  free(pipeline);
}

gir_status gir_pipeline_add(gir_pipeline *pipeline, const char *pass, gir_diags *diags) {
  const gir_pass_def *def = gir_pass_find(pass);
  if (!def)
    return gir_usage_error(diags, "there is no pass called '%s'", pass);
  return GIR_VEC_PUSH(&pipeline->passes, def) ? GIR_OK : gir_out_of_memory(diags);
}

void gir_pipeline_set_max_param_bytes(gir_pipeline *pipeline, size_t bytes) {
  pipeline->options.max_param_bytes = bytes;
}

void gir_pipeline_set_verbose(gir_pipeline *pipeline, bool verbose) {
  pipeline->options.verbose = verbose;
}

gir_status gir_pipeline_run(gir_graph **graph, const gir_pipeline *pipeline, gir_diags *diags) {
  for (size_t i = 0; i < pipeline->passes.count; i++) {
    gir_graph *result;
    GIR_TRY(gir_pass_run(&result, pipeline->passes.items[i], *graph, &pipeline->options, diags));
    gir_status status = gir_graph_verify(result, diags);
    if (status != GIR_OK) {
      gir_graph_free(result);
      return status;
    }
    gir_graph_free(*graph);
    *graph = result;
  }
  return GIR_OK;
}
