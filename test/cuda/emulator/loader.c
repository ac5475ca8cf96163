/* The linker sends calls of dlsym here, so that gir finds the stand-ins among the libraries' own
 * functions. */
#include "emulator.h"

#include <dlfcn.h>
#include <link.h>

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): names that tools look for.
void *__real_dlsym(void *library, const char *name);
void *__wrap_dlsym(void *library, const char *name);
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static struct {
  const char *prefix;
  const emulator_stand_in *stand_ins;
  bool is_kept_apart;
  void *library;
} libraries[] = {
    /* On the sanitizer's malloc and string functions, NVRTC takes twice as long. */
    {"nvrtc", emulator_nvrtc, .is_kept_apart = true},
    {"cublasLt", emulator_cublas},
#ifdef EMULATOR_HAS_CUDNN
    {"cudnn", emulator_cudnn},
#endif
};

/* A second copy of a library, with a C library of its own. */
static void *open_apart(void *library) {
  struct link_map *map;
  REQUIRE(dlinfo(library, RTLD_DI_LINKMAP, (void *)&map) == 0);
  void *copy = dlmopen(LM_ID_NEWLM, map->l_name, RTLD_NOW);
  REQUIRE(copy);
  return copy;
}

void *__wrap_dlsym(void *library, const char *name) {
  void *found = __real_dlsym(library, name);
  for (size_t i = 0; found && i < GIR_COUNT_OF(libraries); i++) {
    if (!gir_text_starts_with(gir_text_of(name), libraries[i].prefix))
      continue;
    if (!libraries[i].library)
      libraries[i].library = libraries[i].is_kept_apart ? open_apart(library) : library;
    found = __real_dlsym(libraries[i].library, name);
    for (const emulator_stand_in *s = libraries[i].stand_ins; s->name; s++)
      if (strcmp(s->name, name) == 0)
        memcpy(&found, &s->function, sizeof found);
  }
  return found;
}

emulator_function emulator_find_real(const char *name) {
  void *found = NULL;
  for (size_t i = 0; i < GIR_COUNT_OF(libraries); i++)
    if (gir_text_starts_with(gir_text_of(name), libraries[i].prefix))
      found = __real_dlsym(libraries[i].library, name);
  REQUIRE(found);
  emulator_function function;
  memcpy(&function, &found, sizeof function);
  return function;
}
