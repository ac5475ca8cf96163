/* The servers' kernels. Expected values come from simulated routing and from the GPUs' datasheets;
 * models/fitting checks the times against measurements. */
#include "cost/model/model.h"
#include "cost/model/rates.h"
#include "support/served.h"

#include <math.h>

static double time_on(const char *device, gir_kernel kernel) {
  return gir_predict_lone_kernel(gir_gpu_look_up(device), &kernel).time_us;
}

static bool is_near(double value, double expected, double share) {
  return fabs(value / expected - 1) <= share;
}

/* Of the GPU with the most rows, and of that with the most experts hit. */
static gir_routing simulated(int tokens, int picks, int experts, int devices) {
  enum { DRAWS = 400, MOST_EXPERTS = 256 };
  unit_random random = {1};
  gir_routing mean = {0};
  for (int draw = 0; draw < DRAWS; draw++) {
    int last_token[MOST_EXPERTS] = {0}, rows[MOST_EXPERTS] = {0}, touched[MOST_EXPERTS] = {0};
    int most_rows = 0, most_touched = 0;
    for (int pick = 0; pick < tokens * picks;) {
      int expert = (int)unit_random_between(&random, 0, experts - 1), gpu = expert % devices;
      if (last_token[expert] == 1 + pick / picks)
        continue;
      touched[gpu] += !last_token[expert];
      last_token[expert] = 1 + pick++ / picks;
      most_rows = ++rows[gpu] > most_rows ? rows[gpu] : most_rows;
      most_touched = touched[gpu] > most_touched ? touched[gpu] : most_touched;
    }
    mean.rows += (double)most_rows / DRAWS;
    mean.touched += (double)most_touched / DRAWS;
  }
  return mean;
}

static void routing_agrees_with_drawn_picks(void) {
  static const int layers[][2] = {{8, 256}, {4, 128}, {2, 8}};
  for (size_t i = 0; i < GIR_COUNT_OF(layers); i++)
    for (int tokens = 1; tokens <= 256; tokens *= 4)
      for (int devices = 1; devices <= 8; devices *= 8) {
        gir_routing drawn = simulated(tokens, layers[i][0], layers[i][1], devices);
        gir_routing expected = gir_route(tokens, layers[i][0], layers[i][1], devices, 0);
        double share = devices == 1 ? 0.02 : 0.15;
        CU_ASSERT(is_near(expected.rows, drawn.rows, share));
        CU_ASSERT(is_near(expected.touched, drawn.touched, share));
      }
}

static void skew_spares_experts_and_loads_one_gpu(void) {
  CU_ASSERT(gir_route(32, 8, 256, 1, 1).touched < 0.85 * gir_route(32, 8, 256, 1, 0).touched);
  CU_ASSERT(gir_route(4096, 8, 256, 8, 1).rows > 1.15 * gir_route(4096, 8, 256, 8, 0).rows);
  CU_ASSERT(is_near(gir_route(1, 8, 256, 1, 1).touched, 8, 1e-9));
  CU_ASSERT(is_near(gir_route(100, 4, 4, 1, 1).touched, 4, 1e-9));
}

static gir_kernel experts(double tokens, gir_product_precision precision) {
  gir_experts_shape shape = {gir_route(tokens, 8, 128, 1, 0), 4096, 1536, precision};
  return gir_experts_kernel(shape, GIR_BF16, GIR_LIBRARY_VLLM);
}

static void decoding_reads_only_the_experts_that_are_hit(void) {
  double expert_us = 3 * 4096 * 1536 * 2 / 3350e3;
  double one_us = time_on("h100", experts(1, GIR_PRECISION_16));
  CU_ASSERT(one_us > 8 * expert_us && one_us < 16 * expert_us);
  CU_ASSERT(is_near(time_on("h100", experts(128, GIR_PRECISION_16)), 1.2 * 128 * expert_us, 0.15));
}

static gir_kernel linear(double m, gir_product_precision precision) {
  return gir_linear_kernel((gir_linear_shape){m, 8192, 8192, precision}, GIR_BF16);
}

static void four_bits_multiply_faster_only_where_there_is_a_unit(void) {
  double at_fp8_peak_us = 2.0 * 8192 * 8192 * 8192 / 4500e6;
  double fp4_us = time_on("b200", linear(8192, GIR_PRECISION_NVFP4));
  CU_ASSERT(fp4_us > at_fp8_peak_us / 2);
  CU_ASSERT(fp4_us < 0.7 * time_on("b200", linear(8192, GIR_PRECISION_FP8_BLOCK)));
  double wide_us = time_on("h100", linear(8192, GIR_PRECISION_16));
  CU_ASSERT(time_on("h100", linear(8192, GIR_PRECISION_NVFP4)) > 0.95 * wide_us);
  CU_ASSERT(time_on("h100", linear(1, GIR_PRECISION_NVFP4)) <
            0.6 * time_on("h100", linear(1, GIR_PRECISION_16)));
}

static void an_input_that_is_already_narrow_is_not_quantized(void) {
  static const gir_product_precision precisions[] = {GIR_PRECISION_FP8, GIR_PRECISION_FP8_BLOCK,
                                                     GIR_PRECISION_MXFP8, GIR_PRECISION_NVFP4};
  for (size_t i = 0; i < GIR_COUNT_OF(precisions); i++) {
    gir_linear_shape shape = {4096, 1024, 8192, precisions[i]};
    double with_us = time_on("b200", gir_linear_kernel(shape, GIR_BF16));
    shape.is_input_narrow = true;
    CU_ASSERT(time_on("b200", gir_linear_kernel(shape, GIR_BF16)) < with_us - 5);
  }
}

/* The measurements found small weights and caches in L2. A step does not. */
static void no_kernel_of_a_step_beats_the_memory(void) {
  unit_random random = {2};
  for (size_t i = 0; i < (size_t)200 * UNIT_SERVED_KINDS; i++) {
    gir_buffer name = {0};
    gir_kernel kernel = unit_served_kernel(&name, &random, i % UNIT_SERVED_KINDS);
    const gir_gpu *gpu;
    for (size_t g = 0; (gpu = gir_gpu_at(g)); g++) {
      double time_us = gir_predict_lone_kernel(gpu, &kernel).time_us;
      CU_ASSERT(isfinite(time_us) && time_us > kernel.cold_bytes / gir_memory_bytes_per_us(gpu));
    }
    gir_buffer_free(&name);
  }
}

static double decoding_us(gir_attention_shape shape) {
  shape.batch = shape.heads = 64;
  shape.queries = 1;
  shape.keys = 8192;
  return time_on("h100", gir_paged_attention_kernel(shape, GIR_BF16, GIR_LIBRARY_VLLM));
}

static void decoding_takes_as_long_as_its_cache_is_large(void) {
  gir_attention_shape plain = {.kv_heads = 8, .key_width = 128, .value_width = 128};
  gir_attention_shape narrow = plain, windowed = plain;
  narrow.has_narrow_cache = true;
  windowed.window = 2048;
  double cache_us = 64 * 8192 * 8 * 256 * 2.0 / 3350e3;
  CU_ASSERT(is_near(decoding_us(plain), 1.15 * cache_us, 0.12));
  CU_ASSERT(is_near(decoding_us(narrow), 0.65 * cache_us, 0.2));
  CU_ASSERT(is_near(decoding_us(windowed), 0.3 * cache_us, 0.15));
  gir_attention_shape latent = {
      .kv_heads = 1, .key_width = 576, .value_width = 512, .is_absorbed = true};
  CU_ASSERT(is_near(decoding_us(latent), 1.3 * cache_us * 576 / (8 * 256), 0.2));
}

static double all_reduce_ratio(const char *device, double bytes, gir_device_group group) {
  return time_on(device, gir_all_reduce_kernel(bytes, group, GIR_LIBRARY_SGLANG)) /
         time_on(device, gir_all_reduce_kernel(bytes, group, GIR_LIBRARY_DEFAULT));
}

static void nccl_takes_the_all_reduces_that_a_server_cannot(void) {
  CU_ASSERT(all_reduce_ratio("h100", 16384, (gir_device_group){8, 8}) < 0.5);
  CU_ASSERT_EQUAL(all_reduce_ratio("h100", 1e8, (gir_device_group){8, 8}), 1);
  CU_ASSERT_EQUAL(all_reduce_ratio("h100", 16384, (gir_device_group){16, 8}), 1);
  CU_ASSERT_EQUAL(all_reduce_ratio("l40s", 16384, (gir_device_group){4, 4}), 1);
}

static void an_exchange_is_bound_by_the_slowest_link(void) {
  gir_exchange_shape shape = {GIR_EXCHANGE_LOW_LATENCY, {8, 8}, 128, 7168, 256, 8};
  double bytes = 128 * 8 * 7168, local_us = time_on("h100", gir_exchange_kernel(shape));
  CU_ASSERT(local_us > bytes * 7 / 8 / 450e3 && local_us < bytes / 2 / 50e3);
  shape.group.devices = 16;
  CU_ASSERT(time_on("h100", gir_exchange_kernel(shape)) > bytes / 2 / 50e3);
  shape.group = (gir_device_group){1, 1};
  CU_ASSERT_EQUAL(time_on("h100", gir_exchange_kernel(shape)), 0);
}

CU_TestInfo unit_tests[] = {UNIT_TEST(routing_agrees_with_drawn_picks),
                            UNIT_TEST(skew_spares_experts_and_loads_one_gpu),
                            UNIT_TEST(decoding_reads_only_the_experts_that_are_hit),
                            UNIT_TEST(four_bits_multiply_faster_only_where_there_is_a_unit),
                            UNIT_TEST(an_input_that_is_already_narrow_is_not_quantized),
                            UNIT_TEST(no_kernel_of_a_step_beats_the_memory),
                            UNIT_TEST(decoding_takes_as_long_as_its_cache_is_large),
                            UNIT_TEST(nccl_takes_the_all_reduces_that_a_server_cannot),
                            UNIT_TEST(an_exchange_is_bound_by_the_slowest_link),
                            CU_TEST_INFO_NULL};
