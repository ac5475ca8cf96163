/* The sections of gtensorid's page. */
#ifndef GIR_REPORT_PAGE_TRACE_PAGE_H
#define GIR_REPORT_PAGE_TRACE_PAGE_H

#include "report/page/page.h"
#include "report/trace/report.h"

/* The chart of one device, and the tensors at its peak. */
void gir_page_trace_memory(gir_json_writer *json, const gir_trace *trace,
                           const gir_device_memory *memory);

void gir_page_trace_ops(gir_json_writer *json, const gir_trace *trace);
/* Writes nothing, and is false, unless the trace has shapes and times for some matmul. */
bool gir_page_trace_matmuls(gir_json_writer *json, const gir_trace *trace);

/* The whole page. */
void gir_report_trace_page(gir_buffer *out, const gir_trace *trace);

#endif
