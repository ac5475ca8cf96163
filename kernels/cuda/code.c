/* The kernels' code: those built in, and those that NVRTC compiles, which are kept on disk. */
#include "kernels/cuda/code_cache.h"
#include "kernels/cuda/gpu.h"

#include <nvrtc.h>
#include <stdio.h>

#define FILE_BYTES(path) ".incbin \"" path "\"\n"
#define DEVICE_TEXT(name) FILE_BYTES(GIR_CUDA_DEVICE_DIR "/" name)
// clang-format off
__asm__(".pushsection .rodata\n"
        ".balign 16\n"
        "gir_cuda_fatbin:\n"
        FILE_BYTES(GIR_CUDA_FATBIN)
        "gir_cuda_prelude:\n"
        DEVICE_TEXT("params.h")
        DEVICE_TEXT("elements.cuh")
        DEVICE_TEXT("functions.cuh")
        DEVICE_TEXT("map.cuh")
        DEVICE_TEXT("scatter.cuh")
        DEVICE_TEXT("packed.cuh")
        DEVICE_TEXT("tile.cuh")
        DEVICE_TEXT("tiled_norm.cuh")
        DEVICE_TEXT("tiled_reduce.cuh")
        DEVICE_TEXT("tiled_columns.cuh")
        DEVICE_TEXT("tiled_planes.cuh")
        DEVICE_TEXT("tiled_picks.cuh")
        DEVICE_TEXT("tiled_conv.cuh")
        DEVICE_TEXT("tensor_cores.cuh")
        DEVICE_TEXT("grouped.cuh")
        DEVICE_TEXT("fp8.cuh")
        ".byte 0\n"
        ".popsection");
// clang-format on
extern const char gir_cuda_fatbin[] __attribute__((visibility("hidden")));
extern const char gir_cuda_prelude[] __attribute__((visibility("hidden")));

#define FUNCTIONS(X)                                                                               \
  X(nvrtcVersion)                                                                                  \
  X(nvrtcGetErrorString)                                                                           \
  X(nvrtcCreateProgram)                                                                            \
  X(nvrtcDestroyProgram)                                                                           \
  X(nvrtcCompileProgram)                                                                           \
  X(nvrtcGetProgramLogSize)                                                                        \
  X(nvrtcGetProgramLog)                                                                            \
  X(nvrtcGetCUBINSize)                                                                             \
  X(nvrtcGetCUBIN)

typedef struct gir_nvrtc {
  FUNCTIONS(GIR_CUDA_POINTER)
} gir_nvrtc;

/* NVRTC looks for this part of itself only on the loader's path, unless it is loaded already. */
static void load_builtins(const gir_nvrtc *nvrtc) {
  int major, minor;
  char file[64];
  if (nvrtc->nvrtcVersion(&major, &minor) != NVRTC_SUCCESS)
    return;
  snprintf(file, sizeof file, "libnvrtc-builtins.so.%d.%d", major, minor);
  gir_cuda_open_library(file);
}

static gir_status load_nvrtc(gir_cuda *gpu, gir_diags *diags) {
  static const char *const names[] = {FUNCTIONS(GIR_CUDA_NAME) NULL};
  if (gpu->nvrtc)
    return GIR_OK;
  gir_nvrtc loaded;
  const char *problem = gir_cuda_load_library(&loaded, "nvrtc", CUDART_VERSION / 1000, names);
  if (problem)
    return gir_error(diags, GIR_NOWHERE, "the GPU's kernels need NVRTC: %s", problem);
  gpu->nvrtc = malloc(sizeof loaded);
  if (!gpu->nvrtc)
    return gir_out_of_memory(diags);
  *gpu->nvrtc = loaded;
  load_builtins(&loaded);
  return GIR_OK;
}

int gir_nvrtc_version(gir_cuda *gpu) {
  int major, minor;
  if (load_nvrtc(gpu, NULL) != GIR_OK || gpu->nvrtc->nvrtcVersion(&major, &minor) != NVRTC_SUCCESS)
    return 0;
  return 1000 * major + 10 * minor;
}

uint32_t gir_cuda_code_hash(void) {
  uintptr_t end = (uintptr_t)gir_cuda_prelude + strlen(gir_cuda_prelude);
  return (uint32_t)gir_hash_bytes(gir_cuda_fatbin, end - (uintptr_t)gir_cuda_fatbin);
}

static gir_status report_failure(const gir_nvrtc *nvrtc, nvrtcProgram program, nvrtcResult result,
                                 gir_diags *diags) {
  size_t size = 0;
  bool has_log = program && nvrtc->nvrtcGetProgramLogSize(program, &size) == NVRTC_SUCCESS;
  char *log = has_log ? calloc(size + 1, 1) : NULL;
  has_log = log && nvrtc->nvrtcGetProgramLog(program, log) == NVRTC_SUCCESS;
  gir_report(diags, GIR_SEVERITY_ERROR, GIR_NOWHERE, "NVRTC cannot compile a kernel: %s: %s",
             nvrtc->nvrtcGetErrorString(result), has_log ? log : "");
  free(log);
  return GIR_ERROR;
}

/* Without --fmad=false, fusing two ops could change how they round. */
static gir_status run_nvrtc(gir_buffer *cubin, const gir_cuda *gpu, const char *text,
                            gir_diags *diags) {
  const gir_nvrtc *nvrtc = gpu->nvrtc;
  char target[32];
  /* The suffix allows the instructions that only Hopper has. */
  snprintf(target, sizeof target, "--gpu-architecture=sm_%d%s", gpu->architecture,
           gpu->architecture == GIR_CUDA_HOPPER ? "a" : "");
  const char *options[] = {target, "--std=c++17", "--fmad=false"};
  nvrtcProgram program = NULL;
  size_t size = 0;
  nvrtcResult result = nvrtc->nvrtcCreateProgram(&program, text, "generated.cu", 0, NULL, NULL);
  if (result == NVRTC_SUCCESS)
    result = nvrtc->nvrtcCompileProgram(program, GIR_COUNT_OF(options), options);
  if (result == NVRTC_SUCCESS)
    result = nvrtc->nvrtcGetCUBINSize(program, &size);
  if (result == NVRTC_SUCCESS)
    result = gir_buffer_reserve(cubin, size) ? nvrtc->nvrtcGetCUBIN(program, cubin->data)
                                             : NVRTC_ERROR_OUT_OF_MEMORY;
  cubin->size = result == NVRTC_SUCCESS ? size : 0;
  gir_status status =
      result == NVRTC_SUCCESS ? GIR_OK : report_failure(nvrtc, program, result, diags);
  if (program && (result = nvrtc->nvrtcDestroyProgram(&program)) != NVRTC_SUCCESS)
    status = report_failure(nvrtc, NULL, result, diags);
  return status;
}

/* The text names all that decides the code, so it is also the key on disk. */
static gir_status make_cubin(gir_buffer *cubin, gir_cuda *gpu, const char *source,
                             gir_diags *diags) {
  GIR_TRY(load_nvrtc(gpu, diags));
  gir_buffer text = {0};
  gir_buffer_format(&text, "/* gir %s, NVRTC %d, sm_%d */\n", gir_version(), gir_nvrtc_version(gpu),
                    gpu->architecture);
  gir_buffer_string(&text, gir_cuda_prelude);
  gir_buffer_char(&text, '\n');
  gir_buffer_string(&text, source);
  gir_status status = text.failed ? gir_out_of_memory(diags) : GIR_OK;
  const char *key = gir_buffer_c_string(&text);
  if (status == GIR_OK && !gir_code_cache_read(cubin, key)) {
    status = run_nvrtc(cubin, gpu, key, diags);
    if (status == GIR_OK)
      gir_code_cache_write(key, (gir_text){cubin->data, cubin->size});
  }
  gir_buffer_free(&text);
  return status;
}

/* Valid until the next is asked for. */
static gir_status find_slot(gir_cuda_code **out, gir_cuda *gpu, const char *name,
                            gir_diags *diags) {
  const void *interned = gir_intern(&gpu->code_names, name, strlen(name));
  if (!interned || !GIR_VEC_EXTEND(&gpu->code, (size_t)gir_intern_id(interned) + 1))
    return gir_out_of_memory(diags);
  *out = &gpu->code.items[gir_intern_id(interned)];
  return GIR_OK;
}

/* The driver copies the image. */
static gir_status load_image(cudaLibrary_t *out, const void *image, gir_diags *diags) {
  return GIR_CUDA(cudaLibraryLoadData(out, image, NULL, NULL, 0, NULL, NULL, 0), diags);
}

gir_status gir_cuda_find_kernel(cudaKernel_t *out, gir_cuda *gpu, const char *name,
                                gir_diags *diags) {
  gir_cuda_code *code;
  GIR_TRY(find_slot(&code, gpu, name, diags));
  if (!gpu->built_in)
    GIR_TRY(load_image(&gpu->built_in, gir_cuda_fatbin, diags));
  if (!code->kernel)
    GIR_TRY(GIR_CUDA(cudaLibraryGetKernel(&code->kernel, gpu->built_in, name), diags));
  *out = code->kernel;
  return GIR_OK;
}

gir_status gir_cuda_compile(cudaKernel_t *out, gir_cuda *gpu, const char *source,
                            gir_diags *diags) {
  gir_cuda_code *code;
  GIR_TRY(find_slot(&code, gpu, source, diags));
  if (!code->library) {
    gir_buffer cubin = {0};
    gir_status status = make_cubin(&cubin, gpu, source, diags);
    if (status == GIR_OK)
      status = load_image(&code->library, cubin.data, diags);
    gir_buffer_free(&cubin);
    GIR_TRY(status);
  }
  if (!code->kernel)
    GIR_TRY(GIR_CUDA(cudaLibraryGetKernel(&code->kernel, code->library, "gir_generated"), diags));
  *out = code->kernel;
  return GIR_OK;
}

void gir_cuda_unload_code(gir_cuda *gpu) {
  for (size_t i = 0; i < gpu->code.count; i++)
    if (gpu->code.items[i].library)
      cudaLibraryUnload(gpu->code.items[i].library);
  if (gpu->built_in)
    cudaLibraryUnload(gpu->built_in);
  GIR_VEC_FREE(&gpu->code);
  gir_interner_free(&gpu->code_names);
  free(gpu->nvrtc);
}
