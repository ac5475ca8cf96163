/* gopt: reads a graph, runs passes on it and writes it. */
#include "common/cli.h"

#include <stdio.h>
#include <string.h>

typedef struct settings {
  gir_pipeline *pipeline;
  unsigned topics;
} settings;

static settings *settings_of(const cli *command) { return command->settings; }
static gir_pipeline *pipeline_of(const cli *command) { return settings_of(command)->pipeline; }

static gir_status optimize(cli *command, const char *unused) {
  (void)unused;
  return gir_pipeline_add_optimizations(pipeline_of(command), command->diags);
}

static gir_status set_option(cli *command, const char *value) {
  return gir_pipeline_set_option(pipeline_of(command), command->option, value, command->diags);
}

static gir_status set_verbose(cli *command, const char *unused) {
  (void)unused;
  gir_pipeline_set_verbose(pipeline_of(command), true);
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

static gir_status run(cli *command) {
  const settings *s = settings_of(command);
  gir_pipeline_set_log(s->pipeline, s->topics, write_log, stderr);
  return gir_pipeline_run_file(s->pipeline, command->input, command->dims, command->output,
                               command->diags);
}

static const cli_option options[] = {
    {"O", NULL, "Run the passes that simplify, fold, merge, fuse and split.", optimize},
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
    .library_option_at = gir_pipeline_option_at,
    .apply_library_option = set_option,
    .takes_dims = true,
    .other_flag = add_pass,
    .print_more_help = print_more_help,
    .run = run,
};

int main(int argc, char **argv) {
  settings s = {gir_pipeline_new()};
  int status =
      s.pipeline ? cli_main(&gopt, &s, argc, argv) : (int)cli_out_of_memory(&(cli){.tool = &gopt});
  gir_pipeline_free(s.pipeline);
  return status;
}
