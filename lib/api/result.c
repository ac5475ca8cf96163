/* What every kind of result has: its reports as a string, a file or a tree. */
#include "api/result.h"

#include "support/json_tree.h"

void gir_result_free(gir_result *result) {
  if (!result)
    return;
  result->kind->release(result);
  gir_arena_free(&result->arena);
  free(result);
}

gir_status gir_result_finish(gir_result **out, gir_result *result, gir_status status) {
  if (status == GIR_OK)
    *out = result;
  else
    gir_result_free(result);
  return status;
}

const char *gir_picture_option(gir_format format) {
  return format == GIR_FORMAT_HTML ? "html" : format == GIR_FORMAT_CSV ? "csv" : "perfetto";
}

gir_status gir_document_take(gir_document *out, gir_status status, char **text) {
  if (status == GIR_OK) {
    gir_buffer_string(&out->text, *text);
    gir_string_free(*text);
  }
  return status;
}

static gir_status print(gir_document *out, const gir_result *result, gir_format format,
                        gir_diags *diags) {
  if ((unsigned)format > GIR_FORMAT_PERFETTO)
    return gir_usage_error(diags, "there is no format %d", (int)format);
  if (result->is_comparison && gir_format_is_picture(format))
    return gir_usage_error(diags, "--%s shows one input, and does not go with --diff",
                           gir_picture_option(format));
  return result->kind->print(out, result, format, diags);
}

gir_status gir_result_print(char **out, const gir_result *result, gir_format format,
                            gir_diags *diags) {
  *out = NULL;
  gir_document document = {0};
  gir_status status = print(&document, result, format, diags);
  if (status == GIR_OK)
    status = gir_hand_over(out, &document.text, diags);
  gir_buffer_free(&document.text);
  return status;
}

gir_status gir_result_write(const gir_result *result, gir_format format, const char *path,
                            gir_diags *diags) {
  gir_document document;
  GIR_TRY(gir_document_open(&document, path, diags));
  gir_status status = print(&document, result, format, diags);
  if (status == GIR_OK)
    return gir_document_finish(&document, diags);
  gir_buffer_free(&document.text);
  gir_output_discard(&document.file);
  return status;
}

/* The tree is read from the report, so that the two cannot differ. */
gir_status gir_result_json(const gir_json **out, gir_result *result, gir_diags *diags) {
  char *text = NULL;
  gir_status status =
      result->json ? GIR_OK : gir_result_print(&text, result, GIR_FORMAT_JSON, diags);
  if (text)
    status = gir_json_parse(&result->json, &result->arena, gir_text_of(text), "the report", diags,
                            GIR_NOWHERE);
  gir_string_free(text);
  *out = result->json;
  return status;
}

gir_status gir_result_check_budget(const gir_result *result, gir_diags *diags) {
  return result->kind->check_budget ? result->kind->check_budget(result, diags) : GIR_OK;
}

const gir_cost *gir_result_cost(const gir_result *result) { return result->cost; }

const gir_trace *gir_result_trace(const gir_result *result) { return result->trace; }
