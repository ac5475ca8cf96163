#include "support/cache_folder.h"

#include <stdlib.h>
#include <sys/stat.h>

bool gir_cache_folder(gir_buffer *path, const char *relative) {
  const char *cache_home = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
  if (cache_home && *cache_home)
    gir_buffer_string(path, cache_home);
  else if (home && *home)
    gir_buffer_format(path, "%s/.cache", home);
  else
    return false;
  /* If one of these fails, so does using the folder. */
  (void)mkdir(gir_buffer_c_string(path), 0700);
  while (*relative) {
    size_t length = strcspn(relative, "/");
    gir_buffer_format(path, "/%.*s", (int)length, relative);
    (void)mkdir(gir_buffer_c_string(path), 0700);
    relative += length + (relative[length] == '/');
  }
  return true;
}
