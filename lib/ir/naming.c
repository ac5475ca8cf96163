#include "ir/naming.h"

#include "ir/op_def.h"

gir_name_set gir_name_set_start(gir_context *context) {
  context->naming_round++;
  return (gir_name_set){context};
}

bool gir_name_set_add(gir_name_set *set, const char *name) {
  gir_context *context = set->context;
  size_t id = gir_intern_id(name);
  if (id >= context->name_marks.count &&
      !GIR_VEC_EXTEND(&context->name_marks, context->names.entries.count)) {
    set->failed = true;
    return true;
  }
  bool is_new = context->name_marks.items[id] != context->naming_round;
  context->name_marks.items[id] = context->naming_round;
  return is_new;
}

gir_name_set gir_name_set_of_lines(gir_context *context, const char *lines) {
  gir_name_set set = gir_name_set_start(context);
  for (size_t length; *lines; lines += length + (lines[length] == '\n')) {
    length = strcspn(lines, "\n");
    const char *name = gir_intern_find(&context->names, lines, length);
    if (name)
      gir_name_set_add(&set, name);
  }
  return set;
}

/* A value with no name, or with one that another has. */
typedef struct unnamed {
  gir_value value;
  const char *stem;
} unnamed;

typedef struct namer {
  gir_graph *graph;
  gir_name_set taken;
  GIR_VEC(unnamed) pending;
  gir_buffer candidate;
  int64_t next_suffix;
} namer;

static void claim_given_names(namer *n, bool inputs) {
  for (gir_value value = 0; value < n->graph->values.count; value++) {
    gir_value_info *info = &n->graph->values.items[value];
    if (info->is_input != inputs || (info->name && gir_name_set_add(&n->taken, info->name)))
      continue;
    const gir_op *producer = gir_value_producer(n->graph, value);
    const char *stem = info->name ? info->name : producer ? producer->def->name : "in";
    n->taken.failed |= !GIR_VEC_PUSH(&n->pending, (unnamed){value, stem});
    info->name = NULL;
  }
}

static const char *fresh_name(namer *n, const char *stem) {
  for (;;) {
    n->candidate.size = 0;
    gir_buffer_string(&n->candidate, stem);
    gir_buffer_char(&n->candidate, '_');
    gir_buffer_integer(&n->candidate, ++n->next_suffix);
    gir_text text = {n->candidate.data, n->candidate.size};
    const char *name = n->candidate.failed ? NULL : gir_name(n->graph->context, text);
    n->taken.failed |= !name;
    if (!name || gir_name_set_add(&n->taken, name))
      return name;
  }
}

/* A fresh name never takes an output's, and an unnamed value that is returned gets that name. */
static void claim_output_names(namer *n) {
  for (size_t i = 0; i < n->graph->outputs.count; i++) {
    const gir_output *output = &n->graph->outputs.items[i];
    gir_value_info *info = &n->graph->values.items[output->value];
    if (output->name && gir_name_set_add(&n->taken, output->name) && !info->name)
      info->name = output->name;
  }
}

bool gir_graph_name_values(gir_graph *graph) {
  namer n = {graph, gir_name_set_start(graph->context)};
  claim_given_names(&n, true);
  claim_given_names(&n, false);
  claim_output_names(&n);
  for (size_t i = 0; i < n.pending.count && !n.taken.failed; i++) {
    gir_value_info *info = &graph->values.items[n.pending.items[i].value];
    if (!info->name)
      info->name = fresh_name(&n, n.pending.items[i].stem);
  }
  GIR_VEC_FREE(&n.pending);
  gir_buffer_free(&n.candidate);
  return !n.taken.failed;
}

/* By a name's id, one more than its input's value. */
const gir_value *gir_index_inputs(gir_arena *arena, const gir_graph *graph) {
  gir_value *index = GIR_ARENA_NEW(arena, gir_value, graph->context->names.entries.count);
  for (size_t i = 0; index && i < graph->inputs.count; i++) {
    gir_value value = graph->inputs.items[i].value;
    index[gir_intern_id(gir_value_name(graph, value))] = value + 1;
  }
  return index;
}

gir_value gir_find_input(const gir_value *index, const gir_graph *graph, gir_text name) {
  const void *known = gir_intern_find(&graph->context->names, name.data, name.size);
  return known && index[gir_intern_id(known)] ? index[gir_intern_id(known)] - 1 : GIR_NO_VALUE;
}
