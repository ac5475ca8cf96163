/* Reporting errors. Report once, where the cause is known; callers pass the status up. */
#ifndef GIR_SUPPORT_DIAG_H
#define GIR_SUPPORT_DIAG_H

#include "support/buffer.h"
#include "support/vec.h"

/* A part of a binary file, as a message names it: {"Conv", "/conv1/Conv"}. */
typedef struct gir_place {
  gir_text kind, name;
} gir_place;

typedef struct gir_line {
  size_t start, index;
} gir_line;

/* The file that locations point into: either text, or a binary file with a list of places. */
typedef struct gir_source {
  const char *name;
  gir_text text;
  GIR_VEC(gir_place) places;
  gir_line last_reported;
} gir_source;

/* One more than a byte offset into the text or an index into the places; 0 is the whole file. */
typedef uint32_t gir_position;

typedef struct gir_location {
  gir_source *source; /* May be NULL. */
  gir_position position;
} gir_location;

#define GIR_NOWHERE ((gir_location){0})
/* A whole file, by its name. */
#define GIR_IN_FILE(path) ((gir_location){&(gir_source){.name = (path)}, 0})

/* The texts must outlive the source. Returns 0 if memory is short. */
gir_position gir_source_add_place(gir_source *source, gir_text kind, gir_text name);

/* The strings of a message are offsets into those of its gir_diags. */
typedef struct gir_stored_message {
  gir_severity severity;
  size_t line, column;
  size_t file, message, detail;
  size_t cause; /* The end of the message, without the place in a binary file. */
} gir_stored_message;

/* A zeroed gir_diags is empty and ready; gir_diags_clear releases it. */
struct gir_diags {
  gir_buffer text; /* It is marked as failed if memory ran short for any of these. */
  gir_buffer strings;
  GIR_VEC(gir_stored_message) messages;
  size_t error_count;
};

void gir_report(gir_diags *diags, gir_severity severity, gir_location where, const char *format,
                ...) GIR_PRINTF(4, 5);
void gir_vreport(gir_diags *diags, gir_severity severity, gir_location where, const char *format,
                 va_list arguments) GIR_PRINTF(4, 0);
/* Appends whole lines to the detail of the last message. */
void gir_diags_add_detail(gir_diags *diags, const gir_buffer *lines);
/* The words of the first error, without its place, for quoting in another message. */
gir_text gir_diags_first_cause(const gir_diags *diags);
/* Moves the messages of a trial that turned out to count. */
void gir_diags_move(gir_diags *to, gir_diags *from);

/* Macros, so that the compiler and the analyser see which status comes back. */
#define gir_error(diags, ...)                                                                      \
  (gir_report(diags, GIR_SEVERITY_ERROR, __VA_ARGS__), (gir_status)GIR_ERROR)
#define gir_usage_error(diags, ...)                                                                \
  (gir_report(diags, GIR_SEVERITY_ERROR, GIR_NOWHERE, __VA_ARGS__), (gir_status)GIR_ERROR_USAGE)
#define gir_out_of_memory(diags) gir_error(diags, GIR_NOWHERE, "out of memory")
#define gir_warning(diags, ...) gir_report(diags, GIR_SEVERITY_WARNING, __VA_ARGS__)
#define gir_remark(diags, ...) gir_report(diags, GIR_SEVERITY_REMARK, __VA_ARGS__)

/* Gives a buffer's text to the caller of the public API, for gir_string_free. */
static inline gir_status gir_hand_over(char **out, gir_buffer *text, gir_diags *diags) {
  *out = gir_buffer_take(text);
  return *out ? GIR_OK : gir_out_of_memory(diags);
}

#endif
