/* The JSON report. Its keys are a contract: add to them, but change none. */
#include "report/assumptions.h"
#include "report/cost/generation.h"
#include "report/cost/groups.h"
#include "report/cost/plan.h"
#include "report/cost/prediction.h"
#include "report/cost/replay.h"
#include "report/cost/report.h"
#include "report/cost/serving.h"
#include "support/json_writer.h"

#include "ops/ops.h"

#include <limits.h>

static void write_dims(gir_json_writer *json, const gir_cost *cost) {
  gir_json_begin_object(json, "dims");
  for (size_t i = 0; i < cost->dim_count; i++)
    gir_json_write_integer(json, cost->dims[i].name, cost->dims[i].value);
  gir_json_end_object(json);
  gir_json_begin_array(json, "unbound_dims");
  for (size_t i = 0; i < cost->dim_count; i++)
    if (cost->dims[i].is_assumed)
      gir_json_write_string(json, NULL, cost->dims[i].name);
  gir_json_end_array(json);
}

static void write_tensor(gir_json_writer *json, const char *name, gir_dtype dtype, gir_dims dims) {
  gir_json_write_string(json, "name", name);
  gir_json_write_string(json, "dtype", gir_dtype_name(dtype));
  gir_json_begin_array(json, "shape");
  for (size_t axis = 0; axis < dims.count; axis++)
    gir_json_write_integer(json, NULL, dims.items[axis]);
  gir_json_end_array(json);
}

static void write_outputs(gir_json_writer *json, const gir_cost *cost) {
  gir_json_begin_array(json, "outputs");
  for (size_t i = 0; i < cost->output_count; i++) {
    const gir_cost_output *output = &cost->outputs[i];
    gir_json_begin_object(json, NULL);
    write_tensor(json, output->name, output->dtype, gir_shape_dims(&output->shape));
    gir_json_end_object(json);
  }
  gir_json_end_array(json);
}

static void write_totals(gir_json_writer *json, const gir_cost *cost, const gir_cost_row *row) {
  const gir_totals *totals = &row->totals;
  gir_json_begin_object(json, "total");
  for (gir_figure figure = 0; figure < GIR_FIGURE_COUNT; figure++)
    if (gir_figures[figure].unit != GIR_IN_MICROSECONDS)
      gir_json_write_integer(json, gir_figures[figure].key, gir_figure_count(totals, figure));
  if (gir_target_measures(&cost->target))
    gir_json_write_sources(json, totals);
  gir_json_write_real(json, "time_us", totals->time_us);
  gir_report_prediction_json(json, totals);
  gir_json_write_real(json, "comm_us", gir_figure_value(totals, GIR_FIGURE_COMM_US));
  if (row->verdict == GIR_VERDICT_NONE)
    gir_json_write_null(json, "fits");
  else
    gir_json_write_bool(json, "fits", row->verdict == GIR_VERDICT_FITS);
  gir_json_end_object(json);
}

static void write_phase_times(gir_json_writer *json, const gir_totals *totals) {
  gir_json_begin_object(json, "phase_time_us");
  for (gir_phase phase = 0; phase < GIR_PHASE_COUNT; phase++)
    gir_json_write_real(json, gir_phase_name(phase), totals->time_by_phase[phase]);
  gir_json_end_object(json);
}

static void write_live_tensor(gir_json_writer *json, const gir_alloc *tensor) {
  gir_buffer name = {0};
  gir_shape shape = gir_alloc_shape(tensor);
  gir_buffer_format(&name, "%s%s", tensor->name, tensor->suffix);
  gir_json_begin_object(json, NULL);
  write_tensor(json, gir_buffer_c_string(&name), tensor->dtype, gir_shape_dims(&shape));
  gir_json_write_integer(json, "bytes", tensor->bytes);
  gir_json_write_string(json, "use", gir_memory_use_name(tensor->use));
  gir_json_end_object(json);
  json->out->failed |= name.failed;
  gir_buffer_free(&name);
}

static void write_peak(gir_json_writer *json, const gir_cost *cost) {
  enum { LARGEST_TENSORS = 10 };
  static const gir_peak_contents unknown;
  const gir_peak_contents *peak = cost->serving ? &unknown : &cost->step.peak;
  gir_json_begin_object(json, "peak");
  if (peak->task) {
    gir_json_write_string(json, "op", gir_source_op_name(gir_cost_graph(cost), peak->task));
    gir_json_write_string(json, "phase", gir_phase_name(peak->task->phase));
  } else {
    gir_json_write_null(json, "op");
    gir_json_write_null(json, "phase");
  }
  for (gir_memory_use use = 0; use < GIR_USE_COUNT; use++)
    gir_json_write_integer(json, gir_memory_use_name(use),
                           cost->step.totals.memory.peak.by_use[use]);
  gir_json_begin_array(json, "largest");
  for (size_t i = 0; i < peak->tensors.count && i < LARGEST_TENSORS; i++)
    write_live_tensor(json, peak->tensors.items[i]);
  gir_json_end_array(json);
  gir_json_end_object(json);
}

static void write_limit(gir_json_writer *json, const gir_cost *cost, gir_limit limit) {
  if (!cost->scenario.options.max)
    return;
  gir_json_begin_object(json, "max");
  gir_json_write_string(json, "dim", cost->scenario.options.max);
  gir_json_write_integer(json, "value", limit.fits ? limit.value : 0);
  gir_json_write_bool(json, "capped", limit.is_capped);
  gir_json_end_object(json);
}

static void write_rows(gir_json_writer *json, const gir_cost *cost, const gir_cost_rows *rows) {
  if (rows->count == 0)
    return;
  gir_json_begin_array(json, rows == &cost->sweep ? "sweep" : "devices");
  for (const gir_cost_row *row = rows->items; row < rows->items + rows->count; row++) {
    gir_json_begin_object(json, NULL);
    if (rows == &cost->sweep) {
      gir_json_write_string(json, "dim", cost->scenario.options.sweep.dim);
      gir_json_write_integer(json, "value", row->value);
    } else {
      gir_json_write_string(json, "device", row->device);
      gir_json_write_integer(json, "device_bytes", row->device_bytes);
    }
    write_limit(json, cost, row->limit);
    write_totals(json, cost, row);
    if (cost->serving)
      gir_report_service_json(json, cost, &row->service);
    gir_json_end_object(json);
  }
  gir_json_end_array(json);
}

static void write_modules(gir_json_writer *json, const gir_cost *cost) {
  gir_op_groups groups = {0};
  gir_arena names = {0};
  json->out->failed |= !gir_group_by_module(&groups, cost, (size_t)cost->scenario.options.depth);
  gir_json_begin_array(json, "modules");
  for (size_t i = 0; i < groups.count; i++) {
    const gir_op_group *group = &groups.items[i];
    const char *name = gir_arena_string(&names, group->module);
    json->out->failed |= !name;
    gir_json_begin_object(json, NULL);
    gir_json_write_string(json, "name", name ? name : "");
    gir_json_write_integer(json, "flops", group->flops);
    gir_json_write_integer(json, "params", group->params);
    gir_json_write_integer(json, "saved_bytes", group->saved_bytes);
    gir_json_write_real(json, "time_us", group->time_us);
    gir_json_end_object(json);
  }
  gir_json_end_array(json);
  gir_arena_free(&names);
  GIR_VEC_FREE(&groups);
}

static void write_opaque_ops(gir_json_writer *json, const gir_graph *graph) {
  gir_json_begin_array(json, "opaque_ops_left_out");
  GIR_FOR_EACH_OP (op, graph) {
    if (!gir_op_is(op, &gir_op_opaque))
      continue;
    gir_json_begin_object(json, NULL);
    gir_json_write_string(json, "name", gir_value_name(graph, op->first_result));
    gir_json_write_string(json, "op", gir_op_name(op));
    gir_json_end_object(json);
  }
  gir_json_end_array(json);
}

static void write_measured(gir_json_writer *json, const gir_measured *measured, double time_us) {
  if (measured->unmeasured_ops > 0)
    gir_json_write_integer(json, "unmeasured_ops", measured->unmeasured_ops);
  if (measured->predicted_ops > 0)
    gir_json_write_integer(json, "predicted_ops", measured->predicted_ops);
  if (measured->ops + measured->predicted_ops > 0)
    gir_json_write_string(json, "time_source", gir_source_of(time_us, measured->time_us));
  if (measured->ops == 0)
    return;
  gir_json_begin_object(json, "measured");
  gir_json_write_real(json, "time_us", measured->time_us);
  gir_json_write_real(json, "median_us", measured->median_us);
  gir_json_write_real(json, "spread_us", measured->spread_us);
  gir_json_write_real(json, "roofline_share",
                      measured->median_us > 0 ? measured->roofline_us / measured->median_us : 0);
  gir_json_write_integer(json, "peak_bytes", measured->peak_bytes);
  gir_json_write_integer(json, "held_bytes", measured->held_bytes);
  gir_json_write_bool(json, "from_cache", measured->cached_ops == measured->ops);
  gir_json_end_object(json);
}

/* `measured` may be NULL. */
static void write_pass(gir_json_writer *json, const char *key, const gir_pass_cost *pass,
                       const gir_measured *measured) {
  gir_json_begin_object(json, key);
  gir_json_write_integer(json, "flops", pass->flops);
  gir_json_write_integer(json, "bytes_moved", pass->bytes_moved);
  gir_json_write_real(json, "time_us", pass->time_us);
  gir_report_range_json(json, pass->range);
  gir_json_write_string(json, "bound", gir_bound_name(pass->bound));
  gir_json_begin_object(json, "memory");
  gir_json_write_integer(json, "activation", pass->activation);
  gir_json_write_integer(json, "parameter", pass->parameter);
  gir_json_write_integer(json, "temp", pass->temp);
  gir_json_write_integer(json, "buffer", pass->buffer);
  gir_json_end_object(json);
  if (measured)
    write_measured(json, measured, pass->time_us);
  gir_json_end_object(json);
}

/* Those kept among the op's operands and then results, from `first` up to `end`. */
static void write_kept(gir_json_writer *json, const char *key, const gir_graph *graph,
                       const gir_op_cost *record, uint32_t first, uint32_t end) {
  const gir_op *op = record->op;
  gir_json_begin_array(json, key);
  for (uint32_t i = first; record->keeps && i < end; i++) {
    gir_value value =
        i < op->operand_count ? op->operands[i] : op->first_result + i - op->operand_count;
    if (record->keeps[i])
      gir_json_write_string(json, NULL, gir_value_name(graph, value));
  }
  gir_json_end_array(json);
}

static void take_stated_pass(gir_pass_cost *pass, gir_stated_phase stated) {
  pass->flops = stated.flops;
  pass->activation = stated.activation;
  pass->temp = stated.temp;
  pass->parameter = pass->buffer = 0;
}

/* What an op states of itself is only for this report; no total is made from it. */
static gir_op_cost as_stated(gir_op_cost record, bool *keeps, const gir_cost *cost) {
  const gir_op *op = record.op;
  gir_stated_record stated = op->def->record(gir_cost_graph(cost), op);
  take_stated_pass(&record.fwd, stated.forward);
  if (!cost->scenario.options.train)
    return record;
  take_stated_pass(&record.bwd, stated.backward);
  for (uint32_t i = 0; i < op->operand_count; i++)
    keeps[i] = (stated.kept_operands >> i) & 1;
  for (uint32_t i = 0; i < op->result_count; i++)
    keeps[op->operand_count + i] = (stated.kept_results >> i) & 1;
  record.keeps = keeps;
  return record;
}

static void write_op(gir_json_writer *json, const gir_cost *cost, const gir_op_cost *derived) {
  const gir_op *op = derived->op;
  bool keeps[2 * sizeof(unsigned) * CHAR_BIT] = {false};
  gir_op_cost shown = op->def->record ? as_stated(*derived, keeps, cost) : *derived,
              *record = &shown;
  gir_json_begin_object(json, NULL);
  gir_json_write_string(json, "name", gir_value_name(gir_cost_graph(cost), op->first_result));
  gir_json_write_string(json, "op", gir_op_name(op));
  gir_json_write_string(json, "scope", op->tags->scope);
  write_pass(json, "fwd", &record->fwd, record->measured);
  if (cost->scenario.options.train)
    write_pass(json, "bwd", &record->bwd, record->measured ? &record->measured[1] : NULL);
  gir_pass_cost total = gir_op_cost_total(record);
  gir_measured measured = gir_op_measured_total(record);
  write_pass(json, "total", &total, &measured);
  uint32_t results = op->operand_count, extras = results + gir_main_result_count(op);
  write_kept(json, "fwd_in", gir_cost_graph(cost), record, 0, results);
  write_kept(json, "fwd_buffer", gir_cost_graph(cost), record, extras, results + op->result_count);
  write_kept(json, "fwd_out", gir_cost_graph(cost), record, results, extras);
  gir_json_end_object(json);
}

static void write_ops(gir_json_writer *json, const gir_cost *cost) {
  gir_json_begin_array(json, "ops");
  for (size_t i = 0; !cost->serving && i < cost->step.records.count; i++)
    write_op(json, cost, &cost->step.records.ops[i]);
  gir_json_end_array(json);
}

static void write_advice(gir_json_writer *json, const gir_cost *cost) {
  gir_json_begin_array(json, "advice");
  for (const gir_remedy *r = cost->advice; r < cost->advice + cost->advice_count; r++) {
    gir_json_begin_object(json, NULL);
    gir_json_write_string(json, "flags", r->flags);
    gir_json_write_integer(json, "needed_bytes", r->needed_bytes);
    gir_json_write_real(json, "time_us", r->time_us);
    gir_json_end_object(json);
  }
  gir_json_end_array(json);
}

void gir_json_write_cost_summary(gir_json_writer *json, const gir_cost *cost) {
  gir_json_write_string(json, "device", cost->target.name);
  gir_json_write_integer(json, "device_bytes", cost->target.memory_bytes);
  bool is_predicted = strcmp(gir_time_kind(cost), "predicted") == 0;
  gir_json_write_string(json, "source", is_predicted ? "model" : "measured");
  if (cost->target.known_as)
    gir_json_write_string(json, "known_as", cost->target.known_as);
  write_dims(json, cost);
  write_outputs(json, cost);
  gir_cost_row own = gir_row_of(cost, &cost->step.totals, cost->limit);
  write_totals(json, cost, &own);
  gir_write_assumed(json, &cost->assumed);
  if (cost->serving)
    gir_report_serving_json(json, cost);
  else if (gir_cost_is_distributed(cost))
    gir_report_plan_json(json, cost);
}

void gir_report_json(gir_buffer *out, const gir_cost *cost, bool has_ops) {
  gir_json_writer writer = {.out = out, .line_depth = 2}, *json = &writer;
  const gir_totals *totals = &cost->step.totals;
  gir_json_begin_object(json, NULL);
  gir_json_write_cost_summary(json, cost);
  if (cost->advice_count > 0)
    write_advice(json, cost);
  write_phase_times(json, totals);
  write_peak(json, cost);
  write_opaque_ops(json, gir_cost_graph(cost));
  if (cost->scenario.options.train)
    gir_json_write_integer(json, "trainable_params", cost->model.trainable_params);
  gir_report_generation_json(json, cost);
  write_limit(json, cost, cost->limit);
  write_rows(json, cost, &cost->sweep);
  write_rows(json, cost, &cost->devices);
  if (cost->scenario.options.depth)
    write_modules(json, cost);
  if (has_ops)
    write_ops(json, cost);
  gir_json_end_object(json);
}
