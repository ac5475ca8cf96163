/* Statuses, diagnostics and output files, which the rest of the API shares. */
#ifndef GIR_CORE_H
#define GIR_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The library exports the functions that are declared between these two, and no others. */
#ifdef __cplusplus
#define GIR_BEGIN_DECLS _Pragma("GCC visibility push(default)") extern "C" {
#define GIR_END_DECLS                                                                              \
  }                                                                                                \
  _Pragma("GCC visibility pop")
#else
#define GIR_BEGIN_DECLS _Pragma("GCC visibility push(default)")
#define GIR_END_DECLS _Pragma("GCC visibility pop")
#endif

GIR_BEGIN_DECLS

/* The tools use these values as their exit status. */
typedef enum gir_status {
  GIR_OK = 0,
  GIR_ERROR = 1,       /* The input is bad, or memory or disk ran short. */
  GIR_ERROR_USAGE = 2, /* An argument is bad, such as an unknown pass. */
  GIR_ERROR_DEVICE = 3 /* There is no such device here. */
} gir_status;

const char *gir_version(void);

/* Collects errors, warnings and remarks. A call that fails adds at least one error. Wherever a
 * function takes a gir_diags, NULL discards the messages. */
typedef struct gir_diags gir_diags;

gir_diags *gir_diags_new(void);
void gir_diags_free(gir_diags *diags);
/* Returns every message so far, as "file:line:col: error: cause" with the line and a caret. */
const char *gir_diags_text(const gir_diags *diags);
void gir_diags_clear(gir_diags *diags);

typedef enum gir_severity {
  GIR_SEVERITY_ERROR,
  GIR_SEVERITY_WARNING,
  GIR_SEVERITY_REMARK
} gir_severity;

/* A message's strings are never NULL, and last until the gir_diags next changes. */
typedef struct gir_diagnostic {
  gir_severity severity;
  const char *message; /* This is one line, in which control characters are spelled out. */
  const char *file;    /* This is "" if the message is about no file. */
  size_t line, column; /* Both count from 1, and are 0 unless the file is text. */
  const char *detail;  /* These lines follow it, such as the source's line and a caret. */
} gir_diagnostic;

size_t gir_diags_count(const gir_diags *diags);
/* Gives the messages in the order in which they were added, and returns false past the last. */
bool gir_diags_at(gir_diagnostic *out, const gir_diags *diags, size_t index);
/* Adds a message of the program's own. The format is printf's. */
void gir_diags_add(gir_diags *diags, gir_severity severity, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Replaces the file at `path` in one step, so a failure leaves the old one whole. "-" is
 * standard output. */
gir_status gir_write_file(const char *path, const void *data, size_t size, gir_diags *diags);

/* gir maps the files that it reads, so one that shrinks while in use raises SIGBUS. This installs
 * a handler for the whole process that instead names the file on standard error, removes unfinished
 * outputs and exits with GIR_ERROR. It is for a program's main function; gir never calls it. */
void gir_exit_if_mapped_file_shrinks(void);

/* Frees a string that gir returned through an out parameter. */
void gir_string_free(char *string);

GIR_END_DECLS

#endif
