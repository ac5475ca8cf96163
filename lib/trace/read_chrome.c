/* Keeps the host's calls of a Chrome trace, and with them either its memory or its time. */
#include "support/pair_map.h"
#include "support/text.h"
#include "trace/activity.h"
#include "trace/chrome_event.h"
#include "trace/overruns.h"
#include "trace/read.h"

static const char module_prefix[] = "nn.Module: ";

/* A collective's kernel says so at the start of its name, after a return type and a namespace. */
enum { COLLECTIVE_NAME_REACH = 48 };

typedef struct reader {
  gir_trace *trace;
  gir_chrome_parser parser;
  gir_pair_map threads, devices;
  gir_overruns overruns;
} reader;

/* c10::DeviceType. */
static const char *device_type_name(int64_t type) {
  static const char *const names[] = {"cpu", "cuda", "mkldnn",       "opengl", "opencl", "ideep",
                                      "hip", "fpga", "maia",         "xla",    "vulkan", "metal",
                                      "xpu", "mps",  "meta",         "hpu",    "ve",     "lazy",
                                      "ipu", "mtia", "privateuseone"};
  return type >= 0 && type < (int64_t)GIR_COUNT_OF(names) ? names[type] : "device";
}

static uint16_t device_of(reader *r) {
  int64_t type = r->parser.event.device_type, index = type == 0 ? -1 : r->parser.event.device_index;
  uint32_t *known = gir_pair_map_at(&r->devices, (uint64_t)type, (uint64_t)index);
  if (!gir_trace_check_memory(r->trace, known))
    return 0;
  if (!*known)
    *known = 1U + gir_trace_numbered_device(r->trace, device_type_name(type), index);
  return (uint16_t)(*known - 1);
}

static void add_event(reader *r, gir_event *event) {
  uint32_t *thread = gir_pair_map_at(&r->threads, r->parser.event.process, r->parser.event.thread);
  if (!gir_trace_check_memory(r->trace, thread))
    return;
  if (!*thread)
    *thread = (uint32_t)r->threads.entries.count;
  event->thread = *thread - 1;
  event->time = r->parser.event.time;
  event->parent = GIR_NONE;
  gir_trace_add_event(r->trace, event);
}

static void add_block(reader *r) {
  const gir_chrome_event *f = &r->parser.event;
  gir_level level = {f->level.allocated,
                     gir_is_trace_size(f->level.reserved) ? f->level.reserved : 0};
  gir_event event = {.kind = f->bytes > 0 ? GIR_EVENT_ALLOC : GIR_EVENT_FREE,
                     .bytes = llabs(f->bytes),
                     .address = (uint64_t)f->address,
                     .level = GIR_NONE,
                     .device = device_of(r)};
  if (gir_is_trace_size(level.allocated))
    event.level = gir_trace_add_level(r->trace, level);
  add_event(r, &event);
}

static uint32_t keep_inputs(reader *r) {
  gir_buffer *text = &r->parser.inputs;
  if (text->size == 0)
    return 0;
  gir_buffer_char(text, '}');
  const void *kept = gir_intern(&r->trace->activities->inputs, text->data, text->size);
  return gir_trace_check_memory(r->trace, kept) ? gir_intern_id(kept) + 1 : 0;
}

static void add_call(reader *r, gir_event_kind kind, gir_text name) {
  const gir_chrome_event *f = &r->parser.event;
  int64_t id = kind == GIR_EVENT_RUNTIME ? f->correlation
               : f->record_id            ? f->record_id
                                         : f->external_id;
  gir_event event = {.kind = (uint8_t)kind,
                     .name = gir_trace_intern(r->trace, name),
                     .duration = gir_max_i64(f->duration, 0),
                     .record_id = (uint32_t)id,
                     .node = GIR_NONE};
  if (f->category == GIR_CHROME_OPERATOR) {
    /* The file has no schemas, but an operator is "namespace::name". */
    const char *colon = memchr(name.data, ':', name.size);
    event.is_operator = colon && !gir_text_starts_with(name, "autograd::") &&
                        !gir_text_starts_with(name, "torch::");
    gir_trace_tally(r->trace, event.name, (gir_name_tally){.ops = 1});
    r->trace->has_shapes |= f->has_shapes;
  }
  if (r->trace->activities && kind == GIR_EVENT_OP) {
    r->trace->activities->has_record_ids |= f->record_id != 0;
    event.is_range = f->category == GIR_CHROME_ANNOTATION;
    event.is_backward = f->forward_thread > 0;
    event.inputs = keep_inputs(r);
    event.sequence = (uint32_t)f->sequence + 1;
  }
  add_event(r, &event);
}

/* ROCm once listed its copies and fills among the kernels. */
static gir_activity_kind kind_of_activity(const gir_chrome_event *f) {
  static const char *const collectives[] = {"nccl", "rccl", "msccl", "oneccl",
                                            "cross_device_reduce"};
  if (f->category == GIR_CHROME_COPY || gir_text_is(f->name, "CopyHostToDevice") ||
      gir_text_starts_with(f->name, "CopyDeviceTo"))
    return GIR_ACTIVITY_COPY;
  if (f->category == GIR_CHROME_FILL || gir_text_is(f->name, "FillBuffer"))
    return GIR_ACTIVITY_FILL;
  size_t head = f->name.size < COLLECTIVE_NAME_REACH ? f->name.size : COLLECTIVE_NAME_REACH;
  for (size_t i = 0; i < GIR_COUNT_OF(collectives); i++)
    if (memmem(f->name.data, head, collectives[i], strlen(collectives[i])))
      return GIR_ACTIVITY_COLLECTIVE;
  return GIR_ACTIVITY_KERNEL;
}

static void add_activity(reader *r) {
  const gir_chrome_event *f = &r->parser.event;
  gir_activity activity = {.time = f->time,
                           .duration = gir_max_i64(f->duration, 0),
                           .name = gir_trace_intern(r->trace, f->name),
                           .inputs = keep_inputs(r),
                           .correlation = (uint32_t)f->correlation,
                           .external_id = (uint32_t)f->external_id,
                           .stream = (uint32_t)(f->stream >= 0 ? (uint64_t)f->stream : f->thread),
                           .gpu =
                               (uint16_t)(gir_max_i64(f->device_index, 0) % GIR_MAX_TRACE_DEVICES),
                           .kind = (uint8_t)kind_of_activity(f)};
  activity.bytes = activity.kind < GIR_ACTIVITY_COPY ? f->blocks
                   : gir_is_trace_size(f->bytes)     ? f->bytes
                                                     : 0;
  if (gir_trace_has_room(r->trace, r->trace->activities->list.count))
    gir_trace_check_memory(r->trace, GIR_VEC_PUSH(&r->trace->activities->list, activity));
  if (f->category == GIR_CHROME_KERNEL)
    gir_clip_overrun(&r->overruns, r->trace, f, activity.name);
}

static void keep_for_time(reader *r) {
  const gir_chrome_event *f = &r->parser.event;
  if (f->category == GIR_CHROME_RUNTIME)
    add_call(r, GIR_EVENT_RUNTIME, f->name);
  else if (f->category == GIR_CHROME_PYTHON && f->duration > GIR_LONG_WAIT_NS / 2)
    add_call(r, GIR_EVENT_FRAME, f->name);
  else if (f->category >= GIR_CHROME_KERNEL)
    add_activity(r);
}

static void keep_for_memory(reader *r) {
  gir_trace *trace = r->trace;
  const gir_chrome_event *f = &r->parser.event;
  if (gir_text_is(f->name, "[memory]")) {
    if (f->bytes != 0)
      add_block(r);
  } else if (gir_text_is(f->name, "[OutOfMemory]") && gir_is_trace_size(f->bytes)) {
    uint16_t device = device_of(r);
    if (!trace->exhausted)
      trace->devices.items[device].failed_request = f->bytes;
  } else if (f->category == GIR_CHROME_KERNEL) {
    uint32_t name = gir_trace_intern(trace, f->name);
    gir_trace_tally(trace, name,
                    (gir_name_tally){.kernels = 1, .kernel_ns = gir_max_i64(f->duration, 0)});
    gir_clip_overrun(&r->overruns, trace, f, name);
  }
}

static void keep_event(reader *r) {
  const gir_chrome_event *f = &r->parser.event;
  gir_text name = f->name;
  if (f->category == GIR_CHROME_OPERATOR || f->category == GIR_CHROME_ANNOTATION) {
    add_call(r, GIR_EVENT_OP, name);
  } else if (f->category == GIR_CHROME_PYTHON && gir_text_starts_with(name, module_prefix)) {
    gir_text_take(&name, strlen(module_prefix));
    add_call(r, GIR_EVENT_MODULE, name);
  } else {
    (r->trace->activities ? keep_for_time : keep_for_memory)(r);
  }
}

void gir_read_chrome_events(gir_trace *trace, gir_json_records *records, gir_diags *diags) {
  reader r = {trace, {.wants_times = trace->activities}};
  while (gir_json_next_record(records, gir_parse_chrome_event, &r.parser) && !trace->exhausted)
    keep_event(&r);
  gir_trace_check_memory(trace, !r.parser.inputs.failed && !r.parser.unescaped_name.failed);
  gir_overruns_finish(&r.overruns, trace, GIR_IN_FILE(records->stream->name), diags);
  gir_buffer_free(&r.parser.inputs);
  gir_buffer_free(&r.parser.unescaped_name);
  gir_pair_map_free(&r.threads);
  gir_pair_map_free(&r.devices);
}
