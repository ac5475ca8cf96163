/* gopt: reads a graph, runs passes on it and writes it. */
#include "common/cli.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

typedef struct settings {
  gir_pipeline *pipeline;
  unsigned topics;
  bool checks, has_loss, has_grad, draws;
  int64_t seed, opset;
  const char *mesh;
  unsigned mesh_flags;
  const char **shardings; /* PATTERN=SHARDING, with room for every argument. */
  size_t sharding_count;
} settings;

static settings *settings_of(const cli *command) { return command->settings; }
static gir_pipeline *pipeline_of(const cli *command) { return settings_of(command)->pipeline; }

static gir_status optimize(cli *command, const char *unused) {
  (void)unused;
  return gir_pipeline_add_optimizations(pipeline_of(command), command->diags);
}

static gir_status set_max_param_bytes(cli *command, const char *value) {
  int64_t bytes;
  gir_status status = cli_parse_integer(&bytes, command, value, 1, INT32_MAX);
  if (status == GIR_OK)
    gir_pipeline_set_max_param_bytes(pipeline_of(command), (size_t)bytes);
  return status;
}

static gir_status set_verbose(cli *command, const char *unused) {
  (void)unused;
  gir_pipeline_set_verbose(pipeline_of(command), true);
  return GIR_OK;
}

static gir_status set_loss(cli *command, const char *output) {
  settings_of(command)->has_loss = true;
  return gir_pipeline_set_loss(pipeline_of(command), output, command->diags);
}

static gir_status set_check(cli *command, const char *unused) {
  (void)unused;
  settings_of(command)->checks = true;
  return GIR_OK;
}

static gir_status set_seed(cli *command, const char *value) {
  return cli_parse_integer(&settings_of(command)->seed, command, value, 0, INT64_MAX);
}

static gir_status set_opset(cli *command, const char *value) {
  return cli_parse_integer(&settings_of(command)->opset, command, value, 1, INT32_MAX);
}

static gir_status set_dot(cli *command, const char *unused) {
  (void)unused;
  settings_of(command)->draws = true;
  return GIR_OK;
}

static gir_status set_mesh(cli *command, const char *mesh) {
  settings_of(command)->mesh = mesh;
  return GIR_OK;
}

static gir_status set_all_to_all(cli *command, const char *unused) {
  (void)unused;
  settings_of(command)->mesh_flags |= GIR_MESH_ALL_TO_ALL;
  return GIR_OK;
}

static gir_status set_sequence_parallel(cli *command, const char *unused) {
  (void)unused;
  settings_of(command)->mesh_flags |= GIR_MESH_SEQUENCE_PARALLEL;
  return GIR_OK;
}

static gir_status add_sharding(cli *command, const char *value) {
  settings *s = settings_of(command);
  if (!strchr(value, '='))
    return cli_usage_error(command, "--shard takes PATTERN=SHARDING, not '%s'", value);
  s->shardings[s->sharding_count++] = value;
  return GIR_OK;
}

static gir_status add_topic(cli *command, const char *unused) {
  (void)unused;
  settings_of(command)->topics |= strcmp(command->option, "stats") == 0         ? GIR_LOG_STATS
                                  : strcmp(command->option, "time-passes") == 0 ? GIR_LOG_TIMES
                                                                                : GIR_LOG_GRAPHS;
  return GIR_OK;
}

static gir_status add_pass(bool *known, cli *command, const char *name) {
  for (size_t i = 0; gir_pass_name(i); i++) {
    if (strcmp(gir_pass_name(i), name) == 0) {
      *known = true;
      settings_of(command)->has_grad |= strcmp(name, "grad") == 0;
      return gir_pipeline_add(pipeline_of(command), name, command->diags);
    }
  }
  return GIR_OK;
}

static void print_passes(void) {
  for (size_t i = 0; gir_pass_name(i); i++)
    cli_print_help_row("-", gir_pass_name(i), NULL, gir_pass_summary(i));
}

static gir_status list_passes(cli *command, const char *unused) {
  (void)unused;
  print_passes();
  command->done = true;
  return GIR_OK;
}

static void print_more_help(void) {
  printf("\nPasses, which run in the order given:\n");
  print_passes();
}

static void write_log(void *stream, const char *text) { fputs(text, stream); }

static gir_status annotate(gir_graph **graph, const cli *command) {
  const settings *s = settings_of(command);
  gir_status status = GIR_OK;
  if (s->mesh || s->mesh_flags)
    status = gir_graph_set_mesh(graph, s->mesh, s->mesh_flags, command->diags);
  for (size_t i = 0; status == GIR_OK && i < s->sharding_count; i++) {
    const char *equals = strrchr(s->shardings[i], '=');
    char *pattern = strndup(s->shardings[i], (size_t)(equals - s->shardings[i]));
    status = pattern ? gir_graph_shard(graph, pattern, equals + 1, command->diags)
                     : cli_out_of_memory(command);
    free(pattern);
  }
  return status;
}

/* A drawing has no weights, and text on a stream only refers to them. */
static bool writes_weights(const cli *command, const char *extension) {
  struct stat info;
  bool draws = settings_of(command)->draws ||
               (extension && (!strcasecmp(extension, ".dot") || !strcasecmp(extension, ".gv")));
  return !draws && strcmp(command->output, "-") != 0 &&
         (stat(command->output, &info) != 0 || S_ISREG(info.st_mode));
}

static gir_status run(cli *command) {
  const settings *s = settings_of(command);
  if (s->has_loss && !s->has_grad)
    return cli_usage_error(command, "--loss needs -grad");
  const char *extension = strrchr(command->output, '.');
  bool is_onnx = extension && strcasecmp(extension, ".onnx") == 0;
  if (s->draws && is_onnx)
    return cli_usage_error(command, "--dot does not go with a name that ends in .onnx");
  if (s->opset && !is_onnx)
    return cli_usage_error(command, "--opset needs -o with a name that ends in .onnx");
  gir_pipeline_set_check(s->pipeline, s->checks, (uint64_t)s->seed);
  gir_pipeline_set_log(s->pipeline, s->topics, write_log, stderr);

  if (is_onnx && !s->mesh && !s->mesh_flags && !s->sharding_count)
    return gir_pipeline_write_onnx(s->pipeline, command->input, command->dims, command->output,
                                   s->opset, command->diags);
  gir_graph *graph = NULL;
  gir_status status = gir_graph_read_bound(&graph, command->input, command->dims, command->diags);
  if (status == GIR_OK && writes_weights(command, extension))
    status = gir_graph_load_checkpoint(graph, command->diags);
  if (status == GIR_OK)
    status = annotate(&graph, command);
  if (status == GIR_OK)
    status = gir_pipeline_run(&graph, pipeline_of(command), command->diags);
  if (status == GIR_OK)
    status = s->opset ? gir_graph_write_onnx(graph, command->output, s->opset, command->diags)
                      : (s->draws ? gir_graph_write_dot : gir_graph_write)(graph, command->output,
                                                                           command->diags);
  gir_graph_free(graph);
  return status;
}

static const cli_option options[] = {
    {"O", NULL, "Run the passes that simplify, fold, merge, fuse and split.", optimize},
    {"max-param-bytes", "N", "The most bytes of parameters in one kernel launch (4096).",
     set_max_param_bytes},
    {"loss", "OUTPUT", "With -grad: differentiate the sum of this output alone.", set_loss},
    {"mesh", "AXES", "The devices that -partition splits the graph over: dp=2,tp=4.", set_mesh},
    {"shard", "PATTERN=SHARDING", "Annotate the values whose names match: '*.fc1.weight=tp,_'.",
     add_sharding},
    {"sequence-parallel", NULL, "Have the axis tp split the sequence between the layers too.",
     set_sequence_parallel},
    {"all-to-all", NULL, "Have the axis cp exchange heads, and not pass keys round a ring.",
     set_all_to_all},
    {"opset", "N", "The ONNX opset to write (the input's own).", set_opset},
    {"dot", NULL, "Write the graph for Graphviz, as -o NAME.dot does.", set_dot},
    {"check", NULL, "Run the graph before and after each pass, and compare.", set_check},
    {"seed", "N", "The seed of the inputs that --check draws (0).", set_seed},
    {"v", NULL, "Name each merge and split.", set_verbose},
    {"stats", NULL, "Show what each pass bought in kernels, bytes and predicted time.", add_topic},
    {"time-passes", NULL, "Show how long each pass took.", add_topic},
    {"print-after-all", NULL, "Print the graph to standard error after each pass.", add_topic},
    {"list-passes", NULL, "List the passes.", list_passes},
    {0},
};

static const cli_tool gopt = {
    .name = "gopt",
    .usage = "[PASS...] [OPTION...] FILE",
    .summary =
        "Reads a .gir, ONNX or .pt2 file or a config.json, runs passes on it and writes the\n"
        "result. With no passes it parses, verifies and prints.",
    .output_help = "Write the graph there instead of to standard output.",
    .options = options,
    .takes_dims = true,
    .other_flag = add_pass,
    .print_more_help = print_more_help,
    .run = run,
};

int main(int argc, char **argv) {
  settings s = {gir_pipeline_new(), .shardings = calloc((size_t)argc, sizeof *s.shardings)};
  int status = GIR_ERROR;
  if (s.pipeline && s.shardings)
    status = cli_main(&gopt, &s, argc, argv);
  else
    fprintf(stderr, "gopt: error: out of memory\n");
  gir_pipeline_free(s.pipeline);
  free((void *)s.shardings);
  return status;
}
