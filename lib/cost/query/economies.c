/* Nobody trains a mixture, or with narrow products, on Megatron-LM as it comes. NVIDIA's recipes
 * save memory in several ways, as far as each layout needs. So a step of that kind which does not
 * fit is given those, the most harmless first, until it does. */
#include "cost/query/queries.h"

typedef struct economy {
  const char *option, *value;
} economy;

/* Each row is a whole set. */
static const economy rungs[][4] = {
    {{"expandable-segments"}},
    {{"expandable-segments"}, {"recompute", "modules"}},
    {{"expandable-segments"}, {"recompute", "modules"}, {"precision-aware"}},
    {{"expandable-segments"}, {"recompute", "full"}, {"precision-aware"}},
};

/* Who says what to recompute has tuned the run. Searches and tables compare like with like. */
static bool is_left_to_tune(const gir_cost *cost, const gir_cost_request *request) {
  const gir_scenario *scenario = &cost->scenario;
  const gir_options *o = &scenario->options;
  return scenario->framework->is_tuned && (scenario->has_experts || o->matmul) &&
         o->is_distributed && o->mixed_precision && !o->given.recompute && !o->checkpoint &&
         !o->plan && !o->max && !o->sweep.dim && !o->measure && !request->is_one_of_many &&
         !request->is_tuned;
}

static bool fits_with(gir_economies *out, const economy *set, const gir_cost *cost,
                      const gir_cost_request *request) {
  gir_status status = gir_cost_options_copy(&out->options, cost->options, NULL);
  for (; status == GIR_OK && set->option; set++)
    status = gir_set_flag(out->options, &out->flags, set->option, set->value);
  gir_cost_request lean = *request;
  lean.options = out->options;
  lean.is_trial = true;
  gir_cost *trial = NULL;
  bool fits = status == GIR_OK && !out->flags.failed &&
              gir_cost_on_target(&trial, &lean, &cost->target, NULL) == GIR_OK &&
              gir_memory_fits(&trial->step.plan.memory, &cost->target);
  gir_cost_free(trial);
  return fits;
}

void gir_find_economies(gir_economies *out, const gir_cost *cost, const gir_cost_request *request) {
  if (!is_left_to_tune(cost, request) || gir_cost_verdict(cost) != GIR_VERDICT_DOES_NOT_FIT)
    return;
  for (size_t i = 0; i < GIR_COUNT_OF(rungs); i++) {
    out->needed_bytes = cost->step.totals.memory.needed_bytes;
    if (fits_with(out, rungs[i], cost, request))
      return;
    gir_cost_options_free(out->options);
    gir_buffer_free(&out->flags);
    *out = (gir_economies){0};
  }
}
