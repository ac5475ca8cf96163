/* The 1F1B order of Narayanan et al. (arXiv 2104.04473), plain or interleaved: some forward passes
 * to fill the pipeline, then one forward and one backward in turn. A round takes as many
 * micro-batches as there are stages through each chunk of a stage. */
#include "cost/schedule/stage.h"

#include <assert.h>

/* A chunk's passes, each emitted when it is first needed. By is_first, and then is_last. */
typedef struct chunk_passes {
  const gir_routine *forward[2], *backward[2][2];
} chunk_passes;

typedef struct program {
  gir_stage *stage;
  int64_t stages, chunks, micro_batches;
  int64_t warm_up; /* The forward passes before the first that a backward pass follows. */
  chunk_passes *passes;
  const gir_routine *last_forward, *last_backward, *last_pair;
} program;

static int64_t warm_up_of(const gir_schedule_terms *terms, size_t stage) {
  int64_t stages = (int64_t)terms->cuts->stages, chunks = (int64_t)terms->cuts->chunks;
  int64_t later = stages - 1 - (int64_t)stage;
  int64_t ahead = chunks == 1 ? later : 2 * later + (chunks - 1) * stages;
  return terms->profile->has_backward ? gir_min_i64(ahead, terms->micro_batches * chunks) : 0;
}

int64_t gir_count_in_flight(const gir_schedule_terms *terms, size_t stage, size_t chunk) {
  int64_t stages = (int64_t)terms->cuts->stages, round = stages * (int64_t)terms->cuts->chunks;
  int64_t ahead = warm_up_of(terms, stage) + 1,
          in_last_round = ahead % round - (int64_t)chunk * stages;
  int64_t count = ahead / round * stages + gir_min_i64(gir_max_i64(in_last_round, 0), stages);
  return gir_min_i64(count, terms->micro_batches);
}

/* The stage's forward or backward pass with that number. */
static const gir_routine *pass_at(const program *p, int64_t number, bool is_backward) {
  int64_t round = p->stages * p->chunks;
  assert(round > 0);
  int64_t micro_batch = number / round * p->stages + number % p->stages;
  int64_t nth = number / p->stages % p->chunks;
  size_t chunk = (size_t)(is_backward ? p->chunks - 1 - nth : nth);
  /* Forward passes differ only in whether they find the weights gathered. */
  gir_turn turn = {micro_batch == 0 && (is_backward || p->stage->replication->keeps_gathered),
                   is_backward && micro_batch == p->micro_batches - 1};
  const gir_routine **pass = is_backward ? &p->passes[chunk].backward[turn.is_first][turn.is_last]
                                         : &p->passes[chunk].forward[turn.is_first];
  if (!*pass) {
    size_t outer = gir_begin_routine(p->stage->e);
    (is_backward ? gir_emit_backward : gir_emit_forward)(p->stage, chunk, turn);
    *pass = gir_end_routine(p->stage->e, outer);
  }
  return *pass;
}

/* Slot k has forward pass k and backward pass k - warm_up, as far as those exist. Like pairs share
 * a routine, so that a run of them is one event. */
static void emit_slots(program *p, int64_t first, int64_t end) {
  gir_emitter *e = p->stage->e;
  for (int64_t slot = first; slot < end; slot++) {
    bool goes_back = p->stage->terms->profile->has_backward && slot >= p->warm_up;
    const gir_routine *forward =
        slot < p->micro_batches * p->chunks ? pass_at(p, slot, false) : NULL;
    const gir_routine *backward = goes_back ? pass_at(p, slot - p->warm_up, true) : NULL;
    if (forward && backward && (forward != p->last_forward || backward != p->last_backward)) {
      size_t outer = gir_begin_routine(e);
      gir_emit_call(e, p->last_forward = forward, 1);
      gir_emit_call(e, p->last_backward = backward, 1);
      p->last_pair = gir_end_routine(e, outer);
    }
    if (forward || backward)
      gir_emit_call(e, !backward ? forward : !forward ? backward : p->last_pair, 1);
  }
}

/* The rounds between the first and the last, for the stage that is longest in warming up. */
static int64_t count_steady_rounds(const gir_schedule_terms *terms) {
  int64_t chunks = (int64_t)terms->cuts->chunks, round = (int64_t)terms->cuts->stages * chunks;
  int64_t passes = terms->micro_batches * chunks;
  return gir_max_i64(passes - round - gir_max_i64(warm_up_of(terms, 0), round), 0) / round;
}

static const gir_routine *emit_program(gir_program_marks *marks, gir_stage *stage,
                                       int64_t steady_rounds) {
  const gir_schedule_terms *terms = stage->terms;
  gir_emitter *e = stage->e;
  program p = {stage,
               (int64_t)terms->cuts->stages,
               (int64_t)terms->cuts->chunks,
               terms->micro_batches,
               warm_up_of(terms, stage->index),
               GIR_ARENA_NEW(e->arena, chunk_passes, terms->cuts->chunks)};
  e->failed |= !p.passes;
  if (e->failed)
    return NULL;
  int64_t round = p.stages * p.chunks, steady = steady_rounds > 0 ? p.warm_up + round : 0;
  size_t outer = gir_begin_routine(e);
  gir_emit_resident(stage);
  marks->passes = e->events.count - e->innermost;
  emit_slots(&p, 0, steady);
  if (steady_rounds > 0) {
    size_t own = gir_begin_routine(e);
    emit_slots(&p, steady, steady + round);
    const gir_routine *once = gir_end_routine(e, own);
    gir_emit_event(e, (gir_schedule_event){GIR_DO_CALL, .is_steady = true, .routine = once,
                                           .count = steady_rounds});
  }
  emit_slots(&p, steady + steady_rounds * round, p.micro_batches * p.chunks + p.warm_up);
  marks->end = e->events.count - e->innermost;
  gir_emit_step_end(stage);
  if (terms->decoding)
    gir_emit_decoding(stage);
  return gir_end_routine(e, outer);
}

static bool is_cut_off(const gir_schedule_terms *terms, const gir_routine *stage) {
  const gir_cutoffs *cutoffs = terms->cutoffs;
  return cutoffs &&
         (stage->work.busy_us >= cutoffs->busy_us ||
          (cutoffs->at_overflow && stage->peak.bytes > terms->pricer->target->memory_bytes));
}

gir_status gir_emit_schedule(gir_schedule *out, gir_stored_params *stored,
                             const gir_schedule_terms *terms, gir_diags *diags) {
  const gir_scenario *scenario = terms->pricer->scenario;
  size_t count = terms->cuts->stages;
  *out = (gir_schedule){.stage_count = count, .steady_rounds = count_steady_rounds(terms)};
  out->programs = GIR_ARENA_NEW(&out->arena, const gir_routine *, count);
  out->marks = GIR_ARENA_NEW(&out->arena, gir_program_marks, count);
  gir_stage *stages = GIR_ARENA_NEW(&out->arena, gir_stage, count);
  gir_layer_traffic *traffic =
      GIR_ARENA_NEW(&out->arena, gir_layer_traffic, terms->profile->layering.count);
  if (!out->programs || !out->marks || !stages || !traffic)
    return gir_out_of_memory(diags);

  gir_emitter e = {&out->arena, terms->profile->alloc_count};
  for (size_t i = 0; i < count; i++)
    stages[i] = (gir_stage){
        &e, terms, scenario, &scenario->framework->replication[terms->strategy->zero], i, traffic};
  gir_place_weights(stages);
  for (size_t i = 0; i < out->stage_count; i++) {
    out->programs[i] = emit_program(&out->marks[i], &stages[i], out->steady_rounds);
    if (!e.failed && is_cut_off(terms, out->programs[i]))
      out->stage_count = i + 1;
    if (stored)
      stored[i] = stages[i].stored;
  }
  out->allocation_count = e.allocation_count;
  return gir_emitter_finish(&e, diags);
}
