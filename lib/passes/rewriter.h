/* Walks an old graph in order and builds a new one. Operands arrive already mapped, so there are no
 * use lists to repair, and a pass that fails leaves its input whole.
 *
 * An `op` argument is always an old op, and a gir_value is a new value unless it is called `old`.
 * While an op is rewritten, the builder has that op's position and tags. */
#ifndef GIR_PASSES_REWRITER_H
#define GIR_PASSES_REWRITER_H

#include "ir/builder.h"
#include "passes/pass.h"

struct gir_rewriter {
  const gir_graph *old;
  gir_context *context;
  gir_builder *builder;
  const gir_pass_options *options;
  gir_diags *diags;
  gir_arena scratch; /* Freed when the pass ends. */
  void *state;
  /* `prepare` may set these, to leave some inputs (by index) or all outputs for the pass to drop or
   * to add itself. */
  const bool *skipped_inputs;
  bool skips_outputs;

  gir_value *map; /* By old value; GIR_NO_VALUE until it is mapped. */
  GIR_VEC(gir_value) operands;
};

static inline gir_value gir_rewriter_value(const gir_rewriter *rw, gir_value old) {
  return rw->map[old];
}
static inline gir_value gir_rewriter_operand(const gir_rewriter *rw, const gir_op *op,
                                             size_t index) {
  return rw->map[op->operands[index]];
}
/* All of them, in an array that the caller may change and that the next call reuses. NULL if memory
 * is short, which is then the builder's error. */
gir_value *gir_rewriter_operands(gir_rewriter *rw, const gir_op *op);

static inline const gir_type *gir_rewriter_type(const gir_rewriter *rw, gir_value value) {
  return gir_builder_type_of(rw->builder, value);
}
/* An op of the new graph, valid until the next one is added; NULL for an input. */
static inline const gir_op *gir_rewriter_producer(const gir_rewriter *rw, gir_value value) {
  return gir_builder_producer(rw->builder, value);
}

/* These give the builder's status. */
gir_status gir_rewriter_keep(gir_rewriter *rw, const gir_op *op);
gir_status gir_rewriter_keep_with_operands(gir_rewriter *rw, const gir_op *op,
                                           const gir_value *operands);
/* One value for each of the op's results. */
gir_status gir_rewriter_replace(gir_rewriter *rw, const gir_op *op, const gir_value *results);
/* Maps one value. A new value that has no name yet takes the old one's. */
gir_status gir_rewriter_map(gir_rewriter *rw, gir_value old, gir_value value);

/* A remark at the op, under the verbose option. */
void gir_rewriter_remark(gir_rewriter *rw, const gir_op *op, const char *format, ...)
    GIR_PRINTF(3, 4);

#endif
