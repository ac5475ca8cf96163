/* A step that is costed with its repeated layers folded, against the report on the whole graph. */
#include "cost/query/cost.h"
#include "cost/query/job.h"
#include "support/unit.h"

#include <inttypes.h>
#include <stdio.h>

enum { ROUNDS = 8, TEXT_BYTES = 1024 };

#define SIZES                                                                                      \
  "\"hidden_size\": 1024, \"intermediate_size\": 2048, \"num_attention_heads\": 8,"                \
  "\"num_key_value_heads\": 8, \"vocab_size\": 4096, \"torch_dtype\": \"bfloat16\""

typedef struct model {
  const char *type, *keys;
  int least_layers; /* With which a unit is dropped. */
} model;

#define FP8                                                                                        \
  ", \"quantization_config\": {\"quant_method\": \"fp8\", \"weight_block_size\": [128, 128]"

static const model models[] = {
    {"llama", "", 6},
    {"qwen3", ", \"tie_word_embeddings\": true", 6},
    {"gemma2", ", \"sliding_window\": 512", 10},
    {"mixtral", "", 6},
    {"deepseek_v3", ", \"n_routed_experts\": 16, \"moe_intermediate_size\": 256", 9},
    {"qwen3_next", ", \"num_experts\": 16", 18},
};

/* A case has at most one of each row. */
static const char *const choices[][4] = {
    {"--checkpoint", "--checkpoint"},
    {"--lora 8", "--lora 8 --lora-targets all-linear", "--lora 8 --weights nf4-double"},
    {"--loss fused-cross-entropy", "--liger"},
    {"--optimizer adamw-fused", "--optimizer adamw-8bit"},
    {"--autocast --dtype f32", "--mixed-precision"},
    {"--mask none", "--attention eager"},
    {"--micro-batch 1", "--mesh dp=2", "--mesh dp=2,tp=2 --micro-batch 1", "--mesh dp=2 --zero 3"},
    {"--framework trainer", "--framework compile", "--framework megatron"},
    {"--expandable-segments"},
};

static gir_graph *build(const model *m, int64_t layers) {
  char text[TEXT_BYTES];
  snprintf(text, sizeof text,
           "{\"model_type\": \"%s\", \"num_hidden_layers\": %" PRId64 ", " SIZES "%s}", m->type,
           layers, m->keys);
  gir_graph *graph;
  CU_ASSERT_EQUAL_FATAL(gir_graph_parse(&graph, text, strlen(text), "config.json", NULL), GIR_OK);
  return graph;
}

typedef enum outcome { REFUSED, WHOLE, FOLDED } outcome;

static gir_bindings *dims_of(int64_t seq) {
  gir_bindings *dims = gir_bindings_new();
  gir_bindings_set(dims, "batch", 4, NULL);
  gir_bindings_set(dims, "seq", seq, NULL);
  return dims;
}

static bool is_same_memory(const gir_memory *a, const gir_memory *b) {
  return a->peak.bytes == b->peak.bytes && a->allocated_bytes == b->allocated_bytes &&
         a->reserved_bytes == b->reserved_bytes && a->needed_bytes == b->needed_bytes;
}

static void compare_plans(const gir_plan *folded, const gir_plan *whole, const char *flags) {
  bool is_same =
      folded->time_us == whole->time_us && is_same_memory(&folded->memory, &whole->memory);
  if (!is_same)
    printf("\n%s: %.17g us and %.0f bytes, not %.17g and %.0f\n", flags, folded->time_us,
           (double)folded->memory.needed_bytes, whole->time_us, (double)whole->memory.needed_bytes);
  CU_ASSERT(is_same);
}

static outcome check(const gir_graph *graph, const char *flags, int64_t seq) {
  gir_cost_options *options = gir_cost_options_new();
  unit_set_options(options, "--train --device h200");
  unit_set_options(options, flags);
  gir_bindings *dims = dims_of(seq);
  gir_cost *whole = NULL, *trial = NULL;
  gir_folding folding = {0};
  if (gir_graph_cost(&whole, graph, dims, options, NULL) == GIR_OK &&
      gir_find_folding(&folding, graph, &whole->scenario.options)) {
    gir_cost_request request = {folding.graph, dims, options, .is_trial = true,
                                .folding = &folding};
    if (gir_cost_on_target(&trial, &request, &whole->target, NULL) == GIR_OK)
      compare_plans(&trial->step.plan, &whole->step.plan, flags);
  }
  outcome found = trial ? FOLDED : whole ? WHOLE : REFUSED;
  gir_cost_free(trial);
  gir_cost_free(whole);
  gir_graph_free(folding.graph);
  gir_bindings_free(dims);
  gir_cost_options_free(options);
  return found;
}

static void draw_flags(gir_buffer *flags, unit_random *random) {
  for (size_t row = 0; row < GIR_COUNT_OF(choices); row++) {
    size_t drawn = (size_t)unit_random_between(random, 0, GIR_COUNT_OF(*choices) + 1);
    if (drawn < GIR_COUNT_OF(*choices) && choices[row][drawn])
      gir_buffer_format(flags, "%s ", choices[row][drawn]);
  }
}

static void a_folded_step_equals_the_whole_one(void) {
  unit_random random = {1};
  for (const model *m = models; m < models + GIR_COUNT_OF(models); m++) {
    int folded = 0;
    for (int round = 0; round < ROUNDS; round++) {
      gir_graph *graph = build(m, m->least_layers + unit_random_between(&random, 0, 5));
      gir_buffer flags = {0};
      draw_flags(&flags, &random);
      int64_t seq = unit_random_between(&random, 512, 1536);
      folded += check(graph, gir_buffer_c_string(&flags), seq) == FOLDED;
      gir_buffer_free(&flags);
      gir_graph_free(graph);
    }
    CU_ASSERT(folded >= ROUNDS / 3);
  }
}

/* A search weighs a folded step, whose memory must be that of the report. */
static bool weighs_folded(const gir_graph *graph, const char *flags, int64_t seq) {
  gir_cost_options *options = gir_cost_options_new();
  unit_set_options(options, flags);
  gir_bindings *dims = dims_of(seq);
  gir_cost *whole = NULL;
  gir_job job;
  gir_memory memory;
  bool is_valid, folds = false;
  if (gir_graph_cost(&whole, graph, dims, options, NULL) == GIR_OK) {
    CU_ASSERT_FATAL(gir_job_open(&job, graph, dims, &whole->scenario, &whole->target, NULL) ==
                    GIR_OK);
    CU_ASSERT_FATAL(gir_job_weigh(&memory, &is_valid, &job, GIR_WEIGH_ALL, NULL) == GIR_OK);
    CU_ASSERT(is_same_memory(&memory, &whole->step.plan.memory));
    folds = job.planner.folding.graph != NULL;
    gir_job_close(&job);
  }
  gir_cost_free(whole);
  gir_bindings_free(dims);
  gir_cost_options_free(options);
  return folds;
}

static void a_search_weighs_the_whole_step(void) {
  static const char *const steps[] = {"--step forward",
                                      "--step prefill",
                                      "--step decode",
                                      "--step prefill --autocast --dtype f32",
                                      "--step decode --micro-batch 2",
                                      "--train --checkpoint"};
  unit_random random = {2};
  for (const model *m = models; m < models + GIR_COUNT_OF(models); m++) {
    gir_graph *graph = build(m, m->least_layers + unit_random_between(&random, 0, 5));
    for (size_t i = 0; i < GIR_COUNT_OF(steps); i++)
      CU_ASSERT(weighs_folded(graph, steps[i], unit_random_between(&random, 1, 1536)));
    gir_graph_free(graph);
  }
}

/* The plan that a search puts first is costed again on the whole graph, for the report. */
static void a_search_for_plans_costs_the_whole_step(void) {
  static const char *const searches[] = {"--plan 4 --mesh dp=1,tp=1,cp=1",
                                         "--plan 8 --mesh dp=2,tp=1,cp=1 --checkpoint",
                                         "--plan 4 --mesh dp=1,tp=2,cp=1 --framework megatron"};
  unit_random random = {3};
  for (const model *m = models; m < models + GIR_COUNT_OF(models); m++) {
    gir_graph *graph = build(m, m->least_layers + unit_random_between(&random, 1, 7));
    const char *flags = searches[(size_t)(m - models) % GIR_COUNT_OF(searches)];
    gir_cost_options *options = gir_cost_options_new();
    unit_set_options(options, flags);
    gir_bindings *dims = dims_of(4096);
    gir_cost *cost;
    CU_ASSERT_FATAL(gir_graph_cost(&cost, graph, dims, options, NULL) == GIR_OK);
    compare_plans(&cost->search->ranking.plans[0], &cost->step.plan, flags);
    gir_cost_free(cost);
    gir_bindings_free(dims);
    gir_cost_options_free(options);
    gir_graph_free(graph);
  }
}

static void layers_that_may_differ_are_not_folded(void) {
  gir_graph *graph = build(models, 8), *shallow = build(models, 5);
  CU_ASSERT_EQUAL(check(graph, "", 1024), FOLDED);
  CU_ASSERT_EQUAL(check(graph, "--freeze *.layers.5.*", 1024), WHOLE);
  /* What a layer this small saves is still in L2 some layers later. */
  CU_ASSERT_EQUAL(check(graph, "", 1), WHOLE);
  CU_ASSERT_EQUAL(check(shallow, "", 1024), WHOLE);
  gir_graph_free(graph);
  gir_graph_free(shallow);
}

/* Of ten chunks, the embedding and the head each take one. */
static void a_pipeline_is_cut_as_the_whole_graph_is(void) {
  static const char *const meshes[] = {"--mesh pp=2",
                                       "--mesh pp=8",
                                       "--mesh pp=2 --interleave 5",
                                       "--mesh pp=2 --interleave 4",
                                       "--mesh pp=3,tp=2 --checkpoint",
                                       "--mesh pp=2,dp=2 --framework megatron"};
  gir_graph *tied = build(&models[1], 8);
  for (size_t i = 0; i < GIR_COUNT_OF(meshes); i++)
    CU_ASSERT_EQUAL(check(tied, meshes[i], 4096), FOLDED);
  gir_graph_free(tied);
}

static void a_checkpoint_folds_unless_it_spares_a_layer(void) {
  gir_graph *even = build(&(model){"llama", FP8 "}"}, 8);
  gir_graph *uneven = build(
      &(model){"llama", FP8 ", \"modules_to_not_convert\": [\"model.layers.5.mlp.up_proj\"]}"}, 8);
  CU_ASSERT(weighs_folded(even, "--step prefill", 1024));
  CU_ASSERT_EQUAL(check(even, "--lora 8", 1024), FOLDED);
  CU_ASSERT(!weighs_folded(uneven, "--step prefill", 1024));
  CU_ASSERT_EQUAL(check(uneven, "--lora 8", 1024), WHOLE);
  gir_graph_free(even);
  gir_graph_free(uneven);
}

/* Eight layers, each of which adds an earlier one's result to its own. */
static bool folds_with_skip(int odd_layer, int source) {
  gir_buffer text = {0};
  gir_buffer_string(&text, "graph @g(%h0: f32[4]) {\n");
  for (int i = 0; i < 8; i++)
    gir_buffer_format(&text, "%%h%d = add %%h%d, %%h%d {scope = \"layers.%d\"}\n", i + 1, i,
                      i == odd_layer ? source : i, i);
  gir_buffer_string(&text, "ret %h8\n}\n");
  gir_graph *graph = unit_parse(gir_buffer_c_string(&text));
  gir_folding folding;
  bool folds = gir_find_folding(&folding, graph, &(gir_options){.train = true});
  gir_graph_free(folding.graph);
  gir_graph_free(graph);
  gir_buffer_free(&text);
  return folds;
}

static void a_skip_over_layers_is_not_folded(void) {
  CU_ASSERT(folds_with_skip(5, 5));
  CU_ASSERT(!folds_with_skip(5, 0));
  CU_ASSERT(!folds_with_skip(5, 3));
  CU_ASSERT(!folds_with_skip(7, 4));
}

CU_TestInfo unit_tests[] = {UNIT_TEST(a_folded_step_equals_the_whole_one),
                            UNIT_TEST(a_search_weighs_the_whole_step),
                            UNIT_TEST(a_search_for_plans_costs_the_whole_step),
                            UNIT_TEST(layers_that_may_differ_are_not_folded),
                            UNIT_TEST(a_pipeline_is_cut_as_the_whole_graph_is),
                            UNIT_TEST(a_checkpoint_folds_unless_it_spares_a_layer),
                            UNIT_TEST(a_skip_over_layers_is_not_folded),
                            CU_TEST_INFO_NULL};
