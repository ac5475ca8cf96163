/* One device's graph for one micro-batch, as a forward and a backward routine for each layer. It is
 * all that a schedule needs of a graph, so the many plans that share one are cheap to compare. */
#ifndef GIR_COST_SCHEDULE_PROFILE_H
#define GIR_COST_SCHEDULE_PROFILE_H

#include "cost/schedule/layers.h"
#include "cost/schedule/pricer.h"

typedef GIR_VEC(const gir_alloc *) gir_allocs;

typedef struct gir_weight {
  const gir_alloc *tensor; /* NULL for an input that is no weight. */
  int64_t elements;
  bool is_param;
  bool is_encoded; /* It is a quantized weight, or the scales of one, and its type is not its size.
                    */
  bool is_trained;
  bool is_expert;     /* ep has split it, so it has the experts' replicas. */
  bool is_narrowed;   /* It has quantized copies for its products. */
  bool is_multiplied; /* It is the matrix of a linear layer, or those of experts. */
  bool is_in_layer;   /* A numbered one; else it belongs to the root module. */
  const gir_alloc *gradient;
  uint32_t gradient_layer; /* The one whose backward pass finishes its gradient. */
} gir_weight;

/* A tensor whose life touches several layers, so that a cut between them has to hand it over. */
typedef struct gir_crossing {
  const gir_alloc *tensor;
  uint32_t maker, freer, last_forward_reader; /* Layers. */
  bool is_made_forward, is_freed_forward;
} gir_crossing;

/* Its routines allocate and free what the graph's ops make. The rest is for their caller. */
typedef struct gir_layer {
  const char *name; /* Its scope, or its first weight's name. */
  const gir_routine *forward, *backward;
  GIR_VEC(uint32_t) weights;       /* Input indices. A tied weight is in several layers. */
  gir_allocs inputs;               /* Those that it is the first to read. */
  gir_allocs outputs, gradients;   /* It leaves these allocated. */
  GIR_VEC(gir_crossing) crossings; /* Over a cut just after it. */
  double sent_bytes;               /* What later layers need of it and of the earlier ones. */
  double partial_bytes;            /* Of the gradients that tp sums at the step's end. */
} gir_layer;

typedef struct gir_profile {
  gir_arena arena;
  gir_graph *graph;
  gir_layout layout;
  gir_task *tasks;               /* By op; NULL if only memory is wanted. */
  gir_measurement *measurements; /* By op; NULL unless times are measured. */
  gir_alloc *allocs;             /* By storage. */
  gir_weight *weights;           /* By input. */
  gir_layering layering;         /* Without a mesh, the whole graph is one layer. */
  gir_layer *layers;
  gir_recipe recipe;
  bool has_backward;
  size_t alloc_count, weight_count; /* Unfolding raises these past the storages and inputs. */
} gir_profile;

/* Takes the static graph over, even if it fails. */
gir_status gir_profile_new(gir_profile **out, gir_graph *graph, gir_pricer *pricer,
                           gir_diags *diags);
void gir_profile_free(gir_profile *profile);
/* For one who replaces them. */
void gir_profile_free_layers(gir_profile *profile);

/* Of one micro-batch, in both directions. */
static inline double gir_layer_pace_us(const gir_layer *layer) {
  return gir_routine_pace_us(layer->forward) + gir_routine_pace_us(layer->backward);
}

#endif
