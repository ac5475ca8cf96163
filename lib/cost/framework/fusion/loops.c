#include "cost/framework/fusion/loops.h"

#include "analysis/overwrites.h"
#include "cost/model/arithmetic.h"
#include "cost/model/streams.h"

#include <math.h>

/* Inductor's realize_* thresholds. The last also bounds the depth of a trace. */
enum { MOST_SHARED_LOADS = 4, MOST_LOADS = 8, MOST_CHEAP_STEPS = 30, MOST_STEPS = 100 };

/* libdevice's sine first reduces its argument, with a branch for large ones. Inlined in a rotary
 * embedding, it sets the kernel's time. */
#define FUNCTIONS_IN_SINE 1.7

static bool is_reduction(const gir_op *op) { return op->def->kernel == GIR_KERNEL_REDUCTION; }

static bool moves_elements(const gir_op *op) {
  gir_kernel_kind kind = op->def->kernel;
  return op->details->views || kind == GIR_KERNEL_PAD || kind == GIR_KERNEL_GATHER ||
         gir_op_is(op, &gir_op_concat);
}

static double elements_of(const gir_lowering *l, gir_value value) {
  return (double)gir_type_elements(gir_value_type(l->layout->graph, value));
}

static double distinct_elements(const gir_layout *layout, gir_value value) {
  const gir_type *type = gir_value_type(layout->graph, value);
  double elements = 1;
  for (size_t axis = 0; axis < type->rank; axis++)
    elements *= layout->values[value].steps[axis] ? (double)type->dims[axis] : 1;
  return elements;
}

static void add_arithmetic(gir_loop *loop, const gir_graph *graph, const gir_op *op) {
  gir_arithmetic own = {op->operand_count > 0};
  if (gir_op_maps_elements(op))
    own = gir_element_arithmetic(graph, op);
  else if (op->def->kernel == GIR_KERNEL_RANDOM)
    own.instructions = GIR_RANDOM_INSTRUCTIONS;
  if (GIR_OP_IS_ONE_OF(op, &gir_op_sin, &gir_op_cos))
    own.functions = FUNCTIONS_IN_SINE;
  loop->arithmetic.instructions += own.instructions;
  loop->arithmetic.functions += own.functions;
  loop->arithmetic.powers += own.powers;
  loop->steps += op->details->body ? op->details->body->ops.count : 1;
}

/* The loop needs no more than `most` elements of the op's result. */
static void trace_op(gir_lowering *l, const gir_op *op, double most, bool is_moved) {
  const gir_graph *graph = l->layout->graph;
  add_arithmetic(&l->loop, graph, op);
  is_moved |= moves_elements(op);
  for (size_t i = 0; i < op->operand_count; i++) {
    gir_value value = op->operands[i], base = l->bases[value];
    if (l->visits[value] == l->traces)
      continue;
    l->visits[value] = l->traces;
    const gir_op *producer = gir_value_producer(graph, base);
    double elements = fmin(distinct_elements(l->layout, value), most);
    bool is_part = elements_of(l, value) < elements_of(l, base);
    if (producer && l->is_inlined[gir_op_index(graph, producer)]) {
      trace_op(l, producer, elements, is_moved || is_part);
      continue;
    }
    double bytes = elements * (double)gir_dtype_bits(gir_value_type(graph, value)->dtype) / 8;
    l->failed |= !GIR_VEC_PUSH(&l->loop.loads, ((gir_load){value, bytes, is_moved || is_part}));
    l->loop.steps++;
  }
}

static bool reduces_inner_axis(const gir_layout *layout, const gir_op *op) {
  const gir_type *type = gir_op_operand_type(layout->graph, op, 0);
  const gir_attr *one = gir_op_attr(op, "dim");
  gir_dim lone = one ? gir_op_dim(op, "dim") : 0;
  gir_dims axes = one ? (gir_dims){&lone, 1} : gir_op_dims(op, "dims");
  for (size_t i = 0; i < axes.count; i++) {
    size_t axis = gir_axis(axes.items[i], type->rank);
    if (type->dims[axis] > 1 && layout->values[op->operands[0]].steps[axis] == 1)
      return true;
  }
  return false;
}

const gir_loop *gir_trace_loop(gir_lowering *l, const gir_op *op) {
  gir_loop *loop = &l->loop;
  loop->loads.count = loop->steps = 0;
  loop->arithmetic = (gir_arithmetic){0};
  loop->elements = elements_of(l, is_reduction(op) ? op->operands[0] : op->first_result);
  loop->rows = is_reduction(op) ? elements_of(l, op->first_result) : 0;
  loop->reduces_inner_axis = is_reduction(op) && reduces_inner_axis(l->layout, op);
  l->traces++;
  trace_op(l, op, loop->elements, false);
  return loop;
}

static void count_readers(gir_lowering *l, uint32_t *readers) {
  const gir_graph *graph = l->layout->graph;
  for (gir_value value = 0; value < graph->values.count; value++)
    l->bases[value] = value;
  GIR_FOR_EACH_OP (op, graph) {
    if (l->layout->values[op->first_result].is_alias) {
      l->bases[op->first_result] = l->bases[op->operands[0]];
      if (!gir_op_is(op, &gir_op_hold))
        continue;
    }
    for (size_t i = 0; i < op->operand_count; i++) {
      gir_value base = l->bases[op->operands[i]];
      const gir_op *producer = gir_value_producer(graph, base);
      readers[base] += i == 0 || op->operands[i] != op->operands[i - 1];
      l->leaves_region[base] |= !producer || l->region_of_op[gir_op_index(graph, producer)] !=
                                                 l->region_of_op[gir_op_index(graph, op)];
    }
  }
  for (size_t i = 0; i < graph->outputs.count; i++)
    l->leaves_region[l->bases[graph->outputs.items[i].value]] = true;
}

static bool can_be_inlined(gir_lowering *l, const gir_op *op, uint32_t readers) {
  gir_value value = op->first_result;
  if (op->result_count > 1 || is_reduction(op) || op->def->kernel == GIR_KERNEL_RANDOM ||
      l->leaves_region[value])
    return false;
  const gir_loop *loop = gir_trace_loop(l, op);
  size_t loads = loop->loads.count;
  if (loop->steps > MOST_CHEAP_STEPS)
    return readers <= 1 && loads <= 1 && loop->steps <= MOST_STEPS;
  return loads <= (readers > 1 ? MOST_SHARED_LOADS : MOST_LOADS);
}

void gir_lower_to_loops(gir_lowering *out, gir_arena *scratch, const gir_layout *layout,
                        const uint32_t *region_of_op) {
  const gir_graph *graph = layout->graph;
  size_t values = graph->values.count;
  *out = (gir_lowering){layout,
                        region_of_op,
                        GIR_ARENA_NEW(scratch, gir_value, values),
                        GIR_ARENA_NEW(scratch, bool, graph->ops.count),
                        GIR_ARENA_NEW(scratch, bool, values),
                        .visits = GIR_ARENA_NEW(scratch, uint32_t, values)};
  uint32_t *readers = GIR_ARENA_NEW(scratch, uint32_t, values);
  out->failed = !out->bases || !out->is_inlined || !out->leaves_region || !out->visits || !readers;
  if (out->failed)
    return;
  count_readers(out, readers);
  GIR_FOR_EACH_OP (op, graph) {
    size_t index = gir_op_index(graph, op);
    if (region_of_op[index] && !layout->values[op->first_result].is_alias)
      out->is_inlined[index] = can_be_inlined(out, op, readers[op->first_result]);
  }
}
