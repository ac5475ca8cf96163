/* As in PyTorch's DistributedDataParallel and fully_shard, and Megatron-LM's own. */
#include "cost/schedule/replicas.h"

#include "cost/scenario/at_scale.h"

#include <math.h>

/* DistributedDataParallel's default: gradients wait until there are this many bytes of them. */
enum { BUCKET_BYTES = 25 << 20 };
/* _chunk_cat, which copies FSDP's gradients, moves an element at a time. On an H100 that takes this
 * much longer than its bytes would. */
#define CHUNK_CAT_COST 1.5
/* The standard deviation of a layer's time among GPUs, as a share of it. It follows from how
 * llm-foundry's steps grow from 8 GPUs to 512, which says nothing of a wait among 8. */
#define PACE_SPREAD 0.03
enum { SMALLEST_MEASURED_GROUP = 8 };

typedef gir_chunk_pass pass;

static bool is_pipelined(const gir_stage *stage) { return stage->terms->cuts->stages > 1; }

const gir_task *gir_collective_task(const gir_stage *stage, gir_collective_shape shape,
                                    gir_phase phase, gir_step_part part, bool is_beside) {
  gir_task task = gir_price_collective(stage->terms->pricer, shape);
  task.phase = phase;
  task.part = part;
  task.hidden_us = is_beside ? task.hidden_us : 0;
  return gir_new_task(stage->e, task);
}

void gir_communicate(const gir_stage *stage, gir_collective_shape shape, gir_phase phase,
                     gir_step_part part, gir_stream_id stream) {
  if (shape.group.devices > 1 && shape.bytes > 0)
    gir_emit_task(stage->e,
                  gir_collective_task(stage, shape, phase, part, stream != GIR_MAIN_STREAM),
                  stream);
}

/* Shards lie on neighbouring replicas. Under hybrid sharding, each has twins in the other groups.
 */
typedef enum peers { ALL_REPLICAS, SHARDS, TWINS } peers;

static void among(const pass *p, peers who, gir_collective_kind kind, gir_replicated bytes,
                  gir_stream_id stream) {
  for (int of_experts = 0; of_experts <= (bytes.of_experts > 0); of_experts++) {
    gir_axis_group group = gir_stage_replicas(p->stage, of_experts);
    int64_t shards = p->stage->shards[of_experts];
    double own = (double)(of_experts ? bytes.of_experts : bytes.all - bytes.of_experts);
    gir_collective_shape shapes[] = {
        [ALL_REPLICAS] = {kind, own, {group.devices}, group.stride},
        [SHARDS] = {kind, own, {shards}, group.stride},
        [TWINS] = {kind, own / (double)shards, {group.devices / shards}, group.stride * shards}};
    gir_communicate(p->stage, shapes[who], p->phase, GIR_PART_DATA_PARALLEL, stream);
  }
}

/* A kernel for each tensor. Together they read and write so many bytes. */
static void stream_through(const pass *p, const char *kind, gir_wide bytes, int64_t tensors) {
  gir_task task = {NULL, kind, "", .bytes_moved = bytes, .phase = p->phase};
  task = gir_price_pass(p->stage->terms->pricer, task, tensors, 0, 0);
  if (task.launches)
    gir_emit_task(p->stage->e, gir_new_task(p->stage->e, task), GIR_MAIN_STREAM);
}

/* Without a model, what replicas exchange is left out, and so are the copies that serve that. */
static void copy(const pass *p, gir_wide bytes, int64_t tensors) {
  if (p->stage->terms->pricer->target->model)
    stream_through(p, "copy", bytes, tensors);
}

/* Weights. */

/* Whether a layer's whole weights stay from its forward pass to its backward pass. Without a root
 * module to come between, those of the last layer would be needed again at once. */
static bool stays_gathered(const pass *p, size_t layer) {
  return p->stage->replication->keeps_gathered ||
         (!is_pipelined(p->stage) && !p->stage->root && layer + 1 == p->layers.end);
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

static void start_gather(const pass *p, const gir_layer_traffic *t) {
  gir_emit_allocate(p->stage->e, p->allocates_late ? NULL : t->gathered);
  if (t->unsharded) /* The shards are cast into their place in the buffer. */
    copy(p, t->shard_bytes + t->weight_bytes.all / p->stage->shards[false], 1);
  among(p, SHARDS, GIR_ALL_GATHER, t->weight_bytes, GIR_GATHER_STREAM);
}

static void prefetch(const pass *p, size_t layer) {
  if (gathers(p, layer))
    start_gather(p, &p->stage->traffic[layer]);
}

/* FSDP copies each weight out of the buffer. In the forward pass it keeps that until the next
 * gather has begun. */
static void finish_gather(const pass *p, const gir_layer_traffic *t, size_t next_layer) {
  bool is_forward = p->phase == GIR_PHASE_FORWARD;
  gir_emit_wait(p->stage->e, GIR_GATHER_STREAM);
  if (is_forward)
    prefetch(p, next_layer);
  gir_emit_allocate(p->stage->e, t->unsharded);
  if (t->unsharded) {
    copy(p, 2 * t->weight_bytes.all, 1);
    gir_emit_free(p->stage->e, t->gathered);
  }
  if (!is_forward)
    prefetch(p, next_layer);
}

static void reshard(const pass *p, const gir_layer_traffic *t) {
  gir_emit_free(p->stage->e, t->unsharded ? t->unsharded : t->gathered);
}

/* The mean of the largest of so many standard normal values: Blom's quantile, by Tukey's formula.
 */
static double expected_largest(double count) {
  double share = (count - 0.375) / (count + 0.25);
  return 4.91 * (pow(share, 0.14) - pow(1 - share, 0.14));
}

static double wait_share(int64_t devices) {
  return devices > 1 ? PACE_SPREAD * expected_largest((double)devices) : 0;
}

/* SimuMax's mixtures show this wait even among 8 GPUs, where its dense models show none. */
double gir_expert_wait_share(const gir_pricer *pricer, const gir_strategy *strategy) {
  bool waits = pricer->scenario->options.train &&
               !gir_hides_exchanges(pricer->scenario, pricer->target->model, strategy);
  return waits ? wait_share(strategy->mesh.of[GIR_EP]) : 0;
}

/* Devices that share out a layer's weights, heads, tokens or experts meet in it, so it takes as
 * long as on the slowest of them. Replicas that meet once a step have that long to even out. */
static void run_with_peers(const pass *p, const gir_routine *layer) {
  const gir_stage *stage = p->stage;
  const gir_pricer *pricer = stage->terms->pricer;
  gir_emit_call(stage->e, layer, 1);
  if (!pricer->scenario->options.train || !pricer->target->model)
    return;
  const int64_t *degree = stage->terms->strategy->mesh.of;
  int64_t shards = stage->replication->shards_weights ? stage->shards[false] : 1;
  int64_t sharers = degree[GIR_TP] * gir_max_i64(shards, degree[GIR_CP]);
  double of_layer = fmax(wait_share(sharers) - wait_share(SMALLEST_MEASURED_GROUP), 0);
  double of_experts = gir_expert_wait_share(pricer, stage->terms->strategy);
  double time_us = fmax(of_layer, of_experts) * layer->work.by_part[GIR_PART_COMPUTE];
  if (time_us == 0)
    return;
  gir_task wait = {NULL,
                   "wait_for_peers",
                   "",
                   .time_us = time_us,
                   .range = {time_us / 2, time_us * 2},
                   .phase = p->phase,
                   .part = of_experts > of_layer ? GIR_PART_EXPERT_PARALLEL
                           : shards > 1          ? GIR_PART_DATA_PARALLEL
                           : degree[GIR_CP] > 1  ? GIR_PART_CONTEXT_PARALLEL
                                                 : GIR_PART_TENSOR_PARALLEL,
                   .bound = GIR_BOUND_LATENCY,
                   .launches = true};
  gir_emit_task(stage->e, gir_new_task(stage->e, wait), GIR_MAIN_STREAM);
}

/* Gradients. */

static bool is_gradient_of_root(const pass *p, const gir_alloc *gradient) {
  for (size_t i = 0; i < p->stage->root_gradient_count; i++)
    if (p->stage->root_gradients[i] == gradient)
      return true;
  return false;
}

/* Gives their bytes. */
static gir_wide free_gradients(const pass *p, const gir_alloc *const *gradients, size_t count,
                               bool spares_root) {
  gir_wide bytes = 0;
  for (size_t i = 0; i < count; i++) {
    if (spares_root && is_gradient_of_root(p, gradients[i]))
      continue;
    bytes += gradients[i]->bytes;
    gir_emit_free(p->stage->e, gradients[i]);
  }
  return bytes;
}

static void finish_reduction(pass *p) {
  if (p->being_reduced)
    gir_emit_wait(p->stage->e, GIR_REDUCE_STREAM);
  gir_emit_free(p->stage->e, p->being_reduced);
  p->being_reduced = NULL;
}

/* A replica keeps only its share of the gradients, and so passes the rest on each time. */
static void scatter_gradients(pass *p, const gir_layer_traffic *t,
                              const gir_alloc *const *gradients, size_t count) {
  bool copies = !p->stage->scenario->framework->accumulates_in_place;
  finish_reduction(p);
  gir_emit_allocate(p->stage->e, copies ? t->reduced : NULL);
  gir_wide bytes = free_gradients(p, gradients, count, t != p->stage->root);
  if (copies)
    copy(p, (gir_wide)(CHUNK_CAT_COST * (double)(bytes + t->gradient_bytes.all)), 1);
  p->being_reduced = t->reduced;
  among(p, SHARDS, GIR_REDUCE_SCATTER, t->gradient_bytes, GIR_REDUCE_STREAM);
  if (p->turn.is_last)
    among(p, TWINS, GIR_ALL_REDUCE, t->gradient_bytes, GIR_REDUCE_STREAM);
  if (p->turn.is_first)
    gir_emit_allocate(p->stage->e, t->gradient_shard);
  else
    stream_through(p, "add", 3 * t->shard_bytes, t->trained_tensors);
}

/* The first micro-batch's gradients stay, and later ones are added to them. They are summed over
 * the replicas during the last backward pass. */
static void accumulate_gradients(pass *p, size_t layer) {
  const gir_replication *r = p->stage->replication;
  const gir_layer_traffic *t = &p->stage->traffic[layer];
  const gir_allocs *gradients = &gir_layer_at(p, layer)->gradients;
  if (!p->turn.is_first && !p->stage->scenario->framework->accumulates_after_pass) {
    gir_wide bytes = 0;
    for (size_t i = 0; i < gradients->count; i++)
      bytes += gradients->items[i]->bytes;
    stream_through(p, "add", 3 * bytes, (int64_t)gradients->count);
    free_gradients(p, gradients->items, gradients->count, false);
  }
  p->bucket_bytes.all += t->gradient_bytes.all;
  p->bucket_bytes.of_experts += t->gradient_bytes.of_experts;
  p->bucket_tensors += t->trained_tensors;

  bool is_full = p->bucket_bytes.all >= BUCKET_BYTES || layer == p->layers.first;
  if (!p->turn.is_last || gir_replica_count(p->stage) == 1 || !is_full)
    return;
  if (r->has_buckets)
    copy(p, 2 * gir_shared_bytes(p->stage, p->bucket_bytes), p->bucket_tensors);
  if (r->shards_state && !r->has_buckets) {
    among(p, SHARDS, GIR_REDUCE_SCATTER, p->bucket_bytes, GIR_REDUCE_STREAM);
    among(p, TWINS, GIR_ALL_REDUCE, p->bucket_bytes, GIR_REDUCE_STREAM);
  } else {
    among(p, ALL_REPLICAS, GIR_ALL_REDUCE, p->bucket_bytes, GIR_REDUCE_STREAM);
  }
  p->bucket_bytes = (gir_replicated){0};
  p->bucket_tensors = 0;
}

static void accumulate_after_pass(const pass *p) {
  for (size_t layer = p->layers.first; layer < p->layers.end; layer++) {
    const gir_layer_traffic *t = &p->stage->traffic[layer];
    const gir_allocs *gradients = &gir_layer_at(p, layer)->gradients;
    gir_wide bytes = free_gradients(p, gradients->items, gradients->count, false);
    stream_through(p, "add", bytes + 2 * t->gradient_bytes.all, t->trained_tensors);
  }
}

/* The passes. */

void gir_replicas_begin(pass *p) {
  if (p->phase == GIR_PHASE_FORWARD && p->stage->root) {
    start_gather(p, p->stage->root);
    finish_gather(p, p->stage->root, p->layers.first);
  } else {
    prefetch(p, p->phase == GIR_PHASE_FORWARD ? p->layers.first : p->layers.end - 1);
  }
}

void gir_replicas_run_layer(pass *p, size_t layer) {
  const gir_layer_traffic *t = &p->stage->traffic[layer];
  const gir_layer *own = gir_layer_at(p, layer);
  size_t next = p->phase == GIR_PHASE_FORWARD ? layer + 1 : layer - 1;
  /* The last layer's routine begins with the root's loss, at whose peak one layer is gathered. */
  bool has_loss = p->phase == GIR_PHASE_BACKWARD && p->stage->root && layer + 1 == p->layers.end;
  p->allocates_late = has_loss;
  if (gathers(p, layer))
    finish_gather(p, t, next);
  else
    prefetch(p, next);
  p->allocates_late = false;
  if (p->phase == GIR_PHASE_FORWARD) {
    run_with_peers(p, own->forward);
    if (!stays_gathered(p, layer))
      reshard(p, t);
    return;
  }
  if (p->stage->scenario->framework->accumulates_in_place)
    gir_emit_allocate(p->stage->e, t->reduced);
  run_with_peers(p, own->backward);
  if (has_loss && gathers(p, next))
    gir_emit_allocate(p->stage->e, p->stage->traffic[next].gathered);
  if (p->turn.is_last || !is_gathered_once(p))
    reshard(p, t);
  if (p->stage->replication->shards_gradients)
    scatter_gradients(p, t, own->gradients.items, own->gradients.count);
  else
    accumulate_gradients(p, layer);
}

void gir_replicas_end(pass *p) {
  const gir_stage *stage = p->stage;
  if (stage->scenario->framework->accumulates_after_pass && !stage->replication->shards_gradients)
    accumulate_after_pass(p);
  if (p->phase == GIR_PHASE_BACKWARD && stage->root) {
    reshard(p, stage->root);
    scatter_gradients(p, stage->root, stage->root_gradients, stage->root_gradient_count);
  }
  finish_reduction(p);
}

void gir_replicas_finish_gradients(const gir_stage *stage) {
  gir_emit_wait(stage->e, GIR_REDUCE_STREAM);
  int64_t tensors = 0;
  for (size_t i = 0; i < stage->weight_count; i++)
    tensors += stage->weights[i]->is_trained;
  if (stage->replication->has_buckets)
    copy(&(pass){stage, .phase = GIR_PHASE_BACKWARD},
         2 * gir_shared_bytes(stage, stage->gradient_bytes), tensors);
}

void gir_replicas_share_update(const gir_stage *stage) {
  const gir_replication *r = stage->replication;
  if (stage->scenario->optimizer->kernels && r->shards_state && !r->shards_weights)
    among(&(pass){stage, .phase = GIR_PHASE_UPDATE}, SHARDS, GIR_ALL_GATHER, stage->trained_bytes,
          GIR_MAIN_STREAM);
}
