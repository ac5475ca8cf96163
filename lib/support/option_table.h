/* A short table of options, each with a function that sets it from text. */
#ifndef GIR_SUPPORT_OPTION_TABLE_H
#define GIR_SUPPORT_OPTION_TABLE_H

#include "support/diag.h"

#include <gir/option.h>

typedef struct gir_option_value {
  const char *name;
  const char *text; /* NULL for a flag. */
  gir_diags *diags;
} gir_option_value;

/* A table ends with a zeroed row. */
typedef struct gir_option_row {
  gir_option option;
  gir_status (*set)(void *target, const gir_option_value *value);
} gir_option_row;

/* False past the last. */
bool gir_option_row_at(gir_option *out, const gir_option_row *rows, size_t index);
gir_status gir_option_row_set(void *target, const gir_option_row *rows, const char *name,
                              const char *text, gir_diags *diags);

/* A usage error if a flag has a value, or any other option lacks one. */
gir_status gir_option_check_value(const gir_option *option, const char *text, gir_diags *diags);
/* `min` is not negative. A failure leaves *out alone. */
gir_status gir_option_integer(int64_t *out, const gir_option_value *value, int64_t min,
                              int64_t max);

#endif
