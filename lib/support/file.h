/* Whole files in memory. */
#ifndef GIR_SUPPORT_FILE_H
#define GIR_SUPPORT_FILE_H

#include "support/path.h"

/* The most that is read from a pipe or unpacked. A plain file is mapped, at any size. */
#define GIR_MAX_STREAM_BYTES ((size_t)2 << 30)

typedef struct gir_file_origin gir_file_origin;

/* A zeroed file is empty, and safe to close. */
typedef struct gir_file {
  gir_text contents;
  /* The contents are the bytes on disk, so an offset into them is an offset into the file. */
  bool is_mapped;
  gir_file_origin *origin; /* NULL unless it is mapped from a path. */
} gir_file;

/* Maps a regular file as it is. */
gir_status gir_file_map(gir_file *out, const char *path, gir_diags *diags);
/* Opens what a user named: a file, a pipe, or standard input for "-". Unpacks gzip and zstd. */
gir_status gir_file_open(gir_file *out, const char *path, gir_diags *diags);
/* The same from memory, which is copied. */
gir_status gir_file_from_memory(gir_file *out, gir_text contents, const char *name,
                                gir_diags *diags);
/* Zeroed, writable bytes. A large block is backed by a temporary file rather than the heap. */
gir_status gir_file_scratch(gir_file *out, size_t size, gir_diags *diags);
/* An error if the file was written to since it was mapped, as its contents then changed too. A file
 * that was replaced or removed keeps its old contents, and passes. */
gir_status gir_file_check_unchanged(const gir_file *file, gir_diags *diags);
/* Appends the path of a new folder in TMPDIR to an empty buffer. The caller removes it. */
gir_status gir_make_temporary_folder(gir_buffer *path, gir_diags *diags);
/* Lets the system take back the memory of a mapped file; it is read again if touched. */
void gir_file_release_pages(const gir_file *file);
void gir_file_close(gir_file *file);

#endif
