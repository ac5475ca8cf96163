#include "report/cost/plan.h"

#include "cost/devices/collectives.h"
#include "report/cost/generation.h"
#include "report/cost/prediction.h"
#include "report/cost/report.h"
#include "report/screen.h"
#include "report/table.h"
#include "report/units.h"

#include <math.h>
#include <stdio.h>

enum { SHOWN_STAGES = 8, PLANS_ON_SCREEN = 4 };

void gir_append_plan_flags(gir_buffer *out, const gir_cost *cost, const gir_plan *plan) {
  const gir_strategy *strategy = &plan->strategy;
  gir_buffer_string(out, "--mesh ");
  gir_print_degrees(out, &strategy->mesh);
  if ((cost->search && cost->scenario.options.train) || cost->scenario.options.given.zero)
    gir_buffer_format(out, " --zero %d", (int)strategy->zero);
  gir_buffer_format(out, " --micro-batch %" PRId64, strategy->micro_batch);
  if (strategy->interleave > 1)
    gir_buffer_format(out, " --interleave %" PRId64, strategy->interleave);
  if (strategy->sequence_parallel)
    gir_buffer_string(out, " --sequence-parallel");
  if (strategy->recompute != GIR_RECOMPUTE_NONE)
    gir_buffer_format(out, " --recompute %.*s",
                      GIR_TEXT_ARGS(gir_choice_name("recompute", strategy->recompute)));
  const gir_model_facts *model = &cost->model;
  if (cost->scenario.assumes_full_sequences)
    gir_buffer_string(out, " --mask none");
  const gir_options *o = &cost->scenario.options;
  if (cost->scenario.framework->is_tuned && strategy->mesh.of[GIR_EP] > 1 &&
      strategy->interleave > 1 && !o->given.interleave)
    gir_buffer_string(out, " --ep-overlap off"); /* The search has costed it without. */
  if (model->assumes_batch && model->batch_name)
    gir_buffer_format(out, " --dim %s=%" PRId64, model->batch_name, plan->batch);
  else if (model->assumes_batch)
    gir_buffer_format(out, " --global-batch %" PRId64, plan->batch);
  if (model->assumed_length)
    gir_buffer_format(out, " --dim %s=%" PRId64, model->assumed_length, model->tokens_per_sample);
}

gir_training_run gir_training_run_of(const gir_cost *cost, const gir_plan *plan) {
  enum { SECONDS_PER_HOUR = 3600, HOURS_PER_DAY = 24 };
  const gir_options *options = &cost->scenario.options;
  double devices = (double)gir_device_count(&plan->strategy.mesh);
  double per_hour = gir_samples_per_second(plan) * SECONDS_PER_HOUR *
                    (double)gir_max_i64(cost->model.tokens_per_sample, 1);
  if (per_hour == 0)
    return (gir_training_run){0};
  double hours = options->tokens / per_hour;
  return (gir_training_run){hours / HOURS_PER_DAY, hours * devices,
                            hours * devices * options->price,
                            1e9 / per_hour * devices * options->price};
}

bool gir_axis_crosses_network(const gir_cost *cost, const gir_degrees *mesh,
                              gir_parallel_axis axis) {
  int64_t stride = axis == GIR_EP ? 1 : gir_axis_stride(mesh, axis);
  gir_collective_shape group = {.group = {mesh->of[axis]}, .stride = stride};
  return cost->target.model && gir_crosses_nodes(cost->target.model, &group);
}

static gir_shown show_figure(double figure) {
  if (figure >= 100)
    return gir_show_count((gir_int128)(fmin(figure, 1e30) + 0.5));
  gir_shown shown;
  unsigned hundredths = (unsigned)(100 * figure + 0.5);
  snprintf(shown.text, sizeof shown.text, "%u.%02u", hundredths / 100, hundredths % 100);
  return shown;
}

static const char *unit_of(const gir_model_facts *model) {
  return model->tokens_per_sample ? "tokens" : "samples";
}

static gir_shown show_rate(const gir_model_facts *model, const gir_plan *plan) {
  return show_figure(gir_samples_per_second(plan) *
                     (double)gir_max_i64(model->tokens_per_sample, 1));
}

/* The mesh, and those choices that set the plan apart. It is shorter than the plan's flags. */
static void describe_plan(gir_buffer *out, const gir_plan *plan) {
  const gir_strategy *strategy = &plan->strategy;
  gir_print_degrees(out, &strategy->mesh);
  if (strategy->zero != GIR_ZERO_OFF)
    gir_buffer_format(out, ", ZeRO %d", (int)strategy->zero);
  gir_buffer_format(out, ", micro-batch %" PRId64, strategy->micro_batch);
  if (strategy->recompute != GIR_RECOMPUTE_NONE)
    gir_buffer_string(out, ", recomputation");
}

static void print_ranking(gir_buffer *out, const gir_cost *cost, const gir_ranking *ranking,
                          bool details) {
  size_t count = details || ranking->count < PLANS_ON_SCREEN ? ranking->count : PLANS_ON_SCREEN;
  const gir_model_facts *model = &cost->model;
  const gir_options *options = &cost->scenario.options;
  size_t columns = options->tokens == 0 ? 4 : options->price == 0 ? 5 : 6;
  gir_text_table table = {.alignment = &"rrrrrr"[6 - columns]};
  const char *titles[] = {
      "step", model->tokens_per_sample ? "tokens/s" : "samples/s", "MFU", "memory", "days", "USD"};
  for (size_t column = 0; column < columns; column++)
    gir_text_table_cell(&table, titles[column]);
  for (size_t i = 0; i < count; i++) {
    const gir_plan *plan = &ranking->plans[i];
    gir_training_run run = gir_training_run_of(cost, plan);
    gir_shown cells[] = {gir_show_time(plan->time_us),
                         show_rate(model, plan),
                         gir_show_share(gir_plan_utilisation(cost, plan), 1),
                         gir_show_bytes(plan->memory.needed_bytes),
                         show_figure(run.days),
                         show_figure(run.dollars)};
    for (size_t column = 0; column < columns; column++)
      gir_text_table_cell(&table, cells[column].text);
  }
  /* A cell would lose the middle of the flags, so they go after the finished rows. */
  gir_buffer rows = {0};
  gir_text_table_finish(&rows, &table);
  const char *row = gir_buffer_c_string(&rows);
  for (size_t i = 0; i <= count && !rows.failed; i++) {
    size_t length = strcspn(row, "\n");
    gir_buffer_format(out, "%.*s  ", (int)length, row);
    if (i == 0)
      gir_buffer_string(out, details ? "flags, in place of --plan" : "plan");
    else if (details)
      gir_append_plan_flags(out, cost, &ranking->plans[i - 1]);
    else
      describe_plan(out, &ranking->plans[i - 1]);
    gir_buffer_char(out, '\n');
    row += length + 1;
  }
  out->failed |= rows.failed;
  gir_buffer_free(&rows);
}

static void print_trained(gir_buffer *out, const gir_cost *cost) {
  const gir_model_facts *model = &cost->model;
  const gir_options *options = &cost->scenario.options;
  if (!options->train)
    return;
  if (model->trainable_params == model->params)
    gir_buffer_format(out, "Each trains all %s parameters", gir_show_count(model->params).text);
  else
    gir_buffer_format(out, "Each trains %s of the %s parameters, and the rest are frozen",
                      gir_show_count(model->trainable_params).text,
                      gir_show_count(model->params).text);
  gir_buffer_format(
      out, ", with %.*s%s.\n", GIR_TEXT_ARGS(gir_choice_name("optimizer", options->optimizer)),
      options->mixed_precision ? " on f32 master weights" : " and no f32 master weights");
}

static void print_first_flags(gir_buffer *out, const gir_cost *cost, const gir_ranking *ranking) {
  gir_buffer flags = {0};
  gir_append_plan_flags(&flags, cost, ranking->plans);
  gir_buffer_string(out, "\nTo cost the first, replace --plan with:\n");
  gir_print_command(out, &flags, true);
}

static void print_best_plans(gir_buffer *out, const gir_cost *cost, bool details) {
  const gir_ranking *ranking = &cost->search->ranking;
  gir_buffer_format(out, "The best plans that fit on %" PRId64 " x %s, one for each mesh\n",
                    ranking->devices, cost->target.name);
  print_ranking(out, cost, ranking, details);
  print_trained(out, cost);
  if (cost->search->has_simpler)
    gir_buffer_format(out, "The first is simpler with --zero %d, and no more than %d%% slower.\n",
                      (int)cost->search->simpler.strategy.zero, GIR_TIE_PERCENT);
  if (!details)
    print_first_flags(out, cost, ranking);
  gir_report_launch(out, cost, details);
  gir_buffer_string(out, details ? "\nThe first of them:\n" : "\n");
}

void gir_report_plan_search(gir_buffer *out, const gir_cost *cost, bool details) {
  const gir_ranking *ranking = &cost->search->ranking, *fewest = &cost->search->fewest;
  if (ranking->count > 0) {
    print_best_plans(out, cost, details);
    return;
  }
  gir_buffer_format(out, "No plan fits on %" PRId64 " x %s", ranking->devices, cost->target.name);
  if (fewest->count > 0) {
    gir_buffer_format(out, ". The fewest GPUs that it fits on is %" PRId64 ":\n", fewest->devices);
    print_ranking(out, cost, fewest, details);
    if (!details)
      print_first_flags(out, cost, fewest);
  } else {
    gir_buffer_string(out, ", or on any other number of them.\n");
  }
  gir_buffer_format(out, "\nThe plan that comes closest on %" PRId64 ":\n", ranking->devices);
}

void gir_report_plan_subject(gir_buffer *out, const gir_cost *cost) {
  const gir_strategy *strategy = &cost->step.plan.strategy;

  gir_buffer_string(out, "\nMesh ");
  gir_print_degrees(out, &strategy->mesh);
  if (strategy->zero != GIR_ZERO_OFF)
    gir_buffer_format(out, ", ZeRO %d", (int)strategy->zero);
  if (strategy->sequence_parallel)
    gir_buffer_string(out, ", sequence parallel");
  if (strategy->mesh.of[GIR_CP] > 1)
    gir_buffer_format(out, ", cp by %.*s",
                      GIR_TEXT_ARGS(gir_choice_name("context-parallel", strategy->context_method)));
  if (strategy->interleave > 1)
    gir_buffer_format(out, ", %" PRId64 " virtual stages on each GPU", strategy->interleave);
  if (strategy->recompute != GIR_RECOMPUTE_NONE)
    gir_buffer_format(out, ", %.*s recomputation",
                      GIR_TEXT_ARGS(gir_choice_name("recompute", strategy->recompute)));
  int64_t count = gir_micro_batch_count(strategy, cost->step.plan.batch);
  if (!cost->scenario.options.sweep.dim)
    gir_buffer_format(out, "; each replica runs %" PRId64 " micro-batch%s of %" PRId64, count,
                      count == 1 ? "" : "es", strategy->micro_batch);
}

static void print_time(gir_buffer *out, const gir_cost *cost, bool details) {
  enum { LEAST_SHARE = 200 }; /* Without details, a smaller part of the step is left out. */
  static const char *const labels[GIR_PART_COUNT] = {
      "computation",
      "exposed tensor-parallel communication",
      "exposed context-parallel communication",
      "exposed expert-parallel communication",
      "exposed pipeline communication",
      "exposed data-parallel communication",
      "pipeline bubble",
      "optimizer update",
  };
  const gir_plan *plan = &cost->step.plan;
  bool is_measured = !cost->target.model;
  gir_buffer_format(out, "\n%-14s  %s", is_measured ? "Measured ops" : gir_time_title(cost),
                    gir_show_time(plan->time_us).text);
  if (is_measured)
    gir_buffer_string(out, " as scheduled, without communication between stages or replicas");
  gir_report_bounds(out, &cost->step.totals);
  gir_buffer_char(out, '\n');
  gir_text_table table = {.alignment = "rrl"};
  /* The plans of a search, or the remedies for a step that does not fit, take the parts' room. */
  bool has_parts = details || (!cost->search && cost->advice_count == 0);
  for (gir_step_part part = 0; has_parts && part < GIR_PART_COUNT; part++)
    if (plan->parts_us[part] > (details ? 0 : plan->time_us / LEAST_SHARE))
      GIR_TABLE_ROW(&table, gir_show_time(plan->parts_us[part]).text,
                    gir_show_share(plan->parts_us[part], plan->time_us).text, labels[part]);
  gir_text_table_finish(out, &table);
  gir_report_sources(out, cost);
}

static void print_run(gir_buffer *out, const gir_cost *cost) {
  gir_training_run run = gir_training_run_of(cost, &cost->step.plan);
  if (run.days > 0)
    gir_buffer_format(out, "Run             %s days and %s GPU-hours for %s %s, without restarts\n",
                      show_figure(run.days).text, show_figure(run.gpu_hours).text,
                      show_figure(cost->scenario.options.tokens).text, unit_of(&cost->model));
  if (run.dollars_per_billion == 0)
    return;
  gir_buffer_string(out, "Price           ");
  if (run.dollars > 0)
    gir_buffer_format(out, "$%s in all, and ", show_figure(run.dollars).text);
  gir_buffer_format(out, "$%s for a billion %s\n", show_figure(run.dollars_per_billion).text,
                    unit_of(&cost->model));
}

static void print_communication(gir_buffer *out, const gir_cost *cost) {
  const gir_plan *plan = &cost->step.plan;
  double wire_us = cost->step.totals.comm_us;
  if (wire_us > 0)
    gir_buffer_format(out, "Communication   %s on the wire, %s exposed\n",
                      gir_show_time(wire_us).text,
                      gir_show_time(gir_exposed_us(plan->parts_us)).text);
  const gir_gpu *gpu = cost->target.model;
  if (gpu && wire_us > 0 && gir_device_count(&plan->strategy.mesh) > gpu->gpus_per_node) {
    gir_buffer_format(out, "Network         %" PRId64 " to a %s; ", gpu->gpus_per_node,
                      gir_has_racks(gpu) ? "rack" : "node");
    gir_describe_network(out, gpu);
    size_t count = 0;
    for (gir_parallel_axis axis = 0; axis < GIR_PARALLEL_AXES; axis++)
      if (gir_axis_crosses_network(cost, &plan->strategy.mesh, axis))
        gir_buffer_format(out, "%s%s", count++ ? ", " : "; crossed by ",
                          gir_parallel_axes[axis].name);
    gir_buffer_char(out, '\n');
  }
}

static void print_rates(gir_buffer *out, const gir_cost *cost) {
  const gir_model_facts *model = &cost->model;
  const gir_plan *plan = &cost->step.plan;
  gir_buffer_format(out, "Throughput      %s %s a second\n", show_rate(model, plan).text,
                    unit_of(model));
  print_run(out, cost);
  double utilisation = gir_plan_utilisation(cost, plan);
  if (utilisation > 0)
    gir_buffer_format(
        out, "Utilisation     %s (MFU) of the peak %smatmul rate of %" PRId64 " device%s\n",
        gir_show_share(utilisation, 1).text, cost->scenario.options.matmul ? "16-bit " : "",
        gir_device_count(&plan->strategy.mesh),
        gir_device_count(&plan->strategy.mesh) == 1 ? "" : "s");
  gir_buffer_format(out, "Parameters      %s, %s on a device\n", gir_show_count(model->params).text,
                    gir_show_count(cost->step.totals.params).text);
  gir_report_used_params(out, cost);
}

static void print_memory(gir_buffer *out, const gir_cost *cost, bool details) {
  const gir_plan *plan = &cost->step.plan;
  gir_buffer_format(out, "\nPeak memory     %s on a device",
                    gir_show_bytes(plan->memory.peak.bytes).text);
  if (cost->step.cuts.stages > 1)
    gir_buffer_format(out, " of stage %zu, the fullest", plan->fullest_stage);
  gir_buffer_char(out, '\n');
  gir_report_memory_uses(out, cost, details);
}

/* Of a long pipeline, the two ends and the stages that limit it. */
static void print_stages(gir_buffer *out, const gir_step_cost *step) {
  const gir_plan *plan = &step->plan;
  size_t count = step->cuts.stages;
  gir_buffer_string(out, "\nPipeline stages\n");
  gir_text_table table = {.alignment = "rrrrll"};
  GIR_TABLE_ROW(&table, "stage", "micro-batch", "peak",
                step->profile->layering.is_numbered ? "layers" : "products", "first", "last");
  for (size_t i = 0; i < count; i++) {
    const gir_stage_cost *stage = &step->stages[i];
    if (count > SHOWN_STAGES && i > 1 && i < count - 2 && i != plan->slowest_stage &&
        i != plan->fullest_stage)
      continue;
    gir_text_table_format(&table, "%zu", i);
    gir_text_table_cell(&table, gir_show_time(stage->micro_batch_us).text);
    gir_text_table_cell(&table, gir_show_bytes(stage->peak.bytes).text);
    gir_text_table_format(&table, "%zu", stage->layer_count);
    gir_text_table_cell(&table, stage->first);
    gir_text_table_cell(&table, stage->last);
  }
  gir_text_table_finish(out, &table);
}

static void print_ops(gir_buffer *out, const gir_cost *cost) {
  if (cost->step.records.count == 0 || (cost->search && !cost->scenario.options.depth))
    return;
  gir_buffer_string(
      out, "\nThe next table is of one device's share of every layer, for one micro-batch.");
  (cost->scenario.options.depth ? gir_report_modules : gir_report_costliest_ops)(out, cost);
}

void gir_report_plan(gir_buffer *out, const gir_cost *cost, bool details) {
  /* The table of a search has the rates and the memory of the plans that fit. */
  bool is_in_table = !details && cost->search && cost->search->ranking.count > 0;
  /* If no plan fits, its speed is beside the point. */
  if (details || !cost->search || is_in_table) {
    print_time(out, cost, details);
    gir_report_prediction_text(out, &cost->step.totals);
  }
  if (details)
    print_communication(out, cost);
  if (details || !cost->search)
    print_rates(out, cost);
  if (is_in_table)
    print_run(out, cost);
  else
    print_memory(out, cost, details);
  if (details && cost->step.cuts.stages > 1)
    print_stages(out, &cost->step);
  if (details || cost->scenario.options.depth)
    print_ops(out, cost);
  if (details || !cost->search)
    gir_report_generation_text(out, cost);
}
