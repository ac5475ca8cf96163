/* A model on one mesh under a server, and what a load comes to there. */
#ifndef GIR_COST_RESULT_SERVICE_H
#define GIR_COST_RESULT_SERVICE_H

#include "cost/result/totals.h"
#include "cost/serving/steps.h"

/* What the fullest device holds. */
typedef struct gir_server_memory {
  double weights, activations, context;
  double share; /* The server's. */
  double cache; /* What that leaves; below 0 if it leaves nothing. */
  double shared_prefix, longest_request;
  double needed; /* The least device on which that request is served. */
} gir_server_memory;

/* It points into itself, and so stays where it was made. */
typedef struct gir_deployment {
  gir_degrees mesh;
  gir_time_model time_model;
  gir_step_model steps;
  gir_engine engine; /* Its `cache_bytes` is that of all the stages' batches. */
  gir_load load;     /* Without its users, rate and number of requests. */
  int64_t requests;  /* 0 for the usual number. */
  gir_server_memory memory;
  int64_t max_users;  /* Whose requests the cache holds at their full length. */
  int64_t max_length; /* The most tokens of a request, as the server is told. */
  gir_totals model;   /* Its params, and its opaque ops. */
} gir_deployment;

void gir_deployment_free(gir_deployment *deployment);

/* Beyond so many, users only wait: for the cache, or for a place in a step. */
int64_t gir_most_served_users(const gir_deployment *deployment);

/* What holds the load back. */
typedef enum gir_service_limit {
  GIR_LIMITED_BY_LOAD, /* It could take more. */
  GIR_LIMITED_BY_CACHE,
  GIR_LIMITED_BY_SEQUENCES,
  GIR_LIMITED_BY_STEPS /* They are full of prompts, and more wait. */
} gir_service_limit;

typedef struct gir_service {
  gir_degrees mesh;
  int64_t users;
  double requests_per_second; /* As offered; 0 under `users`. */
  gir_batching run;           /* Its sums are over all replicas. */
  double tokens_per_second;
  gir_service_limit limit;
  bool falls_behind; /* Under a rate, requests come faster than it ends them. */
  gir_wide cache_bytes;
  int64_t max_users;
  gir_totals totals; /* The work is one device's for each request, and the time that request's. */
} gir_service;

/* Of so many users, or if those are 0 of that rate. False if memory is short. */
bool gir_run_service(gir_service *out, gir_deployment *deployment, int64_t users,
                     double requests_per_second);

static inline bool gir_service_fits(const gir_service *service) { return service->max_users > 0; }
bool gir_service_keeps_budget(const gir_service *service, const gir_budget_option *budget);
/* One that fits and keeps the budget comes first, and then the one with more tokens a second. */
bool gir_service_is_better(const gir_service *a, const gir_service *b,
                           const gir_budget_option *budget);
/* The dollars for a million output tokens, at so many for a GPU's hour. */
double gir_service_price(const gir_service *service, double price);

enum { GIR_CURVE_POINTS = 24 };
/* Under 1, 2, 4 and more users, up to what the cache holds. The count is 0 if memory is short. */
size_t gir_trace_service_curve(gir_service out[GIR_CURVE_POINTS], const gir_deployment *deployment);

#endif
