/* What a stage keeps for each of its weights, and the optimizer's step on those. */
#include "cost/schedule/stage.h"

typedef struct weight_types {
  gir_dtype own;     /* As the graph computes with it. */
  gir_dtype updated; /* Of the master weight, if there is one, and of the moments. */
  gir_dtype summed;  /* Of its gradient, once that leaves the backward pass. */
} weight_types;

static weight_types types_of(const gir_stage *stage, const gir_weight *weight) {
  gir_dtype own = weight->tensor->dtype;
  bool widens =
      weight->is_trained &&
      gir_updated_width(own, stage->scenario->options.mixed_precision) > gir_dtype_size(own);
  return (weight_types){own, widens ? GIR_F32 : own,
                        widens && stage->replication->has_f32_gradients ? GIR_F32 : own};
}

static int64_t elements_of(const gir_stage *stage, const gir_weight *weight, bool is_sharded) {
  return is_sharded ? gir_ceil_div(weight->elements, stage->replicas[weight->is_expert])
                    : weight->elements;
}

static gir_wide bytes_of(const gir_stage *stage, const gir_weight *weight, gir_dtype dtype,
                         bool is_sharded) {
  if (weight->is_encoded)
    return weight->tensor->bytes / (is_sharded ? stage->replicas[weight->is_expert] : 1);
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
                                                 : types_of(stage, weight).updated;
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
  traffic->trained_tensors++;
  add_bytes(&stage->gradient_bytes, weight, bytes_of(stage, weight, summed, false));
  add_bytes(&stage->trained_bytes, weight, weight->tensor->bytes);
}

static void take_weights(gir_stage *stage, holders *by_input) {
  const gir_profile *profile = stage->terms->profile;
  size_t most = 0;
  for (int of_experts = 0; of_experts < 2; of_experts++)
    stage->replicas[of_experts] = gir_stage_replicas(stage, of_experts).devices;
  GIR_FOR_EACH_LAYER_OF_STAGE (layer, chunk, stage->terms->cuts, stage->index)
    most += profile->layers[layer].weights.count;
  stage->weights = GIR_ARENA_NEW(stage->e->arena, const gir_weight *, most);
  stage->e->failed |= !stage->weights;
  GIR_FOR_EACH_LAYER_OF_STAGE (layer, chunk, stage->terms->cuts, stage->index) {
    for (size_t i = 0; stage->weights && i < profile->layers[layer].weights.count; i++) {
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
  gir_emit_allocate(stage->e, stored);
  stage->stored.count += weight->is_param ? elements_of(stage, weight, r->shards_weights) : 0;
  stage->stored.bytes += weight->is_param || weight->is_encoded ? stored->bytes : 0;
  if (!weight->is_trained)
    return;

  /* A tied weight's gradient is finished on another stage, so this one needs room for its terms. */
  if (stage->scenario->framework->accumulates_in_place ||
      (!r->shards_gradients && !runs_layer(stage, weight->gradient_layer)))
    allocate(stage, companion(stage, weight, ".grad", types.summed, GIR_USE_GRADIENTS,
                              r->shards_gradients));
  if (has_master(stage, types))
    allocate(stage, companion(stage, weight, ".master", types.updated, GIR_USE_OPTIMIZER_STATE,
                              r->shards_state));
  const char *const *moments = stage->scenario->optimizer->moments;
  for (size_t i = 0; i < GIR_MAX_MOMENTS && moments[i]; i++)
    allocate(stage, moment_of(stage, weight, moments[i]));
}

static const gir_alloc *layer_buffer(const gir_stage *stage, size_t layer, const char *suffix,
                                     gir_wide bytes, gir_memory_use use, gir_stream_id stream) {
  return gir_new_alloc(stage->e,
                       (gir_alloc){stage->terms->profile->layers[layer].name, suffix,
                                   .bytes = bytes, .dtype = GIR_U8, .use = use, .stream = stream});
}

void gir_emit_resident(gir_stage *stage) {
  const gir_replication *r = stage->replication;
  for (size_t i = 0; i < stage->weight_count; i++)
    store_weight(stage, stage->weights[i]);
  GIR_FOR_EACH_LAYER_OF_STAGE (layer, chunk, stage->terms->cuts, stage->index) {
    gir_layer_traffic *t = &stage->traffic[layer];
    if (r->has_buckets && gir_replica_count(stage) > 1)
      gir_emit_allocate(stage->e, layer_buffer(stage, layer, ".bucket",
                                               gir_shared_bytes(stage, t->gradient_bytes),
                                               GIR_USE_GRADIENTS, GIR_MAIN_STREAM));
    if (r->shards_weights)
      t->gathered = layer_buffer(stage, layer, ".gathered", t->weight_bytes.all, GIR_USE_PARAMETERS,
                                 GIR_GATHER_STREAM);
    if (r->shards_gradients)
      t->reduced = layer_buffer(stage, layer, ".reduced", t->gradient_bytes.all,
                                GIR_USE_TEMPORARIES, GIR_MAIN_STREAM);
    if (r->shards_gradients && !stage->scenario->framework->accumulates_in_place)
      t->gradient_shard =
          layer_buffer(stage, layer, ".grad", t->shard_bytes, GIR_USE_GRADIENTS, GIR_REDUCE_STREAM);
  }
}

/* The weights that one launch of a kernel takes, with the bytes of each kind of their tensors. */
typedef struct update_batch {
  const gir_weight *const *weights;
  size_t count;
  const char *scope;
  bool is_multi_tensor, has_f16;
  int64_t tensors;
  gir_wide elements, weight_bytes, gradient_bytes, moment_bytes, copied_bytes;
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

void gir_emit_update(const gir_stage *stage) {
  const gir_optimizer *optimizer = stage->scenario->optimizer;
  if (!optimizer->kernels)
    return;
  gir_allocs held = {0};
  update_batch all = batch_of(stage, stage->weights, stage->weight_count, true);
  if (stage->scenario->framework->before_update)
    run_kernels(stage, stage->scenario->framework->before_update, &all, &held);
  if (optimizer->is_multi_tensor)
    run_kernels(stage, optimizer->kernels, &all, &held);
  for (size_t i = 0; !optimizer->is_multi_tensor && i < stage->weight_count; i++) {
    update_batch one = batch_of(stage, &stage->weights[i], 1, false);
    if (one.tensors > 0)
      run_kernels(stage, optimizer->kernels, &one, &held);
    if (one.tensors > 0 && optimizer->tensor_pause_us > 0)
      gir_emit_sync(stage, optimizer->tensor_pause_us);
  }
  free_all(stage->e, &held);
  launch(stage, &all, &(gir_update_kernel){"copy"}, all.copied_bytes);
}
