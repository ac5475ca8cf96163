/* What PyTorch does around its kernels on images: the copies that bring operands into a kernel's
 * memory format, a convolution's bias, and the memory that all those and cuDNN take for a moment.
 */
#ifndef GIR_COST_FRAMEWORK_IMAGES_H
#define GIR_COST_FRAMEWORK_IMAGES_H

#include "cost/framework/dispatch.h"
#include "cost/simulator/events.h"

static inline bool gir_is_image_kernel(const gir_kernel *kernel) {
  return kernel->family == GIR_FAMILY_CONV || kernel->family == GIR_FAMILY_DEPTHWISE ||
         kernel->family == GIR_FAMILY_IMAGE;
}

/* The add_ of a bias, which cannot load vectors because it broadcasts. */
gir_kernel gir_bias_kernel(const gir_type *result);

/* Appends the op's own kernel, and those before and after it. */
void gir_dispatch_image_kernel(gir_kernels *out, const gir_layout *layout, const gir_op *op,
                               const gir_kernel *kernel);

/* What any op takes beside its results. `tf32` tells whether f32 convolutions use tensor cores. */
gir_scratch gir_image_scratch(const gir_layout *layout, const gir_op *op, bool tf32);

#endif
