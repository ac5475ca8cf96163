#include "support/option_table.h"

#include "support/text.h"

bool gir_option_row_at(gir_option *out, const gir_option_row *rows, size_t index) {
  for (; rows->set && index > 0; index--)
    rows++;
  if (rows->set)
    *out = rows->option;
  return rows->set != NULL;
}

gir_status gir_option_check_value(const gir_option *option, const char *text, gir_diags *diags) {
  if (!option->argument == !text)
    return GIR_OK;
  return gir_usage_error(diags, "--%s %s value", option->name, text ? "takes no" : "needs a");
}

gir_status gir_option_row_set(void *target, const gir_option_row *rows, const char *name,
                              const char *text, gir_diags *diags) {
  while (rows->set && strcmp(rows->option.name, name) != 0)
    rows++;
  if (!rows->set)
    return gir_usage_error(diags, "there is no option '%s'", name);
  GIR_TRY(gir_option_check_value(&rows->option, text, diags));
  return rows->set(target, &(gir_option_value){name, text, diags});
}

gir_status gir_option_integer(int64_t *out, const gir_option_value *value, int64_t min,
                              int64_t max) {
  gir_text digits = gir_text_of(value->text);
  int64_t number = gir_text_to_count(digits);
  if (number >= min && number <= max) {
    *out = number;
    return GIR_OK;
  }
  if (max == INT64_MAX && !(number < 0 && gir_text_is_digits(digits)))
    return gir_usage_error(value->diags,
                           "--%s needs a whole number of at least %" PRId64 ", not '%s'",
                           value->name, min, value->text);
  return gir_usage_error(value->diags,
                         "--%s needs a whole number from %" PRId64 " to %" PRId64 ", not '%s'",
                         value->name, min, max, value->text);
}
