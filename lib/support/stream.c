#include "support/stream.h"

#include "support/path.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

/* Small enough to stay in the cache between reading and parsing. */
enum { CHUNK_BYTES = 256 << 10 };

static void end(gir_stream *stream, const char *problem) {
  stream->has_ended = true;
  stream->problem = stream->problem ? stream->problem : problem;
}

/* Appends what one read gives. False at the end of the file. */
static bool read_more(gir_stream *stream, gir_buffer *out) {
  if (!gir_buffer_reserve(out, CHUNK_BYTES)) {
    end(stream, "out of memory");
    return false;
  }
  ssize_t count;
  do
    count = read(stream->fd, out->data + out->size, CHUNK_BYTES);
  while (count < 0 && errno == EINTR);
  if (count <= 0)
    end(stream, count < 0 ? strerror(errno) : NULL);
  out->size += count > 0 ? (size_t)count : 0;
  return count > 0;
}

static void unpack_more(gir_stream *stream) {
  gir_unpack_state state =
      gir_unpack(&stream->window, stream->unpacker, &stream->unread, CHUNK_BYTES);
  bool goes_on = state == GIR_UNPACK_GOES_ON;
  if (state == GIR_UNPACK_MAY_END || state == GIR_UNPACK_NEEDS_INPUT) {
    stream->packed.size = 0;
    goes_on = read_more(stream, &stream->packed);
    stream->unread = (gir_text){stream->packed.data, stream->packed.size};
  }
  if (!goes_on)
    end(stream, gir_unpack_problem(stream->unpacker, state));
}

void gir_stream_slide(gir_stream *stream, size_t used) {
  gir_buffer *window = &stream->window;
  window->size -= used;
  stream->offset += used;
  if (used > 0)
    memmove(window->data, window->data + used, window->size);
  if (window->size >= GIR_MAX_WINDOW_BYTES && !stream->has_ended)
    end(stream, "one record is larger than the limit of 256 MiB");
  size_t wanted = window->size + (window->size > CHUNK_BYTES ? window->size : CHUNK_BYTES);
  while (window->size < wanted && !stream->has_ended) {
    if (stream->unpacker)
      unpack_more(stream);
    else
      read_more(stream, window);
  }
}

/* The window so far turns out to be packed. */
static void start_unpacking(gir_stream *stream) {
  stream->unread = gir_stream_text(stream);
  stream->packed = stream->window;
  stream->window = (gir_buffer){0};
  stream->has_ended = stream->problem != NULL; /* The shortest files have ended already. */
  stream->unpacker = gir_unpacker_new(stream->unread);
  if (!stream->unpacker)
    end(stream, "out of memory");
}

gir_status gir_stream_open(gir_stream *out, const char *path, gir_diags *diags) {
  *out = (gir_stream){.name = gir_path_display_name(path)};
  out->fd = strcmp(path, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                   : open(path, O_RDONLY | O_CLOEXEC);
  if (out->fd < 0) {
    const char *cause = strerror(errno);
    return gir_error(diags, GIR_IN_FILE(out->name), "cannot open it: %s", cause);
  }
  while (out->window.size < GIR_PACKED_MAGIC_BYTES && read_more(out, &out->window))
    continue;
  if (gir_is_packed(gir_stream_text(out)))
    start_unpacking(out);
  gir_stream_slide(out, 0);
  if (out->window.size == 0 && out->problem)
    return gir_error(diags, GIR_IN_FILE(out->name), "cannot read it: %s", out->problem);
  return GIR_OK;
}

void gir_stream_close(gir_stream *stream) {
  gir_unpacker_free(stream->unpacker);
  gir_buffer_free(&stream->packed);
  if (stream->fd >= 0)
    close(stream->fd);
  gir_buffer_free(&stream->window);
  *stream = (gir_stream){.fd = -1};
}
