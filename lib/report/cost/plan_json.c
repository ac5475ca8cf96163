#include "report/cost/plan.h"

#include <stdio.h>

static void write_choice(gir_json_writer *json, const char *key, gir_text choice) {
  char text[16];
  snprintf(text, sizeof text, "%.*s", GIR_TEXT_ARGS(choice));
  gir_json_write_string(json, key, text);
}

static void write_strategy(gir_json_writer *json, const gir_plan *plan) {
  const gir_strategy *strategy = &plan->strategy;
  gir_json_write_integer(json, "devices", gir_device_count(&strategy->mesh));
  for (gir_parallel_axis axis = 0; axis < GIR_PARALLEL_AXES; axis++)
    gir_json_write_integer(json, gir_parallel_axes[axis].name, strategy->mesh.of[axis]);
  gir_json_write_integer(json, "zero", strategy->zero);
  gir_json_write_integer(json, "batch", plan->batch);
  gir_json_write_integer(json, "micro_batch", strategy->micro_batch);
  gir_json_write_integer(json, "micro_batches", gir_micro_batch_count(strategy, plan->batch));
  gir_json_write_integer(json, "interleave", strategy->interleave);
  gir_json_write_bool(json, "sequence_parallel", strategy->sequence_parallel);
  write_choice(json, "recompute", gir_choice_name("recompute", strategy->recompute));
  if (strategy->mesh.of[GIR_CP] > 1)
    write_choice(json, "context_parallel",
                 gir_choice_name("context-parallel", strategy->context_method));
}

static void write_if_known(gir_json_writer *json, const char *key, double value) {
  if (value > 0)
    gir_json_write_real(json, key, value);
  else
    gir_json_write_null(json, key);
}

static void write_plan(gir_json_writer *json, const gir_cost *cost, const gir_plan *plan) {
  static const char *const parts[GIR_PART_COUNT] = {
      "compute_us",    "tp_exposed_us", "cp_exposed_us", "ep_exposed_us",
      "pp_exposed_us", "dp_exposed_us", "bubble_us",     "update_us"};
  write_strategy(json, plan);
  gir_buffer flags = {0};
  gir_append_plan_flags(&flags, cost, plan);
  gir_json_write_string(json, "flags", gir_buffer_c_string(&flags));
  json->out->failed |= flags.failed;
  gir_buffer_free(&flags);
  gir_json_write_real(json, "time_us", plan->time_us);
  for (gir_step_part part = 0; part < GIR_PART_COUNT; part++) {
    bool is_outside_graph = part == GIR_PART_PIPELINE_SENDS || part == GIR_PART_DATA_PARALLEL;
    if (is_outside_graph && !cost->target.model)
      gir_json_write_null(json, parts[part]);
    else
      gir_json_write_real(json, parts[part], plan->parts_us[part]);
  }
  gir_json_write_real(json, "exposed_comm_us", gir_exposed_us(plan->parts_us));
  gir_json_write_integer(json, "peak_bytes", plan->memory.peak.bytes);
  gir_json_write_integer(json, "overhead_bytes", plan->memory.overhead_bytes);
  write_if_known(json, "samples_per_s", gir_samples_per_second(plan));
  write_if_known(json, "tokens_per_s",
                 gir_samples_per_second(plan) * (double)cost->model.tokens_per_sample);
  write_if_known(json, "utilisation", gir_plan_utilisation(cost, plan));
  gir_training_run run = gir_training_run_of(cost, plan);
  write_if_known(json, "days", run.days);
  write_if_known(json, "gpu_hours", run.gpu_hours);
  write_if_known(json, "cost_usd", run.dollars);
}

static void write_launch(gir_json_writer *json, const gir_cost *cost) {
  gir_buffer flags = {0};
  if (gir_append_launch_flags(&flags, cost))
    gir_json_write_string(json, "launch_flags", gir_buffer_c_string(&flags));
  else
    gir_json_write_null(json, "launch_flags");
  json->out->failed |= flags.failed;
  gir_buffer_free(&flags);
}

static void write_stages(gir_json_writer *json, const gir_step_cost *step) {
  gir_json_write_integer(json, "slowest_stage", step->plan.slowest_stage);
  gir_json_write_integer(json, "fullest_stage", step->plan.fullest_stage);
  gir_json_begin_array(json, "stages");
  for (size_t i = 0; i < step->cuts.stages; i++) {
    const gir_stage_cost *stage = &step->stages[i];
    gir_json_begin_object(json, NULL);
    gir_json_write_integer(json, "layers", stage->layer_count);
    gir_json_write_real(json, "micro_batch_us", stage->micro_batch_us);
    gir_json_write_integer(json, "saved_bytes", stage->saved_bytes);
    gir_json_write_integer(json, "peak_bytes", stage->peak.bytes);
    for (gir_memory_use use = 0; use < GIR_USE_COUNT; use++)
      gir_json_write_integer(json, gir_memory_use_name(use), stage->peak.by_use[use]);
    gir_json_end_object(json);
  }
  gir_json_end_array(json);
}

static void write_ranking(gir_json_writer *json, const char *key, const gir_cost *cost,
                          const gir_ranking *ranking) {
  gir_json_begin_array(json, key);
  for (size_t i = 0; i < ranking->count; i++) {
    gir_json_begin_object(json, NULL);
    write_plan(json, cost, &ranking->plans[i]);
    gir_json_end_object(json);
  }
  gir_json_end_array(json);
}

static void write_search(gir_json_writer *json, const gir_cost *cost) {
  const gir_plan_search *search = cost->search;
  gir_json_begin_object(json, "search");
  gir_json_write_integer(json, "devices", search->ranking.devices);
  gir_json_write_integer(json, "plans_costed", search->ranking.costed);
  write_ranking(json, "plans", cost, &search->ranking);
  if (search->has_simpler)
    gir_json_write_integer(json, "simpler_zero", search->simpler.strategy.zero);
  else
    gir_json_write_null(json, "simpler_zero");
  if (search->fewest.count > 0)
    gir_json_write_integer(json, "fewest_devices", search->fewest.devices);
  else
    gir_json_write_null(json, "fewest_devices");
  write_ranking(json, "plans_on_fewest", cost, &search->fewest);
  gir_json_end_object(json);
}

void gir_report_plan_json(gir_json_writer *json, const gir_cost *cost) {
  json->line_depth++; /* A line for each stage and each plan. */
  gir_json_begin_object(json, "plan");
  write_plan(json, cost, &cost->step.plan);
  gir_json_write_string(json, "framework", cost->scenario.framework->name);
  gir_json_write_integer(json, "model_params", cost->model.params);
  gir_json_write_integer(json, "trained_params", cost->model.trainable_params);
  write_launch(json, cost);
  gir_json_begin_array(json, "across_network");
  for (gir_parallel_axis axis = 0; axis < GIR_PARALLEL_AXES; axis++)
    if (gir_axis_crosses_network(cost, &cost->step.plan.strategy.mesh, axis))
      gir_json_write_string(json, NULL, gir_parallel_axes[axis].name);
  gir_json_end_array(json);
  gir_json_begin_array(json, "assumed");
  if (cost->model.assumes_batch)
    gir_json_write_string(json, NULL, "batch");
  if (cost->model.assumed_length)
    gir_json_write_string(json, NULL, "length");
  if (cost->scenario.options.train && !cost->scenario.options.given.optimizer)
    gir_json_write_string(json, NULL, "optimizer");
  gir_json_end_array(json);
  write_stages(json, &cost->step);
  gir_json_end_object(json);
  if (cost->search)
    write_search(json, cost);
  json->line_depth--;
}
