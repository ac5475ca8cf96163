#ifndef GIR_REPORT_PAGE_STEP_PAGE_H
#define GIR_REPORT_PAGE_STEP_PAGE_H

#include "report/page/page.h"
#include "report/profile/report.h"

/* The members `end_us`, `names`, `lanes`, `is_merged` and `lacks_lanes`, as assets/step.js
 * describes them. */
void gir_page_step_timeline(gir_json_writer *json, const gir_recorded_step *step);

/* The whole page. */
void gir_report_step_page(gir_buffer *out, const gir_trace_cost *cost);

#endif
