/* The sizes of the kernels that are not matmuls or convolutions. */
#ifndef GIR_COST_MODEL_STREAM_SHAPES_H
#define GIR_COST_MODEL_STREAM_SHAPES_H

#include "ops/mixer.h"

#include <stdbool.h>

/* The least that is read from L2 or DRAM at once. */
enum { GIR_SECTOR_BYTES = 32 };

/* For an element of bitsandbytes' Adam, which searches a table in shared memory for the code of
 * each moment. That takes as long on an H100 as this many instructions would. */
enum { GIR_ADAM_8BIT_INSTRUCTIONS = 900 };

/* Arithmetic, by how much of a lane's time it takes. */
typedef struct gir_arithmetic {
  double instructions;
  double functions; /* Such as exp and tanh. */
  double powers;
} gir_arithmetic;

/* What keeps a kernel from streaming at the full rate, beside working out addresses. */
typedef enum gir_chore {
  GIR_CHORE_DIVISION,  /* For an element: an axis of its address beyond the second. */
  GIR_CHORE_REREAD,    /* In place of an indexed element, if it is narrow and in a cache. */
  GIR_CHORE_CAST,      /* An element is converted by a switch on the dtypes. */
  GIR_CHORE_FUSED,     /* An element passes through several ops, between scalar loads. */
  GIR_CHORE_JOIN,      /* For an element of a concatenation of strided tensors: one axis. */
  GIR_CHORE_LONE_JOIN, /* That again, if the other tensors' blocks have already finished. */
  GIR_CHORE_ATOMIC,
  GIR_CHORE_RANDOM,
  GIR_CHORE_BLOCK, /* A block starts, however little it has to do. */
  GIR_CHORE_COUNT
} gir_chore;

typedef struct gir_reduction_shape {
  double results, length; /* Each result combines `length` elements. */
  double vector;          /* The elements in a load. */
  bool is_along_rows;     /* Those of one result lie side by side. */
} gir_reduction_shape;

/* What a multi-tensor kernel takes, as in PyTorch's optimizers. */
typedef struct gir_tensor_list {
  double tensors, elements;
} gir_tensor_list;

/* A kernel that passes over its data with no row to keep together. Figures are for all of it. */
typedef struct gir_stream_shape {
  gir_arithmetic arithmetic;
  /* Those that cannot be loaded four at a time, and need their addresses worked out. */
  double indexed_elements;
  /* Those whose neighbour in the warp lies in another line of the cache. */
  double scattered_elements;
  /* Beyond the kernel's bytes: further passes, and the unused parts of sectors. */
  double extra_bytes;
  /* A broadcast operand is read again, with `repeat_span` bytes of traffic in between. */
  double repeated_bytes, repeat_span;
  double extra_launches;
  double extra_stages; /* Dependent steps within a launch, as in a reduction over blocks. */
  bool is_wrapped;     /* The host boxes a scalar, or goes through a Python function. */
  bool is_batched;     /* It shares a launch with others, as in PyTorch's optimizers. */
  bool only_writes;
  double serial_loads; /* By one thread, after its first, where it loads no vectors. */
  double chores[GIR_CHORE_COUNT];
  gir_reduction_shape reduction; /* Zeros for any other kernel. */
  gir_tensor_list list;          /* Likewise. */
} gir_stream_shape;

/* A softmax or a norm, which must see a whole row before it writes any of it. */
typedef struct gir_rows_shape {
  double rows, columns;
  double inputs; /* Tensors of that size: two for a gradient. */
  bool is_log;
  bool sums_columns; /* A norm's gradient includes those of its weights. */
} gir_rows_shape;

typedef struct gir_attention_shape {
  double batch, heads, kv_heads, queries, keys;
  double window; /* The most keys that a query sees, or 0. */
  double key_width, value_width;
  bool is_causal, has_mask, has_dropout, is_gradient;
  bool stores_keys;      /* It serves a decoder, and adds the new keys and values to a cache. */
  bool has_narrow_cache; /* Of 8 bits. */
  bool is_absorbed;      /* Latent attention, whose values are the first part of its keys. */
} gir_attention_shape;

typedef struct gir_recurrence_shape {
  gir_recurrence sizes;
  bool is_gradient;
} gir_recurrence_shape;

#endif
