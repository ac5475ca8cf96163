#include "cost/framework/held.h"

#include "analysis/overwrites.h"
#include "ops/language_model.h"
#include "ops/ops.h"
#include "ops/promotion.h"
#include "ops/provenance.h"
#include "passes/training/sdpa.h"
#include "passes/training/training.h"
#include "support/text.h"

#include <ctype.h>

enum { MAX_CALL_DEPTH = 32, MAX_STEPS_BETWEEN_MATMULS = 12 };

/* A run of ops within one module. The first call is the model's own, and is its own caller. */
typedef struct call {
  uint32_t first, last, caller;
  bool is_numbered; /* Its caller is a Sequential, or a ModuleList that is not called at all. */
} call;

typedef struct holder {
  gir_layout *layout;
  const gir_graph *graph;
  size_t op_count; /* Of the forward pass. */
  GIR_VEC(call) calls;
  uint32_t *innermost; /* The call of each op. */
} holder;

/* How many dotted parts two scopes start with alike. */
static size_t shared_parts(const char *a, const char *b) {
  size_t count = 0;
  while (*a && count < MAX_CALL_DEPTH &&
         gir_text_equal(gir_take_dotted_part(&a), gir_take_dotted_part(&b)))
    count++;
  return count;
}

static bool is_number(const char *scope, size_t part) {
  while (part-- > 0)
    gir_take_dotted_part(&scope);
  return isdigit((unsigned char)*scope);
}

/* A checkpointed layer is called again, from the backward pass. */
static bool runs_in_python(const gir_op *op) {
  return op->tags->phase == GIR_PHASE_FORWARD || op->tags->phase == GIR_PHASE_RECOMPUTE;
}

/* False if memory is short. */
static bool find_calls(holder *h) {
  uint32_t stack[MAX_CALL_DEPTH + 1] = {0};
  size_t depth = 0;
  const char *scope = "";
  if (!GIR_VEC_PUSH(&h->calls, (call){0}))
    return false;
  for (uint32_t index = 0; index < h->graph->ops.count; index++) {
    const gir_op *op = &h->graph->ops.items[index];
    if (!runs_in_python(op)) {
      scope = "";
      depth = 0;
      continue;
    }
    const char *next = op->tags->scope;
    if (next != scope) {
      size_t parts = shared_parts(next, next);
      for (depth = shared_parts(scope, next); depth < parts; depth++) {
        stack[depth + 1] = (uint32_t)h->calls.count;
        if (!GIR_VEC_PUSH(&h->calls, ((call){index, index, stack[depth], is_number(next, depth)})))
          return false;
      }
      scope = next;
    }
    for (size_t i = index >= h->op_count; i <= depth; i++)
      h->calls.items[stack[i]].last = index;
    h->innermost[index] = stack[depth];
  }
  return true;
}

static void hold_until(holder *h, gir_value value, uint32_t op_index) {
  gir_storage *storage = &h->layout->storages[h->layout->values[value].storage];
  if (op_index > storage->last)
    storage->last = op_index;
}

static const call *call_of(const holder *h, const gir_op *op) {
  return &h->calls.items[h->innermost[gir_op_index(h->graph, op)]];
}

/* An operand is an argument of every open call that began after it was made, and a caller holds the
 * arguments until the call returns. A container's own argument is what its first item gets. */
static void hold_arguments(holder *h, const gir_op *op) {
  for (size_t i = 0; i < op->operand_count; i++) {
    const gir_op *producer = gir_value_producer(h->graph, op->operands[i]);
    size_t made_at = producer ? gir_op_index(h->graph, producer) : SIZE_MAX;
    bool is_argument = true;
    for (const call *c = call_of(h, op); c->first > made_at; c = &h->calls.items[c->caller]) {
      if (is_argument)
        hold_until(h, op->operands[i], c->last);
      is_argument = !c->is_numbered || c->first == h->calls.items[c->caller].first;
    }
  }
}

/* The op of that kind which made the value, looking through views, elementwise ops and a
 * concatenation, or NULL. */
static const gir_op *source_of(const holder *h, gir_value value, const gir_op_def *def) {
  const gir_op *op = gir_value_producer(h->graph, value);
  for (int i = 0; i < MAX_STEPS_BETWEEN_MATMULS && op && op->def != def; i++)
    op = op->def->alias || gir_op_maps_elements(op) || op->def == &gir_op_concat
             ? gir_value_producer(h->graph, op->operands[0])
             : NULL;
  return gir_op_is(op, def) ? op : NULL;
}

/* Spelled-out attention has its queries, keys and values in variables. The scores are the argument
 * of a softmax that widens them, and transformers returns the weights to the module's caller. */
static void hold_attention(holder *h, const gir_op *mixing) {
  const gir_op *softmax = source_of(h, mixing->operands[0], &gir_op_softmax);
  const gir_op *scoring = softmax ? source_of(h, softmax->operands[0], &gir_op_matmul) : NULL;
  if (!scoring || call_of(h, scoring) != call_of(h, mixing))
    return;
  const call *module = call_of(h, mixing);
  hold_until(h, scoring->operands[0], module->last);
  hold_until(h, scoring->operands[1], module->last);
  hold_until(h, mixing->operands[1], module->last);
  hold_until(h, mixing->operands[0],
             module->caller ? h->calls.items[module->caller].last : module->last);
  /* SDPA's own fallback has the widened queries too, from before it scaled them. */
  const gir_op *queries = source_of(h, scoring->operands[0], &gir_op_cast);
  if (gir_is_sdpa_softmax(softmax) && queries && call_of(h, queries) == module)
    hold_until(h, queries->first_result, module->last);
  const gir_op *widening = gir_value_producer(h->graph, softmax->operands[0]);
  if (gir_op_is(widening, &gir_op_cast))
    hold_until(h, widening->operands[0], (uint32_t)gir_op_index(h->graph, softmax));
  /* With sinks, the scores before and after those join them have a variable each. */
  const gir_op *joining = source_of(h, softmax->operands[0], &gir_op_concat);
  if (joining && joining > scoring) {
    hold_until(h, joining->operands[0], (uint32_t)gir_op_index(h->graph, softmax));
    hold_until(h, softmax->operands[0], (uint32_t)gir_op_index(h->graph, mixing));
  }
}

/* The function that runs experts has the rows that go in and come out in variables. */
static void hold_expert_rows(holder *h, const gir_op *product) {
  const call *module = call_of(h, product);
  bool is_first = gir_op_is(gir_value_producer(h->graph, product->operands[0]), &gir_op_gather);
  if (module != h->calls.items)
    hold_until(h, is_first ? product->operands[0] : product->first_result, module->last);
}

/* A model has its embeddings in a variable until it returns. */
static void hold_embeddings(holder *h, const gir_op *gather) {
  const call *model = &h->calls.items[call_of(h, gather)->caller];
  bool is_table = gir_value_is_weight(h->graph, gather->operands[0]) &&
                  gir_op_operand_type(h->graph, gather, 0)->rank == 2;
  if (is_table && model != h->calls.items)
    hold_until(h, gather->first_result, model->last);
}

/* A norm that ends in `weight * x.to(dtype)` has x in a variable until it returns. */
static void hold_narrowed(holder *h, const gir_op *cast) {
  uint32_t last = call_of(h, cast)->last;
  const gir_op *next = cast + 1;
  if (gir_op_index(h->graph, next) == last && gir_op_is(next, &gir_op_mul))
    hold_until(h, cast->operands[0], last);
}

static bool is_arithmetic(const gir_op *op, const gir_op_def *def) {
  return op && (op->def == def || gir_promoted_arithmetic(op) == def);
}

/* The x of `x * cos + rotate_half(x) * sin`, or NULL. */
static const gir_value *unrotated(const holder *h, const gir_op *sum) {
  const gir_op *term =
      is_arithmetic(sum, &gir_op_add) ? gir_value_producer(h->graph, sum->operands[0]) : NULL;
  return is_arithmetic(term, &gir_op_mul) ? &term->operands[0] : NULL;
}

/* One function rotates the queries and the keys, so both are its arguments until it returns. */
static void hold_unrotated(holder *h, gir_value q, gir_value k) {
  const gir_op *queries = gir_value_producer(h->graph, q), *keys = gir_value_producer(h->graph, k);
  if (!unrotated(h, queries) || !unrotated(h, keys))
    return;
  hold_until(h, *unrotated(h, queries), (uint32_t)gir_op_index(h->graph, keys));
  hold_until(h, *unrotated(h, keys), (uint32_t)gir_op_index(h->graph, keys));
}

/* An operand of attention as its module passed it, before any cast or copy of shared heads. Those
 * last until the attention ends. */
static gir_value as_passed(holder *h, const gir_op *attention, gir_value value) {
  const gir_op *op = gir_value_producer(h->graph, value);
  while (GIR_OP_IS_ONE_OF(op, &gir_op_cast, &gir_op_reshape, &gir_op_expand) &&
         call_of(h, op) == call_of(h, attention)) {
    hold_until(h, value = op->operands[0], (uint32_t)gir_op_index(h->graph, attention));
    op = gir_value_producer(h->graph, value);
  }
  return value;
}

/* A module has its queries, keys and values in variables. A cache's update takes the last two, and
 * gives its copies in their place. */
static void hold_attended(holder *h, const gir_op *attention) {
  enum { Q, K, V };
  gir_value x[V + 1];
  for (size_t i = Q; i <= V; i++) {
    x[i] = as_passed(h, attention, attention->operands[i]);
    if (call_of(h, attention) != h->calls.items)
      hold_until(h, x[i], call_of(h, attention)->last);
  }
  const gir_op *keys = gir_value_producer(h->graph, x[K]);
  const gir_op *values = gir_value_producer(h->graph, x[V]);
  if (gir_op_is(keys, &gir_op_copy) && gir_op_is(values, &gir_op_copy))
    hold_until(h, x[K] = keys->operands[0], (uint32_t)gir_op_index(h->graph, values));
  hold_unrotated(h, x[Q], x[K]);
}

/* Autograd frees what an op saved, the gradient that it was given and its temporaries only when it
 * has the gradients of all its operands. It adds those to their sums afterwards. */
static void hold_through_gradients(holder *h) {
  const gir_op *last = NULL; /* Of the ops that serve one forward op. */
  for (size_t index = h->graph->ops.count; index-- > h->op_count;) {
    const gir_op *op = &h->graph->ops.items[index];
    if (op->tags->phase != GIR_PHASE_BACKWARD || !*op->tags->origin)
      continue;
    if (!last || last->tags != op->tags)
      last = gir_op_is(op, &gir_op_add) ? NULL : op;
    for (size_t i = 0; last && i < op->operand_count; i++)
      hold_until(h, op->operands[i], (uint32_t)gir_op_index(h->graph, last));
  }
}

/* Marks, by value, the params that a step returns a gradient for; those come in the same order. */
static void mark_trained(bool *trained, const gir_graph *graph) {
  size_t next = 0;
  while (next < graph->outputs.count &&
         !strstr(graph->outputs.items[next].name, GIR_GRADIENT_SUFFIX))
    next++;
  for (size_t i = 0; i < graph->inputs.count && next < graph->outputs.count; i++) {
    gir_value param = graph->inputs.items[i].value;
    const char *name = gir_value_name(graph, param), *output = graph->outputs.items[next].name;
    trained[param] = strncmp(output, name, strlen(name)) == 0 &&
                     strcmp(output + strlen(name), GIR_GRADIENT_SUFFIX) == 0;
    next += trained[param];
  }
}

/* Autocast keeps its copy of each f32 param that requires a gradient until the forward pass ends,
 * under no_grad too. False if memory is short. */
static bool hold_cached_weights(holder *h) {
  bool *trained = calloc(h->graph->values.count + 1, sizeof *trained);
  if (!trained)
    return false;
  mark_trained(trained, h->graph);
  for (size_t i = 0; i < h->op_count; i++) {
    const gir_op *op = &h->graph->ops.items[i];
    if (!gir_op_is(op, &gir_op_cast) || gir_op_operand_type(h->graph, op, 0)->dtype != GIR_F32)
      continue;
    gir_value owner = h->layout->storages[h->layout->values[op->operands[0]].storage].owner;
    const gir_input *input = gir_value_input(h->graph, owner);
    if (input && input->role == GIR_ROLE_PARAM &&
        (trained[owner] || h->op_count == h->graph->ops.count))
      hold_until(h, op->first_result, (uint32_t)h->op_count - 1);
  }
  free(trained);
  return true;
}

gir_status gir_hold_as_python_does(gir_layout *layout, gir_diags *diags) {
  const gir_graph *graph = layout->graph;
  holder h = {layout, graph};
  while (h.op_count < graph->ops.count &&
         graph->ops.items[h.op_count].tags->phase == GIR_PHASE_FORWARD)
    h.op_count++;
  if (gir_graph_metadata(graph, GIR_META_AUTOCAST) && !hold_cached_weights(&h))
    return gir_out_of_memory(diags);
  if (!gir_graph_is_torch_export(graph) && !gir_graph_metadata(graph, GIR_META_MODEL_TYPE))
    return GIR_OK;
  h.innermost = calloc(graph->ops.count + 1, sizeof *h.innermost);
  bool has_calls = h.innermost && find_calls(&h);
  for (size_t i = 0; has_calls && i < graph->ops.count; i++) {
    const gir_op *op = &graph->ops.items[i];
    if (!runs_in_python(op))
      continue;
    hold_arguments(&h, op);
    if (gir_op_is(op, &gir_op_matmul))
      hold_attention(&h, op);
    if (gir_op_is(op, &gir_op_cast) && i + 1 < graph->ops.count)
      hold_narrowed(&h, op);
    if (gir_op_is(op, &gir_op_gather))
      hold_embeddings(&h, op);
    if (gir_op_is(op, &gir_op_grouped_matmul))
      hold_expert_rows(&h, op);
    if (gir_op_is(op, &gir_op_attention))
      hold_attended(&h, op);
  }
  hold_through_gradients(&h);
  free(h.innermost);
  GIR_VEC_FREE(&h.calls);
  return has_calls ? GIR_OK : gir_out_of_memory(diags);
}
