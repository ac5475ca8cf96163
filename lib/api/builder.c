/* The public builder, which takes types and attributes as text. */
#include "grammar/parse.h"
#include "ops/ops.h"

gir_builder *gir_builder_new(const char *graph_name, gir_diags *diags) {
  gir_context *context = gir_context_new(&gir_ops, graph_name);
  gir_builder *builder = context ? malloc(sizeof *builder) : NULL;
  if (builder)
    gir_builder_init(builder, context, gir_text_of(graph_name), diags);
  else
    (void)gir_out_of_memory(diags);
  gir_context_release(context);
  return builder;
}

void gir_builder_free(gir_builder *builder) {
  if (builder)
    gir_builder_discard(builder);
  free(builder);
}

static bool is_usable(const gir_builder *builder) { return builder && builder->status == GIR_OK; }

gir_value gir_builder_add_input(gir_builder *builder, const char *name, const char *type) {
  return is_usable(builder) ? gir_parse_input(builder, name, type) : GIR_NO_VALUE;
}

gir_value gir_builder_add_op(gir_builder *builder, const char *name, const char *op,
                             const gir_value *operands, size_t operand_count, const char *details) {
  if (!is_usable(builder))
    return GIR_NO_VALUE;
  gir_value first =
      gir_parse_op(builder, op, (gir_values){operands, operand_count}, details ? details : "");
  return name ? gir_builder_set_name(builder, first, gir_name(builder->context, gir_text_of(name)))
              : first;
}

void gir_builder_add_output(gir_builder *builder, const char *name, gir_value value) {
  if (is_usable(builder))
    gir_build_output(builder, gir_name(builder->context, gir_text_of(name)), value, GIR_NO_VALUE);
}
