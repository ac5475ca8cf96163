#include "cost/schedule/profile.h"

#include "analysis/stored.h"
#include "cost/framework/images.h"
#include "cost/framework/quantized.h"
#include "cost/schedule/folding/folding.h"
#include "cost/schedule/sharing.h"
#include "cost/simulator/emitter.h"
#include "ops/constant.h"
#include "ops/ops.h"
#include "passes/partition/partition.h"
#include "passes/training/training.h"
#include "support/text.h"

#include <stdlib.h>

/* Lists of storages, through their indices plus one. */
typedef struct storage_links {
  uint32_t born, dead;
} storage_links;

typedef struct profiler {
  gir_profile *profile;
  const gir_graph *graph;
  const gir_layout *layout;
  const gir_scenario *scenario;
  gir_arena scratch;
  gir_fused_ops fused;
  gir_narrowing narrowing;
  const uint32_t *uses;     /* By value. */
  bool *is_weight_gradient; /* By value. */
  bool *is_final_gradient;  /* By storage. */
  /* The ops run pass by pass, and otherwise in the graph's order. */
  uint32_t *pass_of_op, *turn_of_op, *op_of_turn;
  storage_links *by_turn, *next; /* What is born and dies at each turn; the second is by storage. */
} profiler;

static bool is_backward(const gir_op *op) { return op && op->tags->phase == GIR_PHASE_BACKWARD; }

static uint32_t storage_of(const profiler *p, gir_value value) {
  return p->layout->values[value].storage;
}

static gir_memory_use use_of(const gir_graph *graph, const gir_storage *storage) {
  if (storage->is_input)
    return gir_value_is_weight(graph, storage->owner) ? GIR_USE_PARAMETERS : GIR_USE_INPUTS;
  gir_phase phase = gir_value_producer(graph, storage->owner)->tags->phase;
  if (phase == GIR_PHASE_FORWARD || phase == GIR_PHASE_RECOMPUTE)
    return GIR_USE_ACTIVATIONS;
  bool outlives_backward = storage->last == graph->ops.count ||
                           graph->ops.items[storage->last].tags->phase == GIR_PHASE_UPDATE;
  return phase == GIR_PHASE_BACKWARD && outlives_backward ? GIR_USE_GRADIENTS : GIR_USE_TEMPORARIES;
}

static void describe_storages(const profiler *p) {
  const gir_graph *graph = p->graph;
  gir_alloc *allocs = p->profile->allocs;
  for (uint32_t i = 0; i < p->layout->storage_count; i++) {
    const gir_storage *storage = &p->layout->storages[i];
    const gir_value_info *owner = &graph->values.items[storage->owner];
    allocs[i] = (gir_alloc){owner->name,
                            "",
                            owner->type,
                            gir_value_producer(graph, storage->owner),
                            storage->bytes,
                            owner->type->dtype,
                            use_of(graph, storage),
                            i};
  }
  /* A graph may have an update of its own. The state which that reads is the optimizer's. */
  GIR_FOR_EACH_OP (op, graph) {
    for (size_t i = 0; op->tags->phase == GIR_PHASE_UPDATE && i < op->operand_count; i++) {
      uint32_t read = storage_of(p, op->operands[i]);
      if (allocs[read].use == GIR_USE_INPUTS && graph->inputs.items[read].role == GIR_ROLE_STATE)
        allocs[read].use = GIR_USE_OPTIMIZER_STATE;
    }
  }
}

static void find_scratch(const profiler *p, const gir_target *target) {
  bool tf32 = target->has_tf32 && (p->scenario->time.tf32 || p->scenario->time.conv_tf32);
  for (uint32_t i = 0; target->is_gpu && i < p->layout->storage_count; i++) {
    gir_alloc *tensor = &p->profile->allocs[i];
    const gir_op *op = tensor->producer;
    if (!op || op->first_result + op->result_count - 1 != p->layout->storages[i].owner)
      continue;
    tensor->scratch = gir_image_scratch(p->layout, op, tf32);
    bool is_fused = p->fused.ops && p->fused.ops[gir_op_index(p->graph, op)].kernel;
    if (p->scenario->framework->scratch && !is_fused)
      tensor->scratch.bytes += p->scenario->framework->scratch(p->layout, op);
    tensor->scratch.bytes += gir_dequantized_bytes(p->graph, op);
  }
}

/* PyTorch has no gradient for a param that the loss does not depend on, and leaves it alone. */
static bool is_absent(const gir_graph *graph, gir_value gradient) {
  const gir_op *producer = gir_value_producer(graph, gradient);
  double number;
  if (GIR_OP_IS_ONE_OF(producer, &gir_op_expand, &gir_op_copy))
    return is_absent(graph, producer->operands[0]);
  return !producer || (gir_value_splat(&number, graph, gradient) && number == 0);
}

/* Pairs each param NAME with the output NAME.grad. False if memory is short. */
static bool find_weights(profiler *p) {
  const gir_graph *graph = p->graph;
  gir_interner *names = &graph->context->names;
  uint32_t *param_by_name = GIR_ARENA_NEW(&p->scratch, uint32_t, names->entries.count);
  for (uint32_t i = 0; param_by_name && i < graph->inputs.count; i++) {
    const gir_alloc *tensor = &p->profile->allocs[i];
    bool is_param = graph->inputs.items[i].role == GIR_ROLE_PARAM;
    if (tensor->use == GIR_USE_PARAMETERS)
      p->profile->weights[i] = (gir_weight){
          tensor, gir_type_elements(tensor->shape), is_param, gir_is_resized(p->layout, i),
          .is_expert = gir_is_split_by_expert(graph, graph->inputs.items[i].value)};
    param_by_name[gir_intern_id(tensor->name)] = is_param ? i + 1 : 0;
  }
  for (size_t i = 0; param_by_name && p->scenario->options.train && i < graph->outputs.count; i++) {
    const gir_output *output = &graph->outputs.items[i];
    gir_text name = gir_name_text(output->name);
    if (!gir_text_ends_with(name, GIR_GRADIENT_SUFFIX) || is_absent(graph, output->value))
      continue;
    const char *own = gir_intern_find(names, name.data, name.size - strlen(GIR_GRADIENT_SUFFIX));
    uint32_t storage = storage_of(p, output->value);
    if (!own || !param_by_name[gir_intern_id(own)])
      continue;
    gir_weight *weight = &p->profile->weights[param_by_name[gir_intern_id(own)] - 1];
    weight->is_trained = p->is_weight_gradient[output->value] = p->is_final_gradient[storage] =
        true;
    weight->gradient = &p->profile->allocs[storage];
    weight->gradient_layer = p->profile->layering.of_op[p->layout->storages[storage].first];
  }
  return param_by_name != NULL;
}

static void find_uses_of_weights(const profiler *p) {
  for (const gir_op *op = gir_graph_first_op(p->graph); gir_op_is_forward(op);
       op = gir_graph_next_op(p->graph, op)) {
    for (size_t i = 0; i < op->operand_count; i++) {
      uint32_t read = storage_of(p, op->operands[i]);
      if (read >= p->graph->inputs.count)
        continue;
      gir_weight *weight = &p->profile->weights[read];
      weight->is_in_layer = weight->is_in_layer || gir_layer_scope(op->tags->scope).size > 0;
      weight->is_multiplied |=
          i == 1 && GIR_OP_IS_ONE_OF(op, &gir_op_matmul, &gir_op_grouped_matmul);
      weight->is_narrowed = p->narrowing.is_weight && p->narrowing.is_weight[read];
    }
  }
}

static gir_status narrow_products(profiler *p, const gir_gpu *gpu, gir_diags *diags) {
  gir_recipe_id id = p->scenario->options.matmul;
  if (gpu && !gir_runs_recipe(gpu, id))
    gir_warning(diags, GIR_NOWHERE,
                "%s has no tensor cores for --matmul %.*s, so the matmuls keep their dtype",
                gpu->name, GIR_TEXT_ARGS(gir_choice_name("matmul", id)));
  p->profile->recipe = gir_recipe_on(gpu, !gpu || gir_runs_recipe(gpu, id) ? id : GIR_RECIPE_FLOAT);
  return gir_narrow_layers(&p->narrowing, &p->scratch, &p->profile->layout, p->profile->recipe)
             ? GIR_OK
             : gir_out_of_memory(diags);
}

static void mark_terms_of_gradients(const profiler *p) {
  for (size_t index = p->graph->ops.count; index-- > 0;) {
    const gir_op *op = &p->graph->ops.items[index];
    for (size_t i = 0;
         p->is_weight_gradient[op->first_result] && gir_op_passes_on(op) && i < op->operand_count;
         i++)
      p->is_weight_gradient[op->operands[i]] |=
          p->uses[op->operands[i]] == 1 &&
          is_backward(gir_value_producer(p->graph, op->operands[i]));
  }
}

/* `readers` has, by input, one more than the last layer that has read it. */
static bool read_input(const profiler *p, uint32_t *readers, uint32_t input, uint32_t index) {
  gir_layer *layer = &p->profile->layers[index];
  const gir_alloc *tensor = &p->profile->allocs[input];
  uint32_t before = readers[input];
  readers[input] = index + 1;
  if (tensor->use != GIR_USE_PARAMETERS)
    return before > 0 || GIR_VEC_PUSH(&layer->inputs, tensor);
  layer->name = layer->name ? layer->name : tensor->name;
  return before == index + 1 || GIR_VEC_PUSH(&layer->weights, input);
}

/* Names the layers too. False if memory is short. */
static bool place_inputs(profiler *p) {
  const gir_graph *graph = p->graph;
  const gir_layering *layering = &p->profile->layering;
  uint32_t *readers = GIR_ARENA_NEW(&p->scratch, uint32_t, graph->inputs.count);
  bool has_room = readers != NULL;
  const char *scope = NULL;
  for (size_t index = 0; has_room && layering->count > 1 && index < graph->ops.count; index++) {
    const gir_op *op = &graph->ops.items[index];
    if (!gir_op_is_forward(op))
      break;
    gir_text own = layering->is_numbered && op->tags->scope != scope
                       ? gir_layer_scope(op->tags->scope)
                       : (gir_text){0};
    scope = op->tags->scope;
    if (own.size)
      p->profile->layers[layering->of_op[index]].name = gir_name(graph->context, own);
    for (size_t i = 0;
         has_room && !p->layout->values[op->first_result].is_alias && i < op->operand_count; i++)
      if (storage_of(p, op->operands[i]) < graph->inputs.count)
        has_room = read_input(p, readers, storage_of(p, op->operands[i]), layering->of_op[index]);
  }
  /* What nothing reads takes memory all the same. */
  for (uint32_t i = 0; has_room && i < graph->inputs.count; i++)
    if (readers[i] == 0)
      has_room = read_input(p, readers, i, (uint32_t)layering->count - 1);
  return has_room;
}

/* A counting sort, which moves only the few ops that finish a gradient after the last layer. False
 * if memory is short. */
static bool order_ops(profiler *p) {
  const gir_layering *layering = &p->profile->layering;
  uint32_t passes = 2 * (uint32_t)layering->count, count = (uint32_t)p->graph->ops.count;
  uint32_t *starts = GIR_ARENA_NEW(&p->scratch, uint32_t, passes + 1);
  if (!starts)
    return false;
  for (uint32_t i = 0; i < count; i++) {
    p->profile->has_backward |= !gir_op_is_forward(&p->graph->ops.items[i]);
    p->pass_of_op[i] =
        p->profile->has_backward ? passes - 1 - layering->of_op[i] : layering->of_op[i];
    starts[p->pass_of_op[i] + 1]++;
  }
  for (uint32_t pass = 0; pass < passes; pass++)
    starts[pass + 1] += starts[pass];
  for (uint32_t i = 0; i < count; i++) {
    p->turn_of_op[i] = starts[p->pass_of_op[i]]++;
    p->op_of_turn[p->turn_of_op[i]] = i;
  }
  return true;
}

typedef struct last_reads {
  uint32_t turn, forward_layer;
} last_reads;

static bool place_storage(const profiler *p, uint32_t index, last_reads reads) {
  gir_profile *profile = p->profile;
  const gir_storage *storage = &p->layout->storages[index];
  const gir_alloc *tensor = &profile->allocs[index];
  if (p->scenario->framework->accumulates_in_place && p->is_weight_gradient[storage->owner])
    return true;
  if (p->fused.ops && storage->bytes == 0 && storage->last < p->graph->ops.count)
    return true; /* It never leaves its kernel. */
  uint32_t first = p->turn_of_op[storage->first];
  p->next[index].born = p->by_turn[first].born;
  p->by_turn[first].born = index + 1;
  if (storage->last == p->graph->ops.count) {
    gir_layer *layer = &profile->layers[profile->layering.of_op[storage->first]];
    return GIR_VEC_PUSH(p->is_final_gradient[index] ? &layer->gradients : &layer->outputs, tensor);
  }
  uint32_t last =
      (uint32_t)gir_max_i64(gir_max_i64(p->turn_of_op[storage->last], reads.turn), first);
  p->next[index].dead = p->by_turn[last].dead;
  p->by_turn[last].dead = index + 1;
  const uint32_t *of_op = profile->layering.of_op, last_op = p->op_of_turn[last];
  gir_crossing c = {tensor,
                    of_op[storage->first],
                    of_op[last_op],
                    reads.forward_layer,
                    p->pass_of_op[storage->first] < profile->layering.count,
                    p->pass_of_op[last_op] < profile->layering.count};
  int64_t end = gir_max_i64(gir_max_i64(c.maker, c.freer), c.last_forward_reader);
  for (int64_t layer = gir_min_i64(c.maker, c.freer); layer < end; layer++)
    if (!GIR_VEC_PUSH(&profile->layers[layer].crossings, c))
      return false;
  return true;
}

/* False if memory is short. */
static bool place_storages(profiler *p) {
  const gir_graph *graph = p->graph;
  last_reads *reads = GIR_ARENA_NEW(&p->scratch, last_reads, p->layout->storage_count);
  for (uint32_t turn = 0; reads && p->profile->layering.count > 1 && turn < graph->ops.count;
       turn++) {
    const gir_op *op = &graph->ops.items[p->op_of_turn[turn]];
    for (size_t i = 0; i < op->operand_count; i++) {
      last_reads *read = &reads[storage_of(p, op->operands[i])];
      *read = (last_reads){turn, gir_op_is_forward(op) ? p->pass_of_op[p->op_of_turn[turn]]
                                                       : read->forward_layer};
    }
  }
  bool has_room = reads != NULL;
  for (size_t i = p->layout->storage_count; has_room && i-- > graph->inputs.count;)
    has_room = place_storage(p, (uint32_t)i, reads[i]);
  return has_room;
}

/* The sums of the gradients that tp leaves partial are one collective, at the end of the step. */
static void defer_partial_sums(const profiler *p) {
  for (size_t i = 0; i < p->graph->ops.count; i++) {
    gir_task *task = &p->profile->tasks[i];
    if (!gir_op_has_trait(task->op, GIR_COLLECTIVE) ||
        !p->is_weight_gradient[task->op->first_result])
      continue;
    p->profile->layers[p->profile->layering.of_op[i]].partial_bytes +=
        (double)gir_type_bytes(gir_op_operand_type(p->graph, task->op, 0));
    *task = (gir_task){task->op, task->kind, task->scope, .phase = task->phase};
  }
}

static gir_status emit_layers(const profiler *p, gir_diags *diags) {
  gir_profile *profile = p->profile;
  gir_emitter e = {&profile->arena};
  size_t layers = profile->layering.count, turn = 0;
  for (size_t pass = 0; pass < 2 * layers; pass++) {
    size_t outer = gir_begin_routine(&e);
    for (; turn < p->graph->ops.count && p->pass_of_op[p->op_of_turn[turn]] == pass; turn++) {
      for (uint32_t i = p->by_turn[turn].born; i; i = p->next[i - 1].born)
        gir_emit_allocate(&e, &profile->allocs[i - 1]);
      if (profile->tasks)
        gir_emit_task(&e, &profile->tasks[p->op_of_turn[turn]], GIR_MAIN_STREAM);
      for (uint32_t i = p->by_turn[turn].dead; i; i = p->next[i - 1].dead)
        gir_emit_free(&e, &profile->allocs[i - 1]);
    }
    *(pass < layers ? &profile->layers[pass].forward
                    : &profile->layers[2 * layers - 1 - pass].backward) =
        gir_end_routine(&e, outer);
  }
  return gir_emitter_finish(&e, diags);
}

/* A backward pass that is compiled whole returns all its gradients at once. Under DDP it is cut at
 * each bucket. */
static bool runs_by_layer(const gir_scenario *scenario) {
  return scenario->options.is_distributed &&
         (!scenario->framework->fuse || gir_splits_layers(scenario) ||
          gir_replicas_of(&scenario->options.mesh, false).devices > 1);
}

/* False if memory is short. */
static bool divide_into_layers(profiler *p, const gir_folding *folding) {
  gir_profile *profile = p->profile;
  const gir_options *o = &p->scenario->options;
  int64_t dropped = folding ? (int64_t)folding->dropped * folding->kept.period : 0;
  int64_t wanted = o->interleave * o->mesh.of[GIR_PP] - dropped;
  profile->layering =
      (gir_layering){GIR_ARENA_NEW(&profile->arena, uint32_t, p->graph->ops.count), 1};
  if (!profile->layering.of_op ||
      (runs_by_layer(p->scenario) && !gir_find_layers(&profile->layering, &p->scratch, p->layout,
                                                      (size_t)gir_max_i64(wanted, 0))))
    return false;
  size_t count = profile->layering.count;
  double *sent_bytes = GIR_ARENA_NEW(&p->scratch, double, count);
  profile->layers = GIR_ARENA_NEW(&profile->arena, gir_layer, count);
  if (!sent_bytes || !profile->layers || !place_inputs(p) ||
      (count > 1 && !gir_count_sent_bytes(sent_bytes, &p->scratch, &profile->layering, p->layout)))
    return false;
  for (size_t i = 0; i < count; i++) {
    profile->layers[i].sent_bytes = sent_bytes[i];
    profile->layers[i].name = profile->layers[i].name ? profile->layers[i].name : "";
  }
  return true;
}

static bool allocate_tables(profiler *p) {
  size_t ops = p->graph->ops.count, storages = p->layout->storage_count;
  p->profile->allocs = GIR_ARENA_NEW(&p->profile->arena, gir_alloc, storages);
  p->profile->alloc_count = storages;
  p->profile->weight_count = p->graph->inputs.count;
  p->profile->weights = GIR_ARENA_NEW(&p->profile->arena, gir_weight, p->graph->inputs.count);
  p->uses = gir_graph_count_uses(&p->scratch, p->graph);
  p->is_weight_gradient = GIR_ARENA_NEW(&p->scratch, bool, p->graph->values.count);
  p->is_final_gradient = GIR_ARENA_NEW(&p->scratch, bool, storages);
  p->pass_of_op = GIR_ARENA_NEW(&p->scratch, uint32_t, ops);
  p->turn_of_op = GIR_ARENA_NEW(&p->scratch, uint32_t, ops);
  p->op_of_turn = GIR_ARENA_NEW(&p->scratch, uint32_t, ops);
  p->by_turn = GIR_ARENA_NEW(&p->scratch, storage_links, ops);
  p->next = GIR_ARENA_NEW(&p->scratch, storage_links, storages);
  return p->profile->allocs && p->profile->weights && p->uses && p->is_weight_gradient &&
         p->is_final_gradient && p->pass_of_op && p->turn_of_op && p->op_of_turn && p->by_turn &&
         p->next;
}

static gir_status price(profiler *p, gir_pricer *pricer, gir_diags *diags) {
  gir_profile *profile = p->profile;
  const gir_options *options = &p->scenario->options;
  bool measures = gir_target_measures(pricer->target);
  profile->tasks = GIR_ARENA_NEW(&profile->arena, gir_task, p->graph->ops.count);
  profile->measurements =
      measures ? GIR_ARENA_NEW(&profile->arena, gir_measurement, p->graph->ops.count) : NULL;
  if (!profile->tasks || (measures && !profile->measurements))
    return gir_out_of_memory(diags);
  GIR_TRY(gir_price_ops(profile->tasks, profile->measurements, pricer, &p->fused,
                        p->is_weight_gradient, &p->narrowing, diags));
  if (options->is_distributed)
    defer_partial_sums(p);
  return GIR_OK;
}

static gir_status fill(profiler *p, gir_pricer *pricer, gir_diags *diags) {
  gir_layout *layout = &p->profile->layout;
  const gir_framework *framework = p->scenario->framework;
  bool channels_last =
      p->scenario->options.channels_last ||
      (framework->prefers_channels_last && framework->prefers_channels_last(p->graph));
  gir_layout_options options = {.overwrites_inputs = true,
                                .images = channels_last ? GIR_IMAGES_CHANNELS_LAST
                                                        : GIR_IMAGES_AS_OPERANDS};
  GIR_TRY(gir_layout_compute(layout, p->graph, options, diags));
  GIR_TRY(gir_share_kernels(&p->fused, &p->scratch, layout, p->scenario, diags));
  if (!gir_size_as_stored(layout, p->scenario->cache_bits) || !allocate_tables(p))
    return gir_out_of_memory(diags);
  GIR_TRY(narrow_products(p, pricer->target->model, diags));
  describe_storages(p);
  find_scratch(p, pricer->target);
  if (!divide_into_layers(p, pricer->folding) || !find_weights(p))
    return gir_out_of_memory(diags);
  if (p->scenario->options.train)
    find_uses_of_weights(p);
  mark_terms_of_gradients(p);
  if (!order_ops(p) || !place_storages(p))
    return gir_out_of_memory(diags);
  if (gir_pricer_has_times(pricer))
    GIR_TRY(price(p, pricer, diags));
  return emit_layers(p, diags);
}

gir_status gir_profile_new(gir_profile **out, gir_graph *graph, gir_pricer *pricer,
                           gir_diags *diags) {
  gir_profile *profile = *out = calloc(1, sizeof *profile);
  if (!profile) {
    gir_graph_free(graph);
    return gir_out_of_memory(diags);
  }
  profile->graph = graph;
  profiler p = {profile, graph, &profile->layout, pricer->scenario};
  gir_status status = fill(&p, pricer, diags);
  gir_arena_free(&p.scratch);
  if (status != GIR_OK) {
    gir_profile_free(profile);
    *out = NULL;
  }
  return status;
}

void gir_profile_free_layers(gir_profile *profile) {
  for (size_t i = 0; profile->layers && i < profile->layering.count; i++) {
    gir_layer *layer = &profile->layers[i];
    GIR_VEC_FREE(&layer->weights);
    GIR_VEC_FREE(&layer->inputs);
    GIR_VEC_FREE(&layer->outputs);
    GIR_VEC_FREE(&layer->gradients);
    GIR_VEC_FREE(&layer->crossings);
  }
}

void gir_profile_free(gir_profile *profile) {
  if (!profile)
    return;
  gir_profile_free_layers(profile);
  gir_layout_free(&profile->layout);
  gir_graph_free(profile->graph);
  gir_arena_free(&profile->arena);
  free(profile);
}
