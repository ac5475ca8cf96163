/* One stage of a pipeline while its program is emitted. schedule.c orders its micro-batches,
 * passes.c emits each pass, replicas.c what replicas add to it, and weights.c what is kept for
 * weights. */
#ifndef GIR_COST_SCHEDULE_STAGE_H
#define GIR_COST_SCHEDULE_STAGE_H

#include "cost/schedule/schedule.h"
#include "cost/simulator/emitter.h"

/* Bytes that replicas exchange. Under ep, the experts have other replicas than the rest. */
typedef struct gir_replicated {
  gir_wide all, of_experts;
} gir_replicated;

/* A layer's part in what replicas exchange. Of a tied weight's gradient, a stage counts one. */
typedef struct gir_layer_traffic {
  gir_replicated weight_bytes;
  gir_replicated trained_bytes;  /* Of the gradients as autograd makes them, */
  gir_replicated gradient_bytes; /* and in the type in which they are summed. */
  gir_wide shard_bytes;          /* One replica's share of those. */
  int64_t trained_tensors;
  /* Each is NULL unless the replication has such a buffer. */
  const gir_alloc *gathered, *unsharded, *reduced, *gradient_shard;
} gir_layer_traffic;

typedef struct gir_stage {
  gir_emitter *e;
  const gir_schedule_terms *terms;
  const gir_scenario *scenario;
  const gir_replication *replication;
  size_t index;
  gir_layer_traffic *traffic; /* By layer, for all stages. */
  int64_t replicas[2];        /* By whether they are the experts'. */
  int64_t shards[2];          /* Likewise: those of them that share one copy. */
  /* What FSDP's root module has: the weights outside the numbered layers. NULL if those go with the
   * first and the last layer. */
  gir_layer_traffic *root;
  const gir_alloc **root_gradients;
  size_t root_gradient_count;
  const gir_weight **weights; /* Each once. */
  size_t weight_count;
  gir_stored_params stored;
  gir_replicated trained_bytes, gradient_bytes;
  gir_wide tied_bytes; /* Of the gradients that other stages have terms of. */
  int64_t tied_stages; /* The most stages that hold one of those. */
} gir_stage;

/* Finds the weights of all stages, of which the members up to `traffic` are set. */
void gir_place_weights(gir_stage *stages);
/* Allocates what is there all through the step. */
void gir_emit_resident(gir_stage *stage);
void gir_emit_update(const gir_stage *stage);

/* Where a micro-batch comes among those of a step. */
typedef struct gir_turn {
  bool is_first, is_last;
} gir_turn;

void gir_emit_forward(const gir_stage *stage, size_t chunk, gir_turn turn);
void gir_emit_backward(const gir_stage *stage, size_t chunk, gir_turn turn);
/* What follows the last pass: the gradients are made whole, and the weights updated. */
void gir_emit_step_end(const gir_stage *stage);
/* What follows a prefill under --step generate. */
void gir_emit_decoding(const gir_stage *stage);

/* A CUDA graph has no host to wait, and nor has a target without a model. */
static inline void gir_emit_sync(const gir_stage *stage, double pause_us) {
  if (stage->terms->pricer->target->model && stage->scenario->time.launch == GIR_LAUNCH_EAGER)
    gir_emit_event(stage->e, (gir_schedule_event){GIR_DO_SYNC, .pause_us = pause_us});
}

static inline gir_axis_group gir_stage_replicas(const gir_stage *stage, bool of_experts) {
  return gir_replicas_of(&stage->terms->strategy->mesh, of_experts);
}

/* Of all but the experts, which have no more. */
static inline int64_t gir_replica_count(const gir_stage *stage) { return stage->replicas[false]; }

/* Those that some other device has too. */
static inline gir_wide gir_shared_bytes(const gir_stage *stage, gir_replicated bytes) {
  return gir_replica_count(stage) == 1
             ? 0
             : bytes.all - (stage->replicas[true] == 1 ? bytes.of_experts : 0);
}

#endif
