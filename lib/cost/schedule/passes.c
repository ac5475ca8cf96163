/* A chunk's forward and backward pass over one micro-batch, with what is exchanged around them:
 * activations between stages, and weights and gradients between replicas. */
#include "cost/devices/collectives.h"
#include "cost/schedule/replicas.h"
#include "ops/language_model.h"

typedef gir_chunk_pass pass;

static bool is_pipelined(const gir_stage *stage) { return stage->terms->cuts->stages > 1; }

static gir_collective_shape along(const gir_stage *stage, gir_parallel_axis axis,
                                  gir_collective_kind kind, double bytes) {
  const gir_degrees *mesh = &stage->terms->strategy->mesh;
  return (gir_collective_shape){kind, bytes, {mesh->of[axis]}, gir_axis_stride(mesh, axis)};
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
  bool overlaps = stage->scenario->framework->overlaps_sends && stage->terms->cuts->chunks > 1;
  const gir_task *task =
      gir_collective_task(stage, shape, p->phase, GIR_PART_PIPELINE_SENDS, overlaps);
  gir_emit_event(stage->e, (gir_schedule_event){GIR_DO_SEND, .direction = direction, .task = task});
}

static void receive(const pass *p, gir_direction direction, double bytes) {
  gir_emit_event(p->stage->e, (gir_schedule_event){GIR_DO_RECEIVE, .direction = direction});
  if (scatters_sends(p->stage))
    gir_communicate(p->stage, along(p->stage, GIR_TP, GIR_ALL_GATHER, bytes), p->phase,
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
  for (size_t i = 0; first > 0 && i < gir_layer_at(p, first - 1)->crossings.count; i++)
    hand_over(p, &gir_layer_at(p, first - 1)->crossings.items[i], is_entering);
  const gir_layer *last = gir_layer_at(p, p->layers.end - 1);
  for (size_t i = 0; i < last->crossings.count; i++) {
    const gir_crossing *c = &last->crossings.items[i];
    if (c->maker >= first && c->freer >= first) /* Else it has crossed the first cut too. */
      hand_over(p, c, is_entering);
  }
}

/* The passes. */

static pass begin_pass(const gir_stage *stage, size_t chunk, gir_turn turn, gir_phase phase) {
  return (pass){stage, gir_chunk_layers(stage->terms->cuts, stage->index, chunk), turn, phase};
}

void gir_emit_forward(const gir_stage *stage, size_t chunk, gir_turn turn) {
  pass p = begin_pass(stage, chunk, turn, GIR_PHASE_FORWARD);
  size_t first = p.layers.first, end = p.layers.end;
  for (size_t layer = first; layer < end; layer++)
    for (size_t i = 0; i < gir_layer_at(&p, layer)->inputs.count; i++)
      gir_emit_allocate(stage->e, gir_layer_at(&p, layer)->inputs.items[i]);
  gir_replicas_begin(&p);
  hand_over_tensors(&p, true);
  if (first > 0)
    receive(&p, GIR_TO_NEXT, gir_layer_at(&p, first - 1)->sent_bytes);
  for (size_t layer = first; layer < end; layer++)
    gir_replicas_run_layer(&p, layer);
  if (end < stage->terms->profile->layering.count)
    send(&p, GIR_TO_NEXT, gir_layer_at(&p, end - 1)->sent_bytes);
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
  gir_replicas_begin(&p);
  hand_over_tensors(&p, true);
  if (end < stage->terms->profile->layering.count)
    receive(&p, GIR_TO_PREVIOUS, gir_layer_at(&p, end - 1)->sent_bytes);
  for (size_t layer = end; layer-- > first;)
    gir_replicas_run_layer(&p, layer);
  if (first > 0)
    send(&p, GIR_TO_PREVIOUS, gir_layer_at(&p, first - 1)->sent_bytes);
  hand_over_tensors(&p, false);
  gir_replicas_end(&p);
  if (waits_after_backward(stage, turn))
    gir_emit_sync(stage, stage->scenario->framework->loss_pause_us);
  /* The program still holds the last micro-batch and its loss while the optimizer steps. */
  for (size_t layer = first; !turn.is_last && layer < end; layer++) {
    free_all(&p, &gir_layer_at(&p, layer)->inputs);
    free_all(&p, &gir_layer_at(&p, layer)->outputs);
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
  gir_communicate(stage, shape, GIR_PHASE_BACKWARD, GIR_PART_PIPELINE_SENDS, GIR_MAIN_STREAM);
}

/* The stages update at once, as they do when the gradients are clipped by their common norm. */
void gir_emit_step_end(const gir_stage *stage) {
  pass p = {stage, .phase = GIR_PHASE_BACKWARD};
  meet_other_stages(stage, GIR_PART_BUBBLE);
  if (gir_replica_count(stage) > 1) {
    gir_replicas_finish_gradients(stage);
    meet_other_stages(stage, GIR_PART_DATA_PARALLEL);
  }
  double partial_bytes = 0;
  GIR_FOR_EACH_LAYER_OF_STAGE (layer, chunk, stage->terms->cuts, stage->index)
    partial_bytes += gir_layer_at(&p, layer)->partial_bytes;
  gir_communicate(stage, along(stage, GIR_TP, GIR_ALL_REDUCE, partial_bytes), p.phase,
                  GIR_PART_TENSOR_PARALLEL, GIR_MAIN_STREAM);
  sum_tied_gradients(stage);
  meet_other_stages(stage, GIR_PART_PIPELINE_SENDS);

  gir_emit_update(stage);
  meet_other_stages(stage, GIR_PART_UPDATE);
  gir_replicas_share_update(stage);
  meet_other_stages(stage, GIR_PART_DATA_PARALLEL);
  if (stage->terms->profile->has_backward && stage->scenario->framework->step_pause_us > 0)
    gir_emit_sync(stage, stage->scenario->framework->step_pause_us);
}
