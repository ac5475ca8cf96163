/* Every pass keeps the results and the output names of random graphs, and the launch limit.
 * GIR_RANDOM_GRAPHS sets how many graphs are drawn. */
#include "support/random_graph.h"

#include "ir/bind.h"
#include "kernels/open.h"
#include "ops/ops.h"
#include "passes/check/snapshot.h"
#include "passes/compile/compile.h"
#include "passes/launch.h"
#include "passes/model/model.h"
#include "passes/partition/partition.h"
#include "passes/passes.h"
#include "passes/scatter.h"
#include "passes/training/sdpa.h"
#include "passes/training/training.h"

#include <math.h>
#include <stdio.h>

enum { DEFAULT_GRAPHS = 200, MAX_PASSES = 64 };

typedef struct trial {
  uint64_t seed;
  gir_diags diags;
  gir_pass_options options;
  gir_binding binding;
  gir_device *device;
  gir_feed feed;
  gir_snapshot expected;
} trial;

static gir_graph *bound(trial *t, const gir_graph *graph) {
  gir_graph *result = NULL;
  gir_graph_substitute(&result, graph, &t->binding, 1, &t->diags);
  return result;
}

static void draw_inputs(trial *t, const gir_graph *graph, unit_random *random) {
  CU_ASSERT_FATAL(gir_feed_draw(&t->feed, graph, t->seed, &t->diags) == GIR_OK);
  for (size_t i = 0; i < t->feed.entries.count; i++) {
    const gir_feed_entry *entry = &t->feed.entries.items[i];
    for (size_t k = 0; k < (size_t)gir_array_bytes(&entry->array) / sizeof(float); k++)
      gir_store_float(GIR_F32, entry->owned, k, random_element(random));
  }
}

static bool same_elements(const gir_tensor_copy *expected, const gir_tensor_copy *actual) {
  bool is_rounded = gir_text_starts_with(gir_text_of(expected->name), RANDOM_ROUNDED_PREFIX);
  for (size_t i = 0; i < (size_t)gir_type_elements(expected->type); i++) {
    double x = gir_load_float(GIR_F32, expected->elements.contents.data, i);
    double y = gir_load_float(GIR_F32, actual->elements.contents.data, i);
    bool same =
        is_rounded ? fabs(x - y) <= 1e-4 * (1 + fabs(x)) : x == y && !signbit(x) == !signbit(y);
    if (!same && !(isnan(x) && isnan(y))) {
      fprintf(stderr, "element %zu of %s was %g and is %g\n", i, expected->name, x, y);
      return false;
    }
  }
  return true;
}

static bool gives_expected(trial *t, const gir_graph *graph) {
  gir_graph *fixed = bound(t, graph);
  gir_snapshot actual = {0};
  bool same = fixed &&
              gir_snapshot_outputs(&actual, fixed, t->device, &t->feed, &t->diags) == GIR_OK &&
              actual.tensors.count == t->expected.tensors.count;
  for (size_t i = 0; same && i < actual.tensors.count; i++) {
    const gir_tensor_copy *old = &t->expected.tensors.items[i], *new = &actual.tensors.items[i];
    same = old->name == new->name && old->type == new->type &&same_elements(old, new);
  }
  gir_snapshot_free(&actual);
  gir_graph_free(fixed);
  return same;
}

/* Only a scatter that can still be split may be over it. */
static bool keeps_limit(const trial *t, const gir_graph *graph, bool is_split) {
  GIR_FOR_EACH_OP (op, graph) {
    bool is_fused = gir_op_is(op, &gir_op_fused_elementwise);
    if (!is_fused && !gir_op_is_scatter(op))
      continue;
    const gir_type *type =
        is_fused ? gir_op_result_type(graph, op, 0) : gir_op_operand_type(graph, op, 0);
    size_t tensors = op->operand_count + (is_fused ? op->result_count : 0);
    gir_dynamic_dim dynamic;
    if (tensors * (72 + 16 * (size_t)type->rank) > t->options.max_param_bytes &&
        (is_fused || is_split || gir_find_dynamic_dim(&dynamic, graph, op)))
      return false;
  }
  return true;
}

static char *text_of(const gir_graph *graph) {
  char *text = NULL;
  CU_ASSERT_FATAL(gir_graph_print(&text, graph, NULL) == GIR_OK);
  return text;
}

/* Gives the pass's result, and counts it if it is another graph. */
static gir_graph *apply(trial *t, const gir_pass_def *pass, const gir_graph *graph,
                        size_t *changes) {
  gir_graph *result = NULL;
  bool ran = gir_pass_run(&result, pass, graph, &t->options, &t->diags) == GIR_OK;
  char *before = text_of(graph), *after = ran ? text_of(result) : NULL;
  bool is_changed = ran && strcmp(before, after) != 0;
  bool is_right = ran && gir_graph_verify(result, &t->diags) == GIR_OK &&
                  keeps_limit(t, result, pass == &gir_pass_split_slice_scatter) &&
                  (!is_changed || gives_expected(t, result));
  if (!is_right)
    fprintf(stderr, "-%s -max-param-bytes=%zu fails on seed %" PRIu64 ", n = %" PRId64 "\n%s%s%s",
            pass->name, t->options.max_param_bytes, t->seed, t->binding.value,
            gir_diags_text(&t->diags), before, ran ? after : "");
  gir_string_free(before);
  gir_string_free(after);
  CU_ASSERT_FATAL(is_right);
  *changes += is_changed;
  return result;
}

static void replace(gir_graph **graph, trial *t, const gir_pass_def *pass) {
  gir_graph *result = apply(t, pass, *graph, &(size_t){0});
  gir_graph_free(*graph);
  *graph = result;
}

/* Those that change results are tested against gradients instead, and -partition has a test of its
 * own. -compile rounds each softmax otherwise, and those lead to exact outputs here. */
static bool is_tested(const gir_pass_entry *pass) {
  return !pass->changes_results && pass->def != &gir_pass_partition &&
         pass->def != &gir_pass_compile && pass->def != &gir_pass_gather_experts &&
         pass->def != &gir_pass_sdpa;
}

static void try_each_pass(trial *t, const gir_graph *graph, size_t *changes) {
  for (size_t i = 0; gir_pass_at(i); i++)
    if (is_tested(gir_pass_at(i)))
      gir_graph_free(apply(t, gir_pass_at(i)->def, graph, &changes[i]));
}

static void expect_results_of(trial *t, const gir_graph *graph) {
  gir_graph *fixed = bound(t, graph);
  gir_snapshot_free(&t->expected);
  t->expected = (gir_snapshot){0};
  bool ran =
      fixed && gir_snapshot_outputs(&t->expected, fixed, t->device, &t->feed, &t->diags) == GIR_OK;
  if (!ran)
    fprintf(stderr, "seed %" PRIu64 " does not run at n = %" PRId64 "\n%s", t->seed,
            t->binding.value, gir_diags_text(&t->diags));
  CU_ASSERT_FATAL(ran);
  gir_graph_free(fixed);
}

/* It and the minimum cut have work to do only once there is a backward pass. */
static void try_checkpoint(trial *t, const gir_graph *graph, size_t *changes) {
  size_t index = 0;
  while (gir_pass_at(index)->def != &gir_pass_checkpoint)
    index++;
  gir_graph *step = NULL;
  t->options.max_param_bytes = GIR_DEFAULT_PASS_OPTIONS.max_param_bytes;
  CU_ASSERT_FATAL(gir_pass_run(&step, &gir_pass_grad, graph, &t->options, &t->diags) == GIR_OK);
  expect_results_of(t, step);
  gir_graph_free(apply(t, &gir_pass_checkpoint, step, &changes[index]));
  gir_graph_free(apply(t, &gir_pass_min_cut, step, &(size_t){0}));
  gir_graph_free(step);
}

static void try_graph(gir_device *device, uint64_t seed, size_t *changes) {
  unit_random random = {seed};
  gir_graph *graph = random_graph(&random);
  trial t = {seed, .options = GIR_DEFAULT_PASS_OPTIONS, .device = device};
  if (seed % 2)
    t.options.max_param_bytes = RANDOM_MAX_SCATTER_INPUTS * gir_launch_charge(RANDOM_MAX_RANK);
  t.binding = (gir_binding){gir_dim_symbol(graph->context, gir_text_of("n")),
                            unit_random_between(&random, 1, 5)};
  gir_graph *fixed = bound(&t, graph);
  CU_ASSERT_PTR_NOT_NULL_FATAL(fixed);
  draw_inputs(&t, fixed, &random);
  gir_graph_free(fixed);
  expect_results_of(&t, graph);

  /* Without its dead ops, so that only a pass's own work counts as a change. */
  replace(&graph, &t, &gir_pass_dce);
  try_each_pass(&t, graph, changes);
  gir_graph *fused = apply(&t, &gir_pass_fuse_slice_scatter, graph, &(size_t){0});
  replace(&fused, &t, &gir_pass_fuse_elementwise);
  try_each_pass(&t, fused, changes);
  gir_graph *optimized = apply(&t, gir_optimizations[0], graph, &(size_t){0});
  for (const gir_pass_def *const *pass = gir_optimizations + 1; *pass; pass++)
    replace(&optimized, &t, *pass);
  try_checkpoint(&t, seed % 4 < 2 ? graph : fused, changes);

  gir_graph_free(optimized);
  gir_graph_free(fused);
  gir_graph_free(graph);
  gir_snapshot_free(&t.expected);
  gir_feed_free(&t.feed);
  gir_diags_clear(&t.diags);
}

static void every_pass_keeps_results_and_names(void) {
  const char *setting = getenv("GIR_RANDOM_GRAPHS");
  uint64_t count = setting ? strtoull(setting, NULL, 10) : DEFAULT_GRAPHS;
  size_t changes[MAX_PASSES] = {0};
  gir_device *device;
  CU_ASSERT_FATAL(gir_device_open(&device, "cpu", 1, NULL) == GIR_OK);
  for (uint64_t seed = 1; seed <= count; seed++)
    try_graph(device, seed, changes);
  gir_device_close(device);

  for (size_t i = 0; gir_pass_at(i); i++) {
    const gir_pass_entry *pass = gir_pass_at(i);
    /* No random graph has a Mamba layer; test/lit/config/stateful.test checks those passes. */
    bool may_idle = pass->def == &gir_pass_dce || strstr(pass->def->name, "mamba");
    bool is_exercised = changes[i] >= count / 50 || !is_tested(pass) || may_idle;
    if (!is_exercised)
      fprintf(stderr, "-%s changed only %zu graphs\n", pass->def->name, changes[i]);
    CU_ASSERT(is_exercised);
  }
}

CU_TestInfo unit_tests[] = {UNIT_TEST(every_pass_keeps_results_and_names), CU_TEST_INFO_NULL};
