/* The memory that PyTorch's kernels take beside their results. images.h has that of images. */
#ifndef GIR_COST_FRAMEWORK_SCRATCH_H
#define GIR_COST_FRAMEWORK_SCRATCH_H

#include "analysis/layout.h"

/* It is taken after the op's results, and given back as the op ends. */
int64_t gir_scratch_bytes(const gir_layout *layout, const gir_op *op);

#endif
