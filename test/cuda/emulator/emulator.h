/* A GPU on the host. A program that links this gets it in place of the CUDA runtime, and in place
 * of those functions of NVRTC, cuBLASLt and cuDNN that need a GPU; the others are NVIDIA's own. So
 * all of gir's CUDA code runs unchanged. A call that breaks a documented rule ends the program.
 *
 * cuda:0 is sm_90, cuda:1 is sm_80 and has no cuDNN engines, and cuda:2 is too old for gir.
 * $GIR_EMULATOR_NAME renames them. */
#ifndef GIR_TEST_CUDA_EMULATOR_H
#define GIR_TEST_CUDA_EMULATOR_H

#include "ir/dtype.h"

#include <cuda_runtime_api.h>

typedef struct emulator_state {
  unsigned last_blocks; /* If not 0, a launch runs only this many, from the end of its grid. */
  /* $GIR_EMULATOR_DRY is set. Ops are then prepared and their launches checked, but nothing is
   * compiled or computed, and all that is timed takes a second. */
  bool is_dry;
  int ordinal;
  size_t launches, compilations, cublas_calls, cudnn_calls;
  size_t tf32_calls; /* Of either library. */
  char *ptx;         /* Of the last compilation. */
  /* If set, it is shown each generated kernel, which then cannot be launched. */
  void (*inspect)(const char *source, const char *ptx, int registers);
} emulator_state;

extern emulator_state emulator;

_Noreturn void emulator_fail(const char *rule, const char *file, int line);
#define REQUIRE(rule) ((rule) ? (void)0 : emulator_fail(#rule, __FILE__, __LINE__))

/* Whether the bytes lie within one allocation on the GPU. */
bool emulator_holds(const void *address, size_t size);
bool emulator_is_stream(cudaStream_t stream);

typedef void (*emulator_function)(void);
typedef struct emulator_stand_in {
  const char *name;
  emulator_function function;
} emulator_stand_in;

/* Each list ends with a zeroed entry. The comparison makes the compiler check the signature. */
#define STAND_IN(name, function)                                                                   \
  { #name, (emulator_function)(sizeof(&name == &function) ? function : NULL) }
extern const emulator_stand_in emulator_nvrtc[], emulator_cublas[], emulator_cudnn[];

/* NVIDIA's own function, from a library that gir has loaded. */
emulator_function emulator_find_real(const char *name);
#define REAL(name) ((__typeof__(&name))emulator_find_real(#name))

/* Compiles a kernel's source for the host, and opens the result. */
void *emulator_open_source(const char *source);

#endif
