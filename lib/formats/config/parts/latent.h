/* The steps of latent attention, for the parts that vary it. */
#ifndef GIR_FORMATS_CONFIG_PARTS_LATENT_H
#define GIR_FORMATS_CONFIG_PARTS_LATENT_H

#include "formats/config/parts/attention.h"

/* `query_latent` gets what the queries are made from: their own latent, or else x. */
gir_heads gir_latent_heads(gir_tower *t, gir_value x, gir_value *query_latent);
/* From the heads to the part's result. */
gir_value gir_attend_to_latents(gir_tower *t, gir_heads heads);
void gir_prepare_latent_attention(gir_tower *t);

#endif
