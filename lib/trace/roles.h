/* Parameters and optimizer state that nothing declares. Only gir-events has the declarations, and
 * even there the modules inside a compiled model are never called, and so declare nothing. */
#ifndef GIR_TRACE_ROLES_H
#define GIR_TRACE_ROLES_H

#include "trace/dataflow.h"

/* By allocation: the category parameter, optimizer_state or unknown. NULL if memory is short. */
const uint8_t *gir_guess_roles(gir_arena *arena, const gir_trace *trace);

/* Whether a forward op takes a layer's weight in that place. `name` is the schema's, or "". */
bool gir_is_weight_argument(const char *op, size_t position, const char *name, bool is_compiled);

#endif
