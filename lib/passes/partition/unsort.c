/* A mixture sorts its rows by expert, and puts the results back in order. That sort mixes all the
 * tokens, but grouped_matmul takes rows in any order. Without it, tokens stay apart. */
#include "ops/constant.h"
#include "ops/emit.h"
#include "passes/partition/experts.h"
#include "passes/rewriter.h"

enum { X, INDICES, UPDATES };

typedef enum role {
  PLAIN,
  SORTED, /* Its rows are in sorted order. */
  /* The rest are indices, and are dropped. */
  ORDER,   /* For each sorted row, where it was. */
  SOURCE,  /* For each sorted row, its token. */
  INVERSE, /* For each row, where it is once sorted. */
  UNKNOWN
} role;

typedef struct fact {
  role role;
  gir_value sort; /* Its first result. */
} fact;

typedef struct analysis {
  const gir_graph *graph;
  fact *facts;          /* By value. */
  bool *names_experts;  /* By value. */
  const uint32_t *uses; /* By value. */
  bool *is_dropped;     /* By value: it is an iota that only inverts an order. */
} analysis;

static role role_of(const analysis *a, const gir_op *op, size_t operand) {
  return a->facts[op->operands[operand]].role;
}

static gir_dim rows_of(const gir_graph *graph, gir_value value) {
  const gir_type *type = gir_value_type(graph, value);
  return type->rank ? type->dims[0] : GIR_DIM_NONE;
}

/* Whether all its elements are one number. */
static bool is_uniform(double *number, const gir_graph *graph, gir_value value) {
  const gir_op *op = gir_value_producer(graph, value);
  return gir_value_splat(number, graph, gir_op_is(op, &gir_op_expand) ? op->operands[0] : value);
}

static bool sorts_experts(const analysis *a, const gir_op *op) {
  if (!gir_op_is(op, &gir_op_top_k) || !a->names_experts[op->first_result])
    return false;
  const gir_type *type = gir_op_operand_type(a->graph, op, 0);
  return type->rank == 1 && type->dims[0] == gir_op_dim(op, "k");
}

/* The constant by which an op, fused or not, divides a vector; 0 if it does something else. */
static gir_dim divisor_of(const gir_graph *graph, const gir_op *op) {
  double divisor;
  if (!op || op->result_count != 1 || op->details->views ||
      gir_op_result_type(graph, op, 0)->rank != 1)
    return 0;
  if (op->details->body && op->operand_count == 1) {
    graph = op->details->body;
    op = gir_value_producer(graph, graph->outputs.items[0].value);
    if (!op || !op->operand_count || !gir_value_input(graph, op->operands[0]))
      return 0;
  }
  bool divides = gir_op_is(op, &gir_op_div) && gir_value_splat(&divisor, graph, op->operands[1]);
  return divides && divisor >= 1 && divisor <= UINT16_MAX ? (gir_dim)divisor : 0;
}

/* Whether the sources name each of those tokens equally often. */
static bool repeats_evenly(const analysis *a, gir_value sources, gir_value tokens) {
  const gir_graph *graph = a->graph;
  gir_dim picks = divisor_of(graph, gir_value_producer(graph, gir_row_source(graph, sources)));
  return picks > 0 && rows_of(graph, tokens) != GIR_DIM_NONE &&
         gir_dim_mul(graph->context, rows_of(graph, tokens), picks) == rows_of(graph, sources);
}

/* Whether an op moves whole rows between the two values. */
static bool moves_rows(const analysis *a, const gir_op *op, gir_value home, gir_value indexed) {
  const gir_type *from = gir_value_type(a->graph, home), *to = gir_value_type(a->graph, indexed);
  bool is_alike = from->rank == to->rank && from->rank < GIR_MAX_RANK;
  for (size_t dim = 1; is_alike && dim < from->rank; dim++)
    is_alike = from->dims[dim] == to->dims[dim];
  return is_alike &&
         (role_of(a, op, INDICES) == SOURCE ? repeats_evenly(a, op->operands[INDICES], home)
                                            : from->dims[0] == to->dims[0]);
}

static role role_of_gather(const analysis *a, const gir_op *op) {
  bool unsorts = role_of(a, op, INDICES) == INVERSE;
  if (role_of(a, op, X) != (unsorts ? SORTED : PLAIN) ||
      !moves_rows(a, op, op->operands[X], op->first_result))
    return UNKNOWN;
  return unsorts ? PLAIN : SORTED;
}

static role role_of_scatter(analysis *a, const gir_op *op) {
  gir_value updates = op->operands[UPDATES];
  role indices = role_of(a, op, INDICES);
  bool adds = gir_op_word_is(op, "reduce", "add");
  double number;
  if (indices == ORDER && gir_op_is(gir_value_producer(a->graph, updates), &gir_op_iota) &&
      gir_op_word_is(op, "reduce", "none") && moves_rows(a, op, op->first_result, updates)) {
    a->is_dropped[updates] = a->uses[updates] == 1;
    return INVERSE;
  }
  bool replaces = adds ? is_uniform(&number, a->graph, op->operands[X]) && number == 0
                       : indices != SOURCE && gir_op_word_is(op, "reduce", "none");
  if (!replaces || role_of(a, op, UPDATES) != (indices == INVERSE ? PLAIN : SORTED) ||
      !moves_rows(a, op, op->first_result, updates))
    return UNKNOWN;
  return indices == INVERSE ? SORTED : PLAIN;
}

static role role_with_indices(analysis *a, const gir_op *op) {
  if (op->operand_count == 1 && gir_row_source(a->graph, op->first_result) != op->first_result)
    return role_of(a, op, 0);
  if (role_of(a, op, 0) == ORDER && divisor_of(a->graph, op) > 0)
    return SOURCE;
  if (!gir_op_indexes_rows(op) || role_of(a, op, INDICES) < ORDER)
    return UNKNOWN;
  return op->operand_count > UPDATES ? role_of_scatter(a, op) : role_of_gather(a, op);
}

static role role_with_sorted_rows(const analysis *a, const gir_op *op) {
  uint32_t rows = 0;
  role result = PLAIN; /* A sum over the rows. */
  double number;
  if (gir_op_is(op, &gir_op_grouped_matmul_weight_grad))
    rows = 1 << X | 1 << INDICES | 1 << UPDATES;
  else if (gir_op_is(op, &gir_op_scatter_elements) && gir_op_indexes_rows(op) &&
           gir_op_word_is(op, "reduce", "add"))
    rows = 1 << INDICES | 1 << UPDATES;
  else
    result = gir_op_is_rowwise(&rows, a->graph, op) ? SORTED : UNKNOWN;
  for (size_t i = 0; result != UNKNOWN && i < op->operand_count; i++)
    if (role_of(a, op, i) != (rows >> i & 1 ? SORTED : PLAIN) &&
        !is_uniform(&number, a->graph, op->operands[i]))
      return UNKNOWN;
  return result;
}

static fact fact_of(analysis *a, const gir_op *op) {
  fact most = {PLAIN};
  if (gir_op_is(op, &gir_op_hold))
    return a->facts[op->operands[0]];
  for (size_t i = 0; i < op->operand_count; i++) {
    fact known = a->facts[op->operands[i]];
    if (known.role != PLAIN && most.role != PLAIN && known.sort != most.sort)
      return (fact){UNKNOWN, known.sort};
    most = known.role > most.role ? known : most;
  }
  if (most.role != PLAIN && most.role != UNKNOWN)
    most.role = most.role == SORTED ? role_with_sorted_rows(a, op) : role_with_indices(a, op);
  return most;
}

/* Whether there is a sort to drop. What no output needs may depend on one, and is dropped too. */
static bool analyse(analysis *a) {
  bool has_sort = false;
  GIR_FOR_EACH_OP (op, a->graph)
    if (gir_op_runs_experts(op))
      a->names_experts[op->operands[GIR_EXPERTS_OPERAND]] = true;
  GIR_FOR_EACH_OP (op, a->graph) {
    fact found = fact_of(a, op);
    for (uint32_t i = 0; i < op->result_count; i++)
      a->facts[op->first_result + i] = found;
    if (found.role != PLAIN || !sorts_experts(a, op))
      continue;
    a->facts[op->first_result] = (fact){SORTED, op->first_result};
    a->facts[op->first_result + 1] = (fact){ORDER, op->first_result};
    has_sort = true;
  }
  for (size_t i = 0; i < a->graph->outputs.count; i++)
    has_sort &= a->facts[a->graph->outputs.items[i].value].role == PLAIN;
  return has_sort;
}

/* The shape of `tokens`, with a second dim for each one's rows. */
static gir_shape with_picks(gir_context *context, const gir_type *tokens, gir_dim rows) {
  gir_shape shape = {.rank = tokens->rank + 1};
  memcpy(shape.dims + 1, tokens->dims, tokens->rank * sizeof *shape.dims);
  shape.dims[0] = tokens->dims[0];
  shape.dims[1] = gir_dim_div(context, rows, tokens->dims[0]);
  return shape;
}

static gir_value repeat_rows(gir_builder *b, gir_value tokens, const gir_type *rows) {
  gir_shape opened = with_picks(b->context, gir_builder_type_of(b, tokens), rows->dims[0]);
  gir_shape single = opened;
  single.dims[1] = 1;
  tokens = gir_expand(b, gir_reshape(b, tokens, gir_shape_dims(&single)), gir_shape_dims(&opened));
  return gir_reshape(b, tokens, gir_type_dims(rows));
}

static gir_value sum_rows(gir_builder *b, gir_value rows, const gir_type *tokens) {
  gir_shape opened = with_picks(b->context, tokens, gir_builder_type_of(b, rows)->dims[0]);
  return gir_reduce(b, &gir_op_reduce_sum, gir_reshape(b, rows, gir_shape_dims(&opened)),
                    GIR_DIMS(1), false);
}

static gir_status rewrite(gir_rewriter *rw, const gir_op *op) {
  const analysis *a = rw->options->settings;
  fact own = a->facts[op->first_result];
  if (a->is_dropped[op->first_result])
    return GIR_OK;
  /* A hold may still name an index. */
  if (own.role >= ORDER || (own.role == SORTED && own.sort == op->first_result)) {
    for (uint32_t i = 0; i < op->result_count; i++)
      rw->map[op->first_result + i] = rw->map[gir_value_producer(rw->old, own.sort)->operands[0]];
    return GIR_OK;
  }
  if (!gir_op_indexes_rows(op) || role_of(a, op, INDICES) < ORDER)
    return gir_rewriter_keep(rw, op);
  bool scatters = op->operand_count > UPDATES;
  gir_value rows = gir_rewriter_operand(rw, op, scatters ? UPDATES : X);
  if (role_of(a, op, INDICES) == SOURCE)
    rows =
        (scatters ? sum_rows : repeat_rows)(rw->builder, rows, gir_op_result_type(rw->old, op, 0));
  return gir_rewriter_map(rw, op->first_result, rows);
}

gir_status gir_unsort_experts(gir_graph **out, const gir_graph *graph, gir_diags *diags) {
  static const gir_pass_def pass = {"unsort-experts", .rewrite = rewrite};
  gir_arena arena = {0};
  size_t count = graph->values.count;
  analysis a = {graph, GIR_ARENA_NEW(&arena, fact, count), GIR_ARENA_NEW(&arena, bool, count),
                gir_graph_count_uses(&arena, graph), GIR_ARENA_NEW(&arena, bool, count)};
  gir_status status = GIR_OK;
  *out = NULL;
  if (!a.facts || !a.names_experts || !a.uses || !a.is_dropped)
    status = gir_out_of_memory(diags);
  else if (analyse(&a))
    status = gir_pass_run(out, &pass, graph, &(gir_pass_options){.settings = &a}, diags);
  gir_arena_free(&arena);
  return status;
}
