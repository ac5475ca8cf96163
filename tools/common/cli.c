#include "common/cli.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HELP_COLUMN = 32, SHORTEST_HINT = 3 };

gir_status cli_out_of_memory(const cli *command) {
  fprintf(stderr, "%s: error: out of memory\n", command->tool->name);
  return GIR_ERROR;
}

gir_status cli_parse_integer(int64_t *out, const cli *command, const char *text, int64_t min,
                             int64_t max) {
  char *end;
  errno = 0;
  *out = strtoll(text, &end, 10);
  if (end != text && *end == '\0' && errno == 0 && *out >= min && *out <= max)
    return GIR_OK;
  if (max == INT64_MAX && errno == 0)
    return cli_usage_error(command, "--%s needs a whole number of at least %" PRId64 ", not '%s'",
                           command->option, min, text);
  return cli_usage_error(command,
                         "--%s needs a whole number from %" PRId64 " to %" PRId64 ", not '%s'",
                         command->option, min, max, text);
}

void cli_print_help_row(const char *dashes, const char *name, const char *argument,
                        const char *help) {
  int width = printf("  %s%s%s%s", dashes, name, argument ? " " : "", argument ? argument : "");
  if (width >= HELP_COLUMN - 1) {
    putchar('\n');
    width = 0;
  }
  printf("%*s%s\n", HELP_COLUMN - width, "", help);
}

static gir_status set_output(cli *command, const char *path) {
  command->output = path;
  return GIR_OK;
}

static gir_status set_dims(cli *command, const char *value) {
  if (!command->dims)
    command->dims = gir_bindings_new();
  return command->dims
             ? gir_bindings_set_option(command->dims, command->option, value, command->diags)
             : cli_out_of_memory(command);
}

static gir_status print_version(cli *command, const char *unused) {
  (void)unused;
  printf("%s %s\n", command->tool->name, gir_version());
  command->done = true;
  return GIR_OK;
}

static gir_status print_help(cli *command, const char *unused);

static const cli_option common_options[] = {
    {"o", "FILE", NULL, set_output},
    {"help", NULL, "Show this text.", print_help},
    {"h", NULL, NULL, print_help},
    {"version", NULL, "Show the version.", print_version},
    {0},
};

static cli_option *add_table(cli_option *next, bool (*option_at)(gir_option *, size_t),
                             gir_status (*apply)(cli *, const char *)) {
  gir_option row;
  for (size_t i = 0; option_at && option_at(&row, i); i++)
    *next++ = (cli_option){row.name, row.argument, row.help, apply, row.section};
  return next;
}

static cli_option *add_list(cli_option *next, const cli_option *list, bool with_section) {
  for (; list->name; list++)
    if (with_section == (list->section != NULL))
      *next++ = *list;
  return next;
}

static size_t table_size(bool (*option_at)(gir_option *, size_t)) {
  size_t count = 0;
  while (option_at && option_at(&(gir_option){0}, count))
    count++;
  return count;
}

/* All of a tool's options and a zeroed one, for free(). NULL if memory is short. */
static cli_option *list_options(const cli_tool *tool) {
  size_t count = table_size(gir_bindings_option_at) + table_size(tool->library_option_at);
  for (const cli_option *own = tool->options; own->name; own++)
    count++;
  cli_option *options = calloc(1, count * sizeof *options + sizeof common_options), *next = options;
  if (!options)
    return NULL;
  next = add_table(next, tool->takes_dims ? gir_bindings_option_at : NULL, set_dims);
  next = add_list(next, tool->options, false);
  next = add_table(next, tool->library_option_at, tool->apply_library_option);
  next = add_list(next, tool->options, true);
  add_list(next, common_options, false);
  return options;
}

static bool is_in_section(const cli_option *option, const char *section) {
  return section && option->section ? strcmp(option->section, section) == 0
                                    : option->section == section;
}

static void print_section(const cli *command, const char *section) {
  const cli_tool *tool = command->tool;
  for (const cli_option *option = command->options; option->name; option++) {
    if (option->apply == set_output && !section)
      cli_print_help_row("-", "o", tool->writes_folder ? "DIR" : "FILE", tool->output_help);
    else if (option->help && is_in_section(option, section))
      cli_print_help_row(option->name[1] ? "--" : "-", option->name, option->argument,
                         option->help);
  }
}

static gir_status print_help(cli *command, const char *unused) {
  (void)unused;
  const cli_tool *tool = command->tool;
  printf("usage: %s %s\n\n%s\n\nOptions, with one dash or two:\n", tool->name, tool->usage,
         tool->summary);
  print_section(command, NULL);
  const char *section = NULL;
  for (const cli_option *option = command->options; option->name; option++) {
    if (option->apply != tool->apply_library_option || is_in_section(option, section))
      continue;
    section = option->section;
    printf("\n%s:\n", section);
    print_section(command, section);
  }
  if (tool->print_more_help)
    tool->print_more_help();
  command->done = true;
  return GIR_OK;
}

static bool is_same_name(const char *name, const char *typed) { return strcmp(name, typed) == 0; }

/* Whether what was typed starts the name, or is one slip of the keys away from it. */
static bool is_like_name(const char *name, const char *typed) {
  if (strlen(name) < SHORTEST_HINT || strlen(typed) < SHORTEST_HINT)
    return false;
  for (; *name && *name == *typed; name++)
    typed++;
  if (!*name || !*typed)
    return strlen(typed) <= 1;
  bool is_swap = name[0] == typed[1] && name[1] == typed[0] && is_same_name(name + 2, typed + 2);
  return is_swap || is_same_name(name + 1, typed + 1) || is_same_name(name + 1, typed) ||
         is_same_name(name, typed + 1);
}

static const cli_option *find_option(const cli *command, const char *typed,
                                     bool (*matches)(const char *name, const char *typed)) {
  for (const cli_option *option = command->options; option->name; option++)
    if (matches(option->name, typed))
      return option;
  return NULL;
}

static bool is_number(const char *text) {
  return text && *text && !text[strspn(text, "0123456789")];
}

/* `value` is what follows the option, or NULL. */
static gir_status refuse_option(const cli *command, const char *argument, const char *name,
                                const char *value) {
  const cli_option *like = find_option(command, name, is_like_name);
  if (like && (like->argument || !is_number(value)))
    return cli_usage_error(command, "unknown option '%s'; did you mean --%s?", argument,
                           like->name);
  if (command->tool->takes_dims && *name && is_number(value))
    return cli_usage_error(command, "unknown option '%s'; if it is a dim, write --dim %s=%s",
                           argument, name, value);
  return cli_usage_error(command, "unknown option '%s'", argument);
}

/* `*rest` points at the arguments after this one, and moves on if the option takes the next. */
static gir_status apply_option(cli *command, const char *argument, const char *name,
                               const char *value, char ***rest) {
  const cli_option *option = find_option(command, name, is_same_name);
  if (!option) {
    bool known = false;
    gir_status status = GIR_OK;
    if (command->tool->other_flag && !value)
      status = command->tool->other_flag(&known, command, name);
    return known || status != GIR_OK
               ? status
               : refuse_option(command, argument, name, value ? value : **rest);
  }
  command->option = option->name;
  if (option->argument && !value && **rest)
    value = *(*rest)++;
  if (option->argument && !value)
    return cli_usage_error(command, "%s needs a value: %s", argument, option->argument);
  if (!option->argument && value)
    return cli_usage_error(command, "--%s takes no value", option->name);
  return option->apply(command, value);
}

static gir_status parse_option(cli *command, const char *argument, char ***rest) {
  const char *start = argument + (argument[1] == '-' ? 2 : 1);
  const char *equals = strchr(start, '=');
  char *name = strndup(start, strcspn(start, "="));
  gir_status status = name ? apply_option(command, argument, name, equals ? equals + 1 : NULL, rest)
                           : cli_out_of_memory(command);
  free(name);
  return status;
}

static gir_status add_input(cli *command, const char *path) {
  const char *equals = strrchr(path, '=');
  if (command->input && command->tool->takes_dims && equals && is_number(equals + 1))
    return cli_usage_error(command, "each binding needs its option: --dim %s", path);
  if (command->input && !command->tool->takes_two_inputs)
    return cli_usage_error(command, "one input at a time, not '%s' and '%s'", command->input, path);
  if (command->second_input && !command->tool->takes_more_inputs)
    return cli_usage_error(command, "two inputs at most, not also '%s'", path);
  if (command->input_count == CLI_MOST_INPUTS)
    return cli_usage_error(command, "%d inputs at most; name their folder", CLI_MOST_INPUTS);
  command->inputs[command->input_count++] = path;
  command->input = command->inputs[0];
  command->second_input = command->inputs[1];
  return GIR_OK;
}

static gir_status parse_arguments(cli *command, char **rest) {
  gir_status status = GIR_OK;
  bool options_ended = false;
  while (*rest && status == GIR_OK && !command->done) {
    const char *argument = *rest++;
    if (!options_ended && strcmp(argument, "--") == 0)
      options_ended = true;
    else if (!options_ended && argument[0] == '-' && argument[1] != '\0')
      status = parse_option(command, argument, &rest);
    else
      status = add_input(command, argument);
  }
  if (status == GIR_OK && !command->done && !command->input && !command->needs_no_input)
    return cli_usage_error(command, "no input file; '-' reads standard input");
  return status;
}

/* A mistake in the command line is in no file, so it is told under the tool's name. */
static void print_diagnostics(const cli *command, gir_status status) {
  const char *tool = command->tool->name;
  gir_diagnostic first;
  bool is_misuse = status == GIR_ERROR_USAGE && gir_diags_at(&first, command->diags, 0) &&
                   first.severity == GIR_SEVERITY_ERROR && !*first.file;
  if (is_misuse)
    fprintf(stderr, "%s: %sSee '%s --help'.\n", tool, gir_diags_text(command->diags), tool);
  else
    fputs(gir_diags_text(command->diags), stderr);
}

int cli_main(const cli_tool *tool, void *settings, int argc, char **argv) {
  /* A file size limit then fails the write, and the temporary file is removed. */
  signal(SIGXFSZ, SIG_IGN);
  gir_exit_if_mapped_file_shrinks();
  cli command = {.tool = tool,
                 .settings = settings,
                 .output = "-",
                 .diags = gir_diags_new(),
                 .options = list_options(tool)};
  gir_status status = command.diags && command.options
                          ? parse_arguments(&command, argv + (argc > 0))
                          : cli_out_of_memory(&command);
  if (status == GIR_OK && !command.done)
    status = tool->run(&command);
  if ((fflush(stdout) != 0 || ferror(stdout)) && status == GIR_OK) {
    fprintf(stderr, "%s: error: cannot write the output: %s\n", tool->name, strerror(errno));
    status = GIR_ERROR;
  }
  print_diagnostics(&command, status);
  free(command.options);
  gir_bindings_free(command.dims);
  gir_diags_free(command.diags);
  return (int)status;
}
