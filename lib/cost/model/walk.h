/* How PyTorch's kernels pass over memory, from sizes and strides alone. The ops of a graph and the
 * calls of a profile are both described with these. */
#ifndef GIR_COST_MODEL_WALK_H
#define GIR_COST_MODEL_WALK_H

#include "cost/model/stream_shapes.h"
#include "ir/type.h"

/* Within a block, then across blocks. */
enum { GIR_REDUCTION_STAGES = 2 };

/* A kernel's threads take the elements of `dims` in the order that `steps` gives. */
typedef struct gir_walk {
  gir_dims dims;
  const int64_t *steps;
  double elements, bytes_per_element;
  uint32_t breaks; /* A bit for each axis that some operand cannot merge with the next faster. */
  double distinct; /* The most elements that an operand has. */
  bool forgives_transposes; /* A dense matrix is taken to lie as the walk does. */
} gir_walk;

/* The operand broadcasts to the walk. False if it keeps the kernel from loading vectors. */
bool gir_walk_operand(gir_stream_shape *s, gir_walk *w, gir_dims dims, const int64_t *steps,
                      gir_dtype dtype);
/* After the operands, for a kernel that loads no vectors. */
void gir_walk_by_index(gir_stream_shape *s, const gir_walk *w, size_t operands, gir_dtype dtype);
/* Whether a copy converts each element by a switch on the dtypes, and what that costs. */
bool gir_casts_by_switch(gir_dtype from, gir_dtype to);
void gir_walk_with_casts(gir_stream_shape *s, const gir_walk *w);
/* For torch.cat, unless all its operands are contiguous. `largest` counts one's elements. */
void gir_walk_as_cat(gir_stream_shape *s, double elements, double largest, double axes);

/* The one along which neighbours in memory lie. */
size_t gir_fastest_axis(gir_dims dims, const int64_t *steps);
gir_stream_shape gir_reduction_stream(double elements, double results, gir_dtype dtype,
                                      bool is_along_rows, bool finds_position);
/* Over rows of `length`. */
gir_stream_shape gir_scan_shape(double elements, double length);
gir_stream_shape gir_sort_shape(double elements, double length, gir_dtype dtype);
/* `row` is 0 if it picks single elements. */
gir_stream_shape gir_gather_shape(double elements, double row, gir_dtype dtype);
/* Along an axis that is not the last. */
gir_stream_shape gir_strided_softmax_shape(double elements, gir_dtype dtype);

#endif
