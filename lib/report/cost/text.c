/* The text report: the verdict, the totals, the memory at its peak and the costliest ops. */
#include "report/assumptions.h"
#include "report/cost/devices.h"
#include "report/cost/generation.h"
#include "report/cost/plan.h"
#include "report/cost/prediction.h"
#include "report/cost/replay.h"
#include "report/cost/report.h"
#include "report/cost/serving.h"
#include "report/screen.h"
#include "report/table.h"
#include "report/units.h"

#include "ops/ops.h"

enum { SHOWN_TENSORS = 3, SHOWN_OPAQUE_KINDS = 5 };
enum { LEAST_TIME_SHARE = 200 }; /* A smaller part of the time would be shown as "<1%". */

static void print_name(gir_buffer *out, const char *before, const char *name) {
  gir_buffer_string(out, before);
  gir_buffer_printable(out, gir_text_of(name));
}

static void print_assumed_dims(gir_buffer *out, const gir_cost *cost) {
  gir_buffer_string(out, "No verdict on fit");
  const char *separator = ": unbound dims were taken as ";
  for (size_t i = 0; i < cost->dim_count; i++) {
    if (!cost->dims[i].is_assumed)
      continue;
    print_name(out, separator, cost->dims[i].name);
    gir_buffer_format(out, "=%" PRId64, cost->dims[i].value);
    separator = ", ";
  }
  separator = ". Set them with --dim ";
  for (size_t i = 0; i < cost->dim_count; i++) {
    if (!cost->dims[i].is_assumed)
      continue;
    print_name(out, separator, cost->dims[i].name);
    separator = "=N,";
  }
  gir_buffer_string(out, "=N.\n");
}

static void print_limit(gir_buffer *out, const gir_cost *cost) {
  gir_limit limit = cost->limit;
  const char *budget = gir_has_budget(&cost->scenario.options.budget) ? " the budget" : "";
  print_name(out, limit.fits ? "The largest " : "No value of ", cost->scenario.options.max);
  if (limit.fits)
    gir_buffer_format(out, " that fits%s is %" PRId64 "%s.\n", budget, limit.value,
                      limit.is_capped ? ", the most that the graph allows" : "");
  else
    gir_buffer_format(out, " fits%s.\n", budget);
}

static void print_verdict(gir_buffer *out, const gir_cost *cost) {
  gir_int128 needed = cost->step.totals.memory.needed_bytes;
  gir_int128 capacity = cost->target.memory_bytes;
  bool fits = gir_cost_verdict(cost) == GIR_VERDICT_FITS;
  gir_buffer_format(out, "%s on %s: needs %s of %s, %s %s.\n", fits ? "Fits" : "Does not fit",
                    cost->target.name, gir_show_bytes(needed).text, gir_show_bytes(capacity).text,
                    gir_show_bytes(fits ? capacity - needed : needed - capacity).text,
                    fits ? "to spare" : "too much");
  if (gir_memory_is_fragmented(&cost->step.totals.memory, &cost->target))
    gir_buffer_format(
        out, "It would fit but for the allocator's fragmentation%s.\n",
        cost->scenario.options.expandable_segments
            ? ""
            : "; try --expandable-segments\n(PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True)");
}

static void print_opaque_ops(gir_buffer *out, const gir_cost *cost) {
  size_t count = (size_t)cost->step.totals.opaque_ops, kind_count = 0;
  if (count == 0)
    return;
  gir_buffer_format(out, "Left out: the work and time of %zu opaque op%s", count,
                    count == 1 ? "" : "s");
  const char *kinds[SHOWN_OPAQUE_KINDS];
  GIR_FOR_EACH_OP (op, gir_cost_graph(cost)) {
    bool is_new = gir_op_is(op, &gir_op_opaque);
    for (size_t i = 0; is_new && i < kind_count; i++)
      is_new = strcmp(kinds[i], gir_op_name(op)) != 0;
    if (!is_new)
      continue;
    if (kind_count == SHOWN_OPAQUE_KINDS) {
      gir_buffer_string(out, ", ...");
      break;
    }
    print_name(out, kind_count ? ", " : " (", gir_op_name(op));
    kinds[kind_count++] = gir_op_name(op);
  }
  gir_buffer_string(out, ").\n");
}

static bool varies_by_row(const gir_options *options, const char *dim) {
  return options->sweep.dim &&
         (strcmp(dim, options->sweep.dim) == 0 || (options->max && strcmp(dim, options->max) == 0));
}

static void print_subject(gir_buffer *out, const gir_cost *cost) {
  const gir_options *options = &cost->scenario.options;
  bool trains = options->train || cost->step.totals.time_by_phase[GIR_PHASE_BACKWARD] > 0;
  print_name(out, trains ? "One training step of @" : "Inference of @", gir_cost_graph(cost)->name);
  gir_buffer_format(out, " on %s", cost->target.name);
  for (size_t i = 0; i < cost->dim_count; i++) {
    if (varies_by_row(options, cost->dims[i].name))
      continue;
    print_name(out, ", ", cost->dims[i].name);
    gir_buffer_format(out, "=%" PRId64, cost->dims[i].value);
  }
  gir_describe_scenario(out, &cost->scenario);
  if (gir_cost_is_distributed(cost))
    gir_report_plan_subject(out, cost);
  gir_buffer_char(out, '\n');
}

void gir_report_bounds(gir_buffer *out, const gir_totals *totals) {
  const char *separator = "; bound by";
  for (gir_bound bound = GIR_BOUND_NONE + 1; bound < GIR_BOUND_COUNT; bound++) {
    if (totals->time_by_bound[bound] * LEAST_TIME_SHARE <= totals->time_us)
      continue;
    gir_buffer_format(out, "%s %s %s", separator, gir_bound_name(bound),
                      gir_show_share(totals->time_by_bound[bound], totals->time_us).text);
    separator = ",";
  }
}

void gir_report_used_params(gir_buffer *out, const gir_cost *cost) {
  gir_wide active = cost->step.totals.active_params;
  if (strcmp(gir_show_count(active).text, gir_show_count(cost->model.params).text) != 0)
    gir_buffer_format(out, "Active          %s of them for each token\n",
                      gir_show_count(active).text);
  if (cost->scenario.options.train && cost->model.trainable_params < cost->model.params)
    gir_buffer_format(out, "Trainable       %s of them\n",
                      gir_show_count(cost->model.trainable_params).text);
}

static void print_time(gir_buffer *out, const gir_cost *cost) {
  const gir_totals *totals = &cost->step.totals;
  bool is_measured = gir_target_measures(&cost->target) && !gir_mixes_sources(cost);
  size_t kernels = is_measured ? totals->measured.ops : (size_t)totals->kernels;
  gir_buffer_format(out, "\n%-14s  %s%s in %zu kernel%s", gir_time_title(cost),
                    gir_show_time(totals->time_us).text, is_measured ? "" : ",", kernels,
                    kernels == 1 ? "" : "s");
  if (is_measured)
    gir_buffer_format(out, ", %zu from the cache", totals->measured.cached_ops);
  gir_report_bounds(out, totals);
  const char *separator = "\n               ";
  bool has_phases = totals->time_by_phase[GIR_PHASE_BACKWARD] +
                        totals->time_by_phase[GIR_PHASE_RECOMPUTE] +
                        totals->time_by_phase[GIR_PHASE_UPDATE] >
                    0;
  for (gir_phase phase = 0; has_phases && phase < GIR_PHASE_COUNT; phase++) {
    if (totals->time_by_phase[phase] == 0)
      continue;
    gir_buffer_format(out, "%s %s %s", separator, gir_phase_name(phase),
                      gir_show_time(totals->time_by_phase[phase]).text);
    separator = ",";
  }
  gir_buffer_char(out, '\n');
}

static void print_totals(gir_buffer *out, const gir_cost *cost) {
  const gir_totals *totals = &cost->step.totals;
  print_time(out, cost);
  gir_report_sources(out, cost);
  gir_report_prediction_text(out, totals);
  gir_buffer_format(out, "Work            %s, %s moved\n", gir_show_flops(totals->flops).text,
                    gir_show_bytes(totals->bytes_moved).text);
  gir_buffer_format(out, "Parameters      %s, %s\n", gir_show_count(totals->params).text,
                    gir_show_bytes(totals->param_bytes).text);
  gir_report_used_params(out, cost);
  if (cost->scenario.options.train)
    gir_buffer_format(out, "Saved tensors   %s kept for the backward pass\n",
                      gir_show_bytes(totals->saved_bytes).text);
}

/* The forward op that this one serves, or else itself. */
static const gir_op *served_op(const gir_graph *graph, const gir_op *op) {
  GIR_FOR_EACH_OP (earlier, graph)
    if (gir_value_name(graph, earlier->first_result) == op->tags->origin)
      return earlier;
  return op;
}

static void print_peak_place(gir_buffer *out, const gir_cost *cost) {
  const gir_graph *graph = gir_cost_graph(cost);
  const gir_task *task = cost->step.peak.task;
  gir_buffer_format(out, "\nPeak memory     %s",
                    gir_show_bytes(cost->step.totals.memory.peak.bytes).text);
  if (task && task->op) {
    print_name(out, ", at %", gir_source_op_name(graph, task));
    print_name(out, " (", gir_op_name(served_op(graph, task->op)));
  } else if (task) {
    print_name(out,
               task->phase == GIR_PHASE_UPDATE ? ", in the optimizer (" : ", in a later step (",
               task->kind);
  }
  if (task && *task->scope)
    print_name(out, " in ", task->scope);
  if (task && task->op && task->phase != GIR_PHASE_FORWARD)
    print_name(out, ", ", gir_phase_name(task->phase));
  gir_buffer_string(out, task ? ")\n" : "\n");
}

static const char *const use_labels[GIR_USE_COUNT] = {
    "parameters", "gradients", "optimizer state", "inputs", "activations", "temporaries"};

void gir_report_memory_uses(gir_buffer *out, const gir_cost *cost, bool details) {
  enum { LEAST_SHARE = 1000 }; /* Without details, a smaller part of the peak is left out. */
  const gir_memory *memory = &cost->step.totals.memory;
  bool has_cache = cost->scenario.options.step == GIR_STEP_DECODE;
  gir_wide least = details ? 0 : memory->peak.bytes / LEAST_SHARE;
  gir_text_table uses = {.alignment = "rl"};
  for (gir_memory_use use = 0; use < GIR_USE_COUNT; use++)
    if (memory->peak.by_use[use] > least || use == GIR_USE_PARAMETERS)
      GIR_TABLE_ROW(&uses, gir_show_bytes(memory->peak.by_use[use]).text,
                    use == GIR_USE_INPUTS && has_cache ? "KV cache and inputs" : use_labels[use]);
  if (memory->overhead_bytes > 0)
    GIR_TABLE_ROW(&uses, gir_show_bytes(memory->overhead_bytes).text,
                  "more for CUDA context and allocator overhead");
  gir_wide beyond = memory->needed_bytes - memory->peak.bytes - memory->overhead_bytes;
  if (beyond > 0)
    GIR_TABLE_ROW(&uses, gir_show_bytes(beyond).text, "more for decoding");
  gir_text_table_finish(out, &uses);
}

static void print_largest_tensors(gir_buffer *out, const gir_cost *cost) {
  const gir_peak_contents *peak = &cost->step.peak;
  if (peak->tensors.count > 0)
    gir_buffer_string(out, "Largest tensors alive there\n");
  gir_text_table tensors = {.alignment = "rlll"};
  for (size_t i = 0; i < peak->tensors.count && i < SHOWN_TENSORS; i++) {
    const gir_alloc *tensor = peak->tensors.items[i];
    gir_buffer type = {0};
    gir_print_alloc_type(&type, tensor);
    gir_text_table_cell(&tensors, gir_show_bytes(tensor->bytes).text);
    gir_text_table_cell(&tensors, use_labels[tensor->use]);
    gir_text_table_cell(&tensors, gir_buffer_c_string(&type));
    gir_text_table_format(&tensors, "%%%s%s", tensor->name, tensor->suffix);
    gir_buffer_free(&type);
  }
  gir_text_table_finish(out, &tensors);
}

static void print_sweep(gir_buffer *out, const gir_cost *cost) {
  const gir_options *options = &cost->scenario.options;
  bool has_verdict = !gir_cost_assumes_dims(cost);
  bool is_mixed = gir_mixes_sources(cost);
  gir_text_table table = {.alignment = "rrrrrrrrll"};
  gir_text_table_cell(&table, options->sweep.dim);
  gir_text_table_format(&table, "%s%s", options->max ? "max " : "",
                        options->max ? options->max : "");
  gir_text_table_format(&table, "%s time", gir_time_kind(cost));
  const char *const titles[] = {
      is_mixed ? "measured" : "", "work", options->train ? "saved" : "", "peak", "needed",
      has_verdict ? "fits" : "",  ""};
  for (size_t i = 0; i < GIR_COUNT_OF(titles); i++)
    gir_text_table_cell(&table, titles[i]);
  for (size_t i = 0; i < cost->sweep.count; i++) {
    const gir_cost_row *row = &cost->sweep.items[i];
    const gir_memory *memory = &row->totals.memory;
    gir_shown limit = row->limit.fits ? gir_show_integer(row->limit.value) : (gir_shown){"none"};
    const char *fits = gir_memory_fits(memory, &cost->target) ? "yes" : "no";
    GIR_TABLE_ROW(&table, gir_show_integer(row->value).text, options->max ? limit.text : "",
                  gir_show_time(row->totals.time_us).text,
                  is_mixed ? gir_show_share(row->totals.measured_us, row->totals.time_us).text : "",
                  gir_show_flops(row->totals.flops).text,
                  options->train ? gir_show_bytes(row->totals.saved_bytes).text : "",
                  gir_show_bytes(memory->peak.bytes).text,
                  gir_show_bytes(memory->needed_bytes).text, has_verdict ? fits : "",
                  row->totals.measured.unmeasured_ops ? "some ops unmeasured" : "");
  }
  gir_buffer_char(out, '\n');
  gir_text_table_finish(out, &table);
}

void gir_report_headline(gir_buffer *out, const gir_cost *cost) {
  const gir_options *options = &cost->scenario.options;
  if (gir_cost_assumes_dims(cost))
    print_assumed_dims(out, cost);
  if (cost->serving) {
    gir_report_serving_headline(out, cost);
    return;
  }
  if (options->max && !options->sweep.dim)
    print_limit(out, cost);
  if (!gir_cost_assumes_dims(cost) && !options->sweep.dim)
    print_verdict(out, cost);

  print_opaque_ops(out, cost);
  if (!options->sweep.dim)
    gir_report_unmeasured_ops(out, &cost->step.totals);
  print_subject(out, cost);
}

static void print_advice(gir_buffer *out, const gir_cost *cost) {
  if (cost->advice_count == 0)
    return;
  gir_buffer_string(out, "\nIt fits with one of these changes\n");
  /* A table would shorten the flags. */
  static const char *const row = "  %8s  %14s  %s\n";
  gir_buffer_format(out, row, "needs", "predicted time", "flags");
  for (const gir_remedy *r = cost->advice; r < cost->advice + cost->advice_count; r++)
    gir_buffer_format(out, row, gir_show_bytes(r->needed_bytes).text,
                      gir_show_time(r->time_us).text, r->flags);
}

static void print_single_gpu(gir_buffer *out, const gir_cost *cost, bool details) {
  print_totals(out, cost);
  gir_report_generation_text(out, cost);
  print_peak_place(out, cost);
  gir_report_memory_uses(out, cost, details);
  if (details)
    print_largest_tensors(out, cost);
  if (cost->scenario.options.depth)
    gir_report_modules(out, cost);
  else if (details)
    gir_report_costliest_ops(out, cost);
}

static void print_body(gir_buffer *out, const gir_cost *cost, bool details) {
  if (cost->serving) {
    gir_report_serving_text(out, cost, details);
  } else if (cost->sweep.count) {
    print_sweep(out, cost);
  } else if (cost->devices.count) {
    gir_report_ranking(out, cost, details);
  } else if (gir_cost_is_distributed(cost)) {
    gir_report_plan(out, cost, details);
  } else {
    print_single_gpu(out, cost, details);
  }
}

static bool is_single_step(const gir_cost *cost) {
  return !cost->serving && !cost->sweep.count && !cost->devices.count;
}

static const char *hidden_details(const gir_cost *cost) {
  if (cost->devices.count || (cost->serving && cost->serving->plan_count))
    return "every row and every assumption";
  if (!is_single_step(cost))
    return "every assumption";
  if (cost->search)
    return "more plans with their flags, the time and memory by part, and every assumption";
  if (gir_cost_is_distributed(cost))
    return cost->step.cuts.stages > 1
               ? "the pipeline stages, the costliest ops and every assumption"
               : "the costliest ops and every assumption";
  return "the largest tensors, more on the costliest ops and every assumption";
}

/* The costliest ops take the lines that the rest of the screen leaves. */
static void finish_screen(gir_buffer *out, const gir_cost *cost) {
  gir_buffer end = {0};
  gir_print_assumed(&end, &cost->assumed, false);
  gir_buffer_format(&end, "\nAdd --details for %s.\n", hidden_details(cost));
  gir_wrap_lines(&end);
  gir_wrap_lines(out);
  size_t used = gir_count_lines(out) + gir_count_lines(&end);
  if (is_single_step(cost) && !gir_cost_is_distributed(cost) && !cost->scenario.options.depth)
    gir_report_costliest_ops_within(out, cost,
                                    used < GIR_SCREEN_LINES ? GIR_SCREEN_LINES - used : 0);
  gir_buffer_string(out, gir_buffer_c_string(&end));
  gir_wrap_lines(out);
  out->failed |= end.failed;
  gir_buffer_free(&end);
}

void gir_report_text(gir_buffer *out, const gir_cost *cost, bool details) {
  if (cost->search)
    gir_report_plan_search(out, cost, details);
  if (cost->serving)
    gir_report_serving_search(out, cost, details);
  if (cost->devices.count && !cost->serving)
    gir_report_ranking_headline(out, cost);
  gir_report_headline(out, cost);
  print_advice(out, cost);
  print_body(out, cost, details);
  if (details)
    gir_print_assumed(out, &cost->assumed, true);
  else
    finish_screen(out, cost);
}
