#include "support/stream.h"

#include "support/file.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#define ZLIB_CONST
#include <zlib.h>

/* Small enough to stay in the cache between reading and parsing. */
enum { CHUNK_BYTES = 256 << 10, GZIP_WINDOW_BITS = 16 + MAX_WBITS };

struct gir_unpacker {
  z_stream zlib;
  gir_buffer packed;
  bool is_between_members;
};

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

static void feed(struct gir_unpacker *unpacker) {
  unpacker->zlib.next_in = (const Bytef *)unpacker->packed.data;
  unpacker->zlib.avail_in = (uInt)unpacker->packed.size;
}

/* Whatever zlib has written is kept, even if it then finds damage. */
static void unpack_more(gir_stream *stream) {
  struct gir_unpacker *unpacker = stream->unpacker;
  z_stream *zlib = &unpacker->zlib;
  gir_buffer *window = &stream->window;
  if (!gir_buffer_reserve(window, CHUNK_BYTES)) {
    end(stream, "out of memory");
    return;
  }
  if (unpacker->is_between_members && zlib->avail_in > 0 && *zlib->next_in == 0) {
    end(stream, NULL); /* Padding. */
    return;
  }
  unpacker->is_between_members &= zlib->avail_in == 0;
  zlib->next_out = (Bytef *)window->data + window->size;
  zlib->avail_out = CHUNK_BYTES;
  int result = inflate(zlib, Z_NO_FLUSH);
  window->size += CHUNK_BYTES - zlib->avail_out;
  if (result == Z_STREAM_END) {
    unpacker->is_between_members = true;
    inflateReset(zlib);
  } else if (result == Z_BUF_ERROR) {
    unpacker->packed.size = 0;
    if (!read_more(stream, &unpacker->packed) && !unpacker->is_between_members)
      end(stream, "the gzip data is cut off");
    feed(unpacker);
  } else if (result != Z_OK) {
    end(stream, result == Z_MEM_ERROR ? "out of memory" : "the gzip data is damaged");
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
  struct gir_unpacker *unpacker = stream->unpacker = calloc(1, sizeof *unpacker);
  if (!unpacker || inflateInit2(&unpacker->zlib, GZIP_WINDOW_BITS) != Z_OK) {
    stream->window.size = 0;
    end(stream, "out of memory");
    return;
  }
  unpacker->packed = stream->window;
  stream->window = (gir_buffer){0};
  feed(unpacker);
}

gir_status gir_stream_open(gir_stream *out, const char *path, gir_diags *diags) {
  *out = (gir_stream){.name = gir_path_display_name(path)};
  out->fd = strcmp(path, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                   : open(path, O_RDONLY | O_CLOEXEC);
  if (out->fd < 0) {
    const char *cause = strerror(errno);
    return gir_error(diags, GIR_IN_FILE(out->name), "cannot open it: %s", cause);
  }
  while (out->window.size < 2 && read_more(out, &out->window))
    continue;
  if (gir_text_starts_with(gir_stream_text(out), "\x1f\x8b"))
    start_unpacking(out);
  gir_stream_slide(out, 0);
  if (out->window.size == 0 && out->problem)
    return gir_error(diags, GIR_IN_FILE(out->name), "cannot read it: %s", out->problem);
  return GIR_OK;
}

void gir_stream_close(gir_stream *stream) {
  if (stream->unpacker) {
    inflateEnd(&stream->unpacker->zlib);
    gir_buffer_free(&stream->unpacker->packed);
    free(stream->unpacker);
  }
  if (stream->fd >= 0)
    close(stream->fd);
  gir_buffer_free(&stream->window);
  *stream = (gir_stream){.fd = -1};
}
