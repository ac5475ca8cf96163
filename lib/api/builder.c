/* The public builder, which takes types and attributes as text. */
#include "api/builder.h"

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
  if (builder && builder->is_lent) {
    gir_builder_fail(builder, "a pass must not free its builder");
  } else if (builder) {
    gir_builder_discard(builder);
    free(builder);
  }
}

gir_value gir_builder_mark(const gir_builder *builder, gir_value value) {
  return builder->is_lent ? value | GIR_NEW_VALUE_MARK : value;
}

gir_value gir_builder_unmark(gir_builder *builder, gir_value value) {
  if (!builder->is_lent || value == GIR_NO_VALUE)
    return value;
  if (value < GIR_NEW_VALUE_MARK)
    return gir_builder_fail(builder,
                            "value %" PRIu32 " is not a value of the new graph; gir_rewrite_value "
                            "gives the new value for an old one",
                            value);
  return value - GIR_NEW_VALUE_MARK;
}

gir_value *gir_builder_unmark_all(gir_builder *builder, const gir_value *values, size_t count) {
  if (!values && count > 0) {
    gir_builder_fail(builder, "a list of values is NULL");
    return NULL;
  }
  gir_value *unmarked = calloc(count ? count : 1, sizeof *unmarked);
  gir_builder_check_memory(builder, unmarked != NULL);
  for (size_t i = 0; unmarked && i < count; i++)
    unmarked[i] = gir_builder_unmark(builder, values[i]);
  if (builder->status == GIR_OK)
    return unmarked;
  free(unmarked);
  return NULL;
}

/* Tells whether to go on with a call, which needs the text that `what` describes. */
static bool can_add(gir_builder *builder, const char *text, const char *what) {
  if (builder && !text)
    gir_builder_fail(builder, "%s is NULL", what);
  return builder && builder->status == GIR_OK;
}

gir_value gir_builder_add_input(gir_builder *builder, const char *name, const char *type) {
  if (!can_add(builder, name, "an input's name") || !can_add(builder, type, "an input's type"))
    return GIR_NO_VALUE;
  return gir_builder_mark(builder, gir_parse_input(builder, name, type));
}

gir_value gir_builder_add_op(gir_builder *builder, const char *name, const char *op,
                             const gir_value *operands, size_t operand_count, const char *details) {
  if (!can_add(builder, op, "the kind of an op"))
    return GIR_NO_VALUE;
  gir_value *values = gir_builder_unmark_all(builder, operands, operand_count);
  if (!values)
    return GIR_NO_VALUE;
  gir_value first =
      gir_parse_op(builder, op, (gir_values){values, operand_count}, details ? details : "");
  free(values);
  if (name)
    first = gir_builder_set_name(builder, first, gir_name(builder->context, gir_text_of(name)));
  return gir_builder_mark(builder, first);
}

void gir_builder_add_output(gir_builder *builder, const char *name, gir_value value) {
  if (can_add(builder, name, "an output's name"))
    gir_build_output(builder, gir_name(builder->context, gir_text_of(name)),
                     gir_builder_unmark(builder, value), GIR_NO_VALUE);
}
