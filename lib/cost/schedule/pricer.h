/* Gives tasks their times: from the kernel model, and from measurements. */
#ifndef GIR_COST_SCHEDULE_PRICER_H
#define GIR_COST_SCHEDULE_PRICER_H

#include "cost/framework/fusion/fused_ops.h"
#include "cost/model/model.h"
#include "cost/scenario/scenario.h"
#include "cost/schedule/target.h"
#include "cost/simulator/events.h"

/* Hears of each kernel of a graph that is priced, in their order. */
typedef struct gir_kernel_listener {
  void (*hear)(void *state, const gir_graph *graph, const gir_op *op, const gir_kernel *kernel);
  void *state;
} gir_kernel_listener;

typedef struct gir_pricer {
  const gir_scenario *scenario;
  const gir_target *target;
  gir_time_model model;
  const struct gir_folding *folding; /* NULL unless its graphs are folded. */
  /* The latest collective of each kind, which like layers repeat. */
  gir_collective_shape last_shapes[GIR_COLLECTIVE_KIND_COUNT];
  gir_task last_collectives[GIR_COLLECTIVE_KIND_COUNT];
  gir_kernel_listener listener; /* May be zeroed. */
} gir_pricer;

/* It owns nothing. */
void gir_pricer_init(gir_pricer *out, const gir_scenario *scenario, const gir_target *target);

static inline bool gir_pricer_has_times(const gir_pricer *pricer) {
  return pricer->target->model || gir_target_measures(pricer->target);
}

/* Fills a task for each op. Under a target that measures, `measurements` is by op too.
 * `is_weight_gradient` is by value. */
gir_status gir_price_ops(gir_task *tasks, gir_measurement *measurements, const gir_pricer *pricer,
                         const gir_fused_ops *fused, const bool *is_weight_gradient,
                         gir_narrowing *narrowing, gir_diags *diags);

/* Adds the time to a task that streams its `bytes_moved` through so many tensors. It has a kernel
 * for each, unless it is a multi-tensor one, whose tensors hold `listed_elements` in all.
 * `instructions` is 0 unless they bound it. */
gir_task gir_price_pass(const gir_pricer *pricer, gir_task task, int64_t tensors,
                        gir_wide listed_elements, gir_wide instructions);

/* All that can be hidden of it is. It launches nothing if it has one device or no bytes, and also
 * under a target without a model. */
gir_task gir_price_collective(gir_pricer *pricer, gir_collective_shape shape);

#endif
