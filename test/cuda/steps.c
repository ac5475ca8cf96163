/* gcost --measure --train on many models in one process, which loads NVIDIA's libraries once:
 * steps FILE... For each, it prints how many ops were measured, how many have only a fallback, and
 * how many others were not measured. */
#include "cost/result/result.h"
#include "kernels/open.h"

#include <gir/gir.h>
#include <stdio.h>

static gir_status measure(const char *path, const gir_bindings *dims,
                          const gir_cost_options *options, gir_diags *diags) {
  gir_graph *graph;
  gir_cost *cost;
  GIR_TRY(gir_graph_read_for(&graph, path, dims, diags));
  gir_status status = gir_graph_cost(&cost, graph, dims, options, diags);
  gir_graph_free(graph);
  GIR_TRY(status);
  const gir_totals *totals = &cost->step.totals;
  size_t fallbacks = totals->gaps.predicted[GIR_FALLS_BACK];
  printf("%zu %zu %zu\n", totals->measured.ops, fallbacks,
         totals->measured.predicted_ops + totals->measured.unmeasured_ops - fallbacks);
  gir_cost_free(cost);
  return GIR_OK;
}

static gir_status measure_all(char **paths, gir_bindings *dims, gir_cost_options *options,
                              gir_diags *diags) {
  static const char *const settings[][2] = {
      {"measure"}, {"own-kernels"}, {"train"}, {"device", "cuda"}, {"cache", "none"}};
  for (size_t i = 0; i < GIR_COUNT_OF(settings); i++)
    GIR_TRY(gir_cost_options_set(options, settings[i][0], settings[i][1], diags));
  GIR_TRY(gir_bindings_set(dims, "batch", 2, diags));
  GIR_TRY(gir_bindings_set(dims, "seq", 16, diags));
  for (; *paths; paths++)
    GIR_TRY(measure(*paths, dims, options, diags));
  return GIR_OK;
}

int main(int argc, char **argv) {
  gir_diags diags = {0};
  gir_bindings *dims = gir_bindings_new();
  gir_cost_options *options = gir_cost_options_new();
  gir_device *holder = NULL;
  gir_status status = gir_device_open(&holder, "cuda", 0, &diags);
  if (status == GIR_OK) /* This loads the libraries. */
    status = holder->class->describe(&(gir_device_info){0}, holder, &diags);
  if (status == GIR_OK && argc > 0)
    status = measure_all(argv + 1, dims, options, &diags);
  fputs(gir_diags_text(&diags), stderr);
  gir_device_close(holder);
  gir_cost_options_free(options);
  gir_bindings_free(dims);
  gir_diags_clear(&diags);
  return status != GIR_OK;
}
