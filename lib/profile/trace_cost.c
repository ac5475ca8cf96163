#include "profile/trace_cost.h"

#include "trace/detect.h"

/* A step is worth a word if it is longer than the typical one by this part. The first is always
 * somewhat slow, since the profiler starts in it. */
enum { SLOW_STEP_SHARE = 10, SLOW_FIRST_STEP_SHARE = 4 };

static bool holds_traces(const char *folder) {
  gir_arena arena = {0};
  const char **paths;
  bool has_trace = false, has_config = false;
  if (gir_list_files(&paths, &arena, folder, NULL) == GIR_OK) {
    for (const char **path = paths; *path; path++)
      has_config |= strcmp(gir_path_file_name(*path), "config.json") == 0;
    for (; *paths && !has_config && !has_trace; paths++)
      has_trace = gir_trace_format_at(*paths) == GIR_TRACE_CHROME;
  }
  gir_arena_free(&arena);
  return has_trace;
}

static bool is_folder(const char *path) {
  return strcmp(path, "-") != 0 && gir_path_is_folder(path);
}

bool gir_path_is_trace(const char *path) {
  return is_folder(path) ? holds_traces(path) : gir_trace_format_at(path) != 0;
}

static gir_status check_options(const gir_cost_options *options, gir_diags *diags) {
  static const char *const usable[] = {"budget", "depth",   "details",      "device",
                                       "launch", "network", "gpus-per-node"};
  for (size_t i = 0; i < options->history.count; i++) {
    const char *name = options->history.items[i].name;
    size_t at = 0;
    while (at < GIR_COUNT_OF(usable) && strcmp(usable[at], name) != 0)
      at++;
    if (at == GIR_COUNT_OF(usable) && !(options->values.has_trace_step && !strcmp(name, "step")))
      return gir_usage_error(diags,
                             "--%s is for a model; a trace is a recorded run, and takes "
                             "--device, --launch, --step N, --depth, --details and --budget",
                             name);
  }
  gir_budget_option others = options->values.budget;
  others.is_set[GIR_FIGURE_TIME_US] = others.is_set[GIR_FIGURE_KERNELS] = false;
  if (gir_has_budget(&others))
    return gir_usage_error(
        diags, "a trace's --budget can limit time or kernels; for its memory, use gtensorid");
  return GIR_OK;
}

static gir_status tally_span(gir_step_tally *out, const gir_recording *recording, size_t span,
                             gir_diags *diags) {
  gir_recorded_step step;
  gir_status status = gir_recording_step(&step, recording, span, diags);
  if (status == GIR_OK && !gir_tally_step(out, &step, 0))
    status = gir_out_of_memory(diags);
  gir_recorded_step_free(&step);
  return status;
}

static gir_status explain(gir_time_change *out, const gir_step_tally *shorter,
                          const gir_step_tally *longer, gir_diags *diags) {
  gir_time_changes changes = {0};
  bool has_memory = gir_compare_steps(&changes, shorter, longer);
  if (has_memory)
    *out = gir_main_change(&changes, shorter, longer, 1);
  GIR_VEC_FREE(&changes);
  return has_memory ? GIR_OK : gir_out_of_memory(diags);
}

static gir_status survey_other_steps(gir_trace_cost *cost, gir_diags *diags) {
  const gir_step_span *spans = cost->recording.spans.items;
  int64_t typical = cost->tally.duration, longest = typical + typical / SLOW_STEP_SHARE;
  for (size_t i = 0; i < cost->recording.spans.count; i++) {
    if (!spans[i].is_whole)
      continue;
    int64_t duration = gir_span_duration(spans[i]);
    cost->mean_step_us +=
        (gir_microseconds(duration) - cost->mean_step_us) / (double)++cost->whole_steps;
    if (duration > longest && (i > 0 || duration - typical > typical / SLOW_FIRST_STEP_SHARE)) {
      longest = duration;
      cost->slowest = &spans[i];
    }
  }
  if (!cost->slowest)
    return GIR_OK;
  gir_excess *excess = &cost->in_slowest;
  GIR_TRY(tally_span(&excess->other, &cost->recording, (size_t)(cost->slowest - spans), diags));
  return explain(&excess->main, &cost->tally, &excess->other, diags);
}

static gir_overrun find_overrun(const gir_recorded_step *step) {
  gir_overrun longest = {0};
  for (size_t i = 0; i < step->work.count; i++) {
    const gir_recorded_work *work = &step->work.items[i];
    double recorded_us = gir_pair_map_get(&step->trace->activities->overruns,
                                          (uint64_t)work->ran.time, work->ran.name);
    if (recorded_us > longest.recorded_us)
      longest = (gir_overrun){work, recorded_us};
  }
  return longest;
}

static void note_step(gir_trace_cost *cost) {
  const gir_recording *recording = &cost->recording;
  gir_assumed *list = &cost->assumed;
  int64_t number = cost->step.span.number;
  if (recording->marks == GIR_MARKS_NONE)
    gir_assume(list, "No steps are marked, so the whole trace counts as one; call the profiler's "
                     "step() after each.");
  else if (recording->marks == GIR_MARKS_OPTIMIZER)
    gir_assume(list,
               "The trace has no ProfilerStep marks, so a step ends with the optimizer's update.");
  if (!cost->step.span.is_whole)
    gir_assume(list,
               "The recording lacks some of this step's kernels, so the real step is longer.");
  else if (cost->whole_steps > 1 && !cost->is_step_chosen)
    gir_assume(list, "This is step %" PRId64 ", the %s of %zu whole steps (--step).", number,
               cost->whole_steps == 2 ? "shorter" : "median", cost->whole_steps);
  else if (recording->marks != GIR_MARKS_NONE && !cost->is_step_chosen)
    gir_assume(list, "This is step %" PRId64 ", the only whole one (--step).", number);
}

static void note_omissions(gir_trace_cost *cost) {
  const gir_recording *recording = &cost->recording;
  const gir_step_tally *tally = &cost->tally;
  gir_assumed *list = &cost->assumed;
  if (recording->is_host_only && recording->trace->is_cut_off)
    gir_assume(list, "The file ends before any GPU event, so these are the host's times.");
  else if (recording->is_host_only)
    gir_assume(list, "The trace has no GPU events, so these are the host's times; for a GPU, add "
                     "ProfilerActivity.CUDA.");
  if (recording->gpu_count > 1)
    gir_assume(list, "The trace has %zu GPUs, and this is the busiest, number %" PRId64 ".",
               recording->gpu_count, recording->gpu.index);
  if (!gir_tally_has_modules(tally))
    gir_assume(list, "The trace names no modules; record with with_stack=True for those.");
  if (cost->ranks.list.count > 1 && !cost->ranks.share_collectives)
    gir_assume(list,
               "The files have no collective in common, and are taken to be ranks of one job.");
  int64_t world_size = recording->trace->activities->world_size;
  if (cost->ranks.list.count > 0 && world_size > (int64_t)cost->ranks.list.count)
    gir_assume(list,
               "The folder has %zu of the job's %" PRId64 " ranks, and another may be slower.",
               cost->ranks.list.count, world_size);
  else if (cost->ranks.list.count == 0 && tally->parts[GIR_SPENT_COMMUNICATION] > 0)
    gir_assume(list, "Communication includes the wait for other ranks; a folder of their traces "
                     "tells them apart.");
}

static gir_status read_trace(gir_trace_cost *cost, const char *path, const char *joined_path,
                             int64_t step, gir_diags *diags) {
  size_t span;
  GIR_TRY(gir_recording_read(&cost->recording, path, joined_path, diags));
  GIR_TRY(gir_find_span(&span, &cost->recording, step, diags));
  GIR_TRY(gir_recording_step(&cost->step, &cost->recording, span, diags));
  if (!gir_tally_step(&cost->tally, &cost->step, (size_t)cost->options->values.depth))
    return gir_out_of_memory(diags);
  cost->overrun = find_overrun(&cost->step);
  return survey_other_steps(cost, diags);
}

static gir_status tally_file(gir_step_tally *out, const char *path, int64_t step,
                             gir_diags *diags) {
  gir_recording recording;
  size_t span;
  gir_status status = gir_recording_read(&recording, path, NULL, diags);
  if (status == GIR_OK)
    status = gir_find_span(&span, &recording, step, diags);
  if (status == GIR_OK)
    status = tally_span(out, &recording, span, diags);
  gir_recording_free(&recording);
  return status;
}

/* Two of the ranks are read again, so that only one trace is ever in memory. */
static gir_status read_chosen_rank(gir_trace_cost *cost, int64_t step, gir_diags *diags) {
  const gir_timed_ranks *ranks = &cost->ranks;
  gir_excess *excess = &cost->over_usual_rank;
  if (ranks->sign != GIR_NO_STRAGGLER)
    GIR_TRY(tally_file(&excess->other, ranks->list.items[ranks->usual].path, step, diags));
  GIR_TRY(read_trace(cost, ranks->list.items[ranks->chosen].path, NULL, step, diags));
  return ranks->sign == GIR_NO_STRAGGLER
             ? GIR_OK
             : explain(&excess->main, &excess->other, &cost->tally, diags);
}

static gir_status read_folder(gir_trace_cost *cost, const char *folder, int64_t step,
                              gir_diags *diags) {
  GIR_TRY(gir_timed_ranks_read(&cost->ranks, folder, step, diags));
  gir_diags again = {0};
  gir_status status = read_chosen_rank(cost, step, &again);
  gir_diags_move(status == GIR_OK ? NULL : diags, &again);
  return status;
}

static gir_status read_cost(gir_trace_cost *cost, const char *path, const char *joined_path,
                            int64_t step, gir_diags *diags) {
  GIR_TRY(check_options(cost->options, diags));
  if (is_folder(path) && joined_path)
    return gir_usage_error(diags, "a folder of ranks takes no second file; to compare, use --diff");
  cost->is_step_chosen = step >= 0;
  GIR_TRY(is_folder(path) ? read_folder(cost, path, step, diags)
                          : read_trace(cost, path, joined_path, step, diags));
  note_step(cost);
  note_omissions(cost);
  GIR_TRY(
      gir_price_step(&cost->priced, &cost->assumed, &cost->step, &cost->options->values, diags));
  return cost->assumed.failed ? gir_out_of_memory(diags) : GIR_OK;
}

gir_status gir_trace_cost_read(gir_trace_cost **out, const char *path, const char *joined_path,
                               const gir_cost_options *options, gir_diags *diags) {
  int64_t step = options && options->values.has_trace_step ? options->values.trace_step : -1;
  *out = calloc(1, sizeof **out);
  gir_status status =
      *out ? gir_cost_options_copy(&(*out)->options, options, diags) : gir_out_of_memory(diags);
  if (status == GIR_OK)
    status = read_cost(*out, path, joined_path, step, diags);
  if (status != GIR_OK) {
    gir_trace_cost_free(*out);
    *out = NULL;
  }
  return status;
}

void gir_trace_cost_free(gir_trace_cost *cost) {
  if (!cost)
    return;
  gir_assumed_free(&cost->assumed);
  gir_step_tally_free(&cost->in_slowest.other);
  gir_step_tally_free(&cost->over_usual_rank.other);
  gir_step_tally_free(&cost->tally);
  gir_priced_step_free(&cost->priced);
  gir_recorded_step_free(&cost->step);
  gir_recording_free(&cost->recording);
  gir_timed_ranks_free(&cost->ranks);
  gir_cost_options_free(cost->options);
  free(cost);
}

double gir_trace_cost_time_us(const gir_trace_cost *cost) {
  return cost->priced.replays.items->time_us;
}
