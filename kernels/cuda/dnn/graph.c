#include "kernels/cuda/dnn/graph.h"

enum {
  MAX_ARGUMENTS = 24,
  /* Of the engines that a heuristic ranks, as many as this are tried in turn. */
  MAX_ENGINES = 32,
  SCALAR_RANK = 4
};

#define FUNCTIONS(X)                                                                               \
  X(cudnnCreate)                                                                                   \
  X(cudnnDestroy)                                                                                  \
  X(cudnnSetStream)                                                                                \
  X(cudnnGetVersion)                                                                               \
  X(cudnnGetErrorString)                                                                           \
  X(cudnnBackendCreateDescriptor)                                                                  \
  X(cudnnBackendDestroyDescriptor)                                                                 \
  X(cudnnBackendSetAttribute)                                                                      \
  X(cudnnBackendGetAttribute)                                                                      \
  X(cudnnBackendFinalize)                                                                          \
  X(cudnnBackendExecute)

typedef struct gir_dnn {
  FUNCTIONS(GIR_CUDA_POINTER)
  cudnnHandle_t handle;
  gir_interner requests;
  GIR_VEC(gir_dnn_graph *) graphs; /* By request id. */
} gir_dnn;

struct gir_dnn_graph {
  const gir_dnn *dnn;
  cudnnStatus_t status;
  GIR_VEC(gir_dnn_object) objects, operations;
  const gir_tensor *arguments; /* While it is being described. */
  int64_t ids[MAX_ARGUMENTS];  /* Of those in use. An id is one more than an index. */
  int64_t id_count, virtual_count;
  bool keeps_f32; /* Its tensors are f32, and must not be rounded to TF32. */
  gir_dnn_object plan;
  int64_t workspace_bytes;
};

/* Gives NULL, or else what went wrong. */
static const char *load(gir_cuda *gpu) {
  static const char *const names[] = {FUNCTIONS(GIR_CUDA_NAME) NULL};
  if (gpu->dnn)
    return NULL;
  gir_dnn loaded = {0};
  const char *problem = gir_cuda_load_library(&loaded, "cudnn", CUDNN_MAJOR, names);
  if (problem)
    return problem;
  gpu->dnn = malloc(sizeof loaded);
  if (!gpu->dnn)
    return "out of memory";
  *gpu->dnn = loaded;
  return NULL;
}

static const char *start(gir_cuda *gpu) {
  const char *problem = load(gpu);
  if (problem || gpu->dnn->handle)
    return problem;
  gir_dnn *dnn = gpu->dnn;
  cudnnHandle_t handle;
  cudnnStatus_t status = dnn->cudnnCreate(&handle);
  if (status != CUDNN_STATUS_SUCCESS)
    return dnn->cudnnGetErrorString(status);
  status = dnn->cudnnSetStream(handle, gpu->stream);
  if (status != CUDNN_STATUS_SUCCESS) {
    dnn->cudnnDestroy(handle);
    return dnn->cudnnGetErrorString(status);
  }
  dnn->handle = handle;
  return NULL;
}

size_t gir_dnn_version(gir_cuda *gpu) { return load(gpu) ? 0 : gpu->dnn->cudnnGetVersion(); }

static bool is_sound(const gir_dnn_graph *g) { return g->status == CUDNN_STATUS_SUCCESS; }

/* NULL after a failure. */
static gir_dnn_object create(gir_dnn_graph *g, cudnnBackendDescriptorType_t type) {
  gir_dnn_object object = NULL;
  if (is_sound(g) && !GIR_VEC_RESERVE(&g->objects, g->objects.count + 1))
    g->status = CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
  if (is_sound(g))
    g->status = g->dnn->cudnnBackendCreateDescriptor(type, &object);
  if (!is_sound(g))
    return NULL;
  return g->objects.items[g->objects.count++] = object;
}

static void destroy_objects(gir_dnn_graph *g, size_t spared) {
  while (g->objects.count > spared)
    g->dnn->cudnnBackendDestroyDescriptor(g->objects.items[--g->objects.count]);
}

gir_dnn_object gir_dnn_describe(gir_dnn_graph *g, cudnnBackendDescriptorType_t type,
                                const gir_dnn_setting *settings) {
  gir_dnn_object object = create(g, type);
  for (const gir_dnn_setting *s = settings; is_sound(g) && s->values; s++)
    if (s->count > 0)
      g->status = g->dnn->cudnnBackendSetAttribute(object, s->name, s->type, s->count, s->values);
  if (is_sound(g))
    g->status = g->dnn->cudnnBackendFinalize(object);
  return object;
}

void gir_dnn_operation(gir_dnn_graph *g, cudnnBackendDescriptorType_t type,
                       const gir_dnn_setting *settings) {
  gir_dnn_object operation = gir_dnn_describe(g, type, settings);
  if (is_sound(g) && !GIR_VEC_PUSH(&g->operations, operation))
    g->status = CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
}

/* Gives how many values it read. Descriptors to be filled must exist already. */
static int64_t read_attribute(void *out, gir_dnn_graph *g, gir_dnn_object object,
                              cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                              int64_t room) {
  int64_t count = 0;
  if (is_sound(g))
    g->status = g->dnn->cudnnBackendGetAttribute(object, name, type, room, &count, out);
  return is_sound(g) ? gir_min_i64(count, room) : 0;
}

static gir_dnn_value describe_tensor(gir_dnn_graph *g, gir_tensor t, int64_t id) {
  static const cudnnDataType_t types[GIR_DTYPE_COUNT] = {[GIR_BOOL] = CUDNN_DATA_BOOLEAN,
                                                         [GIR_I32] = CUDNN_DATA_INT32,
                                                         [GIR_F16] = CUDNN_DATA_HALF,
                                                         [GIR_BF16] = CUDNN_DATA_BFLOAT16,
                                                         [GIR_F32] = CUDNN_DATA_FLOAT};
  bool is_scalar = t.rank == 0;
  if (is_scalar)
    t = gir_tensor_dense(NULL, t.dtype,
                         (gir_dims){(int64_t[SCALAR_RANK]){1, 1, 1, 1}, SCALAR_RANK});
  gir_dnn_object descriptor = gir_dnn_describe(
      g, CUDNN_BACKEND_TENSOR_DESCRIPTOR,
      GIR_DNN_SETTINGS(GIR_DNN_ONE(TENSOR_DATA_TYPE, DATA_TYPE, cudnnDataType_t, types[t.dtype]),
                       {CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, (int64_t)t.rank, t.dims},
                       {CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, (int64_t)t.rank, t.steps},
                       GIR_DNN_ONE(TENSOR_UNIQUE_ID, INT64, int64_t, id),
                       GIR_DNN_ONE(TENSOR_BYTE_ALIGNMENT, INT64, int64_t, GIR_CUDA_VECTOR_BYTES),
                       GIR_DNN_ONE(TENSOR_IS_VIRTUAL, BOOLEAN, bool, id > MAX_ARGUMENTS),
                       GIR_DNN_ONE(TENSOR_IS_BY_VALUE, BOOLEAN, bool, is_scalar)));
  return (gir_dnn_value){descriptor, t};
}

gir_dnn_value gir_dnn_argument(gir_dnn_graph *g, size_t index) {
  assert(index < MAX_ARGUMENTS && g->id_count < MAX_ARGUMENTS);
  return describe_tensor(g, g->arguments[index], g->ids[g->id_count++] = (int64_t)index + 1);
}

gir_dnn_value gir_dnn_virtual(gir_dnn_graph *g, gir_tensor shape) {
  return describe_tensor(g, shape, MAX_ARGUMENTS + ++g->virtual_count);
}

/* An engine that uses tensor cores on f32 rounds it to TF32. */
static bool keeps_precision(gir_dnn_graph *g, gir_dnn_object configuration) {
  gir_dnn_object engine = create(g, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
  read_attribute(&engine, g, configuration, CUDNN_ATTR_ENGINECFG_ENGINE,
                 CUDNN_TYPE_BACKEND_DESCRIPTOR, 1);
  int64_t count = read_attribute(notes, g, engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                 CUDNN_TYPE_NUMERICAL_NOTE, GIR_COUNT_OF(notes));
  for (int64_t i = 0; i < count; i++)
    if (notes[i] == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
        (notes[i] == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && g->keeps_f32))
      return false;
  return is_sound(g);
}

static bool try_engine(gir_dnn_graph *g, gir_dnn_object configuration) {
  g->status = CUDNN_STATUS_SUCCESS;
  if (!keeps_precision(g, configuration))
    return false;
  gir_dnn_object plan = gir_dnn_describe(
      g, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
      GIR_DNN_SETTINGS(GIR_DNN_LINK(EXECUTION_PLAN_ENGINE_CONFIG, configuration),
                       GIR_DNN_ONE(EXECUTION_PLAN_HANDLE, HANDLE, cudnnHandle_t, g->dnn->handle)));
  read_attribute(&g->workspace_bytes, g, plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                 CUDNN_TYPE_INT64, 1);
  g->plan = is_sound(g) ? plan : NULL;
  return is_sound(g);
}

static void try_heuristic(gir_dnn_graph *g, gir_dnn_object operations,
                          cudnnBackendHeurMode_t mode) {
  g->status = CUDNN_STATUS_SUCCESS;
  gir_dnn_object heuristic = gir_dnn_describe(
      g, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
      GIR_DNN_SETTINGS(GIR_DNN_LINK(ENGINEHEUR_OPERATION_GRAPH, operations),
                       GIR_DNN_ONE(ENGINEHEUR_MODE, HEUR_MODE, cudnnBackendHeurMode_t, mode)));
  gir_dnn_object configurations[MAX_ENGINES];
  for (size_t i = 0; i < MAX_ENGINES; i++)
    configurations[i] = create(g, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  int64_t count = read_attribute(configurations, g, heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                 CUDNN_TYPE_BACKEND_DESCRIPTOR, MAX_ENGINES);
  for (int64_t i = 0; i < count; i++)
    if (try_engine(g, configurations[i]))
      break;
}

static void find_plan(gir_dnn_graph *g) {
  gir_dnn_object operations = gir_dnn_describe(
      g, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
      GIR_DNN_SETTINGS(GIR_DNN_ONE(OPERATIONGRAPH_HANDLE, HANDLE, cudnnHandle_t, g->dnn->handle),
                       {CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                        (int64_t)g->operations.count, g->operations.items}));
  if (!is_sound(g))
    return;
  try_heuristic(g, operations, CUDNN_HEUR_MODE_A);
  if (!g->plan)
    try_heuristic(g, operations, CUDNN_HEUR_MODE_FALLBACK);
}

void gir_dnn_close(gir_cuda *gpu) {
  gir_dnn *dnn = gpu->dnn;
  if (!dnn)
    return;
  for (size_t i = 0; i < dnn->graphs.count; i++) {
    gir_dnn_graph *g = dnn->graphs.items[i];
    if (!g)
      continue;
    destroy_objects(g, 0);
    GIR_VEC_FREE(&g->objects);
    GIR_VEC_FREE(&g->operations);
    free(g);
  }
  GIR_VEC_FREE(&dnn->graphs);
  gir_interner_free(&dnn->requests);
  if (dnn->handle)
    dnn->cudnnDestroy(dnn->handle);
  free(dnn);
}

/* The place for the request's graph. NULL if memory is short. */
static gir_dnn_graph **find_graph(gir_dnn *dnn, const gir_dnn_request *request, bool keeps_f32) {
  gir_buffer key = {0};
  gir_buffer_append(&key, &keeps_f32, sizeof keeps_f32);
  gir_buffer_append(&key, &request->describe, sizeof request->describe);
  gir_buffer_append(&key, request->state, request->state_size);
  for (size_t i = 0; i < request->arguments.count; i++) {
    const gir_tensor *t = &request->arguments.items[i];
    gir_buffer_append(&key, &t->dtype, sizeof t->dtype);
    gir_buffer_append(&key, &t->rank, sizeof t->rank);
    gir_buffer_append(&key, t->dims, t->rank * sizeof *t->dims);
    gir_buffer_append(&key, t->steps, t->rank * sizeof *t->steps);
  }
  const void *interned = key.failed ? NULL : gir_intern(&dnn->requests, key.data, key.size);
  gir_buffer_free(&key);
  if (!interned || !GIR_VEC_EXTEND(&dnn->graphs, (size_t)gir_intern_id(interned) + 1))
    return NULL;
  return &dnn->graphs.items[gir_intern_id(interned)];
}

/* It keeps NULL if there is no plan. */
static gir_status keep_graph(gir_cuda_job *job, const gir_dnn_request *request) {
  const char *problem = start(job->gpu);
  if (problem) {
    gir_cuda_lacks_dnn(job, problem);
    return gir_cuda_keep(job, (gir_cuda_kept){0});
  }
  gir_dnn *dnn = job->gpu->dnn;
  bool keeps_f32 = request->arguments.items->dtype == GIR_F32 && !job->allows_tf32;
  gir_dnn_graph **place = find_graph(dnn, request, keeps_f32);
  if (place && !*place && (*place = malloc(sizeof **place))) {
    **place = (gir_dnn_graph){dnn, .arguments = request->arguments.items, .keeps_f32 = keeps_f32};
    request->describe(*place, request->state);
    find_plan(*place);
  }
  gir_dnn_graph *g = place ? *place : NULL;
  if (!g)
    return gir_out_of_memory(job->diags);
  if (!g->plan) {
    gir_cuda_fall_back(job, "cuDNN has no engine for it");
    gir_cuda_report(job, GIR_SEVERITY_WARNING,
                    "cuDNN has no engine for it (%s), so it will be slow",
                    dnn->cudnnGetErrorString(is_sound(g) ? CUDNN_STATUS_NOT_SUPPORTED : g->status));
  }
  return gir_cuda_keep(job, (gir_cuda_kept){g->plan ? g : NULL});
}

static gir_status execute(gir_cuda_job *job, gir_dnn_graph *g, gir_tensors arguments,
                          void *workspace) {
  void *addresses[MAX_ARGUMENTS];
  for (int64_t i = 0; i < g->id_count; i++)
    addresses[i] = arguments.items[g->ids[i] - 1].data;
  size_t lasting = g->objects.count;
  g->status = CUDNN_STATUS_SUCCESS;
  gir_dnn_object pack = gir_dnn_describe(
      g, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
      GIR_DNN_SETTINGS(
          {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, g->id_count, addresses},
          {CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, g->id_count, g->ids},
          GIR_DNN_ONE(VARIANT_PACK_WORKSPACE, VOID_PTR, void *, workspace)));
  if (is_sound(g))
    g->status = g->dnn->cudnnBackendExecute(g->dnn->handle, g->plan, pack);
  destroy_objects(g, lasting);
  if (!is_sound(g))
    return gir_cuda_error(job, "cuDNN failed: %s", g->dnn->cudnnGetErrorString(g->status));
  return GIR_OK;
}

gir_status gir_dnn_run(bool *is_done, gir_cuda_job *job, gir_dnn_request request) {
  if (job->is_preparing)
    GIR_TRY(keep_graph(job, &request));
  gir_dnn_graph *g = gir_cuda_recall(job);
  *is_done = g != NULL;
  if (!g)
    return GIR_OK;
  gir_tensor workspace;
  GIR_TRY(gir_cuda_temporary(&workspace, job, GIR_U8, GIR_DIMS(g->workspace_bytes)));
  return job->is_preparing ? GIR_OK : execute(job, g, request.arguments, workspace.data);
}
