/* The "constants" of a device file, which replace fitted ones: {"step": {"host_us": 6}}. */
#ifndef GIR_COST_DEVICES_OWN_CONSTANTS_H
#define GIR_COST_DEVICES_OWN_CONSTANTS_H

#include "cost/devices/gpu.h"
#include "support/json_tree.h"
#include "support/json_writer.h"

gir_status gir_read_own_constants(gir_gpu *gpu, gir_arena *arena, const gir_json *families,
                                  gir_location where, gir_diags *diags);
/* The family has that constant. The value is kept within what a file may say. False if memory is
 * short. */
bool gir_set_own_constant(gir_gpu *gpu, gir_arena *arena, size_t family, const char *name,
                          double *value);
/* Writes nothing if it has none. */
void gir_write_own_constants(gir_json_writer *json, const gir_gpu *gpu);

#endif
