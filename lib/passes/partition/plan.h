/* How each op of a graph runs along one axis of the mesh.
 *
 * A split spreads from its seed, forwards and backwards, through every op that can carry it and has
 * no way yet. Settling then takes back the splits that would only have to be gathered again, and
 * puts off the sums that can be merged. Both steps are linear in the graph. */
#ifndef GIR_PASSES_PARTITION_PLAN_H
#define GIR_PASSES_PARTITION_PLAN_H

#include "ops/sharding/rule.h"

/* A port that reads a value. With no op, `port` is a twin: a value that should lie as this one
 * does, as a weight, its gradient and its update should. */
typedef struct gir_link {
  uint32_t op, port;
} gir_link;

#define GIR_TWIN_LINK UINT32_MAX

typedef struct gir_value_plan {
  gir_share share;        /* As stated, or the split that reached it; in the end, how it is kept. */
  gir_share wanted;       /* By all its readers, or whole if they differ. */
  gir_dim least_elements; /* Of a deferred sum that has been smaller; otherwise 0. */
  uint32_t first_link, use_count;
  bool is_stated;
  bool is_wanted;
  bool is_anchored; /* To have it whole would take a collective, or a whole weight. */
  bool is_partial;  /* As its op leaves it. */
  bool has_rest;    /* A partial sum that still lacks some terms that are not partial. */
  bool is_deferred; /* Its one reader takes it as a partial sum. */
} gir_value_plan;

typedef struct gir_op_plan {
  gir_share *shares; /* By port; they count only if it is split. */
  unsigned refusals;
  bool is_split;
  bool defers; /* It works on partial sums, whatever its shares say. */
  /* If not NULL, the op is pinned: its shares stand, and this adds its piece in its rule's place.
   */
  void (*emit)(gir_local_op *local);
} gir_op_plan;

/* A port at which a split stopped, or went on only through a collective. */
typedef struct gir_obstacle {
  const gir_op *op; /* NULL for none. */
  size_t port;
} gir_obstacle;

typedef struct gir_axis_plan {
  const gir_graph *graph;
  gir_context *context;
  int64_t devices;
  gir_arena arena;
  gir_value_plan *values; /* With one more, to end the last value's links. */
  gir_op_plan *ops;
  gir_link *links;
  gir_value *twins;                /* By output: the input that it should lie like, if any. */
  const gir_share **output_wishes; /* By output; NULL where none is stated. */

  /* What the latest spread did. */
  gir_value *reached;
  uint32_t *decided;
  size_t reached_count, decided_count;
  gir_obstacle obstacle; /* The first among the forward ops. */
} gir_axis_plan;

/* Leaves a plan that gir_axis_plan_free accepts. */
gir_status gir_axis_plan_init(gir_axis_plan *plan, const gir_graph *graph, int64_t devices,
                              gir_diags *diags);
void gir_axis_plan_free(gir_axis_plan *plan);

static inline gir_op_plan *gir_plan_of(const gir_axis_plan *plan, const gir_op *op) {
  return &plan->ops[gir_op_index(plan->graph, op)];
}
static inline gir_share gir_planned_share(const gir_axis_plan *plan, const gir_op *op,
                                          size_t port) {
  const gir_op_plan *planned = gir_plan_of(plan, op);
  return planned->is_split ? planned->shares[port] : GIR_WHOLE_SHARE;
}
static inline gir_way gir_planned_way(const gir_axis_plan *plan, const gir_op *op) {
  const gir_op_plan *planned = gir_plan_of(plan, op);
  return (gir_way){plan->graph, op, plan->devices, planned->shares};
}
static inline bool gir_plan_plain_split(gir_share *out, const gir_axis_plan *plan, gir_value value,
                                        size_t dim) {
  return gir_share_split(out, plan->context, gir_value_type(plan->graph, value), dim, 1, 1,
                         plan->devices);
}
/* A view of all of its operand's elements, each once. */
static inline bool gir_op_rearranges(const gir_op *op) {
  return op->def->alias && gir_op_has_trait(op, GIR_LINEAR) &&
         !gir_op_has_trait(op, GIR_TAKES_VIEWS);
}
/* False for an operand that the op only keeps alive. */
bool gir_plan_reads(const gir_op *op, size_t operand);

/* Gives the op's shares, which start whole. */
gir_share *gir_plan_pin(gir_axis_plan *plan, const gir_op *op, void (*emit)(gir_local_op *local));

/* spread.c. The seed must have no other split yet. A trial ends at its first obstacle. */
void gir_plan_spread(gir_axis_plan *plan, gir_value seed, gir_share split, bool is_trial);
/* Takes back the latest spread. */
void gir_plan_undo(gir_axis_plan *plan);

/* sections.c: the split of a value's last dim in which each slice that is taken of it is split.
 * False if there are no such slices, or they do not divide evenly. */
bool gir_plan_sections(gir_share *out, bool *feeds_mixer, const gir_axis_plan *plan,
                       gir_value value);

/* Which layers a tensor group splits by their features. It splits the tokens of experts that it
 * does not, unless those are pinned. */
typedef enum gir_tensor_layers {
  GIR_ALL_LAYERS,
  GIR_DENSE_LAYERS,
  GIR_EXPERT_LAYERS
} gir_tensor_layers;

/* The automatic seeds. Each says whether it found anything to split. */
bool gir_plan_data_parallel(gir_axis_plan *plan);
bool gir_plan_context_parallel(gir_axis_plan *plan, bool exchanges_heads);
gir_status gir_plan_tensor_parallel(bool *found, gir_axis_plan *plan, gir_tensor_layers layers,
                                    bool splits_sequence, gir_diags *diags);

/* sums.c: a step of settling. */
void gir_plan_defer_sums(gir_axis_plan *plan);
/* settle.c */
void gir_plan_settle(gir_axis_plan *plan);

/* emit.c: one device's graph, along the first axis of `mesh` that is not yet partitioned. */
gir_status gir_plan_emit(gir_graph **out, const gir_axis_plan *plan, const gir_mesh *mesh,
                         gir_diags *diags);

#endif
