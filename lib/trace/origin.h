/* Where in the program an event or a block comes from. */
#ifndef GIR_TRACE_ORIGIN_H
#define GIR_TRACE_ORIGIN_H

#include "trace/trace.h"

/* How far a search goes through the calls around an event. */
enum { GIR_MAX_ANCESTORS = 1024 };

/* "" where the file does not tell. */
typedef struct gir_origin {
  const char *op; /* The outermost operator or, in a snapshot, the line of Python. */
  /* "Sequential_0/Linear_1". Outside any module, the backward function or the user's range. */
  const char *module;
} gir_origin;

/* `text` holds the module's path until the next call. The event may be GIR_NONE. */
gir_origin gir_origin_of_event(gir_buffer *text, const gir_trace *trace, uint32_t event);
gir_origin gir_origin_of_allocation(gir_buffer *text, const gir_trace *trace, uint32_t allocation);

#endif
