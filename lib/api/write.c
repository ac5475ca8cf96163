/* Writing a graph to a file. */
#include "ir/print.h"

gir_status gir_graph_write(const gir_graph *graph, const char *path, gir_diags *diags) {
  gir_output_file file;
  GIR_TRY(gir_output_open(&file, path, diags));
  gir_buffer text = {0};
  gir_print_graph(&text, graph, (gir_print_options){.sink = &file});
  gir_buffer_free(&text);
  return gir_output_commit(&file, diags);
}
