/* Every pass, and the table that finds one by name. */
#ifndef GIR_PASSES_PASSES_H
#define GIR_PASSES_PASSES_H

#include "passes/pass.h"

extern const gir_pass_def gir_pass_cse, gir_pass_cse_forward, gir_pass_dce;
extern const gir_pass_def gir_pass_simplify_algebra, gir_pass_simplify_layout, gir_pass_fuse_bias,
    gir_pass_fuse_quantization, gir_pass_merge_concats, gir_pass_merge_slices;
extern const gir_pass_def gir_pass_fold_constants, gir_pass_fold_batch_norm, gir_pass_merge_matmuls;
extern const gir_pass_def gir_pass_fuse_slice_scatter, gir_pass_fuse_elementwise,
    gir_pass_fuse_duplicate_elementwise, gir_pass_split_slice_scatter;

typedef struct gir_pass_entry {
  const gir_pass_def *def;
  /* It is meant to change what the graph computes, so there is nothing for a check to compare. */
  bool changes_results;
  bool changes_rounding;
  /* In a pipeline: the user did not name it, so it is left out where its rounding would matter. */
  bool is_optional;
  /* It adds inputs or outputs, and cannot say how a mesh shares them. */
  bool needs_whole_graph;
  const void *settings; /* In a pipeline: what the pass finds under that name in its options. */
} gir_pass_entry;

/* NULL past the last, or if there is no such pass. */
const gir_pass_entry *gir_pass_at(size_t index);
const gir_pass_entry *gir_pass_find(const char *name);

/* What -O runs, in order. Ends with NULL. */
extern const gir_pass_def *const gir_optimizations[];
/* As -dce, but it drops the inputs that nothing reads, and keeps such weights in memory. */
extern const gir_pass_def gir_pass_drop_idle_towers;

#endif
