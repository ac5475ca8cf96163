#include "cost/simulator/footprint.h"

#include "cost/simulator/allocator.h"
#include "ops/ops.h"

_Static_assert((int)GIR_STREAM_COUNT <= GIR_ALLOCATOR_STREAMS, "each stream has its pools");

/* The first makes the optimizer's state, and the second is the first to work around it. */
enum { STEPS = 3 };
/* Of the calls in a row of a routine that frees what it takes, the rest are taken to be like these.
 */
enum { MOST_CALLS = 2 };

/* The copies of a tensor that are alive form a queue, as micro-batches end in their order. */
typedef struct copies {
  uint32_t oldest, newest;
  bool stays; /* From step to step. */
} copies;

typedef struct walk {
  gir_allocator allocator;
  int64_t workspace_bytes;
  copies *by_id;
  uint32_t spare_id;           /* The one after the schedule's. */
  GIR_VEC(uint32_t) next_copy; /* By block. */
  bool has_workspace[2];       /* For the main thread, and for autograd's. */
} walk;

static void take_workspace(walk *w, const gir_op *op) {
  bool *has = &w->has_workspace[op->tags->phase == GIR_PHASE_BACKWARD];
  if (!*has)
    gir_allocator_take(&w->allocator, w->workspace_bytes, GIR_MAIN_STREAM);
  *has = true;
}

static void use_scratch(walk *w, gir_scratch scratch) {
  uint32_t block =
      scratch.bytes ? gir_allocator_take(&w->allocator, scratch.bytes, GIR_MAIN_STREAM) : 0;
  if (scratch.workspace_bytes)
    gir_allocator_lend(&w->allocator, scratch.workspace_bytes, GIR_MAIN_STREAM);
  if (block)
    gir_allocator_free(&w->allocator, block);
}

/* A later gradient is added to the first in place, and so is the next to be freed. */
static void enqueue(walk *w, copies *c, uint32_t block, bool is_gradient) {
  if (!c->oldest) {
    c->oldest = c->newest = block;
  } else if (is_gradient) {
    w->next_copy.items[block] = c->oldest;
    c->oldest = block;
  } else {
    w->next_copy.items[c->newest] = block;
    c->newest = block;
  }
}

static void allocate(walk *w, const gir_alloc *tensor) {
  copies *c = &w->by_id[tensor->id];
  uint32_t block = gir_allocator_take(&w->allocator, (int64_t)tensor->bytes, tensor->stream);
  w->allocator.failed |= !GIR_VEC_EXTEND(&w->next_copy, w->allocator.blocks.count);
  if (w->allocator.failed)
    return;
  enqueue(w, c, block, tensor->use == GIR_USE_GRADIENTS);
  if (tensor->producer && tensor->producer->def->kernel == GIR_KERNEL_MATMUL)
    take_workspace(w, tensor->producer);
  use_scratch(w, tensor->scratch);
}

static void free_oldest(walk *w, copies *c) {
  uint32_t block = c->oldest;
  if (!block || block >= w->next_copy.count)
    return;
  c->oldest = block == c->newest ? 0 : w->next_copy.items[block];
  gir_allocator_free(&w->allocator, block);
}

static void run(walk *w, const gir_schedule_event *event, const gir_schedule_event *end);

/* One steady round is enough, as it lies between two others. What the rest leave is one block. */
static void call(walk *w, const gir_schedule_event *event) {
  const gir_routine *r = event->routine;
  int64_t most = event->is_steady ? 1 : r->net.bytes == 0 ? MOST_CALLS : INT64_MAX;
  for (int64_t i = 0; i < gir_min_i64(event->count, most); i++)
    run(w, r->events, r->events + r->event_count);
  if (event->count > most && r->net.bytes > 0)
    allocate(w, &(gir_alloc){.bytes = r->net.bytes * (event->count - most), .id = w->spare_id});
}

static void run(walk *w, const gir_schedule_event *event, const gir_schedule_event *end) {
  for (; event < end; event++) {
    if (event->type == GIR_DO_ALLOCATE)
      allocate(w, event->allocation);
    else if (event->type == GIR_DO_FREE)
      free_oldest(w, &w->by_id[event->allocation->id]);
    else if (event->type == GIR_DO_CALL)
      call(w, event);
  }
}

/* Allocates either the optimizer's state, or the rest of what is there all through a step. */
static void settle(walk *w, const gir_routine *program, size_t count, bool is_state) {
  for (size_t i = 0; i < count; i++) {
    const gir_alloc *tensor = program->events[i].allocation;
    w->by_id[tensor->id].stays = true;
    if ((tensor->use == GIR_USE_OPTIMIZER_STATE) == is_state)
      allocate(w, tensor);
  }
}

static void run_steps(walk *w, const gir_schedule *schedule, size_t stage, int64_t useless_bytes) {
  const gir_routine *program = schedule->programs[stage];
  gir_program_marks marks = schedule->marks[stage];
  settle(w, program, marks.passes, false);
  for (int step = 0; step < STEPS; step++) {
    int64_t reservations = w->allocator.reservations;
    run(w, program->events + marks.passes, program->events + marks.end);
    if (step == 0)
      settle(w, program, marks.passes, true);
    run(w, program->events + marks.end, program->events + program->event_count);
    /* A step that the cache served whole leaves it as it was. */
    if (step + 1 == STEPS || (step > 0 && w->allocator.reservations == reservations))
      return;
    if (useless_bytes > 0 && w->allocator.peak_reserved_bytes >= useless_bytes)
      return;
    /* The gradients go with zero_grad, and the batch and the outputs with their variables. */
    for (copies *c = w->by_id; c <= w->by_id + w->spare_id; c++)
      while (c->oldest && !c->stays)
        free_oldest(w, c);
  }
}

gir_status gir_find_footprint(gir_footprint *out, const gir_schedule *schedule, size_t stage,
                              gir_allocator_settings settings, gir_diags *diags) {
  walk w = {{settings.limit_bytes, settings.expands},
            settings.workspace_bytes,
            calloc(schedule->allocation_count + 1, sizeof *w.by_id),
            (uint32_t)schedule->allocation_count};
  if (!w.by_id)
    return gir_out_of_memory(diags);
  if (schedule->programs[stage]->event_count > 0)
    run_steps(&w, schedule, stage, settings.useless_bytes);
  *out = (gir_footprint){w.allocator.peak_allocated_bytes, w.allocator.peak_reserved_bytes};
  gir_allocator_finish(&w.allocator);
  GIR_VEC_FREE(&w.next_copy);
  free(w.by_id);
  return w.allocator.failed ? gir_out_of_memory(diags) : GIR_OK;
}
