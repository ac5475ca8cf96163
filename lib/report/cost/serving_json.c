#include "report/cost/serving.h"

static void write_latency(gir_json_writer *json, const char *mean, const char *p99,
                          gir_latency latency) {
  gir_json_write_real(json, mean, latency.mean_us);
  gir_json_write_real(json, p99, latency.p99_us);
}

static void write_text(gir_json_writer *json, const char *key, gir_buffer *text) {
  gir_json_write_string(json, key, gir_buffer_c_string(text));
  json->out->failed |= text->failed;
  gir_buffer_free(text);
}

static void write_figures(gir_json_writer *json, const gir_cost *cost, const gir_service *s) {
  static const char *const limits[] = {"load", "cache", "sequences", "steps"};
  const gir_options *o = &cost->scenario.options;
  const gir_batching *run = &s->run;
  if (s->users)
    gir_json_write_integer(json, "users", s->users);
  else
    gir_json_write_real(json, "rate", s->requests_per_second);
  write_latency(json, "ttft_us", "ttft_p99_us", run->ttft);
  write_latency(json, "tpot_us", "tpot_p99_us", run->tpot);
  write_latency(json, "request_us", "request_p99_us", run->request);
  gir_json_write_real(json, "tokens_per_second", s->tokens_per_second);
  gir_json_write_real(json, "requests_per_second", s->tokens_per_second / (double)o->output_tokens);
  gir_json_write_real(json, "open_requests", run->open_requests);
  gir_json_write_real(json, "running_requests", run->running_requests);
  gir_json_write_real(json, "preemptions_per_request", run->preemptions);
  gir_json_write_real(json, "prompt_share", run->prompt_us / run->time_us);
  gir_json_write_string(json, "limited_by", limits[s->limit]);
  if (!s->users)
    gir_json_write_bool(json, "keeps_up", !s->falls_behind);
  gir_json_write_integer(json, "kv_cache_bytes", s->cache_bytes);
  gir_json_write_integer(json, "max_users", s->max_users);
  if (gir_has_budget(&o->budget))
    gir_json_write_bool(json, "keeps_budget", gir_service_keeps_budget(s, &o->budget));
  if (o->price > 0)
    gir_json_write_real(json, "usd_per_million_tokens", gir_service_price(s, o->price));
}

void gir_report_service_json(gir_json_writer *json, const gir_cost *cost,
                             const gir_service *service) {
  gir_json_begin_object(json, "serving");
  write_figures(json, cost, service);
  gir_buffer text = {0};
  gir_print_degrees(&text, &service->mesh);
  write_text(json, "mesh", &text);
  if (service == &cost->serving->service) {
    gir_buffer command = {0};
    gir_print_server_command(&command, cost);
    write_text(json, "command", &command);
    gir_json_begin_array(json, "overheads");
    for (gir_overhead i = 0; i < GIR_OVERHEAD_COUNT; i++)
      gir_json_write_real(json, NULL, cost->serving->deployment->steps.overheads.of[i]);
    gir_json_end_array(json);
  }
  gir_json_end_object(json);
}

static void write_mesh(gir_json_writer *json, const gir_degrees *mesh) {
  for (gir_parallel_axis axis = 0; axis < GIR_PARALLEL_AXES; axis++)
    gir_json_write_integer(json, gir_parallel_axes[axis].name, mesh->of[axis]);
  gir_json_write_integer(json, "devices", gir_device_count(mesh));
  gir_buffer flags = {0};
  gir_buffer_string(&flags, "--mesh ");
  gir_print_degrees(&flags, mesh);
  write_text(json, "flags", &flags);
}

void gir_report_serving_json(gir_json_writer *json, const gir_cost *cost) {
  const gir_serving *serving = cost->serving;
  gir_report_service_json(json, cost, &serving->service);
  gir_json_begin_object(json, "plan");
  write_mesh(json, &serving->service.mesh);
  gir_json_write_string(json, "framework", cost->scenario.framework->name);
  gir_json_write_integer(json, "model_params", cost->model.params);
  gir_json_end_object(json);
  if (!cost->scenario.options.plan)
    return;
  gir_json_begin_object(json, "search");
  gir_json_write_integer(json, "devices", cost->scenario.options.plan);
  gir_json_write_integer(json, "plans_costed", serving->plans_costed);
  gir_json_begin_array(json, "plans");
  for (const gir_service *s = serving->plans;
       s < serving->plans + serving->plan_count && gir_service_fits(s); s++) {
    gir_json_begin_object(json, NULL);
    write_mesh(json, &s->mesh);
    gir_report_service_json(json, cost, s);
    gir_json_end_object(json);
  }
  gir_json_end_array(json);
  gir_json_end_object(json);
}
