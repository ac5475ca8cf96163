/* What flows into what, which is all that the categories go by.
 *
 * A block is an allocation that belongs to a tensor. An action is an outermost operator or backward
 * function or compiled graph with all that it encloses, or an alloc or free outside those. An
 * action that writes to a block makes a new version of it. */
#ifndef GIR_TRACE_DATAFLOW_H
#define GIR_TRACE_DATAFLOW_H

#include "trace/trace.h"

typedef enum gir_category {
  GIR_CATEGORY_UNKNOWN,
  GIR_CATEGORY_PARAMETER,
  GIR_CATEGORY_GRADIENT,
  GIR_CATEGORY_OPTIMIZER_STATE,
  GIR_CATEGORY_INPUT,
  GIR_CATEGORY_ACTIVATION,
  GIR_CATEGORY_AUTOGRAD_DETAIL,
  GIR_CATEGORY_TEMPORARY,
  GIR_CATEGORY_COUNT
} gir_category;

const char *gir_category_name(gir_category category);

typedef struct gir_block_version {
  int64_t time; /* When it was written. */
  uint32_t allocation;
  uint32_t previous;
  uint8_t category;
} gir_block_version;

typedef struct gir_block {
  uint32_t latest; /* Version. */
  bool is_touched;
  bool is_temporary; /* One action made and freed it. */
} gir_block;

/* Its versions are in `edges`: those that it reads, then those that it makes. */
typedef struct gir_action {
  size_t inputs, outputs, end;
  bool is_backward;
} gir_action;

typedef struct gir_dataflow {
  GIR_VEC(gir_block) blocks;           /* By allocation. */
  GIR_VEC(gir_block_version) versions; /* A block's first has its allocation's index. */
  GIR_VEC(gir_action) actions;
  GIR_VEC(uint32_t) edges;
  GIR_VEC(uint8_t) tensor_categories;
} gir_dataflow;

/* Sets the trace's dataflow, in which only what compiled graphs make has a category. */
void gir_dataflow_build(gir_trace *trace);
void gir_dataflow_free(gir_dataflow *flow);

static inline bool gir_allocation_is_block(const gir_allocation *allocation) {
  return allocation->tensor != GIR_NONE && allocation->address;
}

/* A tensor's category outranks being temporary, which outranks a version's. */
gir_category gir_version_category(const gir_trace *trace, uint32_t version);
/* Just before that time. Unknown for a trace without categories. */
gir_category gir_category_at(const gir_trace *trace, uint32_t allocation, int64_t time);

#endif
