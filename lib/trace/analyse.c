#include "trace/analyse.h"

static bool is_sound(const gir_trace *trace) { return !trace->exhausted; }

gir_status gir_trace_analyse(gir_trace *trace, gir_id_rule rule, gir_diags *diags) {
  if (trace->execution)
    GIR_TRY(gir_trace_place_nodes(trace, diags));
  if (trace->format & GIR_TRACE_JOINED)
    gir_trace_sort(trace);
  if (is_sound(trace) && trace->format & GIR_TRACE_CHROME)
    gir_trace_nest(trace);
  if (is_sound(trace) && trace->execution)
    gir_trace_attach_tensors(trace);
  if (is_sound(trace))
    gir_trace_assign_ids(trace, rule);
  if (is_sound(trace) && gir_trace_has_tensors(trace) && gir_trace_has_clock(trace))
    gir_trace_categorise(trace);
  if (is_sound(trace))
    gir_trace_build_timeline(trace);
  if (is_sound(trace))
    gir_trace_replay_shortages(trace);
  return gir_trace_status(trace, diags);
}
