/* Tells a trace from a model by its start, without reading it. */
#ifndef GIR_TRACE_DETECT_H
#define GIR_TRACE_DETECT_H

#include "trace/trace.h"

/* Which of the JSON formats the text begins as, or 0. */
gir_trace_format gir_trace_format_of(gir_text start);
/* The same for a file, packed or not. It takes nothing out of a pipe. */
gir_trace_format gir_trace_format_at(const char *path);

#endif
