/* What a stage keeps for each of its weights, and the optimizer's step on those. */
#include "cost/scenario/at_scale.h"
#include "cost/schedule/stage.h"
#include "passes/training/training.h"

#include <math.h>

typedef struct weight_types {
  gir_dtype own;     /* As the graph computes with it. */
  gir_dtype updated; /* Of the master weight, if there is one. */
  gir_dtype moments;
  gir_dtype summed; /* Of its gradient, once that leaves the backward pass. */
} weight_types;

static weight_types types_of(const gir_stage *stage, const gir_weight *weight) {
  gir_dtype own = weight->tensor->dtype;
  bool widens =
      weight->is_trained &&
      gir_updated_width(own, stage->scenario->options.mixed_precision) > gir_dtype_size(own);
  gir_dtype state = widens && !stage->scenario->options.precision_aware ? GIR_F32 : own;
  return (weight_types){own, widens ? GIR_F32 : own, state,
                        stage->replication->has_f32_gradients ? state : own};
}

static int64_t elements_of(const gir_stage *stage, const gir_weight *weight, bool is_sharded) {
  return is_sharded ? gir_ceil_div(weight->elements, stage->shards[weight->is_expert])
                    : weight->elements;
}

static gir_wide bytes_of(const gir_stage *stage, const gir_weight *weight, gir_dtype dtype,
                         bool is_sharded) {
  if (weight->is_encoded)
    return weight->tensor->bytes / (is_sharded ? stage->shards[weight->is_expert] : 1);
  return ((gir_wide)elements_of(stage, weight, is_sharded) * gir_dtype_bits(dtype) + 7) / 8;
}

/* A tensor that goes with a weight, element for element. */
static gir_alloc companion(const gir_stage *stage, const gir_weight *weight, const char *suffix,
                           gir_dtype dtype, gir_memory_use use, bool is_sharded) {
  return (gir_alloc){weight->tensor->name,
                     suffix,
                     is_sharded ? NULL : weight->tensor->shape,
                     .bytes = bytes_of(stage, weight, dtype, is_sharded),
                     .dtype = dtype,
                     .use = use};
}

static const gir_alloc *allocate(const gir_stage *stage, gir_alloc tensor) {
  const gir_alloc *kept = gir_new_alloc(stage->e, tensor);
  gir_emit_allocate(stage->e, kept);
  return kept;
}

static gir_alloc moment_of(const gir_stage *stage, const gir_weight *weight, const char *suffix) {
  const gir_optimizer *optimizer = stage->scenario->optimizer;
  bool is_sharded = stage->replication->shards_state;
  int64_t elements = elements_of(stage, weight, is_sharded);
  bool is_quantized = optimizer->quantized_block && elements >= optimizer->least_quantized;
  gir_dtype dtype = is_quantized                 ? GIR_U8
                    : optimizer->quantized_block ? GIR_F32
                                                 : types_of(stage, weight).moments;
  gir_alloc moment = companion(stage, weight, suffix, dtype, GIR_USE_OPTIMIZER_STATE, is_sharded);
  if (is_quantized)
    moment.bytes += gir_dtype_bytes(GIR_F32, gir_ceil_div(elements, optimizer->quantized_block));
  return moment;
}

static bool has_master(const gir_stage *stage, weight_types types) {
  return types.updated != types.own && !stage->replication->shards_are_masters;
}

typedef struct holders {
  const gir_stage *last;
  int64_t count;
} holders;

static void add_bytes(gir_replicated *sum, const gir_weight *weight, gir_wide bytes) {
  sum->all += bytes;
  sum->of_experts += weight->is_expert ? bytes : 0;
}

static void take_weight(gir_stage *stage, gir_layer_traffic *traffic, holders *held,
                        const gir_weight *weight) {
  bool is_of_root = stage->root && !weight->is_in_layer;
  traffic = is_of_root ? stage->root : traffic;
  if (!is_of_root || held->last != stage)
    add_bytes(&traffic->weight_bytes, weight, weight->tensor->bytes);
  if (held->last == stage)
    return;
  *held = (holders){stage, held->count + 1};
  stage->weights[stage->weight_count++] = weight;
  if (!weight->is_trained)
    return;
  gir_dtype summed = types_of(stage, weight).summed;
  add_bytes(&traffic->gradient_bytes, weight, bytes_of(stage, weight, summed, false));
  traffic->shard_bytes += bytes_of(stage, weight, summed, true);
  add_bytes(&traffic->trained_bytes, weight, bytes_of(stage, weight, weight->tensor->dtype, false));
  traffic->trained_tensors++;
  if (is_of_root)
    stage->root_gradients[stage->root_gradient_count++] = weight->gradient;
  add_bytes(&stage->gradient_bytes, weight, bytes_of(stage, weight, summed, false));
  add_bytes(&stage->trained_bytes, weight, weight->tensor->bytes);
}

static void take_weights(gir_stage *stage, holders *by_input) {
  const gir_profile *profile = stage->terms->profile;
  size_t most = 0;
  for (int of_experts = 0; of_experts < 2; of_experts++) {
    stage->replicas[of_experts] = gir_stage_replicas(stage, of_experts).devices;
    stage->shards[of_experts] =
        gir_count_shards(&stage->scenario->options, stage->replicas[of_experts]);
  }
  GIR_FOR_EACH_LAYER_OF_STAGE (layer, chunk, stage->terms->cuts, stage->index)
    most += profile->layers[layer].weights.count;
  stage->weights = GIR_ARENA_NEW(stage->e->arena, const gir_weight *, most);
  if (stage->replication->wraps_modules && profile->layering.is_numbered &&
      stage->terms->cuts->stages == 1) {
    stage->root = GIR_ARENA_NEW(stage->e->arena, gir_layer_traffic, 1);
    stage->root_gradients = GIR_ARENA_NEW(stage->e->arena, const gir_alloc *, most);
    stage->e->failed |= !stage->root || !stage->root_gradients;
  }
  stage->e->failed |= !stage->weights;
  GIR_FOR_EACH_LAYER_OF_STAGE (layer, chunk, stage->terms->cuts, stage->index) {
    for (size_t i = 0; !stage->e->failed && i < profile->layers[layer].weights.count; i++) {
      uint32_t input = profile->layers[layer].weights.items[i];
      take_weight(stage, &stage->traffic[layer], &by_input[input], &profile->weights[input]);
    }
  }
}

void gir_place_weights(gir_stage *stages) {
  const gir_profile *profile = stages->terms->profile;
  const gir_stage *end = stages + stages->terms->cuts->stages;
  holders *by_input = GIR_ARENA_NEW(stages->e->arena, holders, profile->weight_count);
  stages->e->failed |= !by_input;
  for (gir_stage *stage = stages; by_input && stage < end; stage++)
    take_weights(stage, by_input);
  for (gir_stage *stage = stages; by_input && stage < end; stage++) {
    for (size_t i = 0; i < stage->weight_count; i++) {
      const gir_weight *weight = stage->weights[i];
      int64_t count = by_input[weight - profile->weights].count;
      if (count < 2 || !weight->is_trained)
        continue;
      stage->tied_bytes += bytes_of(stage, weight, types_of(stage, weight).summed, false);
      stage->tied_stages = gir_max_i64(stage->tied_stages, count);
    }
  }
}

static bool runs_layer(const gir_stage *stage, size_t layer) {
  for (size_t chunk = 0; chunk < stage->terms->cuts->chunks; chunk++) {
    gir_layer_span span = gir_chunk_layers(stage->terms->cuts, stage->index, chunk);
    if (span.first <= layer && layer < span.end)
      return true;
  }
  return false;
}

static void store_weight(gir_stage *stage, const gir_weight *weight) {
  const gir_replication *r = stage->replication;
  weight_types types = types_of(stage, weight);
  const gir_alloc *stored = weight->tensor;
  if (r->shards_weights)
    stored = gir_new_alloc(stage->e, companion(stage, weight, "",
                                               r->shards_are_masters ? types.updated : types.own,
                                               GIR_USE_PARAMETERS, true));
  if (!weight->is_narrowed ||
      !gir_has_only_narrow_weights(stage->scenario, stage->terms->strategy->zero))
    gir_emit_allocate(stage->e, stored);
  stage->stored.count += weight->is_param ? elements_of(stage, weight, r->shards_weights) : 0;
  stage->stored.bytes += weight->is_param || weight->is_encoded ? stored->bytes : 0;
  /* Sharded weights are quantized as they are gathered. */
  if (weight->is_narrowed && !r->shards_weights) {
    const gir_recipe *recipe = &stage->terms->profile->recipe;
    allocate(stage, (gir_alloc){
                        weight->tensor->name, ".quantized",
                        .bytes = llround(recipe->copies * recipe->bytes * (double)weight->elements),
                        .dtype = GIR_U8, .use = GIR_USE_PARAMETERS});
  }
  if (!weight->is_trained)
    return;

  /* A tied weight's gradient is finished on another stage, so this one needs room for its terms. */
  if (stage->scenario->framework->accumulates_in_place ||
      stage->scenario->framework->accumulates_after_pass ||
      (!r->shards_gradients && !runs_layer(stage, weight->gradient_layer)))
    allocate(stage, companion(stage, weight, ".grad", types.summed, GIR_USE_GRADIENTS,
                              r->shards_gradients));
  if (stage->scenario->options.offload_optimizer)
    return;
  if (has_master(stage, types))
    allocate(stage, companion(stage, weight, ".master", types.updated, GIR_USE_OPTIMIZER_STATE,
                              r->shards_state));
  const char *const *moments = stage->scenario->optimizer->moments;
  for (size_t i = 0; i < GIR_MAX_MOMENTS && moments[i]; i++)
    allocate(stage, moment_of(stage, weight, moments[i]));
}

static const gir_alloc *buffer(const gir_stage *stage, const char *name, const char *suffix,
                               gir_wide bytes, gir_memory_use use, gir_stream_id stream) {
  return gir_new_alloc(stage->e, (gir_alloc){name, suffix, .bytes = bytes, .dtype = GIR_U8,
                                             .use = use, .stream = stream});
}

static void describe_buffers(const gir_stage *stage, gir_layer_traffic *t, const char *name) {
  const gir_replication *r = stage->replication;
  if (r->has_buckets && gir_replica_count(stage) > 1)
    gir_emit_allocate(stage->e,
                      buffer(stage, name, ".bucket", gir_shared_bytes(stage, t->trained_bytes),
                             GIR_USE_GRADIENTS, GIR_MAIN_STREAM));
  if (r->shards_weights)
    t->gathered = buffer(stage, name, ".gathered", t->weight_bytes.all, GIR_USE_PARAMETERS,
                         GIR_GATHER_STREAM);
  if (r->wraps_modules)
    t->unsharded =
        buffer(stage, name, ".unsharded", t->weight_bytes.all, GIR_USE_PARAMETERS, GIR_MAIN_STREAM);
  if (r->shards_gradients)
    t->reduced = buffer(stage, name, ".reduced", t->gradient_bytes.all, GIR_USE_TEMPORARIES,
                        GIR_MAIN_STREAM);
  if (r->shards_gradients && !stage->scenario->framework->accumulates_in_place)
    t->gradient_shard =
        buffer(stage, name, ".grad", t->shard_bytes, GIR_USE_GRADIENTS, GIR_REDUCE_STREAM);
}

/* Whether they have one shape, and one name within their layers if their names tell that. */
static bool are_alike(const gir_alloc *a, const gir_alloc *b) {
  if (a->shape != b->shape)
    return false;
  size_t a_layer = gir_layer_scope(a->name).size, b_layer = gir_layer_scope(b->name).size;
  return !a_layer || !b_layer || strcmp(a->name + a_layer, b->name + b_layer) == 0;
}

/* Transformer Engine keeps one for each shape of matrix, which like layers and experts share. */
static void store_dummy_gradients(const gir_stage *stage) {
  enum { MOST_SHAPES = 64 };
  const gir_alloc *seen[MOST_SHAPES];
  size_t count = 0;
  for (size_t i = 0; i < stage->weight_count && count < MOST_SHAPES; i++) {
    const gir_weight *weight = stage->weights[i];
    if (!weight->is_trained || !weight->is_multiplied || !weight->is_in_layer)
      continue;
    size_t twin = 0;
    while (twin < count && !are_alike(seen[twin], weight->tensor))
      twin++;
    if (twin < count)
      continue;
    seen[count++] = weight->tensor;
    const gir_type *type = weight->tensor->shape;
    gir_wide bytes = weight->tensor->bytes / (type->rank > 2 ? gir_max_i64(type->dims[0], 1) : 1);
    gir_emit_allocate(stage->e, buffer(stage, weight->tensor->name, ".dummy_grad", bytes,
                                       GIR_USE_GRADIENTS, GIR_MAIN_STREAM));
  }
}

void gir_emit_resident(gir_stage *stage) {
  for (size_t i = 0; i < stage->weight_count; i++)
    store_weight(stage, stage->weights[i]);
  if (stage->scenario->framework->has_dummy_gradients)
    store_dummy_gradients(stage);
  GIR_FOR_EACH_LAYER_OF_STAGE (layer, chunk, stage->terms->cuts, stage->index)
    describe_buffers(stage, &stage->traffic[layer], stage->terms->profile->layers[layer].name);
  if (stage->root)
    describe_buffers(stage, stage->root, "root");
}

/* The weights that one launch of a kernel takes, with the bytes of each kind of their tensors. */
typedef struct update_batch {
  const gir_weight *const *weights;
  size_t count;
  const char *scope;
  bool is_multi_tensor, has_f16;
  int64_t tensors;
  gir_wide elements, weight_bytes, gradient_bytes, moment_bytes, copied_bytes;
  gir_wide stored_bytes; /* Of the weights as the device keeps them. */
} update_batch;

static update_batch batch_of(const gir_stage *stage, const gir_weight *const *weights, size_t count,
                             bool is_multi_tensor) {
  update_batch batch = {weights, count, is_multi_tensor ? "" : weights[0]->tensor->name,
                        is_multi_tensor};
  bool is_sharded = stage->replication->shards_state;
  for (size_t i = 0; i < count; i++) {
    if (!weights[i]->is_trained)
      continue;
    weight_types types = types_of(stage, weights[i]);
    gir_wide elements = elements_of(stage, weights[i], is_sharded);
    batch.has_f16 |= types.own == GIR_F16;
    batch.tensors++;
    batch.elements += elements;
    batch.weight_bytes += elements * gir_dtype_size(types.updated);
    batch.gradient_bytes += elements * gir_dtype_size(types.summed);
    batch.moment_bytes += moment_of(stage, weights[i], "").bytes;
    batch.stored_bytes +=
        elements * gir_dtype_size(has_master(stage, types) ? types.own : types.updated);
    if (has_master(stage, types))
      batch.copied_bytes += elements * (gir_dtype_size(types.updated) + gir_dtype_size(types.own));
  }
  return batch;
}

static void launch(const gir_stage *stage, const update_batch *batch,
                   const gir_update_kernel *kernel, gir_wide bytes) {
  gir_task task = {NULL,
                   kernel->name,
                   batch->scope,
                   kernel->flops * batch->elements,
                   .bytes_moved = bytes,
                   .phase = GIR_PHASE_UPDATE,
                   .part = GIR_PART_UPDATE};
  task = gir_price_pass(stage->terms->pricer, task, batch->tensors,
                        batch->is_multi_tensor ? batch->elements : 0,
                        kernel->instructions * batch->elements);
  if (task.launches)
    gir_emit_task(stage->e, gir_new_task(stage->e, task), GIR_MAIN_STREAM);
}

static void free_all(gir_emitter *e, gir_allocs *tensors) {
  for (size_t i = 0; i < tensors->count; i++)
    gir_emit_free(e, tensors->items[i]);
  GIR_VEC_FREE(tensors);
}

/* `held` has the results that Python still holds. The last new one of a batch is given a name,
 * which frees those before it, the last batch's among them. */
static void run_kernels(const gir_stage *stage, const gir_update_kernel *kernel,
                        const update_batch *batch, gir_allocs *held) {
  const gir_update_kernel *last_new = NULL;
  for (const gir_update_kernel *later = kernel; later->name; later++)
    last_new = later->allocates ? later : last_new;
  for (; kernel->name; kernel++) {
    gir_allocs made = {0};
    for (size_t i = 0; kernel->allocates && i < batch->count; i++) {
      const gir_weight *weight = batch->weights[i];
      if (weight->is_trained)
        stage->e->failed |= !GIR_VEC_PUSH(
            kernel == last_new ? &made : held,
            allocate(stage, companion(stage, weight, ".denom", types_of(stage, weight).updated,
                                      GIR_USE_TEMPORARIES, stage->replication->shards_state)));
    }
    if (!kernel->is_for_f16 || batch->has_f16)
      launch(stage, batch, kernel,
             (kernel->weights + kernel->scratch) * batch->weight_bytes +
                 kernel->gradients * batch->gradient_bytes + kernel->moments * batch->moment_bytes);
    if (kernel == last_new) {
      free_all(stage->e, held);
      *held = made;
    }
  }
}

/* The gradients go to the host, one pass there updates the state, and the weights come back. */
static void update_on_host(const gir_stage *stage, const update_batch *all) {
  const char *const *moments = stage->scenario->optimizer->moments;
  double state_bytes =
      (double)(all->weight_bytes + (!!moments[0] + !!moments[1]) * all->moment_bytes);
  double sent_bytes = (double)(all->gradient_bytes + all->stored_bytes);
  double time_us = 1e-3 * (sent_bytes / GIR_HOST_LINK_GB_PER_S +
                           (2 * state_bytes + sent_bytes) / GIR_HOST_MEMORY_GB_PER_S);
  /* Hosts differ by this much. */
  gir_task task = {NULL,
                   "host_update",
                   "",
                   .time_us = time_us,
                   .range = {time_us / 2, time_us * 2},
                   .phase = GIR_PHASE_UPDATE,
                   .part = GIR_PART_UPDATE,
                   .bound = GIR_BOUND_MEMORY,
                   .launches = true};
  if (stage->terms->pricer->target->model)
    gir_emit_task(stage->e, gir_new_task(stage->e, task), GIR_MAIN_STREAM);
}

static void update_on_device(const gir_stage *stage, const update_batch *all) {
  const gir_optimizer *optimizer = stage->scenario->optimizer;
  gir_allocs held = {0};
  if (optimizer->is_multi_tensor)
    run_kernels(stage, optimizer->kernels, all, &held);
  for (size_t i = 0; !optimizer->is_multi_tensor && i < stage->weight_count; i++) {
    update_batch one = batch_of(stage, &stage->weights[i], 1, false);
    if (one.tensors > 0)
      run_kernels(stage, optimizer->kernels, &one, &held);
    if (one.tensors > 0 && optimizer->tensor_pause_us > 0)
      gir_emit_sync(stage, optimizer->tensor_pause_us);
  }
  free_all(stage->e, &held);
  launch(stage, all, &(gir_update_kernel){"copy"}, all->copied_bytes);
}

/* The first micro-batch of the next step does this, and the others find the copies. */
static void quantize_weights(const gir_stage *stage) {
  update_batch batch = {.scope = ""};
  for (size_t i = 0; i < stage->weight_count; i++) {
    bool changes = stage->weights[i]->is_narrowed && stage->weights[i]->is_trained;
    batch.tensors += changes;
    batch.elements += changes ? stage->weights[i]->elements : 0;
  }
  launch(stage, &batch, &(gir_update_kernel){"quantize"},
         (gir_wide)(gir_cast_traffic(&stage->terms->profile->recipe) * (double)batch.elements));
}

void gir_emit_update(const gir_stage *stage) {
  if (!stage->scenario->optimizer->kernels)
    return;
  gir_allocs held = {0};
  update_batch all = batch_of(stage, stage->weights, stage->weight_count, true);
  if (stage->scenario->framework->before_update)
    run_kernels(stage, stage->scenario->framework->before_update, &all, &held);
  free_all(stage->e, &held);
  (stage->scenario->options.offload_optimizer ? update_on_host : update_on_device)(stage, &all);
  quantize_weights(stage);
}
