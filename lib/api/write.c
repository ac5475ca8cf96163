/* Writing a graph to a file, in the format that its name asks for. */
#include "api/pipeline.h"
#include "formats/onnx_export/export.h"
#include "formats/safetensors.h"
#include "ir/print.h"

#include <gir/report.h>

#include <strings.h>
#include <sys/stat.h>

static gir_status write_text(const gir_graph *graph, const char *path, gir_diags *diags) {
  gir_model_files files;
  GIR_TRY(gir_model_files_open(&files, graph, path, diags));
  gir_print_options options = {.sink = &files.model};
  gir_status status = GIR_OK;
  if (gir_model_files_can_have_data(&files))
    status = gir_safetensors_write(&options.data, &files);
  if (status == GIR_OK) {
    gir_buffer text = {0};
    gir_print_graph(&text, graph, options);
    gir_buffer_free(&text);
  }
  return gir_model_files_close(&files, status);
}

gir_status gir_graph_write_onnx(const gir_graph *graph, const char *path, int64_t opset,
                                gir_diags *diags) {
  gir_onnx_model *model;
  GIR_TRY(gir_onnx_model_new(&model, graph, opset, diags));
  gir_status status = gir_onnx_model_write(model, path, diags);
  gir_onnx_model_free(model);
  return status;
}

static bool has_extension(const char *path, const char *extension) {
  const char *own = strrchr(path, '.');
  return own && strcasecmp(own, extension) == 0;
}

static bool names_drawing(const char *path) {
  return has_extension(path, ".dot") || has_extension(path, ".gv");
}

gir_status gir_graph_write(const gir_graph *graph, const char *path, gir_diags *diags) {
  if (has_extension(path, ".onnx"))
    return gir_graph_write_onnx(graph, path, 0, diags);
  return (names_drawing(path) ? gir_graph_write_dot : write_text)(graph, path, diags);
}

static bool is_stream(const char *path) {
  struct stat info;
  return strcmp(path, "-") == 0 || (stat(path, &info) == 0 && !S_ISREG(info.st_mode));
}

static gir_status check_usage(const gir_pipeline *pipeline, bool is_onnx, gir_diags *diags) {
  bool has_grad = false;
  for (size_t i = 0; i < pipeline->passes.count; i++)
    has_grad |= strcmp(pipeline->passes.items[i].def->name, "grad") == 0;
  if (pipeline->options.training.loss && !has_grad)
    return gir_usage_error(diags, "--loss needs -grad");
  if (pipeline->draws && is_onnx)
    return gir_usage_error(diags, "--dot does not go with a name that ends in .onnx");
  if (pipeline->opset && !is_onnx)
    return gir_usage_error(diags, "--opset needs -o with a name that ends in .onnx");
  return GIR_OK;
}

gir_status gir_pipeline_run_file(const gir_pipeline *pipeline, const char *input,
                                 const gir_bindings *dims, const char *output, gir_diags *diags) {
  bool is_onnx = has_extension(output, ".onnx"), draws = pipeline->draws || names_drawing(output);
  GIR_TRY(check_usage(pipeline, is_onnx, diags));
  if (is_onnx)
    return gir_pipeline_write_onnx(pipeline, input, dims, output, pipeline->opset, diags);
  gir_graph *graph = NULL;
  gir_status status = gir_graph_read_bound(&graph, input, dims, diags);
  /* A drawing has no weights, and text on a stream only refers to them. */
  if (status == GIR_OK && !draws && !is_stream(output))
    status = gir_graph_load_checkpoint(graph, diags);
  if (status == GIR_OK)
    status = gir_pipeline_run(&graph, pipeline, diags);
  if (status == GIR_OK)
    status = (draws ? gir_graph_write_dot : write_text)(graph, output, diags);
  gir_graph_free(graph);
  return status;
}
