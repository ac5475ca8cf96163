/* Liger's fused linear cross-entropy. For each chunk of tokens, the head writes its logits into one
 * buffer, a kernel turns them into their own gradient in place, and two products spend that. */
#include "analysis/overwrites.h"
#include "cost/framework/fusion/fused_ops.h"
#include "passes/model/model.h"

#include <math.h>

/* No real head is so narrow as to need more. */
enum { MOST_CHUNKS = 4096 };
/* The kernel reads a row to find its sum, and again to write its gradient. */
enum { READS_OF_LOGITS = 2, INSTRUCTIONS_PER_LOGIT = 8 };

static bool is_linear(const gir_op *op) {
  return op &&
         (op->def->kernel == GIR_KERNEL_MATMUL || op->def->kernel == GIR_KERNEL_QUANTIZED_MATMUL);
}

static int64_t elements_of(const gir_graph *graph, gir_value value) {
  return gir_type_elements(gir_value_type(graph, value));
}

static int64_t columns_of(const gir_type *type) {
  return type->rank ? type->dims[type->rank - 1] : 1;
}

static gir_value larger_float(const gir_graph *graph, gir_value best, const gir_op *op) {
  for (size_t i = 0; i < op->operand_count; i++)
    if (gir_dtype_is_float(gir_op_operand_type(graph, op, i)->dtype) &&
        (best == GIR_NO_VALUE || elements_of(graph, op->operands[i]) > elements_of(graph, best)))
      best = op->operands[i];
  return best;
}

/* The linear layer behind the largest logits, through any bias, scale or soft cap; or NULL. */
static const gir_op *find_head(const gir_graph *graph) {
  gir_value logits = GIR_NO_VALUE;
  GIR_FOR_EACH_OP (op, graph)
    if (op->tags->phase == GIR_PHASE_FORWARD &&
        (gir_op_is_of_loss(op) || gir_op_is(op, &gir_op_log_softmax)))
      logits = larger_float(graph, logits, op);
  while (logits != GIR_NO_VALUE) {
    const gir_op *op = gir_value_producer(graph, logits);
    if (!op || is_linear(op))
      return op;
    if (!op->def->alias && !gir_op_maps_elements(op) && !gir_op_has_trait(op, GIR_COLLECTIVE))
      break;
    logits = larger_float(graph, GIR_NO_VALUE, op);
  }
  return NULL;
}

/* The last product of its backward pass, or NULL. */
static const gir_op *find_last_gradient(const gir_graph *graph, const gir_op *head) {
  const char *name = gir_value_name(graph, head->first_result);
  const gir_op *last = NULL;
  GIR_FOR_EACH_OP (op, graph)
    if (op->tags->phase == GIR_PHASE_BACKWARD && op->tags->origin == name && is_linear(op))
      last = op;
  return last;
}

/* A chunk's logits are about as large as the head's input, and its rows are a power of two. Gives
 * how many such would hold all the logits. */
static double count_chunks(const gir_graph *graph, const gir_op *head) {
  const gir_type *logits = gir_op_result_type(graph, head, 0);
  int64_t classes = columns_of(logits), rows = gir_type_elements(logits) / classes;
  int64_t width = gir_max_i64(columns_of(gir_op_operand_type(graph, head, 0)), 1);
  int64_t least = gir_ceil_div(rows, gir_min_i64(gir_ceil_div(classes, width), MOST_CHUNKS));
  return fmax((double)rows / exp2(ceil(log2((double)least))), 1);
}

/* Whether it has a score for each token and class. The model may have dropped its last token. */
static bool is_like_logits(const gir_layout *layout, const gir_op *head, gir_value value) {
  const gir_graph *graph = layout->graph;
  gir_value owner = layout->storages[layout->values[value].storage].owner;
  const gir_op *producer = gir_value_producer(graph, owner);
  const gir_type *type = gir_value_type(graph, owner), *logits = gir_op_result_type(graph, head, 0);
  return producer && producer >= head && columns_of(type) >= columns_of(logits) &&
         gir_type_elements(type) > gir_type_elements(logits) / 2 &&
         !(is_linear(producer) && producer->tags->phase == GIR_PHASE_BACKWARD);
}

static bool touches_logits(const gir_layout *layout, const gir_op *head, const gir_op *op) {
  bool touches = is_like_logits(layout, head, op->first_result);
  for (size_t i = 0; i < op->operand_count; i++)
    touches |= is_like_logits(layout, head, op->operands[i]);
  return touches;
}

/* NULL if memory is short, and the kernel then goes uncounted. */
static const gir_fused_kernel *describe_loss(gir_fused_ops *fused, const gir_op *head,
                                             double chunks) {
  uint32_t storage = fused->layout->values[head->first_result].storage;
  const gir_type *type = gir_op_result_type(fused->layout->graph, head, 0);
  double bytes = (double)gir_type_bytes(type) / chunks;
  double logits = (double)gir_type_elements(type) / chunks;
  gir_access accesses[] = {{storage, READS_OF_LOGITS * bytes}, {storage, bytes, .writes = true}};
  gir_fused_kernel kernel = {
      gir_arena_copy(fused->arena, accesses, sizeof accesses), GIR_COUNT_OF(accesses),
      .shape.arithmetic = {INSTRUCTIONS_PER_LOGIT * logits, READS_OF_LOGITS * logits},
      .flops = INSTRUCTIONS_PER_LOGIT * logits};
  return kernel.accesses ? gir_arena_copy(fused->arena, &kernel, sizeof kernel) : NULL;
}

static void keep_for_all_chunks(gir_layout *layout, gir_value value, const gir_op *last) {
  gir_storage *storage = &layout->storages[layout->values[value].storage];
  storage->last = (uint32_t)gir_max_i64(storage->last, (int64_t)gir_op_index(layout->graph, last));
}

bool gir_chunk_loss(gir_fused_ops *fused) {
  gir_layout *layout = fused->layout;
  const gir_graph *graph = layout->graph;
  const gir_op *head = find_head(graph), *last = head ? find_last_gradient(graph, head) : NULL;
  if (!last || elements_of(graph, head->first_result) == 0)
    return head != NULL;
  double shares = count_chunks(graph, head);
  int64_t chunks = llround(ceil(shares));
  gir_fused_op *launcher = NULL;
  for (const gir_op *op = head; op <= last; op++) {
    if (layout->values[op->first_result].is_alias || !touches_logits(layout, head, op))
      continue;
    gir_fused_op *own = &fused->ops[gir_op_index(graph, op)];
    *own = (gir_fused_op){!is_linear(op) && !gir_op_has_trait(op, GIR_COLLECTIVE),
                          .chunks = is_linear(op) ? chunks : 0};
    launcher = !launcher && own->is_absorbed ? own : launcher;
    for (size_t i = 0; i < op->operand_count; i++)
      keep_for_all_chunks(layout, op->operands[i], last);
    gir_storage *storage = &layout->storages[layout->values[op->first_result].storage];
    if (storage->owner != op->first_result || !is_like_logits(layout, head, op->first_result))
      continue;
    storage->bytes = own->is_absorbed ? 0 : llround((double)storage->bytes / shares);
  }
  if (launcher)
    *launcher = (gir_fused_op){true, describe_loss(fused, head, (double)chunks), chunks};
  return true;
}

void gir_chunk_product(gir_kernels *kernels, double chunks) {
  gir_kernel kernel = kernels->items[kernels->count - 1];
  if (kernel.family != GIR_FAMILY_MATMUL)
    return;
  gir_matmul_shape *s = &kernel.matmul;
  double whole = s->product.n * s->product.k * s->product.b_bytes; /* The weight. */
  if (s->runs_along_k) {
    s->product.m = round(s->product.m / chunks);
    s->result_bytes /= chunks;
    kernel.bytes = whole + (kernel.bytes - whole) / chunks;
  } else { /* The weight's gradient, which each chunk reads and adds to. */
    s->product.k = round(s->product.k / chunks);
    kernel.bytes = 2 * s->result_bytes + (kernel.bytes - s->result_bytes) / chunks;
    s->result_bytes *= 2;
  }
  kernel.flops /= chunks;
  kernel.cold_bytes = fmin(kernel.cold_bytes, kernel.bytes);
  *kernels = (gir_kernels){.count = 1, .items = {kernel}};
}
