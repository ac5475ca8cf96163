/* Text in columns that are as wide as their contents. */
#ifndef GIR_REPORT_TABLE_H
#define GIR_REPORT_TABLE_H

#include "support/buffer.h"

enum { GIR_MAX_TABLE_COLUMNS = 12 };

/* Start from {.alignment = "lrr"}: one letter for each column, left or right. */
typedef struct gir_text_table {
  const char *alignment;
  bool fits_screen; /* Shortens the widest columns of text until the rows do. */
  gir_buffer cells; /* Each ends with a NUL. */
  size_t cell_count;
  size_t widths[GIR_MAX_TABLE_COLUMNS];
} gir_text_table;

/* For text from a user's file: control characters are escaped, and a long text loses its middle. */
void gir_print_shortened(gir_buffer *out, gir_text text, size_t max_bytes);

/* Cells fill the rows in order, and are shortened likewise. */
void gir_text_table_cell(gir_text_table *table, const char *text);
void gir_text_table_format(gir_text_table *table, const char *format, ...) GIR_PRINTF(2, 3);
/* A whole row. */
void gir_text_table_row(gir_text_table *table, const char *const *texts);
#define GIR_TABLE_ROW(table, ...) gir_text_table_row(table, (const char *const[]){__VA_ARGS__})

/* Appends the table, indented, and frees it. */
void gir_text_table_finish(gir_buffer *out, gir_text_table *table);

/* A user's text as a cell of CSV, with the comma after it. */
void gir_print_csv_text(gir_buffer *out, gir_buffer *scratch, const char *user_text);

#endif
