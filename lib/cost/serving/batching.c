/* Between two events the same sequences decode, so all those steps are taken at once, at the time
 * of the one in their middle. The work thus grows with the requests, and not with their tokens. */
#include "cost/serving/batching.h"

#include "support/quantile.h"

#include <math.h>
#include <stdlib.h>

typedef struct request {
  double sent_us, unread_us, first_token_us;
  double outputs, made; /* `made` is as of when it last began to decode. */
  double computed;      /* Of its prompt, and of what it had made if it was put back. */
  double first_step, last_step;
  int64_t number;
  bool is_admitted;
  struct request *next, *previous;
} request;

typedef struct list {
  request *first, *last;
} list;

enum { REMEMBERED_STEPS = 4096 };
enum { TTFT, TPOT, WHOLE, LATENCY_COUNT };

typedef struct scheduler {
  const gir_engine *engine;
  const gir_load *load;
  gir_batching *out;
  gir_arena arena;
  list waiting;  /* By arrival. Those that are admitted come first. */
  list decoding; /* By their last step. */
  list spare;
  request **latest; /* By their last step, as a hash: the places of those that came last. */
  double now_us, last_sent_us;
  double idle_us;                        /* When it last had nothing to do. */
  double decode_us;                      /* The latest step without prompts. */
  double planned_us;                     /* A step is planned while the one before it runs. */
  double step;                           /* How many have decoded. */
  double sequences, context;             /* Of those that decode; the second is a sum. */
  double admitted, tokens, final_tokens; /* Of all that hold a part of the cache. */
  double *lane_tokens;
  double *latencies[LATENCY_COUNT];
  int64_t sent, ended, measured;
  uint64_t random;
  bool waits_for_cache, waits_for_step, failed;
} scheduler;

/* `place` is NULL for the front. */
static void insert_after(list *l, request *place, request *r) {
  r->previous = place;
  r->next = place ? place->next : l->first;
  *(place ? &place->next : &l->first) = r;
  *(r->next ? &r->next->previous : &l->last) = r;
}

static request *take(list *l, request *r) {
  *(r->previous ? &r->previous->next : &l->first) = r->next;
  *(r->next ? &r->next->previous : &l->last) = r->previous;
  return r;
}

/* The golden ratio spreads lengths evenly, and each second one mirrors the last, to keep the mean.
 */
static double output_length(const gir_load *load, int64_t number) {
  int64_t pair = number / 2;
  double turns = 0.618033988749895 * (double)(pair + 1);
  double offset = (turns - floor(turns)) * (number % 2 ? -1 : 1);
  return fmax(
      (double)load->output_tokens + trunc(offset * load->spread * (double)load->output_tokens), 1);
}

static void send(scheduler *s, double time_us) {
  request *r =
      s->spare.first ? take(&s->spare, s->spare.first) : GIR_ARENA_NEW(&s->arena, request, 1);
  s->failed |= !r;
  if (!r)
    return;
  bool may_be_busy = s->sequences > 0 || time_us > s->now_us;
  *r = (request){time_us, may_be_busy ? s->engine->unread_steps * s->decode_us : 0,
                 .outputs = output_length(s->load, s->sent), .number = s->sent};
  s->sent++;
  insert_after(&s->waiting, s->waiting.last, r);
}

static double arrival_of(const scheduler *s, const request *r) {
  return r->sent_us + s->engine->request_us;
}

/* A busy server lets a request lie for a while, and an idle one reads all that have come. */
static double seen_at(const scheduler *s, const request *r) {
  return arrival_of(s, r) + (arrival_of(s, r) > s->idle_us ? r->unread_us : 0);
}

/* Under a rate, the queue always ends with a request that is still to come. One that grows without
 * end is cut off where it could no longer matter to those that are measured. */
static void send_at_rate(scheduler *s) {
  while (!s->load->users && !s->failed &&
         (!s->waiting.last || s->waiting.last->made > 0 || s->waiting.last->is_admitted ||
          (s->waiting.last->sent_us <= s->now_us && s->sent < 2 * s->load->requests))) {
    s->random = s->random * 6364136223846793005U + 1442695040888963407U;
    s->last_sent_us -= log(((double)(s->random >> 11) + 0.5) * 0x1p-53) / s->load->requests_per_us;
    send(s, s->last_sent_us);
  }
}

static double prompt_of(const scheduler *s, const request *r) {
  return (double)s->load->input_tokens + r->made;
}

/* `sign` is 1 as it takes its place in the cache, and -1 as it leaves. */
static void hold(scheduler *s, const request *r, double made, double sign) {
  double own = (double)(s->load->input_tokens - s->load->shared_tokens);
  s->admitted += sign;
  s->tokens += sign * (own + made);
  s->final_tokens += sign * (own + r->outputs);
}

/* With that share of the tokens that are yet to be made. */
static double free_bytes(const scheduler *s, double future_share) {
  const gir_engine *e = s->engine;
  double tokens = s->tokens + future_share * fmax(s->final_tokens - s->tokens, 0);
  return e->cache_bytes - s->admitted * e->request_bytes - tokens * e->token_bytes;
}

static bool admit(scheduler *s, request *r) {
  const gir_engine *e = s->engine;
  if (r->is_admitted)
    return true;
  if (seen_at(s, r) > s->planned_us ||
      s->admitted >= (double)(e->server->most_sequences * e->lanes))
    return false;
  hold(s, r, r->made, 1);
  double next_step_bytes = s->admitted * e->accepted_tokens * e->token_bytes;
  r->is_admitted =
      s->admitted == 1 ||
      (free_bytes(s, e->server->reserved_share) >= 0 && free_bytes(s, 0) >= next_step_bytes) ||
      free_bytes(s, 1) >= 0;
  s->waits_for_cache = !r->is_admitted;
  r->computed = (double)s->load->shared_tokens;
  if (!r->is_admitted)
    hold(s, r, r->made, -1);
  return r->is_admitted;
}

static request **latest_like(const scheduler *s, const request *r) {
  return &s->latest[(int64_t)r->last_step % REMEMBERED_STEPS];
}

/* Takes it out of the decoding ones and the cache, and gives how many tokens it has. */
static double stop(scheduler *s, request *r) {
  double made = r->made + (s->step - r->first_step) * s->engine->accepted_tokens;
  take(&s->decoding, r);
  if (*latest_like(s, r) == r)
    *latest_like(s, r) = NULL;
  s->sequences--;
  s->context -= (double)s->load->input_tokens + made;
  hold(s, r, made, -1);
  return made;
}

/* The request with the most still to do makes way, and is computed again when there is room. */
static void preempt(scheduler *s) {
  const gir_engine *e = s->engine;
  while (s->admitted > 1 && s->decoding.last && free_bytes(s, 1) < 0 &&
         free_bytes(s, 0) < s->sequences * e->accepted_tokens * e->token_bytes) {
    request *r = s->decoding.last, *place = NULL;
    r->made = stop(s, r);
    r->is_admitted = false;
    for (request *other = s->waiting.first; other && other->is_admitted; other = other->next)
      place = other;
    insert_after(&s->waiting, place, r);
    s->out->preemptions++;
  }
}

static void end_request(scheduler *s, request *r) {
  if (r->number < s->load->requests) {
    s->latencies[TTFT][r->number] = r->first_token_us - r->sent_us;
    s->latencies[TPOT][r->number] = (s->now_us - r->first_token_us) / fmax(r->outputs - 1, 1);
    s->latencies[WHOLE][r->number] = s->now_us - r->sent_us;
    s->measured++;
  }
  s->ended++;
  s->out->open_requests += s->now_us - r->sent_us;
  insert_after(&s->spare, NULL, r);
  if (s->load->users && !s->load->is_one_batch)
    send(s, s->now_us);
}

/* Its prompt is done, which gives it a token. */
static void start_decoding(scheduler *s, request *r) {
  take(&s->waiting, r);
  r->first_token_us = r->made > 0 ? r->first_token_us : s->now_us;
  r->made++;
  s->tokens++;
  s->out->tokens++;
  r->first_step = s->step;
  r->last_step = s->step + ceil(fmax(r->outputs - r->made, 0) / s->engine->accepted_tokens);
  request *place = *latest_like(s, r);
  if (!place || place->last_step != r->last_step)
    place = s->decoding.last;
  while (place && place->last_step > r->last_step)
    place = place->previous;
  insert_after(&s->decoding, place, *latest_like(s, r) = r);
  s->sequences++;
  s->context += prompt_of(s, r);
}

/* Deals the waiting prompts to the lanes in turn, until one has no room. */
static void add_prompts(gir_step_mix *mix, scheduler *s) {
  const gir_engine *e = s->engine;
  double decoded = e->server->pauses_decoding ? 0 : s->sequences * e->checked_tokens;
  double room = fmax((double)e->step_tokens - ceil(decoded / (double)e->lanes), 1), positions = 0;
  int64_t turn = 0;
  s->waits_for_cache = s->waits_for_step = false;
  for (request *r = s->waiting.first; r; r = r->next, turn++) {
    double *used = &s->lane_tokens[turn % e->lanes];
    *used = turn < e->lanes ? 0 : *used;
    double needed =
        prompt_of(s, r) - (r->is_admitted ? r->computed : (double)s->load->shared_tokens);
    double chunk = fmin(needed, room - *used);
    bool is_cut = chunk < needed;
    bool has_room = chunk > 0 && !(e->server->keeps_prompts_whole && is_cut && *used > 0);
    s->waits_for_step = !has_room && seen_at(s, r) <= s->planned_us;
    if (!has_room || !admit(s, r))
      break;
    positions += chunk * (r->computed + chunk / 2);
    r->computed = is_cut ? r->computed + chunk : INFINITY;
    *used += chunk;
    mix->prompt_tokens += chunk;
    mix->lane_tokens = fmax(mix->lane_tokens, *used);
    mix->last_chunks += !is_cut;
  }
  mix->position = mix->prompt_tokens > 0 ? positions / mix->prompt_tokens : 0;
}

/* How many steps decode before a request ends or comes, or the cache is full. */
static double quiet_steps(const scheduler *s, const gir_step_mix *mix) {
  const gir_engine *e = s->engine;
  double steps = s->decoding.first->last_step - s->step;
  if (free_bytes(s, 1) < 0 && e->token_bytes > 0)
    steps = fmin(steps, free_bytes(s, 0) / (s->sequences * e->accepted_tokens * e->token_bytes));
  double arrival_us = s->waiting.first ? seen_at(s, s->waiting.first) : 0;
  if (arrival_us > s->planned_us && steps >= 2)
    steps = arrival_us > s->now_us
                ? fmin(steps, (arrival_us - s->now_us) / e->time(e->timer, mix, 0))
                : 1;
  return fmax(floor(steps), 1);
}

static void run_steps(scheduler *s) {
  const gir_engine *e = s->engine;
  gir_step_mix mix = {0};
  add_prompts(&mix, s);
  bool has_prompts = mix.prompt_tokens > 0;
  if (!has_prompts || !e->server->pauses_decoding) {
    mix.sequences = s->sequences;
    mix.context = s->context / fmax(s->sequences, 1);
  }
  double steps = has_prompts ? 1 : quiet_steps(s, &mix);
  mix.context += (steps - 1) / 2 * e->accepted_tokens;
  double each_us = e->time(e->timer, &mix, steps),
         made = steps * mix.sequences * e->accepted_tokens;
  s->now_us += steps * each_us;
  s->planned_us = s->now_us - each_us;
  s->decode_us = has_prompts ? s->decode_us : each_us;
  s->step += mix.sequences > 0 ? steps : 0;
  s->context += made;
  s->tokens += made;

  gir_batching *out = s->out;
  out->tokens += made;
  out->running_requests += steps * each_us * s->admitted;
  out->prompt_us += has_prompts ? each_us : 0;
  out->cache_wait_us += s->waits_for_cache ? steps * each_us : 0;
  out->step_wait_us += s->waits_for_step ? each_us : 0;
  out->most_cache_bytes = fmax(out->most_cache_bytes, e->cache_bytes - fmax(free_bytes(s, 0), 0));
}

static void advance(scheduler *s) {
  send_at_rate(s);
  if (s->failed)
    return;
  if (s->admitted == 0)
    s->idle_us = s->planned_us = s->now_us = fmax(s->now_us, arrival_of(s, s->waiting.first));
  preempt(s);
  run_steps(s);
  for (request *r = s->waiting.first, *next; r && r->is_admitted; r = next) {
    next = r->next;
    if (isinf(r->computed))
      start_decoding(s, r);
  }
  while (s->decoding.first && s->decoding.first->last_step <= s->step) {
    request *r = s->decoding.first;
    s->out->tokens -= stop(s, r) - r->outputs; /* A draft may run past the end. */
    end_request(s, r);
  }
}

static gir_latency summarise(double *times_us, size_t count) {
  double sum_us = 0;
  for (size_t i = 0; i < count; i++)
    sum_us += times_us[i];
  size_t rank = (size_t)ceil(0.99 * (double)count) - 1;
  return (gir_latency){sum_us / (double)count, gir_select_double(times_us, count, rank)};
}

static void add_up(const scheduler *s) {
  gir_batching *out = s->out;
  size_t count = (size_t)s->load->requests;
  out->ttft = summarise(s->latencies[TTFT], count);
  out->tpot = summarise(s->latencies[TPOT], count);
  out->request = summarise(s->latencies[WHOLE], count);
  out->time_us = s->now_us;
  const list *const open[] = {&s->waiting, &s->decoding};
  for (size_t i = 0; i < GIR_COUNT_OF(open); i++)
    for (const request *r = open[i]->first; r; r = r->next)
      out->open_requests += fmax(s->now_us - r->sent_us, 0);
  for (const request *r = s->waiting.first; r; r = r->next)
    out->backlog += !r->is_admitted && seen_at(s, r) < s->planned_us;
  out->open_requests /= s->now_us;
  out->running_requests /= s->now_us;
  out->preemptions /= (double)s->ended;
}

bool gir_simulate_batching(gir_batching *out, const gir_engine *engine, const gir_load *load) {
  *out = (gir_batching){0};
  scheduler s = {engine, load, out};
  s.failed = !(s.lane_tokens = GIR_ARENA_NEW(&s.arena, double, (size_t)engine->lanes));
  s.failed |= !(s.latest = GIR_ARENA_NEW(&s.arena, request *, REMEMBERED_STEPS));
  for (size_t i = 0; i < LATENCY_COUNT; i++)
    s.failed |= !(s.latencies[i] = GIR_ARENA_NEW(&s.arena, double, (size_t)load->requests));
  for (int64_t i = 0; i < load->users; i++)
    send(&s, 0);
  while (!s.failed && s.measured < load->requests)
    advance(&s);
  if (!s.failed)
    add_up(&s);
  gir_arena_free(&s.arena);
  return !s.failed;
}
