/* NVRTC really compiles each kernel, and must neither warn nor spill. But the code handed back is
 * the source itself, which the runtime then compiles for the host. */
#include "emulator.h"
#include "support/file.h"
#include "support/hash.h"

#include <dlfcn.h>
#include <limits.h>
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char *last_source;

/* The version is part of the cache's key, so no real GPU will be given this code. */
static nvrtcResult version(int *major, int *minor) {
  *major = 0;
  *minor = 1 + emulator.is_dry;
  return NVRTC_SUCCESS;
}

static nvrtcResult create(nvrtcProgram *program, const char *source, const char *name, int count,
                          const char *const *headers, const char *const *header_names) {
  REQUIRE(count == 0 && !strstr(source, "#include"));
  free(last_source);
  last_source = strdup(source);
  REQUIRE(last_source);
  return REAL(nvrtcCreateProgram)(program, source, name, count, headers, header_names);
}

/* Gives 0 after any warning. That wgmma has to wait for itself is only a remark to ptxas. */
static int registers_in_log(nvrtcProgram program) {
  static const char marker[] = ": Used ";
  size_t size;
  REQUIRE(REAL(nvrtcGetProgramLogSize)(program, &size) == NVRTC_SUCCESS);
  char *log = malloc(size);
  REQUIRE(log && REAL(nvrtcGetProgramLog)(program, log) == NVRTC_SUCCESS);
  bool complains = strstr(log, "warning") || strstr(log, "Performance Loss");
  const char *used = complains ? NULL : strstr(log, marker);
  int registers = used ? (int)strtol(used + strlen(marker), NULL, 10) : 0;
  free(log);
  return registers;
}

static nvrtcResult compile(nvrtcProgram program, int count, const char *const *options) {
  enum { OWN = 3 };
  if (emulator.is_dry)
    return NVRTC_SUCCESS;
  /* 177 is for the parts of the pasted files that a kernel does not use. */
  const char *stricter[8] = {"--ptxas-options=--warn-on-spills", "--ptxas-options=--verbose",
                             "--diag-suppress=177"};
  REQUIRE((size_t)count + OWN <= GIR_COUNT_OF(stricter));
  memcpy(stricter + OWN, options, (size_t)count * sizeof *options);
  nvrtcResult result = REAL(nvrtcCompileProgram)(program, count + OWN, stricter);
  int registers = registers_in_log(program);
  if (result != NVRTC_SUCCESS || registers == 0)
    return result != NVRTC_SUCCESS ? result : NVRTC_ERROR_COMPILATION;
  size_t size;
  REQUIRE(REAL(nvrtcGetCUBINSize)(program, &size) == NVRTC_SUCCESS && size > 0);
  REQUIRE(REAL(nvrtcGetPTXSize)(program, &size) == NVRTC_SUCCESS);
  free(emulator.ptx);
  emulator.ptx = malloc(size);
  REQUIRE(emulator.ptx && REAL(nvrtcGetPTX)(program, emulator.ptx) == NVRTC_SUCCESS);
  emulator.compilations++;
  if (emulator.inspect)
    emulator.inspect(last_source, emulator.ptx, registers);
  return NVRTC_SUCCESS;
}

static nvrtcResult code_size(nvrtcProgram program, size_t *size) {
  REQUIRE(program);
  *size = strlen(last_source) + 1;
  return NVRTC_SUCCESS;
}

static nvrtcResult code(nvrtcProgram program, char *out) {
  REQUIRE(program);
  memcpy(out, last_source, strlen(last_source) + 1);
  return NVRTC_SUCCESS;
}

const emulator_stand_in emulator_nvrtc[] = {
    STAND_IN(nvrtcVersion, version),        STAND_IN(nvrtcCreateProgram, create),
    STAND_IN(nvrtcCompileProgram, compile), STAND_IN(nvrtcGetCUBINSize, code_size),
    STAND_IN(nvrtcGetCUBIN, code),          {0}};

/* Results are kept beside the built-in kernels. Those are rebuilt whenever anything else that
 * matters changes, so their hash is part of the name. The source's first line is left out: it only
 * names the GPU. */
void *emulator_open_source(const char *source) {
  static uint64_t built_in;
  if (!built_in) {
    gir_file file;
    REQUIRE(gir_file_map(&file, EMULATOR_KERNELS, NULL) == GIR_OK);
    built_in = gir_hash_bytes(file.contents.data, file.contents.size);
    gir_file_close(&file);
  }
  source += strcspn(source, "\n");
  char path[PATH_MAX], command[4 * PATH_MAX];
  snprintf(path, sizeof path, "%s.%016" PRIx64, EMULATOR_KERNELS,
           gir_hash_mix(built_in, gir_hash_bytes(source, strlen(source))));
  if (access(path, R_OK) != 0) {
    snprintf(command, sizeof command, "%s - -o '%s'.$$ && mv '%s'.$$ '%s'", EMULATOR_COMPILER, path,
             path, path);
    FILE *compiler = popen(command, "w"); // NOLINT(cert-env33-c): the build wrote the command.
    REQUIRE(compiler && fputs(source, compiler) >= 0 && pclose(compiler) == 0);
  }
  return dlopen(path, RTLD_NOW);
}
