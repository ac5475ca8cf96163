/* Operation graphs for cuDNN's backend API. A graph keeps its first failure and ignores later
 * calls, so a description reads like its formula. */
#ifndef GIR_KERNELS_CUDA_DNN_GRAPH_H
#define GIR_KERNELS_CUDA_DNN_GRAPH_H

#include "kernels/cuda/dnn/dnn.h"
#include "kernels/cuda/generator.h"

#include <cudnn.h>

typedef struct gir_dnn_graph gir_dnn_graph;
typedef cudnnBackendDescriptor_t gir_dnn_object;

typedef struct gir_dnn_setting {
  cudnnBackendAttributeName_t name;
  cudnnBackendAttributeType_t type;
  int64_t count; /* 0 leaves the attribute alone. */
  const void *values;
} gir_dnn_setting;

/* A list of them ends with a zeroed one. */
#define GIR_DNN_SETTINGS(...) ((const gir_dnn_setting[]){__VA_ARGS__, {0}})
#define GIR_DNN_ONE(name, type, Type, value)                                                       \
  {                                                                                                \
    CUDNN_ATTR_##name, CUDNN_TYPE_##type, 1, &(Type) { value }                                     \
  }
#define GIR_DNN_LINK(name, object) GIR_DNN_ONE(name, BACKEND_DESCRIPTOR, gir_dnn_object, object)

/* A finalised descriptor, which the graph owns. An operation also becomes its next step. */
gir_dnn_object gir_dnn_describe(gir_dnn_graph *g, cudnnBackendDescriptorType_t type,
                                const gir_dnn_setting *settings);
void gir_dnn_operation(gir_dnn_graph *g, cudnnBackendDescriptorType_t type,
                       const gir_dnn_setting *settings);

typedef struct gir_dnn_value {
  gir_dnn_object descriptor;
  gir_tensor shape;
} gir_dnn_value;

/* One of the tensors that gir_dnn_run was given. Each may be asked for once. */
gir_dnn_value gir_dnn_argument(gir_dnn_graph *g, size_t index);
/* A value that never reaches memory. Its data is ignored. */
gir_dnn_value gir_dnn_virtual(gir_dnn_graph *g, gir_tensor shape);

/* The arguments are aligned to a vector, but one of rank 0 is a scalar in the host's memory. */
typedef struct gir_dnn_request {
  gir_tensors arguments;
  void (*describe)(gir_dnn_graph *g, const void *state);
  const void *state; /* Without pointers or padding, as its bytes are compared. */
  size_t state_size;
} gir_dnn_request;

/* Planning can take seconds, so requests that differ only in addresses share one plan. If cuDNN has
 * no engine for the graph, nothing is done, and a warning says so. */
gir_status gir_dnn_run(bool *is_done, gir_cuda_job *job, gir_dnn_request request);

#endif
