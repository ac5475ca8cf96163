/* Where one device's graph meets whole tensors: its inputs, its outputs and their gradients. */
#include "passes/partition/boundary.h"

#include "ir/bind.h"
#include "ops/emit.h"
#include "ops/sharding/moves.h"
#include "passes/rewriter.h"

/* Every share of an unannotated value is whole. False after an error. */
static bool resolve(gir_resolved_sharding *out, gir_builder *b, const gir_mesh *mesh,
                    const gir_annotation *annotation) {
  *out = (gir_resolved_sharding){0};
  return b->status == GIR_OK &&
         (!annotation ||
          gir_builder_check(b, gir_sharding_resolve(out, b->context, &annotation->sharding, mesh,
                                                    annotation->whole, b->diags,
                                                    gir_builder_location(b))));
}

static void take_whole_input(gir_rewriter *rw, const gir_input *input) {
  gir_builder *b = rw->builder;
  const gir_mesh *mesh = rw->old->mesh;
  gir_stored_input stored = gir_input_stored(rw->old, input);
  gir_dtype dtype = gir_value_type(rw->old, input->value)->dtype;
  gir_resolved_sharding sharding;
  b->position = input->position;
  if (!resolve(&sharding, b, mesh, gir_value_annotation(rw->old, input->value)))
    return;
  gir_value x = gir_build_input(b, gir_value_name(rw->old, input->value),
                                gir_build_type(b, dtype, gir_type_dims(stored.type)), input->role,
                                stored.data);
  for (size_t axis = 0; axis < mesh->rank; axis++)
    x = gir_reshard(b, gir_mesh_group(mesh, axis), x, GIR_WHOLE_SHARE, sharding.shares[axis]);
  rw->map[input->value] = x;
}

static gir_status take_whole_inputs(gir_rewriter *rw) {
  bool *skipped = GIR_ARENA_NEW(&rw->scratch, bool, rw->old->inputs.count);
  if (!skipped)
    return gir_out_of_memory(rw->diags);
  gir_builder_set_mesh(rw->builder, rw->old->mesh);
  for (size_t i = 0; i < rw->old->inputs.count; i++) {
    skipped[i] = true;
    take_whole_input(rw, &rw->old->inputs.items[i]);
  }
  rw->skipped_inputs = skipped;
  rw->skips_outputs = true;
  return rw->builder->status;
}

static gir_status give_whole_outputs(gir_rewriter *rw) {
  gir_builder *b = rw->builder;
  const gir_mesh *mesh = rw->old->mesh;
  for (size_t i = 0; i < rw->old->outputs.count; i++) {
    const gir_output *output = &rw->old->outputs.items[i];
    gir_value x = gir_rewriter_value(rw, output->value);
    gir_resolved_sharding sharding;
    b->position = output->position;
    if (!resolve(&sharding, b, mesh, gir_output_annotation(rw->old, output)))
      break;
    for (size_t axis = mesh->rank; axis-- > 0;)
      x = gir_reshard(b, gir_mesh_group(mesh, axis), x, sharding.shares[axis], GIR_WHOLE_SHARE);
    gir_build_output(b, output->name, x, GIR_NO_VALUE);
  }
  return b->status;
}

const gir_pass_def gir_pass_enclose = {
    .name = "enclose",
    .summary = "Have one device's graph take whole inputs, and give whole outputs.",
    .prepare = take_whole_inputs,
    .rewrite = gir_rewriter_keep,
    .finish = give_whole_outputs,
};

gir_status gir_bind_to_run(gir_graph **out, const gir_graph *graph, const gir_binding *bindings,
                           size_t count, gir_diags *diags) {
  gir_graph *enclosed = NULL;
  *out = NULL;
  if (gir_graph_is_partitioned(graph))
    GIR_TRY(gir_pass_run(&enclosed, &gir_pass_enclose, graph, &GIR_DEFAULT_PASS_OPTIONS, diags));
  gir_status status =
      gir_graph_substitute(out, enclosed ? enclosed : graph, bindings, count, diags);
  gir_graph_free(enclosed);
  return status;
}

bool gir_partition_redraws(const gir_graph *before, const gir_graph *after) {
  if (gir_graph_is_partitioned(before) || !gir_graph_is_partitioned(after))
    return false;
  GIR_FOR_EACH_OP (op, before)
    if (gir_op_is(op, &gir_op_dropout) && gir_op_bool(op, "training"))
      return true;
  return false;
}

gir_value gir_seed_output(gir_builder *b, const gir_graph *graph, const gir_output *output) {
  const gir_type *type = gir_value_type(graph, output->value);
  gir_value seed = gir_scalar(b, type->dtype, 1);
  gir_resolved_sharding sharding;
  if (!gir_graph_is_partitioned(graph) ||
      !resolve(&sharding, b, graph->mesh, gir_output_annotation(graph, output)))
    return gir_expand(b, seed, gir_type_dims(type));
  seed = gir_expand(b, seed, gir_type_dims(sharding.types[1] ? sharding.types[1] : type));
  for (size_t axis = 0; axis < graph->mesh->rank - graph->mesh->carved; axis++) {
    gir_axis_group group = gir_mesh_group(graph->mesh, axis);
    if (axis > 0 && sharding.shares[axis].kind == GIR_SPLIT)
      seed = gir_reshard(b, group, seed, GIR_WHOLE_SHARE, sharding.shares[axis]);
    seed = gir_zero_repeats(b, group, seed, sharding.shares[axis]);
  }
  return seed;
}

gir_value gir_complete_gradient(gir_builder *b, gir_value param, gir_value gradient,
                                const char *name) {
  gir_resolved_sharding sharding;
  if (b->status != GIR_OK || !gir_graph_is_partitioned(b->graph))
    return gradient;
  const gir_mesh *mesh = b->graph->mesh;
  const gir_annotation *stated = gir_value_annotation(b->graph, param);
  if (!resolve(&sharding, b, mesh, stated))
    return gradient;
  gir_annotation annotation = {name, true, .whole = stated ? stated->whole : NULL};
  /* A weight lies on the carved axes or on the others, and never on both. */
  bool is_carved = false;
  for (size_t axis = mesh->rank - mesh->carved; axis < mesh->rank; axis++)
    is_carved |= sharding.shares[axis].kind == GIR_SPLIT;
  if (is_carved && gir_mesh_carved_replicas(mesh).devices > 1)
    gradient = gir_all_reduce(b, gir_mesh_carved_replicas(mesh), gradient);
  for (size_t axis = 0; axis < mesh->rank; axis++) {
    gir_axis_group group = gir_mesh_group(mesh, axis);
    if (sharding.shares[axis].kind == GIR_REPLICA && group.devices > 1 &&
        gir_mesh_is_carved(mesh, axis) == is_carved)
      gradient = gir_all_reduce(b, group, gradient);
    gradient = gir_sum_over_sharers(b, group, gradient, sharding.shares[axis]);
    if (sharding.shares[axis].kind == GIR_SPLIT)
      annotation.sharding.along[axis] = stated->sharding.along[axis];
  }
  if (!gir_sharding_is_replica(&annotation.sharding))
    gir_builder_annotate(b, annotation);
  return gradient;
}
