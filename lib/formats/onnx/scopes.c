#include "formats/onnx/scopes.h"

#include "formats/onnx/node.h"
#include "formats/onnx/roles.h"

static const char *intern_scope(gir_onnx_importer *im, const char *start, size_t size) {
  const char *scope = gir_name(im->context, (gir_text){size ? start : "", size});
  gir_builder_check_memory(&im->draft, scope);
  return scope;
}

/* torch.export lists the modules around a node, then the node: "['', 'mlp', 'mlp.up', 'linear']".
 */
static const char *scope_from_list(gir_onnx_importer *im, gir_text list) {
  enum { QUOTES = 4 };
  const char *quotes[QUOTES];
  size_t size = list.size;
  for (size_t i = 0; i < QUOTES; i++) {
    quotes[i] = size ? memrchr(list.data, '\'', size) : NULL;
    if (!quotes[i])
      return NULL;
    size = (size_t)(quotes[i] - list.data);
  }
  return intern_scope(im, quotes[3] + 1, (size_t)(quotes[2] - quotes[3] - 1));
}

/* TorchScript names a node "/layer1/layer1.0/conv2/Conv", repeating a container's name in those of
 * its members. */
static const char *scope_from_path(gir_onnx_importer *im, gir_text path) {
  gir_buffer scope = {0};
  gir_text previous = {0};
  for (const char *slash; (slash = memchr(path.data, '/', path.size));) {
    gir_text part = {path.data, (size_t)(slash - path.data)};
    bool repeats = previous.size && part.size > previous.size && part.data[previous.size] == '.' &&
                   memcmp(part.data, previous.data, previous.size) == 0;
    size_t skipped = repeats ? previous.size + 1 : 0;
    if (scope.size && part.size)
      gir_buffer_char(&scope, '.');
    gir_buffer_append(&scope, part.data + skipped, part.size - skipped);
    previous = part;
    path = (gir_text){slash + 1, path.size - part.size - 1};
  }
  gir_builder_check_memory(&im->draft, !scope.failed);
  const char *interned = intern_scope(im, scope.data, scope.size);
  gir_buffer_free(&scope);
  return interned;
}

const char *gir_onnx_stated_scope(const gir_onnx_node *n) {
  gir_onnx_importer *im = n->importer;
  if (n->has_metadata) {
    gir_text list =
        gir_onnx_property(im, n->message, ONNX_NODE_METADATA_PROPS, "pkg.torch.onnx.name_scopes");
    const char *scope = scope_from_list(im, list);
    if (scope)
      return scope;
  }
  /* The names within a function are those of whichever call it was made from. */
  if (im->frame->caller || !n->name.size || !memchr(n->name.data, '/', n->name.size))
    return NULL;
  return scope_from_path(im, n->name);
}

/* The rest works on the ops in the order in which they run. An anchor is one whose scope is stated
 * or that reads a named weight. The ops between two anchors belong to the module that holds both,
 * but stay in the layer of the first; those that spell out a norm go with its weight. */

typedef struct value_facts {
  gir_value weight;    /* One more than the weight that it is a view of, or 0. */
  uint32_t last_read;  /* The position of its last reader. */
  uint32_t made_after; /* One more than the position of its producer; 0 for anything else. */
} value_facts;

typedef struct inference {
  gir_onnx_importer *importer;
  const gir_graph *graph;
  const gir_op **ops; /* Those that are copied, but for views of weights. */
  size_t count;
  value_facts *facts;
} inference;

static const char **scope_of(const inference *in, const gir_op *op) {
  return &in->importer->labels.items[op->first_result].scope;
}

static void list_ops(inference *in, const gir_onnx_fate *fates) {
  for (size_t i = 0; i < in->graph->inputs.count; i++) {
    gir_value value = in->graph->inputs.items[i].value;
    if (gir_value_is_weight(in->graph, value) && fates[value] == GIR_ONNX_COPIED)
      in->facts[value].weight = value + 1;
  }
  GIR_FOR_EACH_OP (op, in->graph) {
    if (fates[op->first_result] != GIR_ONNX_COPIED)
      continue;
    if ((op->def->alias || op->def == &gir_op_cast) && in->facts[op->operands[0]].weight) {
      in->facts[op->first_result].weight = in->facts[op->operands[0]].weight;
      continue;
    }
    for (size_t i = 0; i < op->operand_count; i++)
      in->facts[op->operands[i]].last_read = (uint32_t)in->count;
    in->ops[in->count++] = op;
    for (size_t i = 0; i < op->result_count; i++)
      in->facts[op->first_result + i].made_after = (uint32_t)in->count;
  }
}

/* An optimizer renames a weight that it transposes, but not the bias that is added next. */
static const char *scope_from_weights(const inference *in, size_t position) {
  const gir_op *op = in->ops[position];
  bool has_renamed_weight = false;
  for (size_t i = op->operand_count; i-- > 0;) {
    gir_value weight = in->facts[op->operands[i]].weight;
    const char *name = weight ? gir_value_name(in->graph, weight - 1) : NULL;
    if (name && gir_onnx_is_module_path(gir_text_of(name)))
      return intern_scope(in->importer, name, (size_t)(strrchr(name, '.') - name));
    has_renamed_weight |= name != NULL;
  }
  const gir_op *next = position + 1 < in->count ? in->ops[position + 1] : NULL;
  bool feeds_bias = gir_op_is(next, &gir_op_add) &&
                    (in->facts[next->operands[0]].weight || in->facts[next->operands[1]].weight);
  return has_renamed_weight && feeds_bias ? *scope_of(in, next) : NULL;
}

static size_t component_size(const char *path) { return strcspn(path, "."); }

/* The modules that both paths start with, and then `first` as far as its next layer number. */
static const char *scope_between(const inference *in, const char *first, const char *second) {
  size_t shared = 0, at = 0, size = component_size(first);
  for (; size && size == component_size(second + at) && !memcmp(first + at, second + at, size);
       size = component_size(first + at)) {
    shared = at + size;
    if (!first[shared] || !second[shared])
      return intern_scope(in->importer, first, shared);
    at = shared + 1;
  }
  for (; size; size = component_size(first + at)) {
    if (strspn(first + at, "0123456789") == size)
      return intern_scope(in->importer, first, at + size);
    at += size + (first[at + size] != '\0');
  }
  return intern_scope(in->importer, first, shared);
}

/* Whether an op of the gap that starts at `start` serves only the anchor at `end`, and is not a
 * residual connection. */
static bool leads_into(const inference *in, const gir_op *op, size_t start, size_t end) {
  size_t activations = 0, older = 0;
  for (size_t i = 0; i < op->operand_count; i++) {
    uint32_t made_after = in->facts[op->operands[i]].made_after;
    activations += made_after > 0;
    older += made_after > 0 && made_after < start;
  }
  bool is_residual = op->def == &gir_op_add && activations > 1 && older > 0;
  return in->facts[op->first_result].last_read <= end && !is_residual && op->def != &gir_op_matmul;
}

static void fill_gap(const inference *in, size_t start, size_t end) {
  const char *before = start > 0 ? *scope_of(in, in->ops[start - 1]) : NULL;
  const char *after = end < in->count ? *scope_of(in, in->ops[end]) : NULL;
  size_t stop = end;
  if (after && in->ops[end]->def == &gir_op_mul)
    while (stop > start && leads_into(in, in->ops[stop - 1], start, end))
      *scope_of(in, in->ops[--stop]) = after;
  const char *scope = scope_between(in, before ? before : "", after ? after : "");
  while (start < stop)
    *scope_of(in, in->ops[start++]) = scope;
}

static void give_views_their_readers_scopes(const inference *in) {
  for (size_t index = in->graph->ops.count; index-- > 0;) {
    const gir_op *op = &in->graph->ops.items[index];
    for (size_t i = 0; i < op->operand_count; i++) {
      const char **scope = &in->importer->labels.items[op->operands[i]].scope;
      if (in->facts[op->operands[i]].weight && !*scope)
        *scope = *scope_of(in, op);
    }
  }
}

void gir_onnx_infer_scopes(gir_onnx_importer *im, const gir_onnx_fate *fates) {
  const gir_graph *graph = im->draft.graph;
  inference in = {im, graph, GIR_ONNX_NEW(im, const gir_op *, graph->ops.count), 0,
                  GIR_ONNX_NEW(im, value_facts, graph->values.count)};
  if (!in.ops || !in.facts)
    return;
  list_ops(&in, fates);
  for (size_t i = in.count; i-- > 0;)
    if (!*scope_of(&in, in.ops[i]))
      *scope_of(&in, in.ops[i]) = scope_from_weights(&in, i);
  for (size_t start = 0, end = 0; end <= in.count; end++) {
    if (end < in.count && !*scope_of(&in, in.ops[end]))
      continue;
    if (start < end)
      fill_gap(&in, start, end);
    start = end + 1;
  }
  give_views_their_readers_scopes(&in);
}
