/* cuDNN's backend API. The real library also gets every descriptor that needs no GPU, and must
 * accept it. For a graph that it has engines for, two are offered: the first would round f32 to
 * TF32. */
#include "descriptor.h"

#include <stdlib.h>

enum { ENGINES = 2, WORKSPACE_BYTES = 1000 };

struct cudnnContext {
  cudaStream_t stream;
};

static cudnnStatus_t create_handle(cudnnHandle_t *handle) {
  *handle = calloc(1, sizeof **handle);
  return *handle ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_INTERNAL_ERROR;
}

static cudnnStatus_t destroy_handle(cudnnHandle_t handle) {
  free(handle);
  return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t set_stream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

attribute descriptor_find(const descriptor *d, cudnnBackendAttributeName_t name) {
  for (size_t i = 0; i < MAX_ATTRIBUTES; i++)
    if (d->attributes[i].values && d->attributes[i].name == name)
      return d->attributes[i];
  return (attribute){name};
}

const void *descriptor_values(const descriptor *d, cudnnBackendAttributeName_t name) {
  const void *values = descriptor_find(d, name).values;
  REQUIRE(values);
  return values;
}

static cudnnStatus_t create(cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t *out) {
  descriptor *d = *out = calloc(1, sizeof *d);
  REQUIRE(d);
  d->type = type;
  bool needs_gpu =
      type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR ||
      (type >= CUDNN_BACKEND_ENGINE_DESCRIPTOR && type <= CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  return needs_gpu ? CUDNN_STATUS_SUCCESS : REAL(cudnnBackendCreateDescriptor)(type, &d->real);
}

static cudnnStatus_t destroy(cudnnBackendDescriptor_t object) {
  descriptor *d = object;
  if (d->real)
    REAL(cudnnBackendDestroyDescriptor)(d->real);
  for (size_t i = 0; i < MAX_ATTRIBUTES; i++)
    free(d->attributes[i].values);
  free(d);
  return CUDNN_STATUS_SUCCESS;
}

static size_t size_of(cudnnBackendAttributeType_t type) {
  bool is_wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR ||
                 type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  return type == CUDNN_TYPE_BOOLEAN ? sizeof(bool) : is_wide ? sizeof(int64_t) : sizeof(int);
}

static cudnnStatus_t set(cudnnBackendDescriptor_t object, cudnnBackendAttributeName_t name,
                         cudnnBackendAttributeType_t type, int64_t count, const void *values) {
  descriptor *d = object;
  attribute *a = d->attributes;
  while (a->values)
    REQUIRE(++a < d->attributes + MAX_ATTRIBUTES);
  *a = (attribute){name, count, malloc((size_t)count * size_of(type))};
  REQUIRE(a->values && !d->is_final);
  memcpy(a->values, values, (size_t)count * size_of(type));
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    const descriptor *linked = *(descriptor *const *)values;
    REQUIRE(linked->is_final);
    values = &linked->real;
  }
  return d->real ? REAL(cudnnBackendSetAttribute)(d->real, name, type, count, values)
                 : CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t finalize(cudnnBackendDescriptor_t object) {
  descriptor *d = object;
  d->is_final = true;
  if (d->type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR && emulator.ordinal == 0 &&
      !descriptor_has_real_engines(d))
    return CUDNN_STATUS_NOT_SUPPORTED;
  return d->real ? REAL(cudnnBackendFinalize)(d->real) : CUDNN_STATUS_SUCCESS;
}

static void describe_engine(descriptor *out, const descriptor *graph, bool rounds_to_tf32) {
  out->graph = graph;
  out->rounds_to_tf32 = rounds_to_tf32;
  out->is_final = true;
}

static cudnnStatus_t get(cudnnBackendDescriptor_t object, cudnnBackendAttributeName_t name,
                         cudnnBackendAttributeType_t type, int64_t room, int64_t *count,
                         void *out) {
  const descriptor *d = object;
  descriptor **objects = out;
  REQUIRE(d->is_final && room >= 1);
  *count = 1;
  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
    REQUIRE(type == CUDNN_TYPE_BACKEND_DESCRIPTOR && room >= ENGINES);
    *count = emulator.ordinal == 0 ? ENGINES : 0;
    for (int64_t i = 0; i < *count; i++)
      describe_engine(objects[i], LINKED(d, ENGINEHEUR_OPERATION_GRAPH), i == 0);
  } else if (name == CUDNN_ATTR_ENGINECFG_ENGINE) {
    REQUIRE(type == CUDNN_TYPE_BACKEND_DESCRIPTOR);
    describe_engine(objects[0], d->graph, d->rounds_to_tf32);
  } else if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
    REQUIRE(type == CUDNN_TYPE_NUMERICAL_NOTE);
    *(cudnnBackendNumericalNote_t *)out = CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    *count = d->rounds_to_tf32;
  } else {
    REQUIRE(name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE && type == CUDNN_TYPE_INT64);
    *(int64_t *)out = WORKSPACE_BYTES;
  }
  return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t execute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                             cudnnBackendDescriptor_t pack) {
  const descriptor *configuration = LINKED(plan, EXECUTION_PLAN_ENGINE_CONFIG);
  const descriptor *first = LINKED(configuration->graph, OPERATIONGRAPH_OPS);
  const descriptor *operand = *(descriptor **)first->attributes[1].values;
  emulator.tf32_calls += configuration->rounds_to_tf32 &&
                         *VALUES(cudnnDataType_t, operand, TENSOR_DATA_TYPE) == CUDNN_DATA_FLOAT;
  void *workspace = *VALUES(void *, pack, VARIANT_PACK_WORKSPACE);
  REQUIRE(emulator_is_stream(handle->stream) && emulator_holds(workspace, WORKSPACE_BYTES));
  memset(workspace, 0xff, WORKSPACE_BYTES);
  if (!emulator.is_dry)
    descriptor_execute(configuration->graph, pack);
  emulator.cudnn_calls++;
  return CUDNN_STATUS_SUCCESS;
}

const emulator_stand_in emulator_cudnn[] = {STAND_IN(cudnnCreate, create_handle),
                                            STAND_IN(cudnnDestroy, destroy_handle),
                                            STAND_IN(cudnnSetStream, set_stream),
                                            STAND_IN(cudnnBackendCreateDescriptor, create),
                                            STAND_IN(cudnnBackendDestroyDescriptor, destroy),
                                            STAND_IN(cudnnBackendSetAttribute, set),
                                            STAND_IN(cudnnBackendGetAttribute, get),
                                            STAND_IN(cudnnBackendFinalize, finalize),
                                            STAND_IN(cudnnBackendExecute, execute),
                                            {0}};
