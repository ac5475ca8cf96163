/* Costs a graph. The nodes that it has kept from ONNX are lowered first, and as the sizes decide
 * what they become, that is done anew for each value of a sweep. */
#include "cost/query/cost.h"
#include "formats/onnx/kept.h"
#include "formats/onnx/specialize.h"
#include "measure/measured_cost.h"
#include "ops/provenance.h"
#include "passes/specialize.h"
#include "support/text.h"

static gir_status cost_lowered(gir_cost **out, const gir_cost_request *request, gir_diags *diags) {
  const gir_options *options = &request->options->values;
  if (options->measure)
    return gir_measure_cost(out, NULL, request, options->device, diags);
  if (options->cache || options->threads || options->own_kernels)
    return gir_usage_error(diags, "--%s needs --measure",
                           options->cache     ? "cache"
                           : options->threads ? "threads"
                                              : "own-kernels");
  return gir_predict_cost(out, request, diags);
}

static bool could_use_more_dims(const gir_graph *lowered) {
  bool could = false;
  GIR_FOR_EACH_OP (op, lowered)
    could |= gir_onnx_is_kept(op);
  for (size_t i = 0; i < lowered->metadata.count; i++)
    could |= gir_after_prefix(lowered->metadata.items[i].key, GIR_KEY_ASSUMED) != NULL;
  return could;
}

/* Adds the values that a cost takes for the dims that nobody gave. */
static gir_status add_assumed_dims(gir_bindings *dims, const gir_graph *lowered, const char *varied,
                                   gir_diags *diags) {
  gir_cost *trial = NULL;
  gir_cost_options *options = gir_cost_options_new();
  gir_cost_request request = {lowered, dims, options, .is_one_of_many = true};
  gir_status status = options ? GIR_OK : gir_out_of_memory(diags);
  if (status == GIR_OK && varied)
    status = gir_cost_options_set(options, "max", varied, diags);
  bool is_costed = status == GIR_OK && gir_predict_cost(&trial, &request, NULL) == GIR_OK;
  for (size_t i = 0; is_costed && status == GIR_OK && i < trial->dim_count; i++)
    if (trial->dims[i].is_assumed)
      status = gir_bindings_set(dims, trial->dims[i].name, trial->dims[i].value, diags);
  gir_cost_free(trial);
  gir_cost_options_free(options);
  return status;
}

/* A mesh chooses its own batch, so its dims stay open. */
static gir_status lower(gir_graph **out, gir_cost_request *request, gir_bindings *dims,
                        gir_diags *diags) {
  const gir_graph *graph = request->graph;
  const gir_options *options = &request->options->values;
  gir_context_mark mark = gir_context_mark_facts(graph->context);
  GIR_TRY(gir_specialize_for_cost(out, graph, dims, diags));
  size_t given = dims->list.count;
  if (options->is_distributed || !could_use_more_dims(*out))
    return GIR_OK;
  GIR_TRY(add_assumed_dims(dims, *out, options->max, diags));
  if (dims->list.count == given)
    return GIR_OK;
  gir_graph_free(*out);
  gir_context_forget(graph->context, mark);
  request->assumed_dims = dims->list.count - given;
  if (gir_specialize_for_cost(out, graph, dims, NULL) == GIR_OK)
    return GIR_OK;
  /* What was left out before does not take these values. */
  gir_context_forget(graph->context, mark);
  request->assumed_dims = 0;
  dims->list.count = given;
  return gir_specialize_for_cost(out, graph, dims, diags);
}

static gir_status cost_row(gir_cost **out, gir_cost_request request, gir_diags *diags) {
  const gir_sweep_option *sweep = &request.options->values.sweep;
  gir_context *context = request.graph->context;
  gir_context_mark mark = gir_context_mark_facts(context);
  gir_graph *lowered = NULL;
  gir_bindings *dims;
  gir_status status = gir_bindings_copy(&dims, request.dims, diags);
  if (status == GIR_OK && sweep->dim)
    status = gir_bindings_set(dims, sweep->dim, sweep->values[*request.only_row], diags);
  if (status == GIR_OK)
    status = lower(&lowered, &request, dims, diags);
  request.graph = lowered;
  request.dims = dims;
  if (status == GIR_OK)
    status = cost_lowered(out, &request, diags);
  gir_graph_free(lowered);
  gir_bindings_free(dims);
  gir_context_forget(context, mark);
  return status;
}

static gir_status add_row(gir_cost *cost, gir_cost_request request, gir_diags *diags) {
  gir_cost *other = NULL;
  request.is_one_of_many = true;
  GIR_TRY(cost_row(&other, request, diags));
  gir_cost_row row = other->sweep.items[0];
  row.device = cost->target.name;
  gir_cost_free(other);
  return GIR_VEC_PUSH(&cost->sweep, row) ? GIR_OK : gir_out_of_memory(diags);
}

gir_status gir_graph_cost(gir_cost **out, const gir_graph *graph, const gir_bindings *dims,
                          const gir_cost_options *options, gir_diags *diags) {
  static const gir_cost_options defaults;
  gir_cost_request request = {graph, dims, options ? options : &defaults};
  *out = NULL;
  if (request.options->values.has_trace_step)
    return gir_usage_error(diags, "--step takes a number only for a trace; for a model it is "
                                  "forward, prefill, decode or generate");
  if (!gir_onnx_needs_specializing(graph))
    return cost_lowered(out, &request, diags);
  size_t row = 0;
  request.only_row = &row;
  gir_status status = cost_row(out, request, diags);
  while (status == GIR_OK && ++row < request.options->values.sweep.count)
    status = add_row(*out, request, diags);
  if (status != GIR_OK) {
    gir_cost_free(*out);
    *out = NULL;
  }
  return status;
}
