/* The mesh, and what values say of how they lie on it. */
#include "grammar/actions.h"

/* NULL in a body, whose values are scalars. */
static const gir_mesh *mesh_of(const gir_parser *p) {
  const gir_graph *graph = p->block->builder->graph;
  return graph ? graph->mesh : NULL;
}

static bool take_flag(gir_parser *p, const char *name) {
  gir_attr flag = gir_parser_take_any_attr(p, name);
  if (flag.kind != GIR_ATTR_ABSENT && flag.kind != GIR_ATTR_BOOL)
    gir_builder_fail(p->graph.builder, "'%s' must be true or false", name);
  return flag.kind == GIR_ATTR_BOOL && flag.dim;
}

static bool carve(gir_mesh *mesh, gir_attr count) {
  if ((count.kind != GIR_ATTR_INT && count.kind != GIR_ATTR_DIM) || !gir_dim_is_static(count.dim) ||
      count.dim < 0 || (size_t)count.dim >= mesh->partitioned)
    return false;
  mesh->carved = (size_t)count.dim;
  return gir_mesh_devices(mesh) % gir_mesh_carved_replicas(mesh).stride == 0;
}

void gir_parser_mesh(gir_parser *p, gir_attr axes) {
  gir_builder *b = p->graph.builder;
  bool is_partitioned = take_flag(p, "partitioned");
  bool splits_sequence = take_flag(p, "sequence_parallel");
  bool exchanges_heads = take_flag(p, "all_to_all");
  gir_attr carved = gir_parser_take_any_attr(p, "carved");
  gir_parser_refuse_other_attrs(p, "partitioned, carved, sequence_parallel or all_to_all");
  if (axes.kind != GIR_ATTR_STRING)
    gir_builder_fail(b, "write a mesh as: mesh \"dp=2,tp=4\"");
  if (mesh_of(p))
    gir_builder_fail(b, "a graph has one mesh");
  gir_mesh mesh;
  if (b->status != GIR_OK ||
      !gir_builder_check(
          b, gir_mesh_parse(&mesh, p->context, axes.string, b->diags, gir_builder_location(b))))
    return;
  mesh.partitioned = is_partitioned ? mesh.rank : 0;
  mesh.splits_sequence = splits_sequence;
  mesh.exchanges_heads = exchanges_heads;
  if (carved.kind != GIR_ATTR_ABSENT && !carve(&mesh, carved))
    gir_builder_fail(b, "'carved' counts the last axes of a partitioned mesh, whose devices must "
                        "divide those of the others");
  gir_builder_set_mesh(b, &mesh);
}

const char *gir_parser_take_sharding(gir_parser *p) {
  return mesh_of(p) ? gir_parser_take_attr(p, "shard", GIR_ATTR_STRING).string : NULL;
}

void gir_parser_refuse_lone_sharding(gir_parser *p) {
  const gir_statement *statement = &p->block->statement;
  if (!mesh_of(p) && p->block == &p->graph &&
      gir_attrs_find((gir_attrs){statement->attrs.items, statement->attrs.count}, "shard"))
    gir_builder_fail(p->block->builder,
                     "'shard' needs a line before the graph such as: mesh \"dp=2,tp=4\"");
}

static bool read_sharding(gir_annotation *annotation, gir_builder *b, const char *text,
                          const gir_type *type) {
  gir_location where = gir_builder_location(b);
  return b->status == GIR_OK &&
         gir_builder_check(
             b, gir_sharding_parse(&annotation->sharding, b->graph->mesh, text, b->diags, where)) &&
         gir_builder_check(b, gir_annotation_check(b->graph, annotation, type, b->diags, where));
}

bool gir_parser_take_annotation(gir_annotation *annotation, gir_parser *p, const gir_type *type) {
  gir_builder *b = p->graph.builder;
  const char *sharding = gir_parser_take_sharding(p);
  if (sharding && gir_graph_is_partitioned(b->graph)) {
    gir_attr whole = gir_parser_take_any_attr(p, "whole");
    if (whole.kind == GIR_ATTR_DIMS)
      annotation->whole = gir_build_type(b, type->dtype, gir_attr_dim_list(&whole));
    else
      gir_builder_fail(b, "in a partitioned graph, 'shard' needs the shape: whole = [8, 16]");
  }
  return sharding && read_sharding(annotation, b, sharding, type);
}

void gir_parser_annotate_result(gir_parser *p, gir_value result, const char *sharding) {
  gir_builder *b = p->graph.builder;
  if (gir_graph_is_partitioned(b->graph))
    gir_builder_fail(b, "in a partitioned graph, only inputs and outputs take 'shard'");
  if (b->status != GIR_OK || result == GIR_NO_VALUE)
    return;
  gir_annotation annotation = {gir_value_name(b->graph, result)};
  if (read_sharding(&annotation, b, sharding, gir_builder_type_of(b, result)))
    gir_builder_annotate(b, annotation);
}
