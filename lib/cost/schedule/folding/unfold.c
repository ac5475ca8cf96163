/* The whole stack is seen through a window of three units, which slides from its start to its end.
 * The first unit is seen at the start, the last at the end, and the middle one at every shift. */
#include "cost/model/sm.h"
#include "cost/schedule/folding/folding.h"
#include "cost/simulator/emitter.h"

typedef struct unfolder {
  gir_profile *profile;
  const gir_folding *folding;
  gir_arena scratch;
  gir_roster ops, storages;
  gir_alloc *added; /* The tensors of the units after the third, by unit and then rank. */
  size_t stack_start, stack_end; /* Among the layers. A lone layer is outside. */
  gir_emitter e;
} unfolder;

/* Whether a storage is to its unit's ops what its twin is to the next one's. */
static bool is_like_storage(const unfolder *u, uint32_t index, uint32_t twin) {
  const gir_storage *storages = u->profile->layout.storages;
  const gir_storage *a = &storages[index], *b = &storages[twin];
  const gir_alloc *x = &u->profile->allocs[index], *y = &u->profile->allocs[twin];
  return x->bytes == y->bytes && x->use == y->use && x->scratch.bytes == y->scratch.bytes &&
         a->is_input == b->is_input && gir_follows(&u->ops, a->first, b->first) &&
         gir_follows(&u->ops, a->last, b->last);
}

static bool match_storages(unfolder *u, const gir_roster *values) {
  const gir_layout *layout = &u->profile->layout;
  if (!gir_roster_init(&u->storages, &u->scratch, layout->storage_count, &u->folding->kept))
    return false;
  for (size_t i = 0; i < layout->storage_count; i++)
    u->storages.unit[i] = values->unit[layout->storages[i].owner];
  bool is_like = gir_roster_rank(&u->storages, &u->scratch, layout->storage_count);
  for (uint32_t i = 0; is_like && i < layout->storage_count; i++) {
    const gir_storage *storage = &layout->storages[i];
    uint32_t unit = u->storages.unit[i];
    is_like = (storage->is_input || u->ops.unit[storage->first] == unit) &&
              gir_is_in_reach(&u->ops, unit, storage->last) &&
              (unit == GIR_OUTSIDE || unit == GIR_LAST_UNIT ||
               is_like_storage(u, i, gir_twin_in(&u->storages, unit + 1, i)));
  }
  return is_like;
}

/* Depth changes no kernel's time if one unit's forward pass is enough to flush L2. */
static bool match_tasks(const unfolder *u, const gir_gpu *gpu) {
  gir_wide moved = 0;
  for (uint32_t i = 0; i < u->profile->graph->ops.count; i++) {
    if (u->ops.unit[i] != GIR_MIDDLE_UNIT)
      continue;
    const gir_task *task = &u->profile->tasks[i];
    moved += task->phase == GIR_PHASE_FORWARD ? task->bytes_moved : 0;
    for (uint32_t unit = GIR_FIRST_UNIT; unit <= GIR_LAST_UNIT; unit++) {
      const gir_task *twin = &u->profile->tasks[gir_twin_in(&u->ops, unit, i)];
      if (twin->time_us != task->time_us || twin->hidden_us != task->hidden_us)
        return false;
    }
  }
  return (double)moved >= 2 * gir_l2_bytes(gpu);
}

static uint32_t unit_of_layer(const unfolder *u, size_t layer) {
  return layer >= u->stack_start && layer < u->stack_end
             ? GIR_FIRST_UNIT + (uint32_t)(layer - u->stack_start) / u->folding->kept.period
             : GIR_OUTSIDE;
}

static void find_stack(unfolder *u) {
  const gir_profile *profile = u->profile;
  const gir_stack *kept = &u->folding->kept;
  while (u->stack_start < profile->layering.count &&
         (profile->layering.count == 1 ||
          gir_unit_of(kept, profile->layers[u->stack_start].name) == GIR_OUTSIDE))
    u->stack_start++;
  u->stack_end = u->stack_start + (size_t)kept->count * kept->period;
}

static bool match_layers(const unfolder *u) {
  const gir_layering *layering = &u->profile->layering;
  bool is_like = layering->count == 1 || layering->is_numbered;
  for (size_t i = 0; is_like && layering->count > 1 && i < u->profile->graph->ops.count; i++)
    if (i == 0 || layering->of_op[i] != layering->of_op[i - 1] ||
        u->ops.unit[i] != u->ops.unit[i - 1])
      is_like = unit_of_layer(u, layering->of_op[i]) == u->ops.unit[i];
  return is_like;
}

/* The tensor that stands in a storage's place at that shift. */
static const gir_alloc *shifted(const unfolder *u, const gir_alloc *tensor, uint32_t shift) {
  const gir_roster *storages = &u->storages;
  if (!tensor || storages->unit[tensor->id] == GIR_OUTSIDE)
    return tensor;
  uint32_t unit = storages->unit[tensor->id] + shift;
  if (unit <= GIR_LAST_UNIT)
    return &u->profile->allocs[gir_twin_in(storages, unit, tensor->id)];
  return &u->added[(size_t)(unit - GIR_LAST_UNIT - 1) * storages->unit_size +
                   storages->rank[tensor->id]];
}

/* The layer that stands in another's place at that shift. */
static uint32_t shifted_layer(const unfolder *u, uint32_t layer, uint32_t shift) {
  uint32_t units = layer >= u->stack_end                    ? u->folding->dropped
                   : unit_of_layer(u, layer) == GIR_OUTSIDE ? 0
                                                            : shift;
  return layer + units * u->folding->kept.period;
}

/* Seen from outside the stack, its first unit stays, and its last moves to the end. */
static uint32_t shift_from_outside(const unfolder *u, uint32_t unit) {
  return unit == GIR_LAST_UNIT ? u->folding->dropped : 0;
}

/* False if memory is short. */
static bool add_tensors(unfolder *u) {
  gir_profile *profile = u->profile;
  const gir_roster *storages = &u->storages;
  u->added =
      GIR_ARENA_NEW(&profile->arena, gir_alloc, (size_t)u->folding->dropped * storages->unit_size);
  gir_alloc *next = u->added;
  for (uint32_t unit = 0; next && unit < u->folding->dropped; unit++) {
    for (uint32_t rank = 0; rank < storages->unit_size; rank++, next++) {
      *next = profile->allocs[storages->members[storages->unit_size + rank]];
      next->id = (uint32_t)profile->alloc_count++;
    }
  }
  return u->added != NULL;
}

/* Each has the number of its tensor. False if memory is short. */
static bool add_weights(unfolder *u) {
  gir_profile *profile = u->profile;
  gir_weight *weights = GIR_ARENA_NEW(&profile->arena, gir_weight, profile->alloc_count);
  for (size_t i = 0; weights && i < profile->graph->inputs.count; i++) {
    uint32_t unit = u->storages.unit[i], dropped = u->folding->dropped;
    uint32_t most = unit >= GIR_MIDDLE_UNIT ? dropped : 0;
    for (uint32_t shift = unit == GIR_LAST_UNIT ? most : 0; shift <= most; shift++) {
      gir_weight weight = profile->weights[i];
      weight.tensor = shifted(u, weight.tensor, shift);
      weight.gradient = shifted(u, weight.gradient, shift);
      weight.gradient_layer = shifted_layer(u, weight.gradient_layer, shift);
      weights[shifted(u, &profile->allocs[i], shift)->id] = weight;
    }
  }
  profile->weights = weights;
  profile->weight_count = profile->alloc_count;
  return weights != NULL;
}

/* A list of the folded profile, to be written out at the true depth. */
typedef struct list {
  const void *items;
  size_t count;
  uint32_t (*unit_of)(const unfolder *u, const void *items, size_t index);
  /* Appends the items from `start` to before `end`. False on any failure. */
  bool (*copy)(unfolder *u, const struct list *list, size_t start, size_t end, uint32_t shift);
  void *out;
} list;

#define EVERY_SHIFT UINT32_MAX

/* A run of the middle unit must lie between the other two, and is repeated in their order. */
static bool unfold_list(unfolder *u, list l, uint32_t shift) {
  if (shift != EVERY_SHIFT)
    return l.copy(u, &l, 0, l.count, shift);
  uint32_t most = u->folding->dropped, before = GIR_OUTSIDE;
  bool is_fine = true;
  for (size_t start = 0, end = 0; is_fine && start < l.count; start = end) {
    uint32_t unit = l.unit_of(u, l.items, start), after = unit;
    while (after == unit)
      after = ++end < l.count ? l.unit_of(u, l.items, end) : UINT32_MAX;
    if (unit == GIR_MIDDLE_UNIT) {
      bool rises = before == GIR_FIRST_UNIT && after == GIR_LAST_UNIT;
      is_fine = rises || (before == GIR_LAST_UNIT && after == GIR_FIRST_UNIT);
      for (uint32_t i = 0; is_fine && i <= most; i++)
        is_fine = l.copy(u, &l, start, end, rises ? i : most - i);
    } else {
      is_fine = l.copy(u, &l, start, end, shift_from_outside(u, unit));
    }
    before = unit;
  }
  return is_fine;
}

/* A free belongs to the op that it follows, unless that is outside. */
static uint32_t unit_of_event(const unfolder *u, const void *items, size_t index) {
  const gir_schedule_event *event = (const gir_schedule_event *)items + index;
  if (event->type == GIR_DO_TASK)
    return u->ops.unit[event->task - u->profile->tasks];
  uint32_t storage = event->allocation->id;
  uint32_t freer = u->ops.unit[u->profile->layout.storages[storage].last];
  return event->type == GIR_DO_FREE && freer != GIR_OUTSIDE ? freer : u->storages.unit[storage];
}

/* A task that launches nothing is only there for reports. */
static bool copy_events(unfolder *u, const list *l, size_t start, size_t end, uint32_t shift) {
  for (size_t i = start; i < end; i++) {
    gir_schedule_event event = ((const gir_schedule_event *)l->items)[i];
    if (event.type != GIR_DO_TASK)
      event.allocation = shifted(u, event.allocation, shift);
    if (event.type != GIR_DO_TASK || event.task->launches)
      gir_emit_event(&u->e, event);
  }
  return true;
}

static bool unfold_routine(const gir_routine **out, unfolder *u, const gir_routine *routine,
                           uint32_t shift) {
  size_t outer = gir_begin_routine(&u->e);
  bool is_fine = unfold_list(
      u, (list){routine->events, routine->event_count, unit_of_event, copy_events}, shift);
  *out = gir_end_routine(&u->e, outer);
  return is_fine;
}

static uint32_t unit_of_tensor(const unfolder *u, const void *items, size_t index) {
  return u->storages.unit[((const gir_alloc *const *)items)[index]->id];
}

static bool copy_tensors(unfolder *u, const list *l, size_t start, size_t end, uint32_t shift) {
  gir_allocs *out = l->out;
  for (size_t i = start; i < end; i++)
    if (!GIR_VEC_PUSH(out, shifted(u, ((const gir_alloc *const *)l->items)[i], shift)))
      return false;
  return true;
}

static bool unfold_tensors(gir_allocs *out, unfolder *u, const gir_allocs *old, uint32_t shift) {
  return unfold_list(
      u, (list){(const void *)old->items, old->count, unit_of_tensor, copy_tensors, out}, shift);
}

static uint32_t unit_of_weight(const unfolder *u, const void *items, size_t index) {
  return u->storages.unit[((const uint32_t *)items)[index]];
}

static bool copy_weights(unfolder *u, const list *l, size_t start, size_t end, uint32_t shift) {
  gir_layer *out = l->out;
  for (size_t i = start; i < end; i++) {
    const gir_alloc *tensor = &u->profile->allocs[((const uint32_t *)l->items)[i]];
    if (!GIR_VEC_PUSH(&out->weights, shifted(u, tensor, shift)->id))
      return false;
  }
  return true;
}

/* False if a tensor ties the middle unit to what is outside, or if memory is short. */
static bool unfold_crossings(gir_layer *out, const unfolder *u, size_t index, uint32_t shift) {
  const gir_layer *old = &u->profile->layers[index];
  uint32_t own = unit_of_layer(u, index);
  for (size_t i = 0; i < old->crossings.count; i++) {
    gir_crossing c = old->crossings.items[i];
    uint32_t unit = u->storages.unit[c.tensor->id];
    uint32_t moved = own == GIR_OUTSIDE ? shift_from_outside(u, unit) : shift;
    if ((own == GIR_OUTSIDE && unit == GIR_MIDDLE_UNIT) ||
        (own == GIR_MIDDLE_UNIT && unit != GIR_OUTSIDE && unit_of_layer(u, c.freer) == GIR_OUTSIDE))
      return false;
    uint32_t *const layers[] = {&c.maker, &c.freer, &c.last_forward_reader};
    for (size_t k = 0; k < GIR_COUNT_OF(layers); k++) {
      uint32_t other = unit_of_layer(u, *layers[k]);
      if (unit == GIR_OUTSIDE && other == GIR_MIDDLE_UNIT)
        return false;
      *layers[k] =
          shifted_layer(u, *layers[k], unit == GIR_OUTSIDE ? shift_from_outside(u, other) : moved);
    }
    c.tensor = shifted(u, c.tensor, moved);
    if (!GIR_VEC_PUSH(&out->crossings, c))
      return false;
  }
  return true;
}

static uint32_t unit_of_listed_layer(const unfolder *u, const void *items, size_t index) {
  return unit_of_layer(u, (size_t)((const gir_layer *)items + index - u->profile->layers));
}

/* A layer outside the stack may hold all of it. `l->out` points at the next free layer. */
static bool copy_layers(unfolder *u, const list *l, size_t start, size_t end, uint32_t shift) {
  gir_layer **next = l->out;
  bool is_fine = true;
  for (size_t i = start; is_fine && i < end; i++) {
    const gir_layer *old = &u->profile->layers[i];
    uint32_t own = unit_of_layer(u, i) == GIR_OUTSIDE ? EVERY_SHIFT : shift;
    gir_layer *layer = (*next)++;
    *layer =
        (gir_layer){old->name, .sent_bytes = old->sent_bytes, .partial_bytes = old->partial_bytes};
    list weights = {old->weights.items, old->weights.count, unit_of_weight, copy_weights, layer};
    is_fine = unfold_routine(&layer->forward, u, old->forward, own) &&
              unfold_routine(&layer->backward, u, old->backward, own) &&
              unfold_list(u, weights, own) && unfold_crossings(layer, u, i, shift) &&
              unfold_tensors(&layer->inputs, u, &old->inputs, own) &&
              unfold_tensors(&layer->outputs, u, &old->outputs, own) &&
              unfold_tensors(&layer->gradients, u, &old->gradients, own);
  }
  return is_fine;
}

static bool unfold_layers(unfolder *u) {
  gir_profile *profile = u->profile;
  size_t count = profile->layering.count, room = count;
  for (size_t i = 0; i < count; i++)
    room += unit_of_layer(u, i) == GIR_MIDDLE_UNIT ? u->folding->dropped : 0;
  gir_layer *layers = GIR_ARENA_NEW(&profile->arena, gir_layer, room), *next = layers;
  if (!layers)
    return false;
  bool is_fine = unfold_list(
      u, (list){profile->layers, count, unit_of_listed_layer, copy_layers, (void *)&next},
      EVERY_SHIFT);
  gir_profile_free_layers(profile);
  profile->layers = layers;
  profile->layering.count = room;
  return is_fine;
}

bool gir_unfold(gir_profile *profile, const gir_folding *folding, const gir_gpu *gpu) {
  unfolder u = {profile, folding, .e = {&profile->arena}};
  gir_units units;
  bool is_fine = gir_match_units(&units, &u.scratch, profile->graph, &u.folding->kept);
  if (is_fine) {
    u.ops = units.ops;
    find_stack(&u);
    is_fine = match_storages(&u, &units.values) && (!profile->tasks || match_tasks(&u, gpu)) &&
              match_layers(&u) && add_tensors(&u) && add_weights(&u) && unfold_layers(&u);
  }
  gir_arena_free(&u.scratch);
  return gir_emitter_finish(&u.e, NULL) == GIR_OK && is_fine;
}
