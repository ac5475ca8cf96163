#include "cost/result/step.h"

#include "cost/model/step.h"
#include "cost/simulator/simulator.h"

#include <math.h>
#include <stdlib.h>

gir_status gir_weigh_plan(gir_plan *plan, const gir_schedule *schedule, const gir_pricer *pricer,
                          gir_weighing weighing, gir_diags *diags) {
  gir_options options = pricer->scenario->options;
  options.mesh = plan->strategy.mesh; /* A search leaves it open. */
  return gir_weigh_schedule(&plan->memory, &plan->fullest_stage, schedule, pricer->target, &options,
                            weighing, diags);
}

gir_status gir_time_plan(gir_plan *plan, const gir_schedule *schedule, gir_diags *diags) {
  gir_timing timing;
  GIR_TRY(gir_simulate(&timing, schedule, diags));
  const gir_workload *work = &schedule->programs[timing.slowest_stage]->work;
  plan->time_us = timing.time_us;
  plan->slowest_stage = timing.slowest_stage;
  for (gir_step_part part = 0; part < GIR_PART_COUNT; part++)
    plan->parts_us[part] = work->by_part[part] + timing.waits.for_others[part];
  plan->host_waits = timing.waits.for_host;
  for (gir_phase phase = 0; phase < GIR_PHASE_COUNT; phase++)
    plan->parts_us[phase == GIR_PHASE_UPDATE ? GIR_PART_UPDATE : GIR_PART_COMPUTE] +=
        plan->host_waits.by_phase[phase];
  return GIR_OK;
}

static gir_stage_cost describe_stage(const gir_step_cost *step, const gir_schedule_terms *terms,
                                     size_t index) {
  const gir_routine *program = step->schedule.programs[index];
  double passes_us = program->work.busy_us - program->work.by_phase[GIR_PHASE_UPDATE];
  gir_stage_cost stage = {.micro_batch_us = passes_us / (double)terms->micro_batches,
                          .peak = program->peak};
  GIR_FOR_EACH_LAYER_OF_STAGE (layer, chunk, &step->cuts, index) {
    stage.last = step->profile->layers[layer].name;
    stage.first = stage.layer_count++ ? stage.first : stage.last;
    stage.saved_bytes +=
        step->records.saved_by_layer[layer] * gir_count_in_flight(terms, index, chunk);
  }
  return stage;
}

/* From the sum of the kernels' ranges. That of a lone kernel was validated as it is, with its host.
 */
static void settle_range(gir_totals *totals, const gir_routine *program,
                         const gir_time_model *model) {
  const double card_spread = 0.05; /* Cards of one model differ, most of all at the power limit. */
  const double faster_host = 0.75, slower_host = 1.35;
  gir_time_range *range = &totals->time_range;
  if (totals->kernels < 2 || range->high_us == 0)
    return;
  double time_us = totals->time_us, host_us = program->launch.host_us;
  double share = gir_uncancelled_share(model, program->work.longest_us / program->work.busy_us);
  double saved_us = fmin(totals->time_by_bound[GIR_BOUND_LAUNCH], (1 - faster_host) * host_us);
  double below_us = fmax(share * (time_us - range->low_us), saved_us);
  double above_us = fmax(share * (range->high_us - time_us), slower_host * host_us - time_us);
  *range = (gir_time_range){time_us - fmax(below_us, card_spread * time_us),
                            time_us + fmax(above_us, card_spread * time_us)};
}

static void add_up(gir_step_cost *step, const gir_stored_params *stored) {
  const gir_plan *plan = &step->plan;
  const gir_workload *work = &step->schedule.programs[plan->slowest_stage]->work;
  gir_totals *totals = &step->totals;
  *totals = (gir_totals){work->flops,
                         work->matmul_flops,
                         work->bytes_moved,
                         stored[plan->fullest_stage].count,
                         stored[plan->fullest_stage].bytes,
                         step->stages[plan->fullest_stage].saved_bytes,
                         work->kernels,
                         step->records.opaque_ops,
                         plan->time_us,
                         .memory = plan->memory,
                         .measured = step->records.measured,
                         .measured_us = work->measured_us,
                         .gaps = step->records.gaps};
  memcpy(totals->time_by_bound, work->by_bound, sizeof totals->time_by_bound);
  for (gir_phase phase = 0; phase < GIR_PHASE_COUNT; phase++) {
    totals->time_by_phase[phase] = work->by_phase[phase] + plan->host_waits.by_phase[phase];
    totals->time_by_bound[GIR_BOUND_LAUNCH] += plan->host_waits.by_phase[phase];
  }
  /* The waits for other devices are taken to be as uncertain as the rest. */
  double own_us = work->busy_us + totals->time_by_bound[GIR_BOUND_LAUNCH];
  double scale = own_us > 0 ? plan->time_us / own_us : 0;
  gir_range_add(&totals->time_range, work->range, scale);
  gir_range_add(&totals->time_range, plan->host_waits.range, scale);
  /* The sends that it waits for are on the wire too, though they are another stage's. */
  totals->comm_us = work->by_bound[GIR_BOUND_LINK] + work->hidden_us +
                    plan->parts_us[GIR_PART_PIPELINE_SENDS] -
                    work->by_part[GIR_PART_PIPELINE_SENDS];
  totals->time_by_bound[GIR_BOUND_LINK] +=
      gir_exposed_us(plan->parts_us) - gir_exposed_us(work->by_part);
}

gir_status gir_cost_step(gir_step_cost *step, gir_pricer *pricer, const gir_decoding *decoding,
                         gir_diags *diags) {
  gir_plan *plan = &step->plan;
  gir_schedule_terms terms = {step->profile,   &step->cuts,
                              &plan->strategy, gir_micro_batch_count(&plan->strategy, plan->batch),
                              pricer,          decoding};
  GIR_TRY(gir_record_ops(&step->records, step->profile, pricer->scenario->options.train, diags));
  gir_stored_params *stored =
      GIR_ARENA_NEW(&step->records.arena, gir_stored_params, step->cuts.stages);
  step->stages = GIR_ARENA_NEW(&step->records.arena, gir_stage_cost, step->cuts.stages);
  if (!stored || !step->stages)
    return gir_out_of_memory(diags);
  GIR_TRY(gir_emit_schedule(&step->schedule, stored, &terms, diags));
  GIR_TRY(gir_weigh_plan(plan, &step->schedule, pricer, GIR_WEIGH_ALL, diags));
  GIR_TRY(gir_time_plan(plan, &step->schedule, diags));
  for (size_t i = 0; i < step->cuts.stages; i++)
    step->stages[i] = describe_stage(step, &terms, i);
  add_up(step, stored);
  if (gir_target_measures(pricer->target))
    step->totals.time_range = (gir_time_range){0};
  settle_range(&step->totals, step->schedule.programs[plan->slowest_stage], &pricer->model);
  return gir_find_peak_contents(&step->peak, &step->schedule, plan->fullest_stage, diags);
}

void gir_step_cost_free(gir_step_cost *step) {
  GIR_VEC_FREE(&step->peak.tensors);
  gir_arena_free(&step->schedule.arena);
  gir_records_free(&step->records);
  free(step->cuts.starts);
  gir_profile_free(step->profile);
  *step = (gir_step_cost){0};
}

size_t gir_stage_of_op(const gir_step_cost *step, const gir_op *op) {
  size_t layer = step->profile->layering.of_op[gir_op_index(step->profile->graph, op)], piece = 0;
  while (step->cuts.starts[piece + 1] <= layer)
    piece++;
  return piece % step->cuts.stages;
}
