/* A report that may be too long to hold in memory, on its way to a file. */
#ifndef GIR_REPORT_DOCUMENT_H
#define GIR_REPORT_DOCUMENT_H

#include "support/output.h"

/* A zeroed document has no file, and keeps all its text. */
typedef struct gir_document {
  gir_buffer text; /* What is not yet written. Mark it as failed if memory is short. */
  gir_output_file file;
} gir_document;

/* After success, call gir_document_finish. */
static inline gir_status gir_document_open(gir_document *out, const char *path, gir_diags *diags) {
  out->text = (gir_buffer){0};
  return gir_output_open(&out->file, path, diags);
}

/* Call it after each item. False once a write has failed, so that a long loop can stop. */
static inline bool gir_document_advance(gir_document *document) {
  if (document->file.name && document->text.size >= 1 << 16)
    gir_output_drain(&document->file, &document->text);
  return !document->file.error;
}

static inline gir_status gir_document_finish(gir_document *document, gir_diags *diags) {
  gir_output_drain(&document->file, &document->text);
  gir_buffer_free(&document->text);
  return gir_output_commit(&document->file, diags);
}

#endif
