/* The gir-events format, which docs/reference/traces.md defines. */
#include "support/pair_map.h"
#include "trace/read.h"

typedef GIR_VEC(int64_t) numbers;

typedef struct reader {
  gir_trace *trace;
  /* The line being read. Its uses follow those of the lines that were kept. */
  gir_event event;
  int64_t number, parent, self, address, bytes, duration;
  gir_level level;
  size_t kept_uses;
  bool is_known, has_time, is_sound;

  /* The last of each, which the next tensor most often repeats. */
  gir_text device_name, dtype_name;
  uint16_t device;
  uint32_t dtype;
  int64_t width;

  numbers sizes, strides;
  uint32_t range;        /* The latest of the user's ranges that is inside no other call. */
  numbers event_numbers; /* Ascending, by event. */
  gir_pair_map names_by_object, instances_by_class;
} reader;

static void read_numbers(numbers *out, reader *r, gir_json_reader *json) {
  out->count = 0;
  if (!gir_json_enter(json, GIR_JSON_BEGIN_ARRAY))
    return;
  for (gir_json_token token; gir_json_next_item(&token, json); gir_json_skip_rest(json, token)) {
    int64_t number = 0;
    r->is_sound &= token == GIR_JSON_NUMBER && gir_json_integer(&number, json);
    gir_trace_check_memory(r->trace, GIR_VEC_PUSH(out, number));
  }
}

static uint16_t read_device(reader *r, gir_json_reader *json) {
  gir_text name = gir_json_read_word(json);
  r->is_sound &= name.size > 0;
  if (!gir_text_equal(name, r->device_name)) {
    r->device = gir_trace_device_named(r->trace, name);
    r->device_name = gir_text_of(gir_trace_name(r->trace, gir_trace_intern(r->trace, name)));
  }
  return r->device;
}

static void set_dtype(reader *r, gir_text name) {
  if (gir_text_equal(name, r->dtype_name))
    return;
  r->dtype = gir_trace_intern(r->trace, name);
  r->dtype_name = gir_text_of(gir_trace_name(r->trace, r->dtype));
  r->width = gir_torch_dtype_size(name);
}

/* PyTorch's estimate, kept so that the figures agree: the longest reach along any one axis. */
static int64_t storage_bytes(reader *r) {
  int64_t span = r->sizes.count && r->strides.count ? 0 : 1, reach = 0, bytes = 0;
  for (size_t i = 0; i < r->sizes.count && i < r->strides.count; i++) {
    r->is_sound &= gir_checked_mul(&reach, r->sizes.items[i], r->strides.items[i]);
    span = gir_max_i64(span, reach);
  }
  r->is_sound &= gir_checked_mul(&bytes, span, r->width) && gir_is_trace_size(bytes);
  return bytes;
}

/* Inside its object. */
static gir_use read_tensor(reader *r, gir_json_reader *json, gir_use_role role) {
  gir_use use = {.role = (uint8_t)role};
  int64_t impl = 0, address = 0, argument = 0;
  bool is_strided = true, has_device = false, has_dtype = false;
  r->sizes.count = r->strides.count = 0;
  while (gir_json_next_key(json)) {
    gir_text key = json->text;
    if (gir_text_is(key, "impl"))
      gir_json_read_integer(&impl, json);
    else if (gir_text_is(key, "ptr"))
      gir_json_read_integer(&address, json);
    else if (gir_text_is(key, "device"))
      use.device = read_device(r, json), has_device = true;
    else if (gir_text_is(key, "dtype"))
      set_dtype(r, gir_json_read_word(json)), has_dtype = true;
    else if (gir_text_is(key, "sizes"))
      read_numbers(&r->sizes, r, json);
    else if (gir_text_is(key, "strides"))
      read_numbers(&r->strides, r, json);
    else if (gir_text_is(key, "arg"))
      gir_json_read_integer(&argument, json);
    else if (gir_text_is(key, "write"))
      use.is_written = gir_json_read_true(json);
    else if (gir_text_is(key, "layout"))
      is_strided = !gir_json_read_string(json) || gir_text_is(json->text, "strided");
    else
      gir_json_skip_value(json);
  }
  r->is_sound &= has_device && has_dtype;
  use.impl = (uint64_t)impl;
  use.address = (uint64_t)address;
  use.argument = (uint32_t)argument;
  use.bytes = is_strided ? storage_bytes(r) : 0;
  use.shape = gir_trace_shape_of(r->trace, r->dtype, r->sizes.items, r->sizes.count);
  return use;
}

static void add_tensor(reader *r, gir_json_reader *json, gir_use_role role) {
  gir_use use = read_tensor(r, json, role);
  gir_trace_add_use(r->trace, &use);
}

/* Keys may come in any order, and ids follow the order of the roles. */
static void order_by_role(gir_use *uses, size_t first, size_t end) {
  for (size_t i = first + 1; i < end; i++) {
    gir_use use = uses[i];
    size_t at = i;
    for (; at > first && uses[at - 1].role > use.role; at--)
      uses[at] = uses[at - 1];
    uses[at] = use;
  }
}

/* An entry of `params`, or of the `state` in one. */
static void read_entry(reader *r, gir_json_reader *json, bool is_state) {
  gir_trace *trace = r->trace;
  size_t first = trace->uses.count;
  uint32_t name = 0;
  while (gir_json_next_key(json)) {
    gir_text key = json->text;
    bool is_gradient = !is_state && gir_text_is(key, "grad");
    if (gir_text_is(key, "name")) {
      name = gir_read_name(trace, json);
    } else if (is_gradient || gir_text_is(key, is_state ? "tensor" : "param")) {
      gir_use_role role = is_gradient ? GIR_USE_GRADIENT : GIR_USE_PARAMETER;
      if (gir_json_enter(json, GIR_JSON_BEGIN_OBJECT))
        add_tensor(r, json, is_state ? GIR_USE_STATE : role);
    } else if (!is_state && gir_text_is(key, "state")) {
      for (bool is_list = gir_json_enter(json, GIR_JSON_BEGIN_ARRAY);
           is_list && gir_json_next_object(json);)
        read_entry(r, json, true);
    } else {
      gir_json_skip_value(json);
    }
  }
  for (size_t i = first; name && i < trace->uses.count; i++)
    if (!trace->uses.items[i].name)
      trace->uses.items[i].name = name;
  order_by_role(trace->uses.items, first, trace->uses.count);
}

static void read_tensors(reader *r, gir_json_reader *json, bool are_inputs) {
  if (!gir_json_enter(json, GIR_JSON_BEGIN_ARRAY))
    return;
  while (gir_json_next_object(json)) {
    if (are_inputs)
      add_tensor(r, json, GIR_USE_INPUT);
    else
      read_entry(r, json, false);
  }
}

static bool read_kind(reader *r, gir_json_reader *json) {
  static const char *const names[] = {[GIR_EVENT_OP] = "op",
                                      [GIR_EVENT_MODULE] = "module",
                                      [GIR_EVENT_OPTIMIZER] = "optimizer",
                                      [GIR_EVENT_ALLOC] = "alloc",
                                      [GIR_EVENT_FREE] = "free"};
  if (!gir_json_read_string(json))
    return false;
  for (size_t kind = 0; kind < GIR_COUNT_OF(names) && !r->is_known; kind++) {
    r->is_known = names[kind] && gir_text_is(json->text, names[kind]);
    r->event.kind = (uint8_t)kind;
  }
  return true;
}

static int64_t *number_named(reader *r, gir_text key) {
  return gir_text_is(key, "n")           ? &r->number
         : gir_text_is(key, "parent")    ? &r->parent
         : gir_text_is(key, "dur")       ? &r->duration
         : gir_text_is(key, "ptr")       ? &r->address
         : gir_text_is(key, "bytes")     ? &r->bytes
         : gir_text_is(key, "self")      ? &r->self
         : gir_text_is(key, "allocated") ? &r->level.allocated
         : gir_text_is(key, "reserved")  ? &r->level.reserved
                                         : NULL;
}

static bool parse_line(void *context, gir_json_reader *json) {
  reader *r = context;
  gir_event *event = &r->event;
  *event = (gir_event){0};
  r->number = r->parent = r->bytes = r->level.allocated = r->level.reserved = -1;
  r->self = r->address = r->duration = 0;
  r->is_known = r->has_time = false;
  r->is_sound = true;
  r->trace->uses.count = r->kept_uses;
  bool has_kind = false, has_device = false;
  while (gir_json_next_key(json)) {
    gir_text key = json->text;
    int64_t *number = number_named(r, key);
    if (number)
      gir_json_read_integer(number, json);
    else if (gir_text_is(key, "ev"))
      has_kind = read_kind(r, json);
    else if (gir_text_is(key, "t"))
      r->has_time = gir_json_read_integer(&event->time, json);
    else if (gir_text_is(key, "name"))
      event->name = gir_read_name(r->trace, json);
    else if (gir_text_is(key, "device"))
      event->device = read_device(r, json), has_device = true;
    else if (gir_text_is(key, "schema"))
      event->is_operator = gir_json_read_true(json);
    else if (gir_text_is(key, "scope"))
      event->is_backward =
          gir_json_read_string(json) && gir_text_is(json->text, "backward_function");
    else if (gir_text_is(key, "inputs") || gir_text_is(key, "params"))
      read_tensors(r, json, gir_text_is(key, "inputs"));
    else
      gir_json_skip_value(json);
  }
  if (!r->is_known)
    return has_kind;
  return r->is_sound && r->has_time && gir_is_trace_time(event->time) &&
         gir_is_trace_time(r->duration) &&
         (!gir_event_is_block(event) || (has_device && gir_is_trace_size(r->bytes)));
}

static uint32_t event_numbered(const reader *r, int64_t number) {
  const int64_t *known = r->event_numbers.items;
  size_t low = 0, high = r->event_numbers.count;
  if (number >= 0 && (size_t)number < high && known[number] == number)
    return (uint32_t)number;
  while (number >= 0 && low < high) {
    size_t middle = low + (high - low) / 2;
    if (known[middle] == number)
      return (uint32_t)middle;
    if (known[middle] < number)
      low = middle + 1;
    else
      high = middle;
  }
  return GIR_NONE;
}

/* Numbers the instances of a class as the Chrome trace does: Linear_0. Only an object's first call
 * keeps its tensors, since later calls repeat them at addresses that may have been reused. */
static void identify_object(reader *r) {
  gir_trace *trace = r->trace;
  gir_event *event = &r->event;
  uint32_t *name = gir_pair_map_at(&r->names_by_object, (uint64_t)r->self, event->kind);
  uint32_t *instances = gir_pair_map_at(&r->instances_by_class, event->name, 0);
  if (!gir_trace_check_memory(trace, name && instances))
    return;
  if (*name) {
    trace->uses.count = r->kept_uses;
  } else {
    const char *text = gir_arena_format(&trace->arena, "%s_%" PRIu32,
                                        gir_trace_name(trace, event->name), (*instances)++);
    *name = gir_trace_check_memory(trace, text) ? gir_trace_intern(trace, gir_text_of(text)) : 0;
  }
  event->name = event->kind == GIR_EVENT_MODULE ? *name : event->name;
}

/* Python frames keep a user's range from being the parent of what runs in it. Its time still tells.
 */
static void adopt_into_range(reader *r, gir_event *event) {
  const gir_event *events = r->trace->events.items;
  while (r->range != GIR_NONE && event->time >= events[r->range].time + events[r->range].duration)
    r->range = events[r->range].parent;
  event->parent = r->range;
  if (event->kind == GIR_EVENT_OP && !event->is_operator && !event->is_backward &&
      !gir_event_starts_with(r->trace, event, "autograd::"))
    r->range = (uint32_t)r->trace->events.count;
}

static void keep_line(reader *r) {
  gir_trace *trace = r->trace;
  gir_event *event = &r->event;
  event->parent = event_numbered(r, r->parent);
  if (event->parent == GIR_NONE)
    adopt_into_range(r, event);
  if (gir_event_is_block(event)) {
    bool has_level = gir_is_trace_size(r->level.allocated) && gir_is_trace_size(r->level.reserved);
    event->bytes = r->bytes;
    event->address = (uint64_t)r->address;
    event->level = has_level ? gir_trace_add_level(trace, r->level) : GIR_NONE;
    event->is_operator = event->is_backward = false;
  } else {
    if (event->kind == GIR_EVENT_OP)
      gir_trace_tally(trace, event->name, (gir_name_tally){.ops = 1});
    else
      identify_object(r);
    event->duration = r->duration;
    event->first_use = (uint32_t)r->kept_uses;
    event->use_count = (uint32_t)(trace->uses.count - r->kept_uses);
    event->node = GIR_NONE;
    r->kept_uses = trace->uses.count;
  }
  gir_trace_add_event(trace, event);
  gir_trace_check_memory(trace, GIR_VEC_PUSH(&r->event_numbers, r->number));
}

void gir_read_event_lines(gir_trace *trace, gir_json_records *records) {
  reader r = {trace, .range = GIR_NONE};
  while (gir_json_next_record(records, parse_line, &r) && !trace->exhausted)
    if (r.is_known)
      keep_line(&r);
  trace->uses.count = r.kept_uses;
  GIR_VEC_FREE(&r.sizes);
  GIR_VEC_FREE(&r.strides);
  GIR_VEC_FREE(&r.event_numbers);
  gir_pair_map_free(&r.names_by_object);
  gir_pair_map_free(&r.instances_by_class);
}
