#include "passes/numbering.h"

enum key_kind { KEY_LEAF, KEY_OP, KEY_RESULT, KEY_LIST };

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
static bool number_leaf(uint32_t *out, gir_numbering *n, gir_rewriter *rw, const gir_op *op,
                        size_t index) {
  const gir_type *type = gir_op_operand_type(rw->old, op, index);
  if (!start_key(n, KEY_LEAF, 1 + 3 * (size_t)type->rank))
    return false;
  add_word(n, gir_rewriter_operand(rw, op, index));
  for (size_t axis = 0; axis < type->rank; axis++) {
    gir_span span = gir_view_span(rw->context, gir_op_view(op, index), type, axis);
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
  const uint32_t *numbers = n->body.items;
  bool swap =
      gir_op_has_trait(op, GIR_COMMUTATIVE) && numbers[op->operands[0]] > numbers[op->operands[1]];
  for (size_t i = 0; i < op->operand_count; i++)
    add_word(n, numbers[op->operands[swap ? 1 - i : i]]);
  return finish_key(&n->body.items[op->first_result], n);
}

static bool number_body(gir_numbering *n, gir_rewriter *rw, const gir_op *op) {
  const gir_graph *body = op->details->body;
  if (!GIR_VEC_EXTEND(&n->body, body->values.count))
    return false;
  for (size_t i = 0; i < body->inputs.count; i++)
    if (!number_leaf(&n->body.items[body->inputs.items[i].value], n, rw, op, i))
      return false;
  GIR_FOR_EACH_OP (scalar_op, body)
    if (!number_scalar_op(n, body, scalar_op))
      return false;
  return true;
}

/* The type counts, because an operand that a result does not read may still widen it. */
static bool number_results(uint32_t *out, gir_numbering *n, gir_rewriter *rw, const gir_op *op) {
  n->results.count = 0;
  if (!GIR_VEC_EXTEND(&n->results, (size_t)op->result_count))
    return false;
  for (size_t i = 0; i < op->result_count; i++) {
    if (!start_key(n, KEY_RESULT, 3))
      return false;
    add_word(n, n->body.items[op->details->body->outputs.items[i].value]);
    add_word(n, (uintptr_t)gir_op_result_type(rw->old, op, i));
    add_word(n, op->tags->phase);
    if (!finish_key(&n->results.items[i], n))
      return false;
  }
  if (!start_key(n, KEY_LIST, op->result_count))
    return false;
  for (size_t i = 0; i < op->result_count; i++)
    add_word(n, n->results.items[i]);
  return finish_key(out, n);
}

gir_status gir_number_op(uint32_t *out, gir_numbering *numbering, gir_rewriter *rw,
                         const gir_op *op) {
  bool numbered = number_body(numbering, rw, op) && number_results(out, numbering, rw, op);
  return numbered ? GIR_OK : gir_out_of_memory(rw->diags);
}

void gir_numbering_free(gir_numbering *numbering) {
  gir_interner_free(&numbering->keys);
  GIR_VEC_FREE(&numbering->key);
  GIR_VEC_FREE(&numbering->body);
  GIR_VEC_FREE(&numbering->results);
}
