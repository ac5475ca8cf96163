/* Ops that work row by row, as those between a mixture's products do. */
#include "passes/partition/experts.h"

enum { MAX_PORTS = 32, SOME_DEVICES = 2 };

/* It does if its sharding rule can give each row to a device of its own. */
bool gir_op_is_rowwise(uint32_t *out, const gir_graph *graph, const gir_op *op) {
  const gir_type *result = gir_op_result_type(graph, op, 0);
  gir_share shares[MAX_PORTS];
  gir_way way = {graph, op, SOME_DEVICES, shares};
  *out = 0;
  if (result->rank == 0 || gir_op_port_count(op) > MAX_PORTS || gir_op_is_grouped(op))
    return false;
  gir_share rows = {GIR_SPLIT, 0, 1, result->dims[0], 1};
  if (!gir_way_derive(&way, op->operand_count, rows) || way.communicates)
    return false;
  for (size_t port = 0; port < gir_op_port_count(op); port++) {
    bool is_operand = port < op->operand_count, has_rows = gir_share_equal(shares[port], rows);
    if (!has_rows && !(is_operand && shares[port].kind == GIR_REPLICA))
      return false;
    *out |= (uint32_t)(has_rows && is_operand) << port;
  }
  return true;
}

gir_value gir_row_source(const gir_graph *graph, gir_value value) {
  for (;;) {
    const gir_type *type = gir_value_type(graph, value);
    const gir_op *op = gir_value_producer(graph, value);
    if (type->rank < 2 || !GIR_OP_IS_ONE_OF(op, &gir_op_reshape, &gir_op_expand))
      return value;
    const gir_type *from = gir_op_operand_type(graph, op, 0);
    if (from->rank == 0 || from->dims[0] != type->dims[0] ||
        (gir_op_is(op, &gir_op_expand) && from->rank != type->rank))
      return value;
    value = op->operands[0];
  }
}

bool gir_op_indexes_rows(const gir_op *op) {
  return GIR_OP_IS_ONE_OF(op, &gir_op_gather, &gir_op_gather_elements, &gir_op_scatter_elements) &&
         gir_op_dim(op, "dim") == 0;
}
