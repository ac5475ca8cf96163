/* Reading the value of each kind of option, as people type it. */
#ifndef GIR_COST_SCENARIO_VALUES_H
#define GIR_COST_SCENARIO_VALUES_H

#include "cost/scenario/options.h"

typedef struct gir_option_def gir_option_def;

typedef struct gir_typed_value {
  const gir_option_def *def;
  const char *text; /* NULL for a flag. The arena owns it. */
  gir_arena *arena;
  gir_diags *diags;
} gir_typed_value;

/* `field` has the type gir_KIND_option, and holds what earlier values of the option have left. */
typedef gir_status gir_value_reader(void *field, const gir_typed_value *typed);

struct gir_option_def {
  size_t offset, given_offset; /* In gir_options. */
  gir_value_reader *read;
  const char *name, *argument, *help, *initial;
  int64_t most; /* Of a number, whose least is 1. */
  gir_option_type type;
  bool trains, distributes; /* It implies --train, or a mesh. */
};

gir_value_reader gir_read_flag, gir_read_number, gir_read_size, gir_read_rate, gir_read_price,
    gir_read_count, gir_read_choice, gir_read_text, gir_read_list, gir_read_mesh, gir_read_sweep,
    gir_read_budget, gir_read_frequency, gir_read_share, gir_read_overheads;

/* Reads digits, and perhaps k for 1024 or M for 1024 k. */
bool gir_parse_count(int64_t *out, const char *text, size_t size);
/* `choices` have "|" between them. Past the last, the text is empty. */
gir_text gir_nth_choice(const char *choices, unsigned index);
/* Takes any case, "_" for "-", and the names that other tools have for the same thing. */
bool gir_match_choice(unsigned *out, const char *choices, const char *typed);

#endif
