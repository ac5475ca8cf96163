#include "passes/compile/compile.h"

#include "analysis/overwrites.h"
#include "ops/language_model.h"
#include "passes/model/model.h"
#include "passes/passes.h"
#include "passes/rewriter.h"
#include "passes/sequence.h"

/* A concat of more is a copy for each operand. */
enum { MOST_INLINED_PARTS = 8 };

static bool computes_own_loss(const gir_graph *graph) {
  return gir_graph_metadata(graph, GIR_META_MODEL_TYPE) ||
         gir_graph_metadata(graph, GIR_META_GENERATES);
}

bool gir_op_is_compiled(const gir_graph *graph, const gir_op *op) {
  const gir_tags *tags = op->tags;
  /* Of forward ops, only the sum that stands for a loss has an origin. */
  if (tags->phase == GIR_PHASE_UPDATE || (tags->phase == GIR_PHASE_FORWARD) == (*tags->origin != 0))
    return false;
  return !gir_op_is_of_loss(op) || computes_own_loss(graph);
}

bool gir_op_is_generated(const gir_graph *graph, const gir_op *op) {
  gir_kernel_kind kind = op->def->kernel;
  bool has_lowering = gir_op_maps_elements(op) || op->def->alias || kind == GIR_KERNEL_FILL ||
                      kind == GIR_KERNEL_REDUCTION || kind == GIR_KERNEL_GATHER ||
                      kind == GIR_KERNEL_PAD ||
                      (gir_op_is(op, &gir_op_concat) && op->operand_count <= MOST_INLINED_PARTS);
  return has_lowering && op->def != &gir_op_hold && !gir_op_has_trait(op, GIR_COLLECTIVE) &&
         gir_op_is_compiled(graph, op);
}

bool gir_is_returned_logits(const gir_graph *graph, const gir_op *reader, gir_value value) {
  const gir_op *producer = gir_value_producer(graph, value);
  return reader->tags->phase == GIR_PHASE_FORWARD && gir_op_is_of_loss(reader) && producer &&
         !gir_op_is_of_loss(producer) && gir_op_is_compiled(graph, reader);
}

void gir_name_like(gir_rewriter *rw, gir_value product, const gir_op *op) {
  gir_builder_set_name(rw->builder, product, gir_value_name(rw->old, op->first_result));
}

const gir_pass_def *const gir_compile_passes[] = {
    &gir_pass_add_unused_gradient, &gir_pass_decompose, &gir_pass_pad_matmuls, &gir_pass_fuse_addmm,
    &gir_pass_cse_forward,         &gir_pass_dce,       &gir_pass_min_cut,     NULL};

static gir_status transform(gir_graph **out, const gir_graph *graph, gir_diags *diags) {
  return gir_passes_run(out, gir_compile_passes, graph, &GIR_DEFAULT_PASS_OPTIONS, diags);
}

const gir_pass_def gir_pass_compile = {
    .name = "compile",
    .summary = "Decompose, pad and choose what to save, as torch.compile does before it fuses.",
    .transform = transform,
};
