/* From what the readers left to a finished trace, in the order in which the stages run. Each keeps
 * a failure in the trace. */
#ifndef GIR_TRACE_ANALYSE_H
#define GIR_TRACE_ANALYSE_H

#include "trace/trace.h"

/* Gives each node of the execution trace its events: the Chrome trace's, or new ones. */
gir_status gir_trace_place_nodes(gir_trace *trace, gir_diags *diags);
/* Sorts the events by time. */
void gir_trace_sort(gir_trace *trace);
/* Finds each event's parent, by thread and time. */
void gir_trace_nest(gir_trace *trace);
/* Gives the events of each node its tensors, with addresses for their storages. */
void gir_trace_attach_tensors(gir_trace *trace);
/* Makes the allocations, and groups them into tensors. */
void gir_trace_assign_ids(gir_trace *trace, gir_id_rule rule);
void gir_trace_categorise(gir_trace *trace);
void gir_trace_build_timeline(gir_trace *trace);
/* Completes the shortage of each device that has one. */
void gir_trace_replay_shortages(gir_trace *trace);

gir_status gir_trace_analyse(gir_trace *trace, gir_id_rule rule, gir_diags *diags);

#endif
