#include "cost/query/queries.h"

#define LARGEST_VALUE (INT64_C(1) << 40)
/* How many refused values in a row are stepped over. */
enum { MAX_REFUSED_RUN = 256 };
/* How much larger each first probe is than the last. Doubling suits graphs that refuse values. */
enum { BOLD_GROWTH = 16, WARY_GROWTH = 2 };
/* Near the limit each probe runs the allocator, whose needs jump. So a rough search ends once it is
 * within a part in this many. */
enum { ROUGH_PARTS = 100 };

typedef struct search {
  gir_jobs jobs;
  const gir_target *target;
  gir_diags *diags;
  gir_dim *value;
  /* The answer lies between these two, exclusive of the second. */
  int64_t largest_fit, ceiling;
  int64_t smallest_misfit;        /* -1 until there is one. */
  double fit_bytes, misfit_bytes; /* What those two need. */
  bool has_refused, is_rough;
  bool has_budget; /* A value then fits only if its step keeps that too. */
} search;

gir_status gir_weigh_followers(gir_memory *memory, bool *is_valid, gir_jobs jobs,
                               gir_weighing weighing, gir_diags *diags) {
  const gir_job *leader = jobs.items;
  for (gir_job *job = jobs.items + 1; *is_valid && job < jobs.items + jobs.count; job++) {
    gir_memory other;
    for (size_t i = 0; i < leader->symbols.count; i++)
      gir_job_set_dim(job, leader->dims[i].name, leader->bindings[i].value);
    GIR_TRY(gir_job_weigh(&other, is_valid, job, weighing, diags));
    if (other.needed_bytes > memory->needed_bytes)
      memory->needed_bytes = other.needed_bytes;
  }
  return GIR_OK;
}

static gir_status check_budget(bool *keeps, const search *s) {
  gir_job *job = s->jobs.items;
  gir_step_cost step;
  gir_status status = gir_job_cost(&step, job, s->diags);
  if (status == GIR_OK)
    status =
        gir_weigh_followers(&step.totals.memory, &(bool){true}, s->jobs, GIR_WEIGH_ALL, s->diags);
  *keeps = gir_totals_keep_budget(&step.totals, &job->scenario.options.budget);
  gir_step_cost_free(&step);
  return status;
}

/* Narrows the interval by the first valid value from `start` on. Sets *is_valid if there is one. */
static gir_status probe(bool *is_valid, search *s, int64_t start) {
  gir_dim *value = s->value;
  gir_memory memory = {0};
  int64_t end = gir_min_i64(start + MAX_REFUSED_RUN, s->ceiling);
  *is_valid = false;
  for (*value = start; *value < end; ++*value) {
    GIR_TRY(gir_job_weigh(&memory, is_valid, s->jobs.items, GIR_WEIGH_VERDICT, s->diags));
    GIR_TRY(gir_weigh_followers(&memory, is_valid, s->jobs, GIR_WEIGH_VERDICT, s->diags));
    if (*is_valid)
      break;
    s->has_refused = true;
  }
  if (!*is_valid)
    return GIR_OK;
  bool fits = gir_memory_fits(&memory, s->target);
  if (fits && s->has_budget)
    GIR_TRY(check_budget(&fits, s));
  if (fits) {
    s->largest_fit = *value;
    s->fit_bytes = (double)memory.needed_bytes;
  } else {
    s->smallest_misfit = *value;
    s->misfit_bytes = (double)memory.needed_bytes;
    s->ceiling = start;
  }
  return GIR_OK;
}

/* How far the answer may lie above the largest value that is known to fit. */
static int64_t slack(const search *s) {
  return s->is_rough && s->smallest_misfit >= 0 ? s->largest_fit / ROUGH_PARTS : 0;
}

/* Where the device would be just full if memory grew in a straight line, as it mostly does. */
static int64_t interpolate(const search *s) {
  double share =
      ((double)s->target->memory_bytes - s->fit_bytes) / (s->misfit_bytes - s->fit_bytes);
  int64_t step = (int64_t)(share * (double)(s->smallest_misfit - s->largest_fit));
  return gir_min_i64(s->largest_fit + gir_max_i64(step, 1 + slack(s)),
                     s->ceiling - 1 - slack(s) / 2);
}

static gir_status close_in(search *s) {
  /* Every few probes one halves the interval, whatever the curve. A rough search starts close. */
  size_t period = s->is_rough ? 5 : 3;
  for (size_t round = 1; s->largest_fit + 1 + slack(s) < s->ceiling; round++) {
    bool is_valid, halves = round % period == 0 || s->has_refused || s->has_budget ||
                            s->smallest_misfit < 0 || s->fit_bytes == 0;
    int64_t next = halves ? s->largest_fit + (s->ceiling - s->largest_fit) / 2 : interpolate(s);
    GIR_TRY(probe(&is_valid, s, next));
    if (!is_valid)
      s->ceiling = next;
  }
  return GIR_OK;
}

/* Starts from a value that fits, and probes just below and above the one at which the device would
 * be full if all but the weights grew in proportion. */
static gir_status start_from(search *s, const gir_memory *known) {
  s->largest_fit = *s->value;
  s->fit_bytes = (double)known->needed_bytes;
  gir_wide weights = known->peak.by_use[GIR_USE_PARAMETERS];
  double full = (double)*s->value *
                (double)(s->target->memory_bytes - known->context_bytes - weights) /
                (double)(known->peak.bytes - weights + 1);
  bool is_valid;
  for (int side = -1; side <= 1; side += 2) {
    double value = full + side * 0.5 * full / ROUGH_PARTS + (side > 0);
    if (value >= (double)s->largest_fit + 1 && value < (double)s->ceiling)
      GIR_TRY(probe(&is_valid, s, (int64_t)value));
  }
  return GIR_OK;
}

gir_status gir_find_limit(gir_limit *out, gir_jobs jobs, const char *dim, const gir_memory *known,
                          gir_diags *diags) {
  gir_job *job = jobs.items;
  size_t index = gir_job_find_dim(job, dim);
  /* A decode step has no seq if its window holds one token. */
  if (known && index == job->symbols.count) {
    bool fits = gir_memory_fits(known, job->target);
    *out = (gir_limit){fits ? LARGEST_VALUE : 1, fits, .is_capped = fits};
    return GIR_OK;
  }
  if (index == job->batch && job->scenario.options.train && gir_job_splits_batch(job))
    return gir_usage_error(diags,
                           "--max %s has no limit here, as a larger batch is only more "
                           "micro-batches; try sizes with --micro-batch",
                           dim);
  gir_binding *varied = &job->bindings[index];
  gir_interval range = gir_dim_range(job->step->context, varied->symbol);
  int64_t least = gir_min_i64(gir_max_i64(range.min, 1), LARGEST_VALUE);
  search s = {jobs,
              job->target,
              diags,
              &varied->value,
              .largest_fit = least - 1,
              .ceiling = gir_min_i64(range.max, LARGEST_VALUE) + 1,
              .smallest_misfit = -1,
              .is_rough = known != NULL,
              .has_budget = !known && gir_has_budget(&job->scenario.options.budget)};
  bool is_valid = false;
  if (known && gir_memory_fits(known, s.target))
    GIR_TRY(start_from(&s, known));
  bool is_bracketed = s.smallest_misfit >= 0;
  for (int64_t value = 1; !is_bracketed && value < s.ceiling;
       value *= s.has_refused ? WARY_GROWTH : BOLD_GROWTH)
    if (value > s.largest_fit)
      GIR_TRY(probe(&is_valid, &s, value));
  GIR_TRY(close_in(&s));
  bool fits = s.largest_fit >= least;
  int64_t value = fits ? s.largest_fit : gir_max_i64(s.smallest_misfit, least);
  *out = (gir_limit){value, fits, .is_capped = fits && s.smallest_misfit < 0};
  varied->value = value;
  return GIR_OK;
}
