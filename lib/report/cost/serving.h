/* The reports on a server. */
#ifndef GIR_REPORT_COST_SERVING_H
#define GIR_REPORT_COST_SERVING_H

#include "report/cost/report.h"

/* The ranking of --plan, which comes before the headline. */
void gir_report_serving_search(gir_buffer *out, const gir_cost *cost, bool details);
void gir_report_serving_headline(gir_buffer *out, const gir_cost *cost);
void gir_report_serving_text(gir_buffer *out, const gir_cost *cost, bool details);

/* The member "serving", of the answer or of a row. */
void gir_report_service_json(gir_json_writer *json, const gir_cost *cost,
                             const gir_service *service);
/* That of the answer, with "plan" and "search". */
void gir_report_serving_json(gir_json_writer *json, const gir_cost *cost);

/* What starts the server for the answer. MODEL stands for the checkpoint. */
void gir_print_server_command(gir_buffer *out, const gir_cost *cost);

#endif
