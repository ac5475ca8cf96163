/* NVIDIA's libraries take long to load and most runs need none, so they are not linked. */
#include "kernels/cuda/gpu.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>

/* The loader's own search comes first, and then the toolkit that gir was built with. A library is
 * never unloaded, since NVIDIA's leave threads and exit handlers behind. */
void *gir_cuda_open_library(const char *file) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", GIR_CUDA_LIBRARY_DIR, file);
  void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  return library ? library : dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

const char *gir_cuda_load_library(void *pointers, const char *stem, int major,
                                  const char *const *names) {
  char file[NAME_MAX];
  snprintf(file, sizeof file, "lib%s.so.%d", stem, major);
  void *library = gir_cuda_open_library(file), *function = library;
  for (size_t i = 0; function && names[i]; i++) {
    function = dlsym(library, names[i]);
    memcpy((char *)pointers + i * sizeof function, &function, sizeof function);
  }
  if (function)
    return NULL;
  const char *problem = dlerror();
  return problem ? problem : "it cannot be loaded";
}
