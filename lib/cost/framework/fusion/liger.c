#include "cost/framework/fusion/liger.h"

#include "ops/ops.h"

/* From the sum back to x, a rotation has a product, a cast, a concat, a negation and a slice. */
enum { DEPTH_OF_ROTATION = 6 };

static const gir_op *uncast_producer(const gir_graph *graph, gir_value value) {
  const gir_op *op = gir_value_producer(graph, value);
  return gir_op_is(op, &gir_op_cast) ? gir_value_producer(graph, op->operands[0]) : op;
}

/* x * cos + concat(-x2, x1) * sin */
static bool is_rotation(const gir_graph *graph, const gir_op *sum) {
  const gir_op *term =
      gir_op_is(sum, &gir_op_add) ? uncast_producer(graph, sum->operands[1]) : NULL;
  const gir_op *halves =
      gir_op_is(term, &gir_op_mul) ? uncast_producer(graph, term->operands[0]) : NULL;
  return gir_op_is(halves, &gir_op_concat) &&
         gir_op_is(gir_value_producer(graph, halves->operands[0]), &gir_op_neg);
}

static size_t name_id(const gir_graph *graph, const gir_op *op) {
  return gir_intern_id(gir_value_name(graph, op->first_result));
}

static void mark_rotation(bool *by_name, const gir_graph *graph, const gir_op *op, int depth) {
  by_name[name_id(graph, op)] = true;
  for (size_t i = 0; depth > 0 && i < op->operand_count; i++) {
    const gir_op *part = gir_value_producer(graph, op->operands[i]);
    if (GIR_OP_IS_ONE_OF(part, &gir_op_mul, &gir_op_cast, &gir_op_concat, &gir_op_neg,
                         &gir_op_slice) &&
        part->tags == op->tags)
      mark_rotation(by_name, graph, part, depth - 1);
  }
}

/* The kernel keeps its operand's dtype and order of dims, so nothing has to restore them. */
static bool restores_operand(const gir_layout *layout, const uint32_t *regions, const gir_op *op) {
  if (!GIR_OP_IS_ONE_OF(op, &gir_op_cast, &gir_op_reshape))
    return false;
  gir_value owner = layout->storages[layout->values[op->operands[0]].storage].owner;
  const gir_op *producer = gir_value_producer(layout->graph, owner);
  return producer && regions[gir_op_index(layout->graph, producer)] == 1U + op->tags->phase;
}

bool gir_fuse_rotations(gir_fused_ops *fused) {
  const gir_graph *graph = fused->layout->graph;
  bool *by_name = calloc(graph->context->names.entries.count, sizeof *by_name);
  uint32_t *regions = calloc(graph->ops.count + 1, sizeof *regions);
  bool has_room = by_name && regions;
  for (size_t i = 0; has_room && i < graph->ops.count; i++) {
    const gir_op *op = &graph->ops.items[i];
    if (op->tags->phase == GIR_PHASE_FORWARD && is_rotation(graph, op))
      mark_rotation(by_name, graph, op, DEPTH_OF_ROTATION);
  }
  for (size_t i = 0; has_room && i < graph->ops.count; i++) {
    const gir_op *op = &graph->ops.items[i];
    bool is_part = by_name[name_id(graph, op)] || by_name[gir_intern_id(op->tags->origin)];
    if ((is_part && !gir_op_has_trait(op, GIR_COLLECTIVE)) ||
        restores_operand(fused->layout, regions, op))
      regions[i] = 1 + op->tags->phase;
  }
  has_room = has_room && gir_fuse_regions(fused, regions);
  free(by_name);
  free(regions);
  return has_room;
}

void gir_overwrite_as_liger_does(gir_layout *layout) {
  GIR_FOR_EACH_OP (op, layout->graph) {
    bool is_gate = gir_op_is(op, &gir_op_fused_elementwise) && op->result_count == 2 &&
                   op->operand_count == 3 && op->tags->phase == GIR_PHASE_BACKWARD;
    uint32_t overwritten = is_gate ? 2 : gir_op_is(op, &gir_op_rms_norm_grad);
    for (uint32_t i = 0; i < overwritten; i++)
      gir_overwrite_storage(layout, (uint32_t)gir_op_index(layout->graph, op),
                            layout->values[op->first_result + i].storage,
                            layout->values[op->operands[i]].storage);
  }
}
