/* What a binding uses: the tables of options, one call for each tool, and the result as a tree. */
#include "support/base.h"
#include "support/unit.h"

#include <math.h>

#define EXAMPLES GIR_SOURCE_DIR "/docs/examples/"

static const char layer[] = "graph @layer(%x: f32[batch,784], %w: param f32[784,128]) {\n"
                            "  %y = matmul %x, %w\n"
                            "  ret %y\n"
                            "}\n";
static const gir_subject layer_in_memory = {.data = layer, .size = sizeof layer - 1};
enum { FLOPS_PER_SAMPLE = 2 * 784 * 128 };

/* `settings` are names and values in turn, and end with NULL. */
static gir_result *analyze(const gir_subject *subject, const gir_subject *changed, const char *dim,
                           const char *const *settings) {
  gir_bindings *dims = gir_bindings_new();
  gir_cost_options *options = gir_cost_options_new();
  gir_diags *diags = gir_diags_new();
  if (dim)
    CU_ASSERT_EQUAL(gir_bindings_set_option(dims, "dim", dim, diags), GIR_OK);
  for (; *settings; settings += 2)
    CU_ASSERT_EQUAL(gir_cost_options_set(options, settings[0], settings[1], diags), GIR_OK);
  gir_result *result;
  gir_status status = gir_analyze_cost(&result, subject, changed, dims, options, diags);
  ASSERT_TEXT(gir_diags_text(diags), "");
  gir_diags_free(diags);
  gir_cost_options_free(options);
  gir_bindings_free(dims);
  CU_ASSERT_EQUAL_FATAL(status, GIR_OK);
  return result;
}

#define SETTINGS(...) ((const char *const[]){__VA_ARGS__, NULL})

static const gir_json *root_of(gir_result *result) {
  const gir_json *root;
  CU_ASSERT_EQUAL_FATAL(gir_result_json(&root, result, NULL), GIR_OK);
  return root;
}

static double number_at(const gir_json *root, const char *path) {
  return gir_json_number(gir_json_find(root, path));
}

static void a_result_can_be_walked(void) {
  gir_result *result = analyze(&layer_in_memory, NULL, "batch=8", SETTINGS("device", "a100"));
  const gir_json *root = root_of(result), *ops = gir_json_member(root, "ops");
  CU_ASSERT_PTR_EQUAL(root_of(result), root);
  CU_ASSERT_EQUAL(gir_json_type_of(ops), GIR_JSON_TYPE_ARRAY);
  CU_ASSERT_EQUAL(gir_json_count(ops), 1);
  ASSERT_TEXT(gir_json_key(ops), "ops");
  ASSERT_TEXT(gir_json_text(gir_json_find(root, "ops.0.op")), "matmul");
  CU_ASSERT_EQUAL(number_at(root, "ops.0.fwd.flops"), 8.0 * FLOPS_PER_SAMPLE);
  CU_ASSERT(gir_json_is_true(gir_json_find(root, "total.fits")));
  int64_t params = 0;
  CU_ASSERT(gir_json_as_integer(&params, gir_json_find(root, "total.params")));
  CU_ASSERT_EQUAL(params, INT64_C(784) * 128);
  CU_ASSERT_EQUAL(gir_cost_total(gir_result_cost(result), GIR_FIGURE_PARAMS), 784 * 128);
  CU_ASSERT_PTR_NULL(gir_result_trace(result));

  static const char *const absent[] = {"ops.1", "ops.-1", "ops.op", "total.fits.x", "nope.0"};
  for (size_t i = 0; i < GIR_COUNT_OF(absent); i++)
    CU_ASSERT_EQUAL(gir_json_type_of(gir_json_find(root, absent[i])), GIR_JSON_TYPE_NULL);
  CU_ASSERT(isnan(number_at(root, "device")));
  gir_result_free(result);
}

static void assert_printed(const gir_result *result, gir_format format, const char *part,
                           bool has_it) {
  char *text;
  CU_ASSERT_EQUAL_FATAL(gir_result_print(&text, result, format, NULL), GIR_OK);
  CU_ASSERT_EQUAL(strstr(text, part) != NULL, has_it);
  gir_string_free(text);
}

static void assert_refused(const gir_result *result, gir_format format) {
  char *text;
  CU_ASSERT_EQUAL(gir_result_print(&text, result, format, NULL), GIR_ERROR_USAGE);
  CU_ASSERT_PTR_NULL(text);
}

/* The CSV of this model is longer than what a file's writer holds at once. */
static void every_report_is_a_string(void) {
  gir_result *result = analyze(&(gir_subject){EXAMPLES "llama3-8b.json"}, NULL, "batch=1,seq=64",
                               SETTINGS("train", NULL, "optimizer", "none"));
  assert_printed(result, GIR_FORMAT_TEXT, "Fits", true);
  assert_printed(result, GIR_FORMAT_JSON, "\"fwd_in\"", true);
  assert_printed(result, GIR_FORMAT_BRIEF_JSON, "\"fwd_in\"", false);
  assert_printed(result, GIR_FORMAT_BRIEF_JSON, "\"needed_bytes\"", true);
  assert_printed(result, GIR_FORMAT_HTML, "</html>", true);
  assert_printed(result, GIR_FORMAT_CSV, "name,op,scope,", true);
  assert_printed(result, GIR_FORMAT_CSV, "layers.31", true);
  assert_printed(result, GIR_FORMAT_PERFETTO, "\"traceEvents\"", true);
  gir_result_free(result);
}

static void a_sweep_has_rows_and_no_page(void) {
  gir_result *result =
      analyze(&layer_in_memory, NULL, NULL, SETTINGS("sweep", "batch=1", "sweep", "batch=2,4"));
  CU_ASSERT_EQUAL(gir_json_count(gir_json_member(root_of(result), "sweep")), 2);
  assert_refused(result, GIR_FORMAT_HTML);
  gir_result_free(result);
}

static void a_budget_holds_for_the_changed_model(void) {
  static const char empty[] = "graph @g(%x: f32[batch]) {\n  ret %x\n}\n";
  gir_graph *graph;
  CU_ASSERT_EQUAL_FATAL(gir_graph_parse(&graph, empty, strlen(empty), "g", NULL), GIR_OK);
  const gir_subject sides[] = {{.graph = graph}, layer_in_memory};
  for (size_t i = 0; i < 2; i++) {
    gir_result *result =
        analyze(&sides[1 - i], &sides[i], "batch=8", SETTINGS("budget", "flops=9"));
    CU_ASSERT_EQUAL(gir_result_check_budget(result, NULL), i == 0 ? GIR_OK : GIR_ERROR);
    assert_refused(result, GIR_FORMAT_CSV);
    gir_result_free(result);
  }
  gir_graph_free(graph);
}

static void memory_is_a_result_too(void) {
  gir_result *result;
  CU_ASSERT_EQUAL_FATAL(gir_analyze_memory(&result, &(gir_subject){EXAMPLES "leak.events.jsonl.gz"},
                                           NULL, NULL, NULL),
                        GIR_OK);
  CU_ASSERT_EQUAL(number_at(root_of(result), "devices.0.peak_bytes"),
                  (double)gir_trace_peak_bytes(gir_result_trace(result), 0));
  assert_printed(result, GIR_FORMAT_HTML, "</html>", true);
  assert_refused(result, GIR_FORMAT_CSV);
  gir_result_free(result);
  CU_ASSERT_EQUAL(gir_analyze_memory(&result, &layer_in_memory, NULL, NULL, NULL), GIR_ERROR_USAGE);
  CU_ASSERT_EQUAL(gir_analyze_cost(&result, &(gir_subject){0}, NULL, NULL, NULL, NULL),
                  GIR_ERROR_USAGE);
}

static void options_can_be_read_back_and_copied(void) {
  const char *const *settings = SETTINGS("device", "a100", "device", "l4", "freeze", "a", "freeze",
                                         "b", "mesh", "dp=2", "mesh", "dp=4", "tf32", NULL);
  gir_cost_options *options = gir_cost_options_new(), *copy;
  for (; *settings; settings += 2)
    CU_ASSERT_EQUAL(gir_cost_options_set(options, settings[0], settings[1], NULL), GIR_OK);
  CU_ASSERT_EQUAL(gir_cost_options_set(options, "lora", "none", NULL), GIR_ERROR_USAGE);
  CU_ASSERT_EQUAL_FATAL(gir_cost_options_copy(&copy, options, NULL), GIR_OK);
  gir_cost_options_free(options);

  ASSERT_TEXT(gir_cost_options_get(copy, "device", 0), "l4");
  CU_ASSERT_PTR_NULL(gir_cost_options_get(copy, "device", 1));
  ASSERT_TEXT(gir_cost_options_get(copy, "freeze", 1), "b");
  ASSERT_TEXT(gir_cost_options_get(copy, "tf32", 0), "");
  CU_ASSERT_PTR_NULL(gir_cost_options_get(copy, "lora", 0));

  /* Without "freeze" nothing asks for training, and each of four devices has one sample. */
  CU_ASSERT_EQUAL(gir_cost_options_unset(copy, "freeze", NULL), GIR_OK);
  gir_bindings *dims = gir_bindings_new();
  gir_result *result;
  CU_ASSERT_EQUAL(gir_bindings_set(dims, "batch", 4, NULL), GIR_OK);
  CU_ASSERT_EQUAL_FATAL(gir_analyze_cost(&result, &layer_in_memory, NULL, dims, copy, NULL),
                        GIR_OK);
  CU_ASSERT_EQUAL(number_at(root_of(result), "ops.0.total.flops"), FLOPS_PER_SAMPLE);
  gir_result_free(result);
  gir_bindings_free(dims);
  gir_cost_options_free(copy);
}

/* The step's time, and the memory that it needs. */
static double fingerprint(const gir_subject *subject, const char *dim,
                          const char *const *settings) {
  gir_result *result = analyze(subject, NULL, dim, settings);
  const gir_cost *cost = gir_result_cost(result);
  double sum =
      gir_cost_total(cost, GIR_FIGURE_TIME_US) + gir_cost_total(cost, GIR_FIGURE_NEEDED_BYTES);
  gir_result_free(result);
  return sum;
}

static void a_listed_default_changes_nothing(void) {
  static const char config[] = "{\"model_type\": \"llama\", \"num_hidden_layers\": 2}";
  const gir_subject llama = {.data = config, .size = sizeof config - 1};
#define SERVED                                                                                     \
  "serve", NULL, "input-tokens", "64", "output-tokens", "16", "users", "4", "draft-tokens", "2"
#define TRAINED "train", NULL, "mesh", "dp=16"
  double served = fingerprint(&llama, NULL, SETTINGS(SERVED));
  double trained = fingerprint(&llama, "batch=16,seq=64", SETTINGS(TRAINED));
  gir_option o;
  size_t defaults = 0;
  for (size_t i = 0; gir_cost_option_at(&o, i); i++) {
    CU_ASSERT_EQUAL(o.type == GIR_OPTION_FLAG, o.argument == NULL);
    CU_ASSERT_EQUAL(o.type == GIR_OPTION_CHOICE, o.argument && strchr(o.argument, '|'));
    if (!o.default_value)
      continue;
    defaults++;
    ASSERT_CONTAINS(o.help, o.default_value);
    if (strcmp(o.section, "Serving") == 0)
      CU_ASSERT_EQUAL(fingerprint(&llama, NULL, SETTINGS(SERVED, o.name, o.default_value)), served)
    else
      CU_ASSERT_EQUAL(
          fingerprint(&llama, "batch=16,seq=64", SETTINGS(TRAINED, o.name, o.default_value)),
          trained)
  }
  CU_ASSERT(defaults > 0);
}

static void flags_become_keywords(void) {
  static const char *const pairs[][2] = {
      {"--lora-targets needs --lora RANK", "`lora_targets` needs lora=RANK"},
      {"give one with --dim batch=N.", "give one with dim=\"batch=N\"."},
      {"--mesh dp=2,tp=4 --zero 1 --sequence-parallel --recompute full",
       "mesh=\"dp=2,tp=4\", zero=1, sequence_parallel=True, recompute=\"full\""},
      {"in PyTorch (--tf32, --no-tf32).", "in PyTorch (tf32=True, no_tf32=True)."},
      {"--launch is for predictions (--launch graph)",
       "`launch` is for predictions (launch=\"graph\")"},
      {"--max and --max batch; raise -max-param-bytes",
       "`max` and max=\"batch\"; raise `max_param_bytes`"},
      {"the model's --device h100, not '--device x'",
       "the model's device=\"h100\", not '--device x'"},
      {"`gcost --train` -partition --micro-batch-size 2 -1 a--train --",
       "`gcost --train` -partition --micro-batch-size 2 -1 a--train --"},
  };
  for (size_t i = 0; i < GIR_COUNT_OF(pairs); i++) {
    char *text;
    CU_ASSERT_EQUAL_FATAL(gir_spell_as_keywords(&text, pairs[i][0], NULL), GIR_OK);
    ASSERT_TEXT(text, pairs[i][1]);
    gir_string_free(text);
  }
}

CU_TestInfo unit_tests[] = {UNIT_TEST(a_result_can_be_walked),
                            UNIT_TEST(every_report_is_a_string),
                            UNIT_TEST(a_sweep_has_rows_and_no_page),
                            UNIT_TEST(a_budget_holds_for_the_changed_model),
                            UNIT_TEST(memory_is_a_result_too),
                            UNIT_TEST(options_can_be_read_back_and_copied),
                            UNIT_TEST(a_listed_default_changes_nothing),
                            UNIT_TEST(flags_become_keywords),
                            CU_TEST_INFO_NULL};
