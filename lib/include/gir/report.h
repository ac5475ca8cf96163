/* Pictures of graphs, costs and traces, comparisons and budgets. docs/reference/reports.md
 * describes them.
 *
 * Each writer replaces the file at `path` in one step, and takes "-" for standard output. */
#ifndef GIR_REPORT_H
#define GIR_REPORT_H

#include <gir/cost.h>
#include <gir/trace.h>

GIR_BEGIN_DECLS

/* Writes the graph for Graphviz, whatever the path is called. */
gir_status gir_graph_write_dot(const gir_graph *graph, const char *path, gir_diags *diags);

/* These three show one step on one device. A cost that holds several, as a sweep does, is a usage
 * error. */
gir_status gir_cost_write_html(const gir_cost *cost, const char *path, gir_diags *diags);
gir_status gir_cost_write_csv(const gir_cost *cost, const char *path, gir_diags *diags);
gir_status gir_cost_write_perfetto(const gir_cost *cost, const char *path, gir_diags *diags);

gir_status gir_trace_write_html(const gir_trace *trace, const char *path, gir_diags *diags);

/* Costs two graphs. A symbol in `dims` need be in only one of them. */
gir_status gir_graph_cost_pair(gir_cost **before_cost, gir_cost **after_cost,
                               const gir_graph *before, const gir_graph *after,
                               const gir_bindings *dims, const gir_cost_options *options,
                               gir_diags *diags);
/* Tells what changed from one cost to the other. Free it with gir_string_free. */
gir_status gir_cost_print_diff(char **out, const gir_cost *before, const gir_cost *after,
                               gir_report_style style, gir_diags *diags);

/* Fails if the cost is over a limit of its option "budget", or is too incomplete to tell. */
gir_status gir_cost_check_budget(const gir_cost *cost, gir_diags *diags);

GIR_END_DECLS

#endif
