#include "profile/causes.h"

#include "cost/framework/dispatch.h"
#include "cost/model/describe.h"
#include "cost/model/rates.h"
#include "support/words.h"

#include <math.h>

const gir_cause_words gir_causes[GIR_CAUSE_COUNT] = {
    [GIR_CAUSE_NONE] = {"", ""},
    [GIR_CAUSE_UNALIGNED] = {"unaligned sizes",
                             "pad the matrices' sizes, such as the vocabulary, to multiples of 64"},
    [GIR_CAUSE_NO_TF32] = {"f32 without TF32",
                           "set_float32_matmul_precision(\"high\"), or cudnn.allow_tf32"},
    [GIR_CAUSE_FALLBACK_ATTENTION] =
        {"fallback attention",
         "give SDPA a dtype, mask and head size that a fused backend supports"},
    [GIR_CAUSE_NCHW] = {"NCHW in 16 bits", "move the model and its input to torch.channels_last"},
    [GIR_CAUSE_UNFUSED_OPTIMIZER] = {"unfused optimizer", "give the optimizer fused=True"},
    [GIR_CAUSE_PAGEABLE] = {"pageable memory", "pin the host's tensors, as with pin_memory=True"},
};

typedef struct detective {
  gir_remedies *out;
  gir_step_calls *calls;
  const gir_gpu *gpu;
  bool failed;
} detective;

static gir_step_call *call_of_op(const detective *d, size_t op) {
  return &d->calls->calls.items[d->calls->call_of_op[op]];
}

static const gir_kernel *kernel_of(const detective *d, const gir_step_call *call) {
  static const gir_kernel none = {GIR_FAMILY_COUNT};
  return call->kernel_count ? &d->calls->kernels.items[call->first_kernel] : &none;
}

static uint32_t *remedy_of(const detective *d, const gir_step_call *call) {
  return &d->out->of_call[call - d->calls->calls.items];
}

/* The calls that it replaces are then given to `blame`. */
static void begin_remedy(detective *d, gir_cause cause, const gir_kernel *kernels,
                         const double *repeats, size_t count) {
  gir_remedy remedy = {cause, d->calls->kernels.count, count};
  for (size_t i = 0; i < count; i++) {
    remedy.repeats[i] = repeats[i];
    d->failed |= !gir_keep_step_kernel(d->calls, kernels[i], 0);
  }
  d->failed |= !GIR_VEC_PUSH(&d->out->list, remedy);
}

static void blame(detective *d, const gir_step_call *call) {
  if (d->failed || *remedy_of(d, call))
    return;
  *remedy_of(d, call) = (uint32_t)d->out->list.count;
  d->out->list.items[d->out->list.count - 1].measured_us += call->measured_us;
}

static bool is_half(gir_dtype dtype) { return dtype == GIR_F16 || dtype == GIR_BF16; }

/* Gives the cause, and makes the kernel the one without it. A matrix of a few rows or columns is
 * bound by memory on any unit. */
static gir_cause put_right(gir_kernel *kernel, const gir_gpu *gpu, bool has_nchw_convs) {
  enum { NARROWEST = 16 };
  bool is_matmul = kernel->family == GIR_FAMILY_MATMUL, is_conv = kernel->family == GIR_FAMILY_CONV;
  const gir_product *p = &kernel->matmul.product;
  if (is_matmul && fmin(fmin(p->m, p->n), p->k) < NARROWEST)
    return GIR_CAUSE_NONE;
  if ((is_matmul || is_conv) && kernel->dtype == GIR_F32 && !kernel->allows_tf32 &&
      gpu->tf32_tflops > 0) {
    kernel->allows_tf32 = true;
    return GIR_CAUSE_NO_TF32;
  }
  gir_matmul_shape *s = &kernel->matmul;
  if (is_matmul && gir_product_unit(gpu, kernel->dtype, kernel->allows_tf32).is_tensor_core &&
      fmin(s->operand_alignment, s->result_alignment) < GIR_VECTOR_BYTES) {
    s->operand_alignment = s->result_alignment = GIR_LINE_BYTES;
    return GIR_CAUSE_UNALIGNED;
  }
  bool is_image =
      kernel->family == GIR_FAMILY_IMAGE && kernel->image.routine != GIR_IMAGE_GROUP_NORM;
  bool *is_channels_last =
      is_image ? &kernel->image.is_channels_last : &kernel->conv.is_channels_last;
  if (!has_nchw_convs || !(is_image || is_conv || kernel->family == GIR_FAMILY_DEPTHWISE) ||
      !is_half(kernel->dtype) || *is_channels_last)
    return GIR_CAUSE_NONE;
  *is_channels_last = true;
  kernel->library = is_image ? kernel->library : GIR_LIBRARY_CUDNN;
  return GIR_CAUSE_NCHW;
}

static void examine_kernels(detective *d) {
  gir_step_calls *calls = d->calls;
  bool has_nchw_convs = false, has_tf32_convs = false;
  for (size_t i = 0; i < calls->calls.count; i++) {
    const gir_kernel *k = kernel_of(d, &calls->calls.items[i]);
    if (k->family != GIR_FAMILY_CONV)
      continue;
    has_tf32_convs |= k->allows_tf32;
    has_nchw_convs |= is_half(k->dtype) && !k->conv.is_channels_last && k->conv.rows > 1 &&
                      gir_product_unit(d->gpu, k->dtype, false).is_tensor_core;
  }
  for (size_t i = 0; i < calls->calls.count && !d->failed; i++) {
    const gir_step_call *call = &calls->calls.items[i];
    gir_kernel kernels[GIR_MAX_KERNELS_OF_CALL];
    double repeats[GIR_MAX_KERNELS_OF_CALL];
    gir_cause cause = GIR_CAUSE_NONE;
    for (size_t k = 0; k < call->kernel_count; k++) {
      kernels[k] = calls->kernels.items[call->first_kernel + k];
      repeats[k] = call->count;
      cause = put_right(&kernels[k], d->gpu, has_nchw_convs);
    }
    /* cuDNN may pass over TF32 for a shape although it is allowed. */
    bool is_choice =
        cause == GIR_CAUSE_NO_TF32 && kernels[0].family == GIR_FAMILY_CONV && has_tf32_convs;
    if (cause == GIR_CAUSE_NONE || is_choice || *remedy_of(d, call))
      continue;
    begin_remedy(d, cause, kernels, repeats, call->kernel_count);
    blame(d, call);
  }
}

/* The scores of an attention that is not fused: `count` matrices, with a column more for a sink. */
typedef struct scores {
  double count, queries, keys;
} scores;

static bool are_scores(scores s, double count, double rows, double columns) {
  return count == s.count && ((rows == s.queries && fabs(columns - s.keys) <= 1) ||
                              (columns == s.queries && fabs(rows - s.keys) <= 1));
}

static bool holds_scores(scores s, const gir_given *x) {
  size_t rank = x->dims.count;
  return x->kind == GIR_GIVEN_TENSOR && rank > 2 &&
         are_scores(s, gir_volume((gir_dims){x->dims.items, rank - 2}),
                    (double)x->dims.items[rank - 2], (double)x->dims.items[rank - 1]);
}

static bool touches_scores(const detective *d, scores s, const gir_step_call *call) {
  const gir_kernel *kernel = kernel_of(d, call);
  const gir_product *p = &kernel->matmul.product;
  bool touches = kernel->family == GIR_FAMILY_MATMUL && are_scores(s, p->batch, p->m, p->n);
  for (size_t i = 0; i < call->call.count && kernel->family != GIR_FAMILY_ATTENTION; i++) {
    const gir_given *given = &call->call.arguments[i];
    touches |= holds_scores(s, given->count > 0 ? given->items : given);
  }
  return touches;
}

/* If SDPA fell back, its own call has the dtype before the cast to f32, and the mask. */
static gir_dtype read_sdpa(detective *d, gir_attention_shape *s, gir_dtype dtype, size_t op) {
  enum { MASK = 3, DROPOUT, CAUSAL };
  const gir_trace *trace = d->calls->step->trace;
  uint32_t event = gir_enclosing_call(trace, d->calls->step->ops.items[op].event,
                                      "aten::scaled_dot_product_attention");
  gir_op_call call;
  if (event == GIR_NONE)
    return dtype;
  d->failed |= !gir_read_recorded_call(&call, &d->calls->arena, trace, event);
  s->has_mask = gir_call_at(&call, MASK)->kind == GIR_GIVEN_TENSOR;
  s->has_dropout = gir_call_at(&call, DROPOUT)->number > 0;
  s->is_causal = gir_call_at(&call, CAUSAL)->number > 0 && s->queries > 1;
  return gir_call_at(&call, 0)->kind == GIR_GIVEN_TENSOR ? call.arguments->dtype : dtype;
}

/* That of most FLOPs. A fallback may compute in f32 in a model of 16 bits. */
static gir_dtype main_dtype(const detective *d) {
  double flops[GIR_DTYPE_COUNT] = {0};
  gir_dtype found = GIR_F32;
  for (size_t i = 0; i < d->calls->calls.count; i++) {
    const gir_kernel *kernel = kernel_of(d, &d->calls->calls.items[i]);
    if (kernel->family != GIR_FAMILY_MATMUL)
      continue;
    gir_dtype dtype = gir_dtype_size(kernel->dtype) < 2 ? GIR_BF16 : kernel->dtype;
    flops[dtype] += kernel->flops * d->calls->calls.items[i].count;
    found = flops[dtype] > flops[found] ? dtype : found;
  }
  return found;
}

static gir_library best_attention(const gir_gpu *gpu, gir_dtype dtype) {
  gir_sdpa_level level = gir_sdpa_level_of(gpu);
  if (!is_half(dtype) || level == GIR_SDPA_BEFORE_AMPERE)
    return GIR_LIBRARY_EFFICIENT;
  return level == GIR_SDPA_CUDNN ? GIR_LIBRARY_CUDNN : GIR_LIBRARY_FLASH;
}

/* Whether the product of this op is followed by a softmax of its result, and that by a product. */
static bool begins_attention(const detective *d, size_t op, scores s) {
  enum { MOST_OPS = 32 };
  bool has_softmax = false;
  for (size_t i = op + 1; i < d->calls->step->ops.count && i < op + MOST_OPS; i++) {
    const gir_step_call *call = call_of_op(d, i);
    if (kernel_of(d, call)->family == GIR_FAMILY_MATMUL)
      return has_softmax && touches_scores(d, s, call);
    has_softmax |= strstr(call->call.name, "softmax") && !strstr(call->call.name, "backward") &&
                   touches_scores(d, s, call);
  }
  return false;
}

/* Every call that reads or writes such scores, in either pass, would be part of the fused kernels.
 */
static void fuse_attention(detective *d, size_t op, scores s) {
  gir_kernel product = *kernel_of(d, call_of_op(d, op));
  gir_attention_shape shape = {1,
                               s.count,
                               s.count,
                               s.queries,
                               s.keys,
                               .key_width = product.matmul.product.k,
                               .value_width = product.matmul.product.k};
  gir_dtype dtype = read_sdpa(d, &shape, main_dtype(d), op);
  gir_kernel kernels[2];
  double repeats[2] = {0};
  for (size_t pass = 0; pass < 2; pass++) {
    shape.is_gradient = pass;
    kernels[pass] = gir_attention_kernel(shape, dtype, best_attention(d->gpu, dtype));
  }
  gir_step_call *first = d->calls->calls.items, *end = first + d->calls->calls.count;
  for (const gir_step_call *call = first; call < end; call++)
    if (strstr(call->call.name, "softmax") && touches_scores(d, s, call))
      repeats[strstr(call->call.name, "backward") != NULL] += call->count;
  begin_remedy(d, GIR_CAUSE_FALLBACK_ATTENTION, kernels, repeats, 2);
  for (const gir_step_call *call = first; call < end; call++)
    if (touches_scores(d, s, call))
      blame(d, call);
}

/* The memory-efficient backend is a fallback too, where the GPU has a faster one. */
static void replace_backend(detective *d, const gir_step_call *call) {
  enum { WIDEST_HEAD = 256 };
  gir_kernel kernel = *kernel_of(d, call);
  gir_library best = best_attention(d->gpu, kernel.dtype);
  if (kernel.library != GIR_LIBRARY_EFFICIENT || best == GIR_LIBRARY_EFFICIENT ||
      kernel.attention.key_width > WIDEST_HEAD)
    return;
  kernel.library = best;
  kernel.attention.has_mask &= best != GIR_LIBRARY_FLASH;
  begin_remedy(d, GIR_CAUSE_FALLBACK_ATTENTION, &kernel, &call->count, 1);
  blame(d, call);
}

static void examine_attention(detective *d) {
  for (size_t i = 0; i < d->calls->calls.count && !d->failed; i++) {
    const gir_step_call *call = &d->calls->calls.items[i];
    const gir_kernel *kernel = kernel_of(d, call);
    if (kernel->family == GIR_FAMILY_ATTENTION) {
      replace_backend(d, call);
    } else if (kernel->family == GIR_FAMILY_MATMUL && !*remedy_of(d, call)) {
      scores s = {kernel->matmul.product.batch, kernel->matmul.product.m, kernel->matmul.product.n};
      if (begins_attention(d, call->first_op, s))
        fuse_attention(d, call->first_op, s);
    }
  }
}

static gir_tensor_list updated_by(const gir_step_call *call) {
  const gir_given *first = gir_call_at(&call->call, 0);
  gir_tensor_list each = call->call.list;
  if (first->kind == GIR_GIVEN_TENSOR)
    each = (gir_tensor_list){1, gir_volume(first->dims)};
  return (gir_tensor_list){each.tensors * call->count, each.elements * call->count};
}

/* Adam ends with one addcdiv for each parameter, and SGD with momentum begins with one mul. Other
 * optimizers have no fused form. */
static void examine_optimizer(detective *d) {
  const gir_recorded_step *step = d->calls->step;
  gir_op_call fused = {.kernel = "multi_tensor_apply_kernel", .cold_share = 1};
  gir_step_call *first = d->calls->calls.items, *end = first + d->calls->calls.count;
  for (const gir_step_call *call = first; call < end; call++) {
    gir_text name = gir_call_base_name(&call->call);
    uint32_t event = step->ops.items[call->first_op].event;
    uint32_t update = gir_enclosing_call(step->trace, event, "Optimizer.step#");
    if (update == GIR_NONE || call->kernel_count == 0)
      continue;
    const char *optimizer = gir_trace_name(step->trace, step->trace->events.items[update].name);
    bool is_sgd = strstr(optimizer, "#SGD."),
         is_adam = strstr(optimizer, "Adam.") || strstr(optimizer, "AdamW.");
    if (!gir_is_among(name, is_sgd    ? "mul _foreach_mul"
                            : is_adam ? "addcdiv _foreach_addcdiv"
                                      : ""))
      continue;
    fused.name = is_sgd ? "aten::_fused_sgd_" : "aten::_fused_adamw_";
    fused.list_dtype = kernel_of(d, call)->dtype;
    fused.list.tensors += updated_by(call).tensors;
    fused.list.elements += updated_by(call).elements;
  }
  gir_kernel kernels[GIR_MAX_KERNELS_OF_CALL];
  if (!fused.name || gir_describe_call(kernels, &fused) != 1)
    return;
  begin_remedy(d, GIR_CAUSE_UNFUSED_OPTIMIZER, kernels, (const double[]){1}, 1);
  for (const gir_step_call *call = first; call < end; call++)
    if (call->is_update && kernel_of(d, call)->family == GIR_FAMILY_ELEMENTWISE &&
        !strstr(call->call.name, "_fused_"))
      blame(d, call);
}

bool gir_find_remedies(gir_remedies *out, gir_step_calls *calls, const gir_gpu *gpu) {
  *out = (gir_remedies){.of_call = GIR_ARENA_NEW(&calls->arena, uint32_t, calls->calls.count + 1)};
  detective d = {out, calls, gpu, !out->of_call};
  if (d.failed || calls->calls.count == 0)
    return !d.failed;
  examine_attention(&d);
  examine_optimizer(&d);
  examine_kernels(&d);
  return !d.failed;
}
