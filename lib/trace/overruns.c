#include "trace/overruns.h"

#include "trace/activity.h"

/* Clocks are rounded, and a kernel may let the next one start while it finishes. */
enum { TOLERANCE_NS = 20000 };

/* The branches of one CUDA graph do run side by side, and share their launch's id. */
static bool overruns(const gir_last_kernel *last, const gir_last_kernel *next) {
  return last->time < next->time && last->end > next->end + TOLERANCE_NS &&
         (!last->correlation || last->correlation != next->correlation);
}

static void clip(gir_overruns *o, gir_trace *trace, const gir_last_kernel *last, int64_t end) {
  if (trace->activities) {
    trace->activities->list.items[last->activity].duration = end - last->time;
    uint32_t *recorded_us =
        gir_pair_map_at(&trace->activities->overruns, (uint64_t)last->time, last->name);
    if (gir_trace_check_memory(trace, recorded_us))
      *recorded_us = (uint32_t)gir_min_i64((last->end - last->time) / 1000, UINT32_MAX);
  } else {
    gir_trace_tally(trace, last->name, (gir_name_tally){.kernel_ns = end - last->end});
  }
  if (o->count++ == 0 || last->end - last->time > o->longest.end - o->longest.time)
    o->longest = *last;
}

void gir_clip_overrun(gir_overruns *o, gir_trace *trace, const gir_chrome_event *kernel,
                      uint32_t name) {
  gir_last_kernel next = {kernel->time, kernel->time + gir_max_i64(kernel->duration, 0),
                          kernel->correlation, name,
                          trace->activities ? (uint32_t)trace->activities->list.count - 1 : 0};
  uint32_t *index = gir_pair_map_at(&o->streams, kernel->process, kernel->thread);
  if (trace->exhausted ||
      !gir_trace_check_memory(trace, index && (*index || GIR_VEC_PUSH(&o->last, next))))
    return;
  if (!*index)
    *index = (uint32_t)o->last.count;
  gir_last_kernel *last = &o->last.items[*index - 1];
  if (overruns(last, &next))
    clip(o, trace, last, next.time);
  *last = next;
}

void gir_overruns_finish(gir_overruns *o, const gir_trace *trace, gir_location where,
                         gir_diags *diags) {
  if (o->count > 0)
    gir_warning(diags, where,
                "kernels whose recorded time runs past the next on their stream, and was cut off "
                "there: %zu; the longest, at %" PRId64 " us, is %.80s",
                o->count, (o->longest.end - o->longest.time) / 1000,
                gir_trace_name(trace, o->longest.name));
  gir_pair_map_free(&o->streams);
  GIR_VEC_FREE(&o->last);
}
