/* gopt: reads a graph, runs passes on it and writes it. */
#include "common/cli.h"

#include <stdio.h>
#include <string.h>

static gir_status set_max_param_bytes(cli *command, const char *value) {
  int64_t bytes;
  gir_status status = cli_parse_integer(&bytes, command, value, 1, INT32_MAX);
  if (status == GIR_OK)
    gir_pipeline_set_max_param_bytes(command->settings, (size_t)bytes);
  return status;
}

static gir_status set_verbose(cli *command, const char *value) {
  (void)value;
  gir_pipeline_set_verbose(command->settings, true);
  return GIR_OK;
}

static gir_status add_pass(bool *known, cli *command, const char *name) {
  for (size_t i = 0; gir_pass_name(i); i++) {
    if (strcmp(gir_pass_name(i), name) == 0) {
      *known = true;
      return gir_pipeline_add(command->settings, name, command->diags);
    }
  }
  return GIR_OK;
}

static void print_passes(void) {
  printf("\nPasses, which run in the order given:\n");
  for (size_t i = 0; gir_pass_name(i); i++)
    cli_print_help_row("-", gir_pass_name(i), NULL, gir_pass_summary(i));
}

static gir_status bind_dims(gir_graph **graph, const cli *command) {
  gir_graph *bound;
  gir_status status = gir_graph_bind(&bound, *graph, command->dims, command->diags);
  if (status == GIR_OK) {
    gir_graph_free(*graph);
    *graph = bound;
  }
  return status;
}

static gir_status run(cli *command) {
  gir_graph *graph = NULL;
  gir_status status = gir_graph_read(&graph, command->input, command->diags);
  if (status == GIR_OK && command->dims)
    status = bind_dims(&graph, command);
  if (status == GIR_OK)
    status = gir_pipeline_run(&graph, command->settings, command->diags);
  if (status == GIR_OK)
    status = gir_graph_write(graph, command->output, command->diags);
  gir_graph_free(graph);
  return status;
}

static const cli_option options[] = {
    {"max-param-bytes", "N", "The most bytes of parameters in one kernel launch (4096).",
     set_max_param_bytes},
    {"v", NULL, "Name each merge and split.", set_verbose},
    {0},
};

static const cli_tool gopt = {
    .name = "gopt",
    .usage = "[PASS...] [OPTION...] FILE",
    .summary = "Reads a .gir or ONNX file, runs passes on it and writes the result.\n"
               "With no passes it parses, verifies and prints.",
    .output_help = "Write the graph there instead of to standard output.",
    .options = options,
    .takes_dims = true,
    .other_flag = add_pass,
    .print_more_help = print_passes,
    .run = run,
};

int main(int argc, char **argv) {
  gir_pipeline *pipeline = gir_pipeline_new();
  if (!pipeline) {
    fprintf(stderr, "gopt: error: out of memory\n");
    return GIR_ERROR;
  }
  int status = cli_main(&gopt, pipeline, argc, argv);
  gir_pipeline_free(pipeline);
  return status;
}
