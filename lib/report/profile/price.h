/* The predicted half of the report on a trace. */
#ifndef GIR_REPORT_PROFILE_PRICE_H
#define GIR_REPORT_PROFILE_PRICE_H

#include "profile/price.h"
#include "support/json_writer.h"

/* Measured against predicted for the first `top` ops, the causes, and any replays. */
void gir_report_prices(gir_buffer *out, const gir_priced_step *priced, size_t top);
/* Members of the object `trace`, which is open. */
void gir_report_prices_json(gir_json_writer *json, const gir_priced_step *priced);
/* The member `devices`, if several are ranked. */
void gir_report_replays_json(gir_json_writer *json, const gir_priced_step *priced);

#endif
