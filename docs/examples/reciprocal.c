/* A pass that turns a division by a constant into a multiplication. It runs the pass on a model,
 * checks on the CPU that the outputs stay the same, and prints or writes the result. */
#include <gir/gir.h>
#include <stdio.h>
#include <string.h>

/* Whether a value is a constant scalar of a float type, other than zero. */
static bool is_divisor(double *out, const gir_graph *graph, gir_value value) {
  const char *dtype = gir_value_dtype_name(graph, value);
  return strchr(dtype, 'f') && gir_value_rank(graph, value) == 0 &&
         !gir_value_is_param(graph, value) && gir_value_has_elements(graph, value) &&
         gir_value_read_reals(out, graph, value, 0, 1, NULL) == GIR_OK && *out != 0;
}

static void multiply(gir_rewrite *rewrite, const gir_graph *graph, const gir_op *op, void *count) {
  double divisor;
  if (strcmp(gir_op_name(op), "div") != 0 || !is_divisor(&divisor, graph, gir_op_operand(op, 1)))
    return;
  char details[80];
  snprintf(details, sizeof details, "{value = %.17e} : %s", 1 / divisor,
           gir_value_type_text(graph, gir_op_operand(op, 1)));
  gir_builder *b = gir_rewrite_builder(rewrite);
  gir_value factors[] = {gir_rewrite_value(rewrite, gir_op_operand(op, 0)),
                         gir_builder_add_op(b, "reciprocal", "const", NULL, 0, details)};
  gir_value product = gir_builder_add_op(b, NULL, "mul", factors, 2, NULL);
  gir_rewrite_replace(rewrite, &product);
  ++*(int *)count;
}

int main(int argc, char **argv) {
  int count = 0;
  gir_pass pass = {.name = "reciprocal", .rewrite = multiply, .state = &count};
  gir_diags *diags = gir_diags_new();
  gir_pipeline *passes = gir_pipeline_new();
  bool ok = argc > 1 && passes && gir_pipeline_add_pass(passes, &pass, diags) == GIR_OK &&
            gir_pipeline_add(passes, "dce", diags) == GIR_OK &&
            gir_pipeline_set_option(passes, "check", NULL, diags) == GIR_OK &&
            gir_pipeline_run_file(passes, argv[1], NULL, argc > 2 ? argv[2] : "-", diags) == GIR_OK;
  if (ok)
    printf("; divisions replaced: %d\n", count);
  fputs(gir_diags_text(diags), stderr);
  gir_pipeline_free(passes);
  gir_diags_free(diags);
  return !ok;
}
