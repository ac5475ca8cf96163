/* -liger: each norm and each gated activation becomes one op, which saves only its operands. */
#include "ops/formula.h"
#include "passes/model/model.h"
#include "passes/passes.h"
#include "passes/recognize/recognize.h"
#include "passes/rewriter.h"
#include "passes/sequence.h"

static gir_value gate_formula(gir_builder *b, const gir_value *in, const void *state) {
  const gir_op *activation = state;
  return gir_mul(b, gir_emit(b, activation->def, GIR_VALUES(in[0]), activation->details->attrs),
                 in[1]);
}

/* activation(gate) * up, or GIR_NO_VALUE. */
static gir_value fuse_gate(gir_rewriter *rw, const gir_op *op) {
  const gir_type *type = gir_op_result_type(rw->old, op, 0);
  for (size_t side = 0; side < 2; side++) {
    const gir_op *activation = gir_value_producer(rw->old, op->operands[side]);
    if (GIR_OP_IS_ONE_OF(activation, &gir_op_silu, &gir_op_gelu) &&
        gir_op_operand_type(rw->old, op, 0) == type && gir_op_operand_type(rw->old, op, 1) == type)
      return gir_emit_formula(rw->builder, gate_formula, activation,
                              GIR_VALUES(gir_rewriter_operand(rw, activation, 0),
                                         gir_rewriter_operand(rw, op, 1 - side)));
  }
  return GIR_NO_VALUE;
}

/* Gemma scales in f32 before it narrows, which the kernel does without a wide copy. */
static gir_value narrow_norm(gir_rewriter *rw, const gir_op *cast) {
  const gir_op *norm = gir_value_producer(rw->old, cast->operands[0]);
  const gir_op *widening = gir_op_is(norm, &gir_op_rms_norm) && norm->operand_count == 2
                               ? gir_value_producer(rw->old, norm->operands[0])
                               : NULL;
  if (!gir_op_is(widening, &gir_op_cast) || cast->operands[0] != norm->first_result ||
      gir_op_operand_type(rw->old, widening, 0) != gir_op_result_type(rw->old, cast, 0))
    return GIR_NO_VALUE;
  return gir_emit(
      rw->builder, norm->def,
      GIR_VALUES(gir_rewriter_operand(rw, widening, 0), gir_rewriter_operand(rw, norm, 1)),
      norm->details->attrs);
}

static gir_status rewrite(gir_rewriter *rw, const gir_op *op) {
  gir_value fused = gir_op_is(op, &gir_op_mul)    ? fuse_gate(rw, op)
                    : gir_op_is(op, &gir_op_cast) ? narrow_norm(rw, op)
                                                  : GIR_NO_VALUE;
  return fused == GIR_NO_VALUE ? gir_rewriter_keep(rw, op) : gir_rewriter_replace(rw, op, &fused);
}

static gir_status transform(gir_graph **out, const gir_graph *graph, gir_diags *diags) {
  static const gir_pass_def fuse = {"liger", .rewrite = rewrite, .cleanup = &gir_pass_dce};
  static const gir_pass_def *const passes[] = {&gir_pass_recognize_norms, &fuse, NULL};
  return gir_passes_run(out, passes, graph, &GIR_DEFAULT_PASS_OPTIONS, diags);
}

const gir_pass_def gir_pass_liger = {
    .name = "liger",
    .summary = "Make one op of each norm and each gated activation, as Liger's kernels do.",
    .transform = transform,
};
