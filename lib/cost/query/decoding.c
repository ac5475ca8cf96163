/* --step generate: costs a few steps of a second job, to stand for the tokens after the first. */
#include "cost/query/job.h"
#include "ops/language_model.h"

#include <math.h>

/* The context counts the new token, and the prefill has made the first. */
static void move_to(gir_job *decoder, const gir_job *job, int64_t token) {
  int64_t last = job->scenario.options.new_tokens - 1;
  size_t context = gir_job_find_dim(job, GIR_DECODER_SEQ_DIM);
  context = context < job->symbols.count ? context : gir_job_find_dim(job, GIR_SEQ_DIM);
  for (size_t i = 0; i < job->symbols.count; i++) {
    int64_t more = i != context ? 0 : gir_grows_cache(&job->scenario) ? token : last;
    gir_job_set_dim(decoder, job->dims[i].name, job->bindings[i].value + more);
  }
}

/* The host has to see each token before it starts on the next. So each step begins on an idle
 * device, and takes the host as long as it takes the device. */
static void summarise(gir_decoding_span *span, gir_totals totals, double pause_us) {
  double wait_us = totals.time_by_bound[GIR_BOUND_LAUNCH],
         link_us = totals.time_by_bound[GIR_BOUND_LINK];
  totals.time_by_bound[GIR_BOUND_LAUNCH] = totals.time_by_bound[GIR_BOUND_LINK] = 0;
  span->collectives = (gir_task){.kind = "all_reduce",
                                 .scope = "",
                                 .time_us = link_us,
                                 .launch = {link_us},
                                 .part = GIR_PART_TENSOR_PARALLEL,
                                 .bound = GIR_BOUND_LINK,
                                 .launches = link_us > 0};
  span->kernels =
      (gir_task){.kind = "decode",
                 .scope = "",
                 .flops = totals.flops,
                 .matmul_flops = totals.matmul_flops,
                 .bytes_moved = totals.bytes_moved,
                 .kernels = (int64_t)totals.kernels - (link_us > 0),
                 .time_us = totals.time_us - wait_us - link_us,
                 .measured_us = fmin(totals.measured_us, totals.time_us - wait_us - link_us),
                 .launch = {totals.time_us - link_us + pause_us, wait_us + pause_us},
                 .bound = gir_totals_bound(&totals),
                 .launches = true};
  if (totals.time_us == 0)
    return;
  gir_range_add(&span->kernels.range, totals.time_range, span->kernels.time_us / totals.time_us);
  gir_range_add(&span->collectives.range, totals.time_range, link_us / totals.time_us);
}

static gir_status time_spans(gir_job *job, gir_diags *diags) {
  gir_decoding *decoding = &job->decoding;
  bool has_host = job->target->model && job->scenario.time.launch == GIR_LAUNCH_EAGER;
  int64_t before = 0;
  for (size_t i = 0; i < decoding->span_count; i++) {
    gir_decoding_span *span = &decoding->spans[i];
    gir_step_cost step = {0};
    move_to(job->decoder, job, before + (span->tokens + 1) / 2);
    gir_status status = gir_job_cost(&step, job->decoder, diags);
    if (status == GIR_OK)
      summarise(span, step.totals, has_host ? job->scenario.framework->token_pause_us : 0);
    gir_step_cost_free(&step);
    GIR_TRY(status);
    before += span->tokens;
  }
  return GIR_OK;
}

/* A step's graph holds the old states to its end. In fact each is freed once it has been copied. */
static bool find_sizes(gir_decoding *decoding, const gir_profile *profile, const gir_usage *peak) {
  decoding->working_bytes =
      peak->bytes - peak->by_use[GIR_USE_PARAMETERS] - peak->by_use[GIR_USE_INPUTS];
  for (size_t i = 0; i < profile->graph->outputs.count; i++) {
    const gir_output *output = &profile->graph->outputs.items[i];
    const gir_alloc *tensor = &profile->allocs[profile->layout.values[output->value].storage];
    decoding->working_bytes -= tensor->producer ? tensor->bytes : 0;
    if (!GIR_VEC_PUSH(&decoding->states, ((gir_grown_state){output->name, tensor->bytes})))
      return false;
  }
  decoding->working_bytes = decoding->working_bytes > 0 ? decoding->working_bytes : 0;
  return true;
}

gir_status gir_job_find_decoding(bool *is_valid, gir_job *job, bool with_times, gir_diags *diags) {
  if (!job->decoder)
    return GIR_OK;
  gir_decoding *decoding = &job->decoding;
  job->planner.decoding = decoding;
  decoding->tokens = job->scenario.options.new_tokens - 1;
  decoding->span_count = (size_t)gir_min_i64(decoding->tokens, GIR_DECODING_SPANS);
  decoding->states.count = 0;
  for (int64_t i = 0, count = (int64_t)decoding->span_count; i < count; i++)
    decoding->spans[i] =
        (gir_decoding_span){decoding->tokens * (i + 1) / count - decoding->tokens * i / count,
                            {.kind = "decode", .scope = ""}};
  if (with_times)
    GIR_TRY(time_spans(job, diags));

  gir_memory memory;
  move_to(job->decoder, job, decoding->tokens);
  GIR_TRY(gir_job_weigh(&memory, is_valid, job->decoder, GIR_WEIGH_TENSORS, diags));
  if (*is_valid && !find_sizes(decoding, job->decoder->planner.profile, &memory.peak))
    return gir_out_of_memory(diags);
  return GIR_OK;
}
