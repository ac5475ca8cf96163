/* The sizes of quantized weights and caches, which their types only come near to: an element may
 * take 3 bits, or 6.5625, and a scale may have a zero point and tables beside it. */
#ifndef GIR_ANALYSIS_STORED_H
#define GIR_ANALYSIS_STORED_H

#include "analysis/layout.h"

/* The key of metadata with a line "BITS NAME" for each input whose elements take so many. Pieces of
 * the input, on a mesh, take the same. */
#define GIR_META_STORED_BITS "stored_bits"

/* Resizes the storages of those inputs, and of the keys and values in a cache unless `cache_bits`
 * is 0. False if memory is short. */
bool gir_size_as_stored(gir_layout *layout, double cache_bits);

static inline bool gir_is_resized(const gir_layout *layout, uint32_t storage) {
  return layout->stored_shares && layout->stored_shares[storage] > 0;
}

/* What a value takes as stored, for each byte of its type. */
static inline double gir_stored_share(const gir_layout *layout, gir_value value) {
  uint32_t storage = layout->values[value].storage;
  return gir_is_resized(layout, storage) ? layout->stored_shares[storage] : 1;
}

#endif
