/* What one run of a pipeline tells a person about its passes. */
#ifndef GIR_API_PIPELINE_LOG_H
#define GIR_API_PIPELINE_LOG_H

#include "api/pipeline.h"

/* The graph after a pass, or at the start. */
typedef struct gir_stage {
  const char *name;
  double seconds;
  double ops, kernels, bytes, time_us;
} gir_stage;

typedef struct gir_pipeline_log {
  const gir_pipeline *pipeline;
  gir_diags *diags;
  GIR_VEC(gir_stage) stages;
  bool has_unbound_dims, has_opaque_ops;
  gir_buffer text;
} gir_pipeline_log;

/* The log needs gir_pipeline_log_free even if this fails. */
gir_status gir_pipeline_log_start(gir_pipeline_log *log, const gir_pipeline *pipeline,
                                  const gir_graph *graph, gir_diags *diags);
gir_status gir_pipeline_log_pass(gir_pipeline_log *log, const char *pass, const gir_graph *result,
                                 double seconds);
gir_status gir_pipeline_log_finish(gir_pipeline_log *log);
void gir_pipeline_log_free(gir_pipeline_log *log);

#endif
