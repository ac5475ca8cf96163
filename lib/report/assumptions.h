/* The list of assumptions that ends a report. */
#ifndef GIR_REPORT_ASSUMPTIONS_H
#define GIR_REPORT_ASSUMPTIONS_H

#include "cost/scenario/scenario.h"
#include "support/json_writer.h"

/* Only with `details` does the list have the minor ones. */
void gir_print_assumed(gir_buffer *out, const gir_assumed *assumed, bool details);
void gir_write_assumed(gir_json_writer *json, const gir_assumed *assumed);

#endif
