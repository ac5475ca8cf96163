#include "ir/builder.h"

#include "ir/details.h"
#include "ir/infer.h"
#include "ir/naming.h"
#include "ir/polynomial.h"
#include "ir/precedents.h"
#include "ir/sharding.h"

/* Stands in for a type after an error. It is laid out as an interned f32[], with room for dims. */
static const struct {
  gir_intern_header header;
  gir_dtype dtype;
  uint32_t rank;
  gir_dim dims[GIR_MAX_RANK];
} failed_type = {
    {0, sizeof(gir_type)}, GIR_F32, 0, {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1}};

static const gir_type *failed(void) { return (const gir_type *)&failed_type.dtype; }

bool gir_builder_check(gir_builder *b, gir_status status) {
  if (b->status == GIR_OK)
    b->status = status;
  return b->status == GIR_OK;
}

gir_value gir_builder_fail(gir_builder *b, const char *format, ...) {
  if (b->status != GIR_OK)
    return GIR_NO_VALUE;
  va_list arguments;
  va_start(arguments, format);
  gir_vreport(b->diags, GIR_SEVERITY_ERROR, gir_builder_location(b), format, arguments);
  va_end(arguments);
  b->status = GIR_ERROR;
  return GIR_NO_VALUE;
}

static void start(gir_builder *b, gir_context *context, gir_diags *diags) {
  *b = (gir_builder){.context = context, .diags = diags};
  b->no_details = gir_intern(&context->records, &(gir_details){{0}}, sizeof(gir_details));
  gir_builder_check_memory(b, b->no_details != NULL);
  gir_builder_set_tags(b, NULL, GIR_PHASE_FORWARD, NULL);
}

static void start_graph(gir_builder *b, const char *name) {
  b->graph = calloc(1, sizeof *b->graph);
  if (b->graph)
    *b->graph = (gir_graph){b->is_body ? b->context : gir_context_retain(b->context), name};
  gir_builder_check_memory(b, b->graph && name);
}

void gir_builder_init(gir_builder *b, gir_context *context, gir_text name, gir_diags *diags) {
  start(b, context, diags);
  start_graph(b, gir_name(context, name));
  for (size_t i = 0; i < context->assumptions.count; i++)
    gir_builder_assume(b, context->assumptions.items[i]);
}

void gir_builder_init_like(gir_builder *b, const gir_graph *graph, gir_diags *diags) {
  start(b, graph->context, diags);
  start_graph(b, graph->name);
  for (size_t i = 0; i < graph->assumptions.count && b->status == GIR_OK; i++)
    gir_builder_check_memory(b, GIR_VEC_PUSH(&b->graph->assumptions, graph->assumptions.items[i]));
  for (size_t i = 0; i < graph->metadata.count && b->status == GIR_OK; i++)
    gir_builder_check_memory(b, GIR_VEC_PUSH(&b->graph->metadata, graph->metadata.items[i]));
  if (b->status == GIR_OK)
    b->graph->mesh = graph->mesh;
  /* Most passes keep most of a graph. */
  if (b->status == GIR_OK)
    gir_builder_check_memory(b, GIR_VEC_RESERVE(&b->graph->ops, graph->ops.count) &&
                                    GIR_VEC_RESERVE(&b->graph->values, graph->values.count));
  gir_annotation_list annotations = gir_graph_annotations(graph);
  for (size_t i = 0; i < annotations.count; i++)
    gir_builder_annotate(b, annotations.items[i]);
}

void gir_builder_init_borrowed(gir_builder *b, const gir_graph *graph, gir_diags *diags) {
  start(b, graph->context, diags);
  b->graph = (gir_graph *)graph;
  b->is_borrowed = true;
}

void gir_builder_init_body(gir_builder *b, const gir_builder *parent) {
  start(b, parent->context, parent->diags);
  b->is_body = true;
  b->position = parent->position;
  if (gir_builder_check(b, parent->status))
    start_graph(b, parent->graph->name);
}

void gir_builder_discard(gir_builder *b) {
  GIR_VEC_FREE(&b->operand_types);
  GIR_VEC_FREE(&b->result_types);
  free(b->precedents);
  b->precedents = NULL;
  if (b->graph && b->is_body)
    gir_graph_free_body(b->graph);
  else if (!b->is_borrowed)
    gir_graph_free(b->graph);
  b->graph = NULL;
  gir_builder_check(b, GIR_ERROR_USAGE);
}

/* A later assumption may settle the dim of an earlier one, as n >= 6 does min(n,6). */
static bool check_assumptions_agree(gir_builder *b) {
  for (size_t i = 0; i < b->graph->assumptions.count; i++) {
    gir_assumption assumed = b->graph->assumptions.items[i];
    gir_assumption now = {gir_dim_substitute(b->context, assumed.dim, NULL, 0), assumed.range};
    if (now.dim == assumed.dim || now.dim == GIR_DIM_INVALID ||
        gir_assumption_can_hold(b->context, now))
      continue;
    b->position = assumed.position;
    gir_builder_fail(b, "by other assumptions %s is %s, which cannot lie in its assumed range",
                     gir_dim_text(b->context, assumed.dim), gir_dim_text(b->context, now.dim));
  }
  return b->status == GIR_OK;
}

gir_status gir_builder_finish(gir_graph **out, gir_builder *builder) {
  *out = NULL;
  if (!builder)
    return GIR_ERROR;
  if (builder->is_lent) {
    gir_builder_fail(builder, "a pass must not finish its builder");
    return builder->status;
  }
  if (builder->status == GIR_OK && check_assumptions_agree(builder) &&
      gir_builder_check_memory(builder, gir_graph_name_values(builder->graph)) &&
      (builder->is_body ||
       gir_builder_check(builder, gir_graph_verify_outputs(builder->graph, builder->diags)))) {
    *out = builder->graph;
    builder->graph = NULL;
  }
  gir_status status = builder->status;
  gir_builder_discard(builder);
  return status;
}

const gir_graph *gir_builder_finish_body(gir_builder *b, gir_builder *parent) {
  gir_graph *body;
  gir_builder_check(parent, gir_builder_finish(&body, b));
  if (!body || GIR_VEC_PUSH(&parent->context->bodies, body))
    return body;
  gir_graph_free_body(body);
  gir_builder_check_memory(parent, false);
  return NULL;
}

const gir_type *gir_build_type(gir_builder *b, gir_dtype dtype, gir_dims dims) {
  const gir_type *type = NULL;
  if (b->status == GIR_OK)
    b->status = gir_type_get(&type, b->context, dtype, dims, b->diags, gir_builder_location(b));
  return type ? type : failed();
}

static bool has_value(const gir_builder *b, gir_value value) {
  return b->graph && value < b->graph->values.count;
}

const gir_type *gir_builder_type_of(const gir_builder *b, gir_value value) {
  return has_value(b, value) ? gir_value_type(b->graph, value) : failed();
}

const gir_op *gir_builder_producer(const gir_builder *b, gir_value value) {
  return has_value(b, value) ? gir_value_producer(b->graph, value) : NULL;
}

void gir_builder_use_tags(gir_builder *b, gir_tags tags) {
  const gir_tags *interned = gir_intern(&b->context->records, &tags, sizeof tags);
  if (gir_builder_check_memory(b, tags.scope && tags.origin && interned))
    b->tags = interned;
}

void gir_builder_set_tags(gir_builder *b, const char *scope, gir_phase phase, const char *origin) {
  gir_builder_use_tags(b,
                       (gir_tags){gir_name(b->context, gir_text_of(scope ? scope : "")),
                                  gir_name(b->context, gir_text_of(origin ? origin : "")), phase});
}

void gir_builder_stay_in_f32(gir_builder *b, bool stays) {
  if (b->status != GIR_OK)
    return;
  gir_tags tags = *b->tags;
  tags.stays_f32 = stays;
  gir_builder_use_tags(b, tags);
}

void gir_builder_work_in_place(gir_builder *b, bool works) {
  if (b->status != GIR_OK)
    return;
  gir_tags tags = *b->tags;
  tags.in_place = works;
  gir_builder_use_tags(b, tags);
}

gir_value gir_builder_set_name(gir_builder *b, gir_value value, const char *name) {
  if (has_value(b, value) && gir_builder_check_memory(b, name != NULL))
    b->graph->values.items[value].name = name;
  return value;
}

void gir_builder_set_metadata(gir_builder *b, gir_text key, gir_text value) {
  gir_metadata entry = {gir_name(b->context, key), gir_name(b->context, value)};
  if (!gir_builder_check_memory(b, entry.key && entry.value))
    return;
  for (size_t i = 0; i < b->graph->metadata.count; i++) {
    if (b->graph->metadata.items[i].key == entry.key) {
      b->graph->metadata.items[i] = entry;
      return;
    }
  }
  if (b->graph->metadata.count == GIR_MAX_HEADER_ENTRIES)
    gir_builder_fail(b, "a graph is limited to %d entries of metadata", GIR_MAX_HEADER_ENTRIES);
  else
    gir_builder_check_memory(b, GIR_VEC_PUSH(&b->graph->metadata, entry));
}

void gir_builder_record_assumption(gir_builder *b, gir_assumption assumption) {
  if (b->status != GIR_OK)
    return;
  gir_interval *range = NULL;
  for (size_t i = 0; i < b->graph->assumptions.count && !range; i++)
    if (b->graph->assumptions.items[i].dim == assumption.dim)
      range = &b->graph->assumptions.items[i].range;
  if (range)
    assumption.range = gir_interval_intersect(*range, assumption.range);
  /* An importer may go on after this failure, so the graph must stay as it was. */
  if (assumption.range.min > assumption.range.max)
    gir_builder_fail(b, "no value of %s meets what is assumed of it",
                     gir_dim_text(b->context, assumption.dim));
  else if (range)
    *range = assumption.range;
  else if (b->graph->assumptions.count == GIR_MAX_HEADER_ENTRIES)
    gir_builder_fail(b, "a graph is limited to %d assumptions", GIR_MAX_HEADER_ENTRIES);
  else
    gir_builder_check_memory(b, GIR_VEC_PUSH(&b->graph->assumptions, assumption));
}

void gir_builder_assume(gir_builder *b, gir_assumption assumption) {
  assumption = gir_assumption_normalize(b->context, assumption);
  if (!assumption.position)
    assumption.position = b->position;
  if (assumption.dim == GIR_DIM_INVALID) {
    gir_builder_fail(b, "an assumption overflows 64 bits, divides by zero or is too complex");
  } else if (!gir_dim_is_static(assumption.dim)) {
    gir_builder_record_assumption(b, assumption);
    if (b->status == GIR_OK)
      gir_builder_check_memory(b, gir_context_assume(b->context, assumption));
  } else if (assumption.dim < assumption.range.min || assumption.dim > assumption.range.max) {
    gir_builder_fail(b, "%" PRId64 " is outside the range assumed of it", assumption.dim);
  }
}

bool gir_builder_same_dim(gir_builder *b, gir_dim first, gir_dim second) {
  if (gir_dim_known_equal(b->context, first, second))
    return true;
  gir_assumption assumption;
  if (!b->may_assume || !gir_dim_assumption_for_equal(&assumption, b->context, first, second))
    return false;
  if (!b->is_in_doubt)
    gir_builder_assume(b, assumption);
  return true;
}

/* Of two dims that are equal in value, the one to go on with. */
static gir_dim plainer(const gir_context *context, gir_dim a, gir_dim b) {
  if (gir_dim_is_static(a) || gir_dim_is_static(b))
    return gir_dim_is_static(a) ? a : b;
  return !gir_dim_symbol_name(context, a) && gir_dim_symbol_name(context, b) ? b : a;
}

bool gir_builder_broadcast_dim(gir_builder *b, gir_dim *extent, gir_dim other) {
  gir_context *context = b->context;
  gir_dim own = *extent;
  *extent = own == 1 ? other : other == 1 ? own : plainer(context, own, other);
  if (own == other || own == 1 || other == 1 || gir_dim_known_equal(context, own, other))
    return true;
  if (b->open_broadcast && gir_dim_may_stretch(context, own, other)) {
    b->is_in_doubt = true;
    if (!gir_dim_is_static(*extent))
      *extent = b->open_broadcast(b, own, other);
    return true;
  }
  if (gir_builder_same_dim(b, own, other))
    return true;
  /* They differ, so one of them has to be 1. */
  bool stretches_own = gir_builder_same_dim(b, own, 1);
  *extent = stretches_own ? other : own;
  return stretches_own || gir_builder_same_dim(b, other, 1);
}

static bool reserve_values(gir_builder *b, size_t count) {
  size_t needed = b->graph->values.count + count;
  if (needed > INT32_MAX)
    gir_builder_fail(b, "a graph is limited to 2^31 values");
  return b->status == GIR_OK &&
         gir_builder_check_memory(b, GIR_VEC_RESERVE(&b->graph->values, needed));
}

gir_value gir_build_input(gir_builder *b, const char *name, const gir_type *type, gir_role role,
                          gir_data *data) {
  if (b->status != GIR_OK)
    return GIR_NO_VALUE;
  if (data && !gir_type_is_static(type))
    return gir_builder_fail(b, "an input with data needs a static shape, not %s",
                            gir_type_text(b->context, type));
  if (data && data->size != (size_t)gir_type_bytes(type))
    return gir_builder_fail(b, "%s takes %" PRId64 " bytes, but its data has %zu",
                            gir_type_text(b->context, type), gir_type_bytes(type), data->size);
  gir_graph *graph = b->graph;
  gir_value_info info = {type, name, (uint32_t)graph->inputs.count, true};
  gir_input input = {(gir_value)graph->values.count, role, data, b->position};
  if (!reserve_values(b, 1) || !gir_builder_check_memory(b, GIR_VEC_PUSH(&graph->inputs, input)))
    return GIR_NO_VALUE;
  graph->values.items[graph->values.count++] = info;
  return input.value;
}

void gir_build_output(gir_builder *b, const char *name, gir_value value, gir_value into) {
  if (!gir_builder_check_memory(b, name || b->is_body))
    return;
  if (!has_value(b, value) || (into != GIR_NO_VALUE && !has_value(b, into)))
    gir_builder_fail(b, "the output '%s' is not a value of this graph", name ? name : "");
  else
    gir_builder_check_memory(
        b, GIR_VEC_PUSH(&b->graph->outputs, (gir_output){name, value, into, b->position}));
}

static bool check_operands(gir_builder *b, const gir_op_def *def, gir_values operands) {
  for (size_t i = 0; i < operands.count; i++)
    if (!has_value(b, operands.items[i]))
      gir_builder_fail(b, "%s: operand %zu is not a value of this graph", def->name, i);
  return b->status == GIR_OK;
}

/* Adds an op like `model`, whose result types are in b->result_types. */
static gir_value append(gir_builder *b, const gir_op *model, const gir_value *operands) {
  gir_graph *graph = b->graph;
  size_t first = graph->values.count, count = b->result_types.count;
  operands = gir_arena_copy(&graph->arena, operands, model->operand_count * sizeof *operands);
  if (!reserve_values(b, count) ||
      !gir_builder_check_memory(b, operands && GIR_VEC_RESERVE(&graph->ops, graph->ops.count + 1)))
    return GIR_NO_VALUE;
  for (size_t i = 0; i < count; i++)
    graph->values.items[graph->values.count++] = (gir_value_info){
        .type = b->result_types.items[i], .definition = (uint32_t)graph->ops.count};
  graph->ops.items[graph->ops.count++] = (gir_op){.def = model->def,
                                                  .details = model->details,
                                                  .tags = b->tags,
                                                  .operands = operands,
                                                  .operand_count = model->operand_count,
                                                  .first_result = (gir_value)first,
                                                  .result_count = (uint32_t)count,
                                                  .position = b->position};
  return (gir_value)first;
}

/* Adds an op that has the results of `model`, which may lie in the builder's own graph. */
static gir_value append_like(gir_builder *b, const gir_graph *graph, gir_op model,
                             const gir_value *operands) {
  b->result_types.count = 0;
  for (size_t i = 0; i < model.result_count; i++)
    gir_builder_check_memory(b,
                             GIR_VEC_PUSH(&b->result_types, gir_op_result_type(graph, &model, i)));
  return append(b, &model, operands);
}

gir_value gir_build_detailed(gir_builder *b, const gir_op_spec *spec, const gir_details *details) {
  if (!details || !check_operands(b, spec->def, spec->operands))
    return GIR_NO_VALUE;
  gir_op op = {.def = spec->def,
               .details = details,
               .operands = spec->operands.items,
               .operand_count = (uint32_t)spec->operands.count};
  gir_precedent *place = gir_precedent_place(b, &op, spec->types);
  const gir_op *earlier = gir_precedent_op(place, b, &op, spec->types);
  if (earlier)
    return append_like(b, b->graph, *earlier, op.operands);
  gir_precedent made = {details, b->graph->ops.count, spec->types.count,
                        b->context->assumptions.count};
  gir_value first =
      gir_infer_op(b, &op, spec->types) == GIR_OK ? append(b, &op, op.operands) : GIR_NO_VALUE;
  if (place && first != GIR_NO_VALUE && !b->is_in_doubt)
    *place = made;
  return first;
}

gir_value gir_build(gir_builder *b, const gir_op_spec *spec) {
  if (!check_operands(b, spec->def, spec->operands))
    return GIR_NO_VALUE;
  return gir_build_detailed(b, spec, gir_build_details(b, spec));
}

gir_op_spec gir_builder_spec_of(gir_builder *b, const gir_graph *graph, const gir_op *op) {
  gir_op_spec spec = {.def = op->def,
                      .attrs = op->details->attrs,
                      .views = op->details->views,
                      .body = op->details->body,
                      .opaque_name = op->details->opaque_name};
  if (b->status != GIR_OK || !gir_op_has_trait(op, GIR_TYPED_BY_CALLER))
    return spec;
  const gir_type **types = GIR_ARENA_NEW(&b->graph->arena, const gir_type *, op->result_count);
  if (!gir_builder_check_memory(b, types != NULL))
    return spec;
  for (size_t i = 0; i < op->result_count; i++)
    types[i] = gir_op_result_type(graph, op, i);
  spec.types = (gir_types){types, op->result_count};
  return spec;
}

gir_value gir_build_copy(gir_builder *b, const gir_graph *graph, const gir_op *op,
                         const gir_value *operands) {
  gir_values values = {operands, op->operand_count};
  if (!check_operands(b, op->def, values))
    return GIR_NO_VALUE;
  for (size_t i = 0; i < values.count; i++) {
    if (gir_value_type(b->graph, operands[i]) != gir_op_operand_type(graph, op, i)) {
      gir_op_spec spec = gir_builder_spec_of(b, graph, op);
      spec.operands = values;
      return gir_build(b, &spec);
    }
  }
  /* The same operand types give the same results, so the shape rule need not run. */
  return append_like(b, graph, *op, operands);
}
