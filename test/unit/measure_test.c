/* Measuring one op, and what makes two ops the same measurement. */
#include "support/unit.h"

#include "measure/stopwatch.h"

#include <math.h>

static void one_call_measures_an_op(void) {
  gir_graph *graph = unit_parse("graph @g(%a: f32[64,64]) {\n"
                                "  %b = exp %a\n"
                                "  %c = transpose %b {perm = [1, 0]}\n"
                                "  %d = \"unknown\" %c : f32[]\n"
                                "  ret %d\n}");
  double median = -1, spread = -1;
  CU_ASSERT_EQUAL(gir_measure_op(&median, &spread, graph, gir_graph_op(graph, 0), "cpu", NULL),
                  GIR_OK);
  CU_ASSERT(median > 0 && spread >= 0);
  CU_ASSERT_EQUAL(gir_measure_op(&median, NULL, graph, gir_graph_op(graph, 1), "cpu", NULL),
                  GIR_OK);
  CU_ASSERT(median == 0);
  CU_ASSERT_EQUAL(gir_measure_op(&median, NULL, graph, gir_graph_op(graph, 2), "cpu", NULL),
                  GIR_ERROR);
  CU_ASSERT_EQUAL(gir_measure_op(&median, NULL, graph, gir_graph_op(graph, 0), "cuda:99", NULL),
                  GIR_ERROR_DEVICE);
  gir_graph_free(graph);

  graph = unit_parse("graph @g(%a: f32[n]) {\n %b = exp %a\n ret %b\n}");
  CU_ASSERT_EQUAL(gir_measure_op(&median, NULL, graph, gir_graph_op(graph, 0), "cpu", NULL),
                  GIR_ERROR_USAGE);
  gir_graph_free(graph);
}

/* Whether the last two ops of a graph over %a and %b have one key. */
static bool last_two_are_equal(const char *ops) {
  gir_buffer text = {0};
  gir_buffer_format(&text, "graph @g(%%a: f32[8,8], %%b: f32[8,8]) {\n%s\nret %%x, %%y\n}", ops);
  gir_graph *graph = unit_parse(gir_buffer_c_string(&text));
  gir_layout layout;
  CU_ASSERT_EQUAL_FATAL(gir_layout_compute(&layout, graph, (gir_layout_options){0}, NULL), GIR_OK);
  gir_specimen taken[2];
  for (size_t i = 0; i < 2; i++)
    CU_ASSERT_EQUAL_FATAL(gir_specimen_take(&taken[i], &layout,
                                            gir_graph_op(graph, graph->ops.count - 1 - i),
                                            (gir_timing_request){0}, NULL),
                          GIR_OK);
  bool equal = strcmp(taken[0].key, taken[1].key) == 0;
  gir_specimen_free(&taken[0]);
  gir_specimen_free(&taken[1]);
  gir_layout_free(&layout);
  gir_graph_free(graph);
  gir_buffer_free(&text);
  return equal;
}

static void names_scopes_and_seeds_do_not_matter(void) {
  CU_ASSERT(last_two_are_equal("%x = exp %a {scope = \"one\"}\n%y = exp %b {phase = recompute}"));
  CU_ASSERT(last_two_are_equal("%x = dropout %a {training = true, seed = 1}\n"
                               "%y = dropout %b {training = true, seed = 2}"));
  CU_ASSERT(last_two_are_equal("%x = fused_elementwise %a (%p) {\n%q = exp %p\nyield %q\n}\n"
                               "%y = fused_elementwise %b (%r) {\n%s = exp %r\nyield %s\n}"));
}

static void attributes_bodies_strides_and_sharing_do(void) {
  CU_ASSERT(!last_two_are_equal("%x = softmax %a {dim = 0}\n%y = softmax %a {dim = 1}"));
  CU_ASSERT(!last_two_are_equal("%x = fused_elementwise %a (%p) {\n%q = exp %p\nyield %q\n}\n"
                                "%y = fused_elementwise %a (%p) {\n%q = neg %p\nyield %q\n}"));
  CU_ASSERT(!last_two_are_equal(
      "%t = transpose %b {perm = [1, 0]}\n%x = matmul %a, %b\n%y = matmul %a, %t"));
  CU_ASSERT(!last_two_are_equal("%x = mul %a, %a\n%y = mul %a, %b"));
}

/* A GPU on a clock of its own, in microseconds. It works through a queue, and slows by a fifth once
 * it has been busy for a tenth of a second. */
typedef struct queue {
  gir_device device;
  double kernel_us, launch_us;
  double host_us, device_us, busy_us, mark_us;
} queue;

static gir_status allocate(void **out, gir_device *device, size_t size, gir_diags *diags) {
  (void)device, (void)diags;
  *out = malloc(size);
  return GIR_OK;
}

static void release(gir_device *device, void *memory, size_t size) {
  (void)device, (void)size;
  free(memory);
}

static gir_status copy_in(gir_device *device, void *to, const void *host, size_t size,
                          gir_diags *diags) {
  (void)device, (void)diags;
  memcpy(to, host, size);
  return GIR_OK;
}

static gir_status prepare(const gir_device_kernel **out, gir_device *device, const gir_call *call,
                          gir_diags *diags) {
  (void)device, (void)call, (void)diags;
  *out = NULL;
  return GIR_OK;
}

static gir_status stall(gir_device *device, uint32_t microseconds, gir_diags *diags) {
  (void)diags;
  queue *q = (queue *)device;
  q->device_us = fmax(q->device_us, q->host_us) + microseconds;
  return GIR_OK;
}

static gir_status launch(gir_device *device, const gir_device_kernel *kernel, const gir_call *call,
                         gir_diags *diags) {
  (void)kernel, (void)call, (void)diags;
  queue *q = (queue *)device;
  double time_us = q->kernel_us * (q->busy_us > 1e5 ? 1.2 : 1);
  q->host_us += q->launch_us;
  q->device_us = fmax(q->device_us, q->host_us) + time_us;
  q->busy_us += time_us;
  return GIR_OK;
}

static gir_status start_timer(gir_device *device, gir_diags *diags) {
  (void)diags;
  queue *q = (queue *)device;
  q->mark_us = fmax(q->device_us, q->host_us);
  return GIR_OK;
}

static gir_status synchronize(double *seconds, gir_device *device, gir_diags *diags) {
  (void)diags;
  queue *q = (queue *)device;
  q->host_us = q->device_us;
  *seconds = 1e-6 * (q->device_us - q->mark_us);
  return GIR_OK;
}

/* What is measured of a kernel, and how long that takes. */
static double time_on_queue(double *spent_us, double kernel_us, double heavy_us) {
  static const gir_device_class class = {.allocate = allocate,
                                         .release = release,
                                         .copy_in = copy_in,
                                         .prepare = prepare,
                                         .launch = launch,
                                         .stall = stall,
                                         .start_timer = start_timer,
                                         .synchronize = synchronize};
  queue q = {{&class}, kernel_us, .launch_us = 20};
  gir_graph *graph = unit_parse("graph @g(%a: f32[8]) {\n %b = exp %a\n ret %b\n}");
  gir_layout layout;
  gir_specimen specimen;
  gir_measurement found;
  CU_ASSERT_EQUAL_FATAL(gir_layout_compute(&layout, graph, (gir_layout_options){0}, NULL), GIR_OK);
  CU_ASSERT_EQUAL_FATAL(
      gir_specimen_take(&specimen, &layout, gir_graph_op(graph, 0), (gir_timing_request){0}, NULL),
      GIR_OK);
  CU_ASSERT_EQUAL(gir_time_specimen(&found, &q.device, &(gir_device_info){.free_bytes = 1 << 20},
                                    &specimen, heavy_us, NULL, NULL),
                  GIR_OK);
  gir_specimen_free(&specimen);
  gir_layout_free(&layout);
  gir_graph_free(graph);
  *spent_us = q.host_us;
  CU_ASSERT(found.full_clock_us == 0 || fabs(found.full_clock_us - kernel_us) < 1e-6);
  return found.median_us;
}

static void a_kernel_is_timed_without_its_launch(void) {
  double spent_us;
  CU_ASSERT_DOUBLE_EQUAL(time_on_queue(&spent_us, 3, 0), 3, 1e-6);
  CU_ASSERT_DOUBLE_EQUAL(time_on_queue(&spent_us, 3, INFINITY), 3, 1e-6);
  CU_ASSERT_DOUBLE_EQUAL(time_on_queue(&spent_us, 100, 0), 100, 1e-6);
  CU_ASSERT(spent_us < 2e4);
}

static void only_a_heavy_kernel_waits_for_the_power_limit(void) {
  double spent_us;
  CU_ASSERT_DOUBLE_EQUAL(time_on_queue(&spent_us, 500, 1000), 600, 1e-6);
  CU_ASSERT(spent_us < 4e5);
  CU_ASSERT_DOUBLE_EQUAL(time_on_queue(&spent_us, 500, 400), 500, 1e-6);
}

CU_TestInfo unit_tests[] = {UNIT_TEST(a_kernel_is_timed_without_its_launch),
                            UNIT_TEST(only_a_heavy_kernel_waits_for_the_power_limit),
                            UNIT_TEST(one_call_measures_an_op),
                            UNIT_TEST(names_scopes_and_seeds_do_not_matter),
                            UNIT_TEST(attributes_bodies_strides_and_sharing_do),
                            CU_TEST_INFO_NULL};
