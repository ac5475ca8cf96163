/* Physical properties of predicted times, which any refit must keep. */
#include "cost/model/model.h"
#include "cost/model/rates.h"
#include "support/kernels.h"
#include "support/served.h"

#include <math.h>
#include <stdio.h>

static const gir_time_settings replayed = {.launch = GIR_LAUNCH_GRAPH};

static const gir_gpu *gpu_named(const char *name) {
  const gir_gpu *gpu = NULL;
  gir_diags *diags = gir_diags_new();
  CU_ASSERT_EQUAL_FATAL(gir_gpu_find(&gpu, name, diags), GIR_OK);
  gir_diags_free(diags);
  return gpu;
}

static gir_kernel matmul(const char *dtype, long batch, long m, long n, long k) {
  char inputs[256];
  snprintf(inputs, sizeof inputs, "%%a: %s[%ld,%ld,%ld], %%b: %s[%ld,%ld,%ld]", dtype, batch, m, k,
           dtype, batch, k, n);
  return kernel_of(inputs, "matmul %a, %b");
}

static gir_prediction predict_with(const gir_gpu *gpu, gir_time_settings settings,
                                   gir_kernel kernel) {
  gir_time_model model;
  gir_time_model_init(&model, gpu, settings);
  return gir_predict_kernel(&model, &kernel);
}

static double time_on(const char *name, gir_kernel kernel) {
  return predict_with(gpu_named(name), replayed, kernel).time_us;
}

static double share_of_peak(const char *name, gir_kernel kernel) {
  return gir_roofline_us(&kernel, gpu_named(name), true, false) / time_on(name, kernel);
}

static long random_size(unit_random *random, int most_bits) {
  long top = 1L << unit_random_between(random, 0, most_bits);
  return unit_random_between(random, 0, 1) ? top : unit_random_between(random, (top + 1) / 2, top);
}

static const char *const dtypes[] = {"f64", "f32", "f16", "bf16", "f8e4m3", "i8", "i32"};

static void no_matmul_beats_the_peak_or_cold_memory(void) {
  unit_random random = {1};
  for (size_t i = 0; i < 700; i++) {
    long sizes[] = {random_size(&random, 10), random_size(&random, 20), random_size(&random, 20),
                    random_size(&random, 20)};
    gir_kernel kernel =
        matmul(dtypes[i % GIR_COUNT_OF(dtypes)], sizes[0], sizes[1], sizes[2], sizes[3]);
    kernel.cold_bytes = kernel.bytes - kernel.matmul.result_bytes;
    const gir_gpu *gpu;
    for (size_t g = 0; (gpu = gir_gpu_at(g)); g++) {
      double least_us = fmax(kernel.flops / gir_product_unit(gpu, kernel.dtype, false).flops_per_us,
                             kernel.cold_bytes / gir_memory_bytes_per_us(gpu));
      gir_prediction time = predict_with(gpu, replayed, kernel);
      CU_ASSERT(isfinite(time.time_us) && time.time_us > least_us);
      CU_ASSERT(time.range.low > 0 && time.range.low <= 1 && time.range.high >= 1);
    }
  }
}

/* Libraries do have shapes that are slower than larger ones, so the model may too, a little. */
static void doubling_a_size_never_saves_much(void) {
  unit_random random = {2};
  for (size_t i = 0; i < 400; i++) {
    long s[4];
    for (size_t axis = 0; axis < 4; axis++)
      s[axis] = (axis ? 32L : 2L) << unit_random_between(&random, 0, axis ? 12 : 8);
    s[0] = i % 8 < 4 || i % 4 == 0 ? s[0] : 1;
    const char *dtype = i / 8 % 2 ? "f32" : "bf16";
    gir_kernel small = matmul(dtype, s[0], s[1], s[2], s[3]);
    s[i % 4] *= 2;
    gir_kernel large = matmul(dtype, s[0], s[1], s[2], s[3]);
    const gir_gpu *gpu;
    for (size_t g = 0; (gpu = gir_gpu_at(g)); g++)
      CU_ASSERT(is_between(time_on(gpu->name, large) / time_on(gpu->name, small), 0.75, 6));
  }
}

static void large_products_come_near_the_peak(void) {
  const gir_gpu *gpu;
  for (size_t g = 0; (gpu = gir_gpu_at(g)); g++) {
    CU_ASSERT(is_between(share_of_peak(gpu->name, matmul("f32", 1, 8192, 8192, 4096)), 0.3, 1));
    CU_ASSERT(is_between(share_of_peak(gpu->name, matmul("f16", 1, 8192, 8192, 4096)), 0.3, 1));
    CU_ASSERT(is_between(share_of_peak(gpu->name, matmul("f16", 1, 1, 32768, 4096)), 0.55, 1));
    CU_ASSERT(is_between(share_of_peak(gpu->name, matmul("f32", 512, 1, 4096, 128)), 0.5, 1));
  }
}

static void it_says_what_bounds_it(void) {
  const gir_gpu *h100 = gpu_named("h100");
  CU_ASSERT_EQUAL(predict_with(h100, replayed, matmul("bf16", 1, 4096, 4096, 4096)).bound,
                  GIR_BOUND_COMPUTE);
  CU_ASSERT_EQUAL(predict_with(h100, replayed, matmul("bf16", 1, 4, 8192, 8192)).bound,
                  GIR_BOUND_MEMORY);
  CU_ASSERT_EQUAL(predict_with(h100, replayed, matmul("bf16", 1, 32, 32, 32)).bound,
                  GIR_BOUND_LATENCY);
  gir_kernel broadcast = kernel_of("%x: f16[8192,4096], %w: f16[4096]", "mul %x, %w");
  CU_ASSERT_EQUAL(predict_with(h100, replayed, broadcast).bound, GIR_BOUND_MEMORY);
}

/* A100 has 108 SMs, which 9 x 12 tiles of 128 x 256 fill exactly. */
static void one_more_row_starts_another_wave(void) {
  double full = time_on("a100", matmul("bf16", 1, 9L * 128, 12L * 256, 4096));
  double spilled = time_on("a100", matmul("bf16", 1, 9L * 128 + 1, 12L * 256, 4096));
  CU_ASSERT(is_between(spilled / full, 1.15, 2));
}

static void a_long_sum_is_split_over_sms(void) {
  CU_ASSERT(is_between(share_of_peak("h100", matmul("bf16", 1, 128, 128, 1L << 20)), 0.4, 1));
}

/* On A100, 21 x 97 x 4693 is over before the call has returned, at 60 us. */
static void few_rows_of_f32_stream_their_weight(void) {
  CU_ASSERT(is_between(time_on("A100-PCIE-40GB", matmul("f32", 1, 21, 97, 4693)), 5, 30));
  const gir_gpu *gpu;
  for (size_t g = 0; (gpu = gir_gpu_at(g)); g++)
    CU_ASSERT(is_between(share_of_peak(gpu->name, matmul("f32", 1, 1, 8192, 4096)), 0.45, 1.5));
}

static void geforce_comes_nearer_its_halved_peak(void) {
  gir_kernel square = matmul("f16", 1, 8192, 8192, 8192);
  CU_ASSERT(is_between(share_of_peak("4090", square), 0.83, 1));
  CU_ASSERT(is_between(share_of_peak("3090", square), 0.83, 1));
}

static void tensor_cores_need_aligned_rows(void) {
  double odd = time_on("a100", matmul("bf16", 1, 8192, 50257, 768));
  CU_ASSERT(is_between(odd / time_on("a100", matmul("bf16", 1, 8192, 50304, 768)), 1.5, 4));
}

static void each_dtype_has_its_unit(void) {
  gir_kernel f32 = matmul("f32", 1, 8192, 8192, 8192);
  gir_time_settings tf32 = {.tf32 = true};
  double tf32_us = predict_with(gpu_named("h100"), tf32, f32).time_us;
  double bf16_us = time_on("h100", matmul("bf16", 1, 8192, 8192, 8192));
  CU_ASSERT(is_between(time_on("h100", f32) / tf32_us, 4, 8));
  CU_ASSERT(is_between(tf32_us / bf16_us, 1.7, 2.6));
  CU_ASSERT(is_between(bf16_us / time_on("h100", matmul("f8e4m3", 1, 8192, 8192, 8192)), 1.2, 2));
  CU_ASSERT_EQUAL(predict_with(gpu_named("v100"), tf32, f32).time_us, time_on("v100", f32));
}

static void bf16_has_no_tensor_cores_before_ampere(void) {
  gir_kernel bf16 = matmul("bf16", 1, 8192, 8192, 8192), f16 = matmul("f16", 1, 8192, 8192, 8192);
  CU_ASSERT(is_between(bf16.flops / time_on("v100", bf16) / 1e6, 8, 15.7));
  CU_ASSERT(is_between(time_on("t4", bf16) / time_on("t4", f16), 4, 10));
  CU_ASSERT(is_between(time_on("a100", bf16) / time_on("a100", f16), 0.9, 1));
}

static void a_lower_power_limit_slows_only_arithmetic(void) {
  gir_gpu capped = *gpu_named("h100");
  capped.watts /= 2;
  gir_kernel square = matmul("bf16", 1, 8192, 8192, 8192),
             skinny = matmul("bf16", 1, 1, 8192, 8192);
  CU_ASSERT(is_between(predict_with(&capped, replayed, square).time_us / time_on("h100", square),
                       1.25, 2));
  CU_ASSERT(is_between(predict_with(&capped, replayed, skinny).time_us / time_on("h100", skinny), 1,
                       1.02));
}

static void l2_holds_only_warm_weights(void) {
  gir_kernel warm = matmul("bf16", 1, 1, 2048, 2048), cold = warm;
  cold.cold_bytes = cold.bytes;
  CU_ASSERT(is_between(time_on("L40S", cold) / time_on("L40S", warm), 1.5, 4));
}

static void weights_are_read_at_their_width(void) {
  double plain = time_on("h100", matmul("bf16", 1, 1, 16384, 8192));
  gir_kernel i4 = kernel_of("%x: bf16[1,8192], %w: i4[16384,8192], %s: bf16[16384,64]",
                            "quantized_matmul %x, %w, %s");
  CU_ASSERT(is_between(plain / time_on("h100", i4), 2.5, 4));
  gir_kernel experts = kernel_of("%x: bf16[2,8192], %w: bf16[8,16384,8192], %e: i64[2]",
                                 "grouped_matmul %x, %w, %e {picks = 2}");
  CU_ASSERT(is_between(time_on("h100", experts) / plain, 1.8, 2.2));
}

static void a_new_gpu_takes_after_its_relatives(void) {
  static const gir_fitted_row table[] = {{"all"},    {"nvidia"}, {"hopper"}, {"sm_90"},
                                         {"sm_100"}, {"Old"},    {0}};
  static const char *const expected[][3] = {
      {"Old", "sm_90", "Old"},     {"New", "sm_90", "sm_90"},   {"New", "sm_95", "hopper"},
      {"New", "sm_103", "sm_100"}, {"New", "sm_121", "nvidia"}, {"New", "gfx942", "all"},
      {"New", "", "all"}};
  for (size_t i = 0; i < GIR_COUNT_OF(expected); i++) {
    gir_gpu gpu = {.name = expected[i][0], .arch = expected[i][1]};
    ASSERT_TEXT(gir_fitted_for(table, NULL, 0, &gpu).scope, expected[i][2]);
  }
}

static void more_bandwidth_on_the_same_chip_never_costs_time(void) {
  const gir_gpu *h100 = gpu_named("h100"), *h200 = gpu_named("h200");
  unit_random random = {3};
  for (size_t i = 0; i < 200; i++) {
    gir_kernel kernel = matmul(i % 2 ? "f32" : "bf16", 1, random_size(&random, 14),
                               random_size(&random, 14), random_size(&random, 14));
    gir_prediction older = gir_predict_lone_kernel(h100, &kernel);
    gir_prediction newer = gir_predict_lone_kernel(h200, &kernel);
    CU_ASSERT(is_between(newer.time_us / older.time_us, 3350.0 / 4800, 1.01));
    CU_ASSERT_EQUAL(newer.lead_us, older.lead_us);
    /* Only the older was measured. */
    CU_ASSERT(newer.range.high / newer.range.low > older.range.high / older.range.low);
  }
}

/* In these, `T` stands for a dtype, and each of `A` to `D` for a size. */
static const char *const kernel_templates[][2] = {
    {"%a: T[A,B], %b: T[B,C]", "matmul %a, %b"},
    {"%a: T[D,A,B], %b: T[D,B,C]", "matmul %a, %b"},
    {"%x: T[A,1024], %w: i4[C,1024], %s: T[C,8]", "quantized_matmul %x, %w, %s"},
    {"%x: T[A,B], %w: f8e4m3[C,B], %s: T[C,1]", "quantized_matmul %x, %w, %s"},
    {"%x: T[A,B], %w: T[D,C,B], %e: i64[A]", "grouped_matmul %x, %w, %e"},
    {"%x: T[D,B,28,28], %w: T[C,B,3,3]", "conv %x, %w"},
    {"%x: T[D,B,A], %w: T[C,B,1]", "conv %x, %w"},
    {"%x: T[D,B,14,14], %w: T[B,C,5,5]", "conv_transpose %x, %w"},
    {"%d: T[D,C,12,12], %x: T[D,B,14,14]", "conv_weight_grad %d, %x {shape = [C, B, 3, 3]}"},
    {"%x: T[D,B,56,56], %w: T[B,1,3,3]", "conv %x, %w {groups = B}"},
    {"%x: T[D,B,56,56]",
     "conv_weight_grad %x, %x {pads = [1, 1, 1, 1], groups = B, shape = [B, 1, 3, 3]}"},
    {"%x: T[D,B,28,28], %c: f32[B]", "batch_norm %x, %c, %c, %c, %c {training = true}"},
    {"%x: T[D,B,A], %c: f32[B]", "batch_norm_grad %x, %x, %c, %c, %c {training = true}"},
    {"%x: T[D,32,A]", "group_norm %x {groups = 8}"},
    {"%x: T[D,B,28,28]", "max_pool %x {kernel = [2, 2]}"},
    {"%q: T[D,8,A,128], %k: T[D,2,A,128]", "attention %q, %k, %k {causal = true}"},
    {"%q: T[D,8,1,64], %k: T[D,8,B,64]", "attention %q, %k, %k"},
    {"%s: f32[D,8,64,64], %x: T[D,A,8,64], %g: f32[D,A,8]",
     "%y, %n = delta_rule %s, %x, %x, %x, %g, %g"},
    {"%s: f32[D,B,16,1], %x: T[D,A,B,1], %c: T[D,A,1,16], %a: f32[B,16], %t: T[D,A,B], %d: T[B]",
     "%y, %n = selective_scan %s, %x, %c, %c, %a, %t, %d, %d"},
    {"%x: T[A,B]", "softmax %x"},
    {"%x: T[A,B]", "layer_norm %x"},
    {"%x: T[A,B]", "rms_norm %x"},
    {"%x: T[A,B]", "tanh %x"},
    {"%x: T[A,B], %w: T[B]", "pow %x, %w"},
    {"%x: T[A,B]", "reduce_sum %x {dims = [1]}"},
    {"%x: T[A,B], %i: i64[C]", "gather %x, %i {dim = 1}"},
    {"%x: T[A,B]", "all_reduce %x {devices = 2}"},
    {"%x: T[A,B]", "all_reduce %x {devices = 32}"},
    {"%x: T[A,B]", "all_reduce %x {devices = 8}"},
    {"%x: T[A,B]", "all_gather %x {devices = 2}"},
    {"%x: T[A,B]", "all_gather %x {devices = 8, stride = 2}"},
    {"%x: T[4,A,B]", "reduce_scatter %x {devices = 4}"},
    {"%x: T[16,A,B]", "all_to_all %x {devices = 16}"},
    {"%x: T[2,A,B]", "all_to_all %x {devices = 2}"},
    {"%x: T[A,B]", "send %x {stride = D}"},
};

static const char *filled(gir_buffer *out, const char *text, const char *dtype, const long *sizes) {
  for (; *text; text++) {
    if (*text == 'T')
      gir_buffer_string(out, dtype);
    else if (*text >= 'A' && *text <= 'D')
      gir_buffer_integer(out, sizes[*text - 'A']);
    else
      gir_buffer_char(out, *text);
  }
  return gir_buffer_c_string(out);
}

/* Its text is left in `inputs` and `body`. */
static gir_kernel random_kernel(gir_buffer *inputs, gir_buffer *body, unit_random *random,
                                size_t row) {
  enum { FLOAT_DTYPES = 4, PLAIN_MATMULS = 2 };
  long sizes[] = {random_size(random, 14), random_size(random, 13), random_size(random, 13),
                  random_size(random, 6)};
  int64_t choices = row < PLAIN_MATMULS ? GIR_COUNT_OF(dtypes) : FLOAT_DTYPES;
  const char *dtype = dtypes[unit_random_between(random, 0, choices - 1)];
  gir_kernel kernel = kernel_of(filled(inputs, kernel_templates[row][0], dtype, sizes),
                                filled(body, kernel_templates[row][1], dtype, sizes));
  kernel.library = (gir_library)unit_random_between(random, 0, GIR_LIBRARY_TRITON);
  kernel.cold_bytes = kernel.bytes * (double)unit_random_between(random, 0, 2) / 2;
  return kernel;
}

#define FIGURE(name)                                                                               \
  { #name, offsetof(gir_gpu, name) }
static const struct {
  const char *name;
  size_t offset;
} figures[] = {FIGURE(f32_tflops),      FIGURE(f32_matrix_tflops),
               FIGURE(tf32_tflops),     FIGURE(f16_tflops),
               FIGURE(f8_tflops),       FIGURE(f4_tflops),
               FIGURE(f64_tflops),      FIGURE(f64_matrix_tflops),
               FIGURE(i8_tops),         FIGURE(l2_mib),
               FIGURE(memory_gb_per_s), FIGURE(memory_gib),
               FIGURE(link_gb_per_s),   FIGURE(net_gb_per_s),
               FIGURE(watts),           FIGURE(sms)};
enum { FIGURES_OF_SMS = 10 };

/* More SMs bring their share of each peak and of L2, as in a device file with a base. */
static void scale_figure(gir_gpu *gpu, size_t figure, double factor) {
  if (figures[figure].offset != offsetof(gir_gpu, sms)) {
    *(double *)(void *)((char *)gpu + figures[figure].offset) *= factor;
    return;
  }
  double sms = ceil((double)gpu->sms * factor);
  for (size_t peak = 0; peak < FIGURES_OF_SMS; peak++)
    *(double *)(void *)((char *)gpu + figures[peak].offset) *= sms / (double)gpu->sms;
  gpu->sms = (int64_t)sms;
}

static double random_factor(unit_random *random) {
  return 1 +
         ldexp((double)unit_random_between(random, 1, 16), -(int)unit_random_between(random, 3, 7));
}

/* One of the table's, or one that a device file has made of it. */
static gir_gpu random_gpu(unit_random *random) {
  size_t count = 0;
  while (gir_gpu_at(count))
    count++;
  gir_gpu gpu = *gir_gpu_at((size_t)unit_random_between(random, 0, (int64_t)count - 1));
  if (unit_random_between(random, 0, 3) == 0)
    gpu.name = "one without a base";
  for (int64_t changes = unit_random_between(random, 0, 3); changes > 0; changes--)
    scale_figure(&gpu, (size_t)unit_random_between(random, 0, GIR_COUNT_OF(figures) - 1),
                 pow(random_factor(random), changes % 2 ? -1 : 1));
  return gpu;
}

static void a_gpu_that_is_better_in_one_figure_is_never_slower(void) {
  unit_random random = {4};
  bool has_seen[GIR_FAMILY_COUNT] = {0};
  size_t ops = GIR_COUNT_OF(kernel_templates), kinds = ops + UNIT_SERVED_KINDS;
  for (size_t i = 0; i < 300 * kinds; i++) {
    gir_buffer inputs = {0}, body = {0};
    gir_kernel kernel = i % kinds < ops ? random_kernel(&inputs, &body, &random, i % kinds)
                                        : unit_served_kernel(&body, &random, i % kinds - ops);
    gir_time_settings settings = {.tf32 = unit_random_between(&random, 0, 1)};
    gir_gpu gpu = random_gpu(&random);
    gir_prediction before = predict_with(&gpu, settings, kernel);
    has_seen[gir_formula_of(&kernel, &gpu, settings.tf32)] = true;
    for (size_t figure = 0; figure < GIR_COUNT_OF(figures); figure++) {
      gir_gpu better = gpu;
      scale_figure(&better, figure, random_factor(&random));
      gir_prediction after = predict_with(&better, settings, kernel);
      double ratio = after.time_us / before.time_us;
      if (ratio > 1 + 1e-9)
        printf("\n%s with more %s takes %.4f times as long on %s (%s)\n", gpu.name,
               figures[figure].name, ratio, gir_buffer_c_string(&body),
               gir_buffer_c_string(&inputs));
      CU_ASSERT(ratio <= 1 + 1e-9 && after.lead_us <= before.lead_us);
    }
    gir_buffer_free(&inputs);
    gir_buffer_free(&body);
  }
  for (gir_family_id family = 0; family < GIR_FAMILY_COUNT; family++)
    CU_ASSERT(has_seen[family] || !gir_families[family]->predict);
}

/* A table that is older than its formula has a zero where it lacks a constant, or one too many. */
static void every_table_matches_its_formula(void) {
  for (gir_family_id id = 0; id < GIR_FAMILY_COUNT; id++) {
    const gir_family *family = gir_families[id];
    CU_ASSERT(family->constant_count < GIR_MAX_CONSTANTS);
    for (const gir_fitted_row *row = family->fitted; row && row->scope; row++) {
      for (size_t i = 0; i < family->constant_count; i++)
        CU_ASSERT(row->values[i] != 0 || family->specs[i].prior == 0);
      CU_ASSERT_EQUAL(row->values[family->constant_count], 0);
    }
  }
}

static void conv_passes_share_one_shape(void) {
  const char *inputs = "%x: f32[8,64,56,56], %w: f32[96,32,3,5], %d: f32[8,96,27,52]";
  gir_kernel passes[] = {
      kernel_of(inputs, "conv %x, %w {strides = [2, 1], groups = 2}"),
      kernel_of(inputs,
                "conv_transpose %d, %w {strides = [2, 1], groups = 2, output_padding = [1, 0]}"),
      kernel_of(inputs,
                "conv_weight_grad %d, %x {strides = [2, 1], groups = 2, shape = [96, 32, 3, 5]}"),
  };
  for (size_t i = 0; i < GIR_COUNT_OF(passes); i++) {
    const gir_conv_shape *s = &passes[i].conv;
    CU_ASSERT(passes[i].family == GIR_FAMILY_CONV && s->pass == i && !s->is_plain_square);
    CU_ASSERT(s->batch == 8 && s->groups == 2 && s->inputs == 32 && s->outputs == 48);
    CU_ASSERT(s->input_pixels == 56 * 56 && s->rows == 27 && s->columns == 52);
    CU_ASSERT(s->height == 3 && s->width == 5 && s->stride == 2);
  }
}

static void only_winograd_beats_the_peak(void) {
  const char *inputs = "%x: f32[64,256,32,32], %w: f32[256,256,3,3]";
  gir_kernel plain = kernel_of(inputs, "conv %x, %w {pads = [1, 1, 1, 1]}");
  gir_kernel dilated = kernel_of(inputs, "conv %x, %w {pads = [2, 2, 2, 2], dilations = [2, 2]}");
  CU_ASSERT(is_between(share_of_peak("v100", plain), 1.5, 4));
  const gir_gpu *gpu;
  for (size_t g = 0; (gpu = gir_gpu_at(g)); g++)
    CU_ASSERT(is_between(share_of_peak(gpu->name, dilated), 0.25, 1));
}

static void one_small_image_is_split_over_sms(void) {
  gir_kernel conv =
      kernel_of("%x: f16[1,512,7,7], %w: f16[512,512,3,3]", "conv %x, %w {pads = [1, 1, 1, 1]}");
  conv.conv.is_channels_last = true;
  CU_ASSERT(
      is_between(time_on("a100", conv) / time_on("a100", matmul("f16", 1, 49, 512, 4608)), 1, 3));
}

static void unmeasured_convolutions_stay_near_their_roofline(void) {
  gir_kernel kernels[] = {
      kernel_of("%x: bf16[16,1280,3000], %w: bf16[1280,1280,3]", "conv %x, %w {strides = [2]}"),
      kernel_of("%x: f32[2,64,32,64,64], %w: f32[64,64,3,3,3]", "conv %x, %w"),
      kernel_of("%x: f32[64,3,224,224], %w: f32[768,3,16,16]", "conv %x, %w {strides = [16, 16]}"),
  };
  const gir_gpu *gpu;
  for (size_t i = 0; i < GIR_COUNT_OF(kernels); i++)
    for (size_t g = 0; (gpu = gir_gpu_at(g)); g++)
      CU_ASSERT(is_between(share_of_peak(gpu->name, kernels[i]), 0.15, 1));
}

CU_TestInfo unit_tests[] = {
    UNIT_TEST(no_matmul_beats_the_peak_or_cold_memory),
    UNIT_TEST(doubling_a_size_never_saves_much),
    UNIT_TEST(large_products_come_near_the_peak),
    UNIT_TEST(it_says_what_bounds_it),
    UNIT_TEST(one_more_row_starts_another_wave),
    UNIT_TEST(a_long_sum_is_split_over_sms),
    UNIT_TEST(few_rows_of_f32_stream_their_weight),
    UNIT_TEST(geforce_comes_nearer_its_halved_peak),
    UNIT_TEST(tensor_cores_need_aligned_rows),
    UNIT_TEST(each_dtype_has_its_unit),
    UNIT_TEST(bf16_has_no_tensor_cores_before_ampere),
    UNIT_TEST(a_lower_power_limit_slows_only_arithmetic),
    UNIT_TEST(l2_holds_only_warm_weights),
    UNIT_TEST(weights_are_read_at_their_width),
    UNIT_TEST(a_new_gpu_takes_after_its_relatives),
    UNIT_TEST(more_bandwidth_on_the_same_chip_never_costs_time),
    UNIT_TEST(a_gpu_that_is_better_in_one_figure_is_never_slower),
    UNIT_TEST(every_table_matches_its_formula),
    UNIT_TEST(conv_passes_share_one_shape),
    UNIT_TEST(only_winograd_beats_the_peak),
    UNIT_TEST(one_small_image_is_split_over_sms),
    UNIT_TEST(unmeasured_convolutions_stay_near_their_roofline),
    CU_TEST_INFO_NULL,
};
