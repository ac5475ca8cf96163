#include "trace/chrome_event.h"

#include "support/number.h"
#include "support/text.h"
#include "trace/read.h"

#include <math.h>

#define ABSENT INT64_MIN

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

static gir_chrome_category category_of(gir_text name) {
  if (gir_text_is(name, "cpu_op") || gir_text_is(name, "Operator"))
    return GIR_CHROME_OPERATOR;
  if (gir_text_is(name, "kernel") || gir_text_is(name, "Kernel"))
    return GIR_CHROME_KERNEL;
  if (gir_text_is(name, "python_function"))
    return GIR_CHROME_PYTHON;
  if (gir_text_ends_with(name, "_runtime") || gir_text_ends_with(name, "_driver") ||
      gir_text_is(name, "Runtime"))
    return GIR_CHROME_RUNTIME;
  if (gir_text_is(name, "gpu_memcpy") || gir_text_is(name, "Memcpy"))
    return GIR_CHROME_COPY;
  if (gir_text_is(name, "gpu_memset") || gir_text_is(name, "Memset"))
    return GIR_CHROME_FILL;
  return gir_text_is(name, "user_annotation") ? GIR_CHROME_ANNOTATION : GIR_CHROME_OTHER;
}

static int64_t *argument_named(gir_chrome_event *f, gir_text key) {
  return gir_text_is(key, "Bytes")                ? &f->bytes
         : gir_text_is(key, "Addr")               ? &f->address
         : gir_text_is(key, "Device Type")        ? &f->device_type
         : gir_text_is(key, "Device Id")          ? &f->device_index
         : gir_text_is(key, "Total Allocated")    ? &f->level.allocated
         : gir_text_is(key, "Total Reserved")     ? &f->level.reserved
         : gir_text_is(key, "Record function id") ? &f->record_id
         : gir_text_is(key, "correlation")        ? &f->correlation
         : gir_text_is(key, "External id")        ? &f->external_id
                                                  : NULL;
}

static int64_t *time_argument_named(gir_chrome_event *f, gir_text key) {
  return gir_text_is(key, "stream")            ? &f->stream
         : gir_text_is(key, "device")          ? &f->device_index
         : gir_text_is(key, "bytes")           ? &f->bytes
         : gir_text_is(key, "Sequence number") ? &f->sequence
         : gir_text_is(key, "Fwd thread id")   ? &f->forward_thread
         : gir_text_is(key, "external id")     ? &f->external_id
                                               : NULL;
}

static bool describes_inputs(gir_text key) {
  return gir_text_is(key, "Input Dims") || gir_text_is(key, "Input type") ||
         gir_text_is(key, "Input Strides") || gir_text_is(key, "Concrete Inputs") ||
         gir_text_is(key, "Collective name") || gir_text_is(key, "In msg nelems") ||
         gir_text_is(key, "Out msg nelems") || gir_text_is(key, "Group size") ||
         gir_text_is(key, "Process Group Name") || gir_text_is(key, "dtype");
}

/* Few of a long trace's inputs are ever looked at, so they are kept as text. */
static void copy_member(gir_buffer *inputs, gir_json_reader *json) {
  gir_buffer_append(inputs, inputs->size ? ",\"" : "{\"", 2);
  gir_buffer_append(inputs, json->text.data, json->text.size);
  gir_buffer_append(inputs, "\":", 2);
  size_t start = json->position;
  if (gir_json_skip_value(json))
    gir_buffer_append(inputs, json->input.data + start, json->position - start);
}

static void read_grid(int64_t *blocks, gir_json_reader *json) {
  *blocks = 1;
  int64_t size;
  for (gir_json_token token; gir_json_next_item(&token, json); gir_json_skip_rest(json, token))
    if (token != GIR_JSON_NUMBER || !gir_json_integer(&size, json) || size < 0 ||
        !gir_checked_mul(blocks, *blocks, size))
      *blocks = 0;
}

static void read_time_argument(gir_chrome_parser *r, gir_json_reader *json) {
  int64_t *number = time_argument_named(&r->event, json->text);
  if (number)
    gir_read_trace_integer(number, json);
  else if (describes_inputs(json->text))
    copy_member(&r->inputs, json);
  else if (!gir_text_is(json->text, "grid"))
    gir_json_skip_value(json);
  else if (gir_json_enter(json, GIR_JSON_BEGIN_ARRAY))
    read_grid(&r->event.blocks, json);
}

static void read_arguments(gir_chrome_parser *r, gir_json_reader *json) {
  while (gir_json_next_key(json)) {
    int64_t *number = argument_named(&r->event, json->text);
    r->event.has_shapes |= gir_text_is(json->text, "Input Dims");
    if (number)
      gir_read_trace_integer(number, json);
    else if (r->wants_times)
      read_time_argument(r, json);
    else
      gir_json_skip_value(json);
  }
}

static void read_name(gir_chrome_parser *r, gir_json_reader *json) {
  r->event.has_name = true;
  r->event.name = gir_json_read_word(json);
  if (r->event.name.data != json->unescaped.data)
    return;
  r->unescaped_name.size = 0;
  gir_buffer_append(&r->unescaped_name, r->event.name.data, r->event.name.size);
  r->event.name = gir_text_of(gir_buffer_c_string(&r->unescaped_name));
}

/* PyTorch writes most events in one layout. Foreseeing its keys saves searching for their ends. */
static void read_usual_members(gir_chrome_parser *r, gir_json_reader *json) {
  gir_chrome_event *f = &r->event;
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
    read_arguments(r, json);
}

bool gir_parse_chrome_event(void *context, gir_json_reader *json) {
  gir_chrome_parser *r = context;
  gir_chrome_event *f = &r->event;
  *f = (gir_chrome_event){.name = gir_text_of(""),
                          .time = ABSENT,
                          .bytes = ABSENT,
                          .device_index = -1,
                          .level = {-1, -1},
                          .stream = -1,
                          .sequence = -1};
  r->inputs.size = 0;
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
      read_arguments(r, json);
  }
  if (gir_text_is(f->name, "[memory]"))
    return f->time != ABSENT && f->bytes != ABSENT && gir_is_trace_size(llabs(f->bytes));
  return f->category == GIR_CHROME_OTHER ? f->has_phase || f->has_name : f->time != ABSENT;
}
