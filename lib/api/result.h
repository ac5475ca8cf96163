/* The inside of a result. Each kind of result is a struct that begins with this one. */
#ifndef GIR_API_RESULT_H
#define GIR_API_RESULT_H

#include "report/document.h"
#include "support/arena.h"

#include <gir/result.h>

typedef struct gir_result_kind {
  /* A comparison is asked only for text and JSON. */
  gir_status (*print)(gir_document *out, const gir_result *result, gir_format format,
                      gir_diags *diags);
  /* Frees what the result holds. */
  void (*release)(gir_result *result);
  /* NULL if this kind has no budget. */
  gir_status (*check_budget)(const gir_result *result, gir_diags *diags);
} gir_result_kind;

struct gir_result {
  const gir_result_kind *kind;
  bool is_comparison;
  const gir_cost *cost;   /* May be NULL. */
  const gir_trace *trace; /* May be NULL. */
  const gir_json *json;   /* NULL until it is asked for. */
  gir_arena arena;
};

static inline bool gir_subject_is_path(const gir_subject *subject) {
  return subject->path && !subject->data && !subject->graph;
}

/* Hands a new result over if `status` is good, and frees it otherwise. */
gir_status gir_result_finish(gir_result **out, gir_result *result, gir_status status);

static inline bool gir_format_is_picture(gir_format format) { return format >= GIR_FORMAT_HTML; }
/* For a format that is no picture. */
static inline gir_report_style gir_format_style(gir_format format) {
  return format == GIR_FORMAT_TEXT ? GIR_REPORT_TEXT : GIR_REPORT_JSON;
}
/* The option that asks for a picture, such as "html". */
const char *gir_picture_option(gir_format format);

/* Appends a string that a call has just made, if that succeeded, and frees it. Gives `status`. */
gir_status gir_document_take(gir_document *out, gir_status status, char **text);

#endif
