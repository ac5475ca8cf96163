#include "report/page/page.h"

#include "report/table.h"

enum { MAX_TEXT_BYTES = 400 };

#define ASSET(name) ".incbin \"" GIR_PAGE_ASSETS "/" name "\"\n"
// clang-format off
__asm__(".pushsection .rodata\n"
        "gir_page_style:\n"
        ASSET("page.css")
        ".byte 0\n"
        "gir_page_script:\n"
        ASSET("format.js")
        ASSET("dom.js")
        ASSET("table.js")
        ASSET("memory.js")
        ASSET("roofline.js")
        ASSET("serving.js")
        ASSET("step.js")
        ASSET("page.js")
        ".byte 0\n"
        ".popsection\n");
// clang-format on
extern const char gir_page_style[] __attribute__((visibility("hidden")));
extern const char gir_page_script[] __attribute__((visibility("hidden")));

gir_json_writer gir_page_begin(gir_buffer *data, const char *tool, const char *title) {
  gir_json_writer json = {data, .line_depth = 1};
  gir_json_begin_object(&json, NULL);
  gir_json_write_string(&json, "tool", tool);
  gir_json_write_string(&json, "version", gir_version());
  gir_page_text(&json, "title", title);
  return json;
}

/* Takes the text, and frees it. `replacements` has one for each of the `special` characters. */
static void move_escaped(gir_buffer *out, gir_buffer *text, const char *special,
                         const char *const *replacements) {
  for (const char *at = gir_buffer_c_string(text); *at;) {
    size_t plain = strcspn(at, special);
    gir_buffer_append(out, at, plain);
    at += plain;
    if (*at)
      gir_buffer_string(out, replacements[strchr(special, *at++) - special]);
  }
  out->failed |= text->failed;
  gir_buffer_free(text);
}

void gir_page_finish(gir_buffer *out, gir_json_writer *json, gir_buffer *text_report) {
  gir_json_end_object(json);
  gir_buffer_format(out,
                    "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
                    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
                    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
                    "style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n"
                    "<title>gir report</title>\n<style>\n%s</style>\n</head>\n<body>\n<main>\n"
                    "<details id=\"text-report\" open><summary>The report as text</summary>\n<pre "
                    "tabindex=\"0\">",
                    gir_page_style);
  move_escaped(out, text_report, "<>&", (const char *const[]){"&lt;", "&gt;", "&amp;"});
  gir_buffer_string(out, "</pre></details>\n</main>\n"
                         "<script type=\"application/json\" id=\"data\">\n");
  /* JSON has "<" only inside strings, and without one nothing can end the element. */
  move_escaped(out, json->out, "<", (const char *const[]){"\\u003c"});
  gir_buffer_format(out, "</script>\n<script type=\"module\">\n%s</script>\n</body>\n</html>\n",
                    gir_page_script);
}

void gir_page_text(gir_json_writer *json, const char *key, const char *text) {
  gir_buffer shown = {0};
  gir_print_shortened(&shown, gir_text_of(text), MAX_TEXT_BYTES);
  gir_json_write_string(json, key, gir_buffer_c_string(&shown));
  json->out->failed |= shown.failed;
  gir_buffer_free(&shown);
}

void gir_page_format(gir_json_writer *json, const char *key, const char *format, ...) {
  gir_buffer text = {0};
  va_list arguments;
  va_start(arguments, format);
  gir_buffer_vformat(&text, format, arguments);
  va_end(arguments);
  gir_page_text(json, key, gir_buffer_c_string(&text));
  json->out->failed |= text.failed;
  gir_buffer_free(&text);
}

static void begin_field(gir_json_writer *json, gir_page_field field) {
  gir_json_begin_object(json, NULL);
  gir_json_write_string(json, "key", field.key);
  gir_json_write_string(json, "label", field.label);
  gir_json_write_string(json, "kind", field.kind);
}

static void write_number(gir_json_writer *json, const char *key, double value) {
  if (value >= 0 && value < 0x1p120 && value == (double)(gir_int128)value)
    gir_json_write_integer(json, key, (gir_int128)value);
  else
    gir_json_write_real(json, key, value);
}

void gir_page_figure(gir_json_writer *json, gir_page_field field, double value, const char *note) {
  begin_field(json, field);
  write_number(json, "value", value);
  gir_page_text(json, "note", note);
  gir_json_end_object(json);
}

void gir_page_begin_table(gir_json_writer *json, const char *key, const gir_page_table *table) {
  gir_json_begin_object(json, key);
  gir_json_write_string(json, "id", table->id);
  gir_json_write_string(json, "title", table->title);
  gir_json_write_string(json, "sorted_by", table->sorted_by);
  gir_json_write_integer(json, "total_rows", table->total_rows);
  gir_json_write_string(json, "kept", table->kept);
  gir_json_write_string(json, "note", table->note ? table->note : "");
  gir_json_begin_array(json, "columns");
  for (const gir_page_field *column = table->columns; column->key; column++) {
    begin_field(json, *column);
    gir_json_end_object(json);
  }
  gir_json_end_array(json);
  gir_json_begin_array(json, "rows");
}

void gir_page_end_table(gir_json_writer *json) {
  gir_json_end_array(json);
  gir_json_end_object(json);
}

void gir_page_curve(gir_json_writer *json, const gir_curve *curve, const char *const *categories,
                    size_t category_count,
                    void (*describe)(gir_json_writer *json, void *state, size_t index),
                    void *state) {
  json->out->failed |= curve->failed;
  gir_json_write_integer(json, "total_samples", curve->offered);
  gir_json_write_integer(json, "peak_sample", gir_curve_peak(curve));
  gir_json_begin_array(json, "categories");
  for (size_t i = 0; i < category_count; i++)
    gir_json_write_string(json, NULL, categories[i]);
  gir_json_end_array(json);
  gir_json_begin_array(json, "samples");
  for (size_t i = 0; i < curve->samples.count; i++) {
    const gir_curve_sample *sample = &curve->samples.items[i];
    gir_json_begin_array(json, NULL);
    gir_json_write_integer(json, NULL, sample->index);
    write_number(json, NULL, sample->time_us);
    write_number(json, NULL, sample->bytes);
    write_number(json, NULL, sample->reserved);
    describe(json, state, sample->index);
    for (size_t part = 0; part < category_count; part++)
      write_number(json, NULL, sample->parts[part]);
    gir_json_end_array(json);
  }
  gir_json_end_array(json);
}

void gir_page_band(gir_json_writer *json, const char *name, const gir_curve_sample *start,
                   const gir_curve_sample *end) {
  gir_json_begin_object(json, NULL);
  gir_json_write_string(json, "name", name);
  gir_json_begin_array(json, "index");
  gir_json_write_integer(json, NULL, start->index);
  gir_json_write_integer(json, NULL, end->index);
  gir_json_end_array(json);
  gir_json_begin_array(json, "time");
  write_number(json, NULL, start->time_us);
  write_number(json, NULL, end->time_us);
  gir_json_end_array(json);
  gir_json_end_object(json);
}
