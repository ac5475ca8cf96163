/* Running passes. */
#ifndef GIR_PIPELINE_H
#define GIR_PIPELINE_H

#include <gir/graph.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The passes that gir has. Both return NULL past the last. */
const char *gir_pass_name(size_t index);
const char *gir_pass_summary(size_t index);

/* A list of passes and their options. */
typedef struct gir_pipeline gir_pipeline;

gir_pipeline *gir_pipeline_new(void);
void gir_pipeline_free(gir_pipeline *pipeline);
/* `pass` is a name without its dash: "cse". */
gir_status gir_pipeline_add(gir_pipeline *pipeline, const char *pass, gir_diags *diags);
/* The bytes of parameters that one kernel launch may carry: 4096 unless set. */
void gir_pipeline_set_max_param_bytes(gir_pipeline *pipeline, size_t bytes);
/* Adds a remark to the diagnostics for each merge and split. */
void gir_pipeline_set_verbose(gir_pipeline *pipeline, bool verbose);

/* Runs the passes in order, and verifies the graph after each. A pass that succeeds frees *graph
 * and puts its result there, so after a failure *graph is what the failing pass was given. */
gir_status gir_pipeline_run(gir_graph **graph, const gir_pipeline *pipeline, gir_diags *diags);

#ifdef __cplusplus
}
#endif

#endif
