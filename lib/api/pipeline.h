/* The inside of a pipeline. */
#ifndef GIR_API_PIPELINE_H
#define GIR_API_PIPELINE_H

#include "passes/passes.h"

#include <gir/pipeline.h>

typedef struct gir_shard_request {
  const char *pattern, *sharding;
} gir_shard_request;

struct gir_pipeline {
  gir_arena arena; /* Owns the strings. */
  GIR_VEC(gir_pass_entry) passes;
  gir_pass_options options;
  bool has_own_pass; /* The program has added one that the library does not have. */
  bool checks;
  uint64_t seed;

  /* A run annotates the graph with these before its first pass. */
  const char *mesh;
  unsigned mesh_flags;
  GIR_VEC(gir_shard_request) shards;

  /* These are for gir_pipeline_run_file. */
  int64_t opset;
  bool draws;

  unsigned topics;
  void (*write)(void *state, const char *text);
  void *write_state;
};

static inline bool gir_pipeline_annotates(const gir_pipeline *pipeline) {
  return pipeline->mesh || pipeline->mesh_flags || pipeline->shards.count;
}

/* Takes any pass, whether or not it is in the table. */
gir_status gir_pipeline_append(gir_pipeline *pipeline, gir_pass_entry pass, gir_diags *diags);

/* Whether the pass needs the nodes that are kept from an ONNX file to be lowered first. */
bool gir_pass_sees_every_op(gir_pass_entry pass);
/* Does that, in place of *graph. */
gir_status gir_lower_kept_nodes(gir_graph **graph, gir_diags *diags);

#endif
