/* A pass, and what it may be told. */
#ifndef GIR_PASSES_PASS_H
#define GIR_PASSES_PASS_H

#include "exec/launch.h"
#include "ir/graph.h"
#include "passes/model/options.h"
#include "passes/training/options.h"

typedef struct gir_rewriter gir_rewriter;

typedef struct gir_pass_options {
  size_t max_param_bytes;
  bool verbose;
  bool grows_cache; /* For the steps of generation; see gir_generating. */
  gir_training_options training;
  gir_adaptation adaptation;
  const void *settings; /* Its own, for a pass that only its file runs. */
} gir_pass_options;

#define GIR_DEFAULT_PASS_OPTIONS                                                                   \
  ((gir_pass_options){.max_param_bytes = GIR_DEFAULT_MAX_PARAM_BYTES})

/* Only `rewrite` is required, or else `transform`. */
typedef struct gir_pass_def {
  const char *name;
  const char *summary;
  /* The rewriter's `state` starts as this many zeroed bytes. */
  size_t state_size;
  /* Looks at the old graph before anything is copied. */
  gir_status (*prepare)(gir_rewriter *rw);
  /* Called for each old op in order. An op that it neither keeps nor replaces is dropped. */
  gir_status (*rewrite)(gir_rewriter *rw, const gir_op *op);
  /* Called after the outputs are copied. */
  gir_status (*finish)(gir_rewriter *rw);
  /* Frees what the state holds outside the scratch arena, after success or failure. */
  void (*release)(void *state);
  /* Runs on the result: -dce, for a pass that leaves behind the ops that it bypassed. */
  const struct gir_pass_def *cleanup;
  /* In place of all the above, for a pass that builds several graphs in turn. */
  gir_status (*transform)(gir_graph **out, const gir_graph *graph, gir_diags *diags);
} gir_pass_def;

/* Leaves `graph` as it is. */
gir_status gir_pass_run(gir_graph **out, const gir_pass_def *pass, const gir_graph *graph,
                        const gir_pass_options *options, gir_diags *diags);

#endif
