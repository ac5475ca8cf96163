/* Measurements kept in an SQLite file, by device and op. docs/reference/measure.md gives the
 * schema. */
#ifndef GIR_MEASURE_CACHE_H
#define GIR_MEASURE_CACHE_H

#include "cost/devices/sample.h"
#include "cost/schedule/measurement.h"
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

typedef struct gir_cached_device {
  gir_device_info info;
  bool is_gpu;
  bool has_part; /* Of the name that was asked for. */
} gir_cached_device;
typedef GIR_VEC(gir_cached_device) gir_cached_devices;

/* Those with a plausible time, the last stored first. */
gir_status gir_cache_list_devices(gir_cached_devices *out, gir_cache *cache, const char *part,
                                  gir_diags *diags);
/* The last GIR_MAX_SAMPLES of one of those, in the order of their text. */
gir_status gir_cache_list_samples(gir_samples *out, gir_arena *arena, gir_cache *cache,
                                  const gir_device_info *device, gir_diags *diags);

gir_status gir_cache_get(bool *found, gir_measurement *out, gir_cache *cache,
                         const gir_device_info *device, const char *key, gir_diags *diags);
/* A file that cannot be written gets one warning, and the run goes on. */
void gir_cache_put(gir_cache *cache, const gir_device_info *device, bool is_gpu, const char *key,
                   const gir_measurement *measurement, gir_diags *diags);

#endif
