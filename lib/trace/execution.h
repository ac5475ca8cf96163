/* PyTorch's execution trace: a tree of calls with their arguments and results. It has no clock and
 * no allocations, and its storage ids stand for addresses, so they come back. */
#ifndef GIR_TRACE_EXECUTION_H
#define GIR_TRACE_EXECUTION_H

#include "trace/trace.h"

typedef struct gir_traced_tensor {
  uint64_t id, storage; /* A storage of 0 is none. */
  int64_t offset, width;
  const gir_trace_shape *shape;
  const int64_t *strides; /* NULL in old traces. */
  uint16_t device;
} gir_traced_tensor;

typedef enum gir_argument_kind {
  GIR_ARGUMENT_NONE, /* An undefined tensor too. */
  GIR_ARGUMENT_BOOL,
  GIR_ARGUMENT_INTEGER,
  GIR_ARGUMENT_REAL,
  GIR_ARGUMENT_STRING,
  GIR_ARGUMENT_TENSOR,
  GIR_ARGUMENT_LIST
} gir_argument_kind;

typedef struct gir_argument {
  gir_argument_kind kind;
  uint32_t count; /* Of a list. */
  union {
    int64_t integer; /* BOOL too. */
    double real;
    const char *string;
    gir_traced_tensor *tensor;
    struct gir_argument *items;
  };
} gir_argument;

/* A tensor among a call's inputs or outputs, with lists spread out. */
typedef struct gir_traced_operand {
  gir_traced_tensor *tensor;
  uint32_t argument;
} gir_traced_operand;

typedef struct gir_traced_side {
  gir_argument values; /* A list. */
  const gir_traced_operand *tensors;
  size_t tensor_count;
} gir_traced_side;

typedef struct gir_parameter {
  const char *name;
  bool is_written;
} gir_parameter;

typedef struct gir_schema {
  const char *overload;
  const gir_parameter *parameters;
  size_t count;
} gir_schema;

typedef struct gir_node {
  int64_t id, parent_id, thread;
  uint32_t name, record_id;
  uint32_t place;           /* In the file, where PyTorch writes a call when it ends. */
  const gir_schema *schema; /* NULL unless it is an operator. */
  bool is_backward;
  bool is_marker; /* It stands for the process or a thread. */
  gir_traced_side inputs, outputs;
  /* Indices. Nodes are in order of their start, so a parent comes before its children. */
  uint32_t parent, first_child, next_sibling;
  uint32_t event;
} gir_node;

typedef struct gir_execution {
  uint32_t schema; /* The name of the file's layout. */
  GIR_VEC(gir_node) nodes;
  size_t ops, input_tensors, output_tensors, tensor_ids, storage_ids;
  bool lacks_strides;
} gir_execution;

void gir_execution_free(gir_execution *execution);

/* "aten::add_.Tensor(Tensor(a!) self, Tensor other) -> Tensor(a!)". NULL if memory is short. */
const gir_schema *gir_schema_parse(gir_arena *arena, gir_text text);

static inline gir_parameter gir_node_parameter(const gir_node *node, size_t argument) {
  bool is_known = node->schema && argument < node->schema->count;
  return is_known ? node->schema->parameters[argument] : (gir_parameter){""};
}

/* Sizes and strides were checked on reading, so these do not overflow. */
int64_t gir_traced_stride(const gir_traced_tensor *tensor, size_t axis);
/* From its first element to its last, in elements. */
int64_t gir_traced_span(const gir_traced_tensor *tensor);
static inline int64_t gir_traced_storage_bytes(const gir_traced_tensor *tensor) {
  return (tensor->offset + gir_traced_span(tensor)) * tensor->width;
}

/* Puts the nodes in order, links and counts them. */
void gir_execution_link(gir_trace *trace);

#endif
