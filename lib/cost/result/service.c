#include "cost/result/service.h"

#include <math.h>
#include <stdlib.h>

/* Published benchmarks send from a few to some tens for each user. */
enum { REQUESTS_OF_USER = 20, REQUESTS_AT_RATE = 2000 };
/* Past so many, a run under a rate takes fewer for each running request, to stay quick. */
enum { MANY_REQUESTS = 10000, FEWEST_REQUESTS_OF_USER = 3 };
/* A limit that holds for less of the time than this is not what bounds the load. */
#define NOTABLE_SHARE 0.1

void gir_deployment_free(gir_deployment *deployment) {
  if (deployment)
    gir_step_model_free(&deployment->steps);
  free(deployment);
}

static void add_up_work(gir_totals *totals, const gir_step_sums *run, double requests) {
  const double *of = run->of;
  totals->flops = (gir_wide)(of[GIR_SUM_FLOPS] / requests);
  totals->matmul_flops = (gir_wide)(of[GIR_SUM_MATMUL_FLOPS] / requests);
  totals->bytes_moved = (gir_wide)(of[GIR_SUM_BYTES] / requests);
  totals->kernels = (gir_wide)(of[GIR_SUM_LAUNCHES] / requests);
  double scale = totals->time_us / of[GIR_SUM_TIME_US];
  for (gir_bound bound = 0; bound < GIR_BOUND_COUNT; bound++)
    totals->time_by_bound[bound] = of[bound] * scale;
  totals->time_by_phase[GIR_PHASE_FORWARD] = totals->time_us;
  totals->comm_us = totals->time_by_bound[GIR_BOUND_LINK];
  totals->time_range = (gir_time_range){of[GIR_SUM_LOW_US] * scale, of[GIR_SUM_HIGH_US] * scale};
}

/* The server takes all of its cache at the start, however little of it is used. */
static gir_memory weigh(const gir_server_memory *m, double used_cache) {
  gir_memory memory = {.context_bytes = (gir_wide)m->context, .needed_bytes = (gir_wide)m->needed};
  gir_wide *by_use = memory.peak.by_use;
  by_use[GIR_USE_PARAMETERS] = (gir_wide)m->weights;
  by_use[GIR_USE_ACTIVATIONS] = (gir_wide)m->activations;
  by_use[GIR_USE_INPUTS] = (gir_wide)(used_cache + m->shared_prefix);
  memory.peak.bytes =
      by_use[GIR_USE_PARAMETERS] + by_use[GIR_USE_ACTIVATIONS] + by_use[GIR_USE_INPUTS];
  memory.reserved_bytes = memory.allocated_bytes =
      memory.peak.bytes + (gir_wide)fmax(m->cache - used_cache - m->shared_prefix, 0);
  memory.overhead_bytes = memory.context_bytes;
  return memory;
}

static gir_service_limit find_limit(const gir_service *s, const gir_engine *engine) {
  const gir_batching *run = &s->run;
  double most = (double)(engine->server->most_sequences * engine->lanes);
  if (run->cache_wait_us > NOTABLE_SHARE * run->time_us)
    return GIR_LIMITED_BY_CACHE;
  if (run->step_wait_us > run->time_us / 2)
    return GIR_LIMITED_BY_STEPS;
  if (run->open_requests > most)
    return GIR_LIMITED_BY_SEQUENCES;
  return s->falls_behind ? GIR_LIMITED_BY_STEPS : GIR_LIMITED_BY_LOAD;
}

static bool simulate(gir_batching *run, gir_deployment *d, const gir_engine *engine,
                     const gir_load *load) {
  d->steps.run = (gir_step_sums){0};
  return gir_simulate_batching(run, engine, load) && !d->steps.failed;
}

/* The server starts empty. Under a rate, only a run tells how many requests it comes to hold, and
 * so how many it takes to outweigh the start. */
static bool simulate_until_steady(gir_batching *run, gir_deployment *d, const gir_engine *engine,
                                  gir_load *load) {
  while (simulate(run, d, engine, load)) {
    int64_t running = (int64_t)run->running_requests;
    int64_t enough = gir_max_i64(gir_min_i64(REQUESTS_OF_USER * running, MANY_REQUESTS),
                                 FEWEST_REQUESTS_OF_USER * running);
    if (load->users || d->requests || load->requests >= enough)
      return true;
    load->requests = enough + enough / 2;
  }
  return false;
}

/* Replicas that share nothing are alike, and so are the batches that a pipeline keeps in flight,
 * one for each stage. The busiest of them is simulated, and stands for all. */
bool gir_run_service(gir_service *out, gir_deployment *d, int64_t users,
                     double requests_per_second) {
  gir_engine engine = d->engine;
  gir_load load = d->load;
  int64_t replicas = d->mesh.of[GIR_DP] / engine.lanes, batches = d->mesh.of[GIR_PP];
  if (users)
    batches = gir_min_i64(batches, gir_ceil_div(users, replicas));
  batches = gir_max_i64(gir_min_i64(batches, d->max_users ? d->max_users / replicas : batches), 1);
  load.users = gir_ceil_div(users, replicas * batches);
  double copies = users ? (double)users / (double)load.users : (double)(replicas * batches);
  load.requests_per_us = users ? 0 : requests_per_second / 1e6 / copies;
  load.requests = load.is_one_batch ? load.users
                  : d->requests     ? (int64_t)ceil((double)d->requests / copies)
                  : users           ? REQUESTS_OF_USER * load.users
                                    : REQUESTS_AT_RATE;
  /* What does not fit is timed as if it did. */
  engine.cache_bytes = d->max_users ? engine.cache_bytes / (double)batches : 0x1p60;
  d->steps.is_pipelined = batches > 1;

  *out = (gir_service){d->mesh,
                       users,
                       users ? 0 : requests_per_second,
                       .cache_bytes = (gir_wide)fmax(d->memory.cache, 0),
                       d->max_users,
                       d->model};
  gir_batching *run = &out->run;
  if (!simulate_until_steady(run, d, &engine, &load))
    return false;
  /* Chance alone leaves a server that just keeps up with a queue of about the root. */
  out->falls_behind = !users && run->backlog > sqrt((double)load.requests);
  out->limit = find_limit(out, &engine);
  run->tokens *= copies;
  run->open_requests *= copies;
  run->running_requests *= copies;
  out->tokens_per_second = 1e6 * run->tokens / run->time_us;
  out->totals.time_us = load.is_one_batch ? run->time_us : run->request.mean_us;
  double requests = run->tokens / (double)load.output_tokens / copies;
  add_up_work(&out->totals, &d->steps.run, load.is_one_batch ? 1 : requests);
  out->totals.memory =
      weigh(&d->memory, run->most_cache_bytes * (double)batches / (double)engine.lanes);
  return true;
}

bool gir_service_keeps_budget(const gir_service *s, const gir_budget_option *budget) {
  return gir_totals_keep_budget(&s->totals, budget) &&
         !(s->falls_behind && gir_has_budget(budget)) &&
         (budget->ttft_us == 0 || s->run.ttft.mean_us <= budget->ttft_us) &&
         (budget->tpot_us == 0 || s->run.tpot.mean_us <= budget->tpot_us);
}

static int grade(const gir_service *s, const gir_budget_option *budget) {
  return gir_service_fits(s) ? 1 + gir_service_keeps_budget(s, budget) : 0;
}

bool gir_service_is_better(const gir_service *a, const gir_service *b,
                           const gir_budget_option *budget) {
  if (grade(a, budget) != grade(b, budget))
    return grade(a, budget) > grade(b, budget);
  if (!gir_service_fits(a))
    return a->totals.memory.needed_bytes < b->totals.memory.needed_bytes;
  if (a->falls_behind != b->falls_behind)
    return b->falls_behind;
  /* Under a rate, all that keep up give the same tokens. */
  return a->users || a->falls_behind ? a->tokens_per_second > b->tokens_per_second
                                     : a->totals.time_us < b->totals.time_us;
}

double gir_service_price(const gir_service *s, double price) {
  return 1e6 * price * (double)gir_device_count(&s->mesh) / (3600 * s->tokens_per_second);
}

size_t gir_trace_service_curve(gir_service out[GIR_CURVE_POINTS],
                               const gir_deployment *deployment) {
  gir_deployment *d = malloc(sizeof *d);
  if (!d)
    return 0;
  /* The copy shares the kernels, and has grids of its own. */
  *d = *deployment;
  d->engine.timer = &d->steps;
  d->steps.arena = (gir_arena){0};
  memset((void *)d->steps.grid, 0, sizeof d->steps.grid);
  int64_t most = gir_max_i64(gir_most_served_users(d), 1);
  size_t count = 0;
  bool has_room = true;
  for (int64_t users = 1; has_room && users < 2 * most && count < GIR_CURVE_POINTS; users *= 2)
    has_room = gir_run_service(&out[count++], d, gir_min_i64(users, most), 0);
  gir_arena_free(&d->steps.arena);
  free(d);
  return has_room ? count : 0;
}

int64_t gir_most_served_users(const gir_deployment *d) {
  int64_t sequences = d->engine.server->most_sequences * d->mesh.of[GIR_DP] * d->mesh.of[GIR_PP];
  return gir_min_i64(gir_min_i64(d->max_users, sequences), GIR_MOST_USERS);
}
