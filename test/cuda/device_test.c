/* The CUDA device on the emulator: what comparing ops with the CPU does not show. */
#include "emulator/emulator.h"
#include "exec/executor.h"
#include "kernels/open.h"
#include "support/unit.h"

#include <glob.h>
#include <stdio.h>

/* Gives the messages of a run on drawn inputs, and checks its status. */
static const char *run_on(const char *device, gir_status expected, const char *text) {
  static char messages[1024];
  gir_graph *graph = unit_parse(text);
  gir_inputs *inputs = gir_inputs_new();
  gir_diags diags = {0};
  gir_run *run = NULL;
  gir_inputs_set_seed(inputs, 1);
  gir_status status = gir_run_new(&run, graph, inputs, NULL, device, 0, &diags);
  if (status == GIR_OK)
    status = gir_run_execute(run, &diags);
  CU_ASSERT_EQUAL(status, expected);
  snprintf(messages, sizeof messages, "%s", gir_diags_text(&diags));
  gir_run_free(run);
  gir_inputs_free(inputs);
  gir_graph_free(graph);
  gir_diags_clear(&diags);
  return messages;
}

#define ONE_OP(inputs, op) "graph @g(" inputs ") {\n%y = " op "\nret %y\n}"
#define SUM ONE_OP("%x: f16[4096]", "add %x, %x")
#define CONV ONE_OP("%x: f32[1,1,4,4]", "conv %x, %x")

static void names_the_gpu_that_is_missing(void) {
  ASSERT_CONTAINS(run_on("cuda:3", GIR_ERROR_DEVICE, SUM), "cuda:3: this machine has 3 GPUs");
  ASSERT_CONTAINS(run_on("cuda:2", GIR_ERROR_DEVICE, SUM), "is sm_70, and gir needs sm_80");
  ASSERT_CONTAINS(run_on("cuda:", GIR_ERROR_DEVICE, SUM), "there is no device 'cuda:'");
  ASSERT_CONTAINS(run_on("cuda:-1", GIR_ERROR_DEVICE, SUM), "there is no device 'cuda:-1'");
}

static void states_what_it_refuses(void) {
  static const char *const cases[][2] = {
      {ONE_OP("%x: f64[3]", "softmax %x"), "2:6: error: softmax: the GPU has no f64 kernel"},
      {ONE_OP("%x: u64[3]", "cumsum %x {dim = 0}"), "cast to i64"},
      {ONE_OP("%x: f8e4m3[3]", "softmax %x"), "f8e4m3, which gir cannot compute in on a GPU"},
      {ONE_OP("%x: f32[3]", "all_reduce %x {devices = 2}"), "it needs 2 devices"},
      {ONE_OP("%x: f32[3]", "\"mine\" %x : f32[3]"), "it is an opaque op"},
      {ONE_OP("%x: f32[1,1,2,2,2,2]", "conv %x, %x"), "4 spatial axes"},
      {ONE_OP("", "iota : i64[1000000000000000]"), "out of memory: cannot allocate"}};
  for (size_t i = 0; i < GIR_COUNT_OF(cases); i++)
    ASSERT_CONTAINS(run_on("cuda", GIR_ERROR, cases[i][0]), cases[i][1]);
}

static void reports_an_index_out_of_range_at_its_op(void) {
  ASSERT_CONTAINS(run_on("cuda", GIR_ERROR,
                         "graph @g(%x: f32[3,5]) {\n"
                         "%i = const {value = [0, -4]} : i64[2]\n"
                         "%a = gather %x, %i {dim = 1}\n"
                         "%b = gather %x, %i {dim = 0}\n"
                         "ret %a, %b\n}"),
                  "4:6: error: gather: index -4 in %i is out of range for axis 0, of size 3");
  ASSERT_CONTAINS(run_on("cuda", GIR_ERROR,
                         "graph @g(%x: bf16[2,8], %w: bf16[3,8,8]) {\n"
                         "%e = const {value = [0, 3]} : i64[2]\n"
                         "%y = grouped_matmul %x, %w, %e\n"
                         "ret %y\n}"),
                  "grouped_matmul: index 3 in %e is out of range for axis 0, of size 3");
}

static void uses_the_libraries(void) {
  emulator_state before = emulator;
  run_on("cuda", GIR_OK, ONE_OP("%x: bf16[8,8], %b: bf16[8]", "matmul %x, %x, %b"));
  CU_ASSERT_EQUAL(emulator.cublas_calls, before.cublas_calls + 1);
#ifdef EMULATOR_HAS_CUDNN
  ASSERT_TEXT(run_on("cuda", GIR_OK, CONV), "");
  run_on("cuda", GIR_OK, ONE_OP("%q: f16[1,2,4,8]", "attention %q, %q, %q {causal = true}"));
  CU_ASSERT_EQUAL(emulator.cudnn_calls, before.cudnn_calls + 2);
#endif
  CU_ASSERT_EQUAL(emulator.launches, before.launches);
  ASSERT_CONTAINS(run_on("cuda:1", GIR_OK, CONV), "will be slow");
}

static void scatters_in_one_launch(void) {
  size_t before = emulator.launches;
  run_on("cuda", GIR_OK,
         ONE_OP("%x: f16[9,70]", "slice_scatter %x[:, :8], %x[:, 3:], %x[:, 1:1] {dim = 1}"));
  CU_ASSERT_EQUAL(emulator.launches, before + 1);
}

static size_t compilations_for(const char *device) {
  size_t before = emulator.compilations;
  run_on(device, GIR_OK,
         "graph @g(%x: f16[64], %z: f16[3,8]) {\n%a = sub %x, %x\n%b = sub %z, %z\nret %a, %b\n}");
  return emulator.compilations - before;
}

static void for_each_match(const char *folder, const char *pattern, int (*act)(const char *)) {
  char path[256];
  glob_t found;
  snprintf(path, sizeof path, "%s%s", folder, pattern);
  CU_ASSERT_FATAL(glob(path, 0, NULL, &found) == 0);
  for (size_t i = 0; i < found.gl_pathc; i++)
    CU_ASSERT(act(found.gl_pathv[i]) == 0);
  globfree(&found);
}

static int damage(const char *path) {
  FILE *file = fopen(path, "a");
  return !file || fputc('!', file) == EOF || fclose(file);
}

static void compiles_once_into_vector_loads(void) {
  char folder[] = "/tmp/gir-kernels-XXXXXX";
  const char *old = getenv("XDG_CACHE_HOME");
  char *usual = strdup(old ? old : "");
  CU_ASSERT_FATAL(usual && mkdtemp(folder) && setenv("XDG_CACHE_HOME", folder, 1) == 0);
  CU_ASSERT_EQUAL(compilations_for("cuda:0"), 1);
  ASSERT_CONTAINS(emulator.ptx, ".target sm_90");
  ASSERT_CONTAINS(emulator.ptx, "ld.global.v4.");
  ASSERT_CONTAINS(emulator.ptx, "st.global.v4.");
  CU_ASSERT_EQUAL(compilations_for("cuda:0"), 0);
  for_each_match(folder, "/gir/kernels/*", damage);
  CU_ASSERT_EQUAL(compilations_for("cuda:0"), 1);
  CU_ASSERT_EQUAL(compilations_for("cuda:1"), 1);
  ASSERT_CONTAINS(emulator.ptx, ".target sm_80");
  static const char *const leftovers[] = {"/gir/kernels/*", "/gir/kernels", "/gir", ""};
  for (size_t i = 0; i < GIR_COUNT_OF(leftovers); i++)
    for_each_match(folder, leftovers[i], remove);
  setenv("XDG_CACHE_HOME", usual, 1);
  free(usual);
}

static void *allocate(gir_device *device, size_t size) {
  void *memory;
  REQUIRE(gir_device_allocate(&memory, device, size, NULL) == GIR_OK);
  return memory;
}

/* Launches a graph's one op on zeros, with the call's flags. Gives why it is a fallback, or "". */
static const char *launch_alone(const char *text, gir_call call) {
  enum { MOST_TENSORS = 10, BYTES = 4096 };
  gir_graph *graph = unit_parse(text);
  gir_device *device;
  CU_ASSERT_FATAL(gir_device_open(&device, "cuda", 1, NULL) == GIR_OK);
  size_t size = (size_t)MOST_TENSORS * BYTES;
  char *memory = memset(allocate(device, size), 0, size);
  const gir_op *op = graph->ops.items;
  gir_tensor tensors[MOST_TENSORS];
  for (size_t i = 0, count = op->operand_count; i < count + op->result_count; i++)
    tensors[i] = gir_tensor_of_type(memory + i * BYTES,
                                    i < count ? gir_op_operand_type(graph, op, i)
                                              : gir_op_result_type(graph, op, i - count));
  call = (gir_call){graph,          op, tensors, tensors + op->operand_count, call.allows_tf32,
                    call.allows_fp8};
  const gir_device_kernel *kernel;
  CU_ASSERT_FATAL(device->class->prepare(&kernel, device, &call, NULL) == GIR_OK);
  CU_ASSERT(device->class->launch(device, kernel, &call, NULL) == GIR_OK);
  const char *cause = gir_device_fallback(device, kernel);
  device->class->discard(device, kernel);
  gir_device_release(device, memory, size);
  gir_device_close(device);
  gir_graph_free(graph);
  return cause ? cause : "";
}

static void rounds_to_tf32_only_if_allowed(void) {
  static const char *const ops[] = {
#ifdef EMULATOR_HAS_CUDNN
      CONV,
#endif
      ONE_OP("%x: f32[8,8]", "matmul %x, %x")};
  for (size_t i = 0; i < 2 * GIR_COUNT_OF(ops); i++) {
    emulator.tf32_calls = 0;
    launch_alone(ops[i / 2], (gir_call){.allows_tf32 = i % 2});
    CU_ASSERT_EQUAL(emulator.tf32_calls, i % 2);
  }
}

#define HEADS(attributes)                                                                          \
  ONE_OP("%q: bf16[1,1,4,256]", "attention %q, %q, %q {causal = true, " attributes "}")
#define EXPERTS(type)                                                                              \
  ONE_OP("%x: " type "[21,8], %w: " type "[2,8,8], %e: i64[21]", "grouped_matmul %x, %w, %e")

static void says_what_is_a_fallback(void) {
  static const char *const cases[][2] = {
#ifdef EMULATOR_HAS_CUDNN
      {HEADS("window = 2, softcap = 50.0"), ""},
      {HEADS("window = 2, chunked = true"), ""},
#endif
      {ONE_OP("%q: f32[1,1,4,8]", "attention %q, %q, %q"), "cuDNN has no fused kernel for it"},
      {EXPERTS("bf16"), ""},
      {EXPERTS("f32"), "the kernel for experts is tuned for 16 bits"}};
  for (size_t i = 0; i < GIR_COUNT_OF(cases); i++)
    ASSERT_TEXT(launch_alone(cases[i][0], (gir_call){0}), cases[i][1]);
}

static void rounds_to_fp8_only_if_allowed(void) {
  static const char text[] = ONE_OP("%x: bf16[2,16], %w: f8e4m3[16,16], %s: f32[16,1]",
                                    "quantized_matmul %x, %w, %s {method = narrow}");
  ASSERT_TEXT(launch_alone(text, (gir_call){.allows_fp8 = true}), "");
  ASSERT_CONTAINS(launch_alone(text, (gir_call){0}), "its weight is expanded first");
}

/* Runs the last blocks of one op whose tensors are f16[rows, ROW]. The last row of each operand is
 * 1, 2, 3, ..., and the others are never touched. */
enum { ROW = 24 };

static void run_last_row(uint16_t *out, const char *device_name, int64_t rows, const char *op) {
  char text[256];
  snprintf(text, sizeof text,
           "graph @g(%%x: f16[%" PRId64 ",%d], %%i: i64[%d]) {\n%%y = %s\nret %%y\n}", rows, ROW,
           ROW, op);
  gir_graph *graph = unit_parse(text);
  gir_device *device;
  CU_ASSERT_FATAL(gir_device_open(&device, device_name, 1, NULL) == GIR_OK);
  size_t size = (size_t)rows * ROW * sizeof *out;
  void *x = allocate(device, size), *y = allocate(device, size);
  void *indices = allocate(device, ROW * sizeof(int64_t));
  size_t last = (size_t)(rows - 1) * ROW;
  for (size_t i = 0; i < ROW; i++) {
    gir_store_float(GIR_F16, x, last + i, (double)i + 1);
    ((int64_t *)indices)[i] = (int64_t)(i * 5 % ROW);
  }
  const gir_op *only = graph->ops.items;
  gir_tensor operands[2], result = gir_tensor_dense(y, GIR_F16, GIR_DIMS(rows, ROW));
  for (size_t i = 0; i < only->operand_count; i++) {
    const gir_type *type = gir_op_operand_type(graph, only, i);
    gir_tensor whole = gir_tensor_of_type(type->dtype == GIR_F16 ? x : indices, type);
    operands[i] = gir_tensor_view(&whole, graph->context, gir_op_view(only, i), type);
  }
  gir_call call = {graph, only, operands, &result};
  const gir_device_kernel *kernel;
  CU_ASSERT_FATAL(device->class->prepare(&kernel, device, &call, NULL) == GIR_OK);
  CU_ASSERT(device->class->launch(device, kernel, &call, NULL) == GIR_OK);
  memcpy(out, (uint16_t *)y + last, ROW * sizeof *out);
  device->class->discard(device, kernel);
  gir_device_release(device, x, size);
  gir_device_release(device, y, size);
  gir_device_release(device, indices, ROW * sizeof(int64_t));
  gir_device_close(device);
  gir_graph_free(graph);
}

static void counts_past_32_bits(void) {
  static const char *const ops[] = {"add %x, %x",
                                    "fused_elementwise %x[:, ::-1] (%p) {\nyield %p\n}",
                                    "slice_scatter %x[:, :] {dim = 1}",
                                    "slice_scatter %x[:, ::-1] {dim = 1}",
                                    "gather %x, %i {dim = 1}",
                                    "softmax %x",
                                    "layer_norm %x",
                                    "cumsum %x {dim = 1}"};
  emulator.last_blocks = 2;
  for (size_t i = 0; i < GIR_COUNT_OF(ops); i++) {
    uint16_t expected[ROW], actual[ROW];
    run_last_row(expected, "cpu", 1, ops[i]);
    run_last_row(actual, "cuda", (INT64_C(1) << 32) + 3, ops[i]);
    for (size_t j = 0; j < ROW; j++)
      CU_ASSERT(abs(expected[j] - actual[j]) <= 1);
  }
  emulator.last_blocks = 0;
}

CU_TestInfo unit_tests[] = {UNIT_TEST(names_the_gpu_that_is_missing),
                            UNIT_TEST(states_what_it_refuses),
                            UNIT_TEST(reports_an_index_out_of_range_at_its_op),
                            UNIT_TEST(uses_the_libraries),
                            UNIT_TEST(scatters_in_one_launch),
                            UNIT_TEST(compiles_once_into_vector_loads),
                            UNIT_TEST(rounds_to_tf32_only_if_allowed),
                            UNIT_TEST(rounds_to_fp8_only_if_allowed),
                            UNIT_TEST(says_what_is_a_fallback),
                            UNIT_TEST(counts_past_32_bits),
                            CU_TEST_INFO_NULL};
