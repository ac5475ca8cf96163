/* The predicted half of the report on a trace. */
#ifndef GIR_REPORT_PROFILE_PRICE_H
#define GIR_REPORT_PROFILE_PRICE_H

#include "profile/calibrate.h"
#include "report/profile/report.h"

/* Without shapes only copies are priced, which says nothing of the step. */
static inline bool gir_is_priced(const gir_priced_step *priced) {
  return priced->total.unpriced_us < 0.75 * priced->total.measured_us;
}

/* A line, if the step was replayed, and a table, if on several GPUs. */
void gir_report_replay_headline(gir_buffer *out, const gir_trace_cost *cost);
void gir_report_replays(gir_buffer *out, const gir_priced_step *priced, bool details);
/* A line, if the recorded step would be much shorter without the profiler. */
void gir_report_unprofiled(gir_buffer *out, const gir_priced_step *priced);
/* Measured against predicted for `top` ops and the costliest, and the causes. */
void gir_report_prices(gir_buffer *out, const gir_priced_step *priced, size_t top, bool details);
/* The sums over kernels, and under `copies` those over copies and memsets. */
void gir_write_priced_time(gir_json_writer *json, const gir_price *price);
/* Members of the object `trace`, which is open. */
void gir_report_prices_json(gir_json_writer *json, const gir_priced_step *priced);
/* The member `devices`, if several are ranked. */
void gir_report_replays_json(gir_json_writer *json, const gir_priced_step *priced);

/* What a calibration found of the host. */
void gir_report_traced_host(gir_buffer *out, const gir_traced_device *device);

#endif
