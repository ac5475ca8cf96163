/* The tuned kernels are still as they were designed: each has the same tile, moves
 * whole vectors, and takes no more registers. A spill fails any compilation on the emulator. */
#include "emulator/emulator.h"
#include "exec/executor.h"
#include "kernels/open.h"
#include "placement.h"
#include "support/unit.h"

#include <stdio.h>

typedef struct pin {
  const char *op;     /* After any views. NULL for another kernel of the op before. */
  const char *kernel; /* Part of the source that is generated for it. */
  int registers[2];   /* At most, on sm_90 and sm_80, in the eights that an SM hands out. */
  int load_bytes, store_bytes; /* Of the widest, or 0 if that does not matter. */
  bool uses_tensor_cores;      /* Then its vectors are copied straight to shared memory. */
} pin;

#define INPUTS                                                                                     \
  "%x: f16[16384,4096], %w: f16[4096], %s: f32[16384,1], %logits: bf16[2048,50257], "              \
  "%tokens: f16[98304,768], %t: f16[768], %image: f16[8,64,112,112], %c: f16[64], %scores: "       \
  "f32[64,4099], %router: f16[4096,128], %runs: f16[4096,8,2048], %filter: f16[2048,1,4], "        \
  "%pixels: f16[8,112,112,64], %m: f32[64], %e: i64[16384], %experts: f16[8,4096,4096], "          \
  "%fp8: f8e4m3[4096,4096], %unit: f32[4096,1], %g: f32[8,32], %picks: i64[4096,128], %ls: "       \
  "f32[2048,1], %lw: bf16[50257]"
#define LAST "%last = transpose %pixels {perm = [0, 3, 1, 2]}\n"

/* In place of the registers, for a GPU on which the op does not take the kernel. */
enum { NOT_THERE = 0 };

static const pin pins[] = {
    {"%y = add %x, %w", "AlignedSite<N, R, W> site", {32, 32}, 16, 16},
    {"%y = gelu %x", "AlignedSite<N, R, W> site", {32, 32}, 16, 16},
    {"%y = softmax %x", "softmax<RowTile<f16, 256, 2, 0>", {32, 40}, 16, 16},
    {"%y = log_softmax %logits", "softmax<RowTile<bf16, 256, 5, 6>", {64, 80}, 16, 16},
    {"%y = softmax_grad %x, %x {dim = 1}",
     "softmax_grad<RowTile<f16, 256, 2, 0>",
     {48, 48},
     16,
     16},
    {"%y = layer_norm %x, %w, %w", "norm<RowTile<f16, 256, 2, 0>", {40, 40}, 16, 16},
    {"%y = rms_norm %tokens, %t", "norm<RowTile<f16, 32, 3, 0>", {32, 32}, 16, 16},
    {"%y = layer_norm_grad %x, %x, %s, %s, %w",
     "norm_grad<RowTile<f16, 256, 2, 0>",
     {48, 48},
     16,
     16},
    {"%y, %dw, %db = layer_norm_grad %x, %x, %s, %s, %w {weights = true}",
     "norm_grads<RowTile<f16, 256, 2, 0>",
     {96, 96},
     16,
     16},
    {NULL, "sum_columns<Strip<f32, 4, 32, 4>, f16, 1>", {64, 64}, 16},
    {"%y, %dw = rms_norm_grad %logits, %logits, %ls, %lw {weights = true}",
     "norm_grad<RowTile<bf16, 256, 4, 6>",
     {80, 72},
     16,
     16},
    {NULL, "sum_columns<Strip<bf16, 1, 128, 4>, f32, 3>", {48, 48}},
    {NULL, "sum_columns<Strip<f32, 1, 128, 8>, bf16, 1>", {40, 48}},
    {"%y, %dw, %db = group_norm_grad %image, %image, %g, %g, %c {groups = 32, weights = true}",
     "norm_grad<RowTile<f16, 256, 4, 18>",
     {80, 64},
     16,
     16},
    {NULL, "plane_slopes<RowTile<f16, 256, 7, 0>", {32, 32}, 16},
    {NULL, "sum_columns<Strip<f32, 4, 16, 4>, f16, 1>", {64, 64}, 16},
    {"%y = group_norm %image, %c, %c {groups = 32}",
     "norm<RowTile<f16, 256, 8, 18>",
     {64, 64},
     16,
     16},
    {"%y = batch_norm %image, %c, %c, %c, %c {training = true}",
     "norm<RowTile<f16, 256, 8, 10>",
     {64, 48},
     16,
     16},
    {"%y = reduce_sum %x {dims = [1]}", "sum<RowTile<f16, 256, 2, 0>", {24, 24}, 16},
    {"%y = reduce_sum %x {dims = [0]}", "sum_columns<Strip<f16, 8, 16, 8>, f32, 0>", {64, 64}, 16},
    {NULL, "sum_whole_columns<f32, f16, 4, 4>", {48, 40}, 16},
    {"%y = cumsum %x {dim = 1}", "cumsum<RowTile<f16, 256, 2, 0>", {40, 40}, 16, 16},
    {"%y, %at = top_k %x {k = 8}", "top_k<RowTile<f16, 64, 8, 0>, 8>", {48, 48}, 16},
    {"%y, %at = top_k %scores {k = 8}", "top_k<RowTile<f32, 64, 8, 5>, 8>", {80, 128}, 16},
    {"%y = pad %x {pads = [0, 8, 0, 8]}", "pad<u16, 2>", {32, 40}, 16, 16},
    {"%y = grouped_matmul %x, %experts, %e", "multiply_groups<f16, 0, 0,", {224, 232}, 0, 16, true},
    {"%y = grouped_matmul_weight_grad %x, %x, %e {count = 8}",
     "multiply_groups<f16, 1, 1,",
     {224, 232},
     0,
     16,
     true},
    {"%y = quantized_matmul %x, %fp8, %unit {method = narrow}",
     "narrow_rows<f16, f32, 128>",
     {32, NOT_THERE},
     16,
     8},
    {"%y = max_pool %image {kernel = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]}",
     "pool_lines<f16, 3, 2, 1, 8, 0, 0>",
     {32, 32},
     16},
    {"%y = avg_pool_grad %image {shape = [8, 64, 224, 224], kernel = [2, 2], strides = [2, 2]}",
     "spread_lines<f16, 2, 8>",
     {24, 24},
     8,
     16},
    {"%y, %at = top_k %router {k = 8}", "top_few<RowTile<f16, 4, 4, 0>, 8>", {32, 32}, 16, 16},
    {"%y = reduce_sum %runs {dims = [1]}", "sum_whole_columns<f16, f16, 8, 8>", {64, 64}, 16, 16},
    {LAST "%y = batch_norm %last, %c, %c, %c, %c {training = true}",
     "sum_columns<Strip<f16, 8, 8, 4>, f32, 2>",
     {64, 64},
     16},
    {NULL, "total_moments<32,", {32, 24}},
    {NULL, "map_columns<Strip<f16, 8, 8, 4>, 0>", {64, 56}, 16, 16},
    {LAST "%y = batch_norm_grad %last, %last, %m, %m, %c {training = true}",
     "sum_columns<Strip<f16, 8, 8, 2>, f32, 4>",
     {56, 64},
     16},
    {NULL, "total_slopes<32,", {32, 32}},
    {NULL, "map_columns<Strip<f16, 8, 8, 2>, 1>", {64, 64}, 16, 16},
    {LAST "%y, %at = max_pool %last {kernel = [3, 3], strides = [2, 2], indices = true}",
     "pool_maxima<Pixel<f16, 4, 3, 3, 2, 2>, 1>",
     {32, 32},
     8,
     8},
    {LAST "%y = avg_pool %last {kernel = [2, 2], strides = [2, 2]}",
     "pool_means<Pixel<f16, 8, 2, 2, 2, 2>, 0>",
     {32, 32},
     16,
     16},
    {LAST "%y = reshape %last {shape = [8, 802816]}", "transpose<u16>", {48, 48}, 16, 16},
    {"%y = gather %x, %e", "gather<u16, 2, 8>", {16, 16}, 16, 16},
    {"%i = reshape %e {shape = [16384, 1]}\n%j = expand %i {shape = [16384, 4096]}\n"
     "%y = scatter_elements %x, %j, %x {dim = 0, reduce = add}",
     "sum_lists<f16, 2, 0>",
     {32, 32},
     16,
     16},
    {NULL, "link<i32,", {16, 16}},
    {"%y = scatter_elements %router, %picks, %router {dim = 1}", "overwrite<u16,", {16, 16}},
    {"%y = scatter_elements %router, %picks, %router {dim = 1, reduce = add}",
     "add<f16,",
     {16, 16}},
    {"%y, %next = causal_conv %runs, %runs, %filter {silu = true}",
     "conv<Slider<f16, f16, 8, 4, 1>, 4>",
     {120, 120},
     16,
     16},
    {"%y, %dx, %dw = causal_conv_grad %runs, %runs, %runs, %runs, %filter {silu = true}",
     "conv_grad<Slider<f16, f16, 4, 4, 1>, 4>",
     {128, 120},
     8,
     8},
    {NULL, "sum_whole_columns<f32, f16, 4, 8>", {56, 56}, 16, 8}};

/* The pins of the op that is being prepared. */
static const pin *first, *end;
static size_t matches[GIR_COUNT_OF(pins)];

/* Such as "ld.global.nc.v4.u32", which moves 16. */
static bool moves(const char *ptx, const char *instruction, int bytes) {
  for (const char *at = ptx; bytes && (at = strstr(at, instruction)); at++) {
    const char *vector = strstr(at, ".v");
    if (vector && vector < at + strcspn(at, " \t") &&
        (vector[2] - '0') * strtol(vector + strlen(".v4.u"), NULL, 10) == 8L * bytes)
      return true;
  }
  return bytes == 0;
}

static void inspect(const char *source, const char *ptx, int registers) {
  const char *kernel = strstr(source, "KERNEL(gir_generated");
  /* Generated elementwise code calls no template. */
  bool lacks_pin = strstr(kernel, ">(p); }");
  for (const pin *p = first; p < end; p++) {
    if (!strstr(kernel, p->kernel))
      continue;
    lacks_pin = false;
    matches[p - pins]++;
    bool holds = registers <= p->registers[emulator.ordinal] && !strstr(ptx, ".local") &&
                 moves(ptx, "ld.global", p->load_bytes) && moves(ptx, "st.global", p->store_bytes);
    if (p->uses_tensor_cores)
      holds &= strstr(ptx, "cp.async.cg") && strstr(ptx, emulator.ordinal ? "mma.sync" : "wgmma");
    if (!holds)
      printf("%s has changed on cuda:%d, and takes %d registers\n", p->kernel, emulator.ordinal,
             registers);
    CU_ASSERT(holds);
  }
  if (lacks_pin)
    printf("this has no pin, and takes %d registers: %s", registers, kernel);
  CU_ASSERT_FALSE(lacks_pin);
}

/* Preparing reads no tensor, so any aligned address will do. */
static void prepare(const char *device_name, const char *op_text) {
  static _Alignas(16) const char nowhere[16];
  char text[1024];
  snprintf(text, sizeof text, "graph @g(%s) {\n%s\nret %%y\n}", INPUTS, op_text);
  gir_graph *graph = unit_parse(text);
  const gir_op *op = gir_graph_op(graph, graph->ops.count - 1);
  gir_layout layout;
  gir_layout_options options = {.images = GIR_IMAGES_AS_OPERANDS};
  CU_ASSERT_FATAL(gir_layout_compute(&layout, graph, options, NULL) == GIR_OK);
  gir_tensor operands[5], results[3];
  for (size_t i = 0; i < op->operand_count; i++)
    operands[i] = laid_out(nowhere, &layout, op->operands[i]);
  for (size_t i = 0; i < op->result_count; i++)
    results[i] = laid_out(nowhere, &layout, gir_op_result(op, i));
  gir_layout_free(&layout);
  gir_device *device;
  const gir_device_kernel *kernel;
  CU_ASSERT_FATAL(gir_device_open(&device, device_name, 1, NULL) == GIR_OK);
  gir_call call = {graph, op, operands, results, .allows_fp8 = true};
  CU_ASSERT_FATAL(device->class->prepare(&kernel, device, &call, NULL) == GIR_OK);
  device->class->discard(device, kernel);
  gir_device_close(device);
  gir_graph_free(graph);
}

static void check_pins(const char *device_name, size_t ordinal) {
  /* No kernel can be kept there, so each is compiled. */
  CU_ASSERT_FATAL(setenv("XDG_CACHE_HOME", "/dev/null", 1) == 0);
  emulator.inspect = inspect;
  memset(matches, 0, sizeof matches);
  for (first = pins; first < pins + GIR_COUNT_OF(pins); first = end) {
    for (end = first + 1; end < pins + GIR_COUNT_OF(pins) && !end->op;)
      end++;
    if (first->registers[ordinal] != NOT_THERE)
      prepare(device_name, first->op);
  }
  for (size_t i = 0; i < GIR_COUNT_OF(pins); i++) {
    size_t expected = pins[i].registers[ordinal] != NOT_THERE;
    if (matches[i] != expected)
      printf("its op does not run on %s\n", pins[i].kernel);
    CU_ASSERT_EQUAL(matches[i], expected);
  }
}

static void holds_on_sm_90(void) { check_pins("cuda:0", 0); }
static void holds_on_sm_80(void) { check_pins("cuda:1", 1); }

CU_TestInfo unit_tests[] = {UNIT_TEST(holds_on_sm_90), UNIT_TEST(holds_on_sm_80),
                            CU_TEST_INFO_NULL};
