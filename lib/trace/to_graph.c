/* Replays one step of an execution trace into a builder.
 *
 * The trace has every level of PyTorch's dispatch: linear calls addmm, which calls copy_. The
 * outermost call that has a rule is taken. One without a rule is opened if its children make its
 * result, and is opaque if its own kernel does. */
#include "formats/aten/aten.h"
#include "ops/ops.h"
#include "ops/provenance.h"
#include "trace/nodes.h"
#include "trace/origin.h"
#include "trace/roles.h"
#include "trace/storages.h"
#include "trace/timeline.h"

typedef struct node_state {
  bool is_covered; /* The graph has all that it does. */
  bool is_compiled;
  bool has_given; /* The compiled graph's inputs were listed, as they are in training. */
  uint8_t phase;
} node_state;

typedef struct replay {
  const gir_trace *trace;
  const gir_node *nodes;
  gir_builder b;
  gir_storages storages;
  gir_arena scratch; /* For one call. */
  gir_buffer path, scope;
  GIR_VEC(const gir_traced_tensor *) results; /* Of the call at hand. */
  GIR_VEC(gir_value) made;                    /* The first result of every call. */
  size_t opaque_calls, compiled_graphs;
  const char *first_opaque;
} replay;

static void list_results(replay *r, const gir_node *node) {
  r->results.count = 0;
  const gir_traced_side *side = node->outputs.tensor_count ? &node->outputs : &node->inputs;
  for (size_t i = 0; i < side->tensor_count; i++)
    if (side == &node->outputs || gir_node_writes(node, &side->tensors[i]))
      gir_builder_check_memory(&r->b, GIR_VEC_PUSH(&r->results, side->tensors[i].tensor));
}

static gir_aten_argument convert(replay *r, gir_argument argument, bool *is_exact) {
  switch (argument.kind) {
  case GIR_ARGUMENT_BOOL:
    return (gir_aten_argument){"", GIR_ATEN_BOOL, .integer = argument.integer};
  case GIR_ARGUMENT_INTEGER:
    return (gir_aten_argument){"", GIR_ATEN_INTEGER, .integer = argument.integer};
  case GIR_ARGUMENT_REAL:
    return (gir_aten_argument){"", GIR_ATEN_REAL, .real = argument.real};
  case GIR_ARGUMENT_STRING:
    return (gir_aten_argument){"", GIR_ATEN_STRING, .string = argument.string};
  case GIR_ARGUMENT_TENSOR:
    gir_traced_type(is_exact, &r->storages, argument.tensor);
    return (gir_aten_argument){"", GIR_ATEN_TENSOR,
                               .value = gir_storages_read(&r->storages, argument.tensor)};
  case GIR_ARGUMENT_LIST: {
    gir_aten_argument *items = GIR_ARENA_NEW(&r->scratch, gir_aten_argument, argument.count + 1);
    if (!gir_builder_check_memory(&r->b, items))
      break;
    for (size_t i = 0; i < argument.count; i++)
      items[i] = convert(r, argument.items[i], is_exact);
    return (gir_aten_argument){"", GIR_ATEN_LIST, argument.count, .items = items};
  }
  default:
    break;
  }
  return (gir_aten_argument){""};
}

/* False after a failure. */
static bool describe_call(gir_aten_call *out, bool *is_exact, replay *r, const gir_node *node) {
  size_t count = node->inputs.values.count;
  gir_aten_argument *arguments = GIR_ARENA_NEW(&r->scratch, gir_aten_argument, count + 1);
  const gir_type **types = GIR_ARENA_NEW(&r->scratch, const gir_type *, r->results.count);
  if (!gir_builder_check_memory(&r->b, arguments && types))
    return false;
  *out = (gir_aten_call){gir_node_name(r->trace, node),
                         node->schema->overload,
                         arguments,
                         count,
                         {types, r->results.count}};
  for (size_t i = 0; i < count; i++) {
    const char *name = gir_node_parameter(node, i).name;
    if (gir_aten_reads(out->name, i, name))
      arguments[i] = convert(r, node->inputs.values.items[i], is_exact);
    arguments[i].name = name;
  }
  for (size_t i = 0; i < r->results.count; i++)
    types[i] = gir_traced_type(is_exact, &r->storages, r->results.items[i]);
  return r->b.status == GIR_OK;
}

/* `values` may be NULL. */
static void store_results(replay *r, const gir_node *node, const gir_value *values) {
  for (size_t i = 0; i < r->results.count; i++)
    if (node->outputs.tensor_count && !gir_find_storage(&node->inputs, r->results.items[i]))
      gir_storages_allocate(&r->storages, r->results.items[i]);
  for (size_t i = 0; values && i < r->results.count; i++)
    if (values[i] != GIR_NO_VALUE)
      gir_storages_write(&r->storages, r->results.items[i], values[i]);
  /* A backward op's further results are gradients; a forward op's are kept only for that op. */
  bool wants_all = r->b.tags->phase == GIR_PHASE_BACKWARD;
  for (size_t i = 0; values && i < (wants_all ? r->results.count : 1); i++)
    if (values[i] != GIR_NO_VALUE)
      gir_builder_check_memory(&r->b, GIR_VEC_PUSH(&r->made, values[i]));
}

/* True if that covers the node's children. */
static bool emit_call(replay *r, const gir_node *node) {
  if (r->b.status != GIR_OK)
    return true;
  bool can_open = gir_is_made_by_child(r->trace, node, r->results.items[0]), is_exact = true;
  const gir_aten_rule *rule = gir_aten_find_rule(gir_node_name(r->trace, node),
                                                 can_open ? GIR_ATEN_KERNEL : GIR_ATEN_COMPOSITE);
  if (can_open && !rule)
    return false;
  gir_aten_call call;
  gir_value *values = GIR_ARENA_NEW(&r->scratch, gir_value, r->results.count);
  if (!gir_builder_check_memory(&r->b, values) || !describe_call(&call, &is_exact, r, node))
    return true;
  if (!is_exact || !gir_aten_lower(values, &r->b, &call, rule)) {
    if (can_open)
      return false;
    gir_aten_emit_opaque(values, &r->b, &call);
    r->first_opaque = r->opaque_calls++ ? r->first_opaque : call.name;
  }
  store_results(r, node, values);
  return true;
}

/* Nothing has written it, and nothing says that it is older than the step. */
static bool is_blank(const gir_stretch *stretch) {
  return stretch && stretch->value == GIR_NO_VALUE && !stretch->is_given &&
         stretch->role == GIR_ROLE_INPUT;
}

static void declare_inputs(replay *r, const gir_node *node, node_state state) {
  for (size_t i = 0; i < node->inputs.tensor_count; i++) {
    gir_traced_operand operand = node->inputs.tensors[i];
    const char *name = gir_node_parameter(node, operand.argument).name;
    bool is_weight = state.phase == GIR_PHASE_FORWARD &&
                     gir_is_weight_argument(gir_node_name(r->trace, node), operand.argument, name,
                                            state.is_compiled);
    gir_role role = GIR_IS_ONE_OF(name, "running_*") ? GIR_ROLE_BUFFER
                    : is_weight                      ? GIR_ROLE_PARAM
                                                     : GIR_ROLE_INPUT;
    gir_stretch *stretch = gir_storages_declare(&r->storages, operand.tensor, role);
    /* What a compiled graph was not given, its own kernels made. */
    if (state.has_given && stretch && !stretch->is_given)
      stretch->is_hidden = true;
  }
}

/* For what is not an op, but may fill the tensor. */
static void hide(replay *r, const gir_traced_tensor *tensor) {
  gir_stretch *stretch = gir_storages_declare(&r->storages, tensor, GIR_ROLE_INPUT);
  if (is_blank(stretch))
    stretch->is_hidden = true;
}

/* A custom autograd function's kernels are not ops, so all that shows is their empty results. */
static bool is_for_own_kernel(const replay *r, const gir_node *node) {
  const gir_node *caller = node->parent == GIR_NONE ? NULL : &r->nodes[node->parent];
  return caller && !caller->schema && caller->inputs.tensor_count > 0 &&
         !GIR_IS_ONE_OF(gir_node_name(r->trace, node), "aten::rand*");
}

static void set_tags(replay *r, const gir_node *node, gir_phase phase) {
  r->path.size = r->scope.size = 0;
  gir_origin_of_event(&r->path, r->trace, node->event);
  for (size_t i = 0; i < r->path.size; i++)
    gir_buffer_char(&r->scope, (char)(r->path.data[i] == '/' ? '.' : r->path.data[i]));
  gir_builder_check_memory(&r->b, !r->path.failed && !r->scope.failed);
  const char *scope = gir_name(r->b.context, (gir_text){r->scope.data, r->scope.size});
  gir_builder_set_tags(&r->b, scope, phase, NULL);
}

/* The graph carries this, so that every report on it repeats it. */
static void assume(replay *r, const char *key, const char *sentence) {
  gir_builder_set_metadata(&r->b, gir_text_of(key), gir_text_of(sentence));
}

/* What an op's rule passes over. */
static void note_omissions(replay *r, const gir_node *node) {
  for (size_t i = 0; i < node->inputs.values.count; i++) {
    const char *name = gir_node_parameter(node, i).name;
    gir_argument value = node->inputs.values.items[i];
    if (GIR_IS_ONE_OF(name, "dropout_p") && value.kind == GIR_ARGUMENT_REAL && value.real > 0 &&
        GIR_IS_ONE_OF(gir_node_name(r->trace, node), "aten::_scaled_dot_product_*") &&
        !strstr(gir_node_name(r->trace, node), "_math"))
      assume(r, GIR_KEY_ASSUMED "dropout", "dropout inside fused attention is left out");
    if (GIR_IS_ONE_OF(name, "running_mean") && value.kind == GIR_ARGUMENT_TENSOR &&
        r->b.tags->phase == GIR_PHASE_BACKWARD)
      assume(r, GIR_KEY_ASSUMED "statistics",
             "any update of batch norm's running statistics is left out");
  }
}

/* Autograd begins an in-place op by cloning what it overwrites, if the backward pass needs that. */
static const gir_node *saved_original(const replay *r, const gir_node *node) {
  const gir_node *child = node->first_child == GIR_NONE ? NULL : &r->nodes[node->first_child];
  if (!child || !child->schema || !GIR_IS_ONE_OF(gir_node_name(r->trace, child), "aten::clone") ||
      child->inputs.tensor_count != 1 || child->outputs.tensor_count != 1)
    return NULL;
  const gir_traced_operand *source = gir_find_storage(&node->inputs, child->inputs.tensors->tensor);
  return source && gir_node_writes(node, source) &&
                 gir_aten_find_rule(gir_node_name(r->trace, node), GIR_ATEN_KERNEL)
             ? child
             : NULL;
}

static bool replay_node(replay *r, const gir_node *node, node_state state) {
  set_tags(r, node, state.phase);
  declare_inputs(r, node, state);
  note_omissions(r, node);
  const gir_node *clone = saved_original(r, node);
  if (clone) {
    list_results(r, clone);
    emit_call(r, clone);
  }
  list_results(r, node);
  if (r->results.count == 0 || gir_node_is_autocast(r->trace, node))
    return false;
  if (!gir_op_only_allocates(gir_node_name(r->trace, node)))
    return gir_node_is_view(r->trace, node) || emit_call(r, node);
  store_results(r, node, NULL);
  if (is_for_own_kernel(r, node))
    hide(r, r->results.items[0]);
  return true;
}

/* A generated kernel lists its tensors, but not which it writes. Inductor puts those that it
 * overwrites first, and the new ones last. */
static void list_generated_results(replay *r, const gir_node *node, node_state state) {
  const gir_traced_tensor *overwritten = NULL;
  r->results.count = 0;
  for (size_t i = 0, count = node->inputs.tensor_count; i < count; i++) {
    const gir_traced_tensor *tensor = node->inputs.tensors[i].tensor;
    const gir_stretch *stretch = gir_storages_declare(&r->storages, tensor, GIR_ROLE_INPUT);
    if (is_blank(stretch) && (state.has_given || (i + 1 == count && tensor->shape->rank > 1)))
      gir_builder_check_memory(&r->b, GIR_VEC_PUSH(&r->results, tensor));
    else if (!overwritten && stretch && !stretch->is_given)
      overwritten = tensor;
  }
  if (r->results.count == 0 && overwritten)
    gir_builder_check_memory(&r->b, GIR_VEC_PUSH(&r->results, overwritten));
}

static void emit_generated_kernel(replay *r, const gir_node *node, node_state state) {
  list_generated_results(r, node, state);
  size_t count = node->inputs.tensor_count, made = r->results.count, read = 0;
  gir_value *values = GIR_ARENA_NEW(&r->scratch, gir_value, count);
  const gir_type **types = GIR_ARENA_NEW(&r->scratch, const gir_type *, count);
  if (made == 0 || !gir_builder_check_memory(&r->b, values && types))
    return;
  for (size_t i = 0, next = 0; i < count; i++) {
    const gir_traced_tensor *tensor = node->inputs.tensors[i].tensor;
    bool is_result = next < made && r->results.items[next] == tensor, is_exact;
    if (is_result)
      types[next++] = gir_traced_type(&is_exact, &r->storages, tensor);
    if (!is_result || !is_blank(gir_storages_declare(&r->storages, tensor, GIR_ROLE_INPUT)))
      values[read++] = gir_storages_read(&r->storages, tensor);
  }
  const char *name = gir_name_format(r->b.context, "inductor::%s", gir_node_name(r->trace, node));
  gir_builder_check_memory(&r->b, name);
  gir_value first = gir_build(
      &r->b,
      &(gir_op_spec){&gir_op_opaque, {values, read}, .opaque_name = name, .types = {types, made}});
  for (size_t i = 0; i < made; i++)
    values[i] = gir_later_result(first, i);
  store_results(r, node, values);
}

/* A call that is not an operator matters only around compiled code. */
static void replay_range(replay *r, const gir_node *node, node_state *state) {
  const char *name = gir_node_name(r->trace, node);
  const gir_traced_side *inputs = &node->inputs;
  bool is_graph = gir_is_compiled_range(name);
  r->compiled_graphs += is_graph && !state->is_compiled;
  state->is_compiled |= is_graph;
  if (inputs->tensor_count == 0 || r->compiled_graphs == 0)
    return;
  set_tags(r, node, state->phase);
  if (is_graph) {
    state->has_given = true;
    for (size_t i = 0; state->phase == GIR_PHASE_FORWARD && i < inputs->tensor_count; i++) {
      gir_stretch *stretch =
          gir_storages_declare(&r->storages, inputs->tensors[i].tensor, GIR_ROLE_INPUT);
      if (stretch)
        stretch->is_given = true;
    }
  } else if (state->is_compiled && node->first_child == GIR_NONE) {
    emit_generated_kernel(r, node, *state);
  } else if (GIR_IS_ONE_OF(name, "torch::autograd::AccumulateGrad")) {
    hide(r, inputs->tensors->tensor);
    gir_storages_read(&r->storages, inputs->tensors->tensor);
  }
}

static void replay_step(replay *r, gir_step step, node_state *states) {
  bool is_inside = false;
  for (size_t i = 0; i < r->trace->execution->nodes.count && r->b.status == GIR_OK; i++) {
    const gir_node *node = &r->nodes[i];
    const char *name = gir_node_name(r->trace, node);
    states[i] = node->parent == GIR_NONE ? (node_state){0} : states[node->parent];
    if (node->is_backward || GIR_IS_ONE_OF(name, "autograd::engine::*"))
      states[i].phase = GIR_PHASE_BACKWARD;
    else if (GIR_IS_ONE_OF(name, "Optimizer.*"))
      states[i].phase = GIR_PHASE_UPDATE;
    if (r->trace->execution->lacks_strides &&
        GIR_IS_ONE_OF(name, "aten::as_strided", "aten::_reshape_alias"))
      gir_storages_note_strides(&r->storages, node);
    if (node->event != GIR_NONE)
      is_inside = step.first <= node->event && node->event < step.end;
    if (is_inside && !states[i].is_covered && node->schema)
      states[i].is_covered = replay_node(r, node, states[i]);
    else if (is_inside && !states[i].is_covered)
      replay_range(r, node, &states[i]);
    gir_arena_free(&r->scratch);
  }
}

/* Besides what it overwrites, the step returns what nothing in it reads: the loss, or gradients. */
static void add_outputs(replay *r) {
  gir_builder *b = &r->b;
  gir_storages_finish(&r->storages);
  uint32_t *uses = b->status == GIR_OK ? gir_graph_count_uses(&r->scratch, b->graph) : NULL;
  if (!gir_builder_check_memory(b, uses))
    return;
  for (size_t i = 0, count = 0; i < r->made.count; i++) {
    if (uses[r->made.items[i]]++ > 0)
      continue;
    const char *name = gir_name_format(b->context, "out%zu", count++);
    if (gir_builder_check_memory(b, name))
      gir_build_output(b, name, r->made.items[i], GIR_NO_VALUE);
  }
  if (b->graph->outputs.count == 0)
    gir_builder_fail(b, "this step computes nothing; --step picks another");
}

/* A recording often ends with a stub of a step, so the default is the last of a usual length. */
static gir_status choose_step(gir_step *out, const gir_trace *trace, int64_t number,
                              gir_diags *diags) {
  gir_step whole = {0, (uint32_t)trace->events.count};
  size_t count = trace->timeline->steps.count;
  const gir_step *steps = count ? trace->timeline->steps.items : &whole;
  count += count == 0;
  if (number < 0 || (uint64_t)number > count)
    return gir_error(diags, GIR_IN_FILE(trace->file),
                     "there is no step %" PRId64 "; the last is %zu", number, count);
  uint32_t longest = 0;
  for (size_t i = 0; i < count; i++) {
    uint32_t length = steps[i].end - steps[i].first;
    longest = length > longest ? length : longest;
    if (number ? i + 1 == (size_t)number : length >= longest / 4)
      *out = steps[i];
  }
  return GIR_OK;
}

static void warn(replay *r, const char *key, const char *sentence) {
  assume(r, key, sentence);
  gir_warning(r->b.diags, GIR_IN_FILE(r->trace->file), "%s", sentence);
}

static void warn_of_gaps(replay *r) {
  if (r->trace->execution->lacks_strides)
    warn(r, GIR_KEY_ASSUMED "strides",
         "this trace records no strides, so the graph's shapes are right but a transpose may have "
         "become a reshape");
  if (r->compiled_graphs)
    warn(r, GIR_KEY_ASSUMED "compiled",
         "the step ran torch.compile's code, whose generated kernels are opaque or missing, so "
         "their work and buffers are left out; record it uncompiled for a whole graph");
  else if (r->storages.hidden_kernels)
    warn(r, GIR_KEY_ASSUMED "kernels",
         "a custom autograd function launched kernels that are not ops, so their work is left out "
         "and their results come from opaque ops");
  if (r->opaque_calls)
    gir_warning(r->b.diags, GIR_IN_FILE(r->trace->file),
                "calls that became opaque ops, which gcost leaves out: %zu, first %s",
                r->opaque_calls, r->first_opaque);
}

gir_status gir_trace_to_graph(gir_graph **out, const gir_trace *trace, int64_t step,
                              gir_diags *diags) {
  *out = NULL;
  if (!trace->execution)
    return gir_error(diags, GIR_IN_FILE(trace->file),
                     "only an execution trace has the arguments and results that a graph needs; "
                     "gir_record.record(..., execution_trace=PATH) writes one");
  gir_step chosen = {0};
  GIR_TRY(choose_step(&chosen, trace, step, diags));
  gir_context *context = gir_context_new(&gir_ops, trace->file);
  if (!context)
    return gir_out_of_memory(diags);
  replay r = {trace, trace->execution->nodes.items, .storages = {&r.b, trace}};
  gir_builder_init(&r.b, context, gir_text_of("step"), diags);
  node_state *states = calloc(trace->execution->nodes.count + 1, sizeof *states);
  if (gir_builder_check_memory(&r.b, states)) {
    replay_step(&r, chosen, states);
    add_outputs(&r);
  }
  if (r.b.status == GIR_OK)
    warn_of_gaps(&r);
  gir_status status = gir_builder_finish(out, &r.b);
  free(states);
  gir_storages_free(&r.storages);
  gir_arena_free(&r.scratch);
  gir_buffer_free(&r.path);
  gir_buffer_free(&r.scope);
  GIR_VEC_FREE(&r.results);
  GIR_VEC_FREE(&r.made);
  gir_context_release(context);
  return status;
}
