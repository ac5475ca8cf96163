#include "passes/passes.h"

static const gir_pass_def *const table[] = {
    &gir_pass_cse,
    &gir_pass_dce,
    &gir_pass_fuse_slice_scatter,
    &gir_pass_fuse_elementwise,
    &gir_pass_fuse_duplicate_elementwise,
    &gir_pass_split_slice_scatter,
};

const gir_pass_def *gir_pass_at(size_t index) {
  return index < GIR_COUNT_OF(table) ? table[index] : NULL;
}

const gir_pass_def *gir_pass_find(const char *name) {
  for (size_t i = 0; i < GIR_COUNT_OF(table); i++)
    if (strcmp(table[i]->name, name) == 0)
      return table[i];
  return NULL;
}
