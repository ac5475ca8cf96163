/* Continuous batching: requests wait in a queue, their prompts are computed in chunks, and each
 * step gives every running one a token. It knows nothing of graphs or GPUs. */
#ifndef GIR_COST_SERVING_BATCHING_H
#define GIR_COST_SERVING_BATCHING_H

#include "cost/framework/server/server.h"

/* What one step holds, over all its lanes. */
typedef struct gir_step_mix {
  double sequences, context;    /* Those that decode, and their mean length. */
  double prompt_tokens;         /* In all. */
  double lane_tokens, position; /* Those of the fullest lane, and their mean place in a prompt. */
  double last_chunks;           /* Prompts that end, and so need logits. */
} gir_step_mix;

/* Gives the time of a step. It is to count as run so many times, which may be 0. */
typedef double gir_step_timer(void *state, const gir_step_mix *mix, double times);

typedef struct gir_load {
  int64_t users;          /* Each sends a request when its last one ends. 0 under a rate. */
  double requests_per_us; /* At random, as a Poisson process. */
  int64_t requests;       /* The first so many are measured. */
  bool is_one_batch;      /* No user sends a second. */
  int64_t input_tokens, output_tokens;
  int64_t shared_tokens; /* At the start of every prompt, and in the cache already. */
  double spread;         /* Outputs are up to this share longer or shorter. */
} gir_load;

/* One scheduler, with its cache. */
typedef struct gir_engine {
  const gir_server *server;
  int64_t lanes;       /* Replicas of attention, which step together as they share experts. */
  int64_t step_tokens; /* Of each lane. */
  double cache_bytes, request_bytes, token_bytes; /* A request takes the second, and the third for
                                                     each token. */
  double checked_tokens, accepted_tokens; /* For a sequence in a step: 1, unless it has a draft. */
  double request_us, unread_steps;        /* Until the scheduler sees a request. */
  gir_step_timer *time;
  void *timer;
} gir_engine;

typedef struct gir_latency {
  double mean_us, p99_us;
} gir_latency;

typedef struct gir_batching {
  gir_latency ttft, tpot, request;
  double time_us, tokens; /* Until the last measured request ends, and the output by then. */
  double open_requests;   /* These two are means over that time. */
  double running_requests;
  double prompt_us;     /* In steps with prompts. */
  double cache_wait_us; /* While a request waits for room in the cache. */
  double step_wait_us;  /* While a prompt waits for room in a step. */
  double backlog;       /* The requests that wait for either at the end. */
  double most_cache_bytes;
  double preemptions; /* For each request. */
} gir_batching;

/* The cache must hold the longest request. False if memory is short. */
bool gir_simulate_batching(gir_batching *out, const gir_engine *engine, const gir_load *load);

#endif
