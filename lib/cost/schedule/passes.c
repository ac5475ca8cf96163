/* A chunk's forward and backward pass over one micro-batch, with what is exchanged around them:
 * activations between stages, and weights and gradients between replicas. */
#include "cost/devices/collectives.h"
#include "cost/schedule/stage.h"
#include "ops/language_model.h"

/* DistributedDataParallel's default: gradients wait until there are this many bytes of them. */
enum { BUCKET_BYTES = 25 << 20 };

typedef struct pass {
  const gir_stage *stage;
  gir_layer_span layers;
  gir_turn turn;
  gir_phase phase;
  gir_replicated bucket_bytes; /* Of the gradients that are not yet on their way. */

  const gir_alloc *being_reduced;
} pass;

static const gir_layer *layer_at(const pass *p, size_t index) {
  return &p->stage->terms->profile->layers[index];
}

static bool is_pipelined(const gir_stage *stage) { return stage->terms->cuts->stages > 1; }

/* Nothing hides a collective on the main stream. */
static const gir_task *collective(const gir_stage *stage, gir_collective_shape shape,
                                  gir_phase phase, gir_step_part part, gir_stream_id stream) {
  gir_task task = gir_price_collective(stage->terms->pricer, shape);
  task.phase = phase;
  task.part = part;
  task.hidden_us = stream == GIR_MAIN_STREAM ? 0 : task.hidden_us;
  return gir_new_task(stage->e, task);
}

static void communicate(const gir_stage *stage, gir_collective_shape shape, gir_phase phase,
                        gir_step_part part, gir_stream_id stream) {
  if (shape.group.devices > 1 && shape.bytes > 0)
    gir_emit_task(stage->e, collective(stage, shape, phase, part, stream), stream);
}

static gir_collective_shape along(const gir_stage *stage, gir_parallel_axis axis,
                                  gir_collective_kind kind, double bytes) {
  const gir_degrees *mesh = &stage->terms->strategy->mesh;
  return (gir_collective_shape){kind, bytes, {mesh->of[axis]}, gir_axis_stride(mesh, axis)};
}

static void among_replicas(const pass *p, gir_collective_kind kind, gir_replicated bytes,
                           gir_stream_id stream) {
  for (int of_experts = 0; of_experts <= (bytes.of_experts > 0); of_experts++) {
    gir_axis_group group = gir_stage_replicas(p->stage, of_experts);
    gir_wide own = of_experts ? bytes.of_experts : bytes.all - bytes.of_experts;
    communicate(p->stage, (gir_collective_shape){kind, (double)own, {group.devices}, group.stride},
                p->phase, GIR_PART_DATA_PARALLEL, stream);
  }
}

/* A kernel for each tensor. Together they read and write so many bytes. */
static void stream_through(const pass *p, const char *kind, gir_step_part part, gir_wide bytes,
                           int64_t tensors) {
  gir_task task = {NULL, kind, "", .bytes_moved = bytes, .phase = p->phase, .part = part};
  task = gir_price_pass(p->stage->terms->pricer, task, tensors, 0, 0);
  /* A measurement leaves out what replicas exchange, and so the copies that serve that. */
  if (task.launches && (task.source == GIR_TIME_KNOWN || part != GIR_PART_DATA_PARALLEL))
    gir_emit_task(p->stage->e, gir_new_task(p->stage->e, task), GIR_MAIN_STREAM);
}

static gir_wide bytes_in(const gir_allocs *tensors) {
  gir_wide bytes = 0;
  for (size_t i = 0; i < tensors->count; i++)
    bytes += tensors->items[i]->bytes;
  return bytes;
}

static void free_all(const pass *p, const gir_allocs *tensors) {
  for (size_t i = 0; i < tensors->count; i++)
    gir_emit_free(p->stage->e, tensors->items[i]);
}

/* Between stages. */

static bool scatters_sends(const gir_stage *stage) {
  return stage->scenario->framework->scatters_sends && !stage->terms->strategy->sequence_parallel;
}

static void send(const pass *p, gir_direction direction, double bytes) {
  const gir_stage *stage = p->stage;
  const gir_degrees *mesh = &stage->terms->strategy->mesh;
  const gir_gpu *gpu = stage->terms->pricer->target->model;
  int64_t stages = mesh->of[GIR_PP], width = gir_axis_stride(mesh, GIR_PP),
          from = (int64_t)stage->index;
  int64_t to = (from + (direction == GIR_TO_NEXT ? 1 : stages - 1)) % stages;
  bool is_in_node = gpu && gir_share_node(gpu, (gir_axis_group){stages, width},
                                          gir_min_i64(from, to), gir_max_i64(from, to));
  gir_collective_shape shape = {GIR_SEND,
                                scatters_sends(stage) ? bytes / (double)mesh->of[GIR_TP] : bytes,
                                {2, is_in_node ? 2 : 1}};
  const gir_task *task =
      collective(stage, shape, p->phase, GIR_PART_PIPELINE_SENDS, GIR_MAIN_STREAM);
  gir_emit_event(stage->e, (gir_schedule_event){GIR_DO_SEND, .direction = direction, .task = task});
}

static void receive(const pass *p, gir_direction direction, double bytes) {
  gir_emit_event(p->stage->e, (gir_schedule_event){GIR_DO_RECEIVE, .direction = direction});
  if (scatters_sends(p->stage))
    communicate(p->stage, along(p->stage, GIR_TP, GIR_ALL_GATHER, bytes), p->phase,
                GIR_PART_PIPELINE_SENDS, GIR_MAIN_STREAM);
}

/* A tensor that another chunk makes comes into being as the pass that needs it begins. One that
 * another chunk would free is freed as the last pass here ends. */
static void hand_over(const pass *p, const gir_crossing *c, bool is_entering) {
  size_t first = p->layers.first, end = p->layers.end;
  bool is_made = first <= c->maker && c->maker < end,
       is_freed = first <= c->freer && c->freer < end;
  bool comes_forward = c->is_made_forward && c->maker < first;
  bool ends_forward = c->is_freed_forward || c->freer >= end;
  bool is_forward = p->phase == GIR_PHASE_FORWARD;
  if (!is_made && !is_freed && !(comes_forward && c->last_forward_reader >= first))
    return;
  if (is_entering && !is_made && comes_forward == is_forward)
    gir_emit_allocate(p->stage->e, c->tensor);
  if (!is_entering && !is_freed && ends_forward == is_forward)
    gir_emit_free(p->stage->e, c->tensor);
}

static void hand_over_tensors(const pass *p, bool is_entering) {
  size_t first = p->layers.first;
  for (size_t i = 0; first > 0 && i < layer_at(p, first - 1)->crossings.count; i++)
    hand_over(p, &layer_at(p, first - 1)->crossings.items[i], is_entering);
  const gir_layer *last = layer_at(p, p->layers.end - 1);
  for (size_t i = 0; i < last->crossings.count; i++) {
    const gir_crossing *c = &last->crossings.items[i];
    if (c->maker >= first && c->freer >= first) /* Else it has crossed the first cut too. */
      hand_over(p, c, is_entering);
  }
}

/* Between replicas. */

/* Whether a layer's whole weights stay from its forward pass to its backward pass. Those of the
 * last layer would be needed again at once. */
static bool stays_gathered(const pass *p, size_t layer) {
  return p->stage->replication->keeps_gathered ||
         (!is_pipelined(p->stage) && layer + 1 == p->layers.end);
}

/* With several micro-batches in flight, weights that stay are gathered once for all of them. */
static bool is_gathered_once(const pass *p) {
  return p->stage->replication->keeps_gathered && is_pipelined(p->stage);
}

static bool gathers(const pass *p, size_t layer) {
  if (!p->stage->replication->shards_weights || layer < p->layers.first || layer >= p->layers.end)
    return false;
  return p->phase == GIR_PHASE_FORWARD ? p->turn.is_first || !is_gathered_once(p)
                                       : !stays_gathered(p, layer);
}

static void prefetch(const pass *p, size_t layer) {
  if (!gathers(p, layer))
    return;
  gir_emit_allocate(p->stage->e, p->stage->traffic[layer].gathered);
  among_replicas(p, GIR_ALL_GATHER, p->stage->traffic[layer].weight_bytes, GIR_GATHER_STREAM);
}

/* Each weight is copied out of the buffer that it is gathered into. */
static void await_weights(const pass *p, size_t layer) {
  if (!gathers(p, layer))
    return;
  gir_emit_wait(p->stage->e, GIR_GATHER_STREAM);
  stream_through(p, "copy", GIR_PART_DATA_PARALLEL, 2 * p->stage->traffic[layer].weight_bytes.all,
                 1);
}

static void finish_reduction(pass *p) {
  if (p->being_reduced)
    gir_emit_wait(p->stage->e, GIR_REDUCE_STREAM);
  gir_emit_free(p->stage->e, p->being_reduced);
  p->being_reduced = NULL;
}

/* A replica keeps only its share of the gradients, and so passes the rest on each time. */
static void scatter_gradients(pass *p, size_t layer) {
  const gir_layer_traffic *t = &p->stage->traffic[layer];
  const gir_allocs *gradients = &layer_at(p, layer)->gradients;
  finish_reduction(p);
  if (!p->stage->scenario->framework->accumulates_in_place) {
    gir_emit_allocate(p->stage->e, t->reduced);
    stream_through(p, "copy", GIR_PART_DATA_PARALLEL, bytes_in(gradients) + t->gradient_bytes.all,
                   1);
  }
  free_all(p, gradients);
  p->being_reduced = t->reduced;
  among_replicas(p, GIR_REDUCE_SCATTER, t->gradient_bytes, GIR_REDUCE_STREAM);
  if (p->turn.is_first)
    gir_emit_allocate(p->stage->e, t->gradient_shard);
  else
    stream_through(p, "add", GIR_PART_COMPUTE, 3 * t->shard_bytes, t->trained_tensors);
}

/* The first micro-batch's gradients stay, and later ones are added to them. They are summed over
 * the replicas during the last backward pass. */
static void accumulate_gradients(pass *p, size_t layer) {
  const gir_replication *r = p->stage->replication;
  const gir_allocs *gradients = &layer_at(p, layer)->gradients;
  if (!p->turn.is_first) {
    stream_through(p, "add", GIR_PART_COMPUTE, 3 * bytes_in(gradients), (int64_t)gradients->count);
    free_all(p, gradients);
  }
  p->bucket_bytes.all += p->stage->traffic[layer].gradient_bytes.all;
  p->bucket_bytes.of_experts += p->stage->traffic[layer].gradient_bytes.of_experts;

  bool is_full = p->bucket_bytes.all >= BUCKET_BYTES || layer == p->layers.first;
  if (!p->turn.is_last || gir_replica_count(p->stage) == 1 || !is_full)
    return;
  if (r->has_buckets)
    stream_through(p, "copy", GIR_PART_DATA_PARALLEL,
                   2 * gir_shared_bytes(p->stage, p->bucket_bytes), 1);
  among_replicas(p, r->shards_state && !r->has_buckets ? GIR_REDUCE_SCATTER : GIR_ALL_REDUCE,
                 p->bucket_bytes, GIR_REDUCE_STREAM);
  p->bucket_bytes = (gir_replicated){0};
}

/* The passes. */

static pass begin_pass(const gir_stage *stage, size_t chunk, gir_turn turn, gir_phase phase) {
  return (pass){stage, gir_chunk_layers(stage->terms->cuts, stage->index, chunk), turn, phase};
}

void gir_emit_forward(const gir_stage *stage, size_t chunk, gir_turn turn) {
  pass p = begin_pass(stage, chunk, turn, GIR_PHASE_FORWARD);
  size_t first = p.layers.first, end = p.layers.end;
  for (size_t layer = first; layer < end; layer++)
    for (size_t i = 0; i < layer_at(&p, layer)->inputs.count; i++)
      gir_emit_allocate(stage->e, layer_at(&p, layer)->inputs.items[i]);
  prefetch(&p, first);
  hand_over_tensors(&p, true);
  if (first > 0)
    receive(&p, GIR_TO_NEXT, layer_at(&p, first - 1)->sent_bytes);
  for (size_t layer = first; layer < end; layer++) {
    await_weights(&p, layer);
    prefetch(&p, layer + 1);
    gir_emit_call(stage->e, layer_at(&p, layer)->forward, 1);
    if (!stays_gathered(&p, layer))
      gir_emit_free(stage->e, stage->traffic[layer].gathered);
  }
  if (end < stage->terms->profile->layering.count)
    send(&p, GIR_TO_NEXT, layer_at(&p, end - 1)->sent_bytes);
  hand_over_tensors(&p, false);
}

/* Trainer looks at each loss. A model of transformers begins by looking at its mask or positions.
 */
static bool waits_after_backward(const gir_stage *stage, gir_turn turn) {
  const gir_framework *framework = stage->scenario->framework;
  return !is_pipelined(stage) &&
         (framework->loss_pause_us > 0 ||
          (!turn.is_last && framework->uses_sdpa &&
           gir_graph_metadata(stage->terms->profile->graph, GIR_META_MODEL_TYPE)));
}

void gir_emit_backward(const gir_stage *stage, size_t chunk, gir_turn turn) {
  pass p = begin_pass(stage, chunk, turn, GIR_PHASE_BACKWARD);
  size_t first = p.layers.first, end = p.layers.end;
  prefetch(&p, end - 1);
  hand_over_tensors(&p, true);
  if (end < stage->terms->profile->layering.count)
    receive(&p, GIR_TO_PREVIOUS, layer_at(&p, end - 1)->sent_bytes);
  for (size_t layer = end; layer-- > first;) {
    await_weights(&p, layer);
    prefetch(&p, layer - 1);
    if (stage->scenario->framework->accumulates_in_place)
      gir_emit_allocate(stage->e, stage->traffic[layer].reduced);
    gir_emit_call(stage->e, layer_at(&p, layer)->backward, 1);
    if (turn.is_last || !is_gathered_once(&p))
      gir_emit_free(stage->e, stage->traffic[layer].gathered);
    (stage->replication->shards_gradients ? scatter_gradients : accumulate_gradients)(&p, layer);
  }
  if (first > 0)
    send(&p, GIR_TO_PREVIOUS, layer_at(&p, first - 1)->sent_bytes);
  hand_over_tensors(&p, false);
  finish_reduction(&p);
  if (waits_after_backward(stage, turn))
    gir_emit_sync(stage, stage->scenario->framework->loss_pause_us);
  /* The program still holds the last micro-batch and its loss while the optimizer steps. */
  for (size_t layer = first; !turn.is_last && layer < end; layer++) {
    free_all(&p, &layer_at(&p, layer)->inputs);
    free_all(&p, &layer_at(&p, layer)->outputs);
  }
}

static void meet_other_stages(const gir_stage *stage, gir_step_part part) {
  if (is_pipelined(stage))
    gir_emit_event(stage->e, (gir_schedule_event){GIR_DO_BARRIER, .part = part});
}

/* The holders of a tied weight are taken to be evenly spaced from the first stage to the last. */
static void sum_tied_gradients(const gir_stage *stage) {
  if (stage->tied_stages < 2)
    return;
  gir_collective_shape shape = along(stage, GIR_PP, GIR_ALL_REDUCE, (double)stage->tied_bytes);
  shape.stride *= (shape.group.devices - 1) / (stage->tied_stages - 1);
  shape.group.devices = stage->tied_stages;
  communicate(stage, shape, GIR_PHASE_BACKWARD, GIR_PART_PIPELINE_SENDS, GIR_MAIN_STREAM);
}

/* The stages update at once, as they do when the gradients are clipped by their common norm. */
void gir_emit_step_end(const gir_stage *stage) {
  const gir_replication *r = stage->replication;
  pass p = {stage, .phase = GIR_PHASE_BACKWARD};
  meet_other_stages(stage, GIR_PART_BUBBLE);
  if (gir_replica_count(stage) > 1) {
    gir_emit_wait(stage->e, GIR_REDUCE_STREAM);
    stream_through(&p, "copy", GIR_PART_DATA_PARALLEL,
                   r->has_buckets ? 2 * gir_shared_bytes(stage, stage->gradient_bytes) : 0, 1);
    meet_other_stages(stage, GIR_PART_DATA_PARALLEL);
  }
  double partial_bytes = 0;
  GIR_FOR_EACH_LAYER_OF_STAGE (layer, chunk, stage->terms->cuts, stage->index)
    partial_bytes += layer_at(&p, layer)->partial_bytes;
  communicate(stage, along(stage, GIR_TP, GIR_ALL_REDUCE, partial_bytes), p.phase,
              GIR_PART_TENSOR_PARALLEL, GIR_MAIN_STREAM);
  sum_tied_gradients(stage);
  meet_other_stages(stage, GIR_PART_PIPELINE_SENDS);

  gir_emit_update(stage);
  meet_other_stages(stage, GIR_PART_UPDATE);
  p.phase = GIR_PHASE_UPDATE;
  if (stage->scenario->optimizer->kernels && r->shards_state && !r->shards_weights)
    among_replicas(&p, GIR_ALL_GATHER, stage->trained_bytes, GIR_MAIN_STREAM);
  meet_other_stages(stage, GIR_PART_DATA_PARALLEL);
  if (stage->terms->profile->has_backward && stage->scenario->framework->step_pause_us > 0)
    gir_emit_sync(stage, stage->scenario->framework->step_pause_us);
}
