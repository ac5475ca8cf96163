/* Loading OpenBLAS on first use. Linking it would add its start-up time to every tool. */
#include "kernels/cpu/blas.h"

#include <dlfcn.h>

static const char library_name[] = "libopenblas.so.0";

/* OpenBLAS goes by the processor's model number, and on one newer than itself falls back to SSE3,
 * which is five times slower. This goes by the instructions. NULL leaves the choice to OpenBLAS. */
static const char *best_core(void) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq"))
    return "SkylakeX";
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return __builtin_cpu_is("amd") ? "Zen" : "Haswell";
#endif
  return NULL;
}

/* OpenBLAS takes these settings only from the environment, and only as it loads. The user's own
 * are left alone. */
static void *open_library(void) {
  const char *const names[] = {"OPENBLAS_CORETYPE", "OPENBLAS_NUM_THREADS"};
  const char *const values[] = {best_core(), "1"};
  bool is_ours[GIR_COUNT_OF(names)];
  for (size_t i = 0; i < GIR_COUNT_OF(names); i++)
    is_ours[i] = values[i] && !getenv(names[i]) && setenv(names[i], values[i], 0) == 0;
  void *library = dlopen(library_name, RTLD_LAZY | RTLD_LOCAL);
  for (size_t i = 0; i < GIR_COUNT_OF(names); i++)
    if (is_ours[i])
      unsetenv(names[i]);
  return library;
}

/* ISO C has no conversion from void * to a pointer to a function. */
static bool find(void *function, void *library, const char *name) {
  void *symbol = dlsym(library, name);
  memcpy(function, &symbol, sizeof symbol);
  return symbol != NULL;
}

const char *gir_blas_load(gir_blas *blas) {
  if (blas->is_loaded)
    return NULL;
  void *library = dlopen(library_name, RTLD_LAZY | RTLD_LOCAL | RTLD_NOLOAD);
  if (!library)
    library = open_library();
  void (*set_threads)(int);
  if (!library || !find(&blas->sgemm, library, "cblas_sgemm") ||
      !find(&blas->dgemm, library, "cblas_dgemm") || !find(&blas->sgemv, library, "cblas_sgemv") ||
      !find(&blas->dgemv, library, "cblas_dgemv") ||
      !find(&blas->config, library, "openblas_get_config") ||
      !find(&blas->core, library, "openblas_get_corename") ||
      !find(&set_threads, library, "openblas_set_num_threads")) {
    const char *problem = dlerror();
    return problem ? problem : "it did not load";
  }
  /* The pool's threads each call it for a part; a second pool would only compete with them. */
  set_threads(1);
  blas->has_small_kernels = strstr("SkylakeX Cooperlake SapphireRapids", blas->core()) != NULL;
  blas->is_loaded = true;
  return NULL;
}
