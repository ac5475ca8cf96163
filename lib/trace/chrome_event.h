/* One event of the Chrome trace that PyTorch's profiler exports, from 2021's layout on. */
#ifndef GIR_TRACE_CHROME_EVENT_H
#define GIR_TRACE_CHROME_EVENT_H

#include "support/json_reader.h"
#include "trace/trace.h"

typedef enum gir_chrome_category {
  GIR_CHROME_OTHER,
  GIR_CHROME_OPERATOR,
  GIR_CHROME_ANNOTATION,
  GIR_CHROME_PYTHON,
  GIR_CHROME_RUNTIME,
  GIR_CHROME_KERNEL,
  GIR_CHROME_COPY,
  GIR_CHROME_FILL
} gir_chrome_category;

typedef struct gir_chrome_event {
  gir_chrome_category category;
  bool has_phase, has_name, has_shapes;
  gir_text name; /* Valid until the next event. */
  int64_t time, duration;
  uint64_t process, thread; /* Hashes, since either may be a number or a string. */
  int64_t bytes, address, device_type, device_index, record_id, external_id, correlation;
  gir_level level;
  /* Only for a parser that wants times. */
  int64_t stream, blocks, sequence, forward_thread;
} gir_chrome_event;

typedef struct gir_chrome_parser {
  bool wants_times;
  gir_chrome_event event;
  gir_buffer inputs; /* The event's, as gir_recorded_inputs gives them, but for the last brace. */
  gir_buffer unescaped_name;
} gir_chrome_parser;

/* A gir_json_parser, whose context is a gir_chrome_parser. */
bool gir_parse_chrome_event(void *context, gir_json_reader *json);

#endif
