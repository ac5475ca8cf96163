/* docs/reference/ops.md ends with a table made from the descriptors. GIR_UPDATE_DOCS=1 writes it
 * afresh. */
#include "support/unit.h"

#include "ops/ops.h"
#include "support/output.h"

#include <math.h>

#define TABLE_HEADING "| op | operands | attributes | gradient | result |\n|---|---|---|---|---|\n"

static void print_choices(gir_buffer *out, const char *words) {
  for (const char *c = words ? words : "word"; *c; c++)
    gir_buffer_format(out, *c == '|' ? " / " : "%c", *c);
}

static void print_attr(gir_buffer *out, const gir_attr_spec *spec) {
  bool has_default = spec->use == GIR_DEFAULTED || spec->use == GIR_SHOWN;
  gir_buffer_format(out, "`%s`%s", spec->name, spec->use == GIR_OPTIONAL ? "?" : "");
  if (!has_default)
    return;
  gir_buffer_string(out, " = ");
  if (spec->kind == GIR_ATTR_WORD)
    print_choices(out, spec->words);
  else if (spec->kind == GIR_ATTR_BOOL)
    gir_buffer_string(out, spec->initial != 0 ? "true" : "false");
  else if (spec->kind == GIR_ATTR_FLOAT)
    gir_print_float(out, spec->initial, GIR_PRECISION_F64);
  else if (spec->kind == GIR_ATTR_INT || spec->kind == GIR_ATTR_DIM)
    gir_buffer_integer(out, llround(spec->initial));
  else
    gir_buffer_string(out, "[]");
}

static void print_row(gir_buffer *out, const gir_op_def *def) {
  gir_buffer_format(out, "| `%s` | ", def->name);
  if (def->operands.max == GIR_ANY_COUNT)
    gir_buffer_string(out, "1 or more");
  else if (def->operands.max == def->operands.min)
    gir_buffer_integer(out, def->operands.min);
  else
    gir_buffer_format(out, "%" PRIu32 " to %" PRIu32, def->operands.min, def->operands.max);
  gir_buffer_string(out, " | ");
  for (const gir_attr_spec *spec = def->attrs; spec && spec->name; spec++) {
    gir_buffer_string(out, spec == def->attrs ? "" : ", ");
    print_attr(out, spec);
  }
  gir_buffer_format(out, " | %s | ", def->gradient ? "yes" : "");
  for (const char *c = def->summary; *c; c++) /* An asterisk would start emphasis. */
    gir_buffer_format(out, *c == '*' ? "\\%c" : "%c", *c);
  gir_buffer_string(out, " |\n");
}

static void rewrite(const char *path, gir_buffer *page) {
  gir_diags diags = {0};
  gir_output_file file;
  CU_ASSERT_FATAL(gir_output_open(&file, path, &diags) == GIR_OK);
  gir_output_drain(&file, page);
  CU_ASSERT(gir_output_commit(&file, &diags) == GIR_OK);
  gir_diags_clear(&diags);
}

static void the_table_is_current(void) {
  const char *path = GIR_SOURCE_DIR "/docs/reference/ops.md";
  gir_buffer old = {0}, page = {0};
  gir_diags diags = {0};
  gir_file file = {0};
  CU_ASSERT_FATAL(gir_file_map(&file, path, &diags) == GIR_OK);
  gir_buffer_append(&old, file.contents.data, file.contents.size);
  gir_file_close(&file);
  const char *text = gir_buffer_c_string(&old), *table = strstr(text, TABLE_HEADING);
  gir_buffer_append(&page, text, table ? (size_t)(table - text) : old.size);
  gir_buffer_string(&page, TABLE_HEADING);
  for (size_t i = 0; i < gir_ops.count; i++)
    print_row(&page, gir_ops.defs[i]);
  if (getenv("GIR_UPDATE_DOCS"))
    rewrite(path, &page);
  else
    ASSERT_TEXT(text, gir_buffer_c_string(&page));
  gir_buffer_free(&old);
  gir_buffer_free(&page);
}

CU_TestInfo unit_tests[] = {UNIT_TEST(the_table_is_current), CU_TEST_INFO_NULL};
