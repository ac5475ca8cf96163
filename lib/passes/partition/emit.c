/* Builds one device's graph from a settled plan. */
#include "ops/emit.h"
#include "ir/sharding.h"
#include "ops/sharding/moves.h"
#include "passes/partition/plan.h"

/* How far the backward pass looks through views for a value to gather again. */
enum { MAX_VIEW_DEPTH = 8 };

typedef struct held_value {
  gir_value value;
  gir_share share;
} held_value;

/* What one device has of an old value. */
typedef struct local_value {
  held_value kept;
  held_value rest;  /* The terms that a deferred sum has yet to add. */
  held_value other; /* The last split that it was turned into. */
  /* For the forward pass, and for what follows. That gathers again, so that only the piece lives in
   * between. */
  gir_value whole[2];
  uint8_t view_depth; /* It is a whole view, through this many, of a value that is kept split. */
} local_value;

typedef struct emitter {
  const gir_axis_plan *plan;
  const gir_graph *old;
  gir_builder *b;
  gir_axis_group group;
  size_t axis;
  local_value *values;
  GIR_VEC(gir_value) ports;
} emitter;

static gir_value reshard(emitter *e, held_value from, gir_share to) {
  return gir_reshard(e->b, e->group, from.value, from.share, to);
}

static gir_value name_after(emitter *e, gir_value value, gir_value old, const char *suffix) {
  if (e->b->status != GIR_OK || e->b->graph->values.items[value].name)
    return value;
  const char *name = gir_value_name(e->old, old);
  return gir_builder_set_name(
      e->b, value, *suffix ? gir_name_format(e->b->context, "%s%s", name, suffix) : name);
}

static gir_value fetch_whole(emitter *e, gir_value old) {
  local_value *local = &e->values[old];
  bool is_late = e->b->tags->phase != GIR_PHASE_FORWARD;
  const gir_op *view = local->view_depth && is_late ? gir_value_producer(e->old, old) : NULL;
  if (!view && local->kept.share.kind == GIR_REPLICA)
    return local->kept.value;
  gir_value *whole = &local->whole[is_late && local->kept.share.kind != GIR_PARTIAL];
  if (*whole != GIR_NO_VALUE)
    return *whole;
  *whole = view
               ? gir_build_copy(e->b, e->old, view, &(gir_value){fetch_whole(e, view->operands[0])})
               : reshard(e, local->kept, GIR_WHOLE_SHARE);
  return name_after(e, *whole, old, is_late ? ".again" : ".whole");
}

static gir_value fetch(emitter *e, gir_value old, gir_share share) {
  local_value *local = &e->values[old];
  if (share.kind == GIR_REPLICA)
    return fetch_whole(e, old);
  if (gir_share_equal(share, local->kept.share))
    return local->kept.value;
  if (!gir_share_equal(share, local->other.share))
    local->other =
        (held_value){name_after(e, reshard(e, local->kept, share), old, ".piece"), share};
  return local->other.value;
}

static void define(emitter *e, gir_value old, held_value made) {
  gir_share share = e->plan->values[old].share;
  name_after(e, made.value, old, "");
  gir_value kept = name_after(e, reshard(e, made, share), old,
                              made.share.kind == GIR_PARTIAL ? ".sum" : ".kept");
  e->values[old] = (local_value){
      .kept = {kept, share}, .rest.value = GIR_NO_VALUE, .whole = {GIR_NO_VALUE, GIR_NO_VALUE}};
}

static gir_value add_either(emitter *e, gir_value first, gir_value second) {
  if (first == GIR_NO_VALUE || second == GIR_NO_VALUE)
    return first == GIR_NO_VALUE ? second : first;
  return gir_add(e->b, first, second);
}

/* Adds the partial terms and the others apart, so that a whole tree of sums takes one collective.
 */
static void emit_deferred_sum(emitter *e, const gir_op *op) {
  gir_share share = gir_planned_share(e->plan, op, op->operand_count);
  held_value partial = {GIR_NO_VALUE, GIR_PARTIAL_SHARE}, rest = {GIR_NO_VALUE, share};
  for (size_t i = 0; i < op->operand_count; i++) {
    const local_value *term = &e->values[op->operands[i]];
    if (!e->plan->values[op->operands[i]].is_deferred) {
      rest.value = add_either(e, rest.value, fetch(e, op->operands[i], share));
      continue;
    }
    partial.value = add_either(e, partial.value, term->kept.value);
    if (term->rest.value != GIR_NO_VALUE)
      rest.value = add_either(e, rest.value, reshard(e, term->rest, share));
  }
  const gir_value_plan *result = &e->plan->values[op->first_result];
  if (result->is_deferred) {
    define(e, op->first_result, partial);
    e->values[op->first_result].rest = rest;
    return;
  }
  if (result->share.kind == GIR_PARTIAL)
    rest = (held_value){reshard(e, rest, GIR_PARTIAL_SHARE), GIR_PARTIAL_SHARE};
  rest.value = gir_add(e->b, rest.value, reshard(e, partial, rest.share));
  define(e, op->first_result, rest);
}

static gir_value fetch_operand(emitter *e, const gir_op *op, size_t operand) {
  gir_value old = op->operands[operand];
  const local_value *local = &e->values[old];
  /* One device adds the terms that are not partial, such as a bias, before the sum goes on. */
  if (gir_plan_reads(op, operand) && local->rest.value != GIR_NO_VALUE)
    return gir_add(e->b, local->kept.value, reshard(e, local->rest, GIR_PARTIAL_SHARE));
  if (!gir_plan_reads(op, operand) || e->plan->values[old].is_deferred)
    return local->kept.value;
  bool defers = gir_plan_of(e->plan, op)->defers;
  return fetch(e, old, defers ? GIR_WHOLE_SHARE : gir_planned_share(e->plan, op, operand));
}

static void note_view(emitter *e, const gir_op *op) {
  const local_value *source = &e->values[op->operands[0]];
  local_value *view = &e->values[op->first_result];
  if (op->tags->phase == GIR_PHASE_FORWARD && view->kept.share.kind == GIR_REPLICA &&
      source->view_depth < MAX_VIEW_DEPTH &&
      (source->view_depth || source->kept.share.kind == GIR_SPLIT))
    view->view_depth = (uint8_t)(source->view_depth + 1);
}

static void emit_op(emitter *e, const gir_op *op) {
  const gir_op_plan *planned = gir_plan_of(e->plan, op);
  if (planned->defers && e->plan->values[op->first_result].has_rest) {
    emit_deferred_sum(e, op);
    return;
  }
  if (!gir_builder_check_memory(e->b, GIR_VEC_RESERVE(&e->ports, gir_op_port_count(op))))
    return;
  gir_value *ports = e->ports.items, *results = ports + op->operand_count;
  for (size_t i = 0; i < op->operand_count; i++)
    ports[i] = fetch_operand(e, op, i);
  if (planned->is_split && !planned->defers) {
    gir_local_op local = {e->b, e->group, gir_planned_way(e->plan, op), ports};
    (planned->emit ? planned->emit : gir_emit_way)(&local);
  } else {
    results[0] = gir_build_copy(e->b, e->old, op, ports);
    for (uint32_t i = 1; i < op->result_count; i++)
      results[i] = gir_later_result(results[0], i);
  }
  for (uint32_t i = 0; i < op->result_count; i++) {
    gir_share share = gir_planned_share(e->plan, op, op->operand_count + i);
    define(e, op->first_result + i,
           (held_value){results[i], planned->defers ? GIR_PARTIAL_SHARE : share});
  }
  if (!planned->is_split && !planned->defers && gir_op_rearranges(op))
    note_view(e, op);
}

/* Adds this axis to what the axes before it said of an input or output. False if it cannot be
 * stated. */
static bool describe(gir_annotation *annotation, const emitter *e, const gir_annotation *before,
                     gir_value old, gir_share share) {
  const gir_type *type = gir_value_type(e->old, old);
  if (before && before->whole)
    *annotation = *before;
  else
    annotation->whole = type;
  return gir_share_state(&annotation->sharding.along[e->axis], e->b->context, share, type,
                         e->group.devices);
}

static void emit_input(emitter *e, const gir_input *input) {
  const gir_type *type = gir_value_type(e->old, input->value);
  gir_share share = e->plan->values[input->value].share;
  gir_annotation annotation = {gir_value_name(e->old, input->value), .data = input->data};
  (void)describe(&annotation, e, gir_value_annotation(e->old, input->value), input->value, share);
  bool is_whole = gir_sharding_is_replica(&annotation.sharding);
  if (!is_whole)
    gir_builder_annotate(e->b, annotation);
  gir_shape shape = gir_share_local_shape(e->b->context, share, type, e->group.devices);
  e->b->position = input->position;
  gir_value value = gir_build_input(e->b, annotation.name,
                                    gir_build_type(e->b, type->dtype, gir_shape_dims(&shape)),
                                    input->role, is_whole ? input->data : NULL);
  define(e, input->value, (held_value){value, share});
}

static gir_share output_share(const emitter *e, size_t index) {
  const gir_output *output = &e->old->outputs.items[index];
  gir_value twin = e->plan->twins[index];
  if (e->plan->output_wishes[index] && output->into == GIR_NO_VALUE)
    return *e->plan->output_wishes[index];
  return e->values[twin != GIR_NO_VALUE ? twin : output->value].kept.share;
}

static void emit_output(emitter *e, size_t index) {
  const gir_output *output = &e->old->outputs.items[index];
  const gir_op *producer = gir_value_producer(e->old, output->value);
  const gir_annotation *before = gir_output_annotation(e->old, output);
  gir_annotation annotation = {output->name, .is_output = true};
  gir_share share = output_share(e, index);
  if (!describe(&annotation, e, before, output->value, share))
    annotation.sharding.along[e->axis] = share = GIR_WHOLE_SHARE;
  if (!gir_sharding_is_replica(&annotation.sharding))
    gir_builder_annotate(e->b, annotation);
  e->b->position = output->position;
  if (producer)
    e->b->tags = producer->tags;
  gir_build_output(e->b, output->name, fetch(e, output->value, share),
                   output->into == GIR_NO_VALUE ? GIR_NO_VALUE
                                                : e->values[output->into].kept.value);
}

static void emit_graph(emitter *e) {
  for (size_t i = 0; i < e->old->inputs.count && e->b->status == GIR_OK; i++)
    emit_input(e, &e->old->inputs.items[i]);
  for (size_t i = 0; i < e->old->ops.count && e->b->status == GIR_OK; i++) {
    const gir_op *op = &e->old->ops.items[i];
    e->b->position = op->position;
    e->b->tags = op->tags;
    emit_op(e, op);
  }
  for (size_t i = 0; i < e->old->outputs.count && e->b->status == GIR_OK; i++)
    emit_output(e, i);
}

gir_status gir_plan_emit(gir_graph **out, const gir_axis_plan *plan, const gir_mesh *mesh,
                         gir_diags *diags) {
  gir_builder builder;
  gir_mesh after = *mesh;
  after.partitioned++;
  gir_builder_init_like(&builder, plan->graph, diags);
  gir_builder_set_mesh(&builder, &after);
  emitter e = {plan,
               plan->graph,
               &builder,
               gir_mesh_group(mesh, mesh->partitioned),
               mesh->partitioned,
               calloc(plan->graph->values.count + 1, sizeof *e.values)};
  if (gir_builder_check_memory(&builder, e.values != NULL) && e.values)
    emit_graph(&e);
  free(e.values);
  GIR_VEC_FREE(&e.ports);
  return gir_builder_finish(out, &builder);
}
