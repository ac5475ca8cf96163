#include "passes/recognize/recognize.h"

#include "ops/provenance.h"
#include "passes/passes.h"
#include "passes/recognize/match.h"

static gir_status prepare(gir_rewriter *rw) {
  gir_matcher *m = rw->state;
  *m = (gir_matcher){rw, rw->old, gir_graph_count_uses(&rw->scratch, rw->old)};
  return m->uses ? GIR_OK : gir_out_of_memory(rw->diags);
}

static gir_status prepare_exported(gir_rewriter *rw) {
  GIR_TRY(prepare(rw));
  gir_matcher *m = rw->state;
  m->exported_only = true;
  m->only_rule = gir_graph_is_as_run(rw->old) ? gir_recognize_attention : NULL;
  return GIR_OK;
}

static gir_status prepare_norms(gir_rewriter *rw) {
  GIR_TRY(prepare(rw));
  ((gir_matcher *)rw->state)->only_rule = gir_recognize_norm;
  return GIR_OK;
}

static gir_status rewrite(gir_rewriter *rw, const gir_op *op) {
  static gir_value (*const rules[])(const gir_matcher *, const gir_op *) = {
      gir_recognize_norm, gir_recognize_activation, gir_recognize_attention};
  if (op->result_count != 1 || !gir_dtype_is_float(gir_op_result_type(rw->old, op, 0)->dtype))
    return gir_rewriter_keep(rw, op);
  for (size_t i = 0; i < GIR_COUNT_OF(rules); i++) {
    const gir_matcher *m = rw->state;
    bool applies = !m->only_rule || rules[i] == m->only_rule;
    gir_value found = applies ? rules[i](m, op) : GIR_NO_VALUE;
    if (found != GIR_NO_VALUE)
      return gir_rewriter_replace(rw, op, &found);
  }
  return gir_rewriter_keep(rw, op);
}

const gir_pass_def gir_pass_recognize = {
    .name = "recognize",
    .summary = "Make one op of each spelled-out norm, activation and attention.",
    .state_size = sizeof(gir_matcher),
    .prepare = prepare,
    .rewrite = rewrite,
    .cleanup = &gir_pass_dce,
};

const gir_pass_def gir_pass_recognize_exported = {
    .name = "recognize-exported",
    .summary = "Make one op of each that PyTorch ran as one and its exporter spelled out.",
    .state_size = sizeof(gir_matcher),
    .prepare = prepare_exported,
    .rewrite = rewrite,
    .cleanup = &gir_pass_dce,
};

const gir_pass_def gir_pass_recognize_norms = {
    .name = "recognize-norms",
    .summary = "Make one op of each spelled-out norm.",
    .state_size = sizeof(gir_matcher),
    .prepare = prepare_norms,
    .rewrite = rewrite,
    .cleanup = &gir_pass_dce,
};
