#include "cost/result/result.h"

#include <stdlib.h>

void gir_cost_free(gir_cost *cost) {
  if (!cost)
    return;
  GIR_VEC_FREE(&cost->sweep);
  GIR_VEC_FREE(&cost->devices);
  gir_deployment_free(cost->serving ? cost->serving->deployment : NULL);
  gir_step_cost_free(&cost->step);
  gir_assumed_free(&cost->assumed);
  gir_cost_options_free(cost->options);
  gir_arena_free(&cost->gpu_arena);
  gir_arena_free(&cost->arena);
  free(cost);
}

bool gir_cost_assumes_dims(const gir_cost *cost) {
  for (size_t i = 0; i < cost->dim_count; i++)
    if (cost->dims[i].is_assumed)
      return true;
  return false;
}

gir_cost_row gir_row_of(const gir_cost *cost, const gir_totals *totals, gir_limit limit) {
  gir_verdict verdict = gir_cost_assumes_dims(cost) ? GIR_VERDICT_NONE
                        : gir_memory_fits(&totals->memory, &cost->target)
                            ? GIR_VERDICT_FITS
                            : GIR_VERDICT_DOES_NOT_FIT;
  return (gir_cost_row){cost->target.name,
                        cost->target.memory_bytes,
                        0,
                        verdict,
                        limit,
                        *totals,
                        cost->serving ? cost->serving->service : (gir_service){.users = 0}};
}

gir_verdict gir_cost_verdict(const gir_cost *cost) {
  return gir_row_of(cost, &cost->step.totals, cost->limit).verdict;
}

double gir_cost_total(const gir_cost *cost, gir_figure figure) {
  return (size_t)figure < GIR_FIGURE_COUNT ? gir_figure_value(&cost->step.totals, figure) : 0;
}

const char *gir_cost_assumption(const gir_cost *cost, size_t index) {
  return index < cost->assumed.sentences.count ? cost->assumed.sentences.items[index].text : NULL;
}

double gir_plan_utilisation(const gir_cost *cost, const gir_plan *plan) {
  double most_flops = cost->model.peak_flops_per_us * plan->time_us *
                      (double)gir_device_count(&plan->strategy.mesh);
  return most_flops > 0 ? cost->model.matmul_flops_per_sample * (double)plan->batch / most_flops
                        : 0;
}
