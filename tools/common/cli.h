/* The command line that every tool shares: one input, -o, --help, --version, and long options with
 * one dash or two, whose value follows a space or "=". */
#ifndef GIR_TOOLS_CLI_H
#define GIR_TOOLS_CLI_H

#include <gir/gir.h>

typedef struct cli cli;

/* A tool's list of these ends with a zeroed one. */
typedef struct cli_option {
  const char *name;     /* Without dashes. */
  const char *argument; /* What --help calls its value; NULL for a flag. */
  const char *help;
  gir_status (*apply)(cli *command, const char *value);
  const char
      *section; /* The heading of the library's options that it follows in --help, or NULL. */
} cli_option;

typedef struct cli_tool {
  const char *name;
  const char *usage;   /* What follows the name on the usage line. */
  const char *summary; /* A paragraph for --help. */
  const char *output_help;
  const cli_option *options;
  /* Optional: a table of the library's options, and what applies any of them. */
  bool (*library_option_at)(gir_option *out, size_t index);
  gir_status (*apply_library_option)(cli *command, const char *value);
  bool writes_folder; /* -o names a folder. */
  bool takes_dims;    /* Has --dim and --shape. */
  bool takes_two_inputs, takes_more_inputs;
  /* Optional: flags that are not in the list. Sets *known if it takes this one. */
  gir_status (*other_flag)(bool *known, cli *command, const char *name);
  /* Optional: ends --help. */
  void (*print_more_help)(void);
  gir_status (*run)(cli *command);
} cli_tool;

enum { CLI_MOST_INPUTS = 1024 };

struct cli {
  const cli_tool *tool;
  cli_option *options; /* The tool's, the library's and the common ones. */
  void *settings;      /* The tool's own. */
  const char *input;
  const char *second_input;            /* NULL unless given. */
  const char *inputs[CLI_MOST_INPUTS]; /* Those two, and any more. */
  size_t input_count;
  const char *output;  /* "-" unless given. */
  gir_bindings *dims;  /* NULL unless --dim or --shape is given. */
  gir_diags *diags;    /* Printed when the tool ends. */
  const char *option;  /* The name of the option being applied. */
  bool done;           /* An option such as --help has done all there is to do. */
  bool needs_no_input; /* An option has asked for something that reads no file. */
};

/* Parses the arguments, runs the tool, prints the diagnostics and gives the exit status. */
int cli_main(const cli_tool *tool, void *settings, int argc, char **argv);

/* Adds an error to the diagnostics, and gives GIR_ERROR_USAGE. */
#define cli_usage_error(command, ...)                                                              \
  (gir_diags_add((command)->diags, GIR_SEVERITY_ERROR, __VA_ARGS__), (gir_status)GIR_ERROR_USAGE)
gir_status cli_out_of_memory(const cli *command);
/* Reads an option's value as a whole number in [min, max]. */
gir_status cli_parse_integer(int64_t *out, const cli *command, const char *text, int64_t min,
                             int64_t max);
/* One row of --help. */
void cli_print_help_row(const char *dashes, const char *name, const char *argument,
                        const char *help);

#endif
