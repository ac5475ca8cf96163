/* Attention to a few chosen keys: the operands of its ops, and how much each query sees. */
#ifndef GIR_OPS_SPARSE_H
#define GIR_OPS_SPARSE_H

#include "ops/ops.h"

enum { GIR_PICK_Q, GIR_PICK_K, GIR_PICK_POSITIONS, GIR_PICK_WEIGHTS };
/* A gradient has dy after these. The optional operands follow. */
enum { GIR_SPARSE_Q, GIR_SPARSE_K, GIR_SPARSE_V, GIR_SPARSE_POSITIONS, GIR_SPARSE_DY };
enum { GIR_MAX_SPARSE_OPERANDS = GIR_SPARSE_DY + 4 };

/* Where sparse_attention or its gradient has each optional operand, or 0 if it lacks it. The
 * gradient's results are those of q, k and v, and then of any entries and sinks. */
typedef struct gir_sparse_operands {
  size_t picks, entries, sinks, count;
} gir_sparse_operands;

gir_sparse_operands gir_sparse_operands_of(const gir_op *op);
/* The operand whose gradient is that result. */
size_t gir_sparse_gradient_source(const gir_op *op, size_t result);

/* The most keys and entries that one query attends to. It needs static shapes. */
int64_t gir_sparse_reach(const gir_graph *graph, const gir_op *op);
/* The same on average over the queries, which are taken for the last tokens of the text. */
double gir_sparse_mean_reach(const gir_graph *graph, const gir_op *op);

#endif
