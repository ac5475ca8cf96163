#include "profile/calibrate.h"

#include "cost/devices/calibration.h"
#include "cost/devices/own_constants.h"
#include "cost/model/sm.h"
#include "cost/model/step.h"
#include "profile/calls.h"
#include "profile/overhead.h"
#include "profile/recorded_gpu.h"
#include "profile/replay.h"
#include "support/path.h"
#include "support/quantile.h"
#include "trace/detect.h"

#include <math.h>

enum { MOST_CALLS = 2000, FEWEST_LAUNCHES = 10 };

typedef GIR_VEC(double) times;

typedef struct measured_call {
  const char *text; /* As a device file has it. */
  double count, time_us;
  int64_t step;
} measured_call;

typedef struct calibrator {
  gir_traced_device *out;
  const char *recorded_name; /* Of the first trace's GPU. */
  GIR_VEC(measured_call) calls;
  times overheads, launches[2]; /* The second are of libraries. */
} calibrator;

static double median_of(times *list) {
  if (list->count == 0)
    return 0;
  gir_sort_doubles(list->items, list->count);
  return gir_quantile(list->items, list->count, 0.5);
}

/* Calls outlive their trace as text. Collectives are left out, since they wait for other ranks. */
static bool keep_calls(calibrator *c, const gir_step_calls *calls) {
  gir_buffer text = {0};
  bool has_room = true;
  for (size_t i = 0; has_room && i < calls->calls.count; i++) {
    const gir_step_call *call = &calls->calls.items[i];
    if (call->kernel_count == 0 ||
        calls->kernels.items[call->first_kernel].family == GIR_FAMILY_COLLECTIVE)
      continue;
    text.size = 0;
    gir_call_write(&(gir_json_writer){&text}, NULL, &call->call);
    const char *kept =
        text.failed ? NULL : gir_arena_string(&c->out->arena, (gir_text){text.data, text.size});
    has_room = kept && GIR_VEC_PUSH(&c->calls, (measured_call){kept, call->count, call->measured_us,
                                                               (int64_t)c->out->traces});
  }
  gir_buffer_free(&text);
  return has_room;
}

/* The host's time in each op that is one launch, or one call of a library. What CUPTI adds to the
 * launch stays in, and stands for the model's Python, which lies outside the op. */
static bool time_launches(calibrator *c, gir_step_calls *calls) {
  const gir_recorded_step *step = calls->step;
  gir_profiler_cost overhead;
  if (!gir_find_profiler_cost(&overhead, &calls->arena, step))
    return false;
  bool has_room = GIR_VEC_PUSH(&c->overheads, overhead.op_us), trains = false;
  for (size_t i = 0; i < step->ops.count; i++)
    trains |= step->ops.items[i].phase == GIR_RECORDED_BACKWARD;
  gir_time_model model;
  gir_time_model_init(&model, &c->out->gpu, (gir_time_settings){.trains = trains});
  for (size_t i = 0; has_room && i < step->ops.count; i++) {
    const gir_recorded_op *op = &step->ops.items[i];
    const gir_step_call *call = &calls->calls.items[calls->call_of_op[i]];
    const gir_recorded_work *work = &step->work.items[op->first_work];
    if (call->kernel_count != 1 || op->event == GIR_NONE || op->measured == 0 ||
        gir_launch_waited_for_room(step->trace, &work->ran))
      continue;
    bool is_library = gir_families[calls->kernels.items[call->first_kernel].family]->multiplies;
    const gir_event *event = &step->trace->events.items[op->event];
    double time_us = gir_microseconds(event->duration) -
                     gir_profiler_cost_us(&overhead, event->time, gir_event_end(event));
    if (is_library || (work->next_of_op == GIR_NONE && work->ran.kind == GIR_ACTIVITY_KERNEL))
      has_room = GIR_VEC_PUSH(&c->launches[is_library], time_us / gir_autograd_slowdown(&model));
  }
  return has_room;
}

static gir_status choose_figures(calibrator *c, const gir_recording *recording, const char *device,
                                 gir_diags *diags) {
  gir_traced_device *out = c->out;
  gir_gpu *given = NULL;
  gir_location where = GIR_IN_FILE(recording->trace->file);
  bool is_known = gir_model_recorded_gpu(&out->gpu, &recording->gpu);
  if (device)
    GIR_TRY(gir_choose_gpu(&given, &out->arena, device, (gir_cluster_settings){0}, diags));
  if (given && (gir_gpu_is_cpu(given) ||
                (is_known && given->base && strcmp(given->base, out->gpu.base) != 0)))
    return gir_error(diags, where, "this was recorded on %s, so it cannot calibrate %s",
                     out->gpu.base, given->name);
  if (given)
    out->gpu = *given;
  else if (!is_known)
    gir_warning(diags, where,
                "gir does not know this GPU, so its figures start from those of %s; a --device "
                "file with its datasheet's would do better",
                out->gpu.base);
  gir_buffer name = {0};
  gir_buffer_printable(&name,
                       gir_text_of(*recording->gpu.name ? recording->gpu.name : out->gpu.name));
  out->gpu.name = gir_arena_format(&out->arena, "%.100s", gir_buffer_c_string(&name));
  gir_buffer_free(&name);
  out->gpu.alias = NULL;
  out->gpu.calibration = NULL;
  c->recorded_name = gir_arena_string(&out->arena, gir_text_of(recording->gpu.name));
  return out->gpu.name && c->recorded_name ? GIR_OK : gir_out_of_memory(diags);
}

static gir_status add_step(calibrator *c, const gir_recording *recording, const char *device,
                           gir_diags *diags) {
  gir_location where = GIR_IN_FILE(recording->trace->file);
  if (recording->is_host_only)
    return gir_error(diags, where,
                     "this trace has no kernels; record it with ProfilerActivity.CUDA");
  if (!c->recorded_name)
    GIR_TRY(choose_figures(c, recording, device, diags));
  if (strcmp(c->recorded_name, recording->gpu.name) != 0)
    return gir_error(diags, where, "this was recorded on another kind of GPU than %s",
                     c->out->gpu.name);
  gir_recorded_step step;
  gir_step_calls calls = {0};
  gir_status status = gir_recording_step(&step, recording, recording->typical, diags);
  if (status == GIR_OK && !(gir_find_step_calls(&calls, &step, gir_l2_bytes(&c->out->gpu)) &&
                            keep_calls(c, &calls) && time_launches(c, &calls)))
    status = gir_out_of_memory(diags);
  if (status == GIR_OK && !calls.has_shapes)
    status = gir_error(diags, where, "this trace has no shapes; record it with record_shapes=True");
  gir_step_calls_free(&calls);
  gir_recorded_step_free(&step);
  return status;
}

static int by_time(const void *first, const void *second) {
  const measured_call *a = first, *b = second;
  if (a->time_us != b->time_us)
    return a->time_us > b->time_us ? -1 : 1;
  return strcmp(a->text, b->text);
}

static int by_step(const void *first, const void *second) {
  const measured_call *a = first, *b = second;
  return a->step != b->step ? (a->step < b->step ? -1 : 1) : by_time(first, second);
}

/* If there are too many, the file keeps those that took longest. */
static gir_status make_samples(calibrator *c, gir_diags *diags) {
  gir_arena *arena = &c->out->arena;
  size_t count = c->calls.count < MOST_CALLS ? c->calls.count : MOST_CALLS;
  if (count == 0)
    return gir_error(diags, GIR_NOWHERE, "the traces have no op that gir can price");
  qsort(c->calls.items, c->calls.count, sizeof(measured_call), by_time);
  qsort(c->calls.items, count, sizeof(measured_call), by_step);
  gir_sample *samples = GIR_ARENA_NEW(arena, gir_sample, count);
  gir_op_call *calls = GIR_ARENA_NEW(arena, gir_op_call, count);
  if (!samples || !calls)
    return gir_out_of_memory(diags);
  for (size_t i = 0; i < count; i++) {
    const measured_call *measured = &c->calls.items[i];
    const gir_json *root;
    GIR_TRY(
        gir_json_parse(&root, arena, gir_text_of(measured->text), "a call", diags, GIR_NOWHERE));
    if (!gir_call_read(&calls[i], arena, root))
      return gir_out_of_memory(diags);
    double time_us = fmax(round(1e3 * measured->time_us / measured->count), 1) / 1e3;
    samples[i] = (gir_sample){"", time_us, &calls[i], measured->step, (int64_t)measured->count};
  }
  c->out->samples = (gir_samples){samples, count};
  return GIR_OK;
}

static bool set_host_constant(double *out, calibrator *c, const char *name, times *launches) {
  if (launches->count < FEWEST_LAUNCHES)
    return true;
  *out = fmax(round(10 * median_of(launches)) / 10, 1);
  return gir_set_own_constant(&c->out->gpu, &c->out->arena, GIR_FAMILY_STEP, name, out);
}

static gir_status add_trace(calibrator *c, const char *path, const char *joined_path,
                            const char *device, gir_diags *diags) {
  gir_recording recording;
  gir_status status = gir_recording_read(&recording, path, joined_path, diags);
  if (status == GIR_OK)
    status = add_step(c, &recording, device, diags);
  gir_recording_free(&recording);
  c->out->traces++;
  return status;
}

static gir_status add_folder(calibrator *c, const char *folder, const char *device,
                             gir_diags *diags) {
  const char **paths;
  GIR_TRY(gir_list_files(&paths, &c->out->arena, folder, diags));
  for (; *paths; paths++)
    if (gir_trace_format_at(*paths) == GIR_TRACE_CHROME)
      GIR_TRY(add_trace(c, *paths, NULL, device, diags));
  return GIR_OK;
}

static gir_status calibrate(calibrator *c, const char *const *paths, size_t count,
                            const char *device, gir_diags *diags) {
  gir_traced_device *out = c->out;
  for (size_t i = 0; i < count; i++) {
    if (gir_path_is_folder(paths[i])) {
      GIR_TRY(add_folder(c, paths[i], device, diags));
      continue;
    }
    bool is_joined = i + 1 < count && gir_trace_format_at(paths[i + 1]) == GIR_TRACE_EXECUTION;
    GIR_TRY(add_trace(c, paths[i], is_joined ? paths[i + 1] : NULL, device, diags));
    i += is_joined;
  }
  GIR_TRY(make_samples(c, diags));
  out->profiler_us = median_of(&c->overheads);
  if (!set_host_constant(&out->host_us, c, "host_us", &c->launches[0]) ||
      !set_host_constant(&out->library_host_us, c, "library_host_us", &c->launches[1]))
    return gir_out_of_memory(diags);
  gir_timed_kernels kernels;
  GIR_TRY(gir_describe_samples(&kernels, &out->arena, out->samples, GIR_NOWHERE, diags));
  out->gpu.calibration = gir_calibration_fit(&out->arena, &out->gpu, kernels);
  return out->gpu.calibration ? GIR_OK : gir_out_of_memory(diags);
}

gir_status gir_calibrate_from_traces(gir_traced_device *out, const char *const *paths, size_t count,
                                     const char *device, gir_cluster_settings cluster,
                                     gir_diags *diags) {
  calibrator c = {out};
  gir_status status = calibrate(&c, paths, count, device, diags);
  gir_apply_cluster_settings(&out->gpu, cluster);
  GIR_VEC_FREE(&c.calls);
  GIR_VEC_FREE(&c.overheads);
  GIR_VEC_FREE(&c.launches[0]);
  GIR_VEC_FREE(&c.launches[1]);
  return status;
}
