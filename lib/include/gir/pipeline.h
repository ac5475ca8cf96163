/* Running passes. */
#ifndef GIR_PIPELINE_H
#define GIR_PIPELINE_H

#include <gir/option.h>

GIR_BEGIN_DECLS

/* These list the passes that gir has, and return NULL past the last. */
const char *gir_pass_name(size_t index);
const char *gir_pass_summary(size_t index);

/* A pipeline is a list of passes and their options. */
typedef struct gir_pipeline gir_pipeline;

gir_pipeline *gir_pipeline_new(void);
void gir_pipeline_free(gir_pipeline *pipeline);
/* `pass` is a name without its dash: "cse". */
gir_status gir_pipeline_add(gir_pipeline *pipeline, const char *pass, gir_diags *diags);
/* Adds the passes of `gopt -O`. */
gir_status gir_pipeline_add_optimizations(gir_pipeline *pipeline, gir_diags *diags);
/* Sets the bytes of parameters that one kernel launch may carry, which are 4096 at first. */
void gir_pipeline_set_max_param_bytes(gir_pipeline *pipeline, size_t bytes);
/* Adds a remark to the diagnostics for each merge and split. */
void gir_pipeline_set_verbose(gir_pipeline *pipeline, bool verbose);
/* Names the output whose sum "grad" differentiates. NULL, as at first, sums them all. */
gir_status gir_pipeline_set_loss(gir_pipeline *pipeline, const char *output, gir_diags *diags);
/* Runs the graph on the CPU before and after each pass, on inputs drawn from the seed, and fails at
 * the first pass that changes an output. The last graph is also compared with the first at
 * several sizes of its symbolic dims. */
void gir_pipeline_set_check(gir_pipeline *pipeline, bool check, uint64_t seed);

/* Lists the options that gopt has beside its passes, and returns false past the last. */
bool gir_pipeline_option_at(gir_option *out, size_t index);
/* Sets one of those from text, as in ("opset", "20"). A flag such as "check" takes NULL. */
gir_status gir_pipeline_set_option(gir_pipeline *pipeline, const char *name, const char *value,
                                   gir_diags *diags);

enum gir_log_topic {
  GIR_LOG_GRAPHS = 1 << 0, /* The graph after each pass. */
  GIR_LOG_TIMES = 1 << 1,  /* At the end, how long each pass took. */
  GIR_LOG_STATS = 1 << 2   /* At the end, what each pass bought: kernels, bytes, predicted time. */
};

/* A run then calls `write` with text for people on the chosen topics. */
void gir_pipeline_set_log(gir_pipeline *pipeline, unsigned topics,
                          void (*write)(void *state, const char *text), void *state);

/* Runs the passes in order, and verifies the graph after each. A pass that succeeds frees *graph
 * and puts its result there, so after a failure *graph is what the failing pass was given. */
gir_status gir_pipeline_run(gir_graph **graph, const gir_pipeline *pipeline, gir_diags *diags);

/* Reads a model, binds `dims`, which may be NULL, runs the passes, and writes ONNX of that opset,
 * or for 0 of the model's own. For an ONNX model this does more than those steps apart: the result
 * equals the source even where dims of one name differ or are empty, it has no more nodes, and the
 * check compares the two files. */
gir_status gir_pipeline_write_onnx(const gir_pipeline *pipeline, const char *input,
                                   const gir_bindings *dims, const char *output, int64_t opset,
                                   gir_diags *diags);

/* Does what gopt does: reads a model, binds `dims`, which may be NULL, runs the passes, and writes
 * the format that the output's name asks for, as gir_graph_write does. */
gir_status gir_pipeline_run_file(const gir_pipeline *pipeline, const char *input,
                                 const gir_bindings *dims, const char *output, gir_diags *diags);

GIR_END_DECLS

#endif
