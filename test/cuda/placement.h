/* A tensor in a device's memory with unusual strides, and filler between its elements. */
#ifndef GIR_TEST_CUDA_PLACEMENT_H
#define GIR_TEST_CUDA_PLACEMENT_H

#include "analysis/layout.h"
#include "exec/device.h"

typedef enum arrangement {
  DENSE,
  MISALIGNED, /* Row-major, but with a gap before the first row and after each. */
  SCRAMBLED,  /* The axes in any order, some reversed and some with gaps. */
  LAID_OUT,   /* With the strides that the graph gives it, as a view or by following one. */
  FAR,        /* One axis spans more than 2^32 elements. */
  ARRANGEMENT_COUNT
} arrangement;

static inline gir_tensor laid_out(const void *data, const gir_layout *layout, gir_value value) {
  gir_tensor tensor = gir_tensor_of_type(data, gir_value_type(layout->graph, value));
  memcpy(tensor.steps, gir_layout_strides(layout, value).steps, tensor.rank * sizeof(int64_t));
  return tensor;
}

typedef struct placement {
  gir_device *device;
  gir_tensor tensor;
  gir_tensor mirror; /* The same on the host, with the slabs next to each other. */
  void *memory;
  char *host;
  size_t slabs, slab_bytes, slab_distance;
} placement;

/* `elements` is row-major, or NULL to leave filler. Only LAID_OUT uses the shape's steps. Release
 * it even after a failure. */
gir_status place(placement *out, gir_device *device, const gir_tensor *shape, const void *elements,
                 arrangement how, uint64_t seed, gir_diags *diags);
/* Reads the elements in row-major order. Fails if anything between them was written. */
gir_status placement_read(void *out, placement *p, gir_diags *diags);
void placement_release(placement *p);

#endif
