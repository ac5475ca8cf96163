/* Tells the formats apart, and reads what lies around their lists. */
#include "trace/read.h"

#include "formats/config/config.h"
#include "formats/onnx/import.h"
#include "formats/zip.h"
#include "support/utf8.h"
#include "trace/activity.h"
#include "trace/execution.h"

#include <stdio.h>

enum { EVENTS_VERSION = 1, PICKLE_PROTOCOL_OPCODE = 0x80 };

/* What the outermost object has said so far. */
typedef struct outline {
  gir_trace *trace;
  gir_trace_format list; /* The list that the last member opened, or 0. */
  bool has_ended, is_events;
  int64_t version, rank, record_shapes;
  uint32_t schema;
} outline;

uint16_t gir_trace_numbered_device(gir_trace *trace, const char *type, int64_t index) {
  char name[64];
  snprintf(name, sizeof name, "%s:%" PRId64, type, index);
  return gir_trace_device_named(trace, gir_text_of(index < 0 ? type : name));
}

static int64_t *property_named(gir_recorded_gpu *gpu, gir_text key) {
  return gir_text_is(key, "id")               ? &gpu->index
         : gir_text_is(key, "totalGlobalMem") ? &gpu->bytes
         : gir_text_is(key, "numSms")         ? &gpu->multiprocessors
         : gir_text_is(key, "computeMajor")   ? &gpu->compute_major
         : gir_text_is(key, "computeMinor")   ? &gpu->compute_minor
                                              : NULL;
}

static void read_gpus(gir_trace *trace, gir_json_reader *json) {
  /* This may run again on the same text. */
  if (trace->activities)
    trace->activities->gpus.count = 0;
  while (gir_json_next_object(json)) {
    gir_recorded_gpu gpu = {.index = -1, .name = ""};
    while (gir_json_next_key(json)) {
      int64_t *number = property_named(&gpu, json->text);
      if (number)
        gir_read_trace_integer(number, json);
      else if (gir_text_is(json->text, "name"))
        gpu.name = gir_trace_name(trace, gir_read_name(trace, json));
      else
        gir_json_skip_value(json);
    }
    if (json->error || gpu.index < 0 || !gir_is_trace_size(gpu.bytes))
      continue;
    uint16_t device = gir_trace_numbered_device(trace, "cuda", gpu.index);
    if (!trace->exhausted)
      trace->devices.items[device].capacity = gpu.bytes;
    if (trace->activities)
      gir_trace_check_memory(trace, GIR_VEC_PUSH(&trace->activities->gpus, gpu));
  }
}

static void read_rank(outline *o, gir_json_reader *json) {
  while (gir_json_next_key(json)) {
    if (gir_text_is(json->text, "rank"))
      gir_json_read_integer(&o->rank, json);
    else if (gir_text_is(json->text, "world_size") && o->trace->activities)
      gir_json_read_integer(&o->trace->activities->world_size, json);
    else
      gir_json_skip_value(json);
  }
}

static bool parse_member(void *context, gir_json_reader *json) {
  outline *o = context;
  o->list = 0;
  o->has_ended = !gir_json_next_key(json);
  gir_text key = json->text;
  if (o->has_ended)
    return true;
  if (gir_text_is(key, "traceEvents"))
    o->list = gir_json_enter(json, GIR_JSON_BEGIN_ARRAY) ? GIR_TRACE_CHROME : 0;
  else if (gir_text_is(key, "format"))
    o->is_events = gir_json_read_string(json) && gir_text_is(json->text, "gir-events");
  else if (gir_text_is(key, "version"))
    gir_json_read_integer(&o->version, json);
  else if (gir_text_is(key, "rank"))
    gir_json_read_integer(&o->rank, json);
  else if (gir_text_is(key, "record_shapes"))
    gir_json_read_integer(&o->record_shapes, json);
  else if (gir_text_is(key, "schema"))
    o->schema = gir_read_name(o->trace, json);
  else if (gir_text_is(key, "nodes"))
    o->list = gir_json_enter(json, GIR_JSON_BEGIN_ARRAY) ? GIR_TRACE_EXECUTION : 0;
  else if (gir_text_is(key, "distributedInfo") && gir_json_enter(json, GIR_JSON_BEGIN_OBJECT))
    read_rank(o, json);
  else if (gir_text_is(key, "deviceProperties") && gir_json_enter(json, GIR_JSON_BEGIN_ARRAY))
    read_gpus(o->trace, json);
  else if (json->last == GIR_JSON_KEY)
    gir_json_skip_value(json);
  return true;
}

static gir_status claim(gir_trace *trace, gir_trace_format format, const char *name,
                        gir_diags *diags) {
  if (trace->format && (trace->format ^ format) != GIR_TRACE_JOINED)
    return gir_error(diags, GIR_IN_FILE(name),
                     "only a Chrome trace and an execution trace can be joined; to compare two "
                     "traces, use --diff");
  trace->format |= format;
  return GIR_OK;
}

static gir_status read_list(outline *o, gir_json_records *records, gir_diags *diags) {
  GIR_TRY(claim(o->trace, o->list, records->stream->name, diags));
  if (o->list == GIR_TRACE_CHROME)
    gir_read_chrome_events(o->trace, records, diags);
  else
    gir_read_execution_nodes(o->trace, records);
  return GIR_OK;
}

static gir_status read_object(outline *o, gir_json_records *records, gir_diags *diags) {
  gir_trace *trace = o->trace;
  static const char *const lists[] = {"\"traceEvents\"", "\"nodes\"", NULL};
  gir_trace_format found = 0;
  bool has_resumed = false;
  /* A list that does not end leaves the reader inside it. */
  while (records->json.depth == 1 && !trace->exhausted) {
    if (!gir_json_parse_piece(records, parse_member, o)) {
      if (found || has_resumed || !gir_json_resume_at_key(records, lists))
        break;
      has_resumed = true;
    } else if (o->list) {
      found = o->list;
      GIR_TRY(read_list(o, records, diags));
    }
  }
  if (found == GIR_TRACE_EXECUTION && trace->execution)
    trace->execution->schema = o->schema;
  if (found || !o->is_events || !o->has_ended)
    return GIR_OK;
  if (o->version != EVENTS_VERSION)
    return gir_error(diags, GIR_IN_FILE(records->stream->name),
                     "this is version %" PRId64 " of gir-events, and only version %d is known",
                     o->version, EVENTS_VERSION);
  GIR_TRY(claim(trace, GIR_TRACE_EVENTS, records->stream->name, diags));
  gir_read_event_lines(trace, records);
  return GIR_OK;
}

static gir_status refuse_other_file(const gir_stream *stream, gir_diags *diags) {
  gir_text start = stream->offset == 0 ? gir_stream_text(stream) : gir_text_of("");
  const char *model = gir_zip_detect(start)      ? "a zip archive, such as a .pt2 model"
                      : gir_config_detect(start) ? "a model's config"
                      : gir_onnx_detect(start)   ? "an ONNX model"
                                                 : NULL;
  if (model)
    return gir_error(diags, GIR_IN_FILE(stream->name),
                     "this is not a trace but %s; `gcost --train` explains a model's peak without "
                     "a run, and gir_record.py records one",
                     model);
  return gir_error(diags, GIR_IN_FILE(stream->name),
                   "this is not a trace: expected gir-events, a Chrome trace, an execution trace "
                   "or a CUDA memory snapshot");
}

static gir_status read_json(gir_trace *trace, gir_json_records *records, gir_diags *diags) {
  gir_trace_format before = trace->format;
  outline o = {trace, .rank = -1};
  gir_json_token first = gir_json_next(&records->json);
  if (first == GIR_JSON_BEGIN_ARRAY) {
    o.list = GIR_TRACE_CHROME;
    GIR_TRY(read_list(&o, records, diags));
  } else if (first == GIR_JSON_BEGIN_OBJECT) {
    GIR_TRY(read_object(&o, records, diags));
  }
  GIR_TRY(gir_trace_status(trace, diags));
  gir_trace_format found = trace->format ^ before;
  if (records->stream->problem && trace->events.count == 0 && !trace->execution)
    return gir_error(diags, GIR_IN_FILE(records->stream->name), "%s, before its first event",
                     records->stream->problem);
  bool is_other_json =
      (first == GIR_JSON_BEGIN_ARRAY && trace->events.count == 0 && !gir_trace_ran_on_gpu(trace)) ||
      (found == GIR_TRACE_EXECUTION && trace->execution->nodes.count == 0 && !o.schema);
  if (found && !is_other_json) {
    trace->rank = o.rank >= 0 ? o.rank : trace->rank;
    trace->has_shapes |= o.record_shapes != 0;
    trace->is_cut_off |=
        found == GIR_TRACE_CHROME && (records->is_cut_off || records->stream->problem);
    gir_json_report_damage(records, diags);
    return GIR_OK;
  }
  if (first == GIR_JSON_BEGIN_OBJECT && records->is_cut_off)
    return gir_error(diags, GIR_IN_FILE(records->stream->name),
                     "the file is cut off before its first event");
  return refuse_other_file(records->stream, diags);
}

static gir_status read_stream(gir_trace *trace, gir_stream *stream, gir_diags *diags) {
  gir_text start = gir_stream_text(stream);
  gir_location where = GIR_IN_FILE(stream->name);
  if (start.size == 0)
    return gir_error(diags, where, "the file is empty");
  if (gir_text_is_utf16(start))
    return gir_error(diags, where, "the file is UTF-16; convert it to UTF-8, as PyTorch wrote it");
  if ((unsigned char)start.data[0] == PICKLE_PROTOCOL_OPCODE) {
    GIR_TRY(claim(trace, GIR_TRACE_SNAPSHOT, stream->name, diags));
    return gir_read_snapshot(trace, stream, diags);
  }
  gir_json_records records = gir_json_records_of(stream);
  gir_status status = read_json(trace, &records, diags);
  gir_json_records_free(&records);
  return status;
}

gir_status gir_trace_add_file(gir_trace *trace, const char *path, gir_diags *diags) {
  gir_stream stream;
  gir_status status = gir_stream_open(&stream, path, diags);
  if (status == GIR_OK)
    status = read_stream(trace, &stream, diags);
  gir_stream_close(&stream);
  return status;
}
