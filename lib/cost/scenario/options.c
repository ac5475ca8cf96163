#include "cost/scenario/options.h"

#include "cost/scenario/values.h"
#include "support/option_table.h"

#include <ctype.h>
#include <stddef.h>
#include <stdlib.h>

#define FIRST_NAME(name) #name
#define NEXT_NAME(name) "|" #name
#define GIR_FRAMEWORK_NAMES GIR_FRAMEWORKS(FIRST_NAME, NEXT_NAME)

/* The public type of each kind of option. */
#define TYPE_flag GIR_OPTION_FLAG
#define TYPE_number GIR_OPTION_INTEGER
#define TYPE_size GIR_OPTION_NUMBER
#define TYPE_rate GIR_OPTION_NUMBER
#define TYPE_frequency GIR_OPTION_NUMBER
#define TYPE_share GIR_OPTION_NUMBER
#define TYPE_price GIR_OPTION_NUMBER
#define TYPE_count GIR_OPTION_NUMBER
#define TYPE_choice GIR_OPTION_CHOICE
#define TYPE_text GIR_OPTION_TEXT
#define TYPE_list GIR_OPTION_LIST
#define TYPE_mesh GIR_OPTION_PAIRS
#define TYPE_sweep GIR_OPTION_PAIRS
#define TYPE_budget GIR_OPTION_PAIRS
#define TYPE_overheads GIR_OPTION_PAIRS

/* A row without a name starts a section. */
static const gir_option_def table[] = {
#define SECTION(title) {.help = title},
#define OPTION(field, kind, ...)                                                                   \
  {offsetof(gir_options, field), offsetof(gir_options, given.field), gir_read_##kind, __VA_ARGS__, \
   .type = TYPE_##kind},
#include "cost/scenario/options.inc"
};

static const gir_option_def *find_option(const char *name) {
  for (size_t i = 0; i < GIR_COUNT_OF(table); i++)
    if (table[i].name && strcmp(table[i].name, name) == 0)
      return &table[i];
  return NULL;
}

static gir_option describe(const gir_option_def *def, const char *section) {
  return (gir_option){def->name, def->type, def->argument, def->help, def->initial, section};
}

bool gir_cost_option_at(gir_option *out, size_t index) {
  const char *section = NULL;
  for (const gir_option_def *row = table; row < table + GIR_COUNT_OF(table); row++) {
    if (!row->name) {
      section = row->help;
    } else if (index-- == 0) {
      *out = describe(row, section);
      return true;
    }
  }
  return false;
}

gir_text gir_choice_name(const char *option, unsigned choice) {
  const gir_option_def *def = find_option(option);
  return gir_nth_choice(def ? def->argument : "", choice);
}

bool gir_find_choice(unsigned *out, const char *option, const char *typed) {
  const gir_option_def *def = find_option(option);
  return def && gir_match_choice(out, def->argument, typed);
}

static gir_status refuse_name(const char *name, gir_diags *diags) {
  return gir_usage_error(diags, "there is no cost option '%s'", name);
}

static gir_status read_value(gir_options *values, const gir_typed_value *typed) {
  const gir_option_def *def = typed->def;
  bool is_step = typed->text && def->offset == offsetof(gir_options, step);
  if (is_step)
    values->has_trace_step = isdigit((unsigned char)*typed->text);
  if (is_step && values->has_trace_step)
    return gir_option_integer(&values->trace_step,
                              &(gir_option_value){def->name, typed->text, typed->diags}, 0,
                              INT64_MAX);
  GIR_TRY(def->read((char *)values + def->offset, typed));
  *((bool *)values + def->given_offset) = true;
  values->train |= def->trains;
  values->is_distributed |= def->distributes;
  return GIR_OK;
}

/* Where a new setting goes in the history: in place of the old one, unless they add up. */
static size_t place_in_history(const gir_cost_options *options, const gir_option_def *def) {
  bool adds_up = def->type == GIR_OPTION_LIST || def->type == GIR_OPTION_PAIRS;
  size_t at = 0;
  while (at < options->history.count && (adds_up || options->history.items[at].name != def->name))
    at++;
  return at;
}

gir_status gir_cost_options_set(gir_cost_options *options, const char *name, const char *value,
                                gir_diags *diags) {
  const gir_option_def *def = find_option(name);
  if (!def)
    return refuse_name(name, diags);
  gir_option option = describe(def, NULL);
  GIR_TRY(gir_option_check_value(&option, value, diags));
  gir_given_option given = {def->name,
                            value ? gir_arena_string(&options->arena, gir_text_of(value)) : NULL};
  if ((value && !given.value) || !GIR_VEC_RESERVE(&options->history, options->history.count + 1))
    return gir_out_of_memory(diags);

  /* It is read into a copy, so that a value which is refused changes nothing. */
  gir_options values = options->values;
  GIR_TRY(read_value(&values, &(gir_typed_value){def, given.value, &options->arena, diags}));
  options->values = values;
  size_t at = place_in_history(options, def);
  options->history.items[at] = given;
  options->history.count += at == options->history.count;
  return GIR_OK;
}

const char *gir_cost_options_get(const gir_cost_options *options, const char *name, size_t index) {
  for (size_t i = 0; i < options->history.count; i++) {
    gir_given_option given = options->history.items[i];
    if (strcmp(given.name, name) == 0 && index-- == 0)
      return given.value ? given.value : "";
  }
  return NULL;
}

void gir_cost_options_set_progress(gir_cost_options *options, gir_progress progress, void *state) {
  options->progress = progress;
  options->progress_state = state;
}

gir_cost_options *gir_cost_options_new(void) { return calloc(1, sizeof(gir_cost_options)); }

void gir_cost_options_free(gir_cost_options *options) {
  if (!options)
    return;
  GIR_VEC_FREE(&options->history);
  gir_arena_free(&options->arena);
  free(options);
}

/* `left_out` may be NULL. */
static gir_status copy_without(gir_cost_options **out, const gir_cost_options *options,
                               const gir_option_def *left_out, gir_diags *diags) {
  gir_cost_options *copy = gir_cost_options_new();
  gir_status status = copy ? GIR_OK : gir_out_of_memory(diags);
  if (copy && options)
    gir_cost_options_set_progress(copy, options->progress, options->progress_state);
  for (size_t i = 0; options && status == GIR_OK && i < options->history.count; i++) {
    gir_given_option given = options->history.items[i];
    if (!left_out || given.name != left_out->name)
      status = gir_cost_options_set(copy, given.name, given.value, diags);
  }
  *out = status == GIR_OK ? copy : NULL;
  if (status != GIR_OK)
    gir_cost_options_free(copy);
  return status;
}

gir_status gir_cost_options_copy(gir_cost_options **out, const gir_cost_options *options,
                                 gir_diags *diags) {
  return copy_without(out, options, NULL, diags);
}

gir_status gir_cost_options_unset(gir_cost_options *options, const char *name, gir_diags *diags) {
  const gir_option_def *def = find_option(name);
  if (!def)
    return refuse_name(name, diags);
  gir_cost_options *rest;
  GIR_TRY(copy_without(&rest, options, def, diags));
  gir_cost_options old = *options;
  *options = *rest;
  *rest = old;
  gir_cost_options_free(rest);
  return GIR_OK;
}
