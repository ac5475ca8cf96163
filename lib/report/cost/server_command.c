#include "report/cost/serving.h"

#include <inttypes.h>

/* vLLM runs 256 sequences at once on smaller GPUs and A100s, which a load of this mean can reach.
 */
enum { MANY_SEQUENCES = 200 };

static void add_degree(gir_buffer *out, const char *flag, int64_t degree) {
  if (flag && degree > 1)
    gir_buffer_format(out, " %s %" PRId64, flag, degree);
}

static void add_flag(gir_buffer *out, const char *flag, bool is_wanted) {
  if (flag && is_wanted)
    gir_buffer_format(out, " %s", flag);
}

/* Under --memory the cost's share is of that, and the server's is of the whole GPU. */
static double memory_share(const gir_cost *cost, const gir_deployment *d) {
  const gir_server_memory *m = &d->memory;
  double model = m->weights + m->activations + m->context;
  double gpu = (double)gir_gpu_memory_bytes(cost->target.model);
  return d->engine.server->shares_free_memory ? m->cache / (gpu - model) : (m->cache + model) / gpu;
}

void gir_print_server_command(gir_buffer *out, const gir_cost *cost) {
  const gir_options *o = &cost->scenario.options;
  const gir_deployment *d = cost->serving->deployment;
  const gir_server_flags *flags = &d->engine.server->flags;
  const int64_t *of = d->mesh.of;
  int64_t lanes = d->engine.lanes;
  gir_buffer_format(out, "%s MODEL", flags->program);
  add_degree(out, flags->tp, of[GIR_TP] * (flags->tp_counts_replicas ? lanes : 1));
  add_degree(out, flags->pp, of[GIR_PP]);
  add_degree(out, flags->dp, lanes);
  add_flag(out, flags->dp_attention, lanes > 1);
  if (flags->ep_takes_size)
    add_degree(out, flags->ep, of[GIR_EP]);
  else
    add_flag(out, flags->ep, of[GIR_EP] > 1);
  gir_buffer_format(out, " %s %" PRId64, flags->max_length, d->max_length);
  gir_buffer_format(out, " %s %" PRId64, flags->step_tokens,
                    o->step_tokens * (flags->step_counts_replicas ? lanes : 1));
  add_flag(out, flags->chunks, o->input_tokens > o->step_tokens);
  if (cost->serving->service.run.running_requests >
      MANY_SEQUENCES * (double)(of[GIR_DP] * of[GIR_PP]))
    add_degree(out, flags->sequences,
               gir_min_i64(d->engine.server->most_sequences, o->step_tokens));
  gir_buffer_format(out, " %s %.3g", flags->memory_share, memory_share(cost, d));
  add_flag(out, flags->fp8_cache, gir_text_is(gir_choice_name("kv-cache", o->kv_cache), "fp8"));
}
