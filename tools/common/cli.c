#include "common/cli.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HELP_COLUMN = 32, MOST_AXES = 32, SHORTEST_HINT = 3 };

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

static bool start_bindings(cli *command) {
  if (!command->dims)
    command->dims = gir_bindings_new();
  return command->dims != NULL;
}

/* What stands before the last "=", for free(). NULL if memory is short. */
static char *start_binding(cli *command, const char *binding, const char *equals) {
  return start_bindings(command) ? strndup(binding, (size_t)(equals - binding)) : NULL;
}

static gir_status bind_dim(cli *command, const char *binding) {
  const char *equals = strrchr(binding, '=');
  if (!equals || equals == binding)
    return cli_usage_error(command, "--dim takes NAME=VALUE, such as batch=8, not '%s'", binding);
  int64_t value;
  if (!gir_parse_count(&value, equals + 1, strlen(equals + 1)))
    return cli_usage_error(
        command, "--dim needs a whole number below 2^63, such as 4096 or 4k, not '%s'", equals + 1);
  while (equals[-1] == ' ' && equals > binding + 1)
    equals--;
  char *symbol = start_binding(command, binding, equals);
  gir_status status = symbol ? gir_bindings_set(command->dims, symbol, value, command->diags)
                             : cli_out_of_memory(command);
  free(symbol);
  return status;
}

/* The comma after the first whole "NAME=123", or NULL. A name may have commas of its own. */
static char *end_of_binding(char *list) {
  for (char *equals = strchr(list, '='); equals; equals = strchr(equals + 1, '=')) {
    char *end = equals + 1 + strcspn(equals + 1, ",");
    int64_t value;
    if (*end && gir_parse_count(&value, equals + 1, (size_t)(end - equals - 1)) && strchr(end, '='))
      return end;
  }
  return NULL;
}

static gir_status bind_dims(cli *command, const char *text) {
  char *list = strdup(text);
  gir_status status = list ? GIR_OK : cli_out_of_memory(command);
  for (char *binding = list; binding && status == GIR_OK;) {
    char *comma = end_of_binding(binding);
    if (comma)
      *comma = '\0';
    status = bind_dim(command, binding);
    binding = comma ? comma + 1 + strspn(comma + 1, " ") : NULL;
  }
  free(list);
  return status;
}

/* 8x128, or as Python prints it: 8,128 or [8, 128]. */
static bool parse_shape(int64_t shape[MOST_AXES], size_t *rank, const char *text) {
  text += strspn(text, "[(");
  for (*rank = 0; *rank < MOST_AXES && isdigit((unsigned char)*text);) {
    char *end;
    errno = 0;
    shape[(*rank)++] = strtoll(text, &end, 10);
    text = end + (*end == 'x' && isdigit((unsigned char)end[1]) ? 1 : strspn(end, ", "));
    if (errno)
      return false;
  }
  return *rank > 0 && !text[strspn(text, "])")];
}

static gir_status bind_shape(cli *command, const char *binding) {
  const char *equals = strrchr(binding, '=');
  int64_t shape[MOST_AXES];
  size_t rank;
  if (!equals || equals == binding || !parse_shape(shape, &rank, equals + 1))
    return cli_usage_error(command, "--shape takes INPUT=SHAPE, such as input_ids=8x128, not '%s'",
                           binding);
  char *input = start_binding(command, binding, equals);
  gir_status status =
      input ? gir_bindings_set_shape(command->dims, input, shape, rank, command->diags)
            : cli_out_of_memory(command);
  free(input);
  return status;
}

static gir_status set_images(cli *command, const char *text) {
  int64_t count;
  if (!gir_parse_count(&count, text, strlen(text)))
    return cli_usage_error(command, "--images takes the number in each sample, not '%s'", text);
  return start_bindings(command) ? gir_bindings_set_images(command->dims, count, command->diags)
                                 : cli_out_of_memory(command);
}

static gir_status set_audio(cli *command, const char *text) {
  int64_t seconds;
  if (!gir_parse_count(&seconds, text, strlen(text)))
    return cli_usage_error(command, "--audio takes whole seconds, not '%s'", text);
  return start_bindings(command) ? gir_bindings_set_audio(command->dims, seconds, command->diags)
                                 : cli_out_of_memory(command);
}

static gir_status set_image_size(cli *command, const char *text) {
  int64_t sides[MOST_AXES];
  size_t count;
  if (!parse_shape(sides, &count, text) || count > 2)
    return cli_usage_error(command, "--image-size takes pixels, as 448 or 768x1024, not '%s'",
                           text);
  return start_bindings(command) ? gir_bindings_set_image_size(command->dims, sides[0],
                                                               sides[count - 1], command->diags)
                                 : cli_out_of_memory(command);
}

static gir_status print_version(cli *command, const char *unused) {
  (void)unused;
  printf("%s %s\n", command->tool->name, gir_version());
  command->done = true;
  return GIR_OK;
}

static gir_status print_help(cli *command, const char *unused);

static const cli_option dim_options[] = {
    {"dim", "NAME=VALUE", "Give symbolic dims their values: batch=8,seq=4096.", bind_dims},
    {"shape", "INPUT=SHAPE", "Bind the dims of an input: input_ids=8x128.", bind_shape},
    {"images", "N", "Give each sample of a config's model N images; seq counts their tokens.",
     set_images},
    {"image-size", "HxW", "Their size in pixels (the model's own, or 896).", set_image_size},
    {"audio", "SECONDS", "Give each sample a clip of sound too; seq counts its tokens.", set_audio},
    {0},
};
static const cli_option common_options[] = {
    {"o", "FILE", NULL, set_output},
    {"help", NULL, "Show this text.", print_help},
    {"h", NULL, NULL, print_help},
    {"version", NULL, "Show the version.", print_version},
    {0},
};

static bool is_heading(const cli_option *option) { return !option->apply; }

/* Gives the heading that ends the section, or the end of the list. */
static const cli_option *print_section(const cli_option *option) {
  for (; option->name && !is_heading(option); option++)
    if (option->help)
      cli_print_help_row(option->name[1] ? "--" : "-", option->name, option->argument,
                         option->help);
  return option;
}

static gir_status print_help(cli *command, const char *unused) {
  (void)unused;
  const cli_tool *tool = command->tool;
  printf("usage: %s %s\n\n%s\n\nOptions, with one dash or two:\n", tool->name, tool->usage,
         tool->summary);
  if (tool->takes_dims)
    print_section(dim_options);
  const cli_option *heading = print_section(tool->options);
  cli_print_help_row("-", "o", tool->writes_folder ? "DIR" : "FILE", tool->output_help);
  print_section(common_options);
  for (; heading->name; heading = print_section(heading + 1))
    printf("\n%s:\n", heading->help);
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

static const cli_option *find_option(const cli_tool *tool, const char *typed,
                                     bool (*matches)(const char *name, const char *typed)) {
  const cli_option *const lists[] = {tool->options, common_options,
                                     tool->takes_dims ? dim_options : NULL};
  for (size_t i = 0; i < sizeof lists / sizeof *lists && lists[i]; i++)
    for (const cli_option *option = lists[i]; option->name; option++)
      if (!is_heading(option) && matches(option->name, typed))
        return option;
  return NULL;
}

static bool is_number(const char *text) {
  return text && *text && !text[strspn(text, "0123456789")];
}

/* `value` is what follows the option, or NULL. */
static gir_status refuse_option(const cli *command, const char *argument, const char *name,
                                const char *value) {
  const cli_option *like = find_option(command->tool, name, is_like_name);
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
  const cli_option *option = find_option(command->tool, name, is_same_name);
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
  cli command = {.tool = tool, .settings = settings, .output = "-", .diags = gir_diags_new()};
  gir_status status =
      command.diags ? parse_arguments(&command, argv + (argc > 0)) : cli_out_of_memory(&command);
  if (status == GIR_OK && !command.done)
    status = tool->run(&command);
  if ((fflush(stdout) != 0 || ferror(stdout)) && status == GIR_OK) {
    fprintf(stderr, "%s: error: cannot write the output: %s\n", tool->name, strerror(errno));
    status = GIR_ERROR;
  }
  print_diagnostics(&command, status);
  gir_bindings_free(command.dims);
  gir_diags_free(command.diags);
  return (int)status;
}
