/* Schedules and their simulation: against the arithmetic of pipelines, against running every event,
 * and against what must hold of any model. */
#include "cost/result/result.h"
#include "cost/simulator/simulator.h"
#include "support/unit.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { MOST_STAGES = 4, SEEDS = 60 };

static gir_cost *cost_of(gir_graph *graph, int64_t batch, const char *flags) {
  gir_cost_options *options = gir_cost_options_new();
  gir_bindings *dims = gir_bindings_new();
  unit_set_options(options, flags);
  gir_bindings_set(dims, "batch", batch, NULL);
  gir_cost *cost;
  CU_ASSERT_EQUAL_FATAL(gir_graph_cost(&cost, graph, dims, options, NULL), GIR_OK);
  gir_bindings_free(dims);
  gir_cost_options_free(options);
  gir_graph_free(graph);
  return cost;
}

/* Like layers that are so wide that sending between them takes next to no time. */
static gir_graph *make_stack(int64_t layers) {
  gir_buffer text = {0};
  gir_buffer_string(&text, "graph @stack(%x0: f32[batch,4096,32768], %first: param f32[32768]");
  for (int64_t i = 0; i < layers; i++)
    gir_buffer_format(&text, ", %%w%" PRId64 ": param f32[32768,32768]", i);
  /* The scale gives the first layer an input that needs a gradient, as the others have. */
  gir_buffer_string(&text, ") {\n%h0 = mul %x0, %first\n");
  for (int64_t i = 0; i < layers; i++)
    gir_buffer_format(&text,
                      "%%h%" PRId64 " = matmul %%h%" PRId64 ", %%w%" PRId64 " {scope = \"h.%" PRId64
                      "\"}\n",
                      i + 1, i, i, i);
  gir_buffer_format(&text, "ret %%h%" PRId64 "\n}\n", layers);
  gir_graph *graph = unit_parse(gir_buffer_c_string(&text));
  gir_buffer_free(&text);
  return graph;
}

/* Narayanan et al. (arXiv 2104.04473), sections 2.2.1 and 2.2.2: the bubble is (p - 1) / v of a
 * micro-batch, and without interleaving the first stage holds p of them. */
static void check_bubble(int64_t stages, int64_t chunks, int64_t count) {
  char flags[128];
  snprintf(flags, sizeof flags,
           "--train --optimizer none --launch graph --mesh pp=%" PRId64 " --interleave %" PRId64,
           stages, chunks);
  gir_cost *cost = cost_of(make_stack(stages * chunks), count, flags);
  const gir_stage_cost *first = &cost->step.stages[0], *last = &cost->step.stages[stages - 1];
  double turns = (double)count + (double)(stages - 1) / (double)chunks;
  CU_ASSERT_DOUBLE_EQUAL(cost->step.totals.time_us / (turns * first->micro_batch_us), 1, 0.02);
  if (chunks == 1) {
    gir_wide activation = (gir_wide)4096 * 32768 * 4;
    CU_ASSERT(first->saved_bytes == 2 * activation * gir_min_i64(stages, count)); /* x0 and h0. */
    CU_ASSERT(last->saved_bytes == activation);
  }
  gir_cost_free(cost);
}

static void pipelines_have_the_bubble_of_their_paper(void) {
  for (int64_t stages = 2; stages <= MOST_STAGES; stages++) {
    for (int64_t count = 1; count <= 100; count += count < 8 ? 1 : 23)
      check_bubble(stages, 1, count);
    for (int64_t chunks = 2; chunks <= 3; chunks++)
      for (int64_t rounds = 1; rounds <= 16; rounds *= 2)
        check_bubble(stages, chunks, rounds * stages);
  }
}

typedef struct setup {
  int64_t layers, width, vocabulary, batch;
  char flags[192];
} setup;

static gir_cost *cost_model(const setup *s) {
  char config[256];
  snprintf(config, sizeof config,
           "{\"model_type\": \"gpt2\", \"n_layer\": %" PRId64 ", \"n_embd\": %" PRId64
           ", \"n_head\": 8, \"vocab_size\": %" PRId64 "}",
           s->layers, s->width, s->vocabulary);
  gir_graph *symbolic, *graph;
  CU_ASSERT_EQUAL_FATAL(gir_graph_parse(&symbolic, config, strlen(config), "config.json", NULL),
                        GIR_OK);
  gir_bindings *length = gir_bindings_new();
  gir_bindings_set(length, "seq", 1024, NULL);
  CU_ASSERT_EQUAL_FATAL(gir_graph_bind(&graph, symbolic, length, NULL), GIR_OK);
  gir_bindings_free(length);
  gir_graph_free(symbolic);
  return cost_of(graph, s->batch, s->flags);
}

static setup draw_setup(unit_random *random, bool may_interleave) {
  int64_t dp = unit_random_between(random, 1, 2), pp = unit_random_between(random, 1, MOST_STAGES);
  bool trains = unit_random_between(random, 0, 4) > 0;
  int64_t chunks = trains && may_interleave && pp > 1 ? unit_random_between(random, 1, 2) : 1;
  setup s = {pp * chunks * unit_random_between(random, 1, 2),
             256 << unit_random_between(random, 0, 4), 1024 << unit_random_between(random, 0, 7),
             dp * pp * unit_random_between(random, 1, 9)};
  s.layers += chunks == 1 ? unit_random_between(random, 0, 3) : 0;
  int64_t tp = unit_random_between(random, 1, 2);
  int size = snprintf(s.flags, sizeof s.flags,
                      "--dtype bf16 --micro-batch 1 --mesh dp=%" PRId64 ",tp=%" PRId64
                      ",pp=%" PRId64 " --framework %s",
                      dp, tp, pp, unit_random_between(random, 0, 1) ? "pytorch" : "megatron");
  int64_t zero = unit_random_between(random, 0, 3);
  if (trains)
    snprintf(s.flags + size, sizeof s.flags - (size_t)size,
             " --zero %" PRId64 " --interleave %" PRId64 "%s", zero, chunks,
             unit_random_between(random, 0, 1) ? " --checkpoint" : "");
  return s;
}

typedef struct tally {
  double end_us;
  gir_wide flops[MOST_STAGES], peak[MOST_STAGES];
  bool is_ever_negative;
} tally;

static bool count_run(void *state, const gir_run_of_task *run) {
  tally *t = state;
  t->end_us = fmax(t->end_us, run->start_us + run->task->time_us);
  t->flops[run->stage] += run->task->flops;
  t->peak[run->stage] =
      run->memory->bytes > t->peak[run->stage] ? run->memory->bytes : t->peak[run->stage];
  for (gir_memory_use use = 0; use < GIR_USE_COUNT; use++)
    t->is_ever_negative |= run->memory->by_use[use] < 0;
  return true;
}

/* Summaries and skipped rounds are only ways to be quick. */
static void running_every_event_gives_the_same_step(void) {
  for (uint64_t seed = 0; seed < SEEDS; seed++) {
    setup s = draw_setup(&(unit_random){seed}, true);
    gir_cost *cost = cost_model(&s);
    const gir_schedule *schedule = &cost->step.schedule;
    tally t = {0};
    CU_ASSERT_EQUAL(gir_replay(schedule, schedule->steady_rounds, count_run, &t, NULL), GIR_OK);
    CU_ASSERT_DOUBLE_EQUAL(t.end_us / cost->step.totals.time_us, 1, 0.01);
    CU_ASSERT(t.flops[cost->step.plan.slowest_stage] == cost->step.totals.flops);
    CU_ASSERT(t.peak[cost->step.plan.fullest_stage] == cost->step.totals.memory.peak.bytes);
    CU_ASSERT(!t.is_ever_negative);
    /* A step of training leaves nothing but its state, and the last micro-batch's loss. */
    for (size_t stage = 0; cost->scenario.options.train && stage < schedule->stage_count; stage++) {
      const gir_wide *left = schedule->programs[stage]->net.by_use;
      CU_ASSERT(left[GIR_USE_TEMPORARIES] == 0 && left[GIR_USE_ACTIVATIONS] <= 4);
    }
    gir_cost_free(cost);
  }
}

/* A layer changes the mean power, and so the clock of a stage that it does not lengthen. */
#define MOST_CLOCK_GAIN 1e-3

static void more_layers_are_never_faster(void) {
  for (uint64_t seed = 0; seed < SEEDS; seed++) {
    setup s = draw_setup(&(unit_random){SEEDS + seed}, false);
    double fewer_us = 0;
    for (int64_t most = s.layers + 3; s.layers <= most; s.layers++) {
      gir_cost *cost = cost_model(&s);
      double time_us = cost->step.totals.time_us;
      if (time_us < (1 - MOST_CLOCK_GAIN) * fewer_us)
        printf("%" PRId64 " layers of %" PRId64 " at a batch of %" PRId64
               " take %g of one fewer, with %s\n",
               s.layers, s.width, s.batch, time_us / fewer_us, s.flags);
      CU_ASSERT(time_us >= (1 - MOST_CLOCK_GAIN) * fewer_us);
      fewer_us = time_us;
      gir_cost_free(cost);
    }
  }
}

CU_TestInfo unit_tests[] = {UNIT_TEST(pipelines_have_the_bubble_of_their_paper),
                            UNIT_TEST(running_every_event_gives_the_same_step),
                            UNIT_TEST(more_layers_are_never_faster), CU_TEST_INFO_NULL};
