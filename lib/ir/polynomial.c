#include "ir/polynomial.h"

static int compare_integers(int64_t a, int64_t b) { return (a > b) - (a < b); }

static int compare_atoms(const gir_context *context, uint32_t a, uint32_t b) {
  return a == b ? 0 : gir_dim_compare(context, gir_dim_from_id(a), gir_dim_from_id(b));
}

/* Graded lexicographic order, which multiplication preserves; long division relies on that. */
static int compare_terms(const gir_context *context, const gir_term *a, const gir_term *b) {
  int order = compare_integers(b->degree, a->degree);
  for (size_t i = 0; order == 0 && i < a->degree; i++)
    order = compare_atoms(context, a->atoms[i], b->atoms[i]);
  return order;
}

static int compare_sums(const gir_context *context, const gir_dim_node *a, const gir_dim_node *b) {
  size_t count = gir_dim_term_count(a);
  int order = compare_integers((int64_t)count, (int64_t)gir_dim_term_count(b));
  for (size_t i = 0; order == 0 && i < count; i++) {
    order = compare_terms(context, &a->terms[i], &b->terms[i]);
    if (order == 0)
      order = compare_integers(a->terms[i].coefficient, b->terms[i].coefficient);
  }
  return order;
}

int gir_dim_compare(const gir_context *context, gir_dim a, gir_dim b) {
  const gir_dim_node *x = gir_dim_node_of(context, a);
  const gir_dim_node *y = gir_dim_node_of(context, b);
  if (a == b || (!x && !y))
    return compare_integers(a, b);
  if (!x || !y)
    return x ? -1 : 1;
  if (x->kind != y->kind)
    return compare_integers(x->kind, y->kind);
  if (x->kind == GIR_DIM_SYMBOL)
    return strcmp(x->name, y->name);
  if (x->kind == GIR_DIM_SUM)
    return compare_sums(context, x, y);
  int order = gir_dim_compare(context, x->left, y->left);
  return order != 0 ? order : gir_dim_compare(context, x->right, y->right);
}

/* False if the node then passes the limits. */
static bool count_child(gir_dim_node *node, const gir_context *context, gir_dim dim) {
  const gir_dim_node *child = gir_dim_node_of(context, dim);
  if (!child)
    return gir_dim_is_static(dim);
  node->depth = (uint16_t)gir_max_i64(node->depth, child->depth + 1);
  node->node_count = (uint16_t)(node->node_count + child->node_count);
  return node->depth <= GIR_MAX_DIM_DEPTH && node->node_count <= GIR_MAX_DIM_NODES;
}

static gir_dim intern_node(gir_context *context, const void *node, size_t size) {
  const void *interned = gir_intern(&context->dims, node, size);
  return interned ? gir_dim_from_id(gir_intern_id(interned)) : GIR_DIM_INVALID;
}

gir_dim gir_dim_symbol(gir_context *context, gir_text name) {
  /* Symbols are ordered as C strings, so a name ends at a NUL. */
  name.size = name.size ? strnlen(name.data, name.size) : 0;
  gir_dim_node node = {.kind = GIR_DIM_SYMBOL, .node_count = 1, .name = gir_name(context, name)};
  return node.name ? intern_node(context, &node, sizeof node) : GIR_DIM_INVALID;
}

gir_dim gir_dim_atom(gir_context *context, gir_dim_kind kind, gir_dim left, gir_dim right) {
  gir_dim_node node = {.kind = kind, .node_count = 1, .left = left, .right = right};
  if (!count_child(&node, context, left) || !count_child(&node, context, right))
    return GIR_DIM_INVALID;
  return intern_node(context, &node, sizeof node);
}

void gir_polynomial_from_dim(gir_polynomial *out, const gir_context *context, gir_dim dim) {
  const gir_dim_node *node = gir_dim_node_of(context, dim);
  /* Coefficients get negated, which INT64_MIN does not survive. */
  out->invalid = !node && (!gir_dim_is_static(dim) || dim == INT64_MIN);
  out->count = !out->invalid && dim != 0;
  if (!node) {
    out->terms[0] = (gir_term){dim};
  } else if (node->kind != GIR_DIM_SUM) {
    out->terms[0] = (gir_term){1, 1, {gir_dim_id(dim)}};
  } else {
    out->count = gir_dim_term_count(node);
    memcpy(out->terms, node->terms, out->count * sizeof(gir_term));
  }
}

gir_dim gir_polynomial_to_dim(gir_context *context, const gir_polynomial *polynomial) {
  if (polynomial->invalid)
    return GIR_DIM_INVALID;
  if (polynomial->count == 0)
    return 0;
  const gir_term *first = &polynomial->terms[0];
  if (first->degree == 0)
    return gir_dim_of(first->coefficient);
  if (polynomial->count == 1 && first->degree == 1 && first->coefficient == 1)
    return gir_dim_from_id(first->atoms[0]);

  gir_dim_node node = {.kind = GIR_DIM_SUM, .node_count = 1};
  for (size_t i = 0; i < polynomial->count; i++)
    for (size_t j = 0; j < polynomial->terms[i].degree; j++)
      if (!count_child(&node, context, gir_dim_from_id(polynomial->terms[i].atoms[j])))
        return GIR_DIM_INVALID;

  char key[sizeof node + sizeof polynomial->terms];
  size_t terms_size = polynomial->count * sizeof(gir_term);
  memcpy(key, &node, sizeof node);
  memcpy(key + sizeof node, polynomial->terms, terms_size);
  return intern_node(context, key, sizeof node + terms_size);
}

static bool is_coefficient(int64_t value) { return value != INT64_MIN && gir_dim_is_static(value); }

static bool multiply_terms(gir_term *out, const gir_context *context, const gir_term *a,
                           const gir_term *b) {
  *out = (gir_term){.degree = a->degree + b->degree};
  if (out->degree > GIR_MAX_DEGREE)
    return false;
  for (size_t i = 0, j = 0; i + j < out->degree;) {
    bool from_a =
        j == b->degree || (i < a->degree && compare_atoms(context, a->atoms[i], b->atoms[j]) <= 0);
    out->atoms[i + j] = from_a ? a->atoms[i] : b->atoms[j];
    i += from_a;
    j += !from_a;
  }
  return gir_checked_mul(&out->coefficient, a->coefficient, b->coefficient) &&
         is_coefficient(out->coefficient);
}

static bool add_term(gir_polynomial *sum, const gir_context *context, const gir_term *term) {
  size_t i = 0;
  int order = 1;
  while (i < sum->count && (order = compare_terms(context, &sum->terms[i], term)) < 0)
    i++;
  gir_term *slot = sum->terms + i;
  if (order != 0) {
    if (sum->count == GIR_MAX_TERMS)
      return false;
    memmove(slot + 1, slot, (sum->count++ - i) * sizeof *slot);
    *slot = *term;
    return true;
  }
  if (!gir_checked_add(&slot->coefficient, slot->coefficient, term->coefficient) ||
      !is_coefficient(slot->coefficient))
    return false;
  if (slot->coefficient == 0)
    memmove(slot, slot + 1, (--sum->count - i) * sizeof *slot);
  return true;
}

void gir_polynomial_add_product(gir_polynomial *sum, const gir_context *context,
                                const gir_term *factor, const gir_polynomial *other) {
  sum->invalid |= other->invalid;
  for (size_t i = 0; i < other->count && factor->coefficient != 0 && !sum->invalid; i++) {
    gir_term product;
    sum->invalid = !multiply_terms(&product, context, factor, &other->terms[i]) ||
                   !add_term(sum, context, &product);
  }
}

bool gir_term_remove_atoms(gir_term *term, const gir_term *divisor) {
  gir_term rest = {term->coefficient};
  size_t removed = 0;
  for (size_t i = 0; i < term->degree; i++) {
    if (removed < divisor->degree && term->atoms[i] == divisor->atoms[removed])
      removed++;
    else
      rest.atoms[rest.degree++] = term->atoms[i];
  }
  if (removed < divisor->degree)
    return false;
  *term = rest;
  return true;
}

int64_t gir_gcd(int64_t a, int64_t b) {
  while (b != 0) {
    int64_t rest = a % b;
    a = b;
    b = rest;
  }
  return a < 0 ? -a : a;
}

gir_affine gir_dim_affine(gir_context *context, gir_dim dim) {
  gir_polynomial polynomial;
  gir_polynomial_from_dim(&polynomial, context, dim);
  gir_affine affine = {0};
  if (polynomial.count > 0 && polynomial.terms[polynomial.count - 1].degree == 0)
    affine.constant = polynomial.terms[--polynomial.count].coefficient;
  for (size_t i = 0; i < polynomial.count; i++)
    affine.scale = gir_gcd(affine.scale, polynomial.terms[i].coefficient);
  if (affine.scale == 0)
    return (gir_affine){1, GIR_DIM_INVALID, 0};
  if (polynomial.terms[0].coefficient < 0)
    affine.scale = -affine.scale;
  for (size_t i = 0; i < polynomial.count; i++)
    polynomial.terms[i].coefficient /= affine.scale;
  affine.primitive = gir_polynomial_to_dim(context, &polynomial);
  return affine;
}
