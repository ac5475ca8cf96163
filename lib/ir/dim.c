/* Arithmetic on dims. Each result is canonical: building it again from its text gives itself. */
#include "ir/polynomial.h"

static bool both_static(gir_dim a, gir_dim b) {
  return gir_dim_is_static(a) && gir_dim_is_static(b);
}

const char *gir_dim_symbol_name(const gir_context *context, gir_dim dim) {
  const gir_dim_node *node = gir_dim_node_of(context, dim);
  return node ? node->name : NULL;
}

static gir_dim add_multiple(gir_context *context, gir_dim a, int64_t factor, gir_dim b) {
  gir_polynomial sum, other;
  gir_polynomial_from_dim(&sum, context, a);
  gir_polynomial_from_dim(&other, context, b);
  gir_polynomial_add_product(&sum, context, &(gir_term){factor}, &other);
  return gir_polynomial_to_dim(context, &sum);
}

gir_dim gir_dim_add(gir_context *context, gir_dim a, gir_dim b) {
  if (!both_static(a, b))
    return add_multiple(context, a, 1, b);
  int64_t sum;
  return gir_checked_add(&sum, a, b) ? gir_dim_of(sum) : GIR_DIM_INVALID;
}

gir_dim gir_dim_sub(gir_context *context, gir_dim a, gir_dim b) {
  if (!both_static(a, b))
    return add_multiple(context, a, -1, b);
  int64_t difference;
  return __builtin_sub_overflow(a, b, &difference) ? GIR_DIM_INVALID : gir_dim_of(difference);
}

static gir_dim multiply_polynomials(gir_context *context, gir_dim a, gir_dim b) {
  gir_polynomial left, right, product;
  gir_polynomial_from_dim(&left, context, a);
  gir_polynomial_from_dim(&right, context, b);
  product.count = 0;
  product.invalid = left.invalid || right.invalid;
  for (size_t i = 0; i < left.count; i++)
    gir_polynomial_add_product(&product, context, &left.terms[i], &right);
  return gir_polynomial_to_dim(context, &product);
}

gir_dim gir_dim_mul(gir_context *context, gir_dim a, gir_dim b) {
  if (a == 1 || b == 1)
    return a == 1 ? b : a;
  if (!both_static(a, b))
    return multiply_polynomials(context, a, b);
  int64_t product;
  return gir_checked_mul(&product, a, b) ? gir_dim_of(product) : GIR_DIM_INVALID;
}

gir_dim gir_dim_product(gir_context *context, gir_dims factors) {
  gir_dim product = 1;
  for (size_t i = 0; i < factors.count; i++)
    product = gir_dim_mul(context, product, factors.items[i]);
  return product;
}

/* Keeps the terms whose coefficient is still not zero. */
static gir_dim compact(gir_context *context, gir_polynomial *polynomial) {
  size_t kept = 0;
  for (size_t i = 0; i < polynomial->count; i++)
    if (polynomial->terms[i].coefficient != 0)
      polynomial->terms[kept++] = polynomial->terms[i];
  polynomial->count = kept;
  return gir_polynomial_to_dim(context, polynomial);
}

/* Rounds each coefficient down on its own. */
static gir_dim divide_coefficients(gir_context *context, gir_dim dim, int64_t divisor) {
  gir_polynomial quotient;
  gir_polynomial_from_dim(&quotient, context, dim);
  for (size_t i = 0; i < quotient.count; i++)
    quotient.terms[i].coefficient = gir_floor_div(quotient.terms[i].coefficient, divisor);
  return compact(context, &quotient);
}

/* A term x/c with a static c and no coefficient, or GIR_DIM_NONE. */
static gir_dim find_inner_division(const gir_context *context, gir_dim dim) {
  gir_polynomial sum;
  gir_polynomial_from_dim(&sum, context, dim);
  for (size_t i = 0; i < sum.count; i++) {
    if (sum.terms[i].degree != 1 || sum.terms[i].coefficient != 1)
      continue;
    gir_dim atom = gir_dim_from_id(sum.terms[i].atoms[0]);
    const gir_dim_node *node = gir_dim_node_of(context, atom);
    if (node->kind == GIR_DIM_DIV && gir_dim_is_static(node->right))
      return atom;
  }
  return GIR_DIM_NONE;
}

/* For a dividend whose coefficients are all below the divisor. */
static gir_dim divide_remainder(gir_context *context, gir_dim dividend, int64_t divisor) {
  if (!gir_dim_node_of(context, dividend))
    return gir_dim_is_static(dividend) ? 0 : GIR_DIM_INVALID;
  gir_interval range = gir_dim_range(context, dividend);
  if (range.min >= 0 && range.max < divisor)
    return 0;

  int64_t common = gir_gcd(gir_dim_affine(context, dividend).scale, divisor);
  if (common > 1)
    return gir_dim_div(context, divide_coefficients(context, dividend, common), divisor / common);

  /* (x/c + y)/d is (x + c*y)/(c*d), which keeps a chain of strided convolutions flat. */
  gir_dim inner = find_inner_division(context, dividend);
  const gir_dim_node *node = gir_dim_node_of(context, inner);
  if (!node)
    return gir_dim_atom(context, GIR_DIM_DIV, dividend, divisor);
  gir_dim rest = gir_dim_sub(context, dividend, inner);
  return gir_dim_div(context, add_multiple(context, node->left, node->right, rest),
                     gir_dim_mul(context, node->right, divisor));
}

static gir_dim divide_by_integer(gir_context *context, gir_dim dividend, int64_t divisor) {
  if (divisor == 0)
    return GIR_DIM_INVALID;
  if (divisor < 0)
    return gir_dim_div(context, gir_dim_sub(context, 0, dividend),
                       gir_dim_sub(context, 0, divisor));
  if (gir_dim_is_static(dividend))
    return gir_dim_of(gir_floor_div(dividend, divisor));
  gir_dim whole = divide_coefficients(context, dividend, divisor);
  gir_dim remainder = add_multiple(context, dividend, -divisor, whole);
  return gir_dim_add(context, whole, divide_remainder(context, remainder, divisor));
}

/* Long division of polynomials. GIR_DIM_NONE if it leaves a remainder. */
static gir_dim divide_exactly(gir_context *context, gir_dim dividend, gir_dim divisor) {
  gir_polynomial rest, by, quotient;
  gir_polynomial_from_dim(&rest, context, dividend);
  gir_polynomial_from_dim(&by, context, divisor);
  gir_polynomial_from_dim(&quotient, context, 0);
  if (by.count == 0)
    return GIR_DIM_NONE;
  while (rest.count > 0 && !rest.invalid && quotient.count < GIR_MAX_TERMS) {
    gir_term term = rest.terms[0];
    if (term.coefficient % by.terms[0].coefficient != 0 ||
        !gir_term_remove_atoms(&term, &by.terms[0]))
      return GIR_DIM_NONE;
    term.coefficient /= by.terms[0].coefficient;
    quotient.terms[quotient.count++] = term;
    term.coefficient = -term.coefficient;
    gir_polynomial_add_product(&rest, context, &term, &by);
  }
  return rest.count == 0 && !rest.invalid ? gir_polynomial_to_dim(context, &quotient)
                                          : GIR_DIM_NONE;
}

gir_dim gir_dim_div(gir_context *context, gir_dim a, gir_dim b) {
  if (gir_dim_is_static(b))
    return b == 1 ? a : divide_by_integer(context, a, b);
  if (!gir_dim_node_of(context, b))
    return GIR_DIM_INVALID;

  gir_affine affine = gir_dim_affine(context, b);
  int64_t content = gir_gcd(affine.scale, affine.constant);
  gir_dim quotient = divide_exactly(context, a, divide_coefficients(context, b, content));
  if (quotient != GIR_DIM_NONE)
    return gir_dim_div(context, quotient, content);
  if (gir_dim_known_at_least(context, a, 0) &&
      gir_dim_known_at_least(context, b, gir_dim_add(context, a, 1)))
    return 0;
  return gir_dim_atom(context, GIR_DIM_DIV, a, b);
}

gir_dim gir_dim_mod(gir_context *context, gir_dim a, gir_dim b) {
  return gir_dim_sub(context, a, gir_dim_mul(context, b, gir_dim_div(context, a, b)));
}

gir_dim gir_dim_ceil_div(gir_context *context, gir_dim a, gir_dim b) {
  if (both_static(a, b) && b > 0)
    return gir_dim_of(gir_ceil_div(a, b));
  return gir_dim_add(context, gir_dim_div(context, gir_dim_sub(context, a, 1), b), 1);
}

/* Whether the min or max of a and b is known to be a. */
static bool wins(gir_context *context, gir_dim_kind kind, gir_dim a, gir_dim b) {
  return kind == GIR_DIM_MAX ? gir_dim_known_at_least(context, a, b)
                             : gir_dim_known_at_least(context, b, a);
}

static gir_dim extreme(gir_context *context, gir_dim_kind kind, gir_dim a, gir_dim b) {
  if (a == GIR_DIM_INVALID || b == GIR_DIM_INVALID)
    return GIR_DIM_INVALID;
  if (gir_dim_compare(context, a, b) > 0)
    return extreme(context, kind, b, a);
  if (wins(context, kind, b, a))
    return b;
  if (wins(context, kind, a, b))
    return a;
  const gir_dim_node *inner = gir_dim_node_of(context, a);
  if (inner && inner->kind == kind && wins(context, kind, b, inner->right))
    return extreme(context, kind, inner->left, b);
  return gir_dim_atom(context, kind, a, b);
}

gir_dim gir_dim_min(gir_context *context, gir_dim a, gir_dim b) {
  return both_static(a, b) ? gir_min_i64(a, b) : extreme(context, GIR_DIM_MIN, a, b);
}

gir_dim gir_dim_max(gir_context *context, gir_dim a, gir_dim b) {
  return both_static(a, b) ? gir_max_i64(a, b) : extreme(context, GIR_DIM_MAX, a, b);
}

static gir_dim substitute_sum(gir_context *context, const gir_dim_node *node,
                              const gir_binding *bindings, size_t count) {
  gir_dim sum = 0;
  for (size_t i = 0; i < gir_dim_term_count(node); i++) {
    const gir_term *term = &node->terms[i];
    gir_dim product = term->coefficient;
    for (size_t j = 0; j < term->degree; j++) {
      gir_dim atom = gir_dim_substitute(context, gir_dim_from_id(term->atoms[j]), bindings, count);
      product = gir_dim_mul(context, product, atom);
    }
    sum = gir_dim_add(context, sum, product);
  }
  return sum;
}

gir_dim gir_dim_substitute(gir_context *context, gir_dim dim, const gir_binding *bindings,
                           size_t count) {
  const gir_dim_node *node = gir_dim_node_of(context, dim);
  if (!node)
    return dim;
  if (node->kind == GIR_DIM_SUM)
    return substitute_sum(context, node, bindings, count);
  if (node->kind == GIR_DIM_SYMBOL) {
    for (size_t i = 0; i < count; i++)
      if (bindings[i].symbol == dim)
        return bindings[i].value;
    return dim;
  }
  gir_dim left = gir_dim_substitute(context, node->left, bindings, count);
  gir_dim right = gir_dim_substitute(context, node->right, bindings, count);
  return node->kind == GIR_DIM_DIV   ? gir_dim_div(context, left, right)
         : node->kind == GIR_DIM_MIN ? gir_dim_min(context, left, right)
                                     : gir_dim_max(context, left, right);
}

void gir_dim_visit_symbols(const gir_context *context, gir_dim dim,
                           void (*visit)(void *state, gir_dim symbol), void *state) {
  const gir_dim_node *node = gir_dim_node_of(context, dim);
  if (!node)
    return;
  if (node->kind == GIR_DIM_SYMBOL)
    visit(state, dim);
  gir_dim_visit_symbols(context, node->left, visit, state);
  gir_dim_visit_symbols(context, node->right, visit, state);
  for (size_t i = 0; i < gir_dim_term_count(node); i++)
    for (size_t j = 0; j < node->terms[i].degree; j++)
      gir_dim_visit_symbols(context, gir_dim_from_id(node->terms[i].atoms[j]), visit, state);
}
