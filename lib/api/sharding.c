/* Annotating a graph whose text cannot be edited. */
#include <gir/sharding.h>

#include "api/pipeline.h"
#include "ir/sharding.h"
#include "passes/rewriter.h"

#include <fnmatch.h>

static const gir_pass_def copy_pass = {.name = "copy", .rewrite = gir_rewriter_keep};

/* Leaves a builder that holds a copy of the graph, to add annotations to. */
static void reopen(gir_builder *b, const gir_graph *graph, gir_diags *diags) {
  gir_graph *copy = NULL;
  gir_builder_init_like(b, graph, diags);
  if (gir_graph_is_partitioned(graph))
    gir_builder_fail(b, "the graph is partitioned already");
  if (b->status != GIR_OK || !gir_builder_check(b, gir_pass_run(&copy, &copy_pass, graph,
                                                                &GIR_DEFAULT_PASS_OPTIONS, diags)))
    return;
  gir_graph_free(b->graph);
  b->graph = copy;
}

static gir_status replace(gir_graph **graph, gir_builder *b) {
  gir_graph *result;
  GIR_TRY(gir_builder_finish(&result, b));
  gir_graph_free(*graph);
  *graph = result;
  return GIR_OK;
}

static void move_annotation(gir_builder *b, gir_annotation annotation, const gir_mesh *from,
                            const gir_mesh *to) {
  gir_sharding old = annotation.sharding;
  annotation.sharding = (gir_sharding){0};
  for (size_t axis = 0; axis < from->rank; axis++) {
    size_t moved = gir_mesh_find_axis(to, gir_name_text(from->names[axis]));
    if (moved < to->rank)
      annotation.sharding.along[moved] = old.along[axis];
    else if (old.along[axis].kind != GIR_REPLICA)
      gir_builder_fail(b, "the new mesh has no axis %s, along which %%%s is sharded",
                       from->names[axis], annotation.name);
  }
  gir_builder_annotate(b, annotation);
}

gir_status gir_graph_set_mesh(gir_graph **graph, const char *mesh, unsigned flags,
                              gir_diags *diags) {
  GIR_TRY(gir_lower_kept_nodes(graph, diags));
  const gir_graph *old = *graph;
  gir_mesh parsed = old->mesh ? *old->mesh : (gir_mesh){0};
  if (!mesh && !old->mesh)
    return gir_usage_error(diags, "the graph has no mesh; give one, such as --mesh dp=2,tp=4");
  if (mesh && gir_mesh_parse(&parsed, old->context, mesh, diags, GIR_NOWHERE) != GIR_OK)
    return GIR_ERROR_USAGE;
  parsed.splits_sequence =
      (flags & GIR_MESH_SEQUENCE_PARALLEL) || (old->mesh && old->mesh->splits_sequence);
  parsed.exchanges_heads =
      (flags & GIR_MESH_ALL_TO_ALL) || (old->mesh && old->mesh->exchanges_heads);

  gir_builder b;
  reopen(&b, old, diags);
  gir_builder_set_mesh(&b, &parsed);
  gir_annotation_list annotations = gir_graph_annotations(old);
  for (size_t i = 0; old->mesh && i < annotations.count; i++)
    move_annotation(&b, annotations.items[i], old->mesh, &parsed);
  return replace(graph, &b);
}

static void annotate_value(gir_builder *b, gir_value value, const gir_sharding *sharding) {
  const gir_input *input = gir_value_input(b->graph, value);
  const gir_op *op = gir_value_producer(b->graph, value);
  gir_annotation annotation = {gir_value_name(b->graph, value), .sharding = *sharding};
  b->position = input ? input->position : op->position;
  if (op && value != op->first_result)
    gir_builder_fail(b, "%%%s cannot be annotated, as only an op's first result can",
                     annotation.name);
  else if (gir_builder_check(b, gir_annotation_check(b->graph, &annotation,
                                                     gir_value_type(b->graph, value), b->diags,
                                                     gir_builder_location(b))))
    gir_builder_annotate(b, annotation);
}

/* A pattern that matches inputs is for them alone, though values are often named after them. */
static size_t annotate_matches(gir_builder *b, const char *pattern, const gir_sharding *sharding,
                               bool inputs) {
  size_t matches = 0;
  for (gir_value value = 0; b->status == GIR_OK && value < b->graph->values.count; value++) {
    const gir_value_info *info = &b->graph->values.items[value];
    if (info->is_input == inputs &&
        (strcmp(pattern, info->name) == 0 || fnmatch(pattern, info->name, 0) == 0)) {
      annotate_value(b, value, sharding);
      matches++;
    }
  }
  return matches;
}

gir_status gir_graph_shard(gir_graph **graph, const char *pattern, const char *sharding,
                           gir_diags *diags) {
  gir_sharding parsed;
  if (!(*graph)->mesh)
    return gir_usage_error(diags, "a sharding needs a mesh, such as --mesh dp=2,tp=4");
  if (gir_sharding_parse(&parsed, (*graph)->mesh, sharding, diags, GIR_NOWHERE) != GIR_OK)
    return GIR_ERROR_USAGE;
  gir_builder b;
  reopen(&b, *graph, diags);
  if (!annotate_matches(&b, pattern, &parsed, true) &&
      !annotate_matches(&b, pattern, &parsed, false))
    gir_builder_fail(&b, "the pattern '%s' matches the name of no value", pattern);
  return replace(graph, &b);
}
