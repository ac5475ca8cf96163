/* Device files: a GPU's figures, and perhaps measurements of it, in JSON. docs/reference/devices.md
 * gives the format. */
#ifndef GIR_COST_DEVICES_FILE_H
#define GIR_COST_DEVICES_FILE_H

#include "cost/devices/gpu.h"
#include "cost/devices/sample.h"
#include "support/json_writer.h"

/* The arena owns what the GPU points to. It comes calibrated if the file has measurements. */
gir_status gir_device_file_read(gir_gpu *out, gir_arena *arena, const char *path, gir_diags *diags);

/* Guesses those of the SMs, the L2 and the power that are 0, from the rates. */
void gir_guess_missing_figures(gir_gpu *gpu);

/* One object, which is a whole device file at the top. `note` may be NULL. */
void gir_device_file_write(gir_json_writer *json, const gir_gpu *gpu, const char *note,
                           gir_samples samples);

#endif
