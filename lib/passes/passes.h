/* Every pass, and the table that finds one by name. */
#ifndef GIR_PASSES_PASSES_H
#define GIR_PASSES_PASSES_H

#include "passes/pass.h"

extern const gir_pass_def gir_pass_cse, gir_pass_dce;
extern const gir_pass_def gir_pass_fuse_slice_scatter, gir_pass_fuse_elementwise,
    gir_pass_fuse_duplicate_elementwise, gir_pass_split_slice_scatter;

/* NULL past the last, or if there is no such pass. */
const gir_pass_def *gir_pass_at(size_t index);
const gir_pass_def *gir_pass_find(const char *name);

#endif
