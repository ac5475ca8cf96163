#include "support/diag.h"

#include "support/utf8.h"

/* A longer line is shown only around the caret. */
enum { EXCERPT_BEFORE = 100, EXCERPT_AFTER = 60 };

gir_diags *gir_diags_new(void) { return calloc(1, sizeof(gir_diags)); }

void gir_diags_clear(gir_diags *diags) {
  if (!diags)
    return;
  gir_buffer_free(&diags->text);
  gir_buffer_free(&diags->strings);
  GIR_VEC_FREE(&diags->messages);
  *diags = (gir_diags){0};
}

void gir_diags_free(gir_diags *diags) {
  gir_diags_clear(diags);
  free(diags);
}

const char *gir_diags_text(const gir_diags *diags) {
  if (!diags)
    return "";
  return diags->text.failed ? "error: out of memory\n" : gir_buffer_c_string(&diags->text);
}

size_t gir_diags_count(const gir_diags *diags) {
  return !diags ? 0 : diags->text.failed ? 1 : diags->messages.count;
}

bool gir_diags_at(gir_diagnostic *out, const gir_diags *diags, size_t index) {
  if (index >= gir_diags_count(diags))
    return false;
  if (diags->text.failed) {
    *out = (gir_diagnostic){GIR_SEVERITY_ERROR, "out of memory", "", .detail = ""};
    return true;
  }
  const gir_stored_message *m = &diags->messages.items[index];
  const char *strings = diags->strings.data;
  *out = (gir_diagnostic){m->severity, strings + m->message, strings + m->file, m->line,
                          m->column,   strings + m->detail};
  return true;
}

gir_text gir_diags_first_cause(const gir_diags *diags) {
  for (size_t i = 0; !diags->text.failed && i < diags->messages.count; i++)
    if (diags->messages.items[i].severity == GIR_SEVERITY_ERROR)
      return gir_text_of(diags->strings.data + diags->messages.items[i].cause);
  return gir_text_of(diags->text.failed ? "out of memory" : "");
}

void gir_diags_move(gir_diags *to, gir_diags *from) {
  if (to) {
    size_t shift = to->strings.size;
    gir_buffer_append(&to->text, from->text.data, from->text.size);
    gir_buffer_append(&to->strings, from->strings.data, from->strings.size);
    to->text.failed |= from->text.failed || to->strings.failed;
    for (size_t i = 0; i < from->messages.count; i++) {
      gir_stored_message m = from->messages.items[i];
      m.file += shift;
      m.message += shift;
      m.detail += shift;
      m.cause += shift;
      to->text.failed |= !GIR_VEC_PUSH(&to->messages, m);
    }
    to->error_count += from->error_count;
  }
  gir_diags_clear(from);
}

/* The last message's detail ends the strings, so it can grow in place. */
void gir_diags_add_detail(gir_diags *diags, const gir_buffer *lines) {
  if (!diags || diags->text.failed)
    return;
  gir_buffer_append(&diags->text, lines->data, lines->size);
  diags->strings.size--;
  gir_buffer_append(&diags->strings, lines->data, lines->size);
  gir_buffer_char(&diags->strings, '\0');
  diags->text.failed |= lines->failed || diags->strings.failed;
}

gir_position gir_source_add_place(gir_source *source, gir_text kind, gir_text name) {
  if (source->places.count == UINT32_MAX || !GIR_VEC_PUSH(&source->places, (gir_place){kind, name}))
    return 0;
  return (gir_position)source->places.count;
}

/* Counts on from the last message, so that a remark on every op stays linear. */
static gir_line find_line(gir_source *source, size_t offset) {
  const char *text = source->text.data;
  gir_line line = source->last_reported;
  while (line.start > offset) {
    const char *previous = memrchr(text, '\n', line.start - 1);
    line = (gir_line){previous ? (size_t)(previous - text) + 1 : 0, line.index - 1};
  }
  for (const char *end; (end = memchr(text + line.start, '\n', offset - line.start));)
    line = (gir_line){(size_t)(end - text) + 1, line.index + 1};
  source->last_reported = line;
  return line;
}

static size_t column_of(gir_text text, gir_line line, size_t offset) {
  size_t column = 1;
  for (size_t i = line.start; i < offset; i++)
    column += !gir_utf8_continues(text.data[i]);
  return column;
}

static void print_excerpt(gir_buffer *out, gir_text text, gir_line line, size_t offset) {
  size_t start = offset - line.start > EXCERPT_BEFORE ? offset - EXCERPT_BEFORE : line.start;
  while (start < offset && gir_utf8_continues(text.data[start]))
    start++;
  size_t end = offset;
  while (end < text.size && text.data[end] != '\n' && text.data[end] != '\r' &&
         (end - start < EXCERPT_BEFORE + EXCERPT_AFTER || gir_utf8_continues(text.data[end])))
    end++;

  for (size_t i = start; i < end;) {
    gir_text rest = {text.data + i, end - i};
    size_t length = gir_utf8_length(rest);
    bool is_shown = *rest.data == '\t' || gir_utf8_printable_length(rest) > 0;
    gir_buffer_append(out, is_shown ? rest.data : "?", is_shown ? length : 1);
    i += length ? length : 1;
  }
  gir_buffer_char(out, '\n');
  for (size_t i = start; i < offset; i++)
    if (!gir_utf8_continues(text.data[i]))
      gir_buffer_char(out, text.data[i] == '\t' ? '\t' : ' ');
  gir_buffer_string(out, "^\n");
}

static void print_place(gir_buffer *out, gir_place place) {
  gir_buffer_printable(out, place.kind);
  gir_buffer_string(out, " '");
  gir_buffer_printable(out, place.name);
  gir_buffer_string(out, "': ");
}

/* Ends a string, and gives the offset of the next. */
static size_t end_string(gir_buffer *strings) {
  gir_buffer_char(strings, '\0');
  return strings->size;
}

static void print_diagnostic(gir_buffer *out, gir_diagnostic d) {
  static const char *const labels[] = {"error", "warning", "remark"};
  gir_buffer_printable(out, gir_text_of(d.file));
  if (d.line)
    gir_buffer_format(out, ":%zu:%zu", d.line, d.column);
  gir_buffer_format(out, "%s%s: %s\n%s", *d.file || d.line ? ": " : "", labels[d.severity],
                    d.message, d.detail);
}

void gir_vreport(gir_diags *diags, gir_severity severity, gir_location where, const char *format,
                 va_list arguments) {
  if (!diags)
    return;
  diags->error_count += severity == GIR_SEVERITY_ERROR;

  /* This comes first, since an argument may be an earlier message, which appending would move. */
  gir_buffer cause = {0}, *strings = &diags->strings;
  gir_buffer_vformat(&cause, format, arguments);

  gir_source *source = where.source;
  size_t index = (size_t)where.position - 1;
  bool in_text = source && source->text.data && index <= source->text.size;
  gir_line line = in_text ? find_line(source, index) : (gir_line){0};
  gir_stored_message m = {severity, in_text ? line.index + 1 : 0,
                          in_text ? column_of(source->text, line, index) : 0, strings->size};
  gir_buffer_string(strings, source ? source->name : "");
  m.message = end_string(strings);
  if (source && index < source->places.count)
    print_place(strings, source->places.items[index]);
  m.cause = strings->size;
  /* Messages quote names from users' files, which must not reach a terminal as control codes. */
  gir_buffer_printable(strings, (gir_text){cause.data, cause.size});
  strings->failed |= cause.failed;
  gir_buffer_free(&cause);
  m.detail = end_string(strings);
  if (in_text && severity != GIR_SEVERITY_REMARK)
    print_excerpt(strings, source->text, line, index);
  end_string(strings);

  gir_diagnostic added;
  diags->text.failed |= strings->failed || !GIR_VEC_PUSH(&diags->messages, m);
  if (gir_diags_at(&added, diags, gir_diags_count(diags) - 1))
    print_diagnostic(&diags->text, added);
}

void gir_diags_add(gir_diags *diags, gir_severity severity, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  gir_vreport(diags, severity, GIR_NOWHERE, format, arguments);
  va_end(arguments);
}

void gir_report(gir_diags *diags, gir_severity severity, gir_location where, const char *format,
                ...) {
  va_list arguments;
  va_start(arguments, format);
  gir_vreport(diags, severity, where, format, arguments);
  va_end(arguments);
}
