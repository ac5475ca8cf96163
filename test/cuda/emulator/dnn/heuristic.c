/* cuDNN can choose engines for a GPU that it is only told about. It wants a driver's library to be
 * there all the same, and the toolkit's stub will do. */
#include "descriptor.h"

#include <dlfcn.h>
#include <stdio.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

enum { MAX_OPERATIONS = 64 };

/* An H100 or an A100. */
static const char properties[] =
    "{\"deviceVer\": %d, \"multiProcessorCount\": %d, \"maxSharedMemoryPerBlockOptin\": %d,"
    "\"warpSize\": 32, \"maxSharedMemoryPerBlock\": 49152, \"reservedSharedMemoryPerBlock\": 1024,"
    "\"maxRegistersPerSM\": 65536, \"maxCtasPerSM\": 32, \"maxThreadsPerBlock\": 1024,"
    "\"maxThreadsPerSM\": 2048, \"regsPerBlock\": 65536, \"totalGlobalMem\": 80000000000,"
    "\"smClockRateKHz\": 1400000, \"memClockRateKHz\": 1600000, \"l2CacheSize\": 41943040,"
    "\"maxBlockSize\": [1024, 1024, 64], \"maxGridSize\": [2147483647, 65535, 65535],"
    "\"pciDeviceId\": 0, \"isTccDriver\": 0, \"supportCoopLaunch\": 1, \"cudaDeviceId\": 0,"
    "\"driverVer\": 13000, \"deviceName\": \"\"}";

typedef cudnnBackendDescriptor_t object;

static object create(cudnnBackendDescriptorType_t type) {
  object made;
  REQUIRE(REAL(cudnnBackendCreateDescriptor)(type, &made) == CUDNN_STATUS_SUCCESS);
  return made;
}

#define SET(object, name, type, count, values)                                                     \
  REQUIRE(REAL(cudnnBackendSetAttribute)(object, CUDNN_ATTR_##name, CUDNN_TYPE_##type, count,      \
                                         values) == CUDNN_STATUS_SUCCESS)

static bool finalize(object made) {
  return REAL(cudnnBackendFinalize)(made) == CUDNN_STATUS_SUCCESS;
}

static object describe_gpu(bool is_hopper) {
  char text[sizeof properties + 32];
  snprintf(text, sizeof text, properties, is_hopper ? 900 : 800, is_hopper ? 132 : 108,
           is_hopper ? 232448 : 166912);
  object gpu = create(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
  SET(gpu, DEVICEPROP_JSON_REPRESENTATION, CHAR, (int64_t)strlen(text) + 1, text);
  REQUIRE(finalize(gpu));
  return gpu;
}

static bool has_engine_on(bool is_hopper, cudnnBackendHeurMode_t mode, const descriptor *graph) {
  attribute steps = descriptor_find(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS);
  object operations[MAX_OPERATIONS];
  REQUIRE(steps.count <= MAX_OPERATIONS);
  for (int64_t i = 0; i < steps.count; i++)
    operations[i] = ((descriptor **)steps.values)[i]->real;

  object gpu = describe_gpu(is_hopper), real = create(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  object heuristic = create(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  object best = create(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  SET(real, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, steps.count, operations);
  REQUIRE(finalize(real));
  SET(heuristic, ENGINEHEUR_OPERATION_GRAPH, BACKEND_DESCRIPTOR, 1, &real);
  SET(heuristic, ENGINEHEUR_MODE, HEUR_MODE, 1, &mode);
  SET(heuristic, ENGINEHEUR_DEVICEPROP, BACKEND_DESCRIPTOR, 1, &gpu);
  int64_t count = 0;
  bool has_engine = finalize(heuristic) &&
                    REAL(cudnnBackendGetAttribute)(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                                   CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count,
                                                   &best) == CUDNN_STATUS_SUCCESS &&
                    count > 0;
  object made[] = {best, heuristic, real, gpu};
  for (size_t i = 0; i < GIR_COUNT_OF(made); i++)
    REAL(cudnnBackendDestroyDescriptor)(made[i]);
  return has_engine;
}

/* The gradient of attention with a soft cap or heads over 128, which gir does not offer on an
 * A100. Its first operation multiplies dy by y, and its last writes dq. */
static bool needs_hopper(const descriptor *graph) {
  attribute steps = descriptor_find(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS);
  const descriptor *const *operations = steps.values;
  if (operations[0]->type != CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
    return false;
  for (int64_t i = 0; i < steps.count; i++)
    if (descriptor_find(operations[i], CUDNN_ATTR_OPERATION_POINTWISE_DYDESC).values)
      return true;
  const descriptor *dy = LINKED(operations[0], OPERATION_POINTWISE_XDESC);
  const descriptor *dq = LINKED(operations[steps.count - 1], OPERATION_POINTWISE_YDESC);
  return VALUES(int64_t, dy, TENSOR_DIMENSIONS)[3] > 128 ||
         VALUES(int64_t, dq, TENSOR_DIMENSIONS)[3] > 128;
}

/* cuDNN does not free all that it allocates here. */
bool descriptor_has_real_engines(const descriptor *graph) {
  REQUIRE(dlopen(EMULATOR_DRIVER_STUB, RTLD_NOW));
#ifdef __SANITIZE_ADDRESS__
  __lsan_disable();
#endif
  bool has_both = true;
  for (int is_hopper = needs_hopper(graph); is_hopper < 2; is_hopper++)
    has_both &= has_engine_on(is_hopper, CUDNN_HEUR_MODE_A, graph) ||
                has_engine_on(is_hopper, CUDNN_HEUR_MODE_FALLBACK, graph);
#ifdef __SANITIZE_ADDRESS__
  __lsan_enable();
#endif
  return has_both;
}
