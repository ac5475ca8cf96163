#include "cost/scenario/annotated.h"

#include "cost/scenario/scenario.h"
#include "ir/sharding.h"

bool gir_awaits_partition(const gir_graph *graph) {
  return graph->mesh && !gir_graph_is_partitioned(graph);
}

/* A plan splits the batch itself, so it has no need of annotations that say the same. */
static bool splits_more_than_batch(const gir_graph *graph, size_t axis) {
  for (gir_value value = 0; value < graph->values.count; value++) {
    const gir_annotation *annotation = gir_value_annotation(graph, value);
    gir_share share = annotation ? annotation->sharding.along[axis] : GIR_WHOLE_SHARE;
    if (share.kind != GIR_REPLICA && (share.dim > 0 || gir_value_is_weight(graph, value)))
      return true;
  }
  return false;
}

/* False if a plan would leave something out. `diags` may be NULL. */
static bool read_mesh(gir_degrees *out, const gir_graph *graph, gir_diags *diags) {
  const gir_mesh *mesh = graph->mesh;
  bool is_whole = true;
  *out = (gir_degrees){0};
  for (size_t i = 0; i < mesh->rank; i++) {
    gir_parallel_axis axis = gir_find_parallel_axis(gir_name_text(mesh->names[i]));
    if (axis == GIR_PARALLEL_AXES) {
      gir_warning(diags, GIR_NOWHERE,
                  "leaving out the graph's mesh axis %s, as a plan has only dp, tp, pp, cp and ep",
                  mesh->names[i]);
      is_whole = false;
      continue;
    }
    out->of[axis] = gir_min_i64(mesh->sizes[i], GIR_MAX_DEVICES + 1);
    if (axis != GIR_TP && splits_more_than_batch(graph, i)) {
      gir_warning(diags, GIR_NOWHERE,
                  "leaving out the annotations along %s, as a plan follows only those along tp",
                  mesh->names[i]);
      is_whole = false;
    }
  }
  return is_whole;
}

void gir_adopt_graph_mesh(gir_options *options, const gir_graph *graph, gir_diags *diags) {
  if (!gir_awaits_partition(graph))
    return;
  gir_degrees own;
  bool is_whole = read_mesh(&own, graph, options->is_distributed ? diags : NULL);
  options->is_distributed |= is_whole && options->train && !gir_has_backward_ops(graph) &&
                             gir_device_count(&own) > gir_max_i64(own.of[GIR_TP], 1);
  if (!options->is_distributed)
    return;
  if (!options->given.mesh && !options->plan)
    options->mesh = own;
  options->sequence_parallel |= graph->mesh->splits_sequence && options->mesh.of[GIR_TP] > 1;
  if (!options->given.mesh && !options->given.context_parallel && own.of[GIR_CP] > 1) {
    options->context_parallel =
        graph->mesh->exchanges_heads ? GIR_CONTEXT_ALL_TO_ALL : GIR_CONTEXT_RING;
    options->given.context_parallel = true;
  }
}

gir_status gir_require_whole_model(const gir_graph *graph, gir_diags *diags) {
  if (gir_graph_is_partitioned(graph))
    return gir_error(diags, gir_context_location(graph->context, 0),
                     "the graph is partitioned already; a mesh needs the whole model");
  GIR_FOR_EACH_OP (op, graph) {
    if (op->tags->phase != GIR_PHASE_FORWARD)
      return gir_error(diags, gir_op_location(graph, op),
                       "the graph already has a backward pass; a mesh needs the forward graph");
    if (gir_op_has_trait(op, GIR_COLLECTIVE))
      return gir_error(
          diags, gir_op_location(graph, op),
          "this %s shows that the graph is one device's shard; a mesh needs the whole model",
          op->def->name);
  }
  return GIR_OK;
}
