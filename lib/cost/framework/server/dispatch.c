#include "cost/framework/server/kernels.h"

#include "analysis/stored.h"
#include "cost/devices/collectives.h"
#include "cost/model/describe.h"
#include "cost/model/model.h"
#include "cost/model/precision.h"
#include "cost/model/served.h"
#include "ops/attention.h"
#include "ops/encoding.h"
#include "ops/ops.h"

enum { ROWS, WEIGHT, LINEAR_SCALES, EXPERTS = 2, EXPERTS_SCALES };
/* More than lie between a layer's routing and its products, or between those. */
enum { MOST_OPS_AMONG_EXPERTS = 64 };
/* No head is as wide as the latents that all heads share. */
enum { LEAST_LATENT = 384 };
enum { NVFP4_BLOCK = 16, MX_BLOCK = 32 };
/* Up to this many tokens on a GPU, DeepEP's kernels for decoding are used. */
enum { MOST_LOW_LATENCY_TOKENS = 256 };

static gir_product_precision precision_of(const gir_dispatcher *d, const gir_op *op) {
  const gir_graph *graph = d->layout->graph;
  const gir_type *weight = gir_op_operand_type(graph, op, WEIGHT);
  size_t scales = gir_op_is(op, &gir_op_grouped_matmul) ? EXPERTS_SCALES : LINEAR_SCALES;
  if (gir_dtype_bits(weight->dtype) > 8 || scales >= op->operand_count)
    return GIR_PRECISION_16;
  const gir_type *blocks = gir_op_operand_type(graph, op, scales);
  int64_t block = gir_type_elements(weight) / gir_max_i64(gir_type_elements(blocks), 1);
  gir_product_method method = gir_op_method(op);
  bool is_float = gir_dtype_is_float(weight->dtype);
  bool narrows = method == GIR_NARROW_BOTH || (method == GIR_ANY_METHOD && is_float);
  /* A graph holds 4-bit floats as integers. Only they have scales of one byte. */
  bool is_fp4 = gir_dtype_size(blocks->dtype) == 1 && method != GIR_BITSANDBYTES;
  if (gir_dtype_bits(weight->dtype) < 8)
    return is_fp4 && block == MX_BLOCK      ? GIR_PRECISION_W4A8
           : is_fp4 && block == NVFP4_BLOCK ? GIR_PRECISION_NVFP4
                                            : GIR_PRECISION_INT4;
  if (!narrows)
    return GIR_PRECISION_W8A16;
  bool has_blocks =
      blocks->rank > 1 && gir_last_extent(blocks) > 1 && blocks->dims[blocks->rank - 2] > 1;
  return !has_blocks && !d->has_fp8_blocks ? GIR_PRECISION_FP8
         : block == MX_BLOCK               ? GIR_PRECISION_MXFP8
                                           : GIR_PRECISION_FP8_BLOCK;
}

void gir_count_product(gir_kernel *kernel) {
  gir_matmul_shape *s = &kernel->matmul;
  const gir_product *p = &s->product;
  s->result_bytes = p->batch * p->m * p->n * p->a_bytes;
  kernel->flops = 2 * p->batch * p->m * p->n * p->k;
  kernel->cold_bytes = p->batch * p->n * p->k * p->b_bytes;
  kernel->bytes = kernel->cold_bytes + p->batch * p->m * p->k * p->a_bytes + s->result_bytes;
}

/* transformers widens a router's operands first. A server multiplies them as they are. */
static gir_dtype stored_dtype(const gir_graph *graph, const gir_op *op) {
  const gir_op *source = gir_value_producer(graph, op->operands[ROWS]);
  gir_dtype own = gir_op_operand_type(graph, op, ROWS)->dtype;
  return own == GIR_F32 && gir_op_is(source, &gir_op_cast)
             ? gir_op_operand_type(graph, source, 0)->dtype
             : own;
}

static void dispatch_product(gir_kernels *out, gir_kernel kernel, const gir_dispatcher *d,
                             const gir_op *op) {
  const gir_graph *graph = d->layout->graph;
  const gir_fused_op *own = &d->fused[gir_op_index(graph, op)];
  if (own->is_merged)
    return;
  gir_product *p = &kernel.matmul.product;
  for (; own->next_merged; own = &d->fused[gir_op_index(graph, own->next_merged)])
    p->n += gir_last_extent(gir_op_result_type(graph, own->next_merged, 0));
  gir_dtype dtype = stored_dtype(graph, op);
  gir_count_product(&kernel);
  if (p->batch == 1 && (dtype == GIR_F16 || dtype == GIR_BF16)) {
    /* The norm or the activation before it quantizes its input. */
    gir_product_precision precision = precision_of(d, op);
    kernel = gir_linear_kernel(
        (gir_linear_shape){p->m, p->n, p->k, precision, precision == GIR_PRECISION_FP8}, dtype);
  }
  out->items[out->count++] = kernel;
}

/* The nearest product with experts, or NULL. `step` is 1 or -1. */
static const gir_op *nearest_experts(const gir_graph *graph, const gir_op *op, int step) {
  size_t at = gir_op_index(graph, op) + (size_t)step;
  for (int i = 0; i < MOST_OPS_AMONG_EXPERTS && at < graph->ops.count; i++, at += (size_t)step)
    if (gir_op_is(&graph->ops.items[at], &gir_op_grouped_matmul))
      return &graph->ops.items[at];
  return NULL;
}

static const gir_op *other_product(const gir_graph *graph, const gir_op *op, int step) {
  const gir_op *other = nearest_experts(graph, op, step);
  return other && other->operands[EXPERTS] == op->operands[EXPERTS] ? other : NULL;
}

typedef struct expert_group {
  double devices, picks;
  double tokens; /* Of all its devices. */
} expert_group;

/* Under ep, a product has only its share of the picks. What is dispatched is each token, repeated
 * for all of them. */
static expert_group group_of(const gir_graph *graph, const gir_op *product) {
  for (const gir_op *earlier; (earlier = other_product(graph, product, -1));)
    product = earlier;
  const gir_op *sender = gir_value_producer(graph, product->operands[ROWS]);
  bool is_routed = GIR_OP_IS_ONE_OF(sender, &gir_op_dispatch, &gir_op_local_dispatch);
  double devices = is_routed ? (double)gir_op_dim(sender, "devices") : 1;
  double picks = (double)gir_op_dim(product, "picks") * devices;
  const gir_op *repeats = is_routed ? gir_value_producer(graph, sender->operands[ROWS]) : NULL;
  if (gir_op_is(repeats, &gir_op_reshape) && gir_op_operand_type(graph, repeats, 0)->rank == 3)
    picks = (double)gir_op_operand_type(graph, repeats, 0)->dims[1];
  double rows = (double)gir_op_operand_type(graph, is_routed ? sender : product, ROWS)->dims[0];
  return (expert_group){devices, picks,
                        rows / picks * (gir_op_is(sender, &gir_op_dispatch) ? devices : 1)};
}

/* The layer's first product launches all of it. */
static void dispatch_experts(gir_kernels *out, const gir_dispatcher *d, const gir_op *op) {
  const gir_graph *graph = d->layout->graph;
  if (other_product(graph, op, -1))
    return;
  const gir_op *last = op;
  double widths = 0; /* Of the results of all products but the last. */
  for (const gir_op *next; (next = other_product(graph, last, 1)); last = next)
    widths += gir_last_extent(gir_op_result_type(graph, last, 0));
  const gir_type *rows = gir_op_operand_type(graph, op, ROWS);
  expert_group group = group_of(graph, op);
  double experts = (double)gir_op_operand_type(graph, op, WEIGHT)->dims[0] * group.devices;
  double ffn = gir_last_extent(gir_op_operand_type(graph, last, ROWS));
  gir_experts_shape shape = {
      gir_route(group.tokens, group.picks, experts, group.devices, GIR_USUAL_SKEW),
      gir_last_extent(rows), ffn, precision_of(d, op), .lacks_gate = widths <= ffn};
  out->items[out->count++] = gir_experts_kernel(shape, rows->dtype, d->library);
}

gir_kernel gir_choose_exchange(gir_exchange_shape shape, gir_library server) {
  shape.method = server == GIR_LIBRARY_TRTLLM              ? GIR_EXCHANGE_TWO_SIDED
                 : shape.tokens <= MOST_LOW_LATENCY_TOKENS ? GIR_EXCHANGE_LOW_LATENCY
                                                           : GIR_EXCHANGE_NORMAL;
  gir_kernel kernel = gir_exchange_kernel(shape);
  kernel.library = server;
  return kernel;
}

static gir_kernel exchange(const gir_dispatcher *d, const gir_op *op, const gir_op *product) {
  const gir_graph *graph = d->layout->graph;
  bool is_combine = gir_op_is(op, &gir_op_combine);
  const gir_type *own =
      is_combine ? gir_op_result_type(graph, op, 0) : gir_op_operand_type(graph, op, ROWS);
  gir_collective_shape collective = gir_collective_shape_of(graph, op);
  double picks = group_of(graph, product).picks;
  bool is_narrow = !is_combine && gir_narrows_input(precision_of(d, product));
  return gir_choose_exchange(
      (gir_exchange_shape){.group = gir_collective_group(d->gpu, &collective),
                           .tokens = (double)own->dims[0] / picks,
                           .row_bytes = gir_last_extent(own) *
                                        (is_narrow ? 1 : (double)gir_dtype_size(own->dtype)),
                           .experts = (double)gir_op_dim(op, "count"),
                           .picks = picks,
                           .is_combine = is_combine},
      d->library);
}

/* A paged cache needs no mask. */
static gir_kernel paged_attention(gir_attention_shape shape, gir_dtype dtype,
                                  const gir_dispatcher *d, const gir_op *op) {
  enum { KEYS = 1 };
  shape.has_narrow_cache = gir_stored_share(d->layout, op->operands[KEYS]) < 1;
  shape.is_absorbed = (gir_op_is(op, &gir_op_attention) && gir_attention_is_absorbed(op)) ||
                      (shape.kv_heads == 1 && shape.value_width >= LEAST_LATENT);
  shape.has_mask = false;
  return gir_paged_attention_kernel(shape, dtype, d->library);
}

static gir_kernel short_conv(const gir_graph *graph, const gir_op *op) {
  const gir_type *x = gir_op_result_type(graph, op, 0);
  gir_short_conv_shape shape = {(double)x->dims[0], (double)x->dims[1], gir_last_extent(x),
                                gir_last_extent(gir_op_operand_type(graph, op, GIR_CONV_FILTER))};
  return gir_short_conv_kernel(shape, x->dtype);
}

void gir_dispatch_as_servers_do(gir_kernels *out, gir_dispatcher *d, const gir_op *op,
                                const gir_work *work) {
  const gir_graph *graph = d->layout->graph;
  gir_kernel kernel = gir_describe_kernel(d->layout, op, work);
  const gir_op *routed = GIR_OP_IS_ONE_OF(op, &gir_op_dispatch, &gir_op_combine)
                             ? nearest_experts(graph, op, gir_op_is(op, &gir_op_dispatch) ? 1 : -1)
                             : NULL;
  out->count = 0;
  if (gir_op_is(op, &gir_op_grouped_matmul) &&
      (other_product(graph, op, 1) || other_product(graph, op, -1))) {
    dispatch_experts(out, d, op);
  } else if (kernel.family == GIR_FAMILY_MATMUL) {
    dispatch_product(out, kernel, d, op);
  } else if (kernel.family == GIR_FAMILY_ATTENTION &&
             (kernel.attention.is_causal || kernel.attention.queries == 1)) {
    out->items[out->count++] = paged_attention(kernel.attention, kernel.dtype, d, op);
  } else if (kernel.family == GIR_FAMILY_RECURRENCE) {
    out->items[out->count++] = gir_recurrence_kernel(kernel.recurrence.sizes, kernel.dtype);
  } else if (gir_op_is(op, &gir_op_causal_conv)) {
    out->items[out->count++] = short_conv(graph, op);
  } else if (gir_op_is(op, &gir_op_all_reduce)) {
    out->items[out->count++] = gir_all_reduce_kernel(
        kernel.collective.bytes, gir_collective_group(d->gpu, &kernel.collective), d->library);
  } else if (routed) {
    /* The experts' numbers travel with the rows. */
    if (gir_dtype_is_float(gir_op_result_type(graph, op, 0)->dtype))
      out->items[out->count++] = exchange(d, op, routed);
  } else {
    gir_dispatch(out, d, op, work);
  }
}
