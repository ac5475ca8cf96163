/* A self-contained HTML page. All that it shows is one JSON document, which the scripts in assets/
 * draw as text nodes, so no name is ever read as markup. assets/page.js lists the keys. */
#ifndef GIR_REPORT_PAGE_PAGE_H
#define GIR_REPORT_PAGE_PAGE_H

#include "report/page/curve.h"
#include "support/json_writer.h"

enum { GIR_PAGE_OPS = 10000, GIR_PAGE_ROWS = 1000, GIR_PAGE_BANDS = 200 };

/* The data goes between these two. `text_report` is shown as it is, also without scripts. */
gir_json_writer gir_page_begin(gir_buffer *data, const char *tool, const char *title);
void gir_page_finish(gir_buffer *out, gir_json_writer *json, gir_buffer *text_report);

/* A user's text, with its control characters spelled out. A very long one loses its middle. */
void gir_page_text(gir_json_writer *json, const char *key, const char *text);
void gir_page_format(gir_json_writer *json, const char *key, const char *format, ...)
    GIR_PRINTF(3, 4);

/* `kind` is one that the scripts know: "text", "name", "path", "category", "id", "count", "bytes",
 * "flops" or "time". A list of columns ends with a zeroed one. */
typedef struct gir_page_field {
  const char *key, *label, *kind;
} gir_page_field;

/* One of the headline figures. `note` may be "". */
void gir_page_figure(gir_json_writer *json, gir_page_field field, double value, const char *note);

typedef struct gir_page_table {
  const char *id, *title;
  const gir_page_field *columns;
  const char *sorted_by; /* A column's key. */
  size_t total_rows;
  const char *kept; /* Which rows are there if not all are: "largest". */
  const char *note; /* May be NULL. */
} gir_page_table;

/* Write each row as an array in between. */
void gir_page_begin_table(gir_json_writer *json, const char *key, const gir_page_table *table);
void gir_page_end_table(gir_json_writer *json);

/* The members of a memory chart. `describe` writes what happens at a sample as one string. */
void gir_page_curve(gir_json_writer *json, const gir_curve *curve, const char *const *categories,
                    size_t category_count,
                    void (*describe)(gir_json_writer *json, void *state, size_t index),
                    void *state);
/* A phase or a step, from one sample's index and time up to another's. */
void gir_page_band(gir_json_writer *json, const char *name, const gir_curve_sample *start,
                   const gir_curve_sample *end);

#endif
