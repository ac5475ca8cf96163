/* The tuned kernels are still those that were timed on a GPU: each has the same tile, moves whole
 * vectors, and takes no more registers. A spill fails any compilation on the emulator. */
#include "emulator/emulator.h"
#include "exec/executor.h"
#include "kernels/open.h"
#include "support/unit.h"

#include <stdio.h>

typedef struct pin {
  const char *op;
  const char *kernel; /* Part of the source that is generated for it. */
  int registers[2];   /* At most, on sm_90 and sm_80. An SM hands them out in eights. */
  bool stores_vectors;
  bool uses_tensor_cores; /* Then its vectors are copied straight to shared memory. */
} pin;

#define INPUTS                                                                                     \
  "%x: f16[16384,4096], %w: f16[4096], %s: f32[16384,1], %logits: bf16[2048,50257], "              \
  "%tokens: f16[98304,768], %t: f16[768], %image: f16[8,64,112,112], %c: f16[64], %scores: "       \
  "f32[64,4099], %experts: f16[8,4096,4096], %e: i64[16384]"

static const pin pins[] = {
    {"%y = add %x, %w", "AlignedSite<N, R, W> site", {32, 32}, true},
    {"%y = gelu %x", "AlignedSite<N, R, W> site", {32, 32}, true},
    {"%y = softmax %x", "softmax<RowTile<f16, 256, 2, 0>", {32, 40}, true},
    {"%y = log_softmax %logits", "softmax<RowTile<bf16, 256, 5, 6>", {64, 80}, true},
    {"%y = softmax_grad %x, %x {dim = 1}", "softmax_grad<RowTile<f16, 256, 2, 0>", {48, 48}, true},
    {"%y = layer_norm %x, %w, %w", "norm<RowTile<f16, 256, 2, 0>", {40, 40}, true},
    {"%y = rms_norm %tokens, %t", "norm<RowTile<f16, 32, 3, 0>", {32, 32}, true},
    {"%y = layer_norm_grad %x, %x, %s, %s, %w",
     "norm_grad<RowTile<f16, 256, 2, 0>",
     {48, 48},
     true},
    {"%y, %dw, %db = layer_norm_grad %x, %x, %s, %s, %w {weights = true}",
     "sum_columns<f16, f32, 2, 16>",
     {64, 64}},
    {"%y = group_norm %image, %c, %c {groups = 32}",
     "norm<RowTile<f16, 256, 8, 18>",
     {64, 64},
     true},
    {"%y = batch_norm %image, %c, %c, %c, %c {training = true}",
     "norm<RowTile<f16, 256, 8, 10>",
     {64, 48},
     true},
    {"%y = reduce_sum %x {dims = [1]}", "sum<RowTile<f16, 256, 2, 0>", {24, 24}},
    {"%y = reduce_sum %x {dims = [0]}", "sum_columns<f16, f32, 1, 16>", {56, 56}},
    {"%y = cumsum %x {dim = 1}", "cumsum<RowTile<f16, 256, 2, 0>", {40, 40}, true},
    {"%y, %at = top_k %x {k = 8}", "top_k<RowTile<f16, 64, 8, 0>, 8>", {48, 48}},
    {"%y, %at = top_k %scores {k = 8}", "top_k<RowTile<f32, 64, 8, 5>, 8>", {80, 128}},
    {"%y = grouped_matmul %x, %experts, %e", "multiply_groups<f16, 0, 0,", {224, 232}, true, true},
    {"%y = grouped_matmul_weight_grad %x, %x, %e {count = 8}",
     "multiply_groups<f16, 1, 1,",
     {224, 232},
     true,
     true},
    {"%y = pad %x {pads = [0, 8, 0, 8]}", "pad<u16, 2>", {32, 40}, true},
    {"%y = max_pool %image {kernel = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]}",
     "max_pool<f16, 3, 2, 1, 8>",
     {32, 32}}};

static const pin *wanted;
static size_t matches;

/* Such as "ld.global.nc.v4.u32". */
static bool moves_vectors(const char *ptx, const char *instruction) {
  for (const char *at = ptx; (at = strstr(at, instruction)); at++) {
    const char *type = at + strcspn(at, " \t") - strlen(".v4.u32");
    if (strncmp(type, ".v4.", 4) == 0 && strncmp(type + 5, "32", 2) == 0)
      return true;
  }
  return false;
}

static void inspect(const char *source, const char *ptx, int registers) {
  if (!strstr(strstr(source, "KERNEL(gir_generated"), wanted->kernel))
    return;
  matches++;
  if (registers > wanted->registers[emulator.ordinal])
    printf("%s takes %d registers on cuda:%d\n", wanted->kernel, registers, emulator.ordinal);
  CU_ASSERT(registers <= wanted->registers[emulator.ordinal]);
  CU_ASSERT(wanted->uses_tensor_cores
                ? strstr(ptx, "cp.async.cg") && strstr(ptx, emulator.ordinal ? "mma.sync" : "wgmma")
                : moves_vectors(ptx, "ld.global"));
  CU_ASSERT(!wanted->stores_vectors || moves_vectors(ptx, "st.global"));
  CU_ASSERT(!strstr(ptx, ".local"));
}

/* Preparing reads no tensor, so any aligned address will do. */
static void prepare(const char *device_name, const char *op_text) {
  static _Alignas(16) const char nowhere[16];
  char text[1024];
  snprintf(text, sizeof text, "graph @g(%s) {\n%s\nret %%y\n}", INPUTS, op_text);
  gir_graph *graph = unit_parse(text);
  const gir_op *op = graph->ops.items;
  gir_tensor operands[5], results[3];
  for (size_t i = 0; i < op->operand_count; i++)
    operands[i] = gir_tensor_of_type(nowhere, gir_op_operand_type(graph, op, i));
  for (size_t i = 0; i < op->result_count; i++)
    results[i] = gir_tensor_of_type(nowhere, gir_op_result_type(graph, op, i));
  gir_device *device;
  const gir_device_kernel *kernel;
  CU_ASSERT_FATAL(gir_device_open(&device, device_name, 1, NULL) == GIR_OK);
  gir_call call = {graph, op, operands, results};
  CU_ASSERT_FATAL(device->class->prepare(&kernel, device, &call, NULL) == GIR_OK);
  device->class->discard(device, kernel);
  gir_device_close(device);
  gir_graph_free(graph);
}

static void check_pins(const char *device_name) {
  /* No kernel can be kept there, so each is compiled. */
  CU_ASSERT_FATAL(setenv("XDG_CACHE_HOME", "/dev/null", 1) == 0);
  emulator.inspect = inspect;
  for (wanted = pins; wanted < pins + GIR_COUNT_OF(pins); wanted++) {
    matches = 0;
    prepare(device_name, wanted->op);
    if (matches != 1)
      printf("%s does not run on %s\n", wanted->op, wanted->kernel);
    CU_ASSERT_EQUAL(matches, 1);
  }
}

static void holds_on_sm_90(void) { check_pins("cuda:0"); }
static void holds_on_sm_80(void) { check_pins("cuda:1"); }

CU_TestInfo unit_tests[] = {UNIT_TEST(holds_on_sm_90), UNIT_TEST(holds_on_sm_80),
                            CU_TEST_INFO_NULL};
