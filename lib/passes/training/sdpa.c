/* The rules are those of PyTorch 2.11, in ATen's sdp_utils.cpp and attention.cpp. */
#include "passes/training/sdpa.h"

#include "ops/attention.h"
#include "ops/formula.h"
#include "ops/language_model.h"
#include "ops/rules.h"
#include "ops/scores.h"
#include "passes/rewriter.h"
#include "passes/sequence.h"
#include "passes/training/attention.h"
#include "passes/training/training.h"

#include <math.h>

#define MATH_SCOPE "sdpa_math"

enum { BATCH, HEADS, SEQ, DIM };
enum { Q, K, V, MASK, MASK_OF_GRADIENT = 6 };
enum { WIDEST_HEAD = 256, VECTOR_BYTES = 16 };

static bool has_mask(const gir_op *op) {
  return op->def == &gir_op_attention ? gir_attention_has_mask(op)
                                      : op->operand_count > MASK_OF_GRADIENT;
}

/* Then it runs as FlashAttention 3 or FlashMLA would run it. */
static bool is_beyond_sdpa(const gir_op *op) {
  return gir_attention_has_sinks(op) ||
         (op->def == &gir_op_attention && gir_attention_is_absorbed(op));
}

static bool is_too_wide(const gir_type *x) {
  return gir_dim_is_static(x->dims[DIM]) && x->dims[DIM] > WIDEST_HEAD;
}

static bool is_aligned(const gir_type *x) {
  return !gir_dim_is_static(x->dims[DIM]) ||
         x->dims[DIM] % (VECTOR_BYTES / gir_dtype_size(x->dtype)) == 0;
}

/* transformers leaves shared heads to SDPA only where FlashAttention could take them. */
static bool repeats_heads(const gir_graph *graph, const gir_op *op) {
  const gir_type *k = gir_op_operand_type(graph, op, K), *v = gir_op_operand_type(graph, op, V);
  return k->dims[HEADS] != gir_op_operand_type(graph, op, Q)->dims[HEADS] &&
         (has_mask(op) || k->dims[DIM] != v->dims[DIM] || is_too_wide(k)) &&
         (gir_graph_metadata(graph, GIR_META_MODEL_TYPE) ||
          gir_graph_metadata(graph, GIR_META_GENERATES) || gir_op_attr(op, "history"));
}

/* The fused kernels need a mask whose keys lie side by side, which one number's do not. */
static bool has_uniform_mask(const gir_graph *graph, const gir_op *op) {
  const gir_op *mask = op->def == &gir_op_attention && has_mask(op)
                           ? gir_value_producer(graph, op->operands[MASK])
                           : NULL;
  return mask && mask->def == &gir_op_expand && gir_op_operand_type(graph, mask, 0)->rank == 0;
}

/* Nor do those of T5's transposed bias. An elementwise op keeps the order of its operand. */
static bool has_strided_mask(const gir_graph *graph, const gir_op *op) {
  const gir_op *maker = op->def == &gir_op_attention && has_mask(op)
                            ? gir_value_producer(graph, op->operands[MASK])
                            : NULL;
  while (maker && GIR_OP_IS_ONE_OF(maker, &gir_op_cast, &gir_op_where))
    maker = gir_value_producer(graph, maker->operands[maker->def == &gir_op_where]);
  if (!gir_op_is(maker, &gir_op_transpose))
    return false;
  gir_dims order = gir_op_dims(maker, "perm");
  return gir_axis(order.items[order.count - 1], order.count) != order.count - 1;
}

gir_sdpa_backend gir_sdpa_backend_of(const gir_graph *graph, const gir_op *op,
                                     gir_sdpa_level level) {
  const gir_type *q = gir_op_operand_type(graph, op, Q), *v = gir_op_operand_type(graph, op, V);
  bool is_half = q->dtype == GIR_F16 || q->dtype == GIR_BF16;
  bool is_narrow = is_half && !is_too_wide(q) && !is_too_wide(v);
  bool is_vectorized = is_aligned(q) && is_aligned(v);
  if (is_beyond_sdpa(op))
    return GIR_BACKEND_FLASH;
  if (level != GIR_SDPA_ANY && (has_uniform_mask(graph, op) || has_strided_mask(graph, op)))
    return GIR_BACKEND_MATH;
  if (level == GIR_SDPA_CUDNN && is_narrow && is_vectorized && v->dims[SEQ] != 1)
    return GIR_BACKEND_CUDNN;
  if (level == GIR_SDPA_ANY ||
      (level >= GIR_SDPA_FLASH && is_narrow && !has_mask(op) && q->dims[DIM] == v->dims[DIM]))
    return GIR_BACKEND_FLASH;
  bool has_kernel = q->dtype == GIR_BF16 ? level >= GIR_SDPA_FLASH : q->dtype != GIR_F64;
  bool shares_heads = v->dims[HEADS] != q->dims[HEADS] && !repeats_heads(graph, op);
  return has_kernel && is_vectorized && !shares_heads ? GIR_BACKEND_EFFICIENT : GIR_BACKEND_MATH;
}

static bool has_bool_mask(const gir_graph *graph, const gir_op *op) {
  return has_mask(op) && gir_op_operand_type(graph, op, MASK)->dtype == GIR_BOOL;
}

static bool falls_back(const gir_graph *graph, const gir_op *op, gir_sdpa_level level) {
  return op->result_count == 1 && gir_sdpa_backend_of(graph, op, level) == GIR_BACKEND_MATH;
}

static bool is_rewritten(const gir_graph *graph, const gir_op *op, gir_sdpa_level level) {
  return op->def == &gir_op_attention && !is_beyond_sdpa(op) &&
         (has_bool_mask(graph, op) || falls_back(graph, op, level) ||
          (level != GIR_SDPA_ANY && repeats_heads(graph, op)));
}

static gir_value run_math(gir_builder *b, const gir_op *op, const gir_value *operands) {
  const gir_type *type = gir_builder_type_of(b, operands[Q]);
  gir_dtype wide = gir_accumulator_dtype(type->dtype);
  gir_enter_attention_scope(b, op, MATH_SCOPE);
  gir_value x[MASK];
  for (size_t i = Q; i <= V; i++)
    x[i] = gir_cast(b, operands[i], wide);
  for (size_t i = K; i <= V; i++)
    x[i] = gir_repeat_heads(b, x[i], type->dims[HEADS]);
  gir_value mask = has_mask(op) ? operands[MASK] : GIR_NO_VALUE;
  gir_dtype of_mask = has_mask(op) ? gir_builder_type_of(b, mask)->dtype : GIR_BOOL;
  gir_scoring scoring = {gir_lowest_score(of_mask == GIR_BOOL ? wide : of_mask),
                         .scales_queries = true};
  /* PyTorch puts the root of the scale on q and on k, even if it is 1. This costs the same. */
  gir_value keys = gir_times(b, gir_swap_axes(b, x[K], SEQ, DIM), 1);
  if (gir_op_attr(op, "scale") && gir_op_float(op, "scale") == 1)
    x[Q] = gir_times(b, x[Q], 1);
  gir_value scores = gir_attention_scores(b, op, x[Q], keys, mask, scoring).scores;
  gir_value weights = gir_drop_weights(b, gir_unary(b, &gir_op_softmax, scores));
  gir_cast(b, weights, type->dtype); /* The backend returns these too, and SDPA drops them. */
  return gir_cast(b, gir_matmul(b, weights, x[V]), type->dtype);
}

static gir_status rewrite(gir_rewriter *rw, const gir_op *op) {
  gir_sdpa_level level = rw->options->training.sdpa;
  gir_value *operands = is_rewritten(rw->old, op, level) ? gir_rewriter_operands(rw, op) : NULL;
  if (!operands)
    return gir_rewriter_keep(rw, op);
  gir_builder *b = rw->builder;
  const gir_type *q = gir_op_operand_type(rw->old, op, Q);
  for (size_t i = K; i <= V && level != GIR_SDPA_ANY && repeats_heads(rw->old, op); i++)
    operands[i] = gir_repeat_heads(b, operands[i], q->dims[HEADS]);
  if (falls_back(rw->old, op, level))
    return gir_rewriter_map(rw, op->first_result, run_math(b, op, operands));
  if (has_bool_mask(rw->old, op))
    operands[MASK] = gir_additive_mask(b, operands[MASK], q->dtype, -INFINITY);
  return gir_rewriter_keep_with_operands(rw, op, operands);
}

static const gir_pass_def sdpa = {
    .name = "sdpa",
    .rewrite = rewrite,
};

/* Every window is taken to be filled. */
static gir_status run_on_hopper(gir_graph **out, const gir_graph *graph, gir_diags *diags) {
  gir_pass_options options = GIR_DEFAULT_PASS_OPTIONS;
  options.training =
      (gir_training_options){.sdpa = GIR_SDPA_CUDNN, .longest_masked_window = INT32_MAX};
  static const gir_pass_def *const passes[] = {&gir_pass_mask_windows, &sdpa, NULL};
  return gir_passes_run(out, passes, graph, &options, diags);
}

const gir_pass_def gir_pass_sdpa = {
    .name = "sdpa",
    .summary = "Give attention the masks, copies and fallback that PyTorch runs on an H100.",
    .transform = run_on_hopper,
};

const gir_pass_def *gir_attention_pass(const gir_graph *graph,
                                       const gir_training_options *options) {
  if (options->eager_attention)
    return &gir_pass_eager_attention;
  GIR_FOR_EACH_OP (op, graph)
    if (is_rewritten(graph, op, options->sdpa))
      return &sdpa;
  return NULL;
}

bool gir_is_sdpa_softmax(const gir_op *op) {
  return op->def == &gir_op_softmax && strstr(op->tags->scope, MATH_SCOPE);
}
