#include "trace/detect.h"

#include "formats/config/config.h"
#include "support/json_reader.h"
#include "support/text.h"
#include "support/unpack.h"
#include "support/utf8.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

/* zstd gives nothing before the end of a block, which has up to 128 KiB. */
enum { PEEKED_BYTES = 160 << 10, SNIFFED_BYTES = 64 << 10 };

static bool mentions(gir_text text, const char *word) {
  return memmem(text.data, text.size, word, strlen(word));
}

gir_trace_format gir_trace_format_of(gir_text start) {
  start = gir_utf8_skip_bom(start);
  start.size = start.size < SNIFFED_BYTES ? start.size : SNIFFED_BYTES;
  while (start.size > 0 && gir_json_is_space(start.data[0]))
    gir_text_take(&start, 1);
  if (gir_text_starts_with(start, "["))
    return mentions(start, "\"ph\"") ? GIR_TRACE_CHROME : 0;
  if (!gir_text_starts_with(start, "{") || gir_config_detect(start))
    return 0;
  if (mentions(start, "\"traceEvents\"") || mentions(start, "\"deviceProperties\"") ||
      mentions(start, "\"distributedInfo\""))
    return GIR_TRACE_CHROME;
  if (mentions(start, "\"gir-events\""))
    return GIR_TRACE_EVENTS;
  return mentions(start, "\"start_ts\"") ||
                 (mentions(start, "\"schema\"") && mentions(start, "\"nodes\""))
             ? GIR_TRACE_EXECUTION
             : 0;
}

/* tee copies what a pipe holds, and leaves it there. */
static ssize_t peek(char *out, int fd) {
  off_t offset = lseek(fd, 0, SEEK_CUR);
  if (offset >= 0)
    return pread(fd, out, PEEKED_BYTES, offset);
  int copy[2];
  if (pipe2(copy, O_CLOEXEC) != 0)
    return -1;
  ssize_t size = tee(fd, copy[1], PEEKED_BYTES, 0);
  size = size > 0 ? read(copy[0], out, (size_t)size) : size;
  close(copy[0]);
  close(copy[1]);
  return size;
}

static gir_trace_format format_of_packed(gir_text packed) {
  gir_buffer text = {0};
  gir_unpacker *unpacker = gir_unpacker_new(packed);
  while (unpacker && text.size < SNIFFED_BYTES &&
         gir_unpack(&text, unpacker, &packed, SNIFFED_BYTES) == GIR_UNPACK_GOES_ON)
    continue;
  gir_trace_format format = gir_trace_format_of((gir_text){gir_buffer_c_string(&text), text.size});
  gir_unpacker_free(unpacker);
  gir_buffer_free(&text);
  return format;
}

/* A pipe with a name is not opened twice, since its writer would take the first close for the end.
 * Those of a shell's process substitution stay open. */
static int open_to_peek(const char *path) {
  struct stat info;
  if (strcmp(path, "-") == 0)
    return dup(STDIN_FILENO);
  bool is_safe =
      stat(path, &info) == 0 &&
      (S_ISREG(info.st_mode) || (S_ISFIFO(info.st_mode) && gir_after_prefix(path, "/dev/")));
  return is_safe ? open(path, O_RDONLY | O_CLOEXEC) : -1;
}

gir_trace_format gir_trace_format_at(const char *path) {
  int fd = open_to_peek(path);
  char *bytes = fd < 0 ? NULL : malloc(PEEKED_BYTES);
  ssize_t size = bytes ? peek(bytes, fd) : -1;
  gir_text start = {bytes, (size_t)size};
  gir_trace_format format = size <= 0              ? 0
                            : gir_is_packed(start) ? format_of_packed(start)
                                                   : gir_trace_format_of(start);
  free(bytes);
  if (fd >= 0)
    close(fd);
  return format;
}
