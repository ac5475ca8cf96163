/* The pieces of feed-forward parts, for those that vary them. */
#ifndef GIR_FORMATS_CONFIG_PARTS_FEED_FORWARD_H
#define GIR_FORMATS_CONFIG_PARTS_FEED_FORWARD_H

#include "formats/config/modules.h"

/* An MLP of that inner width, in the current module. */
gir_value gir_mlp(gir_tower *t, gir_value x, int64_t width);
/* activation(gate) * up, with each factor clamped if `limit` is not 0. */
gir_value gir_gate(gir_tower *t, gir_value gate, gir_value up, double limit);

/* Both are [tokens, experts for each token]. */
typedef struct gir_routing {
  gir_value weights, experts;
} gir_routing;

/* `tokens` is [tokens, width]. */
gir_routing gir_route_tokens(gir_tower *t, gir_value tokens);
/* The weighted sum of each token's experts, in the module "experts". */
gir_value gir_run_experts(gir_tower *t, gir_value tokens, gir_routing chosen);

#endif
