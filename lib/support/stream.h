/* A window that slides over a file or a pipe, compressed or not, so that its size does not matter.
 */
#ifndef GIR_SUPPORT_STREAM_H
#define GIR_SUPPORT_STREAM_H

#include "support/diag.h"
#include "support/unpack.h"

enum { GIR_MAX_WINDOW_BYTES = 256 << 20 };

typedef struct gir_stream {
  const char *name;
  gir_buffer window;
  uint64_t offset; /* Of the window, in the unpacked input. */
  bool has_ended;
  const char *problem; /* Why it ended early, or NULL. What came before is good. */
  int fd;
  gir_unpacker *unpacker; /* NULL for a plain file. */
  gir_buffer packed;
  gir_text unread; /* Of what is packed. */
} gir_stream;

/* "-" is standard input. The first window is read at once. Close it even after a failure. */
gir_status gir_stream_open(gir_stream *out, const char *path, gir_diags *diags);
/* Drops the window's first `used` bytes, and reads at least as many as remain, or to the end. */
void gir_stream_slide(gir_stream *stream, size_t used);
void gir_stream_close(gir_stream *stream);

static inline gir_text gir_stream_text(const gir_stream *stream) {
  return (gir_text){stream->window.data, stream->window.size};
}

#endif
