/* Where each value of a static graph lies, and for how long each storage is needed.
 *
 * A storage is one allocation. Views share their operand's, and a join's operands may share the
 * join's. A result with a storage of its own is dense, but not always row-major: as in PyTorch,
 * elementwise ops and attention keep the order of their operand's dims. */
#ifndef GIR_ANALYSIS_LAYOUT_H
#define GIR_ANALYSIS_LAYOUT_H

#include "analysis/joins.h"

typedef struct gir_storage {
  int64_t bytes;
  gir_value owner; /* The input or result that fills it. */
  /* It is alive while the ops from `first` to `last` run, by index. An input's `first` is 0; `last`
   * is the number of ops for an input and for whatever an output lies in. */
  uint32_t first, last;
  bool is_input;
} gir_storage;

/* The offset and steps count elements. A step may be zero or negative. */
typedef struct gir_placement {
  const int64_t *steps; /* One for each axis. */
  int64_t offset;
  uint32_t storage;
  /* The value is its producer's first operand seen another way, so there is nothing to compute. An
   * op with an `alias` hook whose result lacks this mark has to copy. */
  bool is_alias;
} gir_placement;

/* How batches of images lie in memory. */
typedef enum gir_image_format {
  GIR_IMAGES_ROW_MAJOR,    /* Convolutions, pools and the like write that, as gir's kernels do. */
  GIR_IMAGES_AS_OPERANDS,  /* They write channels last if they read that, as PyTorch's do. */
  GIR_IMAGES_CHANNELS_LAST /* And the inputs and filters lie that way. */
} gir_image_format;

typedef struct gir_layout_options {
  /* An output is written straight into the input that it replaces where that is safe: nothing reads
   * the old contents later, and its producer reads them only element for element. Any other such
   * output has a storage of its own, and copying it over is left to the caller. An op with
   * the tag `in_place` overwrites its first operand on the same terms. */
  bool overwrites_inputs;
  /* An element of a packed dtype takes a byte, as it does on a device. */
  bool unpacks;
  gir_image_format images;
} gir_layout_options;

typedef struct gir_layout {
  const gir_graph *graph;
  gir_arena arena;
  gir_placement *values; /* By value. */
  /* The inputs' come first and in order, so an input's index is its storage's. */
  gir_storage *storages;
  size_t storage_count;
  /* As gir_find_join_places, less the places that strides cannot express. Ask gir_join_copies. */
  gir_join_place *places;
  gir_image_format images;
  double *stored_shares; /* NULL, or by storage; see analysis/stored.h. */
} gir_layout;

/* The graph must outlive the layout. gir_layout_free is safe after a failure. */
gir_status gir_layout_compute(gir_layout *out, const gir_graph *graph, gir_layout_options options,
                              gir_diags *diags);
void gir_layout_free(gir_layout *layout);

gir_strides gir_layout_strides(const gir_layout *layout, gir_value value);
/* An operand as its op sees it, with any view applied. */
gir_strides gir_layout_operand(gir_shape *shape, const gir_layout *layout, const gir_op *op,
                               size_t operand);

#endif
