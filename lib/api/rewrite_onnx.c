/* From an ONNX file to another that means the same, and has no more nodes. */
#include "api/pipeline.h"
#include "api/read.h"
#include "formats/onnx/kept.h"
#include "formats/onnx/schema.h"
#include "formats/onnx_export/export.h"
#include "passes/check/check.h"

#include <stdio.h>

enum { MOST_REDRAWS = 100 };

typedef struct rewrite {
  const gir_pipeline *pipeline;
  gir_context *context;
  gir_diags *diags;
  int64_t opset;
  gir_onnx_options options;
  gir_sizes sizes; /* For the check. */
  gir_graph *graph;
  gir_onnx_model *model; /* Made from the graph. */
} rewrite;

static void drop_model(rewrite *r) {
  gir_onnx_model_free(r->model);
  gir_graph_free(r->graph);
  r->model = NULL;
  r->graph = NULL;
}

/* The sizes and the names that the user gave are those of the model as gir shows it. */
static gir_status read_by_name(gir_bindings **values, rewrite *r, const gir_bindings *dims) {
  gir_graph *symbolic, *bound = NULL;
  GIR_TRY(gir_read_source(&symbolic, r->context, &(gir_onnx_options){.dims = dims}, r->diags));
  gir_status status = dims ? gir_graph_bind(&bound, symbolic, dims, r->diags) : GIR_OK;
  if (status == GIR_OK && dims)
    status = gir_resolve_for_reading(values, symbolic, dims, r->diags);
  if (status == GIR_OK && r->pipeline->checks)
    status = gir_choose_sizes(&r->sizes, bound ? bound : symbolic, true, r->diags);
  r->options.changes_opset = r->opset && r->opset != gir_graph_onnx_opset(symbolic);
  gir_graph_free(bound);
  gir_graph_free(symbolic);
  return status;
}

static gir_status optimize(rewrite *r, gir_diags *diags) {
  gir_pipeline unchecked = *r->pipeline;
  unchecked.checks = false;
  GIR_TRY(gir_pipeline_run(&r->graph, &unchecked, diags));
  return gir_onnx_model_new(&r->model, r->graph, r->opset, diags);
}

/* The nodes stay as they came if the passes leave more, or leave what cannot be written. A
 * program's own pass may be meant to add nodes, so its work is never discarded. */
static gir_status optimize_or_keep(rewrite *r) {
  if (r->pipeline->has_own_pass || r->options.changes_opset ||
      gir_graph_onnx_opset(r->graph) < GIR_ONNX_OLDEST_OPSET)
    return optimize(r, r->diags);
  size_t given = gir_onnx_count_model_nodes(r->context->source_file.contents);
  gir_diags attempt = {0};
  gir_status status = optimize(r, &attempt);
  const char *hazard = status == GIR_OK ? gir_onnx_model_inference_hazard(r->model) : NULL;
  if (hazard)
    status = gir_error(&attempt, GIR_NOWHERE, "%s", hazard);
  size_t left = status == GIR_OK ? gir_onnx_model_node_count(r->model) : 0;
  gir_location file = gir_context_location(r->context, 0);
  if (status == GIR_ERROR_USAGE || (status == GIR_OK && left <= given)) {
    gir_diags_move(r->diags, &attempt);
    if (status == GIR_OK && r->pipeline->topics & GIR_LOG_STATS)
      gir_remark(r->diags, file,
                 "%zu nodes became %zu; what the fusions gain is up to the runtime, since ONNX has "
                 "them node by node",
                 given, left);
    return status;
  }
  if (status != GIR_OK)
    gir_remark(r->diags, file, "the nodes are written as they came: %.*s",
               GIR_TEXT_ARGS(gir_diags_first_cause(&attempt)));
  else if (r->pipeline->topics || r->pipeline->options.verbose)
    gir_remark(r->diags, file,
               "the nodes are written as they came, since the passes make %zu of %zu", left, given);
  gir_diags_clear(&attempt);
  drop_model(r);
  r->options.reading = GIR_ONNX_VERBATIM;
  GIR_TRY(gir_read_again(&r->graph, r->context, &r->options, r->diags));
  return gir_onnx_model_new(&r->model, r->graph, r->opset, r->diags);
}

/* Both files are read with numbers for their dims, so that neither reading rests on what the passes
 * were told. */
static gir_status compare_at(bool *has_run, rewrite *r, gir_checker *checker, const char *written,
                             const gir_bindings *shapes, gir_diags *why_not) {
  gir_onnx_options options = {.dims = shapes, .binds = true};
  gir_graph *before = NULL, *after = NULL;
  gir_status status = GIR_OK;
  if (gir_read_again(&before, r->context, &options, why_not) == GIR_OK &&
      gir_checker_start_trial(checker, before, shapes, why_not) == GIR_OK) {
    gir_diags problem = {0};
    *has_run = true;
    status = gir_read_path(&after, written, &options, &problem);
    if (status == GIR_OK)
      status = gir_checker_end_trial(checker, "the rewrite", before, after);
    else
      status = gir_error(r->diags, gir_context_location(r->context, 0),
                         "the rewrite gives a model that cannot be read: %.*s",
                         GIR_TEXT_ARGS(gir_diags_first_cause(&problem)));
    gir_diags_clear(&problem);
  }
  gir_snapshot_free(&checker->outputs);
  gir_graph_free(after);
  gir_graph_free(before);
  return status;
}

static gir_status compare_files(rewrite *r, const char *written) {
  gir_checker checker = {r->pipeline->seed, r->diags};
  gir_diags why_not = {0};
  gir_status status = GIR_OK;
  bool has_run = false;
  for (size_t i = 0; status == GIR_OK && i < r->sizes.trials.count; i++)
    status = compare_at(&has_run, r, &checker, written, r->sizes.trials.items[i],
                        i == 0 ? &why_not : NULL);
  /* A model whose inputs decide its sizes may take only some of the numbers that are drawn. */
  size_t count = r->sizes.trials.count;
  for (size_t i = 0; status == GIR_OK && !has_run && count > 0 && i < MOST_REDRAWS; i++)
    status = compare_at(&has_run, r, &checker, written, r->sizes.trials.items[i % count], NULL);
  gir_diags_move(has_run ? NULL : r->diags, &why_not);
  gir_checker_reset(&checker);
  return has_run ? status
                 : gir_error(r->diags, gir_context_location(r->context, 0),
                             "cannot check the rewrite: the model does not run before it");
}

/* The output may be the input, so the check reads a copy of its own. */
static gir_status check(rewrite *r) {
  gir_buffer folder = {0}, model = {0}, data = {0};
  gir_status status = gir_make_temporary_folder(&folder, r->diags);
  gir_buffer_format(&model, "%s/model.onnx", gir_buffer_c_string(&folder));
  gir_buffer_format(&data, "%s.data", gir_buffer_c_string(&model));
  if (status == GIR_OK) {
    gir_diags problem = {0};
    status = model.failed || data.failed
                 ? gir_out_of_memory(&problem)
                 : gir_onnx_model_write(r->model, gir_buffer_c_string(&model), &problem);
    gir_diags_move(status == GIR_OK ? NULL : r->diags, &problem);
    if (status == GIR_OK)
      status = compare_files(r, gir_buffer_c_string(&model));
    remove(gir_buffer_c_string(&model));
    remove(gir_buffer_c_string(&data));
    remove(gir_buffer_c_string(&folder));
  }
  gir_buffer_free(&folder);
  gir_buffer_free(&model);
  gir_buffer_free(&data);
  return status;
}

static gir_status rewrite_onnx(rewrite *r, gir_bindings **values, const gir_bindings *dims,
                               const char *output) {
  bool needs_names = dims || r->opset || r->pipeline->checks;
  if (needs_names)
    GIR_TRY(read_by_name(values, r, dims));
  r->options.reading = GIR_ONNX_EXACT;
  r->options.dims = *values;
  r->options.binds = true;
  GIR_TRY((needs_names ? gir_read_again : gir_read_source)(&r->graph, r->context, &r->options,
                                                           r->diags));
  GIR_TRY(optimize_or_keep(r));
  /* Told more than its source told, a runtime picks other fusions, and those may be slower. */
  if (!gir_onnx_relates_inner_dims(r->context->source_file.contents))
    gir_onnx_model_omit_dynamic_shapes(r->model);
  if (r->pipeline->checks)
    GIR_TRY(check(r));
  return gir_onnx_model_write(r->model, output, r->diags);
}

static gir_status convert(rewrite *r, const gir_bindings *dims, const char *output) {
  GIR_TRY(gir_read_bound(&r->graph, r->context, dims, r->diags));
  GIR_TRY(gir_graph_load_checkpoint(r->graph, r->diags));
  GIR_TRY(gir_pipeline_run(&r->graph, r->pipeline, r->diags));
  return gir_graph_write_onnx(r->graph, output, r->opset, r->diags);
}

gir_status gir_pipeline_write_onnx(const gir_pipeline *pipeline, const char *input,
                                   const gir_bindings *dims, const char *output, int64_t opset,
                                   gir_diags *diags) {
  rewrite r = {pipeline, .diags = diags, .opset = opset};
  GIR_TRY(gir_open_source(&r.context, input, diags));
  bool keeps_meaning = gir_source_is_onnx(r.context) && !gir_pipeline_annotates(pipeline);
  for (size_t i = 0; i < pipeline->passes.count; i++)
    keeps_meaning &= !gir_pass_sees_every_op(pipeline->passes.items[i]);
  gir_bindings *values = NULL;
  gir_status status =
      keeps_meaning ? rewrite_onnx(&r, &values, dims, output) : convert(&r, dims, output);
  drop_model(&r);
  gir_bindings_free(values);
  gir_sizes_free(&r.sizes);
  gir_context_release(r.context);
  return status;
}
