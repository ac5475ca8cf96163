#include "report/table.h"

#include "report/screen.h"
#include "support/utf8.h"

enum { MAX_CELL_BYTES = 44, MIN_SHORTENED_WIDTH = 12, COLUMN_GAP = 2 };

void gir_print_shortened(gir_buffer *out, gir_text text, size_t max_bytes) {
  size_t head = text.size, tail = text.size;
  if (text.size > max_bytes) {
    head = max_bytes / 3;
    tail = text.size - (max_bytes - head - strlen("..."));
    while (head > 0 && gir_utf8_continues(text.data[head]))
      head--;
    while (tail < text.size && gir_utf8_continues(text.data[tail]))
      tail++;
  }
  gir_buffer_printable(out, (gir_text){text.data, head});
  if (head < text.size) {
    gir_buffer_string(out, "...");
    gir_buffer_printable(out, (gir_text){text.data + tail, text.size - tail});
  }
}

void gir_text_table_cell(gir_text_table *table, const char *text) {
  size_t start = table->cells.size;
  gir_print_shortened(&table->cells, gir_text_of(text), MAX_CELL_BYTES);
  gir_buffer_char(&table->cells, '\0');
  if (table->cells.failed)
    return;
  size_t width = gir_count_columns(gir_text_of(table->cells.data + start));
  size_t *widest = &table->widths[table->cell_count++ % strlen(table->alignment)];
  if (width > *widest)
    *widest = width;
}

void gir_text_table_format(gir_text_table *table, const char *format, ...) {
  gir_buffer text = {0};
  va_list arguments;
  va_start(arguments, format);
  gir_buffer_vformat(&text, format, arguments);
  va_end(arguments);
  table->cells.failed |= text.failed;
  gir_text_table_cell(table, gir_buffer_c_string(&text));
  gir_buffer_free(&text);
}

void gir_text_table_row(gir_text_table *table, const char *const *texts) {
  for (size_t column = 0; table->alignment[column]; column++)
    gir_text_table_cell(table, texts[column]);
}

static void narrow_to_screen(gir_text_table *table) {
  size_t total = 0;
  for (size_t i = 0; table->alignment[i]; i++)
    total += table->widths[i] ? table->widths[i] + COLUMN_GAP : 0;
  for (; total > GIR_SCREEN_COLUMNS; total--) {
    size_t *widest = NULL;
    for (size_t i = 0; table->alignment[i]; i++)
      if (table->alignment[i] == 'l' && (!widest || table->widths[i] >= *widest))
        widest = &table->widths[i];
    if (!widest || *widest <= MIN_SHORTENED_WIDTH)
      return;
    --*widest;
  }
}

void gir_text_table_finish(gir_buffer *out, gir_text_table *table) {
  if (table->fits_screen)
    narrow_to_screen(table);
  gir_buffer shortened = {0};
  out->failed |= table->cells.failed;
  size_t columns = strlen(table->alignment), spaces = 0;
  const char *cell = table->cells.data;
  for (size_t i = 0; i < table->cell_count && !out->failed; i++, cell += strlen(cell) + 1) {
    size_t column = i % columns;
    gir_text text = gir_text_of(cell);
    if (gir_count_columns(text) > table->widths[column]) {
      shortened.size = 0;
      gir_print_shortened(&shortened, text, table->widths[column]);
      text = gir_text_of(gir_buffer_c_string(&shortened));
    }
    size_t padding = table->widths[column] - gir_count_columns(text);
    bool is_right = table->alignment[column] == 'r';
    /* Spaces wait for the next text, so that no line ends with any. */
    spaces += (table->widths[column] ? COLUMN_GAP : 0) + (is_right ? padding : 0);
    for (; *cell && spaces > 0; spaces--)
      gir_buffer_char(out, ' ');
    gir_buffer_append(out, text.data, text.size);
    spaces += is_right ? 0 : padding;
    if (column + 1 == columns) {
      gir_buffer_char(out, '\n');
      spaces = 0;
    }
  }
  out->failed |= shortened.failed;
  gir_buffer_free(&shortened);
  gir_buffer_free(&table->cells);
}

static bool starts_formula(const char *text) {
  text += strspn(text, " \"");
  return *text && strchr("=+-@", *text);
}

/* An apostrophe keeps a spreadsheet from running a cell. Some locales' split cells at semicolons.
 */
void gir_print_csv_text(gir_buffer *out, gir_buffer *scratch, const char *user_text) {
  scratch->size = 0;
  gir_buffer_printable(scratch, gir_text_of(user_text));
  const char *text = gir_buffer_c_string(scratch);
  const char *quote = strpbrk(text, ",\";") ? "\"" : "";
  gir_buffer_string(out, quote);
  for (const char *at = text; *at; at++) {
    if ((at == text || at[-1] == ';') && starts_formula(at))
      gir_buffer_char(out, '\'');
    gir_buffer_string(out, *at == '"' ? "\"" : "");
    gir_buffer_char(out, *at);
  }
  gir_buffer_string(out, quote);
  gir_buffer_char(out, ',');
}
