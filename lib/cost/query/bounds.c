/* A profile costs far more than a plan, so a search draws bounds from those that it has. At one tp:
 *
 * - A larger micro-batch needs no less memory, gradients aside, and takes no less time, unless it
 *   is less aligned.
 * - More recomputation takes no less time, and keeps no more.
 * - Fewer tokens on a device, or more experts, make its work on each token no faster, and what it
 *   keeps of each no smaller.
 *
 * Cuts move with the times, so each bound holds however the layers are cut. */
#include "cost/query/candidates.h"

#include "cost/devices/collectives.h"
#include "cost/framework/experts.h"
#include "cost/model/served.h"
#include "cost/scenario/at_scale.h"
#include "cost/schedule/replicas.h"
#include "ops/ops.h"

#include <math.h>

/* Tiles and caches let the last rule be off by about these shares. */
#define TIME_SLACK 0.01
#define MEMORY_SLACK 0.1

static void add_layer(gir_layer_sums *sums, const gir_layer *layer) {
  const gir_workload *forward = &layer->forward->work, *backward = &layer->backward->work;
  sums->busy_us += forward->busy_us + backward->busy_us;
  for (gir_step_part part = 0; part < GIR_PART_COUNT; part++)
    sums->by_part[part] += forward->by_part[part] + backward->by_part[part];
  sums->kept_bytes += (double)layer->forward->net.bytes;
}

gir_evidence gir_gather_evidence(const gir_planner *planner, const gir_strategy *strategy) {
  const gir_profile *profile = planner->profile;
  gir_evidence found = {*strategy, .layers = (int64_t)profile->layering.count};
  for (size_t layer = 0; layer < profile->layering.count; layer++)
    add_layer(&found.sums, &profile->layers[layer]);
  for (size_t i = 0; strategy->mesh.of[GIR_EP] > 1 && i < profile->graph->ops.count; i++) {
    const gir_task *task = &profile->tasks[i];
    if (task->part != GIR_PART_EXPERT_PARALLEL ||
        gir_op_result_type(profile->graph, task->op, 0)->rank < 2)
      continue;
    double count = gir_folded_count(planner->folding_of_profile, task->op);
    found.exchanges += count;
    found.exchanged_bytes += count * gir_collective_shape_of(profile->graph, task->op).bytes;
    found.deepep = gir_deepep_shape(planner->pricer->target->model, profile->graph, task->op);
  }
  return found;
}

/* A stage's first micro-batch has to get there, and its last back. */
double gir_least_time_as_cut_us(const gir_planner *planner, const gir_strategy *strategy,
                                int64_t batch) {
  const gir_cuts *cuts = &planner->cuts;
  double count = (double)gir_micro_batch_count(strategy, batch), earlier_us = 0, least_us = 0;
  double waits = gir_expert_wait_share(planner->pricer, strategy);
  for (size_t stage = 0; stage < cuts->stages; stage++) {
    double own_us = 0, before_us = earlier_us;
    GIR_FOR_EACH_LAYER_OF_STAGE (index, chunk, cuts, stage) {
      const gir_layer *layer = &planner->profile->layers[index];
      const gir_workload *forward = &layer->forward->work, *backward = &layer->backward->work;
      double busy_us =
          forward->busy_us + backward->busy_us +
          waits * (forward->by_part[GIR_PART_COMPUTE] + backward->by_part[GIR_PART_COMPUTE]);
      own_us += busy_us;
      earlier_us += chunk == 0 ? busy_us : 0;
    }
    least_us = fmax(least_us, before_us + count * own_us);
  }
  return least_us;
}

int64_t gir_most_chunks(const gir_strategy *strategy, int64_t layers, int64_t batch) {
  int64_t pp = strategy->mesh.of[GIR_PP];
  bool can_interleave = pp > 1 && gir_micro_batch_count(strategy, batch) % pp == 0;
  return can_interleave ? gir_max_i64(layers / pp, 1) : 1;
}

/* That bound, for the best cuts that there could be. */
static double least_time_us(const gir_strategy *strategy, double busy_us, int64_t layers,
                            int64_t batch) {
  double count = (double)gir_micro_batch_count(strategy, batch),
         stages = (double)strategy->mesh.of[GIR_PP];
  if (gir_most_chunks(strategy, layers, batch) > 1)
    return count * busy_us / stages;
  return busy_us / (1 - pow(1 - 1 / count, stages));
}

/* A stage with k micro-batches in flight has room for a k-th of its memory from each. */
static double least_peak_bytes(const gir_strategy *strategy, double kept_bytes, int64_t batch) {
  int64_t count = gir_micro_batch_count(strategy, batch);
  double room = 0;
  for (int64_t in_flight = 1; in_flight <= strategy->mesh.of[GIR_PP]; in_flight++)
    room += 1 / (double)gir_min_i64(in_flight, count);
  return kept_bytes / room;
}

static int64_t alignment(int64_t size) { return size & -size; }

/* Whether the third rule leads from one piece to another. Without ep or cp a mixture's sort is in
 * the graph, and so is priced otherwise. */
static bool is_finer(const gir_strategy *other, const gir_strategy *known, gir_search_space space) {
  const int64_t *of = other->mesh.of, *own = known->mesh.of;
  bool sorts = space.experts > 0 && own[GIR_EP] == 1 && own[GIR_CP] == 1;
  return of[GIR_TP] == own[GIR_TP] && of[GIR_CP] % own[GIR_CP] == 0 && of[GIR_EP] <= own[GIR_EP] &&
         (of[GIR_CP] != own[GIR_CP] || of[GIR_EP] != own[GIR_EP]) && !sorts &&
         other->sequence_parallel <= known->sequence_parallel;
}

/* The other's tokens in a micro-batch on one device, as a share of the known ones. */
static double token_share(const gir_strategy *other, const gir_strategy *known) {
  return (double)other->micro_batch / (double)known->micro_batch * (double)known->mesh.of[GIR_CP] /
         (double)other->mesh.of[GIR_CP];
}

/* The mean of a dispatch and a combine. */
static double deepep_us(const gir_pricer *pricer, gir_exchange_shape shape) {
  double sum_us = 0;
  for (int way = 0; way < 2; way++) {
    shape.is_combine = way;
    gir_kernel kernel = gir_exchange_kernel(shape);
    sum_us += gir_predict_kernel(&pricer->model, &kernel).time_us;
  }
  return sum_us / 2;
}

/* The experts' exchanges are priced anew, as the group and the bytes are known. */
static double least_exchange_us(const gir_strategy *other, const gir_evidence *known,
                                gir_pricer *pricer) {
  int64_t tp = other->mesh.of[GIR_TP], ep = other->mesh.of[GIR_EP];
  if (known->exchanges == 0 || tp % ep == 0 ||
      gir_hides_exchanges(pricer->scenario, pricer->target->model, other))
    return 0;
  double share = token_share(other, &known->strategy);
  gir_collective_shape each = {
      GIR_ALL_TO_ALL, share * known->exchanged_bytes / known->exchanges, {ep}, 1};
  if (!gir_uses_deepep(gir_expert_exchange_of(pricer->scenario), pricer->target->model, ep))
    return known->exchanges * gir_price_collective(pricer, each).time_us;
  gir_exchange_shape shape = known->deepep;
  shape.group = gir_collective_group(pricer->target->model, &each);
  shape.tokens *= share;
  return known->exchanges * deepep_us(pricer, shape);
}

static double least_finer_busy_us(const gir_strategy *other, const gir_evidence *known,
                                  gir_pricer *pricer) {
  const gir_strategy *own = &known->strategy;
  const double *parts = known->sums.by_part;
  double busy_us = parts[GIR_PART_COMPUTE] * (1 + gir_expert_wait_share(pricer, other));
  if (other->sequence_parallel == own->sequence_parallel)
    busy_us += parts[GIR_PART_TENSOR_PARALLEL];
  if (other->mesh.of[GIR_CP] == own->mesh.of[GIR_CP] ||
      other->context_method == GIR_CONTEXT_ALL_TO_ALL)
    busy_us += parts[GIR_PART_CONTEXT_PARALLEL] * (other->context_method == own->context_method);
  return (1 - TIME_SLACK) *
         (busy_us * fmin(token_share(other, own), 1) + least_exchange_us(other, known, pricer));
}

void gir_bound_by_profile(gir_candidates all, const gir_evidence *known, gir_search_space space,
                          int64_t batch) {
  const gir_strategy *own = &known->strategy;
  for (gir_candidate *c = all.items; c < all.items + all.count; c++) {
    const gir_strategy *other = &c->strategy;
    c->is_closed |= other->mesh.of[GIR_PP] > known->layers;
    bool is_larger = other->micro_batch >= own->micro_batch;
    bool shares_piece = gir_share_piece(other, own);
    if (c->is_closed || !(shares_piece ? is_larger : is_finer(other, own, space)))
      continue;
    double share = shares_piece ? 1 : (1 - MEMORY_SLACK) * fmin(token_share(other, own), 1);
    if (other->recompute <= own->recompute)
      c->least_bytes =
          fmax(c->least_bytes, least_peak_bytes(other, share * known->sums.kept_bytes, batch));
    if (other->recompute < own->recompute ||
        (is_larger && alignment(other->micro_batch) < alignment(own->micro_batch)))
      continue;
    gir_pricer *pricer = space.planner->pricer;
    double busy_us = shares_piece ? known->sums.busy_us + gir_expert_wait_share(pricer, other) *
                                                              known->sums.by_part[GIR_PART_COMPUTE]
                                  : least_finer_busy_us(other, known, pricer);
    c->least_us = fmax(c->least_us, least_time_us(other, busy_us, known->layers, batch));
  }
}

void gir_bound_by_peak(gir_candidates all, const gir_strategy *known, const gir_usage *peak,
                       gir_search_space space, int64_t batch) {
  double gradients = (double)peak->by_use[GIR_USE_GRADIENTS];
  double state = (double)(peak->by_use[GIR_USE_PARAMETERS] + peak->by_use[GIR_USE_OPTIMIZER_STATE]);
  double activations = (double)peak->by_use[GIR_USE_ACTIVATIONS];
  for (gir_candidate *c = all.items; c < all.items + all.count; c++) {
    const gir_strategy *other = &c->strategy;
    if (c->is_closed || other->mesh.of[GIR_PP] != known->mesh.of[GIR_PP])
      continue;
    /* A lone micro-batch needs no room for the gradients of earlier ones. */
    int64_t count = gir_micro_batch_count(other, batch);
    double spared = count == 1 ? gradients : 0, bytes = 0;
    if (gir_share_piece(other, known) && other->recompute == known->recompute) {
      if (other->mesh.of[GIR_PP] == 1 && other->micro_batch >= known->micro_batch)
        bytes = (double)peak->bytes - spared;
    } else if (is_finer(other, known, space)) {
      bool keeps_as_much =
          other->recompute <= known->recompute && count >= gir_micro_batch_count(known, batch);
      bytes =
          (1 - MEMORY_SLACK) * (state + gradients - spared +
                                keeps_as_much * activations * fmin(token_share(other, known), 1));
    }
    c->least_bytes = fmax(c->least_bytes, bytes);
  }
}
