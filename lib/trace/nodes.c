#include "trace/nodes.h"

bool gir_name_is_one_of(const char *name, const char *const *words) {
  for (; *words; words++) {
    size_t size = strcspn(*words, "*");
    if (strncmp(name, *words, size) == 0 && ((*words)[size] || !name[size]))
      return true;
  }
  return false;
}

const gir_traced_operand *gir_find_storage(const gir_traced_side *side,
                                           const gir_traced_tensor *tensor) {
  for (size_t i = 0; i < side->tensor_count; i++) {
    const gir_traced_tensor *other = side->tensors[i].tensor;
    if (other->storage == tensor->storage && other->device == tensor->device &&
        (tensor->storage || other->id == tensor->id))
      return &side->tensors[i];
  }
  return NULL;
}

bool gir_node_writes(const gir_node *node, const gir_traced_operand *operand) {
  return gir_node_parameter(node, operand->argument).is_written;
}

bool gir_node_is_view(const gir_trace *trace, const gir_node *node) {
  const char *name = gir_node_name(trace, node);
  if (GIR_IS_ONE_OF(name, "aten::t_", "aten::transpose_", "aten::squeeze_", "aten::unsqueeze_",
                    "aten::as_strided_", "aten::resize_", "aten::resize_as_", "aten::detach_",
                    "aten::set_", "aten::requires_grad_", "aten::record_stream"))
    return true;
  for (size_t i = 0; i < node->inputs.tensor_count; i++)
    if (gir_node_writes(node, &node->inputs.tensors[i]))
      return false;
  for (size_t i = 0; i < node->outputs.tensor_count; i++) {
    const gir_traced_tensor *output = node->outputs.tensors[i].tensor;
    const gir_traced_operand *input = gir_find_storage(&node->inputs, output);
    if (!input || input->tensor->shape->dtype != output->shape->dtype)
      return false;
  }
  /* Collectives work in place, though their schemas do not say so. */
  return !GIR_IS_ONE_OF(name, "c10d::*");
}

bool gir_op_only_allocates(const char *name) {
  return GIR_IS_ONE_OF(name, "aten::empty*", "aten::new_empty*", "aten::rand*");
}

/* A kernel calls these to set up its result before it does the work. */
static bool only_prepares(const char *name) {
  return gir_op_only_allocates(name) ||
         GIR_IS_ONE_OF(name, "aten::zero*", "aten::new_zeros", "aten::ones*", "aten::full*",
                       "aten::fill_", "aten::copy_", "aten::clone", "aten::contiguous", "aten::to",
                       "aten::_to_copy");
}

bool gir_is_made_by_child(const gir_trace *trace, const gir_node *node,
                          const gir_traced_tensor *result) {
  bool is_in_place = gir_find_storage(&node->inputs, result);
  for (uint32_t i = node->first_child; i != GIR_NONE;
       i = trace->execution->nodes.items[i].next_sibling) {
    const gir_node *child = &trace->execution->nodes.items[i];
    if (!child->schema || only_prepares(gir_node_name(trace, child)) ||
        !gir_find_storage(&child->outputs, result) || gir_node_is_view(trace, child))
      continue;
    const gir_traced_operand *given = gir_find_storage(&child->inputs, result);
    if (!given || is_in_place ||
        strcmp(gir_node_parameter(child, given->argument).name, "out") == 0)
      return true;
  }
  return false;
}

bool gir_node_is_autocast(const gir_trace *trace, const gir_node *node) {
  bool casts = false, repeats = false;
  for (uint32_t i = node->first_child; i != GIR_NONE;
       i = trace->execution->nodes.items[i].next_sibling) {
    casts |= strcmp(gir_node_name(trace, &trace->execution->nodes.items[i]), "aten::to") == 0;
    repeats |= trace->execution->nodes.items[i].name == node->name;
  }
  return casts && repeats;
}
