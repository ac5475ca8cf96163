/* The sizes of the kernels that are not matmuls or convolutions. */
#ifndef GIR_COST_MODEL_STREAM_SHAPES_H
#define GIR_COST_MODEL_STREAM_SHAPES_H

#include "ops/mixer.h"

#include <stdbool.h>

/* The least that is read from L2 or DRAM at once. */
enum { GIR_SECTOR_BYTES = 32 };

/* Arithmetic, by how much of a lane's time it takes. */
typedef struct gir_arithmetic {
  double instructions;
  double functions; /* Such as exp and tanh. */
  double powers;
} gir_arithmetic;

/* A kernel that passes over its data with no row to keep together. Figures are for all of it. */
typedef struct gir_stream_shape {
  gir_arithmetic arithmetic;
  /* Those that cannot be loaded four at a time, and need their addresses worked out. */
  double indexed_elements;
  /* Those whose neighbour in the warp lies in another sector of the cache. */
  double scattered_elements;
  /* Beyond the kernel's bytes: further passes, and the unused parts of sectors. */
  double extra_bytes;
  /* A broadcast operand is read again, with `repeat_span` bytes of traffic in between. */
  double repeated_bytes, repeat_span;
  double extra_launches;
  double extra_stages; /* Dependent steps within a launch, as in a reduction over blocks. */
  bool is_wrapped;     /* The host boxes a scalar, or goes through a Python function. */
  bool is_batched;     /* It shares a launch with others, as in PyTorch's optimizers. */
} gir_stream_shape;

/* A softmax or a norm, which must see a whole row before it writes any of it. */
typedef struct gir_rows_shape {
  double rows, columns;
  double inputs; /* Tensors of that size: two for a gradient. */
} gir_rows_shape;

typedef struct gir_attention_shape {
  double batch, heads, kv_heads, queries, keys;
  double window; /* The most keys that a query sees, or 0. */
  double key_width, value_width;
  bool is_causal, has_mask, is_gradient;
  bool stores_keys; /* It serves a decoder, and adds the new keys and values to a cache. */
} gir_attention_shape;

typedef struct gir_recurrence_shape {
  gir_recurrence sizes;
  bool is_gradient;
} gir_recurrence_shape;

#endif
