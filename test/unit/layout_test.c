#include "analysis/buffer_plan.h"
#include "analysis/liveness.h"
#include "ir/strides.h"
#include "support/unit.h"

typedef struct fixture {
  gir_graph *graph;
  gir_layout layout;
} fixture;

static fixture lay_out(const char *text) {
  fixture f = {unit_parse(text)};
  gir_layout_options options = {.overwrites_inputs = true};
  CU_ASSERT_EQUAL_FATAL(gir_layout_compute(&f.layout, f.graph, options, NULL), GIR_OK);
  return f;
}

static void release(fixture *f) {
  gir_layout_free(&f->layout);
  gir_graph_free(f->graph);
}

/* `expected` is the storage's owner, the offset and the steps: "x+2 6,1". */
static void assert_placed(const fixture *f, const char *name, const char *expected) {
  gir_buffer text = {0};
  for (gir_value value = 0; value < f->graph->values.count; value++) {
    if (strcmp(gir_value_name(f->graph, value), name) != 0)
      continue;
    gir_placement at = f->layout.values[value];
    gir_buffer_format(&text, "%s+%" PRId64,
                      gir_value_name(f->graph, f->layout.storages[at.storage].owner), at.offset);
    for (size_t axis = 0; axis < gir_value_rank(f->graph, value); axis++)
      gir_buffer_format(&text, "%c%" PRId64, axis ? ',' : ' ', at.steps[axis]);
  }
  ASSERT_TEXT(gir_buffer_c_string(&text), expected);
  gir_buffer_free(&text);
}

static void views_alias_where_strides_allow(void) {
  fixture f = lay_out("graph @g(%x: f32[4,6]) {\n"
                      "  %s = slice %x[1:, ::-2]\n"
                      "  %t = transpose %x {perm = [1, 0]}\n"
                      "  %split = reshape %t {shape = [2, 3, 4]}\n"
                      "  %flat = reshape %t {shape = [24]}\n"
                      "  %e = expand %x {shape = [5, 4, 6]}\n"
                      "  ret %s, %split, %flat, %e\n}");
  assert_placed(&f, "s", "x+11 6,-2");
  assert_placed(&f, "split", "x+0 3,1,6");
  assert_placed(&f, "flat", "flat+0 1");
  assert_placed(&f, "e", "x+0 0,6,1");
  release(&f);
}

static void results_keep_their_operands_dim_order(void) {
  fixture f = lay_out("graph @g(%x: f32[2,5,3,4], %b: f32[4]) {\n"
                      "  %q = transpose %x {perm = [0, 2, 1, 3]}\n"
                      "  %sum = add %b, %q\n"
                      "  %dense = copy %q\n"
                      "  %y = attention %q, %dense, %dense\n"
                      "  ret %sum, %y\n}");
  assert_placed(&f, "sum", "sum+0 60,4,12,1");
  assert_placed(&f, "dense", "dense+0 60,20,4,1");
  assert_placed(&f, "y", "y+0 60,4,12,1");
  release(&f);
}

static void nested_joins_share_one_buffer(void) {
  fixture f = lay_out("graph @g(%x: f32[8,6]) {\n"
                      "  %a = slice_scatter %x[:, 0:2] {dim = 1}\n"
                      "  %b = slice_reshape_scatter %x[:, 0:6] {dim = 1, shape = [8, 2, 3]}\n"
                      "  %inner = join %a, %b {dim = 1}\n"
                      "  %r = relu %x\n"
                      "  %y = join %r, %inner, %a {dim = 1}\n"
                      "  ret %y\n}");
  assert_placed(&f, "inner", "y+6 16,1");
  assert_placed(&f, "a", "y+6 16,1");
  assert_placed(&f, "b", "y+8 16,3,1");
  assert_placed(&f, "r", "r+0 6,1");
  const gir_op *outer = gir_graph_op(f.graph, 4);
  CU_ASSERT(gir_join_copies(f.layout.places, outer, 0));
  CU_ASSERT(!gir_join_copies(f.layout.places, outer, 1));
  CU_ASSERT(gir_join_copies(f.layout.places, outer, 2));
  CU_ASSERT_EQUAL(f.layout.storages[f.layout.values[outer->first_result].storage].first, 0);
  release(&f);
}

/* The inner join's rows of 3 are 5 apart, so no single step runs through 6 of its elements. */
static void a_place_without_strides_is_a_copy(void) {
  fixture f = lay_out("graph @g(%x: f32[6], %pad: f32[4,2]) {\n"
                      "  %a = slice_scatter %x[:] {dim = 0}\n"
                      "  %inner = join %a, %x {dim = 0, shape = [4, 3]}\n"
                      "  %y = join %inner, %pad {dim = 1}\n"
                      "  ret %y\n}");
  assert_placed(&f, "inner", "y+0 5,1");
  assert_placed(&f, "a", "a+0 1");
  CU_ASSERT(gir_join_copies(f.layout.places, gir_graph_op(f.graph, 1), 0));
  release(&f);
}

static void outputs_overwrite_state_only_when_safe(void) {
  fixture f = lay_out("graph @g(%m: state f32[4,4], %late: state f32[4,4],\n"
                      "    %mixed: state f32[4,4], %g: f32[4,4]) {\n"
                      "  %decayed = mul %m, %g\n"
                      "  %m2 = add %decayed, %g\n"
                      "  %late2 = add %late, %g\n"
                      "  %reader = neg %late\n"
                      "  %turned = transpose %mixed {perm = [1, 0]}\n"
                      "  %mixed2 = add %mixed, %turned\n"
                      "  ret %m2 {into = \"m\"}, %late2, %reader, %mixed2\n}");
  assert_placed(&f, "decayed", "m+0 4,1");
  assert_placed(&f, "m2", "m+0 4,1");
  assert_placed(&f, "late2", "late2+0 4,1");
  assert_placed(&f, "reader", "late+0 4,1");
  assert_placed(&f, "mixed2", "mixed2+0 4,1");
  release(&f);
}

static void a_view_keeps_its_storage_alive(void) {
  fixture f = lay_out("graph @g(%x: f32[100]) {\n"
                      "  %a = relu %x\n"
                      "  %head = slice %a[0:1]\n"
                      "  %b = neg %x\n"
                      "  %c = neg %b\n"
                      "  %y = add %head, %head\n"
                      "  ret %y\n}");
  gir_peak peak;
  CU_ASSERT_EQUAL(gir_find_peak(&peak, &f.layout, NULL), GIR_OK);
  CU_ASSERT(peak.bytes == 1600);
  CU_ASSERT_EQUAL(peak.op_index, 3);
  release(&f);
}

static int64_t address_of(const gir_strides *strides, gir_dims dims, int64_t index) {
  int64_t address = strides->offset;
  for (size_t axis = dims.count; axis-- > 0; index /= dims.items[axis])
    address += index % dims.items[axis] * strides->steps[axis];
  return address;
}

/* Whether the steps that the first move along each axis takes explain every address. */
static bool some_strides_exist(const gir_strides *in, gir_dims from, gir_dims to, int64_t count) {
  gir_strides guess = gir_strides_row_major(to);
  for (size_t axis = 0; axis < to.count; axis++)
    guess.steps[axis] = address_of(in, from, guess.steps[axis] % count);
  for (int64_t i = 0; i < count; i++)
    if (address_of(&guess, to, i) != address_of(in, from, i))
      return false;
  return true;
}

static void reshape_finds_strides_exactly_when_they_exist(void) {
  unit_random random = {1};
  for (int round = 0; round < 5000; round++) {
    gir_shape from = {3, {1, 1, 1}}, to = {4, {1, 1, 1, 1}};
    int64_t count = 1;
    for (int factors = 0; factors < 3; factors++) {
      int64_t factor = unit_random_between(&random, 1, 3);
      from.dims[unit_random_between(&random, 0, 2)] *= factor;
      to.dims[unit_random_between(&random, 0, 3)] *= factor;
      count *= factor;
    }
    gir_dims old = gir_shape_dims(&from), new = gir_shape_dims(&to);
    gir_strides in = gir_strides_row_major(old), out;
    in.steps[unit_random_between(&random, 0, 2)] *= unit_random_between(&random, -1, 2);
    bool found = gir_strides_reshape(&out, &in, old, new);
    CU_ASSERT_EQUAL_FATAL(found, some_strides_exist(&in, old, new, count));
    for (int64_t i = 0; found && i < count; i++)
      CU_ASSERT_EQUAL_FATAL(address_of(&out, new, i), address_of(&in, old, i));
  }
}

/* Results of many sizes, each of which reads a random earlier one. */
static fixture random_graph(unit_random *random, int op_count) {
  gir_buffer text = {0};
  gir_buffer_string(&text, "graph @g(%x: f32[999], %v0: f32[1]) {\n");
  for (int i = 1; i <= op_count; i++)
    gir_buffer_format(&text, "%%v%d = slice_scatter %%x[0:%d], %%v%d[0:1] {dim = 0}\n", i,
                      (int)unit_random_between(random, 0, 999),
                      (int)unit_random_between(random, i > 20 ? i - 20 : 0, i - 1));
  gir_buffer_format(&text, "ret %%v%d\n}", op_count);
  fixture f = lay_out(gir_buffer_c_string(&text));
  gir_buffer_free(&text);
  return f;
}

static void the_plan_reuses_memory_and_never_overlaps(void) {
  unit_random random = {2};
  for (int round = 0; round < 20; round++) {
    fixture f = random_graph(&random, 200);
    gir_buffer_plan plan;
    gir_peak peak;
    CU_ASSERT_EQUAL_FATAL(gir_plan_buffers(&plan, &f.layout, NULL), GIR_OK);
    CU_ASSERT_EQUAL_FATAL(gir_find_peak(&peak, &f.layout, NULL), GIR_OK);
    CU_ASSERT(plan.bytes < peak.bytes * 3 / 2);
    const gir_storage *s = f.layout.storages;
    size_t overlaps = 0;
    for (size_t i = f.graph->inputs.count; i < f.layout.storage_count; i++) {
      int64_t start = plan.offsets[i], end = start + s[i].bytes;
      CU_ASSERT(start >= 0 && start % GIR_BUFFER_ALIGNMENT == 0 && end <= plan.bytes);
      for (size_t j = f.graph->inputs.count; j < i; j++)
        overlaps += s[i].first <= s[j].last && s[j].first <= s[i].last && plan.offsets[j] < end &&
                    start < plan.offsets[j] + s[j].bytes;
    }
    CU_ASSERT_EQUAL(overlaps, 0);
    release(&f);
  }
}

static void the_plan_refuses_a_block_too_large(void) {
  fixture f = lay_out("graph @g(%x: i8[1152921504606846976]) {\n"
                      "  %a = neg %x\n  %b = neg %a\n  ret %b\n}");
  gir_diags diags = {0};
  gir_buffer_plan plan;
  CU_ASSERT_EQUAL(gir_plan_buffers(&plan, &f.layout, &diags), GIR_ERROR);
  ASSERT_CONTAINS(gir_diags_text(&diags), "more than 2^60 bytes");
  gir_diags_clear(&diags);
  release(&f);
}

CU_TestInfo unit_tests[] = {
    UNIT_TEST(views_alias_where_strides_allow),
    UNIT_TEST(results_keep_their_operands_dim_order),
    UNIT_TEST(nested_joins_share_one_buffer),
    UNIT_TEST(a_place_without_strides_is_a_copy),
    UNIT_TEST(outputs_overwrite_state_only_when_safe),
    UNIT_TEST(a_view_keeps_its_storage_alive),
    UNIT_TEST(reshape_finds_strides_exactly_when_they_exist),
    UNIT_TEST(the_plan_reuses_memory_and_never_overlaps),
    UNIT_TEST(the_plan_refuses_a_block_too_large),
    CU_TEST_INFO_NULL,
};
