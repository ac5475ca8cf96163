/* A device's memory over a recording. Sample 0 is the start, and sample i + 1 follows event i. */
#include "report/page/trace_page.h"
#include "trace/origin.h"

#include <math.h>
#include <stdio.h>

static_assert((int)GIR_CATEGORY_COUNT <= (int)GIR_MAX_CURVE_PARTS, "a part for each category");

typedef struct charter {
  const gir_trace *trace;
  const gir_device_memory *memory;
  gir_curve curve;
  gir_buffer path;
} charter;

/* The inverse of gir_listed_category. */
static size_t part_of(gir_category category) {
  return ((size_t)category + GIR_CATEGORY_COUNT - 1) % GIR_CATEGORY_COUNT;
}

static double time_of(const gir_trace *trace, uint32_t event) {
  return gir_trace_has_clock(trace) ? gir_event_time_us(trace, event) : 0;
}

static double duration_us(const gir_trace *trace) {
  double end_us = 0;
  for (uint32_t i = 0; i < trace->events.count; i++)
    if (trace->events.items[i].kind != GIR_EVENT_HELD)
      end_us = fmax(end_us, time_of(trace, i));
  return end_us;
}

static void follow_levels(charter *c, bool *is_counted) {
  const gir_trace *trace = c->trace;
  const gir_device_memory *memory = c->memory;
  int64_t level = memory->baseline;
  gir_curve_sample sample = {.bytes = (double)level};
  gir_curve_offer(&c->curve, &sample);
  for (uint32_t i = 0; i < trace->events.count; i++) {
    gir_memory_change change = gir_change_at(trace, i, memory->device, is_counted);
    if (!change.added && !change.removed)
      continue;
    level = change.level ? change.level->allocated : level + change.added - change.removed;
    /* Without a clock, what an op uses last is still there while it runs. */
    int64_t shown = level + (gir_trace_has_clock(trace) ? 0 : change.removed);
    sample.index = (size_t)i + 1;
    sample.time_us = time_of(trace, i);
    sample.bytes = (double)(i == memory->peak_event ? memory->peak : gir_max_i64(shown, 0));
    sample.reserved = change.level ? (double)change.level->reserved : sample.reserved;
    gir_curve_offer(&c->curve, &sample);
  }
  gir_curve_finish(&c->curve);
}

/* The position of the first sample whose event is that one or a later one. */
static size_t first_from_event(const charter *c, uint32_t event) {
  size_t low = 0, high = c->curve.samples.count;
  while (low < high) {
    size_t middle = low + (high - low) / 2;
    if (c->curve.samples.items[middle].index > event)
      high = middle;
    else
      low = middle + 1;
  }
  return low;
}

/* The first position in [low, high) whose event is later than the time, or `high`. */
static size_t first_after_time(const charter *c, size_t low, size_t high, int64_t time) {
  while (low < high) {
    size_t middle = low + (high - low) / 2, index = c->curve.samples.items[middle].index;
    if (index > 0 && c->trace->events.items[index - 1].time > time)
      high = middle;
    else
      low = middle + 1;
  }
  return low;
}

/* Until they are summed, the parts hold differences from the sample before. */
static void add_span(charter *c, size_t first, size_t end, gir_category category, int64_t bytes) {
  if (first >= end)
    return;
  c->curve.samples.items[first].parts[part_of(category)] += (double)bytes;
  if (end < c->curve.samples.count)
    c->curve.samples.items[end].parts[part_of(category)] -= (double)bytes;
}

/* A block's category may change with each version. */
static void add_block(charter *c, uint32_t allocation) {
  const gir_dataflow *flow = c->trace->dataflow;
  const gir_allocation *block = &c->trace->allocations.items[allocation];
  size_t first = block->is_preexisting ? 0 : first_from_event(c, block->alloc_event);
  size_t end = first_from_event(c, block->free_event);
  uint32_t version = flow->blocks.items[allocation].latest;
  for (; version != allocation && first < end; version = flow->versions.items[version].previous) {
    size_t since = first_after_time(c, first, end, flow->versions.items[version].time);
    add_span(c, since, end, gir_version_category(c->trace, version), block->bytes);
    end = since;
  }
  add_span(c, first, end, gir_version_category(c->trace, allocation), block->bytes);
}

static void split_by_category(charter *c) {
  for (uint32_t i = 0; i < c->trace->allocations.count; i++)
    if (c->trace->allocations.items[i].device == c->memory->device)
      add_block(c, i);
  gir_curve_sample *samples = c->curve.samples.items;
  size_t unknown = part_of(GIR_CATEGORY_UNKNOWN);
  for (size_t i = 0; i < c->curve.samples.count; i++) {
    double known = 0;
    for (size_t part = 0; part < unknown; part++)
      known += samples[i].parts[part] += i ? samples[i - 1].parts[part] : 0;
    samples[i].parts[unknown] = fmax(samples[i].bytes - known, 0);
  }
  /* The peak also counts the blocks that are freed in its instant. */
  for (gir_category category = 0; category < GIR_CATEGORY_COUNT; category++)
    samples[gir_curve_peak(&c->curve)].parts[part_of(category)] =
        (double)c->memory->categories[category];
}

static void describe_event(gir_json_writer *json, void *state, size_t index) {
  charter *c = state;
  gir_origin origin = gir_origin_of_event(&c->path, c->trace, (uint32_t)(index - 1));
  gir_page_format(json, NULL, "%s%s%s", index ? origin.op : "the start of the recording",
                  *origin.op && *origin.module ? " in " : "", origin.module);
}

static void write_curve(gir_json_writer *json, charter *c) {
  const char *categories[GIR_CATEGORY_COUNT] = {"allocated"};
  if (c->trace->dataflow) {
    split_by_category(c);
    for (size_t i = 0; i < GIR_CATEGORY_COUNT; i++)
      categories[i] = gir_category_name(gir_listed_category(i));
  } else {
    for (size_t i = 0; i < c->curve.samples.count; i++)
      c->curve.samples.items[i].parts[0] = c->curve.samples.items[i].bytes;
  }
  gir_page_curve(json, &c->curve, categories, c->trace->dataflow ? GIR_CATEGORY_COUNT : 1,
                 describe_event, c);
}

static void write_steps(gir_json_writer *json, const gir_trace *trace) {
  size_t count = trace->timeline->steps.count;
  gir_json_begin_array(json, "bands");
  for (size_t i = 0; i < count && count <= GIR_PAGE_BANDS; i++) {
    gir_step step = trace->timeline->steps.items[i];
    char name[32];
    snprintf(name, sizeof name, "step %zu", i + 1);
    gir_page_band(json, name,
                  &(gir_curve_sample){(size_t)step.first + 1, time_of(trace, step.first)},
                  &(gir_curve_sample){(size_t)step.end + 1, time_of(trace, step.end - 1)});
  }
  gir_json_end_array(json);
}

static void write_block(gir_json_writer *json, charter *c, gir_live_block block) {
  const gir_trace *trace = c->trace;
  const gir_allocation *allocation = &trace->allocations.items[block.allocation];
  const gir_use *use = gir_describing_use(trace, block.allocation);
  gir_json_begin_array(json, NULL);
  gir_json_write_index(json, NULL, allocation->tensor);
  gir_json_write_integer(json, NULL, block.bytes);
  gir_json_write_string(json, NULL, trace->dataflow ? gir_category_name(block.category) : "");
  c->path.size = 0;
  gir_print_trace_shape(&c->path, trace, use);
  gir_page_text(json, NULL, gir_buffer_c_string(&c->path));
  gir_page_text(json, NULL, gir_trace_name(trace, use ? use->name : 0));
  gir_origin origin = gir_origin_of_allocation(&c->path, trace, block.allocation);
  gir_page_text(json, NULL, allocation->is_preexisting && !*origin.op ? "(earlier)" : origin.op);
  gir_page_text(json, NULL, origin.module);
  gir_json_end_array(json);
}

static void write_blocks(gir_json_writer *json, charter *c) {
  static const gir_page_field columns[] = {{"id", "Id", "id"},
                                           {"bytes", "Size", "bytes"},
                                           {"category", "Category", "category"},
                                           {"type", "Type", "name"},
                                           {"name", "Name", "name"},
                                           {"op", "Made by", "path"},
                                           {"scope", "Module", "path"},
                                           {0}};
  size_t count = c->memory->at_peak.count;
  const char *title =
      gir_trace_has_tensors(c->trace) ? "Tensors at the peak" : "Blocks at the peak";
  int64_t unlisted = c->memory->peak;
  for (size_t i = 0; i < count; i++)
    unlisted -= c->memory->at_peak.items[i].bytes;
  char note[128];
  snprintf(note, sizeof note, "The file does not itemise the other %s of the peak.",
           gir_show_bytes(unlisted).text);
  gir_page_begin_table(json, "tensors",
                       &(gir_page_table){"tensors", title, columns, "bytes", count, "largest",
                                         unlisted > 0 ? note : NULL});
  for (size_t i = 0; i < count && i < GIR_PAGE_OPS; i++)
    write_block(json, c, c->memory->at_peak.items[i]);
  gir_page_end_table(json);
}

void gir_page_trace_memory(gir_json_writer *json, const gir_trace *trace,
                           const gir_device_memory *memory) {
  double end_us = duration_us(trace);
  size_t changes = gir_trace_has_clock(trace) ? (size_t)(memory->allocations + memory->frees)
                                              : trace->events.count;
  charter c = {trace, memory, gir_curve_for(changes, end_us)};
  bool *is_counted = calloc(trace->allocations.count + 1, sizeof *is_counted);
  if (is_counted)
    follow_levels(&c, is_counted);
  if (is_counted && !c.curve.failed) {
    gir_json_begin_object(json, NULL);
    gir_page_text(json, "device", memory->name);
    gir_page_format(json, "title", "Memory on %s", memory->name);
    gir_json_write_string(json, "unit", "event");
    gir_json_write_integer(json, "capacity", trace->devices.items[memory->device].capacity);
    gir_json_write_string(json, "note", gir_trace_has_clock(trace) ? "" : "This is an estimate.");
    gir_json_write_real(json, "end_us", end_us);
    write_steps(json, trace);
    write_curve(json, &c);
    write_blocks(json, &c);
    gir_json_end_object(json);
  }
  json->out->failed |= !is_counted || c.curve.failed || c.path.failed;
  free(is_counted);
  GIR_VEC_FREE(&c.curve.samples);
  gir_buffer_free(&c.path);
}
