#include "report/assumptions.h"

void gir_print_assumed(gir_buffer *out, const gir_assumed *assumed, bool details) {
  size_t shown = 0;
  for (size_t i = 0; i < assumed->sentences.count; i++) {
    gir_sentence sentence = assumed->sentences.items[i];
    if (sentence.is_minor && !details)
      continue;
    gir_buffer_string(out, shown++ ? "  " : "\nAssumptions\n  ");
    gir_buffer_printable(out, gir_text_of(sentence.text));
    gir_buffer_char(out, '\n');
  }
}

void gir_write_assumed(gir_json_writer *json, const gir_assumed *assumed) {
  gir_json_begin_array(json, "assumptions");
  for (size_t i = 0; i < assumed->sentences.count; i++)
    gir_json_write_string(json, NULL, assumed->sentences.items[i].text);
  gir_json_end_array(json);
}
