#include "cost/framework/fusion/fused_ops.h"

#include "passes/training/training.h"
#include "support/text.h"

void gir_find_regions(uint32_t *regions, const gir_graph *graph, bool splits_layers,
                      bool (*is_fused)(const gir_graph *graph, const gir_op *op)) {
  uint32_t region = 1;
  gir_text layer = {0};
  bool was_forward = true;
  GIR_FOR_EACH_OP (op, graph) {
    bool is_forward = op->tags->phase == GIR_PHASE_FORWARD;
    gir_text own = splits_layers ? gir_layer_scope(op->tags->scope) : layer;
    region += is_forward != was_forward || (own.size && !gir_text_equal(own, layer));
    layer = own.size ? own : layer;
    was_forward = is_forward;
    regions[gir_op_index(graph, op)] = is_fused(graph, op) ? region : 0;
  }
}

bool gir_overwrite_storage(gir_layout *layout, uint32_t op_index, uint32_t result, uint32_t dead) {
  gir_storage *old = &layout->storages[dead];
  const gir_storage *made = &layout->storages[result];
  if (old->is_input || old->last != op_index || old->first >= op_index || made->first != op_index ||
      old->bytes != made->bytes)
    return false;
  /* The two stay apart, so that each is shown as what it is, and one ends as the other begins. */
  old->last--;
  return true;
}

void gir_overwrite_operands_of(const gir_fused_ops *fused, uint32_t index,
                               const bool *is_borrowed) {
  const gir_fused_kernel *kernel = fused->ops[index].kernel;
  for (size_t w = 0; kernel && w < kernel->access_count; w++) {
    for (size_t r = 0; kernel->accesses[w].writes && r < kernel->access_count; r++) {
      const gir_access *read = &kernel->accesses[r];
      if (read->may_be_overwritten && !(is_borrowed && is_borrowed[read->storage]) &&
          gir_overwrite_storage(fused->layout, index, kernel->accesses[w].storage, read->storage))
        break;
    }
  }
}

void gir_overwrite_dead_operands(const gir_fused_ops *fused, const bool *is_borrowed) {
  for (uint32_t index = 0; index < fused->layout->graph->ops.count; index++)
    gir_overwrite_operands_of(fused, index, is_borrowed);
}

static double bytes_of(const gir_fused_kernel *kernel) {
  double bytes = 0;
  for (size_t i = 0; i < kernel->access_count; i++)
    bytes += kernel->accesses[i].bytes;
  return bytes;
}

void gir_count_fused_work(gir_work *work, const gir_fused_ops *fused, const gir_op *op) {
  const gir_fused_op *own = &fused->ops[gir_op_index(fused->layout->graph, op)];
  if (!own->is_absorbed)
    return;
  *work = (gir_work){0};
  if (!own->kernel)
    return;
  double calls = (double)gir_max_i64(own->chunks, 1);
  work->counts.flops = (gir_int128)(calls * own->kernel->flops);
  work->bytes_moved = (gir_int128)(calls * bytes_of(own->kernel));
  work->launches = work->bytes_moved > 0;
}

void gir_dispatch_fused(gir_kernels *out, gir_dispatcher *dispatcher, const gir_op *op,
                        const gir_fused_kernel *kernel) {
  double bytes = bytes_of(kernel), cold = 0;
  for (size_t i = 0; i < kernel->access_count; i++) {
    const gir_access *access = &kernel->accesses[i];
    double share = gir_touch_storage(dispatcher, access->storage, bytes);
    cold += access->writes ? 0 : share * access->bytes;
  }
  dispatcher->traffic += bytes;
  /* A generated kernel computes in f32, whatever it loads. */
  gir_dtype dtype = gir_op_result_type(dispatcher->layout->graph, op, 0)->dtype;
  *out = (gir_kernels){.count = 1};
  out->items[0] = (gir_kernel){.family = GIR_FAMILY_ELEMENTWISE,
                               .dtype = dtype == GIR_F64 ? GIR_F64 : GIR_F32,
                               .flops = kernel->flops,
                               .bytes = bytes,
                               .cold_bytes = cold,
                               .stream = kernel->shape,
                               .library = GIR_LIBRARY_TRITON,
                               .op_name = "triton"};
}
