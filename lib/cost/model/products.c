/* Reads the shapes of matmuls and attention from their ops. */
#include "cost/model/constants.h"
#include "cost/model/describe.h"
#include "ops/attention.h"
#include "ops/language_model.h"
#include "ops/quantization.h"
#include "ops/rules.h"
#include "ops/weight_matmul.h"

#include <math.h>

static double element_bytes(const gir_type *type) {
  return (double)gir_dtype_bits(type->dtype) / 8;
}

double gir_matrix_alignment(gir_dims dims, const int64_t *steps, double element_bytes) {
  size_t rank = dims.count;
  if (rank < 2 || dims.items[rank - 1] == 1 || dims.items[rank - 2] == 1)
    return GIR_LINE_BYTES; /* It has no second row to misalign. */
  uint64_t bits = (uint64_t)gir_max_i64(steps[rank - 2], steps[rank - 1]) | GIR_LINE_BYTES;
  return fmin((double)(bits & -bits) * element_bytes, GIR_LINE_BYTES);
}

static double matrix_alignment(const gir_layout *layout, gir_value value) {
  const gir_type *type = gir_value_type(layout->graph, value);
  return gir_matrix_alignment(gir_type_dims(type), layout->values[value].steps,
                              element_bytes(type));
}

/* How many distinct matrices a value holds. */
static double matrix_count(const gir_layout *layout, gir_value value) {
  const gir_type *type = gir_value_type(layout->graph, value);
  double count = 1;
  for (size_t axis = 0; axis + 2 < type->rank; axis++)
    count *= layout->values[value].steps[axis] ? (double)type->dims[axis] : 1;
  return count;
}

static gir_product plain_product(const gir_layout *layout, const gir_op *op) {
  const gir_type *a = gir_op_operand_type(layout->graph, op, 0);
  const gir_type *b = gir_op_operand_type(layout->graph, op, 1);
  gir_product p = {.m = a->rank > 1 ? (double)a->dims[a->rank - 2] : 1,
                   .n = b->rank > 1 ? gir_last_extent(b) : 1,
                   .k = gir_last_extent(a)};
  p.batch = gir_volume(gir_type_dims(gir_op_result_type(layout->graph, op, 0))) / (p.m * p.n);
  if (matrix_count(layout, op->operands[1]) == 1) { /* As in a linear layer. */
    p.m *= p.batch;
    p.batch = 1;
  }
  return p;
}

/* With rows spread evenly over `count` weights. */
static gir_product product_with_weights(const gir_graph *graph, const gir_op *op, double count) {
  const gir_type *x = gir_op_operand_type(graph, op, 0);
  double k = gir_last_extent(x), rows = gir_volume(gir_type_dims(x)) / k;
  return (gir_product){count, ceil(rows / count), gir_last_extent(gir_op_result_type(graph, op, 0)),
                       k};
}

static gir_product gradient_of_weights(const gir_graph *graph, const gir_op *op) {
  const gir_type *weights = gir_op_result_type(graph, op, 0);
  double rows = (double)gir_op_operand_type(graph, op, 0)->dims[0];
  double count = fmin((double)weights->dims[0], rows);
  return (gir_product){count, (double)weights->dims[1], gir_last_extent(weights),
                       ceil(rows / count)};
}

static gir_matmul_shape product_of(const gir_layout *layout, const gir_op *op) {
  const gir_graph *graph = layout->graph;
  switch (op->def->kernel) {
  case GIR_KERNEL_QUANTIZED_MATMUL:
    return (gir_matmul_shape){product_with_weights(graph, op, 1),
                              .has_bias = gir_op_has_bias(graph, op, 3)};
  case GIR_KERNEL_GROUPED_MATMUL:
    return (gir_matmul_shape){product_with_weights(graph, op, (double)gir_experts_hit(graph, op))};
  case GIR_KERNEL_GROUPED_MATMUL_WEIGHT_GRAD:
    return (gir_matmul_shape){gradient_of_weights(graph, op)};
  default:
    return (gir_matmul_shape){plain_product(layout, op), .has_bias = op->operand_count > 2};
  }
}

static bool multiplies_nothing(const gir_graph *graph, const gir_op *op) {
  return op->def->count(graph, op).matmul_flops == 0;
}

void gir_describe_matmul(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  if (multiplies_nothing(layout->graph, op))
    return;
  gir_matmul_shape s = product_of(layout, op);
  const gir_type *a = gir_op_operand_type(layout->graph, op, 0);
  const gir_type *b = gir_op_operand_type(layout->graph, op, 1);
  s.product.a_bytes = element_bytes(a);
  s.product.b_bytes = element_bytes(b);
  s.result_bytes = (double)gir_type_bytes(gir_op_result_type(layout->graph, op, 0));
  s.operand_alignment =
      fmin(matrix_alignment(layout, op->operands[0]), matrix_alignment(layout, op->operands[1]));
  s.result_alignment = matrix_alignment(layout, op->first_result);
  s.runs_along_k = layout->values[op->operands[0]].steps[a->rank - 1] == 1;
  s.is_grouped = op->def->kernel == GIR_KERNEL_GROUPED_MATMUL ||
                 op->def->kernel == GIR_KERNEL_GROUPED_MATMUL_WEIGHT_GRAD;
  bool is_turned = op->def->kernel != GIR_KERNEL_MATMUL;
  s.weight_runs_along_k =
      b->rank < 2 || layout->values[op->operands[1]].steps[b->rank - 2 + is_turned] == 1;
  /* The integer units take signed and unsigned bytes alike. */
  s.weight_dtype = gir_dtype_is_integer(a->dtype) ? a->dtype : b->dtype;
  gir_value source = layout->storages[layout->values[op->operands[0]].storage].owner;
  s.is_quantized_in_graph =
      gir_width_of(a->dtype) == GIR_NARROW && gir_value_producer(layout->graph, source);
  kernel->family = GIR_FAMILY_MATMUL;
  kernel->matmul = s;
  kernel->is_unlike_measurements = a->dtype != b->dtype;
}

/* A mask of the keys alone only gives the sequences' lengths, which costs nothing. */
static bool masks_each_query(const gir_graph *graph, const gir_op *op, size_t operand) {
  if (operand >= op->operand_count)
    return false;
  const gir_type *mask = gir_op_operand_type(graph, op, operand);
  return mask->rank >= 2 && mask->dims[mask->rank - 2] > 1;
}

/* The queries are a part of a causal sequence. A ring deals them out from both ends, so that each
 * device has the mean work, and does it in square blocks. */
static void share_causal_work(gir_attention_shape *s) {
  double window = s->window > 0 ? fmin(s->window, s->keys) : s->keys;
  double blocks = window * (2 - window / s->keys) / s->queries;
  s->keys = s->queries;
  if (blocks <= 1)
    return;
  s->batch *= blocks;
  s->window = 0;
}

void gir_describe_attention(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  enum { BATCH, HEADS, SEQ, DIM };
  enum { Q, K, V, FORWARD_OPERANDS, GRADIENT_OPERANDS = 6 };
  if (kernel->flops == 0)
    return;
  bool is_gradient = op->def->kernel == GIR_KERNEL_ATTENTION_GRAD;
  const gir_dim *q = gir_op_operand_type(layout->graph, op, Q)->dims;
  const gir_dim *v = gir_op_operand_type(layout->graph, op, V)->dims;
  size_t mask = is_gradient ? GRADIENT_OPERANDS : FORWARD_OPERANDS;
  bool has_mask = masks_each_query(layout->graph, op, mask);
  bool is_decoding = q[SEQ] == 1 && v[SEQ] > 1;
  bool is_causal = gir_op_bool(op, "causal") && !is_decoding;
  kernel->family = GIR_FAMILY_ATTENTION;
  kernel->attention = (gir_attention_shape){.batch = (double)q[BATCH],
                                            .heads = (double)q[HEADS],
                                            .kv_heads = (double)v[HEADS],
                                            .queries = (double)q[SEQ],
                                            .keys = (double)v[SEQ],
                                            .window = (double)gir_op_dim(op, "window"),
                                            .key_width = (double)q[DIM],
                                            .value_width = (double)v[DIM],
                                            .is_causal = is_causal,
                                            .has_mask = has_mask,
                                            .is_gradient = is_gradient};
  if (is_causal && mask < op->operand_count &&
      gir_mask_holds_positions(gir_op_operand_type(layout->graph, op, mask)))
    share_causal_work(&kernel->attention);
  kernel->attention.has_dropout = (is_gradient || op->result_count > 1) &&
                                  gir_graph_metadata(layout->graph, GIR_META_ATTENTION_DROPOUT);
  kernel->attention.stores_keys = op->result_count == 1 && (is_causal || q[SEQ] == 1);
  kernel->is_unlike_measurements = false;
}
