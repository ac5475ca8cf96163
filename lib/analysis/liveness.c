#include "analysis/liveness.h"

gir_status gir_find_peak(gir_peak *out, const gir_layout *layout, gir_diags *diags) {
  size_t op_count = layout->graph->ops.count;
  gir_int128 *changes = calloc(op_count + 2, sizeof *changes);
  if (!changes)
    return gir_out_of_memory(diags);
  for (size_t i = 0; i < layout->storage_count; i++) {
    const gir_storage *storage = &layout->storages[i];
    changes[storage->first] += storage->bytes;
    changes[storage->last + 1] -= storage->bytes;
  }
  gir_int128 alive = changes[0];
  *out = (gir_peak){alive, 0};
  for (size_t i = 1; i < op_count; i++) {
    alive += changes[i];
    if (alive > out->bytes)
      *out = (gir_peak){alive, i};
  }
  free(changes);
  return GIR_OK;
}
