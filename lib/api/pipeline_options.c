/* A pipeline's options by name. */
#include "api/pipeline.h"
#include "support/option_table.h"

#include <gir/sharding.h>

static gir_status set_max_param_bytes(void *pipeline, const gir_option_value *value) {
  int64_t bytes;
  GIR_TRY(gir_option_integer(&bytes, value, 1, INT32_MAX));
  gir_pipeline_set_max_param_bytes(pipeline, (size_t)bytes);
  return GIR_OK;
}

static gir_status set_loss(void *pipeline, const gir_option_value *value) {
  return gir_pipeline_set_loss(pipeline, value->text, value->diags);
}

static gir_status set_mesh(void *target, const gir_option_value *value) {
  gir_pipeline *pipeline = target;
  pipeline->mesh = gir_arena_string(&pipeline->arena, gir_text_of(value->text));
  return pipeline->mesh ? GIR_OK : gir_out_of_memory(value->diags);
}

static gir_status add_shard(void *target, const gir_option_value *value) {
  gir_pipeline *pipeline = target;
  if (!strchr(value->text, '='))
    return gir_usage_error(value->diags, "--shard takes PATTERN=SHARDING, not '%s'", value->text);
  char *pattern = gir_arena_string(&pipeline->arena, gir_text_of(value->text));
  char *equals = pattern ? strrchr(pattern, '=') : NULL;
  if (!equals || !GIR_VEC_PUSH(&pipeline->shards, (gir_shard_request){pattern, equals + 1}))
    return gir_out_of_memory(value->diags);
  *equals = '\0';
  return GIR_OK;
}

static gir_status set_sequence_parallel(void *pipeline, const gir_option_value *value) {
  (void)value;
  ((gir_pipeline *)pipeline)->mesh_flags |= GIR_MESH_SEQUENCE_PARALLEL;
  return GIR_OK;
}

static gir_status set_all_to_all(void *pipeline, const gir_option_value *value) {
  (void)value;
  ((gir_pipeline *)pipeline)->mesh_flags |= GIR_MESH_ALL_TO_ALL;
  return GIR_OK;
}

static gir_status set_opset(void *pipeline, const gir_option_value *value) {
  return gir_option_integer(&((gir_pipeline *)pipeline)->opset, value, 1, INT32_MAX);
}

static gir_status set_dot(void *pipeline, const gir_option_value *value) {
  (void)value;
  ((gir_pipeline *)pipeline)->draws = true;
  return GIR_OK;
}

static gir_status set_check(void *pipeline, const gir_option_value *value) {
  (void)value;
  ((gir_pipeline *)pipeline)->checks = true;
  return GIR_OK;
}

static gir_status set_seed(void *pipeline, const gir_option_value *value) {
  int64_t seed;
  GIR_TRY(gir_option_integer(&seed, value, 0, INT64_MAX));
  ((gir_pipeline *)pipeline)->seed = (uint64_t)seed;
  return GIR_OK;
}

// clang-format off
static const gir_option_row rows[] = {
    {{"max-param-bytes", GIR_OPTION_INTEGER, "N", "Limit the bytes of parameters in one kernel launch (4096).", "4096"}, set_max_param_bytes},
    {{"loss", GIR_OPTION_TEXT, "OUTPUT", "With -grad: differentiate the sum of this output alone."}, set_loss},
    {{"mesh", GIR_OPTION_TEXT, "AXES", "Have -partition split the graph over these devices: dp=2,tp=4."}, set_mesh},
    {{"shard", GIR_OPTION_PAIRS, "PATTERN=SHARDING", "Annotate the values whose names match: '*.fc1.weight=tp,_'."}, add_shard},
    {{"sequence-parallel", GIR_OPTION_FLAG, NULL, "Have the axis tp split the sequence between the layers too."}, set_sequence_parallel},
    {{"all-to-all", GIR_OPTION_FLAG, NULL, "Have the axis cp exchange heads, and not pass keys round a ring."}, set_all_to_all},
    {{"opset", GIR_OPTION_INTEGER, "N", "Write this ONNX opset (the input's own)."}, set_opset},
    {{"dot", GIR_OPTION_FLAG, NULL, "Write the graph for Graphviz, as -o NAME.dot does."}, set_dot},
    {{"check", GIR_OPTION_FLAG, NULL, "Run the graph before and after each pass, and compare."}, set_check},
    {{"seed", GIR_OPTION_INTEGER, "N", "Seed the inputs that --check draws (0).", "0"}, set_seed},
    {{0}},
};
// clang-format on

bool gir_pipeline_option_at(gir_option *out, size_t index) {
  return gir_option_row_at(out, rows, index);
}

gir_status gir_pipeline_set_option(gir_pipeline *pipeline, const char *name, const char *value,
                                   gir_diags *diags) {
  return gir_option_row_set(pipeline, rows, name, value, diags);
}
