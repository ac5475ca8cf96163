/* Runs a program's own pass on the rewriter. It checks what the library's passes are trusted with.
 */
#include <gir/pass.h>

#include "api/builder.h"
#include "api/pipeline.h"
#include "passes/rewriter.h"

typedef struct own_pass {
  gir_pass_def def;
  gir_pass pass;
} own_pass;

struct gir_rewrite {
  gir_rewriter *rw;
  const gir_pass *pass;
  const uint32_t *use_counts; /* By old value. */
  const gir_op *op;
  bool is_decided; /* The op has been kept, replaced or dropped. */
};

static bool check_is_old(const gir_rewriter *rw, gir_value value) {
  if (value >= GIR_NEW_VALUE_MARK && value != GIR_NO_VALUE)
    gir_builder_fail(rw->builder, "a value of the new graph was given in place of an old one");
  else if (value >= rw->old->values.count)
    gir_builder_fail(rw->builder, "the old graph has no value number %" PRIu32, value);
  return value < rw->old->values.count;
}

gir_value gir_rewrite_value(gir_rewrite *rewrite, gir_value old) {
  const gir_rewriter *rw = rewrite->rw;
  if (!check_is_old(rw, old))
    return GIR_NO_VALUE;
  if (gir_rewriter_value(rw, old) == GIR_NO_VALUE)
    return gir_builder_fail(rw->builder, "%%%s has been dropped, or has not been reached yet",
                            gir_value_name(rw->old, old));
  return gir_builder_mark(rw->builder, gir_rewriter_value(rw, old));
}

size_t gir_rewrite_use_count(const gir_rewrite *rewrite, gir_value old) {
  return check_is_old(rewrite->rw, old) ? rewrite->use_counts[old] : 0;
}

gir_builder *gir_rewrite_builder(gir_rewrite *rewrite) { return rewrite->rw->builder; }

static void map_result(gir_rewrite *rewrite, size_t index, gir_value value) {
  gir_rewriter *rw = rewrite->rw;
  gir_value old = gir_op_result(rewrite->op, index);
  const char *name = gir_value_name(rw->old, old);
  const gir_type *type = gir_value_type(rw->old, old);
  if (rw->builder->status != GIR_OK)
    return;
  if (value >= rw->builder->graph->values.count)
    gir_builder_fail(rw->builder, "what replaces %%%s is not a value of the new graph", name);
  else if (!rewrite->pass->changes_results && gir_rewriter_type(rw, value) != type)
    gir_builder_fail(rw->builder, "%%%s is %s, and what replaces it is %s", name,
                     gir_type_text(rw->context, type),
                     gir_type_text(rw->context, gir_rewriter_type(rw, value)));
  else
    gir_rewriter_map(rw, old, value);
}

gir_value gir_rewrite_keep(gir_rewrite *rewrite, const gir_value *operands) {
  gir_rewriter *rw = rewrite->rw;
  const gir_op *op = rewrite->op;
  rewrite->is_decided = true;
  for (size_t i = 0; !operands && i < op->operand_count; i++)
    gir_rewrite_value(rewrite, op->operands[i]);
  gir_value *given =
      operands ? gir_builder_unmark_all(rw->builder, operands, op->operand_count) : NULL;
  operands = operands ? given : gir_rewriter_operands(rw, op);
  gir_value first = operands ? gir_build_copy(rw->builder, rw->old, op, operands) : GIR_NO_VALUE;
  free(given);
  for (size_t i = 0; i < op->result_count; i++)
    map_result(rewrite, i, gir_later_result(first, i));
  return gir_builder_mark(rw->builder, first);
}

void gir_rewrite_replace(gir_rewrite *rewrite, const gir_value *results) {
  rewrite->is_decided = true;
  size_t count = rewrite->op->result_count;
  gir_value *values = gir_builder_unmark_all(rewrite->rw->builder, results, count);
  for (size_t i = 0; values && i < count; i++)
    map_result(rewrite, i, values[i]);
  free(values);
}

void gir_rewrite_drop(gir_rewrite *rewrite) {
  const gir_op *op = rewrite->op;
  if (op->result_count > 0 && gir_rewriter_value(rewrite->rw, gir_op_result(op, 0)) != GIR_NO_VALUE)
    gir_builder_fail(rewrite->rw->builder, "an op cannot be dropped once it is kept or replaced");
  rewrite->is_decided = true;
}

void gir_rewrite_report(gir_rewrite *rewrite, gir_severity severity, const char *format, ...) {
  gir_rewriter *rw = rewrite->rw;
  va_list arguments;
  va_start(arguments, format);
  gir_vreport(rw->diags, severity, gir_op_location(rw->old, rewrite->op), format, arguments);
  va_end(arguments);
  if (severity == GIR_SEVERITY_ERROR)
    gir_builder_check(rw->builder, GIR_ERROR);
}

static gir_status prepare(gir_rewriter *rw) {
  const gir_pass *pass = rw->options->settings;
  gir_rewrite *rewrite = rw->state;
  *rewrite = (gir_rewrite){rw, pass, gir_graph_count_uses(&rw->scratch, rw->old)};
  if (!rewrite->use_counts)
    return gir_out_of_memory(rw->diags);
  gir_status status = pass->begin ? pass->begin(rw->old, pass->state, rw->diags) : GIR_OK;
  if (status != GIR_OK)
    gir_report(rw->diags, GIR_SEVERITY_ERROR, gir_context_location(rw->context, 0),
               "the pass '%s' could not begin", pass->name);
  return status;
}

static gir_status rewrite_op(gir_rewriter *rw, const gir_op *op) {
  gir_rewrite *rewrite = rw->state;
  rewrite->op = op;
  rewrite->is_decided = false;
  rw->builder->is_lent = true;
  rewrite->pass->rewrite(rewrite, rw->old, op, rewrite->pass->state);
  rw->builder->is_lent = false;
  if (rw->builder->graph->outputs.count > 0 && !rewrite->pass->changes_results)
    gir_builder_fail(rw->builder, "a pass that adds an output must set changes_results");
  if (!rewrite->is_decided)
    gir_rewrite_keep(rewrite, NULL);
  if (rw->builder->status != GIR_OK)
    gir_remark(rw->diags, gir_op_location(rw->old, op), "the pass '%s' was at this %s",
               rewrite->pass->name, gir_op_name(op));
  return rw->builder->status;
}

gir_status gir_pipeline_add_pass(gir_pipeline *pipeline, const gir_pass *pass, gir_diags *diags) {
  if (!pass->name || !pass->rewrite)
    return gir_usage_error(diags, "a pass needs a name and a function to rewrite ops");
  own_pass *own = GIR_ARENA_NEW(&pipeline->arena, own_pass, 1);
  const char *name = gir_arena_string(&pipeline->arena, gir_text_of(pass->name));
  if (!own || !name)
    return gir_out_of_memory(diags);
  *own = (own_pass){{name, .state_size = sizeof(gir_rewrite), prepare, rewrite_op}, *pass};
  own->pass.name = name;
  pipeline->has_own_pass = true;
  return gir_pipeline_append(
      pipeline, (gir_pass_entry){&own->def, pass->changes_results, .settings = &own->pass}, diags);
}
