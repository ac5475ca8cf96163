/* Expert parallelism. It takes three steps, between which the other axes are partitioned:
 *
 * 1. unsort.c leaves a mixture's rows in the order of their tokens, so that any axis can split
 * them.
 * 2. route.c has each row visit the device with its expert.
 * 3. expert_parallel.c then splits the experts' weights. */
#ifndef GIR_PASSES_PARTITION_EXPERTS_H
#define GIR_PASSES_PARTITION_EXPERTS_H

#include "ops/ops.h"
#include "passes/partition/plan.h"
#include "passes/pass.h"

/* The operand of either grouped product that names each row's expert. */
enum { GIR_EXPERTS_OPERAND = 2 };

static inline bool gir_op_runs_experts(const gir_op *op) {
  return op->def == &gir_op_grouped_matmul || op->def == &gir_op_grouped_matmul_weight_grad;
}

/* rows.c. Whether each row of an op's results needs only the same row of some operands, for which
 * `out` gets a bit each, and the whole of the others. */
bool gir_op_is_rowwise(uint32_t *out, const gir_graph *graph, const gir_op *op);
/* The vector of which a value repeats an element along each row, or else the value itself. */
gir_value gir_row_source(const gir_graph *graph, gir_value value);
/* Whether the op is a gather or a scatter along the first dim. */
bool gir_op_indexes_rows(const gir_op *op);

/* NULL if the graph has no such sort, or its outputs might depend on one. */
gir_status gir_unsort_experts(gir_graph **out, const gir_graph *graph, gir_diags *diags);

typedef struct gir_expert_routing {
  gir_axis_group group;    /* Each of its devices has other experts. */
  gir_axis_group replicas; /* These have the same ones, and sum their gradients. */
  bool is_local;           /* The group's devices have the same rows. */
  bool is_balanced;        /* A device has room for an even share of the rows, and not for all. */
} gir_expert_routing;

/* Its result is right only once gir_plan_expert_parallel has split it. */
gir_status gir_route_experts(gir_graph **out, const gir_graph *graph,
                             const gir_expert_routing *routing, gir_diags *diags);

/* expert_parallel.c. The seeds along ep. */
void gir_plan_expert_parallel(gir_axis_plan *plan);
/* For the tensor group of a local routing: each device has some of the rows' results. */
void gir_pin_local_experts(gir_axis_plan *plan);
/* For those in that group which split one expert: the group's sum takes in theirs. */
void gir_leave_experts_partial(gir_axis_plan *plan);
/* Refuses a settled plan, along an axis before the routing, that the routing cannot build on. */
gir_status gir_check_expert_rows(const gir_axis_plan *plan, const char *axis, gir_diags *diags);

#endif
