/* The state of one GPU, and the code and libraries that it loads. */
#ifndef GIR_KERNELS_CUDA_GPU_H
#define GIR_KERNELS_CUDA_GPU_H

#include "exec/device.h"
#include "kernels/cuda/device/params.h"

#include <cuda_runtime_api.h>

typedef struct gir_cuda_code {
  cudaLibrary_t library; /* NULL for a kernel that was built in. */
  cudaKernel_t kernel;   /* NULL until it has loaded. */
} gir_cuda_code;

enum { GIR_CUDA_HOPPER = 90 };

typedef struct gir_cuda_plan gir_cuda_plan;

typedef struct gir_cuda {
  gir_device device;
  int ordinal;
  int architecture; /* 90 for sm_90. */
  int64_t processors, resident_threads, memory_bytes;
  int64_t shared_bytes; /* The most that one block can have. */
  cudaStream_t stream;
  cudaEvent_t start, end;

  /* The temporaries of every op, for as long as any is prepared. */
  char *workspace;
  size_t workspace_bytes, plan_count;

  gir_cuda_fault *fault;
  /* The launches since the last wait that could have faulted; NULL once discarded. */
  GIR_VEC(const gir_cuda_plan *) suspects;

  cudaLibrary_t built_in;
  gir_interner code_names;     /* A built-in kernel's name, or a generated one's source. */
  GIR_VEC(gir_cuda_code) code; /* By name id. */

  /* Each is NULL until first needed. */
  struct gir_nvrtc *nvrtc;
  struct gir_cublas *cublas;
  struct gir_dnn *dnn;
  bool has_missed_dnn;
} gir_cuda;

/* Reports a runtime call that failed, by the text of the call. */
gir_status gir_cuda_check(cudaError_t error, const char *call, gir_diags *diags);
#define GIR_CUDA(call, diags) gir_cuda_check(call, #call, diags)

/* Both keep the kernel until the device closes. The source defines gir_generated, and may use the
 * files that are pasted before it. */
gir_status gir_cuda_find_kernel(cudaKernel_t *out, gir_cuda *gpu, const char *name,
                                gir_diags *diags);
gir_status gir_cuda_compile(cudaKernel_t *out, gir_cuda *gpu, const char *source, gir_diags *diags);
void gir_cuda_unload_code(gir_cuda *gpu);
/* Changes with the kernels' code, so that times stored for other kernels are not taken for theirs.
 */
uint32_t gir_cuda_code_hash(void);

/* As the libraries number them, or 0 for one that cannot be loaded. */
int gir_nvrtc_version(gir_cuda *gpu);
size_t gir_cublas_version(gir_cuda *gpu);
void gir_cublas_close(gir_cuda *gpu);

/* NULL if there is no such file, as "libnvrtc.so.13". */
void *gir_cuda_open_library(const char *file);
/* A library's functions are a struct of pointers, which one list of names declares and fills. */
#define GIR_CUDA_POINTER(name) __typeof__(&name) name;
#define GIR_CUDA_NAME(name) #name,
/* `names` ends with NULL. Gives NULL, or else what went wrong. */
const char *gir_cuda_load_library(void *pointers, const char *stem, int major,
                                  const char *const *names);

#endif
