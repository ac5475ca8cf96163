/* Memory formats, and the kernels and scratch memory that PyTorch has for images. The expected
 * kernels and workspaces are those that its profiler and its allocator show on an H100. */
#include "analysis/formats.h"
#include "cost/framework/images.h"
#include "cost/model/model.h"
#include "support/unit.h"

#include <stdio.h>

#define LAST GIR_IMAGES_CHANNELS_LAST
#define GIVEN GIR_IMAGES_AS_OPERANDS

/* What becomes of the last op of a graph, whose result is %y. */
typedef struct outcome {
  bool is_channels_last, shares_storage;
  gir_kernels kernels;
  gir_scratch scratch;
  double time_us;
} outcome;

static outcome run(gir_image_format images, const char *inputs, const char *body) {
  char text[1024];
  snprintf(text, sizeof text, "graph @g(%s) {\n%s\nret %%y\n}", inputs, body);
  gir_graph *graph = unit_parse(text);
  const gir_gpu *gpu = gir_gpu_look_up("h100");
  gir_layout layout;
  gir_work_counter counter;
  gir_dispatcher dispatcher;
  gir_layout_options options = {.overwrites_inputs = true, .images = images};
  CU_ASSERT_EQUAL_FATAL(gir_layout_compute(&layout, graph, options, NULL), GIR_OK);
  CU_ASSERT_FATAL(gir_work_counter_init(&counter, &layout.arena, &layout));
  CU_ASSERT_FATAL(gir_dispatcher_init(&dispatcher, &layout.arena, &layout, gpu));
  const gir_op *op = gir_value_producer(graph, graph->outputs.items[0].value);
  outcome o = {gir_lies_channels_last(&layout, op->first_result),
               layout.values[op->first_result].storage == layout.values[op->operands[0]].storage,
               .scratch = gir_image_scratch(&layout, op, true)};
  gir_work work = gir_count_work(&counter, op);
  gir_dispatch(&o.kernels, &dispatcher, op, &work);
  gir_time_model model;
  gir_time_model_init(&model, gpu, (gir_time_settings){.conv_tf32 = true});
  for (size_t i = 0; i < o.kernels.count; i++)
    o.time_us += gir_predict_kernel(&model, &o.kernels.items[i]).time_us;
  gir_layout_free(&layout);
  gir_graph_free(graph);
  return o;
}

static void ops_pass_on_the_format(void) {
  static const struct {
    const char *op;
    bool keeps;
  } cases[] = {{"conv %x, %w", true},
               {"conv_transpose %x, %w", true},
               {"batch_norm %x, %c, %c, %c, %c", true},
               {"max_pool %x {kernel = [2, 2]}", true},
               {"avg_pool %x {kernel = [2, 2]}", true},
               {"resize %x {shape = [2, 8, 12, 12]}", true},
               {"pad %x {pads = [0, 0, 1, 1, 0, 0, 1, 1]}", true},
               {"concat %x, %x {dim = 1}", true},
               {"concat %x, %row_major {dim = 1}", false},
               {"group_norm %x {groups = 2}", false},
               {"conv %row_major, %w", false}};
  const char *inputs = "%t: f32[2,6,6,8], %row_major: f32[2,8,6,6], %w: f32[8,8,3,3], %c: f32[8]";
  for (size_t i = 0; i < GIR_COUNT_OF(cases); i++) {
    char body[256];
    snprintf(body, sizeof body, "%%x = transpose %%t {perm = [0, 3, 1, 2]}\n%%y = %s", cases[i].op);
    CU_ASSERT_EQUAL(run(GIVEN, inputs, body).is_channels_last, cases[i].keeps);
    CU_ASSERT_FALSE(run(GIR_IMAGES_ROW_MAJOR, inputs, body).is_channels_last);
  }
}

static void filters_bring_the_format_back_after_a_group_norm(void) {
  outcome o = run(LAST, "%x: f16[2,8,6,6], %w: param f16[8,8,1,1]",
                  "%n = group_norm %x {groups = 2}\n%y = conv %n, %w");
  CU_ASSERT(o.is_channels_last && o.kernels.count == 2);
  CU_ASSERT_EQUAL(o.scratch.bytes, INT64_C(2) * 8 * 6 * 6 * 2);
}

static gir_library library_of(gir_image_format images, const char *inputs, const char *body) {
  outcome o = run(images, inputs, body);
  CU_ASSERT_EQUAL(o.kernels.count, 1);
  return o.kernels.items[0].library;
}

static void libraries_go_by_dtype_and_format(void) {
  const char *norm = "%y = batch_norm %x, %c, %c, %c, %c {training = true}";
  CU_ASSERT(library_of(GIVEN, "%x: f32[4,8,6,6], %c: f32[8]", norm) == GIR_LIBRARY_CUDNN);
  CU_ASSERT(library_of(GIVEN, "%x: f16[4,8,6,6], %c: f32[8]", norm) == GIR_LIBRARY_CUDNN);
  CU_ASSERT(library_of(GIVEN, "%x: f16[4,8,6,6], %c: f16[8]", norm) == GIR_LIBRARY_DEFAULT);
  CU_ASSERT(library_of(LAST, "%x: bf16[4,8,6,6], %c: f32[8]", norm) == GIR_LIBRARY_DEFAULT);

  const char *dense = "%y = conv %x, %w {groups = 72}";
  const char *strided = "%y = conv %x, %w {groups = 72, strides = [2, 2]}";
  const char *f16 = "%x: f16[256,72,56,56], %w: f16[72,1,3,3]";
  const char *bf16 = "%x: bf16[256,72,56,56], %w: bf16[72,1,3,3]";
  CU_ASSERT(library_of(GIVEN, f16, dense) == GIR_LIBRARY_CUDNN);
  CU_ASSERT(library_of(GIVEN, f16, strided) == GIR_LIBRARY_DEFAULT);
  CU_ASSERT(library_of(GIVEN, bf16, dense) == GIR_LIBRARY_DEFAULT);
  CU_ASSERT(library_of(LAST, bf16, strided) == GIR_LIBRARY_CUDNN);
}

static void a_bias_is_added_apart_but_not_by_pytorchs_own_kernel(void) {
  const char *inputs = "%x: bf16[4,64,8,8], %w: bf16[64,64,3,3], %d: bf16[64,1,3,3], %b: bf16[64]";
  CU_ASSERT_EQUAL(run(GIVEN, inputs, "%y = conv %x, %w, %b").kernels.count, 2);
  CU_ASSERT_EQUAL(run(GIVEN, inputs, "%y = conv %x, %d, %b {groups = 64}").kernels.count, 1);
  CU_ASSERT_EQUAL(run(LAST, inputs, "%y = conv %x, %d, %b {groups = 64}").kernels.count, 2);

  const char *linear = "%x: bf16[4,8,8], %w: bf16[8,8], %b: bf16[8]";
  CU_ASSERT_EQUAL(run(GIVEN, linear, "%y = matmul %x, %w, %b").kernels.count, 1);
  outcome o = run(GIVEN, linear, "%t = transpose %x {perm = [1, 0, 2]}\n%y = matmul %t, %w, %b");
  CU_ASSERT(o.kernels.count == 2 && o.kernels.items[1].family == GIR_FAMILY_ELEMENTWISE);
}

static void row_major_tensors_go_through_the_workspace(void) {
  const char *inputs = "%x: f32[128,64,56,56], %w: f32[64,64,3,3], %p: f32[64,64,1,1]";
  const char *conv = "%y = conv %x, %w {pads = [1, 1, 1, 1]}";
  outcome row_major = run(GIVEN, inputs, conv), last = run(LAST, inputs, conv);
  CU_ASSERT_DOUBLE_EQUAL((double)row_major.scratch.workspace_bytes, 205668499, 1000);
  CU_ASSERT(last.scratch.workspace_bytes == 0 && last.time_us < 0.7 * row_major.time_us);
  CU_ASSERT_EQUAL(run(GIVEN, inputs, "%y = conv %x, %p").scratch.workspace_bytes, 0);
  const char *gradient = "%y = conv_weight_grad %x, %x {shape = [64, 64, 1, 1]}";
  CU_ASSERT_DOUBLE_EQUAL((double)run(GIVEN, inputs, gradient).scratch.workspace_bytes, 2097552,
                         1000);
}

static void a_max_pool_always_makes_its_indices(void) {
  outcome o =
      run(GIVEN, "%x: f16[2,4,8,8]", "%y = max_pool %x {kernel = [2, 2], strides = [2, 2]}");
  CU_ASSERT_EQUAL(o.scratch.bytes, INT64_C(2) * 4 * 4 * 4 * 8);
}

static void few_channels_leave_a_row_major_batch_norm_few_blocks(void) {
  const char *norm = "%y = batch_norm %x, %c, %c, %c, %c {training = true}";
  double few = run(GIVEN, "%x: f32[256,16,112,112], %c: f32[16]", norm).time_us;
  double more = run(GIVEN, "%x: f32[256,64,112,112], %c: f32[64]", norm).time_us;
  CU_ASSERT(more < 1.3 * few);
  CU_ASSERT(run(LAST, "%x: f32[256,16,112,112], %c: f32[16]", norm).time_us < few / 3);
}

static void an_in_place_op_takes_its_operands_storage_or_clones_it(void) {
  const char *x = "%x: f32[64,64]";
  outcome o = run(GIVEN, x, "%h = neg %x\n%y = silu %h {in_place = true}");
  CU_ASSERT(o.shares_storage && o.kernels.count == 1);
  o = run(GIVEN, x, "%h = neg %x\n%y = silu %h {in_place = true}\n%g = neg %h {phase = backward}");
  CU_ASSERT(!o.shares_storage && o.kernels.count == 2);
  CU_ASSERT_FALSE(run(GIVEN, x, "%h = neg %x\n%y = silu %h").shares_storage);
  CU_ASSERT_FALSE(run(GIVEN, x, "%y = silu %x {in_place = true}").shares_storage);
}

CU_TestInfo unit_tests[] = {UNIT_TEST(ops_pass_on_the_format),
                            UNIT_TEST(filters_bring_the_format_back_after_a_group_norm),
                            UNIT_TEST(libraries_go_by_dtype_and_format),
                            UNIT_TEST(a_bias_is_added_apart_but_not_by_pytorchs_own_kernel),
                            UNIT_TEST(row_major_tensors_go_through_the_workspace),
                            UNIT_TEST(a_max_pool_always_makes_its_indices),
                            UNIT_TEST(few_channels_leave_a_row_major_batch_norm_few_blocks),
                            UNIT_TEST(an_in_place_op_takes_its_operands_storage_or_clones_it),
                            CU_TEST_INFO_NULL};
