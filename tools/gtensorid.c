/* gtensorid: reads a PyTorch trace, gives each tensor one identity, and explains the peak. */
#include "common/cli.h"

#include <string.h>
#include <sys/stat.h>

enum { DEFAULT_TOP = 10 };

typedef struct settings {
  const char *mode;      /* The option that chose another answer than the summary, or NULL. */
  const char *html_path; /* NULL unless given. */
  gir_id_rule rule;
  gir_report_style style;
  int64_t tensor, step, top;
} settings;

static bool is_mode(const settings *chosen, const char *option) {
  return chosen->mode && strcmp(chosen->mode, option) == 0;
}

static gir_status set_mode(cli *command, const char *value) {
  settings *chosen = command->settings;
  if (chosen->mode && !is_mode(chosen, command->option))
    return cli_usage_error(command, "--%s and --%s do not go together", chosen->mode,
                           command->option);
  chosen->mode = command->option;
  return value ? cli_parse_integer(&chosen->tensor, command, value, 0, INT64_MAX) : GIR_OK;
}

static gir_status set_pytorch_ids(cli *command, const char *value) {
  (void)value;
  ((settings *)command->settings)->rule = GIR_IDS_PYTORCH;
  return GIR_OK;
}

static gir_status set_json(cli *command, const char *value) {
  (void)value;
  ((settings *)command->settings)->style = GIR_REPORT_JSON;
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

static gir_status set_top(cli *command, const char *value) {
  return cli_parse_integer(&((settings *)command->settings)->top, command, value, 0, INT64_MAX);
}

static gir_status compare(char **out, const cli *command) {
  const settings *chosen = command->settings;
  gir_trace *before = NULL, *after = NULL;
  gir_status status = gir_trace_read(&before, command->input, NULL, chosen->rule, command->diags);
  if (status == GIR_OK)
    status = gir_trace_read(&after, command->second_input, NULL, chosen->rule, command->diags);
  if (status == GIR_OK)
    status = gir_trace_print_diff(out, before, after, chosen->style, (size_t)chosen->top,
                                  command->diags);
  gir_trace_free(before);
  gir_trace_free(after);
  return status;
}

static gir_status emit_graph(const gir_trace *trace, const cli *command) {
  const settings *chosen = command->settings;
  gir_graph *graph = NULL;
  gir_status status = gir_trace_to_graph(&graph, trace, chosen->step, command->diags);
  if (status == GIR_OK)
    status = gir_graph_write(graph, command->output, command->diags);
  gir_graph_free(graph);
  return status;
}

/* A graph is written at once, and leaves no report. */
static gir_status answer(char **out, const gir_trace *trace, const cli *command) {
  const settings *chosen = command->settings;
  if (is_mode(chosen, "emit-gir"))
    return emit_graph(trace, command);
  if (is_mode(chosen, "ids"))
    return gir_trace_print_ids(out, trace, command->diags);
  if (is_mode(chosen, "tensor"))
    return gir_trace_print_tensor(out, trace, chosen->tensor, chosen->style, command->diags);
  return gir_trace_print(out, trace, chosen->style, (size_t)chosen->top, command->diags);
}

/* A page that goes where the answer would takes its place. */
static gir_status explain(char **out, const cli *command) {
  const settings *chosen = command->settings;
  const char *page = chosen->html_path;
  gir_trace *trace;
  gir_status status =
      gir_trace_read(&trace, command->input, command->second_input, chosen->rule, command->diags);
  if (status == GIR_OK && page)
    status = gir_trace_write_html(trace, page, command->diags);
  if (status == GIR_OK && (!page || strcmp(page, command->output) != 0))
    status = answer(out, trace, command);
  gir_trace_free(trace);
  return status;
}

static bool is_folder(const char *path) {
  struct stat info;
  return strcmp(path, "-") != 0 && stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

static gir_status check_usage(const cli *command) {
  const settings *chosen = command->settings;
  if (is_mode(chosen, "diff") && !command->second_input)
    return cli_usage_error(command, "--diff needs two traces");
  if (is_mode(chosen, "diff") && chosen->html_path)
    return cli_usage_error(command, "--html shows one recording, and does not go with --diff");
  if (chosen->step && !is_mode(chosen, "emit-gir"))
    return cli_usage_error(command, "--step goes with --emit-gir");
  if (chosen->style == GIR_REPORT_JSON && is_mode(chosen, "emit-gir"))
    return cli_usage_error(command, "--json and --emit-gir do not go together");
  if (is_folder(command->input) && (chosen->mode || chosen->html_path || command->second_input))
    return cli_usage_error(command,
                           "a folder gives only the table of ranks; name one of its files");
  return GIR_OK;
}

static gir_status run(cli *command) {
  const settings *chosen = command->settings;
  char *report = NULL;
  gir_status status = check_usage(command);
  if (status != GIR_OK)
    return status;
  if (is_folder(command->input))
    status =
        gir_trace_print_ranks(&report, command->input, chosen->rule, chosen->style, command->diags);
  else
    status = (is_mode(chosen, "diff") ? compare : explain)(&report, command);
  if (status == GIR_OK && report)
    status = gir_write_file(command->output, report, strlen(report), command->diags);
  gir_string_free(report);
  return status;
}

static const cli_option options[] = {
    {"json", NULL, "Report in JSON.", set_json},
    {"html", "FILE", "Also write a page with charts and tables.", set_html},
    {"top", "N", "List that many tensors, steps and changes (10).", set_top},
    {"tensor", "ID", "Show one tensor's life.", set_mode},
    {"ids", NULL, "Print the ids of every occurrence of a tensor.", set_mode},
    {"pytorch-ids", NULL, "Number tensors as PyTorch does, with its faults.", set_pytorch_ids},
    {"diff", NULL, "Compare two traces, instead of joining them.", set_mode},
    {"emit-gir", NULL, "Turn one step of an execution trace into a graph.", set_mode},
    {"step", "N", "The step to turn into a graph, from 1 (the last whole one).", set_step},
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
    .takes_two_inputs = true,
    .run = run,
};

int main(int argc, char **argv) {
  settings chosen = {.top = DEFAULT_TOP};
  return cli_main(&gtensorid, &chosen, argc, argv);
}
