/* What descriptors promise, and the work that they count. */
#include "support/unit.h"

#include "ir/builder.h"
#include "ops/ops.h"

#include <stdio.h>

static bool declares_flag(const gir_op_def *def, const char *name) {
  for (const gir_attr_spec *spec = def->attrs; spec && spec->name; spec++)
    if (strcmp(spec->name, name) == 0)
      return spec->kind == GIR_ATTR_BOOL;
  return false;
}

static void descriptors_keep_their_promises(void) {
  for (size_t i = 0; i < gir_ops.count; i++) {
    const gir_op_def *def = gir_ops.defs[i];
    for (size_t earlier = 0; earlier < i; earlier++)
      CU_ASSERT_STRING_NOT_EQUAL(def->name, gir_ops.defs[earlier]->name);
    CU_ASSERT(!(def->traits & GIR_ELEMENTWISE) ||
              def->operands.max <= GIR_MAX_ELEMENTWISE_OPERANDS);
    CU_ASSERT(!(def->traits & GIR_COMMUTATIVE) || def->operands.max == 2);
    CU_ASSERT(!def->saves || (def->gradient && declares_flag(def, def->saves)));
  }
}

static void every_op_names_its_kind_of_kernel(void) {
  for (size_t i = 0; i < gir_ops.count; i++) {
    const gir_op_def *def = gir_ops.defs[i];
    if (def->kernel == GIR_KERNEL_UNSTATED)
      fprintf(stderr, "\n%s names no kind of kernel\n", def->name);
    CU_ASSERT(def->kernel != GIR_KERNEL_UNSTATED);
    CU_ASSERT(def->kernel != GIR_KERNEL_NONE || def->alias);
    bool is_arithmetic = def->kernel >= GIR_KERNEL_INSTRUCTION && def->kernel <= GIR_KERNEL_POWER;
    CU_ASSERT(is_arithmetic == ((def->traits & GIR_ELEMENTWISE) != 0));
    CU_ASSERT((def->kernel == GIR_KERNEL_COLLECTIVE) == ((def->traits & GIR_COLLECTIVE) != 0));
  }
}

/* The expected figures are multiply-adds, and FLOPs that are not in them. */
static void check_count(const char *inputs, const char *op_text, double products, double others) {
  char text[512];
  snprintf(text, sizeof text, "graph @g(%s) {\n%s%s\nret %%y\n}", inputs,
           *op_text == '%' ? "" : "%y = ", op_text);
  gir_graph *graph = unit_parse(text);
  const gir_op *op = gir_graph_op(graph, 0);
  gir_counts counts = op->def->count(graph, op);
  bool right =
      (double)counts.matmul_flops == 2 * products && (double)counts.flops == 2 * products + others;
  if (!right)
    fprintf(stderr, "\n%s: %g FLOPs, %g in products\n", op_text, (double)counts.flops,
            (double)counts.matmul_flops);
  CU_ASSERT(right);
  gir_graph_free(graph);
}

static void matmul_counts_the_batch_of_either_side(void) {
  check_count("%a: f32[6,7], %b: f32[3,7,5]", "matmul %a, %b", 3.0 * 6 * 7 * 5, 0);
  check_count("%a: f32[7], %b: f32[7,5], %c: f32[5]", "matmul %a, %b, %c", 7.0 * 5, 5);
  check_count("%a: f16[268435456,268435456]", "matmul %a, %a", 0x1p84, 0);
}

static void convolutions_count_each_tap_once(void) {
  const char *inputs = "%x: f32[2,4,5,5], %w: f32[4,2,3,3], %b: f32[4], %dy: f32[2,4,3,3]";
  check_count(inputs, "conv %x, %w, %b {groups = 2}", 2.0 * 4 * 9 * 2 * 9, 2.0 * 4 * 9);
  check_count(inputs, "conv_weight_grad %dy, %x {shape = [4, 2, 3, 3], groups = 2}",
              2.0 * 4 * 9 * 2 * 9, 0);
  check_count(inputs, "conv_transpose %x, %w {strides = [3, 3]}", 2.0 * 4 * 25 * 2 * 9, 0);
}

static void attention_counts_query_heads_and_no_causal_discount(void) {
  const double scores = 2.0 * 8 * 5 * 7;
  check_count("%q: f32[2,8,5,16], %k: f32[2,2,7,16], %v: f32[2,2,7,24]",
              "attention %q, %k, %v {causal = true}", scores * (16 + 24), 6 * scores);
}

/* 2 samples of 10 tokens, which are 3 chunks of 4; 6 heads in 2 groups; keys of 8, values of 5. */
static void recurrences_count_the_products_of_their_chunks(void) {
  const char *inputs = "%s: f32[2,6,8,5], %v: f32[2,10,6,5], %k: f32[2,10,2,8], %g: f32[2,10,6], "
                       "%a: f32[6]";
  const double with_keys = 4 * 4 * 8, with_values = 4 * 4 * 5, with_state = 4 * 8 * 5;
  const double decays = 2.0 * 3 * 6 * 2 * (4 * 4 + 8 * 5);
  check_count(inputs, "%y, %n = delta_rule %s, %v, %k, %k, %g, %g {chunk = 4}",
              2 * 3 * 6 * (3 * with_keys + 2 * with_values + 3 * with_state), decays);
  check_count(inputs, "%y, %n = selective_scan %s, %v, %k, %k, %a, %g, %a, %a {chunk = 4}",
              2 * 3 * (2 * with_keys + 6 * (with_values + 2 * with_state)), decays);
  check_count(inputs, "%y, %n = selective_scan %s, %v, %k, %k, %a, %g, %a, %a", 0,
              5.0 * 2 * 10 * 6 * 8 * 5);
}

static void a_fused_op_counts_its_body_for_each_element(void) {
  check_count("%a: f32[3,1], %b: f32[4]",
              "fused_elementwise %a, %b (%p, %q) {\n%c = const {value = 2.0} : f32[]\n%s = add %p, "
              "%q\n%t = mul %s, %c\nyield %t\n}",
              0, 2.0 * 12);
}

/* An importer that tries a rule and falls back goes on with the same context. */
static void a_failed_type_leaves_the_text_of_others_alone(void) {
  gir_context *context = gir_context_new(&gir_ops, "test");
  gir_builder b;
  gir_builder_init(&b, context, gir_text_of("g"), NULL);
  const gir_type *first = gir_build_type(&b, GIR_I8, GIR_DIMS(2, 3));
  gir_type_text(context, gir_build_type(&b, GIR_I8, GIR_DIMS(-1)));
  CU_ASSERT_EQUAL(b.status, GIR_ERROR);
  ASSERT_TEXT(gir_type_text(context, first), "i8[2,3]");
  gir_builder_discard(&b);
  gir_context_release(context);
}

static void a_contradiction_leaves_the_earlier_assumption_alone(void) {
  gir_context *context = gir_context_new(&gir_ops, "test");
  gir_builder b;
  gir_builder_init(&b, context, gir_text_of("g"), NULL);
  gir_dim n = gir_dim_symbol(context, gir_text_of("n"));
  gir_builder_assume(&b, (gir_assumption){n, {3, 9}});
  gir_builder_assume(&b, (gir_assumption){n, {0, 1}});
  CU_ASSERT_EQUAL(b.status, GIR_ERROR);
  CU_ASSERT_EQUAL_FATAL(b.graph->assumptions.count, 1);
  CU_ASSERT_EQUAL(b.graph->assumptions.items[0].range.max, 9);
  gir_builder_discard(&b);
  gir_context_release(context);
}

CU_TestInfo unit_tests[] = {UNIT_TEST(descriptors_keep_their_promises),
                            UNIT_TEST(every_op_names_its_kind_of_kernel),
                            UNIT_TEST(matmul_counts_the_batch_of_either_side),
                            UNIT_TEST(convolutions_count_each_tap_once),
                            UNIT_TEST(attention_counts_query_heads_and_no_causal_discount),
                            UNIT_TEST(recurrences_count_the_products_of_their_chunks),
                            UNIT_TEST(a_fused_op_counts_its_body_for_each_element),
                            UNIT_TEST(a_failed_type_leaves_the_text_of_others_alone),
                            UNIT_TEST(a_contradiction_leaves_the_earlier_assumption_alone),
                            CU_TEST_INFO_NULL};
