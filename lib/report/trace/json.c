#include "report/trace/report.h"
#include "trace/execution.h"
#include "trace/origin.h"

typedef struct writer {
  gir_json_writer json;
  const gir_trace *trace;
  gir_buffer path;
} writer;

static void write_origin(gir_json_writer *json, gir_origin origin) {
  gir_json_write_name(json, "op", origin.op);
  gir_json_write_name(json, "module", origin.module);
}

static void write_largest(writer *w, const gir_device_memory *memory, size_t top) {
  gir_json_writer *json = &w->json;
  gir_json_begin_array(json, "largest");
  for (size_t i = 0; i < memory->at_peak.count && i < top; i++) {
    gir_live_block block = memory->at_peak.items[i];
    const gir_use *use = gir_describing_use(w->trace, block.allocation);
    gir_json_begin_object(json, NULL);
    gir_json_write_integer(json, "allocation_id", block.allocation + 1);
    gir_json_write_index(json, "id", w->trace->allocations.items[block.allocation].tensor);
    gir_json_write_integer(json, "bytes", block.bytes);
    gir_json_write_string(json, "category", gir_category_name(block.category));
    gir_json_write_trace_shape(json, w->trace, use);
    gir_json_write_name(json, "name", gir_trace_name(w->trace, use ? use->name : 0));
    write_origin(json, gir_origin_of_allocation(&w->path, w->trace, block.allocation));
    gir_json_end_object(json);
  }
  gir_json_end_array(json);
}

static void write_steps(gir_json_writer *json, const gir_device_memory *memory) {
  gir_json_begin_array(json, "steps");
  for (size_t i = 0; i < memory->steps.count; i++) {
    gir_step_memory step = memory->steps.items[i];
    gir_json_begin_object(json, NULL);
    gir_json_write_integer(json, "step", i + 1);
    gir_json_write_integer(json, "peak_bytes", step.peak);
    gir_json_write_integer(json, "end_bytes", step.end);
    gir_json_write_integer(json, "growth_bytes", step.end - step.start);
    gir_json_end_object(json);
  }
  gir_json_end_array(json);
}

static void write_if_known(gir_json_writer *json, const char *key, int64_t value, bool is_known) {
  if (is_known)
    gir_json_write_integer(json, key, value);
  else
    gir_json_write_null(json, key);
}

static void write_shortage(gir_json_writer *json, const gir_shortage *s) {
  gir_json_begin_object(json, "out_of_memory");
  gir_json_write_bool(json, "fragmentation", gir_shortage_is_fragmentation(s));
  gir_json_write_bool(json, "certain", gir_shortage_is_certain(s));
  gir_json_write_bool(json, "expandable_segments", s->was_expanding);
  gir_json_write_integer(json, "allocated_bytes", s->in_use);
  gir_json_write_integer(json, "reserved_bytes", s->reserved);
  gir_json_write_integer(json, "device_free_bytes", s->device_free);
  gir_json_write_integer(json, "needed_bytes", s->needed);
  gir_json_write_integer(json, "least_limit_bytes", s->least_limit);
  gir_json_write_integer(json, "most_limit_bytes", s->most_limit);
  gir_json_end_object(json);
}

static void write_device(writer *w, const gir_device_memory *memory, size_t top) {
  gir_json_writer *json = &w->json;
  const gir_trace *trace = w->trace;
  const gir_trace_device *device = &trace->devices.items[memory->device];
  gir_json_begin_object(json, NULL);
  gir_json_write_device_memory(json, memory);
  write_if_known(json, "frees_without_alloc", memory->frees_without_alloc,
                 !trace->timeline->lacks_addresses);
  write_if_known(json, "reserved_unused_bytes",
                 gir_max_i64(memory->reserved_at_peak - memory->peak, 0), memory->reserved_at_peak);
  write_if_known(json, "capacity_bytes", device->capacity, device->capacity);
  write_if_known(json, "failed_request_bytes", device->failed_request, device->failed_request);
  if (device->has_segments) {
    gir_json_write_integer(json, "segments", device->segments);
    gir_json_write_integer(json, "reserved_bytes_at_end", device->reserved_at_end);
    gir_json_write_integer(json, "allocated_bytes_at_end", device->allocated_at_end);
  }
  if (device->shortage.is_known)
    write_shortage(json, &device->shortage);
  gir_json_begin_object(json, "peak");
  if (gir_trace_has_clock(trace))
    gir_json_write_real(json, "time_us", gir_event_time_us(trace, memory->peak_event));
  else
    gir_json_write_null(json, "time_us");
  write_if_known(json, "step", (int64_t)memory->peak_step, memory->peak_step);
  write_origin(json, gir_origin_of_event(&w->path, trace, memory->peak_event));
  gir_json_end_object(json);
  write_largest(w, memory, top);
  write_steps(json, memory);
  gir_json_end_object(json);
}

static void write_work(gir_json_writer *json, const gir_trace *trace) {
  gir_name_tally total = gir_trace_totals(trace);
  gir_json_write_integer(json, "ops", total.ops);
  gir_json_begin_object(json, "ops_by_name");
  for (uint32_t name = 0; name < trace->tallies.count; name++)
    if (trace->tallies.items[name].ops > 0)
      gir_json_write_integer(json, gir_trace_name(trace, name), trace->tallies.items[name].ops);
  gir_json_end_object(json);
  gir_json_write_integer(json, "kernel_count", total.kernels);
  gir_json_write_integer(json, "kernel_ns", total.kernel_ns);
  size_t count;
  uint32_t *names = gir_rank_kernels(&count, trace);
  json->out->failed |= !names;
  gir_json_begin_object(json, "kernels");
  for (size_t i = 0; names && i < count; i++) {
    gir_json_begin_object(json, gir_trace_name(trace, names[i]));
    gir_json_write_integer(json, "count", trace->tallies.items[names[i]].kernels);
    gir_json_write_integer(json, "ns", trace->tallies.items[names[i]].kernel_ns);
    gir_json_end_object(json);
  }
  gir_json_end_object(json);
  free(names);
}

static void write_execution(gir_json_writer *json, const gir_trace *trace) {
  const gir_execution *execution = trace->execution;
  gir_json_begin_object(json, "execution_trace");
  gir_json_write_name(json, "schema", gir_trace_name(trace, execution->schema));
  gir_json_write_integer(json, "nodes", execution->nodes.count);
  gir_json_write_integer(json, "ops", execution->ops);
  gir_json_write_integer(json, "input_tensors", execution->input_tensors);
  gir_json_write_integer(json, "output_tensors", execution->output_tensors);
  gir_json_write_integer(json, "tensor_ids", execution->tensor_ids);
  gir_json_write_integer(json, "storage_ids", execution->storage_ids);
  gir_json_end_object(json);
}

void gir_report_trace_json(gir_buffer *out, const gir_trace *trace, size_t top) {
  writer w = {{out, .line_depth = 4}, trace};
  gir_json_writer *json = &w.json;
  gir_json_begin_object(json, NULL);
  gir_json_write_string(json, "format", gir_trace_format_name(trace->format));
  write_if_known(json, "rank", trace->rank, trace->rank >= 0);
  gir_json_write_bool(json, "estimated", !gir_trace_has_clock(trace));
  gir_json_write_integer(json, "tensors", trace->tensor_count);
  gir_json_begin_array(json, "devices");
  for (size_t i = 0; i < trace->timeline->devices.count; i++)
    write_device(&w, &trace->timeline->devices.items[i], top);
  gir_json_end_array(json);
  json->line_depth = 2;
  write_work(json, trace);
  if (trace->execution)
    write_execution(json, trace);
  gir_trace_notes notes = gir_trace_notes_of(trace);
  gir_json_begin_array(json, "notes");
  for (const char **note = notes.items; *note; note++)
    gir_json_write_string(json, NULL, *note);
  gir_json_end_array(json);
  gir_json_end_object(json);
  out->failed |= w.path.failed;
  gir_buffer_free(&w.path);
}

static void write_ids(gir_buffer *out, const gir_trace *trace, uint32_t allocation) {
  gir_json_writer json = {out};
  bool is_known = allocation != GIR_NONE;
  gir_json_begin_object(&json, NULL);
  gir_json_write_index(&json, "allocation_id", is_known ? allocation + 1 : GIR_NONE);
  gir_json_write_index(&json, "id",
                       is_known ? trace->allocations.items[allocation].tensor : GIR_NONE);
  gir_json_end_object(&json);
}

void gir_report_trace_ids(gir_buffer *out, const gir_trace *trace) {
  for (size_t i = 0; i < trace->events.count; i++) {
    const gir_event *event = &trace->events.items[i];
    if (event->kind == GIR_EVENT_ALLOC || event->kind == GIR_EVENT_FREE)
      write_ids(out, trace, event->allocation);
    GIR_FOR_EACH_USE(use, trace, event)
    write_ids(out, trace, use->allocation);
  }
}
