/* What a call of an execution trace does, going by its name, its storages and its children. */
#ifndef GIR_TRACE_NODES_H
#define GIR_TRACE_NODES_H

#include "trace/execution.h"

static inline const char *gir_node_name(const gir_trace *trace, const gir_node *node) {
  return gir_trace_name(trace, node->name);
}

/* Each word is a whole name, or with a star its start. */
bool gir_name_is_one_of(const char *name, const char *const *words);
#define GIR_IS_ONE_OF(name, ...) gir_name_is_one_of(name, (const char *const[]){__VA_ARGS__, NULL})

const gir_traced_operand *gir_find_storage(const gir_traced_side *side,
                                           const gir_traced_tensor *tensor);

bool gir_node_writes(const gir_node *node, const gir_traced_operand *operand);

/* Whether it only gives other views of what it was given. */
bool gir_node_is_view(const gir_trace *trace, const gir_node *node);

/* What these return is data from outside, or nothing yet. */
bool gir_op_only_allocates(const char *name);

bool gir_is_made_by_child(const gir_trace *trace, const gir_node *node,
                          const gir_traced_tensor *result);

/* Autocast casts the operands, and calls the op again. The backward pass reads those casts. */
bool gir_node_is_autocast(const gir_trace *trace, const gir_node *node);

#endif
