/* Where the time of a recorded step went. docs/profiles.md describes the reports. */
#ifndef GIR_PROFILE_H
#define GIR_PROFILE_H

#include <gir/cost.h>
#include <gir/trace.h>

GIR_BEGIN_DECLS

typedef struct gir_trace_cost gir_trace_cost;

enum { GIR_TYPICAL_STEP = -1 };

/* Whether it is a trace, or a folder of them, rather than a model. "-" is standard input, of which
 * this consumes nothing. */
bool gir_path_is_trace(const char *path);

/* Reads a Chrome trace, or a folder with one for each rank. `joined_path` is NULL, or the execution
 * trace of the same run. `step` is a step's number, or GIR_TYPICAL_STEP. `options` may be NULL, and
 * one that is only for models is a usage error. */
gir_status gir_trace_cost_read(gir_trace_cost **out, const char *path, const char *joined_path,
                               int64_t step, const gir_cost_options *options, gir_diags *diags);
void gir_trace_cost_free(gir_trace_cost *cost);

/* The step, on the device that the options name, or else as it was recorded. */
double gir_trace_cost_time_us(const gir_trace_cost *cost);

/* The reports that gcost prints. Free them with gir_string_free. */
gir_status gir_trace_cost_print(char **out, const gir_trace_cost *cost, gir_report_style style,
                                gir_diags *diags);
gir_status gir_trace_cost_print_diff(char **out, const gir_trace_cost *before,
                                     const gir_trace_cost *after, gir_report_style style,
                                     gir_diags *diags);
/* Each replaces the file at `path` in one step, and takes "-" for standard output. */
gir_status gir_trace_cost_write_html(const gir_trace_cost *cost, const char *path,
                                     gir_diags *diags);
gir_status gir_trace_cost_write_csv(const gir_trace_cost *cost, const char *path, gir_diags *diags);

/* GIR_ERROR if the step is over a limit of its option "budget", or is too incomplete to tell. */
gir_status gir_trace_cost_check_budget(const gir_trace_cost *cost, gir_diags *diags);

GIR_END_DECLS

#endif
