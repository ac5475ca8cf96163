/* -partition: plans and emits one mesh axis at a time, each on the graph that the last one left. */
#include "passes/partition/partition.h"

#include "ir/sharding.h"
#include "ops/linear.h"
#include "passes/partition/experts.h"

/* What ep leaves of a larger tp splits each expert. */
#define EXPERT_TENSOR_AXIS "etp"

typedef struct partitioner {
  const gir_graph *whole; /* It has the annotations. */
  gir_mesh mesh;          /* With the axes done so far. */
  bool is_own_mesh;       /* Otherwise only the annotations along tp count. */
  gir_diags *diags;
  gir_expert_routing routing; /* If the mesh has carved axes. */
  size_t routed_from;         /* The first axis to see the rows routed; the rank for none. */
} partitioner;

static bool is_axis(const gir_mesh *mesh, size_t axis, const char *name) {
  return strcmp(mesh->names[axis], name) == 0;
}

/* What an annotation says of an axis of the partitioner's mesh. */
static gir_share stated_share(const partitioner *p, size_t along,
                              const gir_annotation *annotation) {
  const gir_mesh *own = p->whole->mesh;
  gir_text name = gir_name_text(p->mesh.names[along]);
  size_t axis = gir_mesh_find_axis(own, name);
  bool counts = axis < own->rank && (p->is_own_mesh || gir_text_is(name, GIR_TENSOR_AXIS));
  return counts ? annotation->sharding.along[axis] : GIR_WHOLE_SHARE;
}

static bool is_annotated(const partitioner *p, size_t axis) {
  gir_annotation_list all = gir_graph_annotations(p->whole);
  for (size_t i = 0; i < all.count; i++)
    if (stated_share(p, axis, &all.items[i]).kind != GIR_REPLICA)
      return true;
  return false;
}

static bool find_wish(gir_share *out, const partitioner *p, const gir_axis_plan *plan,
                      const char *name, bool is_output, gir_value value) {
  const gir_annotation *wish = gir_graph_find_annotation(p->whole, name, is_output);
  return wish && gir_share_resolve(out, plan->context, stated_share(p, p->mesh.partitioned, wish),
                                   gir_value_type(plan->graph, value), plan->devices);
}

/* The first split to reach an op decides it. So the batch goes before the weights, which are then
 * gathered if they share its axis; and those go before the values in between. */
enum { DATA_FIRST, WEIGHTS_NEXT, RESULTS_LAST, PRIORITY_COUNT };

static int priority(const gir_graph *graph, gir_value value) {
  const gir_input *input = gir_value_input(graph, value);
  return !input ? RESULTS_LAST : input->role == GIR_ROLE_INPUT ? DATA_FIRST : WEIGHTS_NEXT;
}

static gir_status follow_annotations(const partitioner *p, gir_axis_plan *plan) {
  const gir_graph *graph = plan->graph;
  for (gir_value value = 0; value < graph->values.count; value++)
    plan->values[value].is_stated =
        find_wish(&plan->values[value].share, p, plan, gir_value_name(graph, value), false, value);
  for (int turn = 0; turn < PRIORITY_COUNT; turn++)
    for (gir_value value = 0; value < graph->values.count; value++)
      if (plan->values[value].is_stated && plan->values[value].share.kind == GIR_SPLIT &&
          priority(graph, value) == turn)
        gir_plan_spread(plan, value, plan->values[value].share, false);

  gir_share *wishes = GIR_ARENA_NEW(&plan->arena, gir_share, graph->outputs.count);
  if (!wishes)
    return gir_out_of_memory(p->diags);
  for (size_t i = 0; i < graph->outputs.count; i++) {
    const gir_output *output = &graph->outputs.items[i];
    const gir_value_plan *planned = &plan->values[output->value];
    if (!find_wish(&wishes[i], p, plan, output->name, true, output->value))
      continue;
    plan->output_wishes[i] = &wishes[i];
    if (wishes[i].kind == GIR_SPLIT && !planned->is_stated && planned->share.kind != GIR_SPLIT)
      gir_plan_spread(plan, output->value, wishes[i], false);
  }
  return GIR_OK;
}

static void leave_gradients_partial(gir_axis_plan *plan) {
  static const gir_share partial = {GIR_PARTIAL};
  for (size_t i = 0; i < plan->graph->outputs.count; i++)
    if (plan->twins[i] != GIR_NO_VALUE && plan->graph->outputs.items[i].into == GIR_NO_VALUE)
      plan->output_wishes[i] = &partial;
}

static gir_status seed_carved_axis(const partitioner *p, gir_axis_plan *plan) {
  if (is_axis(&p->mesh, p->mesh.partitioned, GIR_EXPERT_AXIS)) {
    gir_plan_expert_parallel(plan);
    return GIR_OK;
  }
  gir_leave_experts_partial(plan);
  return gir_plan_tensor_parallel(&(bool){false}, plan, GIR_EXPERT_LAYERS, false, p->diags);
}

static gir_status find_seeds(const partitioner *p, gir_axis_plan *plan) {
  const gir_mesh *mesh = &p->mesh;
  size_t axis = mesh->partitioned;
  const char *cause = "no annotation names it";
  bool found = false, exchanges_rows = mesh->carved && !p->routing.is_local;
  if (plan->devices == 1)
    return GIR_OK;
  if (gir_mesh_is_carved(mesh, axis))
    return seed_carved_axis(p, plan);
  if (axis == p->routed_from)
    gir_pin_local_experts(plan);
  if (is_annotated(p, axis))
    return follow_annotations(p, plan);
  if (is_axis(mesh, axis, GIR_DATA_AXIS)) {
    found = gir_plan_data_parallel(plan);
    cause = "no input has a batch of more than one";
  } else if (is_axis(mesh, axis, GIR_CONTEXT_AXIS)) {
    found = gir_plan_context_parallel(plan, mesh->exchanges_heads);
    cause = "there is no sequence of more than one token";
    if (!p->is_own_mesh)
      leave_gradients_partial(plan);
  } else if (is_axis(mesh, axis, GIR_TENSOR_AXIS)) {
    GIR_TRY(gir_plan_tensor_parallel(&found, plan, mesh->carved ? GIR_DENSE_LAYERS : GIR_ALL_LAYERS,
                                     mesh->splits_sequence || exchanges_rows, p->diags));
    cause = "no matmul with a weight can be split";
  }
  if (!found)
    gir_warning(p->diags, gir_context_location(plan->context, 0),
                "every device along %s does the same work: %s", mesh->names[axis], cause);
  return GIR_OK;
}

static gir_status partition_axis(gir_graph **out, const partitioner *p, const gir_graph *graph) {
  size_t axis = p->mesh.partitioned;
  gir_axis_plan plan;
  gir_status status = gir_axis_plan_init(&plan, graph, p->mesh.sizes[axis], p->diags);
  if (status == GIR_OK)
    status = find_seeds(p, &plan);
  if (status == GIR_OK)
    gir_plan_settle(&plan);
  if (status == GIR_OK && p->mesh.carved && axis < p->routed_from)
    status = gir_check_expert_rows(&plan, p->mesh.names[axis], p->diags);
  if (status == GIR_OK)
    status = gir_plan_emit(out, &plan, &p->mesh, p->diags);
  gir_axis_plan_free(&plan);
  return status;
}

static gir_status check_whole(const gir_graph *graph, gir_diags *diags) {
  if (gir_graph_is_partitioned(graph))
    return gir_error(diags, gir_context_location(graph->context, 0),
                     "the graph is partitioned already");
  GIR_FOR_EACH_OP (op, graph)
    if (gir_op_is_grouped(op) && gir_op_dim(op, "devices") > 1)
      return gir_error(diags, gir_op_location(graph, op),
                       "%s makes this one device's graph, and only a whole one can be partitioned",
                       op->def->name);
  return GIR_OK;
}

bool gir_is_split_by_expert(const gir_graph *graph, gir_value input) {
  const gir_mesh *mesh = graph->mesh;
  const gir_annotation *stated = mesh && mesh->carved ? gir_value_annotation(graph, input) : NULL;
  return stated && stated->sharding.along[mesh->rank - mesh->carved].kind == GIR_SPLIT;
}

static void add_axis(gir_mesh *mesh, const char *name, int64_t size) {
  mesh->names[mesh->rank] = name;
  mesh->sizes[mesh->rank++] = size;
}

/* A tensor group has the same tokens on all its devices, so if it holds all the experts, each
 * device picks its own rows. Otherwise the tokens are split, and the rows exchanged. */
static gir_status carve_experts(partitioner *p, size_t axis) {
  gir_mesh *mesh = &p->mesh;
  const char *name = mesh->names[axis];
  int64_t size = mesh->sizes[axis];
  for (mesh->rank--; axis < mesh->rank; axis++) {
    mesh->names[axis] = mesh->names[axis + 1];
    mesh->sizes[axis] = mesh->sizes[axis + 1];
  }
  if (!gir_has_experts(p->whole))
    return gir_usage_error(p->diags,
                           "ep=%" PRId64 " needs a mixture of experts, and the graph has "
                           "no grouped_matmul",
                           size);
  if (p->is_own_mesh && gir_mesh_devices(mesh) % size != 0)
    return gir_usage_error(p->diags,
                           "ep=%" PRId64 " adds no devices, so it must divide the %" PRId64
                           " of the other axes",
                           size, gir_mesh_devices(mesh));
  size_t last = mesh->rank - 1;
  int64_t tensor = is_axis(mesh, last, GIR_TENSOR_AXIS) ? mesh->sizes[last] : 1;
  bool is_local = tensor % size == 0 && (tensor > size || !mesh->splits_sequence);
  p->routed_from = is_local ? last : last + 1;
  add_axis(mesh, name, size);
  if (is_local && tensor > size) {
    if (mesh->rank == GIR_MAX_MESH_AXES)
      return gir_usage_error(p->diags,
                             "a mesh is limited to %d axes, and an ep below tp counts as two",
                             GIR_MAX_MESH_AXES);
    if (!(name = gir_name(p->whole->context, gir_text_of(EXPERT_TENSOR_AXIS))))
      return gir_out_of_memory(p->diags);
    add_axis(mesh, name, tensor / size);
  }
  mesh->carved = mesh->rank - 1 - last;
  p->routing =
      (gir_expert_routing){gir_mesh_group(mesh, last + 1),
                           p->is_own_mesh ? gir_mesh_carved_replicas(mesh) : (gir_axis_group){1},
                           is_local, !p->is_own_mesh};
  return GIR_OK;
}

/* The rank unless the mesh has that axis, with several devices and no annotation. */
static size_t find_automatic_axis(const partitioner *p, const char *name) {
  size_t axis = gir_mesh_find_axis(&p->mesh, gir_text_of(name));
  return axis < p->mesh.rank && p->mesh.sizes[axis] > 1 && !is_annotated(p, axis) ? axis
                                                                                  : p->mesh.rank;
}

static bool splits_tokens(const partitioner *p) {
  return p->mesh.carved || find_automatic_axis(p, GIR_DATA_AXIS) < p->mesh.rank ||
         find_automatic_axis(p, GIR_CONTEXT_AXIS) < p->mesh.rank;
}

static void replace(gir_graph **latest, gir_graph *next) {
  gir_graph_free(*latest);
  *latest = next;
}

static gir_status partition(gir_graph **out, partitioner p) {
  *out = NULL;
  GIR_TRY(check_whole(p.whole, p.diags));
  size_t experts = find_automatic_axis(&p, GIR_EXPERT_AXIS);
  p.routed_from = p.mesh.rank;
  if (experts < p.mesh.rank)
    GIR_TRY(carve_experts(&p, experts));
  if (splits_tokens(&p) && gir_has_experts(p.whole))
    GIR_TRY(gir_unsort_experts(out, p.whole, p.diags));
  gir_status status = GIR_OK;
  for (; status == GIR_OK && p.mesh.partitioned < p.mesh.rank; p.mesh.partitioned++) {
    gir_graph *next = NULL;
    /* The last axis is never skipped, as it leaves the mesh marked. */
    if (p.mesh.sizes[p.mesh.partitioned] == 1 && p.mesh.partitioned + 1 < p.mesh.rank)
      continue;
    if (p.mesh.partitioned == p.routed_from) {
      status = gir_route_experts(&next, *out ? *out : p.whole, &p.routing, p.diags);
      replace(out, next);
      next = NULL;
    }
    if (status == GIR_OK)
      status = partition_axis(&next, &p, *out ? *out : p.whole);
    replace(out, next);
  }
  return status;
}

static gir_status transform(gir_graph **out, const gir_graph *graph, gir_diags *diags) {
  *out = NULL;
  if (!graph->mesh)
    return gir_usage_error(diags, "-partition needs a mesh, such as --mesh dp=2,tp=4");
  return partition(out, (partitioner){graph, *graph->mesh, true, diags});
}

const gir_pass_def gir_pass_partition = {
    .name = "partition",
    .summary = "Make one device's graph for the mesh, with local shapes and collectives.",
    .transform = transform,
};

gir_status gir_parallelize(gir_graph **out, const gir_graph *graph, gir_parallelism how,
                           gir_diags *diags) {
  const struct {
    const char *name;
    int64_t size;
  } axes[] = {{GIR_DATA_AXIS, gir_max_i64(how.data, 1)},
              {GIR_CONTEXT_AXIS, how.context > 1 ? how.context : 0},
              {GIR_TENSOR_AXIS, how.tensor > 1 ? how.tensor : 0},
              {GIR_EXPERT_AXIS, how.expert > 1 ? how.expert : 0}};
  gir_mesh mesh = {.splits_sequence = how.sequence, .exchanges_heads = how.exchanges_heads};
  *out = NULL;
  for (size_t i = 0; i < GIR_COUNT_OF(axes); i++) {
    const char *name = gir_name(graph->context, gir_text_of(axes[i].name));
    if (!name)
      return gir_out_of_memory(diags);
    if (i + 1 < GIR_COUNT_OF(axes) && axes[i].size > GIR_MAX_MESH_DEVICES / gir_mesh_devices(&mesh))
      return gir_usage_error(diags, "a mesh is limited to %d devices", GIR_MAX_MESH_DEVICES);
    if (axes[i].size > 0)
      add_axis(&mesh, name, axes[i].size);
  }
  return partition(out, (partitioner){graph, mesh, false, diags});
}
