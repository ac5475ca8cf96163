/* What each storage holds as a step is replayed. This turns PyTorch's views and in-place writes
 * into values: a view costs nothing until it is read, and then comes from the latest write. */
#ifndef GIR_TRACE_STORAGES_H
#define GIR_TRACE_STORAGES_H

#include "support/pair_map.h"
#include "trace/execution.h"
#include "trace/strided.h"

/* A dense stretch of a storage. */
typedef struct gir_stretch {
  gir_strided layout;
  gir_dtype dtype;
  gir_value value;  /* GIR_NO_VALUE until it is read or written. */
  uint32_t earlier; /* In the same storage, or GIR_NONE. */
  uint64_t tensor;  /* The first seen in it. */
  gir_role role;
  bool is_made_here, is_used_forward;
  bool is_given;  /* To a compiled graph. */
  bool is_hidden; /* If no op writes to it, then a kernel did that the trace does not show. */
} gir_stretch;

typedef struct gir_stretch_input {
  gir_value value;
  gir_strided layout;
  uint32_t stretch;
} gir_stretch_input;

/* Start from {b, trace}. Failures go to the builder. */
typedef struct gir_storages {
  gir_builder *b;
  const gir_trace *trace;
  gir_pair_map latest;  /* By storage and device: a stretch's index plus one. */
  gir_pair_map strided; /* By tensor id: the node that gave it strides, plus one. */
  GIR_VEC(gir_stretch) stretches;
  GIR_VEC(gir_stretch_input) inputs;
  size_t hidden_kernels;
} gir_storages;

/* A dtype that gir lacks gives an unsigned integer of its width, and clears *is_exact. */
const gir_type *gir_traced_type(bool *is_exact, const gir_storages *s,
                                const gir_traced_tensor *tensor);

/* Learns strides from an as_strided call, for the traces that record none. */
void gir_storages_note_strides(gir_storages *s, const gir_node *as_strided);
/* Makes sure that the tensor lies in a stretch. One from before the step takes the role, unless it
 * has one. The result is valid until the next call, and NULL if the tensor is empty. */
gir_stretch *gir_storages_declare(gir_storages *s, const gir_traced_tensor *tensor, gir_role role);
/* What nothing has written becomes an input of the graph or, if hidden, an opaque op's result. */
gir_value gir_storages_read(gir_storages *s, const gir_traced_tensor *tensor);
/* A new life of the storage, whose contents are not known. */
void gir_storages_allocate(gir_storages *s, const gir_traced_tensor *tensor);
void gir_storages_write(gir_storages *s, const gir_traced_tensor *tensor, gir_value value);
/* Gives the inputs their roles, and returns each one that the step changed. */
void gir_storages_finish(gir_storages *s);
void gir_storages_free(gir_storages *s);

#endif
