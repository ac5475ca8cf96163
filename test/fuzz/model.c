/* A config or a GGUF header, taken through all of gcost. The input's size chooses the options. */
#include "support/base.h"
#include "support/fuzz.h"

#include <string.h>

/* Each has up to two options, with their values. */
static const char *const scenarios[][2][2] = {
    {{0}},
    {{"train"}},
    {{"step", "decode"}, {"kv-cache", "fp8"}},
    {{"step", "forward"}, {"weights", "int4"}},
    {{"train"}, {"mesh", "dp=2,tp=2"}},
    {{"lora", "4"}, {"checkpoint"}},
    {{"step", "decode"}, {"framework", "vllm"}},
};

static const uint8_t *find(const uint8_t *data, size_t size, const char *word) {
  return memmem(data, size, word, strlen(word));
}

/* A second GGUF header in the input becomes the other part of a split model. */
static const char *save(const uint8_t *data, size_t size) {
  const uint8_t *second = size ? find(data + 1, size - 1, "GGUF") : NULL;
  size_t first_size = second ? (size_t)(second - data) : size;
  fuzz_file("m-00002-of-00002.gguf", data + first_size, size - first_size);
  return fuzz_file("m-00001-of-00002.gguf", data, first_size);
}

static void check_cost(const uint8_t *data, size_t size, const char *const scenario[2][2]) {
  gir_diags *diags = gir_diags_new();
  gir_bindings *dims = gir_bindings_new();
  gir_cost_options *options = gir_cost_options_new();
  for (size_t i = 0; i < 2 && scenario[i][0]; i++)
    fuzz_require(gir_cost_options_set(options, scenario[i][0], scenario[i][1], diags) == GIR_OK,
                 "gcost has the option", diags);
  gir_bindings_set_option(dims, "dim", "batch=2,seq=40", diags);
  /* A tower is run only for a prompt that has something for it. */
  if (size % 3 && find(data, size, "vision_config")) {
    gir_bindings_set_option(dims, "images", "1", diags);
    gir_bindings_set_option(dims, "dim", "seq=16k", diags);
  }
  if (size % 3 == 1 && find(data, size, "audio_config"))
    gir_bindings_set_option(dims, "audio", "1", diags);

  gir_subject subject = {save(data, size)};
  gir_result *result;
  char *report = NULL;
  gir_status status = gir_analyze_cost(&result, &subject, NULL, dims, options, diags);
  if (fuzz_succeeded(status, diags))
    fuzz_succeeded(gir_result_print(&report, result, GIR_FORMAT_TEXT, diags), diags);
  gir_string_free(report);
  gir_result_free(result);
  gir_cost_options_free(options);
  gir_bindings_free(dims);
  gir_diags_free(diags);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  size_t choice = size % (GIR_COUNT_OF(scenarios) + 1);
  if (choice < GIR_COUNT_OF(scenarios))
    check_cost(data, size, scenarios[choice]);
  else
    fuzz_graph(data, size);
  return 0;
}
