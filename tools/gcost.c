/* gcost: reports what a graph costs on a GPU, or where the time of a trace went. */
#include "common/cli.h"
#include "common/heap.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const struct {
  const char *option;
  gir_format format;
} pictures[] = {
    {"html", GIR_FORMAT_HTML}, {"csv", GIR_FORMAT_CSV}, {"perfetto", GIR_FORMAT_PERFETTO}};
enum { PICTURE_COUNT = sizeof pictures / sizeof *pictures };

typedef struct settings {
  gir_cost_options *options;
  bool json, lists_devices, calibrates;
  const char *picture_paths[PICTURE_COUNT], *diff_path; /* NULL unless given. */
} settings;

static gir_status set_option(cli *command, const char *value) {
  const settings *chosen = command->settings;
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

static gir_status list_devices(const cli *command) {
  const settings *chosen = command->settings;
  char *text;
  gir_status status =
      (chosen->json ? gir_list_devices_json : gir_list_devices)(&text, command->diags);
  return status == GIR_OK ? write_and_free(text, command->output, command->diags) : status;
}

/* The report goes to standard error if the device file takes standard output. */
static gir_status calibrate(const cli *command) {
  const settings *chosen = command->settings;
  char *file, *report;
  gir_status status = gir_calibrate_on_files(&file, &report, command->inputs, command->input_count,
                                             command->dims, chosen->options, command->diags);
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

/* A picture that goes where the report would takes its place. */
static gir_status write_reports(const gir_result *result, const cli *command) {
  const settings *chosen = command->settings;
  bool is_replaced = false;
  gir_status status = GIR_OK;
  for (size_t i = 0; i < PICTURE_COUNT && status == GIR_OK; i++) {
    const char *path = chosen->picture_paths[i];
    if (path)
      status = gir_result_write(result, pictures[i].format, path, command->diags);
    is_replaced |= path && strcmp(path, command->output) == 0;
  }
  if (status != GIR_OK || is_replaced)
    return status;
  return gir_result_write(result, chosen->json ? GIR_FORMAT_JSON : GIR_FORMAT_TEXT, command->output,
                          command->diags);
}

static gir_status analyze(const cli *command) {
  const settings *chosen = command->settings;
  gir_subject subject = {command->input, command->second_input}, changed = {chosen->diff_path};
  gir_result *result;
  gir_status status = gir_analyze_cost(&result, &subject, changed.path ? &changed : NULL,
                                       command->dims, chosen->options, command->diags);
  if (status == GIR_OK)
    status = write_reports(result, command);
  if (status == GIR_OK)
    status = gir_result_check_budget(result, command->diags);
  gir_result_free(result);
  return status;
}

static bool is_same_file(const char *first, const char *second) {
  struct stat a, b;
  return first && second && stat(first, &a) == 0 && stat(second, &b) == 0 && S_ISREG(a.st_mode) &&
         a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static gir_status check_picture(const cli *command, const char *option, const char *path) {
  const settings *chosen = command->settings;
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
  if (chosen->diff_path || gir_cost_options_get(chosen->options, "budget", 0))
    return chosen->diff_path ? "diff" : "budget";
  if (chosen->calibrates && (chosen->json || chosen->lists_devices))
    return chosen->lists_devices ? "calibrate" : "json";
  return NULL;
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

static gir_status run(cli *command) {
  const settings *chosen = command->settings;
  gir_status status = check_usage(command);
  if (status != GIR_OK)
    return status;
  if (isatty(STDERR_FILENO))
    gir_cost_options_set_progress(chosen->options, show_progress, NULL);
  return (chosen->lists_devices ? list_devices : chosen->calibrates ? calibrate : analyze)(command);
}

static const cli_option options[] = {
    {"list-devices", NULL, "List the GPUs and exit.", set_list_devices, "The GPU"},
    {"calibrate", NULL, "Write a device file fitted to measured ops, or to traces.", set_calibrate,
     "Measuring"},
    {"json", NULL, "Write the report in JSON, with every op.", set_json, "Reports"},
    {"html", "FILE", "Also write a page with charts and tables.", set_picture, "Reports"},
    {"csv", "FILE", "Also write a row for each op.", set_picture, "Reports"},
    {"perfetto", "FILE", "Also write a timeline for ui.perfetto.dev.", set_picture, "Reports"},
    {"diff", "FILE", "Report what changes from the input to that graph or trace.", set_diff,
     "Reports"},
    {0},
};

static const cli_tool gcost = {
    .name = "gcost",
    .usage = "[OPTION...] FILE [EXECUTION-TRACE]",
    .summary =
        "Tells whether a model fits on GPUs, and predicts where the time and the memory go.\n"
        "It reads .gir, ONNX, .pt2, GGUF and Hugging Face configs, and needs no GPU and no "
        "weights.\n"
        "Given a PyTorch profile, or a folder with one for each rank, it tells where the time "
        "went.\n"
        "Defaults are in parentheses.",
    .output_help = "Write the report there instead of to standard output.",
    .options = options,
    .library_option_at = gir_cost_option_at,
    .apply_library_option = set_option,
    .takes_dims = true,
    .takes_two_inputs = true,
    .takes_more_inputs = true,
    .run = run,
};

int main(int argc, char **argv) {
  cli_prepare_heap();
  settings chosen = {gir_cost_options_new()};
  int status = chosen.options ? cli_main(&gcost, &chosen, argc, argv)
                              : (int)cli_out_of_memory(&(cli){.tool = &gcost});
  gir_cost_options_free(chosen.options);
  return status;
}
