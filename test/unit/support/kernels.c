#include "support/kernels.h"

#include <stdio.h>

gir_kernel kernel_of(const char *inputs, const char *body) {
  char text[512];
  snprintf(text, sizeof text, "graph @g(%s) {\n%s%s\nret %%y\n}", inputs,
           *body == '%' ? "" : "%y = ", body);
  gir_graph *graph = unit_parse(text);
  gir_layout layout;
  gir_work_counter counter;
  CU_ASSERT_EQUAL_FATAL(gir_layout_compute(&layout, graph, (gir_layout_options){0}, NULL), GIR_OK);
  CU_ASSERT_FATAL(gir_work_counter_init(&counter, &layout.arena, &layout));
  const gir_op *op = &graph->ops.items[graph->ops.count - 1];
  gir_work work = gir_count_work(&counter, op);
  gir_kernel kernel = gir_describe_kernel(&layout, op, &work);
  gir_layout_free(&layout);
  gir_graph_free(graph);
  return kernel;
}

bool is_between(double value, double low, double high) {
  if (!(value >= low && value <= high))
    printf("\n%g is not between %g and %g\n", value, low, high);
  return value >= low && value <= high;
}
