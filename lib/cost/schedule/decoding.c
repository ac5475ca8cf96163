#include "cost/schedule/stage.h"

typedef struct cache {
  const gir_alloc *now;
  gir_wide first_bytes, final_bytes;
} cache;

/* Each storage of the prefill's outputs that a later step replaces by one of another size. */
static size_t find_caches(cache *out, const gir_profile *profile, const gir_decoding *decoding) {
  size_t count = 0;
  for (size_t i = 0; i < profile->graph->outputs.count; i++) {
    const gir_output *output = &profile->graph->outputs.items[i];
    const gir_alloc *tensor = &profile->allocs[profile->layout.values[output->value].storage];
    bool is_new = tensor->producer != NULL;
    for (size_t k = 0; k < count; k++)
      is_new &= out[k].now != tensor;
    for (size_t k = 0; is_new && k < decoding->states.count; k++) {
      const gir_grown_state *state = &decoding->states.items[k];
      if (strcmp(state->name, output->name) == 0 && state->final_bytes != tensor->bytes)
        out[count++] = (cache){tensor, tensor->bytes, state->final_bytes};
    }
  }
  return count;
}

/* A cache is copied into a larger one. That of a window shrinks at once, if the prompt was longer.
 */
static void grow(gir_emitter *e, cache *c, int64_t tokens, int64_t all_tokens) {
  gir_alloc next = *c->now;
  gir_wide growth = c->final_bytes - c->first_bytes;
  next.shape = NULL;
  next.producer = NULL;
  next.bytes = growth < 0 ? c->final_bytes : c->first_bytes + growth * tokens / all_tokens;
  const gir_alloc *kept = gir_new_alloc(e, next);
  gir_emit_allocate(e, kept);
  gir_emit_free(e, c->now);
  c->now = kept;
}

void gir_emit_decoding(const gir_stage *stage) {
  const gir_decoding *decoding = stage->terms->decoding;
  gir_emitter *e = stage->e;
  cache *caches = GIR_ARENA_NEW(e->arena, cache, stage->terms->profile->graph->outputs.count);
  e->failed |= !caches;
  size_t count = caches ? find_caches(caches, stage->terms->profile, decoding) : 0;
  const gir_alloc *working =
      gir_new_alloc(e, (gir_alloc){"decode", "", .bytes = decoding->working_bytes, .dtype = GIR_U8,
                                   .use = GIR_USE_ACTIVATIONS});
  int64_t tokens = 0;
  gir_emit_sync(stage, 0);
  for (const gir_decoding_span *span = decoding->spans;
       span < decoding->spans + decoding->span_count; span++) {
    tokens += span->tokens;
    for (size_t i = 0; i < count; i++)
      grow(e, &caches[i], tokens, decoding->tokens);
    size_t outer = gir_begin_routine(e);
    gir_emit_allocate(e, working);
    gir_emit_task(e, gir_new_task(e, span->kernels), GIR_MAIN_STREAM);
    if (span->collectives.launches)
      gir_emit_task(e, gir_new_task(e, span->collectives), GIR_MAIN_STREAM);
    gir_emit_free(e, working);
    gir_emit_call(e, gir_end_routine(e, outer), span->tokens);
  }
}
