/* Finding a graph's linear layers and experts. */
#ifndef GIR_OPS_LINEAR_H
#define GIR_OPS_LINEAR_H

#include "ir/builder.h"

/* In the metadata: the weights of plain layers that this step does not run, each on a line. */
#define GIR_META_IDLE_LAYERS "idle_layers"

typedef struct gir_linear_layer {
  gir_value weight; /* A float param. */
  bool stores_outputs_first;
  gir_dim inputs, outputs;
} gir_linear_layer;

/* Whether the op is a matmul by a param or its transpose, with a bias of one row or none. */
bool gir_find_linear_layer(gir_linear_layer *out, const gir_graph *graph, const gir_op *op);
/* The same for a grouped_matmul, whose weight has such a matrix for each expert. */
bool gir_find_experts(gir_linear_layer *out, const gir_graph *graph, const gir_op *op);
bool gir_has_experts(const gir_graph *graph);

/* Whether its weight's name or its scope has one of these dotted parts, which are shell globs
 * between commas. */
bool gir_linear_layer_is_named(const gir_graph *graph, const gir_op *op, gir_linear_layer layer,
                               const char *patterns);

/* Quantizers and adapters treat these kinds apart. */
typedef enum gir_layer_kind {
  GIR_NO_LAYER,
  GIR_PLAIN_LAYER,
  GIR_EXPERTS_LAYER,
  GIR_ROUTER_LAYER,
  GIR_HEAD_LAYER,
  GIR_EMBEDDING_LAYER /* A table that is not a head too. Its gathers count as other uses. */
} gir_layer_kind;

typedef struct gir_layer_weight {
  gir_linear_layer layer;
  gir_layer_kind kind;
  bool is_idle;        /* No op runs it. */
  uint32_t other_uses; /* Than as the weight of a layer. A tied embedding has some. */
} gir_layer_weight;

/* By value. NULL if memory is short. */
gir_layer_weight *gir_find_layer_weights(gir_arena *arena, const gir_graph *graph);

/* Notes in the builder's graph the plain layers of `full` that it lacks: those whose weights are
 * not marked in `is_read`, which is by value of `full`, or all if that is NULL. */
void gir_note_idle_layers(gir_builder *b, const gir_graph *full, const bool *is_read);

#endif
