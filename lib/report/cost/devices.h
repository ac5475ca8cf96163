/* The reports on devices: the table of them, a ranking, and how well a calibration fits. */
#ifndef GIR_REPORT_COST_DEVICES_H
#define GIR_REPORT_COST_DEVICES_H

#include "cost/result/result.h"

void gir_report_gpus(gir_buffer *out);
void gir_report_gpus_json(gir_buffer *out);
void gir_report_ranking_headline(gir_buffer *out, const gir_cost *cost);
void gir_report_ranking(gir_buffer *out, const gir_cost *cost, bool details);
void gir_report_calibration(gir_buffer *out, const gir_gpu *gpu);

#endif
