#include "passes/training/freeze.h"

#include "ir/dotted_names.h"
#include "ir/naming.h"
#include "ops/language_model.h"

/* False if no param matches. */
static bool freeze(bool *trained, const gir_graph *graph, const char *pattern,
                   bool (*matches)(const char *name, gir_text pattern)) {
  bool found = false;
  for (size_t i = 0; i < graph->inputs.count; i++) {
    const gir_input *input = &graph->inputs.items[i];
    if (input->role == GIR_ROLE_PARAM &&
        matches(gir_value_name(graph, input->value), gir_text_of(pattern))) {
      trained[input->value] = false;
      found = true;
    }
  }
  return found;
}

static bool freeze_listed(bool *trained, const gir_graph *graph) {
  const char *list = gir_graph_metadata(graph, GIR_META_FROZEN);
  if (!list)
    return true;
  gir_name_set listed = gir_name_set_of_lines(graph->context, list);
  for (size_t i = 0; i < graph->inputs.count; i++) {
    gir_value input = graph->inputs.items[i].value;
    trained[input] &= gir_name_set_add(&listed, gir_value_name(graph, input));
  }
  return !listed.failed;
}

gir_status gir_mark_trained(bool *trained, const gir_graph *graph,
                            const gir_training_options *options, gir_diags *diags) {
  const char *only = gir_graph_metadata(graph, GIR_META_TRAINS);
  for (size_t i = 0; i < graph->inputs.count; i++) {
    const gir_input *input = &graph->inputs.items[i];
    const gir_value_info *info = &graph->values.items[input->value];
    trained[input->value] = input->role == GIR_ROLE_PARAM &&
                            gir_dtype_is_float(info->type->dtype) &&
                            !gir_dtype_is_quantized(info->type->dtype) &&
                            (!only || gir_name_has_parts(info->name, gir_text_of(only)));
  }
  if (!freeze_listed(trained, graph))
    return gir_out_of_memory(diags);
  for (size_t i = 0; i < options->frozen_count; i++) {
    const char *pattern = options->frozen[i];
    if (!freeze(trained, graph, pattern, gir_name_has_parts) &&
        !freeze(trained, graph, pattern, gir_name_has_stretch))
      return gir_error(diags, gir_context_location(graph->context, 0),
                       "the pattern '%s' matches the name of no param", pattern);
  }
  return GIR_OK;
}
