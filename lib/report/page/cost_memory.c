/* A step's memory over time, and the tensors at its peak. */
#include "report/page/cost_page.h"

#include <assert.h>
#include <math.h>

static_assert((int)GIR_USE_COUNT <= (int)GIR_MAX_CURVE_PARTS, "a sample has a part for each use");

/* Follows the main stream of one stage, and writes the bands of its phases as it goes. */
typedef struct chart {
  gir_json_writer *json;
  const gir_cost *cost;
  size_t stage;
  gir_curve curve;
  GIR_VEC(const gir_task *) tasks; /* By the index of a sample. */
  gir_curve_sample band_start, end;
  size_t bands;
} chart;

static void describe_task(gir_json_writer *json, void *state, size_t index) {
  const chart *c = state;
  const gir_task *task = index < c->tasks.count ? c->tasks.items[index] : NULL;
  if (task)
    gir_page_format(json, NULL, "%s%s%s%s%s", task->kind, task->op ? " %" : "",
                    task->op ? gir_task_name(c->cost, task) : "", *task->scope ? " in " : "",
                    task->scope);
  else
    gir_page_text(json, NULL, "");
}

static void offer(chart *c, const gir_usage *memory, double time_us) {
  gir_curve_sample sample = {c->end.index, time_us, (double)memory->bytes};
  for (gir_memory_use use = 0; use < GIR_USE_COUNT; use++)
    sample.parts[use] = (double)memory->by_use[use];
  gir_curve_offer(&c->curve, &sample);
}

/* Recomputation alternates with the backward pass, and is drawn as a part of it. */
static gir_phase band_of(const gir_task *task) {
  return task->phase == GIR_PHASE_RECOMPUTE ? GIR_PHASE_BACKWARD : task->phase;
}

static void end_band(chart *c) {
  if (c->bands++ < GIR_PAGE_BANDS)
    gir_page_band(c->json, gir_phase_name(band_of(c->tasks.items[c->tasks.count - 1])),
                  &c->band_start, &c->end);
  c->band_start = c->end;
}

static bool follow(void *state, const gir_run_of_task *run) {
  chart *c = state;
  if (run->stage != c->stage || run->stream != GIR_MAIN_STREAM)
    return true;
  if (c->tasks.count > 0 && band_of(run->task) != band_of(c->tasks.items[c->tasks.count - 1]))
    end_band(c);
  /* Weights and inputs are there while the device waits for its first launch. */
  offer(c, run->memory, c->curve.offered ? run->start_us : 0);
  c->end = (gir_curve_sample){c->end.index + 1, run->start_us + run->task->time_us};
  c->curve.failed |= !GIR_VEC_PUSH(&c->tasks, run->task);
  return !c->curve.failed;
}

static void write_tensor(gir_json_writer *json, const gir_alloc *tensor) {
  gir_buffer type = {0};
  gir_print_alloc_type(&type, tensor);
  gir_json_begin_array(json, NULL);
  gir_page_format(json, NULL, "%s%s", tensor->name, tensor->suffix);
  gir_json_write_integer(json, NULL, tensor->bytes);
  gir_json_write_string(json, NULL, gir_memory_use_name(tensor->use));
  gir_page_text(json, NULL, gir_buffer_c_string(&type));
  gir_page_text(json, NULL, tensor->producer ? gir_op_name(tensor->producer) : "");
  gir_page_text(json, NULL, tensor->producer ? tensor->producer->tags->scope : "");
  gir_json_end_array(json);
  json->out->failed |= type.failed;
  gir_buffer_free(&type);
}

static void write_tensors(gir_json_writer *json, const gir_cost *cost, size_t stage) {
  static const gir_page_field columns[] = {{"name", "Tensor", "path"},
                                           {"bytes", "Size", "bytes"},
                                           {"category", "Category", "category"},
                                           {"type", "Type", "name"},
                                           {"op", "Made by", "text"},
                                           {"scope", "Module", "path"},
                                           {0}};
  gir_peak_contents peak;
  json->out->failed |= gir_find_peak_contents(&peak, &cost->step.schedule, stage, NULL) != GIR_OK;
  const char *note = cost->step.schedule.stage_count > 1
                         ? "A tensor that several micro-batches hold is listed once."
                         : NULL;
  gir_page_begin_table(json, "tensors",
                       &(gir_page_table){"tensors", "Tensors at the peak", columns, "bytes",
                                         peak.tensors.count, "largest", note});
  for (size_t i = 0; i < peak.tensors.count && i < GIR_PAGE_OPS; i++)
    write_tensor(json, peak.tensors.items[i]);
  gir_page_end_table(json);
  GIR_VEC_FREE(&peak.tensors);
}

static void write_heading(gir_json_writer *json, const gir_cost *cost, size_t stage) {
  if (cost->step.schedule.stage_count > 1) {
    gir_page_format(json, "device", "stage %zu", stage);
    gir_page_format(json, "title", "Memory on %s, stage %zu", cost->target.name, stage);
  } else {
    gir_page_text(json, "device", cost->target.name);
    gir_page_format(json, "title", "Memory on %s", cost->target.name);
  }
  gir_json_write_string(json, "unit", "op");
  gir_json_write_integer(json, "capacity", cost->target.memory_bytes);
  gir_json_write_string(json, "note", gir_replay_caveat(cost) ? gir_replay_caveat(cost) : "");
}

void gir_page_cost_memory(gir_json_writer *json, const gir_cost *cost, size_t stage) {
  const gir_routine *program = cost->step.schedule.programs[stage];
  const char *categories[GIR_USE_COUNT];
  for (gir_memory_use use = 0; use < GIR_USE_COUNT; use++)
    categories[use] = gir_memory_use_name(use);
  size_t expected = (size_t)fmin((double)program->work.tasks, GIR_MOST_REPLAYED_KERNELS);
  expected =
      expected > gir_cost_graph(cost)->ops.count ? expected : gir_cost_graph(cost)->ops.count;
  chart c = {json, cost, stage, gir_curve_for(expected, cost->step.totals.time_us)};

  gir_json_begin_object(json, NULL);
  write_heading(json, cost, stage);
  gir_json_begin_array(json, "bands");
  gir_replay_step(json->out, cost, follow, &c);
  if (c.bands > 0)
    end_band(&c);
  gir_json_end_array(json);
  if (c.tasks.count == 0)
    offer(&c, &program->peak, 0);
  gir_curve_finish(&c.curve);
  gir_json_write_real(json, "end_us", c.end.time_us);
  gir_page_curve(json, &c.curve, categories, GIR_USE_COUNT, describe_task, &c);
  write_tensors(json, cost, stage);
  gir_json_end_object(json);
  GIR_VEC_FREE(&c.curve.samples);
  GIR_VEC_FREE(&c.tasks);
}
