/* What keeps a default report on one screen. */
#ifndef GIR_REPORT_SCREEN_H
#define GIR_REPORT_SCREEN_H

#include "support/buffer.h"

/* A report adds optional rows only up to this height. */
enum { GIR_SCREEN_COLUMNS = 100, GIR_SCREEN_LINES = 30 };

size_t gir_count_columns(gir_text text);
size_t gir_count_lines(const gir_buffer *text);

/* Breaks each line that is too wide at spaces. The rest of the line is indented. */
void gir_wrap_lines(gir_buffer *text);

/* An indented command on a line of its own. If it `wraps`, it breaks between flags, with
 * backslashes, so that it can still be pasted into a shell. Frees `command`. */
void gir_print_command(gir_buffer *out, gir_buffer *command, bool wraps);

#endif
