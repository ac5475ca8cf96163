#include "passes/passes.h"

#include "passes/compile/compile.h"
#include "passes/model/model.h"
#include "passes/partition/partition.h"
#include "passes/recognize/recognize.h"
#include "passes/training/sdpa.h"
#include "passes/training/training.h"

static const gir_pass_entry table[] = {
    {&gir_pass_cse},
    {&gir_pass_dce},
    {&gir_pass_recognize, .changes_rounding = true},
    {&gir_pass_simplify_algebra},
    {&gir_pass_simplify_layout},
    {&gir_pass_fold_constants},
    {&gir_pass_fuse_bias, .changes_rounding = true},
    {&gir_pass_fuse_quantization},
    {&gir_pass_fold_batch_norm, .changes_rounding = true},
    {&gir_pass_merge_concats},
    {&gir_pass_merge_slices},
    {&gir_pass_merge_matmuls, .changes_rounding = true},
    {&gir_pass_fuse_slice_scatter},
    {&gir_pass_fuse_elementwise},
    {&gir_pass_fuse_duplicate_elementwise},
    {&gir_pass_split_slice_scatter},
    {&gir_pass_grad, .changes_results = true},
    {&gir_pass_checkpoint},
    {&gir_pass_checkpoint_mamba},
    {&gir_pass_eager_attention, .changes_results = true},
    {&gir_pass_sdpa, .changes_rounding = true},
    {&gir_pass_autocast, .changes_results = true},
    {&gir_pass_mask_padding, .changes_results = true, .needs_whole_graph = true},
    {&gir_pass_cross_entropy, .changes_results = true, .needs_whole_graph = true},
    {&gir_pass_liger, .changes_rounding = true},
    {&gir_pass_fuse_mamba, .changes_rounding = true},
    {&gir_pass_compile, .changes_rounding = true},
    {&gir_pass_prefill, .changes_results = true, .needs_whole_graph = true},
    {&gir_pass_decode, .changes_results = true, .needs_whole_graph = true},
    {&gir_pass_dynamic_prefill, .changes_results = true, .needs_whole_graph = true},
    {&gir_pass_dynamic_decode, .changes_results = true, .needs_whole_graph = true},
    {&gir_pass_gather_experts, .changes_rounding = true},
    {&gir_pass_partition},
};

const gir_pass_def *const gir_optimizations[] = {
    /* Patterns are easiest to find as the exporter wrote them, and some show only once folded. */
    &gir_pass_recognize,
    /* Layout is merged before folding, so that a weight is copied once at most. */
    &gir_pass_simplify_layout,
    &gir_pass_cse,
    &gir_pass_fold_constants,
    &gir_pass_simplify_algebra,
    &gir_pass_simplify_layout,
    &gir_pass_recognize,
    /* These need stored weights as their operands, and single uses. */
    &gir_pass_fuse_bias,
    &gir_pass_fold_constants,
    &gir_pass_fold_batch_norm,
    &gir_pass_cse,
    &gir_pass_merge_matmuls,
    /* Merging slices makes room in a launch for the operands of nested concats. */
    &gir_pass_merge_slices,
    &gir_pass_merge_concats,
    &gir_pass_merge_slices,
    &gir_pass_cse,
    &gir_pass_dce,
    /* The fusions come last, because they hide ops from the other passes. */
    &gir_pass_fuse_slice_scatter,
    &gir_pass_fuse_elementwise,
    &gir_pass_fuse_duplicate_elementwise,
    &gir_pass_split_slice_scatter,
    NULL,
};

const gir_pass_entry *gir_pass_at(size_t index) {
  return index < GIR_COUNT_OF(table) ? &table[index] : NULL;
}

const gir_pass_entry *gir_pass_find(const char *name) {
  for (size_t i = 0; i < GIR_COUNT_OF(table); i++)
    if (strcmp(table[i].def->name, name) == 0)
      return &table[i];
  return NULL;
}
