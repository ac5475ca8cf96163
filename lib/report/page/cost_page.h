/* The sections of gcost's page. */
#ifndef GIR_REPORT_PAGE_COST_PAGE_H
#define GIR_REPORT_PAGE_COST_PAGE_H

#include "report/cost/replay.h"
#include "report/cost/report.h"
#include "report/page/page.h"

void gir_page_cost_memory(gir_json_writer *json, const gir_cost *cost, size_t stage);
void gir_page_cost_tables(gir_json_writer *json, const gir_cost *cost);

/* A server's figures, and its throughput against its latency. */
void gir_page_serving(gir_json_writer *json, const gir_cost *cost);

/* The whole page. */
void gir_report_cost_page(gir_document *document, const gir_cost *cost);

#endif
