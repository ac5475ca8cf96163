/* The readers of each format. Each adds to a trace, and keeps a failure in it. */
#ifndef GIR_TRACE_READ_H
#define GIR_TRACE_READ_H

#include "support/json_records.h"
#include "trace/trace.h"

/* Tells the format by content. A second file must be the other half of a joined trace. */
gir_status gir_trace_add_file(gir_trace *trace, const char *path, gir_diags *diags);

/* After the header line. */
void gir_read_event_lines(gir_trace *trace, gir_json_records *records);
/* Inside the list of events. They are left in file order. */
void gir_read_chrome_events(gir_trace *trace, gir_json_records *records, gir_diags *diags);
/* Inside the list of nodes. */
void gir_read_execution_nodes(gir_trace *trace, gir_json_records *records);
gir_status gir_read_snapshot(gir_trace *trace, gir_stream *stream, gir_diags *diags);

/* Reads past the next value. If that is not a string, the name is 0. */
static inline uint32_t gir_read_name(gir_trace *trace, gir_json_reader *json) {
  return gir_json_read_string(json) ? gir_trace_intern(trace, json->text) : 0;
}
/* Reads past the next value. Tools that rewrite a trace may put its numbers in quotes. */
static inline void gir_read_trace_integer(int64_t *out, gir_json_reader *json) {
  int64_t quoted;
  if (!gir_json_read_integer(out, json) && !json->error && json->last == GIR_JSON_STRING &&
      gir_json_integer(&quoted, json))
    *out = quoted;
}
uint16_t gir_trace_numbered_device(gir_trace *trace, const char *type, int64_t index);

static inline bool gir_is_trace_size(int64_t bytes) {
  return bytes >= 0 && bytes <= GIR_MAX_TRACE_BYTES;
}
static inline bool gir_is_trace_time(int64_t time) {
  return time > -GIR_MAX_TRACE_TIME && time < GIR_MAX_TRACE_TIME;
}

#endif
