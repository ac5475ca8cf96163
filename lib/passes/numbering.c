#include "passes/numbering.h"

enum key_kind { KEY_LEAF, KEY_OP, KEY_TENSOR_OP, KEY_RESULTS, KEY_BODY, KEY_PAIR };

/* Leaves room for `count` more words. */
static bool start_key(gir_numbering *n, enum key_kind kind, size_t count) {
  n->key.count = 0;
  return GIR_VEC_RESERVE(&n->key, count + 1) && GIR_VEC_PUSH(&n->key, kind);
}

static void add_word(gir_numbering *n, uint64_t word) { n->key.items[n->key.count++] = word; }

static bool finish_key(uint32_t *out, gir_numbering *n) {
  const void *key = gir_intern(&n->keys, n->key.items, n->key.count * sizeof *n->key.items);
  if (key)
    *out = gir_intern_id(key);
  return key != NULL;
}

/* By the positions that the view picks, so that %a, %a[:] and %a[0:99] are one leaf. */
static bool number_leaf(uint32_t *out, gir_numbering *n, const gir_graph *graph, const gir_op *op,
                        size_t index, gir_value identity) {
  const gir_type *type = gir_op_operand_type(graph, op, index);
  if (!start_key(n, KEY_LEAF, 1 + 3 * (size_t)type->rank))
    return false;
  add_word(n, identity);
  for (size_t axis = 0; axis < type->rank; axis++) {
    gir_span span = gir_view_span(graph->context, gir_op_view(op, index), type, axis);
    add_word(n, (uint64_t)span.first);
    add_word(n, (uint64_t)span.extent);
    add_word(n, (uint64_t)span.step);
  }
  return finish_key(out, n);
}

static bool number_scalar_op(gir_numbering *n, const gir_graph *body, const gir_op *op) {
  if (!start_key(n, KEY_OP, 3 + (size_t)op->operand_count))
    return false;
  add_word(n, (uintptr_t)op->def);
  add_word(n, (uintptr_t)op->details);
  add_word(n, gir_op_result_type(body, op, 0)->dtype);
  const uint32_t *numbers = n->scalars.items;
  bool swap =
      gir_op_has_trait(op, GIR_COMMUTATIVE) && numbers[op->operands[0]] > numbers[op->operands[1]];
  for (size_t i = 0; i < op->operand_count; i++)
    add_word(n, numbers[op->operands[swap ? 1 - i : i]]);
  return finish_key(&n->scalars.items[op->first_result], n);
}

bool gir_number_scalars(gir_numbering *n, const gir_graph *graph, const gir_op *op,
                        const gir_value *identity) {
  const gir_graph *body = op->details->body;
  if (!GIR_VEC_EXTEND(&n->scalars, body->values.count))
    return false;
  for (size_t i = 0; i < body->inputs.count; i++)
    if (!number_leaf(&n->scalars.items[body->inputs.items[i].value], n, graph, op, i,
                     identity[op->operands[i]]))
      return false;
  GIR_FOR_EACH_OP (scalar_op, body)
    if (!number_scalar_op(n, body, scalar_op))
      return false;
  return true;
}

/* The shape counts, because an operand that the body does not read may still widen the results. */
static bool start_op_key(gir_numbering *n, enum key_kind kind, const gir_graph *graph,
                         const gir_op *op, size_t count) {
  const gir_type *type = gir_op_result_type(graph, op, 0);
  if (!start_key(n, kind, 2 + type->rank + count))
    return false;
  add_word(n, op->tags->phase);
  add_word(n, type->rank);
  for (size_t axis = 0; axis < type->rank; axis++)
    add_word(n, (uint64_t)type->dims[axis]);
  return true;
}

bool gir_number_results(uint32_t *out, gir_numbering *n, const gir_graph *graph, const gir_op *op) {
  if (!start_op_key(n, KEY_RESULTS, graph, op, op->result_count))
    return false;
  for (size_t i = 0; i < op->result_count; i++)
    add_word(n, n->scalars.items[op->details->body->outputs.items[i].value]);
  return finish_key(out, n);
}

static int compare_words(const void *a, const void *b) {
  uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
  return (first > second) - (first < second);
}

bool gir_number_body(uint32_t *out, gir_numbering *n, const gir_graph *graph, const gir_op *op) {
  size_t count = op->details->body->values.count;
  if (!start_op_key(n, KEY_BODY, graph, op, count))
    return false;
  uint64_t *set = n->key.items + n->key.count;
  for (size_t i = 0; i < count; i++)
    set[i] = n->scalars.items[i];
  qsort(set, count, sizeof *set, compare_words);
  size_t distinct = 0;
  for (size_t i = 0; i < count; i++)
    if (distinct == 0 || set[i] != set[distinct - 1])
      set[distinct++] = set[i];
  n->key.count += distinct;
  return finish_key(out, n);
}

/* `dim` and `dims` are axes of the first operand. Any other attribute is its bits, since lists and
 * strings are interned. */
static void add_attr(gir_numbering *n, const gir_attr *attr, size_t rank) {
  add_word(n, (uint64_t)attr->kind << 32 | attr->count);
  if (attr->kind == GIR_ATTR_DIM && strcmp(attr->name, "dim") == 0)
    add_word(n, gir_axis(attr->dim, rank));
  else if (attr->kind == GIR_ATTR_DIMS && strcmp(attr->name, "dims") == 0)
    for (size_t i = 0; i < attr->count; i++)
      add_word(n, gir_axis(attr->dims[i], rank));
  else
    add_word(n, (uint64_t)attr->dim);
}

bool gir_number_op(uint32_t *out, gir_numbering *n, const gir_graph *graph, const gir_op *op,
                   const gir_value *identity) {
  gir_attrs attrs = op->details->attrs;
  if (!GIR_VEC_EXTEND(&n->scalars, (size_t)op->operand_count))
    return false;
  for (size_t i = 0; i < op->operand_count; i++)
    if (!number_leaf(&n->scalars.items[i], n, graph, op, i, identity[op->operands[i]]))
      return false;
  size_t words = 3 + (size_t)op->operand_count;
  for (size_t i = 0; i < attrs.count; i++)
    words += 2 + (size_t)attrs.items[i].count;
  if (!start_key(n, KEY_TENSOR_OP, words))
    return false;
  add_word(n, (uintptr_t)op->def);
  add_word(n, (uintptr_t)gir_op_result_type(graph, op, 0));
  add_word(n, op->tags->phase);
  for (size_t i = 0; i < attrs.count; i++)
    add_attr(n, &attrs.items[i], gir_op_operand_type(graph, op, 0)->rank);
  for (size_t i = 0; i < op->operand_count; i++)
    add_word(n, n->scalars.items[i]);
  return finish_key(out, n);
}

bool gir_number_pair(uint32_t *out, gir_numbering *n, size_t first, size_t second) {
  if (!start_key(n, KEY_PAIR, 2))
    return false;
  add_word(n, first);
  add_word(n, second);
  return finish_key(out, n);
}

void gir_numbering_free(gir_numbering *numbering) {
  gir_interner_free(&numbering->keys);
  GIR_VEC_FREE(&numbering->key);
  GIR_VEC_FREE(&numbering->scalars);
}
