/* All that gcost and gtensorid do, in one call each, and the reports on what they find. */
#ifndef GIR_RESULT_H
#define GIR_RESULT_H

#include <gir/cost.h>
#include <gir/json.h>
#include <gir/trace.h>

GIR_BEGIN_DECLS

/* What to analyse. Leave zero the members that do not apply. */
typedef struct gir_subject {
  /* This is a model, a trace or a folder of either, or "-" for standard input. With `data`, it only
   * names that in diagnostics, and may be NULL. */
  const char *path;
  const char *joined_path; /* This is the execution trace of the same run as a Chrome trace. */
  const void *data;        /* These are the bytes of a model's file, such as a config's JSON. */
  size_t size;
  const gir_graph *graph; /* This is a model that has been read or built already. */
} gir_subject;

/* A result needs none of the arguments that made it to stay alive. It serves one thread at a time,
 * and so does a subject's graph together with the results made from it. */
typedef struct gir_result gir_result;

/* Does what gcost does: costs a model, or tells where the time of a profile went. Unless `changed`
 * is NULL, the result is what changes from `subject` to that, as with --diff. `dims` and `options`
 * may be NULL. */
gir_status gir_analyze_cost(gir_result **out, const gir_subject *subject,
                            const gir_subject *changed, const gir_bindings *dims,
                            const gir_cost_options *options, gir_diags *diags);

/* The options of gir_analyze_memory, which are gtensorid's. */
typedef struct gir_memory_options gir_memory_options;

gir_memory_options *gir_memory_options_new(void);
void gir_memory_options_free(gir_memory_options *options);
/* Lists them, and returns false past the last. */
bool gir_memory_option_at(gir_option *out, size_t index);
gir_status gir_memory_options_set(gir_memory_options *options, const char *name, const char *value,
                                  gir_diags *diags);

/* Does what gtensorid does: tells where the memory of a trace went, or ranks a folder of traces.
 * The subjects must be paths. `changed` is as above, and `options` may be NULL. */
gir_status gir_analyze_memory(gir_result **out, const gir_subject *subject,
                              const gir_subject *changed, const gir_memory_options *options,
                              gir_diags *diags);

void gir_result_free(gir_result *result);

typedef enum gir_format {
  GIR_FORMAT_TEXT,
  GIR_FORMAT_JSON,
  GIR_FORMAT_BRIEF_JSON, /* This is the JSON without a model's "ops", which are most of it. */
  GIR_FORMAT_HTML,
  GIR_FORMAT_CSV,
  GIR_FORMAT_PERFETTO
} gir_format;

/* Every result has the first three formats. Asking for one that it lacks, such as a page for a
 * sweep, is a usage error. Free *out with gir_string_free. */
gir_status gir_result_print(char **out, const gir_result *result, gir_format format,
                            gir_diags *diags);
/* Replaces the file at `path` in one step, and takes "-" for standard output. */
gir_status gir_result_write(const gir_result *result, gir_format format, const char *path,
                            gir_diags *diags);
/* Gives the JSON report as a tree, which the result owns. It fails if that has more than 2^23
 * values, which takes about 100,000 ops, and under the option "ids", which gives lines of JSON. */
gir_status gir_result_json(const gir_json **out, gir_result *result, gir_diags *diags);

/* Fails if the result is over a limit of the option "budget", or is too incomplete to tell. In a
 * comparison, the budget holds for the changed subject, and the two functions below are about that
 * too. */
gir_status gir_result_check_budget(const gir_result *result, gir_diags *diags);
/* Returns NULL unless the result is the cost of a model. */
const gir_cost *gir_result_cost(const gir_result *result);
/* Returns NULL unless the result is about the memory of a trace. */
const gir_trace *gir_result_trace(const gir_result *result);

GIR_END_DECLS

#endif
