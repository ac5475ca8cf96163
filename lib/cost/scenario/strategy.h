/* One way to spread a step over devices. A step on one device has every number at 1. */
#ifndef GIR_COST_SCENARIO_STRATEGY_H
#define GIR_COST_SCENARIO_STRATEGY_H

#include "cost/framework/framework.h"
#include "ir/mesh.h"

enum { GIR_MAX_DEVICES = 1 << 20 };

typedef enum gir_parallel_axis {
  GIR_DP,
  GIR_TP,
  GIR_PP,
  GIR_CP,
  GIR_EP,
  GIR_PARALLEL_AXES
} gir_parallel_axis;

typedef struct gir_axis_def {
  const char *name, *meaning; /* "dp" and "data". */
  /* Devices are numbered along the axis with the lowest first, as Megatron-LM numbers them. So tp
   * and cp are the first to share a node. An axis with 0 adds no devices. */
  int nesting;
} gir_axis_def;

extern const gir_axis_def gir_parallel_axes[GIR_PARALLEL_AXES];

/* In any case. GIR_PARALLEL_AXES if there is none of that name. */
gir_parallel_axis gir_find_parallel_axis(gir_text name);

typedef struct gir_degrees {
  int64_t of[GIR_PARALLEL_AXES];
} gir_degrees;

/* A degree of 0, which was left open, counts as 1. */
int64_t gir_device_count(const gir_degrees *mesh);
/* How far apart the numbers of neighbours along an axis are. */
int64_t gir_axis_stride(const gir_degrees *mesh, gir_parallel_axis axis);
/* The devices that hold the same weights, those of experts or the others. */
gir_axis_group gir_replicas_of(const gir_degrees *mesh, bool of_experts);
/* Whether the experts' group reaches beyond a tensor group, which then has to split the tokens. */
static inline bool gir_experts_split_tokens(const gir_degrees *mesh) {
  return mesh->of[GIR_TP] > 1 && mesh->of[GIR_EP] > 1 && mesh->of[GIR_TP] % mesh->of[GIR_EP] != 0;
}
/* "dp=4,tp=2,pp=1", and cp and ep if they are above 1. */
void gir_print_degrees(gir_buffer *out, const gir_degrees *mesh);

#define GIR_RECOMPUTE_NAMES "none|attention|modules|full"

typedef enum gir_recompute {
  GIR_RECOMPUTE_NONE,
  GIR_RECOMPUTE_ATTENTION,
  GIR_RECOMPUTE_MODULES,
  GIR_RECOMPUTE_FULL,
  GIR_RECOMPUTE_COUNT
} gir_recompute;

#define GIR_CONTEXT_METHOD_NAMES "ring|all-to-all"

typedef enum gir_context_method { GIR_CONTEXT_RING, GIR_CONTEXT_ALL_TO_ALL } gir_context_method;

typedef struct gir_strategy {
  gir_degrees mesh;
  int64_t micro_batch;
  int64_t interleave; /* The chunks of the model on each pipeline stage. */
  gir_zero_stage zero;
  gir_recompute recompute;
  bool sequence_parallel;
  gir_context_method context_method;
} gir_strategy;

/* What one replica gets of a global batch. An uneven split is costed by its largest piece. */
static inline int64_t gir_replica_batch(const gir_strategy *strategy, int64_t batch) {
  return gir_ceil_div(batch, strategy->mesh.of[GIR_DP]);
}

static inline int64_t gir_micro_batch_count(const gir_strategy *strategy, int64_t batch) {
  return gir_replica_batch(strategy, batch) / strategy->micro_batch;
}

#endif
