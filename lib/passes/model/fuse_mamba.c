/* -fuse-mamba: the gated norm after a Mamba 2 scan, as mamba-ssm runs it in training. transformers
 * spells it out in f32 everywhere else. */
#include "ops/constant.h"
#include "ops/formula.h"
#include "passes/model/model.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

/* The op that makes a value, through any casts and reshapes, if it is of that kind. */
static const gir_op *source(const gir_graph *graph, const gir_op *reader, size_t operand,
                            const gir_op_def *def) {
  const gir_op *op = reader ? gir_value_producer(graph, reader->operands[operand]) : NULL;
  while (GIR_OP_IS_ONE_OF(op, &gir_op_cast, &gir_op_reshape))
    op = gir_value_producer(graph, op->operands[0]);
  return gir_op_is(op, def) ? op : NULL;
}

static gir_value before_widening(const gir_rewriter *rw, const gir_op *reader) {
  const gir_op *cast = gir_value_producer(rw->old, reader->operands[0]);
  return gir_rewriter_operand(rw, gir_op_is(cast, &gir_op_cast) ? cast : reader, 0);
}

static gir_value gate_formula(gir_builder *b, const gir_value *in, const void *state) {
  (void)state;
  return gir_mul(b, in[0], gir_unary(b, &gir_op_silu, in[1]));
}

/* weight * (g * rsqrt(mean(g^2) + eps)), where g = scan * silu(gate). */
static gir_status rewrite(gir_rewriter *rw, const gir_op *op) {
  const gir_graph *old = rw->old;
  const gir_op *normed = gir_op_is(op, &gir_op_mul) ? source(old, op, 1, &gir_op_mul) : NULL;
  if (!normed)
    return gir_rewriter_keep(rw, op);
  const gir_op *gated = source(old, normed, 0, &gir_op_mul);
  const gir_op *silu = source(old, gated, 1, &gir_op_silu);
  const gir_op *sum = source(old, source(old, normed, 1, &gir_op_rsqrt), 0, &gir_op_add);
  const gir_op *mean = source(old, sum, 0, &gir_op_reduce_mean);
  const gir_op *square = source(old, mean, 0, &gir_op_pow);
  double eps, exponent;
  if (!source(old, gated, 0, &gir_op_selective_scan) || !silu || !square ||
      square->operands[0] != normed->operands[0] || !gir_value_splat(&eps, old, sum->operands[1]) ||
      !gir_value_splat(&exponent, old, square->operands[1]) || exponent != 2)
    return gir_rewriter_keep(rw, op);
  gir_builder *b = rw->builder;
  gir_value x = gir_emit_formula(b, gate_formula, NULL,
                                 GIR_VALUES(before_widening(rw, gated), before_widening(rw, silu)));
  x = gir_reshape(b, x, gir_type_dims(gir_op_result_type(old, normed, 0)));
  x = gir_emit(b, &gir_op_rms_norm, GIR_VALUES(x), GIR_ATTRS(gir_attr_float("eps", eps)));
  x = gir_reshape(b, x, gir_type_dims(gir_op_operand_type(old, op, 1)));
  return gir_rewriter_keep_with_operands(rw, op, (gir_value[]){gir_rewriter_operand(rw, op, 0), x});
}

const gir_pass_def gir_pass_fuse_mamba = {
    .name = "fuse-mamba",
    .summary = "Compute Mamba 2's gated norm without copies in f32, as mamba-ssm does.",
    .rewrite = rewrite,
    .cleanup = &gir_pass_dce,
};
