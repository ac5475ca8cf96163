/* The linker sends calls of dlsym here, so that gir finds the stand-ins among the libraries' own
 * functions. */
#include "emulator.h"

#include <dlfcn.h>

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): names that tools look for.
void *__real_dlsym(void *library, const char *name);
void *__wrap_dlsym(void *library, const char *name);

/* NVRTC itself reads past the end of a string now and then. */
const char *__asan_default_suppressions(void);
const char *__asan_default_suppressions(void) { return "interceptor_via_lib:libnvrtc.so"; }
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static struct {
  const char *prefix;
  const emulator_stand_in *stand_ins;
  void *library;
} libraries[] = {
    {"nvrtc", emulator_nvrtc},
    {"cublasLt", emulator_cublas},
#ifdef EMULATOR_HAS_CUDNN
    {"cudnn", emulator_cudnn},
#endif
};

void *__wrap_dlsym(void *library, const char *name) {
  void *found = __real_dlsym(library, name);
  for (size_t i = 0; found && i < GIR_COUNT_OF(libraries); i++) {
    if (!gir_text_starts_with(gir_text_of(name), libraries[i].prefix))
      continue;
    libraries[i].library = library;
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
