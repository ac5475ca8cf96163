/* The kernels that PyTorch launches for each op of a graph, and what they find in L2.
 *
 * Most ops are one kernel. Some libraries need another before it, such as a copy of an operand
 * whose strides they cannot follow; its time is part of the op's. */
#ifndef GIR_COST_FRAMEWORK_DISPATCH_H
#define GIR_COST_FRAMEWORK_DISPATCH_H

#include "analysis/work.h"
#include "cost/devices/gpu.h"
#include "cost/model/step.h"
#include "passes/training/options.h"

enum { GIR_MAX_KERNELS_OF_OP = 24 };

typedef struct gir_kernels {
  size_t count;
  gir_kernel items[GIR_MAX_KERNELS_OF_OP];
  gir_host_calls host; /* A dispatch that has none leaves it as it is. */
} gir_kernels;

/* How tokens reach their experts in training. The first two are the values of the option. */
typedef enum gir_expert_exchange {
  GIR_BY_ALL_TO_ALL,
  GIR_BY_DEEPEP,
  GIR_BY_DEEPEP_ACROSS_NODES
} gir_expert_exchange;

typedef struct gir_dispatcher {
  const gir_layout *layout;
  double l2_bytes, storage_bytes;
  gir_sdpa_level sdpa;
  gir_library attention; /* The default leaves the choice to SDPA. */
  double traffic;        /* The bytes moved so far. */
  double *last_touch;    /* By storage: the traffic when it was last used, or 0. */
  bool *is_copied;       /* By value: a matmul has made a copy, which its gradient reuses. */

  /* For frameworks that fuse across ops. gir_dispatch reads none of these. */
  const bool *is_weight_gradient; /* By value: a trained weight's gradient, or a term of it. */
  bool has_f32_gradients;
  bool experts_have_bias;           /* As the last forward product of experts showed. */
  const struct gir_fused_op *fused; /* By op; may be NULL. */
  const gir_gpu *gpu;
  gir_library library;
  bool has_fp8_blocks;           /* As in gir_scenario. */
  bool overlaps_tp, overlaps_ep; /* As --tp-overlap and --ep-overlap. */
  gir_expert_exchange expert_exchange;
} gir_dispatcher;

/* Its result holds the same numbers as its operands, or their sum. */
bool gir_op_passes_on(const gir_op *op);

gir_sdpa_level gir_sdpa_level_of(const gir_gpu *gpu);

/* False if memory is short. */
bool gir_dispatcher_init(gir_dispatcher *out, gir_arena *arena, const gir_layout *layout,
                         const gir_gpu *gpu);
/* Notes that the next kernel, which moves so many bytes, uses a storage. Gives the share of that
 * which has left L2. */
double gir_touch_storage(gir_dispatcher *d, uint32_t storage, double kernel_bytes);
/* Takes the ops that launch something, in their order. */
void gir_dispatch(gir_kernels *out, gir_dispatcher *dispatcher, const gir_op *op,
                  const gir_work *work);

#endif
