/* Options by name, for a command line or a binding to another language.
 *
 * Costs, dims, pipelines and the analysis of memory each have a table of options. A function that
 * ends in _option_at lists it, and another sets an option from text. */
#ifndef GIR_OPTION_H
#define GIR_OPTION_H

#include <gir/graph.h>

GIR_BEGIN_DECLS

typedef enum gir_option_type {
  GIR_OPTION_FLAG, /* It takes NULL in place of a value. */
  GIR_OPTION_INTEGER,
  GIR_OPTION_NUMBER, /* The number may have a unit, as in "23GiB". */
  GIR_OPTION_CHOICE,
  GIR_OPTION_TEXT,
  GIR_OPTION_LIST, /* Each setting adds an item. */
  GIR_OPTION_PAIRS /* Each setting adds a NAME=VALUE to those of the earlier ones. */
} gir_option_type;

/* The strings are static. */
typedef struct gir_option {
  const char *name; /* This is the tool's flag without its dashes, such as "micro-batch". */
  gir_option_type type;
  /* This is what --help calls the value, or NULL for a flag. For a choice it lists the choices, as
   * in "eager|graph". */
  const char *argument;
  const char *help;
  /* This is the usual value when none is given, or NULL if the input or other options decide it. */
  const char *default_value;
  const char *section; /* This is its heading in --help, or NULL if it comes before the first. */
} gir_option;

/* Lists the options that give a graph its sizes, such as "dim". Returns false past the last. */
bool gir_bindings_option_at(gir_option *out, size_t index);
/* Sets one of those from text, as in ("dim", "batch=8,seq=4k") or ("shape", "x=8x128"). */
gir_status gir_bindings_set_option(gir_bindings *bindings, const char *name, const char *value,
                                   gir_diags *diags);

/* Messages and reports name options as a command line does. This rewrites them as keyword
 * arguments, so that `--launch graph --micro-batch 2` becomes `launch="graph", micro_batch=2`. It
 * leaves quoted text and the flags of other programs alone. Free *out with gir_string_free. */
gir_status gir_spell_as_keywords(char **out, const char *text, gir_diags *diags);

GIR_END_DECLS

#endif
