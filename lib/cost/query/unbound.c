#include "cost/query/unbound.h"

#include "ir/resolve.h"
#include "ops/language_model.h"

enum { LARGEST_ASSUMED = 4096 };

static bool is_chosen(const char *name, const gir_bindings *given, const gir_options *options) {
  return gir_bindings_find(given, name) || (options->max && strcmp(name, options->max) == 0) ||
         (options->sweep.dim && strcmp(name, options->sweep.dim) == 0);
}

/* Solves zero = 0 for a symbol that stands in it once, with no factor. Else GIR_DIM_NONE. */
static gir_dim solve(gir_context *context, gir_dim zero, gir_dim symbol) {
  gir_dim rest = gir_dim_substitute(context, zero, &(gir_binding){symbol, 0}, 1);
  if (gir_dim_add(context, rest, symbol) == zero)
    return gir_dim_sub(context, 0, rest);
  return gir_dim_sub(context, rest, symbol) == zero ? rest : GIR_DIM_NONE;
}

/* A dim with a name like "past + seq" goes last, so that it follows the others. */
static void put_expressions_last(gir_dim *out, const gir_context *context, gir_dims symbols) {
  for (size_t round = 0; round < 2; round++)
    for (size_t i = 0; i < symbols.count; i++)
      if ((strpbrk(gir_dim_symbol_name(context, symbols.items[i]), "+-*/") != NULL) == round)
        *out++ = symbols.items[i];
}

/* A mesh splits one symbol, so another that was given the same value must become that one. */
static void drop_twin(gir_bindings *given, const gir_context *context, gir_binding found) {
  const char *other = gir_dim_symbol_name(context, found.value);
  const gir_named_binding *own =
      gir_bindings_find(given, gir_dim_symbol_name(context, found.symbol));
  const gir_named_binding *twin = other ? gir_bindings_find(given, other) : NULL;
  if (!own || !twin || own->value != twin->value)
    return;
  given->list.count--;
  given->list.items[own - given->list.items] = given->list.items[given->list.count];
}

static gir_status follow(gir_graph **out, gir_arena *arena, const gir_graph *graph,
                         gir_bindings *given, const gir_options *options, gir_diags *diags) {
  gir_context *context = graph->context;
  gir_dims symbols;
  GIR_TRY(gir_graph_symbols(&symbols, arena, graph, diags));
  gir_binding *solved = GIR_ARENA_NEW(arena, gir_binding, symbols.count);
  gir_dim *ordered = GIR_ARENA_NEW(arena, gir_dim, symbols.count);
  if (!solved || !ordered)
    return gir_out_of_memory(diags);
  put_expressions_last(ordered, context, symbols);
  size_t count = 0;
  for (size_t i = 0; i < graph->assumptions.count; i++) {
    gir_assumption assumed = graph->assumptions.items[i];
    if (assumed.range.min != assumed.range.max)
      continue;
    gir_dim zero = gir_dim_sub(context, gir_dim_substitute(context, assumed.dim, solved, count),
                               gir_dim_of(assumed.range.min));
    /* The later symbol follows the earlier. */
    for (size_t j = symbols.count; j-- > 0 && zero != GIR_DIM_INVALID;) {
      gir_binding found = {ordered[j], solve(context, zero, ordered[j])};
      if (found.value != GIR_DIM_NONE && options->is_distributed)
        drop_twin(given, context, found);
      if (found.value == GIR_DIM_NONE ||
          is_chosen(gir_dim_symbol_name(context, found.symbol), given, options))
        continue;
      for (size_t k = 0; k < count; k++)
        solved[k].value = gir_dim_substitute(context, solved[k].value, &found, 1);
      solved[count++] = found;
      break;
    }
  }
  return count > 0 ? gir_graph_substitute(out, graph, solved, count, diags) : GIR_OK;
}

static void replace_graph(gir_settled_dims *dims, gir_graph *graph) {
  if (!graph)
    return;
  gir_graph_free(dims->owned);
  dims->graph = dims->owned = graph;
}

/* Outside generation, a decoder's text is as long as its encoder's, unless the caller says. */
static gir_status follow_encoder(gir_settled_dims *dims, const gir_options *options,
                                 gir_diags *diags) {
  gir_context *context = dims->graph->context;
  if (options->step != GIR_STEP_FORWARD || !gir_input_type(dims->graph, GIR_DECODER_INPUT_IDS) ||
      is_chosen(GIR_DECODER_SEQ_DIM, dims->values, options))
    return GIR_OK;
  gir_binding same = {gir_dim_symbol(context, gir_text_of(GIR_DECODER_SEQ_DIM)),
                      gir_dim_symbol(context, gir_text_of(GIR_SEQ_DIM))};
  gir_graph *tied = NULL;
  gir_status status = gir_graph_substitute(&tied, dims->graph, &same, 1, diags);
  replace_graph(dims, tied);
  return status;
}

gir_status gir_settle_dims(gir_settled_dims *out, const gir_graph *graph, const gir_bindings *given,
                           const gir_options *options, gir_diags *diags) {
  const char *const varied[] = {options->max, options->sweep.dim};
  *out = (gir_settled_dims){graph};
  GIR_TRY(gir_resolve_for_report(&out->owned, &out->values, graph, given, varied,
                                 GIR_COUNT_OF(varied), diags));
  out->graph = out->owned ? out->owned : graph;
  gir_arena arena = {0};
  gir_graph *tied = NULL;
  gir_status status = graph->assumptions.count
                          ? follow(&tied, &arena, out->graph, out->values, options, diags)
                          : GIR_OK;
  gir_arena_free(&arena);
  replace_graph(out, tied);
  return status == GIR_OK ? follow_encoder(out, options, diags) : status;
}

void gir_settled_dims_free(gir_settled_dims *dims) {
  gir_graph_free(dims->owned);
  gir_bindings_free(dims->values);
}

static gir_interval allowed_range(const gir_graph *graph, gir_dim symbol) {
  gir_interval range = gir_dim_range(graph->context, symbol);
  for (size_t i = 0; i < graph->assumptions.count; i++)
    if (graph->assumptions.items[i].dim == symbol)
      range.min = gir_max_i64(range.min, graph->assumptions.items[i].range.min);
  return range;
}

static void assume_all(gir_binding *bindings, const gir_cost_dim *dims, size_t count,
                       const gir_graph *graph, int64_t value) {
  for (size_t i = 0; i < count; i++) {
    gir_interval range = allowed_range(graph, bindings[i].symbol);
    if (dims[i].is_assumed)
      bindings[i].value = gir_min_i64(gir_max_i64(value, range.min), range.max);
  }
}

static bool accepts(const gir_graph *graph, const gir_binding *bindings, size_t count) {
  gir_graph *bound;
  gir_status status = gir_graph_substitute(&bound, graph, bindings, count, NULL);
  gir_graph_free(bound);
  return status == GIR_OK;
}

void gir_raise_assumed_dims(gir_binding *bindings, const gir_cost_dim *dims, size_t count,
                            const gir_graph *graph) {
  int64_t value = 1;
  bool assumes = false;
  for (size_t i = 0; i < count; i++)
    assumes |= dims[i].is_assumed;
  for (; assumes && value <= LARGEST_ASSUMED; value *= 2) {
    assume_all(bindings, dims, count, graph, value);
    if (accepts(graph, bindings, count))
      break;
  }
  /* Only the dims that need it stay raised. */
  for (size_t i = 0; value > 1 && i < count; i++) {
    gir_dim raised = bindings[i].value;
    assume_all(bindings + i, dims + i, 1, graph, 1);
    if (value <= LARGEST_ASSUMED && bindings[i].value != raised && !accepts(graph, bindings, count))
      bindings[i].value = raised;
  }
}
