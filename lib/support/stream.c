#include "support/stream.h"

#include "support/file.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>

/* Small enough to stay in the cache between reading and parsing. */
enum { CHUNK_BYTES = 256 << 10, ZLIB_BUFFER_BYTES = 16 << 10 };

static const char *problem_of(gzFile file) {
  int code;
  gzerror(file, &code);
  switch (code) {
  case Z_OK:
    return NULL;
  case Z_ERRNO:
    return strerror(errno);
  case Z_BUF_ERROR:
    return "the gzip data is cut off";
  case Z_MEM_ERROR:
    return "out of memory";
  default:
    return "the gzip data is damaged";
  }
}

static void end(gir_stream *stream, const char *problem) {
  stream->has_ended = true;
  stream->problem = problem;
}

/* zlib drops all that one call has unpacked if it meets damage, so each call asks for little. */
static void fill(gir_stream *stream, size_t size) {
  gir_buffer *window = &stream->window;
  unsigned piece = gzdirect(stream->file) ? CHUNK_BYTES : 2 * ZLIB_BUFFER_BYTES;
  while (window->size < size && !stream->has_ended) {
    if (!gir_buffer_reserve(window, piece)) {
      end(stream, "out of memory");
      return;
    }
    int count = gzread(stream->file, window->data + window->size, piece);
    window->size += count > 0 ? (size_t)count : 0;
    if (count < (int)piece)
      end(stream, problem_of(stream->file));
  }
}

void gir_stream_slide(gir_stream *stream, size_t used) {
  gir_buffer *window = &stream->window;
  window->size -= used;
  stream->offset += used;
  if (used > 0)
    memmove(window->data, window->data + used, window->size);
  if (window->size >= GIR_MAX_WINDOW_BYTES && !stream->has_ended)
    end(stream, "one record is larger than the limit of 256 MiB");
  fill(stream, window->size + (window->size > CHUNK_BYTES ? window->size : CHUNK_BYTES));
}

gir_status gir_stream_open(gir_stream *out, const char *path, gir_diags *diags) {
  *out = (gir_stream){.name = gir_path_display_name(path)};
  int fd = strcmp(path, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                  : open(path, O_RDONLY | O_CLOEXEC);
  if (fd < 0) {
    const char *cause = strerror(errno);
    return gir_error(diags, GIR_IN_FILE(out->name), "cannot open it: %s", cause);
  }
  out->file = gzdopen(fd, "rb");
  if (!out->file) {
    close(fd);
    return gir_out_of_memory(diags);
  }
  gzbuffer(out->file, ZLIB_BUFFER_BYTES);
  gir_stream_slide(out, 0);
  if (out->window.size == 0 && out->problem)
    return gir_error(diags, GIR_IN_FILE(out->name), "cannot read it: %s", out->problem);
  return GIR_OK;
}

void gir_stream_close(gir_stream *stream) {
  if (stream->file)
    gzclose(stream->file);
  gir_buffer_free(&stream->window);
  *stream = (gir_stream){0};
}
