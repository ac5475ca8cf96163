/* A pass of a program's own.
 *
 * A pass never edits a graph. It sees each op of the old graph in order, and the op is copied to a
 * new graph unless the pass replaces or drops it. The two graphs number their values apart, so a
 * value is called either old or new here. The functions that inspect a graph take only old values,
 * and it is an error to give one where a new value belongs.
 *
 * As with a builder, the first error is kept and later calls do nothing, so a pass need not check
 * them. The pipeline then fails, and leaves the old graph whole. */
#ifndef GIR_PASS_H
#define GIR_PASS_H

#include <gir/builder.h>
#include <gir/pipeline.h>

GIR_BEGIN_DECLS

/* The rewriting of one op. It lasts only for the call that is given it. */
typedef struct gir_rewrite gir_rewrite;

typedef struct gir_pass {
  const char *name;
  /* This is called for each op of the old graph. */
  void (*rewrite)(gir_rewrite *rewrite, const gir_graph *graph, const gir_op *op, void *state);
  void *state;
  /* This may be NULL. It is called with the old graph before its first op, and a failure ends the
   * run. */
  gir_status (*begin)(const gir_graph *graph, void *state, gir_diags *diags);
  /* Set this if the pass is meant to change what the graph computes. It may then change the types
   * of values, and the pipeline's check does not compare its results. */
  bool changes_results;
} gir_pass;

/* Adds a pass to the end of the pipeline. It is copied, but its state must outlive the pipeline. */
gir_status gir_pipeline_add_pass(gir_pipeline *pipeline, const gir_pass *pass, gir_diags *diags);

/* Returns the new value that stands for an old one. It is an error if that was dropped, or if its
 * op has not been seen yet. */
gir_value gir_rewrite_value(gir_rewrite *rewrite, gir_value old);
/* Returns how often an old value is an operand or an output. */
size_t gir_rewrite_use_count(const gir_rewrite *rewrite, gir_value old);
/* Returns the builder of the new graph, which takes new values. What it adds has the scope of the
 * op. Do not finish it or free it. */
gir_builder *gir_rewrite_builder(gir_rewrite *rewrite);

/* Copies the op now, and returns its first new result. `operands` are NULL, or a new value for each
 * of its operands. Later ops read the copy, unless gir_rewrite_replace follows. */
gir_value gir_rewrite_keep(gir_rewrite *rewrite, const gir_value *operands);
/* Has later ops read these new values, one for each of the op's results. The ops that this leaves
 * unused stay until the pass "dce" runs. */
void gir_rewrite_replace(gir_rewrite *rewrite, const gir_value *results);
/* Leaves the op out. It is an error if an op that is kept, or an output, reads its results. */
void gir_rewrite_drop(gir_rewrite *rewrite);

/* Adds a message at the op's place in its file. An error ends the run. The format is printf's. */
void gir_rewrite_report(gir_rewrite *rewrite, gir_severity severity, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

GIR_END_DECLS

#endif
