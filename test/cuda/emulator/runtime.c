/* The CUDA runtime. Work is done as it is queued, in the host's memory. */
#include "emulator.h"
#include "grid.h"
#include "kernels/cuda/device/params.h"
#include "support/number.h"
#include "support/vec.h"

#include <dlfcn.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>

enum { GPU_COUNT = 3, ALIGNMENT = 256, MAX_PARAM_BYTES = 32764 };
/* From this size on, memory is only reserved. */
#define SPARSE_BYTES ((size_t)1 << 30)
#define MOST_BYTES ((size_t)1 << 40)
/* What the GPU claims to have is small, so that small tests need several parts and bands. */
enum { PROCESSORS = 4, MEMORY_BYTES = 2 << 20, CACHE_BYTES = 64 << 10 };

emulator_state emulator;

typedef struct allocation {
  char *start;
  size_t size;
} allocation;

static GIR_VEC(allocation) allocations;

struct CUstream_st {
  int ordinal;
};
struct CUevent_st {
  struct timespec time;
};

float (*const widen_f16)(unsigned short) = gir_f16_to_float;
unsigned short (*const narrow_f16)(double) = gir_f16_from_double;
unsigned short (*const narrow_bf16)(double) = gir_bf16_from_double;

static __attribute__((constructor)) void read_environment(void) {
  emulator.is_dry = getenv("GIR_EMULATOR_DRY") != NULL;
}

void emulator_fail(const char *rule, const char *file, int line) {
  fprintf(stderr, "%s:%d: a call breaks the rule: %s\n", file, line, rule);
  abort();
}

bool emulator_holds(const void *address, size_t size) {
  for (size_t i = 0; i < allocations.count; i++) {
    size_t offset = (uintptr_t)address - (uintptr_t)allocations.items[i].start;
    if (offset < allocations.items[i].size && size <= allocations.items[i].size - offset)
      return true;
  }
  return false;
}

bool emulator_is_stream(cudaStream_t stream) {
  return stream && stream->ordinal == emulator.ordinal;
}

/* The parameters have the names that NVIDIA's header gives them. */

const char *cudaGetErrorString(cudaError_t error) {
  return error ? "emulated failure" : "no error";
}
cudaError_t cudaGetLastError(void) { return cudaSuccess; }

cudaError_t cudaDriverGetVersion(int *driverVersion) {
  *driverVersion = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
  *count = GPU_COUNT;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  REQUIRE(device >= 0 && device < GPU_COUNT);
  emulator.ordinal = device;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device) {
  *prop = (struct cudaDeviceProp){.name = "Emulated GPU",
                                  .major = 9 - device,
                                  .multiProcessorCount = PROCESSORS,
                                  .maxThreadsPerMultiProcessor = 2048,
                                  .sharedMemPerBlockOptin = (device ? 163U : 227U) << 10,
                                  .totalGlobalMem = MEMORY_BYTES,
                                  .l2CacheSize = emulator.is_dry ? 1 : CACHE_BYTES};
  if (getenv("GIR_EMULATOR_NAME"))
    snprintf(prop->name, sizeof prop->name, "%s", getenv("GIR_EMULATOR_NAME"));
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
  *free = *total = MEMORY_BYTES;
  return cudaSuccess;
}

/* Fresh memory reads as NaN. */
cudaError_t cudaMalloc(void **devPtr, size_t size) {
  if (size > MOST_BYTES)
    return cudaErrorMemoryAllocation;
  if (size >= SPARSE_BYTES) {
    *devPtr = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                   -1, 0);
    REQUIRE(*devPtr != MAP_FAILED);
  } else {
    REQUIRE(size > 0 && posix_memalign(devPtr, ALIGNMENT, size) == 0);
    memset(*devPtr, 0xff, size);
  }
  REQUIRE(GIR_VEC_PUSH(&allocations, (allocation){*devPtr, size}));
  return cudaSuccess;
}

cudaError_t cudaFree(void *devPtr) {
  size_t i = 0;
  while (i < allocations.count && allocations.items[i].start != devPtr)
    i++;
  REQUIRE(i < allocations.count);
  if (allocations.items[i].size >= SPARSE_BYTES)
    munmap(devPtr, allocations.items[i].size);
  else
    free(devPtr);
  /* Leaves no pointer behind that would hide a leak. */
  allocations.items[i] = allocations.items[--allocations.count];
  return cudaSuccess;
}

static __attribute__((destructor)) void check_for_leaks(void) {
  REQUIRE(allocations.count == 0);
  GIR_VEC_FREE(&allocations);
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
  REQUIRE(emulator_is_stream(stream));
  REQUIRE(emulator_holds(dst, count) == (kind == cudaMemcpyHostToDevice));
  REQUIRE(emulator_holds(src, count) == (kind == cudaMemcpyDeviceToHost));
  memcpy(dst, src, count);
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags) {
  *pStream = malloc(sizeof **pStream);
  REQUIRE(*pStream && flags == cudaStreamNonBlocking);
  (*pStream)->ordinal = emulator.ordinal;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  REQUIRE(emulator_is_stream(stream));
  return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t fn, void *userData) {
  REQUIRE(emulator_is_stream(stream));
  fn(userData);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  free(stream);
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t *event) {
  *event = calloc(1, sizeof **event);
  return *event ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  REQUIRE(emulator_is_stream(stream));
  clock_gettime(CLOCK_REALTIME, &event->time);
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  REQUIRE(event->time.tv_sec > 0);
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
  REQUIRE(start->time.tv_sec > 0 && end->time.tv_sec > 0);
  *ms = 1e3F * (float)(end->time.tv_sec - start->time.tv_sec) +
        1e-6F * (float)(end->time.tv_nsec - start->time.tv_nsec);
  *ms = emulator.is_dry ? 1e3F : *ms;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  free(event);
  return cudaSuccess;
}

/* The code is the built-in fatbin, or what the stand-in for NVRTC gave: a kernel's source. */
cudaError_t cudaLibraryLoadData(cudaLibrary_t *library, const void *code,
                                enum cudaJitOption *jitOptions, void **jitOptionsValues,
                                unsigned numJitOptions, enum cudaLibraryOption *libraryOptions,
                                void **libraryOptionValues, unsigned numLibraryOptions) {
  static const uint32_t fatbin_magic = 0xba55ed50;
  REQUIRE(!jitOptions && !jitOptionsValues && !numJitOptions);
  REQUIRE(!libraryOptions && !libraryOptionValues && !numLibraryOptions);
  REQUIRE((uintptr_t)code % sizeof(uint64_t) == 0);
  *library =
      emulator.inspect || emulator.is_dry || memcmp(code, &fatbin_magic, sizeof fatbin_magic) == 0
          ? dlopen(EMULATOR_KERNELS, RTLD_NOW)
          : emulator_open_source(code);
  REQUIRE(*library);
  return cudaSuccess;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t *pKernel, cudaLibrary_t library, const char *name) {
  *pKernel = emulator.inspect || emulator.is_dry ? (void *)library : dlsym(library, name);
  return *pKernel ? cudaSuccess : cudaErrorSymbolNotFound;
}

/* It stays loaded, so that a sanitizer's report can still name its functions. */
cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
  REQUIRE(library);
  return cudaSuccess;
}

cudaError_t cudaKernelSetAttributeForDevice(cudaKernel_t kernel, enum cudaFuncAttribute attr,
                                            int value, int device) {
  struct cudaDeviceProp properties;
  cudaGetDeviceProperties(&properties, device);
  REQUIRE(kernel && attr == cudaFuncAttributeMaxDynamicSharedMemorySize);
  REQUIRE(device == emulator.ordinal && (size_t)value <= properties.sharedMemPerBlockOptin);
  return cudaSuccess;
}

/* Launches take turns at the two orders of threads. */
cudaError_t cudaLaunchKernel(const void *func, dim3 gridDim, dim3 blockDim, void **args,
                             size_t sharedMem, cudaStream_t stream) {
  const grid_kernel *kernel = func;
  REQUIRE(!emulator.inspect);
  REQUIRE(gridDim.x >= 1 && gridDim.x <= INT32_MAX && gridDim.y == 1 && gridDim.z == 1);
  REQUIRE(blockDim.x == GIR_CUDA_THREADS && blockDim.y == 1 && blockDim.z == 1);
  if (emulator.is_dry)
    return cudaSuccess;
  REQUIRE(kernel->param_bytes <= MAX_PARAM_BYTES && emulator_is_stream(stream));
  void *params = malloc(kernel->param_bytes);
  REQUIRE(params);
  memcpy(params, args[0], kernel->param_bytes);
  REQUIRE(posix_memalign(&grid_shared, ALIGNMENT, sharedMem) == 0);
  memset(grid_shared, 0xff, sharedMem);
  bool skips = emulator.last_blocks && gridDim.x > emulator.last_blocks;
  grid_run(kernel, params, skips ? gridDim.x - emulator.last_blocks : 0, gridDim.x,
           (int)(emulator.launches++ % 2));
  free(grid_shared);
  free(params);
  return cudaSuccess;
}
