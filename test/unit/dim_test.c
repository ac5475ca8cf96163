/* Symbolic dims against plain integer arithmetic, on seeded random expressions. */
#include "support/unit.h"

#include "ir/graph.h"
#include "ops/ops.h"

enum { SYMBOLS = 3, SAMPLES = 12, TRIALS = 3000 };

/* An expression, with its value under each of several bindings worked out in plain integers beside
 * it. */
typedef struct sampled {
  gir_dim dim;
  int64_t values[SAMPLES];
} sampled;

typedef struct fixture {
  gir_context *context;
  unit_random random;
  gir_binding bindings[SAMPLES][SYMBOLS];
} fixture;

static fixture make_fixture(uint64_t seed) {
  static const char *const names[SYMBOLS] = {"seq", "batch", "h"};
  fixture f = {gir_context_new(&gir_ops, "test"), {seed}};
  for (size_t i = 0; i < SAMPLES; i++)
    for (size_t j = 0; j < SYMBOLS; j++)
      f.bindings[i][j] = (gir_binding){gir_dim_symbol(f.context, gir_text_of(names[j])),
                                       unit_random_between(&f.random, 1, i < SAMPLES / 2 ? 4 : 40)};
  return f;
}

static int64_t floor_divide(int64_t a, int64_t b) {
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static int64_t apply(int64_t operation, int64_t a, int64_t b) {
  const int64_t results[] = {a + b,         a - b,         a * b,
                             a < b ? a : b, a > b ? a : b, b ? floor_divide(a, b) : 0};
  return results[operation];
}

static sampled draw_leaf(fixture *f, int64_t lowest) {
  int64_t symbol = unit_random_between(&f->random, -2, SYMBOLS - 1);
  int64_t constant = unit_random_between(&f->random, lowest, 6);
  sampled leaf = {symbol < 0 ? constant : f->bindings[0][symbol].symbol};
  for (size_t i = 0; i < SAMPLES; i++)
    leaf.values[i] = symbol < 0 ? constant : f->bindings[i][symbol].value;
  return leaf;
}

static sampled draw(fixture *f, int depth) {
  static gir_dim (*const operations[])(gir_context *, gir_dim, gir_dim) = {
      gir_dim_add, gir_dim_sub, gir_dim_mul, gir_dim_min, gir_dim_max, gir_dim_div};
  if (depth == 0)
    return draw_leaf(f, -4);
  int64_t operation = unit_random_between(&f->random, 0, GIR_COUNT_OF(operations) - 1);
  sampled left = draw(f, depth - 1);
  sampled right = operations[operation] == gir_dim_div
                      ? draw_leaf(f, 1)
                      : draw(f, (int)unit_random_between(&f->random, 0, depth - 1));
  sampled result = {operations[operation](f->context, left.dim, right.dim)};
  for (size_t i = 0; i < SAMPLES; i++)
    result.values[i] = apply(operation, left.values[i], right.values[i]);
  return result;
}

static gir_dim evaluate(fixture *f, gir_dim dim, size_t sample) {
  return gir_dim_substitute(f->context, dim, f->bindings[sample], SYMBOLS);
}

static void simplifying_keeps_values_and_ranges_hold(void) {
  fixture f = make_fixture(1);
  for (int trial = 0; trial < TRIALS; trial++) {
    sampled a = draw(&f, 3), b = draw(&f, 2);
    gir_interval range = gir_dim_range(f.context, a.dim);
    bool at_least = gir_dim_known_at_least(f.context, a.dim, b.dim);
    for (size_t i = 0; i < SAMPLES; i++) {
      CU_ASSERT_EQUAL(evaluate(&f, a.dim, i), a.values[i]);
      CU_ASSERT(range.min <= a.values[i] && a.values[i] <= range.max);
      CU_ASSERT(!at_least || a.values[i] >= b.values[i]);
    }
  }
  gir_context_release(f.context);
}

static void text_parses_to_the_same_text(void) {
  fixture f = make_fixture(2);
  for (int trial = 0; trial < TRIALS / 4; trial++) {
    const char *text = gir_dim_text(f.context, draw(&f, 4).dim);
    gir_graph *graph = unit_parse(
        gir_name_format(f.context, "graph @g() { %%c = const {value = %s} : i64[]\nret }", text));
    ASSERT_TEXT(gir_dim_text(graph->context, gir_op_dim(gir_graph_op(graph, 0), "value")), text);
    gir_graph_free(graph);
  }
  gir_context_release(f.context);
}

/* Python's rule, by walking. */
static gir_span walk_slice(int64_t start, int64_t stop, int64_t step, int64_t length) {
  gir_span span = {0};
  start += start < 0 ? length : 0;
  stop += stop < 0 ? length : 0;
  int64_t i = step > 0 ? gir_max_i64(start, 0) : gir_min_i64(start, length - 1);
  for (span.first = i; i >= 0 && i < length && (step > 0 ? i < stop : i > stop); i += step)
    span.extent++;
  return span;
}

static void slices_follow_python(void) {
  fixture f = make_fixture(3);
  gir_dim length = f.bindings[0][0].symbol;
  for (int trial = 0; trial < TRIALS; trial++) {
    sampled start = draw(&f, trial % 2), stop = draw(&f, trial % 3 == 0);
    int64_t step = unit_random_between(&f.random, 1, 3) * (trial % 5 < 2 ? -1 : 1);
    gir_span span = gir_range_resolve(f.context, (gir_range){start.dim, stop.dim, step}, length);
    gir_range plain = gir_range_from_span(f.context, span, length);
    for (size_t i = 0; i < SAMPLES; i++) {
      int64_t bound_length = f.bindings[i][0].value;
      gir_span expected = walk_slice(start.values[i], stop.values[i], step, bound_length);
      gir_range bound = {evaluate(&f, plain.start, i), evaluate(&f, plain.stop, i), plain.step};
      const gir_span spans[] = {
          {evaluate(&f, span.first, i), evaluate(&f, span.extent, i)},
          gir_range_resolve(f.context, (gir_range){start.values[i], stop.values[i], step},
                            bound_length),
          gir_range_resolve(f.context, bound, bound_length)};
      for (size_t j = 0; j < GIR_COUNT_OF(spans); j++)
        CU_ASSERT(spans[j].extent == expected.extent &&
                  (!expected.extent || spans[j].first == expected.first));
    }
  }
  gir_context_release(f.context);
}

static void overflow_spreads(void) {
  gir_context *context = gir_context_new(&gir_ops, "test");
  gir_dim n = gir_dim_symbol(context, gir_text_of("n"));
  gir_dim overflowed = gir_dim_mul(context, gir_dim_mul(context, n, INT64_MAX), 2);
  CU_ASSERT_EQUAL(overflowed, GIR_DIM_INVALID);
  CU_ASSERT_EQUAL(gir_dim_sub(context, overflowed, overflowed), GIR_DIM_INVALID);
  CU_ASSERT_EQUAL(gir_dim_min(context, overflowed, 0), GIR_DIM_INVALID);
  CU_ASSERT_EQUAL(gir_dim_div(context, n, 0), GIR_DIM_INVALID);
  CU_ASSERT_EQUAL(gir_dim_div(context, INT64_MIN, -1), GIR_DIM_INVALID);
  gir_dim nested = n;
  for (int i = 0; i < 100; i++)
    nested = gir_dim_div(context, gir_dim_add(context, gir_dim_mul(context, nested, nested), 1), n);
  CU_ASSERT_EQUAL(nested, GIR_DIM_INVALID);
  gir_context_release(context);
}

CU_TestInfo unit_tests[] = {
    UNIT_TEST(simplifying_keeps_values_and_ranges_hold), UNIT_TEST(text_parses_to_the_same_text),
    UNIT_TEST(slices_follow_python), UNIT_TEST(overflow_spreads), CU_TEST_INFO_NULL};
