/* grun: runs a graph and writes its outputs. */
#include "common/cli.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_THREADS = 64, MOST_REPEATS = 1000000 };

typedef struct settings {
  gir_inputs *inputs;
  const char *device;
  int64_t threads, repeats;
} settings;

static settings *settings_of(const cli *command) { return command->settings; }

static gir_status add_input(cli *command, const char *value) {
  const char *equals = strchr(value, '=');
  if (!equals || equals == value || !equals[1])
    return cli_usage_error(command, "--input takes NAME=FILE, not '%s'", value);
  char *name = strndup(value, (size_t)(equals - value));
  if (!name)
    return cli_out_of_memory(command);
  gir_status status =
      gir_inputs_read(settings_of(command)->inputs, name, equals + 1, command->diags);
  free(name);
  return status;
}

static gir_status set_seed(cli *command, const char *value) {
  int64_t seed;
  gir_status status = cli_parse_integer(&seed, command, value, 0, INT64_MAX);
  if (status == GIR_OK)
    gir_inputs_set_seed(settings_of(command)->inputs, (uint64_t)seed);
  return status;
}

static gir_status set_device(cli *command, const char *value) {
  settings_of(command)->device = value;
  return GIR_OK;
}

static gir_status set_threads(cli *command, const char *value) {
  return cli_parse_integer(&settings_of(command)->threads, command, value, 1, MOST_THREADS);
}

static gir_status set_repeats(cli *command, const char *value) {
  return cli_parse_integer(&settings_of(command)->repeats, command, value, 1, MOST_REPEATS);
}

static gir_status print_summary(const gir_run *run, const cli *command) {
  char *summary;
  gir_status status = gir_run_summarize(&summary, run, command->diags);
  if (status != GIR_OK)
    return status;
  status = gir_write_file("-", summary, strlen(summary), command->diags);
  gir_string_free(summary);
  return status;
}

static int compare_times(const void *first, const void *second) {
  double a = *(const double *)first, b = *(const double *)second;
  return (a > b) - (a < b);
}

static gir_status time_repeats(gir_run *run, const cli *command, size_t count) {
  double *times = calloc(count, sizeof *times);
  if (!times)
    return cli_out_of_memory(command);
  /* A second run packs weights for the later ones, so it is not timed either. */
  gir_status status = gir_run_execute(run, command->diags);
  for (size_t i = 0; status == GIR_OK && i < count; i++) {
    status = gir_run_execute(run, command->diags);
    times[i] = 1e3 * gir_run_seconds(run);
  }
  qsort(times, count, sizeof *times, compare_times);
  if (status == GIR_OK)
    printf("measured over %zu more runs: median %.3f ms, fastest %.3f ms, slowest %.3f ms\n", count,
           (times[(count - 1) / 2] + times[count / 2]) / 2, times[0], times[count - 1]);
  free(times);
  return status;
}

static gir_status run_graph(cli *command) {
  const settings *s = settings_of(command);
  gir_run *run;
  gir_status status = gir_run_open(&run, command->input, s->inputs, command->dims, s->device,
                                   (size_t)s->threads, command->diags);
  if (status == GIR_OK)
    status = gir_run_execute(run, command->diags);
  if (status == GIR_OK && strcmp(command->output, "-") != 0)
    status = gir_run_write(run, command->output, command->diags);
  if (status == GIR_OK)
    status = print_summary(run, command);
  if (status == GIR_OK && s->repeats)
    status = time_repeats(run, command, (size_t)s->repeats);
  gir_run_free(run);
  return status;
}

static const cli_option options[] = {
    {"input", "NAME=FILE", "Take an input, or a weight, from a .npy file.", add_input},
    {"seed", "N", "Draw the inputs and weights that are missing at random.", set_seed},
    {"device", "NAME", "Run on cpu (the default) or on cuda[:N].", set_device},
    {"threads", "N", "Use N threads (one for each core).", set_threads},
    {"repeat", "N", "Run it N more times, and print how long a run takes.", set_repeats},
    {0},
};

static const cli_tool grun = {
    .name = "grun",
    .usage = "[OPTION...] FILE",
    .summary =
        "Runs a .gir, ONNX or .pt2 file or a config.json, and prints a line on each output.\n"
        "Symbolic dims take their values from the shapes of the inputs, or from --dim.",
    .output_help = "Also write each output to NAME.npy in that folder.",
    .writes_folder = true,
    .options = options,
    .takes_dims = true,
    .run = run_graph,
};

int main(int argc, char **argv) {
  settings s = {gir_inputs_new(), "cpu"};
  if (!s.inputs) {
    fprintf(stderr, "grun: error: out of memory\n");
    return GIR_ERROR;
  }
  int status = cli_main(&grun, &s, argc, argv);
  gir_inputs_free(s.inputs);
  return status;
}
