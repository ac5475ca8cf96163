#include "report/screen.h"
#include "report/trace/report.h"
#include "trace/origin.h"

enum { ROWS_ON_SCREEN = 4 };

typedef struct printer {
  gir_buffer *out;
  const gir_trace *trace;
  size_t top;
  bool fits_screen;
  gir_buffer path, text;
} printer;

static void print_user_text(gir_buffer *out, const char *before, const char *text) {
  gir_buffer_string(out, *text ? before : "");
  gir_buffer_printable(out, gir_text_of(text));
}

static void print_heading(printer *p) {
  static const char *const formats[] = {[GIR_TRACE_EVENTS] = "gir-events",
                                        [GIR_TRACE_CHROME] = "Chrome trace",
                                        [GIR_TRACE_EXECUTION] = "execution trace",
                                        [GIR_TRACE_JOINED] = "Chrome and execution traces",
                                        [GIR_TRACE_SNAPSHOT] = "CUDA memory snapshot"};
  const gir_trace *trace = p->trace;
  print_user_text(p->out, "", trace->file);
  gir_buffer_format(p->out, ": %s", formats[trace->format]);
  if (trace->rank >= 0)
    gir_buffer_format(p->out, ", rank %" PRId64, trace->rank);
  if (trace->format != GIR_TRACE_SNAPSHOT)
    gir_buffer_format(p->out, "; ops: %" PRId64, gir_trace_totals(trace).ops);
  if (gir_trace_has_tensors(trace))
    gir_buffer_format(p->out, ", tensors: %zu", trace->tensor_count);
  gir_buffer_char(p->out, '\n');
}

static void print_peak(printer *p, const gir_device_memory *memory) {
  const gir_trace *trace = p->trace;
  gir_buffer *out = p->out;
  int64_t capacity = trace->devices.items[memory->device].capacity;
  print_user_text(out, "", memory->name);
  gir_buffer_format(out, ": %speak %s", gir_trace_has_clock(trace) ? "" : "estimated ",
                    gir_show_bytes(memory->peak).text);
  if (capacity)
    gir_buffer_format(out, " of %s", gir_show_bytes(capacity).text);
  if (memory->peak_event == GIR_NONE)
    gir_buffer_string(out, ", before the first event");
  else if (gir_event_time_us(trace, memory->peak_event) > 0 && gir_trace_has_clock(trace))
    gir_buffer_format(out, ", at %s",
                      gir_show_time(gir_event_time_us(trace, memory->peak_event)).text);
  if (memory->peak_step)
    gir_buffer_format(out, ", in step %zu", memory->peak_step);
  gir_origin origin = gir_origin_of_event(&p->path, trace, memory->peak_event);
  print_user_text(out, ", in ", origin.op);
  print_user_text(out, *origin.op ? " of " : ", in ", origin.module);
  gir_buffer_format(out, "\n  %s from before the recording", gir_show_bytes(memory->baseline).text);
  if (gir_trace_has_clock(trace))
    gir_buffer_format(out, "; allocations: %" PRId64 ", frees: %" PRId64 ", net %s",
                      memory->allocations, memory->frees, gir_show_byte_change(memory->net).text);
  gir_buffer_char(out, '\n');
}

static void print_shortage(gir_buffer *out, const gir_shortage *s) {
  bool is_cause = gir_shortage_is_fragmentation(s);
  gir_buffer_format(out, "  fragmentation was %s%sthe cause: %s in use, of %s reserved\n",
                    gir_shortage_is_certain(s) ? "" : "probably ", is_cause ? "" : "not ",
                    gir_show_bytes(s->in_use).text, gir_show_bytes(s->reserved).text);
  gir_buffer_format(out, "  with expandable segments%s, the request needs %s in all, and ",
                    s->was_expanding ? ", which were on" : "", gir_show_bytes(s->needed).text);
  if (s->least_limit == s->most_limit)
    gir_buffer_format(out, "there was %s\n", gir_show_bytes(s->most_limit).text);
  else
    gir_buffer_format(out,
                      "the process had a limit\n  the GPU had %s free, so that limit, which the "
                      "snapshot lacks, was from %s to %s\n",
                      gir_show_bytes(s->device_free).text, gir_show_bytes(s->least_limit).text,
                      gir_show_bytes(s->most_limit).text);
  if (is_cause)
    gir_buffer_string(out, "  set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True; later "
                           "requests may still need more\n");
}

static void print_allocator(printer *p, const gir_device_memory *memory) {
  const gir_trace_device *device = &p->trace->devices.items[memory->device];
  if (memory->reserved_at_peak)
    gir_buffer_format(p->out,
                      "  %s reserved at the peak, of which %s unused; at most %s reserved\n",
                      gir_show_bytes(memory->reserved_at_peak).text,
                      gir_show_bytes(gir_max_i64(memory->reserved_at_peak - memory->peak, 0)).text,
                      gir_show_bytes(memory->peak_reserved).text);
  if (device->has_segments)
    gir_buffer_format(p->out, "  %s allocated at the end, of %s; segments: %" PRId64 "\n",
                      gir_show_bytes(device->allocated_at_end).text,
                      gir_show_bytes(device->reserved_at_end).text, device->segments);
  if (device->failed_request)
    gir_buffer_format(p->out, "  ran out of memory on a request for %s\n",
                      gir_show_bytes(device->failed_request).text);
  if (device->shortage.is_known)
    print_shortage(p->out, &device->shortage);
}

static void print_categories(printer *p, const gir_device_memory *memory) {
  gir_buffer_string(p->out, "\nThe peak by category\n");
  gir_text_table table = {.alignment = "lrr"};
  for (size_t i = 0; i < GIR_CATEGORY_COUNT; i++) {
    int64_t bytes = memory->categories[gir_listed_category(i)];
    if (bytes > 0)
      GIR_TABLE_ROW(&table, gir_category_name(gir_listed_category(i)), gir_show_bytes(bytes).text,
                    gir_show_share((double)bytes, (double)memory->peak).text);
  }
  gir_text_table_finish(p->out, &table);
}

static void add_block_row(gir_text_table *table, printer *p, gir_live_block block) {
  const gir_trace *trace = p->trace;
  const gir_use *use = gir_describing_use(trace, block.allocation);
  uint32_t tensor = trace->allocations.items[block.allocation].tensor;
  gir_origin origin = gir_origin_of_allocation(&p->path, trace, block.allocation);
  bool is_old = trace->allocations.items[block.allocation].is_preexisting;
  p->text.size = 0;
  gir_print_trace_shape(&p->text, trace, use);
  if (use && use->name)
    gir_buffer_format(&p->text, " %s", gir_trace_name(trace, use->name));
  GIR_TABLE_ROW(table, tensor == GIR_NONE ? "" : gir_show_integer(tensor).text,
                gir_show_bytes(block.bytes).text,
                trace->dataflow ? gir_category_name(block.category) : "",
                gir_buffer_c_string(&p->text), is_old && !*origin.op ? "(earlier)" : origin.op,
                origin.module);
}

static void print_largest(printer *p, const gir_device_memory *memory) {
  const gir_trace *trace = p->trace;
  bool has_tensors = gir_trace_has_tensors(trace);
  size_t count = memory->at_peak.count < p->top ? memory->at_peak.count : p->top;
  gir_buffer_format(p->out, "\nThe largest %s at the peak (%zu of %zu)\n",
                    has_tensors ? "tensors" : "blocks", count, memory->at_peak.count);
  gir_text_table table = {.alignment = "rrllll", .fits_screen = p->fits_screen};
  GIR_TABLE_ROW(&table, has_tensors ? "id" : "", "size", trace->dataflow ? "category" : "",
                has_tensors ? "shape" : "", "made by",
                trace->format == GIR_TRACE_SNAPSHOT ? "" : "module");
  for (size_t i = 0; i < count; i++)
    add_block_row(&table, p, memory->at_peak.items[i]);
  gir_text_table_finish(p->out, &table);
}

/* The first step makes gradients and optimizer state, so only later growth suggests a leak. */
static void print_steady_growth(printer *p, const gir_device_memory *memory) {
  const gir_step_memory *steps = memory->steps.items;
  size_t count = memory->steps.count;
  for (size_t i = 1; i < count; i++)
    if (steps[i].end <= steps[i - 1].end)
      return;
  if (count > 2)
    gir_buffer_format(
        p->out, "  Every step ends higher than the last, by %s on average.\n",
        gir_show_bytes((steps[count - 1].end - steps[0].end) / (int64_t)(count - 1)).text);
}

static void print_steps(printer *p, const gir_device_memory *memory) {
  gir_buffer_string(p->out, "\nSteps\n");
  gir_text_table table = {.alignment = "rrrr"};
  GIR_TABLE_ROW(&table, "step", "peak", "at its end", "growth");
  size_t count = memory->steps.count, head = p->top / 2;
  for (size_t i = 0; i < count; i++) {
    if (i == head && count > p->top) {
      GIR_TABLE_ROW(&table, "...", "", "", "");
      i = count - (p->top - head);
    }
    gir_step_memory step = memory->steps.items[i];
    GIR_TABLE_ROW(&table, gir_show_integer((int64_t)i + 1).text, gir_show_bytes(step.peak).text,
                  gir_show_bytes(step.end).text, gir_show_byte_change(step.end - step.start).text);
  }
  gir_text_table_finish(p->out, &table);
}

/* Such as the CPU's few scalars beside a GPU. */
static bool is_negligible(const gir_timeline *timeline, const gir_device_memory *memory) {
  for (size_t i = 0; i < timeline->devices.count; i++)
    if (memory->peak < timeline->devices.items[i].peak / 1000)
      return true;
  return false;
}

static void print_device(printer *p, const gir_device_memory *memory, bool is_first) {
  gir_buffer_string(p->out, is_first ? "" : "\n");
  print_peak(p, memory);
  print_allocator(p, memory);
  if (is_negligible(p->trace->timeline, memory) || (p->fits_screen && !is_first))
    return;
  print_steady_growth(p, memory);
  if (p->trace->dataflow && memory->peak > 0)
    print_categories(p, memory);
  if (memory->at_peak.count > 0 && p->top > 0)
    print_largest(p, memory);
  if (memory->steps.count > 0 && p->top > 0)
    print_steps(p, memory);
}

static void print_kernels(gir_buffer *out, const gir_trace *trace) {
  gir_name_tally total = gir_trace_totals(trace);
  if (total.kernels > 0)
    gir_buffer_format(
        out,
        "Kernels: %" PRId64
        ", measured at %s in all. Give the trace to gcost to see where the time went.\n",
        total.kernels, gir_show_time((double)total.kernel_ns / 1000).text);
}

static void print_notes(gir_buffer *out, const gir_trace *trace) {
  gir_buffer text = {0};
  gir_trace_notes notes = gir_trace_notes_of(trace);
  for (const char **note = notes.items; *note; note++)
    gir_buffer_format(&text, "Note: %s\n", *note);
  gir_wrap_lines(&text);
  gir_buffer_string(out, gir_buffer_c_string(&text));
  out->failed |= text.failed;
  gir_buffer_free(&text);
}

void gir_report_trace_headline(gir_buffer *out, const gir_trace *trace,
                               const gir_device_memory *memory) {
  printer p = {out, trace};
  if (memory) {
    print_peak(&p, memory);
    print_allocator(&p, memory);
  }
  print_heading(&p);
  out->failed |= p.path.failed;
  gir_buffer_free(&p.path);
}

static void print_report(printer *p) {
  const gir_timeline *timeline = p->trace->timeline;
  size_t printed = 0;
  /* Accelerators first: they are what runs out. */
  for (int hosts = 0; hosts <= 1; hosts++)
    for (size_t i = 0; i < timeline->devices.count; i++)
      if (gir_device_is_host(timeline->devices.items[i].name) == hosts)
        print_device(p, &timeline->devices.items[i], printed++ == 0);
  gir_buffer_string(p->out, printed ? "\n" : "");
  print_heading(p);
  print_kernels(p->out, p->trace);
  print_notes(p->out, p->trace);
  p->out->failed |= p->path.failed || p->text.failed;
  gir_buffer_free(&p->path);
  gir_buffer_free(&p->text);
}

void gir_report_trace_text(gir_buffer *out, const gir_trace *trace, size_t top) {
  print_report(&(printer){out, trace, top});
}

void gir_report_trace_screen(gir_buffer *out, const gir_trace *trace) {
  print_report(&(printer){out, trace, ROWS_ON_SCREEN, .fits_screen = true});
  gir_buffer_string(out, "\nAdd --top N for the whole report, with N rows in each list.\n");
  gir_wrap_lines(out);
}
