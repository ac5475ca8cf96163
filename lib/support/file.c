#include "support/file.h"

#include "support/unpack.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { READ_BYTES = 1 << 16, LARGEST_HEAP_SCRATCH = 1 << 16 };

struct gir_file_origin {
  struct stat info;
  char path[];
};

static gir_status system_error(gir_diags *diags, const char *name, const char *action) {
  const char *cause = strerror(errno);
  return gir_error(diags, GIR_IN_FILE(name), "cannot %s: %s", action, cause);
}

static gir_status make_room(gir_buffer *buffer, const char *name, gir_diags *diags) {
  if (buffer->size > GIR_MAX_STREAM_BYTES)
    return gir_error(diags, GIR_IN_FILE(name),
                     "piped or compressed input is limited to %zu GiB; pass a plain file",
                     GIR_MAX_STREAM_BYTES >> 30);
  if (!gir_buffer_reserve(buffer, READ_BYTES))
    return gir_error(
        diags, GIR_IN_FILE(name),
        "out of memory after %zu MiB; piped or compressed input is held in memory, and "
        "limited to %zu GiB; pass a plain file",
        buffer->size >> 20, GIR_MAX_STREAM_BYTES >> 30);
  return GIR_OK;
}

static gir_status read_stream(gir_buffer *out, int fd, const char *name, gir_diags *diags) {
  for (;;) {
    GIR_TRY(make_room(out, name, diags));
    ssize_t size = read(fd, out->data + out->size, READ_BYTES);
    if (size == 0)
      return GIR_OK;
    if (size > 0)
      out->size += (size_t)size;
    else if (errno != EINTR)
      return system_error(diags, name, "read it");
  }
}

static gir_status unpack(gir_buffer *out, gir_unpacker *unpacker, gir_text packed, const char *name,
                         gir_diags *diags) {
  gir_unpack_state state = GIR_UNPACK_GOES_ON;
  while (state == GIR_UNPACK_GOES_ON) {
    GIR_TRY(make_room(out, name, diags));
    state = gir_unpack(out, unpacker, &packed, READ_BYTES);
  }
  const char *problem = gir_unpack_problem(unpacker, state);
  return problem ? gir_error(diags, GIR_IN_FILE(name), "%s", problem) : GIR_OK;
}

static gir_status adopt(gir_file *out, gir_buffer *buffer, gir_status status) {
  if (status == GIR_OK)
    *out = (gir_file){.contents = {buffer->data, buffer->size}};
  else
    gir_buffer_free(buffer);
  return status;
}

/* Closes the file if it fails. */
static gir_status unpack_if_packed(gir_file *file, const char *name, gir_diags *diags) {
  if (!gir_is_packed(file->contents))
    return GIR_OK;
  gir_buffer unpacked = {0};
  gir_unpacker *unpacker = gir_unpacker_new(file->contents);
  gir_status status = unpacker ? unpack(&unpacked, unpacker, file->contents, name, diags)
                               : gir_out_of_memory(diags);
  gir_unpacker_free(unpacker);
  gir_file_close(file);
  return adopt(file, &unpacked, status);
}

static gir_status map(gir_file *out, int fd, const struct stat *info, const char *path,
                      gir_diags *diags) {
  void *mapping = mmap(NULL, (size_t)info->st_size, PROT_READ, MAP_PRIVATE, fd, 0);
  if (mapping == MAP_FAILED)
    return system_error(diags, path, "map it");
  size_t path_size = strlen(path) + 1;
  *out =
      (gir_file){{mapping, (size_t)info->st_size}, true, malloc(sizeof *out->origin + path_size)};
  if (!out->origin) {
    gir_file_close(out);
    return gir_out_of_memory(diags);
  }
  out->origin->info = *info;
  memcpy(out->origin->path, path, path_size);
  return GIR_OK;
}

static gir_status load(gir_file *out, int fd, const char *name, bool allow_stream,
                       gir_diags *diags) {
  struct stat info;
  if (fstat(fd, &info) != 0)
    return system_error(diags, name, "read it");
  if (S_ISDIR(info.st_mode))
    return gir_error(diags, GIR_IN_FILE(name), "this is a folder, not a file");
  if (!S_ISREG(info.st_mode) && !allow_stream)
    return gir_error(diags, GIR_IN_FILE(name), "this is not a regular file");
  if (!S_ISREG(info.st_mode) || info.st_size == 0 || fd == STDIN_FILENO) {
    gir_buffer contents = {0};
    return adopt(out, &contents, read_stream(&contents, fd, name, diags));
  }
  return map(out, fd, &info, name, diags);
}

static gir_status load_path(gir_file *out, const char *path, bool allow_stream, gir_diags *diags) {
  /* Opening a named pipe would otherwise wait for a writer. */
  int fd = open(path, O_RDONLY | O_CLOEXEC | (allow_stream ? 0 : O_NONBLOCK));
  if (fd < 0)
    return system_error(diags, path, "open it");
  gir_status status = load(out, fd, path, allow_stream, diags);
  close(fd);
  return status;
}

gir_status gir_file_map(gir_file *out, const char *path, gir_diags *diags) {
  *out = (gir_file){0};
  return load_path(out, path, false, diags);
}

gir_status gir_file_open(gir_file *out, const char *path, gir_diags *diags) {
  *out = (gir_file){0};
  const char *name = gir_path_display_name(path);
  GIR_TRY(strcmp(path, "-") == 0 ? load(out, STDIN_FILENO, name, true, diags)
                                 : load_path(out, path, true, diags));
  return unpack_if_packed(out, name, diags);
}

gir_status gir_file_from_memory(gir_file *out, gir_text contents, const char *name,
                                gir_diags *diags) {
  *out = (gir_file){0};
  gir_buffer copy = {0};
  gir_buffer_append(&copy, contents.data, contents.size);
  GIR_TRY(adopt(out, &copy, copy.failed ? gir_out_of_memory(diags) : GIR_OK));
  return unpack_if_packed(out, name, diags);
}

static const char *temporary_folder(void) {
  const char *folder = getenv("TMPDIR");
  return folder && *folder ? folder : "/tmp";
}

gir_status gir_make_temporary_folder(gir_buffer *path, gir_diags *diags) {
  gir_buffer_format(path, "%s/gir-XXXXXX", temporary_folder());
  if (path->failed)
    return gir_out_of_memory(diags);
  return mkdtemp(path->data)
             ? GIR_OK
             : system_error(diags, temporary_folder(),
                            "make a temporary folder here (TMPDIR names the place)");
}

gir_status gir_file_scratch(gir_file *out, size_t size, gir_diags *diags) {
  if (size <= LARGEST_HEAP_SCRATCH) {
    *out = (gir_file){.contents = {calloc(size + 1, 1), size}};
    return out->contents.data ? GIR_OK : gir_out_of_memory(diags);
  }
  *out = (gir_file){0};
  const char *folder = temporary_folder();
  gir_buffer path = {0};
  gir_buffer_format(&path, "%s/gir-XXXXXX", folder);
  int fd = path.failed ? -1 : mkostemp(path.data, O_CLOEXEC);
  if (fd >= 0)
    unlink(path.data);
  gir_buffer_free(&path);

  void *mapping = MAP_FAILED;
  /* Reserving the blocks now turns a full disk into an error instead of a later SIGBUS. */
  if (fd >= 0 && (errno = posix_fallocate(fd, 0, (off_t)size)) == 0)
    mapping = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  gir_status status = GIR_OK;
  if (mapping == MAP_FAILED)
    status = system_error(diags, folder, "make a temporary file here (TMPDIR names the folder)");
  else
    *out = (gir_file){{mapping, size}, true};
  if (fd >= 0)
    close(fd);
  return status;
}

gir_status gir_file_check_unchanged(const gir_file *file, gir_diags *diags) {
  struct stat now;
  if (!file->origin || stat(file->origin->path, &now) != 0)
    return GIR_OK;
  const struct stat *then = &file->origin->info;
  bool is_replaced = now.st_dev != then->st_dev || now.st_ino != then->st_ino;
  if (is_replaced || (now.st_size == then->st_size && now.st_mtim.tv_sec == then->st_mtim.tv_sec &&
                      now.st_mtim.tv_nsec == then->st_mtim.tv_nsec))
    return GIR_OK;
  return gir_error(diags, GIR_IN_FILE(file->origin->path), "the file was %s while it was in use",
                   now.st_size < then->st_size ? "cut short" : "written to");
}

void gir_file_release_pages(const gir_file *file) {
  if (file->is_mapped)
    madvise((void *)file->contents.data, file->contents.size, MADV_DONTNEED);
}

void gir_file_close(gir_file *file) {
  if (file->is_mapped)
    munmap((void *)file->contents.data, file->contents.size);
  else
    free((void *)file->contents.data);
  free(file->origin);
  *file = (gir_file){0};
}
