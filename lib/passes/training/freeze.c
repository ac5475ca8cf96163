#include "passes/training/freeze.h"

#include <fnmatch.h>

/* What may come before and after a pattern. */
typedef struct surround {
  const char *before, *after;
} surround;

static const surround whole_parts[] = {{"", ""}, {"*.", ""}, {"", ".*"}, {"*.", ".*"}};
static const surround anywhere = {"*", "*"};

/* Counts the params that match. False if memory is short. */
static bool freeze(size_t *matches, bool *trained, const gir_graph *graph, const char *pattern,
                   surround around) {
  gir_arena arena = {0};
  const char *glob = gir_arena_format(&arena, "%s%s%s", around.before, pattern, around.after);
  for (size_t i = 0; glob && i < graph->inputs.count; i++) {
    const gir_input *input = &graph->inputs.items[i];
    if (input->role == GIR_ROLE_PARAM &&
        fnmatch(glob, gir_value_name(graph, input->value), 0) == 0) {
      trained[input->value] = false;
      ++*matches;
    }
  }
  bool allocated = glob != NULL;
  gir_arena_free(&arena);
  return allocated;
}

static gir_status apply_pattern(bool *trained, const gir_graph *graph, const char *pattern,
                                gir_diags *diags) {
  size_t matches = 0;
  for (size_t i = 0; i < GIR_COUNT_OF(whole_parts); i++)
    if (!freeze(&matches, trained, graph, pattern, whole_parts[i]))
      return gir_out_of_memory(diags);
  if (matches == 0 && *pattern && !freeze(&matches, trained, graph, pattern, anywhere))
    return gir_out_of_memory(diags);
  if (matches == 0)
    return gir_error(diags, gir_context_location(graph->context, 0),
                     "the pattern '%s' matches the name of no param", pattern);
  return GIR_OK;
}

gir_status gir_mark_trained(bool *trained, const gir_graph *graph,
                            const gir_training_options *options, gir_diags *diags) {
  for (size_t i = 0; i < graph->inputs.count; i++) {
    const gir_input *input = &graph->inputs.items[i];
    trained[input->value] = input->role == GIR_ROLE_PARAM &&
                            gir_dtype_is_float(gir_value_type(graph, input->value)->dtype);
  }
  for (size_t i = 0; i < options->frozen_count; i++)
    GIR_TRY(apply_pattern(trained, graph, options->frozen[i], diags));
  return GIR_OK;
}
