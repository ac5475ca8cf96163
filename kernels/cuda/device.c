/* The device interface over the CUDA runtime. All work goes through one stream. */
#include "kernels/cuda/device.h"

#include "kernels/cuda/dnn/dnn.h"
#include "kernels/cuda/elementwise.h"
#include "kernels/cuda/ops.h"

#include <stdio.h>
#include <unistd.h>

enum { OLDEST_ARCHITECTURE = 80 };

static gir_cuda *gpu_of(gir_device *device) { return (gir_cuda *)device; }

gir_status gir_cuda_check(cudaError_t error, const char *call, gir_diags *diags) {
  if (error == cudaSuccess)
    return GIR_OK;
  return gir_error(diags, GIR_NOWHERE, "%.*s failed: %s", (int)strcspn(call, "("), call,
                   cudaGetErrorString(error));
}

/* The current GPU belongs to the thread, and the caller may have changed either. */
static gir_status enter(const gir_cuda *gpu, gir_diags *diags) {
  return GIR_CUDA(cudaSetDevice(gpu->ordinal), diags);
}

/* Tiled kernels read whole vectors, also at the end of a tensor. */
static gir_status allocate(void **out, gir_device *device, size_t size, gir_diags *diags) {
  GIR_TRY(enter(gpu_of(device), diags));
  cudaError_t error = cudaMalloc(out, size ? size + -size % GIR_CUDA_VECTOR_BYTES : 1);
  if (error != cudaErrorMemoryAllocation)
    return gir_cuda_check(error, "cudaMalloc", diags);
  cudaGetLastError(); /* Or a library would take it for the failure of its own next launch. */
  return gir_error(diags, GIR_NOWHERE, "out of memory: cannot allocate %zu bytes on cuda:%d", size,
                   gpu_of(device)->ordinal);
}

/* Freeing fails only after a fault, which every later call reports. */
static void release(gir_device *device, void *memory, size_t size) {
  (void)size;
  enter(gpu_of(device), NULL);
  cudaStreamSynchronize(gpu_of(device)->stream);
  cudaFree(memory);
}

static gir_status transfer(gir_cuda *gpu, void *to, const void *from, size_t size,
                           enum cudaMemcpyKind kind, gir_diags *diags) {
  GIR_TRY(enter(gpu, diags));
  if (size > 0)
    GIR_TRY(GIR_CUDA(cudaMemcpyAsync(to, from, size, kind, gpu->stream), diags));
  return GIR_CUDA(cudaStreamSynchronize(gpu->stream), diags);
}

static gir_status copy_in(gir_device *device, void *to, const void *host, size_t size,
                          gir_diags *diags) {
  return transfer(gpu_of(device), to, host, size, cudaMemcpyHostToDevice, diags);
}

static gir_cuda_job job_of(gir_cuda *gpu, gir_cuda_plan *plan, const gir_call *call,
                           gir_diags *diags) {
  return (gir_cuda_job){gpu,           plan,  call->graph,       call->op,        call->operands,
                        call->results, diags, call->allows_tf32, call->allows_fp8};
}

static uint64_t alignments_of(const gir_call *call) {
  uint64_t hash = 0;
  for (size_t i = 0; call->op && i < call->op->operand_count; i++)
    hash = gir_hash_mix(hash, (uintptr_t)call->operands[i].data % GIR_CUDA_VECTOR_BYTES);
  for (size_t i = 0; call->op && i < call->op->result_count; i++)
    hash = gir_hash_mix(hash, (uintptr_t)call->results[i].data % GIR_CUDA_VECTOR_BYTES);
  return hash;
}

static void drop_kept(gir_cuda *gpu, gir_cuda_plan *plan) {
  if (plan->kept.count > 0)
    cudaStreamSynchronize(gpu->stream);
  for (size_t i = 0; i < plan->kept.count; i++)
    if (plan->kept.items[i].drop)
      plan->kept.items[i].drop(gpu, plan->kept.items[i].thing);
  GIR_VEC_FREE(&plan->kept);
}

static void free_workspace(gir_cuda *gpu) {
  gir_device_release(&gpu->device, gpu->workspace, gpu->workspace_bytes);
  gpu->workspace = NULL;
  gpu->workspace_bytes = 0;
}

static gir_status reserve_workspace(gir_cuda *gpu, size_t bytes, gir_diags *diags) {
  if (bytes <= gpu->workspace_bytes)
    return GIR_OK;
  void *memory;
  free_workspace(gpu);
  GIR_TRY(gir_device_allocate(&memory, &gpu->device, bytes, diags));
  gpu->workspace = memory;
  gpu->workspace_bytes = bytes;
  return GIR_OK;
}

static gir_status rehearse(gir_cuda_job job, const gir_call *call) {
  gir_cuda_plan *plan = job.plan;
  drop_kept(job.gpu, plan);
  job.is_preparing = true;
  plan->workspace_bytes = 0;
  plan->fallback = NULL;
  plan->alignments = UINT64_MAX; /* After a failure, the next launch starts over. */
  GIR_TRY(plan->run(&job));
  plan->alignments = alignments_of(call);
  return reserve_workspace(job.gpu, plan->workspace_bytes, job.diags);
}

static gir_status run_plan(gir_cuda *gpu, gir_cuda_plan *plan, const gir_call *call,
                           gir_diags *diags) {
  gir_cuda_job job = job_of(gpu, plan, call, diags);
  GIR_TRY(enter(gpu, diags));
  if (plan->alignments != alignments_of(call))
    GIR_TRY(rehearse(job, call));
  GIR_TRY(reserve_workspace(gpu, plan->workspace_bytes, diags));
  return plan->run(&job);
}

static gir_status copy_out(gir_device *device, void *host, const gir_tensor *from,
                           gir_diags *diags) {
  gir_cuda *gpu = gpu_of(device);
  size_t size = (size_t)(gir_tensor_elements(from) * gir_dtype_size(from->dtype));
  if (gir_tensor_is_dense(from))
    return transfer(gpu, host, from->data, size, cudaMemcpyDeviceToHost, diags);

  void *memory;
  GIR_TRY(allocate(&memory, device, size, diags));
  gir_tensor dense = gir_tensor_dense(memory, from->dtype, gir_tensor_dims(from));
  gir_cuda_plan plan = {gir_cuda_identity, .alignments = UINT64_MAX};
  gir_status status = run_plan(gpu, &plan, &(gir_call){.operands = from, .results = &dense}, diags);
  if (status == GIR_OK)
    status = transfer(gpu, host, memory, size, cudaMemcpyDeviceToHost, diags);
  drop_kept(gpu, &plan);
  release(device, memory, size);
  return status;
}

static void discard(gir_device *device, const gir_device_kernel *kernel) {
  gir_cuda *gpu = gpu_of(device);
  gir_cuda_plan *plan = (gir_cuda_plan *)kernel;
  enter(gpu, NULL);
  for (size_t i = 0; i < gpu->suspects.count; i++)
    if (gpu->suspects.items[i] == plan)
      gpu->suspects.items[i] = NULL;
  drop_kept(gpu, plan);
  free(plan);
  if (--gpu->plan_count == 0)
    free_workspace(gpu);
}

static gir_status prepare(const gir_device_kernel **out, gir_device *device, const gir_call *call,
                          gir_diags *diags) {
  gir_cuda *gpu = gpu_of(device);
  GIR_TRY(enter(gpu, diags));
  gir_cuda_plan *plan = malloc(sizeof *plan);
  if (!plan)
    return gir_out_of_memory(diags);
  *plan = (gir_cuda_plan){.graph = call->graph, .op = call->op};
  gpu->plan_count++;
  gir_cuda_job job = job_of(gpu, plan, call, diags);
  gir_status status = gir_cuda_choose(&plan->run, &job);
  if (status == GIR_OK)
    status = rehearse(job, call);
  if (status == GIR_OK)
    *out = (const gir_device_kernel *)plan;
  else
    discard(device, (const gir_device_kernel *)plan);
  return status;
}

static const char *fallback(const gir_device_kernel *kernel) {
  return ((const gir_cuda_plan *)kernel)->fallback;
}

static gir_status launch(gir_device *device, const gir_device_kernel *kernel, const gir_call *call,
                         gir_diags *diags) {
  return run_plan(gpu_of(device), (gir_cuda_plan *)kernel, call, diags);
}

static void sleep_for(void *microseconds) { usleep((useconds_t)(uintptr_t)microseconds); }

static gir_status stall(gir_device *device, uint32_t microseconds, gir_diags *diags) {
  gir_cuda *gpu = gpu_of(device);
  GIR_TRY(enter(gpu, diags));
  void *argument = (void *)(uintptr_t)microseconds; // NOLINT(performance-no-int-to-ptr)
  return GIR_CUDA(cudaLaunchHostFunc(gpu->stream, sleep_for, argument), diags);
}

static gir_status start_timer(gir_device *device, gir_diags *diags) {
  gir_cuda *gpu = gpu_of(device);
  GIR_TRY(enter(gpu, diags));
  return GIR_CUDA(cudaEventRecord(gpu->start, gpu->stream), diags);
}

static gir_status clear_fault(gir_cuda *gpu, gir_diags *diags) {
  return copy_in(&gpu->device, gpu->fault, &(gir_cuda_fault){0}, sizeof *gpu->fault, diags);
}

static gir_status report_fault(gir_cuda *gpu, gir_diags *diags) {
  gir_cuda_fault fault = {0};
  if (gpu->suspects.count > 0)
    GIR_TRY(transfer(gpu, &fault, gpu->fault, sizeof fault, cudaMemcpyDeviceToHost, diags));
  const gir_cuda_plan *plan = fault.launch ? gpu->suspects.items[fault.launch - 1] : NULL;
  gpu->suspects.count = 0;
  if (!fault.launch)
    return GIR_OK;
  GIR_TRY(clear_fault(gpu, diags));
  if (!plan)
    return gir_error(diags, GIR_NOWHERE, "index %lld is out of range", fault.index);
  return gir_error(diags, gir_op_location(plan->graph, plan->op),
                   "%s: index %lld in %%%s is out of range for axis %d, of size %lld",
                   gir_op_name(plan->op), fault.index,
                   gir_value_name(plan->graph, plan->op->operands[fault.operand]), fault.axis,
                   fault.size);
}

static gir_status synchronize(double *seconds, gir_device *device, gir_diags *diags) {
  gir_cuda *gpu = gpu_of(device);
  float milliseconds;
  GIR_TRY(enter(gpu, diags));
  GIR_TRY(GIR_CUDA(cudaEventRecord(gpu->end, gpu->stream), diags));
  GIR_TRY(GIR_CUDA(cudaEventSynchronize(gpu->end), diags));
  GIR_TRY(GIR_CUDA(cudaEventElapsedTime(&milliseconds, gpu->start, gpu->end), diags));
  *seconds = 1e-3 * (double)milliseconds;
  return report_fault(gpu, diags);
}

static gir_status describe(gir_device_info *out, gir_device *device, gir_diags *diags) {
  gir_cuda *gpu = gpu_of(device);
  struct cudaDeviceProp properties;
  size_t free_bytes, total_bytes;
  int driver;
  GIR_TRY(enter(gpu, diags));
  GIR_TRY(GIR_CUDA(cudaGetDeviceProperties(&properties, gpu->ordinal), diags));
  GIR_TRY(GIR_CUDA(cudaMemGetInfo(&free_bytes, &total_bytes), diags));
  GIR_TRY(GIR_CUDA(cudaDriverGetVersion(&driver), diags));
  *out = (gir_device_info){.memory_bytes = (int64_t)total_bytes,
                           .free_bytes = (int64_t)free_bytes,
                           .cache_bytes = properties.l2CacheSize,
                           .processors = gpu->processors};
  snprintf(out->arch, sizeof out->arch, "sm_%d", gpu->architecture);
  snprintf(out->name, sizeof out->name, "%.*s", (int)sizeof out->name - 1, properties.name);
  snprintf(out->libraries, sizeof out->libraries,
           "gir %s, kernels %08" PRIx32 ", CUDA %d, driver %d, NVRTC %d, cuBLASLt %zu, cuDNN %zu",
           gir_version(), gir_cuda_code_hash(), CUDART_VERSION, driver, gir_nvrtc_version(gpu),
           gir_cublas_version(gpu), gir_dnn_version(gpu));
  return GIR_OK;
}

static void close_gpu(gir_device *device) {
  gir_cuda *gpu = gpu_of(device);
  enter(gpu, NULL);
  if (gpu->fault)
    release(device, gpu->fault, sizeof *gpu->fault);
  gir_dnn_close(gpu);
  gir_cublas_close(gpu);
  gir_cuda_unload_code(gpu);
  if (gpu->start)
    cudaEventDestroy(gpu->start);
  if (gpu->end)
    cudaEventDestroy(gpu->end);
  if (gpu->stream)
    cudaStreamDestroy(gpu->stream);
  GIR_VEC_FREE(&gpu->suspects);
  free(gpu);
}

static const gir_device_class cuda_class = {
    .close = close_gpu,
    .describe = describe,
    .allocate = allocate,
    .release = release,
    .copy_in = copy_in,
    .copy_out = copy_out,
    .prepare = prepare,
    .discard = discard,
    .fallback = fallback,
    .launch = launch,
    .stall = stall,
    .start_timer = start_timer,
    .synchronize = synchronize,
};

#define unavailable(diags, ordinal, format, ...)                                                   \
  gir_error(diags, GIR_NOWHERE, "cannot use cuda:%d: " format, ordinal, __VA_ARGS__)

/* Without any driver, the runtime's own complaint is that the driver is too old. */
static gir_status find_gpu(int ordinal, gir_diags *diags) {
  int driver = 0, count = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0)
    return unavailable(diags, ordinal, "%s", "this machine has no NVIDIA driver");
  cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaErrorInsufficientDriver)
    return unavailable(diags, ordinal,
                       "the driver is for CUDA %d.%d, and gir was built for CUDA %d", driver / 1000,
                       driver % 1000 / 10, CUDART_VERSION / 1000);
  if (error != cudaSuccess)
    return unavailable(diags, ordinal, "%s", cudaGetErrorString(error));
  if (ordinal >= count)
    return unavailable(diags, ordinal, "this machine has %d GPU%s", count, count == 1 ? "" : "s");
  return GIR_OK;
}

static gir_status set_up(gir_cuda *gpu, gir_diags *diags) {
  struct cudaDeviceProp p;
  GIR_TRY(GIR_CUDA(cudaGetDeviceProperties(&p, gpu->ordinal), diags));
  gpu->architecture = 10 * p.major + p.minor;
  gpu->processors = p.multiProcessorCount;
  gpu->resident_threads = gpu->processors * p.maxThreadsPerMultiProcessor;
  gpu->shared_bytes = (int64_t)p.sharedMemPerBlockOptin;
  gpu->memory_bytes = (int64_t)p.totalGlobalMem;
  if (gpu->architecture < OLDEST_ARCHITECTURE)
    return unavailable(diags, gpu->ordinal, "%s is sm_%d, and gir needs sm_%d or later", p.name,
                       gpu->architecture, OLDEST_ARCHITECTURE);
  void *fault;
  GIR_TRY(enter(gpu, diags));
  GIR_TRY(GIR_CUDA(cudaStreamCreateWithFlags(&gpu->stream, cudaStreamNonBlocking), diags));
  GIR_TRY(GIR_CUDA(cudaEventCreate(&gpu->start), diags));
  GIR_TRY(GIR_CUDA(cudaEventCreate(&gpu->end), diags));
  GIR_TRY(allocate(&fault, &gpu->device, sizeof *gpu->fault, diags));
  gpu->fault = fault;
  GIR_TRY(clear_fault(gpu, diags));
  return start_timer(&gpu->device, diags);
}

gir_status gir_cuda_open(gir_device **out, int ordinal, gir_diags *diags) {
  *out = NULL;
  if (find_gpu(ordinal, diags) != GIR_OK)
    return GIR_ERROR_DEVICE;
  gir_cuda *gpu = malloc(sizeof *gpu);
  if (!gpu)
    return gir_out_of_memory(diags);
  *gpu = (gir_cuda){{&cuda_class}, ordinal};
  if (set_up(gpu, diags) != GIR_OK) {
    close_gpu(&gpu->device);
    return GIR_ERROR_DEVICE;
  }
  *out = &gpu->device;
  return GIR_OK;
}
