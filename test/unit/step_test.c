/* What a step adds to its kernels, and the kernels of real steps. Their times were measured
 * on an H100 with PyTorch 2.11. */
#include "cost/model/step.h"
#include "support/kernels.h"

enum { PAIRS = 32, KERNELS = 2 * PAIRS };

static gir_time_model model_of(const gir_gpu *gpu, gir_launch launch) {
  gir_time_model model;
  gir_time_model_init(&model, gpu, (gir_time_settings){.launch = launch});
  return model;
}

static gir_kernel product(void) {
  return kernel_of("%a: bf16[4096,4096], %b: bf16[4096,4096]", "matmul %a, %b");
}

/* The first kernel's prediction, in a step in which two kernels take turns. */
static gir_prediction among(const gir_gpu *gpu, gir_kernel first, gir_kernel second) {
  gir_kernel kernels[KERNELS];
  gir_prediction predictions[KERNELS];
  for (size_t i = 0; i < KERNELS; i++)
    kernels[i] = i % 2 ? second : first;
  gir_time_model model = model_of(gpu, GIR_LAUNCH_GRAPH);
  gir_predict_step(predictions, &model, kernels, KERNELS);
  return predictions[0];
}

static void the_clock_follows_the_whole_steps_power(void) {
  const gir_gpu *h100 = gir_gpu_named("H100-SXM");
  gir_kernel pass = kernel_of("%x: f32[268435456]", "neg %x");
  double rested_us = among(h100, product(), pass).time_us;
  double crowded_us = among(h100, product(), product()).time_us;
  /* Among much else, large products run at 780 to 800 TFLOP/s. */
  CU_ASSERT(is_between(product().flops / rested_us / 1e6, 720, 820));
  CU_ASSERT(is_between(crowded_us / rested_us, 1.1, 1.35));
  /* One short product alone is over before the limit acts in full. */
  CU_ASSERT(crowded_us > gir_predict_lone_kernel(h100, (gir_kernel[]){product()}).time_us);
}

static void more_power_never_slows_a_step(void) {
  gir_kernel pass = kernel_of("%x: f32[16777216], %w: f32[1]", "mul %x, %w");
  const gir_gpu *gpu;
  for (size_t g = 0; (gpu = gir_gpu_at(g)); g++) {
    gir_gpu better = *gpu;
    better.watts *= 1.2;
    CU_ASSERT(among(&better, product(), pass).time_us <= among(gpu, product(), pass).time_us);
  }
}

static void errors_partly_cancel_in_a_step(void) {
  gir_time_model measured = model_of(gir_gpu_named("H100-SXM"), GIR_LAUNCH_EAGER);
  gir_time_model other = model_of(gir_gpu_named("L4"), GIR_LAUNCH_EAGER);
  CU_ASSERT_DOUBLE_EQUAL(gir_uncancelled_share(&measured, 1), 1, 1e-9);
  CU_ASSERT(gir_uncancelled_share(&measured, 0.01) < gir_uncancelled_share(&other, 0.01));
  CU_ASSERT(is_between(gir_uncancelled_share(&other, 0.01), 0.7, 1));
}

static void kernels_of_real_steps_take_their_time(void) {
  static const struct {
    const char *inputs, *body;
    gir_library library;
    double time_us;
  } calls[] = {
      {"%x: bf16[134217728]", "cast %x {to = f32}", .time_us = 416},
      {"%x: f32[134217728]", "cast %x {to = bf16}", .time_us = 265},
      {"%x: bf16[65536,2048], %w: bf16[65536,1]", "mul %x, %w", .time_us = 352},
      {"%x: bf16[369168,576]", "reduce_sum %x {dims = [0]}", .time_us = 192},
      {"%x: f32[8192,151936]", "log_softmax %x", .time_us = 6612},
      {"%x: f32[401408,96]", "layer_norm %x", .time_us = 627},
      {"%x: bf16[16384,768], %w: bf16[50257,768]",
       "transpose %w {perm = [1, 0]}\n%z = matmul %x, %y", .time_us = 13170},
      {"%q: bf16[1,32,4096,128]", "attention %q, %q, %q {causal = true}", GIR_LIBRARY_FLASH, 487},
      {"%q: bf16[1,32,4096,128]", "attention %q, %q, %q {causal = true}", GIR_LIBRARY_CUDNN, 284},
      {"%q: bf16[1,64,4096,64]", "attention %q, %q, %q", GIR_LIBRARY_EFFICIENT, 2106},
  };
  gir_time_model model = model_of(gir_gpu_named("H100-SXM"), GIR_LAUNCH_GRAPH);
  for (size_t i = 0; i < GIR_COUNT_OF(calls); i++) {
    gir_kernel kernel = kernel_of(calls[i].inputs, calls[i].body);
    kernel.library = calls[i].library;
    CU_ASSERT(
        is_between(gir_predict_kernel(&model, &kernel).time_us / calls[i].time_us, 0.85, 1.18));
  }
}

/* Its paper has FlashAttention 2 at 50 to 73% of an A100's peak. */
static void flash_attention_carries_over_to_ampere(void) {
  gir_kernel kernel = kernel_of("%q: f16[2,16,8192,128]", "attention %q, %q, %q");
  kernel.library = GIR_LIBRARY_FLASH;
  double time_us = gir_predict_lone_kernel(gir_gpu_named("A100-SXM-80GB"), &kernel).time_us;
  CU_ASSERT(is_between(kernel.flops / time_us / 312e6, 0.5, 0.75));
}

CU_TestInfo unit_tests[] = {
    UNIT_TEST(the_clock_follows_the_whole_steps_power),
    UNIT_TEST(more_power_never_slows_a_step),
    UNIT_TEST(errors_partly_cancel_in_a_step),
    UNIT_TEST(kernels_of_real_steps_take_their_time),
    UNIT_TEST(flash_attention_carries_over_to_ampere),
    CU_TEST_INFO_NULL,
};
