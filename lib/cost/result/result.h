/* The tree that gir_graph_cost gives, and that every report reads. At its root is one step in full.
 * A query that has compared several adds a branch with the totals of each. */
#ifndef GIR_COST_RESULT_RESULT_H
#define GIR_COST_RESULT_RESULT_H

#include "cost/result/service.h"
#include "cost/result/step.h"

typedef struct gir_cost_dim {
  const char *name;
  int64_t value;
  bool is_assumed; /* Nobody gave it a value. */
} gir_cost_dim;

typedef struct gir_cost_output {
  const char *name;
  gir_dtype dtype;
  gir_shape shape;
} gir_cost_output;

/* The outcome of a search for the largest value of a dim that fits. */
typedef struct gir_limit {
  int64_t value; /* The least that the graph allows, if none fits. */
  bool fits;
  bool is_capped; /* No larger value is valid, so memory is not what stops it. */
} gir_limit;

/* One value of a sweep, or one device of a ranking. */
typedef struct gir_cost_row {
  const char *device;
  int64_t device_bytes;
  int64_t value; /* Of the swept dim. */
  gir_verdict verdict;
  gir_limit limit; /* Under the option `max`. */
  gir_totals totals;
  gir_service service; /* Zeros unless a server runs it. */
} gir_cost_row;

typedef GIR_VEC(gir_cost_row) gir_cost_rows;

enum { GIR_RANKED_PLANS = 8 };
/* Far less than the error of a prediction. */
enum { GIR_TIE_PERCENT = 2 };

/* The fastest plan that fits for each of the best meshes, fastest first. */
typedef struct gir_ranking {
  int64_t devices;
  gir_plan plans[GIR_RANKED_PLANS];
  size_t count;
  size_t costed;    /* The rest were ruled out by these. */
  gir_plan leanest; /* If none fits, the one that needs the least memory. */
} gir_ranking;

typedef struct gir_plan_search {
  gir_ranking ranking; /* On the devices asked for. */
  gir_ranking fewest;  /* If nothing fits on those: on the fewest that would do, if any would. */
  gir_plan simpler;    /* Than the best, and all but as fast. */
  bool has_simpler;
} gir_plan_search;

typedef struct gir_serving {
  gir_deployment *deployment;
  gir_service service;
  gir_service plans[GIR_RANKED_PLANS]; /* Under the option `plan`; the best first. */
  size_t plan_count, plans_costed;
} gir_serving;

typedef struct gir_generation_step {
  gir_totals totals;
  gir_limit longest_context, largest_batch; /* Each at the given value of the other dim. */
} gir_generation_step;

typedef struct gir_generation {
  int64_t batch, seq;
  int64_t trained_context; /* 0 if it is not known. */
  gir_wide cache_bytes;
  double server_step_us; /* A decode step under vLLM, for comparison. 0 if there is none. */
  gir_generation_step prefill, decode;
} gir_generation;

/* A change with which a step fits, and what the step then takes. */
typedef struct gir_remedy {
  const char *flags; /* To be added to those that were given. */
  gir_wide needed_bytes;
  double time_us;
} gir_remedy;

enum { GIR_MOST_REMEDIES = 3 };

/* The whole model, however it is spread. */
typedef struct gir_model_facts {
  gir_wide params, trainable_params;
  /* The rest is known only under a mesh. */
  const char *batch_name;     /* NULL if the batch is no symbol. */
  bool assumes_batch;         /* A search chose it, or the graph is for one sample. */
  const char *assumed_length; /* The dim of the tokens in a sample, if a search chose its value. */
  int64_t tokens_per_sample;  /* 0 unless the graph takes token ids. */
  double matmul_flops_per_sample;
  double peak_flops_per_us; /* Of one device, for its largest product. 0 if not known. */
} gir_model_facts;

struct gir_cost {
  gir_arena arena;
  gir_cost_options *options; /* A copy, which owns the scenario's strings. */
  gir_scenario scenario;
  gir_assumed assumed;
  gir_target target;   /* It can no longer measure once the cost is made. */
  gir_arena gpu_arena; /* Owns the target's model. */

  gir_cost_dim *dims;
  size_t dim_count;
  gir_cost_output *outputs; /* Of the forward pass. */
  size_t output_count;
  gir_model_facts model;

  /* Of a sweep's first value, the best device, or the best plan. If no plan fits, it is of the one
   * that comes nearest. */
  gir_step_cost step;
  gir_limit limit; /* Under the option `max`. */

  gir_cost_rows sweep, devices; /* Empty unless asked for. The best device is first. */
  gir_plan_search *search;      /* NULL unless asked for. */
  gir_generation *generation;   /* NULL unless the graph can generate text. */
  /* NULL unless a server runs it. `step` then has its totals, and is else only a sample. */
  gir_serving *serving;
  gir_remedy advice[GIR_MOST_REMEDIES]; /* If it does not fit; the cheapest first. */
  size_t advice_count;
};

/* One device's static graph, for one micro-batch. */
static inline const gir_graph *gir_cost_graph(const gir_cost *cost) {
  return cost->step.profile->graph;
}

static inline bool gir_cost_is_distributed(const gir_cost *cost) {
  return cost->scenario.options.is_distributed;
}

bool gir_cost_assumes_dims(const gir_cost *cost);
/* The row for a step on the cost's device. */
gir_cost_row gir_row_of(const gir_cost *cost, const gir_totals *totals, gir_limit limit);

/* The model's own FLOPs, without recomputation or what causal masks spare, as a share of the
 * devices' peak. 0 if not known. */
double gir_plan_utilisation(const gir_cost *cost, const gir_plan *plan);

/* Of the whole batch, if a decode step takes so long. */
static inline double gir_tokens_per_second(const gir_generation *g, double step_us) {
  return 1e6 * (double)g->batch / step_us;
}

#endif
