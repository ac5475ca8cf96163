/* Predicted times, by what must hold of them whatever the fitted constants are. */
#include "support/unit.h"

#include <math.h>
#include <stdio.h>

enum { TEXT_BYTES = 8192 };

/* The H100's datasheet. */
#define BYTES_PER_US 3350e3
#define HALF_FLOPS_PER_US 989e6

typedef struct setup {
  const char *device, *launch;
  bool train;
} setup;

typedef struct times {
  double low, middle, high;
} times;

static const setup eager = {"h100", "eager"}, replayed = {"h100", "graph"};

static times times_of(setup s, const char *text) {
  gir_graph *graph = unit_parse(text);
  gir_cost_options *options = gir_cost_options_new();
  CU_ASSERT_EQUAL(gir_cost_options_set(options, "device", s.device, NULL), GIR_OK);
  CU_ASSERT_EQUAL(gir_cost_options_set(options, "launch", s.launch, NULL), GIR_OK);
  if (s.train)
    CU_ASSERT_EQUAL(gir_cost_options_set(options, "train", NULL, NULL), GIR_OK);
  gir_cost *cost;
  CU_ASSERT_EQUAL_FATAL(gir_graph_cost(&cost, graph, NULL, options, NULL), GIR_OK);
  times t = {gir_cost_total(cost, GIR_FIGURE_TIME_LOW_US), gir_cost_total(cost, GIR_FIGURE_TIME_US),
             gir_cost_total(cost, GIR_FIGURE_TIME_HIGH_US)};
  gir_cost_free(cost);
  gir_cost_options_free(options);
  gir_graph_free(graph);
  return t;
}

/* The body's result is %y. */
static times times_of_body(setup s, const char *inputs, const char *body) {
  char text[TEXT_BYTES];
  snprintf(text, sizeof text, "graph @g(%s) {\n%s\nret %%y\n}", inputs, body);
  return times_of(s, text);
}

static double device_us(const char *inputs, const char *body) {
  return times_of_body(replayed, inputs, body).middle;
}

static bool lies_in(double x, double low, double high) { return low <= x && x <= high; }

static double chain_us(setup s, long elements, int length) {
  char inputs[64], body[TEXT_BYTES / 2];
  snprintf(inputs, sizeof inputs, "%%v0: f32[%ld]", elements);
  size_t size = 0;
  for (int i = 1; i < length; i++)
    size += (size_t)snprintf(body + size, sizeof body - size, "%%v%d = neg %%v%d\n", i, i - 1);
  snprintf(body + size, sizeof body - size, "%%y = neg %%v%d", length - 1);
  return times_of_body(s, inputs, body).middle;
}

static void the_host_shows_only_when_the_gpu_runs_dry(void) {
  const long tiny = 16, large = 1L << 28;
  double one_call_us = chain_us(eager, large, 1) - chain_us(replayed, large, 1);
  CU_ASSERT(lies_in(one_call_us, 5, 50));
  /* Only the gaps between the kernels remain. */
  double hidden_us = chain_us(eager, large, 100) - chain_us(replayed, large, 100) - one_call_us;
  CU_ASSERT(lies_in(hidden_us, 100 * 0.5, 100 * 2));
  CU_ASSERT(lies_in(chain_us(eager, tiny, 100), 100 * 6, 100 * 20));
  CU_ASSERT(lies_in(chain_us(replayed, tiny, 100), 100 * 1, 100 * 3));
}

static void a_long_kernel_hides_the_launches_behind_it(void) {
  const char *inputs = "%big: f32[268435456], %small: f32[16]";
  const char *first = "%a = neg %big\n%b = neg %small\n%c = neg %b\n%y = neg %c";
  const char *last = "%b = neg %small\n%c = neg %b\n%d = neg %c\n%y = neg %big";
  CU_ASSERT(times_of_body(eager, inputs, first).middle + 15 <
            times_of_body(eager, inputs, last).middle);
}

static void large_streams_run_near_the_bandwidth(void) {
  const double bytes = 4.0 * (1 << 30);
  CU_ASSERT(lies_in(device_us("%a: f32[1073741824], %b: f32[1073741824]", "%y = add %a, %b") /
                        (3 * bytes / BYTES_PER_US),
                    1.05, 1.3));
  CU_ASSERT(
      lies_in(device_us("%a: f32[1048576,1024]", "%y = softmax %a") / (2 * bytes / BYTES_PER_US),
              1.05, 1.4));
  CU_ASSERT(lies_in(device_us("%a: f32[1048576,1024]", "%y = reduce_sum %a {dims = [1]}") /
                        (bytes / BYTES_PER_US),
                    1.05, 1.3));
}

/* Rows of 512 KiB outgrow the caches, so each is read three times and written once. */
static void a_long_row_is_read_again(void) {
  double short_us = device_us("%a: f32[1048576,1024]", "%y = softmax %a");
  CU_ASSERT(lies_in(device_us("%a: f32[8192,131072]", "%y = softmax %a") / short_us, 1.7, 2.4));
}

static void l2_serves_what_was_just_used(void) {
  const char *inputs = "%small: f32[2097152], %big: f32[268435456]";
  double warm_us = device_us(inputs, "%a = neg %small\n%b = neg %a\n%y = neg %big");
  double cold_us = device_us(inputs, "%a = neg %small\n%y = neg %big\n%b = neg %a");
  CU_ASSERT(warm_us + 0.3 < cold_us);
}

static void strides_cost_time(void) {
  const char *x = "%x: f16[16384,16384]";
  double dense_us = device_us(x, "%y = copy %x");
  CU_ASSERT(device_us(x, "%t = transpose %x {perm = [1, 0]}\n%y = copy %t") > 2 * dense_us);
  /* Every other element takes all of the sectors, and half of the writes. */
  CU_ASSERT(device_us(x, "%t = slice %x[:, ::2]\n%y = copy %t") >= 0.7 * dense_us);
}

/* 256 MiB of mask outgrow L2, and come from DRAM for every head. */
static void a_large_broadcast_operand_is_read_again(void) {
  double row_us = device_us("%x: f32[16,8192,8192], %m: f32[8192]", "%y = add %x, %m");
  double mask_us = device_us("%x: f32[16,8192,8192], %m: f32[8192,8192]", "%y = add %x, %m");
  CU_ASSERT(lies_in(mask_us / row_us, 1.3, 1.5));
}

static void a_matmul_copies_what_blas_cannot_read(void) {
  const char *inputs = "%x: f32[8,512,16,64], %k: f32[8,16,64,512]";
  double hidden_us =
      device_us(inputs, "%q = transpose %x {perm = [0, 2, 1, 3]}\n%y = matmul %q, %k");
  double written_us = device_us(
      inputs, "%t = transpose %x {perm = [0, 2, 1, 3]}\n%q = copy %t\n%y = matmul %q, %k");
  double dense_us = device_us("%q: f32[8,16,512,64], %k: f32[8,16,64,512]", "%y = matmul %q, %k");
  CU_ASSERT(lies_in(hidden_us / written_us, 0.98, 1.02));
  CU_ASSERT(hidden_us > dense_us + 5);
}

static void fusion_saves_its_traffic(void) {
  const char *inputs = "%a: bf16[268435456], %b: bf16[268435456]";
  double apart_us = device_us(inputs, "%s = silu %a\n%y = mul %s, %b");
  double fused_us = device_us(
      inputs,
      "%y = fused_elementwise %a, %b (%p, %q) {\n%s = silu %p\n%t = mul %s, %q\nyield %t\n}");
  CU_ASSERT(lies_in(fused_us / apart_us, 0.55, 0.65)); /* Three tensors for five. */
}

static void attention_skips_what_it_may(void) {
  const char *inputs = "%q: bf16[4,32,8192,128], %k: bf16[4,8,8192,128], %v: bf16[4,8,8192,128]";
  double peak_us = 4.0 * 4 * 32 * 8192 * 8192 * 128 / HALF_FLOPS_PER_US;
  double full_us = device_us(inputs, "%y = attention %q, %k, %v");
  double causal_us = device_us(inputs, "%y = attention %q, %k, %v {causal = true}");
  double window_us = device_us(inputs, "%y = attention %q, %k, %v {causal = true, window = 1024}");
  CU_ASSERT(lies_in(full_us / peak_us, 1.2, 2));
  CU_ASSERT(lies_in(causal_us / full_us, 0.48, 0.6));
  CU_ASSERT(lies_in(window_us / causal_us, 0.23, 0.4)); /* 23% of the scores. */
}

/* With one sequence, the keys have to be split to reach every SM. */
static void decoding_streams_the_cache(void) {
  const char *body = "%y = attention %q, %k, %v";
  double cache_us = 2.0 * 2 * 64 * 8 * 8192 * 128 / BYTES_PER_US;
  double many_us =
      device_us("%q: bf16[64,32,1,128], %k: bf16[64,8,8192,128], %v: bf16[64,8,8192,128]", body);
  double one_us =
      device_us("%q: bf16[1,32,1,128], %k: bf16[1,8,524288,128], %v: bf16[1,8,524288,128]", body);
  CU_ASSERT(lies_in(many_us / cache_us, 1.05, 1.3));
  CU_ASSERT(lies_in(one_us / cache_us, 1.05, 1.3));
}

static void causal_attention_reads_a_longer_cache(void) {
  const char *full = "%y = attention %q, %k, %v",
             *causal = "%y = attention %q, %k, %v {causal = true}";
  const char *step = "%q: bf16[8,32,1,128], %k: bf16[8,8,4096,128], %v: bf16[8,8,4096,128]";
  const setup b200 = {"b200", "graph"};
  CU_ASSERT_EQUAL(times_of_body(b200, step, causal).middle, times_of_body(b200, step, full).middle);
  const char *chunk = "%q: bf16[8,32,2048,128], %k: bf16[8,8,8192,128], %v: bf16[8,8,8192,128]";
  CU_ASSERT(lies_in(device_us(chunk, causal) / device_us(chunk, full), 0.85, 0.95)); /* 7 in 8. */
}

/* L4 has 72 W for 121 TFLOP/s, and A40 has 300 W for 149.7. */
static void the_power_limit_slows_attention_as_it_does_matmuls(void) {
  const setup l4 = {"L4", "graph"}, a40 = {"A40", "graph"};
  const char *inputs = "%x: bf16[4,32,8192,128], %w: bf16[8192,8192]";
  const char *bodies[] = {"%y = attention %x, %x, %x", "%y = matmul %w, %w"};
  for (size_t i = 0; i < 2; i++) {
    double ratio =
        times_of_body(l4, inputs, bodies[i]).middle / times_of_body(a40, inputs, bodies[i]).middle;
    CU_ASSERT(lies_in(ratio * 121 / 149.7, 1.4, 2.2));
  }
}

static void an_operand_is_quantized_once(void) {
  const char *body = "%y = matmul %q, %w";
  double hidden_us = device_us("%q: f8e4m3[8192,8192], %w: f8e4m3[8192,256]", body);
  double written_us = device_us("%x: bf16[8192,8192], %w: f8e4m3[8192,256]",
                                "%q = cast %x {to = f8e4m3}\n%y = matmul %q, %w");
  CU_ASSERT(lies_in(written_us / hidden_us, 0.6, 1.1));
}

static void a_scalar_input_costs_what_a_constant_does(void) {
  times given = times_of_body(eager, "%x: f32[4096], %c: f32[]", "%y = mul %x, %c");
  times fixed =
      times_of_body(eager, "%x: f32[4096]", "%c = const {value = 2.0} : f32[]\n%y = mul %x, %c");
  CU_ASSERT(lies_in(given.middle / fixed.middle, 0.99, 1.01));
}

static void every_kernel_has_a_finite_time_inside_its_range(void) {
  static const char *const bodies[] = {
      "%y = gelu %x",
      "%y = pow %x, %x",
      "%y = dropout %x {p = 0.1}",
      "%y = softmax %x",
      "%y = log_softmax %x {dim = 1}",
      "%y = layer_norm %x, %w, %w",
      "%y = rms_norm %x, %w",
      "%y = group_norm %x {groups = 1}",
      "%y = reduce_mean %x {dims = [0, 2]}",
      "%y = cumsum %x {dim = 3}",
      "%y, %at = top_k %x {k = 1}",
      "%y = concat %x, %x {dim = 1}",
      "%y = pad %x {pads = [0, 0, 0, 1, 0, 0, 0, 1]}",
      "%y = gather %x, %i {dim = 3}",
      "%y = max_pool %x {kernel = [1, 1]}",
      "%y = avg_pool %x {kernel = [1, 1]}",
      "%y = attention %x, %x, %x {causal = true}",
  };
  static const char *const inputs[] = {
      "%x: param f32[1,1,1,1], %w: param f32[1], %i: i64[1]",
      "%x: param f64[0,3,5,7], %w: param f64[7], %i: i64[0]",
      "%x: param f16[4096,512,65536,4099], %w: param f16[4099], %i: i64[9]",
  };
  static const setup setups[] = {
      {"p4", "eager", true}, {"mi210", "graph", true}, {"b200", "eager"}};
  for (size_t i = 0; i < sizeof bodies / sizeof *bodies; i++) {
    for (size_t j = 0; j < sizeof inputs / sizeof *inputs; j++) {
      for (size_t k = 0; k < sizeof setups / sizeof *setups; k++) {
        times t = times_of_body(setups[k], inputs[j], bodies[i]);
        CU_ASSERT(isfinite(t.high) && t.low >= 0 && lies_in(t.middle, t.low, t.high));
        CU_ASSERT(t.middle == 0 || (t.low < t.high && t.high < 5 * t.low));
      }
    }
  }
}

CU_TestInfo unit_tests[] = {
    UNIT_TEST(the_host_shows_only_when_the_gpu_runs_dry),
    UNIT_TEST(a_long_kernel_hides_the_launches_behind_it),
    UNIT_TEST(large_streams_run_near_the_bandwidth),
    UNIT_TEST(a_long_row_is_read_again),
    UNIT_TEST(l2_serves_what_was_just_used),
    UNIT_TEST(strides_cost_time),
    UNIT_TEST(a_large_broadcast_operand_is_read_again),
    UNIT_TEST(a_matmul_copies_what_blas_cannot_read),
    UNIT_TEST(fusion_saves_its_traffic),
    UNIT_TEST(attention_skips_what_it_may),
    UNIT_TEST(decoding_streams_the_cache),
    UNIT_TEST(causal_attention_reads_a_longer_cache),
    UNIT_TEST(the_power_limit_slows_attention_as_it_does_matmuls),
    UNIT_TEST(an_operand_is_quantized_once),
    UNIT_TEST(a_scalar_input_costs_what_a_constant_does),
    UNIT_TEST(every_kernel_has_a_finite_time_inside_its_range),
    CU_TEST_INFO_NULL,
};
