#include "support/path.h"

#include <dirent.h>
#include <errno.h>
#include <sys/stat.h>

const char *gir_path_display_name(const char *path) {
  return strcmp(path, "-") == 0 ? "<stdin>" : path;
}

const char *gir_path_file_name(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? slash + 1 : path;
}

gir_text gir_path_folder(const char *path) {
  const char *slash = strrchr(path, '/');
  if (!slash)
    return gir_text_of(".");
  return (gir_text){path, slash == path ? 1 : (size_t)(slash - path)};
}

bool gir_path_is_confined(const char *relative) {
  if (*relative == '\0' || *relative == '/')
    return false;
  int depth = 0;
  while (*relative && depth >= 0) {
    gir_text part = {relative, strcspn(relative, "/")};
    if (gir_text_is(part, ".."))
      depth--;
    else if (part.size > 0 && !gir_text_is(part, "."))
      depth++;
    relative += part.size + (relative[part.size] == '/');
  }
  return depth > 0;
}

bool gir_path_is_folder(const char *path) {
  struct stat info;
  return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

gir_status gir_make_folder(const char *folder, gir_diags *diags) {
  char *path = strdup(folder);
  if (!path)
    return gir_out_of_memory(diags);
  for (char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
    *slash = '\0';
    (void)mkdir(path, 0777); /* If this matters, the last one fails too. */
    *slash = '/';
  }
  free(path);
  if (mkdir(folder, 0777) == 0)
    return GIR_OK;
  int error = errno;
  if (gir_path_is_folder(folder))
    return GIR_OK;
  return gir_error(diags, GIR_IN_FILE(folder), "cannot make the folder: %s", strerror(error));
}

static int is_visible(const struct dirent *entry) { return entry->d_name[0] != '.'; }

gir_status gir_list_files(const char ***out, gir_arena *arena, const char *folder,
                          gir_diags *diags) {
  struct dirent **entries;
  int count = scandir(folder, &entries, is_visible, versionsort);
  if (count < 0) {
    const char *cause = strerror(errno);
    return gir_error(diags, GIR_IN_FILE(folder), "cannot list it: %s", cause);
  }
  const char *slash = *gir_path_file_name(folder) ? "/" : "";
  const char **next = *out = GIR_ARENA_NEW(arena, const char *, (size_t)count + 1);
  for (int i = 0; i < count; i++) {
    const char *path = gir_arena_format(arena, "%s%s%s", folder, slash, entries[i]->d_name);
    struct stat info;
    if (!path)
      next = NULL;
    else if (next && (stat(path, &info) != 0 || S_ISREG(info.st_mode)))
      *next++ = path;
    free(entries[i]);
  }
  free((void *)entries);
  return next ? GIR_OK : gir_out_of_memory(diags);
}
