/* -pad-matmuls: zeros fill a linear layer's features up to a multiple of 16 bytes, without which
 * cuBLAS falls back on slow kernels. Inductor times each product both ways. On an H100 it padded
 * the inner dim and the columns of large ones, and never the rows. */
#include "ops/backward.h"
#include "passes/compile/compile.h"
#include "passes/rewriter.h"

enum { ALIGNMENT_BYTES = 16 };
/* A thinner product is bound by memory, so the copies would cost more than they gain. */
enum { LEAST_EXTENT = 128 };

static bool is_thin(gir_dim extent) { return gir_dim_is_static(extent) && extent < LEAST_EXTENT; }

static gir_dim padding_of(gir_dim extent, gir_dtype dtype) {
  gir_dim unit = ALIGNMENT_BYTES / gir_dtype_size(dtype);
  return gir_dim_is_static(extent) ? (unit - extent % unit) % unit : 0;
}

/* At the end of the last two axes. */
static gir_value pad(gir_builder *b, gir_value x, gir_dim rows, gir_dim columns) {
  size_t rank = gir_builder_type_of(b, x)->rank;
  gir_dim pads[2 * GIR_MAX_RANK] = {0};
  if (rank > 1)
    pads[2 * rank - 2] = rows;
  pads[2 * rank - 1] = columns;
  return gir_pad_with_zeros(b, x, pads, rank);
}

/* gir has it the other way round from PyTorch, whose rows are then these columns. */
static bool is_weight_gradient(const gir_graph *graph, const gir_op *op) {
  return op->tags->phase == GIR_PHASE_BACKWARD &&
         gir_op_is(gir_value_producer(graph, op->operands[0]), &gir_op_transpose);
}

static gir_status rewrite(gir_rewriter *rw, const gir_op *op) {
  enum { X, WEIGHT, BIAS };
  if (!gir_op_is(op, &gir_op_matmul) || !gir_op_is_compiled(rw->old, op) ||
      is_weight_gradient(rw->old, op) || rw->options->training.fuses_loss)
    return gir_rewriter_keep(rw, op);
  const gir_type *w = gir_op_operand_type(rw->old, op, WEIGHT);
  const gir_type *x = gir_op_operand_type(rw->old, op, X);
  if (w->rank != 2 || x->rank < 2 || (w->dtype != GIR_F16 && w->dtype != GIR_BF16) ||
      is_thin(w->dims[0]) || is_thin(w->dims[1]) ||
      is_thin(gir_dim_product(rw->context, (gir_dims){x->dims, x->rank - 1})))
    return gir_rewriter_keep(rw, op);
  gir_dim inner = padding_of(w->dims[0], w->dtype), columns = padding_of(w->dims[1], w->dtype);
  if (inner == 0 && columns == 0)
    return gir_rewriter_keep(rw, op);

  gir_builder *b = rw->builder;
  gir_value operands[] = {pad(b, gir_rewriter_operand(rw, op, X), 0, inner),
                          pad(b, gir_rewriter_operand(rw, op, WEIGHT), inner, columns),
                          GIR_NO_VALUE};
  if (op->operand_count > BIAS) {
    const gir_type *bias = gir_op_operand_type(rw->old, op, BIAS);
    operands[BIAS] = gir_rewriter_operand(rw, op, BIAS);
    if (bias->rank > 0 && bias->dims[bias->rank - 1] != 1)
      operands[BIAS] = pad(b, operands[BIAS], 0, columns);
  }
  gir_value y = gir_emit(b, op->def, (gir_values){operands, op->operand_count}, op->details->attrs);
  gir_name_like(rw, y, op);
  if (columns > 0)
    y = gir_slice_axis(b, y, -1, (gir_range){0, w->dims[1], 1});
  return gir_rewriter_map(rw, op->first_result, y);
}

const gir_pass_def gir_pass_pad_matmuls = {
    .name = "pad-matmuls",
    .summary = "Pad the features of large 16-bit linear layers to a multiple of 16 bytes.",
    .rewrite = rewrite,
};
