#include "report/cost/prediction.h"
#include "report/cost/serving.h"
#include "report/screen.h"
#include "report/table.h"

#include <inttypes.h>

enum { MESHES_ON_SCREEN = 4, DEVICES_ON_SCREEN = 16 };

static const char *plural(int64_t count) { return count == 1 ? "" : "s"; }

static gir_text_table begin_table(const gir_cost *cost, const char *first) {
  const gir_options *o = &cost->scenario.options;
  gir_text_table table = {.alignment = "lrrrrrrrl"};
  GIR_TABLE_ROW(&table, first,
                !o->serve     ? "batch"
                : o->rate > 0 ? "rate"
                              : "users",
                "tokens/s", "TTFT", "p99", "TPOT", "p99", o->price > 0 ? "$/M tokens" : "", "");
  return table;
}

static void add_row(gir_text_table *table, const gir_cost *cost, const char *name,
                    const gir_service *s) {
  const gir_options *o = &cost->scenario.options;
  gir_text_table_cell(table, name);
  if (!gir_service_fits(s)) {
    for (int i = 0; i < 7; i++)
      gir_text_table_cell(table, "");
    gir_text_table_cell(table, "does not fit");
    return;
  }
  gir_text_table_format(table, "%g", s->users ? (double)s->users : s->requests_per_second);
  gir_text_table_format(table, "%.0f", s->tokens_per_second);
  const double times_us[] = {s->run.ttft.mean_us, s->run.ttft.p99_us, s->run.tpot.mean_us,
                             s->run.tpot.p99_us};
  for (size_t i = 0; i < GIR_COUNT_OF(times_us); i++)
    gir_text_table_cell(table, gir_show_time(times_us[i]).text);
  if (o->price > 0)
    gir_text_table_format(table, "%.3g", gir_service_price(s, o->price));
  else
    gir_text_table_cell(table, "");
  gir_text_table_cell(table, s->falls_behind                            ? "falls behind"
                             : !gir_service_keeps_budget(s, &o->budget) ? "over budget"
                             : s->limit == GIR_LIMITED_BY_CACHE         ? "the cache is full"
                             : s->limit != GIR_LIMITED_BY_LOAD          ? "requests queue"
                                                                        : "");
}

static void add_mesh_row(gir_text_table *table, const gir_cost *cost, const char *device,
                         const gir_service *s) {
  gir_buffer name = {0};
  gir_buffer_string(&name, device ? device : "");
  if (cost->scenario.options.plan) {
    gir_buffer_string(&name, device ? " " : "");
    gir_print_degrees(&name, &s->mesh);
  }
  add_row(table, cost, gir_buffer_c_string(&name), s);
  gir_buffer_free(&name);
}

void gir_report_serving_search(gir_buffer *out, const gir_cost *cost, bool details) {
  const gir_serving *serving = cost->serving;
  if (serving->plan_count == 0 || cost->devices.count)
    return;
  bool fits = gir_service_fits(serving->plans);
  gir_buffer_format(out, "%s on %" PRId64 " x %s%s\n", fits ? "The best meshes" : "No mesh fits",
                    cost->scenario.options.plan, cost->target.name,
                    fits ? ", as predicted" : ". The nearest:");
  if (!fits)
    return;
  gir_text_table table = begin_table(cost, "--mesh");
  size_t most = details ? SIZE_MAX : MESHES_ON_SCREEN;
  for (size_t i = 0; i < serving->plan_count && i < most && gir_service_fits(&serving->plans[i]);
       i++)
    add_mesh_row(&table, cost, NULL, &serving->plans[i]);
  gir_text_table_finish(out, &table);
  gir_buffer_string(out, "\nThe first of them:\n");
}

static void print_verdict(gir_buffer *out, const gir_cost *cost) {
  const gir_options *o = &cost->scenario.options;
  const gir_service *s = &cost->serving->service;
  const char *who = o->serve ? "user" : "sequence";
  if (!gir_service_fits(s)) {
    gir_buffer_format(out, "Does not fit on %s: one request needs %s of %s.\n", cost->target.name,
                      gir_show_bytes(s->totals.memory.needed_bytes).text,
                      gir_show_bytes(cost->target.memory_bytes).text);
    return;
  }
  if (o->max && !cost->limit.fits)
    gir_buffer_format(out, "The budget cannot be met even for one %s.\n", who);
  else if (o->max)
    gir_buffer_format(out, "It can serve %" PRId64 " %s%s%s.\n", s->users, who, plural(s->users),
                      s->users == s->max_users ? ", as many as the cache holds"
                      : s->users == gir_most_served_users(cost->serving->deployment)
                          ? ", as many as the server runs at once"
                          : " within the budget");
  gir_buffer_format(out, "Fits on %s, with a cache for %" PRId64 " %s%s.\n", cost->target.name,
                    s->max_users, who, plural(s->max_users));
  if (s->falls_behind && !o->sweep.dim)
    gir_buffer_string(out, "It falls behind: requests arrive faster than they finish, so the queue "
                           "and latencies keep growing.\n");
}

void gir_report_serving_headline(gir_buffer *out, const gir_cost *cost) {
  const gir_options *o = &cost->scenario.options;
  const gir_service *s = &cost->serving->service;
  if (!gir_cost_assumes_dims(cost))
    print_verdict(out, cost);
  gir_buffer_string(out, o->serve ? "Serving @" : "Inference of @");
  gir_buffer_printable(out, gir_text_of(gir_cost_graph(cost)->name));
  gir_buffer_format(out, " on %" PRId64 " x %s", gir_device_count(&s->mesh), cost->target.name);
  gir_describe_scenario(out, &cost->scenario);
  gir_buffer_string(out, "\nMesh ");
  gir_print_degrees(out, &s->mesh);
  if (!o->sweep.dim && s->users)
    gir_buffer_format(out, "; %" PRId64 " %s%s", s->users, o->serve ? "user" : "sequence",
                      plural(s->users));
  else if (!o->sweep.dim)
    gir_buffer_format(out, "; %g requests a second", s->requests_per_second);
  gir_buffer_format(out, "; %" PRId64 " token%s in and %" PRId64 " out\n", o->input_tokens,
                    plural(o->input_tokens), o->output_tokens);
}

static void print_latencies(gir_buffer *out, const gir_batching *run) {
  const struct {
    const char *name;
    gir_latency latency;
  } rows[] = {{"first token (TTFT)", run->ttft},
              {"each later token (TPOT)", run->tpot},
              {"whole request", run->request}};
  gir_text_table table = {.alignment = "lrr"};
  GIR_TABLE_ROW(&table, "predicted", "mean", "99th percentile");
  for (size_t i = 0; i < GIR_COUNT_OF(rows); i++)
    GIR_TABLE_ROW(&table, rows[i].name, gir_show_time(rows[i].latency.mean_us).text,
                  gir_show_time(rows[i].latency.p99_us).text);
  gir_text_table_finish(out, &table);
}

static const char *limit_of(const gir_cost *cost) {
  static const char *const limits[] = {
      "the load; the server could take more", "the KV cache, for which requests wait",
      "the sequences that the server runs at once", "the GPUs, whose steps are full"};
  const gir_options *o = &cost->scenario.options;
  const gir_service *s = &cost->serving->service;
  if (s->limit != GIR_LIMITED_BY_LOAD)
    return limits[s->limit];
  if (s->users == s->max_users)
    return "the KV cache, which holds no more";
  if (o->max && s->users == gir_most_served_users(cost->serving->deployment))
    return limits[GIR_LIMITED_BY_SEQUENCES];
  return o->max && gir_has_budget(&o->budget) ? "the budget" : limits[GIR_LIMITED_BY_LOAD];
}

static void print_load(gir_buffer *out, const gir_cost *cost) {
  const gir_options *o = &cost->scenario.options;
  const gir_service *s = &cost->serving->service;
  const gir_batching *run = &s->run;
  if (!o->serve)
    gir_buffer_format(out, "Predicted time  %s\n", gir_show_time(s->totals.time_us).text);
  gir_buffer_format(out, "Throughput      %.*f output tokens and %.3g requests a second\n",
                    s->tokens_per_second < 100, s->tokens_per_second,
                    s->tokens_per_second / (double)o->output_tokens);
  if (o->price > 0)
    gir_buffer_format(out, "Price           $%.3g for a million output tokens\n",
                      gir_service_price(s, o->price));
  if (gir_service_fits(s))
    gir_buffer_format(out, "Limited by      %s\n", limit_of(cost));
  gir_buffer_format(
      out, "Requests        %.1f running and %.1f waiting", run->running_requests,
      run->open_requests > run->running_requests ? run->open_requests - run->running_requests : 0);
  if (run->preemptions > 0)
    gir_buffer_format(out, "; %.2g preemptions for each", run->preemptions);
  gir_buffer_format(out, "\nSteps           %s of the time with prefill",
                    gir_show_share(run->prompt_us, run->time_us).text);
  gir_report_bounds(out, &s->totals);
  gir_buffer_char(out, '\n');
}

static void print_memory(gir_buffer *out, const gir_cost *cost) {
  const gir_server_memory *m = &cost->serving->deployment->memory;
  const gir_service *s = &cost->serving->service;
  gir_buffer_format(out, "\nMemory of the fullest GPU, of %s\n",
                    gir_show_bytes(cost->target.memory_bytes).text);
  gir_text_table table = {.alignment = "rl"};
  GIR_TABLE_ROW(&table, gir_show_bytes((gir_wide)m->weights).text, "parameters");
  GIR_TABLE_ROW(&table, gir_show_bytes((gir_wide)(m->activations + m->context)).text,
                "activations and CUDA context");
  if (gir_service_fits(s)) {
    gir_text_table_cell(&table, gir_show_bytes(s->cache_bytes).text);
    gir_text_table_format(
        &table, "KV cache, at most %s full",
        gir_show_share((double)s->totals.memory.peak.by_use[GIR_USE_INPUTS], m->cache).text);
  } else {
    GIR_TABLE_ROW(&table, gir_show_bytes((gir_wide)(m->longest_request + m->shared_prefix)).text,
                  "KV cache of one request");
  }
  gir_text_table_finish(out, &table);
}

static void print_command(gir_buffer *out, const gir_cost *cost, bool details) {
  const gir_deployment *d = cost->serving->deployment;
  int64_t copies = d->mesh.of[GIR_DP] / d->engine.lanes;
  if (copies > 1)
    gir_buffer_format(out, "\nStart %" PRId64 " servers, each on its own GPUs, with\n", copies);
  else
    gir_buffer_string(out, "\nStart it with\n");
  gir_buffer command = {0};
  gir_print_server_command(&command, cost);
  gir_print_command(out, &command, !details);
}

void gir_report_serving_text(gir_buffer *out, const gir_cost *cost, bool details) {
  const gir_cost_rows *rows = cost->devices.count ? &cost->devices : &cost->sweep;
  if (!details && !rows->count && !gir_service_fits(&cost->serving->service)) {
    print_memory(out, cost);
    return;
  }
  gir_buffer_char(out, '\n');
  if (rows->count) {
    gir_text_table table = begin_table(cost, "predicted");
    table.fits_screen = !details;
    bool is_cut = !details && cost->devices.count > DEVICES_ON_SCREEN;
    size_t shown = is_cut ? DEVICES_ON_SCREEN : rows->count;
    for (const gir_cost_row *row = rows->items; row < rows->items + shown; row++)
      add_mesh_row(&table, cost, cost->devices.count ? row->device : NULL, &row->service);
    gir_text_table_finish(out, &table);
    if (is_cut)
      gir_buffer_format(out, "  and %zu more\n", rows->count - shown);
  } else {
    /* The table of meshes has the latencies. */
    if (details || cost->serving->plan_count == 0)
      print_latencies(out, &cost->serving->service.run);
    print_load(out, cost);
    print_memory(out, cost);
  }
  if (cost->scenario.options.serve && gir_service_fits(&cost->serving->service))
    print_command(out, cost, details);
}
