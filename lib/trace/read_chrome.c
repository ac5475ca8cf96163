/* The Chrome trace that PyTorch's profiler exports, from 2021's layout on. */
#include "support/number.h"
#include "support/pair_map.h"
#include "trace/read.h"

#include <math.h>

#define ABSENT INT64_MIN

static const char module_prefix[] = "nn.Module: ";

typedef enum category { OTHER, OPERATOR, ANNOTATION, PYTHON, KERNEL } category;

/* What one event said. */
typedef struct fields {
  category category;
  bool has_phase, has_name, has_shapes;
  int64_t time, duration;
  uint64_t process, thread; /* Hashes, since either may be a number or a string. */
  int64_t bytes, address, device_type, device_index, record_id, external_id;
  gir_level level;
} fields;

typedef struct reader {
  gir_trace *trace;
  fields f;
  gir_text name; /* In the window, or in the buffer if it had escapes. */
  gir_buffer unescaped_name;
  gir_pair_map threads, devices;
} reader;

static bool parse_rounded(int64_t *out, gir_text text) {
  char copy[64] = "";
  memcpy(copy, text.data, text.size < sizeof copy ? text.size : sizeof copy - 1);
  double nanoseconds = round(gir_parse_float(copy) * 1000);
  if (!strpbrk(copy, "0123456789") || !(fabs(nanoseconds) < (double)GIR_MAX_TRACE_TIME))
    return false;
  *out = (int64_t)nanoseconds;
  return true;
}

/* Microseconds since 1970 with three decimals do not fit a double, so they are read as digits. */
static bool parse_microseconds(int64_t *out, gir_text text) {
  uint64_t value = 0, eight;
  size_t at = 0;
  while (at + 8 <= text.size && gir_eight_digits(&eight, text.data + at)) {
    value = value * 100000000 + eight;
    at += 8;
  }
  for (; at < text.size && (unsigned)(text.data[at] - '0') <= 9; at++)
    value = value * 10 + (unsigned)(text.data[at] - '0');
  if (at == 0 || at > 16)
    return parse_rounded(out, text);
  at += at < text.size && text.data[at] == '.';
  for (int place = 0; place < 3; place++) {
    bool is_digit = at < text.size && (unsigned)(text.data[at] - '0') <= 9;
    value = value * 10 + (is_digit ? (unsigned)(text.data[at++] - '0') : 0);
  }
  while (at < text.size && (unsigned)(text.data[at] - '0') <= 9)
    at++;
  if (at < text.size || value >= GIR_MAX_TRACE_TIME)
    return parse_rounded(out, text);
  *out = (int64_t)value;
  return true;
}

/* An id is a number or a string. */
static uint64_t read_hash(gir_json_reader *json) {
  gir_text word = gir_json_read_word(json);
  if (word.size < sizeof(uint32_t) || word.size > sizeof(uint64_t))
    return gir_hash_bytes(word.data, word.size);
  uint32_t head, tail;
  memcpy(&head, word.data, sizeof head);
  memcpy(&tail, word.data + word.size - sizeof tail, sizeof tail);
  return gir_hash_mix(word.size, (uint64_t)head << 32 | tail);
}

static category category_of(gir_text name) {
  if (gir_text_is(name, "cpu_op") || gir_text_is(name, "Operator"))
    return OPERATOR;
  if (gir_text_is(name, "kernel") || gir_text_is(name, "Kernel"))
    return KERNEL;
  if (gir_text_is(name, "python_function"))
    return PYTHON;
  return gir_text_is(name, "user_annotation") ? ANNOTATION : OTHER;
}

static int64_t *argument_named(fields *f, gir_text key) {
  return gir_text_is(key, "Bytes")                ? &f->bytes
         : gir_text_is(key, "Addr")               ? &f->address
         : gir_text_is(key, "Device Type")        ? &f->device_type
         : gir_text_is(key, "Device Id")          ? &f->device_index
         : gir_text_is(key, "Total Allocated")    ? &f->level.allocated
         : gir_text_is(key, "Total Reserved")     ? &f->level.reserved
         : gir_text_is(key, "Record function id") ? &f->record_id
         : gir_text_is(key, "External id")        ? &f->external_id
                                                  : NULL;
}

static void read_arguments(fields *f, gir_json_reader *json) {
  while (gir_json_next_key(json)) {
    int64_t *number = argument_named(f, json->text);
    f->has_shapes |= gir_text_is(json->text, "Input Dims");
    if (number)
      gir_json_read_integer(number, json);
    else
      gir_json_skip_value(json);
  }
}

static void read_name(reader *r, gir_json_reader *json) {
  r->f.has_name = true;
  r->name = gir_json_read_word(json);
  if (r->name.data != json->unescaped.data)
    return;
  r->unescaped_name.size = 0;
  gir_buffer_append(&r->unescaped_name, r->name.data, r->name.size);
  gir_trace_check_memory(r->trace, !r->unescaped_name.failed);
  r->name = gir_text_of(gir_buffer_c_string(&r->unescaped_name));
}

/* PyTorch writes most events in one layout. Foreseeing its keys saves searching for their ends. */
static void read_usual_members(reader *r, gir_json_reader *json) {
  fields *f = &r->f;
  if (gir_json_take_key(json, "\n    \"ph\":"))
    f->has_phase = gir_json_skip_value(json);
  if (gir_json_take_key(json, ", \"cat\":"))
    f->category = category_of(gir_json_read_word(json));
  if (gir_json_take_key(json, ", \"name\":"))
    read_name(r, json);
  if (gir_json_take_key(json, ", \"pid\":") || gir_json_take_key(json, ",\n    \"pid\":"))
    f->process = read_hash(json);
  if (gir_json_take_key(json, ", \"tid\":"))
    f->thread = read_hash(json);
  if (gir_json_take_key(json, ",\n    \"ts\":"))
    parse_microseconds(&f->time, gir_json_read_word(json));
  if (gir_json_take_key(json, ", \"dur\":"))
    parse_microseconds(&f->duration, gir_json_read_word(json));
  if (gir_json_take_key(json, ",\n    \"args\":") && gir_json_enter(json, GIR_JSON_BEGIN_OBJECT))
    read_arguments(f, json);
}

static bool parse_event(void *context, gir_json_reader *json) {
  reader *r = context;
  fields *f = &r->f;
  *f = (fields){.time = ABSENT, .bytes = ABSENT, .device_index = -1, .level = {-1, -1}};
  r->name = gir_text_of("");
  read_usual_members(r, json);
  while (gir_json_next_key(json)) {
    gir_text key = json->text;
    if (gir_text_is(key, "ph"))
      f->has_phase = gir_json_skip_value(json);
    else if (gir_text_is(key, "cat"))
      f->category = category_of(gir_json_read_word(json));
    else if (gir_text_is(key, "name"))
      read_name(r, json);
    else if (gir_text_is(key, "pid"))
      f->process = read_hash(json);
    else if (gir_text_is(key, "tid"))
      f->thread = read_hash(json);
    else if (gir_text_is(key, "ts"))
      parse_microseconds(&f->time, gir_json_read_word(json));
    else if (gir_text_is(key, "dur"))
      parse_microseconds(&f->duration, gir_json_read_word(json));
    else if (!gir_text_is(key, "args"))
      gir_json_skip_value(json);
    else if (gir_json_enter(json, GIR_JSON_BEGIN_OBJECT))
      read_arguments(f, json);
  }
  if (gir_text_is(r->name, "[memory]"))
    return f->time != ABSENT && f->bytes != ABSENT && gir_is_trace_size(llabs(f->bytes));
  return f->category == OTHER ? f->has_phase || f->has_name : f->time != ABSENT;
}

/* c10::DeviceType. */
static const char *device_type_name(int64_t type) {
  static const char *const names[] = {"cpu", "cuda", "mkldnn",       "opengl", "opencl", "ideep",
                                      "hip", "fpga", "maia",         "xla",    "vulkan", "metal",
                                      "xpu", "mps",  "meta",         "hpu",    "ve",     "lazy",
                                      "ipu", "mtia", "privateuseone"};
  return type >= 0 && type < (int64_t)GIR_COUNT_OF(names) ? names[type] : "device";
}

static uint16_t device_of(reader *r) {
  int64_t type = r->f.device_type, index = type == 0 ? -1 : r->f.device_index;
  uint32_t *known = gir_pair_map_at(&r->devices, (uint64_t)type, (uint64_t)index);
  if (!gir_trace_check_memory(r->trace, known))
    return 0;
  if (!*known)
    *known = 1U + gir_trace_numbered_device(r->trace, device_type_name(type), index);
  return (uint16_t)(*known - 1);
}

static void add_event(reader *r, gir_event *event) {
  uint32_t *thread = gir_pair_map_at(&r->threads, r->f.process, r->f.thread);
  if (!gir_trace_check_memory(r->trace, thread))
    return;
  if (!*thread)
    *thread = (uint32_t)r->threads.entries.count;
  event->thread = *thread - 1;
  event->time = r->f.time;
  event->parent = GIR_NONE;
  gir_trace_add_event(r->trace, event);
}

static void add_block(reader *r) {
  const fields *f = &r->f;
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

static void add_call(reader *r, gir_event_kind kind, gir_text name) {
  const fields *f = &r->f;
  gir_event event = {.kind = (uint8_t)kind,
                     .name = gir_trace_intern(r->trace, name),
                     .duration = gir_max_i64(f->duration, 0),
                     .record_id = (uint32_t)(f->record_id ? f->record_id : f->external_id),
                     .node = GIR_NONE};
  if (f->category == OPERATOR) {
    /* The file has no schemas, but an operator is "namespace::name". */
    const char *colon = memchr(name.data, ':', name.size);
    event.is_operator = colon && !gir_text_starts_with(name, "autograd::") &&
                        !gir_text_starts_with(name, "torch::");
    gir_trace_tally(r->trace, event.name, (gir_name_tally){.ops = 1});
    r->trace->has_shapes |= f->has_shapes;
  }
  add_event(r, &event);
}

static void keep_event(reader *r) {
  gir_trace *trace = r->trace;
  const fields *f = &r->f;
  gir_text name = r->name;
  if (gir_text_is(name, "[memory]")) {
    if (f->bytes != 0)
      add_block(r);
  } else if (gir_text_is(name, "[OutOfMemory]") && gir_is_trace_size(f->bytes)) {
    uint16_t device = device_of(r);
    if (!trace->exhausted)
      trace->devices.items[device].failed_request = f->bytes;
  } else if (f->category == KERNEL) {
    gir_trace_tally(trace, gir_trace_intern(trace, name),
                    (gir_name_tally){.kernels = 1, .kernel_ns = gir_max_i64(f->duration, 0)});
  } else if (f->category == OPERATOR || f->category == ANNOTATION) {
    add_call(r, GIR_EVENT_OP, name);
  } else if (f->category == PYTHON && gir_text_starts_with(name, module_prefix)) {
    size_t skipped = strlen(module_prefix);
    add_call(r, GIR_EVENT_MODULE, (gir_text){name.data + skipped, name.size - skipped});
  }
}

void gir_read_chrome_events(gir_trace *trace, gir_json_records *records) {
  reader r = {trace};
  while (gir_json_next_record(records, parse_event, &r) && !trace->exhausted)
    keep_event(&r);
  gir_buffer_free(&r.unescaped_name);
  gir_pair_map_free(&r.threads);
  gir_pair_map_free(&r.devices);
}
