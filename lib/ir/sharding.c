#include "ir/sharding.h"

#include "support/pair_map.h"

struct gir_annotations {
  GIR_VEC(gir_annotation) list;
  gir_pair_map places; /* By name id and is_output: one more than an index into the list. */
};

void gir_annotations_free(struct gir_annotations *annotations) {
  if (!annotations)
    return;
  GIR_VEC_FREE(&annotations->list);
  gir_pair_map_free(&annotations->places);
  free(annotations);
}

bool gir_sharding_is_replica(const gir_sharding *sharding) {
  for (size_t axis = 0; axis < GIR_MAX_MESH_AXES; axis++)
    if (sharding->along[axis].kind != GIR_REPLICA)
      return false;
  return true;
}

bool gir_share_resolve(gir_share *out, gir_context *context, gir_share stated, const gir_type *type,
                       int64_t devices) {
  *out = GIR_WHOLE_SHARE;
  if (stated.kind == GIR_PARTIAL && type->dtype == GIR_BOOL)
    return false;
  if (stated.kind == GIR_PARTIAL && devices > 1)
    *out = stated;
  if (stated.kind != GIR_SPLIT)
    return true;
  gir_dim count;
  if (stated.dim >= type->rank ||
      !gir_dim_divide_evenly(&count, context, type->dims[stated.dim],
                             gir_dim_mul(context, stated.runs, stated.unit)))
    return false;
  size_t sections = gir_share_section_count(stated);
  if (sections > 0 && devices > 1) {
    gir_dim lengths[GIR_MAX_SECTIONS];
    for (size_t i = 0; i < sections; i++)
      lengths[i] = gir_dim_product(context, GIR_DIMS(stated.sections[i], count, stated.unit));
    return gir_share_of_sections(out, stated.dim, (gir_dims){lengths, sections}, devices);
  }
  /* One unit, or none, is every device's piece. */
  if (devices > 1)
    (void)gir_share_split(out, context, type, stated.dim, stated.runs, stated.unit, devices);
  return true;
}

bool gir_share_state(gir_share *out, gir_context *context, gir_share share, const gir_type *type,
                     int64_t devices) {
  *out = share;
  if (share.kind != GIR_SPLIT)
    return true;
  out->count = 0;
  out->unit = gir_share_is_even(share, devices) ? 1 : share.unit;
  gir_share again;
  return gir_dim_is_static(out->runs) && gir_dim_is_static(out->unit) &&
         gir_share_resolve(&again, context, *out, type, devices) && gir_share_equal(again, share);
}

static gir_status refuse_share(gir_context *context, gir_share stated, const char *axis,
                               const gir_type *type, gir_diags *diags, gir_location where) {
  const char *text = gir_type_text(context, type);
  if (stated.kind == GIR_PARTIAL)
    return gir_error(diags, where, "%s cannot be a partial sum", text);
  if (stated.dim >= type->rank)
    return gir_error(diags, where, "%s cannot split dim %" PRIu32 ", which %s does not have", axis,
                     stated.dim, text);
  if (gir_share_section_count(stated) > 0)
    return gir_error(diags, where, "%s cannot split each section of dim %" PRIu32 " of %s evenly",
                     axis, stated.dim, text);
  return gir_error(diags, where,
                   "%s cannot split dim %" PRIu32 " of %s, which is no multiple of %" PRId64
                   " * %" PRId64,
                   axis, stated.dim, text, stated.runs, stated.unit);
}

gir_status gir_sharding_resolve(gir_resolved_sharding *out, gir_context *context,
                                const gir_sharding *sharding, const gir_mesh *mesh,
                                const gir_type *whole, gir_diags *diags, gir_location where) {
  out->types[0] = whole;
  for (size_t axis = 0; axis < mesh->rank; axis++) {
    const gir_type *type = out->types[axis];
    gir_share stated = sharding->along[axis];
    if (!gir_share_resolve(&out->shares[axis], context, stated, type, mesh->sizes[axis]))
      return refuse_share(context, stated, mesh->names[axis], type, diags, where);
    gir_shape shape = gir_share_local_shape(context, out->shares[axis], type, mesh->sizes[axis]);
    GIR_TRY(gir_type_get(&out->types[axis + 1], context, type->dtype, gir_shape_dims(&shape), diags,
                         where));
  }
  return GIR_OK;
}

gir_status gir_annotation_check(const gir_graph *graph, const gir_annotation *annotation,
                                const gir_type *type, gir_diags *diags, gir_location where) {
  gir_context *context = graph->context;
  gir_resolved_sharding resolved;
  GIR_TRY(gir_sharding_resolve(&resolved, context, &annotation->sharding, graph->mesh,
                               annotation->whole ? annotation->whole : type, diags, where));
  const gir_type *piece = resolved.types[graph->mesh->partitioned];
  bool fits = piece->rank == type->rank;
  for (size_t dim = 0; fits && dim < type->rank; dim++)
    fits = gir_dim_known_equal(context, piece->dims[dim], type->dims[dim]);
  if (fits || !annotation->whole)
    return GIR_OK;
  return gir_error(diags, where, "%%%s is %s, but its sharding makes a piece of %s a %s",
                   annotation->name, gir_type_text(context, type),
                   gir_type_text(context, annotation->whole), gir_type_text(context, piece));
}

gir_annotation_list gir_graph_annotations(const gir_graph *graph) {
  const struct gir_annotations *all = graph->annotations;
  return all ? (gir_annotation_list){all->list.items, all->list.count} : (gir_annotation_list){0};
}

const gir_annotation *gir_graph_find_annotation(const gir_graph *graph, const char *name,
                                                bool is_output) {
  const struct gir_annotations *all = graph->annotations;
  uint32_t place = all && name ? gir_pair_map_get(&all->places, gir_intern_id(name), is_output) : 0;
  return place ? &all->list.items[place - 1] : NULL;
}

static const gir_annotation *find(const gir_graph *graph, const char *name, bool is_output,
                                  gir_value value) {
  const gir_annotation *annotation = gir_graph_find_annotation(graph, name, is_output);
  if (!annotation)
    return NULL;
  if (annotation->whole)
    return is_output || gir_value_input(graph, value) ? annotation : NULL;
  gir_diags unheard = {0};
  gir_status fits =
      gir_annotation_check(graph, annotation, gir_value_type(graph, value), &unheard, GIR_NOWHERE);
  gir_diags_clear(&unheard);
  return fits == GIR_OK ? annotation : NULL;
}

const gir_annotation *gir_value_annotation(const gir_graph *graph, gir_value value) {
  return find(graph, gir_value_name(graph, value), false, value);
}

const gir_annotation *gir_output_annotation(const gir_graph *graph, const gir_output *output) {
  return find(graph, output->name, true, output->value);
}

gir_stored_input gir_input_stored(const gir_graph *graph, const gir_input *input) {
  const gir_annotation *annotation = gir_value_annotation(graph, input->value);
  const gir_type *type = gir_value_type(graph, input->value);
  if (!annotation || !annotation->whole)
    return (gir_stored_input){type, input->data};
  /* A weight that a pass has converted has lost its data. */
  bool is_converted = annotation->whole->dtype != type->dtype;
  return (gir_stored_input){annotation->whole, is_converted ? NULL : annotation->data};
}

void gir_builder_set_mesh(gir_builder *b, const gir_mesh *mesh) {
  if (b->status != GIR_OK)
    return;
  gir_annotations_free(b->graph->annotations);
  b->graph->annotations = NULL;
  b->graph->mesh = gir_arena_copy(&b->context->arena, mesh, sizeof *mesh);
  gir_builder_check_memory(b, b->graph->mesh != NULL);
}

void gir_builder_annotate(gir_builder *b, gir_annotation annotation) {
  if (!gir_builder_check_memory(b, annotation.name != NULL))
    return;
  if (!b->graph->annotations)
    b->graph->annotations = calloc(1, sizeof *b->graph->annotations);
  struct gir_annotations *all = b->graph->annotations;
  uint32_t *place =
      all ? gir_pair_map_at(&all->places, gir_intern_id(annotation.name), annotation.is_output)
          : NULL;
  if (place && *place)
    all->list.items[*place - 1] = annotation;
  else if (place && GIR_VEC_PUSH(&all->list, annotation))
    *place = (uint32_t)all->list.count;
  else
    gir_builder_check_memory(b, false);
}

static gir_status verify_piece(const gir_graph *graph, const gir_annotation *annotation,
                               gir_value value, gir_position position, gir_diags *diags) {
  return annotation ? gir_annotation_check(graph, annotation, gir_value_type(graph, value), diags,
                                           gir_context_location(graph->context, position))
                    : GIR_OK;
}

gir_status gir_graph_verify_pieces(const gir_graph *graph, gir_diags *diags) {
  if (!gir_graph_is_partitioned(graph))
    return GIR_OK;
  for (size_t i = 0; i < graph->inputs.count; i++) {
    const gir_input *input = &graph->inputs.items[i];
    GIR_TRY(verify_piece(graph, gir_value_annotation(graph, input->value), input->value,
                         input->position, diags));
  }
  for (size_t i = 0; i < graph->outputs.count; i++) {
    const gir_output *output = &graph->outputs.items[i];
    GIR_TRY(verify_piece(graph, gir_output_annotation(graph, output), output->value,
                         output->position, diags));
  }
  return GIR_OK;
}
