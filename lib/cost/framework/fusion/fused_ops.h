/* The ops of a static graph that share kernels, as under torch.compile or Liger.
 *
 * The graph stays as it is, so it can be sharded, printed and run. What changes is who launches
 * what, and the layout: a value that never leaves its kernel has a storage of no bytes. */
#ifndef GIR_COST_FRAMEWORK_FUSION_FUSED_OPS_H
#define GIR_COST_FRAMEWORK_FUSION_FUSED_OPS_H

#include "cost/framework/dispatch.h"

typedef struct gir_access {
  uint32_t storage;
  double bytes;
  bool writes;
  bool may_be_overwritten; /* A read of each element, for the results' elements in its place. */
} gir_access;

typedef struct gir_fused_kernel {
  const gir_access *accesses;
  size_t access_count;
  gir_stream_shape shape;
  double flops;
} gir_fused_kernel;

typedef struct gir_fused_op {
  bool is_absorbed;               /* It has no kernels of its own. */
  const gir_fused_kernel *kernel; /* NULL, or the one that is launched in its place. */
  /* If not 0, its kernels are launched so many times, each on that share of the samples. */
  int64_t chunks;
  /* Products that are one kernel, which the first of them launches. */
  const gir_op *next_merged;
  bool is_merged;
} gir_fused_op;

typedef struct gir_fused_ops {
  gir_layout *layout;
  gir_arena *arena;
  gir_fused_op *ops; /* By op. */
} gir_fused_ops;

/* Gives a region, by op, to those that are fused. The forward pass and the backward pass have one
 * each, and so may each layer of them. */
void gir_find_regions(uint32_t *regions, const gir_graph *graph, bool splits_layers,
                      bool (*is_fused)(const gir_graph *graph, const gir_op *op));

/* Ops with different regions share no kernel, and those of region 0 are left alone. Gives the rest
 * their kernels as Inductor would, and brings the layout's lifetimes into line. False if memory is
 * short. */
bool gir_fuse_regions(gir_fused_ops *fused, const uint32_t *region_of_op);

/* Runs the head and its cross-entropy a chunk of tokens at a time, as Liger does. False, with
 * nothing changed, unless the step has a loss on logits that come from a linear layer. */
bool gir_chunk_loss(gir_fused_ops *fused);

/* Lets each fused kernel write over what it is the last to read. `is_borrowed` may be NULL, and
 * tells by storage what belongs to the caller. */
void gir_overwrite_dead_operands(const gir_fused_ops *fused, const bool *is_borrowed);
/* Does that for the kernel of the op with that index. */
void gir_overwrite_operands_of(const gir_fused_ops *fused, uint32_t index, const bool *is_borrowed);
/* And for one of its results. False if the sizes or the lives differ. */
bool gir_overwrite_storage(gir_layout *layout, uint32_t op_index, uint32_t result, uint32_t dead);

/* From what the op would ask of a device by itself, to what it does ask. */
void gir_count_fused_work(gir_work *work, const gir_fused_ops *fused, const gir_op *op);
void gir_dispatch_fused(gir_kernels *out, gir_dispatcher *dispatcher, const gir_op *op,
                        const gir_fused_kernel *kernel);
/* From the kernels of a whole product, to those of one chunk. */
void gir_chunk_product(gir_kernels *kernels, double chunks);

#endif
