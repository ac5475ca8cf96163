/* The reports on where a recorded step's time went, and the words that they share. */
#ifndef GIR_REPORT_PROFILE_REPORT_H
#define GIR_REPORT_PROFILE_REPORT_H

#include "profile/trace_cost.h"
#include "report/assumptions.h"
#include "report/document.h"
#include "report/units.h"
#include "support/json_writer.h"

#include <gir/trace.h>

/* The answer on the first line, and what explains it on the next few. */
void gir_report_step_headline(gir_buffer *out, const gir_trace_cost *cost);
void gir_report_step_text(gir_buffer *out, const gir_trace_cost *cost, bool details);
void gir_report_step_json(gir_buffer *out, const gir_trace_cost *cost);
void gir_report_step_csv(gir_document *document, const gir_trace_cost *cost);
gir_status gir_trace_cost_print_diff(char **out, const gir_trace_cost *before,
                                     const gir_trace_cost *after, gir_report_style style,
                                     gir_diags *diags);
/* GIR_ERROR if the step is over a limit of its option "budget", or is too incomplete to tell. */
gir_status gir_trace_cost_check_budget(const gir_trace_cost *cost, gir_diags *diags);
/* The members that give a step's time and its parts. */
void gir_write_step_parts(gir_json_writer *json, int64_t duration, const int64_t *parts);

static inline gir_shown gir_show_nanoseconds(int64_t time) {
  return gir_show_time(gir_microseconds(time));
}
static inline void gir_write_nanoseconds(gir_json_writer *json, const char *key, int64_t time) {
  gir_json_write_real(json, key, gir_microseconds(time));
}

const char *gir_spent_key(gir_spent part);   /* "data_loader" */
const char *gir_spent_label(gir_spent part); /* "waiting for the data loader" */
/* The same for an op, whose communication may be hidden. */
const char *gir_time_row_label(gir_spent part);
const char *gir_recorded_phase_name(gir_recorded_phase phase);
/* "NVIDIA H100 80GB HBM3", or "the host". */
const char *gir_recorder_name(const gir_recorded_step *step);
/* An op's name, a kernel's without its C++ noise, or a wait's place. `scratch` may hold it. */
const char *gir_time_row_name(gir_buffer *scratch, gir_spent part, const char *name);
/* "waiting for the host in aten::foo", or "computing in aten::mm". */
void gir_print_spent(gir_buffer *out, gir_spent part, const char *name);
/* "rank 3", or its file's name. */
void gir_print_rank(gir_buffer *out, const gir_timed_rank *rank);

#endif
