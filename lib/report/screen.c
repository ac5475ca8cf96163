#include "report/screen.h"

#include "support/utf8.h"

enum { LAST_VALUE_COLUMN = GIR_SCREEN_COLUMNS / 2, INDENT = 2 };

size_t gir_count_columns(gir_text text) {
  size_t columns = 0;
  for (size_t i = 0; i < text.size; i++)
    columns += !gir_utf8_continues(text.data[i]);
  return columns;
}

size_t gir_count_lines(const gir_buffer *text) {
  size_t lines = 0;
  for (size_t i = 0; i < text->size; i++)
    lines += text->data[i] == '\n';
  return lines;
}

/* Two spaces end a label or a column, and the rest of such a line goes under what follows them. */
static size_t hanging_indent(gir_text line) {
  size_t start = 0, value = 0;
  for (size_t at = 0; at < line.size && at <= LAST_VALUE_COLUMN; at++) {
    if (at == start && line.data[at] == ' ')
      start++;
    else if (at > start + 2 && line.data[at] != ' ' && memcmp(line.data + at - 2, "  ", 2) == 0)
      value = at;
  }
  return value ? value : start + INDENT;
}

/* Finds the last `gap` that leaves at most `room` columns before it, or else the first. Gives the
 * line's size if it needs no break or has none. */
static size_t find_break(gir_text line, const char *gap, size_t room) {
  if (gir_count_columns(line) <= room)
    return line.size;
  size_t found = line.size, sentence = 0, clause = 0, columns = 0;
  for (size_t at = 1; at < line.size && (columns < room || found == line.size); at++) {
    char before = line.data[at - 1];
    columns += !gir_utf8_continues(before);
    if (before == ' ' || strncmp(line.data + at, gap, strlen(gap)) != 0)
      continue;
    found = at;
    sentence = before == '.' ? at : sentence;
    clause = before == ',' || before == ';' ? at : clause;
  }
  /* The end of a sentence or of a clause reads better, if the rest fits on the next line. */
  if (sentence && line.size - sentence < room - INDENT - INDENT)
    return sentence;
  return clause && line.size - clause < room / 2 ? clause : found;
}

static void print_wrapped(gir_buffer *out, gir_text line, const char *gap, const char *mark) {
  size_t indent = hanging_indent(line);
  for (size_t room = GIR_SCREEN_COLUMNS;; room = GIR_SCREEN_COLUMNS - indent) {
    size_t end = find_break(line, gap, room - strlen(mark));
    gir_buffer_append(out, line.data, end);
    if (end == line.size)
      break;
    gir_buffer_format(out, "%s\n%*s", mark, (int)indent, "");
    end += strspn(line.data + end, " ");
    line = (gir_text){line.data + end, line.size - end};
  }
  gir_buffer_char(out, '\n');
}

void gir_wrap_lines(gir_buffer *text) {
  gir_buffer wrapped = {0};
  bool was_continued = false;
  for (const char *line = gir_buffer_c_string(text); *line; line += *line == '\n') {
    size_t size = strcspn(line, "\n");
    /* A command is wrapped already, and one more break would end it. */
    bool continues = size > 0 && line[size - 1] == '\\';
    if (continues || was_continued)
      gir_buffer_format(&wrapped, "%.*s\n", (int)size, line);
    else
      print_wrapped(&wrapped, (gir_text){line, size}, " ", "");
    was_continued = continues;
    line += size;
  }
  wrapped.failed |= text->failed;
  gir_buffer_free(text);
  *text = wrapped;
}

void gir_print_command(gir_buffer *out, gir_buffer *command, bool wraps) {
  gir_buffer line = {.failed = command->failed};
  gir_buffer_format(&line, "%*s%s", INDENT, "", gir_buffer_c_string(command));
  if (wraps)
    print_wrapped(out, gir_text_of(gir_buffer_c_string(&line)), " --", " \\");
  else
    gir_buffer_format(out, "%s\n", gir_buffer_c_string(&line));
  out->failed |= line.failed;
  gir_buffer_free(&line);
  gir_buffer_free(command);
}
