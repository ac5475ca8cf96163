/* gtensorid: reads a PyTorch trace, gives each tensor one identity, and explains the peak. */
#include "common/cli.h"

#include <string.h>

typedef struct settings {
  gir_memory_options *options;
  const char *mode;      /* The option that chose another answer than the summary, or NULL. */
  const char *html_path; /* NULL unless given. */
  bool json;
  int64_t step;
} settings;

static bool is_mode(const settings *chosen, const char *option) {
  return chosen->mode && strcmp(chosen->mode, option) == 0;
}

static gir_status set_mode(cli *command, const char *value) {
  (void)value;
  settings *chosen = command->settings;
  if (chosen->mode && !is_mode(chosen, command->option))
    return cli_usage_error(command, "--%s and --%s do not go together", chosen->mode,
                           command->option);
  chosen->mode = command->option;
  return GIR_OK;
}

static gir_status set_option(cli *command, const char *value) {
  const settings *chosen = command->settings;
  bool is_a_mode = strcmp(command->option, "tensor") == 0 || strcmp(command->option, "ids") == 0;
  gir_status status = is_a_mode ? set_mode(command, NULL) : GIR_OK;
  return status == GIR_OK
             ? gir_memory_options_set(chosen->options, command->option, value, command->diags)
             : status;
}

static gir_status set_json(cli *command, const char *value) {
  (void)value;
  ((settings *)command->settings)->json = true;
  return GIR_OK;
}

/* Taken for a flag before two traces, it would overwrite the first. */
static gir_status set_html(cli *command, const char *path) {
  static const char *const of_traces[] = {".json", ".jsonl", ".gz", ".zst", ".pickle", ".pkl"};
  const char *extension = strrchr(path, '.');
  for (size_t i = 0; extension && i < sizeof of_traces / sizeof *of_traces; i++)
    if (strcmp(extension, of_traces[i]) == 0)
      return cli_usage_error(command, "--html takes the page to write, and '%s' looks like a trace",
                             path);
  ((settings *)command->settings)->html_path = path;
  return GIR_OK;
}

static gir_status set_step(cli *command, const char *value) {
  return cli_parse_integer(&((settings *)command->settings)->step, command, value, 1, INT64_MAX);
}

static gir_status emit_graph(const gir_trace *trace, const cli *command) {
  const settings *chosen = command->settings;
  if (!trace)
    return cli_usage_error(command,
                           "a folder gives only the table of ranks; name one of its files");
  gir_graph *graph = NULL;
  gir_status status = gir_trace_to_graph(&graph, trace, chosen->step, command->diags);
  if (status == GIR_OK)
    status = gir_graph_write(graph, command->output, command->diags);
  gir_graph_free(graph);
  return status;
}

/* A page that goes where the answer would takes its place. */
static gir_status answer(const gir_result *result, const cli *command) {
  const settings *chosen = command->settings;
  const char *page = chosen->html_path;
  gir_status status =
      page ? gir_result_write(result, GIR_FORMAT_HTML, page, command->diags) : GIR_OK;
  if (status != GIR_OK || (page && strcmp(page, command->output) == 0))
    return status;
  if (is_mode(chosen, "emit-gir"))
    return emit_graph(gir_result_trace(result), command);
  return gir_result_write(result, chosen->json ? GIR_FORMAT_JSON : GIR_FORMAT_TEXT, command->output,
                          command->diags);
}

static gir_status check_usage(const cli *command) {
  const settings *chosen = command->settings;
  if (is_mode(chosen, "diff") && !command->second_input)
    return cli_usage_error(command, "--diff needs two traces");
  if (is_mode(chosen, "diff") && chosen->html_path)
    return cli_usage_error(command, "--html shows one recording, and does not go with --diff");
  if (chosen->step && !is_mode(chosen, "emit-gir"))
    return cli_usage_error(command, "--step goes with --emit-gir");
  if (chosen->json && is_mode(chosen, "emit-gir"))
    return cli_usage_error(command, "--json and --emit-gir do not go together");
  return GIR_OK;
}

static gir_status run(cli *command) {
  const settings *chosen = command->settings;
  gir_status status = check_usage(command);
  if (status != GIR_OK)
    return status;
  bool compares = is_mode(chosen, "diff");
  gir_subject subject = {command->input, compares ? NULL : command->second_input};
  gir_subject changed = {command->second_input};
  gir_result *result;
  status = gir_analyze_memory(&result, &subject, compares ? &changed : NULL, chosen->options,
                              command->diags);
  if (status == GIR_OK)
    status = answer(result, command);
  gir_result_free(result);
  return status;
}

static const cli_option options[] = {
    {"json", NULL, "Report in JSON.", set_json},
    {"html", "FILE", "Also write a page with charts and tables.", set_html},
    {"diff", NULL, "Compare two traces, instead of joining them.", set_mode},
    {"emit-gir", NULL, "Turn one step of an execution trace into a graph.", set_mode},
    {"step", "N", "Turn this step into a graph, from 1 (the last whole one).", set_step},
    {0},
};

static const cli_tool gtensorid = {
    .name = "gtensorid",
    .usage = "[OPTION...] TRACE [TRACE] | FOLDER",
    .summary =
        "Tells which tensor is which in a PyTorch recording, and where the memory went. It reads\n"
        "gir-events (from gir_record.py), Chrome traces, execution traces and CUDA memory "
        "snapshots.\n"
        "A Chrome trace and an execution trace of one run are joined. A folder gives a table of "
        "ranks.",
    .output_help = "Write the result there instead of to standard output.",
    .options = options,
    .library_option_at = gir_memory_option_at,
    .apply_library_option = set_option,
    .takes_two_inputs = true,
    .run = run,
};

int main(int argc, char **argv) {
  settings chosen = {gir_memory_options_new()};
  int status = chosen.options ? cli_main(&gtensorid, &chosen, argc, argv)
                              : (int)cli_out_of_memory(&(cli){.tool = &gtensorid});
  gir_memory_options_free(chosen.options);
  return status;
}
