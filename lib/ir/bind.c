#include "ir/bind.h"

#include "ir/builder.h"
#include "ir/details.h"
#include "ir/polynomial.h"
#include "ir/resolve.h"
#include "ir/sharding.h"

typedef struct symbol_search {
  const gir_context *context;
  bool *seen; /* By dim id. */
  gir_dim *found;
  size_t count;
} symbol_search;

static void note_symbol(void *state, gir_dim symbol) {
  symbol_search *search = state;
  if (!search->seen[gir_dim_id(symbol)])
    search->found[search->count++] = symbol;
  search->seen[gir_dim_id(symbol)] = true;
}

static void search_dims(void *state, gir_dims dims) {
  symbol_search *search = state;
  for (size_t i = 0; i < dims.count; i++) {
    if (!gir_dim_node_of(search->context, dims.items[i]) || search->seen[gir_dim_id(dims.items[i])])
      continue;
    gir_dim_visit_symbols(search->context, dims.items[i], note_symbol, search);
    search->seen[gir_dim_id(dims.items[i])] = true;
  }
}

void gir_op_visit_dims(const gir_op *op, void (*visit)(void *state, gir_dims dims), void *state) {
  for (size_t i = 0; i < op->details->attrs.count; i++)
    visit(state, gir_attr_dim_list(&op->details->attrs.items[i]));
  for (size_t i = 0; op->details->views && i < op->operand_count; i++) {
    gir_view view = gir_op_view(op, i);
    for (size_t axis = 0; axis < view.count; axis++)
      visit(state, GIR_DIMS(view.ranges[axis].start, view.ranges[axis].stop));
  }
}

gir_status gir_graph_symbols(gir_dims *out, gir_arena *arena, const gir_graph *graph,
                             gir_diags *diags) {
  size_t dim_count = graph->context->dims.entries.count;
  symbol_search search = {graph->context, GIR_ARENA_NEW(arena, bool, dim_count),
                          GIR_ARENA_NEW(arena, gir_dim, dim_count)};
  if (!search.seen || !search.found)
    return gir_out_of_memory(diags);
  for (gir_value value = 0; value < graph->values.count; value++)
    search_dims(&search, gir_type_dims(gir_value_type(graph, value)));
  GIR_FOR_EACH_OP (op, graph)
    gir_op_visit_dims(op, search_dims, &search);
  for (size_t i = 0; i < graph->assumptions.count; i++)
    search_dims(&search, GIR_DIMS(graph->assumptions.items[i].dim));
  *out = (gir_dims){search.found, search.count};
  return GIR_OK;
}

typedef struct binder {
  gir_builder *builder;
  const gir_binding *bindings;
  size_t count;
  gir_arena arena;
  const gir_details **details; /* By the id of the old ones; NULL until they are first met. */
} binder;

static gir_dim bind_dim(binder *bind, gir_dim dim) {
  return gir_dim_is_static(dim)
             ? dim
             : gir_dim_substitute(bind->builder->context, dim, bind->bindings, bind->count);
}

static const gir_type *bind_type(binder *bind, const gir_type *type) {
  gir_shape shape = gir_type_shape(type);
  for (size_t axis = 0; axis < shape.rank; axis++)
    shape.dims[axis] = bind_dim(bind, shape.dims[axis]);
  return gir_build_type(bind->builder, type->dtype, gir_shape_dims(&shape));
}

/* NULL if memory is short, which is then the builder's error. */
static void *scratch_copy(binder *bind, const void *items, size_t count, size_t size) {
  void *copy = gir_arena_copy(&bind->arena, items, count * size);
  gir_builder_check_memory(bind->builder, copy != NULL);
  return copy;
}

static gir_attrs bind_attrs(binder *bind, gir_attrs attrs) {
  gir_attr *bound = scratch_copy(bind, attrs.items, attrs.count, sizeof *bound);
  for (size_t i = 0; bound && i < attrs.count; i++) {
    if (bound[i].kind == GIR_ATTR_DIM)
      bound[i].dim = bind_dim(bind, bound[i].dim);
    if (bound[i].kind != GIR_ATTR_DIMS)
      continue;
    gir_dim *dims = scratch_copy(bind, bound[i].dims, bound[i].count, sizeof *dims);
    for (size_t j = 0; dims && j < bound[i].count; j++)
      dims[j] = bind_dim(bind, dims[j]);
    bound[i].dims = dims;
  }
  return (gir_attrs){bound, attrs.count};
}

static const gir_view *bind_views(binder *bind, const gir_view *views, size_t count) {
  gir_view *bound = views ? scratch_copy(bind, views, count, sizeof *bound) : NULL;
  for (size_t i = 0; bound && i < count; i++) {
    gir_range *ranges = scratch_copy(bind, bound[i].ranges, bound[i].count, sizeof *ranges);
    for (size_t axis = 0; ranges && axis < bound[i].count; axis++) {
      ranges[axis].start = bind_dim(bind, ranges[axis].start);
      ranges[axis].stop = bind_dim(bind, ranges[axis].stop);
    }
    bound[i].ranges = ranges;
  }
  return bound;
}

static gir_types bind_types(binder *bind, gir_types types) {
  const gir_type **bound = scratch_copy(bind, types.items, types.count, sizeof *bound);
  for (size_t i = 0; bound && i < types.count; i++)
    bound[i] = bind_type(bind, bound[i]);
  return (gir_types){bound, types.count};
}

/* *details is NULL, or what an op with the same details came to. */
static gir_value bind_op_on(binder *bind, const gir_graph *graph, const gir_op *op,
                            gir_values operands, const gir_details **details) {
  gir_builder *b = bind->builder;
  gir_op_spec spec = gir_builder_spec_of(b, graph, op);
  spec.operands = operands;
  spec.types = bind_types(bind, spec.types);
  if (!*details) {
    spec.attrs = bind_attrs(bind, spec.attrs);
    spec.views = bind_views(bind, spec.views, op->operand_count);
    *details = b->status == GIR_OK ? gir_build_details(b, &spec) : NULL;
  }
  return gir_build_detailed(b, &spec, *details);
}

gir_value gir_build_bound(gir_builder *b, const gir_graph *graph, const gir_op *op,
                          const gir_value *operands, const gir_binding *bindings, size_t count) {
  binder bind = {b, bindings, count};
  gir_value first = bind_op_on(&bind, graph, op, (gir_values){operands, op->operand_count},
                               &(const gir_details *){NULL});
  gir_arena_free(&bind.arena);
  return first;
}

static void bind_op(binder *bind, const gir_graph *graph, const gir_op *op) {
  gir_builder *b = bind->builder;
  b->position = op->position;
  b->tags = op->tags;
  gir_value first =
      bind_op_on(bind, graph, op, gir_op_operands(op), &bind->details[gir_intern_id(op->details)]);
  for (uint32_t i = 0; i < op->result_count; i++)
    gir_builder_set_name(b, gir_later_result(first, i),
                         gir_value_name(graph, op->first_result + i));
}

/* The terms of a dim that have that sign, without it. */
static gir_dim terms_with_sign(gir_context *context, gir_dim dim, int sign) {
  gir_polynomial sum;
  gir_polynomial_from_dim(&sum, context, dim);
  size_t kept = 0;
  for (size_t i = 0; i < sum.count; i++) {
    sum.terms[kept] = sum.terms[i];
    sum.terms[kept].coefficient *= sign;
    kept += sum.terms[kept].coefficient > 0;
  }
  sum.count = kept;
  return gir_polynomial_to_dim(context, &sum);
}

/* Puts a-b = 0 as a = b, which is how a person would say it. */
static void refuse_binding(binder *bind, gir_assumption assumption, bool is_below) {
  gir_context *context = bind->builder->context;
  gir_interval range = assumption.range;
  gir_dim excess =
      gir_dim_sub(context, assumption.dim, gir_dim_of(is_below ? range.min : range.max));
  gir_dim left = terms_with_sign(context, excess, 1), right = terms_with_sign(context, excess, -1);
  gir_buffer values = {0};
  const gir_dim sides[] = {left, right};
  for (size_t i = 0; i < GIR_COUNT_OF(sides); i++)
    if (!gir_dim_is_static(sides[i]))
      gir_buffer_format(&values, "%s%s is %s", values.size ? " and " : "",
                        gir_dim_text(context, sides[i]),
                        gir_dim_text(context, bind_dim(bind, sides[i])));
  const char *relation = range.min == range.max ? "=" : is_below ? ">=" : "<=";
  const char *remedy = gir_graph_metadata(bind->builder->graph, GIR_META_REMEDY);
  gir_builder_fail(bind->builder, "the graph assumes %s %s %s, but %s%s%s",
                   gir_dim_text(context, left), relation, gir_dim_text(context, right),
                   gir_buffer_c_string(&values), remedy ? "; " : "", remedy ? remedy : "");
  gir_buffer_free(&values);
}

static void bind_assumption(binder *bind, gir_assumption assumption) {
  gir_builder *b = bind->builder;
  b->position = assumption.position;
  gir_assumption bound = assumption;
  bound.dim = bind_dim(bind, assumption.dim);
  if (bound.dim == GIR_DIM_INVALID)
    gir_builder_fail(b, "%s overflows 64 bits or divides by zero",
                     gir_dim_text(b->context, assumption.dim));
  else if (!gir_dim_is_static(bound.dim))
    gir_builder_record_assumption(b, gir_assumption_normalize(b->context, bound));
  else if (bound.dim < bound.range.min || bound.dim > bound.range.max)
    refuse_binding(bind, assumption, bound.dim < bound.range.min);
}

void gir_builder_assume_bound(gir_builder *b, gir_assumption assumption,
                              const gir_binding *bindings, size_t count) {
  bind_assumption(&(binder){b, bindings, count}, assumption);
}

static void bind_whole_types(binder *bind, const gir_graph *graph) {
  gir_annotation_list annotations = gir_graph_annotations(graph);
  for (size_t i = 0; i < annotations.count; i++) {
    gir_annotation annotation = annotations.items[i];
    if (!annotation.whole)
      continue;
    annotation.whole = bind_type(bind, annotation.whole);
    gir_builder_annotate(bind->builder, annotation);
  }
}

static void bind_graph(binder *bind, const gir_graph *graph) {
  gir_builder *b = bind->builder;
  bind->details =
      GIR_ARENA_NEW(&bind->arena, const gir_details *, graph->context->records.entries.count);
  if (b->status != GIR_OK ||
      !gir_builder_check_memory(b, bind->details &&
                                       GIR_VEC_RESERVE(&b->graph->ops, graph->ops.count) &&
                                       GIR_VEC_RESERVE(&b->graph->values, graph->values.count)))
    return;
  b->graph->assumptions.count = 0;
  for (size_t i = 0; i < graph->assumptions.count; i++)
    bind_assumption(bind, graph->assumptions.items[i]);
  bind_whole_types(bind, graph);

  /* Going by value keeps inputs among the ops where they were, and so keeps every number. */
  while (b->status == GIR_OK && b->graph->values.count < graph->values.count) {
    gir_value value = (gir_value)b->graph->values.count;
    const gir_input *input = gir_value_input(graph, value);
    if (input) {
      b->position = input->position;
      gir_build_input(b, gir_value_name(graph, value),
                      bind_type(bind, gir_value_type(graph, value)), input->role, input->data);
    } else {
      bind_op(bind, graph, gir_value_producer(graph, value));
    }
  }
  for (size_t i = 0; i < graph->outputs.count; i++) {
    const gir_output *output = &graph->outputs.items[i];
    b->position = output->position;
    gir_build_output(b, output->name, output->value, output->into);
  }
}

gir_status gir_graph_substitute(gir_graph **out, const gir_graph *graph,
                                const gir_binding *bindings, size_t count, gir_diags *diags) {
  gir_builder builder;
  binder bind = {&builder, bindings, count};
  gir_builder_init_like(&builder, graph, diags);
  bind_graph(&bind, graph);
  gir_arena_free(&bind.arena);
  return gir_builder_finish(out, &builder);
}

gir_status gir_graph_find_symbol(gir_dim *out, const gir_graph *graph, gir_dims symbols,
                                 const char *name, gir_diags *diags) {
  for (size_t i = 0; i < symbols.count; i++) {
    if (strcmp(gir_dim_symbol_name(graph->context, symbols.items[i]), name) == 0) {
      *out = symbols.items[i];
      return GIR_OK;
    }
  }
  gir_buffer known = {0};
  for (size_t i = 0; i < symbols.count; i++)
    gir_buffer_format(&known, "%s%s", i ? ", " : "",
                      gir_dim_symbol_name(graph->context, symbols.items[i]));
  gir_report(diags, GIR_SEVERITY_ERROR, gir_context_location(graph->context, 0),
             "the graph has no dim '%s'; it has %s", name,
             symbols.count ? gir_buffer_c_string(&known) : "none");
  gir_buffer_free(&known);
  return GIR_ERROR_USAGE;
}

static gir_status bind_by_name(gir_graph **out, gir_arena *arena, const gir_graph *graph,
                               const gir_bindings *bindings, gir_diags *diags) {
  size_t count = bindings->list.count;
  gir_binding *resolved = GIR_ARENA_NEW(arena, gir_binding, count);
  if (!resolved)
    return gir_out_of_memory(diags);
  gir_dims symbols;
  GIR_TRY(gir_graph_symbols(&symbols, arena, graph, diags));
  for (size_t i = 0; i < count; i++) {
    const gir_named_binding *binding = &bindings->list.items[i];
    GIR_TRY(gir_graph_find_symbol(&resolved[i].symbol, graph, symbols, binding->symbol, diags));
    resolved[i].value = binding->value;
  }
  return gir_graph_substitute(out, graph, resolved, count, diags);
}

gir_status gir_graph_bind(gir_graph **out, const gir_graph *graph, const gir_bindings *bindings,
                          gir_diags *diags) {
  *out = NULL;
  gir_arena arena = {0};
  gir_bindings *values;
  gir_status status = gir_resolve_bindings(&values, graph, bindings, diags);
  if (status == GIR_OK)
    status = bind_by_name(out, &arena, graph, values, diags);
  gir_bindings_free(values);
  gir_arena_free(&arena);
  return status;
}
