/* What gcost finds: the cost of a model, or where the time of a profile went. */
#include "api/read.h"
#include "api/result.h"
#include "report/cost/replay.h"
#include "report/cost/report.h"
#include "report/page/cost_page.h"
#include "report/page/step_page.h"
#include "report/profile/report.h"

#include <gir/report.h>

/* In both, `before` is NULL unless the result is a comparison. */

typedef struct model_result {
  gir_result base;
  gir_cost *before, *cost;
} model_result;

typedef struct profile_result {
  gir_result base;
  gir_trace_cost *before, *cost;
} profile_result;

static gir_status draw_model(gir_document *out, const gir_cost *cost, gir_format format,
                             gir_diags *diags) {
  GIR_TRY(gir_require_one_step(cost, gir_picture_option(format), diags));
  if (format == GIR_FORMAT_HTML)
    gir_report_cost_page(out, cost);
  else
    (format == GIR_FORMAT_CSV ? gir_report_csv : gir_report_perfetto)(out, cost);
  /* CSV has no place for a note. */
  if (format == GIR_FORMAT_CSV && gir_replay_caveat(cost))
    gir_remark(diags, out->file.name ? GIR_IN_FILE(out->file.name) : GIR_NOWHERE, "%s",
               gir_replay_caveat(cost));
  return GIR_OK;
}

static gir_status print_model(gir_document *out, const gir_result *result, gir_format format,
                              gir_diags *diags) {
  const gir_cost *before = ((const model_result *)result)->before, *cost = result->cost;
  char *text;
  if (before)
    return gir_document_take(
        out, gir_cost_print_diff(&text, before, cost, gir_format_style(format), diags), &text);
  if (gir_format_is_picture(format))
    return draw_model(out, cost, format, diags);
  if (format == GIR_FORMAT_TEXT)
    gir_report_text(&out->text, cost, cost->scenario.options.details);
  else
    gir_report_json(&out->text, cost, format == GIR_FORMAT_JSON);
  return GIR_OK;
}

static void release_model(gir_result *result) {
  gir_cost_free(((model_result *)result)->before);
  gir_cost_free(((model_result *)result)->cost);
}

static gir_status check_model(const gir_result *result, gir_diags *diags) {
  return gir_cost_check_budget(result->cost, diags);
}

static const gir_result_kind of_model = {print_model, release_model, check_model};

/* A result that only borrows the cost. */
#define RESULT_OF(borrowed) (&((model_result){{&of_model, .cost = (borrowed)}}).base)

gir_status gir_cost_print(char **out, const gir_cost *cost, gir_diags *diags) {
  return gir_result_print(out, RESULT_OF(cost), GIR_FORMAT_TEXT, diags);
}

gir_status gir_cost_print_json(char **out, const gir_cost *cost, gir_diags *diags) {
  return gir_result_print(out, RESULT_OF(cost), GIR_FORMAT_JSON, diags);
}

gir_status gir_cost_write_html(const gir_cost *cost, const char *path, gir_diags *diags) {
  return gir_result_write(RESULT_OF(cost), GIR_FORMAT_HTML, path, diags);
}

gir_status gir_cost_write_csv(const gir_cost *cost, const char *path, gir_diags *diags) {
  return gir_result_write(RESULT_OF(cost), GIR_FORMAT_CSV, path, diags);
}

gir_status gir_cost_write_perfetto(const gir_cost *cost, const char *path, gir_diags *diags) {
  return gir_result_write(RESULT_OF(cost), GIR_FORMAT_PERFETTO, path, diags);
}

/* `*owned` stays NULL if the subject is a graph already. */
static gir_status read_model(const gir_graph **out, gir_graph **owned, const gir_subject *subject,
                             const gir_bindings *dims, gir_diags *diags) {
  if (subject->joined_path)
    return gir_usage_error(diags, "one input at a time, not '%s' and '%s'",
                           subject->path ? subject->path : "a model", subject->joined_path);
  if (!subject->graph && !subject->data && !subject->path)
    return gir_usage_error(diags, "the subject has no path, no data and no graph");
  gir_status status = subject->graph ? GIR_OK
                      : subject->data
                          ? gir_read_memory(owned, (gir_text){subject->data, subject->size},
                                            subject->path ? subject->path : "<memory>",
                                            &(gir_onnx_options){.dims = dims}, diags)
                          : gir_graph_read_for(owned, subject->path, dims, diags);
  *out = subject->graph ? subject->graph : *owned;
  return status;
}

static gir_status analyze_model(gir_result **out, const gir_subject *subject,
                                const gir_subject *changed, const gir_bindings *dims,
                                const gir_cost_options *options, gir_diags *diags) {
  model_result *r = calloc(1, sizeof *r);
  if (!r)
    return gir_out_of_memory(diags);
  const gir_graph *first, *second = NULL;
  gir_graph *owned[2] = {NULL};
  gir_status status = read_model(&first, &owned[0], subject, dims, diags);
  if (status == GIR_OK && changed)
    status = read_model(&second, &owned[1], changed, dims, diags);
  if (status == GIR_OK)
    status = changed
                 ? gir_graph_cost_pair(&r->before, &r->cost, first, second, dims, options, diags)
                 : gir_graph_cost(&r->cost, first, dims, options, diags);
  gir_graph_free(owned[0]);
  gir_graph_free(owned[1]);
  r->base = (gir_result){&of_model, changed != NULL, r->cost};
  return gir_result_finish(out, &r->base, status);
}

static gir_status print_profile(gir_document *out, const gir_result *result, gir_format format,
                                gir_diags *diags) {
  const profile_result *r = (const profile_result *)result;
  char *text;
  if (r->before)
    return gir_document_take(
        out, gir_trace_cost_print_diff(&text, r->before, r->cost, gir_format_style(format), diags),
        &text);
  if (format == GIR_FORMAT_PERFETTO)
    return gir_usage_error(diags, "--perfetto is for a model; Perfetto opens a trace as it is");
  if (format == GIR_FORMAT_HTML)
    gir_report_step_page(&out->text, r->cost);
  else if (format == GIR_FORMAT_CSV)
    gir_report_step_csv(out, r->cost);
  else if (format == GIR_FORMAT_TEXT)
    gir_report_step_text(&out->text, r->cost, r->cost->options->values.details);
  else
    gir_report_step_json(&out->text, r->cost);
  return GIR_OK;
}

static void release_profile(gir_result *result) {
  gir_trace_cost_free(((profile_result *)result)->before);
  gir_trace_cost_free(((profile_result *)result)->cost);
}

static gir_status check_profile(const gir_result *result, gir_diags *diags) {
  return gir_trace_cost_check_budget(((const profile_result *)result)->cost, diags);
}

static const gir_result_kind of_profile = {print_profile, release_profile, check_profile};

static gir_status analyze_profile(gir_result **out, const gir_subject *subject,
                                  const gir_subject *changed, const gir_bindings *dims,
                                  const gir_cost_options *options, gir_diags *diags) {
  if (!gir_bindings_are_empty(dims))
    return gir_usage_error(diags,
                           "--dim and --shape are for a model; a trace has the sizes that ran");
  if (changed && !gir_subject_is_path(changed))
    return gir_usage_error(diags, "a trace can be compared only with another trace");
  profile_result *r = calloc(1, sizeof *r);
  if (!r)
    return gir_out_of_memory(diags);
  r->base = (gir_result){&of_profile, changed != NULL};
  gir_status status = gir_trace_cost_read(changed ? &r->before : &r->cost, subject->path,
                                          subject->joined_path, options, diags);
  if (status == GIR_OK && changed)
    status = gir_trace_cost_read(&r->cost, changed->path, changed->joined_path, options, diags);
  return gir_result_finish(out, &r->base, status);
}

gir_status gir_analyze_cost(gir_result **out, const gir_subject *subject,
                            const gir_subject *changed, const gir_bindings *dims,
                            const gir_cost_options *options, gir_diags *diags) {
  *out = NULL;
  bool is_profile = gir_subject_is_path(subject) && gir_path_is_trace(subject->path);
  return (is_profile ? analyze_profile : analyze_model)(out, subject, changed, dims, options,
                                                        diags);
}
