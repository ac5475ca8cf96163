/* The text format's writer. What it prints parses to a graph that prints the same. */
#ifndef GIR_IR_PRINT_H
#define GIR_IR_PRINT_H

#include "ir/graph.h"
#include "support/output.h"

enum { GIR_FORMAT_VERSION = 1 };

typedef struct gir_print_options {
  /* If set, the buffer is drained into it as it fills, and at the end. */
  gir_output_file *sink;
  /* If set, stands for each input's own data, by input index; for weights moved to another file. */
  gir_data *const *data;
} gir_print_options;

void gir_print_graph(gir_buffer *out, const gir_graph *graph, gir_print_options options);

#endif
