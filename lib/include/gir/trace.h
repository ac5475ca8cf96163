/* Recordings of PyTorch programs: which tensor is which, and where the memory went. */
#ifndef GIR_TRACE_H
#define GIR_TRACE_H

#include <gir/graph.h>

GIR_BEGIN_DECLS

typedef struct gir_trace gir_trace;

typedef enum gir_id_rule {
  GIR_IDS_EXACT,
  GIR_IDS_PYTORCH /* This numbers tensors as PyTorch does, with its two faults. */
} gir_id_rule;

typedef enum gir_report_style { GIR_REPORT_TEXT, GIR_REPORT_JSON } gir_report_style;

/* Reads gir-events, a Chrome trace, an execution trace or a CUDA memory snapshot, compressed or
 * not.
 * "-" is standard input. `joined_path` is NULL, or the other of a Chrome trace and an execution
 * trace of one run. A damaged file gives what it holds, and a warning. */
gir_status gir_trace_read(gir_trace **out, const char *path, const char *joined_path,
                          gir_id_rule rule, gir_diags *diags);
void gir_trace_free(gir_trace *trace);

/* These list the devices that held memory, in order of name. Indices must be in range. */
size_t gir_trace_device_count(const gir_trace *trace);
const char *gir_trace_device_name(const gir_trace *trace, size_t device);
/* The peak includes what was allocated before the recording, as far as the file tells. */
int64_t gir_trace_peak_bytes(const gir_trace *trace, size_t device);

/* These give gtensorid's reports. Free them with gir_string_free. `top` is the most rows in a
 * ranking. */
gir_status gir_trace_print(char **out, const gir_trace *trace, gir_report_style style, size_t top,
                           gir_diags *diags);
gir_status gir_trace_print_ids(char **out, const gir_trace *trace, gir_diags *diags);
gir_status gir_trace_print_tensor(char **out, const gir_trace *trace, int64_t id,
                                  gir_report_style style, gir_diags *diags);
gir_status gir_trace_print_diff(char **out, const gir_trace *before, const gir_trace *after,
                                gir_report_style style, size_t top, gir_diags *diags);
/* Gives a table of the traces in a folder, the highest peak first. They are read one at a time. */
gir_status gir_trace_print_ranks(char **out, const char *folder, gir_id_rule rule,
                                 gir_report_style style, gir_diags *diags);

/* Makes a graph of an execution trace's step. Steps count from 1, and 0 is the last whole one. */
gir_status gir_trace_to_graph(gir_graph **out, const gir_trace *trace, int64_t step,
                              gir_diags *diags);

GIR_END_DECLS

#endif
