/* A descriptor of cuDNN's backend API, as the attributes that were set on it. */
#ifndef GIR_TEST_CUDA_DESCRIPTOR_H
#define GIR_TEST_CUDA_DESCRIPTOR_H

#include "../emulator.h"

#include <cudnn.h>

typedef struct attribute {
  cudnnBackendAttributeName_t name;
  int64_t count;
  void *values;
} attribute;

enum { MAX_ATTRIBUTES = 8 };

typedef struct descriptor {
  cudnnBackendDescriptorType_t type;
  cudnnBackendDescriptor_t real; /* NULL for the kinds that need a GPU. */
  attribute attributes[MAX_ATTRIBUTES];
  bool is_final;
  const struct descriptor *graph; /* Of an engine or its configuration. */
  bool rounds_to_tf32;
  char *data; /* Of a tensor, during an execution. */
} descriptor;

/* One that was never set has no values. */
attribute descriptor_find(const descriptor *d, cudnnBackendAttributeName_t name);
const void *descriptor_values(const descriptor *d, cudnnBackendAttributeName_t name);
#define VALUES(Type, d, name) ((Type const *)descriptor_values(d, CUDNN_ATTR_##name))
#define LINKED(d, name) (*VALUES(descriptor *, d, name))

/* Whether the real library would run the graph both on an H100 and on an A100. */
bool descriptor_has_real_engines(const descriptor *graph);

/* Runs the operations one at a time, as the documentation defines each. */
void descriptor_execute(const descriptor *graph, const descriptor *pack);

#endif
