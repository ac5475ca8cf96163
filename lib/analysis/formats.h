/* PyTorch's memory formats. A batch of images is [batch, channels, ...] whichever way it lies:
 * row-major, or with the channels of a pixel side by side. */
#ifndef GIR_ANALYSIS_FORMATS_H
#define GIR_ANALYSIS_FORMATS_H

#include "analysis/layout.h"

/* For a rank of 3 or more. */
gir_strides gir_strides_channels_last(gir_dims dims);

/* Whether the value's axes are in that order, as for Tensor::suggest_memory_format. It need not be
 * dense. With one channel or one pixel, the two formats are the same, and this is false. */
bool gir_lies_channels_last(const gir_layout *layout, gir_value value);
bool gir_steps_lie_channels_last(gir_dims dims, const int64_t *steps);
/* Whether it is dense, in the format that is asked for. */
bool gir_is_contiguous(const gir_layout *layout, gir_value value, bool channels_last);

/* The format in which a convolution, a pool, a resize, a batch norm or the gradient of one runs.
 * Only the values before the op need to have been placed. */
bool gir_runs_channels_last(const gir_layout *layout, const gir_op *op);

/* These two tell the layout where to put a value. */
bool gir_arrives_channels_last(const gir_layout *layout, const gir_input *input);
bool gir_writes_channels_last(const gir_layout *layout, const gir_op *op, gir_value result);

/* The gradient of a max_pool is a scatter to the indices that the pool saved. Gives that pool, or
 * NULL for any other op. */
const gir_op *gir_pool_of_gradient(const gir_graph *graph, const gir_op *op);

#endif
