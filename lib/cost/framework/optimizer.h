/* Optimizers, by the state that they hold and the kernels of their step. */
#ifndef GIR_COST_FRAMEWORK_OPTIMIZER_H
#define GIR_COST_FRAMEWORK_OPTIMIZER_H

#include "ir/dtype.h"

#define GIR_OPTIMIZER_NAMES "none|sgd|sgd-momentum|adamw|adamw-fused|adamw-loop|adamw-8bit"

typedef enum gir_optimizer_id {
  GIR_NO_OPTIMIZER,
  GIR_SGD,
  GIR_SGD_MOMENTUM,
  GIR_ADAMW,
  GIR_ADAMW_FUSED,
  GIR_ADAMW_LOOP,
  GIR_ADAMW_8BIT,
  GIR_OPTIMIZER_COUNT
} gir_optimizer_id;

/* A pass over the weights. It has how often it reads or writes each kind of tensor, and its FLOPs
 * for each element. A list of them ends with a zeroed one. */
typedef struct gir_update_kernel {
  const char *name;
  int weights, gradients, moments, scratch;
  int flops;
  int instructions; /* For each element, if they and not the bytes bound it; else 0. */
  bool allocates;   /* Its result is a new tensor. */
  bool is_for_f16;  /* It runs only if the weights are f16, whose loss is scaled. */
} gir_update_kernel;

enum { GIR_MAX_MOMENTS = 2 };

typedef struct gir_optimizer {
  const char *moments[GIR_MAX_MOMENTS]; /* The suffixes of their names; NULL past the last. */
  const gir_update_kernel *kernels;     /* NULL if there is no update. */

  /* If not 0, a moment is a byte for each element, with an f32 scale for this many. A tensor with
   * fewer than `least_quantized` elements has f32 moments. */
  int64_t quantized_block, least_quantized;
  gir_optimizer_id fused; /* The fused form of the same rule, or 0. */
  /* Each kernel takes all tensors at once, and so has a new result for every one of them. */
  bool is_multi_tensor;
  /* If not 0, the host waits for each tensor's update, and takes this long to get to the next. */
  double tensor_pause_us;
} gir_optimizer;

extern const gir_optimizer gir_optimizers[GIR_OPTIMIZER_COUNT];

/* The bytes of an element of what an optimizer updates: a master weight, or else the weight. */
static inline int64_t gir_updated_width(gir_dtype weight, bool has_master_weights) {
  return gir_max_i64(gir_dtype_size(weight), has_master_weights ? gir_dtype_size(GIR_F32) : 0);
}

#endif
