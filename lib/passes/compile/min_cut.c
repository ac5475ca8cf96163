/* -min-cut: AOTAutograd's choice of what the forward pass saves. An op that can be fused is nearly
 * free to compute again, so the cheapest set of values from which the backward pass can get all
 * that it reads is a minimum cut. The rules follow torch/_functorch/partitioners.py. */
#include "support/min_cut.h"
#include "analysis/overwrites.h"
#include "passes/compile/compile.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

#include <math.h>

/* Among equals, a value nearer to the backward pass is saved. */
#define COST_OF_DISTANCE 1.1
enum { FURTHEST = 100 };
/* A reduction that shrinks its operand by more is not run again. */
enum { LEAST_SHRINKING = 4 };
/* What a dim that is still symbolic is taken to be. Only ratios of sizes matter. */
enum { USUAL_EXTENT = 64 };

#define NEVER UINT32_MAX

/* Of a forward value. A view counts towards the value that it is of. */
typedef struct facts {
  uint32_t distance;      /* In ops, to the backward pass; 0 if that does not depend on it. */
  uint32_t first_library; /* The first forward op that is not fused, of those that it leads to. */
  bool feeds_library, feeds_backward_library, is_read_backward;
} facts;

typedef struct cut_state {
  size_t forward_count;
  facts *values;
  bool *is_generated;  /* By op. */
  bool *is_behind_cut; /* By node. */
  gir_value *copies;   /* By old value: one more than the copy, or 0. */
  GIR_VEC(const gir_op *) pending;
} cut_state;

/* A value is two nodes, and saving it cuts the edge between them. */
static uint32_t made_node(gir_value value) { return GIR_FIRST_INNER_NODE + 2 * value; }
static uint32_t read_node(gir_value value) { return made_node(value) + 1; }

/* A reshape of a strided view is taken to copy. */
static bool is_view(const gir_graph *graph, const gir_op *op) {
  if (!op || !op->def->alias || op->def->kernel == GIR_KERNEL_RANDOM)
    return false;
  return op->def != &gir_op_reshape ||
         !GIR_OP_IS_ONE_OF(gir_value_producer(graph, op->operands[0]), &gir_op_expand,
                           &gir_op_transpose, &gir_op_slice);
}

static bool is_forward(const gir_rewriter *rw, gir_value value) {
  const gir_value_info *info = &rw->old->values.items[value];
  return info->is_input || info->definition < ((const cut_state *)rw->state)->forward_count;
}

static double usual_bytes(const gir_graph *graph, gir_value value) {
  const gir_type *type = gir_value_type(graph, value);
  double bytes = (double)gir_dtype_bits(type->dtype) / 8;
  for (size_t axis = 0; axis < type->rank; axis++)
    bytes *= gir_dim_is_static(type->dims[axis]) ? (double)type->dims[axis] : USUAL_EXTENT;
  return bytes;
}

static uint32_t nearer(uint32_t a, uint32_t b) { return a && (!b || a < b) ? a : b; }
static uint32_t earlier(uint32_t a, uint32_t b) { return a < b ? a : b; }

static void gather_facts(const gir_rewriter *rw) {
  const cut_state *state = rw->state;
  for (gir_value value = 0; value < rw->old->values.count; value++)
    state->values[value].first_library = NEVER;
  for (uint32_t index = (uint32_t)rw->old->ops.count; index-- > 0;) {
    const gir_op *op = &rw->old->ops.items[index];
    bool is_backward = index >= state->forward_count, is_library = !state->is_generated[index];
    bool passes_on = is_backward ? op->def->alias != NULL : is_view(rw->old, op);
    facts own = state->values[op->first_result];
    for (uint32_t i = 1; i < op->result_count; i++)
      own.distance = nearer(own.distance, state->values[op->first_result + i].distance);
    for (size_t i = 0; i < op->operand_count; i++) {
      facts *read = &state->values[op->operands[i]];
      read->is_read_backward |= is_backward;
      read->feeds_library |= is_library || (passes_on && own.feeds_library);
      read->feeds_backward_library |=
          (is_library && is_backward) || (passes_on && own.feeds_backward_library);
      read->distance = nearer(read->distance, is_backward ? 1 : own.distance + (own.distance > 0));
      if (!is_backward)
        read->first_library = earlier(read->first_library, is_library ? index : own.first_library);
    }
  }
}

/* A concat of one value with itself is decomposed into an expand. */
static bool joins_several(const gir_op *op) {
  for (size_t i = 1; op->def == &gir_op_concat && i < op->operand_count; i++)
    if (op->operands[i] != op->operands[0])
      return true;
  return false;
}

static bool may_run_again(const gir_rewriter *rw, const gir_op *op) {
  const cut_state *state = rw->state;
  size_t index = gir_op_index(rw->old, op);
  gir_kernel_kind kind = op->def->kernel;
  if (is_view(rw->old, op))
    return true;
  if (!state->is_generated[index] || !gir_op_has_trait(op, GIR_PURE) || kind == GIR_KERNEL_PAD ||
      op->def == &gir_op_gather || joins_several(op) ||
      state->values[op->first_result].feeds_backward_library)
    return false;
  /* A reader on the far side of a library's kernel, as a residual sum is, is never in one kernel
   * with the other readers. */
  for (size_t i = 0; i < op->operand_count; i++) {
    const gir_value_info *operand = &rw->old->values.items[op->operands[i]];
    if (!operand->is_input && state->values[op->operands[i]].first_library < index &&
        gir_type_same_shape(operand->type, gir_op_result_type(rw->old, op, 0)))
      return false;
  }
  return kind != GIR_KERNEL_REDUCTION || LEAST_SHRINKING * usual_bytes(rw->old, op->first_result) >=
                                             usual_bytes(rw->old, op->operands[0]);
}

/* The backward pass reads a saved value, and the forward pass may have to write it too. */
static double cost_of_saving(const gir_rewriter *rw, const gir_op *op, gir_value value) {
  const cut_state *state = rw->state;
  const facts *own = &state->values[value];
  if (is_view(rw->old, op))
    return INFINITY;
  if (gir_value_is_weight(rw->old, value))
    return 0;
  bool is_written = !op || !state->is_generated[gir_op_index(rw->old, op)] || own->feeds_library;
  double bytes = usual_bytes(rw->old, value) * pow(COST_OF_DISTANCE, fmin(own->distance, FURTHEST));
  return floor(fmin(bytes, 0x1p100)) * (is_written ? 1 : 2);
}

static void connect_value(gir_network *network, const gir_rewriter *rw, gir_value value) {
  const facts *own = &((const cut_state *)rw->state)->values[value];
  const gir_op *op = gir_value_producer(rw->old, value);
  gir_network_connect(network, made_node(value), read_node(value), cost_of_saving(rw, op, value));
  if (own->is_read_backward)
    gir_network_connect(network, read_node(value), GIR_SINK, INFINITY);
  if (!op || !may_run_again(rw, op)) {
    gir_network_connect(network, GIR_SOURCE, made_node(value), INFINITY);
    return;
  }
  for (size_t i = 0; i < op->operand_count; i++)
    gir_network_connect(network, read_node(op->operands[i]), made_node(value), INFINITY);
}

static gir_status prepare(gir_rewriter *rw) {
  cut_state *state = rw->state;
  const gir_graph *old = rw->old;
  size_t nodes = made_node((gir_value)old->values.count);
  state->values = GIR_ARENA_NEW(&rw->scratch, facts, old->values.count);
  state->is_generated = GIR_ARENA_NEW(&rw->scratch, bool, old->ops.count);
  state->is_behind_cut = GIR_ARENA_NEW(&rw->scratch, bool, nodes);
  state->copies = GIR_ARENA_NEW(&rw->scratch, gir_value, old->values.count);
  if (!state->values || !state->is_generated || !state->is_behind_cut || !state->copies)
    return gir_out_of_memory(rw->diags);
  GIR_FOR_EACH_OP (op, old) {
    size_t index = gir_op_index(old, op);
    state->is_generated[index] = gir_op_is_generated(old, op);
    state->forward_count += state->forward_count == index && op->tags->phase == GIR_PHASE_FORWARD;
  }
  gather_facts(rw);
  gir_network network = {0};
  for (gir_value value = 0; value < old->values.count; value++)
    if (is_forward(rw, value) && state->values[value].distance)
      connect_value(&network, rw, value);
  bool has_room = gir_network_cut(state->is_behind_cut, &network, nodes);
  GIR_VEC_FREE(&network.edges);
  return has_room ? GIR_OK : gir_out_of_memory(rw->diags);
}

/* The op that has to run again before this one can, or NULL. */
static const gir_op *first_missing(const gir_rewriter *rw, const gir_op *op) {
  const cut_state *state = rw->state;
  for (size_t i = 0; i < op->operand_count; i++)
    if (state->is_behind_cut[made_node(op->operands[i])] && !state->copies[op->operands[i]])
      return gir_value_producer(rw->old, op->operands[i]);
  return NULL;
}

static gir_value *backward_operands(gir_rewriter *rw, const gir_op *op) {
  const cut_state *state = rw->state;
  gir_value *operands = gir_rewriter_operands(rw, op);
  for (size_t i = 0; operands && i < op->operand_count; i++)
    if (state->is_behind_cut[made_node(op->operands[i])])
      operands[i] = state->copies[op->operands[i]] - 1;
  return operands;
}

static void run_again(gir_rewriter *rw, const gir_op *op) {
  cut_state *state = rw->state;
  const gir_value *operands = backward_operands(rw, op);
  gir_value first = operands ? gir_build_copy(rw->builder, rw->old, op, operands) : GIR_NO_VALUE;
  for (uint32_t i = 0; i < op->result_count; i++)
    state->copies[op->first_result + i] = gir_later_result(first, i) + 1;
}

/* A copy comes just before its first reader, and serves the same forward op. */
static gir_status rewrite(gir_rewriter *rw, const gir_op *op) {
  cut_state *state = rw->state;
  gir_builder *b = rw->builder;
  if (gir_op_index(rw->old, op) < state->forward_count)
    return gir_rewriter_keep(rw, op);
  if (first_missing(rw, op))
    gir_builder_use_tags(b, (gir_tags){op->tags->scope, op->tags->origin, GIR_PHASE_RECOMPUTE});
  const gir_op *next = op;
  while (b->status == GIR_OK) {
    const gir_op *missing = first_missing(rw, next);
    if (missing) {
      gir_builder_check_memory(b, GIR_VEC_PUSH(&state->pending, next));
      next = missing;
    } else if (next != op) {
      run_again(rw, next);
      next = state->pending.items[--state->pending.count];
    } else {
      b->tags = op->tags;
      const gir_value *operands = backward_operands(rw, op);
      return operands ? gir_rewriter_keep_with_operands(rw, op, operands) : b->status;
    }
  }
  return b->status;
}

static void release(void *state) { GIR_VEC_FREE(&((cut_state *)state)->pending); }

const gir_pass_def gir_pass_min_cut = {
    .name = "min-cut",
    .summary = "After -grad: compute cheap values again where that saves fewer bytes.",
    .state_size = sizeof(cut_state),
    .prepare = prepare,
    .rewrite = rewrite,
    .release = release,
};
