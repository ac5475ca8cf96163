/* What replicas add to a pass: the gathering of sharded weights, and the sums of gradients. */
#ifndef GIR_COST_SCHEDULE_REPLICAS_H
#define GIR_COST_SCHEDULE_REPLICAS_H

#include "cost/schedule/stage.h"

/* One chunk's pass over one micro-batch, while it is emitted. Set the first four. */
typedef struct gir_chunk_pass {
  const gir_stage *stage;
  gir_layer_span layers;
  gir_turn turn;
  gir_phase phase;
  gir_replicated bucket_bytes; /* Of the gradients that are not yet on their way. */
  int64_t bucket_tensors;
  const gir_alloc *being_reduced;
  bool allocates_late; /* The buffer of a gather is left for the caller to allocate. */
} gir_chunk_pass;

static inline const gir_layer *gir_layer_at(const gir_chunk_pass *p, size_t index) {
  return &p->stage->terms->profile->layers[index];
}

/* Nothing hides it unless it runs beside the kernels. */
const gir_task *gir_collective_task(const gir_stage *stage, gir_collective_shape shape,
                                    gir_phase phase, gir_step_part part, bool is_beside);
/* Emits nothing for one device or no bytes. */
void gir_communicate(const gir_stage *stage, gir_collective_shape shape, gir_phase phase,
                     gir_step_part part, gir_stream_id stream);

/* A pass calls these in this order, the middle one for each layer in place of its routine. */
void gir_replicas_begin(gir_chunk_pass *p);
void gir_replicas_run_layer(gir_chunk_pass *p, size_t layer);
void gir_replicas_end(gir_chunk_pass *p);

/* How long a device waits for the slowest of its ep group, as a share of its kernels' time. */
double gir_expert_wait_share(const gir_pricer *pricer, const gir_strategy *strategy);

/* Before the update, and after it. */
void gir_replicas_finish_gradients(const gir_stage *stage);
void gir_replicas_share_update(const gir_stage *stage);

#endif
