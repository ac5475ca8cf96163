/* Builds a layer, optimises it, and prints its ops and its cost. */
#include <gir/gir.h>
#include <stdio.h>

int main(void) {
  gir_diags *diags = gir_diags_new();
  gir_builder *b = gir_builder_new("layer", diags);
  gir_value in[] = {gir_builder_add_input(b, "x", "f32[8,784]"),
                    gir_builder_add_input(b, "w", "param f32[784,128]")};
  gir_value h = gir_builder_add_op(b, "h", "matmul", in, 2, NULL);
  gir_builder_add_op(b, "unused", "relu", &h, 1, NULL);
  gir_builder_add_output(b, "y", gir_builder_add_op(b, "y", "softmax", &h, 1, "{dim = -1}"));

  gir_graph *graph = NULL;
  gir_pipeline *passes = gir_pipeline_new();
  gir_cost *cost = NULL;
  bool ok = passes && gir_builder_finish(&graph, b) == GIR_OK &&
            gir_pipeline_add(passes, "dce", diags) == GIR_OK &&
            gir_pipeline_run(&graph, passes, diags) == GIR_OK &&
            gir_graph_cost(&cost, graph, NULL, NULL, diags) == GIR_OK;
  for (size_t i = 0; ok && i < gir_graph_op_count(graph); i++)
    puts(gir_op_name(gir_graph_op(graph, i)));
  if (ok)
    printf("%.0f matmul FLOPs\n", gir_cost_total(cost, GIR_FIGURE_MATMUL_FLOPS));

  fputs(gir_diags_text(diags), stderr);
  gir_cost_free(cost);
  gir_pipeline_free(passes);
  gir_graph_free(graph);
  gir_builder_free(b);
  gir_diags_free(diags);
  return !ok;
}
