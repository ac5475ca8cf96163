/* The public functions on devices: their list, their calibration, and moves between them. */
#include "report/cost/devices.h"
#include "cost/devices/file.h"
#include "cost/devices/move.h"
#include "measure/calibrate.h"
#include "measure/measured_cost.h"
#include "profile/trace_cost.h"
#include "report/profile/price.h"
#include "support/text.h"
#include "support/words.h"

#include <unistd.h>

static const gir_cost_options default_options;

const char *gir_device_name(size_t index) {
  return gir_gpu_at(index) ? gir_gpu_at(index)->name : NULL;
}

const char *gir_cost_device(const gir_cost *cost) { return cost->target.name; }

gir_status gir_list_devices(char **out, gir_diags *diags) {
  gir_buffer text = {0};
  gir_report_gpus(&text);
  return gir_hand_over(out, &text, diags);
}

gir_status gir_list_devices_json(char **out, gir_diags *diags) {
  gir_buffer text = {0};
  gir_report_gpus_json(&text);
  return gir_hand_over(out, &text, diags);
}

/* A name that is not a device's here says which figures to start from, and not where to run. */
static gir_status measure_first(gir_device_info *out, const gir_graph *graph,
                                const gir_bindings *dims, const gir_cost_options *options,
                                gir_diags *diags) {
  if (options->values.cache && strcmp(options->values.cache, "none") == 0)
    return gir_usage_error(diags, "--calibrate needs a cache; name a new file to start afresh");
  const char *device = options->values.device;
  if (device && strcmp(device, "cpu") != 0 && !gir_after_prefix(device, "cuda:"))
    device = "cuda";
  gir_cost_options *live;
  gir_cost *cost = NULL;
  gir_status status = gir_cost_options_copy(&live, options, diags);
  if (status == GIR_OK)
    status = gir_cost_options_set(live, "measure", NULL, diags);
  if (status == GIR_OK)
    status = gir_measure_cost(&cost, out, &(gir_cost_request){graph, dims, live}, device, diags);
  gir_cost_options_free(live);
  gir_cost_free(cost);
  return status;
}

/* It frees the note. `more` ends the report. */
static gir_status hand_over_calibration(char **device_file, char **report, const gir_gpu *gpu,
                                        gir_samples samples, gir_buffer *note, const char *more,
                                        gir_diags *diags) {
  gir_buffer text = {0};
  gir_device_file_write(&(gir_json_writer){&text, .line_depth = 2}, gpu, gir_buffer_c_string(note),
                        samples);
  gir_buffer_free(note);
  GIR_TRY(gir_hand_over(device_file, &text, diags));
  if (!report)
    return GIR_OK;
  gir_report_calibration(&text, gpu);
  gir_buffer_string(&text, more);
  gir_status status = gir_hand_over(report, &text, diags);
  if (status != GIR_OK) {
    gir_string_free(*device_file);
    *device_file = NULL;
  }
  return status;
}

gir_status gir_calibrate(char **device_file, char **report, const gir_graph *graph,
                         const gir_bindings *dims, const gir_cost_options *options,
                         gir_diags *diags) {
  *device_file = NULL;
  if (report)
    *report = NULL;
  options = options ? options : &default_options;
  gir_device_info measured;
  if (graph)
    GIR_TRY(measure_first(&measured, graph, dims, options, diags));
  else if (options->values.cache && access(options->values.cache, F_OK) != 0)
    return gir_error(diags, GIR_IN_FILE(options->values.cache),
                     "there is no such measurement cache");
  gir_calibration_source source = {options->values.cache, options->values.device,
                                   graph ? &measured : NULL, gir_cluster_of(&options->values)};
  gir_calibrated_device device = {0};
  gir_status status = gir_calibrate_from_cache(&device, &source, diags);
  if (status == GIR_OK) {
    gir_buffer note = {0};
    gir_buffer_format(&note, "Measured on %s with %s.", device.measured.name,
                      device.measured.libraries);
    status =
        hand_over_calibration(device_file, report, &device.gpu, device.samples, &note, "", diags);
  }
  gir_arena_free(&device.arena);
  return status;
}

static gir_status calibrate_on_traces(char **device_file, char **report, const char *const *paths,
                                      size_t count, const gir_cost_options *options,
                                      gir_diags *diags) {
  const gir_options *values = &options->values;
  gir_traced_device device = {0};
  gir_status status = gir_calibrate_from_traces(&device, paths, count, values->device,
                                                gir_cluster_of(values), diags);
  if (status == GIR_OK) {
    gir_buffer note = {0}, host = {0};
    gir_buffer_format(&note, "Measured by PyTorch's profiler, in %zu trace%s.", device.traces,
                      device.traces == 1 ? "" : "s");
    gir_report_traced_host(&host, &device);
    status = hand_over_calibration(device_file, report, &device.gpu, device.samples, &note,
                                   gir_buffer_c_string(&host), diags);
    gir_buffer_free(&host);
  }
  gir_arena_free(&device.arena);
  return status;
}

/* An option that only a model would use, or NULL. */
static const char *option_of_model(const gir_bindings *dims, const gir_cost_options *options) {
  for (size_t i = 0; i < options->history.count; i++) {
    const char *name = options->history.items[i].name;
    if (!gir_is_among(gir_text_of(name), "device network gpus-per-node cache"))
      return name;
  }
  return gir_bindings_are_empty(dims) ? NULL : "dim";
}

gir_status gir_calibrate_on_files(char **device_file, char **report, const char *const *paths,
                                  size_t count, const gir_bindings *dims,
                                  const gir_cost_options *options, gir_diags *diags) {
  *device_file = NULL;
  if (report)
    *report = NULL;
  options = options ? options : &default_options;
  bool is_model = count > 0 && !gir_path_is_trace(paths[0]);
  if (!is_model && option_of_model(dims, options))
    return gir_usage_error(diags, "--%s would have no effect on --calibrate",
                           option_of_model(dims, options));
  if (!is_model && count > 0)
    return calibrate_on_traces(device_file, report, paths, count, options, diags);
  if (count > 1)
    return gir_usage_error(diags, "one model at a time, not '%s' and '%s'", paths[0], paths[1]);
  gir_graph *graph = NULL;
  if (is_model)
    GIR_TRY(gir_graph_read_for(&graph, paths[0], dims, diags));
  gir_status status = gir_calibrate(device_file, report, graph, dims, options, diags);
  gir_graph_free(graph);
  return status;
}

static gir_status check_tensor(gir_dtype *out, const char *dtype, gir_dims shape,
                               gir_diags *diags) {
  if (!gir_dtype_parse(out, gir_text_of(dtype)))
    return gir_usage_error(diags, "there is no dtype '%s'", dtype);
  if (shape.count > GIR_MAX_RANK)
    return gir_usage_error(diags, "a tensor has at most %d dims", GIR_MAX_RANK);
  int64_t elements = 1;
  for (size_t dim = 0; dim < shape.count; dim++)
    if (shape.items[dim] < 0 ||
        !gir_checked_mul(&elements, elements, gir_max_i64(shape.items[dim], 1)) ||
        elements > GIR_MAX_TENSOR_BYTES)
      return gir_usage_error(diags, "the tensor's dim %zu is negative or too large", dim);
  return GIR_OK;
}

gir_status gir_move_cost(double *time_us, double *bytes, const char *dtype, const int64_t *shape,
                         size_t rank, const gir_device_grid *from, const gir_device_grid *to,
                         const gir_cost_options *options, gir_diags *diags) {
  options = options ? options : &default_options;
  gir_dims dims = {shape, rank};
  gir_dtype element;
  GIR_TRY(check_tensor(&element, dtype, dims, diags));
  gir_arena arena = {0};
  gir_gpu *gpu;
  gir_move move = {0};
  gir_status status =
      gir_choose_gpu(&gpu, &arena, options->values.device, gir_cluster_of(&options->values), diags);
  if (status == GIR_OK)
    status =
        gir_predict_move(&move, gpu, dims, (double)gir_dtype_bits(element) / 8, from, to, diags);
  gir_arena_free(&arena);
  *time_us = move.time_us;
  if (bytes)
    *bytes = move.bytes;
  return status;
}
