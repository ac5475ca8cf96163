#include "report/page/cost_page.h"
#include "report/units.h"
#include "support/number.h"

#include <math.h>
#include <stdio.h>

static void write_latency(gir_json_writer *json, const char *key, const char *label,
                          gir_latency latency) {
  char note[128];
  snprintf(note, sizeof note, "99th percentile %s", gir_show_time(latency.p99_us).text);
  gir_page_figure(json, (gir_page_field){key, label, "time"}, latency.mean_us, note);
}

static void write_figures(gir_json_writer *json, const gir_cost *cost) {
  const gir_service *s = &cost->serving->service;
  double price = cost->scenario.options.price;
  char note[128] = "";
  gir_locale_scope locale = gir_locale_enter();
  if (price > 0)
    snprintf(note, sizeof note, "$%.3g for a million", gir_service_price(s, price));
  gir_locale_leave(locale);
  gir_json_begin_array(json, "figures");
  gir_page_figure(json, (gir_page_field){"throughput", "Predicted tokens a second", "count"},
                  round(s->tokens_per_second), note);
  write_latency(json, "ttft_us", "First token", s->run.ttft);
  write_latency(json, "tpot_us", "Each later token", s->run.tpot);
  snprintf(note, sizeof note, "for %s users", gir_show_integer(s->max_users).text);
  gir_page_figure(json, (gir_page_field){"kv_cache_bytes", "KV cache of a GPU", "bytes"},
                  (double)s->cache_bytes, note);
  gir_json_end_array(json);
}

static void write_load(gir_json_writer *json, const char *key, const gir_service *s) {
  gir_json_begin_object(json, key);
  gir_json_write_integer(json, "users", s->users);
  gir_json_write_real(json, "rate", s->requests_per_second);
  gir_json_write_real(json, "tokens_per_second", s->tokens_per_second);
  gir_json_write_real(json, "ttft_us", s->run.ttft.mean_us);
  gir_json_write_real(json, "tpot_us", s->run.tpot.mean_us);
  gir_json_write_real(json, "request_us", s->run.request.mean_us);
  gir_json_end_object(json);
}

void gir_page_serving(gir_json_writer *json, const gir_cost *cost) {
  const gir_budget_option *budget = &cost->scenario.options.budget;
  gir_service curve[GIR_CURVE_POINTS];
  size_t count = gir_trace_service_curve(curve, cost->serving->deployment);
  json->out->failed |= count == 0;
  write_figures(json, cost);
  gir_json_begin_object(json, "serving");
  write_load(json, "answer", &cost->serving->service);
  gir_json_begin_array(json, "loads");
  for (size_t i = 0; i < count; i++)
    write_load(json, NULL, &curve[i]);
  gir_json_end_array(json);
  gir_json_begin_object(json, "limits");
  gir_json_write_real(json, "ttft_us", budget->ttft_us);
  gir_json_write_real(json, "tpot_us", budget->tpot_us);
  gir_json_end_object(json);
  gir_json_end_object(json);
}
