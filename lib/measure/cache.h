/* Measurements kept in an SQLite file, by device and op. docs/measure.md gives the schema. */
#ifndef GIR_MEASURE_CACHE_H
#define GIR_MEASURE_CACHE_H

#include "cost/measurement.h"
#include "exec/device.h"

typedef struct gir_cache gir_cache;

/* A NULL path is gir/measurements.db in the user's cache folder, and "none" keeps nothing on disk.
 */
gir_status gir_cache_open(gir_cache **out, const char *path, gir_diags *diags);
void gir_cache_close(gir_cache *cache);
const char *gir_cache_path(const gir_cache *cache);

/* Finds the GPU last stored whose name contains `part`, in any case. */
gir_status gir_cache_find_gpu(bool *found, gir_device_info *out, gir_cache *cache, const char *part,
                              gir_diags *diags);
gir_status gir_cache_get(bool *found, gir_measurement *out, gir_cache *cache,
                         const gir_device_info *device, const char *key, gir_diags *diags);
/* A file that cannot be written gets one warning, and the run goes on. */
void gir_cache_put(gir_cache *cache, const gir_device_info *device, bool is_gpu, const char *key,
                   const gir_measurement *measurement, gir_diags *diags);

#endif
