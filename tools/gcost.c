/* gcost: reports what a graph costs on a GPU, or where the time of a trace went. */
#include "common/cli.h"
#include "common/heap.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const struct {
  const char *option;
  gir_status (*write)(const gir_cost *cost, const char *path, gir_diags *diags);
  gir_status (*write_trace)(const gir_trace_cost *cost, const char *path, gir_diags *diags);
} pictures[] = {{"html", gir_cost_write_html, gir_trace_cost_write_html},
                {"csv", gir_cost_write_csv, gir_trace_cost_write_csv},
                {"perfetto", gir_cost_write_perfetto}};
enum { PICTURE_COUNT = sizeof pictures / sizeof *pictures };

typedef struct settings {
  gir_cost_options *options;
  bool json, lists_devices, calibrates, has_budget;
  const char *picture_paths[PICTURE_COUNT], *diff_path; /* NULL unless given. */
  const char *graph_option; /* The last that was given of those that need a graph. */
  int64_t step;             /* Of a trace. */
} settings;

static gir_status set_option(cli *command, const char *value) {
  static const char *const of_devices[] = {"device", "network", "gpus-per-node", "cache"};
  settings *chosen = command->settings;
  if (strcmp(command->option, "step") == 0 && isdigit((unsigned char)*value))
    return cli_parse_integer(&chosen->step, command, value, 0, INT64_MAX);
  bool is_of_devices = false;
  for (size_t i = 0; i < sizeof of_devices / sizeof *of_devices; i++)
    is_of_devices |= strcmp(command->option, of_devices[i]) == 0;
  chosen->graph_option = is_of_devices ? chosen->graph_option : command->option;
  chosen->has_budget |= strcmp(command->option, "budget") == 0;
  return gir_cost_options_set(chosen->options, command->option, value, command->diags);
}

static gir_status set_json(cli *command, const char *value) {
  (void)value;
  settings *chosen = command->settings;
  chosen->json = true;
  return GIR_OK;
}

static gir_status set_picture(cli *command, const char *path) {
  settings *chosen = command->settings;
  for (size_t i = 0; i < PICTURE_COUNT; i++) {
    if (strcmp(pictures[i].option, command->option) == 0)
      chosen->picture_paths[i] = path;
    else if (chosen->picture_paths[i] && strcmp(chosen->picture_paths[i], path) == 0)
      return cli_usage_error(command, "--%s and --%s both name '%s'", pictures[i].option,
                             command->option, path);
  }
  return GIR_OK;
}

static gir_status set_diff(cli *command, const char *path) {
  settings *chosen = command->settings;
  chosen->diff_path = path;
  return GIR_OK;
}

static gir_status set_list_devices(cli *command, const char *value) {
  (void)value;
  settings *chosen = command->settings;
  chosen->lists_devices = command->needs_no_input = true;
  return GIR_OK;
}

static gir_status set_calibrate(cli *command, const char *value) {
  (void)value;
  settings *chosen = command->settings;
  chosen->calibrates = command->needs_no_input = true;
  return GIR_OK;
}

static gir_status write_and_free(char *text, const char *path, gir_diags *diags) {
  gir_status status = gir_write_file(path, text, strlen(text), diags);
  gir_string_free(text);
  return status;
}

static gir_report_style style_of(const settings *chosen) {
  return chosen->json ? GIR_REPORT_JSON : GIR_REPORT_TEXT;
}

static gir_status list_devices(const cli *command) {
  const settings *chosen = command->settings;
  char *text;
  gir_status status =
      (chosen->json ? gir_list_devices_json : gir_list_devices)(&text, command->diags);
  return status == GIR_OK ? write_and_free(text, command->output, command->diags) : status;
}

/* On a graph, on traces, or on the cache alone. The report goes to standard error if the device
 * file takes standard output. */
static gir_status calibrate(const gir_graph *graph, const cli *command) {
  const settings *chosen = command->settings;
  char *file, *report;
  gir_status status =
      command->input && !graph
          ? gir_calibrate_on_traces(&file, &report, command->inputs, command->input_count,
                                    chosen->options, command->diags)
          : gir_calibrate(&file, &report, graph, command->dims, chosen->options, command->diags);
  if (status == GIR_OK)
    status = write_and_free(file, command->output, command->diags);
  if (status == GIR_OK)
    fputs(report, strcmp(command->output, "-") == 0 ? stderr : stdout);
  gir_string_free(report);
  return status;
}

static void show_progress(void *state, size_t done, size_t total) {
  (void)state;
  if (done < total)
    fprintf(stderr, "\rMeasuring op %zu of %zu", done + 1, total);
  else
    fprintf(stderr, "\r\033[K");
}

/* Of a graph or a trace; the other is NULL. A picture that goes where the report would takes its
 * place. */
static gir_status write_reports(const gir_cost *cost, const gir_trace_cost *trace,
                                const cli *command) {
  const settings *chosen = command->settings;
  bool is_replaced = false;
  gir_status status = GIR_OK;
  for (size_t i = 0; i < PICTURE_COUNT && status == GIR_OK; i++) {
    const char *path = chosen->picture_paths[i];
    if (path)
      status = trace ? pictures[i].write_trace(trace, path, command->diags)
                     : pictures[i].write(cost, path, command->diags);
    is_replaced |= path && strcmp(path, command->output) == 0;
  }
  if (status != GIR_OK || is_replaced)
    return status;
  char *report;
  status =
      trace ? gir_trace_cost_print(&report, trace, style_of(chosen), command->diags)
            : (chosen->json ? gir_cost_print_json : gir_cost_print)(&report, cost, command->diags);
  return status == GIR_OK ? write_and_free(report, command->output, command->diags) : status;
}

/* Gives the cost of the second graph, which is the one that a budget holds for. */
static gir_status compare(gir_cost **out, const gir_graph *graph, const cli *command) {
  const settings *chosen = command->settings;
  gir_graph *other = NULL;
  gir_cost *before = NULL;
  char *report = NULL;
  gir_status status = gir_graph_read_for(&other, chosen->diff_path, command->dims, command->diags);
  if (status == GIR_OK)
    status = gir_graph_cost_pair(&before, out, graph, other, command->dims, chosen->options,
                                 command->diags);
  if (status == GIR_OK)
    status = gir_cost_print_diff(&report, before, *out, style_of(chosen), command->diags);
  gir_cost_free(before);
  gir_graph_free(other);
  return status == GIR_OK ? write_and_free(report, command->output, command->diags) : status;
}

static gir_status describe(gir_cost **out, const gir_graph *graph, const cli *command) {
  const settings *chosen = command->settings;
  gir_status status = gir_graph_cost(out, graph, command->dims, chosen->options, command->diags);
  return status == GIR_OK ? write_reports(*out, NULL, command) : status;
}

static bool is_same_file(const char *first, const char *second) {
  struct stat a, b;
  return first && second && stat(first, &a) == 0 && stat(second, &b) == 0 && S_ISREG(a.st_mode) &&
         a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static gir_status check_picture(const cli *command, const char *option, const char *path) {
  const settings *chosen = command->settings;
  if (chosen->diff_path)
    return cli_usage_error(command, "--%s shows one input, and does not go with --diff", option);
  if (strncmp(path, "--", 2) == 0 || is_same_file(path, command->input) ||
      is_same_file(path, command->second_input))
    return cli_usage_error(command, "--%s takes the file to write, and '%s' is %s", option, path,
                           *path == '-' ? "an option" : "the input");
  if (chosen->json && strcmp(path, command->output) == 0)
    return cli_usage_error(command, "--%s and --json both go to '%s'", option, path);
  return GIR_OK;
}

/* An option that --list-devices or --calibrate would ignore, or NULL. Like --help, the first may be
 * added to any plain command. */
static const char *unused_option(const cli *command) {
  const settings *chosen = command->settings;
  for (size_t i = 0; i < PICTURE_COUNT; i++)
    if (chosen->picture_paths[i])
      return pictures[i].option;
  if (chosen->diff_path || chosen->has_budget)
    return chosen->diff_path ? "diff" : "budget";
  if (chosen->calibrates && (chosen->json || chosen->lists_devices))
    return chosen->lists_devices ? "calibrate" : "json";
  if (command->input || chosen->lists_devices)
    return NULL;
  return command->dims ? "dim" : chosen->graph_option;
}

static gir_status check_usage(const cli *command) {
  const settings *chosen = command->settings;
  if ((chosen->lists_devices || chosen->calibrates) && unused_option(command))
    return cli_usage_error(command, "--%s would have no effect on --%s", unused_option(command),
                           chosen->lists_devices ? "list-devices" : "calibrate");
  if (command->input_count > 2 && !chosen->calibrates)
    return cli_usage_error(command, "two inputs at most, not also '%s'", command->inputs[2]);
  bool overwrites = is_same_file(command->output, chosen->diff_path);
  for (size_t i = 0; i < command->input_count; i++)
    overwrites |= is_same_file(command->output, command->inputs[i]);
  if (overwrites)
    return cli_usage_error(command, "-o would overwrite the input '%s'", command->output);
  gir_status status = GIR_OK;
  for (size_t i = 0; i < PICTURE_COUNT && status == GIR_OK; i++)
    if (chosen->picture_paths[i])
      status = check_picture(command, pictures[i].option, chosen->picture_paths[i]);
  return status;
}

static gir_status check_trace_usage(const cli *command) {
  const settings *chosen = command->settings;
  for (size_t i = 0; i < PICTURE_COUNT; i++)
    if (chosen->picture_paths[i] && !pictures[i].write_trace)
      return cli_usage_error(command, "--%s is for a model; Perfetto opens a trace as it is",
                             pictures[i].option);
  if (command->dims)
    return cli_usage_error(command,
                           "--dim and --shape are for a model; a trace has the sizes that ran");
  if (chosen->calibrates && (chosen->graph_option || chosen->step != GIR_TYPICAL_STEP))
    return cli_usage_error(command, "--%s would have no effect on --calibrate",
                           chosen->graph_option ? chosen->graph_option : "step");
  return GIR_OK;
}

/* With --diff, a budget holds for the second. */
static gir_status explain_trace(const cli *command) {
  const settings *chosen = command->settings;
  gir_trace_cost *cost = NULL, *after = NULL;
  char *report;
  gir_status status = check_trace_usage(command);
  if (status == GIR_OK && chosen->calibrates)
    return calibrate(NULL, command);
  if (status == GIR_OK)
    status = gir_trace_cost_read(&cost, command->input, command->second_input, chosen->step,
                                 chosen->options, command->diags);
  if (status == GIR_OK && chosen->diff_path)
    status = gir_trace_cost_read(&after, chosen->diff_path, NULL, chosen->step, chosen->options,
                                 command->diags);
  if (status == GIR_OK && after)
    status = gir_trace_cost_print_diff(&report, cost, after, style_of(chosen), command->diags);
  if (status == GIR_OK)
    status = after ? write_and_free(report, command->output, command->diags)
                   : write_reports(NULL, cost, command);
  if (status == GIR_OK)
    status = gir_trace_cost_check_budget(after ? after : cost, command->diags);
  gir_trace_cost_free(after);
  gir_trace_cost_free(cost);
  return status;
}

static gir_status run(cli *command) {
  const settings *chosen = command->settings;
  gir_status status = check_usage(command);
  if (status != GIR_OK)
    return status;
  if (chosen->lists_devices)
    return list_devices(command);
  if (command->input && gir_path_is_trace(command->input))
    return explain_trace(command);
  if (command->second_input)
    return cli_usage_error(command, "one input at a time, not '%s' and '%s'", command->input,
                           command->second_input);
  if (chosen->step != GIR_TYPICAL_STEP)
    return cli_usage_error(command, "--step takes a number only for a trace; for a model it is "
                                    "forward, prefill, decode or generate");
  gir_graph *graph = NULL;
  gir_cost *cost = NULL;
  if (isatty(STDERR_FILENO))
    gir_cost_options_set_progress(chosen->options, show_progress, NULL);
  status = command->input
               ? gir_graph_read_for(&graph, command->input, command->dims, command->diags)
               : GIR_OK;
  if (status == GIR_OK && chosen->calibrates)
    status = calibrate(graph, command);
  else if (status == GIR_OK)
    status = (chosen->diff_path ? compare : describe)(&cost, graph, command);
  if (status == GIR_OK && cost)
    status = gir_cost_check_budget(cost, command->diags);
  gir_cost_free(cost);
  gir_graph_free(graph);
  return status;
}

/* The tool's own options, each of which ends a section of the library's. */
static const struct {
  const char *section;
  cli_option option;
} own_options[] = {
    {"The GPU", {"list-devices", NULL, "List the GPUs and exit.", set_list_devices}},
    {"Measuring",
     {"calibrate", NULL, "Write a device file fitted to measured ops, or to traces.",
      set_calibrate}},
    {"Reports", {"json", NULL, "Write the report in JSON, with every op.", set_json}},
    {"Reports", {"html", "FILE", "Also write a page with charts and tables.", set_picture}},
    {"Reports", {"csv", "FILE", "Also write a row for each op.", set_picture}},
    {"Reports", {"perfetto", "FILE", "Also write a timeline for ui.perfetto.dev.", set_picture}},
    {"Reports",
     {"diff", "FILE", "Report what changes from the input to that graph or trace.", set_diff}},
};

enum { OWN_OPTION_COUNT = sizeof own_options / sizeof *own_options };

static cli_option *end_section(cli_option *next, const char *section) {
  for (size_t i = 0; i < OWN_OPTION_COUNT; i++)
    if (strcmp(own_options[i].section, section) == 0)
      *next++ = own_options[i].option;
  return next;
}

/* For free(). NULL if memory is short. */
static cli_option *list_options(void) {
  gir_cost_option row;
  size_t count = 0;
  while (gir_cost_option_at(&row, count))
    count++;
  /* With room for a heading before each. */
  cli_option *options = calloc(2 * count + OWN_OPTION_COUNT + 1, sizeof *options), *next = options;
  const char *section = "";
  for (size_t i = 0; options && gir_cost_option_at(&row, i); i++) {
    if (strcmp(row.section, section) != 0) {
      next = end_section(next, section);
      *next++ = (cli_option)CLI_HEADING(section = row.section);
    }
    *next++ = (cli_option){row.name, row.argument, row.help, set_option};
  }
  if (options)
    end_section(next, section);
  return options;
}

static const cli_tool gcost = {
    .name = "gcost",
    .usage = "[OPTION...] FILE [EXECUTION-TRACE]",
    .summary =
        "Tells whether a model fits on GPUs, and predicts where the time and the memory go.\n"
        "It reads .gir, ONNX, .pt2 and Hugging Face configs, and needs no GPU and no weights.\n"
        "Given a PyTorch profile, or a folder with one for each rank, it tells where the time "
        "went.\n"
        "Defaults are in parentheses.",
    .output_help = "Write the report there instead of to standard output.",

    .takes_dims = true,
    .takes_two_inputs = true,
    .takes_more_inputs = true,
    .run = run,
};

int main(int argc, char **argv) {
  cli_prepare_heap();
  settings chosen = {gir_cost_options_new(), .step = GIR_TYPICAL_STEP};
  cli_option *options = list_options();
  cli_tool tool = gcost;
  tool.options = options;
  int status = chosen.options && options ? cli_main(&tool, &chosen, argc, argv)
                                         : (int)cli_out_of_memory(&(cli){.tool = &tool});
  free(options);
  gir_cost_options_free(chosen.options);
  return status;
}
